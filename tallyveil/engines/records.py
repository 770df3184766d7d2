"""The engine of a programme, whose attributes are too many to cross.

Each area's measured marginals are pooled (`estimate/pool/marginals.py`) and made into targets, by default their
posterior (`estimate/prior/shares.py`). Annealing then searches for the records of persons and households whose
marginals lie nearest to those (`estimate/records`).
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from tallyveil.engines.protocol import Alongside, Inference, LevelSize, Solving, Trust, cell_terms
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.nearness import excesses, leeway, name_of
from tallyveil.estimate.past.blocks import Block
from tallyveil.estimate.past.programmes import blocks_of, final_cells, following
from tallyveil.estimate.prior.shares import PooledAreas, posteriors
from tallyveil.estimate.records import gibbs
from tallyveil.estimate.records.rounds import fit_records
from tallyveil.estimate.rehearsals import Rehearsals
from tallyveil.estimate.solution import Solution
from tallyveil.estimate.targets import read_targets, write_targets
from tallyveil.forecast.model import ErrorModel
from tallyveil.forecast.programme import ProgrammeModel
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.workers import Workers
from tallyveil.spec.cells import Records
from tallyveil.spec.options import Options
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# Bytes as measured: a cell's target, weight and pooled estimate; a published value; and one in the search's two copies.
TARGET_BYTES, VALUE_BYTES, RECORD_BYTES = 20, 0.6, 4
# The search fits every table and level at once, and comes nearer to the truth than any one target does.
TRUST = Trust(0.9, 0.36)


class RecordsEngine:
    """The `Engine` of `measure = "tables"`."""

    gives_unbiased_estimates = keeps_universes_consistent = True
    error_model: type[ErrorModel] = ProgrammeModel

    def pool(self, estimation: Estimation, universe: Universe, workers: Workers) -> None:
        for jobs in estimation.jobs(universe.name)[1 : universe.programme.depth + 1][::-1]:
            missing = [job for job in jobs if not job.marginal_pooling.path("sums", job.partition).exists()]
            workers.all(f"pool {universe.name}: {jobs[0].level}", _pass_up, missing)

    def solve(
        self, estimation: Estimation, universes: Sequence[Universe], workers: Workers, alongside: Alongside | None
    ) -> Solving:
        sized = sum((write_targets(estimation, each, self._targets, workers) for each in universes), Counter[str]())
        return Solving(sized, further=fit_records(estimation, workers))

    def infer(self, job: PartitionJob) -> Inference:
        """The posterior is the search's targets and weights. Only households have one for their total."""
        pooling, depth = job.marginal_pooling, job.partition.depth
        final, estimated = final_cells(job, job.measured_marginals())
        cells, noise = estimated
        mean, weights = read_targets(job.estimation, job.universe, depth, job.partition.areas)
        terms = np.stack(cell_terms(mean, np.maximum(1 / weights.astype(float) - 1, 0), noise))

        def sums(table: Table) -> Floats:
            span = table.marginal.span
            return np.stack([(term[:, span] @ table.matrix[span]).T for term in terms])

        values, variances = following(job, estimated)
        pooled = np.stack([np.maximum(values[:, 0], 0), variances[:, 0]])
        total = terms[:2, :, 0] if job.universe.kind.made_of_persons else pooled
        return Inference(partial(pooling.estimates, final, cells), sums, total, TRUST)

    def blocks(self, job: PartitionJob) -> list[Block]:
        is_measured = job.partition.depth <= job.universe.programme.depth
        return blocks_of(job, final_cells(job, job.measured_marginals())[1]) if is_measured else []

    def records(self, solution: Solution, universe: Universe, leaves: range) -> Records:
        return solution.read_records(universe, leaves)

    def far_off(self, job: PartitionJob, forced: Floats | float) -> Iterator[tuple[str, Bools]]:
        too_far = excesses(job) > leeway(job.estimation.specification) + forced
        for marginal, of_areas in zip(job.universe.cells.measured(job.partition.depth), too_far.T, strict=True):
            yield name_of(job, marginal), of_areas

    def leaves_ties_unsettled(self, universe: Universe, leaves: int) -> bool:
        """Never, as the search fits all levels at once."""
        return False

    def draw_stand_ins(self, estimation: Estimation, stand_ins: Mapping[int, Solution], workers: Workers) -> None:
        """The published records stand as the truth. `targets.REPLICATE_PRECISION` makes up for their smoothness."""

    def size_at(self, universe: Universe, tables: Sequence[Table], depth: int, types: Ints, people: int) -> LevelSize:
        areas, lines = len(types), sum(len(table.lines) for table in tables if table.depth >= depth)
        entries = areas * sum(min(marginal.size, people / areas) / 2 for marginal in universe.cells.marginals)
        values = 0 if depth else people * len(universe.domain.attributes)  # the records are counted once, with the root
        working = areas * universe.cells.width_at(depth) * TARGET_BYTES + values * RECORD_BYTES
        return LevelSize(lines, entries, (areas * lines + values) * VALUE_BYTES, working, 0)

    def rehearsals(self, options: Options) -> Rehearsals:
        return {gibbs.sweep: None}

    def _targets(self, inputs: PooledAreas) -> tuple[Floats, Floats]:
        """The targets of the search, and their variances: infinite where there is no target."""
        return posteriors(inputs)


class BureauRecordsEngine(RecordsEngine):
    """The US Census Bureau's estimator of 2020, for comparison: each level is fitted to its own measurements."""

    gives_unbiased_estimates = keeps_universes_consistent = False

    def _targets(self, inputs: PooledAreas) -> tuple[Floats, Floats]:
        """The variances are scaled down: only their ratios matter, and the search suits small ones."""
        variances = np.repeat(inputs.measured.variances, [marginal.size for marginal in inputs.marginals], axis=1)
        return inputs.measured.values, variances / max(inputs.finest_variance, 1)


def _pass_up(job: PartitionJob) -> None:
    job.marginal_pooling.pass_up(job.partition, job.measured_marginals())
