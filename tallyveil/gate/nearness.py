"""Hold the published microdata against the published measurements. `estimate/closeness.py` has the rule."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.estimate.closeness import too_far_off
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.occupancy import write_occupancy_bounds
from tallyveil.gate.counts import Breaches, tabulated_path
from tallyveil.geography.public import Part
from tallyveil.geography.tree import build_tree
from tallyveil.measure.files import planned_files
from tallyveil.outputs.layout import SOLVING, ReleaseFolder
from tallyveil.runtime.arrays import indicator
from tallyveil.runtime.workers import Workers
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification

NEARNESS = "near_measurements"


@dataclass(frozen=True)
class NearnessInspection:
    """`scratch` has each part's tabulated microdata. `cuts` are the partitions of the measurements."""

    specification: Specification
    release: ReleaseFolder
    cuts: list[list[int]]
    scratch: Path
    units_bounded: bool


def inspect_nearness(job: NearnessInspection, workers: Workers) -> Breaches:
    """The release must keep every other rule. Households are left out: the persons can force them any distance off."""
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
    changed = {}
    inspections = [
        (partition_job, changed.get(level, 0))
        for level, jobs in zip(specification.hierarchy.names, levels, strict=True)
        for partition_job in jobs
        if not partition_job.universe.kind.made_of_persons
    ]
    for found in workers.each("check nearness", _inspect_partition, inspections):
        breaches.merge(found)
    return breaches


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


def _inspect_partition(inspection: tuple[PartitionJob, int]) -> Breaches:
    job, changed = inspection
    estimation, depth, areas, breaches = job.estimation, job.partition.depth, job.partition.areas, Breaches()
    too_far = too_far_off(job, estimation.solution.read(job.universe_name, depth, areas), changed)
    level = f"{job.universe_name}: {estimation.specification.hierarchy.names[depth]}"
    breaches.flag(NEARNESS, too_far, level, estimation.tree.ids(depth, areas))
    return breaches
