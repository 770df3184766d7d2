"""Write what the measurements say of the spine's areas: `estimates`, which are unbiased, and the counts' `errors`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa

from tallyveil.engines import engine_of
from tallyveil.engines.protocol import Inference
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.pool.passes import TableEstimates
from tallyveil.forecast.tables import is_held
from tallyveil.margins.ends import Errors
from tallyveil.margins.files import ErrorFiles
from tallyveil.margins.held import held_errors, repeated_lines
from tallyveil.margins.lines import exact_below, line_errors, sharing
from tallyveil.margins.members import Weights, members_errors, weights_of
from tallyveil.margins.subjects import subjects_of
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.runtime.parquet import write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import MEMBERS

# Rounding to a hundredth adds no bias that matters, and leaves a column few values, which compress well.
DECIMALS = 2


@dataclass(frozen=True)
class Assessor:
    """Writes both folders a partition at a time. `earlier` are the errors that an extension's earlier release has."""

    release: ReleaseFolder
    errors: ErrorFiles
    earlier: ErrorFiles | None = None
    weights: dict[str, list[Weights]] = field(default_factory=dict)

    def finish(self, estimation: Estimation, workers: Workers) -> None:
        """Write the partitions that are missing, from the root down, as each needs its parents'."""
        for universe in estimation.specification.counted:
            jobs = [[job for job in level if self._is_due(job)] for level in estimation.jobs(universe.name)]
            weighed = universe.kind is MEMBERS and any(jobs)
            assessor = replace(self, weights=weights_of(estimation, workers)) if weighed else self
            for level in filter(None, jobs):
                workers.all(f"estimate {universe.name}: {level[0].level}", assessor._alone, level)

    def alongside(self, job: PartitionJob, infer: Callable[[], Inference]) -> bool:
        """Write a partition that has just been solved, unless an interrupted run has left its parents unwritten."""
        tree, depth = job.estimation.tree, job.partition.depth
        above = tree.partitions(depth - 1, tree.families(job.partition)[0]) if depth else []
        if self._is_due(job) and not any(self._is_due(replace(job, partition=parents)) for parents in above):
            self._write(job, infer)
        return not self._is_due(job)

    def _is_due(self, job: PartitionJob) -> bool:
        wanted = subjects_of(job.estimation.specification, job.universe_name).at(job.partition.depth)
        return bool(wanted) and not self.errors.path(job.universe_name, job.partition).exists()

    def _alone(self, job: PartitionJob) -> None:
        self._write(job, partial(engine_of(job.universe).infer, job))

    def _write(self, job: PartitionJob, infer: Callable[[], Inference]) -> None:
        """The errors are written last. The first subject is the total, which the others need."""
        estimation, name, (depth, areas) = job.estimation, job.universe_name, (job.partition.depth, job.partition.areas)
        specification, tree, inference = estimation.specification, estimation.tree, cache(infer)
        subjects, cells = subjects_of(specification, name), estimation.solution.read(name, depth, areas)
        stored, carried = (cache(partial(_read, files, job)) for files in (self.errors, self.earlier))
        found, ids, total = np.empty((2, len(areas), subjects.width(depth)), np.float32), tree.ids(depth, areas), None
        for subject in subjects.at(depth):
            table, published = subject.table, (cells @ subject.extended.matrix).toarray()
            estimates = inference().estimates(subject.extended) if table.marginal.depth >= table.depth else None
            if estimates and table in specification.tables:
                _write_estimates(self.release, job, ids, table, estimates)
            if name == MEMBERS.name:
                errors = members_errors(job, subject, self.weights.get(table.name, []), published, stored)
            elif not estimates or is_held(specification, table, job.level):
                errors = held_errors(specification, tree, subject.extended, depth, published)
            else:
                exact = exact_below(specification, job.universe)
                errors = line_errors(inference(), estimates, published, total, exact, root=not depth)
                if depth == 1:
                    errors = sharing(errors, published, self.errors.read(name, 0, range(1))[:, subject.span])
            found[:, :, subject.span] = errors.bias, errors.variance
            if self.earlier and (same := repeated_lines(specification, subject, depth)).size:
                before = carried(name)[:, same[1]]
                found[:, :, subject.start + same[0]] = before.bias, before.variance
            if not subject.start and job.universe.held:
                total = np.stack([published[:, 0] - found[0, :, 0], found[1, :, 0]])
        found *= subjects.capacity(tree.units(depth, areas), depth) > 0
        parents, starts = tree.families(job.partition)
        if depth and len(only := np.flatnonzero(np.diff(starts) == 1)):  # an only child has its parent's counts
            above = self.errors.read(name, depth - 1, parents)[only, : found.shape[2]]
            found[:, starts[only]] = above.bias, above.variance
        self.errors.write(name, job.partition, ids, Errors(*found))


def _read(files: ErrorFiles | None, job: PartitionJob, universe: str) -> Errors:
    assert files
    return files.read(universe, job.partition.depth, job.partition.areas)


def _write_estimates(
    release: ReleaseFolder, job: PartitionJob, ids: pa.Array, table: Table, estimates: TableEstimates
) -> None:
    keys = {"level": pa.repeat(job.level, len(ids)), "geoid": ids}
    errors, columns = np.sqrt(estimates.variances).round(DECIMALS).T.copy(), keys.copy()
    for name, value, error in zip(table.columns, estimates.values, errors, strict=False):
        columns |= {name: pa.array(value.round(DECIMALS) + 0.0), f"{name}_se": pa.array(error.take(estimates.which))}
    schema = pa.schema([pa.field(name, column.type, nullable=False) for name, column in columns.items()])
    rows, path = (
        pa.Table.from_arrays(list(columns.values()), schema=schema),
        release.estimates(table.name) / job.partition.file_name,
    )
    # Without nulls and dictionaries, writing takes half the time, for a fifth more space.
    write_file(rows, path, write_statistics=list(keys), use_dictionary=["level"])
