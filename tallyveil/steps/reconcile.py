"""Step 3: turn the measurements into consistent whole counts, and stage them as a release's files."""

import math
import shutil
from pathlib import Path
from typing import Any, TypeVar

from tallyveil.engines import engine_of
from tallyveil.engines.replicates import missed_size, run_replicates
from tallyveil.engines.topdown import estimate
from tallyveil.estimate.past.files import ACCUMULATED
from tallyveil.gate.earlier import store_records
from tallyveil.geography.public import DESCRIPTIONS, FOLDERS, PublicFolder
from tallyveil.margins.ends import CONFIDENCE
from tallyveil.margins.files import ErrorFiles
from tallyveil.margins.sources import Posterior, Reruns, Source
from tallyveil.outputs.changes import ChangesWriter, Periods
from tallyveil.outputs.estimates import Assessor
from tallyveil.outputs.intervals import IntervalsWriter, mean_margins
from tallyveil.outputs.layout import EARLIER, PAST, SOLVING, SUMMARY, ReleaseFolder, interval_files
from tallyveil.outputs.replicates import write_replicates
from tallyveil.outputs.seeded import mark_files
from tallyveil.outputs.tables import write_counts
from tallyveil.published.carried import carry_over, of_earlier
from tallyveil.published.manifest import StatedMargins
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import atomic_file, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.extending import open_earlier
from tallyveil.steps.following import described, take_up

MARGINS, FOLLOWS = "margins.json", "follows.json"
FILES_PER_JOB = 20
Item = TypeVar("Item")


def reconcile(candidate: Candidate, workers: Workers) -> None:
    """Goes on from whatever an interrupted attempt finished."""
    estimation, release = candidate.estimation, candidate.release
    specification, copy = candidate.specification, release.path / EARLIER
    if candidate.earlier:
        if not copy.exists():
            carry_over(open_earlier(specification, candidate.earlier), of_earlier, copy)
        store_records(open_earlier(specification, copy), estimation.earlier)
    past = take_up(candidate, workers)
    assessor, replicates = _assessor(candidate), bool(candidate.options.replicates)
    folders = ["estimates"] * bool(assessor and specification.estimated_tables()) + ["errors"] * bool(assessor)
    if assessor or replicates:
        folders += sorted({folder.partition("/")[0] for folder in interval_files(specification, SUMMARY)})
    public = PublicFolder(candidate.geography)
    folders += ["replicates"] * replicates + [kind for kind in DESCRIPTIONS if public.description(kind).exists()]
    solving = estimate(estimation, workers, assessor.alongside if assessor else None)
    accumulated = sorted(estimation.folder.glob(f"{ACCUMULATED}/*/level-*.parquet"))
    folders += [ACCUMULATED] * bool(accumulated)
    write_json(release.path / SOLVING, solving | {"folders": folders} | ({PAST: past.digest} if past else {}))
    if assessor:
        assessor.finish(estimation, workers)
    sources = [path for name in (*FOLDERS, *DESCRIPTIONS) for path in sorted(public.folder(name).glob("*.parquet"))]
    sources += [candidate.measurements / name for name in candidate.committed]
    copies = [(path, release.folder(path.parent.name) / path.name) for path in sources]
    copies += [(path, release.path / path.relative_to(estimation.folder)) for path in accumulated]
    missing = [copy for copy in copies if not copy[1].exists()]
    workers.all("copy public files", _copy, _in_groups(missing))
    write_counts(specification, estimation.solution, release, candidate.folder, workers)
    margins = _write_margins(candidate, assessor, workers)
    if past:
        _write_changes(candidate, past, margins, workers)
    if not candidate.provenance.private:  # measurements are marked when they are drawn, as their hashes are then final
        final = {release.measurements, copy, release.past.path}
        files = [path for path in release.path.rglob("*.parquet") if not final & {*path.parents}]
        workers.all("mark files as not private", mark_files, _in_groups(files))
    write_json(candidate.folder / MARGINS, margins)


def _assessor(candidate: Candidate) -> Assessor | None:
    """What writes the estimates and errors, unless the estimator has none."""
    release, earlier = candidate.release, None
    if not engine_of(candidate.specification.persons, candidate.options.estimator).gives_unbiased_estimates:
        return None
    if candidate.earlier and (carried := ReleaseFolder(release.path / EARLIER)).errors.exists():
        earlier = ErrorFiles(carried.errors, Published.open(carried.path).manifest.partitions)
    return Assessor(release, ErrorFiles(release.errors, candidate.tree.cuts), earlier)


def _write_margins(candidate: Candidate, assessor: Assessor | None, workers: Workers) -> dict[str, Any] | None:
    """Write the intervals and any replicates. Returns what the manifest says of them."""
    sources: list[Source] = [Posterior(assessor.errors)] if assessor else []
    missed = {}
    if candidate.options.replicates:
        replicates = run_replicates(candidate.estimation, workers)
        write_replicates(replicates, candidate.release, workers)
        missed = {each.name: missed_size(replicates, each.name) for each in candidate.specification.counted}
        sources.append(Reruns(replicates, missed))
    if not sources:
        return None
    errors, *checks = IntervalsWriter(candidate.estimation, candidate.release, sources).write(workers)
    method = {"source": "posterior" if assessor else "replicates", "replicates": candidate.options.replicates}
    figures = {
        "levels": mean_margins(candidate.specification, errors),
        "errors": errors,
        "replicated": checks[0] if checks else [],
    }
    return method | {"confidence": CONFIDENCE, "missed": missed} | figures


def _write_changes(candidate: Candidate, past: Published, margins: dict[str, Any] | None, workers: Workers) -> None:
    """Write the changes from the period before, and what the manifest says of that period."""
    stated = past.manifest.margins_of_error, StatedMargins.model_validate(margins) if margins else None
    before, now = (each.standard_errors if each else math.nan for each in stated)
    periods = Periods.of(candidate.specification, candidate.release, past.manifest.specification)
    ChangesWriter(candidate.estimation, periods, (before, now)).write(workers)
    write_json(candidate.folder / FOLLOWS, described(candidate, past).model_dump())


def _in_groups(files: list[Item]) -> list[list[Item]]:
    return [files[start : start + FILES_PER_JOB] for start in range(0, len(files), FILES_PER_JOB)]


def _copy(pairs: list[tuple[Path, Path]]) -> None:
    for source, target in pairs:
        with atomic_file(target) as hidden:
            shutil.copyfile(source, hidden)
