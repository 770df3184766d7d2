"""Every table's expected errors under a budget: the root mean variance of its counts, and the distance of 95%.

The subjects of a forecast are the tables and the totals, each in every level or kind of area that it is published for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import product

from tallyveil.forecast.cube import CubeModel
from tallyveil.forecast.model import ErrorModel
from tallyveil.forecast.outline import Outline
from tallyveil.forecast.programme import ProgrammeModel
from tallyveil.privacy.accounting import Guarantee, guarantee_of
from tallyveil.spec.dimensions import distinct
from tallyveil.spec.domain import Box, meet
from tallyveil.spec.members import Source
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Definition, Line, Table
from tallyveil.spec.universe import MEMBERS, Universe

CONFIDENCE = 0.95


def totals_of(specification: Specification, universe: Universe | None = None) -> Table:
    """The number of persons, or of another universe's records, as a table of one line."""
    universe = universe or specification.persons
    free = universe is specification.persons and all(t.name.casefold() != "totals" for t in specification.tables)
    name, cells = "totals" if free else f"all-{universe.name}", universe.cells
    everyone, leaf = cells.marginals[0], specification.hierarchy.leaf_depth
    line = Line(name, "Total", {}, everyone.cells({}))
    return Table(name, f"All {universe.name}", universe.name, leaf, (line,), everyone, cells.width)


def tables_of(specification: Specification) -> tuple[Table, ...]:
    """The totals of each universe whose size is measured, and then the published tables that are measured."""
    sized = [universe for universe in specification.universes if not universe.counts_by_type_are_invariant]
    measured = (table for table in specification.tables if table.universe != MEMBERS.name)
    return (*(totals_of(specification, universe) for universe in sized), *measured)


def implied_tables(specification: Specification) -> tuple[Table, ...]:
    """The queries that only tables of persons by their household call for, each as a table that is named after it."""
    depths: dict[Source, int] = {}
    for table, sources in specification.sources.items():
        depths |= {source: max(table.depth, depths.get(source, 0)) for source in sources}
    tables, taken = [], [table.name for table in tables_of(specification)]
    for (name, marginal), depth in depths.items():
        cells = specification.universe(name).cells
        published = any(table.marginal is marginal and table.depth >= depth for table in specification.tables)
        if marginal.axes and marginal in cells.marginals and not published:
            taken += distinct([marginal.name], taken)
            values = product(*([axis.box([at]) for at in range(len(axis.values))] for axis in marginal.axes))
            lines = tuple(("", reduce(meet, boxes)) for boxes in values)
            tables.append(Definition(taken[-1], taken[-1], name, depth, "", lines, ()).placed(cells, marginal))
    return tuple(tables)


def planned_tables(specification: Specification) -> tuple[Table, ...]:
    return (*tables_of(specification), *implied_tables(specification))


def is_held(specification: Specification, table: Table, grouping: str) -> bool:
    """Whether an earlier release settles every line: it holds a marginal whose groups no line cuts through."""
    depth, boxes = specification.hierarchy.depth_needed(grouping), selections_of(table)
    held = specification.universe(table.universe).held
    return any(marginal.depth >= depth and all(map(marginal.tells, boxes)) for marginal in held)


@lru_cache(maxsize=1024)
def selections_of(table: Table) -> list[Box]:
    """Each set of one attribute's values that some line takes."""
    return [dict([selection]) for selection in {selection for line in table.lines for selection in line.box.items()}]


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
    return (ProgrammeModel if universe.programme else CubeModel)(specification, outline, universe, subjects)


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
