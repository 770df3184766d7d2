"""The task that checks the input and makes the cross-tabs."""

from tallyveil.steps import prepare as library
from tallyveil.steps.run import Run
from tallyveil.tasks.step import step


@step("prepare")
def prepare(run: Run) -> None:
    library.prepare(run)
