"""Generalised least squares on the tree, for a programme: children add to parents, and tables share their margins.

It is the two passes of `pooling.py`, on each component of `components.py`. An area's knowledge of its subtree is
kept as a precision matrix and a vector, the precision times the estimate, as an only child's may be singular.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tallyveil.estimate.pool.components import Component, Decomposition, decomposition_of
from tallyveil.estimate.rows import load_rows, save_rows
from tallyveil.geography.tree import Partition, Tree
from tallyveil.measure.files import file_name, measuring, read_answers
from tallyveil.runtime.arrays import Floats, Ints, sum_rows
from tallyveil.spec.cells import Programme
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# Noise of the first variance is already zero, all but always. And no measurement is taken as more precise than the
# coarsest by more than the second factor, which would leave no digits for the coarsest.
LEAST_VARIANCE, WIDEST_RANGE = 1e-4, 1e9


@dataclass(frozen=True, eq=False)
class Measured:
    """A partition's own measurements: areas by the level's cells, and by its marginals. Variances may be infinite."""

    values: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Pooled:
    """For each component, areas by coordinates by copies, and classes by coordinates squared. Area i is of `which[i]`.

    They are a vector and a precision matrix on the way up, and the estimate and its covariance on the way down.
    """

    vectors: list[Floats]
    matrices: list[Floats]
    which: Ints


def read_measured(universe: Universe, tree: Tree, partition: Partition, measurements: Path) -> Measured:
    programme, depth, count = universe.programme, partition.depth, len(partition.areas)
    assert programme
    marginals = programme.measured(depth)
    values, variances = np.zeros((count, programme.width_at(depth))), np.full((count, len(marginals)), np.inf)
    if queries := measuring(universe, depth, tree.chains(depth, partition.areas)):
        answers = read_answers(measurements / file_name(universe, partition))
        for query, areas in queries.items():
            marginal, noisy = programme.named[query.axes], answers[query.name]
            values[areas, marginal.span] = noisy.values.reshape(-1, marginal.size)
            variances[areas, marginals.index(marginal)] = noisy.variance
    return Measured(values, variances)


def noise_range(specification: Specification, universe: Universe) -> tuple[float, float]:
    """The variances of the finest and the coarsest query."""
    assert universe.budget
    levels = range(len(specification.hierarchy.names))
    spent = [each for depth in levels for each in universe.budget.spending(depth, 1)]
    variances = [specification.noise(universe, query, amount).variance for query, amount in spent]
    return min(variances), max(variances)


def precision_of(component: Component, depth: int, weights: Floats) -> Floats:
    """From classes by the weights of the level's marginals."""
    _, marginal_of_row, loading = component.at(depth)
    precision: Floats = (loading.T * weights[:, None, marginal_of_row]) @ loading
    return precision


def with_total_known(precision: Floats) -> None:
    """Cut the first coordinate loose, with a variance of 1 that the way down takes away again."""
    precision[:, 0, :] = precision[:, :, 0] = 0
    precision[:, 0, 0] = 1


def given_parent(child: Floats, family_precision: Floats, parent: Floats) -> Floats:
    """A child's final covariance V - G V + G F G', with the gain G = V (the family's sum of V)^-1."""
    gain = child @ family_precision
    final: Floats = child - gain @ child + gain @ parent @ gain.swapaxes(1, 2)
    return final


@dataclass(frozen=True, eq=False)
class MarginalPooling:
    """`folder` keeps what each partition passes up to its parents, and the final estimates of every parent."""

    specification: Specification
    universe: Universe
    tree: Tree
    folder: Path

    @property
    def programme(self) -> Programme:
        assert self.universe.programme
        return self.universe.programme

    @property
    def decomposition(self) -> Decomposition:
        return decomposition_of(self.programme)

    def path(self, kind: str, partition: Partition) -> Path:
        return self.folder / f"{self.universe.name}-{kind}-{partition.depth:02}-{partition.number:05}.npz"

    def pass_up(self, partition: Partition, measured: Measured) -> None:
        """The level below must have passed up."""
        subtree, (parents, starts) = self._subtree(partition, measured), self.tree.families(partition)
        family, only = np.repeat(np.arange(len(parents)), np.diff(starts)), np.diff(starts) == 1
        vectors, precisions = [], []
        for vector, precision in zip(subtree.vectors, subtree.matrices, strict=True):
            mean, covariance = _solved(vector, precision, subtree.which, ~only[family])
            summed = sum_rows(covariance[subtree.which].reshape(len(family), -1), family, len(parents))
            precisions.append(np.linalg.inv(summed.reshape(-1, *precision.shape[1:])))
            vectors.append(precisions[-1] @ np.add.reduceat(mean, starts[:-1]))
            vectors[-1][only], precisions[-1][only] = (
                vector[starts[:-1][only]],
                precision[subtree.which[starts[:-1][only]]],
            )
        save_rows(self.path("sums", partition), parents.start, _joined(vectors), _joined(precisions))

    def final(self, partition: Partition, measured: Measured) -> Pooled:
        """The estimates from every measurement. The level above must have been written."""
        depth, subtree = partition.depth, self._subtree(partition, measured)
        if depth:
            final = self._given_parents(partition, subtree)
        else:
            solved = [
                _solved(*pair, subtree.which, [True]) for pair in zip(subtree.vectors, subtree.matrices, strict=True)
            ]
            final = Pooled([mean for mean, _ in solved], [covariance for _, covariance in solved], subtree.which)
        if self._total_is_known(depth):
            final.matrices[0][:, 0, :] = final.matrices[0][:, :, 0] = 0
        return final

    def write(self, partition: Partition, final: Pooled) -> None:
        if partition.depth < self.programme.depth:
            covariances = _joined(final.matrices)[final.which]
            save_rows(self.path("final", partition), partition.areas.start, _joined(final.vectors), covariances)

    def cells(self, final: Pooled, depth: int) -> Floats:
        """Areas by the level's cells."""
        rotated = np.empty((len(final.which), self.programme.width_at(depth)))
        for component, mean in zip(self.decomposition.at(depth), final.vectors, strict=True):
            cells, _, loading = component.at(depth)
            rotated[:, cells] = loading @ mean
        return self.decomposition.rotate(rotated, depth)

    @cached_property
    def _least_variance(self) -> float:
        return max(LEAST_VARIANCE, noise_range(self.specification, self.universe)[1] / WIDEST_RANGE)

    def _total_is_known(self, depth: int) -> bool:
        return self.universe.total_depth is not None and depth <= self.universe.total_depth

    def _subtree(self, partition: Partition, measured: Measured) -> Pooled:
        depth, areas = partition.depth, partition.areas
        weights, sizes = (
            1 / np.maximum(measured.variances, self._least_variance),
            [m.size for m in self.programme.measured(depth)],
        )
        weighted = self.decomposition.rotate(measured.values * np.repeat(weights, sizes, axis=1), depth)
        _, first, which = np.unique(self.tree.chains(depth, areas), return_index=True, return_inverse=True)
        vectors, precisions = [], []
        for component in self.decomposition.at(depth):
            cells, _, loading = component.at(depth)
            vectors.append(loading.T @ weighted[:, cells])
            precisions.append(precision_of(component, depth, weights[first]))
        if depth < self.programme.depth:
            precisions, which = [precision[which] for precision in precisions], np.arange(len(areas))
            starts = self.tree.descendants(depth, areas, depth + 1)
            below = self._read("sums", self.tree.partitions(depth + 1, range(starts[0], starts[-1])), areas)
            for vector, precision, more, added in zip(vectors, precisions, below.vectors, below.matrices, strict=False):
                rank = added.shape[1]
                vector[:, :rank] += more
                precision[:, :rank, :rank] += added
        if self._total_is_known(depth):
            totals = self.tree.totals(depth, areas)
            vectors[0] -= precisions[0][which, :, :1] * totals[:, None, None]
            vectors[0][:, 0, 0] = totals
            with_total_known(precisions[0])
        return Pooled(vectors, precisions, which)

    def _given_parents(self, partition: Partition, subtree: Pooled) -> Pooled:
        parents, starts = self.tree.families(partition)
        family, only = np.repeat(np.arange(len(parents)), np.diff(starts)), np.diff(starts) == 1
        sums = self._read("sums", [partition], parents)
        above = self._read("final", self.tree.partitions(partition.depth - 1, parents), parents)
        _, first, which = np.unique(family * len(family) + subtree.which, return_index=True, return_inverse=True)
        means, covariances, of_class = [], [], family[first]
        for at, (vector, precision) in enumerate(zip(subtree.vectors, subtree.matrices, strict=True)):
            mean, covariance = _solved(vector, precision, subtree.which, ~only[family])
            rank = vector.shape[1]
            parent, uncertain = above.vectors[at][:, :rank], above.matrices[at][of_class, :rank, :rank]
            pull = sums.matrices[at] @ (parent - np.add.reduceat(mean, starts[:-1]))
            means.append(
                np.where(only[family, None, None], parent[family], mean + covariance[subtree.which] @ pull[family])
            )
            shared = given_parent(covariance[subtree.which[first]], sums.matrices[at][of_class], uncertain)
            covariances.append(np.where(only[of_class, None, None], uncertain, shared))
        return Pooled(means, covariances, which)

    def _read(self, kind: str, partitions: Sequence[Partition], areas: range) -> Pooled:
        depth = partitions[0].depth
        vectors, matrices = load_rows([self.path(kind, partition) for partition in partitions], areas)
        components = self.decomposition.at(depth)
        ranks = [component.ranks[depth] for component in components]
        copies = [component.copies for component in components]
        return Pooled(_parted(vectors, ranks, copies), _parted(matrices, ranks, ranks), np.arange(len(areas)))


def _solved(vector: Floats, precision: Floats, which: Ints, wanted: Sequence[bool] | Ints) -> tuple[Floats, Floats]:
    """Each area's estimate, and each class's covariance. A class with no `wanted` area gets placeholders."""
    invertible = np.bincount(which, wanted, len(precision)) > 0
    covariance = np.linalg.inv(np.where(invertible[:, None, None], precision, np.eye(precision.shape[1])))
    return covariance[which] @ vector, covariance


def _joined(arrays: Sequence[Floats]) -> Floats:
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _parted(joined: Floats, rows: Sequence[int], columns: Sequence[int]) -> list[Floats]:
    parts = np.split(joined, np.cumsum(np.multiply(rows, columns))[:-1], axis=1)
    return [part.reshape(len(joined), *shape) for part, *shape in zip(parts, rows, columns, strict=True)]
