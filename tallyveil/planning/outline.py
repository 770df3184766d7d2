"""A spine reduced to what a prediction needs: classes of alike areas, and a sample of each grouping's areas."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from tallyveil.estimate.pool.components import decomposition_of
from tallyveil.estimate.pool.covariance import basis_of
from tallyveil.planning.classes import Classes, children_by_class, classes_of
from tallyveil.planning.sample import FEWEST_AREAS, Sample, sample_of
from tallyveil.planning.spine import Spine
from tallyveil.runtime.arrays import Sparse
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# How many numbers one level's covariances may hold: 800 areas of the US preset, and more of a smaller domain.
VALUES_PER_LEVEL, MOST_AREAS = 819_200, 5_000
# A kind of area such as "urban" can straddle most of a nation's families. Past this many numbers it is left out.
MOST_VALUES = 12_000_000
# The sampled areas of an outline that is only for comparing one budget with another.
SMALL_OUTLINE = 24


@dataclass(frozen=True, eq=False)
class Outline:
    """Each level has about `most` sampled areas, and twice as many classes."""

    spine: Spine
    most: int
    _samples: dict[str, Sample] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[Classes]:
        return classes_of(self.spine, 2 * self.most)

    @cached_property
    def children(self) -> list[Sparse]:
        """For each depth above the leaves, its classes by the classes of their children."""
        levels = enumerate(self.classes[:-1])
        return [children_by_class(self.spine, depth, level.model, self.classes[depth + 1]) for depth, level in levels]

    def sample(self, grouping: str) -> Sample:
        if grouping not in self._samples:
            self._samples[grouping] = sample_of(self.spine, self.classes, grouping, self.most)
        return self._samples[grouping]


def outline_of(specification: Specification, spine: Spine) -> Outline:
    return Outline(spine, min(max(VALUES_PER_LEVEL // _values(specification), FEWEST_AREAS), MOST_AREAS))


def predictable(specification: Specification, outline: Outline) -> list[str]:
    """Every level, and the kinds of area that are not too scattered."""
    most = MOST_VALUES // _values(specification)
    return [
        name
        for name in outline.spine.groupings
        if name in specification.hierarchy.names
        or all(len(overlaps.family) <= most for overlaps in outline.sample(name).overlaps)
    ]


def _values(specification: Specification) -> int:
    return max(map(_values_of, specification.universes))


def _values_of(universe: Universe) -> int:
    """How many numbers one area's covariances hold."""
    if universe.programme:
        components = decomposition_of(universe.programme).components if universe.budget else ()
        return sum(component.ranks[0] ** 2 for component in components)
    return math.prod(basis_of(universe).shape)
