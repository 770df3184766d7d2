"""Cut a partition into families, pose each as the problem of `solve/family.py`, and put their counts together."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.solve.family import build_family
from tallyveil.estimate.solve.rounding import nesting
from tallyveil.estimate.solve.solver import Problem
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class FamilySplit:
    """A family's place in its partition, and its problem. With none, it is empty or its one child copies `parent`.

    `parent` has the parent's counts in `cells`, the only ones that can be filled. `units` is children by types.
    """

    children: slice
    cells: Ints
    parent: Ints
    units: Ints
    problem: Problem | None = None


def splits(
    job: PartitionJob, evidence: Evidence, initial: Sparse | None = None, among: Bools | None = None
) -> Iterator[FamilySplit]:
    """Each family of the partition, or only those with an area `among` some. The level above must be solved.

    `initial` has the tables that settle ties, as areas by cells. The root is a family of one, with no parent.
    """
    estimation, partition, depth, universe = job.estimation, job.partition, job.partition.depth, job.universe
    tree, codes, total, rules = estimation.tree, nesting(universe), evidence.marginals.total, job.rules
    limits, units = rules.limits(depth, partition.areas), tree.units(depth, partition.areas)
    span, starts = tree.families(partition)
    parents = estimation.solution.read(universe.name, depth - 1, span) if depth else None
    for number, (start, stop) in enumerate(pairwise(starts.tolist())):
        children = slice(start, stop)
        if among is not None and not among[children].any():
            continue
        if parents is None:
            cells = np.flatnonzero(universe.allowed & (limits.high[0, rules.class_of_cell] > 0))
            parent = np.zeros_like(cells)
        else:
            entries = slice(parents.indptr[number], parents.indptr[number + 1])
            cells, parent = parents.indices[entries].astype(np.int64), parents.data[entries]
        if not len(cells) or (depth and stop - start == 1):
            yield FamilySplit(children, cells, parent, units[children])
            continue
        descendants, classes = rules.descendants(depth, partition.areas[children]), rules.class_of_cell[cells]
        tables = None if initial is None else _dense(initial, children, cells)
        family = build_family(
            evidence, children, cells, parent if depth else None, classes, limits[children], descendants, tables
        )
        first_pass = None
        if depth in universe.totals_first and limits.total is None and total is not None:
            weight = evidence.sum_weight[children, total]
            if weight.all():
                first_pass = family.of_totals(evidence.sums[children, evidence.marginals.starts[total]], weight)
        yield FamilySplit(children, cells, parent, units[children], Problem(family, first_pass, codes[:, cells]))


def _dense(matrix: Sparse, rows: slice, columns: Ints) -> Floats:
    """`matrix[rows][:, columns].toarray()`, which would take longer than most families' fits."""
    starts, place = matrix.indptr[rows.start : rows.stop + 1], np.full(matrix.shape[1], len(columns))
    entries, place[columns] = slice(starts[0], starts[-1]), np.arange(len(columns))
    dense = np.zeros((len(starts) - 1, len(columns) + 1))
    dense[np.arange(len(dense)).repeat(starts[1:] - starts[:-1]), place[matrix.indices[entries]]] = matrix.data[entries]
    return dense[:, :-1]


def assemble(job: PartitionJob, solved: list[tuple[Ints, Ints]]) -> Sparse:
    """The partition's counts, from each family's cells and its children by those cells."""
    lengths = np.concatenate([np.full(len(counts), len(cells)) for cells, counts in solved])
    cells = np.concatenate([cells[None].repeat(len(counts), axis=0).ravel() for cells, counts in solved])
    values = np.concatenate([counts.ravel() for _, counts in solved])
    kept = np.flatnonzero(values)
    starts = np.searchsorted(kept, np.concatenate([[0], np.cumsum(lengths)]))
    entries = values[kept], cells[kept].astype(np.int32), starts.astype(np.int32)
    return sp.csr_array(entries, shape=(len(lengths), job.universe.domain.size))
