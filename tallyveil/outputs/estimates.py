"""The unbiased estimates as tables, with standard errors, for the areas of the spine."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallyveil.engines import engine_of
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.pool.passes import TableEstimates
from tallyveil.geography.tree import Partition
from tallyveil.outputs.layout import ReleaseFolder, estimates_name
from tallyveil.runtime.parquet import write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.tables import Table

# Rounding to a hundredth adds no bias that matters, and leaves a column few values, which compress well.
DECIMALS = 2


def write_estimates(estimation: Estimation, release: ReleaseFolder, workers: Workers) -> None:
    """Write `estimates/` from the root down, as each area's needs its parent's. Finished partitions are kept."""
    specification = estimation.specification
    for universe in specification.universes:
        for depth, level in enumerate(specification.hierarchy.names):
            if not (tables := specification.estimated_tables(depth, universe)):
                break
            missing = [p for p in estimation.tree.partitions(depth) if not _path(release, tables[-1], p).exists()]
            jobs = [PartitionJob(estimation, universe.name, partition) for partition in missing]
            workers.all(f"estimate {universe.name}: {level}", partial(_estimate_partition, release), jobs)


def _path(release: ReleaseFolder, table: Table, partition: Partition) -> Path:
    return release.estimates(table.name) / estimates_name(partition.depth, partition.number)


def _estimate_partition(release: ReleaseFolder, job: PartitionJob) -> None:
    write_partition(release, job, engine_of(job.universe).estimates(job))


def write_partition(release: ReleaseFolder, job: PartitionJob, estimates: Iterator[TableEstimates]) -> None:
    partition = job.partition
    ids = job.estimation.tree.ids(partition.depth, partition.areas)
    keys = {"level": pa.repeat(job.level, len(ids)), "geoid": ids}
    for table, values, variances, which in estimates:
        errors, columns = np.sqrt(variances).round(DECIMALS).T.copy(), keys.copy()
        for name, value, error in zip(table.columns, values, errors, strict=True):
            columns |= {name: pa.array(value.round(DECIMALS) + 0.0), f"{name}_se": pa.array(error.take(which))}
        schema = pa.schema([pa.field(name, column.type, nullable=False) for name, column in columns.items()])
        rows = pa.Table.from_arrays(list(columns.values()), schema=schema)
        # Without nulls and dictionaries, writing takes half the time, for a fifth more space.
        write_file(rows, _path(release, table, partition), write_statistics=list(keys), use_dictionary=["level"])
