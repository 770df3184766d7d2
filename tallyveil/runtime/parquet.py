"""Read slices of the Parquet files that steps exchange, and write them atomically."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.atomic import atomic_file


def part_name(number: int) -> str:
    return f"part-{number:05}.parquet"


def part_number(name: str) -> int:
    return int(name.removeprefix("part-").removesuffix(".parquet"))


def read_file(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns=columns, use_threads=False)


def read_rows(path: Path, rows: range) -> pa.Table:
    """Read some consecutive rows, touching only their row groups."""
    with pq.ParquetFile(path) as file:
        starts = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))])
        groups = np.flatnonzero((starts[1:] > rows.start) & (starts[:-1] < rows.stop))
        table = file.read_row_groups(groups.tolist(), use_threads=False)
    return table.slice(rows.start - int(starts[groups[0]]), len(rows)) if len(groups) else table


def as_matrix(rows: pa.Table) -> Floats:
    """Columns of numbers as one matrix, with NaN for null."""
    return np.column_stack([column.to_numpy() for column in rows.columns]).astype(float)


def write_file(table: pa.Table, path: Path, **options: Any) -> None:
    with atomic_file(path) as partial:
        pq.write_table(table, partial, compression="zstd", **options)


def copy_with_metadata(source: Path, target: Path, metadata: Mapping[bytes, bytes]) -> None:
    """Copy a file with more key-value metadata. Only its footer is written anew, so no value is decoded."""
    old, schema = pq.read_metadata(source), pq.read_schema(source)
    empty, footer = pa.BufferOutputStream(), pa.BufferOutputStream()
    pq.write_metadata(schema.with_metadata({**(schema.metadata or {}), **metadata}), empty)
    new = pq.read_metadata(pa.BufferReader(empty.getvalue()))
    new.append_row_groups(old)
    new.write_metadata_file(footer)
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        # A file ends with its footer, four bytes of length and "PAR1". A file of metadata also starts with "PAR1".
        file.seek(-old.serialized_size - 8, os.SEEK_END)
        file.write(footer.getvalue()[4:])
        file.truncate()
