"""What the pooling of a cube and of a programme share: the two passes of least squares over a tree of areas.

Going up, a family's children have estimates m_i with covariances V_i from their own subtrees, and so S = sum of V_i.
Their parent measures y = A x + noise with the weights W. From its subtree, it has

    V = (S^-1 + A' W A)^-1,    m = sum of m_i + V A' W (y - A sum of m_i).

Going down, the parent's final estimate f has the covariance F. With the gain G_i = V_i S^-1, a child's are

    f_i = m_i + G_i (f - sum of m_i),    F_i = V_i - G_i (S - F) G_i'.

Those are the best linear unbiased estimates (after Cumings-Menon, arXiv 2404.13164). The way up has two forms. A cube
keeps V, which rules make singular (`Basis.upward`). A programme keeps V^-1, which unmeasured areas make singular
(`marginals.upward`). Neither needs data, so the planner calls them too. Areas of one *class* have the same covariance.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from tallyveil.geography.tree import Partition, Tree
from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

# Noise with less variance is all but always zero. Weighing it more would only spoil the conditioning.
LEAST_VARIANCE = 1e-4


class TableEstimates(NamedTuple):
    """A table's estimates as lines by areas, their variances as classes by lines, and `which` class each area is."""

    table: Table
    values: Floats
    variances: Floats
    which: Ints


class Families:
    """A partition's areas by parent. Area i is in family `of_area[i]`, and `only` marks the families of one child."""

    def __init__(self, tree: Tree, partition: Partition) -> None:
        self.parents, self.starts = tree.families(partition)
        self.of_area: Ints = np.repeat(np.arange(len(self.parents)), np.diff(self.starts))
        self.only: Bools = np.diff(self.starts) == 1

    def children(self, which: Ints) -> Sparse:
        """Families by classes: how many children are of each, given each area's class."""
        return sp.csr_array((np.ones(len(which)), (self.of_area, which)))


@dataclass(frozen=True, eq=False)
class TreePooling:
    """One universe's pooling. Its jobs, one for each partition, exchange their results through files in `folder`."""

    specification: Specification
    universe: Universe
    tree: Tree
    folder: Path

    def path(self, kind: str, partition: Partition) -> Path:
        return self.folder / f"{self.universe.name}-{kind}-{partition.depth:02}-{partition.number:05}.npz"

    def below(self, partition: Partition) -> list[Partition]:
        """The partitions that hold this one's children."""
        starts = self.tree.descendants(partition.depth, partition.areas, partition.depth + 1)
        return self.tree.partitions(partition.depth + 1, range(starts[0], starts[-1]))


def summed(children: Sparse, covariances: Floats) -> Floats:
    """S for each family, from its number of children in each class and the classes' covariances."""
    shape = covariances.shape[1:]
    sums: Floats = (children @ covariances.reshape(len(covariances), int(np.prod(shape)))).reshape(-1, *shape)
    return sums


def given_parent(child: Floats, family: Floats, family_inverse: Floats, parent: Floats, only: Bools) -> Floats:
    """F_i for each class, from V_i, S, S^-1 and F. An `only` child is its parent, and gets F."""
    gain = child @ family_inverse
    # Rearranged so that nothing cancels where V_i is huge, as it is in a direction that was not measured.
    rest = np.eye(child.shape[-1]) - gain
    final: Floats = rest @ child @ rest.swapaxes(-1, -2) + gain @ (family - child + parent) @ gain.swapaxes(-1, -2)
    final[only] = parent[only]
    return final


def distinct(major: Ints, minor: Ints) -> tuple[Ints, Ints]:
    """Classes of areas that agree in two keys: the first area of each class, and each area's class."""
    _, first, which = np.unique(major * (minor.max() + 1) + minor, return_index=True, return_inverse=True)
    return first, which
