"""Write the tables and microdata: the leaves a part at a time, then every larger area from the parts' sums."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.engines import engine_of
from tallyveil.estimate.solution import Solution
from tallyveil.geography.public import VALUES_PER_PART, Part
from tallyveil.outputs.layout import KEYS, SUMMARY, ReleaseFolder
from tallyveil.outputs.microdata import household_ids, write_microdata
from tallyveil.outputs.sums import PartSums, read_sums
from tallyveil.runtime.arrays import Ints, Sparse, indicator
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.parquet import part_number, read_file, write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.cells import Records
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class TablesJob:
    specification: Specification
    solution: Solution
    release: ReleaseFolder
    sums: Path
    part: Part


def write_counts(
    specification: Specification, solution: Solution, release: ReleaseFolder, scratch: Path, workers: Workers
) -> None:
    """Add `tables` and `microdata` to a release that has its `areas`. Finished parts are not written again."""
    sums = scratch / "sums"
    jobs = [TablesJob(specification, solution, release, sums, part) for part in release.parts]
    workers.all("write tables and microdata", write_part, [j for j in jobs if not (sums / j.part.name).exists()])
    tables, lines = specification.tables, sum(len(table.lines) for table in specification.tables)
    edges = np.cumsum([0, *(universe.width for universe in specification.counted)])
    spans = {universe.name: slice(*edges[i : i + 2]) for i, universe in enumerate(specification.counted)}
    with ExitStack() as stack:
        writers = []
        for table in tables:
            partial = stack.enter_context(atomic_file(release.tables(table.name) / SUMMARY))
            writers.append(stack.enter_context(pq.ParquetWriter(partial, table_schema(table), compression="zstd")))
        rows = max(VALUES_PER_PART // lines, 100)
        for level, ids, cells in read_sums(release, specification.hierarchy.leaf, sums, int(edges[-1]), rows):
            counts = {name: cells[:, span] for name, span in spans.items()}
            for table, writer in zip(tables, writers, strict=True):
                if table in specification.tables_at(level):
                    writer.write_table(_rows(table, level, ids, counts[table.universe]))


def write_part(job: TablesJob) -> None:
    specification, name = job.specification, job.part.name
    hierarchy, areas = specification.hierarchy, read_file(job.release.areas / name)
    counts = {u.name: leaf_counts(job.solution, u, job.part) for u in specification.counted}
    records = {u.name: _records(job, u) for u in specification.universes}
    ids = household_ids(specification, records, part_number(name))
    for universe in specification.universes:
        path = job.release.microdata(universe.name) / name
        write_microdata(hierarchy, universe, areas, records[universe.name], path, ids.get(universe.name, {}))
    for table in specification.tables_at(hierarchy.leaf):
        rows = _rows(table, hierarchy.leaf, areas[hierarchy.leaf], counts[table.universe])
        write_file(rows, job.release.tables(table.name) / name, write_statistics=KEYS, use_dictionary=["level"])
    sums = PartSums(areas, hierarchy.leaf)
    sums.add(sp.hstack(list(counts.values()), format="csr"))
    sums.write(job.sums / name)


def leaf_counts(solution: Solution, universe: Universe, part: Part) -> Sparse:
    """A part's leaves by cells, with zeros for those off the spine."""
    leaves, span = _leaves(solution, part)
    return indicator(leaves, len(span)) @ solution.read(universe.name, len(solution.tree.cuts) - 1, span)


def _records(job: TablesJob, universe: Universe) -> Records:
    """A part's records, each with its leaf's row in the part as its area."""
    leaves, span = _leaves(job.solution, job.part)
    row_of_leaf = np.full(len(span), -1)
    row_of_leaf[leaves[leaves >= 0]] = np.flatnonzero(leaves >= 0)
    return engine_of(universe).records(job.solution, universe, span).renumbered(row_of_leaf)


def _leaves(solution: Solution, part: Part) -> tuple[Ints, range]:
    """Each row's place in a span of the spine's leaves, negative off the spine."""
    leaves = solution.tree.leaves_of(part.rows)
    span = range(int(leaves[leaves >= 0].min()), int(leaves.max()) + 1) if leaves.max() >= 0 else range(1)
    return leaves - span.start, span


def table_schema(table: Table) -> pa.Schema:
    counts = [pa.field(line.column, pa.int64(), nullable=False) for line in table.lines]
    return pa.schema([("level", pa.string()), ("geoid", pa.string()), *counts])


def _rows(table: Table, level: str, ids: pa.Array, counts: Sparse) -> pa.Table:
    lines: NDArray[Any] = (counts @ table.matrix).toarray(order="F")
    return pa.table([pa.repeat(level, len(ids)), ids, *lines.T], schema=table_schema(table))
