"""Rerun the mechanism on stand-in truths, to see how large its errors are (after Ashmead et al., arXiv 2503.19714).

A stand-in is the release down to the leaves' parents, with each family of leaves drawn from its posterior: the
release itself is smoother than the truth, and so too easy to estimate. Stand-ins are made from public values, so
measuring them costs no privacy, and their noise may follow from a public seed.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.prior.model import LeafModel, learn_model, siblings_of
from tallyveil.estimate.solution import Solution
from tallyveil.estimate.solve.solver import FamilySolver
from tallyveil.estimate.splits import assemble, splits
from tallyveil.estimate.topdown import estimate
from tallyveil.geography.tree import Partition
from tallyveil.measure.files import file_name, measured_partitions
from tallyveil.measure.noising import Streams, measure_partition
from tallyveil.runtime.arrays import Sparse
from tallyveil.runtime.atomic import atomic_file, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.cells import Records
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Replicate:
    """One rerun of measuring and reconciling the `original`, on a stand-in truth."""

    original: Estimation
    number: int

    @property
    def folder(self) -> Path:
        return self.original.folder / "replicates" / f"{self.number:04}"

    @property
    def estimation(self) -> Estimation:
        measurements, original = self.folder / "measurements", self.original
        seed = original.seed + self.number
        return replace(original, measurements=measurements, folder=self.folder, original=original.folder, seed=seed)

    @property
    def missed(self) -> Path:
        """The file, written last, with each universe's number and sum of squares of the counts estimated as zero."""
        return self.folder / "missed.json"

    def stand_in(self, universe: Universe, depth: int) -> Solution:
        at_leaves = depth == self.original.specification.hierarchy.leaf_depth
        if at_leaves and universe.kind.has_prior and not universe.programme:
            return Solution(self.folder / "stand-in", self.original.tree)
        return self.original.solution


def run_replicates(estimation: Estimation, workers: Workers) -> list[Replicate]:
    """Run the replicates that are not finished. The release's own estimation must be."""
    if not estimation.specification.persons.programme:
        learn_model(estimation, workers)
    replicates = [Replicate(estimation, n) for n in range(1, estimation.options.replicates + 1)]
    workers.all("replicates", _run, [replicate for replicate in replicates if not replicate.missed.exists()])
    return replicates


def missed_size(replicates: list[Replicate], universe: str) -> float:
    """The root mean square of the leaves' cells that are not zero and were estimated as zero."""
    count, squares = np.sum([json.loads(replicate.missed.read_bytes())[universe] for replicate in replicates], axis=0)
    return round(float(np.sqrt(squares / count)), 3) if count else 0.0


def run_replicate(replicate: Replicate) -> Estimation:
    """Draw a replicate's stand-in, measure it and reconcile it. Returns the finished estimation."""
    specification, leaf = replicate.original.specification, replicate.original.specification.hierarchy.leaf_depth
    for partition in () if specification.persons.programme else replicate.original.tree.partitions(leaf):
        replicate.stand_in(specification.persons, leaf).write("persons", partition, _draw(replicate, partition))
    _rerun(replicate, replicate.estimation, replicate.stand_in, ["replicate", replicate.number])
    return replicate.estimation


def _run(replicate: Replicate) -> None:
    estimation = run_replicate(replicate)
    specification, tree, leaf = estimation.specification, estimation.tree, estimation.specification.hierarchy.leaf_depth
    missed = {universe.name: [0, 0.0] for universe in specification.counted}
    for name, sums in missed.items():
        for partition in tree.partitions(leaf):
            truth = replicate.stand_in(specification.universe(name), leaf).read(name, leaf, partition.areas)
            found = estimation.solution.read(name, leaf, partition.areas)
            lost = (truth - truth.multiply(found > 0)).data.astype(float)
            sums[:] = sums[0] + int(np.count_nonzero(lost)), sums[1] + float((lost**2).sum())
    write_json(replicate.missed, missed)
    for scratch in ("measurements", "pooling", "targets", "search", "earlier"):
        shutil.rmtree(estimation.folder / scratch, ignore_errors=True)


def _draw(replicate: Replicate, partition: Partition) -> Sparse:
    """A partition of leaves drawn from their posterior, as areas by cells. With no prior, it is as published."""
    original = replicate.original
    job, model = PartitionJob(original, "persons", partition), LeafModel.read(original.prior)
    published = original.solution.read("persons", partition.depth, partition.areas)
    if model is None:
        return published
    random = np.random.default_rng([original.seed, replicate.number, partition.number])
    solver, solved = FamilySolver(original.options.solver, original.specification.document.solver.name), []
    evidence = job.measured()
    for split in splits(job, evidence):
        if split.problem and (siblings := siblings_of(original.specification, split, evidence)):
            solved.append((split.cells, solver.solve(model.drawn(split.problem, siblings, random))))
        else:
            solved.append((split.cells, published[split.children][:, split.cells].toarray()))
    return assemble(job, solved)


def _rerun(
    replicate: Replicate, estimation: Estimation, stand_in: Callable[[Universe, int], Solution], label: list[str | int]
) -> None:
    """Measure the stand-in, and estimate. An extension's errors start in the releases before it, so they come first."""
    specification, tree = estimation.specification, estimation.tree
    if specification.earlier:
        before = Solution(estimation.earlier.folder / "stand-in", tree)
        for universe in specification.earlier.universes:
            before.write_all(universe, partial(_stand_in_records, replicate, universe))
        _rerun(replicate, estimation.earlier, lambda *_: before, [*label, "earlier"])
    for depth, level in enumerate(specification.hierarchy.names):
        for universe, partition in measured_partitions(specification, tree, depth):
            counts = stand_in(universe, depth).read(universe.name, depth, partition.areas)
            streams = Streams(replicate.original.seed, [*label, universe.name, level, partition.number])
            with atomic_file(estimation.measurements / file_name(universe, partition)) as path:
                measure_partition(specification, universe, tree, partition, counts, streams, path)
    estimate(estimation, Workers())


def _stand_in_records(replicate: Replicate, earlier: Universe, leaves: range) -> Records:
    """Some leaves' stand-in records, cut to the attributes that an earlier release has, which come first."""
    specification = replicate.original.specification
    universe = specification.universe(earlier.name)
    records = replicate.stand_in(universe, specification.hierarchy.leaf_depth).records(universe, leaves)
    return replace(records, values=records.values[:, : len(earlier.domain.attributes)])
