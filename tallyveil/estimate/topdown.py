"""From the root down, split each parent's whole counts among its children. Finished partitions are kept."""

import json
from collections import Counter
from dataclasses import asdict
from typing import Any

from tallyveil.atomic import write_json
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.leaves import LeafModel, learn_model, siblings_of
from tallyveil.estimate.occupancy import write_occupancy_bounds
from tallyveil.estimate.solver import SHARES, FamilySolver, Problem, audit
from tallyveil.estimate.splits import assemble, splits
from tallyveil.estimate.unbiased import write_estimates
from tallyveil.workers import Workers

# One family is audited in the first partition of each level, and in every so many after it.
AUDIT_EVERY = 8
# Pyomo takes seconds on a family with more children times cells than the first, and minutes beyond the second.
QUICK_AUDIT, LARGEST_AUDIT = 3_000, 30_000


def estimate(estimation: Estimation, workers: Workers) -> dict[str, Any]:
    """Fill in whatever is missing of the solution. Returns how it was solved, for `solving.json`."""
    specification, tree, solution = estimation.specification, estimation.tree, estimation.solution
    names, bounded = specification.hierarchy.names, False
    shares, audits = Counter(dict.fromkeys(SHARES, 0)), []
    for universe in specification.universes:
        levels = [[PartitionJob(estimation, universe.name, p) for p in tree.partitions(d)] for d in range(len(names))]
        if estimation.pools:
            for level, jobs in reversed(list(zip(names, levels, strict=True))[1:]):
                missing = [job for job in jobs if not job.pooling.path("sums", job.partition).exists()]
                workers.all(f"pool {universe.name}: {level}", pool_partition, missing)
            if universe.name == "units":
                bounded = write_occupancy_bounds(specification, solution, estimation.occupancy)
        for level, jobs in zip(names, levels, strict=True):
            if jobs[0].has_prior:
                learn_model(estimation, workers)
            missing = [job for job in jobs if not solution.path(universe.name, job.partition).exists()]
            workers.all(f"reconcile {universe.name}: {level}", solve_partition, missing)
            for job in jobs:
                record = json.loads(solution.path(universe.name, job.partition).with_suffix(".json").read_bytes())
                shares.update(record["families"])
                audits += [{"universe": universe.name, "level": level, **own} for own in record["audit"]]
    prior = json.loads(estimation.prior.read_bytes()) if estimation.pools else None
    return {"families": dict(shares), "audit": audits, "units_bounded_by_persons": bounded, "prior": prior}


def pool_partition(job: PartitionJob) -> None:
    pooling, partition = job.pooling, job.partition
    sums = pooling.sum_by_parent(partition, pooling.upward(partition, job.measured()))
    pooling.write("sums", partition, job.estimation.tree.families(partition)[0].start, sums)


def solve_partition(job: PartitionJob) -> None:
    estimation, partition = job.estimation, job.partition
    specification, published = estimation.specification, estimation.original is None
    name, model = specification.document.solver.name, LeafModel.read(estimation.prior) if job.has_prior else None
    solver = FamilySolver(estimation.options.solver, name, published and partition.depth <= specification.pyomo_depth)
    audited = published and estimation.options.solver == "auto" and partition.number % AUDIT_EVERY == 0
    solved = []
    candidates: list[Problem] = []
    for split in splits(job, evidence_for(job)):
        problem = split.problem
        if problem is None:
            solved.append((split.cells, split.parent[None, :].repeat(len(split.units), axis=0)))
            continue
        if model and (siblings := siblings_of(specification, split)):
            problem = model.aimed(problem, siblings)
        solved.append((split.cells, solver.solve(problem)))
        if audited:
            candidates = sorted([*candidates, problem], key=_audit_order)[:2]
    limit = LARGEST_AUDIT if job.at_leaves else QUICK_AUDIT
    audits = (audit(problem, name) for problem in candidates if problem.family.target.size <= limit)
    first = next(filter(None, audits), None)
    path = estimation.solution.path(job.universe_name, partition)
    write_json(path.with_suffix(".json"), {"families": solver.shares, "audit": [asdict(first)] if first else []})
    estimation.solution.write(job.universe_name, partition, assemble(job, solved))


def evidence_for(job: PartitionJob) -> Evidence:
    """What the fit aims at. On the way, this publishes the partition's unbiased estimates."""
    estimation, pooling, partition, own = job.estimation, job.pooling, job.partition, job.measured()
    if not estimation.pools or (job.at_leaves and not estimation.estimates):
        return own
    pooled = pooling.upward(partition, own)
    if estimation.estimates:
        final = pooling.downward(partition, pooled)
        write_estimates(pooling, partition, final, estimation.estimates)
        if not job.at_leaves:
            pooling.write("final", partition, partition.areas.start, final)
    return own if job.at_leaves else pooling.evidence(own, pooled)


def _audit_order(problem: Problem) -> tuple[int, float]:
    """Among the quick families the noise picks, so the sample differs from release to release."""
    target = problem.family.target
    return max(target.size, QUICK_AUDIT), float(target.sum() * 1e4 % 1)
