"""The errors that a budget gives the unbiased estimates: the covariances of `estimate.pool`, without any data.

Least squares is linear, so its covariances depend only on the spine and the noise variances. An engine's model runs
pooling's upward pass on the classes of areas, and `final_covariances` is the downward pass. Counts with the standard
errors s_i then lie within d of the truth with the mean probability 1 - erfc(d / (s_i sqrt 2)), which is solved for d.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy  # which loads `optimize` on first use
from scipy.special import erfc

from tallyveil.estimate.pool.passes import LEAST_VARIANCE, summed
from tallyveil.forecast.outline import AreaSample, Outline
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.budget import Budget
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# The step of a finite difference. A smaller one has less bias, and loses more digits.
NUDGE = 0.01


@dataclass(frozen=True, eq=False)
class ErrorDistribution:
    """The errors of a table's counts in one grouping, leaving out those that are known exactly.

    Each variance stands for `weights` counts. It is infinite where the measurements do not determine the count.
    """

    mechanism: Mechanism
    variances: Floats
    weights: Floats

    @property
    def exact(self) -> bool:
        return not len(self.variances)

    @property
    def standard_error(self) -> float:
        """The root of the mean squared error."""
        return 0.0 if self.exact else math.sqrt(np.average(self.variances, weights=self.weights))

    def within(self, confidence: float) -> float:
        """The distance from the truth within which this share of the counts is expected to fall."""
        if self.exact or not self.variances.any():
            return 0.0
        if not math.isfinite(self.standard_error):
            return math.inf
        variances, which = np.unique(self.variances, return_inverse=True)
        errors = np.sqrt(np.maximum(variances, 1e-12 * variances[-1]))
        weights = np.bincount(which, self.weights) / self.weights.sum()

        def excess(log_distance: float) -> float:
            return float(self._beyond(math.exp(log_distance) / errors) @ weights) - (1 - confidence)

        bounds = math.log(errors[0] / 10), math.log(errors[-1] * 20)
        return math.exp(scipy.optimize.brentq(excess, *bounds, xtol=1e-11))

    def _beyond(self, standard_errors: Floats) -> Floats:
        """The probability that an error exceeds so many standard errors.

        A sum of Laplace noises lies between one Laplace and a normal, so it gets the heavier of their tails.
        """
        normal: Floats = erfc(standard_errors / math.sqrt(2))
        if self.mechanism is Mechanism.GAUSSIAN:
            return normal
        return np.maximum(normal, np.exp(-math.sqrt(2) * standard_errors))


@dataclass(frozen=True, eq=False)
class ErrorModel(ABC):
    """Forecasts `subjects`, each a table of the universe in a grouping, for any budget on the universe's queries.

    A grouping is a level or a kind of area, and a class a set of alike areas. `noise[depth, chain, query]` is a
    variance in an area that spends the budgets of `chain` levels: its own and its only children's.
    """

    specification: Specification
    outline: Outline
    universe: Universe
    subjects: Sequence[tuple[Table, str]]
    _first: list[tuple[Floats, list[Floats]]] = field(default_factory=list)

    def distributions(self, budget: Budget | None, discrete: bool = True) -> list[ErrorDistribution]:
        """The error distribution of each subject. Without `discrete`, noise has the variance that pooling assumes."""
        mechanism = self.specification.mechanism
        if budget is None:
            return [ErrorDistribution(mechanism, np.zeros(0), np.zeros(0)) for _ in self.subjects]
        stated = self._noise(budget)
        assumed = np.maximum(stated, LEAST_VARIANCE)
        coarsest = self._coarsest(assumed)
        found = [coarsest * variance for variance in self._scaled(assumed / coarsest)]
        if discrete and (ratio := self._true_to_assumed(stated)).min() < 0.99:
            # Pooling's weights are optimal for the assumed variances, so to first order they stay as they are when
            # those change. The error under the true variances therefore lies along the tangent.
            nudged = [coarsest * variance for variance in self._scaled(assumed / coarsest * (1 + NUDGE * (ratio - 1)))]
            found = [
                np.maximum(variance + (near - variance) / NUDGE, 0)
                for variance, near in zip(found, nudged, strict=True)
            ]
        distributions = []
        for (table, grouping), variances, noisy in zip(self.subjects, found, self._noisy, strict=True):
            sample = self.outline.sample(grouping)
            variances = np.where(variances > coarsest * self._ceiling(table, sample), np.inf, variances)
            repeats = self._lines(table)[1]
            distributions.append(
                ErrorDistribution(mechanism, variances[noisy], np.outer(sample.weights, repeats)[noisy])
            )
        return distributions

    @property
    @abstractmethod
    def _queries(self) -> list[str]:
        """The names of the queries that a budget may measure."""

    @staticmethod
    @abstractmethod
    def covariance_size(universe: Universe) -> int:
        """How many numbers one area's covariances hold."""

    @abstractmethod
    def _variances(self, noise: Floats) -> list[Floats]:
        """For each subject, sampled areas by its `_lines`. The unit is the variance of the coarsest measurement."""

    def _coarsest(self, noise: Floats) -> float:
        return float(noise[np.isfinite(noise)].max())

    def _ceiling(self, table: Table, sample: AreaSample) -> Floats | float:
        """The variance above which a count is taken as not measured, in units of the coarsest measurement's."""
        return np.inf

    def _lines(self, table: Table) -> tuple[Ints, Ints]:
        """The table's lines that must be computed, and how many lines each stands for."""
        return np.arange(len(table.lines)), np.ones(len(table.lines), np.int64)

    @cached_property
    def _possible(self) -> dict[Table, Ints]:
        """For each table, residence types by lines: how many of a line's cells a record of the type can count in."""
        open_to = self.universe.cells.open_to.T.toarray().astype(np.int64)
        return {table: open_to @ table.matrix for table in {table for table, _ in self.subjects}}

    @cached_property
    def _noisy(self) -> list[Bools]:
        """For each subject, sampled areas by lines: the counts that no invariant or rule settles.

        `counted` is residence types by lines, and `whole` each type's possible cells. A line that has none of an area's
        cells is zero, and one that has all is its total.
        """
        universe, masks = self.universe, []
        for table, grouping in self.subjects:
            sample, whole = self.outline.sample(grouping), universe.cells.open_to[table.marginal.span].sum(axis=0)
            present, counted = self._present(sample.types), self._possible[table][:, self._lines(table)[0]]
            if universe.counts_by_type_are_invariant:
                masks.append(present @ ((counted > 0) & (counted < whole[:, None])))
                continue
            fixed = sample.depths <= (-1 if universe.invariant_depth is None else universe.invariant_depth)
            masks.append((present @ (counted > 0)) & (~fixed[:, None] | (present @ (counted < whole[:, None]))))
        return masks

    def _present(self, types: Ints) -> Bools:
        """Which of the universe's types each area has. Households have one: with a unit file, that of their units."""
        linkage = self.specification.linkage
        first = (linkage.unit_type or 0) if linkage and self.universe.kind.made_of_persons else 0
        return (types[:, None] >> (first + np.arange(self.universe.types)) & 1).astype(bool)

    def _noise(self, budget: Budget) -> Floats:
        """Noise variances, as depths by lengths of a chain of only children by `_queries`. Infinite if not measured."""
        names = self._queries
        depths = len(budget.level_shares)
        variances = np.full((depths, depths + 1, len(names)), np.inf)
        for depth, chains in enumerate(self._chains):
            for chain in {1, *chains.tolist()} - {0}:
                for query, amount in budget.spending(depth, chain):
                    noise = self.specification.noise(self.universe, query, amount)
                    variances[depth, chain, names.index(query.name)] = noise.variance
        return variances

    def _true_to_assumed(self, stated: Floats) -> Floats:
        """The ratio of each noise's true variance to the one that pooling assumes.

        A discrete Gaussian's variance falls well short of its sigma^2 once that is below about 0.4.
        """
        ratio, small = np.ones_like(stated), stated < 1
        true = stated[small]
        if self.specification.mechanism is Mechanism.GAUSSIAN:
            values = np.arange(-8, 9)
            chances = np.exp(-(values**2) / (2 * true[:, None]))
            true = chances @ values**2 / chances.sum(axis=1)
        ratio[small] = true / np.maximum(stated[small], LEAST_VARIANCE)
        return ratio

    @cached_property
    def _chains(self) -> list[Ints]:
        levels = zip(self.outline.spine.chains, self.outline.classes, strict=True)
        return [chains[classes.typical] for chains, classes in levels]

    def _scaled(self, noise: Floats) -> list[Floats]:
        """The `_variances`, of which the first are used again for any amount of Gaussian budget in the same shares."""
        if not self._first:
            self._first.append((noise, self._variances(noise)))
        first, variances = self._first[0]
        return variances if np.allclose(noise, first, rtol=1e-12, atol=0) else self._variances(noise)


def final_covariances(
    sample: AreaSample, subtrees: Sequence[Floats], inverse: Callable[[Floats, int], Floats]
) -> Floats:
    """Each sampled area's covariance given every measurement: pooling's `given_parent`, for any set of subtrees.

    Given the cells x of an area of the spine, the part of a sampled area that lies in it is A x plus independent
    noise. A child has A = I if it is inside and A = 0 if it is outside. With V for a child's covariance from its
    subtree, the parent has A = (sum of A_c V_c) (sum of V_c)^-1, and adds the noise sum of (A_c - A) V_c (A_c - A)'.

    Higher levels may have more coordinates. The result has those of the last of `subtrees`, which are the first ones.

    `subtrees[depth]` is (classes, components, rank, rank), and the result the same by sampled areas. `inverse` inverts
    sums of the covariances at a depth. `gain` is A, for each overlap of the level below.
    """
    root, rank = subtrees[0][0], subtrees[-1].shape[-1]
    final = np.zeros((len(sample.weights), len(root), rank, rank))
    final[sample.depths == 0] = root[:, :rank, :rank]
    gain, spine_class = final[:0], sample.depths[:0]
    for level in sample.overlaps:
        below = subtrees[level.depth + 1]
        gain = widened(gain, below.shape[-1])
        inside, partial = summed(level.inside, below), below[spine_class]
        toward = inside[..., :rank, :] + summed(level.gather, gain @ partial)
        parent_gain = toward @ inverse(summed(level.children, below), level.depth + 1)[level.family]
        noise = _sandwich(parent_gain, summed(level.outside, below))
        noise += summed(level.gather, _sandwich(gain - parent_gain[level.above], partial))
        if level.inside.nnz:
            noise += _sandwich(np.eye(rank, below.shape[-1]) - parent_gain, inside)
        if level.depth == 0:
            noise += _sandwich(widened(parent_gain, root.shape[-1]), root)
        final += summed(level.by_area, noise)
        gain, spine_class = parent_gain, level.spine_class
    return final


def widened(rows: Floats, columns: int) -> Floats:
    """The array with zeros added along its last axis, up to so many columns."""
    missing = columns - rows.shape[-1]
    return np.concatenate([rows, np.zeros((*rows.shape[:-1], missing))], axis=-1) if missing else rows


def _sandwich(outer: Floats, inner: Floats) -> Floats:
    product: Floats = outer @ inner @ np.ascontiguousarray(outer.swapaxes(-1, -2))
    return product
