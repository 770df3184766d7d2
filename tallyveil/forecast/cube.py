"""The errors of a cube's unbiased estimates: the covariances of `estimate.pool.pooling`, without any data.

In that module's basis a covariance is block diagonal, so only the blocks that some table uses are computed. Each leaf
starts from a diffuse prior, and a line with the 0-1 vector a over the cells has the variance a' V a.
"""

import math
from functools import cached_property

import numpy as np

from tallyveil.estimate.evidence import marginals_of
from tallyveil.estimate.pool import covariance as algebra
from tallyveil.estimate.pool.covariance import Basis, basis_of
from tallyveil.estimate.pool.passes import summed
from tallyveil.forecast.model import ErrorModel, final_covariances
from tallyveil.forecast.outline import AreaSample
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# A count that keeps this part of its variance from before any measurement was not measured.
UNMEASURED = 1e-6
VALUES_AT_ONCE = 1 << 20


class CubeModel(ErrorModel):
    """The errors of a universe with `measure = "cells"`."""

    @staticmethod
    def covariance_size(universe: Universe) -> int:
        return math.prod(basis_of(universe).shape)

    @property
    def _queries(self) -> list[str]:
        """The cube's marginal queries and then its cells, in the order of `Basis.grams`."""
        return [*(query.name for query in marginals_of(self.universe).queries), "detailed"]

    def _coarsest(self, noise: Floats) -> float:
        """The unit of variance: that of the cells if every level measures them, as a larger one would cost digits."""
        cells = noise[:, 1, -1].max()
        return float(cells) if np.isfinite(cells) else super()._coarsest(noise)

    def _ceiling(self, table: Table, sample: AreaSample) -> Floats | float:
        cells = np.outer(sample.leaves, [len(line.cells) for line in table.lines]).astype(float)
        ceiling: Floats = UNMEASURED * algebra.DIFFUSE * cells
        return ceiling

    @property
    def _basis(self) -> Basis:
        return basis_of(self.universe)

    @cached_property
    def _components(self) -> Ints:
        """The components of the basis to compute: the mean's, and those that the tables use. They are independent."""
        count, size, _ = self._basis.shape
        used = np.arange(count) == 0
        for table in {table for table, _ in self.subjects}:
            of_lines, step = table.matrix.T.tocsr(), max(VALUES_AT_ONCE // table.matrix.shape[0], 1)
            for first in range(0, len(table.lines), step):
                lines = of_lines[first : first + step].toarray().astype(float)
                rotated = self._basis.rotate(lines.reshape(-1, self.universe.cells_per_type))
                largest = np.abs(rotated).reshape(len(lines) * size, -1).max(axis=0)
                used[self._basis.component[largest > 1e-9]] = True
        return np.flatnonzero(used)

    def _variances(self, noise: Floats) -> list[Floats]:
        subtrees, variances = self._upward(noise), {}
        for grouping in {grouping for _, grouping in self.subjects}:
            sample = self.outline.sample(grouping)
            covariances = np.zeros((len(sample.weights), *self._basis.shape))
            covariances[:, self._components] = final_covariances(sample, subtrees, self._basis.inverse)
            for table in {table for table, tabulated_in in self.subjects if tabulated_in == grouping}:
                variances[table, grouping] = self._basis.line_variances(covariances, table)
        return [variances[subject] for subject in self.subjects]

    def _upward(self, noise: Floats) -> list[Floats]:
        """For each depth, each class's covariance from its own subtree, as (classes, `_components`, size, size)."""
        outline, basis, used = self.outline, self._basis, self._components
        below = basis.unmeasured(self._present(outline.spine.types[outline.classes[-1].typical]), 1.0)[:, used]
        subtrees: list[Floats] = []
        for depth in reversed(range(len(outline.classes))):
            below = summed(outline.children[depth], subtrees[0]) if subtrees else below
            precision = basis.precision(1 / noise[depth])[:, used]
            subtrees.insert(0, basis.upward(below, precision[self._chains[depth]], depth)[0])
        return subtrees
