import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.files.batch import Batch
from tallyveil.inputs.files.header import fold
from tallyveil.inputs.files.sources import Source, exists, paths_of


def _tables(source: Source) -> Iterator[tuple[str, pa.Table, int]]:
    if not exists(source):
        raise UnreadableFile(f"{source} does not exist. Check the path.")
    if not isinstance(source, Path):
        yield "the table", source, 1
    for path in paths_of(source):
        if path.suffix == ".parquet":
            yield path.name, pq.read_table(path), 1
        else:
            with path.open(newline="", encoding="utf-8-sig") as text:
                names, *rows = (row or [""] for row in csv.reader(text))
            columns = [pa.array([row[i] for row in rows], pa.string()) for i in range(len(names))]
            yield path.name, pa.table(columns, names=names), 2


def read_header(source: Source, expected: Sequence[str] = (), *, scratch: Path) -> tuple[str, ...]:
    return tuple(name.strip() for name in next(_tables(source))[1].column_names)


def read_batches(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    scratch: Path,
    batch_rows: int = 2_000_000,
    keep_blank_rows: bool = False,
) -> Iterator[Batch]:
    for file, table, first in _tables(source):
        found = {fold(name): i for i, name in enumerate(table.column_names)}
        if missing := [name for name in required if fold(name) not in found]:
            raise UnreadableFile(f"{file} has no column {', '.join(missing)}. Add or rename it.")
        asked = [name for name in (*required, *optional) if fold(name) in found]
        text = pa.table({name: table.column(found[fold(name)]).cast(pa.string()) for name in asked})
        for start in range(0, len(text), batch_rows):
            part = text.slice(start, batch_rows)
            yield Batch(file, part, np.arange(len(part), dtype=np.int64) + first + start)
