"""The lines of a universe that get a margin of error, laid end to end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise, product

import numpy as np
import scipy.sparse as sp

from tallyveil.forecast.tables import cells_table, totals_of
from tallyveil.runtime.arrays import Ints, Sparse
from tallyveil.spec.cells import Marginal
from tallyveil.spec.derived import Derived
from tallyveil.spec.dimensions import Layout, crossed, distinct, layout_of
from tallyveil.spec.domain import Box, is_empty, key_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.statistics import Bands
from tallyveil.spec.tables import MAX_LINES, Line, Table

# A table whose cross, with its subtotals, is larger than this has no margins for the subtotals.
LARGEST_CROSS = 8 * MAX_LINES
# The rest of a share's base is assessed too, unless it has more values than this. The base then stands for it well.
MOST_IN_REST = 200
# Neighbouring bands err together. So a mean's or median's bands are also assessed in groups, after so many halvings.
HALVINGS = (1, 2, 4)
# More than any count, yet small enough to add up over every leaf.
UNBOUNDED = 1 << 36


@dataclass(frozen=True, eq=False)
class Subject:
    """A table, and as `extended` its lines, its subtotals, what its statistics need, and last a line of all records.

    `places` has each subtotal's place in the cross of the table's dimensions. `start` is where its lines begin.
    """

    table: Table
    extended: Table
    places: Ints
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + len(self.extended.lines))

    @property
    def lines(self) -> slice:
        return slice(self.start, self.start + len(self.table.lines))

    @property
    def subtotals(self) -> slice:
        return slice(self.lines.stop, self.lines.stop + len(self.places))

    @property
    def subtotal_columns(self) -> list[str]:
        return self.extended.columns[len(self.table.lines) :][: len(self.places)]

    @cached_property
    def subtotalling(self) -> Sparse:
        """Subtotals by the table's lines: 1 where the line is one of the cells that it adds up."""
        overlap = self.extended.matrix[:, len(self.table.lines) :][:, : len(self.places)].T @ self.table.matrix
        is_cell = np.isin(np.arange(len(self.table.lines)), self.table.inner_lines)
        return ((overlap > 0) @ sp.diags_array(is_cell, dtype=np.int64)).tocsr()


@dataclass(frozen=True, eq=False)
class Subjects:
    """One universe's subjects in falling depth, so that a level has the first ones. The very first is the total.

    Besides the published tables, each marginal that determines a table of persons by their household is `of_marginal`.
    """

    specification: Specification
    universe: str
    all: tuple[Subject, ...]
    of_marginal: dict[Marginal, str]

    @cached_property
    def named(self) -> dict[str, Subject]:
        return {subject.table.name: subject for subject in self.all}

    def at(self, depth: int) -> list[Subject]:
        return [subject for subject in self.all if subject.table.depth >= depth]

    def width(self, depth: int) -> int:
        return sum(len(subject.extended.lines) for subject in self.at(depth))

    def counts(self, cells: Sparse, depth: int) -> Ints:
        """Areas by the level's lines, from areas by cells."""
        counts: Ints = (cells @ self._matrix[:, : self.width(depth)]).toarray()
        return counts

    def capacity(self, units: Ints, depth: int) -> Ints:
        """The most that each of the level's lines can be, in areas with these units by residence type."""
        residence, universe = self.specification.residence, self.specification.universe(self.universe)
        most = residence.most if residence else UNBOUNDED
        held = units if universe.counts_by_type_are_invariant else np.minimum(units.astype(float) * most, UNBOUNDED)
        if universe.types < held.shape[1]:  # households and their members have no type of their own
            held = np.minimum(held.sum(axis=1, keepdims=True), UNBOUNDED)
        capacity: Ints = (held @ (self.open_cells[:, : self.width(depth)] > 0).astype(float)).astype(np.int64)
        return capacity

    @cached_property
    def open_cells(self) -> Ints:
        """Residence types by lines: how many of the line's cells a record of the type can count in."""
        cells: Ints = (self.specification.universe(self.universe).cells.open_to.T @ self._matrix).toarray()
        return cells

    @cached_property
    def _matrix(self) -> Sparse:
        return sp.hstack([subject.extended.matrix for subject in self.all], format="csr")


@lru_cache(maxsize=32)
def subjects_of(specification: Specification, name: str) -> Subjects:
    universe, depths = specification.universe(name), dict[Marginal, int]()
    for table, sources in specification.sources.items():
        depths |= {marginal: max(table.depth, depths.get(marginal, 0)) for of, marginal in sources if of == name}
    tables = [(table, *_subtotals(specification, table)) for table in specification.tables_of(universe)]
    deepest = max([*depths.values(), *(table.depth for table, *_ in tables)], default=-1)
    total = replace(totals_of(specification, universe), depth=deepest)
    of_marginal = {marginal: f"cells of {marginal.name}" for marginal in depths if marginal in universe.cells.marginals}
    hidden = [cells_table(name, universe, marginal, depths[marginal]) for marginal, name in of_marginal.items()]
    tables = [(total, [], []), *tables, *((table, [], []) for table in hidden)]
    tables.sort(key=lambda entry: -entry[0].depth)
    subjects: list[Subject] = []
    for table, subtotals, places in tables:
        lines = [*table.lines, *subtotals]
        needed = {
            key_of(box): box
            for each in specification.derived
            if table in each.sources
            for box in _needed(specification, each, table)
        }
        taken = {key_of(line.box) for line in lines}
        boxes = [
            *(
                box
                for key, box in needed.items()
                if key not in taken and not is_empty(box) and table.marginal.tells(box)
            ),
            {},
        ]
        extended = replace(table, lines=(*lines, *(Line("", "", box, table.marginal.cells(box)) for box in boxes)))
        subjects.append(Subject(table, extended, np.array(places, np.int64), subjects[-1].span.stop if subjects else 0))
    return Subjects(specification, name, tuple(subjects), of_marginal)


def subject_of(specification: Specification, table: Table) -> Subject:
    return subjects_of(specification, table.universe).named[table.name]


@lru_cache(maxsize=256)
def nested_groups(specification: Specification, derived: Derived) -> list[Ints]:
    """The group of each of a line's parts, in some nested groupings of neighbours. The last has them all in one.

    A group of bands is halved where most recodes have a boundary near its middle, as the sides are measured best there.
    """
    count = len(derived.parts) // len(derived.lines)
    found, boundaries = [np.zeros(count, np.int64)], np.zeros(count)
    if not isinstance(derived.statistic, Bands):
        return found
    boxes = [box for ((_, box, _),) in derived.parts[:count]]
    for recode in specification.universe(derived.universe).domain.recodes:
        groups = [recode.group[min(box.get(recode.attribute) or [0])] for box in boxes]
        boundaries[1:] += np.diff(groups) != 0
    cuts = [0, count]
    for halving in range(1, HALVINGS[-1] + 1):
        for first, stop in [(first, stop) for first, stop in pairwise(sorted(cuts)) if stop - first > 1]:
            near = range(first + (stop - first + 3) // 4, stop - (stop - first + 3) // 4 + 1)
            cuts.append(max((boundaries[at], -abs(2 * at - first - stop), at) for at in near)[2])
        if halving in HALVINGS and len(cuts) <= count:
            found.insert(0, np.searchsorted(sorted(cuts), np.arange(count), side="right") - 1)
    return found


def _needed(specification: Specification, derived: Derived, source: Table) -> Iterator[Box]:
    """The sums of a source's cells that a statistic needs the errors of: its parts, and groups of those."""
    count = len(derived.parts) // len(derived.lines)
    for first in range(0, len(derived.parts), count):
        boxes = [
            box for part in derived.parts[first : first + count] for name, box, _ in part if name == source.universe
        ]
        yield from boxes
        if isinstance(derived.statistic, Bands):
            for groups in nested_groups(specification, derived):
                yield from (
                    _hull([boxes[at] for at in np.flatnonzero(groups == each)]) for each in range(groups[-1] + 1)
                )
        elif derived.measure == "ratio":
            yield _hull(boxes)
        elif derived.measure == "share":
            chosen, base = boxes
            for name in (names := [name for name in chosen if chosen[name] != base.get(name)])[: len(names) == 1]:
                axis = source.marginal.by_attribute.get(name)
                if axis and len(axis.values) <= MOST_IN_REST:
                    yield {**base, name: base.get(name, frozenset(range(len(axis.group)))) - chosen[name]}


def _hull(boxes: list[Box]) -> Box:
    """The least box that holds them all."""
    return {
        name: frozenset[int]().union(*(box[name] for box in boxes))
        for name in boxes[0]
        if all(name in box for box in boxes)
    }


def _subtotals(specification: Specification, table: Table) -> tuple[list[Line], list[int]]:
    """The sums over some dimensions that exports add to a table, and their places in its cross."""
    domain = specification.universe(table.universe).domain
    layout: Layout = layout_of(table, specification.document.tables[table.name], domain)
    if layout.listed or math.prod(layout.shape) > LARGEST_CROSS:
        return [], []
    dimensions, taken, found = layout.dimensions, {*map(tuple, layout.positions.tolist())}, []
    positions = product(*map(range, layout.shape))
    for place, (position, box) in enumerate(zip(positions, crossed(dimensions, table.lines[0].box), strict=True)):
        chosen = list(zip(dimensions, position, strict=True))
        if position not in taken and all(at or dimension.adds_up for dimension, at in chosen) and not is_empty(box):
            found.append((place, ",".join(dimension.codes[at] for dimension, at in chosen), box))
    columns = distinct(name for _, name, _ in found)
    lines = [Line(column, "", box, table.marginal.cells(box)) for column, (*_, box) in zip(columns, found, strict=True)]
    return lines, [place for place, *_ in found]
