"""A batch: consecutive leaves whose persons and households are searched together, with what the search needs of them.

A batch's objective has the terms of its own leaves and of all their ancestors. Batches interact only through the
ancestors that they share, which `rounds.py` divides among them. An area's row has the marginals of persons and of
households together, those that are measured lowest first, so that each level's row is the start of the one above.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.records.objective import Objective
from tallyveil.estimate.solve.limits import Limits
from tallyveil.estimate.targets import read_sizes, read_targets
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.cells import Marginal, Records, Values
from tallyveil.spec.households import members_of
from tallyveil.spec.universe import Universe


@dataclass(frozen=True, eq=False)
class People:
    """Persons in order of `leaf`, which counts from the batch's first. Every array has a row for each person.

    `home` is their household's number, or -1 for none. `of_home` has its values, which mean nothing at -1. In a crowd,
    a row stands for so many `copies`.
    """

    leaf: Ints
    values: Values
    home: Ints
    of_home: Values
    copies: Ints | None = None

    @classmethod
    def alone(cls, leaf: Ints, values: Values, copies: Ints | None = None) -> "People":
        """Persons with no households."""
        return cls(leaf, values, np.full(len(leaf), -1), np.zeros((len(leaf), 0), np.int16), copies)


def marginals_of(universe: Universe | None, depth: int = 0) -> Sequence[Marginal]:
    """The marginals that are measured at this depth or below it. Absent households have none."""
    return universe.cells.measured(depth) if universe else ()


@dataclass(frozen=True)
class LeafBatch:
    """Consecutive partitions of the leaves: their targets, bounds and sizes, and where their records are stored."""

    estimation: Estimation
    partitions: tuple[Partition, ...]

    @property
    def leaves(self) -> range:
        return range(self.partitions[0].areas.start, self.partitions[-1].areas.stop)

    @property
    def depth(self) -> int:
        return self.partitions[0].depth

    @property
    def _row(self) -> list[tuple[Universe, Marginal]]:
        universes = self.estimation.specification.people
        return sorted(((u, each) for u in universes for each in marginals_of(u)), key=lambda pair: -pair[1].depth)

    def placed(self, universe: Universe | None) -> list[Marginal]:
        """A universe's measured marginals, each with its start in the row."""
        row = self._row
        starts = accumulate((marginal.size for _, marginal in row), initial=0)
        return [replace(each, start=at) for (of, each), at in zip(row, starts, strict=False) if of is universe]

    def width_at(self, depth: int) -> int:
        return sum(marginal.size for _, marginal in self._row if marginal.depth >= depth)

    def targets(self, depth: int, areas: range) -> tuple[Floats, NDArray[np.float32]]:
        """Targets and weights, as areas by the level's row."""
        shape = len(areas), self.width_at(depth)
        targets, weights = np.empty(shape), np.empty(shape, np.float32)
        for universe in self.estimation.specification.people:
            target, weight = read_targets(self.estimation, universe, depth, areas)
            for own, placed in zip(marginals_of(universe, depth), self.placed(universe), strict=False):
                targets[:, placed.span], weights[:, placed.span] = target[:, own.span], weight[:, own.span]
        return targets, weights

    def objective(self, ancestors: Ints) -> Objective:
        """The objective of the leaves and their `ancestors` (leaves by depths). With no records yet, r = -target."""
        targets, weights, rows, start = [], [], [], 0
        for depth, areas in enumerate(ancestors.T):
            target, weight = self.targets(depth, range(areas[0], areas[-1] + 1))
            targets.append(target)
            weights.append(weight.ravel())
            rows.append(start + (areas - areas[0]) * target.shape[1])
            start += target.size
        widths = np.array([target.shape[1] for target in targets])
        residual = np.concatenate([target.ravel() for target in targets])
        return Objective(np.negative(residual, out=residual), np.concatenate(weights), widths, np.column_stack(rows))

    def ancestors(self) -> Ints:
        """Leaves by depths: the number of each leaf's ancestor there. The last column is the leaf itself."""
        columns = [np.array(self.leaves)]
        for depth in range(self.depth, 0, -1):
            first = columns[0][0]
            columns.insert(0, self.estimation.tree.parents(depth, range(first, columns[0][-1] + 1))[columns[0] - first])
        return np.column_stack(columns)

    def sizes(self) -> Ints:
        """The persons that each leaf starts with."""
        return read_sizes(self.estimation, self.estimation.specification.persons, self.depth, self.leaves)

    def limits(self) -> Limits:
        return PartitionJob(self.estimation, "persons", self.partitions[0]).rules.limits(self.depth, self.leaves)

    def earlier_occupied(self) -> tuple[int, Ints, int] | None:
        """The type of unit that can be vacant, each leaf's occupied ones, and the most persons that one holds.

        It is None unless an earlier release has published the occupied units.
        """
        units, residence = self.estimation.specification.units, self.estimation.specification.residence
        if not (units and units.held and residence and residence.occupied is not None):
            return None
        kind, counts = (
            units.type_of_cell[residence.occupied][0],
            self.estimation.earlier.solution.read(units.name, self.depth, self.leaves),
        )
        return kind, counts @ residence.occupied, residence.most[kind]

    def room(self) -> Ints:
        """The most households that each leaf may have."""
        linkage = self.estimation.specification.linkage
        if linkage is None or linkage.unit_type is None:
            return np.full(len(self.leaves), 1 << 40 if linkage else 0)
        return self.estimation.tree.units(self.depth, self.leaves)[:, linkage.unit_type]

    def write(self, people: People) -> None:
        """Store the finished records in the solution, with their counts in the leaves.

        A partition's households are numbered in order of their first members. A leaf's persons are stored by household,
        and those with none come last.
        """
        specification, solution = self.estimation.specification, self.estimation.solution
        everyone = Records(people.leaf + self.leaves.start, np.arange(len(people.leaf)), people.copies)
        for partition in self.partitions:
            chosen = everyone.of_areas(partition.areas)
            persons = Records(chosen.area, people.values[chosen.values], chosen.count)
            if specification.households:
                home = people.home[chosen.values]
                inside = np.flatnonzero(home >= 0)
                _, first, number = np.unique(home[inside], return_index=True, return_inverse=True)
                home[inside], firsts = np.argsort(np.argsort(first))[number], inside[np.sort(first)]
                households = Records(
                    chosen.area[firsts], people.of_home[chosen.values[firsts]], None, np.arange(len(firsts))
                )
                persons = replace(persons, home=home)[np.lexsort([home, home < 0, chosen.area])]
                solution.write_records(specification.households, partition, households)
                if universe := specification.members:
                    counts = universe.cells.tabulate(members_of(persons, households), len(partition.areas))
                    solution.write(universe.name, partition, counts)
            solution.write_records(specification.persons, partition, persons)
