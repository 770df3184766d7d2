"""A table's lines as the cells of named dimensions, which is how other systems hold a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallyveil.runtime.arrays import Ints
from tallyveil.spec.domain import Axis, Box, Domain, meet
from tallyveil.spec.schema import TableSection
from tallyveil.spec.tables import Table

TOTAL_CODE, TOTAL_LABEL = "_T", "Total"


@dataclass(frozen=True)
class Dimension:
    """One dimension of a table, with its categories.

    With `has_total`, the first category is the total. If it `adds_up`, that is the sum of the smallest categories.
    Where groups are nested, `parents` has each category's next larger one, or -1. `boxes` are the categories' records.
    """

    name: str
    codes: tuple[str, ...]
    labels: tuple[str, ...]
    has_total: bool = False
    adds_up: bool = False
    parents: tuple[int, ...] = ()
    boxes: tuple[Box, ...] = field(default=(), compare=False)

    @property
    def smallest(self) -> list[int]:
        """The categories that hold no other."""
        return sorted({*range(self.has_total, len(self.codes))} - {*self.parents})


@dataclass(frozen=True, eq=False)
class Layout:
    """`positions` is lines by dimensions. A table that is `listed` line by line has its lines as its one dimension."""

    dimensions: tuple[Dimension, ...]
    positions: Ints
    listed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(dimension.codes) for dimension in self.dimensions)


def distinct(texts: Iterable[str], taken: Iterable[str] = (), form: str = "{}_{}") -> list[str]:
    """The texts, with a number after any that is taken or came before, whatever its case."""
    seen, found = {text.casefold() for text in taken}, []
    for text in texts:
        new, number = text, 1
        while new.casefold() in seen:
            new = form.format(text, number := number + 1)
        seen.add(new.casefold())
        found.append(new)
    return found


def groups_in(axis: Axis, box: Box) -> list[int]:
    """The axis's values that the box leaves room for, and -1 first if it holds records that are in none."""
    return sorted({axis.group[value] for value in box.get(axis.attribute, range(len(axis.group)))})


def dimension_of(axis: Axis, box: Box, total: bool = True, coarser: Sequence[Axis] = ()) -> Dimension:
    """The axis's values within the box. The groups of `coarser` axes stand each before its first value."""
    groups, found = groups_in(axis, box), dict[frozenset[int], tuple[Axis, int]]()
    for each in (axis, *coarser):
        for at in (at for at in groups_in(each, box) if at >= 0):
            found.setdefault(frozenset(axis.group[v] for v in each.members[at]).intersection(groups), (each, at))
    sets = sorted(found, key=lambda members: (min(members), -len(members)))
    own = [found[members] for members in sets]
    codes, labels = [each.values[at] for each, at in own], [each.labels[at] for each, at in own]
    boxes, parents = [each.box([at]) for each, at in own], []
    if larger := [at for at, members in enumerate(sets) if len(members) > 1]:
        codes, labels = distinct(codes), distinct(labels, form="{} ({})")
        holding = ([at for at in larger if members < sets[at]] for members in sets)
        parents = [-1] * total + [min(each, key=lambda at: len(sets[at]), default=-1) + total for each in holding]
    if total:
        codes, boxes = [*distinct([TOTAL_CODE], codes), *codes], [{}, *boxes]
        labels = [*distinct([TOTAL_LABEL], labels, "{} ({})"), *labels]
    return Dimension(axis.name, (*codes,), (*labels,), total, total and -1 not in groups, (*parents,), (*boxes,))


def dimensions_of(axes: Sequence[Axis], box: Box) -> list[Dimension]:
    """A dimension for each axis. One that groups all of another's values is nested in that one's dimension."""
    axes, homes = list({axis.name: axis for axis in axes}.values()), {}
    for axis in axes:
        finer = (each for each in axes if each.attribute == axis.attribute and axis.grouping and each.grouping)
        homes[axis.name] = max(
            (each for each in finer if each.refines(axis)), key=lambda a: len(a.values), default=axis
        )
    return [
        dimension_of(axis, box, coarser=[each for each in axes if each is not axis and homes[each.name] is axis])
        for axis in axes
        if homes[axis.name] is axis
    ]


def crossed(dimensions: Sequence[Dimension], box: Box) -> list[Box]:
    """The box's part in each combination of the categories, the last dimension running fastest."""
    boxes = [box]
    for dimension in dimensions:
        boxes = [meet(outer, inner) for outer in boxes for inner in dimension.boxes]
    return boxes


def listed_layout(columns: Sequence[str], labels: Sequence[str]) -> Layout:
    lines = Dimension("line", tuple(columns), tuple(distinct(labels, form="{} ({})")))
    return Layout((lines,), np.arange(len(columns))[:, None], listed=True)


def layout_of(table: Table, section: TableSection, domain: Domain) -> Layout:
    if not section.by or len(table.lines) == 1:
        return listed_layout(table.columns, [line.label for line in table.lines])
    dimensions = dimensions_of([domain.axes[name] for name in section.by], table.lines[0].box)
    positions = np.zeros((len(table.lines), len(dimensions)), np.int64)
    for at, dimension in enumerate(dimensions):
        axis = domain.axes[dimension.name]
        # A value's own category comes after the groups that hold it.
        places = {group: place for place, box in enumerate(dimension.boxes) for group in groups_in(axis, box)}
        positions[1:, at] = [places[groups_in(axis, line.box)[0]] for line in table.lines[1:]]
    return Layout(tuple(dimensions), positions)
