"""The tables of persons as their reader has them: each published line is one cell of a marginal.

A release's own marginals will not do. They hold cells that no table shows, and they lack the subtotals, which the cell
key method changes on their own.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.cells import Marginal, Programme, Records
from tallyveil.spec.domain import Axis, Box, Domain, is_empty, numbered
from tallyveil.spec.programme import laid_out
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table

# For each level, its areas by the cells that it has. Only the `published` cells mean anything.
Counts: TypeAlias = list[Ints]
# A box that can be a key.
Frozen: TypeAlias = frozenset[tuple[str, frozenset[int]]]


@dataclass(frozen=True, eq=False)
class Lines:
    """The published lines of the persons' tables, as the cells of a programme.

    `cells` gives the cell of each of a table's lines. Cell 0 is the population, which every area publishes.
    Depths are counted from the level `top`, and tables that stop above it are left out.
    """

    programme: Programme
    published: Bools
    cells: Mapping[Table, Ints]
    top: int

    @classmethod
    def of(cls, specification: Specification, top: int = 0) -> "Lines":
        persons = specification.persons
        tables = [table for table in specification.tables_of(persons) if table.depth >= top]
        depths: dict[Frozen, int] = {frozenset(): specification.hierarchy.leaf_depth - top}
        for table in tables:
            for box in (_frozen(line.box) for line in table.lines):
                depths[box] = max(depths.get(box, 0), table.depth - top)
        families, axes = _families(depths), dict[tuple[str, tuple[int, ...]], Axis]()
        crossings = [Marginal(family.axes(persons.domain, axes), depth=family.depth) for family in families]
        marginals = laid_out("The study", crossings)
        placed = {(marginal.depth, marginal.names): marginal for marginal in marginals}
        cell = {
            box: int(placed[crossing.depth, crossing.names].cells(dict(box))[0])
            for family, crossing in zip(families, crossings, strict=True)
            for box in family.boxes
        }
        domain = replace(persons.domain, recodes=(*persons.domain.recodes, *axes.values()))
        programme = Programme(domain, 1, persons.cells.zeros, marginals)
        published = np.isin(np.arange(programme.width), list(cell.values()))
        cells = {table: np.array([cell[_frozen(line.box)] for line in table.lines]) for table in tables}
        return cls(programme, published, cells, top)

    def tables_at(self, depth: int) -> list[Table]:
        return [table for table in self.cells if table.depth >= self.top + depth]

    def count(self, records: Records, ancestors: Ints) -> Counts:
        """Count the records in every published cell of every level. `ancestors` is leaves by depths."""
        counts, domain = [], self.programme.domain
        for depth, areas in enumerate(ancestors.T):
            placed = replace(records, area=areas[records.area])
            blocks = [marginal.tabulate(domain, placed, areas.max() + 1) for marginal in self.programme.measured(depth)]
            counts.append(sp.hstack(blocks, format="csr").toarray() * self.published[: self.programme.width_at(depth)])
        return counts


@dataclass(eq=False)
class _Family:
    """Boxes over the same attributes, whose sets of each attribute's values are equal or apart."""

    depth: int
    boxes: list[Frozen]
    set_of: dict[str, dict[int, frozenset[int]]]

    def takes(self, box: Frozen) -> bool:
        return all(self.set_of[name].get(value, values) == values for name, values in box for value in values)

    def add(self, box: Frozen) -> None:
        self.boxes.append(box)
        for name, values in box:
            self.set_of[name] |= dict.fromkeys(values, values)

    def axes(self, domain: Domain, made: dict[tuple[str, tuple[int, ...]], Axis]) -> tuple[Axis, ...]:
        """The family's axes, each with a group for each set and one for the rest. `made` lets families share them."""
        axes = []
        for attribute in (attribute for attribute in domain.attributes if attribute.name in self.set_of):
            group = numbered(map(self.set_of[attribute.name].get, attribute.group))
            codes = tuple(map(str, range(max(group) + 1)))
            recode = Axis(f"{attribute.name} {len(made)}", attribute.name, None, codes, codes, group)
            axes.append(attribute if group == attribute.group else made.setdefault((attribute.name, group), recode))
        return tuple(axes)


def _families(depths: Mapping[Frozen, int]) -> list[_Family]:
    """Sort the boxes into families. Each joins the first family that takes it."""
    alike: dict[tuple[int, frozenset[str]], list[_Family]] = defaultdict(list)
    for box, depth in depths.items():
        families = alike[depth, frozenset(dict(box))]
        if (family := next((family for family in families if family.takes(box)), None)) is None:
            families.append(family := _Family(depth, [], {name: {} for name, _ in box}))
        family.add(box)
    return [family for families in alike.values() for family in families]


def _frozen(box: Box) -> Frozen:
    """A line that can hold nobody tells nothing, and is never scored, so it may stand at the population's cell."""
    return frozenset(() if is_empty(box) else box.items())
