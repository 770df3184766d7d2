"""What the invariants and rules require of each area: a total T, and bounds on each class K of cells.

    low[K] <= sum of x[c] over the cells c of K <= high[K],    sum of all x[c] = T where that is invariant

A class is a residence type, bounded by its units times the least and most that one holds. Among units, the occupied
cells of a type are a class of their own, bounded by the published persons. A larger area's bounds are sums.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tallyveil.estimate.solution import Solution
from tallyveil.geography.tree import Tree
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import atomic_file
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

UNBOUNDED = 1 << 38
# With so few classes free to move, every subset is one class or the rest, so bounds on each say everything.
CLASSES_THAT_BOUNDS_SETTLE = 3


@dataclass(frozen=True, eq=False)
class Limits:
    """The `low` and `high` bounds, as areas by classes, and each area's `total` where that is invariant."""

    low: Ints
    high: Ints
    total: Ints | None

    def __getitem__(self, areas: slice) -> "Limits":
        return Limits(self.low[areas], self.high[areas], None if self.total is None else self.total[areas])

    def tightened(self) -> "Limits":
        """The same conditions, with each class's bounds narrowed by what the total leaves for it."""
        if self.total is None:
            return self
        total = self.total[:, None]
        low = np.maximum(self.low, total - (self.high.sum(axis=1, keepdims=True) - self.high))
        high = np.minimum(self.high, total - (self.low.sum(axis=1, keepdims=True) - self.low))
        return Limits(low, high, self.total)


@dataclass(frozen=True, eq=False)
class Descendants:
    """The areas with invariant totals below a family's children, and the child that each belongs to."""

    child: Ints
    limits: Limits


@dataclass(frozen=True, eq=False)
class Rules:
    """Works out any area's `Limits`. `occupancy` is `write_occupancy_bounds`' folder, where persons bound units."""

    specification: Specification
    universe: Universe
    tree: Tree
    occupancy: Path | None = None

    @cached_property
    def class_of_cell(self) -> Ints:
        residence, types = self.specification.residence, self.universe.type_of_cell
        if self.universe.kind.bounded_by and residence and residence.occupied is not None:
            return np.where(residence.occupied, self.universe.types, types)
        return types

    def limits(self, depth: int, areas: range) -> Limits:
        """The bounds and totals of some areas. Above the deepest invariant total, bounds are sums of that level's."""
        if self.universe.counts_by_type_are_invariant:
            return self._unit_limits(depth, areas)
        exact = self.universe.invariant_depth
        if exact is not None and depth < exact:
            starts = self.tree.descendants(depth, areas, exact)
            below, first = self.limits(exact, range(starts[0], starts[-1])), starts[:-1] - starts[0]
            low, high = np.add.reduceat(below.low, first), np.add.reduceat(below.high, first)
            return Limits(low, high, self.tree.totals(depth, areas))
        units, residence = self.tree.units(depth, areas), self.specification.residence
        low = units * residence.least if residence else np.zeros_like(units)
        high = np.minimum(residence.capacity(units), UNBOUNDED) if residence else np.full_like(units, UNBOUNDED)
        return Limits(low, high, self.tree.totals(depth, areas) if depth == exact else None).tightened()

    def descendants(self, depth: int, areas: range) -> Descendants | None:
        """The descendants that a family must carry, where its children's bounds do not ensure a split."""
        exact = self.universe.total_depth
        if exact is None or depth >= exact:
            return None
        starts = self.tree.descendants(depth, areas, exact)
        below = self.limits(exact, range(starts[0], starts[-1]))
        free = (below.low < below.high).any(axis=0).sum()
        if len(below.low) == len(areas) or free <= CLASSES_THAT_BOUNDS_SETTLE:
            return None
        return Descendants(np.repeat(np.arange(len(areas)), np.diff(starts)), below)

    def _unit_limits(self, depth: int, areas: range) -> Limits:
        """The limits on units: each type's number is exact. Occupied units, if told apart, are a last class.

        The class of their type, `kind`, then holds only its vacant units.
        """
        units, residence = self.tree.units(depth, areas), self.specification.residence
        if not residence or residence.occupied is None:
            return Limits(units, units, units.sum(axis=1))
        kind = self.universe.type_of_cell[residence.occupied][0]
        least, most = np.zeros(len(areas), np.int64), units[:, kind]
        if self.occupancy:
            least, most = np.load(self.occupancy / f"{depth}.npy", mmap_mode="r")[areas.start : areas.stop].T
        low, high = np.column_stack([units, least]), np.column_stack([units, most])
        low[:, kind], high[:, kind] = units[:, kind] - most, units[:, kind] - least
        return Limits(low, high, units.sum(axis=1))


def write_occupancy_bounds(specification: Specification, solution: Solution, folder: Path) -> bool:
    """Store each area's least and most occupied units. Returns False where units are not told apart as occupied.

    Every occupied unit has a resident, and none has more than the most per unit. Where there are households, each has
    one unit. Larger areas' bounds are sums.
    """
    residence, tree, leaf = specification.residence, solution.tree, specification.hierarchy.leaf_depth
    if not (specification.units and residence and residence.occupied is not None):
        return False
    kind = specification.units.type_of_cell[residence.occupied][0]
    bounds = np.empty((tree.size(leaf), 2), np.int64)
    for partition in tree.partitions(leaf):
        areas = partition.areas
        if households := specification.households:
            counts = solution.read(households.name, leaf, areas)
            bounds[areas.start : areas.stop] = households.headcounts(counts)[:, None]
            continue
        residents = solution.read("persons", leaf, areas) @ (specification.persons.type_of_cell == kind)
        bounds[areas.start : areas.stop, 0] = -(-residents // residence.most[kind])
        bounds[areas.start : areas.stop, 1] = np.minimum(residents, tree.units(leaf, areas)[:, kind])
    for depth in range(leaf, -1, -1):
        with atomic_file(folder / f"{depth}.npy") as partial, partial.open("wb") as file:
            np.save(file, bounds)
        if depth:
            bounds = np.add.reduceat(bounds, tree.descendants(depth - 1, range(tree.size(depth - 1)), depth)[:-1])
    return True
