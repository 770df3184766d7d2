"""The pooling of a cube: the two passes of `passes.py`, in the rotated coordinates of `covariance.py`.

The way up is a Kalman filter's update, in square-root form. A leaf starts from a diffuse prior, with no variance in
what the rules fix and a huge one elsewhere. Cells are kept only for the residence types that an area has.

An area's estimate m has the covariance V, and S is the sum of its children's V. It measures y = A x + noise of its
cells x, with the inverse variances W. `row_of[area, type]` is the row that holds those cells of the area, or -1.

Source: Bierman, "Factorization Methods for Discrete Sequential Estimation" (1977).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.evidence import Evidence, cell_rows, weights_at
from tallyveil.estimate.pool.covariance import DIFFUSE, Basis, basis_of
from tallyveil.estimate.pool.passes import Families, TableEstimates, TreePooling, distinct, given_parent, summed
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints, Sparse, sum_rows
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.tables import Table

# The update is repeated until its error is under VISIBLE people, as the estimates are published in hundredths.
VISIBLE, MOST_RECENTRINGS = 2e-3, 10
# A block that mixes variances further apart than this has no digits left for the smaller. Only very uneven shares
# come near it. Precision is then given up: the start is made less diffuse, down to LEAST_DIFFUSE, then weights capped.
WIDEST_RANGE, LEAST_DIFFUSE = 1e15, 30
# So many rows are turned into columns and tabulated at once, which the processor's first cache holds.
TILE = 16


@dataclass(frozen=True, eq=False)
class Estimates:
    """Consecutive areas' rotated estimates, in rows like `Evidence.cells`. Area i has `covariances[which[i]]`.

    `weights` is areas by the margins and then the types: each query's inverse variance if it alone had been pooled.
    That is exact where siblings are measured alike, and it weighs the fit.
    """

    row_of: Ints
    mean: Floats
    covariances: Floats
    which: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class FinalCube:
    """A partition's final estimates, in rows like `Evidence.cells`. Area i has `covariances[which[i]]`."""

    basis: Basis
    row_of: Ints
    cells: Floats
    covariances: Floats
    which: Ints

    def estimates(self, table: Table) -> TableEstimates:
        return TableEstimates(table, self._lines(table), self.basis.line_variances(self._flat, table), self.which)

    def tabulator(self, cells: Floats) -> Callable[[Table], Floats]:
        """Gives any table's lines by areas, from values in the rows of `self.cells`.

        Each residence type's areas are put side by side once, a few at a time, so that a line is a sum of short rows.
        """
        size, count = cells.shape[1], len(self.row_of)  # if `lines` held `self`, the two would outlive the job
        present = [np.flatnonzero(rows >= 0) for rows in self.row_of.T]
        kinds = [(k, areas, _tiles(cells, self.row_of[areas, k])) for k, areas in enumerate(present) if len(areas)]

        def lines(table: Table) -> Floats:
            values = np.zeros((len(table.lines), count))
            for kind, areas, tiles in kinds:
                _add_lines(values, areas, tiles, *_of_type(table, kind, size))
            return values

        return lines

    def cell_variances(self) -> Floats:
        """By symmetry, a cell has the mean variance of its position's rotated coordinates."""
        basis, (area, kind) = self.basis, np.nonzero(self.row_of >= 0)
        weights = np.bincount(basis.component, minlength=basis.shape[0]) / len(basis.component)
        by_position = np.maximum(np.einsum("kcjj,c->kj", self.covariances, weights), 0)
        position = np.argsort(basis.cell_at.ravel())[: self.cells.shape[1]] // len(basis.component)
        of_rows: Floats = by_position.reshape(len(by_position), self.row_of.shape[1], -1)[self.which[area], kind]
        return of_rows.take(position, axis=1)

    @cached_property
    def _lines(self) -> Callable[[Table], Floats]:
        return self.tabulator(self.cells)

    @cached_property
    def _flat(self) -> Sparse:
        return sp.csr_array(self.covariances.reshape(len(self.covariances), -1))


class Pooling(TreePooling):
    """A cube's pooling. It stores the `sums` by parent and, above the leaves, the `subtree` and `final` estimates."""

    @property
    def basis(self) -> Basis:
        return basis_of(self.universe)

    def pass_up(self, partition: Partition, measured: Evidence) -> None:
        """Store the sum of each family's estimates. The level below must have passed up."""
        first, pooled = self.tree.families(partition)[0].start, self.upward(partition, measured)
        if partition.depth < self.specification.hierarchy.leaf_depth:  # the leaves' take no longer to find than to read
            self._write("subtree", partition, partition.areas.start, pooled)
        self._write("sums", partition, first, self._sum_by_parent(partition, pooled))

    def final(self, partition: Partition, measured: Evidence) -> FinalCube:
        """The estimates from every measurement. It stores what the level below needs, as the level above must have."""
        final = self._downward(partition, self.upward(partition, measured))
        if partition.depth < self.specification.hierarchy.leaf_depth:
            self._write("final", partition, partition.areas.start, final)
        return FinalCube(self.basis, final.row_of, self.basis.unrotate(final.mean), final.covariances, final.which)

    def upward(self, partition: Partition, evidence: Evidence) -> Estimates:
        """Each area's estimate m and covariance V from its own subtree. The level below must have been summed.

        From `below`, the children's sum or a leaf's prior, m = below + V A' W (y - A below), moved onto any invariant
        total. Alike areas share a V: area i is of class `which[i]`, and `first` has one area of each class.
        """
        if (stored := self.path("subtree", partition)).exists():
            return self._read([stored], partition.areas, evidence.row_of)
        basis, depth, row_of = self.basis, partition.depth, evidence.row_of
        measured_weights = np.column_stack([evidence.sum_weight, np.zeros(row_of.shape)])
        measured_weights[:, -row_of.shape[1] :][row_of >= 0] = evidence.cell_weight
        weights = np.column_stack([evidence.sum_weight, measured_weights[:, -row_of.shape[1] :].max(axis=1)])
        if depth == self.specification.hierarchy.leaf_depth:
            below = self._unmeasured(partition, row_of)
            first, which = distinct(below.which, self.tree.chains(depth, partition.areas))
        else:
            below = self._read([self.path("sums", part) for part in self.below(partition)], partition.areas, row_of)
            first = which = below.which
        before = below.covariances[below.which[first]]
        with np.errstate(divide="ignore"):
            cap = (self._range / np.abs(before).max(axis=(1, 2, 3)))[which]
        weights = np.minimum(weights, cap[:, None])
        precision = basis.precision(weights[first])
        by_sum, by_cell = weights[:, :-1] * basis.pooled, weights[np.nonzero(row_of >= 0)[0], -1]
        answers = evidence.sums, by_sum, evidence.marginals.answer, row_of, evidence.cells, by_cell
        measured = basis.rotate(_weighted_answers(*answers))
        covariances, root, share = basis.upward(before, precision, depth)

        def updated(prior: Floats) -> Floats:
            innovation = measured - basis.times(precision, which, row_of, prior) if prior.any() else measured
            mean = prior + basis.times(root, which, row_of, basis.times(root.swapaxes(2, 3), which, row_of, innovation))
            return mean if share is None else self._onto_totals(partition, row_of, mean, share[which])

        # A diffuse prior still pulls by a little of its distance, and the update loses digits in proportion to
        # that distance too. Where that adds up to a visible part of a person, the prior is moved to the estimate.
        prior, last, mean = below.mean, below.mean, updated(below.mean)
        coarsest, diffuse = self._variances
        lost = coarsest / diffuse + 1e-16 * precision.max() * before.max()
        for _ in range(MOST_RECENTRINGS):
            if np.abs(mean - last).max() * lost < VISIBLE:
                break
            prior = prior + basis.times(self._diffuse_part(partition, first, below), which, row_of, mean - prior)
            last, mean = mean, updated(prior)
        return Estimates(row_of, mean, covariances, which, measured_weights + below.weights)

    def _onto_totals(self, partition: Partition, row_of: Ints, mean: Floats, share: Floats) -> Floats:
        """Move each area's estimate onto its invariant total, sharing what is missing by the gain `share`.

        `share` is areas by positions in a block. A position's coordinate 0 is the sum of its cells over the root of
        their number, so only that one moves, in place.
        """
        (area, kind), coordinates = np.nonzero(row_of >= 0), len(self.basis.component)
        means = mean.reshape(len(mean), -1, coordinates)[:, :, 0]
        wanted = self.tree.totals(partition.depth, partition.areas) / np.sqrt(coordinates)
        missing = wanted - np.bincount(area, means.sum(axis=1))
        means += share.reshape(*row_of.shape, -1)[area, kind] * missing[area, None]
        return mean

    def _diffuse_part(self, partition: Partition, areas: Ints, below: Estimates) -> Floats:
        """For some areas, the projection onto the directions that nothing below them has measured.

        They are S's eigenvectors with eigenvalues over the number of leaves times the geometric mean of `_variances`.

        Per leaf, a measured direction has a variance near the first of `_variances` or below, and an unmeasured one
        near the second, so their geometric mean parts them. The result is areas by components by size by size. It is
        the identity where nothing below is measured.
        """
        leaves = np.diff(self.tree.descendants(partition.depth, partition.areas, len(self.tree.cuts) - 1))[areas]
        between = (np.sqrt(np.prod(self._variances)) * leaves)[:, None, None, None]
        values, vectors = np.linalg.eigh(below.covariances[below.which[areas]])
        part: Floats = vectors * (values > between[..., 0])[..., None, :] @ vectors.swapaxes(2, 3)
        part[~below.weights[areas].any(axis=1)] = np.eye(self.basis.size)
        return part

    @property
    def _range(self) -> float:
        return WIDEST_RANGE / self.universe.domain.size if self.basis.size > 1 else np.inf

    @cached_property
    def _variances(self) -> tuple[float, float]:
        """The variance of the least precise measurement, and the diffuse variance with which a leaf's cell starts."""
        levels = [weights_at(self.specification, self.universe, depth, 1) for depth in range(len(self.tree.cuts))]
        weights = np.concatenate(levels) if np.any(levels) else np.ones(1)
        coarsest, added_up = 1 / weights[weights > 0].min(), 1 if levels[-1][-1] else self.tree.size(len(levels) - 1)
        return coarsest, np.clip(self._range / weights.max() / added_up, LEAST_DIFFUSE * coarsest, DIFFUSE * coarsest)

    def _sum_by_parent(self, partition: Partition, pooled: Estimates) -> Estimates:
        """Each family's sum of its children's estimates, with the covariance S."""
        families = Families(self.tree, partition)
        row_of = cell_rows(self.tree, partition.depth - 1, families.parents)
        area, kind = np.nonzero(pooled.row_of >= 0)
        mean = sum_rows(pooled.mean, row_of[families.of_area[area], kind], int(row_of.max()) + 1)
        covariances = summed(families.children(pooled.which), pooled.covariances)
        with np.errstate(divide="ignore"):
            variances = 1 / pooled.weights
            variances[:, -row_of.shape[1] :][pooled.row_of < 0] = 0
            of_sums = np.add.reduceat(variances, families.starts[:-1])
            weights = np.where(of_sums > 0, 1 / of_sums, 0)
        return Estimates(row_of, mean, covariances, np.arange(len(row_of)), weights)

    def _downward(self, partition: Partition, pooled: Estimates) -> Estimates:
        """The final estimates, from those of `upward`. The level above must have been written as `final`."""
        if partition.depth == 0:
            return pooled
        families = Families(self.tree, partition)
        parents, family, only = families.parents, families.of_area, families.only
        row_of = cell_rows(self.tree, partition.depth - 1, parents)
        sums = self._read([self.path("sums", partition)], parents, row_of)
        paths = [self.path("final", part) for part in self.tree.partitions(partition.depth - 1, parents)]
        above = self._read(paths, parents, row_of)
        inverse = self.basis.inverse(sums.covariances, partition.depth)
        first, which = distinct(family, pooled.which)
        of_child, at = pooled.covariances[pooled.which[first]], family[first]
        covariances = given_parent(of_child, sums.covariances[at], inverse[at], above.covariances[at], only[at])
        pull = self.basis.times(inverse, sums.which, row_of, above.mean - sums.mean)
        area, kind = np.nonzero(pooled.row_of >= 0)
        of_parent, copies = row_of[family[area], kind], only[family[area]]
        mean = pooled.mean + self.basis.times(pooled.covariances, pooled.which, pooled.row_of, pull[of_parent])
        # An only child is its parent. It may be unmeasured, and the general formula would then lose its digits.
        mean[copies] = above.mean[of_parent[copies]]
        return Estimates(pooled.row_of, mean, covariances, which, pooled.weights)

    def evidence(self, measured: Evidence, pooled: Estimates) -> Evidence:
        """The pooled estimates as the fit's targets. A margin left out of pooling keeps its own measurement."""
        marginals, row_of = measured.marginals, measured.row_of
        cells, count = self.basis.unrotate(pooled.mean), len(marginals.queries)
        sums = _answers(cells, row_of, marginals.answer, measured.sums.shape[1])
        apart = np.repeat(~self.basis.pooled, np.diff(marginals.starts))
        sums[:, apart] = measured.sums[:, apart]
        sum_weight = np.where(self.basis.pooled, pooled.weights[:, :count], measured.sum_weight)
        return Evidence(marginals, sums, sum_weight, row_of, cells, pooled.weights[:, count:][row_of >= 0])

    def _write(self, kind: str, partition: Partition, first: int, estimates: Estimates) -> None:
        """Store the estimates of the areas from `first` on. Covariances go sparse, as most areas lack most types."""
        flat = estimates.covariances[estimates.which].ravel()
        at = np.flatnonzero(flat)
        row_starts = np.cumsum([0, *(estimates.row_of >= 0).sum(axis=1)])
        with atomic_file(self.path(kind, partition)) as partial, partial.open("wb") as file:
            np.savez(
                file,
                first=first,
                row_starts=row_starts,
                mean=estimates.mean,
                weights=estimates.weights,
                at=at,
                flat=flat[at],
            )

    def _read(self, paths: list[Path], areas: range, row_of: Ints) -> Estimates:
        """The estimates of `areas`, from `_write`'s files. Those keep the covariances' nonzeros, at the places `at`."""
        size = int(np.prod(self.basis.shape))
        flat, means, weights = np.zeros(len(areas) * size), [], []
        for path in paths:
            with np.load(path) as stored:
                first, row_starts, at = int(stored["first"]), stored["row_starts"], stored["at"]
                start, stop = max(areas.start - first, 0), min(areas.stop - first, len(row_starts) - 1)
                means.append(stored["mean"][row_starts[start] : row_starts[stop]])
                weights.append(stored["weights"][start:stop])
                entries = slice(*np.searchsorted(at, [start * size, stop * size]))
                flat[at[entries] + (first - areas.start) * size] = stored["flat"][entries]
        covariances = flat.reshape(-1, *self.basis.shape)
        return Estimates(row_of, np.concatenate(means), covariances, np.arange(len(areas)), np.concatenate(weights))

    def _unmeasured(self, partition: Partition, row_of: Ints) -> Estimates:
        """The leaves' diffuse prior. Its mean is zero, except that invariant units are spread over their cells."""
        universe, basis = self.universe, self.basis
        first, which = distinct((row_of >= 0) @ (1 << np.arange(row_of.shape[1])), np.zeros(len(row_of), np.int64))
        covariances = basis.unmeasured(row_of[first] >= 0, self._variances[1] / DIFFUSE)
        mean = np.zeros((int(row_of.max()) + 1, universe.cells_per_type))
        if universe.counts_by_type_are_invariant:
            area, kind = np.nonzero(row_of >= 0)
            allowed = universe.allowed.reshape(universe.types, -1)
            units = self.tree.units(partition.depth, partition.areas)[area, kind]
            mean = basis.rotate((allowed / allowed.sum(axis=1, keepdims=True))[kind] * units[:, None])
        return Estimates(row_of, mean, covariances, which, np.zeros((len(row_of), len(basis.pooled) + row_of.shape[1])))


@compiled
def _weighted_answers(
    sums: Floats, sum_weight: Floats, answer: Ints, row_of: Ints, cells: Floats, cell_weight: Floats
) -> Floats:
    """A' W y: for each cell, the weighted sum of the measurements that cover it.

    `sums` is areas by answers, `sum_weight` areas by queries, and `cell_weight` by row of `cells`. `answer[q, cell]` is
    the column of `sums` that the cell counts in for query q, or -1.
    """
    result, size = np.empty_like(cells), cells.shape[1]
    for area in range(len(row_of)):
        for kind in range(row_of.shape[1]):
            row = row_of[area, kind]
            if row >= 0:
                for c in range(size):
                    result[row, c] = cell_weight[row] * cells[row, c]
                for q in range(len(answer)):
                    weight, first = sum_weight[area, q], np.uint64(kind * size)
                    for c in range(size):
                        at = answer[q, first + np.uint64(c)]
                        if at >= 0:
                            result[np.uint64(row), c] += weight * sums[area, np.uint64(at)]
    return result


@compiled
def _answers(cells: Floats, row_of: Ints, answer: Ints, count: int) -> Floats:
    """A x: each area's answers to the margins, from its cells.

    `row_of[area, type]` is a row of `cells`, or -1. `answer[q, cell]` is which of the `count` answers the cell
    counts in for query q, or -1.
    """
    sums, size = np.zeros((len(row_of), count)), cells.shape[1]
    for area in range(len(row_of)):
        for kind in range(row_of.shape[1]):
            for q in range(len(answer) if row_of[area, kind] >= 0 else 0):
                for c in range(size):
                    if answer[q, kind * size + c] >= 0:
                        sums[area, answer[q, kind * size + c]] += cells[row_of[area, kind], c]
    return sums


@lru_cache(maxsize=4096)
def _of_type(table: Table, kind: int, size: int) -> tuple[Ints, Ints]:
    """The cells of one residence type in each of the table's lines, end to end, after where each line's begin."""
    matrix = table.matrix[kind * size : (kind + 1) * size].T.tocsr()
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


@compiled
def _tiles(cells: Floats, rows: Ints) -> Floats:
    """Some rows as tiles by cells by TILE rows."""
    tiles = np.empty((-(-len(rows) // TILE), cells.shape[1], TILE))
    tiles[-1] = 0
    for at in range(len(rows)):
        row, tile = cells[rows[at]], tiles[at // TILE]
        for c in range(len(row)):
            tile[c, at % TILE] = row[c]
    return tiles


@compiled
def _add_lines(values: Floats, areas: Ints, tiles: Floats, starts: Ints, cells: Ints) -> None:
    """Add the tiles' lines to the `areas`' columns of `values`."""
    total = np.empty(TILE)
    for number in range(len(tiles)):
        tile, own = tiles[number], areas[number * TILE : (number + 1) * TILE]
        for line in range(len(values)):
            for j in range(TILE):
                total[j] = 0.0
            for at in range(starts[line], starts[line + 1]):
                cell = np.uint64(cells[at])
                for j in range(TILE):
                    total[j] += tile[cell, j]
            for j in range(len(own)):
                values[line, np.uint64(own[j])] += total[j]
