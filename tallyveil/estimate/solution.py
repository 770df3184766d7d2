"""The reconciled counts on disk: a sparse matrix for each universe, level and partition, and a programme's records."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from tallyveil.geography.tree import Partition, Tree
from tallyveil.runtime.arrays import Sparse, sum_rows
from tallyveil.runtime.atomic import atomic_file
from tallyveil.spec.cells import Records
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Solution:
    folder: Path
    tree: Tree

    def path(self, universe: str, partition: Partition) -> Path:
        return self.folder / f"{universe}-{partition.depth:02}-{partition.number:05}.npz"

    def write(self, universe: str, partition: Partition, counts: Sparse) -> None:
        with atomic_file(self.path(universe, partition)) as partial, partial.open("wb") as file:
            sp.save_npz(file, counts, compressed=False)

    def read(self, universe: str, depth: int, areas: range) -> Sparse:
        """The counts of some consecutive areas, as areas by cells."""
        partitions = self.tree.partitions(depth, areas)
        counts = sp.vstack([sp.load_npz(self.path(universe, p)) for p in partitions], format="csr")
        first = areas.start - partitions[0].areas.start
        return counts[first : first + len(areas)]

    def write_sums(self, universe: str, partition: Partition) -> None:
        """Write a partition's counts as the sums of the level below."""
        depth, areas = partition.depth, partition.areas
        starts = self.tree.descendants(depth, areas, depth + 1)
        parts = self.tree.partitions(depth + 1, range(starts[0], starts[-1]))
        groups = [self.tree.parents(depth + 1, part.areas) - areas.start for part in parts]
        sums: Sparse = sum(
            sum_rows(sp.load_npz(self.path(universe, part)), np.where(group < len(areas), group, -1), len(areas))
            for part, group in zip(parts, groups, strict=True)
        )
        self.write(universe, partition, sums.sorted_indices())

    def write_records(self, universe: Universe, partition: Partition, records: Records) -> None:
        """Write the records and counts of a partition of leaves. The areas are in order, and numbered from 0."""
        sizes = np.bincount(records.area, records.count, len(partition.areas)).astype(np.int64)
        values = records.values if records.count is None else np.repeat(records.values, records.count, axis=0)
        with atomic_file(self._records(universe, partition)) as partial, partial.open("wb") as file:
            homes: dict[str, Any] = {} if records.home is None else {"home": records.home.astype(np.int32)}
            np.savez(file, sizes=sizes, values=values.astype(np.int16, copy=False), **homes)
        self.write(universe.name, partition, universe.cells.tabulate(records, len(partition.areas)))

    def write_all(self, universe: Universe, records_of: Callable[[range], Records]) -> None:
        """Write every level, from the records of each partition of leaves. The root comes last."""
        *upper, leaves = (self.tree.partitions(depth) for depth in range(len(self.tree.cuts)))
        for partition in leaves:
            self.write_records(universe, partition, records_of(partition.areas))
        for partition in chain(*reversed(upper)):
            self.write_sums(universe.name, partition)

    def read_records(self, universe: Universe, leaves: range) -> Records:
        """What `write_records` stored of some consecutive leaves, whose areas are in order, and numbered from 0."""
        depth = len(self.tree.cuts) - 1
        sizes, values, homes = [], [], []
        for partition in self.tree.partitions(depth, leaves):
            with np.load(self._records(universe, partition)) as stored:
                of_leaves, first = stored["sizes"], max(leaves.start - partition.areas.start, 0)
                sizes.append(of_leaves[first : leaves.stop - partition.areas.start])
                rows = slice(start := of_leaves[:first].sum(), start + sizes[-1].sum())
                values.append(stored["values"][rows])
                homes += [stored["home"][rows]] if "home" in stored else []
        areas = np.repeat(np.arange(len(leaves)), np.concatenate(sizes))
        return Records(areas, np.concatenate(values), None, np.concatenate(homes) if homes else None)

    def _records(self, universe: Universe, partition: Partition) -> Path:
        return self.path(universe.name, partition).with_suffix(".records")
