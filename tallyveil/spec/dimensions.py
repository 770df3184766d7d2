"""A table's lines as the cells of named dimensions, which is how other systems hold a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tallyveil.runtime.arrays import Ints
from tallyveil.spec.domain import Axis, Box, Domain
from tallyveil.spec.schema import TableSection
from tallyveil.spec.tables import Table

TOTAL_CODE, TOTAL_LABEL = "_T", "Total"


@dataclass(frozen=True)
class Dimension:
    """One dimension of a table, with its categories.

    With `has_total`, the first category is the total. If it `adds_up`, that is the sum of the others.
    """

    name: str
    codes: tuple[str, ...]
    labels: tuple[str, ...]
    has_total: bool = False
    adds_up: bool = False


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


def dimension_of(axis: Axis, box: Box, total: bool = True) -> Dimension:
    groups = groups_in(axis, box)
    codes, labels = ([texts[at] for at in groups if at >= 0] for texts in (axis.values, axis.labels))
    if total:
        codes = [*distinct([TOTAL_CODE], codes), *codes]
        labels = [*distinct([TOTAL_LABEL], labels, "{} ({})"), *labels]
    return Dimension(axis.name, tuple(codes), tuple(labels), total, total and -1 not in groups)


def listed_layout(columns: Sequence[str], labels: Sequence[str]) -> Layout:
    lines = Dimension("line", tuple(columns), tuple(distinct(labels, form="{} ({})")))
    return Layout((lines,), np.arange(len(columns))[:, None], listed=True)


def layout_of(table: Table, section: TableSection, domain: Domain) -> Layout:
    if not section.by or len(table.lines) == 1:
        return listed_layout(table.columns, [line.label for line in table.lines])
    axes, whole = [domain.axes[name] for name in dict.fromkeys(section.by)], table.lines[0].box
    dimensions = [dimension_of(axis, whole) for axis in axes]
    positions = np.zeros((len(table.lines), len(axes)), np.int64)
    for at, (axis, dimension) in enumerate(zip(axes, dimensions, strict=True)):
        places = {code: place for place, code in enumerate(dimension.codes)}
        positions[1:, at] = [places[axis.values[groups_in(axis, line.box)[0]]] for line in table.lines[1:]]
    return Layout(tuple(dimensions), positions)
