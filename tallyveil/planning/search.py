"""The smallest budget of one universe that meets some targets, and its shares.

    minimise  the sum of the amounts of all queries at all levels,    subject to  excess_t <= 1 for each target t

A target's excess is the distance that its counts keep, over the distance that it allows. Under Gaussian noise that is
squared, so that it always falls as 1 / amount. The shares are found on a simpler model. The amount is then settled on
the full one by Brent's method, so the targets are met however good the shares are.

Sources: Brent (1973) for the amount, and Kraft (1988) for SLSQP.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq, minimize

from tallyveil.engines.forecasts import model_of
from tallyveil.estimate.evidence import marginals_of
from tallyveil.estimate.pool.covariance import basis_of
from tallyveil.forecast.model import ErrorModel
from tallyveil.forecast.outline import SMALL_OUTLINE, Outline
from tallyveil.planning.shares import ShareSearch, decimals
from tallyveil.planning.targets import Target, coarsest_query
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Bools, Floats
from tallyveil.spec.budget import SMALLEST_BUDGET, Budget, Query, resolve_query
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# Under Laplace noise, so many budgets are drawn as starts and so many refined. More take longer, and miss fewer optima.
DRAWN, REFINED = 150, 4
# A query under this part of its level is dropped. A larger part gives shorter proposals, and slightly dearer ones.
LEAST_SHARE = 0.002
# The mean of this power stands in for the worst of several targets. A higher power is truer, and less smooth.
WORST = 60


@dataclass(frozen=True, eq=False)
class BudgetSearch(ABC):
    """The search for one universe. A `reserve` of the budget is kept for other counts, so that all stay measured."""

    specification: Specification
    universe: Universe
    present: Budget
    outline: Outline
    targets: Sequence[Target]
    reserve: float

    def with_present_shares(self) -> Budget | None:
        """The smallest budget in the present shares that meets the targets. None if they leave a target unmeasured."""
        return self._least_amount(self.present)

    @abstractmethod
    def with_best_shares(self) -> Budget | None: ...

    @property
    def _gaussian(self) -> bool:
        return self.specification.mechanism is Mechanism.GAUSSIAN

    def _model(self, outline: Outline, budget: Budget) -> ErrorModel:
        subjects = [(target.table, target.grouping) for target in self.targets]
        return model_of(self.specification, outline, replace(self.universe, budget=budget), subjects)

    def _excess(self, model: ErrorModel, budget: Budget, discrete: bool = True) -> Floats:
        """For each target, about how many times this budget it needs."""
        distributions = zip(self.targets, model.distributions(budget, discrete), strict=True)
        ratios = np.array([errors.within(target.confidence) / target.distance for target, errors in distributions])
        excess: Floats = np.maximum(ratios, 1e-9) ** (2 if self._gaussian else 1)
        return excess

    def _least_amount(self, budget: Budget) -> Budget | None:
        """These shares with the least amount, to three digits, that meets every target."""
        model = self._model(self.outline, budget)
        least = _least_factor(lambda amount: self._excess(model, replace(budget, amount=Fraction(amount))).max())
        if math.isinf(least):
            return None
        amount = Fraction(Context(prec=3, rounding=ROUND_CEILING).create_decimal_from_float(least))
        return replace(budget, amount=max(amount, SMALLEST_BUDGET))


class ProgrammeSearch(BudgetSearch):
    """Finds a programme's shares by `shares.py`. The reserve goes evenly to each query at its lowest level."""

    def with_best_shares(self) -> Budget | None:
        """The least budget in the best shares found. With several targets, it reweighs them and searches once more."""
        subjects = [(target.table, target.grouping) for target in self.targets]
        sharing = ShareSearch(self.specification, self.universe, self.outline.spine, subjects, self.reserve)
        model, found = self._model(self.outline, self.present), []
        budget = self._least_amount(self.present) or self.present
        for _ in range(2 if len(subjects) > 1 else 1):
            # Each target's goal is the simpler model's error at the point where the full one would just meet it.
            shortfall = self._excess(model, budget) ** (0.5 if self._gaussian else 1)
            shares = sharing.best(shortfall / sharing.errors(budget), WORST)
            budget = self._least_amount(shares) or shares
            found.append(budget)
        return min(found, key=lambda budget: budget.amount)


class CubeSearch(BudgetSearch):
    """Finds a cube's shares by SLSQP on a small outline. The reserve goes to the cells, evenly over the levels.

    `amounts` is a flat array of budgets, one for each pair of a level and a query in `_open`.
    """

    def with_best_shares(self) -> Budget | None:
        """Optimise the shares on a small outline, which is a sample of the spine's areas, and then find the amount.

        With several targets they are optimised again, with each excess scaled to what it is on the full outline.
        """
        small = self._model(Outline(self.outline.spine, SMALL_OUTLINE), self._budget(np.ones(self._open.sum())))
        even = np.ones(len(self.targets))
        amounts = min((self._optimise(small, start, even) for start in self._starts(small)), key=np.sum)
        if len(self.targets) > 1:
            # The small outline errs differently on each target, which upsets their balance.
            budget = self._budget(amounts)
            full = self._excess(self._model(self.outline, budget), budget)
            amounts = self._optimise(small, amounts, full / self._excess(small, budget, discrete=False))
        return self._least_amount(self._rounded(self._budget(amounts)))

    @cached_property
    def _target_queries(self) -> list[Query]:
        return [self._pooled(coarsest_query(self.universe, [target.table])) for target in self.targets]

    @cached_property
    def _queries(self) -> list[Query]:
        """The query that gets the reserve, then the total and each target's own marginal.

        The reserve goes to `detailed` if the present budget measures it at any level. Otherwise it goes to a small
        marginal from which every table and target can be summed.
        """
        universe = self.universe
        cells, total = (resolve_query("queries", name, universe.domain) for name in ("detailed", "total"))
        if all(query != cells for shares in self.present.query_shares for query, _ in shares):
            tables = [table for table in self.specification.tables if table.universe == universe.name]
            cells = self._pooled(coarsest_query(universe, [*tables, *(target.table for target in self.targets)]))
        return list(dict.fromkeys([cells, total, *self._target_queries]))

    def _pooled(self, query: Query) -> Query:
        """The query, or its attributes in full if pooling would have to leave out its recodes."""
        domain, levels = self.universe.domain, len(self.present.level_shares)
        budget = replace(self.present, query_shares=(((query, Fraction(1)),),) * levels)
        trial = replace(self.universe, budget=budget)
        if not marginals_of(trial).queries or basis_of(trial).pooled.all():
            return query
        return resolve_query("queries", "*".join(domain.axes[name].attribute for name in query.axes), domain)

    @cached_property
    def _open(self) -> Bools:
        """A mask of levels by queries: those that may get budget, which is all but the invariant totals."""
        chosen = np.ones((len(self.present.level_shares), len(self._queries)), bool)
        if self.universe.invariant_depth is not None:
            chosen[: self.universe.invariant_depth + 1, 1:] = [query.name != "total" for query in self._queries[1:]]
        return chosen

    def _starts(self, model: ErrorModel) -> list[Floats]:
        """Starting points for the optimiser: each target's marginal at its level, and for Laplace noise uneven budgets.

        Laplace precision grows with the square of the budget, which favours concentrating it and so makes local optima.
        """
        names = self.specification.hierarchy.names
        table = np.full(self._open.shape, 0.05)
        for target, query in zip(self.targets, self._target_queries, strict=True):
            table[names.index(target.grouping) if target.grouping in names else -2, self._queries.index(query)] = 1
        direct = table[self._open] / table[self._open].sum()
        if self._gaussian:
            return [direct]

        def excess(amounts: Floats) -> float:
            return float(self._excess(model, self._budget(amounts), discrete=False).max())

        scale, size = _least_factor(lambda factor: excess(factor * direct)), len(direct)
        lumps = np.vstack([np.eye(size), np.random.default_rng(0).dirichlet(np.full(size, 1.5 / size), DRAWN)])
        return [direct, *sorted(scale * (lumps + 0.01 * direct), key=excess)[:REFINED]]

    def _budget(self, amounts: Floats) -> Budget:
        """The budget that spends `amounts` on the open levels and queries, and the reserve on top."""
        table = np.zeros(self._open.shape)
        table[self._open] = np.maximum(amounts, 0)
        table[:, 0] += table.sum() * self.reserve / (1 - self.reserve) / len(table)
        shares = [
            tuple(
                (query, Fraction(share / row.sum())) for query, share in zip(self._queries, row, strict=True) if share
            )
            for row in table
        ]
        return Budget(Fraction(table.sum()), tuple(map(Fraction, table.sum(axis=1) / table.sum())), tuple(shares))

    def _optimise(self, model: ErrorModel, start: Floats, correction: Floats) -> Floats:
        """The least amounts found from `start` that just meet the targets, with each excess times its `correction`.

        Precision, 1 / excess, is nearly linear in them, so few steps do.
        """

        def excess(amounts: Floats) -> Floats:
            return correction * self._excess(model, self._budget(amounts), discrete=False)

        start = start * _least_factor(lambda factor: excess(factor * start).max())
        scale = start.sum()
        result = minimize(
            np.sum,
            start / scale,
            jac=np.ones_like,
            method="SLSQP",
            bounds=[(0, 2)] * len(start),
            # tanh flattens the targets that are met with room to spare.
            constraints={"type": "ineq", "fun": lambda x: np.tanh(1 / excess(scale * x + 1e-12 * start) - 1)},
            options={"eps": 1e-5, "ftol": 1e-4, "maxiter": 40},
        )
        found: Floats = scale * result.x
        if found.sum() > 0:
            found = found * _least_factor(lambda factor: excess(factor * found).max())
        return found if 0 < found.sum() < scale else start

    def _rounded(self, budget: Budget) -> Budget:
        by_level = []
        for shares in budget.query_shares:
            kept = {query: share for query, share in shares if share >= LEAST_SHARE or query == self._queries[0]}
            by_level.append(tuple(zip(kept, decimals(list(kept.values())), strict=True)))
        return Budget(budget.amount, decimals(budget.level_shares), tuple(by_level))


SEARCHES: dict[str, type[CubeSearch | ProgrammeSearch]] = {"cells": CubeSearch, "tables": ProgrammeSearch}


def _least_factor(excess: Callable[[float], float]) -> float:
    """Where `excess`, which falls about as 1 / factor, has just come down to 1. Infinite if it never does."""
    shortfall = cache(lambda log_factor: math.log(excess(math.exp(log_factor))))
    if math.isinf(low := shortfall(0.0)):
        return math.inf
    high, step = low, 0.002
    while shortfall(low) <= 0:
        low, high, step = low - step, low, 4 * step
    while shortfall(high) > 0:
        low, high, step = high, high + step, 4 * step
    return math.exp(brentq(shortfall, low, high, xtol=1e-5) + 2e-5)
