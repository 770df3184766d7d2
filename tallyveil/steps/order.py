"""The five steps and their order. The flow, the Python interface and `tallyveil reconcile` all follow it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.publish import publish
from tallyveil.steps.reconcile import reconcile
from tallyveil.steps.validate import validate

CONFIDENTIAL, PUBLIC = ("prepare", "measure"), ("reconcile", "validate", "publish")
ORDER = CONFIDENTIAL + PUBLIC
# Called with a step's number and name, for a block in which the step runs.
Around = Callable[[str], AbstractContextManager[object]]


def run_in_order(steps: object, names: tuple[str, ...] = ORDER, around: Around = nullcontext) -> None:
    """`steps` has a method for each name."""
    for number, name in enumerate(names, 1):
        with around(f"{number}/{len(names)} {name}"):
            getattr(steps, name)()


@dataclass(frozen=True)
class PublicSteps:
    """The steps after `measure`, without Prefect."""

    candidate: Callable[[], Candidate]
    out: Path
    workers: Workers

    def reconcile(self) -> None:
        reconcile(self.candidate(), self.workers)

    def validate(self) -> None:
        validate(self.candidate(), self.workers)

    def publish(self) -> None:
        publish(self.candidate(), self.out, self.workers)
