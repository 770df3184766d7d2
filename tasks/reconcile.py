"""The task that makes the measurements consistent."""

from tallyveil.steps import reconcile as library
from tallyveil.steps.draft import Draft
from tallyveil.tasks.step import step
from tallyveil.workers import Workers


@step("reconcile")
def reconcile(draft: Draft, workers: Workers) -> None:
    library.reconcile(draft, workers)
