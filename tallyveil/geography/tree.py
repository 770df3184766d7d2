"""The spine as a tree of numbered areas, on disk. It is built from a release's public files alone.

Each level's areas are numbered so that a family is a run of consecutive numbers. The arrays are memory-mapped,
so a step pays only for the slice that it uses.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallyveil import sql
from tallyveil.geography.public import FOLDERS
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.parquet import read_rows
from tallyveil.spec.specification import Specification

# A partition holds whole families with about this many measured values, or a single larger family.
VALUES_PER_PARTITION = 12_000_000
# Smaller levels are still cut this finely, to keep the cores busy, but not below FEWEST_AREAS.
PARTITIONS_WANTED, FEWEST_AREAS = 12, 100


@dataclass(frozen=True)
class Partition:
    depth: int
    number: int
    areas: range

    @property
    def file_name(self) -> str:
        """The name of its file in a release's `estimates` and `errors`."""
        return f"level-{self.depth:02}-{self.number:05}.parquet"


def partitions_of(cuts: list[list[int]], depth: int, wanted: range) -> list[Partition]:
    """The partitions of a level that hold any of the wanted areas."""
    spans = enumerate(pairwise(cuts[depth]))
    return [Partition(depth, n, range(a, b)) for n, (a, b) in spans if a < wanted.stop and b > wanted.start]


@dataclass(frozen=True)
class Tree:
    folder: Path

    def _array(self, name: str, depth: int) -> Ints:
        if (name, depth) not in self._mapped:
            self._mapped[name, depth] = np.asarray(np.load(self.folder / f"{name}-{depth}.npy", mmap_mode="r"))
        return self._mapped[name, depth]

    @cached_property
    def _mapped(self) -> dict[tuple[str, int], Ints]:
        return {}

    def __reduce__(self) -> tuple[type["Tree"], tuple[Path]]:
        """A job carries the folder alone."""
        return Tree, (self.folder,)

    @cached_property
    def cuts(self) -> list[list[int]]:
        """For each level, the first area of each partition, and then the number of areas."""
        return list(json.loads((self.folder / "partitions.json").read_text(encoding="utf-8")))

    def size(self, depth: int) -> int:
        return self.cuts[depth][-1]

    def partitions(self, depth: int, overlapping: range | None = None) -> list[Partition]:
        return partitions_of(self.cuts, depth, range(self.size(depth)) if overlapping is None else overlapping)

    def id_file(self, depth: int) -> Path:
        """The level's areas, with the columns `area`, `id` and `parent`."""
        return self.folder / f"ids-{depth}.parquet"

    def ids(self, depth: int, areas: range) -> pa.Array:
        return read_rows(self.id_file(depth), areas)["id"].combine_chunks()

    def parents(self, depth: int, areas: range) -> Ints:
        return self._array("parent", depth)[areas.start : areas.stop].astype(np.int64)

    def parents_of(self, depth: int, areas: Ints) -> Ints:
        return self._array("parent", depth)[areas].astype(np.int64)

    def children_of(self, depth: int, areas: Ints) -> Ints:
        """How many children each of some areas has."""
        starts = self._array("first-child", depth)
        return starts[areas + 1] - starts[areas]

    def families(self, partition: Partition) -> tuple[range, Ints]:
        """The partition's parents, and where each one's children start within it (and the last ones end)."""
        parents = self.parents(partition.depth, partition.areas)
        span = range(int(parents[0]), int(parents[-1]) + 1)
        return span, np.searchsorted(parents, np.arange(span.start, span.stop + 1))

    def descendants(self, depth: int, areas: range, below: int) -> Ints:
        """Where each area's descendants start at the depth `below`, and the last one's end."""
        starts = np.arange(areas.start, areas.stop + 1)
        for level in range(depth, below):
            starts = self._array("first-child", level)[starts]
        return starts

    def chains(self, depth: int, areas: range) -> Ints:
        """How many levels' budgets each area spends: none for an only child, else its own and its chain's."""
        return self._array("chain", depth)[areas.start : areas.stop].astype(np.int64)

    def units(self, depth: int, areas: range) -> Ints:
        """Areas by residence types. With no unit file there is one type, and every leaf counts as a unit."""
        return self._array("units", depth)[areas.start : areas.stop].astype(np.int64)

    def types_present(self, depth: int, areas: range) -> Bools:
        return self.units(depth, areas) > 0

    def totals(self, depth: int, areas: range) -> Ints:
        """The invariant populations, at or above the level that has them."""
        return np.array(self._array("total", depth)[areas.start : areas.stop])

    def leaves_of(self, rows: range) -> Ints:
        """For some rows of the list of areas, each one's number among the leaves, or -1 off the spine."""
        leaves: Ints = read_rows(self.folder / "listed.parquet", rows)["leaf"].to_numpy().astype(np.int64)
        return leaves


def build_tree(
    database: duckdb.DuckDBPyConnection,
    specification: Specification,
    public: Path,
    folder: Path,
    cuts: list[list[int]] | None = None,
) -> Tree:
    """Index the `spine`, `invariants` and `areas` under `public`. Given `cuts`, keep those partitions."""
    folder.mkdir(parents=True)
    hierarchy, residence = specification.hierarchy, specification.residence
    sources = {name: sorted((public / name).glob("*.parquet")) for name in FOLDERS}
    parents: list[Ints] = []
    for depth, level in enumerate(hierarchy.names):
        ids = folder / f"ids-{depth}.parquet"
        above = (hierarchy.names[depth - 1], folder / f"ids-{depth - 1}.parquet") if depth else None
        database.execute(sql.query("tree_level", **sources, level=level, above=above, leaf=hierarchy.leaf, out=ids))
        parents.append(database.execute(f"SELECT parent FROM {sql.parquet(ids)}").fetchnumpy()["parent"])
    leaf_ids = folder / f"ids-{hierarchy.leaf_depth}.parquet"
    listed = folder / "listed.parquet"
    database.execute(sql.query("tree_listed", **sources, levels=hierarchy.names, ids=leaf_ids, out=listed))

    def invariants(universe: str, depth: int, codes: tuple[str, ...], counts: NDArray[Any]) -> None:
        ids, level = folder / f"ids-{depth}.parquet", hierarchy.names[depth]
        text = sql.query("tree_invariants", **sources, universe=universe, level=level, codes=codes, ids=ids)
        for batch in database.sql(text).to_arrow_reader():
            area, kind, count = (column.to_numpy() for column in batch.columns)
            counts[area, kind] = count

    units = np.full((len(parents[-1]), specification.persons.types), not residence, np.int64)
    if residence:
        invariants("units", hierarchy.leaf_depth, residence.codes, units)
    chain, total = np.ones(len(units), np.int8), None
    families: list[Ints] = []
    for depth in reversed(range(len(parents))):
        if depth == specification.persons.invariant_depth:
            total = np.zeros(len(units), np.int64)
            invariants("persons", depth, (), total[:, None])
        starts = np.searchsorted(parents[depth], np.arange(parents[depth][-1] + 2))
        only = np.diff(starts) == 1
        spent = np.where(only[parents[depth]], 0, chain) if depth else chain
        arrays: dict[str, NDArray[Any] | None] = {
            "parent": parents[depth],
            "units": units,
            "chain": spent,
            "total": total,
        }
        for name, array in arrays.items():
            if array is not None:
                np.save(folder / f"{name}-{depth}.npy", array)
        if depth:
            np.save(folder / f"first-child-{depth - 1}.npy", starts)
        families.insert(0, starts)
        chain = np.where(only, chain[starts[:-1]] + 1, 1).astype(np.int8)
        units = np.add.reduceat(units, starts[:-1], dtype=np.int64)
        total = None if total is None else np.add.reduceat(total, starts[:-1])
    write_json(
        folder / "partitions.json", cuts or [_cut(starts, specification, starts is families[-1]) for starts in families]
    )
    return Tree(folder)


def _cut(starts: Ints, specification: Specification, leaves: bool) -> list[int]:
    """Cut a level between families. An area above the leaves takes more memory: it has its own covariance."""
    count = int(starts[-1])
    values = (8 if leaves else 16) * max(
        universe.cells.values_in_memory(leaves) for universe in specification.universes
    )
    size = max(1, min(VALUES_PER_PARTITION // values, 200_000, max(FEWEST_AREAS, count // PARTITIONS_WANTED)))
    cuts = [0]
    while cuts[-1] < count:
        cuts.append(int(starts[np.searchsorted(starts, min(cuts[-1] + size, count))]))
    return cuts
