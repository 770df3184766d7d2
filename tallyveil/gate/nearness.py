"""Hold the published microdata against the published measurements, by the rules of `estimate/nearness.py`."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.engines import engine_of
from tallyveil.engines.replicates import Replicate, run_replicate
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.nearness import excesses
from tallyveil.estimate.solve.limits import write_occupancy_bounds
from tallyveil.gate.counts import Breaches, tabulated_path
from tallyveil.gate.earlier import store_records
from tallyveil.geography.public import Part
from tallyveil.geography.tree import build_tree
from tallyveil.measure.files import planned_files
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.runtime.arrays import Floats, indicator
from tallyveil.runtime.workers import Workers
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification

NEARNESS = "near_measurements"
# An extension may lie so many times as far off as a replicate of it does. Records that were forced once are forced
# about 0.4 times as far the second time.
FORCED = 4


@dataclass(frozen=True)
class NearnessInspection:
    """`scratch` has each part's tabulated microdata. `cuts` are the partitions of the measurements."""

    specification: Specification
    release: ReleaseFolder
    cuts: list[list[int]]
    scratch: Path
    units_bounded: bool


def inspect_nearness(job: NearnessInspection, workers: Workers) -> Breaches:
    """The release must keep every other rule."""
    specification, folder, breaches = job.specification, job.scratch / "nearness", Breaches()
    with sql.connect(job.scratch) as database:
        tree = build_tree(database, specification, job.release.path, folder / "tree", job.cuts)
    if planned_files(specification, tree) != {path.name for path in job.release.measurements.iterdir()}:
        breaches.add("measurements", 1, ["the files of measurements are not those of the spine's partitions"])
        return breaches
    estimation = Estimation(specification, tree, job.release.measurements, folder, Options())
    leaves = [(part, tree.leaves_of(part.rows)) for part in job.release.parts]
    spans = [(part, numbers[numbers >= 0].min(), numbers.max()) for part, numbers in leaves if numbers.max() >= 0]
    levels = [
        [PartitionJob(estimation, u.name, p) for u in specification.universes if u.budget for p in tree.partitions(d)]
        for d in range(len(job.cuts))
    ]
    gathering = [
        (partition_job, [part for part, low, high in spans if low < areas.stop and high >= areas.start], job.scratch)
        for partition_job in levels[-1]
        for areas in [partition_job.partition.areas]
    ]
    workers.all("check nearness: leaves", _gather_leaves, gathering)
    for level, jobs in reversed(list(zip(specification.hierarchy.names, levels, strict=True))[:-1]):
        workers.all(f"check nearness: {level}", _sum_children, jobs)
    if job.units_bounded:
        write_occupancy_bounds(specification, estimation.solution, estimation.occupancy)
    jobs = [partition_job for jobs in levels for partition_job in jobs]
    found = workers.all("check nearness", _inspect_partition, [(partition_job, 0.0) for partition_job in jobs])
    if specification.earlier and any(each.counts for each in found):
        forced = _forced(job, estimation, jobs)
        found = workers.all("check nearness", _inspect_partition, [(j, forced[_level(j)]) for j in jobs])
    for each in found:
        breaches.merge(each)
    return breaches


def _forced(job: NearnessInspection, estimation: Estimation, jobs: list[PartitionJob]) -> dict[str, Floats]:
    """By level, and for each marginal: how much further off the earlier counts can force an extension.

    Where a true count is zero, each small area's earlier errors can only push it up, and those pushes add up. To see by
    how much, the whole chain is measured and fitted again with the published records as the truth. The Bureau's
    estimator keeps the errors as large as the noise, where a prior would shrink them towards records that it has
    smoothed itself. Whatever the search leaves unfitted in the replicate counts as forced too.
    """
    published = replace(estimation, folder=job.scratch / "published", options=Options(estimator="bureau"))
    store_records(job.release, published)
    replicate, forced = run_replicate(Replicate(published, 1)), defaultdict[str, Floats](lambda: np.zeros(1))
    for partition_job in jobs:
        found = excesses(replace(partition_job, estimation=replicate), inherited=False).max(axis=0)
        forced[_level(partition_job)] = np.maximum(forced[_level(partition_job)], FORCED * found)
    return forced


def _gather_leaves(gathering: tuple[PartitionJob, list[Part], Path]) -> None:
    job, parts, scratch = gathering
    areas, counts = job.partition.areas, sp.csr_array((len(job.partition.areas), job.universe.width), dtype=int)
    for part in parts:
        leaves = job.estimation.tree.leaves_of(part.rows)
        place = np.where(leaves < areas.stop, leaves - areas.start, -1)
        counts += indicator(place, len(areas)).T @ sp.load_npz(tabulated_path(scratch, job.universe_name, part.name))
    job.estimation.solution.write(job.universe_name, job.partition, counts.tocsr())


def _sum_children(job: PartitionJob) -> None:
    job.estimation.solution.write_sums(job.universe_name, job.partition)


def _level(job: PartitionJob) -> str:
    return f"{job.universe_name}: {job.level}"


def _inspect_partition(inspection: tuple[PartitionJob, Floats | float]) -> Breaches:
    job, forced = inspection
    breaches, ids = Breaches(), job.estimation.tree.ids(job.partition.depth, job.partition.areas)
    for name, too_far in engine_of(job.universe).far_off(job, forced):
        breaches.flag(NEARNESS, too_far, f"{name}: {job.level}", ids)
    return breaches
