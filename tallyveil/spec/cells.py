"""How an area's counts lie in a row. A `Cube` crosses every attribute; a `Programme` puts marginals side by side."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Bools, Ints, Sparse, indicator
from tallyveil.spec.domain import Axis, Box, Domain

# Records by attributes. Each entry is a position among the attribute's values.
Values: TypeAlias = NDArray[Any]
# The axes of some queries, by their names.
Crossings: TypeAlias = dict[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Records:
    """Row i lies in `area[i]`, and stands for `count[i]` equal records, or for one.

    Within an area, a household and its members share a number, their `home`. It is -1 for a person with none.
    """

    area: Ints
    values: Values
    count: Ints | None = None
    home: Ints | None = None

    @property
    def counts(self) -> Ints:
        return np.ones(len(self.area), np.int64) if self.count is None else self.count

    def __getitem__(self, rows: Ints | Bools | slice) -> "Records":
        optional = (None if column is None else column[rows] for column in (self.count, self.home))
        return Records(self.area[rows], self.values[rows], *optional)

    @staticmethod
    def joined(parts: Sequence["Records"]) -> "Records":
        names = ["area", "values", "counts", *["home"] * (parts[0].home is not None)]
        return Records(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def of_areas(self, areas: range) -> "Records":
        """The records of some areas, which are numbered from 0 again. They must be in order of area."""
        chosen = self[slice(*np.searchsorted(self.area, [areas.start, areas.stop]))]
        return replace(chosen, area=chosen.area - areas.start)

    def renumbered(self, areas: Ints) -> "Records":
        """The records sorted by new numbers for their areas. Those of an area with a negative number are left out."""
        area = areas[self.area]
        return replace(self, area=area)[np.argsort(area, kind="stable")[np.count_nonzero(area < 0) :]]


@dataclass(frozen=True, eq=False)
class Marginal:
    """The cross of some axes, the last running fastest, as the cells from `start` on.

    It is measured down to `depth`. At -1 it is only counted.
    """

    axes: tuple[Axis, ...]
    start: int = 0
    depth: int = -1

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def name(self) -> str:
        """The name of the query that measures it."""
        return "*".join(self.names) or "total"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @cached_property
    def by_attribute(self) -> dict[str, Axis]:
        return {axis.attribute: axis for axis in self.axes}

    def settles(self, axes: Iterable[Axis]) -> bool:
        """Whether the marginal of these axes is a sum of this one's cells."""
        return all(
            axis.attribute in self.by_attribute and self.by_attribute[axis.attribute].refines(axis) for axis in axes
        )

    def tells(self, box: Box) -> bool:
        """Whether the box is a union of its cells."""
        axes = self.by_attribute
        return all(
            name in axes and sum(len(axes[name].members[at]) for at in axes[name].groups_within(values)) == len(values)
            for name, values in box.items()
        )

    def cells(self, box: Box) -> Ints:
        """The cells that lie wholly within the box."""
        if any(attribute not in self.by_attribute for attribute in box):
            return np.zeros(0, np.int64)
        # Most boxes have one value on most axes. That moves all the cells alike, and needs no array.
        cells, shift, stride = np.zeros(1, np.int64), self.start, self.size
        for axis in self.axes:
            chosen = axis.groups_within(box[axis.attribute]) if axis.attribute in box else range(len(axis.values))
            stride //= len(axis.values)
            if len(chosen) == 1:
                shift += stride * chosen[0]
            else:
                cells = np.add.outer(cells, stride * np.array(chosen, np.int64)).ravel()
        return shift + cells

    def margin(self, axes: Sequence[Axis]) -> tuple[Ints, int]:
        """For a marginal that this one settles: the answer that each cell counts in, and the number of answers."""
        index = np.zeros(self.shape, np.int64)
        for axis in axes:
            finer = self.by_attribute[axis.attribute]
            coarse = np.zeros(len(finer.values), np.int64)
            coarse[list(finer.group)] = axis.group
            index = index * len(axis.values) + coarse.reshape([-1 if other is finer else 1 for other in self.axes])
        return index.ravel(), math.prod(len(axis.values) for axis in axes)

    def cell_of(self, domain: Domain, values: Values) -> NDArray[np.int32]:
        """Each record's place among this marginal's own cells."""
        cell = np.zeros(len(values), np.int32)
        for axis in self.axes:
            cell = cell * len(axis.values) + np.array(axis.group, np.int32)[values[:, domain.position(axis.name)]]
        return cell

    def tabulate(self, domain: Domain, records: Records, areas: int) -> Sparse:
        """Areas by this marginal's own cells. Where records outnumber those, counting is quicker than sorting."""
        area, cell = records.area.astype(np.int32), self.cell_of(domain, records.values)
        if areas * self.size > len(area):
            return sp.csr_array((records.counts, (area, cell)), shape=(areas, self.size))
        counts = np.zeros(areas * self.size, np.int64)
        np.add.at(counts, np.ravel_multi_index((area, cell), (areas, self.size)), records.counts)
        return sp.csr_array(counts.reshape(areas, self.size))


@dataclass(frozen=True, eq=False)
class Cells(ABC):
    """What a cube and a programme share. With several `types`, the first attribute is the residence type."""

    # The configuration's word for this way of measuring. Other layers look up their own classes by it.
    measure: ClassVar[str]
    # What to add to a configuration, so that an attribute is measured. Braces stand for the universe's name.
    measured_by: ClassVar[str]
    most_records: ClassVar[int]

    domain: Domain
    types: int
    zeros: tuple[Box, ...]
    marginals: tuple[Marginal, ...]

    @property
    def width(self) -> int:
        return sum(marginal.size for marginal in self.marginals)

    @cached_property
    def allowed(self) -> Bools:
        """The cells that lie within no structural zero."""
        allowed = np.ones(self.width, bool)
        for marginal in self.marginals:
            for zero in self.zeros:
                allowed[marginal.cells(zero)] = False
        return allowed

    @cached_property
    def type_of_cell(self) -> Ints:
        """Each record counts in exactly one cell that has a type. Every other cell has -1."""
        return self.marginal([axis.name for axis in self.domain.attributes[: self.types > 1]])[0]

    @cached_property
    def open_to(self) -> Sparse:
        """Cells by residence types: 1 where a record of the type can count."""
        blocks = []
        for marginal in self.marginals:
            kinds = [axis for axis in marginal.axes if self.types > 1 and not self.domain.position(axis.name)]
            of_type = np.array(kinds[0].group) if kinds else np.zeros(self.types, np.int64)
            groups, count = marginal.margin(kinds)
            possible = indicator(np.where(self.allowed[marginal.span], groups, -1), count)
            blocks.append(possible @ indicator(of_type, count).T)
        return sp.vstack(blocks, format="csr")

    def home(self, axes: Sequence[Axis], depth: int = -1) -> Marginal | None:
        """The smallest marginal, measured at this depth, from whose cells that of these axes is summed."""
        names = tuple(axis.name for axis in axes)
        homes = [marginal for marginal in self.marginals if marginal.depth >= depth and marginal.settles(axes)]
        return min(homes, key=lambda marginal: (marginal.names != names, marginal.size), default=None)

    def measured(self, depth: int) -> list[Marginal]:
        """The marginals that are measured at this depth or below it."""
        return [marginal for marginal in self.marginals if marginal.depth >= depth]

    def width_at(self, depth: int) -> int:
        return sum(marginal.size for marginal in self.measured(depth))

    @abstractmethod
    def marginal(self, names: Sequence[str]) -> tuple[Ints, int]:
        """The one answer of a query that each cell counts in (-1: none), and the number of answers."""

    @abstractmethod
    def answers(self, names: Sequence[str], counts: Sparse) -> Ints:
        """Areas by the answers of a measured query, from areas by cells."""

    @abstractmethod
    def crossings(self, marginals: Sequence[Marginal], queries: Mapping[str, tuple[str, ...]]) -> Crossings:
        """What a level with these `marginals` can be scored on, given the `queries` that any level measures."""

    @abstractmethod
    def values_in_memory(self, at_leaves: bool) -> int:
        """About how many numbers a fit holds for each area. Partitions are cut by it."""

    def tabulate(self, records: Records, areas: int) -> Sparse:
        """Areas by cells."""
        return sp.hstack([marginal.tabulate(self.domain, records, areas) for marginal in self.marginals], format="csr")


class Cube(Cells):
    """A row with one marginal, which crosses every attribute."""

    measure, measured_by = "cells", "a query under [{}.budget]"
    # Each is a row of the microdata, and a fit of more would lose whole people to rounding error.
    most_records = 10**10

    def marginal(self, names: Sequence[str]) -> tuple[Ints, int]:
        return self.domain.marginal(names)

    def answers(self, names: Sequence[str], counts: Sparse) -> Ints:
        answers: Ints = (counts @ indicator(*self.marginal(names))).toarray()
        return answers

    def crossings(self, marginals: Sequence[Marginal], queries: Mapping[str, tuple[str, ...]]) -> Crossings:
        return {**queries, "detailed": self.marginals[0].names}

    def values_in_memory(self, at_leaves: bool) -> int:
        return self.domain.size // self.types

    def records(self, counts: Sparse) -> Records:
        """Areas by cells as records, in order of area and then of cell."""
        entries = counts.sorted_indices().tocoo()
        values = np.column_stack(
            [np.zeros((entries.nnz, 0), np.int64), *np.unravel_index(entries.col, (1, *self.domain.shape))[1:]]
        )
        return Records(entries.row.astype(np.int64), values, entries.data)


class Programme(Cells):
    """The total comes first, and then the marginals in falling depth. So a level measures within the first cells."""

    measure, measured_by = "tables", "a table"
    # The search visits every record many times.
    most_records = 10**9

    @property
    def depth(self) -> int:
        """The lowest level at which anything is measured. It is -1 where an extension measures nothing of these."""
        return self.marginals[0].depth

    def marginal(self, names: Sequence[str]) -> tuple[Ints, int]:
        axes = [self.domain.axes[name] for name in names]
        home, answer = self.home(axes), np.full(self.width, -1)
        assert home
        answer[home.span], size = home.margin(axes)
        return answer, size

    def answers(self, names: Sequence[str], counts: Sparse) -> Ints:
        answers: Ints = counts[:, self.named[tuple(names)].span].toarray()
        return answers

    def crossings(self, marginals: Sequence[Marginal], queries: Mapping[str, tuple[str, ...]]) -> Crossings:
        return {marginal.name: marginal.names for marginal in sorted(marginals, key=lambda marginal: marginal.start)}

    def values_in_memory(self, at_leaves: bool) -> int:
        return self.width_at(self.depth if at_leaves else 0)

    @cached_property
    def named(self) -> Mapping[tuple[str, ...], Marginal]:
        return {marginal.names: marginal for marginal in self.marginals}
