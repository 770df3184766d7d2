"""The inputs of a programme's search: each area's size, and a target and a weight for each of its measured cells.

Sizes come from the top-down fit and rounding of the pooled totals. The estimator then gives each cell a target and a
variance v, and its weight is 1 / (v + 1), as counts are whole. A size is always a number of persons. For households it
is their members, which only sets their prior.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.past.programmes import final_cells, following
from tallyveil.estimate.pool.marginals import noise_range
from tallyveil.estimate.pool.passes import LEAST_VARIANCE, Families
from tallyveil.estimate.prior.binomial import Learnt
from tallyveil.estimate.prior.shares import PooledAreas
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.limits import UNBOUNDED, Limits
from tallyveil.estimate.solve.solver import FamilySolver, Problem
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints, load_rows, save_rows
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# A replicate's truth is a posterior mean, with a gain g. Its mean squared error is then only g (2 - g) of the real one.
# Taking its measurements as so many times as precise makes that 0.67 at a gain of 0.2, and 0.93 to 1.05 from 0.4 up.
REPLICATE_PRECISION = 2


# From some areas' pooled estimates to their targets, and the variances of those.
Estimator = Callable[[PooledAreas], tuple[Floats, Floats]]


def write_targets(estimation: Estimation, universe: Universe, estimator: Estimator, workers: Workers) -> Counter[str]:
    """Write a pooled universe's targets, from the root down. Returns which solver sized how many families."""
    outcomes = Counter[str]()
    for jobs in estimation.jobs(universe.name):
        paths = [_path(estimation, universe, job.partition) for job in jobs]
        missing = [job for job, path in zip(jobs, paths, strict=True) if not path.exists()]
        workers.all(f"size {universe.name}: {jobs[0].level}", partial(_write_partition, estimator), missing)
        for path in paths:
            outcomes.update(json.loads(path.with_suffix(".json").read_bytes()))
    return outcomes


def read_targets(estimation: Estimation, universe: Universe, depth: int, areas: range) -> tuple[Floats, NDArray[Any]]:
    """Some areas' targets and weights, as areas by the level's cells."""
    _, targets, weights = load_rows(_paths(estimation, universe, depth, areas), areas)
    return targets, weights


def read_sizes(estimation: Estimation, universe: Universe, depth: int, areas: range) -> Ints:
    return load_rows(_paths(estimation, universe, depth, areas), areas, 1)[0]


def finest_variance(specification: Specification) -> float:
    """The least noise variance among the queries of the release's programmes."""
    return min(noise_range(specification, each)[0] for each in specification.people if each.budget)


def _path(estimation: Estimation, universe: Universe, partition: Partition) -> Path:
    return estimation.folder / "targets" / f"{universe.name}-{partition.depth:02}-{partition.number:05}.npz"


def _paths(estimation: Estimation, universe: Universe, depth: int, areas: range) -> Sequence[Path]:
    return [_path(estimation, universe, partition) for partition in estimation.tree.partitions(depth, areas)]


def _write_partition(estimator: Estimator, job: PartitionJob) -> None:
    """Store one partition's final pooled estimates, sizes, targets and weights. The level above must be written.

    Column 0 is the total. That of households has the prior mean `expected`: the area's members, times its parent's
    households per member. Levels below the last measured one get only sizes.
    """
    estimation, universe, partition = job.estimation, job.universe, job.partition
    depth, programme, tree = partition.depth, universe.programme, estimation.tree
    families = Families(tree, partition)
    parents, family = families.parents, families.of_area
    sizes, outcomes = _known_sizes(job), Counter[str]()
    targets = variances = np.zeros((len(partition.areas), 0))
    if depth <= programme.depth:
        measured = job.measured_marginals()
        estimates, pooled = following(job, final_cells(job, measured)[1])
        if sizes is None:
            above = read_sizes(estimation, universe, depth - 1, parents) if depth else None
            sizes, outcomes = _fit_sizes(job, estimates[:, 0], pooled[:, 0], above)
        width = estimates.shape[1]
        of_parents = read_targets(estimation, universe, depth - 1, parents)[0][family, :width] if depth else None
        present, expected = tree.types_present(depth, partition.areas), None
        if universe.kind.made_of_persons:
            present, expected = sizes[:, None] > 0, np.maximum(estimates[:, 0], 1) * (sizes > 0)
            if of_parents is not None:
                members = read_sizes(estimation, universe, depth - 1, parents)[family]
                expected = sizes * np.maximum(of_parents[:, 0], 1) / np.maximum(members, 1)
        priors = _borrowed_priors(job)
        inputs = PooledAreas(
            programme.measured(depth),
            measured,
            finest_variance(estimation.specification),
            estimates,
            pooled / (REPLICATE_PRECISION if priors else 1),
            sizes,
            of_parents,
            present.astype(np.int64) @ programme.open_to[:width].T > 0,
            expected,
            priors,
        )
        targets, variances = estimator(inputs)
        write_json(_path(estimation, universe, partition).with_suffix(".priors"), inputs.priors)
    assert sizes is not None
    weights = (1 / (variances + 1)).astype(np.float32)
    write_json(_path(estimation, universe, partition).with_suffix(".json"), outcomes)
    save_rows(_path(estimation, universe, partition), partition.areas.start, sizes, targets, weights)


def _borrowed_priors(job: PartitionJob) -> list[Learnt]:
    """The priors that the release learnt. A replicate's truth is smoother, and its own would understate the errors."""
    original = replace(job.estimation, folder=job.estimation.original or job.estimation.folder)
    path = _path(original, job.universe, job.partition).with_suffix(".priors")
    return [Learnt(*stored) for stored in json.loads(path.read_bytes())] if path.exists() else []


def _known_sizes(job: PartitionJob) -> Ints | None:
    """The partition's sizes if the invariants, the persons or an earlier release settle them, or else None."""
    estimation, depth, areas, exact = job.estimation, job.partition.depth, job.partition.areas, job.universe.total_depth
    if job.universe.kind.made_of_persons:
        return _members(estimation, depth, areas)
    if earlier := estimation.specification.earlier:
        universe = earlier.universe(job.universe_name)
        return universe.headcounts(estimation.earlier.solution.read(universe.name, depth, areas))
    return estimation.tree.totals(depth, areas) if exact is not None and depth <= exact else None


def _members(estimation: Estimation, depth: int, areas: range) -> Ints:
    """Each area's persons in households, as far as the persons' targets tell. Where there is anybody, at least one.

    Those are its size, less the most persons outside households that any one marginal's targets show.
    """
    persons, linkage = estimation.specification.persons, estimation.specification.linkage
    assert linkage
    sizes = read_sizes(estimation, persons, depth, areas)
    if linkage.outside is None:
        return sizes
    targets = read_targets(estimation, persons, depth, areas)[0]
    outside = [targets[:, each.cells(linkage.outside)].sum(axis=1) for each in persons.programme.measured(depth)]
    members: Ints = np.maximum(sizes - np.max([0 * sizes, *outside], axis=0).round().astype(np.int64), sizes > 0)
    return members


def _fit_sizes(
    job: PartitionJob, estimates: Floats, variances: Floats, parents: Ints | None
) -> tuple[Ints, Counter[str]]:
    """The partition's whole totals, which add to those of its `parents`, and who solved how many families.

    An area's bounds on each residence type add up to bounds on its total. Any total within those can be split among the
    types, which is left to the search.
    """
    estimation, partition, exact = job.estimation, job.partition, job.universe.invariant_depth
    specification, by_type = estimation.specification, job.rules.limits(partition.depth, partition.areas)
    low, high = by_type.low.sum(axis=1, keepdims=True), np.minimum(by_type.high.sum(axis=1, keepdims=True), UNBOUNDED)
    first = max(specification.pyomo_depth, 0 if exact is None else exact + 1)
    top = estimation.original is None and partition.depth <= first
    solver = FamilySolver(estimation.options.solver, specification.document.solver.name, top)
    sizes, none = np.zeros(len(estimates), np.int64), np.zeros(0, np.int64)
    for number, (start, stop) in enumerate(pairwise(estimation.tree.families(partition)[1].tolist())):
        children, parent = slice(start, stop), None if parents is None else parents[number : number + 1]
        if parent is not None and (stop - start == 1 or not parent[0]):
            sizes[children] = parent[0]
            continue
        target, weight = estimates[children, None].copy(), 1 / np.maximum(variances[children, None], LEAST_VARIANCE)
        no_sums, one_class = np.zeros((stop - start, 0)), np.zeros(1, np.int64)
        limits = Limits(low[children], high[children], None)
        family = Family(parent, one_class, target, weight, one_class, none, no_sums, no_sums, limits)
        sizes[children] = solver.solve(Problem(family, None, np.zeros((0, 1), np.int64)))[:, 0]
    return sizes, solver.outcomes
