"""The errors of a programme's unbiased estimates: the covariances of `estimate.pool.marginals`, without any data.

The measured marginals decompose into independent components, as in an analysis of variance. Each has a small precision
matrix in each area, which is passed up the tree and down again. A line's variance is the sum of its parts in them.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tallyveil.estimate.pool.components import Decomposition, decomposition_of
from tallyveil.estimate.pool.marginals import WIDEST_RANGE, family_precision, precision_of, upward
from tallyveil.forecast.model import ErrorModel, final_covariances
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


def batches_of(decomposition: Decomposition) -> list[list[int]]:
    """The components that have the same ranks, and so can be stacked. The first, which has the total, is alone."""
    batches = defaultdict(list)
    for number, component in enumerate(decomposition.components):
        batches[number > 0, component.ranks].append(number)
    return list(batches.values())


class ProgrammeModel(ErrorModel):
    """The errors under `measure = "tables"`, for budgets that measure each marginal at its lowest level."""

    @staticmethod
    def covariance_size(universe: Universe) -> int:
        return sum(component.ranks[0] ** 2 for component in decomposition_of(universe.programme).components)

    @cached_property
    def _decomposition(self) -> Decomposition:
        return decomposition_of(self.universe.programme)

    @property
    def _queries(self) -> list[str]:
        return [marginal.name for marginal in self._decomposition.programme.measured(0)]

    def _lines(self, table: Table) -> tuple[Ints, Ints]:
        return self._distinct[table][1:]

    @cached_property
    def _distinct(self) -> dict[Table, tuple[Table, Ints, Ints]]:
        """Each table with one line of each kind, where those lie, and how many each stands for.

        Lines that have the same variance under random weights have it by symmetry, and so under any weights.
        """
        decomposition, distinct = self._decomposition, {}
        weights = np.random.default_rng(0).uniform(1, 2, (2, len(self._queries)))
        covariances = [np.linalg.inv(precision_of(c, 0, weights)).astype(float) for c in decomposition.components]
        for table, possible in self._possible.items():
            own = replace(table, marginal=decomposition.programme.named[table.marginal.names])
            own = table if own.marginal is table.marginal else own
            marks = np.vstack([decomposition.line_variances(covariances, own).round(9), possible])
            _, lines, repeats = np.unique(marks, axis=1, return_index=True, return_counts=True)
            distinct[table] = replace(own, lines=tuple(table.lines[at] for at in lines)), lines, repeats
        return distinct

    def _variances(self, noise: Floats) -> list[Floats]:
        decomposition, variances = self._decomposition, {}
        weights = 1 / np.maximum(noise, 1 / WIDEST_RANGE)
        subtrees = [(batch, self._upward(batch, weights)) for batch in batches_of(decomposition)]
        for grouping in {grouping for _, grouping in self.subjects}:
            sample, depth = self.outline.sample(grouping), self.specification.hierarchy.depth_needed(grouping)
            covariances = [np.zeros((len(sample.weights), 1, 1))] * len(decomposition.components)
            for batch, levels in subtrees:
                if depth < len(levels):
                    final = final_covariances(sample, levels[: depth + 1], partial(self._inverse, batch))
                    for at, number in enumerate(batch):
                        covariances[number] = final[:, at]
            for table in (table for table, tabulated_in in self.subjects if tabulated_in == grouping):
                variances[table, grouping] = decomposition.line_variances(covariances, self._distinct[table][0])
        return [variances[subject] for subject in self.subjects]

    def _upward(self, batch: list[int], weights: Floats) -> list[Floats]:
        """V = (P + (sum of the children's V)^-1)^-1 for each class of alike areas, whose own precision is P.

        `batch` numbers some components of equal ranks. `weights[depth, chain]` has each query's 1 / variance in an area
        that spends the budgets of `chain` levels of only children. Returns, for each depth that measures them from the
        root down, an array (classes, components, rank, rank). Coordinate 0 of the first component is the total.
        """
        components, subtrees = [self._decomposition.components[number] for number in batch], list[Floats]()
        below = np.zeros((0, 0))
        for depth in reversed(np.flatnonzero(components[0].ranks).tolist()):
            lengths, chains = np.unique(self._chains[depth], return_inverse=True)
            precision = np.stack([precision_of(c, depth, weights[depth, lengths]) for c in components], axis=1)[chains]
            precision[..., : below.shape[-1], : below.shape[-1]] += below
            subtrees.insert(0, upward(precision, self._chains[depth] > 0, self._has_known_total(batch, depth)))
            if depth:
                below = family_precision(self.outline.children[depth - 1], precision, subtrees[0])
            if self._has_known_total(batch, depth):
                subtrees[0][..., 0, 0] = 0
        return subtrees

    def _has_known_total(self, batch: list[int], depth: int) -> bool:
        return not batch[0] and self.universe.total_depth is not None and depth <= self.universe.total_depth

    def _inverse(self, batch: list[int], covariances: Floats, depth: int) -> Floats:
        """Invert the children's summed covariances. A known total has no variance, and so gets a placeholder."""
        if self._has_known_total(batch, depth):
            covariances = covariances.copy()
            covariances[..., 0, 0] = 1
        return np.linalg.inv(covariances).astype(float, copy=False)
