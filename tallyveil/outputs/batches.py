"""The rows of one file of the tables, a batch at a time, as sums of the spine's areas. No part means the summary."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.estimate.estimation import Estimation
from tallyveil.geography.public import VALUES_PER_PART, Part
from tallyveil.margins.subjects import subjects_of
from tallyveil.margins.sums import Areas
from tallyveil.outputs.layout import KEYS, SUMMARY, ReleaseFolder
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.parquet import read_file

# Some areas of a level or a kind, with their ids.
Batch = tuple[str, pa.Array, Areas]
# However wide the tables are, so many areas are taken at once.
FEWEST_AREAS = 100


def file_name(part: Part | None) -> str:
    return part.name if part else SUMMARY


def parts_of(estimation: Estimation, release: ReleaseFolder) -> list[Part]:
    """The parts for which any table has a file."""
    specification = estimation.specification
    return release.parts if specification.tables_at(specification.hierarchy.leaf) else []


def batches_of(estimation: Estimation, release: ReleaseFolder, part: Part | None) -> Iterator[Batch]:
    specification, tree = estimation.specification, estimation.tree
    if part:
        leaf = specification.hierarchy.leaf
        ids = read_file(release.areas / part.name, [leaf])[0]
        yield from _batches(estimation, leaf, ids, tree.leaves_of(part.rows), np.arange(len(ids)))
        return
    deepest = max(specification.tables, key=lambda table: table.depth)
    rows = read_file(release.tables(deepest.name) / SUMMARY, KEYS)
    leaves = tree.leaves_of(range(release.parts[-1].rows.stop))
    for level in rows["level"].unique().to_pylist():
        ids = rows["geoid"].filter(pc.equal(rows["level"], level)).combine_chunks()
        listed = pa.chunked_array(chunk for path in release.paths for chunk in read_file(path, [level])[0].chunks)
        yield from _batches(estimation, level, ids, leaves, pc.index_in(listed, ids).fill_null(-1).to_numpy())


def _batches(estimation: Estimation, level: str, ids: pa.Array, leaves: Ints, groups: Ints) -> Iterator[Batch]:
    """`groups` has each leaf's place among the `ids`, or -1."""
    specification = estimation.specification
    lines = sum(subjects_of(specification, universe.name).width(0) for universe in specification.counted)
    depth, step = specification.hierarchy.depth_needed(level), max(VALUES_PER_PART // (4 * lines), FEWEST_AREAS)
    for first in range(0, len(ids), step):
        some, within = ids.slice(first, step), (first <= groups) & (groups < first + step)
        yield level, some, Areas.of_leaves(estimation.tree, depth, leaves[within], groups[within] - first, len(some))
