"""Rerun the mechanism on stand-in truths, to see how large its errors are (after Ashmead et al., arXiv 2503.19714).

A stand-in is the release, with its leaves drawn anew if the engine needs that. It is made from public values, so
measuring it costs no privacy, and its noise may follow from a public seed.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tallyveil.engines import engine_of
from tallyveil.engines.topdown import estimate
from tallyveil.estimate.estimation import Estimation
from tallyveil.estimate.solution import Solution
from tallyveil.measure.files import file_name, measured_partitions
from tallyveil.measure.noising import Streams, measure_partition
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
        return self.estimation.stand_in(universe.name, depth)


def run_replicates(estimation: Estimation, workers: Workers) -> list[Replicate]:
    """Run the replicates that are not finished. The release's own estimation must be."""
    replicates = [Replicate(estimation, n) for n in range(1, estimation.options.replicates + 1)]
    missing = [replicate for replicate in replicates if not replicate.missed.exists()]
    engine = engine_of(estimation.specification.persons, estimation.options.estimator)
    engine.draw_stand_ins(estimation, {replicate.number: replicate.estimation.drawn for replicate in missing}, workers)
    workers.all("replicates", _run, missing)
    return replicates


def missed_size(replicates: list[Replicate], universe: str) -> float:
    """The root mean square of the leaves' cells that are not zero and were estimated as zero."""
    count, squares = np.sum([json.loads(replicate.missed.read_bytes())[universe] for replicate in replicates], axis=0)
    return round(float(np.sqrt(squares / count)), 3) if count else 0.0


def run_replicate(replicate: Replicate) -> Estimation:
    """Measure a replicate's stand-in, and reconcile it. Returns the finished estimation."""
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


def _rerun(
    replicate: Replicate, estimation: Estimation, stand_in: Callable[[Universe, int], Solution], label: list[str | int]
) -> None:
    """Measure the stand-in, and estimate. An extension's errors start in the releases before it, so they come first."""
    specification, tree = estimation.specification, estimation.tree
    if specification.earlier:
        before = estimation.earlier.drawn
        for universe in specification.earlier.universes:
            before.write_all(universe, partial(_stand_in_records, replicate, universe))
        _rerun(replicate, estimation.earlier, lambda *_: before, [*label, "earlier"])
        solution, persons = estimation.earlier.solution, specification.earlier.persons
        solution.write_all(persons, partial(engine_of(persons).records, solution, persons))  # where the search starts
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
    records = engine_of(universe).records(
        replicate.stand_in(universe, specification.hierarchy.leaf_depth), universe, leaves
    )
    return replace(records, values=records.values[:, : len(earlier.domain.attributes)])
