"""Generalised least squares on the tree (after Cumings-Menon, arXiv 2404.13164).

Going up, each area's measurements are combined with the sum of its children's estimates. Going down, each
family's estimates are corrected to add to their parent's. The result is the best linear unbiased estimate from
all the measurements and invariants.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.evidence import Evidence, slots_of, weights_at
from tallyveil.estimate.pool import covariance as algebra
from tallyveil.estimate.pool.covariance import DIFFUSE, Basis, basis_of
from tallyveil.geography.tree import Partition, Tree
from tallyveil.runtime.arrays import Floats, Ints, sum_rows
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# The estimates are published in hundredths of a person.
VISIBLE, MOST_RECENTRINGS = 2e-3, 10
# A block that mixes variances further apart than this has no digits left for the smaller. Only very uneven shares
# come near it. The prior is then made less diffuse, down to LEAST_DIFFUSE, and after that weights are capped.
WIDEST_RANGE, LEAST_DIFFUSE = 1e15, 30


@dataclass(frozen=True, eq=False)
class Estimates:
    """Consecutive areas' rotated estimates, by slot. Area i's covariance is `covariances[which[i]]`.

    `weights` is areas by the margins and then the types. It says how well each query is known as if the queries
    had been pooled one by one, which is exact where siblings are measured alike, and it weighs the fit.
    """

    slot: Ints
    mean: Floats
    covariances: Floats
    which: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class Pooling:
    """`folder` keeps each partition's sums by parent and, above the leaves, its estimates on the way up and down."""

    specification: Specification
    universe: Universe
    tree: Tree
    folder: Path

    @property
    def basis(self) -> Basis:
        return basis_of(self.universe)

    def path(self, kind: str, partition: Partition) -> Path:
        return self.folder / f"{self.universe.name}-{kind}-{partition.depth:02}-{partition.number:05}.npz"

    def upward(self, partition: Partition, evidence: Evidence) -> Estimates:
        """Each area's estimate from its own subtree. The level below must have been summed."""
        if (stored := self.path("subtree", partition)).exists():
            return self._read([stored], partition.areas, evidence.slot)
        basis, depth, slot = self.basis, partition.depth, evidence.slot
        measured_weights = np.column_stack([evidence.sum_weight, np.zeros(slot.shape)])
        measured_weights[:, -slot.shape[1] :][slot >= 0] = evidence.cell_weight
        weights = np.column_stack([evidence.sum_weight, measured_weights[:, -slot.shape[1] :].max(axis=1)])
        if depth == self.specification.hierarchy.leaf_depth:
            below = self._unmeasured(partition, slot)
            first, which = _distinct(below.which, self.tree.chains(depth, partition.areas))
        else:
            starts = self.tree.descendants(depth, partition.areas, depth + 1)
            parts = self.tree.partitions(depth + 1, range(starts[0], starts[-1]))
            below = self._read([self.path("sums", part) for part in parts], partition.areas, slot)
            first = which = below.which
        before = below.covariances[below.which[first]]
        with np.errstate(divide="ignore"):
            cap = (self._range / np.abs(before).max(axis=(1, 2, 3)))[which]
        weights = np.minimum(weights, cap[:, None])
        precision = basis.precision(weights[first])
        by_sum, by_cell = weights[:, :-1] * basis.pooled, weights[np.nonzero(slot >= 0)[0], -1]
        answers = evidence.sums, by_sum, evidence.marginals.answer, slot, evidence.cells, by_cell
        measured, root, share = (
            basis.rotate(_weighted_answers(*answers)),
            algebra.measured_root(before, precision),
            None,
        )
        final = root
        if depth == self.universe.total_depth:
            final, share = algebra.total_known_root(root)

        def updated(prior: Floats) -> Floats:
            surprise = measured - basis.times(precision, which, slot, prior) if prior.any() else measured
            mean = prior + basis.times(root, which, slot, basis.times(root.swapaxes(2, 3), which, slot, surprise))
            return mean if share is None else self._onto_totals(partition, slot, mean, share[which])

        # A diffuse prior still pulls by a little of its distance, and the update loses digits in proportion to
        # that distance too. Where that adds up to a visible part of a person, the prior is moved to the estimate.
        prior, last, mean = below.mean, below.mean, updated(below.mean)
        coarsest, diffuse = self._variances
        lost = coarsest / diffuse + 1e-16 * precision.max() * before.max()
        for _ in range(MOST_RECENTRINGS):
            if np.abs(mean - last).max() * lost < VISIBLE:
                break
            prior = prior + basis.times(self._diffuse_part(partition, first, below), which, slot, mean - prior)
            last, mean = mean, updated(prior)
        return Estimates(slot, mean, final @ final.swapaxes(2, 3), which, measured_weights + below.weights)

    def _onto_totals(self, partition: Partition, slot: Ints, mean: Floats, share: Floats) -> Floats:
        (area, kind), coordinates = np.nonzero(slot >= 0), len(self.basis.component)
        means = mean.reshape(len(mean), -1, coordinates)[:, :, 0]
        wanted = self.tree.totals(partition.depth, partition.areas) / np.sqrt(coordinates)
        missing = wanted - np.bincount(area, means.sum(axis=1))
        means += share.reshape(*slot.shape, -1)[area, kind] * missing[area, None]
        return mean

    def _diffuse_part(self, partition: Partition, areas: Ints, below: Estimates) -> Floats:
        """For some areas, the projection onto the directions that nothing below them has measured."""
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
        """That of the least precise measurement, and that of a leaf's cell before any."""
        levels = [weights_at(self.specification, self.universe, depth, 1) for depth in range(len(self.tree.cuts))]
        weights = np.concatenate(levels) if np.any(levels) else np.ones(1)
        coarsest, added_up = 1 / weights[weights > 0].min(), 1 if levels[-1][-1] else self.tree.size(len(levels) - 1)
        return coarsest, np.clip(self._range / weights.max() / added_up, LEAST_DIFFUSE * coarsest, DIFFUSE * coarsest)

    def sum_by_parent(self, partition: Partition, pooled: Estimates) -> Estimates:
        parents, starts = self.tree.families(partition)
        family = np.repeat(np.arange(len(parents)), np.diff(starts))
        slot = slots_of(self.tree, partition.depth - 1, parents)
        area, kind = np.nonzero(pooled.slot >= 0)
        mean = sum_rows(pooled.mean, slot[family[area], kind], int(slot.max()) + 1)
        members = sp.csr_array((np.ones(len(family)), (family, pooled.which)), (len(parents), len(pooled.covariances)))
        covariances = (members @ pooled.covariances.reshape(len(pooled.covariances), -1)).reshape(-1, *self.basis.shape)
        with np.errstate(divide="ignore"):
            variances = 1 / pooled.weights
            variances[:, -slot.shape[1] :][pooled.slot < 0] = 0
            summed = np.add.reduceat(variances, starts[:-1])
            weights = np.where(summed > 0, 1 / summed, 0)
        return Estimates(slot, mean, covariances, np.arange(len(parents)), weights)

    def downward(self, partition: Partition, pooled: Estimates) -> Estimates:
        """The final estimates. The level above must have been written as `final`."""
        if partition.depth == 0:
            return pooled
        parents, starts = self.tree.families(partition)
        family = np.repeat(np.arange(len(parents)), np.diff(starts))
        slot = slots_of(self.tree, partition.depth - 1, parents)
        sums = self._read([self.path("sums", partition)], parents, slot)
        paths = [self.path("final", part) for part in self.tree.partitions(partition.depth - 1, parents)]
        above = self._read(paths, parents, slot)
        inverse = self.basis.inverse(sums.covariances, partition.depth)
        first, which = _distinct(family, pooled.which)
        of_child, at = pooled.covariances[pooled.which[first]], family[first]
        covariances = algebra.given_parent(of_child, sums.covariances[at], inverse[at], above.covariances[at])
        pull = self.basis.times(inverse, sums.which, slot, above.mean - sums.mean)
        area, kind = np.nonzero(pooled.slot >= 0)
        change = self.basis.times(pooled.covariances, pooled.which, pooled.slot, pull[slot[family[area], kind]])
        # An only child is its parent. It may be unmeasured, and the general formulas would then lose their digits.
        mean, only = pooled.mean + change, np.diff(starts) == 1
        copies = only[family[area]]
        mean[copies] = above.mean[slot[family[area], kind][copies]]
        covariances[only[at]] = above.covariances[at[only[at]]]
        return Estimates(pooled.slot, mean, covariances, which, pooled.weights)

    def evidence(self, measured: Evidence, pooled: Estimates) -> Evidence:
        """The pooled estimates as the fit's targets. A margin left out of pooling keeps its own measurement."""
        marginals, slot = measured.marginals, measured.slot
        cells, count = self.basis.unrotate(pooled.mean), len(marginals.queries)
        sums = _answers(cells, slot, marginals.answer, measured.sums.shape[1])
        apart = np.repeat(~self.basis.pooled, np.diff(marginals.starts))
        sums[:, apart] = measured.sums[:, apart]
        sum_weight = np.where(self.basis.pooled, pooled.weights[:, :count], measured.sum_weight)
        return Evidence(marginals, sums, sum_weight, slot, cells, pooled.weights[:, count:][slot >= 0])

    def write(self, kind: str, partition: Partition, first: int, estimates: Estimates) -> None:
        flat = estimates.covariances[estimates.which].ravel()
        at = np.flatnonzero(flat)  # most areas lack most residence types
        slots = np.cumsum([0, *(estimates.slot >= 0).sum(axis=1)])
        with atomic_file(self.path(kind, partition)) as partial, partial.open("wb") as file:
            np.savez(
                file, first=first, slots=slots, mean=estimates.mean, weights=estimates.weights, at=at, flat=flat[at]
            )

    def _read(self, paths: list[Path], areas: range, slot: Ints) -> Estimates:
        size = int(np.prod(self.basis.shape))
        flat, means, weights = np.zeros(len(areas) * size), [], []
        for path in paths:
            with np.load(path) as stored:
                first, slots, at = int(stored["first"]), stored["slots"], stored["at"]
                start, stop = max(areas.start - first, 0), min(areas.stop - first, len(slots) - 1)
                means.append(stored["mean"][slots[start] : slots[stop]])
                weights.append(stored["weights"][start:stop])
                entries = slice(*np.searchsorted(at, [start * size, stop * size]))
                flat[at[entries] + (first - areas.start) * size] = stored["flat"][entries]
        covariances = flat.reshape(-1, *self.basis.shape)
        return Estimates(slot, np.concatenate(means), covariances, np.arange(len(areas)), np.concatenate(weights))

    def _unmeasured(self, partition: Partition, slot: Ints) -> Estimates:
        universe, basis = self.universe, self.basis
        first, which = _distinct((slot >= 0) @ (1 << np.arange(slot.shape[1])), np.zeros(len(slot), np.int64))
        covariances = basis.unmeasured(slot[first] >= 0, self._variances[1] / DIFFUSE)
        mean = np.zeros((int(slot.max()) + 1, universe.cells_per_type))
        if universe.counts_by_type_are_invariant:
            area, kind = np.nonzero(slot >= 0)
            allowed = universe.allowed.reshape(universe.types, -1)
            units = self.tree.units(partition.depth, partition.areas)[area, kind]
            mean = basis.rotate((allowed / allowed.sum(axis=1, keepdims=True))[kind] * units[:, None])
        return Estimates(slot, mean, covariances, which, np.zeros((len(slot), len(basis.pooled) + slot.shape[1])))


def _distinct(major: Ints, minor: Ints) -> tuple[Ints, Ints]:
    """Where each distinct pair first occurs, and each pair's number among them."""
    _, first, which = np.unique(major * (minor.max() + 1) + minor, return_index=True, return_inverse=True)
    return first, which


@compiled
def _weighted_answers(
    sums: Floats, sum_weight: Floats, answer: Ints, slot: Ints, cells: Floats, cell_weight: Floats
) -> Floats:
    """For each cell, the weighted sum of the measurements that cover it."""
    result, size = np.empty_like(cells), cells.shape[1]
    for area in range(len(slot)):
        for kind in range(slot.shape[1]):
            row = slot[area, kind]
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
def _answers(cells: Floats, slot: Ints, answer: Ints, count: int) -> Floats:
    sums, size = np.zeros((len(slot), count)), cells.shape[1]
    for area in range(len(slot)):
        for kind in range(slot.shape[1]):
            for q in range(len(answer) if slot[area, kind] >= 0 else 0):
                for c in range(size):
                    if answer[q, kind * size + c] >= 0:
                        sums[area, answer[q, kind * size + c]] += cells[slot[area, kind], c]
    return sums
