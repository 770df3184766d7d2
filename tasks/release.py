"""The tasks of a release: a thin one around each step."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tallyveil.errors import GateFailed
from tallyveil.gate.verification import placeless, unjudged
from tallyveil.outputs.layout import FACTS, MANIFEST, REPORT
from tallyveil.published.manifest import GateResult
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workers import Job, Result, Workers
from tallyveil.steps import measure as measuring
from tallyveil.steps import prepare as preparing
from tallyveil.steps import publish as publishing
from tallyveil.steps import reconcile as reconciling
from tallyveil.steps import validate as validating
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.run import Run
from tallyveil.tasks.artifacts import show_budget, show_checks, show_published, show_report
from tallyveil.tasks.step import say, stage, step

prepare = step("prepare")(preparing.prepare)
measure = step("measure", "measure {level}")(measuring.measure)


@step("charge", "charge the ledger")
def charge(run: Run, workers: Workers) -> None:
    measuring.charge(run, workers)
    if run.lifetime():
        show_budget(run)


@step("reconcile")
def reconcile(candidate: Candidate, workers: Workers) -> None:
    reconciling.reconcile(candidate, _Staged(workers))


@step("validate")
def validate(candidate: Candidate, workers: Workers) -> None:
    try:
        manifest = validating.validate(candidate, workers)
    except GateFailed as failure:
        if failure.report:
            _show(candidate, failure.report, "The report of a candidate that failed the gate.")
        raise
    digest = sha256(candidate.release.path / MANIFEST)
    _show(candidate, candidate.release.path, f"The report of the candidate `{digest[:12]}`, before any decision.")
    say(f"The gate passed all {len(manifest.gate.checks)} checks that apply.")
    if manifest.follows:
        for sentence in (f"This release follows that of {manifest.follows.period}.", *manifest.follows.unmatched):
            say(sentence)


@step("publish")
def publish(candidate: Candidate, out: Path, earlier: Sequence[Path], workers: Workers) -> None:
    """The site that it links to has trends from the `earlier` periods."""
    publishing.publish(candidate, out, workers)
    say(f"Published {out}. The report is {out / REPORT}")
    if candidate.provenance.private:
        show_published(candidate.workspace, out, earlier)


def _show(candidate: Candidate, folder: Path, about: str) -> None:
    checks = GateResult.model_validate(json.loads((folder / FACTS).read_bytes())["gate"]).checks
    checks = checks if candidate.provenance.private else placeless(checks)
    skipped = unjudged(checks)
    show_checks([check for check in checks if check not in skipped], [check.rule for check in skipped])
    if candidate.provenance.private:  # a seeded report is as confidential as the records
        show_report(candidate.workspace, folder / REPORT, about)


class _Staged(Workers):
    """Shows each batch of jobs, such as one level's families, as a task."""

    def __init__(self, workers: Workers) -> None:
        super().__init__(workers.progress)
        self._workers, self.count = workers, workers.count

    def each(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        return self._workers.each(label, function, jobs)

    def later(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Callable[[], list[Result]]:
        return self._workers.later(label, function, jobs)

    def muster(self) -> None:
        self._workers.muster()

    def all(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        results: list[Result] = []  # kept from Prefect, which walks through whatever a task returns
        if jobs:
            stage(label, lambda: results.extend(self.each(label, function, jobs)))
        return results
