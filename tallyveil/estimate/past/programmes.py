"""A programme's pooled estimates as blocks, one for each measured marginal, and the estimates that follow the past."""

import numpy as np

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.past.blocks import Block, Estimated
from tallyveil.estimate.past.following import follow
from tallyveil.estimate.pool.marginals import Measured, Pooled


def final_cells(job: PartitionJob, measured: Measured) -> tuple[Pooled, Estimated]:
    """The estimates from all of this period's measurements, and their cells. They are stored for the level below."""
    pooling, depth = job.marginal_pooling, job.partition.depth
    final = pooling.final(job.partition, measured)
    if not pooling.path("final", job.partition).exists():
        pooling.write(job.partition, final)
    variances = pooling.decomposition.cell_variances(final.matrices, depth)[final.which]
    return final, Estimated(pooling.cells(final, depth), variances)


def blocks_of(job: PartitionJob, cells: Estimated) -> list[Block]:
    domain, areas = job.universe.domain, np.arange(len(cells.values))
    return [
        Block(each.name, domain, each.axes, areas, Estimated(*(array[:, each.span] for array in cells)), each.span)
        for each in job.universe.programme.measured(job.partition.depth)
    ]


def following(job: PartitionJob, cells: Estimated) -> Estimated:
    """The cells with what any period before adds to them."""
    if not job.follows:
        return cells
    blocks = blocks_of(job, cells)
    found = [each.of(block.estimated) for block, each in zip(blocks, follow(job, blocks), strict=True)]
    return Estimated(*map(np.hstack, zip(*found, strict=True)))
