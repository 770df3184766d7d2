"""The steps from reports to published estimates. They meet in a run's folder, so a flow passes only paths."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from tallyveil import sql
from tallyveil.errors import GateFailed
from tallyveil.expectations.suite import Check, load_suite, run_suite
from tallyveil.findings import Finding
from tallyveil.runtime.atomic import new_folder, sha256, write_json
from tallyveil.survey.estimator import CANNOT, STATISTICS, possible
from tallyveil.survey.report import estimate_survey, render_report, write_estimates
from tallyveil.survey.spec import Survey, load_survey
from tallyveil.survey.tally import Tally, tally_reports

CONFIG, TALLY, CHECKS = "survey.toml", "tally.json", "checks.json"
ESTIMATES, REPORT, MANIFEST = "estimates.csv", "report.html", "manifest.json"
MANIFEST_VERSION = 1
_WITHHELD = pa.schema({"question": pa.string(), "grouping": pa.string(), "reports": pa.int64()})
_TALLY, _CHECKS = TypeAdapter(Tally), TypeAdapter(list[Check])


def tally(config: Path, reports: Path, run: Path) -> Tally:
    """Count the reports. Later steps read a copy of the configuration."""
    load_survey(config)  # so that a fault names the user's file
    shutil.copyfile(config, run / CONFIG)
    counted = tally_reports(load_survey(run / CONFIG), reports, scratch=run)
    (run / TALLY).write_bytes(_TALLY.dump_json(counted))
    return counted


def estimate(run: Path) -> list[Finding]:
    """Write the estimates, and return the notes on them."""
    results, notes = estimate_survey(*_counted(run))
    write_estimates(results, run / ESTIMATES)
    return notes


def validate(run: Path) -> None:
    """Judge `estimates.csv`, as it was written, before it is published."""
    survey, counted = _counted(run)
    expected = []
    for group in counted.groups:
        for number, question in enumerate(survey.questions):
            for statistic in STATISTICS:
                lowest, highest = possible(question, statistic, group.respondents(survey, number))
                about = {"question": question.name, "grouping": group.grouping, "group": group.label}
                expected.append({**about, "statistic": statistic, "lowest": lowest, "highest": highest})
    withheld = [
        {"question": question.name, "grouping": group.grouping, "reports": sum(counts)}
        for group in counted.withheld
        for question, counts in zip(survey.questions, group.counts, strict=True)
    ]
    faults = sql.query(
        "survey_checks",
        path=sql.file_literal(run / ESTIMATES),
        cannot=CANNOT,
        min_reports=survey.min_reports,
        counted=counted.lines - counted.repeats,
    )
    with sql.connect(run) as database:
        database.register("expected", pa.Table.from_pylist(expected))
        database.register("withheld", pa.Table.from_pylist(withheld, _WITHHELD))
        checks = run_suite(load_suite("survey"), database.sql(faults).df())
    if failed := [check for check in checks if not check.passed]:
        rules = " ".join(f"{check.name}: {check.error or check.rule}" for check in failed)
        raise GateFailed(
            f"The estimates failed a check, so nothing was published. {rules} The reports are untouched. "
            "This is a fault in Tallyveil; please report it."
        )
    (run / CHECKS).write_bytes(_CHECKS.dump_json(checks))


def publish(run: Path, out: Path) -> None:
    """Publish the estimates. This needs the gate's verdicts, which are written only if it passes."""
    survey, counted = _counted(run)
    checks = _CHECKS.validate_json((run / CHECKS).read_bytes())
    results, on_results = estimate_survey(survey, counted)
    notes = [*counted.notes, *on_results]
    page = render_report(survey, counted, results, notes, checks)
    with new_folder(out) as folder:
        shutil.copyfile(run / ESTIMATES, folder / ESTIMATES)
        (folder / REPORT).write_text(page, encoding="utf-8")
        files = {name: sha256(folder / name) for name in (ESTIMATES, REPORT)}
        write_json(
            folder / MANIFEST, {**_described(survey, counted), "warnings": list(map(str, notes)), "files": files}
        )


def _counted(run: Path) -> tuple[Survey, Tally]:
    return load_survey(run / CONFIG), _TALLY.validate_json((run / TALLY).read_bytes())


def _described(survey: Survey, counted: Tally) -> dict[str, Any]:
    return {
        "format_version": MANIFEST_VERSION,
        "tallyveil": version("tallyveil"),
        "fingerprint": survey.fingerprint,
        "total_epsilon": float(survey.total_epsilon),
        "confidence": survey.confidence,
        "questions": {
            q.name: {"mechanism": q.mechanism, "epsilon": float(q.epsilon), "range": [q.low, q.high]}
            for q in survey.questions
        },
        "respondents": counted.respondents,
        "reports": counted.lines - counted.repeats,
        "repeats": counted.repeats,
    }
