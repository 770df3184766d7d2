"""The tasks of a survey's estimates. They see only paths and perturbed reports, never an answer."""

from pathlib import Path

from tallyveil.runtime.workspace import Workspace
from tallyveil.survey import steps
from tallyveil.tasks.artifacts import show_report
from tallyveil.tasks.step import say, step


@step("tally reports")
def tally(config: Path, reports: Path, run: Path) -> None:
    with Workspace.open().confidential():  # in case the file holds raw answers by mistake
        counted = steps.tally(config, reports, run)
    read = f"{counted.lines - counted.repeats:,} reports from {counted.respondents:,} respondents"
    say(f"Counted {read}, and ignored {counted.repeats:,} repeats.")
    for note in counted.notes:
        say(str(note))


@step("estimate survey")
def estimate(run: Path) -> None:
    for note in steps.estimate(run):
        say(str(note))


validate = step("validate survey")(steps.validate)


@step("publish survey")
def publish(run: Path, out: Path) -> None:
    steps.publish(run, out)
    show_report(Workspace.open(), out / steps.REPORT)
    say(f"Published {out / steps.ESTIMATES}. The report is {out / steps.REPORT}")
