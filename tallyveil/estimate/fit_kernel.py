"""The fit of `models.fit_model`, compiled. An answer is given only with a certificate of optimality."""

import numpy as np

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.compiled import compiled
from tallyveil.estimate.dual_ascent import Rows, ascend
from tallyveil.estimate.family import Family

# The largest duality gap accepted, relative to the objective (or to the heaviest weight, if that is more).
GAP = 1e-7
# Cells with no weight of their own are tied this lightly to their last values, until they stop moving.
TETHER, MOST_TETHERS = 0.02, 200


def fit(family: Family, totals: Floats | None) -> Floats | None:
    """The optimum, or None where it cannot be certified."""
    if family.descendants is not None:
        return None
    limits, none = family.limits, np.zeros(0)
    held = limits.total if limits.total is not None else totals if totals is not None else none
    parent = none if family.parent is None else family.parent
    x, certified = _fit(
        parent.astype(np.float64),
        held.astype(np.float64),
        family.classes,
        limits.low,
        limits.high,
        family.target,
        family.weight,
        family.starts,
        family.members,
        family.sum_target,
        family.sum_weight,
    )
    return x if certified and family.violation(x, totals) < 1e-2 else None


@compiled
def _fit(
    parent: Floats,
    totals: Floats,
    classes: Ints,
    low: Ints,
    high: Ints,
    target: Floats,
    weight: Floats,
    starts: Ints,
    members: Ints,
    sum_target: Floats,
    sum_weight: Floats,
) -> tuple[Floats, bool]:
    n, m = target.shape
    heaviest = max(weight.max(), sum_weight.max() if sum_weight.size else 0.0)
    rows = _rows(parent, totals, classes, low, high, starts, members, sum_target, sum_weight / heaviest)
    centre, spread, price = target.ravel().copy(), heaviest / weight.ravel(), np.zeros(len(rows.low))
    first_pass = not weight.any()
    for i in range(n):
        for c in range(m):
            if high[i, classes[c]] == 0:
                centre[i * m + c], spread[i * m + c] = 0.0, 1.0
            elif first_pass:
                spread[i * m + c] = heaviest / (TETHER * sum_weight[i, 0])
    size = max(np.abs(centre).max(), np.abs(rows.low).max() if len(price) else 0.0)
    # A first pass's totals become constraints of the second, so they are found the more exactly.
    tolerance = 1e-10 + 2e-14 * size if first_pass else 2e-8 + 2e-12 * size
    x, gap = ascend(rows, centre, spread, price, tolerance)
    for _ in range(MOST_TETHERS if first_pass else 0):
        if gap == np.inf or np.abs(x - centre).max() <= 100 * tolerance:
            break
        centre = x
        x, gap = ascend(rows, centre, spread, price, tolerance)
    settled = not first_pass or np.abs(x - centre).max() <= 100 * tolerance
    objective = ((x - centre) ** 2 / spread).sum() / 2 + (rows.slack * price**2).sum() / 2
    return x.reshape(n, m), settled and gap <= GAP * max(objective, 1.0) + 1e-14 * size * np.abs(price).sum()


@compiled
def _rows(
    parent: Floats,
    totals: Floats,
    classes: Ints,
    low: Ints,
    high: Ints,
    starts: Ints,
    members: Ints,
    sum_target: Floats,
    sum_weight: Floats,
) -> Rows:
    """Every measured sum and constraint, over the open entries. Entry i * m + c is child i's cell c."""
    (n, kinds), m, sums = low.shape, len(classes), len(starts) - 1
    most = n * (sums + kinds + 1) + m
    rows = Rows(
        np.zeros(most + 1, np.int64),
        np.empty(n * (len(members) + 3 * m), np.uint32),
        np.empty(most),
        np.empty(most),
        np.empty(most),
    )
    available = np.bincount(classes, parent, kinds) if len(parent) else np.full(kinds, np.inf)
    everyone, by_class, column = np.arange(m), np.argsort(classes), np.arange(n) * m
    first_of = np.searchsorted(classes[by_class], np.arange(kinds + 1))
    is_open, count = (high[:, classes] > 0).ravel(), 0
    for i in range(n):
        for s in range(sums):
            own, wanted = members[starts[s] : starts[s + 1]], sum_target[i, s]
            if sum_weight[i, s] > 0 and not (len(totals) and len(own) == m):  # a held total's term is constant
                count = _add(rows, count, i * m, own, is_open, wanted, wanted, 1 / sum_weight[i, s])
        for k in range(kinds):
            if low[i, k] > 0 or 0 < high[i, k] < available[k]:
                own = by_class[first_of[k] : first_of[k + 1]]
                count = _add(rows, count, i * m, own, is_open, float(low[i, k]), float(high[i, k]), 0.0)
        if len(totals):
            count = _add(rows, count, i * m, everyone, is_open, totals[i], totals[i], 0.0)
    for c in range(len(parent)):
        count = _add(rows, count, c, column, is_open, parent[c], parent[c], 0.0)
    entries = rows.entries[: rows.starts[count]]
    return Rows(rows.starts[: count + 1], entries, rows.low[:count], rows.high[:count], rows.slack[:count])


@compiled
def _add(rows: Rows, r: int, first: int, steps: Ints, is_open: Bools, low: float, high: float, slack: float) -> int:
    """Make row r of the open entries among first + steps, unless there is none. Returns the number of rows."""
    end = rows.starts[r]
    for step in steps:
        if is_open[first + step]:
            rows.entries[end] = first + step
            end += 1
    rows.starts[r + 1], rows.low[r], rows.high[r], rows.slack[r] = end, low, high, slack
    return r + 1 if end > rows.starts[r] else r
