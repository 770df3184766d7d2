"""The fit of `family.py` and `models.fit_model`, compiled, with a certificate of optimality.

Each measured sum and each constraint becomes a row for `dual_ascent.py`, inside the proximal point method. By weak
duality the gap bounds the objective's distance from the optimum, so a feasible x with a small gap is certified.

With n children and m cells, *entry* i * m + c is child i's cell c. It is *open* if the child can have anybody in the
cell's class, `classes[c]`. `sums` is a `Family`'s `starts`, `members`, `sum_target` and `sum_weight`.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.solve.dual_ascent import SumRows, ascend, scratch_for
from tallyveil.estimate.solve.family import Family, proximal_weights, violation
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled, inner

# The largest duality gap accepted, relative to the objective (or to the heaviest weight, if that is more). Less would
# leave more families to Pyomo.
GAP = 1e-7
# Where the ascent stalls, every cell's proximal weight gets a boost. It starts at the heaviest weight, and each step
# multiplies it by BOOST_DECAY: nearer to 1 makes the steps easier, and takes more of the MOST_PROXIMAL_STEPS.
BOOST_DECAY, MOST_PROXIMAL_STEPS = 0.25, 200


class Fit(NamedTuple):
    """A fit, as children by cells. If it is not `certified`, `x` is the last point reached, and may break the rules."""

    x: Floats
    certified: bool


class Cuts(NamedTuple):
    """A family's `Cut`s as arrays, with a row for each."""

    child: Ints
    classes: Bools
    least: Floats


class Constraints(NamedTuple):
    """A family's constraints. With no parent, or no totals to hold, those are empty."""

    parent: Floats
    totals: Floats
    classes: Ints
    low: Ints
    high: Ints


NONE = np.zeros(0)
NO_CUTS = np.zeros(0, np.int64), np.zeros((0, 0), bool), NONE


def fit(family: Family, totals: Floats | None) -> Fit:
    """Fit a family, holding `totals` if none are invariant. Its descendants count only through its cuts."""
    limits, cuts = family.limits, NO_CUTS
    held = limits.total if limits.total is not None else totals if totals is not None else NONE
    parent = NONE if family.parent is None else family.parent
    if family.cuts:
        cuts = (
            np.array([cut.child for cut in family.cuts], np.int64),
            np.array([cut.classes for cut in family.cuts], bool),
            np.array([cut.least for cut in family.cuts], float),
        )
    rules = parent.astype(np.float64), held.astype(np.float64), family.classes, limits.low, limits.high
    sums = family.starts, family.members, family.sum_target, family.sum_weight
    return Fit(*_fit(rules, cuts, sums, family.target, family.weight))


@compiled
def _fit(
    given: tuple[Floats, Floats, Ints, Ints, Ints],
    cuts: tuple[Ints, Bools, Floats],
    sums: tuple[Ints, Ints, Floats, Floats],
    targets: Floats,
    weights: Floats,
) -> tuple[Floats, bool]:
    """The fit as children by cells, and whether it is certified. `given` and `cuts` are `Constraints` and `Cuts`.

    Python passes them several times faster as plain tuples. All weights are divided by the heaviest.
    """
    rules, (n, m), exact = Constraints(*given), targets.shape, len(targets) > 0
    heaviest, ties = proximal_weights(weights, sums[3], rules.classes, rules.high)
    target, weight, proximal, is_open = np.zeros(n * m), np.zeros(n * m), np.zeros(n * m), np.zeros(n * m, np.bool_)
    for i in range(n):
        for c in range(m):
            e, exact = i * m + c, exact and weights[i, c] == 0
            is_open[e], proximal[e] = rules.high[i, rules.classes[c]] > 0, ties[i, c] / heaviest
            target[e], weight[e] = (targets[i, c], weights[i, c] / heaviest) if is_open[e] else (0.0, 1.0)
    rows, x = _rows(rules, Cuts(*cuts), sums, heaviest, is_open), np.zeros((n, m))
    for boost in (0.0, 1.0):
        certified = _proximal_point(rows, target, weight, proximal, boost, exact, x.reshape(n * m))
        if certified and violation(x, *given) < 1e-2:
            return x, True
    return x, False


@compiled
def _proximal_point(
    rows: SumRows, target: Floats, weight: Floats, proximal: Floats, boost: float, exact: bool, x: Floats
) -> bool:
    """Fill in `x` by steps that each add proximal * (x - the last x)^2 to the objective. True if it is certified.

    `boost` adds to every proximal weight until it decays below the weights. The steps then start near the optimum.
    """
    scratch, price = scratch_for(rows, len(x)), np.zeros(len(rows.low))
    variance, centre = np.zeros(len(x)), np.zeros(len(x))
    size, lightest, failures = 0.0, np.inf, 0
    for e in range(len(x)):
        x[e], size, lightest = max(target[e], 0.0), max(size, abs(target[e])), min(lightest, weight[e] + proximal[e])
    for low in rows.low:
        size = max(size, abs(low))
    # `exact` marks a fit of sums alone. A first pass is one: its totals constrain the second, so they need more digits.
    tolerance = 1e-10 + 2e-14 * size if exact else 2e-8 + 2e-13 * size
    for _ in range(MOST_PROXIMAL_STEPS):
        for e in range(len(x)):
            variance[e] = 1 / (weight[e] + (proximal[e] + boost))
            centre[e] = target[e] + (proximal[e] + boost) * variance[e] * (x[e] - target[e])
        gap, moved = ascend(rows, scratch, centre, variance, price, tolerance), 0.0
        failures += gap == np.inf
        if boost and failures > 3:
            return False
        for e in range(len(x)):
            moved = max(moved, abs(max(scratch.u[e], 0.0) - x[e]) * (proximal[e] > 0))
            x[e] = max(scratch.u[e], 0.0)
        if boost == 0 and (gap == np.inf or moved <= 100 * tolerance):
            return gap <= _largest_gap(rows, x, centre, variance, price, size) < np.inf
        boost = boost * BOOST_DECAY if boost > lightest else 0.0
    return False


@inner
def _largest_gap(rows: SumRows, x: Floats, centre: Floats, variance: Floats, price: Floats, size: float) -> float:
    """The gap that still certifies: GAP times the objective, plus the rounding error of numbers of this `size`.

    The objective is the sum of (x - centre)^2 / (2 variance), plus that of row_variance price^2 / 2, and counts as
    at least 1. A `price` is a row's Lagrange multiplier, so row_variance price is the size of a measured row's
    residual.
    """
    of_cells = of_sums = prices = 0.0
    for e in range(len(x)):
        of_cells += (x[e] - centre[e]) * (x[e] - centre[e]) / variance[e]
    for r in range(len(price)):
        of_sums, prices = of_sums + rows.row_variance[r] * (price[r] * price[r]), prices + abs(price[r])
    return GAP * max(of_cells / 2 + of_sums / 2, 1.0) + 1e-14 * size * prices


@compiled
def _rows(
    rules: Constraints, cuts: Cuts, sums: tuple[Ints, Ints, Floats, Floats], heaviest: float, is_open: Bools
) -> SumRows:
    """A row for every measured sum and every constraint that can bind, over the open entries.

    The rows are each child's sums, class bounds and total, then the cuts, and then the parent's cells.
    """
    (parent, totals, classes, low, high), (starts, members, sum_target, sum_weight) = rules, sums
    (n, kinds), m, count = low.shape, len(classes), 0 * len(classes)  # for a plain 0, numba compiles `_add` twice
    most, entries = n * (len(starts) + kinds) + m + len(cuts.least), n * (len(members) + 3 * m) + m * len(cuts.least)
    rows = SumRows(
        np.zeros(most + 1, np.uint32), np.empty(entries + 1, np.uint32), np.empty(most), np.empty(most), np.empty(most)
    )
    available, everyone, column = np.zeros(kinds), np.zeros(m, np.int64), np.zeros(n, np.int64)
    first_of, in_cut = np.zeros(kinds + 1, np.int64), np.zeros(m, np.int64)
    for c in range(m):
        everyone[c] = c
        available[classes[c]] += parent[c] if len(parent) else np.inf
        first_of[classes[c] + 1] += 1
    for k in range(kinds):
        first_of[k + 1] += first_of[k]
    by_class = np.argsort(classes)
    for i in range(n):
        column[i] = i * m
        for s in range(len(starts) - 1):
            covered, wanted, weight = members[starts[s] : starts[s + 1]], sum_target[i, s], sum_weight[i, s] / heaviest
            if weight > 0 and not (len(totals) and len(covered) == m):  # a held total's term is constant
                count = _add(rows, count, i * m, covered, is_open, wanted, wanted, 1 / weight)
        for k in range(kinds):
            if low[i, k] > 0 or 0 < high[i, k] < available[k]:
                covered = by_class[first_of[k] : first_of[k + 1]]
                count = _add(rows, count, i * m, covered, is_open, float(low[i, k]), float(high[i, k]), 0.0)
        if len(totals):
            count = _add(rows, count, i * m, everyone, is_open, totals[i], totals[i], 0.0)
    for j in range(len(cuts.least)):
        found = 0
        for c in range(m):
            in_cut[found], found = c, found + cuts.classes[j, classes[c]]
        count = _add(rows, count, cuts.child[j] * m, in_cut[:found], is_open, cuts.least[j], np.inf, 0.0)
    for c in range(len(parent)):
        count = _add(rows, count, c, column, is_open, parent[c], parent[c], 0.0)
    used = rows.entries[: rows.starts[count]]
    return SumRows(rows.starts[: count + 1], used, rows.low[:count], rows.high[:count], rows.row_variance[:count])


@inner
def _add(
    rows: SumRows, r: int, first: int, steps: Ints, is_open: Bools, low: float, high: float, row_variance: float
) -> int:
    """Make row r the sum of the open entries among `first` + `steps`. Returns r + 1, or r if none is open."""
    end = np.int64(rows.starts[r])
    for k in range(len(steps)):
        rows.entries[end] = first + steps[k]
        end += is_open[first + steps[k]]
    rows.starts[r + 1], rows.low[r], rows.high[r], rows.row_variance[r] = end, low, high, row_variance
    return r + 1 if end > rows.starts[r] else r
