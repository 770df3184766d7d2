"""What a programme's search aims at: each area's size, and a target and a weight for each of its measured cells.

A size is always a number of persons. For households it is their members, which only sets their prior.
"""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.estimators import estimator_of
from tallyveil.estimate.pool.marginals import noise_range
from tallyveil.estimate.prior.shares import Known
from tallyveil.estimate.rows import load_rows, save_rows
from tallyveil.estimate.sizes import fit_sizes
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


def write_aims(estimation: Estimation, universe: Universe, workers: Workers) -> Counter[str]:
    """Pool from the leaves up, and then aim from the root down. Returns who sized how many families."""
    assert universe.programme
    names, shares = estimation.specification.hierarchy.names, Counter[str]()
    levels = [
        [PartitionJob(estimation, universe.name, p) for p in estimation.tree.partitions(d)] for d in range(len(names))
    ]
    for depth in range(universe.programme.depth, 0, -1):
        missing = [job for job in levels[depth] if not job.marginal_pooling.path("sums", job.partition).exists()]
        workers.all(f"pool {universe.name}: {names[depth]}", _pass_up, missing)
    for level, jobs in zip(names, levels, strict=True):
        paths = [_path(estimation, universe, job.partition) for job in jobs]
        missing = [job for job, path in zip(jobs, paths, strict=True) if not path.exists()]
        workers.all(f"size {universe.name}: {level}", _aim, missing)
        for path in paths:
            shares.update(json.loads(path.with_suffix(".json").read_bytes()))
    return shares


def read_aims(estimation: Estimation, universe: Universe, depth: int, areas: range) -> tuple[Floats, NDArray[Any]]:
    """Targets and weights, as areas by the level's cells."""
    _, targets, weights = load_rows(_paths(estimation, universe, depth, areas), areas)
    return targets, weights


def read_sizes(estimation: Estimation, universe: Universe, depth: int, areas: range) -> Ints:
    return load_rows(_paths(estimation, universe, depth, areas), areas, 1)[0]


def finest_variance(specification: Specification) -> float:
    """Of any query that the search aims at."""
    return min(
        noise_range(specification, each)[0] for each in specification.universes if each.programme and each.budget
    )


def _path(estimation: Estimation, universe: Universe, partition: Partition) -> Path:
    return estimation.folder / "aims" / f"{universe.name}-{partition.depth:02}-{partition.number:05}.npz"


def _paths(estimation: Estimation, universe: Universe, depth: int, areas: range) -> Sequence[Path]:
    return [_path(estimation, universe, partition) for partition in estimation.tree.partitions(depth, areas)]


def _pass_up(job: PartitionJob) -> None:
    job.marginal_pooling.pass_up(job.partition, job.measured_marginals())


def _aim(job: PartitionJob) -> None:
    estimation, universe, partition, pooling = job.estimation, job.universe, job.partition, job.marginal_pooling
    depth, programme, tree = partition.depth, pooling.programme, estimation.tree
    parents, starts = tree.families(partition)
    sizes, shares = _known_sizes(job), Counter[str]()
    targets = variances = np.zeros((len(partition.areas), 0))
    if depth <= programme.depth:
        measured = job.measured_marginals()
        final = pooling.final(partition, measured)
        pooling.write(partition, final)
        estimates = pooling.cells(final, depth)
        pooled = pooling.decomposition.cell_variances(final.matrices, depth)[final.which]
        if sizes is None:
            above = read_sizes(estimation, universe, depth - 1, parents) if depth else None
            sizes, shares = fit_sizes(job, estimates[:, 0], pooled[:, 0], above)
        width, family = estimates.shape[1], np.repeat(np.arange(len(parents)), np.diff(starts))
        of_parents = read_aims(estimation, universe, depth - 1, parents)[0][family, :width] if depth else None
        present, expected = tree.types_present(depth, partition.areas), None
        if universe.kind.made_of_persons:
            present, expected = sizes[:, None] > 0, np.maximum(estimates[:, 0], 1) * (sizes > 0)
            if of_parents is not None:
                members = read_sizes(estimation, universe, depth - 1, parents)[family]
                expected = sizes * np.maximum(of_parents[:, 0], 1) / np.maximum(members, 1)
        known = Known(
            programme.measured(depth),
            measured,
            finest_variance(estimation.specification),
            estimates,
            pooled,
            sizes,
            of_parents,
            present.astype(np.int64) @ programme.open_to[:width].T > 0,
            expected,
        )
        targets, variances = estimator_of(estimation.options).aim(known)
    assert sizes is not None
    weights = (1 / (variances + 1)).astype(np.float32)
    write_json(_path(estimation, universe, partition).with_suffix(".json"), shares)
    save_rows(_path(estimation, universe, partition), partition.areas.start, sizes, targets, weights)


def _known_sizes(job: PartitionJob) -> Ints | None:
    """Those that are invariant, or that the persons or an earlier release settle."""
    estimation, depth, areas, exact = job.estimation, job.partition.depth, job.partition.areas, job.universe.total_depth
    if job.universe.kind.made_of_persons:
        return _members(estimation, depth, areas)
    if earlier := estimation.specification.earlier:
        universe = earlier.universe(job.universe_name)
        return universe.headcounts(estimation.earlier.solution.read(universe.name, depth, areas))
    return estimation.tree.totals(depth, areas) if exact is not None and depth <= exact else None


def _members(estimation: Estimation, depth: int, areas: range) -> Ints:
    """Each area's persons in households, as far as the persons' targets tell. Where there is anybody, at least one."""
    persons, linkage = estimation.specification.persons, estimation.specification.linkage
    assert persons.programme and linkage
    sizes = read_sizes(estimation, persons, depth, areas)
    if linkage.outside is None:
        return sizes
    targets = read_aims(estimation, persons, depth, areas)[0]
    outside = [targets[:, each.cells(linkage.outside)].sum(axis=1) for each in persons.programme.measured(depth)]
    members: Ints = np.maximum(sizes - np.max([0 * sizes, *outside], axis=0).round().astype(np.int64), sizes > 0)
    return members
