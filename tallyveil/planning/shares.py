"""The shares of a programme's budget that give the least error, over hundreds of queries and levels.

They are found on an even tree, which has the spine's n_d areas at each depth d, in families of equal size. There the
differences among siblings at each depth k are independent, with the precision Q_k = sum of P_d / n_d over d >= k, where
P_d is that of one area's own measurements. An area at depth d has the covariance sum of (n_k - n_(k-1)) / n_d^2 Q_k^-1
over k <= d. So every error, and the gradient of their mean, takes one inverse for each level and component.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.optimize import minimize

from tallyveil.estimate.pool.components import Decomposition, decomposition_of, variance_terms_of
from tallyveil.estimate.pool.marginals import with_total_known
from tallyveil.forecast.model import widened
from tallyveil.forecast.programme import batches_of
from tallyveil.forecast.spine import Spine
from tallyveil.planning.targets import is_known
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.budget import Budget, Query
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# Shares are written as decimals with so many PARTS, and one under FAINT times an even share is dropped. Fewer parts, or
# a higher threshold, give a shorter proposal that is further from the optimum.
PARTS, FAINT = 100_000, 0.02


@dataclass(frozen=True, eq=False)
class OwnedRows:
    """Components by rows by coordinates. Each row belongs to one of `count` marginals or tables, its `owner`."""

    values: Floats
    owner: Ints
    count: int

    @staticmethod
    def stacked(parts: Sequence[Sequence[tuple[Floats, Ints]]], rank: int, count: int) -> "OwnedRows":
        """Stack each component's blocks of rows with their owners. Rows of zeros fill up the shorter ones."""
        longest = max(sum(len(rows) for rows, _ in blocks) for blocks in parts)
        values, owner = np.zeros((len(parts), longest, rank)), np.zeros((len(parts), longest), np.int64)
        for at, blocks in enumerate(parts):
            if blocks:
                joined = np.vstack([widened(rows, rank) for rows, _ in blocks])
                values[at, : len(joined)], owner[at, : len(joined)] = joined, np.hstack([of for _, of in blocks])
        return OwnedRows(values, owner, count)

    def gram(self, weights: Floats, rank: int) -> Floats:
        """For each component, the sum of w r r' over its rows r, with their owners' weights."""
        rows = self.values[..., :rank]
        gram: Floats = (rows * weights[self.owner, None]).swapaxes(1, 2) @ rows
        return gram

    def along(self, matrices: Floats) -> Floats:
        """For each owner, the sum of r' M r over its rows r."""
        rows = self.values[..., : matrices.shape[-1]]
        sums = np.einsum("crk,crk->cr", rows @ matrices, rows)
        return np.bincount(self.owner.ravel(), sums.ravel(), self.count).astype(float)


@dataclass(frozen=True, eq=False)
class ShareSearch:
    """Divides a budget among a programme's queries by L-BFGS, each at its lowest level and those above.

    `reserve` goes evenly to each query at its lowest level. So every marginal stays measured, and the search for
    records keeps a target for every table.

    A subject is a table and a level or kind of area. An array of `shares` is levels by queries, in parts of the budget.
    """

    specification: Specification
    universe: Universe
    spine: Spine
    subjects: Sequence[tuple[Table, str]]
    reserve: float

    def best(self, weights: Floats, power: int) -> Budget:
        """The shares with the least mean of this power of the subjects' weighted `errors`."""

        def loss(roots: Floats) -> tuple[float, Floats]:
            """The logarithm of a power mean. The free shares are in proportion to the squares of `roots`."""
            variances, backward = self._variances(self._shares(roots**2))
            ratios = weights * np.sqrt(variances)
            parts = (ratios / ratios.max()) ** power
            slopes = backward(parts / parts.sum() / (2 * variances))
            slopes, norm = slopes[self._open] * (1 - self.reserve), roots @ roots
            value = np.log(ratios.max()) + np.log(parts.sum()) / power
            return float(value), 2 * roots / norm * (slopes - slopes @ roots**2 / norm)

        # Laplace precision grows with the square of a share, which favours few levels and so makes local optima.
        starts = [np.ones(self._open.sum()), np.where(self._lowest, 1, 0.2)[self._open]][: self._power]
        options = {"maxiter": 200, "ftol": 1e-6, "gtol": 0}
        found = [minimize(loss, x / np.linalg.norm(x), jac=True, method="L-BFGS-B", options=options) for x in starts]
        free = min(found, key=lambda result: result.fun).x ** 2
        return self._budget(self._shares(np.where(free < FAINT * free.mean(), 0, free)))

    def errors(self, budget: Budget) -> Floats:
        """Each subject's standard error on the even tree, up to a factor that is the same for all."""
        shares = np.zeros(self._open.shape)
        for depth, row in enumerate(shares):
            for query, amount in budget.spending(depth, 1):
                row[self._queries.index(query)] = amount / budget.amount
        return np.sqrt(self._variances(shares)[0])

    @cached_property
    def _decomposition(self) -> Decomposition:
        return decomposition_of(self.universe.programme)

    @cached_property
    def _queries(self) -> list[Query]:
        return [Query(m.name, m.names) for m in self._decomposition.programme.measured(0)]

    @property
    def _power(self) -> int:
        """Precision grows as this power of a query's budget."""
        return 1 if self.specification.mechanism is Mechanism.GAUSSIAN else 2

    @cached_property
    def _yields(self) -> Floats:
        """Each query's precision for one budget, as far as its sensitivity decides it."""
        each = [self.specification.sensitivity(self.universe, query) for query in self._queries]
        return np.array([2 / one.squared if self._power == 1 else 4 / one.l1**2 for one in each])

    @cached_property
    def _areas(self) -> Floats:
        return np.array(
            [len(parents) for parents in self.spine.parents[: self._decomposition.programme.depth + 1]], float
        )

    @cached_property
    def _open(self) -> Bools:
        """A mask of levels by queries: those that may get budget."""
        marginals, depths = self._decomposition.programme.measured(0), range(len(self._areas))
        unknown = [[d <= m.depth and not is_known(self.universe, m.axes, d) for m in marginals] for d in depths]
        chosen: Bools = np.array(unknown) | self._lowest
        return chosen

    @cached_property
    def _lowest(self) -> Bools:
        programme = self._decomposition.programme
        lowest: Bools = np.arange(len(self._areas))[:, None] == [marginal.depth for marginal in programme.measured(0)]
        lowest[:, 0] &= not is_known(self.universe, (), programme.depth)
        return lowest

    def _shares(self, free: Floats) -> Floats:
        """Levels by queries: the reserve, and the rest of the budget in proportion to `free`."""
        shares: Floats = self._lowest * self.reserve / self._lowest.sum()
        shares[self._open] += (1 - self.reserve) * free / free.sum()
        return shares

    def _budget(self, shares: Floats) -> Budget:
        """The universe's budget in these shares, rounded to decimals. Its amount stays as it is."""
        assert self.universe.budget
        depths = range(len(self.spine.parents))
        given = {depth: row for depth, row in enumerate(shares) if row.any()}
        levels = dict(zip(given, decimals([Fraction(row.sum()) for row in given.values()]), strict=True))
        queries = {
            depth: tuple(zip(compress(self._queries, row), decimals(list(map(Fraction, row[row > 0]))), strict=True))
            for depth, row in given.items()
        }
        return replace(
            self.universe.budget,
            level_shares=tuple(levels.get(depth, Fraction(0)) for depth in depths),
            query_shares=tuple(queries.get(depth, ()) for depth in depths),
        )

    @cached_property
    def _tables(self) -> list[Table]:
        return list(dict.fromkeys(table for table, _ in self.subjects))

    @cached_property
    def _batches(self) -> list[tuple[tuple[int, ...], OwnedRows, OwnedRows]]:
        """For each batch of components: its ranks, the loadings, and rows that give each table's mean variance."""
        decomposition, batches = self._decomposition, []
        lines: list[list[tuple[Floats, Ints]]] = [[] for _ in decomposition.components]
        for number, table in enumerate(self._tables):
            for term in variance_terms_of(decomposition, table):
                rows = term.directions * np.sqrt(term.scale.sum(axis=1) / len(table.lines))[:, None]
                lines[term.component].append((rows, np.full(len(rows), number)))
        for batch in batches_of(decomposition):
            components = [decomposition.components[number] for number in batch]
            ranks, loadings = components[0].ranks, [[(c.loading, c.marginal_of_row)] for c in components]
            tables = OwnedRows.stacked([lines[number] for number in batch], ranks[0], len(self._tables))
            batches.append((ranks, OwnedRows.stacked(loadings, ranks[0], len(self._queries)), tables))
        return batches

    @cached_property
    def _mixes(self) -> tuple[Ints, Floats]:
        """Each subject's table, and subjects by depths: the coefficient of Q_k^-1 in its areas' mean covariance."""
        mixes = {grouping: self._mix(grouping) for grouping in {grouping for _, grouping in self.subjects}}
        tables = np.array([self._tables.index(table) for table, _ in self.subjects])
        return tables, np.array([mixes[grouping] for _, grouping in self.subjects])

    def _mix(self, grouping: str) -> Floats:
        """For each depth k, the coefficient of Q_k^-1 in the mean covariance of the grouping's areas.

        A level's follow from the module's formula. For a kind of area, c_0 + ... + c_k is the mean over its areas of
        sum_a f_a^2 / n_k, where f_a is the fraction that it holds of the leaves of area a at depth k. The running
        maximum keeps each c_k at or above 0 on an uneven tree.
        """
        names, areas, spine = self.specification.hierarchy.names, self._areas, self.spine
        if grouping in names:
            depth = names.index(grouping)
            mix: Floats = np.diff(np.minimum(areas, areas[depth]), prepend=0) / float(areas[depth]) ** 2
            return mix
        within = np.flatnonzero(spine.groupings[grouping] >= 0)
        area, squares = spine.groupings[grouping][within], []
        for leaves in spine.leaves_under:
            pairs, held = np.unique(
                area * len(leaves) + np.repeat(np.arange(len(leaves)), leaves)[within], return_counts=True
            )
            squares.append(((held / leaves[pairs % len(leaves)]) ** 2).sum() / (area.max() + 1) / len(leaves))
        return np.diff(np.maximum.accumulate(squares), prepend=0)

    def _variances(self, shares: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Each subject's mean variance, and the function from a loss's slopes in those to its slopes in the shares.

        `weights[k]` has each query's weight in Q_k, and `by_depth[table, k]` the table's mean variance under Q_k^-1.
        The slopes follow from d(Q^-1) = -Q^-1 dQ Q^-1.
        """
        (table, mixes), exact, worth = self._mixes, self.universe.total_depth, self._yields / self._areas[:, None]
        weights = np.cumsum((shares**self._power * worth)[::-1], axis=0)[::-1]
        by_depth, inverses = np.zeros((len(self._tables), len(weights))), []
        for number, (ranks, loadings, tables) in enumerate(self._batches):
            for depth in np.flatnonzero(ranks).tolist():
                precision = loadings.gram(weights[depth], ranks[depth])
                if known := not number and exact is not None and depth <= exact:
                    with_total_known(precision)
                covariance = np.linalg.inv(precision).astype(float, copy=False)
                covariance[:, 0, 0] *= not known
                by_depth[:, depth] += tables.along(covariance)
                inverses.append((depth, loadings, tables, covariance))

        def backward(slopes: Floats) -> Floats:
            of_tables, of_weights = np.zeros_like(by_depth), np.zeros_like(weights)
            np.add.at(of_tables, table, slopes[:, None] * mixes)
            for depth, loadings, tables, covariance in inverses:
                wanted = tables.gram(of_tables[:, depth], covariance.shape[-1])
                of_weights[depth] -= loadings.along(covariance @ wanted @ covariance)
            return np.cumsum(of_weights, axis=0) * worth * self._power * shares ** (self._power - 1)

        return np.maximum((by_depth[table] * mixes).sum(axis=1), 1e-12), backward


def decimals(shares: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """Positive decimals in nearly these proportions that add to exactly 1."""
    whole = sum(shares)
    parts = [max(round(PARTS * share / whole), 1) for share in shares]
    parts[parts.index(max(parts))] += PARTS - sum(parts)
    return tuple(Fraction(part, PARTS) for part in parts)
