"""The TopDown algorithm (Abowd et al. 2022): from the root down, split each parent's whole counts among its children.

A cube is pooled from the leaves up, and then each family is fitted and rounded. A programme gets its targets, and its
records are searched for. Finished partitions are kept, so that an interrupted run goes on where it stopped.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tallyveil.estimate import ties
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.estimators import estimator_of
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.nearness import strayed
from tallyveil.estimate.prior.model import LeafModel, siblings_of
from tallyveil.estimate.records.batch import searched
from tallyveil.estimate.records.rounds import fit_records
from tallyveil.estimate.solve.audit import QUICK_AUDIT, audit, quick_part
from tallyveil.estimate.solve.limits import write_occupancy_bounds
from tallyveil.estimate.solve.solver import LARGEST_FOR_PYOMO, SHARES, FamilySolver, Problem
from tallyveil.estimate.splits import assemble, splits
from tallyveil.estimate.targets import write_targets
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers

# One family is audited in the first partition of each level, and in every so many after it. Fewer are quicker.
AUDIT_EVERY = 8
# Other work on a cube's partition, done before it is solved, so that its measurements are decoded once for both.
Alongside = Callable[[PartitionJob, Evidence], None]


class Unaudited(NamedTuple):
    """A solved partition, how it was solved, and the families of which one is to be audited."""

    job: PartitionJob
    record: dict[str, object]
    candidates: list[Problem]


def estimate(estimation: Estimation, workers: Workers, alongside: Alongside | None = None) -> dict[str, Any]:
    """Fill in whatever is missing of the solution. Returns how it was solved, for `solving.json`."""
    specification, solution = estimation.specification, estimation.solution
    names, estimator = specification.hierarchy.names, estimator_of(estimation.options)
    shares, bounded, prior = Counter(dict.fromkeys(SHARES, 0)), False, None
    solved: list[PartitionJob] = []
    auditing: list[Callable[[], object]] = []
    for universe in searched(specification):
        shares.update(write_targets(estimation, universe, workers))
    searches = fit_records(estimation, workers) if specification.persons.programme else {}
    for universe in (universe for universe in specification.universes if not universe.programme):
        if universe.held:
            _carry_over(estimation, universe.name)
            continue
        levels = estimation.jobs(universe.name)
        if universe.kind.bounded_by and (estimator.keeps_universes_consistent or specification.households):
            bounded = write_occupancy_bounds(specification, solution, estimation.occupancy)
        for level, jobs in reversed(list(zip(names, levels, strict=True))[1:]):
            missing = [job for job in jobs if not estimator.has_passed_up(job) or _needs_initial_tables(job)]
            workers.all(f"pool {universe.name}: {level}", pool_partition, missing)
        ties.fit_jointly(levels)
        for level, jobs in zip(names, levels, strict=True):
            model = None
            if jobs[0].at_leaves and universe.kind.has_prior:
                prior = model = estimator.learn(estimation, workers)
            missing = [job for job in jobs if not (_record_path(job).exists() and _solution_path(job).exists())]
            solve = partial(solve_partition, model=model, alongside=alongside)
            unaudited = list(filter(None, workers.all(f"reconcile {universe.name}: {level}", solve, missing)))
            auditing.append(workers.later(f"audit {universe.name}: {level}", _audit_one, unaudited))
            solved += jobs
    for finish in auditing:
        finish()
    records = [(job, json.loads(_record_path(job).read_bytes())) for job in solved]
    for _, record in records:
        shares.update(record["families"])
    return {
        "families": dict(shares),
        "refitted": sum(record["refitted"] for _, record in records),
        **{
            key: [
                {"universe": job.universe_name, "level": names[job.partition.depth], **entry}
                for job, record in records
                for entry in record[key]
            ]
            for key in ("audit", "audits_unfinished")
        },
        **searches,
        "units_bounded_by_persons": bounded,
        "prior": prior and prior.as_json(),
    }


def _carry_over(estimation: Estimation, universe: str) -> None:
    """Copy the earlier release's counts of a cube, which an extension publishes as they were."""
    for job in chain(*estimation.jobs(universe)):
        counts = estimation.earlier.solution.read(universe, job.partition.depth, job.partition.areas)
        estimation.solution.write(universe, job.partition, counts)


def pool_partition(job: PartitionJob) -> None:
    """Pass up to the parents what this partition and the levels below it know."""
    estimator, measured = estimator_of(job.estimation.options), job.measured()
    estimator.pass_up(job, measured)
    if _needs_initial_tables(job):
        ties.write_sums(job, ties.initial_tables(job, estimator.targets(job, measured)))


def solve_partition(
    job: PartitionJob, model: LeafModel | None = None, alongside: Alongside | None = None
) -> Unaudited | None:
    """Solve and store a partition's families. If one is to be audited, that and the partition's record are left."""
    estimation, partition, measured = job.estimation, job.partition, job.measured()
    if alongside:
        alongside(job, measured)
    specification, published = estimation.specification, estimation.original is None
    name = specification.document.solver.name
    solver = FamilySolver(estimation.options.solver, name, published and partition.depth <= specification.pyomo_depth)
    audited = published and estimation.options.solver == "auto" and partition.number % AUDIT_EVERY == 0
    evidence = estimator_of(estimation.options).targets(job, measured)
    solved: dict[int, tuple[Ints, Ints]] = {}
    candidates: list[Problem] = []
    for split in splits(job, evidence, ties.initial_tables(job, evidence)):
        problem = split.problem
        if problem is None:
            solved[split.children.start] = split.cells, split.parent[None, :].repeat(len(split.units), axis=0)
            continue
        if model and (siblings := siblings_of(specification, split, evidence)):
            problem = model.with_posterior(problem, siblings)
        counts = solver.solve(problem)
        solved[split.children.start] = split.cells, counts
        if audited:
            candidates = sorted([*candidates, quick_part(problem, counts)], key=_audit_order)[:2]
    # Where a prior or the pooling has led a family astray, its measurements alone decide.
    whole = assemble(job, list(solved.values()))
    refits = {family.children.start: (family.cells, family.nearer) for family in strayed(job, measured, whole)}
    whole = assemble(job, list((solved | refits).values())) if refits else whole
    estimation.solution.write(job.universe_name, partition, whole)
    unaudited = Unaudited(job, {"families": solver.shares, "refitted": len(refits)}, candidates)
    if candidates:
        return unaudited
    _audit_one(unaudited)
    return None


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
    audits, unfinished = [], []
    for problem in (problem for problem in candidates if problem.family.target.size <= limit):
        if found := audit(problem, job.estimation.specification.document.solver.name):
            audits.append(asdict(found))
            break
        unfinished.append(dict(zip(("children", "cells"), problem.family.target.shape, strict=True)))
    write_json(_record_path(job), record | {"audit": audits, "audits_unfinished": unfinished})


def _audit_order(problem: Problem) -> tuple[int, float]:
    """A sort key: quick families first, in an order that the noise decides, so that releases audit different ones."""
    target = problem.family.target
    return max(target.size, QUICK_AUDIT), float(target.sum() * 1e4 % 1)
