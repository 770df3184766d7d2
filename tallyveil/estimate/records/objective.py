"""The search's objective, and what a change of one record does to it.

With the residual r = count - target and the weight w of each cell of each area, the objective is the sum of w r^2. A
record counts in its leaf and in every ancestor. So with sums over those areas, for one cell:

    cost = sum of w (2 r + 1),    curvature = sum of w

One more record changes the objective by `cost`, and raises `cost` by 2 x curvature. One fewer changes it by 2 x
curvature - cost. A `Walk` keeps both sums for the leaf in hand, so pricing a move does not visit the ancestors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyveil.estimate.records.index import CellIndex, locate
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compact, compiled, inlined
from tallyveil.spec.cells import Values


class Objective(NamedTuple):
    """The residuals and weights of some leaves and of their ancestors, in one row of `widths[depth]` cells an area.

    The row of leaf i's ancestor at depth d starts at `rows[i, d]`.
    """

    residual: Floats
    weight: NDArray[np.float32]
    widths: Ints
    rows: Ints


class Walk(NamedTuple):
    """The `cost` and `curvature` of each cell of `leaf[0]`, the leaf that a walk through the leaves has come to.

    `moved` has each cell's net change of count since the walk began. An area's residuals are stored less `moved` while
    the walk is inside it, so a move need not update them.
    """

    cost: Floats
    curvature: Floats
    moved: Floats
    leaf: Ints


def start_walk(objective: Objective) -> Walk:
    """A walk that is in no leaf yet. It has one cell more than the widest row, and that cell costs nothing."""
    cost, curvature, moved = np.zeros((3, objective.widths[0] + 1))
    return Walk(cost, curvature, moved, np.array([-1]))


@compiled
def walk_to(objective: Objective, walk: Walk, leaf: int) -> None:
    """Leave the areas that do not hold the leaf, and enter those that do. Going to -1 updates every residual.

    The old leaf and the new one have their first `shared` ancestors in common, and those stay entered.
    """
    here, depths, shared = walk.leaf[0], len(objective.widths), 0
    while min(here, leaf) >= 0 and shared < depths - 1 and objective.rows[here, shared] == objective.rows[leaf, shared]:
        shared += 1
    for depth in range(shared, depths if here >= 0 else 0):
        _leave(objective, walk, depth, objective.rows[here, depth])
    for depth in range(shared, depths if leaf >= 0 else 0):
        _enter(objective, walk, depth, objective.rows[leaf, depth])
    walk.leaf[0] = leaf


@inlined
def shift(walk: Walk, cell: int, records: int) -> None:
    """Add records to a cell of the present leaf, or take some away."""
    walk.cost[cell] += 2 * records * walk.curvature[cell]
    walk.moved[cell] += records


@compiled
def _enter(objective: Objective, walk: Walk, depth: int, row: int) -> None:
    """Add an area's terms to the walk's sums."""
    residual, weight = objective.residual[row:], objective.weight[row:]
    for c in range(objective.widths[depth]):
        walk.cost[c] += weight[c] * (2 * residual[c] + 1)
        walk.curvature[c] += weight[c]
        residual[c] -= walk.moved[c]


@compiled
def _leave(objective: Objective, walk: Walk, depth: int, row: int) -> None:
    """Bring an area's residuals up to date, and take its terms out of the walk's sums."""
    residual, weight = objective.residual[row:], objective.weight[row:]
    for c in range(objective.widths[depth]):
        residual[c] += walk.moved[c]
        walk.cost[c] -= weight[c] * (2 * residual[c] + 1)
        walk.curvature[c] -= weight[c]


@inlined
def replacing_cost(walk: Walk, old: Ints, new: Ints) -> float:
    """The change in the objective if a record left the `old` cell of each marginal for the `new` one."""
    change = 0.0
    for m in range(len(old)):
        if old[m] != new[m]:
            change += walk.cost[new[m]] - walk.cost[old[m]] + 2 * walk.curvature[old[m]]
    return change


@inlined
def move_record(walk: Walk, old: Ints, new: Ints) -> None:
    """Count a record in the `new` cell of each marginal, in place of the `old` one."""
    for m in range(len(old)):
        shift(walk, old[m], -1)
        shift(walk, new[m], 1)


def count_into(index: CellIndex, objective: Objective, values: Values, first: Ints, copies: Ints) -> None:
    """Add so many `copies` of each record to the residuals, or take them out. Leaf i has those from `first[i]` on."""
    _count_into(index, objective, start_walk(objective), values, first, copies)


@compact
def _count_into(index: CellIndex, objective: Objective, walk: Walk, values: Values, first: Ints, copies: Ints) -> None:
    cells = np.empty(len(index.starts), np.int64)
    for leaf in range(len(first) - 1):
        if first[leaf] < first[leaf + 1]:
            walk_to(objective, walk, leaf)
        for r in range(first[leaf], first[leaf + 1]):
            locate(index, values[r], cells)
            for cell in cells:
                walk.moved[cell] += copies[r]
    walk_to(objective, walk, -1)
