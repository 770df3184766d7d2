"""Read slices of the Parquet files that steps exchange, and write them atomically."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.atomic import atomic_file

COLUMNS_AT_ONCE = 250


def part_name(number: int) -> str:
    return f"part-{number:05}.parquet"


def part_number(name: str) -> int:
    return int(name.removeprefix("part-").removesuffix(".parquet"))


def read_file(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns=columns, use_threads=False)


def read_batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    """So many rows at a time, however the file is cut into row groups."""
    with pq.ParquetFile(path, pre_buffer=False) as file:
        yield from file.iter_batches(rows, use_threads=False)


def read_rows(path: Path, rows: range) -> pa.Table:
    """Read some consecutive rows, touching only their row groups."""
    with pq.ParquetFile(path) as file:
        starts = np.cumsum([0, *(file.metadata.row_group(g).num_rows for g in range(file.num_row_groups))])
        groups = np.flatnonzero((starts[1:] > rows.start) & (starts[:-1] < rows.stop))
        table = file.read_row_groups(groups.tolist(), use_threads=False)
    return table.slice(rows.start - int(starts[groups[0]]), len(rows)) if len(groups) else table


def as_matrix(rows: pa.Table) -> Floats:
    """Columns of numbers as one matrix, with NaN for null."""
    batches = [batch.to_tensor(null_to_nan=True).to_numpy() for batch in rows.to_batches() if len(batch)]
    return np.vstack([np.empty((0, rows.num_columns)), *batches])


def read_matrix(file: pq.ParquetFile, groups: Sequence[int], columns: Sequence[str]) -> Floats:
    """Some row groups' numbers. A column takes kilobytes while it is being read, so not all are read at once."""
    matrix = np.empty((sum(file.metadata.row_group(group).num_rows for group in groups), len(columns)))
    for span in (slice(first, first + COLUMNS_AT_ONCE) for first in range(0, len(columns), COLUMNS_AT_ONCE)):
        matrix[:, span] = as_matrix(file.read_row_groups(groups, columns[span], use_threads=False))
    return matrix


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
