"""A spine reduced to what a forecast needs: classes of alike areas, and a sample of each level's or kind's areas.

The sample is systematic, along the areas sorted by shape. An area that is taken with probability p stands for 1 / p
areas (Horvitz and Thompson 1952). A published area, on the spine or off it, is a set of whole subtrees, and the spine's
areas above those hold only a part of it. An overlap is one such pair: a sampled area, and an area of the spine that it
partly covers.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tallyveil.forecast.spine import AreaClasses, Spine, children_by_class, classes_of, counts
from tallyveil.runtime.arrays import Floats, Ints, Sparse

# No sample of a grouping has fewer areas, however slow. Fewer would give a forecast that is mostly sampling error.
FEWEST_AREAS = 20
# The sampled areas of an outline that is only for comparing one budget with another.
SMALL_OUTLINE = 24


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The overlaps at one depth. The matrices of children have a column for each class of the level below."""

    depth: int
    by_area: Sparse  # sampled areas by overlaps
    spine_class: Ints  # the class of each overlap's area of the spine
    family: Ints  # its row in `children`
    children: Sparse
    inside: Sparse  # its children that lie wholly in the sampled area
    outside: Sparse  # and those that lie wholly out of it
    above: Ints  # for each overlap one level down, the overlap here that holds it
    gather: Sparse  # the same as a matrix: overlaps here by overlaps one level down


@dataclass(frozen=True, eq=False)
class AreaSample:
    """Some of a grouping's `areas`. Each stands for `weights` of them, and has residence `types` and so many `leaves`.

    `types` has a bit for each type. `depths` has the depth at which each one's deepest whole subtree starts.
    """

    areas: int
    weights: Floats
    types: Ints
    leaves: Ints
    depths: Ints
    overlaps: tuple[Overlaps, ...]


@dataclass(frozen=True, eq=False)
class Outline:
    """A spine with about `most` sampled areas in each grouping, and twice as many classes in each level."""

    spine: Spine
    most: int
    _samples: dict[str, AreaSample] = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[AreaClasses]:
        return classes_of(self.spine, 2 * self.most)

    @cached_property
    def children(self) -> list[Sparse]:
        """For each depth above the leaves, its classes by the classes of their children."""
        levels = enumerate(self.classes[:-1])
        return [children_by_class(self.spine, depth, level.typical, self.classes[depth + 1]) for depth, level in levels]

    def sample(self, grouping: str) -> AreaSample:
        if grouping not in self._samples:
            self._samples[grouping] = _sample_of(self.spine, self.classes, grouping, self.most)
        return self._samples[grouping]


def _sample_of(spine: Spine, classes: list[AreaClasses], grouping: str, most: int) -> AreaSample:
    """Sample at most `most` of the grouping's areas, and fewer where each straddles many families."""
    tops, straddled = _subtrees(spine, spine.groupings[grouping])
    areas = int(spine.groupings[grouping].max()) + 1
    types, leaves, depths, siblings, pieces = np.zeros((5, areas), np.int64)
    for depth, (top, area) in enumerate(tops):
        np.bitwise_or.at(types, area, spine.types_under[depth][top])
        np.add.at(leaves, area, spine.leaves_under[depth][top])
        np.add.at(pieces, area, 1)
        depths[area] = depth
        if depth:
            siblings[area] = np.diff(spine.starts[depth - 1])[spine.parents[depth][top]]
    wanted = min(most, max(FEWEST_AREAS, 4 * most * areas // max(straddled, 1)))
    chosen, weights = _choose(types, np.lexsort([leaves, siblings, pieces, depths, types]), wanted)
    number = np.full(areas, -1)
    number[chosen] = np.arange(len(chosen))
    tops = [(top[number[area] >= 0], number[area][number[area] >= 0]) for top, area in tops]
    overlaps = _overlaps(spine, classes, tops, len(chosen))
    return AreaSample(areas, weights, types[chosen], leaves[chosen], depths[chosen], overlaps)


def _subtrees(spine: Spine, area_of_leaf: Ints) -> tuple[list[tuple[Ints, Ints]], int]:
    """Cut published areas into their largest whole subtrees. `area_of_leaf` is each leaf's published area, or -1.

    A node of the spine lies within one area if the least and the greatest of these under it agree. Returns, for each
    depth, the subtrees' roots and their areas; and the number of pairs of an area and the parent of such a root.
    """
    least, greatest = spine.folded(np.minimum, area_of_leaf), spine.folded(np.maximum, area_of_leaf)
    tops, straddled = [], 0
    for depth, area in enumerate(least):
        mixed_above = (least[depth - 1] != greatest[depth - 1])[spine.parents[depth]] if depth else True
        top = np.flatnonzero((area == greatest[depth]) & (area >= 0) & mixed_above)
        tops.append((top, area[top]))
        straddled += len(np.unique(area[top] * len(area) + spine.parents[depth][top]))
    return tops, straddled


def _choose(types: Ints, order: Ints, wanted: int) -> tuple[Ints, Floats]:
    """About `wanted` areas, taken systematically along `order`, and how many areas each stands for.

    `order` sorts the areas by `types` first. Each set of residence types gets a part in proportion to the cube root of
    its number of areas. That favours rare ones, which tables single out.
    """
    if len(order) <= wanted:
        return np.arange(len(order)), np.ones(len(order))
    _, sizes = np.unique(types, return_counts=True)
    parts = np.cbrt(sizes) / np.cbrt(sizes).sum()
    chance = np.repeat(np.minimum(wanted * parts / sizes, 1), sizes)
    taken = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
    return order[taken], 1 / chance[taken]


def _overlaps(
    spine: Spine, classes: list[AreaClasses], tops: list[tuple[Ints, Ints]], sampled: int
) -> tuple[Overlaps, ...]:
    """The overlaps at each depth, from the deepest up to the root.

    `tops[depth]` has the roots of whole subtrees, and which of the `sampled` areas each lies in. `partial` and
    `partial_area` have each overlap's area of the spine and its sampled area, at the depth last done.
    """
    levels = []
    partial = partial_area = np.zeros(0, np.int64)
    for depth in reversed(range(spine.leaf_depth)):
        (top, top_area), below, size = tops[depth + 1], classes[depth + 1], len(spine.parents[depth])
        child, area = np.concatenate([top, partial]), np.concatenate([top_area, partial_area])
        if not len(child):
            continue
        pairs, pair = np.unique(area * size + spine.parents[depth + 1][child], return_inverse=True)
        partial_area, partial = np.divmod(pairs, size)
        parents, family = np.unique(partial, return_inverse=True)
        children, shape = children_by_class(spine, depth, parents, below), (len(pairs), len(below.typical))
        inside = counts(pair[: len(top)], below.of[top], shape)
        outside = children[family] - counts(pair, below.of[child], shape)
        spine_class, above = classes[depth].of[partial], pair[len(top) :]
        by_area, gather = (
            counts(rows, np.arange(len(rows)), (n, len(rows)))
            for rows, n in ((partial_area, sampled), (above, len(pairs)))
        )
        levels.append(Overlaps(depth, by_area, spine_class, family, children, inside, outside, above, gather))
    return tuple(levels)
