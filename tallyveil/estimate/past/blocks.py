"""A block is one query's estimates for some areas. This module finds a block's cells among those of another period.

Cells are told by the codes of the values that they stand for, so attributes and values may come in another order, and a
coarser query is added up from a finer one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, indicator
from tallyveil.spec.domain import Axis, Domain

# The variance of what nothing has measured. Unlike infinity, it can be multiplied by zero.
UNKNOWN = 1e28


class Estimated(NamedTuple):
    """Areas by cells."""

    values: Floats
    variances: Floats

    @property
    def known(self) -> Bools:
        return self.variances < math.sqrt(UNKNOWN)


class Side(NamedTuple):
    """An axis in terms that outlast its configuration: the attribute's codes in each group, and whether that is all."""

    attribute: str
    groups: tuple[tuple[str, ...], ...]
    complete: bool


Sides = tuple[Side, ...]


@dataclass(frozen=True, eq=False)
class Block:
    """The cross of the `axes`, in some `areas` of a partition. `cells` is its place in the universe's row, if any."""

    name: str
    domain: Domain
    axes: tuple[Axis, ...]
    areas: Ints
    estimated: Estimated
    cells: slice | None = None

    @cached_property
    def sides(self) -> Sides:
        return tuple(_side(axis, self.domain.axes[axis.attribute].values) for axis in self.axes)


def _side(axis: Axis, codes: Sequence[str]) -> Side:
    groups = tuple(tuple(codes[at] for at in sorted(members)) for members in axis.members)
    return Side(axis.attribute, groups, -1 not in axis.group)


class Match(NamedTuple):
    """The `number` of an earlier block, its cells by a new one's, and which of those it gives."""

    number: int
    matrix: Sparse
    given: Bools


@lru_cache(maxsize=1024)
def best_match(sides: Sides, earlier: tuple[Sides, ...]) -> Match | None:
    """The earlier block that gives most of these cells, from the fewest of its own."""
    matches = [match for number, each in enumerate(earlier) if (match := _match(sides, number, each))]
    return min(matches, key=lambda match: (-match.given.sum(), match.matrix.nnz), default=None)


def _match(sides: Sides, number: int, earlier: Sides) -> Match | None:
    wanted, places = {side.attribute for side in sides}, {side.attribute: at for at, side in enumerate(earlier)}
    if wanted - places.keys() or not all(side.complete for side in earlier if side.attribute not in wanted):
        return None
    cell, given = np.zeros([len(side.groups) for side in earlier], np.int64), np.ones(1, bool)
    for side in sides:
        place = places[side.attribute]
        into = _groups_within(earlier[place], side).reshape([-1 if at == place else 1 for at in range(cell.ndim)])
        cell = np.where((cell < 0) | (into < 0), -1, cell * len(side.groups) + into)
        given = np.outer(given, np.isin(np.arange(len(side.groups)), into)).ravel()
    return Match(number, sp.csc_array(indicator(cell.ravel(), len(given))), given) if given.any() else None


def _groups_within(earlier: Side, side: Side) -> Ints:
    """For each earlier group, the new one that it helps to make up exactly, or -1."""
    group_of = {code: at for at, group in enumerate(side.groups) for code in group}
    homes = [{group_of.get(code, -1) for code in group} for group in earlier.groups]
    into = np.array([min(each) if len(each) == 1 else -1 for each in homes])
    found = np.bincount(into + 1, [len(group) for group in earlier.groups], len(side.groups) + 1)[1:]
    return np.where(np.append(found == [len(group) for group in side.groups], False)[into], into, -1)
