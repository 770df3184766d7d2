"""The relations that hold among the tables' lines for any counts, worked out from the lines' cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, combinations

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Bools, Ints, Sparse, indicator
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Axis
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


@dataclass(frozen=True, eq=False)
class Relations:
    """Each matrix is relations by the lines of all the tables, laid end to end."""

    margins: Sparse  # times the lines, gives 0: a line less the lines of its table that make it up
    equal: Sparse  # gives 0: two tables' lines for the same cells, or a line less another table's parts of it
    within: Sparse  # gives at least 0: a line of another table less a line that lies within it

    def among(self, lines: Bools) -> "Relations":
        """The relations that need no other lines than these."""
        return Relations(*(matrix[abs(matrix) @ ~lines == 0] for matrix in (self.margins, self.equal, self.within)))


def published_lines(specification: Specification, grouping: str) -> Bools:
    """Which of all the tables' lines a level or a kind of area has."""
    tables, published = specification.tables, specification.tables_at(grouping)
    return np.repeat([table in published for table in tables], [len(table.lines) for table in tables])


@lru_cache(maxsize=8)
def relations_of(specification: Specification) -> Relations:
    tables = specification.tables
    table_of = np.repeat(np.arange(len(tables)), [len(table.lines) for table in tables])
    first = specification.first_cells
    lines = [line.cells + first[table.universe] for table in tables for line in table.lines]
    sizes, cells = np.array([len(line) for line in lines]), np.concatenate(lines)
    members = sp.csr_array((np.ones(len(cells), np.int64), cells, np.cumsum([0, *sizes])))
    overlap = (members @ members.T).tocsr()
    margins, equal, within = [], [], []
    for line, size in enumerate(sizes):
        row = slice(overlap.indptr[line], overlap.indptr[line + 1])
        others, shared = overlap.indices[row], overlap.data[row]
        inside, around = others[(shared == sizes[others]) & (others != line)], others[shared == size]
        for table in np.unique(table_of[others]):
            parts = _partition(lines, size, inside[table_of[inside] == table])
            if table == table_of[line]:
                smaller = inside[(table_of[inside] == table) & (sizes[inside] < size)]
                margins += [(line, p) for p in (parts, _partition(lines, size, smaller)) if p]
            elif parts:
                equal.append((line, parts))
            elif len(larger := around[table_of[around] == table]):
                within.append((int(larger[np.argmin(sizes[larger])]), [line]))
    of_table, of_two, nested = (_differences(pairs, len(lines)) for pairs in (margins, equal, within))
    return Relations(of_table, sp.vstack([of_two, *_shared_margins(specification)], format="csr"), nested)


def _shared_margins(specification: Specification) -> Iterator[Sparse]:
    """A programme's tables lie in different marginals. Those that list every cell must agree on shared margins."""
    width = sum(len(table.lines) for table in specification.tables)
    for universe in specification.counted:
        whole: dict[Marginal, Ints] = {}
        for table, start in sorted(_starts(specification, universe), key=lambda pair: -pair[0].depth):
            line_of = {int(line.cells[0]): start + n for n, line in enumerate(table.lines) if len(line.cells) == 1}
            if len(line_of) == table.marginal.size:
                whole.setdefault(table.marginal, np.array([line_of[cell] for cell in sorted(line_of)]))
        for axes in dict.fromkeys(_shared(*pair) for pair in combinations(whole, 2)):
            deepest, *others = (
                indicator(*marginal.margin(axes)).T @ indicator(lines, width)
                for marginal, lines in whole.items()
                if marginal.settles(axes)
            )
            yield from (deepest - other for other in others)


def _starts(specification: Specification, universe: Universe) -> list[tuple[Table, int]]:
    starts = accumulate((len(table.lines) for table in specification.tables), initial=0)
    return [
        (table, start)
        for table, start in zip(specification.tables, starts, strict=False)
        if table.universe == universe.name
    ]


def _shared(one: Marginal, other: Marginal) -> tuple[Axis, ...]:
    """The coarser form of each attribute that both have, where one is."""
    pairs = [(axis, other.by_attribute[axis.attribute]) for axis in one.axes if axis.attribute in other.by_attribute]
    return tuple(b if a.refines(b) else a for a, b in pairs if a.refines(b) or b.refines(a))


def _partition(lines: list[Ints], size: int, inside: Ints) -> list[int]:
    """The largest lines that together cover `size` cells without overlap, if taking them greedily does."""
    covered: set[int] = set()
    parts = []
    for line in sorted(inside.tolist(), key=lambda line: (-len(lines[line]), line)):
        if len(covered) < size and covered.isdisjoint(cells := lines[line].tolist()):
            covered.update(cells)
            parts.append(line)
    return parts if len(covered) == size else []


def _differences(pairs: list[tuple[int, list[int]]], width: int) -> Sparse:
    distinct = list(dict.fromkeys((whole, tuple(parts)) for whole, parts in pairs))
    parts = np.array([part for _, members in distinct for part in members], np.int64)
    starts = np.cumsum([0, *(len(members) for _, members in distinct)])
    less = sp.csr_array((np.ones(len(parts), np.int64), parts, starts), shape=(len(distinct), width))
    return indicator(np.array([whole for whole, _ in distinct], np.int64), width) - less
