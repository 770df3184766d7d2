"""The two sources of margins of error, each of which gives those of any areas."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from tallyveil.engines.replicates import Replicate
from tallyveil.estimate.solution import Solution
from tallyveil.geography.tree import Tree
from tallyveil.margins.ends import Ends, Errors, ends_of
from tallyveil.margins.files import ErrorFiles
from tallyveil.margins.replicated import replicated
from tallyveil.margins.subjects import Subjects
from tallyveil.margins.sums import Areas, sum_of_areas
from tallyveil.runtime.arrays import Ints


class Margins(NamedTuple):
    """Some areas by a universe's lines."""

    published: Ints
    errors: Errors
    ends: Ends


class Source(Protocol):
    def margins(self, tree: Tree, subjects: Subjects, areas: Areas, published: Ints) -> Margins: ...


@dataclass(frozen=True)
class Posterior:
    """The errors that a release stores."""

    files: ErrorFiles

    def margins(self, tree: Tree, subjects: Subjects, areas: Areas, published: Ints) -> Margins:
        errors = sum_of_areas(tree, partial(self.files.read, subjects.universe), areas, published.shape[1])
        return Margins(published, errors, ends_of(published, errors, capacity_of(tree, subjects, areas)))


@dataclass(frozen=True)
class Reruns:
    """Finished replicates. `missed` is as `replicated` takes it, by universe."""

    replicates: list[Replicate]
    missed: dict[str, float]

    def margins(self, tree: Tree, subjects: Subjects, areas: Areas, published: Ints) -> Margins:
        missed, capacity = self.missed[subjects.universe], capacity_of(tree, subjects, areas)
        return Margins(published, *replicated(published, self._reruns(subjects, areas), missed, capacity))

    def _reruns(self, subjects: Subjects, areas: Areas) -> Iterator[tuple[Ints, Ints]]:
        for each in self.replicates:
            stand_in = each.stand_in(subjects.specification.universe(subjects.universe), areas.depth)
            yield counts_in(stand_in, subjects, areas), counts_in(each.estimation.solution, subjects, areas)


def counts_in(solution: Solution, subjects: Subjects, areas: Areas) -> Ints:
    """The areas by the lines of their depth."""
    cells = areas.total(solution.tree, lambda partition: solution.read(subjects.universe, areas.depth, partition.areas))
    return subjects.counts(cells, areas.depth)


def capacity_of(tree: Tree, subjects: Subjects, areas: Areas) -> Ints:
    return subjects.capacity(areas.total(tree, lambda partition: tree.units(areas.depth, partition.areas)), areas.depth)
