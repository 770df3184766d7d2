"""What every engine does, and the values that it gives back. An engine has no state, so workers can run its methods."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.past.blocks import Block
from tallyveil.estimate.pool.passes import TableEstimates
from tallyveil.estimate.rehearsals import Rehearsals
from tallyveil.estimate.solution import Solution
from tallyveil.forecast.model import ErrorModel
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.workers import Workers
from tallyveil.spec.cells import Records
from tallyveil.spec.options import Options
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# The bytes in the workspace of a count that is not zero.
ENTRY_BYTES = 16


@dataclass(frozen=True)
class Solving:
    """How some universes were solved, for `solving.json`. `further` has the entries that only one engine makes."""

    families: Counter[str] = field(default_factory=Counter)
    refitted: int = 0
    audit: Sequence[dict[str, Any]] = ()
    audits_unfinished: Sequence[dict[str, Any]] = ()
    further: Mapping[str, Any] = field(default_factory=dict)


class Trust(NamedTuple):
    """How much a published count knows that its cells' posterior does not. `margins/lines.py` says how it was chosen.

    The mean moves the share `toward` of the way to the count. The share `apart` of their squared distance is variance.
    """

    toward: float
    apart: float


class Inference(NamedTuple):
    """What every measurement says of a partition's true counts.

    `estimates` gives a table's unbiased ones. `sums` adds up each of the `cell_terms`, as lines by areas.
    `total` has two rows: the posterior mean and variance of each area's total.
    """

    estimates: Callable[[Table], TableEstimates]
    sums: Callable[[Table], Floats]
    total: Floats
    trust: Trust


def cell_terms(mean: Floats, variance: Floats, noise: Floats) -> list[Floats]:
    """Cells' posterior means and variances, their estimates' variances, and how much of each mean could be noise."""
    return [mean, variance, noise, np.minimum(mean, np.sqrt(variance))]


# Is offered a partition's `Engine.infer` as soon as it is solved, so that its measurements are decoded once for both.
# It returns whether it will need that no more.
Alongside = Callable[[PartitionJob, Callable[[], Inference]], bool]


class LevelSize(NamedTuple):
    """A forecast for one level: the `lines` that its tables have, its counts that are not zero, and bytes by use."""

    lines: int
    entries: float
    published: float
    working: float
    pooling: float


class Engine(Protocol):
    """Reconciles a universe under one way of measuring and one estimator. All that it reads is public.

    Every method that writes keeps what an interrupted run has finished.
    """

    # Whether it pools, which `infer` needs.
    gives_unbiased_estimates: bool
    # Whether a universe keeps within the published counts of the one that it is `bounded_by`.
    keeps_universes_consistent: bool
    error_model: type[ErrorModel]

    def pool(self, estimation: Estimation, universe: Universe, workers: Workers) -> None:
        """From the leaves up, store what each area's subtree has measured of it."""

    def solve(
        self, estimation: Estimation, universes: Sequence[Universe], workers: Workers, alongside: Alongside | None
    ) -> Solving:
        """From the root down, write the whole counts of the persons with any households, or of the units.

        They must have been pooled.
        """

    def infer(self, job: PartitionJob) -> Inference:
        """A solved partition's estimates and posterior. Those of the level above must have been asked for."""

    def blocks(self, job: PartitionJob) -> list[Block]:
        """A pooled partition's estimates, for a later period. Those of the level above must have been asked for."""

    def records(self, solution: Solution, universe: Universe, leaves: range) -> Records:
        """The solved records of some consecutive leaves, whose areas are in order, and numbered from 0."""

    def far_off(self, job: PartitionJob, forced: Floats | float) -> Iterator[tuple[str, Bools]]:
        """For the gate: some measured counts by name, and the areas in which they break the rule of `nearness.py`.

        `forced` is how much further off an earlier release may have pushed each of the level's marginals.
        """

    def leaves_ties_unsettled(self, universe: Universe, leaves: int) -> bool:
        """Whether, with so many leaves, a higher level's fit could leave lower ones no way to their measurements."""

    def draw_stand_ins(self, estimation: Estimation, stand_ins: Mapping[int, Solution], workers: Workers) -> None:
        """For each numbered replicate, write persons in the leaves, unless the published ones can be its truth."""

    def size_at(self, universe: Universe, tables: Sequence[Table], depth: int, types: Ints, people: int) -> LevelSize:
        """The size of a level with so many `people`, from the number of residence `types` in each of its areas."""

    def rehearsals(self, options: Options) -> Rehearsals:
        """The largest kernels that it will call, each with a function that compiles it ahead, if there is one."""
