"""One family's fit: split a parent's cells among its children, by the weighted least squares of the TopDown algorithm.

    minimise    sum of weight (x - target)^2  +  sum of sum_weight (the sum's x - sum_target)^2
    subject to  x >= 0, the children adding to the parent, and each child's limits and cuts

Cells with no weight leave many optima. The proximal point method (Rockafellar 1976) chooses one near their targets: it
adds p (x - the last x)^2 for each such cell, and fits again until nothing moves, when that term no longer pulls.

A *class* is a set of cells whose sum is bounded, usually a residence type. `classes[c]` is cell c's, and the bounds
`low` and `high` are children by classes.
"""

import math
from dataclasses import dataclass

import numpy as np

from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.solve.limits import Descendants, Limits
from tallyveil.runtime.arrays import Bools, Floats, Indices, Ints
from tallyveil.runtime.compiled import compiled, inner

# A cell's proximal weight, as a share of its child's lightest weight. Less takes fewer steps, each worse conditioned.
PROXIMAL_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Cut:
    """A cutting plane: a child's descendants need at least so many of its people in a set of classes."""

    child: int
    classes: Bools
    least: int


@dataclass(frozen=True, eq=False)
class Family:
    """The data of one fit. Arrays are children by cells, or by sums. Cells that are zero in the parent are left out.

    The root has one child and no parent. Sum s is over the cells `members[starts[s]:starts[s + 1]]`.
    """

    parent: Ints | None
    classes: Ints
    target: Floats
    weight: Floats
    starts: Ints
    members: Ints
    sum_target: Floats
    sum_weight: Floats
    limits: Limits
    descendants: Descendants | None = None
    cuts: tuple[Cut, ...] = ()

    @property
    def open(self) -> Bools:
        """Which children can have anybody in which cells."""
        return (self.limits.high > 0)[:, self.classes]

    @property
    def heaviest(self) -> float:
        return proximal_weights(self.weight, self.sum_weight, self.classes, self.limits.high)[0]

    @property
    def proximal_weight(self) -> Floats:
        """p for each cell: the weight that ties it to its last value. It is zero where it has a weight of its own."""
        return proximal_weights(self.weight, self.sum_weight, self.classes, self.limits.high)[1]

    def sums(self, x: Floats) -> Floats:
        return np.add.reduceat(x[:, self.members], self.starts[:-1], axis=1) if len(self.members) else x[:, :0]

    def objective(self, x: Floats) -> float:
        cells = self.weight * (x - self.target) ** 2
        return float(cells[self.open].sum() + (self.sum_weight * (self.sums(x) - self.sum_target) ** 2).sum())

    def violation(self, x: Floats | Ints, totals: Floats | Ints | None = None) -> float:
        """By how much x breaks the worst-kept constraint, with these totals held if there are none invariant."""
        held = totals if self.limits.total is None else self.limits.total
        parent, wanted = (np.array(() if array is None else array, np.float64) for array in (self.parent, held))
        values = np.ascontiguousarray(x, np.float64)
        return violation(values, parent, wanted, self.classes, self.limits.low, self.limits.high)

    def of_totals(self, target: Floats, weight: Floats) -> "Family":
        """The first pass: fit the children's totals alone. Each class is then a single cell.

        `target` and `weight` have one value for each child's total.
        """
        classes, merged = np.unique(self.classes, return_inverse=True)
        parent = None if self.parent is None else np.bincount(merged, self.parent).astype(np.int64)
        nothing = np.zeros((len(target), len(classes)))
        starts, members = np.array([0, len(classes)]), np.arange(len(classes))
        sums = np.array(target).reshape(-1, 1), np.array(weight).reshape(-1, 1)
        shares = (self.limits.high[:, classes] > 0) * (1.0 if parent is None else parent)
        start = shares * np.maximum(sums[0], 0) / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return Family(parent, classes, start.copy(), nothing, starts, members, *sums, self.limits)


def build_family(
    evidence: Evidence,
    children: slice,
    cells: Ints,
    parent: Ints | None,
    classes: Ints,
    limits: Limits,
    descendants: Descendants | None = None,
    initial: Floats | None = None,
) -> Family:
    """The data for fitting the areas `children` of `evidence`, over the given `cells`.

    `classes` has each cell's column in `limits`, usually its residence type. Measured sums that cover the same of
    these cells are merged. Cells with no weight start from the `initial` tables.
    """
    starts, members, terms = _merge_sums(evidence.marginals.answer, cells, evidence.sums.shape[1])
    of_children = evidence.sums[children], evidence.sum_weight[children], evidence.row_of[children]
    sum_gain, cell_gain = evidence.gains or (np.zeros((0, 0)), np.zeros((0, 0)))
    detail = evidence.cells, evidence.cell_weight, sum_gain[children], cell_gain
    target, weight, sum_target, sum_weight = _gather(*of_children, *detail, cells, terms, len(starts) - 1)
    if initial is not None:
        target = np.where(weight > 0, target, initial)
    return Family(parent, classes, target, weight, starts, members, sum_target, sum_weight, limits, descendants)


@compiled
def _merge_sums(answer: Ints, cells: Ints, answers: int) -> tuple[Ints, Ints, Indices]:
    """The distinct sums that the queries make of these cells: `Family.starts`, `Family.members`, and the terms.

    `answer[q, cell]` is which of the `answers` the cell counts in for query q, or -1. Each term is (query, answer,
    column): the column is a position in `cells` where the answer covers just one, else len(cells) + the sum's number.
    `head` has an answer's first position, and `after` links each to its next.
    """
    m = len(cells)
    size, head, after = np.zeros(answers, np.int64), np.full(answers, -1), np.empty(m, np.int64)
    terms, count = np.empty((min(answers, len(answer) * m), 3), np.uint32), 0
    starts, members, sums = np.zeros(len(terms) + 1, np.int64), np.empty(len(answer) * m, np.int64), 0
    latest, earlier = np.full(m, -1), np.empty(len(terms), np.int64)  # the sums that start at each cell
    for q in range(len(answer)):
        for c in range(m - 1, -1, -1):
            row = answer[q, cells[c]]
            if row >= 0:
                after[c], head[row] = head[row], c
                size[row] += 1
        for c in range(m):
            a = answer[q, cells[c]]
            if a < 0 or head[a] != c:
                continue
            column = c
            if size[a] > 1:
                covered = members[starts[sums] : starts[sums] + size[a]]
                covered[0] = c
                for k in range(1, size[a]):
                    covered[k] = after[covered[k - 1]]
                s = _find_sum(covered, latest[c], earlier, starts, members)
                if s < 0:
                    s = sums
                    earlier[s] = latest[c]
                    latest[c] = s
                    starts[sums + 1] = starts[sums] + size[a]
                    sums += 1
                column = m + s
            terms[count, 0], terms[count, 1], terms[count, 2] = q, a, column
            count += 1
    return starts[: sums + 1], members[: starts[sums]], terms[:count]


@inner
def _find_sum(cells: Ints, candidate: int, earlier: Ints, starts: Ints, members: Ints) -> int:
    """The number of the sum that covers just these cells, or -1. `earlier` links the sums that start at one cell."""
    while candidate >= 0:
        same = starts[candidate + 1] - starts[candidate] == len(cells)
        for k in range(len(cells) if same else 0):
            same &= members[starts[candidate] + k] == cells[k]
        if same:
            break
        candidate = earlier[candidate]
    return candidate


@compiled
def _gather(
    sums: Floats,
    sum_weight: Floats,
    row_of: Ints,
    detail: Floats,
    detail_weight: Floats,
    sum_gain: Floats,
    detail_gain: Floats,
    cells: Ints,
    terms: Indices,
    sum_count: int,
) -> tuple[Floats, Floats, Floats, Floats]:
    """For each child's cells, and then its sums: the weighted mean of their measurements, and their total weight.

    `sums` is children by answers, and `sum_weight` children by queries. `row_of[child, type]` is a row of `detail`, the
    measured cells, or -1. `terms` has `_merge_sums`' rows (query, answer, column). The gains are empty, or else
    `Evidence.gains`.
    """
    n, m = len(row_of), len(cells)
    target, weight = np.zeros((n, m)), np.zeros((n, m))
    of_sums, weight_of_sums = np.zeros((n, sum_count)), np.zeros((n, sum_count))
    types, within, totals = np.zeros(m, np.uint32), np.zeros(m, np.uint32), np.zeros((m + sum_count, 2))
    for c in range(m):
        types[c], within[c] = divmod(cells[c], detail.shape[1])
    for i in range(n):
        for c in range(m):
            row = row_of[i, types[c]]
            if row >= 0:
                weighs = detail_weight[row] * (detail_gain[row, within[c]] if len(detail_gain) else 1.0)
                totals[c, 0], totals[c, 1] = weighs * detail[row, within[c]], weighs
        for t in range(len(terms)):
            weighs = sum_weight[i, terms[t, 0]] * (sum_gain[i, terms[t, 1]] if len(sum_gain) else 1.0)
            totals[terms[t, 2], 0] += weighs * sums[i, terms[t, 1]]
            totals[terms[t, 2], 1] += weighs
        for column in range(m + sum_count):
            total, weighs = totals[column, 0], totals[column, 1]
            mean, totals[column, 0], totals[column, 1] = total / weighs if weighs > 0 else total, 0.0, 0.0
            if column < m:
                target[i, column], weight[i, column] = mean, weighs
            else:
                of_sums[i, column - m], weight_of_sums[i, column - m] = mean, weighs
    return target, weight, of_sums, weight_of_sums


@compiled
def proximal_weights(weight: Floats, sum_weight: Floats, classes: Ints, high: Ints) -> tuple[float, Floats]:
    """The family's heaviest weight, or 1 if there is none, and each cell's `Family.proximal_weight`."""
    heaviest, lightest, proximal = 0.0, np.zeros(len(weight)), np.zeros(weight.shape)
    for i in range(len(weight)):
        lightest[i] = np.inf
        for weights in (weight, sum_weight):
            for k in range(weights.shape[1]):
                heaviest = max(heaviest, weights[i, k])
                lightest[i] = min(lightest[i], weights[i, k] if weights[i, k] > 0 else np.inf)
    heaviest = heaviest or 1.0
    for i in range(len(weight)):
        for c in range(len(classes)):
            if weight[i, c] == 0 and high[i, classes[c]] > 0:
                proximal[i, c] = PROXIMAL_SHARE * min(lightest[i], heaviest)
    return heaviest, proximal


@compiled
def violation(x: Floats, parent: Floats, totals: Floats, classes: Ints, low: Ints, high: Ints) -> float:
    """The most by which x breaks a constraint. With no parent, or no totals to hold, those are empty."""
    worst, by_cell, by_class = 0.0, np.zeros(len(classes)), np.zeros(low.shape[1])
    for i in range(len(x)):
        for c in range(len(classes)):
            worst = max(worst, -x[i, c] if math.isfinite(x[i, c]) else np.inf)
            by_cell[c] += x[i, c]
            by_class[classes[c]] += x[i, c]
        total = 0.0
        for k in range(len(by_class)):
            worst = max(worst, low[i, k] - by_class[k], by_class[k] - high[i, k])
            total, by_class[k] = total + by_class[k], 0.0
        if len(totals):
            worst = max(worst, abs(total - totals[i]))
    for c in range(len(parent)):
        worst = max(worst, abs(by_cell[c] - parent[c]))
    return worst
