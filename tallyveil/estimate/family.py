"""One family's problem: split a parent's cells among its children, as near as possible to the evidence."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from tallyveil.arrays import Bools, Floats, Ints, indicator
from tallyveil.compiled import compiled
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.limits import Descendants, Limits

# The weight that settles cells which no query measures alone, as a share of the lightest measurement's.
TIE_BREAK = 1e-2


@dataclass(frozen=True, eq=False)
class Family:
    """Arrays are children by cells, or children by sums. Cells that are zero in the parent are left out.

    Minimise  sum weight (x - target)^2 + sum sum_weight (the sum's x - sum_target)^2
    over x >= 0 that adds to `parent` and keeps `limits`. The root has one child and no parent.
    Sum s is over the cells `members[starts[s]:starts[s + 1]]`.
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

    @property
    def open(self) -> Bools:
        """Which children can have anybody in which cells."""
        return self.limits.high[:, self.classes] > 0

    def sums(self, x: Floats) -> Floats:
        return np.add.reduceat(x[:, self.members], self.starts[:-1], axis=1) if len(self.members) else x[:, :0]

    def objective(self, x: Floats) -> float:
        cells = self.weight * (x - self.target) ** 2
        return float(cells[self.open].sum() + (self.sum_weight * (self.sums(x) - self.sum_target) ** 2).sum())

    def violation(self, x: Floats | Ints, totals: Floats | Ints | None = None) -> float:
        """By how much x breaks the worst-kept constraint, with these totals held if there are none invariant."""
        held = totals if self.limits.total is None else self.limits.total
        none = np.zeros(0)
        arrays = (x, none if self.parent is None else self.parent, none if held is None else held)
        values, parent, wanted = (np.asarray(array, np.float64) for array in arrays)
        return float(_violation(values, parent, self.classes, self.limits.low, self.limits.high, wanted))

    def of_totals(self, target: Floats, weight: Floats) -> "Family":
        """The first pass: fit the children's totals alone. Each class is then a single cell."""
        classes, merged = np.unique(self.classes, return_inverse=True)
        parent = None if self.parent is None else np.bincount(merged, self.parent).astype(np.int64)
        nothing = np.zeros((len(target), len(classes)))
        starts, members = np.array([0, len(classes)]), np.arange(len(classes))
        sums = np.array(target).reshape(-1, 1), np.array(weight).reshape(-1, 1)
        return Family(parent, classes, nothing, nothing, starts, members, *sums, self.limits, self.descendants)


def build_family(
    evidence: Evidence,
    children: slice,
    cells: Ints,
    parent: Ints | None,
    classes: Ints,
    limits: Limits,
    descendants: Descendants | None,
) -> Family:
    """The problem for some consecutive areas of a partition, over the given cells."""
    starts, members, terms = _merge_sums(evidence.margins.answer, cells, evidence.sums.shape[1])
    own = evidence.sums[children], evidence.sum_weight[children], evidence.slot[children]
    target, weight = _gather(*own, evidence.cells, evidence.cell_weight, cells, terms, len(starts) - 1)
    m = len(cells)
    arrays = (
        target[:, :m].copy(),
        weight[:, :m].copy(),
        starts,
        members,
        target[:, m:].copy(),
        weight[:, m:].copy(),
    )
    family = Family(parent, classes, *arrays, limits, descendants)
    if _weigh_fixed_cells(family.target, family.weight, classes, limits.low, limits.high):
        return family
    return _break_ties(family)


def _break_ties(family: Family) -> Family:
    """Where margins alone are measured, many answers fit alike. Prefer the one most like the parent.

    The light extra term is centred on a point that fits the measurements, so it does not bias them.
    """
    n, m = family.target.shape
    sums = sp.csr_array((np.ones(len(family.members)), family.members, family.starts), (len(family.starts) - 1, m))
    alone = np.flatnonzero(family.weight.any(axis=0))
    design = sp.vstack([sums, indicator(alone, m)]).tocsr()
    targets = np.hstack([family.sum_target, family.target[:, alone]])
    weights = np.hstack([family.sum_weight, family.weight[:, alone]])
    shares = np.ones(m) if family.parent is None else family.parent.astype(float)
    centre = np.outer(np.full(n, 0 if family.parent is None else 1 / n), shares)
    if weights.any():
        root = np.sqrt(weights.mean(axis=0))
        gram = (design * shares @ design.T).toarray() * np.outer(root, root)
        inverse = np.linalg.pinv(gram, rcond=1e-12, hermitian=True) * np.outer(root, root)
        centre += (targets - centre @ design.T) @ inverse @ design * shares
    light = TIE_BREAK * weights[weights > 0].min() if weights.any() else 1.0
    unmeasured = family.weight == 0
    target, weight = np.where(unmeasured, centre, family.target), np.where(unmeasured, light, family.weight)
    return replace(family, target=target, weight=weight)


@compiled
def _merge_sums(answer: Ints, cells: Ints, answers: int) -> tuple[Ints, Ints, Ints]:
    """The distinct sums that the queries make of these cells.

    Each term is (query, answer, column): the column is a cell where the answer covers just one, else
    len(cells) + the sum's number. With few cells left, many answers cover the same ones.
    """
    m = len(cells)
    size, head, after = np.zeros(answers, np.int64), np.full(answers, -1), np.empty(m, np.int64)
    terms, count = np.empty((min(answers, len(answer) * m), 3), np.int64), 0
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
                own = members[starts[sums] : starts[sums] + size[a]]
                own[0] = c
                for k in range(1, size[a]):
                    own[k] = after[own[k - 1]]
                s = _find_sum(own, latest[c], earlier, starts, members)
                if s < 0:
                    s = sums
                    earlier[s] = latest[c]
                    latest[c] = s
                    starts[sums + 1] = starts[sums] + size[a]
                    sums += 1
                column = m + s
            terms[count, 0], terms[count, 1], terms[count, 2] = q, a, column
            count += 1
    return starts[: sums + 1].copy(), members[: starts[sums]].copy(), terms[:count]


@compiled
def _find_sum(cells: Ints, candidate: int, earlier: Ints, starts: Ints, members: Ints) -> int:
    while candidate >= 0:
        if np.array_equal(members[starts[candidate] : starts[candidate + 1]], cells):
            break
        candidate = earlier[candidate]
    return candidate


@compiled
def _gather(
    sums: Floats,
    sum_weight: Floats,
    slot: Ints,
    detail: Floats,
    detail_weight: Floats,
    cells: Ints,
    terms: Ints,
    sum_count: int,
) -> tuple[Floats, Floats]:
    """For each child and column, the weighted mean of the measurements of it, and their total weight."""
    target = np.zeros((len(slot), len(cells) + sum_count))
    weight = np.zeros_like(target)
    types, within = cells // detail.shape[1], cells % detail.shape[1]
    for i in range(len(slot)):
        for c in range(len(cells)):
            row = slot[i, types[c]]
            if row >= 0:
                weight[i, c] = detail_weight[row]
                target[i, c] = detail_weight[row] * detail[row, within[c]]
        for t in range(len(terms)):
            weight[i, terms[t, 2]] += sum_weight[i, terms[t, 0]]
            target[i, terms[t, 2]] += sum_weight[i, terms[t, 0]] * sums[i, terms[t, 1]]
        for column in range(target.shape[1]):
            if weight[i, column] > 0:
                target[i, column] /= weight[i, column]
    return target, weight


@compiled
def _weigh_fixed_cells(target: Floats, weight: Floats, classes: Ints, low: Ints, high: Ints) -> bool:
    """Give unmeasured cells that the limits fix their one value as target. True if all now have a weight."""
    cells_in_class = np.bincount(classes)
    heaviest, complete = weight.max(), True
    for i in range(len(target)):
        for c, k in enumerate(classes):
            if weight[i, c] == 0:
                if high[i, k] == 0 or (low[i, k] == high[i, k] and cells_in_class[k] == 1):
                    target[i, c], weight[i, c] = low[i, k], heaviest if heaviest > 0 else 1.0
                else:
                    complete = False
    return complete


@compiled
def _violation(x: Floats, parent: Floats, classes: Ints, low: Ints, high: Ints, totals: Floats) -> float:
    worst = max(0.0, -x.min()) if np.isfinite(x).all() else np.inf
    if len(parent):
        worst = max(worst, np.abs(x.sum(axis=0) - parent).max())
    by_class = np.empty(low.shape[1])
    for i in range(len(x)):
        by_class[:] = 0
        for c, k in enumerate(classes):
            by_class[k] += x[i, c]
        for k in range(len(by_class)):
            worst = max(worst, low[i, k] - by_class[k], by_class[k] - high[i, k])
        if len(totals):
            worst = max(worst, abs(by_class.sum() - totals[i]))
    return worst
