"""The engine of a cube, which is TopDown as published (Abowd et al. 2022).

From the root down, each parent's whole counts are split among its children by a least-squares fit and a rounding
(`estimate/solve`). By default an area's targets are pooled from its whole subtree (`estimate/pool/pooling.py`), and a
leaf's are its posterior (`estimate/prior/model.py`).
"""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tallyveil.engines.protocol import ENTRY_BYTES, Alongside, Inference, LevelSize, Solving, Trust, cell_terms
from tallyveil.estimate import rehearsals, ties
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.nearness import strayed, too_far_off
from tallyveil.estimate.past.blocks import Block, Estimated
from tallyveil.estimate.past.cubes import CubeBlocks, evidence_of
from tallyveil.estimate.pool.covariance import basis_of
from tallyveil.estimate.prior import spread
from tallyveil.estimate.prior.cells import LeafBeliefs, beliefs_of, believe
from tallyveil.estimate.prior.model import LeafModel, learn_model, siblings_of
from tallyveil.estimate.solution import Solution
from tallyveil.estimate.solve import round_kernel
from tallyveil.estimate.solve.audit import QUICK_AUDIT, audit, quick_part
from tallyveil.estimate.solve.solver import LARGEST_FOR_PYOMO, FamilySolver, Problem
from tallyveil.estimate.splits import assemble, splits
from tallyveil.forecast.cube import CubeModel
from tallyveil.forecast.model import ErrorModel
from tallyveil.forecast.tables import totals_of
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.cells import Records
from tallyveil.spec.options import Options
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# One family is audited in the first partition of each level, and in every so many after it. Fewer are quicker.
AUDIT_EVERY = 8
# Bytes, as measured, for each count that is not zero in the tables and microdata. And for each cell above the leaves:
# its estimate, and a third of its posterior, as that is stored once and the estimate three times.
PUBLISHED_BYTES, POOLED_BYTES = 8, 8 + 16 / 3
# The fit knows little that the posterior does not, and it keeps the spread at a cost in error.
TRUST = Trust(0.25, 0.6)


class Unaudited(NamedTuple):
    """A solved partition, how it was solved, and the families of which one is to be audited."""

    job: PartitionJob
    record: dict[str, object]
    candidates: list[Problem]


class CubeEngine:
    """The `Engine` of `measure = "cells"`."""

    gives_unbiased_estimates = keeps_universes_consistent = True
    error_model: type[ErrorModel] = CubeModel

    def pool(self, estimation: Estimation, universe: Universe, workers: Workers) -> None:
        """Pass each level's estimates and initial tables up to its parents, and fit those jointly if `ties.py` must.

        A `held` universe is skipped, as its counts are an earlier release's.
        """
        if universe.held:
            return
        levels = estimation.jobs(universe.name)
        for jobs in reversed(levels[1:]):
            missing = [job for job in jobs if not self._has_passed_up(job) or _needs_initial_tables(job)]
            workers.all(f"pool {universe.name}: {jobs[0].level}", self._pool_partition, missing)
        ties.fit_jointly(levels)

    def solve(
        self, estimation: Estimation, universes: Sequence[Universe], workers: Workers, alongside: Alongside | None
    ) -> Solving:
        (universe,), model, auditing = universes, None, []
        levels = estimation.jobs(universe.name)
        if universe.held:  # an extension publishes the earlier counts as they were
            for job in chain(*levels):
                counts = estimation.earlier.solution.read(universe.name, job.partition.depth, job.partition.areas)
                estimation.solution.write(universe.name, job.partition, counts)
            return Solving()
        for jobs in levels:
            if jobs[0].at_leaves and universe.kind.has_prior:
                model = self._prior(estimation, workers)
            missing = [job for job in jobs if not (_record_path(job).exists() and _solution_path(job).exists())]
            solve = partial(self._solve_partition, model, alongside)
            unaudited = list(filter(None, workers.all(f"reconcile {universe.name}: {jobs[0].level}", solve, missing)))
            auditing.append(workers.later(f"audit {universe.name}: {jobs[0].level}", _audit_one, unaudited))
        for finish in auditing:
            finish()
        records = [json.loads(_record_path(job).read_bytes()) for job in chain(*levels)]
        return Solving(
            sum((Counter(record["families"]) for record in records), Counter()),
            sum(record["refitted"] for record in records),
            [entry for record in records for entry in record["audit"]],
            [entry for record in records for entry in record["audits_unfinished"]],
            {"prior": model.as_json()} if model else {},
        )

    def infer(self, job: PartitionJob) -> Inference:
        counts = job.estimation.solution.read(job.universe_name, job.partition.depth, job.partition.areas)
        return _infer(job, job.measured(), counts, LeafBeliefs.stored(job))

    def records(self, solution: Solution, universe: Universe, leaves: range) -> Records:
        return universe.cube.records(solution.read(universe.name, len(solution.tree.cuts) - 1, leaves))

    def far_off(self, job: PartitionJob, forced: Floats | float) -> Iterator[tuple[str, Bools]]:
        counts = job.estimation.solution.read(job.universe_name, job.partition.depth, job.partition.areas)
        yield job.universe_name, too_far_off(job, counts)

    def leaves_ties_unsettled(self, universe: Universe, leaves: int) -> bool:
        return ties.too_large_to_fit_jointly(universe, leaves) and ties.can_mislead(universe, only_children=False)

    def draw_stand_ins(self, estimation: Estimation, stand_ins: Mapping[int, Solution], workers: Workers) -> None:
        """Each family of leaves is drawn from its posterior: the release is too smooth to be a fair test."""
        model, jobs = learn_model(estimation, workers), estimation.jobs("persons")[-1]
        if model:
            workers.all(
                "draw stand-ins", partial(_draw, model), [(j, *each) for each in stand_ins.items() for j in jobs]
            )

    def size_at(self, universe: Universe, tables: Sequence[Table], depth: int, types: Ints, people: int) -> LevelSize:
        cells = types.mean() * universe.allowed.sum() / universe.types
        # Occupied cells grow about as the square root of an area's population.
        entries = len(types) * min(cells, 1.3 * math.sqrt(people / len(types)))
        components, size, _ = basis_of(universe).shape
        covariances = components * np.sum((types * size / universe.types) ** 2)
        pooling = POOLED_BYTES * types.sum() * universe.cells_per_type + ENTRY_BYTES * covariances
        return LevelSize(sum(len(table.lines) for table in tables), entries, entries * PUBLISHED_BYTES, 0, pooling)

    def rehearsals(self, options: Options) -> rehearsals.Rehearsals:
        solving: rehearsals.Rehearsals = {round_kernel.cheapest: rehearsals.solve} if options.solver == "auto" else {}
        return solving | {spread.push: rehearsals.learn}

    def targets(self, job: PartitionJob, measured: Evidence) -> Evidence:
        """The targets and weights of the partition's fit."""
        return evidence_of(job, measured)

    def blocks(self, job: PartitionJob) -> list[Block]:
        return CubeBlocks.of(job, job.measured()).blocks

    def _prior(self, estimation: Estimation, workers: Workers) -> LeafModel | None:
        return learn_model(estimation, workers)

    def _has_passed_up(self, job: PartitionJob) -> bool:
        return not self.gives_unbiased_estimates or job.pooling.path("sums", job.partition).exists()

    def _pool_partition(self, job: PartitionJob) -> None:
        """Pass up to the parents what this partition and the levels below it know."""
        measured = job.measured()
        if self.gives_unbiased_estimates:
            job.pooling.pass_up(job.partition, measured)
        if _needs_initial_tables(job):
            ties.write_sums(job, ties.initial_tables(job, self.targets(job, measured)))

    def _solve_partition(
        self, model: LeafModel | None, alongside: Alongside | None, job: PartitionJob
    ) -> Unaudited | None:
        """Solve and store a partition's families. If one is to be audited, that and the partition's record are left."""
        measured = job.measured()
        whole, leaves, unaudited = self._solve_families(model, job, measured)
        job.estimation.solution.write(job.universe_name, job.partition, whole)
        if not (alongside and alongside(job, partial(_infer, job, measured, whole, leaves))) and leaves:
            leaves.store(job)
        if unaudited.candidates:
            return unaudited
        _audit_one(unaudited)
        return None

    def _solve_families(
        self, model: LeafModel | None, job: PartitionJob, measured: Evidence
    ) -> tuple[Sparse, LeafBeliefs | None, Unaudited]:
        estimation, partition = job.estimation, job.partition
        specification, published = estimation.specification, estimation.original is None
        name = specification.document.solver.name
        solver = FamilySolver(
            estimation.options.solver, name, published and partition.depth <= specification.pyomo_depth
        )
        audited = published and estimation.options.solver == "auto" and partition.number % AUDIT_EVERY == 0
        evidence = self.targets(job, measured)
        solved: dict[int, tuple[Ints, Ints]] = {}
        candidates: list[Problem] = []
        beliefs = []
        for split in splits(job, evidence, ties.initial_tables(job, evidence)):
            problem = split.problem
            if problem is None:
                solved[split.children.start] = split.cells, split.parent[None, :].repeat(len(split.units), axis=0)
                continue
            if model and (siblings := siblings_of(specification, split, evidence)):
                problem, belief = model.with_posterior(problem, siblings)
                beliefs.append((replace(split, problem=None), belief))  # the problems would fill the memory
            counts = solver.solve(problem)
            solved[split.children.start] = split.cells, counts
            if audited:
                candidates = sorted([*candidates, quick_part(problem, counts)], key=_audit_order)[:2]
        # Where a prior or the pooling has led a family astray, its measurements alone decide.
        whole = assemble(job, list(solved.values()))
        refits = {family.children.start: (family.cells, family.nearer) for family in strayed(job, measured, whole)}
        whole = assemble(job, list((solved | refits).values())) if refits else whole
        leaves = beliefs_of(job, beliefs) if model and published else None
        return whole, leaves, Unaudited(job, {"families": solver.outcomes, "refitted": len(refits)}, candidates)


class BureauCubeEngine(CubeEngine):
    """The US Census Bureau's estimator of 2020, for comparison: each level is fitted to its own measurements."""

    gives_unbiased_estimates = keeps_universes_consistent = False

    def targets(self, job: PartitionJob, measured: Evidence) -> Evidence:
        return measured

    def rehearsals(self, options: Options) -> rehearsals.Rehearsals:
        return {kernel: run for kernel, run in super().rehearsals(options).items() if kernel is not spread.push}

    def _prior(self, estimation: Estimation, workers: Workers) -> LeafModel | None:
        return None


def _infer(job: PartitionJob, measured: Evidence, counts: Sparse, leaves: LeafBeliefs | None) -> Inference:
    """A total is pooled, except a modelled leaf's: that has its own posterior, or its cells' and coarser queries'."""
    final = job.pooling.final(job.partition, measured)
    noise, everyone = final.cell_variances(), totals_of(job.estimation.specification, job.universe)
    _, (estimate,), variances, which = final.estimates(everyone)
    cells, whole = Estimated(final.cells, noise), Estimated(estimate[:, None], variances[which])
    if job.follows:
        cells, whole = CubeBlocks.of(job, measured).with_past(cells, whole)
    belief = believe(job, counts, final.row_of, *cells, leaves)
    terms = [*map(final.tabulator, cell_terms(belief.mean, belief.variance, noise))]

    def sums(table: Table) -> Floats:
        return np.stack([term(table) for term in terms])

    estimate, own = (each[:, 0] for each in whole)
    total = np.stack([np.maximum(estimate, 0), own])
    if belief.total is not None:
        with_past = final.tabulator(cells.variances) if job.follows else terms[2]
        mean, variance, of_cells = (term(everyone)[0] for term in (*terms[:2], with_past))
        kept = 1 / (1 + variance * np.maximum(1 / (own + 1e-9) - 1 / (of_cells + 1e-9), 0))
        total = np.where(np.isnan(belief.total), [estimate + kept * (mean - estimate), kept * variance], belief.total)
    return Inference(final.estimates, sums, total, TRUST)


def _draw(model: LeafModel, drawing: tuple[PartitionJob, int, Solution]) -> None:
    """Write a partition of leaves into a numbered replicate's stand-in. A family with no posterior is as published."""
    job, number, stand_in = drawing
    original, partition, evidence, solved = job.estimation, job.partition, evidence_of(job, job.measured()), []
    published = original.solution.read("persons", partition.depth, partition.areas)
    random = np.random.default_rng([original.seed, number, partition.number])
    solver = FamilySolver(original.options.solver, original.specification.document.solver.name)
    for split in splits(job, evidence):
        if split.problem and (siblings := siblings_of(original.specification, split, evidence)):
            solved.append((split.cells, solver.solve(model.drawn(split.problem, siblings, random))))
        else:
            solved.append((split.cells, published[split.children][:, split.cells].toarray()))
    stand_in.write("persons", partition, assemble(job, solved))


def _solution_path(job: PartitionJob) -> Path:
    return job.estimation.solution.path(job.universe_name, job.partition)


def _record_path(job: PartitionJob) -> Path:
    return _solution_path(job).with_suffix(".json")


def _needs_initial_tables(job: PartitionJob) -> bool:
    first = ties.first_tied_depth(job.universe)
    return first is not None and job.partition.depth > first and not ties.sums_path(job, job.partition).exists()


def _audit_one(unaudited: Unaudited) -> None:
    """Write the partition's record, with the first audit that finishes and the sizes of the families before it."""
    job, record, candidates = unaudited
    limit = LARGEST_FOR_PYOMO if job.at_leaves else QUICK_AUDIT
    place = {"universe": job.universe_name, "level": job.level}
    audits, unfinished = [], []
    for problem in (problem for problem in candidates if problem.family.target.size <= limit):
        if found := audit(problem, job.estimation.specification.document.solver.name):
            audits.append(place | asdict(found))
            break
        unfinished.append(place | dict(zip(("children", "cells"), problem.family.target.shape, strict=True)))
    write_json(_record_path(job), record | {"audit": audits, "audits_unfinished": unfinished})


def _audit_order(problem: Problem) -> tuple[int, float]:
    """A sort key: quick families first, in an order that the noise decides, so that releases audit different ones."""
    target = problem.family.target
    return max(target.size, QUICK_AUDIT), float(target.sum() * 1e4 % 1)
