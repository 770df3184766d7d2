"""The gate: inspect the files that are about to be published, and let Great Expectations judge their breaches."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil.errors import TallyveilError
from tallyveil.estimate.past.files import ACCUMULATED
from tallyveil.expectations.suite import load_suite, run_suite
from tallyveil.gate.applicability import SEARCH_AUDIT, SOLVER_AUDIT, idle_rules
from tallyveil.gate.counts import (
    Breaches,
    PartInspection,
    inspect_part,
)
from tallyveil.gate.earlier import inspect_earlier
from tallyveil.gate.estimates_and_intervals import (
    ErrorsJob,
    FileJob,
    estimate_names,
    inspect_errors,
    inspect_estimated_areas,
    inspect_estimates,
    inspect_intervals,
)
from tallyveil.gate.households import TABLES_MEASURED
from tallyveil.gate.nearness import NEARNESS, NearnessInspection, inspect_nearness
from tallyveil.gate.past import (
    PAST_CARRIED,
    files_of_series,
    inspect_accumulated,
    inspect_changes,
    inspect_past,
    past_digest,
    periods_of,
)
from tallyveil.gate.spending import inspect_noise, inspect_spending
from tallyveil.gate.summary import inspect_summary
from tallyveil.geography.public import DESCRIPTION_FILE, DESCRIPTIONS, TOTALS
from tallyveil.margins.files import COLUMNS, assessed
from tallyveil.outputs.layout import (
    CHANGES,
    EARLIER,
    MANIFEST,
    PAGES,
    PAST,
    SOLVING,
    SUMMARY,
    ReleaseFolder,
    interval_files,
    tables_in,
)
from tallyveil.outputs.microdata import id_columns, record_axes
from tallyveil.outputs.replicates import REPLICATES
from tallyveil.outputs.seeded import NOTICE
from tallyveil.published.manifest import GateResult, IdleRule, Verdict
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.parquet import read_file
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import is_disk_full
from tallyveil.spec.specification import Specification

Job = TypeVar("Job")
# How far, relatively, a kernel's fit may be above Pyomo's. HiGHS itself is exact only to about a tenth of this.
FIT_TOLERANCE = 1e-5
# All but Parquet that a release may hold. A stray file could be confidential, so any other name stops the release.
OTHER_FILES = (SOLVING, MANIFEST, *PAGES, NOTICE)


def run_gate(
    specification: Specification,
    release: ReleaseFolder,
    measurements: Mapping[str, str],
    cuts: list[list[int]],
    scratch: Path,
    workers: Workers,
) -> GateResult:
    """`measurements` maps each committed file's name to its SHA-256, and `cuts` are their partitions.

    `scratch` is an empty folder.
    """
    breaches, spent = Breaches(), scratch / "spent"
    jobs = [(specification, release.measurements / name, digest, spent) for name, digest in measurements.items()]
    for found in workers.each("check measurements", _inspect_measurements, jobs):
        breaches.merge(found)
    breaches.merge(_guarded(inspect_past, release, PAST))
    breaches.merge(_guarded(_inspect_files, (specification, release, tuple(measurements), cuts), "the files"))
    breaches.merge(_guarded(_inspect_audit, release, SOLVING))
    extension, idle = bool(specification.earlier), idle_rules(specification, release)
    inspected = not breaches.counts["files"]
    if inspected:
        bounded = bool(json.loads((release.path / SOLVING).read_bytes()).get("units_bounded_by_persons"))
        parts = [PartInspection(specification, release, path.name, scratch, bounded) for path in release.paths]
        for found in workers.each("check tables and microdata", _inspect_part, parts):
            breaches.merge(found)
        of_files = [
            workers.later(label, partial(_inspect_file, inspect), [(specification, release, name) for name in files])
            for label, inspect, files in (
                ("check estimates", inspect_estimates, estimate_names(release)),
                ("check intervals", inspect_intervals, sorted({p.name for p in release.path.glob("intervals/*/*")})),
            )
        ]
        stored = [
            (specification, release, u.name, p)
            for u in specification.counted
            for p in assessed(specification, u.name, cuts)
        ]
        of_files.append(workers.later("check errors", _inspect_errors, stored if release.errors.exists() else []))
        if past_digest(release) and not breaches.counts[PAST_CARRIED]:
            of_files += _inspect_series(specification, release, workers)
        if not breaches.counts["spine"]:
            breaches.merge(_guarded(inspect_spending, (specification, release, spent), "measurements"))
        breaches.merge(_guarded(inspect_summary, (specification, release, scratch), f"tables/*/{SUMMARY}"))
        for found in chain.from_iterable(finish() for finish in of_files):
            breaches.merge(found)
        if estimate_names(release) and not breaches.counts["spine"]:
            breaches.merge(_guarded(inspect_estimated_areas, (specification, release, scratch), "estimates"))
        if extension:
            breaches.merge(_guarded(inspect_earlier, (specification, release, scratch), EARLIER))
        # A family is fitted again under the rules, so its parent must keep them.
        if breaches.counts:
            idle.setdefault(NEARNESS, "It is checked only where every other rule holds.")
        else:
            nearness = NearnessInspection(specification, release, cuts, scratch, bounded)
            breaches.merge(_guarded(partial(inspect_nearness, workers=workers), nearness, "nearness"))
        inspected = not breaches.counts["files"]
    made_up = [f"{name} is made up, and `tallyveil reconcile` leaves it out" for name in specification.unmeasured]
    breaches.add(TABLES_MEASURED, len(made_up), made_up)
    suite = load_suite("release")
    names = [expectation["meta"]["name"] for expectation in suite]
    # A rule that could not be looked at everywhere has no value, and so cannot pass.
    row = {name: breaches.counts[name] or (0 if inspected else None) for name in names}
    table = pd.DataFrame([row | {"areas_checked": breaches.areas}], dtype=float)
    checks = run_suite(suite, table)
    idle = {rule: reason for rule, reason in idle.items() if not breaches.counts[rule]}  # a breach always counts
    verdicts = [
        Verdict(
            c.name,
            c.rule,
            c.passed,
            breaches.counts[c.name],
            tuple(breaches.places.get(c.name, [c.error] if c.error else [])),
        )
        for c in checks
        if c.name not in idle
    ]
    verdicts += [
        Verdict(rule, "The suite judges every rule that was inspected.", False, count, ())
        for rule, count in breaches.counts.items()
        if rule not in names
    ]
    passed = bool(verdicts) and all(verdict.passed for verdict in verdicts)
    left_out = tuple(IdleRule(c.name, c.rule, idle[c.name]) for c in checks if c.name in idle)
    return GateResult(passed=passed, areas=breaches.areas, checks=tuple(verdicts), not_applicable=left_out)


def _guarded(inspect: Callable[[Job], Breaches], job: Job, place: str) -> Breaches:
    """An inspection that cannot finish is itself a finding."""
    try:
        return inspect(job)
    except Exception as error:
        if is_disk_full(error) or isinstance(error, TallyveilError):  # the machine's fault, not the release's
            raise
        breaches = Breaches()
        breaches.add("files", 1, [f"{place} cannot be checked: {type(error).__name__}: {str(error)[:200]}"])
        return breaches


def _inspect_series(
    specification: Specification, release: ReleaseFolder, workers: Workers
) -> list[Callable[[], list[Breaches]]]:
    periods = periods_of(specification, release)
    changes = [(specification, periods, name) for name in periods.sources]
    accumulated = [(release, release.name_of(path)) for path in sorted(release.path.glob(f"{ACCUMULATED}/*/*"))]
    return [
        workers.later("check changes", partial(_guarded, inspect_changes, place=CHANGES), changes),
        workers.later("check accumulated", partial(_guarded, inspect_accumulated, place=ACCUMULATED), accumulated),
    ]


def _inspect_part(job: PartInspection) -> Breaches:
    return _guarded(inspect_part, job, job.name)


def _inspect_file(inspect: Callable[[FileJob], Breaches], job: FileJob) -> Breaches:
    return _guarded(inspect, job, job[2])


def _inspect_errors(job: ErrorsJob) -> Breaches:
    return _guarded(inspect_errors, job, f"errors/{job[2]}")


def _inspect_measurements(job: tuple[Specification, Path, str, Path]) -> Breaches:
    specification, path, digest, spent = job
    breaches, place = Breaches(), f"measurements/{path.name}"
    if not path.is_file() or sha256(path) != digest:
        breaches.add("measurements", 1, [place])
        return breaches
    return _guarded(inspect_noise, (specification, path, spent), place)


def _inspect_audit(release: ReleaseFolder) -> Breaches:
    breaches = Breaches()
    solving = json.loads((release.path / SOLVING).read_bytes())
    for search in solving.get(SEARCH_AUDIT, ()):
        breaches.add(
            SEARCH_AUDIT, (search["settled_excess"] or 0) > 1, [f"{search['universe']}: {search['attribute']}"]
        )
    for family in solving["audit"]:
        agree = family["fit_excess"] <= FIT_TOLERANCE and family["rounding_excess"] <= 0
        breaches.add(SOLVER_AUDIT, not agree, [f"{family['universe']}: a family of {family['level']} areas"])
    return breaches


def _wanted_files(
    specification: Specification, release: ReleaseFolder, measurements: tuple[str, ...], cuts: list[list[int]]
) -> dict[str, list[str]]:
    """Every Parquet file that the release should have, with its columns."""
    hierarchy = specification.hierarchy
    parts = [path.name for path in release.paths]
    invariants = ["universe", "level", "geoid", "residence", "count"]
    folders = {
        "areas": (parts, [*hierarchy.names, *release.groupings[len(hierarchy.names) :]]),
        "spine": (parts, list(hierarchy.names)),
        "invariants": ([*(parts if specification.units else []), TOTALS], invariants),
        "measurements": (
            list(measurements),
            ["universe", "level", "geoid", "query", "mechanism", "variance", "values"],
        ),
    }
    for universe in specification.universes:
        columns = [*hierarchy.columns, *(str(axis.column) for axis in record_axes(universe))]
        folders[f"microdata/{universe.name}"] = (parts, [*columns, *id_columns(specification, universe)])
    by_table = {"tables": ([*parts, SUMMARY], [""]), "estimates": (estimate_names(release), ["", "_se"])}
    promised = json.loads((release.path / SOLVING).read_bytes())["folders"]
    intervals: dict[str, list[str]] = {}
    for name in (*parts, SUMMARY) if "intervals" in promised else ():
        files = interval_files(specification, name, "subtotals" in promised).items()
        intervals |= {f"{folder}/{name}": ["level", "geoid", *columns] for folder, (columns, _) in files}
    if "replicates" in promised:
        folders["replicates"] = (parts, REPLICATES.names)
    for universe in specification.counted if "errors" in promised else ():
        folders[f"errors/{universe.name}"] = (
            [each.file_name for each in assessed(specification, universe.name, cuts)],
            list(COLUMNS),
        )
    folders |= {kind: ([DESCRIPTION_FILE], schema.names) for kind, schema in DESCRIPTIONS.items() if kind in promised}
    for (folder, (names, endings)), table in product(by_table.items(), specification.tables):
        columns = [column + ending for column in table.columns for ending in endings]
        theirs = [name for name in names if table in tables_in(specification, folder, name)]
        folders[f"{folder}/{table.name}"] = (theirs, ["level", "geoid", *columns])
    return intervals | {f"{folder}/{name}": columns for folder, (names, columns) in folders.items() for name in names}


def _inspect_files(job: tuple[Specification, ReleaseFolder, tuple[str, ...], list[list[int]]]) -> Breaches:
    release, wanted = job[1], _wanted_files(*job)
    paths = [path for path in release.path.rglob("*") if path.is_symlink() or not path.is_dir()]
    present = {release.name_of(path) for path in paths} - {*OTHER_FILES}
    copies = [EARLIER] * bool(job[0].earlier) + [PAST] * bool(past_digest(release))  # their own rules check those
    present = {name for name in present if name.partition("/")[0] not in copies or "/" not in name}
    if PAST in copies:
        wanted |= files_of_series(job[0], release, job[3])
    faults = [f"{name} is missing" for name in sorted(wanted.keys() - present)]
    faults += [f"{name} does not belong" for name in sorted(present - wanted.keys())]
    promised = json.loads((release.path / SOLVING).read_bytes())["folders"]
    faults += [f"{name}/ is missing" for name in promised if not any(file.startswith(f"{name}/") for file in present)]
    for name in sorted(present & wanted.keys()):
        if pq.read_schema(release.path / name).names != wanted[name]:
            faults.append(f"{name} has the wrong columns")
    faults = faults or [fault for kind in DESCRIPTIONS for fault in faulty_description(release, kind)]
    breaches = Breaches()
    breaches.add("files", len(faults), faults)
    return breaches


def faulty_description(release: ReleaseFolder, kind: str) -> list[str]:
    """Each row must give one listed area its only name, or its only boundary."""
    rows, place = release.described(kind), release.name_of(release.description(kind))
    if not rows.schema.equals(DESCRIPTIONS[kind]) or any(column.null_count for column in rows.columns):
        return [f"{place} has a value that is missing, or of the wrong type"]
    sound = 0
    for level in {*rows["level"].unique().to_pylist()} & {*release.groupings}:
        listed = pa.concat_tables(read_file(path, [level]) for path in release.paths)[level].unique()
        ids = rows["geoid"].filter(pc.equal(rows["level"], level)).unique()
        sound += len(ids.filter(pc.is_in(ids, listed)))
    return [] if sound == len(rows) else [f"{place} has an area twice, or one that is not listed"]
