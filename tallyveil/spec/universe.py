"""A universe: what kind of thing is counted, in which cells, and under what budget."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from tallyveil.privacy.accounting import ONE_RECORD, TWO_RECORDS, Sensitivity
from tallyveil.runtime.arrays import Bools, Ints, Sparse
from tallyveil.spec.budget import Budget
from tallyveil.spec.cells import Cells, Cube, Marginal, Programme
from tallyveil.spec.domain import Domain
from tallyveil.spec.holding import Carried, locked_crossings


@dataclass(frozen=True)
class Kind:
    """What a universe is, whatever its attributes. Other code asks these, and never its name."""

    name: str
    # Its weight in a total budget, where the universes state no figures of their own.
    default_weight: Fraction
    # What holds for every query of it. `Specification.sensitivity` knows which have less.
    sensitivity: Sensitivity = ONE_RECORD
    # Whether each leaf's number of each residence type is public. Those counts are then its bounds.
    counts_by_type_are_invariant: bool = False
    # The universe whose published counts bound it, and which is therefore reconciled first.
    bounded_by: str | None = None
    # Whether the default estimator gives its leaves a prior.
    has_prior: bool = False
    # Whether its records are groups of the published persons. Their number in each area then follows from no fit.
    made_of_persons: bool = False


PERSONS = Kind("persons", Fraction(97, 100), has_prior=True)
UNITS = Kind("units", Fraction(3, 100), counts_by_type_are_invariant=True, bounded_by="persons")
# One person can leave one household and join another.
HOUSEHOLDS = Kind("households", PERSONS.default_weight, sensitivity=TWO_RECORDS, made_of_persons=True)
KINDS = {kind.name: kind for kind in (PERSONS, HOUSEHOLDS, UNITS)}
# Where households fill the occupied units, that person can also empty one unit and occupy another.
HOUSEHOLDS_UNITS = replace(UNITS, sensitivity=TWO_RECORDS, bounded_by="households")
# The persons in households, with their households' attributes. They have no section, budget or microdata.
MEMBERS = Kind("members", Fraction(0))


@dataclass(frozen=True, eq=False)
class Universe:
    """`held` are the marginals that an earlier release settled, each down to its `depth`."""

    kind: Kind
    cells: Cells
    invariant_depth: int | None
    rounding_order: tuple[str, ...]
    totals_first: frozenset[int]
    keep_spread: tuple[str, ...]
    budget: Budget | None
    held: tuple[Marginal, ...] = ()

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def counts_by_type_are_invariant(self) -> bool:
        return self.kind.counts_by_type_are_invariant

    @property
    def total_depth(self) -> int | None:
        """The depth at which the total is invariant, where its parts by residence type are not."""
        return None if self.counts_by_type_are_invariant else self.invariant_depth

    @property
    def programme(self) -> Programme:
        """The cells, for code that only the records engine reaches."""
        assert isinstance(self.cells, Programme)
        return self.cells

    @property
    def cube(self) -> Cube:
        """The cells, for code that only the cube's engine reaches."""
        assert isinstance(self.cells, Cube)
        return self.cells

    @property
    def domain(self) -> Domain:
        return self.cells.domain

    @property
    def width(self) -> int:
        return self.cells.width

    @property
    def types(self) -> int:
        return self.cells.types

    @property
    def allowed(self) -> Bools:
        return self.cells.allowed

    @property
    def type_of_cell(self) -> Ints:
        return self.cells.type_of_cell

    @property
    def cells_per_type(self) -> int:
        """The number of cells that each residence type has in the cube."""
        return self.domain.size // self.types

    @cached_property
    def kept(self) -> tuple[Marginal, ...]:
        """The held marginals as far as they were measured, which the search must keep."""
        return tuple(Marginal((), depth=each.depth) if isinstance(each, Carried) else each for each in self.held)

    @cached_property
    def locked(self) -> dict[Marginal, Marginal]:
        """The measured marginals that held counts leave the search no way to change, each with the cause."""
        return {each: crossing for each in self.cells.measured(0) for crossing in locked_crossings(each, self.kept)}

    def headcounts(self, counts: Sparse) -> Ints:
        """The number of records in each area, from areas by cells."""
        totals: Ints = counts @ (self.type_of_cell >= 0).astype(np.int64)
        return totals
