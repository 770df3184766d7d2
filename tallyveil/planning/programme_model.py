"""The errors of a programme's unbiased estimates: the covariances of `estimate.pool.marginals`, without any data."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tallyveil.estimate.pool.components import Decomposition, decomposition_of
from tallyveil.estimate.pool.marginals import WIDEST_RANGE, precision_of, with_total_known
from tallyveil.planning.model import Model, final_covariances, summed
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.tables import Table


def batches_of(decomposition: Decomposition) -> list[list[int]]:
    """The components that have the same ranks, and so can be stacked. The first, which has the total, is alone."""
    batches = defaultdict(list)
    for number, component in enumerate(decomposition.components):
        batches[number > 0, component.ranks].append(number)
    return list(batches.values())


class ProgrammeModel(Model):
    """`measure = "tables"`. The budget must measure each marginal at its lowest level, as the universe's own does."""

    @cached_property
    def _decomposition(self) -> Decomposition:
        assert self.universe.programme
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
        """For each depth that measures the components, each class's covariance from its own subtree.

        An only child's precision may be singular. It goes to the parent as it is, and its covariance is a placeholder.
        """
        components, subtrees = [self._decomposition.components[number] for number in batch], list[Floats]()
        below = np.zeros(0)
        for depth in reversed(np.flatnonzero(components[0].ranks).tolist()):
            lengths, chains = np.unique(self._chains[depth], return_inverse=True)
            precision = np.stack([precision_of(c, depth, weights[depth, lengths]) for c in components], axis=1)[chains]
            if subtrees:
                children, rank = self.outline.children[depth], below.shape[-1]
                added, only = self._inverse(batch, summed(children, subtrees[0]), depth + 1), children.sum(axis=1) == 1
                added[only] = summed(children[np.flatnonzero(only)], below)
                precision[..., :rank, :rank] += added
            if self._has_known_total(batch, depth):
                with_total_known(precision[:, 0])
            measured = (self._chains[depth] > 0)[:, None, None, None]
            below, covariances = precision, np.linalg.inv(np.where(measured, precision, np.eye(precision.shape[-1])))
            if self._has_known_total(batch, depth):
                covariances[..., 0, 0] = 0
            subtrees.insert(0, covariances)
        return subtrees

    def _has_known_total(self, batch: list[int], depth: int) -> bool:
        return not batch[0] and self.universe.total_depth is not None and depth <= self.universe.total_depth

    def _inverse(self, batch: list[int], covariances: Floats, depth: int) -> Floats:
        """A known total has no variance, and so gets a placeholder."""
        if self._has_known_total(batch, depth):
            covariances = covariances.copy()
            covariances[..., 0, 0] = 1
        return np.linalg.inv(covariances).astype(float, copy=False)
