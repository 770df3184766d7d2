"""The pooling of a programme: least squares in which children add to parents, and tables agree on their margins.

It runs the two passes of `passes.py` on each component of `components.py`. The way up is in information form, as an
only child is not measured, and its precision may be singular. With the loading L, and S the children's covariance,

    V^-1 = L' W L + S^-1,    V^-1 m = L' W y + S^-1 (sum of m_i).

An area's own measurements y have the inverse variances W. From its subtree it has the estimate m with the covariance V,
and its children the estimates m_i. Areas of one *class* have the same V.

Source: the information filter, as in Anderson and Moore, "Optimal Filtering" (1979).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tallyveil.estimate.pool.components import Component, Decomposition, decomposition_of
from tallyveil.estimate.pool.passes import (
    LEAST_VARIANCE,
    Families,
    TableEstimates,
    TreePooling,
    distinct,
    given_parent,
    summed,
)
from tallyveil.geography.tree import Partition, Tree
from tallyveil.measure.files import file_name, measuring, read_answers
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, load_rows, save_rows
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# No measurement is weighed as more precise than the coarsest by more than this factor. A larger one would be truer
# to very uneven shares, and leave no digits for the coarsest.
WIDEST_RANGE = 1e9


@dataclass(frozen=True, eq=False)
class Measured:
    """A partition's own measurements: areas by the level's cells, and by its marginals. Variances may be infinite."""

    values: Floats
    variances: Floats


@dataclass(frozen=True, eq=False)
class Pooled:
    """A vector for each area and a matrix for each class, in each component. Area i is of class `which[i]`.

    They are m and V, or V^-1 m and V^-1, as areas by coordinates by copies, and classes by coordinates by coordinates.
    """

    vectors: list[Floats]
    matrices: list[Floats]
    which: Ints


def read_measured(universe: Universe, tree: Tree, partition: Partition, measurements: Path) -> Measured:
    """A partition's noisy marginals, from the folder `measurements`. Unmeasured ones are 0, of infinite variance."""
    programme, depth, count = universe.programme, partition.depth, len(partition.areas)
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
    """L' W L for each class, from the `weights` (inverse variances) as classes by the level's marginals."""
    _, marginal_of_row, loading = component.at(depth)
    precision: Floats = (loading.T * weights[:, None, marginal_of_row]) @ loading
    return precision


def with_total_known(precision: Floats) -> None:
    """Condition on the first coordinate, in place. It keeps a variance of 1, which stands for 0 and can be inverted."""
    precision[..., 0, :] = precision[..., :, 0] = 0
    precision[..., 0, 0] = 1


def upward(precision: Floats, measured: Bools, total_is_known: bool) -> Floats:
    """One level of the upward pass: V for each class, from its own precision plus its `family_precision`.

    A known total is imposed on `precision` in place. A class that is not `measured` is of only children, whose
    precision may be singular. Its V is a placeholder.
    """
    if total_is_known:
        with_total_known(precision)
    invertible = precision.copy()
    invertible[~measured] = np.eye(precision.shape[-1])
    return np.linalg.inv(invertible).astype(float, copy=False)


def family_precision(children: Sparse, precision: Floats, covariance: Floats) -> Floats:
    """S^-1 for each family, from its children's classes after `upward`. An only child passes on its own precision."""
    inverse, only = np.linalg.inv(summed(children, covariance)), np.flatnonzero(children.sum(axis=1) == 1)
    inverse[only] = summed(children[only], precision)
    return inverse.astype(float, copy=False)


class MarginalPooling(TreePooling):
    """A programme's pooling. It stores what each partition passes up (`sums`), and every parent's `final` estimates."""

    @property
    def decomposition(self) -> Decomposition:
        return decomposition_of(self.universe.programme)

    def pass_up(self, partition: Partition, measured: Measured) -> None:
        """Store S^-1 (sum of m_i) and S^-1 for each family. The level below must have passed up."""
        (information, subtree), families = self._subtree(partition, measured), Families(self.tree, partition)
        children, starts, only = families.children(subtree.which), families.starts[:-1], families.only
        vectors, precisions = [], []
        for at, vector in enumerate(information.vectors):
            precisions.append(family_precision(children, information.matrices[at], subtree.matrices[at]))
            vectors.append(precisions[-1] @ np.add.reduceat(subtree.vectors[at], starts))
            vectors[-1][only] = vector[starts[only]]
        save_rows(self.path("sums", partition), families.parents.start, _joined(vectors), _joined(precisions))

    def final(self, partition: Partition, measured: Measured) -> Pooled:
        """The estimates from every measurement, and their covariances. The level above must have been written."""
        depth, subtree = partition.depth, self._subtree(partition, measured)[1]
        final = self._given_parents(partition, subtree) if depth else subtree
        if self._total_is_known(depth):
            final.matrices[0][:, 0, :] = final.matrices[0][:, :, 0] = 0
        return final

    def estimates(self, final: Pooled, cells: Floats, table: Table) -> TableEstimates:
        """A table's estimates, from the `final` ones and their `cells`."""
        span, variances = table.marginal.span, self.decomposition.line_variances(final.matrices, table)
        return TableEstimates(table, (cells[:, span] @ table.matrix[span]).T, variances, final.which)

    def write(self, partition: Partition, final: Pooled) -> None:
        if partition.depth < self.universe.programme.depth:
            covariances = _joined(final.matrices)[final.which]
            save_rows(self.path("final", partition), partition.areas.start, _joined(final.vectors), covariances)

    def cells(self, final: Pooled, depth: int) -> Floats:
        """The estimates of the marginals themselves, as areas by the level's cells."""
        rotated = np.empty((len(final.which), self.universe.programme.width_at(depth)))
        for component, mean in zip(self.decomposition.at(depth), final.vectors, strict=True):
            cells, _, loading = component.at(depth)
            rotated[:, cells] = loading @ mean
        return self.decomposition.rotate(rotated, depth)

    @cached_property
    def _least_variance(self) -> float:
        return max(LEAST_VARIANCE, noise_range(self.specification, self.universe)[1] / WIDEST_RANGE)

    def _total_is_known(self, depth: int) -> bool:
        return self.universe.total_depth is not None and depth <= self.universe.total_depth

    def _subtree(self, partition: Partition, measured: Measured) -> tuple[Pooled, Pooled]:
        """What each area's subtree tells of it: as V^-1 m and V^-1, and as m and V."""
        depth, areas = partition.depth, partition.areas
        weights = 1 / np.maximum(measured.variances, self._least_variance)
        sizes, chains = [m.size for m in self.universe.programme.measured(depth)], self.tree.chains(depth, areas)
        weighted = self.decomposition.rotate(measured.values * np.repeat(weights, sizes, axis=1), depth)
        _, first, which = np.unique(chains, return_index=True, return_inverse=True)
        vectors, precisions = [], []
        for component in self.decomposition.at(depth):
            cells, _, loading = component.at(depth)
            vectors.append(loading.T @ weighted[:, cells])
            precisions.append(precision_of(component, depth, weights[first]))
        if depth < self.universe.programme.depth:
            precisions, below = [each[which] for each in precisions], self._read("sums", self.below(partition), areas)
            first = which = np.arange(len(areas))
            for vector, precision, more, added in zip(vectors, precisions, below.vectors, below.matrices, strict=False):
                rank = added.shape[1]
                vector[:, :rank] += more
                precision[:, :rank, :rank] += added
        if known := self._total_is_known(depth):
            totals = self.tree.totals(depth, areas)
            vectors[0] -= precisions[0][which, :, :1] * totals[:, None, None]
            vectors[0][:, 0, 0] = totals
        covariances = [upward(each, chains[first] > 0, known and not at) for at, each in enumerate(precisions)]
        means = [covariance[which] @ vector for covariance, vector in zip(covariances, vectors, strict=True)]
        return Pooled(vectors, precisions, which), Pooled(means, covariances, which)

    def _given_parents(self, partition: Partition, subtree: Pooled) -> Pooled:
        """The final estimates m_i + V_i S^-1 (the parent's final estimate - sum of m_i), and their covariances.

        `subtree` has each area's m_i and V_i. An only child takes its parent's final estimate.
        """
        families = Families(self.tree, partition)
        parents, family, only = families.parents, families.of_area, families.only
        inverses = self._read("sums", [partition], parents).matrices
        above = self._read("final", self.tree.partitions(partition.depth - 1, parents), parents)
        (first, which), children = distinct(family, subtree.which), families.children(subtree.which)
        final, of_class = Pooled([], [], which), family[first]
        for at, (mean, covariance) in enumerate(zip(subtree.vectors, subtree.matrices, strict=True)):
            rank = mean.shape[1]
            parent, of_parent = above.vectors[at][:, :rank], above.matrices[at][of_class, :rank, :rank]
            pull = inverses[at] @ (parent - np.add.reduceat(mean, families.starts[:-1]))
            corrected = mean + covariance[subtree.which] @ pull[family]
            final.vectors.append(np.where(only[family, None, None], parent[family], corrected))
            child, of_family = covariance[subtree.which[first]], summed(children, covariance)[of_class]
            final.matrices.append(given_parent(child, of_family, inverses[at][of_class], of_parent, only[of_class]))
        return final

    def _read(self, kind: str, partitions: Sequence[Partition], areas: range) -> Pooled:
        depth = partitions[0].depth
        vectors, matrices = load_rows([self.path(kind, partition) for partition in partitions], areas)
        components = self.decomposition.at(depth)
        ranks = [component.ranks[depth] for component in components]
        copies = [component.copies for component in components]
        return Pooled(_parted(vectors, ranks, copies), _parted(matrices, ranks, ranks), np.arange(len(areas)))


def _joined(arrays: Sequence[Floats]) -> Floats:
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _parted(joined: Floats, rows: Sequence[int], columns: Sequence[int]) -> list[Floats]:
    parts = np.split(joined, np.cumsum(np.multiply(rows, columns))[:-1], axis=1)
    return [part.reshape(len(joined), *shape) for part, *shape in zip(parts, rows, columns, strict=True)]
