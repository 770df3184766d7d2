"""A posterior for every cell of a cube, at every level. Only the margins of error use it.

Above the leaves it is that of `binomial.py`, around the parent's shares. The leaves have their learnt model's, which
covers the cells in which the parent was published with somebody. In any other cell, a leaf has a chance of holding
whoever the parent may have there. Arrays have a row for each area and residence type, as `Evidence.cells` has.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import cell_rows
from tallyveil.estimate.pool.passes import Families
from tallyveil.estimate.prior import binomial
from tallyveil.estimate.prior.model import LeafBelief
from tallyveil.estimate.prior.shares import independent
from tallyveil.estimate.splits import FamilySplit
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints, Sparse, indicator, load_rows, save_rows
from tallyveil.runtime.atomic import atomic_file

# Added to each type's published size, as an area that was published empty may not be.
LEAST_SIZE = 0.3


@dataclass(frozen=True, eq=False)
class CellBelief:
    """The cells' posterior means and variances, and the same of the areas' totals if the leaves' model has them."""

    mean: Floats
    variance: Floats
    total: Floats | None = None


class LeafBeliefs(NamedTuple):
    """What the leaves' model made of a partition: a column for each count that it covers, and the leaves' `totals`."""

    entries: Floats
    totals: Floats

    @classmethod
    def stored(cls, job: PartitionJob) -> "LeafBeliefs | None":
        if not (job.at_leaves and (path := job.pooling.path("leaves", job.partition)).exists()):
            return None
        with np.load(path) as stored:
            return cls(stored["entries"], stored["totals"])

    def store(self, job: PartitionJob) -> None:
        with atomic_file(job.pooling.path("leaves", job.partition)) as partial, partial.open("wb") as file:
            np.savez(file, entries=self.entries, totals=self.totals)


def beliefs_of(job: PartitionJob, families: list[tuple[FamilySplit, LeafBelief]]) -> LeafBeliefs:
    entries, filled = np.empty((6, sum(belief.mean.size for _, belief in families))), 0
    totals = np.full((2, len(job.partition.areas)), np.nan)
    for split, belief in families:
        areas, part = (
            np.arange(split.children.start, split.children.stop),
            belief.variance / (belief.variance.sum(axis=0) + 1e-12),
        )
        values = areas[:, None], split.cells, split.parent, part, belief.mean, belief.variance
        for column, value in zip(entries[:, filled : (filled := filled + part.size)], values, strict=True):
            column.reshape(part.shape)[:] = value
        totals[:, split.children] = belief.total
    return LeafBeliefs(entries, totals)


def believe(
    job: PartitionJob, counts: Sparse, row_of: Ints, estimates: Floats, noise: Floats, leaves: LeafBeliefs | None
) -> CellBelief:
    """A solved partition's posterior, from its `counts`, and its pooled `estimates` with their variances `noise`.

    It is stored for the level below. That of the level above must have been.
    """
    universe, (area, kind) = job.universe, np.nonzero(row_of >= 0)
    sizes = (counts @ indicator(universe.type_of_cell, universe.types)).toarray()[area, kind] + LEAST_SIZE
    if job.partition.depth:
        of_parent, parents = _parents(job, area, kind)
        if leaves:
            return _of_leaves(leaves, row_of, sizes / np.bincount(of_parent, sizes)[of_parent], of_parent, parents)
        shares = np.maximum(parents.mean[of_parent], 1e-4)
    else:
        shares = independent(counts.toarray(), universe.cells.marginals[0]).reshape(universe.types, -1)[kind] + 1e-4
    shares = shares * universe.allowed.reshape(universe.types, -1)[kind]
    expected = shares * (sizes / np.maximum(shares.sum(axis=1), 1e-300))[:, None] * (is_noisy := noise > 1e-6)
    mean, variance = binomial.posterior(estimates, noise, [expected], binomial.learn(estimates, noise, [expected]))
    belief = CellBelief(np.where(is_noisy, mean, np.maximum(estimates, 0)), variance)
    if not job.at_leaves:
        save_rows(job.pooling.path("belief", job.partition), _first_row(job, job.partition), belief.mean, variance)
    return belief


def _first_row(job: PartitionJob, partition: Partition) -> int:
    return int(job.estimation.tree.types_present(partition.depth, range(partition.areas.start)).sum())


def _parents(job: PartitionJob, area: Ints, kind: Ints) -> tuple[Ints, CellBelief]:
    """Each row's row among the parents, and the parents' posterior."""
    tree, depth = job.estimation.tree, job.partition.depth - 1
    families = Families(tree, job.partition)
    row_of, first = cell_rows(tree, depth, families.parents), _first_row(job, Partition(depth, 0, families.parents))
    paths = [job.pooling.path("belief", partition) for partition in tree.partitions(depth, families.parents)]
    return row_of[families.of_area[area], kind], CellBelief(*load_rows(paths, range(first, first + row_of.max() + 1)))


def _of_leaves(leaves: LeafBeliefs, row_of: Ints, chance: Floats, of_parent: Ints, parents: CellBelief) -> CellBelief:
    """The model takes the parent's count as true. A leaf shares that error by its `part` of the family's variance."""
    mean = chance[:, None] * parents.mean[of_parent]
    variance = chance[:, None] * (parents.variance + parents.mean**2)[of_parent] - mean**2
    (area, cell, parent, part, own_mean, own_variance), totals = leaves
    kind, column = np.divmod(cell.astype(np.int64), mean.shape[1])
    row = row_of[area.astype(np.int64), kind]
    of_sum = parents.variance[of_parent[row], column] + (parents.mean[of_parent[row], column] - parent) ** 2
    where = row[row >= 0], column[row >= 0]
    mean[where], variance[where] = own_mean[row >= 0], (own_variance * (1 - part) + part**2 * of_sum)[row >= 0]
    return CellBelief(mean, variance, totals)
