"""Step 3: turn the measurements into consistent whole counts, and stage them as a release's files."""

import shutil
from functools import partial
from pathlib import Path
from typing import TypeVar

from tallyveil.engines import engine_of
from tallyveil.engines.replicates import run_replicates
from tallyveil.engines.topdown import estimate
from tallyveil.gate.earlier import store_records
from tallyveil.geography.public import FOLDERS, NAMES, PublicFolder
from tallyveil.outputs.estimates import write_estimates, write_partition
from tallyveil.outputs.intervals import write_intervals
from tallyveil.outputs.layout import EARLIER, SOLVING
from tallyveil.outputs.seeded import mark_files
from tallyveil.outputs.tables import write_counts
from tallyveil.runtime.atomic import atomic_file, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.extending import carry_over, open_earlier

MARGINS = "margins.json"
FILES_PER_JOB = 20
Item = TypeVar("Item")


def reconcile(candidate: Candidate, workers: Workers) -> None:
    """Goes on from whatever an interrupted attempt finished."""
    estimation, release = candidate.estimation, candidate.release
    specification, copy = candidate.specification, release.path / EARLIER
    if candidate.earlier:
        if not copy.exists():
            carry_over(open_earlier(specification, candidate.earlier), copy)
        store_records(open_earlier(specification, copy), estimation.earlier)
    engine = engine_of(specification.persons, candidate.options.estimator)
    unbiased = engine.gives_unbiased_estimates and bool(specification.estimated_tables())
    folders = ["estimates"] * unbiased + ["intervals", "replicates"] * bool(candidate.options.replicates)
    folders += [NAMES] * PublicFolder(candidate.geography).names.exists()
    alongside = partial(write_partition, release) if unbiased else None
    write_json(release.path / SOLVING, estimate(estimation, workers, alongside) | {"folders": folders})
    if unbiased:
        write_estimates(estimation, release, workers)
    sources = [path for name in (*FOLDERS, NAMES) for path in sorted((candidate.geography / name).glob("*.parquet"))]
    sources += [candidate.measurements / name for name in candidate.committed]
    copies = [(path, release.folder(path.parent.name) / path.name) for path in sources]
    missing = [copy for copy in copies if not copy[1].exists()]
    workers.all("copy public files", _copy, _in_groups(missing))
    write_counts(specification, estimation.solution, release, candidate.folder, workers)
    margins = None
    if candidate.options.replicates:
        margins = write_intervals(run_replicates(estimation, workers), release, candidate.folder, workers)
    if not candidate.provenance.private:  # measurements are marked when they are drawn, as their hashes are then final
        files = [path for path in release.path.rglob("*.parquet") if not {release.measurements, copy} & {*path.parents}]
        workers.all("mark files as not private", mark_files, _in_groups(files))
    write_json(candidate.folder / MARGINS, margins)


def _in_groups(files: list[Item]) -> list[list[Item]]:
    return [files[start : start + FILES_PER_JOB] for start in range(0, len(files), FILES_PER_JOB)]


def _copy(pairs: list[tuple[Path, Path]]) -> None:
    for source, target in pairs:
        with atomic_file(target) as hidden:
            shutil.copyfile(source, hidden)
