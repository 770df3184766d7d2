"""Every table's expected errors under a budget: the root mean variance of its counts, and the distance of 95%."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from tallyveil.engines import engine_of
from tallyveil.forecast.model import ErrorModel
from tallyveil.forecast.outline import FEWEST_AREAS, Outline
from tallyveil.forecast.spine import Spine
from tallyveil.forecast.tables import is_held
from tallyveil.privacy.accounting import Guarantee, guarantee_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

CONFIDENCE = 0.95
# These trade time and memory for sampling error. A level's covariances hold so many numbers, up to the most sampled
# areas: 800 areas of the US preset, and more of a smaller domain.
VALUES_PER_LEVEL, MOST_AREAS = 819_200, 5_000
# A kind of area such as "urban" can straddle most of a nation's families. Past this many numbers it is left out.
MOST_VALUES = 12_000_000


@dataclass(frozen=True)
class Accuracy:
    """A table's errors in one grouping. 95% of its counts lie `within` the truth. Both are infinite if unmeasured.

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
    """The errors under `factor` times a specification's budget, by the table's name and the grouping."""

    factor: Fraction
    guarantee: Guarantee
    accuracy: dict[tuple[str, str], Accuracy]


def model_of(
    specification: Specification, outline: Outline, universe: Universe, subjects: Sequence[tuple[Table, str]]
) -> ErrorModel:
    return engine_of(universe).error_model(specification, outline, universe, subjects)


def forecasts(
    specification: Specification,
    outline: Outline,
    tables: Sequence[Table],
    groupings: Sequence[str],
    factors: Sequence[Fraction] = (Fraction(1),),
) -> list[Forecast]:
    mechanism, amount, delta = specification.mechanism, specification.amount, specification.document.budget.delta
    found = [Forecast(factor, guarantee_of(mechanism, factor * amount, delta), {}) for factor in factors]
    for universe in specification.universes:
        subjects, held = [], Accuracy(math.nan, math.nan, exact=False, held=True)
        for table, name in product(tables, groupings):
            if table.universe != universe.name or table.depth < specification.hierarchy.depth_needed(name):
                continue
            if is_held(specification, table, name):
                for forecast in found:
                    forecast.accuracy[table.name, name] = held
            else:
                subjects.append((table, name))
        model, budget = model_of(specification, outline, universe, subjects), universe.budget
        for forecast in found if subjects else ():
            distributions = model.distributions(budget and replace(budget, amount=forecast.factor * budget.amount))
            for (table, name), errors in zip(subjects, distributions, strict=True):
                accuracy = Accuracy(errors.standard_error, errors.within(CONFIDENCE), errors.exact)
                forecast.accuracy[table.name, name] = accuracy
    return found


def outline_of(specification: Specification, spine: Spine) -> Outline:
    return Outline(spine, min(max(VALUES_PER_LEVEL // _values(specification), FEWEST_AREAS), MOST_AREAS))


def predictable(specification: Specification, outline: Outline) -> list[str]:
    """The groupings that can be forecast: every level, and the kinds of area that are not too scattered."""
    most = MOST_VALUES // _values(specification)
    return [
        name
        for name in outline.spine.groupings
        if name in specification.hierarchy.names
        or all(len(overlaps.family) <= most for overlaps in outline.sample(name).overlaps)
    ]


def _values(specification: Specification) -> int:
    """How many numbers one area's covariances hold, in the universe where that is most."""
    return max(engine_of(each).error_model.covariance_size(each) for each in specification.universes if each.budget)
