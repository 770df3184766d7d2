"""Records that tabulate to a block's published tables.

Age, origin and race follow from P1 to P4 by subtraction. Who lives in which type of residence is not
published, and is assumed.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.bureau.layout import RACE_LINES, RACE_TABLE, RACES, TYPE_LINES
from tallyveil.bureau.reading import BlockTables
from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Ints

MAX_PER_UNIT = 99_999
# Residence type, voting age, Hispanic origin, race.
PERSON_SHAPE = (8, 2, 2, RACES)
# A unit's cell is 0 if occupied, 1 if vacant, and 1 + its type if it is a facility.
OCCUPIED, VACANT = 0, 1

_JUVENILE, _NURSING, _OTHER = 2, 3, 7
_MINORS, _ADULTS = 0, 1


class BlockCells(NamedTuple):
    """Cells that are not empty: each one's block (its GEOID as a number), cell and count."""

    geoids: Ints
    cells: Ints
    counts: Ints


def stand_in(blocks: BlockTables, tally: Counter[str]) -> tuple[BlockCells, BlockCells]:
    """Make the persons and units of some blocks. `tally` gains the figures that the summary reports."""
    geoids = np.array([int(geoid) for geoid, _, _ in blocks.areas], dtype=np.int64)
    people = _people(blocks)
    total = people.sum(axis=(1, 2))
    housing, occupied, vacant = blocks.tables["H1"].T
    _require(blocks, housing == occupied + vacant, "H1 does not add up")
    by_type = _published_types(blocks) if "P5" in blocks.tables else _assumed_types(total, occupied)
    household = total - by_type.sum(axis=1)
    _require(blocks, household >= 0, "P5 has more people than P1")
    _require(blocks, household <= MAX_PER_UNIT * housing, "its household population has too few housing units")
    adults = people[:, _ADULTS].sum(axis=1)
    _require(blocks, by_type[:, _NURSING - 1] <= adults, "its nursing facilities would have to hold minors")

    parts = []
    for at in np.flatnonzero(by_type.any(axis=1)):
        residents = _move_to_facilities(people[at], by_type[at], int(geoids[at]))
        parts.append(_records(geoids[at : at + 1], residents.reshape(1, -1)))
    parts.append(_records(geoids, people.reshape(len(geoids), -1)))
    facilities = -(-by_type // MAX_PER_UNIT)
    tally.update(
        blocks=len(geoids),
        people=int(total.sum()),
        housing_units=int(housing.sum()),
        facilities=int(facilities.sum()),
        in_facilities=int(by_type.sum()),
        at_odds=int(((household < occupied) | ((household > 0) & (occupied == 0))).sum()),
    )
    return joined(parts), _records(geoids, np.column_stack([occupied, vacant, facilities]))


def joined(parts: Sequence[BlockCells]) -> BlockCells:
    """All the records, in order of block and cell."""
    geoids, cells, counts = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((cells, geoids))
    return BlockCells(geoids[order], cells[order], counts[order])


def _records(geoids: Ints, counts: Ints) -> BlockCells:
    rows, cells = np.nonzero(counts)
    return BlockCells(geoids[rows], cells, counts[rows, cells])


def _people(blocks: BlockTables) -> Ints:
    """The counts of persons, as blocks by voting age by (origin and race)."""
    everyone, adults = _by_origin(blocks, "P1", "P2"), _by_origin(blocks, "P3", "P4")
    _require(blocks, (adults <= everyone).all(axis=1), "P3 and P4 have more people than P1 and P2")
    return np.stack([everyone - adults, adults], axis=1)


def _by_origin(blocks: BlockTables, by_race: str, by_origin: str) -> Ints:
    races, origins = blocks.tables[by_race], blocks.tables[by_origin]
    everyone, not_hispanic = races[:, RACE_LINES], origins[:, 2:][:, RACE_LINES]
    hispanic = everyone - not_hispanic
    _require(blocks, (everyone @ RACE_TABLE == races).all(axis=1), f"{by_race} does not add up")
    again = np.column_stack([races[:, 0], hispanic.sum(axis=1), not_hispanic @ RACE_TABLE])
    agree = (again == origins).all(axis=1) & (hispanic >= 0).all(axis=1)
    _require(blocks, agree, f"{by_origin} does not add up, or disagrees with {by_race}")
    return np.hstack([not_hispanic, hispanic])


def _published_types(blocks: BlockTables) -> Ints:
    table = blocks.tables["P5"]
    by_type = table[:, TYPE_LINES]
    sums = np.column_stack([by_type.sum(axis=1), by_type[:, :4].sum(axis=1), by_type[:, 4:].sum(axis=1)])
    _require(blocks, (sums == table[:, [0, 1, 6]]).all(axis=1), "P5 does not add up")
    return by_type


def _assumed_types(total: Ints, occupied: Ints) -> Ints:
    """Assume each block's group-quarters population, by type, where the files do not give it.

    Where the occupied units cannot plausibly hold everyone, three people stay in each.
    """
    by_type = np.zeros((len(total), len(TYPE_LINES)), dtype=np.int64)
    crowded = (occupied == 0) | (total > 6 * occupied + 20)
    by_type[:, _OTHER - 1] = np.where(crowded, total - 3 * occupied, 0)
    return by_type


def _move_to_facilities(people: Ints, by_type: Ints, seed: int) -> Ints:
    """Take each type's residents out of one block's `people`, and give them by type, age and identity."""
    random = np.random.default_rng(seed)
    residents = np.zeros((PERSON_SHAPE[0], *people.shape), dtype=np.int64)
    # Nursing facilities choose first, as only they cannot take minors.
    for kind in sorted(np.flatnonzero(by_type) + 1, key=lambda kind: (kind != _NURSING, kind != _JUVENILE)):
        wanted = by_type[kind - 1]
        for age in (_MINORS, _ADULTS) if kind == _JUVENILE else (_ADULTS, _MINORS):
            taken = min(wanted, people[age].sum())
            residents[kind, age] = random.multivariate_hypergeometric(people[age], taken)
            people[age] -= residents[kind, age]
            wanted -= taken
    return residents


def _require(blocks: BlockTables, holds: Bools | np.bool_, fault: str) -> None:
    if not holds.all():
        raise ConfigError(
            f"No records can give the tables of block {blocks.areas[np.argmin(holds)][0]}: {fault}. "
            "Check that the files are the Bureau's own, unchanged and of one edition."
        )
