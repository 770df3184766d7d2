"""The unbiased estimates as tables, with standard errors, for the areas of the spine."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.geography.tree import Partition
from tallyveil.outputs.layout import ReleaseFolder, estimates_name
from tallyveil.runtime.arrays import Floats, Indices, Ints
from tallyveil.runtime.compiled import compiled
from tallyveil.runtime.parquet import write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.tables import Table

# Rounding to a hundredth adds no bias that matters, and leaves a column few values, which compress well.
DECIMALS = 2
TILE = 32


def write_estimates(estimation: Estimation, release: ReleaseFolder, workers: Workers) -> None:
    """From the root down, as each area's final estimate needs its parent's. Finished partitions are kept."""
    specification = estimation.specification
    for universe in specification.universes:
        for depth, level in enumerate(specification.hierarchy.names):
            if not (tables := specification.estimated_tables(depth, universe)):
                break
            missing = [p for p in estimation.tree.partitions(depth) if not _path(release, tables[-1], p).exists()]
            jobs = [PartitionJob(estimation, universe.name, partition) for partition in missing]
            workers.all(f"estimate {universe.name}: {level}", partial(_write_partition, release), jobs)


def write_alongside(release: ReleaseFolder, job: PartitionJob, measured: Evidence) -> None:
    """Write a partition's estimates while its measurements are at hand, if those of its parents are written."""
    tree, partition = job.estimation.tree, job.partition
    above = tree.partitions(partition.depth - 1, tree.families(partition)[0]) if partition.depth else []
    if job.estimation.specification.estimated_tables(partition.depth, job.universe) and all(
        job.pooling.path("final", parents).exists() for parents in above
    ):
        _write_partition(release, job, measured)


def _path(release: ReleaseFolder, table: Table, partition: Partition) -> Path:
    return release.estimates(table.name) / estimates_name(partition.depth, partition.number)


def _write_partition(release: ReleaseFolder, job: PartitionJob, measured: Evidence | None = None) -> None:
    specification, partition = job.estimation.specification, job.partition
    ids = job.estimation.tree.ids(partition.depth, partition.areas)
    keys = {"level": pa.repeat(specification.hierarchy.names[partition.depth], len(ids)), "geoid": ids}
    tables = specification.estimated_tables(partition.depth, job.universe)
    found = _of_marginals(job, tables) if job.universe.programme else _of_cube(job, tables, measured or job.measured())
    for table, (values, variances, which) in zip(tables, found, strict=True):
        errors, columns = np.sqrt(variances).round(DECIMALS).T.copy(), keys.copy()
        for name, value, error in zip(table.columns, values, errors, strict=True):
            columns |= {name: pa.array(value.round(DECIMALS) + 0.0), f"{name}_se": pa.array(error.take(which))}
        schema = pa.schema([pa.field(name, column.type, nullable=False) for name, column in columns.items()])
        rows = pa.Table.from_arrays(list(columns.values()), schema=schema)
        # Without nulls and dictionaries, writing takes half the time, for a fifth more space.
        write_file(rows, _path(release, table, partition), write_statistics=list(keys), use_dictionary=["level"])


def _of_cube(job: PartitionJob, tables: Sequence[Table], measured: Evidence) -> Iterator[tuple[Floats, Floats, Ints]]:
    """For each table: lines by areas, the variances of classes of areas by lines, and each area's class."""
    pooling, partition = job.pooling, job.partition
    final = pooling.downward(partition, pooling.upward(partition, measured))
    if not job.at_leaves:
        pooling.write("final", partition, partition.areas.start, final)
    cells = pooling.basis.unrotate(final.mean)
    covariances = sp.csr_array(final.covariances.reshape(len(final.covariances), -1))
    for table in tables:
        starts, lines = (array.astype(np.uint32) for array in (table.matrix.indptr, table.matrix.indices))
        values = _lines(cells, final.row_of, starts, lines, len(table.lines))
        yield values, pooling.basis.line_variances(covariances, table), final.which


def _of_marginals(job: PartitionJob, tables: Sequence[Table]) -> Iterator[tuple[Floats, Floats, Ints]]:
    pooling = job.marginal_pooling
    final = pooling.final(job.partition, job.measured_marginals())
    cells = pooling.cells(final, job.partition.depth)
    for table in tables:
        span = table.marginal.span
        yield (
            (cells[:, span] @ table.matrix[span]).T,
            pooling.decomposition.line_variances(final.matrices, table),
            final.which,
        )


@compiled
def _lines(cells: Floats, row_of: Ints, starts: Indices, lines: Indices, count: int) -> Floats:
    """Lines by areas, where cell c counts in `lines[starts[c]:starts[c + 1]]`. TILE areas are added side by side."""
    values, size = np.empty((count, len(row_of))), cells.shape[1]
    sums, of_cell, rows = np.zeros((count, TILE)), np.zeros(TILE), np.zeros(TILE, np.int64)
    for first in range(0, len(row_of), TILE):
        width = min(TILE, len(row_of) - first)
        for kind in range(row_of.shape[1]):
            present = False
            for j in range(width):
                rows[j] = row_of[first + j, kind]
                present |= rows[j] >= 0
            for c in range(size if present else 0):
                for j in range(width):
                    of_cell[j] = cells[rows[j], c] if rows[j] >= 0 else 0.0
                for k in range(starts[kind * size + c], starts[kind * size + c + 1]):
                    for j in range(width):
                        sums[lines[k], j] += of_cell[j]
        for line in range(count):
            for j in range(width):
                values[line, first + j], sums[line, j] = sums[line, j], 0.0
    return values
