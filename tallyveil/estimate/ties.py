"""Where a level measures only margins, many tables fit alike. The fit takes one near the area's *initial table*.

The choice binds every descendant: a parent that puts its old people in the wrong kind of home leaves its children no
table near their own margins. So initial tables are made from the leaves up. Each is the sum of the children's, or all
ones in a leaf, raked to the area's margins (Deming and Stephan 1940) and then fitted to them by least squares.

Those cannot foresee what only a higher level measures. Where that matters, they only start a joint fit of the leaves'
tables to the measurements of every level (`solve/tree_fit.py`).
"""

from itertools import chain
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.pool.passes import Families
from tallyveil.estimate.solve import fit_kernel
from tallyveil.estimate.solve.family import build_family
from tallyveil.estimate.solve.tree_fit import Level, fit_tree
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints, Sparse, indicator, sum_rows
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.universe import Universe

# Areas are fitted apart, about COUNTS_AT_ONCE counts to a call, and so many calls' tables are dense at a time. More
# would save calls, and cost time in each and memory.
COUNTS_AT_ONCE, FITS_IN_MEMORY = 400, 500
SWEEPS = 8  # of raking; more would bring the tables nearer to their margins before the fit does
# A joint fit holds all the leaves' cells in one process. So many take about a gigabyte and some minutes.
MOST_JOINT_COUNTS = 5_000_000


def first_tied_depth(universe: Universe) -> int | None:
    """The highest level that has no `detailed` query."""
    levels = universe.budget.query_shares if universe.budget else ()
    return next((d for d, shares in enumerate(levels) if all(query.name != "detailed" for query, _ in shares)), None)


def sums_path(job: PartitionJob, partition: Partition) -> Path:
    return job.pooling.path("initial-sums", partition)


def initial_tables(job: PartitionJob, evidence: Evidence) -> Sparse | None:
    """The partition's initial tables, as areas by cells, or None if no level needs them. Those below must be summed.

    Stored ones are reused. Otherwise `at_once` areas are raked at a time, and `step` of them fitted in each call.
    """
    universe, partition, first = job.universe, job.partition, first_tied_depth(job.universe)
    if first is None or partition.depth < first:
        return None
    for kind in ("joint", "initial"):
        if (stored := job.pooling.path(kind, partition)).exists():
            return sp.load_npz(stored)
    rules, step = job.rules, max(COUNTS_AT_ONCE // universe.domain.size, 1)
    limits, below, found = rules.limits(partition.depth, partition.areas), _sums_below(job), []
    at_once = step * max(FITS_IN_MEMORY * COUNTS_AT_ONCE // (step * universe.domain.size), 1)
    for first in range(0, len(partition.areas), at_once):
        some = slice(first, first + at_once)
        is_open = universe.allowed & (limits.high[some].take(rules.class_of_cell, axis=1) > 0)
        tables, weight = is_open * (1.0 if below is None else below[some].toarray()), evidence.sum_weight[some]
        _rake(tables, evidence.sums[some], weight, weight.argsort(axis=1, kind="stable"), evidence.marginals.answer)
        starts = range(0, len(tables), step)
        for start, cells in zip(starts, map(np.flatnonzero, np.logical_or.reduceat(is_open, starts)), strict=True):
            if len(cells):
                areas, table = slice(first + start, first + start + step), tables[start : start + step]
                classes, initial = rules.class_of_cell[cells], table.take(cells, axis=1)
                family = build_family(evidence, areas, cells, None, classes, limits[areas], initial=initial)
                table[:, cells] = fit_kernel.fit(family, None).x
        found.append(sp.csr_array(tables))
    return sp.vstack(found, format="csr")


def write_sums(job: PartitionJob, of_children: Sparse) -> None:
    """Store a partition's initial tables, for its own fit, and their sums by parent."""
    families = Families(job.estimation.tree, job.partition)
    _write(job, "initial", of_children)
    _write(job, "initial-sums", sum_rows(of_children, families.of_area, len(families.parents)))


def can_mislead(universe: Universe, only_children: bool = True) -> bool:
    """Whether initial tables made from the leaves up can mislead some level.

    Such a level must fit something, of its own or from above, that no lower level measures. It is safe all the same
    if one of its own queries gives everything that the lower levels measure or bound. Only children are not measured,
    so with those any one level's queries may be all that is known of an area.
    """
    levels = [[query for query, _ in shares] for shares in universe.budget.query_shares] if universe.budget else []
    answers = [[universe.domain.marginal(query.axes)[0] for query in queries] for queries in levels]
    total = [] if universe.total_depth is None else [np.zeros(universe.domain.size, np.int64)]
    for depth in range(len(levels) - 1):
        above, below = [*chain(total, *answers[: depth + 1])], [*chain(*answers[depth + 1 :])]
        known = answers[depth:] if only_children else [below]
        foreseen = all(any(_gives(lower, upper) for lower in queries) for queries in known for upper in above)
        safe = any(all(_gives(own, lower) for lower in [*below, universe.type_of_cell]) for own in answers[depth])
        if not (foreseen or safe):
            return True
    return False


def too_large_to_fit_jointly(universe: Universe, leaves: int) -> bool:
    """Whether a cube has more counts in its leaves than a joint fit takes."""
    return leaves * universe.domain.size > MOST_JOINT_COUNTS


def fit_jointly(levels: list[list[PartitionJob]]) -> None:
    """Where a joint fit is needed, store it as every level's initial tables. All levels must have passed up."""
    root, leaves = levels[0][0], range(levels[-1][-1].partition.areas.stop)
    universe, rules, done = root.universe, root.rules, root.pooling.path("joint", root.partition).exists()
    if done or too_large_to_fit_jointly(universe, len(leaves)) or not can_mislead(universe):
        return
    start = sp.vstack([sp.load_npz(job.pooling.path("initial", job.partition)) for job in levels[-1]]).toarray()
    is_open = universe.allowed & (rules.limits(len(levels) - 1, leaves).high[:, rules.class_of_cell] > 0)
    tables = fit_tree([_level(jobs) for jobs in levels], start, is_open)
    for job in reversed([*chain(*levels)]):  # the root's comes last, and shows that all are there
        _write(job, "joint", sp.csr_array(tables[job.partition.depth][job.partition.areas]))


def _level(jobs: list[PartitionJob]) -> Level:
    """A level as the joint fit takes it: its measured margins and cells, its invariant totals, and leaves' bounds.

    Each of `rows` is some sums: cells by sums, and then low, high and variance as areas by sums. A measurement has low
    = high. The variance is 0 for a constraint, and infinite where an area lacks the measurement.
    """
    job, areas, measured = jobs[0], range(jobs[-1].partition.areas.stop), [job.measured() for job in jobs]
    depth, size, marginals = job.partition.depth, job.universe.domain.size, measured[0].marginals
    members = sp.hstack([sum(indicator(a, marginals.starts[-1]) for a in marginals.answer), sp.eye_array(size)])
    values = np.vstack([np.hstack([own.sums, own.cells[own.row_of].reshape(-1, size)]) for own in measured])
    weights = np.vstack(
        [np.hstack([own.sum_weight, own.cell_weight[own.row_of] * (own.row_of >= 0)]) for own in measured]
    )
    variance = np.divide(1, weights, out=np.full(weights.shape, np.inf), where=weights > 0)
    variance = variance.repeat([*np.diff(marginals.starts), *[job.universe.cells_per_type] * job.universe.types], 1)
    asked, limits = np.isfinite(variance).any(axis=0), job.rules.limits(depth, areas)
    rows = [(members.tocsc()[:, asked], values[:, asked], values[:, asked], variance[:, asked])]
    if limits.total is not None:
        rows.append((np.ones((size, 1)), limits.total[:, None], limits.total[:, None], np.zeros((len(areas), 1))))
    if job.at_leaves:
        classes = indicator(job.rules.class_of_cell, limits.low.shape[1])
        rows.append((classes, limits.low, limits.high, np.zeros(limits.low.shape)))
    matrices, *columns = zip(*rows, strict=True)
    low, high, variance = map(np.hstack, columns)
    return Level(sp.hstack(matrices, format="csr"), low, high, variance, job.estimation.tree.parents(depth, areas))


def _gives(fine: Ints, coarse: Ints) -> bool:
    """Whether one query's answers add up to another's. Each has the answer that every cell counts in, or -1."""
    lookup = np.full(fine.max() + 2, -1)
    lookup[fine[fine >= 0]] = coarse[fine >= 0]
    return np.array_equal(lookup[fine], coarse)


def _write(job: PartitionJob, kind: str, matrix: Sparse) -> None:
    with atomic_file(job.pooling.path(kind, job.partition)) as partial, partial.open("wb") as file:
        sp.save_npz(file, matrix, compressed=False)


def _sums_below(job: PartitionJob) -> Sparse | None:
    if job.at_leaves:
        return None
    areas, parts = job.partition.areas, job.pooling.below(job.partition)
    first = areas.start - job.estimation.tree.families(parts[0])[0].start
    return sp.vstack([sp.load_npz(sums_path(job, part)) for part in parts], format="csr")[first : first + len(areas)]


@compiled
def _rake(tables: Floats, sums: Floats, sum_weight: Floats, order: Ints, answer: Ints) -> None:
    """Scale each area's cells to its measured margins in turn, the most precise last. That keeps their odds ratios.

    `tables` is areas by cells, `sums` areas by answers, and `order[i]` lists area i's queries by rising weight. In
    query q, cell c counts in `answer[q, c]`, or nowhere at -1. A margin under 0.1 is taken as 0.1.
    """
    found, counted = np.zeros(sums.shape[1]), np.zeros(tables.shape[1], np.uint32)
    for i in range(len(tables)):
        for turn in range(SWEEPS * order.shape[1]):
            q, count = order[i, turn % order.shape[1]], 0
            for c in range(len(counted) if sum_weight[i, q] > 0 else 0):
                if answer[q, c] >= 0 and tables[i, c] > 0:
                    counted[count], count, found[answer[q, c]] = c, count + 1, 0.0
            for k in range(count):
                found[answer[q, counted[k]]] += tables[i, counted[k]]
            for k in range(count):
                tables[i, counted[k]] *= max(sums[i, answer[q, counted[k]]], 0.1) / found[answer[q, counted[k]]]
