"""The subjects of a forecast: the tables and the totals, each in every level or kind of area that has it."""

from functools import lru_cache, reduce
from itertools import product

from tallyveil.spec.cells import Marginal
from tallyveil.spec.dimensions import distinct
from tallyveil.spec.domain import Box, meet
from tallyveil.spec.members import Source
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Definition, Line, Table
from tallyveil.spec.universe import MEMBERS, Universe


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
    """The queries that only tables of persons by their household call for, each as a table that is named after it.

    A source is a universe's name and one of its marginals. Its table has a line for each cell.
    """
    depths: dict[Source, int] = {}
    for table, sources in specification.sources.items():
        depths |= {source: max(table.depth, depths.get(source, 0)) for source in sources}
    tables, taken = [], [table.name for table in tables_of(specification)]
    for (name, marginal), depth in depths.items():
        universe = specification.universe(name)
        published = any(table.marginal is marginal and table.depth >= depth for table in specification.tables)
        if marginal.axes and marginal in universe.cells.marginals and not published:
            taken += distinct([marginal.name], taken)
            tables.append(cells_table(taken[-1], universe, marginal, depth))
    return tuple(tables)


def cells_table(name: str, universe: Universe, marginal: Marginal, depth: int) -> Table:
    """A table with a line for each cell of a marginal."""
    everyone: Box = {}
    values = product(*([axis.box([at]) for at in range(len(axis.values))] for axis in marginal.axes))
    lines = tuple(("", reduce(meet, boxes, everyone)) for boxes in values)
    return Definition(name, name, universe.name, depth, "", lines, ()).placed(universe.cells, marginal)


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
