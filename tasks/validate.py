"""The task that runs the gate."""

from tallyveil.steps import validate as library
from tallyveil.steps.draft import Draft
from tallyveil.tasks.step import say, step
from tallyveil.workers import Workers


@step("validate")
def validate(draft: Draft, workers: Workers) -> None:
    manifest = library.validate(draft, workers)
    say(f"The gate passed all {len(manifest.document['gate']['checks'])} checks.")
