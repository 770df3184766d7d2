"""Turn any table into one near it that keeps a family's rules. It is exact, in whole numbers, and needs no solver.

The rules form a network: the parent's cells flow to each child's classes, and on to the totals of the child or its
descendants. Limits are built so that a flow exists, and shortest augmenting paths find one (Edmonds and Karp 1972).
Where a child's descendants cannot share its classes, the minimum cut is a set of classes that needs more people.

A *class* is a set of cells whose sum is bounded, usually a residence type. A table of `rows` is areas by classes.
"""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.solve.family import Cut, Family
from tallyveil.estimate.solve.limits import UNBOUNDED, Limits
from tallyveil.runtime.arrays import Bools, Floats, Ints, indicator

# A fit is mended, and held against the descendants, in so many parts of a person. More would overflow sooner.
PARTS = 1024


def mend(family: Family, x: Floats, parts: int = 1) -> Ints:
    """A table near x that keeps every rule, as children by cells, in units of 1 / `parts` of a person."""
    bounded = np.clip(np.nan_to_num(x), 0, UNBOUNDED if family.parent is None else family.parent)
    counts: Ints = np.round(bounded * family.open * parts).astype(np.int64)
    member = indicator(family.classes, family.limits.low.shape[1])
    limits = _scaled(family, family.limits, parts)
    rows, child = _within(counts @ member, limits), np.arange(len(counts))
    if family.descendants is not None:
        limits, child = _scaled(family, family.descendants.limits, parts), family.descendants.child
        rows = np.vstack([_shared(limits[below], rows[i])[0] for i, below in enumerate(_runs(child))])
    if family.parent is not None:
        _match_columns(rows, limits, family.parent * parts @ member)
    by_class = indicator(child, len(counts)).T @ rows
    for k in np.unique(family.classes):
        cells = np.flatnonzero(family.classes == k)
        columns = None if family.parent is None else family.parent[cells] * parts
        counts[:, cells] = _with_margins(counts[:, cells], by_class[:, k], columns)
    return counts


def broken_cuts(family: Family, x: Floats | Ints, parts: int = 1) -> list[Cut]:
    """The sets of classes in which a child has fewer people than its descendants need. There may be none.

    x is children by cells, and is rounded to 1 / `parts` of a person. A shortfall of up to 1/16 of a person is ignored.
    """
    if family.descendants is None:
        return []
    by_class = np.round(x @ indicator(family.classes, family.limits.low.shape[1]) * parts).astype(np.int64)
    wanted, cuts = _within(by_class, _scaled(family, family.limits, parts)), []
    limits = _scaled(family, family.descendants.limits, parts)
    for i, below in enumerate(_runs(family.descendants.child)):
        rows, closed_sets = _shared(limits[below], wanted[i])
        for classes in closed_sets:
            if (least := int(rows[:, classes].sum())) - wanted[i, classes].sum() > parts // 16:
                cuts.append(Cut(i, classes, least // parts))
    return cuts


def _scaled(family: Family, limits: Limits, parts: int) -> Limits:
    """The limits in units of 1 / `parts` of a person. A class with no cell in this family holds nobody."""
    has_cells = np.bincount(family.classes, minlength=limits.low.shape[1]) > 0
    total = None if limits.total is None else limits.total * parts
    return Limits(limits.low * has_cells * parts, limits.high * has_cells * parts, total)


def _runs(child: Ints) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.searchsorted(child, np.arange(child[-1] + 2)))]


def _apportion(amount: int, sizes: Ints) -> Ints:
    """Whole shares in proportion to the sizes. If those add to at least the amount, none is exceeded."""
    running = np.cumsum(sizes.astype(object))  # Python's integers do not overflow
    shares: Ints = np.diff(running * int(amount) // max(running[-1], 1), prepend=0).astype(np.int64)
    return shares


def _adding_to(total: int, values: Ints, low: Ints, high: Ints) -> Ints:
    """The values moved to add up to `total`, each in proportion to its room within the bounds."""
    missing = total - values.sum()
    room = high - values if missing > 0 else values - low
    return values + (1 if missing > 0 else -1) * _apportion(min(abs(missing), room.sum(dtype=object)), room)


def _within(rows: Ints, limits: Limits) -> Ints:
    """A table of areas by classes, moved inside its bounds and onto its totals."""
    rows = np.clip(rows, limits.low, limits.high)
    if limits.total is not None:
        for i in np.flatnonzero(rows.sum(axis=1) != limits.total):
            rows[i] = _adding_to(limits.total[i], rows[i], limits.low[i], limits.high[i])
    return rows


def _shared(limits: Limits, wanted: Ints) -> tuple[Ints, Bools]:
    """One child's classes split among its descendants, as nearly as their limits allow, and `_exchange`'s sets."""
    assert limits.total is not None
    spare = limits.total - limits.low.sum(axis=1)
    filled = np.minimum(np.cumsum(limits.high - limits.low, axis=1), spare[:, None])
    rows = limits.low + np.diff(filled, axis=1, prepend=0)
    return rows, _exchange(rows, limits, wanted)


def _match_columns(rows: Ints, limits: Limits, wanted: Ints) -> None:
    """Move a table of areas by classes, in place and within its limits, until its columns add to `wanted`."""
    if limits.total is not None:
        _exchange(rows, limits, wanted)
        return
    for k, total in enumerate(wanted):
        rows[:, k] = _adding_to(total, rows[:, k], limits.low[:, k], limits.high[:, k])


def _exchange(rows: Ints, limits: Limits, wanted: Ints) -> Bools:
    """Move people between the classes of each area, in place, until the columns add to `wanted`.

    They go along shortest paths, where class a leads to b if some area can give up an a and take a b. Returns, as sets
    by classes, those that each class left with too many can reach. Each set holds the fewest that the limits allow.
    """
    while (over := np.flatnonzero((surplus := rows.sum(axis=0) - wanted) > 0)).size:
        moves = (rows > limits.low).T.astype(float) @ (rows < limits.high)
        steps, before = sp.csgraph.shortest_path(moves, unweighted=True, indices=over, return_predecessors=True)
        to_short = np.where(surplus < 0, steps, np.inf)
        if np.isinf(to_short).all():
            return np.unique(np.isfinite(steps), axis=0)
        source, sink = np.unravel_index(to_short.argmin(), steps.shape)
        path = [sink]
        while path[0] != over[source]:
            path.insert(0, before[source, path[0]])
        rooms = [np.minimum(rows[:, a] - limits.low[:, a], limits.high[:, b] - rows[:, b]) for a, b in pairwise(path)]
        amount = min(surplus[path[0]], -surplus[sink], *(room.sum() for room in rooms))
        for (a, b), room in zip(pairwise(path), rooms, strict=True):
            moved = _apportion(amount, room)
            rows[:, a] -= moved
            rows[:, b] += moved
    return np.zeros((0, len(wanted)), bool)


def _with_margins(counts: Ints, rows: Ints, columns: Ints | None) -> Ints:
    """One class's `counts`, children by cells, changed in place to have the sums `rows` and any `columns`.

    What is too much is taken away in proportion, and then what is missing is shared out.
    """
    for table, sums in ((counts, rows), *([] if columns is None else [(counts.T, columns)])):
        for i in np.flatnonzero(table.sum(axis=1) > sums):
            table[i] = _apportion(sums[i], table[i])
    short = rows - counts.sum(axis=1)
    lacking = None if columns is None else columns - counts.sum(axis=0)
    for i in np.flatnonzero(short):
        added = _apportion(short[i], counts[i] + 1 if lacking is None else lacking)
        counts[i] += added
        if lacking is not None:
            lacking -= added
    return counts
