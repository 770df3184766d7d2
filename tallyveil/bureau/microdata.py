"""Writing records in the columns and codes of the Bureau's privacy-protected microdata files (PPMF)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.bureau.layout import GEOID_PARTS
from tallyveil.bureau.stand_in import PERSON_SHAPE, VACANT, BlockCells
from tallyveil.runtime.arrays import Ints

_GEOGRAPHY = dict(zip(("TABBLKST", "TABBLKCOU", "TABTRACT", "TABBLKGRP", "TABBLK"), GEOID_PARTS.values(), strict=True))
_ROWS_AT_ONCE = 1_000_000

# Each column's numbers, and the width to which they are padded.
Codes = dict[str, tuple[Ints, int]]


def person_codes(cells: Ints) -> Codes:
    kind, adult, hispanic, race = np.unravel_index(cells, PERSON_SHAPE)
    return {
        "RTYPE": (np.where(kind > 0, 5, 3), 1),
        "GQTYPE_PL": (kind, 1),
        "VOTING_AGE": (adult + 1, 1),
        "CENHISP": (hispanic + 1, 1),
        "CENRACE": (race + 1, 2),
    }


def unit_codes(cells: Ints) -> Codes:
    facility = cells > VACANT
    return {
        "RTYPE": (np.where(facility, 4, 2), 1),
        "GQTYPE_PL": (np.where(facility, cells - 1, 0), 1),
        "HH_STATUS": (np.where(facility, 0, cells + 1), 1),
    }


def _block_codes(geoids: Ints) -> Codes:
    widths = {name: part.stop - part.start for name, part in _GEOGRAPHY.items()}
    return {name: (geoids // 10 ** (15 - _GEOGRAPHY[name].stop) % 10**width, width) for name, width in widths.items()}


@contextmanager
def open_microdata(path: Path, codes: Callable[[Ints], Codes]) -> Iterator[Callable[[BlockCells], None]]:
    names = [*_GEOGRAPHY, *codes(np.zeros(0, dtype=np.int64))]
    schema = pa.schema([(name, pa.dictionary(pa.int32(), pa.string())) for name in names])

    def write(records: BlockCells) -> None:
        group = np.cumsum(records.counts) // _ROWS_AT_ONCE
        for cells in np.split(np.arange(len(group)), np.flatnonzero(np.diff(group)) + 1):
            coded = _block_codes(records.geoids[cells]) | codes(records.cells[cells])
            file.write_table(pa.table([_repeated(*column, records.counts[cells]) for column in coded.values()], names))

    # With no Arrow schema stored, readers see plain strings.
    with pq.ParquetWriter(path, schema, compression="zstd", store_schema=False) as file:
        yield write


def _repeated(numbers: Ints, width: int, counts: Ints) -> pa.Array:
    distinct, index = np.unique(numbers, return_inverse=True)
    text = pa.array([f"{number:0{width}}" for number in distinct.tolist()], pa.string())
    return pa.DictionaryArray.from_arrays(np.repeat(index.astype(np.int32), counts), text)
