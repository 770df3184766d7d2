"""Published tables. Each line is a box of the attributes' values, and so a set of cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Ints, Sparse
from tallyveil.spec.cells import Cells, Marginal
from tallyveil.spec.domain import Axis, Box, Domain, in_words, is_empty, meet, unknown_name
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.schema import LinesSection, TableSection
from tallyveil.spec.universe import MEMBERS

MAX_LINES = 25_000
# With no [tables], the attributes are crossed only if that makes fewer cells.
LARGEST_DEFAULT = 5_000


@dataclass(frozen=True, eq=False)
class Line:
    column: str
    label: str
    box: Box
    cells: Ints


@dataclass(frozen=True, eq=False)
class Table:
    """A table of counts, published down to `depth`, and for other kinds of area only if that is the leaves'.

    Its lines are sums of the cells of `marginal`, among the `cell_count` of its universe.
    """

    name: str
    title: str
    universe: str
    depth: int
    lines: tuple[Line, ...]
    marginal: Marginal
    cell_count: int

    @property
    def columns(self) -> list[str]:
        return [line.column for line in self.lines]

    @cached_property
    def matrix(self) -> Sparse:
        """Cells by lines: counts times this matrix are the table."""
        cells = np.concatenate([line.cells for line in self.lines])
        starts = np.cumsum([0, *(len(line.cells) for line in self.lines)])
        shape = (self.cell_count, len(self.lines))
        return sp.csc_array((np.ones(len(cells), np.int64), cells, starts), shape=shape).tocsr()

    @cached_property
    def inner_lines(self) -> Ints:
        """The table's own cells: the lines that hold no smaller line. Of several equal ones, only the last."""
        sizes, shared = self.matrix.sum(axis=0), (self.matrix.T @ self.matrix).tocoo()
        holds = (shared.data == sizes[shared.col]) & ((shared.data < sizes[shared.row]) | (shared.row < shared.col))
        return np.setdiff1d(np.flatnonzero(sizes), shared.row[holds])

    def counts_alike(self, other: "Table") -> bool:
        """Whether the two have the same name, columns and labels, for the same records."""
        lines = [[(line.column, line.label, line.box) for line in table.lines] for table in (self, other)]
        return (self.name, self.universe, lines[0]) == (other.name, other.universe, lines[1])


@dataclass(frozen=True, eq=False)
class Definition:
    """A table before its universe has cells. `lines` are labels and boxes, and `mentions` the axes that it names."""

    name: str
    title: str
    universe: str
    depth: int
    prefix: str
    lines: tuple[tuple[str, Box], ...]
    mentions: tuple[str, ...]

    def placed(self, cells: Cells, marginal: Marginal) -> Table:
        lines = [
            Line(f"{self.prefix}{number:04}", label, box, marginal.cells(box))
            for number, (label, box) in enumerate(self.lines, 1)
        ]
        return Table(self.name, self.title, self.universe, self.depth, tuple(lines), marginal, cells.width)


def default_tables(domains: Mapping[str, Domain]) -> dict[str, TableSection]:
    """A table for each attribute, and one of all the cells where that fits."""
    tables = {}
    for universe, domain in domains.items():
        names = [axis.name for axis in domain.attributes]
        choices = {f"{universe}_by_{name}": [name] for name in names}
        if len(names) != 1 and domain.size < LARGEST_DEFAULT:
            choices[universe] = names
        for name, by in choices.items():
            tables[name] = TableSection.model_validate({"universe": universe, "by": by})
    return tables


def define_tables(
    sections: Mapping[str, TableSection], domains: Mapping[str, Domain], hierarchy: Hierarchy
) -> list[Definition]:
    """A table of persons that names an attribute of their household counts the members."""
    tables: dict[str, Definition] = {}
    for name, section in sections.items():
        key = f"tables.{name}"
        if section.universe not in domains:
            raise ConfigError(
                f"{key} counts {section.universe}, and there is no [{section.universe}] section. Add one."
            )
        if (section.by is None) == (section.lines is None):
            raise ConfigError(f"{key}: give either `by` or `lines`.")
        entries = section.lines or [LinesSection(), *([LinesSection(by=section.by)] if section.by else [])]
        mentions = (*(axis for entry in entries for axis in (*entry.by, *entry.where)), *section.where)
        universe, noun = str(section.universe), section.universe.capitalize()
        borrowed = {tables[entry.table].universe for entry in entries if entry.table in tables}
        if (
            universe == "persons"
            and MEMBERS.name in domains
            and (MEMBERS.name in borrowed or not domains[universe].axes.keys() >= {*mentions})
        ):
            universe, noun = MEMBERS.name, "Persons in households"
        domain = domains[universe]
        earlier = {n: table for n, table in tables.items() if table.universe in (universe, section.universe)}
        lines: list[tuple[str, Box]] = []
        for entry in entries:
            box = meet(domain.box(key, section.where), domain.box(key, entry.where))
            for line in _expand(key, entry, box, domain, earlier):
                if len(lines) == MAX_LINES:
                    raise ConfigError(f"{key} has over {MAX_LINES:,} lines. Split it, or use a recode.")
                lines.append(line)
        tables[name] = Definition(
            name,
            section.title or titled(noun, section, domain),
            universe,
            hierarchy.depth_down_to(f"{key}.down_to", section.down_to or hierarchy.leaf),
            section.prefix or f"{name}_",
            tuple(lines),
            tuple(axis for axis in mentions if axis in domain.axes),
        )
    columns = [f"{table.prefix.casefold()}{n + 1:04}" for table in tables.values() for n in range(len(table.lines))]
    if len(set(columns)) < len(columns) or len({name.casefold() for name in tables}) < len(tables):
        raise ConfigError("tables: two tables share a name or a `prefix`. Rename one.")
    return list(tables.values())


def titled(subject: str, section: TableSection, domain: Domain) -> str:
    """A default title, which says who is counted. Of an attribute's nested groups it names the last."""
    by = {domain.axes[name].attribute: name for name in section.by or ()}
    title = f"{subject}{',' * (' whose ' in subject)} by {in_words([*by.values()])}" if by else subject
    return f"{title}, where {domain.described(section.where)}" if section.where else title


def _expand(
    key: str, entry: LinesSection, box: Box, domain: Domain, earlier: Mapping[str, Definition]
) -> Iterator[tuple[str, Box]]:
    if is_empty(box):
        raise ConfigError(f"{key}: a line's `where` leaves no cell. Widen it.")
    lead = f"{entry.label}: " if entry.label else ""
    if entry.table is not None:
        if entry.table not in earlier:
            raise unknown_name(f"{key}.lines.table (an earlier table)", entry.table, earlier)
        for label, inner in earlier[entry.table].lines:
            yield entry.label if entry.label and label == "Total" else lead + label, meet(inner, box)
    elif entry.by:
        for labels, inner in _crossed([domain.axis(f"{key}.by", name) for name in entry.by], box):
            yield lead + ", ".join(labels), inner
    else:
        chosen = [(domain.axes[name], values) for name, values in entry.where.items()]
        described = [" or ".join(a.labels[i] for i in a.positions(key, values)) for a, values in chosen]
        yield entry.label or ", ".join(described) or "Total", box


def _crossed(axes: Sequence[Axis], box: Box) -> Iterator[tuple[tuple[str, ...], Box]]:
    """The combinations of the axes' values that the box leaves room for, the last axis running fastest."""
    if not axes:
        yield (), box
        return
    for at, label in enumerate(axes[0].labels):
        if not is_empty(narrower := meet(box, axes[0].box([at]))):
            for labels, inner in _crossed(axes[1:], narrower):
                yield (label, *labels), inner
