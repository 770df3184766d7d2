"""The shape of a country's spine, which is all that a forecast knows of it, and its classes of alike areas.

An area's covariance from its own subtree depends only on that subtree's shape. So areas are numbered from the leaves up
by the multiset of their children's numbers, as in the test of tree isomorphism (Aho, Hopcroft and Ullman 1974), and a
nation needs only a few thousand covariances. Where a level has too many shapes, areas with the same residence types and
nearly the same size share a class, and the median one stands for it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil.geography.public import PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.runtime.arrays import Ints, Sparse

# The steps in a size's logarithm that are tried in turn. Wider ones make fewer classes, of less alike areas.
STEPS = (0.06, 0.12, 0.25, 0.5, 1.0, 2.0, np.inf)


@dataclass(frozen=True, eq=False)
class Spine:
    """For each depth, the areas' `parents`, and in `chains` how many levels' budgets each area spends.

    `types` has a bit for each residence type that a leaf has. `groupings` are the levels and then the kinds of area,
    each with every leaf's area, or -1 for none.
    """

    split_by: tuple[str, ...]
    parents: tuple[Ints, ...]
    chains: tuple[Ints, ...]
    types: Ints
    groupings: dict[str, Ints]

    @property
    def leaf_depth(self) -> int:
        return len(self.parents) - 1

    @cached_property
    def starts(self) -> tuple[Ints, ...]:
        """For each depth above the leaves, where each area's children start, and the last one's end."""
        return tuple(np.searchsorted(below, np.arange(below[-1] + 2)) for below in self.parents[1:])

    @cached_property
    def leaves_under(self) -> list[Ints]:
        return self.folded(np.add, np.ones(len(self.types), np.int64))

    @cached_property
    def types_under(self) -> list[Ints]:
        return self.folded(np.bitwise_or, self.types)

    def folded(self, operation: np.ufunc, of_leaves: Ints) -> list[Ints]:
        """For each depth, the leaves' values combined within each area."""
        levels = [of_leaves]
        for starts in reversed(self.starts):
            levels.insert(0, operation.reduceat(levels[0], starts[:-1]))
        return levels


def spine_of(tree: Tree, listing: PublicFolder, split_by: tuple[str, ...]) -> Spine:
    """The shape of `tree`, with each leaf's areas read from `listing`. A grouping with no area is left out."""
    levels = [(depth, range(tree.size(depth))) for depth in range(len(tree.cuts))]
    types = np.zeros(len(levels[-1][1]), np.int64)
    for bit, present in enumerate(tree.types_present(*levels[-1]).T):
        types[present] |= 1 << bit
    leaves = tree.leaves_of(range(listing.parts[-1].rows.stop))
    groupings = {}
    for depth, name in enumerate(listing.groupings):
        if depth == len(levels) - 1:
            groupings[name] = np.arange(len(types))
            continue
        ids = pq.ParquetDataset(listing.paths, partitioning=None).read([name])[name].filter(leaves >= 0)
        areas = groupings[name] = np.empty(len(types), np.int64)
        areas[leaves[leaves >= 0]] = pc.index_in(ids, pc.unique(ids).drop_null()).fill_null(-1).to_numpy()
    parents, chains = (tuple(read(*level) for level in levels) for read in (tree.parents, tree.chains))
    return Spine(
        split_by, parents, chains, types, {name: areas for name, areas in groupings.items() if areas.max() >= 0}
    )


@dataclass(frozen=True, eq=False)
class AreaClasses:
    """One level's classes: each area's class, the `typical` area of each, and whether its areas are exactly alike."""

    of: Ints
    typical: Ints
    exact: bool


def classes_of(spine: Spine, most: int) -> list[AreaClasses]:
    """For each depth, at most `most` classes, unless there are more sets of residence types than that."""
    leaves = _numbered(spine.chains[-1], spine.types)
    levels = [AreaClasses(leaves, np.unique(leaves, return_index=True)[1], True)]
    for depth in reversed(range(spine.leaf_depth)):
        starts, chains, sizes = spine.starts[depth], spine.chains[depth], spine.leaves_under[depth]
        # A sum of random numbers tells one multiset of classes from another.
        marks = np.random.default_rng(0).integers(1 << 62, size=len(levels[0].typical))
        of = _numbered(chains, np.add.reduceat(marks[levels[0].of], starts[:-1]))
        exact = bool(of.max() < most)
        for step in STEPS:
            if of.max() >= most:
                rough = [np.ceil(np.log(count) / step).astype(np.int64) for count in (np.diff(starts), sizes)]
                of = _numbered(chains, spine.types_under[depth], *rough)
        members = np.bincount(of)
        middle = np.lexsort([sizes, np.diff(starts), of])[np.cumsum(members) - (members + 1) // 2]
        levels.insert(0, AreaClasses(of, middle, exact))
    return levels


def children_by_class(spine: Spine, depth: int, areas: Ints, below: AreaClasses) -> Sparse:
    """How many children each of the areas has in each class of the level below."""
    starts = spine.starts[depth]
    sizes = starts[areas + 1] - starts[areas]
    children = np.repeat(starts[areas] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return counts(np.repeat(np.arange(len(areas)), sizes), below.of[children], (len(areas), len(below.typical)))


def counts(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Sparse:
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _numbered(*keys: Ints) -> Ints:
    """A number for each distinct combination of the keys."""
    number = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        distinct = np.unique(key)
        number = number * len(distinct) + np.searchsorted(distinct, key)
        number = np.searchsorted(np.unique(number), number)
    return number
