"""The task that makes the release appear."""

from pathlib import Path

from tallyveil.report.release import REPORT
from tallyveil.steps import publish as library
from tallyveil.steps.draft import Draft
from tallyveil.tasks.step import say, step
from tallyveil.workers import Workers


@step("publish")
def publish(draft: Draft, out: Path, workers: Workers) -> None:
    library.publish(draft, out, workers)
    say(f"Published {out}. The report is {out / REPORT}")
