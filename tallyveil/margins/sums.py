"""The error of a sum of parts, whose errors are correlated because all the parts add to a whole that is known better.

Parts with the variances V_i make up a whole with the variance W. Any two are taken to have the covariance k V_i V_j,
with the one k that gives W. It is negative if the whole was measured well, and positive if the parts share an error.
So one part has its own variance, and all of them together have exactly W.

The parts are a table's lines, or the areas of a family. Any set of areas is added up family by family, from the leaves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.geography.tree import Partition, Tree
from tallyveil.margins.ends import Errors
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse, sum_rows

# The approximation can cancel too much. A sum keeps at least this part of its terms' variances.
LEAST_KEPT = 1e-3
# Gives the errors of some consecutive areas at a depth.
Reader = Callable[[int, range], Errors]


@dataclass(frozen=True, eq=False)
class Areas:
    """`count` areas, each made of some of the spine's at one depth: `nodes[i]` is part of the area `groups[i]`."""

    depth: int
    nodes: Ints
    groups: Ints
    count: int

    @classmethod
    def of_leaves(cls, tree: Tree, depth: int, leaves: Ints, groups: Ints, count: int) -> "Areas":
        """Areas from their leaves, which must make whole areas at `depth`. A negative leaf or group is left out."""
        kept = (leaves >= 0) & (groups >= 0)
        nodes = leaves[kept]
        for below in range(len(tree.cuts) - 1, depth, -1):
            nodes = tree.parents_of(below, nodes)
        return cls(depth, *np.divmod(np.unique(nodes * count + groups[kept]), max(count, 1)), count)

    def total(self, tree: Tree, read: Callable[[Partition], Sparse]) -> Sparse:
        """Each area's sum of the rows that `read` gives for a partition of the spine. They may be dense or sparse."""
        return reduce(add, (members @ read(partition) for partition, members in self.by_partition(tree)))

    def by_partition(self, tree: Tree) -> Iterator[tuple[Partition, Sparse]]:
        """The partitions that the areas touch, and at least one. Each comes with the 0/1 matrix of these by its own."""
        for partition, here in _by_partition(tree, self.depth, self.nodes) or [
            (tree.partitions(self.depth)[0], slice(0))
        ]:
            where = self.groups[here], self.nodes[here] - partition.areas.start
            yield partition, sp.csr_array((np.ones(len(where[0]), np.int64), where), (self.count, len(partition.areas)))


def coupling(whole: NDArray[Any], total: NDArray[Any], squares: NDArray[Any]) -> Floats:
    """k, from W and the sums of the parts' V and V^2. It is 0 where at most one part is uncertain."""
    pairs = total**2 - squares
    k: Floats = np.divide(whole - total, pairs, out=np.zeros(pairs.shape), where=pairs > 1e-6 * total**2)
    return k


def join(
    k: Floats, total: Floats, own: Floats, shared: Floats, squares: Floats, weighted: Floats
) -> tuple[Floats, Floats]:
    """The variance of a sum of pieces of the parts, and its covariance with the whole. `total` is the sum of all V.

    A piece has the covariance x with its own part. The last four are sums over the pieces: of their variances, of x, of
    x^2, and of x V.
    """
    return np.maximum(own + k * (shared**2 - squares), LEAST_KEPT * own), shared + k * (total * shared - weighted)


def sum_of_lines(errors: Errors, parts: Ints, weights: Sparse) -> Errors:
    """The errors of weighted sums of a table's lines. Its last line is the whole of its cells, the `parts`."""
    variance = errors.variance.astype(float)
    of_parts, independent = variance[:, parts], variance @ weights.power(2)
    rest = np.maximum(variance[:, -1] - of_parts.sum(axis=1), 0)  # of records that are in none of the parts
    k = coupling(variance[:, -1], of_parts.sum(axis=1) + rest, (of_parts**2).sum(axis=1) + rest**2)
    paired = k[:, None] * ((variance @ weights) ** 2 - variance**2 @ weights.power(2))
    return Errors(errors.bias @ weights, np.maximum(independent + paired, LEAST_KEPT * independent))


def sum_of_areas(tree: Tree, read: Reader, areas: Areas, width: int) -> Errors:
    """The errors of the areas' first `width` lines.

    An area's *piece* is its part of one of the spine's areas. Level by level, the pieces in a family are joined into a
    piece of the parent, until the area has only one. A piece that is all of its spine area has that area's errors.
    `carried` has, for each other piece, its bias, its variance, and its covariance with the spine area.
    """
    found, carried = np.zeros((2, areas.count, width), np.float32), np.zeros((3, 0, width), np.float32)
    nodes, groups, whole = areas.nodes, areas.groups, np.ones(len(areas.nodes), bool)
    for depth in range(areas.depth, -1, -1):
        last, row = np.bincount(groups)[groups] == 1, np.cumsum(~whole) - 1
        joined = _Joined.of(tree, depth, nodes, groups, whole, ~last, areas.count)
        above, needed = np.zeros((3, np.count_nonzero(~joined.whole), width), np.float32), last | (joined.row >= 0)
        for partition, span in _by_partition(tree, depth, nodes[needed]):
            own, here = read(depth, partition.areas)[:, :width], np.flatnonzero(needed)[span]
            places, done = nodes[here] - partition.areas.start, last[here]
            pieces = np.stack([own.bias[places], own.variance[places], own.variance[places]])
            pieces[:, ~whole[here]] = carried[:, row[here[~whole[here]]]]
            found[:, groups[here[done]]] = pieces[:2, done]
            if not done.all():
                rows, into = np.unique(joined.row[here[~done]], return_inverse=True)
                parents = read(depth - 1, tree.families(partition)[0])[:, :width]
                above[:, rows] = _join(tree.families(partition)[1], own, parents, places[~done], pieces[:, ~done], into)
        nodes, groups, whole, carried = joined.nodes, joined.groups, joined.whole, above
    return Errors(*found)


@dataclass(frozen=True, eq=False)
class _Joined:
    """The pieces of the level above. `row` numbers those that are not `whole`, for each piece that goes into one."""

    nodes: Ints
    groups: Ints
    whole: Bools
    row: Ints

    @classmethod
    def of(
        cls, tree: Tree, depth: int, nodes: Ints, groups: Ints, whole: Bools, rising: Bools, count: int
    ) -> "_Joined":
        keys, into = np.unique(tree.parents_of(depth, nodes[rising]) * count + groups[rising], return_inverse=True)
        parents, row = keys // count, np.full(len(nodes), -1)
        complete = np.bincount(into, whole[rising]) == tree.children_of(depth - 1, parents) if depth else keys < 0
        row[rising] = np.where(complete, -1, np.cumsum(~complete) - 1)[into]
        return cls(parents, keys % count, complete, row)


def _join(starts: Ints, children: Errors, parents: Errors, places: Ints, pieces: Floats, into: Ints) -> Floats:
    """Join pieces of the children at `places` into pieces of their parents. `starts` has each family's first child.

    The sum of the children's biases is not quite the parent's, and a piece takes its part of the difference.
    """
    variance, family = children.variance.astype(float), np.zeros(into.max() + 1, np.int64)
    family[into] = np.searchsorted(starts, places, side="right") - 1
    total, squares, biases = (
        np.add.reduceat(each, starts[:-1])[family] for each in (variance, variance**2, children.bias)
    )
    with_own = pieces[2].astype(float)
    terms = pieces[0], pieces[1], with_own, with_own**2, with_own * variance[places]
    bias, *sums = (sum_rows(term, into, len(family)) for term in terms)
    bias += sums[1] / np.maximum(total, 1e-30) * (parents.bias[family] - biases)
    return np.stack([bias, *join(coupling(parents.variance[family], total, squares), total, *sums)])


def _by_partition(tree: Tree, depth: int, nodes: Ints) -> list[tuple[Partition, slice]]:
    """Each partition that holds some of the sorted `nodes`, with their span."""
    edges = np.searchsorted(nodes, tree.cuts[depth])
    return [
        (each, slice(*edges[at : at + 2]))
        for at, each in enumerate(tree.partitions(depth))
        if edges[at] < edges[at + 1]
    ]
