"""Whether a universe would be much more accurate measured the other way: by its cells, or by its tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tallyveil.errors import ConfigError
from tallyveil.planning.forecast import forecasts
from tallyveil.planning.outline import SMALL_OUTLINE, Outline
from tallyveil.planning.spine import Spine
from tallyveil.spec.schema import UniverseBudgetSection
from tallyveil.spec.specification import Specification, favouring_small_areas, resolve

# The other way is worth a word where its error is at most this part of the present one.
MUCH_BETTER = 0.75


@dataclass(frozen=True)
class OtherWay:
    """The standard error of a table's typical line, as a mean over tables and levels: now, and under `measure`."""

    universe: str
    measure: str
    present: float
    other: float


def other_ways(specification: Specification, spine: Spine, areas: Sequence[int]) -> Iterator[OtherWay]:
    """The other way gets its default shares of the same budget. An extension has none, nor have households."""
    if specification.earlier or specification.households:
        return
    document, outline = specification.document, Outline(spine, SMALL_OUTLINE)
    for universe in specification.universes:
        section, measure = getattr(document, universe.name), "cells" if universe.programme else "tables"
        if not universe.budget or "measure" not in type(section).model_fields:
            continue
        amount = UniverseBudgetSection(rho=section.budget.rho, epsilon=section.budget.epsilon)
        changed = section.model_copy(update={"measure": measure, "budget": amount})
        try:
            rival = favouring_small_areas(resolve(document.model_copy(update={universe.name: changed})), areas)
        except ConfigError:  # it is past that way's limits
            continue
        cube = rival if universe.programme else specification
        lines = {table.name: _typical([len(line.cells) for line in table.lines]) for table in cube.tables}
        present, other = (_error(way, universe.name, outline, lines) for way in (specification, rival))
        if other < MUCH_BETTER * present:
            yield OtherWay(universe.name, measure, present, other)


def _typical(sizes: list[int]) -> int:
    """The line with the median number of a cube's cells. Every line of a large cube would take too long."""
    return sizes.index(sorted(sizes)[(len(sizes) - 1) // 2])


def _error(specification: Specification, universe: str, outline: Outline, lines: dict[str, int]) -> float:
    own = specification.tables_of(specification.universe(universe))
    tables = [replace(table, lines=(table.lines[lines[table.name]],)) for table in own]
    (forecast,) = forecasts(specification, outline, tables, specification.hierarchy.names)
    errors = [accuracy.standard_error for accuracy in forecast.accuracy.values() if accuracy.is_noisy]
    return sum(errors) / max(len(errors), 1)
