"""What a release vouches for at a level. A cube has every cell everywhere, and a programme only some marginals."""

from functools import lru_cache

import numpy as np

from tallyveil.runtime.arrays import Bools, Ints, Sparse, indicator
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Box
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


def tables_at(specification: Specification, universe: Universe, level: str) -> list[Table]:
    return [table for table in specification.tables_at(level) if table.universe == universe.name]


def marginals_at(specification: Specification, universe: Universe, level: str) -> list[Marginal]:
    """The marginals that are measured or published for a level or a kind of area."""
    measured = universe.cells.measured(specification.hierarchy.depth_needed(level))
    return list(dict.fromkeys([*measured, *(table.marginal for table in tables_at(specification, universe, level))]))


def cells_at(specification: Specification, universe: Universe, level: str) -> Bools:
    """The cells of those marginals, and the ones that give the headcounts."""
    chosen: Bools = universe.type_of_cell >= 0
    for marginal in marginals_at(specification, universe, level):
        chosen[marginal.span] = True
    return chosen


def queries_at(specification: Specification, universe: Universe, level: str) -> dict[str, Sparse]:
    """Cells by answers. A cube has every query that any level measures, and a programme its marginals here."""
    shares = universe.budget.query_shares if universe.budget else ()
    queries = {query.name: query.axes for of_level in shares for query, _ in of_level}
    axes = universe.cells.crossings(marginals_at(specification, universe, level), queries)
    total = indicator(np.minimum(universe.type_of_cell, 0), 1)
    return {"total": total} | {name: _answers(universe, names) for name, names in axes.items() if name != "total"}


@lru_cache(maxsize=512)
def _answers(universe: Universe, names: tuple[str, ...]) -> Sparse:
    return indicator(*universe.cells.marginal(names))


@lru_cache(maxsize=512)
def inner_lines(table: Table) -> Sparse:
    """The universe's cells by the table's own cells."""
    return table.matrix[:, table.inner_lines]


def cells_within(marginals: list[Marginal], box: Box) -> Ints | None:
    """Cells that add up to exactly the box's records. None if no one marginal tells those from the rest."""
    return next((marginal.cells(box) for marginal in marginals if marginal.tells(box)), None)
