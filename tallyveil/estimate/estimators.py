"""The ways of choosing a fit's targets and weights. `bayes` is the default, and `bureau` is for comparison."""

from typing import Protocol

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.prior.model import LeafModel, learn_model
from tallyveil.estimate.prior.shares import PooledAreas, posteriors
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.workers import Workers
from tallyveil.spec.options import Options


class Estimator(Protocol):
    # Whether it leaves behind the sums from which the unbiased estimates follow.
    gives_unbiased_estimates: bool
    # Whether a universe keeps within the published counts of the one that it is `bounded_by`.
    keeps_universes_consistent: bool

    def has_passed_up(self, job: PartitionJob) -> bool:
        """Whether `pass_up` has nothing left to do for this partition."""

    def pass_up(self, job: PartitionJob, measured: Evidence) -> None:
        """Store what the partition's parents need of it. The level below has passed up."""

    def targets(self, job: PartitionJob, measured: Evidence) -> Evidence:
        """The targets and weights of the partition's fit. It writes nothing."""

    def learn(self, estimation: Estimation, workers: Workers) -> LeafModel | None:
        """The prior for the leaves, if any. Their parents are solved."""

    def programme_targets(self, inputs: PooledAreas) -> tuple[Floats, Floats]:
        """The targets of a programme's search, and their variances: infinite where there is no target."""


class Bureau:
    """The US Census Bureau's method of 2020: each level is fitted to its own measurements."""

    gives_unbiased_estimates = keeps_universes_consistent = False

    def has_passed_up(self, job: PartitionJob) -> bool:
        return True

    def pass_up(self, job: PartitionJob, measured: Evidence) -> None:
        pass

    def targets(self, job: PartitionJob, measured: Evidence) -> Evidence:
        return measured

    def learn(self, estimation: Estimation, workers: Workers) -> LeafModel | None:
        return None

    def programme_targets(self, inputs: PooledAreas) -> tuple[Floats, Floats]:
        """The measurements, with their variances scaled down: only ratios matter, and the search suits small ones."""
        sizes = [marginal.size for marginal in inputs.marginals]
        return inputs.measured.values, np.repeat(inputs.measured.variances, sizes, axis=1) / max(
            inputs.finest_variance, 1
        )


class Bayes:
    """Each area is fitted to the measurements of its whole subtree, and each leaf to its posterior."""

    gives_unbiased_estimates = keeps_universes_consistent = True

    def has_passed_up(self, job: PartitionJob) -> bool:
        return job.pooling.path("sums", job.partition).exists()

    def pass_up(self, job: PartitionJob, measured: Evidence) -> None:
        pooling, partition = job.pooling, job.partition
        first, pooled = job.estimation.tree.families(partition)[0].start, pooling.upward(partition, measured)
        if not job.at_leaves:  # theirs would fill the disk, and take no longer to find again than to read
            pooling.write("subtree", partition, partition.areas.start, pooled)
        pooling.write("sums", partition, first, pooling.sum_by_parent(partition, pooled))

    def targets(self, job: PartitionJob, measured: Evidence) -> Evidence:
        pooling = job.pooling
        return measured if job.at_leaves else pooling.evidence(measured, pooling.upward(job.partition, measured))

    def learn(self, estimation: Estimation, workers: Workers) -> LeafModel | None:
        return learn_model(estimation, workers)

    def programme_targets(self, inputs: PooledAreas) -> tuple[Floats, Floats]:
        return posteriors(inputs)


BY_NAME: dict[str, Estimator] = {"bayes": Bayes(), "bureau": Bureau()}


def estimator_of(options: Options) -> Estimator:
    return BY_NAME[options.estimator]
