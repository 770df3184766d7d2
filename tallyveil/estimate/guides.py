"""Where a level measures only margins, many tables fit alike. An area's guide says which of them to prefer.

The choice binds every descendant: a parent that puts its old people in the wrong kind of home leaves its children no
table near their own margins. So guides are made from the leaves up. Each is the area's own fit, with its ties
settled by the sum of its children's guides, or in a leaf by taking the attributes as independent.
"""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.solve import fit_kernel
from tallyveil.estimate.solve.family import build_family
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints, Sparse, sum_rows
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.universe import Universe

# Areas with no parent are separate problems, and are fitted about this many counts at a time.
COUNTS_AT_ONCE, FITS_IN_MEMORY = 400, 500
SWEEPS = 8


def first_guided_depth(universe: Universe) -> int | None:
    """The highest level that has no `detailed` query."""
    levels = universe.budget.query_shares if universe.budget else ()
    return next((d for d, shares in enumerate(levels) if all(query.name != "detailed" for query, _ in shares)), None)


def sums_path(job: PartitionJob, partition: Partition) -> Path:
    return job.pooling.path("guides", partition)


def guides(job: PartitionJob, evidence: Evidence) -> Sparse | None:
    """The partition's areas by cells, or None if no level needs them. The level below must have been summed."""
    universe, partition, first = job.universe, job.partition, first_guided_depth(job.universe)
    if first is None or partition.depth < first:
        return None
    if (stored := job.pooling.path("own-guides", partition)).exists():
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
                areas, guide = slice(first + start, first + start + step), tables[start : start + step]
                classes, aim = rules.class_of_cell[cells], guide.take(cells, axis=1)
                family = build_family(evidence, areas, cells, None, classes, limits[areas], guide=aim)
                guide[:, cells] = fit_kernel.fit(family, None).x
        found.append(sp.csr_array(tables))
    return sp.vstack(found, format="csr")


def write_sums(job: PartitionJob, of_children: Sparse) -> None:
    """The children's own guides are kept too, for their fit."""
    parents, starts = job.estimation.tree.families(job.partition)
    sums = sum_rows(of_children, np.repeat(np.arange(len(parents)), np.diff(starts)), len(parents))
    for kind, matrix in (("own-guides", of_children), ("guides", sums)):
        with atomic_file(job.pooling.path(kind, job.partition)) as partial, partial.open("wb") as file:
            sp.save_npz(file, matrix, compressed=False)


def _sums_below(job: PartitionJob) -> Sparse | None:
    if job.at_leaves:
        return None
    tree, depth, areas = job.estimation.tree, job.partition.depth, job.partition.areas
    starts = tree.descendants(depth, areas, depth + 1)
    parts = tree.partitions(depth + 1, range(starts[0], starts[-1]))
    first = areas.start - tree.families(parts[0])[0].start
    return sp.vstack([sp.load_npz(sums_path(job, part)) for part in parts], format="csr")[first : first + len(areas)]


@compiled
def _rake(tables: Floats, sums: Floats, sum_weight: Floats, order: Ints, answer: Ints) -> None:
    """Scale each area's cells to its measured margins in turn, the most precise last. That keeps their odds ratios."""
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
