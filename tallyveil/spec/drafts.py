"""The two ways to measure a universe. Each takes its section and its tables to a `Universe`, given its budget."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from tallyveil.errors import ConfigError
from tallyveil.spec.budget import Budget, default_queries, resolve_budget
from tallyveil.spec.cells import Cells, Cube, Marginal
from tallyveil.spec.domain import MAX_CELLS, Box, Domain, is_empty
from tallyveil.spec.earlier import held_marginals
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.programme import Need, explicit_queries, needs_of, programme_budget, programme_of
from tallyveil.spec.schema import UniverseSection
from tallyveil.spec.tables import Definition, Table
from tallyveil.spec.universe import Kind, Universe
from tallyveil.spec.zeros import completion


@dataclass(frozen=True, eq=False)
class Draft(ABC):
    """`earlier` is the same universe in the release that this one extends."""

    kind: Kind
    section: UniverseSection
    domain: Domain
    types: int
    invariant_depth: int | None
    hierarchy: Hierarchy
    tables: Sequence[Definition]
    earlier: Universe | None

    @property
    @abstractmethod
    def is_measured(self) -> bool: ...

    @abstractmethod
    def finish(self, amount: Fraction | None) -> tuple[Universe, list[Table]]: ...

    @cached_property
    def zeros(self) -> tuple[Box, ...]:
        key, first = f"{self.kind.name}.structural_zeros", self.domain.attributes[: self.types > 1]
        boxes = (self.domain.box(key, where) for where in self.section.structural_zeros)
        zeros = tuple(box for box in boxes if not is_empty(box))
        for kind in range(self.types):
            if completion(self.domain, zeros, {axis.name: kind for axis in first}) is None:
                raise ConfigError(
                    f"{key} rule out every cell, or every cell of a residence type, so no release "
                    "could keep the invariants. Narrow them, or remove the type."
                )
        return zeros

    @cached_property
    def _held(self) -> tuple[Marginal, ...]:
        return held_marginals(self.earlier, self.domain, self.zeros, self.hierarchy.leaf_depth) if self.earlier else ()

    def _universe(self, cells: Cells, budget: Budget | None) -> Universe:
        name, section, domain, hierarchy = self.kind.name, self.section, self.domain, self.hierarchy
        columns = [c.casefold() for c in (*hierarchy.columns, *(a.column for a in domain.axes.values())) if c]
        ages = (a for a in domain.attributes if a.births and a.name.casefold() != str(a.column).casefold())
        columns += [axis.name.casefold() for axis in ages]  # which head their columns in the microdata
        if len(set(columns)) < len(columns):
            raise ConfigError(f"{name}: two attributes or levels read the same column. Use a recode instead.")
        order = section.rounding_order
        if order is None:
            order = [axis.name for axis in domain.attributes[:-1]][:3]
        first = hierarchy.names[1:-1] if section.totals_first is None else section.totals_first
        if not self.kind.has_prior and section.keep_spread is not None:
            raise ConfigError(f"{name}.keep_spread: only persons have a prior, whose spread this sets. Remove it.")
        spread = [axis.name for axis in domain.attributes] if section.keep_spread is None else section.keep_spread
        return Universe(
            self.kind,
            cells,
            self.invariant_depth,
            tuple(domain.axis(f"{name}.rounding_order", axis).name for axis in order),
            frozenset(hierarchy.depth(f"{name}.totals_first", level) for level in first),
            tuple(domain.axis(f"{name}.keep_spread", axis).name for axis in spread),
            budget,
            self._held,
        )


class CubeDraft(Draft):
    """`measure = "cells"`."""

    @cached_property
    def cube(self) -> Cube:
        if self.domain.size > MAX_CELLS:
            otherwise = ', or set measure = "tables"' * ("measure" in type(self.section).model_fields)
            raise ConfigError(
                f"{self.kind.name}: the attributes make {self.domain.size:,} cells, and the limit is {MAX_CELLS:,}. "
                f"Group values (bands, fewer codes) or drop an attribute{otherwise}."
            )
        whole = Marginal(self.domain.attributes, depth=-1 if self.earlier else self.hierarchy.leaf_depth)
        return Cube(self.domain, self.types, self.zeros, (whole,))

    @property
    def is_measured(self) -> bool:
        """Units need no measurement where their invariants settle every cell."""
        settled = self.cube.allowed.sum() == self.types and self.kind.counts_by_type_are_invariant
        return not (settled or self.earlier)

    def finish(self, amount: Fraction | None) -> tuple[Universe, list[Table]]:
        cube, levels, budget = self.cube, self.hierarchy.names, None
        if amount:
            public = -1 if self.invariant_depth is None else self.invariant_depth
            defaults = [default_queries(self.domain, depth <= public) for depth in range(len(levels))]
            key = f"{self.kind.name}.budget"
            budget = resolve_budget(key, self.section.budget, amount, levels, self.domain, defaults)
        return self._universe(cube, budget), [table.placed(cube, cube.marginals[0]) for table in self.tables]


@dataclass(frozen=True, eq=False)
class ProgrammeDraft(Draft):
    """`measure = "tables"`. The `implied` tables are measured like the others, and not published."""

    implied: Sequence[Definition] = ()

    @cached_property
    def needs(self) -> tuple[Domain, list[Need]]:
        """The domain with the recodes that the tables imply, and each table's need. The `implied` come last."""
        return needs_of(self.kind.name, self.domain, [*self.tables, *self.implied], self._held)

    def offered(self, depth: int) -> list[Marginal]:
        """The marginals that are held at this depth, or that are to be measured at it or below it."""
        domain, needs = self.needs
        return [
            Marginal(()),
            *(marginal for marginal in self._held if marginal.depth >= depth),
            *(Marginal(need.axes) for need in needs if need.last >= depth),
            *explicit_queries(self.section.budget, self.hierarchy.names[depth:], domain),
        ]

    @property
    def is_measured(self) -> bool:
        """An extension may hold all that one of its universes needs."""
        asked = self.section.budget.queries or any(self.section.budget.queries_at.values())
        return bool(not self.earlier or asked or any(need.is_open for need in self.needs[1]))

    def finish(self, amount: Fraction | None) -> tuple[Universe, list[Table]]:
        name, hierarchy, (domain, needs) = self.kind.name, self.hierarchy, self.needs
        # An implied table that is held needs no cells, so the cells do not depend on which of several gave it.
        own = needs[: len(self.tables)]
        needs = [*own, *(need for need in needs[len(own) :] if need.is_open)]
        public = hierarchy.leaf_depth if self.earlier else -1 if self.invariant_depth is None else self.invariant_depth
        key, section = f"{name}.budget", self.section.budget
        budget = programme_budget(key, section, amount, hierarchy.names, domain, needs, public) if amount else None
        cells = programme_of(name, domain, self.types, self.zeros, needs, budget)
        homes = [cells.home(need.axes, need.last) or cells.named[need.query.axes] for need in own]
        tables = [table.placed(cells, home) for table, home in zip(self.tables, homes, strict=True)]
        return self._universe(cells, budget), tables
