"""Records as tables in the Bureau's PPMF columns, and the files that they stream into."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tallyveil.synth.blocks import Blocks
from tallyveil.synth.communities import RACES
from tallyveil.synth.plan import RURAL
from tallyveil.synth.records import Persons, Units
from tallyveil.synth.shares import Ints

# Each column's digits of the 15 in a GEOID. The block group is the block's first digit.
GEOGRAPHY = {
    "TABBLKST": (0, 2),
    "TABBLKCOU": (2, 5),
    "TABTRACT": (5, 11),
    "TABBLKGRP": (11, 12),
    "TABBLK": (11, 15),
}
PERSON_COLUMNS = (*GEOGRAPHY, "RTYPE", "GQTYPE_PL", "VOTING_AGE", "CENHISP", "CENRACE")
UNIT_COLUMNS = (*GEOGRAPHY, "RTYPE", "GQTYPE_PL", "HH_STATUS")
AREAS_HEADER = "GEOID,place\n"


def open_records(path: Path, columns: tuple[str, ...]) -> pq.ParquetWriter:
    """A writer of dictionary arrays. With no Arrow schema in the file, readers see plain strings."""
    schema = pa.schema([(name, pa.dictionary(pa.int32(), pa.string())) for name in columns])
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        store_schema=False,
        # Enough for a reader to skip to a county. Statistics on every column would double the time to write.
        write_statistics=["TABBLKST", "TABBLKCOU"],
    )


def person_table(blocks: Blocks, persons: Persons) -> pa.Table:
    columns = [
        *_geography(blocks.geoid, persons.per_block),
        _coded(persons.type > 0, (3, 5)),
        _coded(persons.type, range(8)),
        _coded(persons.adult, (1, 2)),
        _coded(persons.identity >= RACES, (1, 2)),
        _coded(persons.identity % RACES, range(1, RACES + 1), width=2),
    ]
    return pa.table(columns, names=PERSON_COLUMNS)


def unit_table(blocks: Blocks, units: Units) -> pa.Table:
    columns = [
        *_geography(blocks.geoid, units.per_block),
        _coded(units.type > 0, (2, 4)),
        _coded(units.type, range(8)),
        _coded(units.status, range(3)),
    ]
    return pa.table(columns, names=UNIT_COLUMNS)


def area_lines(blocks: Blocks) -> str:
    return "".join(
        f"{geoid:015},\n" if place == RURAL else f"{geoid:015},{place:07}\n"
        for geoid, place in zip(blocks.geoid.tolist(), blocks.place.tolist(), strict=True)
    )


def _geography(geoid: Ints, records: Ints) -> list[pa.Array]:
    columns = []
    for start, stop in GEOGRAPHY.values():
        codes, index = np.unique(geoid // 10 ** (15 - stop) % 10 ** (stop - start), return_inverse=True)
        columns.append(_coded(np.repeat(index.astype(np.int32), records), codes.tolist(), stop - start))
    return columns


def _coded(index: NDArray[Any], codes: Iterable[int], width: int = 1) -> pa.Array:
    labels = pa.array([f"{code:0{width}}" for code in codes])
    return pa.DictionaryArray.from_arrays(index.astype(np.int32, copy=False), labels, safe=False)
