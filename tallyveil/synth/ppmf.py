"""The person and unit records of a batch of blocks, in the Bureau's PPMF columns, and the files that they go to."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Ints
from tallyveil.synth.blocks import Blocks
from tallyveil.synth.communities import MIXED, NATIONAL_MIX, RACES, draw_communities, draw_identities
from tallyveil.synth.plan import FACILITY_TYPES, RURAL
from tallyveil.synth.shares import divide_each, owners, starts

Codes = NDArray[np.uint8]

FACILITY, OCCUPIED, VACANT = 0, 1, 2  # HH_STATUS

# Of the people who are not householders, the shares whose race and origin are drawn for themselves.
FROM_THE_SAME_COMMUNITY, FROM_THE_MIXED_COMMUNITY = 0.3, 0.03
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


def draw_persons(blocks: Blocks, rng: np.random.Generator) -> pa.Table:
    """Draw the persons: each block's households, and then its facilities' residents."""
    adult, identity = _draw_household_members(blocks, rng)
    order = np.argsort(blocks.site_block, kind="stable")
    block, people, kind = blocks.site_block[order], blocks.sites.people[order], blocks.sites.type[order]

    # Facilities draw their residents from far beyond the neighbourhood.
    community = draw_communities(people, (blocks.mix[block] + NATIONAL_MIX) / 2, rng)
    minors = np.array([FACILITY_TYPES[code].minors for code in kind.tolist()])
    resident_adult = rng.random(people.sum()) >= np.repeat(minors, people)

    at = np.repeat(np.cumsum(blocks.household_people)[block], people)
    per_block = blocks.household_people + np.bincount(np.repeat(block, people), minlength=len(blocks.geoid))
    residence = np.insert(np.zeros(len(adult), np.uint8), at, np.repeat(kind, people))
    identity = np.insert(identity, at, draw_identities(community, rng))
    columns = [
        *_geography(blocks.geoid, per_block),
        _coded(residence > 0, (3, 5)),
        _coded(residence, range(8)),
        _coded(np.insert(adult, at, resident_adult), (1, 2)),
        _coded(identity >= RACES, (1, 2)),
        _coded(identity % RACES, range(1, RACES + 1), width=2),
    ]
    return pa.table(columns, names=PERSON_COLUMNS)


def list_units(blocks: Blocks) -> pa.Table:
    """List the units: each block's occupied housing, vacant housing and facilities."""
    counts = np.zeros((len(blocks.geoid), 2 + len(FACILITY_TYPES)), np.int64)
    counts[:, 0], counts[:, 1] = blocks.occupied, blocks.vacant
    np.add.at(counts, (blocks.site_block, 1 + blocks.sites.type), blocks.sites.facilities)

    def column(by_kind: list[int]) -> Codes:
        return np.repeat(np.tile(np.array(by_kind, np.uint8), len(counts)), counts.ravel())

    residence = column([0, 0, *FACILITY_TYPES])
    columns = [
        *_geography(blocks.geoid, counts.sum(axis=1)),
        _coded(residence > 0, (2, 4)),
        _coded(residence, range(8)),
        _coded(column([OCCUPIED, VACANT] + [FACILITY] * len(FACILITY_TYPES)), range(3)),
    ]
    return pa.table(columns, names=UNIT_COLUMNS)


def _draw_household_members(blocks: Blocks, rng: np.random.Generator) -> tuple[NDArray[np.bool_], Codes]:
    """Draw whether each household member is an adult, and their identity. Most share their adult householder's."""
    lived_in = blocks.occupied > 0
    households = blocks.occupied[lived_in]
    others = blocks.household_people[lived_in] - households
    sizes = 1 + divide_each(others, households, 0.01 + rng.standard_exponential(households.sum()))
    householder, household = starts(sizes), owners(sizes)

    community = draw_communities(households, blocks.mix[lived_in], rng)
    identity = draw_identities(community, rng)[household]
    chance = rng.random(len(household), np.float32)
    chance[householder] = 1
    apart = np.flatnonzero(chance < FROM_THE_SAME_COMMUNITY + FROM_THE_MIXED_COMMUNITY)
    source = community[household[apart]]
    source[chance[apart] < FROM_THE_MIXED_COMMUNITY] = MIXED
    identity[apart] = draw_identities(source, rng)

    adult = rng.random(len(household), np.float32) >= np.repeat(blocks.minors, blocks.household_people)
    adult[householder] = True
    return adult, identity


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
