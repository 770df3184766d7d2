"""Every table's expected errors under one budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from tallyveil.planning.model import Model
from tallyveil.planning.outline import Outline
from tallyveil.planning.targets import CONFIDENCE
from tallyveil.privacy.accounting import Guarantee, guarantee_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table


@dataclass(frozen=True)
class Accuracy:
    """Of a table in a grouping. 95% of its counts lie `within` the truth. Both are infinite if it is not measured."""

    standard_error: float
    within: float
    exact: bool


@dataclass(frozen=True, eq=False)
class Forecast:
    """Under `factor` times a specification's budget. `accuracy` is keyed by the table's name and the grouping."""

    factor: Fraction
    guarantee: Guarantee
    accuracy: dict[tuple[str, str], Accuracy]


def amount_of(specification: Specification) -> Fraction:
    """Rho for Gaussian noise, and epsilon for Laplace noise."""
    return sum((universe.budget.amount for universe in specification.universes if universe.budget), Fraction(0))


def forecasts(
    specification: Specification,
    outline: Outline,
    tables: Sequence[Table],
    groupings: Sequence[str],
    factors: Sequence[Fraction] = (Fraction(1),),
) -> list[Forecast]:
    mechanism, amount, delta = specification.mechanism, amount_of(specification), specification.document.budget.delta
    found = [Forecast(factor, guarantee_of(mechanism, factor * amount, delta), {}) for factor in factors]
    for universe in specification.universes:
        subjects = [(table, name) for table in tables if table.universe == universe.name for name in groupings]
        model, budget = Model(outline, universe, mechanism, subjects), universe.budget
        for forecast in found if subjects else ():
            spreads = model.spreads(budget and replace(budget, amount=forecast.factor * budget.amount))
            for (table, name), spread in zip(subjects, spreads, strict=True):
                accuracy = Accuracy(spread.standard_error, spread.within(CONFIDENCE), spread.exact)
                forecast.accuracy[table.name, name] = accuracy
    return found
