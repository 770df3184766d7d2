"""Every table's expected errors under one budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from tallyveil.planning.cube_model import CubeModel
from tallyveil.planning.model import Model
from tallyveil.planning.outline import Outline
from tallyveil.planning.programme_model import ProgrammeModel
from tallyveil.planning.subjects import is_held, subjects_of
from tallyveil.planning.targets import CONFIDENCE
from tallyveil.privacy.accounting import Guarantee, guarantee_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Accuracy:
    """Of a table in a grouping. 95% of its counts lie `within` the truth. Both are infinite if it is not measured.

    Counts that are `held` stay as an earlier release published them, and are not predicted.
    """

    standard_error: float
    within: float
    exact: bool
    held: bool = False

    @property
    def is_noisy(self) -> bool:
        return not (self.exact or self.held)


@dataclass(frozen=True, eq=False)
class Forecast:
    """Under `factor` times a specification's budget. `accuracy` is keyed by the table's name and the grouping."""

    factor: Fraction
    guarantee: Guarantee
    accuracy: dict[tuple[str, str], Accuracy]


def model_of(
    specification: Specification, outline: Outline, universe: Universe, subjects: Sequence[tuple[Table, str]]
) -> Model:
    return (ProgrammeModel if universe.programme else CubeModel)(specification, outline, universe, subjects)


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
        subjects, held = [], Accuracy(math.nan, math.nan, exact=False, held=True)
        for table, name in subjects_of(specification, universe, tables, groupings):
            if is_held(specification, table, name):
                for forecast in found:
                    forecast.accuracy[table.name, name] = held
            else:
                subjects.append((table, name))
        model, budget = model_of(specification, outline, universe, subjects), universe.budget
        for forecast in found if subjects else ():
            spreads = model.spreads(budget and replace(budget, amount=forecast.factor * budget.amount))
            for (table, name), spread in zip(subjects, spreads, strict=True):
                accuracy = Accuracy(spread.standard_error, spread.within(CONFIDENCE), spread.exact)
                forecast.accuracy[table.name, name] = accuracy
    return found
