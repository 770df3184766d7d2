"""A cube's evidence as blocks, and the evidence that follows the past.

Each margin is a block, and so are the cells of each residence type. An area's total comes first. Where nothing gives it
directly, it is made from the others, and serves only to tell how the area has grown.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.evidence import Evidence, marginals_of
from tallyveil.estimate.past.blocks import UNKNOWN, Block, Estimated
from tallyveil.estimate.past.following import Followed, follow
from tallyveil.estimate.pool.pooling import FinalCube
from tallyveil.runtime.arrays import Floats
from tallyveil.spec.domain import Axis, Scale
from tallyveil.spec.tables import Line, Table
from tallyveil.spec.universe import Universe


@dataclass(frozen=True, eq=False)
class CubeBlocks:
    """A partition's `evidence`. Above the leaves it is `pooled`, and its weights only approximate its variances."""

    job: PartitionJob
    evidence: Evidence
    pooled: FinalCube | None = None

    @classmethod
    def of(cls, job: PartitionJob, measured: Evidence) -> "CubeBlocks":
        if job.at_leaves:
            return cls(job, measured)
        pooling = job.pooling
        pooled = pooling.upward(job.partition, measured)
        evidence = pooling.evidence(measured, pooled)
        return cls(
            job, evidence, FinalCube(pooling.basis, pooled.row_of, evidence.cells, pooled.covariances, pooled.which)
        )

    @cached_property
    def blocks(self) -> list[Block]:
        """The total, each margin, and then any cells by type."""
        universe, evidence, (sums, cells) = self.job.universe, self.evidence, self._variances
        marginals, domain, everywhere = evidence.marginals, universe.domain, np.arange(len(evidence.row_of))
        blocks = [Block("total", domain, (), everywhere, self._total())]
        for q in self._queries:
            query, answers = marginals.queries[q], slice(*marginals.starts[q : q + 2])
            estimated = Estimated(evidence.sums[:, answers], sums[:, answers])
            blocks.append(Block(query.name, domain, tuple(domain.axes[a] for a in query.axes), everywhere, estimated))
        for kind, rows in enumerate(evidence.row_of.T if evidence.cell_weight.any() else ()):
            axes, areas, size = _axes_of_type(universe, kind), np.flatnonzero(rows >= 0), universe.cells_per_type
            name = f"detailed, {axes[0].values[0]}" if universe.types > 1 else "detailed"
            estimated = Estimated(evidence.cells[rows[areas]], cells[rows[areas]])
            blocks.append(Block(name, domain, axes, areas, estimated, slice(kind * size, (kind + 1) * size)))
        return blocks

    @cached_property
    def followed(self) -> list[Followed]:
        return follow(self.job, self.blocks)

    def following(self) -> Evidence:
        """The evidence with the past's part. Each weight grows as its estimate's variance has shrunk."""
        evidence, marginals = self.evidence, self.evidence.marginals
        sums, sum_weight, cells = evidence.sums.copy(), evidence.sum_weight.copy(), evidence.cells.copy()
        sum_gain, cell_gain = np.ones(sums.shape), np.ones(cells.shape)
        of_queries = dict(zip(self._queries, self.followed[1:], strict=False))
        if marginals.total is not None and self.job.rules.limits(*self._place).total is None:
            of_queries[marginals.total] = self.followed[0]
        for q, (shift, kept) in of_queries.items():
            answers, mean = slice(*marginals.starts[q : q + 2]), kept.mean(axis=1, keepdims=True)
            sums[:, answers] += shift
            sum_gain[:, answers], sum_weight[:, q] = mean / kept, sum_weight[:, q] / mean[:, 0]
        for rows, (shift, kept) in zip(evidence.row_of.T, self.followed[1 + len(self._queries) :], strict=False):
            cells[rows[rows >= 0]] += shift
            cell_gain[rows[rows >= 0]] = 1 / kept
        return replace(evidence, sums=sums, sum_weight=sum_weight, cells=cells, gains=(sum_gain, cell_gain))

    def with_past(self, cells: Estimated, total: Estimated) -> tuple[Estimated, Estimated]:
        """Other estimates of the cells and of the totals, from this period alone, with what the past adds to them."""
        values, variances, first = cells.values.copy(), cells.variances.copy(), 1 + len(self._queries)
        for rows, block, followed in zip(
            self.evidence.row_of.T, self.blocks[first:], self.followed[first:], strict=False
        ):
            here = rows[rows >= 0]
            values[here], variances[here] = _added(Estimated(values[here], variances[here]), block, followed)
        return Estimated(values, variances), _added(total, self.blocks[0], self.followed[0])

    @property
    def _place(self) -> tuple[int, range]:
        return self.job.partition.depth, self.job.partition.areas

    @cached_property
    def _queries(self) -> list[int]:
        """The margins that some area has measured, but for the total."""
        measured = np.flatnonzero(self.evidence.sum_weight.any(axis=0)).tolist()
        return [q for q in measured if q != self.evidence.marginals.total]

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        """Areas by the margins' answers and then the total, and rows by cells. Only a pooled total is known."""
        evidence, lengths = self.evidence, np.diff(self.evidence.marginals.starts)
        weights = np.column_stack([evidence.sum_weight.repeat(lengths, axis=1), np.zeros(len(evidence.row_of))])
        sums, cells = (1 / np.maximum(each, 1 / UNKNOWN) for each in (weights, evidence.cell_weight[:, None]))
        if self.pooled:
            _, _, of_classes, which = self.pooled.estimates(_answers_table(self.job.universe))
            is_pooled = np.append(self.pooled.basis.pooled.repeat(lengths), False) & (weights > 0)
            is_pooled[:, -1] = True
            sums = np.where(is_pooled, of_classes[which], sums)
            cells = np.where(evidence.cell_weight[:, None] > 0, self.pooled.cell_variances(), cells)
        return sums, np.broadcast_to(cells, evidence.cells.shape)

    def _total(self) -> Estimated:
        evidence, (sums, cells), marginals = self.evidence, self._variances, self.evidence.marginals
        area, count = np.nonzero(evidence.row_of >= 0)[0], len(evidence.row_of)
        if (exact := self.job.rules.limits(*self._place).total) is not None:
            return Estimated(exact[:, None].astype(float), np.zeros((count, 1)))
        of_cells = [np.bincount(area, each.sum(axis=1), count).astype(float) for each in (evidence.cells, cells)]
        if marginals.total is not None and evidence.sum_weight[:, marginals.total].any():
            at = marginals.starts[marginals.total]
            return Estimated(evidence.sums[:, [at]], sums[:, [at]])
        if self.pooled:
            return Estimated(of_cells[0][:, None], sums[:, -1:])
        whole = [slice(*marginals.starts[q : q + 2]) for q in self._queries if (marginals.answer[q] >= 0).all()]
        ways = [of_cells, *([evidence.sums[:, each].sum(axis=1), sums[:, each].sum(axis=1)] for each in whole)]
        values, variances = np.array(ways).swapaxes(0, 1)
        variance = 1 / (1 / variances).sum(axis=0)
        return Estimated(((values / variances).sum(axis=0) * variance)[:, None], variance[:, None])


def evidence_of(job: PartitionJob, measured: Evidence) -> Evidence:
    """What the partition's subtrees have measured, with what any period before adds to it."""
    blocks = CubeBlocks.of(job, measured)
    return blocks.following() if job.follows else blocks.evidence


def _added(estimated: Estimated, block: Block, followed: Followed) -> Estimated:
    """The past is a further measurement with the precision 1 / s' - 1 / s."""
    (values, variances), (own, noise) = estimated, block.estimated
    ratio = variances / np.maximum(noise * followed.kept, 1e-12)
    gain = 1 + ratio * (1 - followed.kept)
    return Estimated(values + ratio * (followed.shift + (1 - followed.kept) * (own - values)) / gain, variances / gain)


@cache
def _axes_of_type(universe: Universe, kind: int) -> tuple[Axis, ...]:
    """The attributes, with the residence type cut down to one."""
    if universe.types == 1:
        return universe.domain.attributes
    first, *rest = universe.domain.attributes
    group, one = tuple(0 if at == kind else -1 for at in first.group), slice(kind, kind + 1)
    return replace(first, values=first.values[one], labels=first.labels[one], group=group, scale=Scale()), *rest


@cache
def _answers_table(universe: Universe) -> Table:
    """A line for each answer of every margin, and then one for everybody."""
    marginals, everybody = marginals_of(universe), np.arange(universe.width)
    cells = [
        np.flatnonzero(answer == at)
        for answer, *span in zip(marginals.answer, marginals.starts, marginals.starts[1:], strict=False)
        for at in range(*span)
    ]
    lines = tuple(Line("", "", {}, each) for each in (*cells, everybody))
    return Table("", "", universe.name, 0, lines, universe.cells.marginals[0], universe.width)
