"""From the root down, split each parent's whole counts among its children."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil.arrays import Ints
from tallyveil.estimate.evidence import measured_evidence
from tallyveil.estimate.family import Family, build_family
from tallyveil.estimate.limits import Rules
from tallyveil.estimate.rounding import nesting
from tallyveil.estimate.solution import Solution
from tallyveil.estimate.solver import FamilySolver
from tallyveil.geography.tree import Partition, Tree
from tallyveil.spec.specification import Specification
from tallyveil.workers import Workers


@dataclass(frozen=True)
class Estimation:
    """Everything that reconciling may see: the specification, the spine and the measurements."""

    specification: Specification
    tree: Tree
    measurements: Path
    folder: Path
    estimator: str
    solver: str

    @property
    def solution(self) -> Solution:
        return Solution(self.folder / "solution", self.tree)


@dataclass(frozen=True)
class PartitionJob:
    estimation: Estimation
    universe: str
    partition: Partition


@dataclass(frozen=True, eq=False)
class Split:
    """A family's place in its partition. With no `family`, each child is a copy of `counts`."""

    children: slice
    cells: Ints
    counts: Ints
    family: Family | None = None
    first_pass: Family | None = None


def estimate(estimation: Estimation, workers: Workers) -> None:
    """Fill in whatever is missing of the solution."""
    specification = estimation.specification
    for universe in specification.universes:
        for depth, level in enumerate(specification.hierarchy.names):
            partitions = estimation.tree.partitions(depth)
            missing = [p for p in partitions if not estimation.solution.path(universe.name, p).exists()]
            jobs = [PartitionJob(estimation, universe.name, partition) for partition in missing]
            workers.all(f"reconcile {universe.name}: {level}", solve_partition, jobs)


def solve_partition(job: PartitionJob) -> None:
    specification = job.estimation.specification
    universe = specification.universe(job.universe)
    solver, codes = FamilySolver(specification.document.solver.name), nesting(universe)
    rows, cells, values = [], [], []
    for split in splits(job):
        if split.family:
            counts = solver.solve(split.family, split.first_pass, codes[:, split.cells])
        else:
            counts = split.counts[None, :]
        child, cell = counts.nonzero()
        rows.append(child + split.children.start)
        cells.append(split.cells[cell])
        values.append(counts[child, cell])
    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(cells))
    matrix = sp.csr_array(entries, shape=(len(job.partition.areas), universe.domain.size))
    job.estimation.solution.write(job.universe, job.partition, matrix)


def splits(job: PartitionJob) -> Iterator[Split]:
    """The partition's families, given their parents' counts."""
    estimation, partition, depth = job.estimation, job.partition, job.partition.depth
    universe, tree = estimation.specification.universe(job.universe), estimation.tree
    rules = Rules(estimation.specification, universe, tree)
    evidence = measured_evidence(universe, tree, partition, estimation.measurements)
    limits, total = rules.limits(depth, partition.areas), evidence.margins.total
    span, starts = tree.families(partition)
    parents = estimation.solution.read(job.universe, depth - 1, span) if depth else None
    for number, (start, stop) in enumerate(pairwise(starts.tolist())):
        children, parent = slice(start, stop), None
        if parents is None:
            cells = np.flatnonzero(universe.allowed & (limits.high[0, rules.class_of_cell] > 0))
        else:
            own = slice(parents.indptr[number], parents.indptr[number + 1])
            cells, parent = parents.indices[own].astype(np.int64), parents.data[own]
        if not len(cells) or (parent is not None and stop - start == 1):
            yield Split(children, cells, cells if parent is None else parent)
            continue
        descendants = rules.descendants(depth, partition.areas[children])
        classes = rules.class_of_cell[cells]
        family = build_family(evidence, children, cells, parent, classes, limits[children], descendants)
        first_pass = None
        if depth in universe.totals_first and limits.total is None and total is not None:
            target = evidence.sums[children, evidence.margins.starts[total]]
            first_pass = family.of_totals(target, evidence.sum_weight[children, total])
        yield Split(children, cells, cells, family, first_pass)
