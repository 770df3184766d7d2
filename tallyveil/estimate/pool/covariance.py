"""The covariance of a cube's cells in one area, kept small by symmetry. Nothing here needs data.

An attribute is symmetric if no query recodes it and no rule singles out one of its values. Rotate each such axis, as in
the analysis of variance, into its mean and contrasts. Every covariance is then block diagonal, with one block over the
other attributes for each *component*: a choice, for every symmetric attribute, of its mean or its contrasts. For the US
preset that is 4 blocks of 16 x 16 in place of 2,016 x 2,016.

A covariance is an array (..., components, size, size). An estimate has a row of rotated coordinates for each area and
residence type that is present, as `Evidence.cells` has.

Source: the orthogonal decomposition of a balanced design, as in Scheffé, "The Analysis of Variance" (1959).
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.evidence import marginals_of
from tallyveil.runtime.arrays import Bools, Floats, Indices, Ints, Sparse
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# Limits on a block's size, and on the numbers in all the blocks. They trade time and memory for precision: past them,
# pooling ignores structural zeros, and then leaves out the queries on recodes. Neither adds bias.
LARGEST_BLOCK, LARGEST_COVARIANCE = 128, 1 << 20
# A leaf's cell starts with this many times the variance of the least precise measurement. Less would pull the
# estimates toward the start, and more would lose digits.
DIFFUSE = 1e7
VALUES_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Basis:
    """A cube's rotation, and the algebra of its blocks. `blocked` are the attributes that are not symmetric.

    A block's positions are the `size` combinations of the blocked attributes. V is an area's covariance, S the sum of
    its children's, A a query's 0/1 matrix of answers by cells, and W the answers' inverse variances.
    """

    universe: Universe
    blocked: tuple[int, ...]

    @cached_property
    def symmetric(self) -> tuple[int, ...]:
        return tuple(a for a in range(len(self.universe.domain.shape)) if a not in self.blocked)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        return tuple(self.universe.domain.shape[a] for a in self.symmetric)

    @cached_property
    def cell_at(self) -> Ints:
        """The cell at each position in a block and each combination of the symmetric attributes."""
        domain = self.universe.domain
        cells = np.arange(domain.size).reshape(domain.shape).transpose(self.blocked + self.symmetric)
        return cells.reshape(-1, math.prod(self.lengths))

    @property
    def size(self) -> int:
        return len(self.cell_at)

    @cached_property
    def component(self) -> Ints:
        """Each rotated coordinate's component: bit i is set where it is a contrast of symmetric attribute i."""
        component = np.zeros(1, np.int64)
        for bit, length in enumerate(self.lengths):
            component = (component[:, None] + ((np.arange(length) > 0) << bit)).ravel()
        return component

    @cached_property
    def _runs(self) -> Indices:
        """Where each run of coordinates of one component starts, and the last one ends."""
        return np.flatnonzero(np.diff(self.component, prepend=-1, append=-1)).astype(np.uint32)

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1 << len(self.lengths), self.size, self.size

    @cached_property
    def type_at(self) -> Ints:
        """The residence type at each position in a block."""
        return self.universe.type_of_cell[self.cell_at[:, 0]]

    @cached_property
    def pooled(self) -> Bools:
        """Which of the universe's margins are pooled: all but those that recode a symmetric attribute."""
        domain = self.universe.domain
        recoded = [[a for a in q.axes if domain.axes[a].attribute != a] for q in marginals_of(self.universe).queries]
        return np.array([all(domain.position(a) in self.blocked for a in axes) for axes in recoded], bool)

    @cached_property
    def grams(self) -> Floats:
        """A' A in rotated coordinates, for each margin and then for `detailed`: the precision from a weight of 1."""
        marginals, domain = marginals_of(self.universe), self.universe.domain
        grams = np.zeros((len(marginals.queries) + 1, *self.shape))
        for q in np.flatnonzero(self.pooled):
            kept = {domain.position(axis) for axis in marginals.queries[q].axes}
            summed = [bit for bit, a in enumerate(self.symmetric) if a not in kept]
            answer = marginals.answer[q, self.cell_at[:, 0]]
            seen = np.arange(self.shape[0]) & sum(1 << bit for bit in summed) == 0
            grams[q, seen] = math.prod(self.lengths[b] for b in summed) * ((answer[:, None] == answer) & (answer >= 0))
        grams[-1] = np.eye(self.size)
        return grams

    def rotate(self, cells: Floats) -> Floats:
        """Turn rows of one residence type's cells into rows of rotated coordinates."""
        return self._reflect(cells.take(self.cell_at.ravel()[: cells.shape[1]], axis=1))

    def unrotate(self, rotated: Floats) -> Floats:
        return self._reflect(rotated.copy()).take(np.argsort(self.cell_at.ravel()[: rotated.shape[1]]), axis=1)

    def _reflect(self, values: Floats) -> Floats:
        for i, length in enumerate(self.lengths):
            _reflect(values.reshape(-1, length, math.prod(self.lengths[i + 1 :])))
        return values

    def times(self, matrices: Floats, which: Ints, row_of: Ints, rotated: Floats) -> Floats:
        """Each area's estimate times `matrices[which[area]]`."""
        vectors = rotated.reshape(len(rotated), self.size // self.universe.types, len(self.component))
        products = _times(np.ascontiguousarray(matrices), which, row_of, self.component, self._runs, vectors)
        return products.reshape(rotated.shape)

    def precision(self, weights: Floats) -> Floats:
        """A' W A for each area, from its inverse variances in the order of `grams`."""
        return np.tensordot(weights, self.grams, 1)

    def unmeasured(self, present: Bools, variance: float) -> Floats:
        """The covariances of leaves before any measurement: DIFFUSE times `variance` in each cell that is free.

        `present` is leaves by residence types. Cells that the rules force to zero are known exactly, and so is the
        number of units of each type.
        """
        possible = present[:, self.type_at] & self.universe.allowed[self.cell_at].any(axis=1)
        covariance = np.repeat((possible[:, :, None] * np.eye(self.size))[:, None], self.shape[0], axis=1)
        if self.universe.counts_by_type_are_invariant:
            together = (self.type_at[:, None] == self.type_at) & possible[:, :, None] & possible[:, None, :]
            covariance[:, 0] -= together / np.maximum(together.sum(axis=2, keepdims=True), 1)
        return DIFFUSE * variance * covariance

    def upward(self, below: Floats, precision: Floats, depth: int) -> tuple[Floats, Floats, Floats | None]:
        """One level of the upward pass of `passes.py`: V = (S^-1 + P)^-1 for each class of alike areas.

        S, or `below`, is the sum of the children's V, or what a leaf has while it is `unmeasured`. P is the `precision`
        of the area's own measurements. All are arrays (classes, components, size, size).

        Returns V given any invariant total t' x; R, with R R' = V before that total; and the gain V t / t' V t that
        shares out what an estimate lacks of the total, or None at a level that has no invariant.
        """
        root = _measured_root(below, precision)
        final, gain = _total_known(root) if depth == self.universe.total_depth else (root, None)
        return final @ final.swapaxes(2, 3), root, gain

    def inverse(self, covariance: Floats, depth: int) -> Floats:
        """S^-1 for sums of areas at this depth, on the directions that are not known exactly.

        On the others it only ever multiplies zeros. An invariant's variance is zero only up to rounding error, which
        must not be inverted, so it is replaced by one of ordinary size.
        """
        scale = np.trace(covariance, axis1=-2, axis2=-1)[..., None, None]
        filled = covariance + np.where(scale > 0, 1e-13 * scale, 1) * np.eye(self.size)
        if self.universe.invariant_depth is not None and depth <= self.universe.invariant_depth:
            summed = self.type_at if self.universe.counts_by_type_are_invariant else np.zeros(self.size)
            free = np.diagonal(covariance[:, 0], axis1=1, axis2=2) != 0
            filled[:, 0] += scale[:, 0] / self.size**2 * (summed[:, None] == summed) * free[:, None] * free[:, :, None]
        return np.linalg.inv(filled).astype(np.float64, copy=False)

    def line_variances(self, covariance: Floats | Sparse, table: Table) -> Floats:
        """The variances, as areas by a table's lines. The covariances may be flattened and sparse, which is quicker."""
        product = covariance.reshape(covariance.shape[0], -1) @ _line_forms(self, table)
        variances: Floats = np.maximum(product.toarray() if sp.issparse(product) else product, 0)
        return variances


@cache
def basis_of(universe: Universe) -> Basis:
    """The basis that keeps most of the universe's rules and recodes within the limits on size."""
    domain = universe.domain
    typed = {0} if universe.types > 1 else set()
    queried = {axis for query in marginals_of(universe).queries for axis in query.axes}
    recoded = {domain.position(axis.name) for axis in domain.recodes if axis.name in queried}
    allowed = universe.allowed.reshape(domain.shape)
    ruled = {a for a in range(allowed.ndim) if (allowed.any(axis=a) != allowed.all(axis=a)).any()}
    for blocked in (typed | recoded | ruled, typed | recoded):
        basis = Basis(universe, tuple(sorted(blocked)))
        if basis.size <= LARGEST_BLOCK and math.prod(basis.shape) <= LARGEST_COVARIANCE:
            return basis
    return Basis(universe, tuple(typed))


def _measured_root(covariance: Floats, precision: Floats) -> Floats:
    """R with R R' = (S^-1 + H)^-1, for a covariance S and a precision H that may both be singular.

    With S = P P' and H = Q Q', it is P U^-1, where U is the triangle of the QR decomposition of I stacked on Q' P.
    """
    first, which = _alike(covariance, precision)
    of_precision, same = _alike(precision[first])
    prior, gain = _root(covariance[first]), _root(precision[first[of_precision]])[same]
    identity = np.broadcast_to(np.eye(prior.shape[-1]), prior.shape)
    upper = np.linalg.qr(np.concatenate([identity, gain.swapaxes(-1, -2) @ prior], axis=-2), mode="r")
    root: Floats = (prior @ np.linalg.inv(upper))[which]
    return root


def _alike(*arrays: Floats) -> tuple[Ints, Ints]:
    """The first of each set of areas that are equal in every array, and each area's set. Most areas have a twin."""
    firsts: dict[tuple[bytes, ...], int] = {}
    first = [firsts.setdefault(tuple(array[i].tobytes() for array in arrays), i) for i in range(len(arrays[0]))]
    return np.unique(first, return_inverse=True)


def _total_known(root: Floats) -> tuple[Floats, Floats]:
    """A root of V - g 1' V, the covariance once the total is known, and the gain g = V 1 / (1' V 1). Takes V's root.

    1 is the vector of ones in component 0, the means, which alone bears on the total. g is classes by positions.
    """
    along, after = root[:, 0].sum(axis=1, keepdims=True), root.copy()
    # A total whose variance is lost in rounding error is shared in proportion to the variances.
    floor = 1e-15 * (root[:, 0] ** 2).sum(axis=2, keepdims=True)
    toward = root[:, 0] @ along.swapaxes(1, 2) + floor
    share = toward / np.maximum(toward.sum(axis=1, keepdims=True), 1e-300)
    after[:, 0] -= share @ along
    return after, share[:, :, 0]


def _root(matrix: Floats) -> Floats:
    """The symmetric root. Eigenvalues that are only rounding error count as zero, and rows of zeros stay exactly so."""
    values, vectors = np.linalg.eigh(matrix)
    values = np.where(values > 2e-15 * values[..., -1:], values, 0)
    used = matrix.any(axis=-1, keepdims=True)
    root: Floats = (vectors * np.sqrt(values)[..., None, :] * used) @ (vectors * used).swapaxes(-1, -2)
    return root


@cache
def _line_forms(basis: Basis, table: Table) -> Sparse:
    """The matrix that takes a flattened covariance V to l' V l for each line l of a table."""
    by_line, area = table.matrix.T.tocsr(), basis.size**2
    order = np.argsort(basis.component, kind="stable")
    coordinates = np.split(order, np.searchsorted(basis.component[order], np.arange(1, basis.shape[0])))
    step, entries = max(VALUES_AT_ONCE // max(table.cell_count, area), 1), []
    for first in range(0, len(table.lines), step):
        lines = by_line[first : first + step].toarray().astype(float)
        rotated = basis.rotate(lines.reshape(-1, basis.universe.cells_per_type)).reshape(len(lines), basis.size, -1)
        for component in np.unique(basis.component[np.abs(rotated).max(axis=(0, 1)) > 1e-9]):
            part = rotated[:, :, coordinates[component]]
            forms = (part @ part.swapaxes(1, 2)).reshape(len(lines), area)
            line, place = np.nonzero(np.abs(forms) > 1e-18)
            entries.append((forms[line, place], component * area + place, first + line))
    values, *where = map(np.concatenate, zip(*entries, strict=True))
    return sp.csr_array((values, tuple(where)), shape=(math.prod(basis.shape), len(table.lines)))


@compiled
def _reflect(values: Floats) -> None:
    """Along the middle axis, the Householder reflection that swaps the first unit vector with the mean's."""
    outer, length, inner = values.shape
    if length == 1:
        return
    root = np.sqrt(length)
    for i in range(outer):
        for k in range(inner):
            total = 0.0
            for j in range(length):
                total += values[i, j, k]
            shift = (values[i, 0, k] - total / root) / (root - 1)
            for j in range(1, length):
                values[i, j, k] += shift
            values[i, 0, k] = total / root


@compiled
def _times(matrices: Floats, which: Ints, row_of: Ints, component: Ints, runs: Indices, vectors: Floats) -> Floats:
    """Each area's rows of `vectors` times its block diagonal matrix, `matrices[which[area]]`.

    `row_of[area, type]` is a row of `vectors`, or -1. A row is the type's positions in a block by the rotated
    coordinates. Coordinate j takes the block `component[j]`, which is the same from `runs[r]` up to `runs[r + 1]`.
    """
    result, inner = np.zeros(vectors.shape), vectors.shape[1]
    for area in range(len(row_of)):
        for k in range(row_of.shape[1]):
            for other in range(row_of.shape[1] if row_of[area, k] >= 0 else 0):
                into, source = row_of[area, k], row_of[area, other]
                for a in range(inner if source >= 0 else 0):
                    for b in range(inner):
                        for run in range(len(runs) - 1):
                            entry = matrices[which[area], component[runs[run]], k * inner + a, other * inner + b]
                            for j in range(runs[run], runs[run + 1]):
                                result[into, a, j] += entry * vectors[source, b, j]
    return result
