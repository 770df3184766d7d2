"""Tell a table of counts from a list of people by arithmetic: people repeat each other, and cells do not."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallyveil.inputs.codes import folded, number, read_counts
from tallyveil.inputs.profile import ColumnProfile, Profile
from tallyveil.inputs.totals import FEWEST_PEOPLE
from tallyveil.inputs.words import is_age
from tallyveil.readers import Column

# The repeats that chance would give a list of people, where the file has next to none. A list has none with
# a probability of about exp(-expected).
SOME_EVIDENCE, FIRM_EVIDENCE = 2, 20
# A table may have a repeat for this many rows, as where two towns share a name.
ROWS_PER_SLIP = 200
# A column on which most pairs of rows agree, such as a flag for provisional figures, tells no people apart.
MOSTLY_CONSTANT = 0.8
# Among several columns of numbers, one with so few values holds codes.
FEW_CODES = 3
# With fewer values, one could have half of the people by chance.
FEWEST_VALUES = 3


@dataclass(frozen=True)
class Tabulation:
    """`figures` are the columns of numbers that fill the cells. There are none if the rows are not cells."""

    figures: list[str]
    is_firm: bool = False


class CellKey(NamedTuple):
    """Some columns that may together identify a table's cell.

    Of the `columns`, the `finer` ones divide the areas. People would repeat on the `axes` in `expected` pairs.
    """

    columns: list[str]
    finer: list[str]
    axes: list[list[str]]
    expected: float


def could_count(column: ColumnProfile, rows: int) -> bool:
    """Whether the column may hold counts or weights: mostly numbers, none negative, and no codes or row numbers."""
    numbers = column.numbers
    if not numbers or 2 * len(numbers) < len(column.values) or min(numbers) < 0:
        return False
    return not (is_age(column.name) or column.has_leading_zeros or (rows > 50 and _is_serial(column, rows)))


def is_whole(column: ColumnProfile) -> bool:
    return not any((number(folded(text)) or 0) % 1 for text in column.values)


def _is_serial(column: ColumnProfile, rows: int) -> bool:
    """Whether every row has a number of its own, and all have one length or follow on from 0 or 1."""
    low, high = min(column.numbers), max(column.numbers)
    return column.distinct == rows and (high <= rows or (rows > 50 and len(f"{low:.0f}") == len(f"{high:.0f}")))


def dimensions(profile: Profile, geography: list[str]) -> list[str]:
    """The columns by which areas could be divided into cells. Ids of persons are not among them."""
    return [n for n, column in profile.columns.items() if n not in geography and column.distinct <= profile.rows / 2]


def has_repeats(profile: Profile, key: list[str]) -> bool:
    return profile.pairs(key) > profile.sampled / ROWS_PER_SLIP


def cell_key(profile: Profile, geography: list[str], others: list[str], figures: list[str]) -> CellKey | None:
    """The fewest of the dimensions `others` that tell an area's rows apart, unless the rows may be people.

    Possible `figures` are the first to be left out.
    """
    if has_repeats(profile, geography + others):
        return None
    key = list(others)
    for name in sorted(others, key=lambda name: (name not in figures, profile.agreement([name]))):
        if not has_repeats(profile, geography + (fewer := [other for other in key if other != name])):
            key = fewer
    # A column that divides the areas may hold smaller areas, or households.
    several = profile.columns[geography[-1]].distinct > 1
    finer = [name for name in key if several and profile.determines(name, geography[-1])]
    axes = [geography + finer, *([name] for name in key if name not in finer)]
    expected = profile.sampled**2 / 2 * math.prod(map(profile.agreement, axes))
    evident = expected >= max(SOME_EVIDENCE, 20 * profile.pairs(geography + key))
    return CellKey(key, finer, axes, expected) if evident else None


def tabulation(profile: Profile, geography: list[str], others: list[str], candidates: list[str]) -> Tabulation:
    """Where the rows are a table's cells, the `candidates` that its key does not need are its figures."""
    if not candidates or not (found := cell_key(profile, geography, others, candidates)):
        return Tabulation([])
    key, finer, axes, expected = found
    pairs = [profile.pairs(axis) for axis in axes]

    def varies(name: str) -> bool:
        """Whether the column is more than a label of one axis."""
        return not any(0 < n == profile.pairs([*axis, name]) for axis, n in zip(axes, pairs, strict=True))

    figures = [name for name in candidates if name not in key and profile.columns[name].distinct > 1 and varies(name)]
    figures = [name for name in figures if not _is_serial(profile.columns[name], profile.rows)] or figures
    # People may be numbered within households, and those within areas. They then differ in more than figures.
    traits = [name for name in others if name not in (*key, *candidates)]
    if len(figures) > 1:
        traits += [name for name in figures if profile.columns[name].distinct <= FEW_CODES < profile.rows / 10]
    if key and any(profile.agreement([name]) < MOSTLY_CONSTANT and varies(name) for name in traits):
        return Tabulation([])
    # Small counts would sometimes be equal within an area. The numbers of a household's members never are.
    small = [name for name in figures if profile.columns[name].distinct < profile.rows / 10]
    if finer and any(profile.pairs([*axes[0], name]) == 0 for name in small):
        return Tabulation([])
    return Tabulation(figures, expected >= FIRM_EVIDENCE and not finer)


def total_in(profile: Profile, count: str, name: str) -> str | None:
    """The value of the column `name` whose `count` is the sum of the other values', if it has one."""
    if not FEWEST_VALUES <= profile.columns[name].distinct + profile.columns[name].has_blanks <= profile.rows / 2:
        return None
    (values, texts), rows = profile.tally([name, count])
    value, counts = (Column.of(pa.chunked_array([array])) for array in (values, texts))
    sums = np.bincount(value.rows, np.maximum(read_counts(counts.texts), 0)[counts.rows] * rows)
    is_total = 2 * sums.max() == sums.sum() and sums.max() >= FEWEST_PEOPLE
    return str(value.texts[int(sums.argmax())]) if is_total else None
