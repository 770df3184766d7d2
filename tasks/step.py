"""What every task shares: no caching, and a way to tell the operator what is happening."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.utilities.annotations import quote

from tallyveil.findings import Finding, Tell
from tallyveil.runtime.workers import Progress
from tallyveil.steps.order import Around

P = ParamSpec("P")
R = TypeVar("R")
SECONDS_APART = 3
# What Prefect logs for every task that goes well. The run's graph and progress bar show the same.
ROUTINE = re.compile(r"Running hook '_count'|Hook '_count' finished|Finished in state Completed\(\)")


class Meter:
    """A run's bar in the UI. It counts finished steps, and its caption counts the partitions of the work in hand."""

    def __init__(self, steps: int) -> None:
        self.steps, self.done, self._shown = steps, 0, time.monotonic()
        self._bar = cast(UUID, create_progress_artifact(0, key="progress", description=f"0 of {steps} steps done."))

    def step_done(self) -> None:
        self.done += 1
        self._show("")

    def partitions(self, label: str, done: int, total: int) -> None:
        if time.monotonic() - self._shown > SECONDS_APART:
            self._show(f" Now `{label}`: {done:,} of {total:,} partitions.")

    def _show(self, detail: str) -> None:
        caption = f"{self.done} of {self.steps} steps done.{detail}"
        update_progress_artifact(self._bar, round(100 * min(self.done / self.steps, 1)), caption)
        self._shown = time.monotonic()


@dataclass(frozen=True)
class Terminal:
    """Where messages and progress go besides Prefect, when a person started the flow from a command line."""

    say: Callable[[str], None]
    tell: Tell
    progress: Progress
    step: Around = nullcontext
    ended: list[UUID] = field(default_factory=list)  # the steps' task runs


TERMINAL: ContextVar[Terminal | None] = ContextVar("terminal", default=None)
METER: ContextVar[Meter | None] = ContextVar("meter", default=None)
logging.getLogger("prefect.task_runs").addFilter(lambda record: not (METER.get() and ROUTINE.match(str(record.msg))))


@contextmanager
def setting(variable: ContextVar[R], value: R) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def step(name: str, run_name: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A task that Prefect never caches or persists. A step resumes from the workspace alone.

    Its arguments are quoted, or Prefect would search them for futures, down to every line of every table.
    """
    as_task = task(
        name=name,
        task_run_name=run_name or name,
        cache_policy=NO_CACHE,
        persist_result=False,
        on_completion=[_count],
        on_failure=[_count],
    )

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        run: Callable[..., R] = as_task(function)
        return lambda *values, **named: run(*map(quote, values), **{key: quote(named[key]) for key in named})

    return decorate


def stage(name: str, work: Callable[[], R]) -> R:
    """Run part of a step as a task of its own name."""
    return task(name="stage", task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(work)()


def _count(task: object, task_run: TaskRun, state: State) -> None:
    if terminal := TERMINAL.get():
        terminal.ended.append(task_run.id)
    if state.is_completed() and (meter := METER.get()):
        meter.step_done()


def say(message: str) -> None:
    """Log a message, and show it on any terminal. Prefect stores it, so it must be public."""
    get_run_logger().info("%s", message)
    if terminal := TERMINAL.get():
        terminal.say(message)


def tell(finding: Finding) -> None:
    """A finding that depends on the records reaches the operator's terminal, if there is one, and never Prefect."""
    if finding.public:
        get_run_logger().info("%s", finding)
    if terminal := TERMINAL.get():
        terminal.tell(finding)


def progress(label: str, done: int, total: int) -> None:
    if meter := METER.get():
        meter.partitions(label, done, total)
    if terminal := TERMINAL.get():
        terminal.progress(label, done, total)


def shown(label: str) -> AbstractContextManager[object]:
    """A block that the operator's terminal shows as one step."""
    terminal = TERMINAL.get()
    return terminal.step(label) if terminal else nullcontext()
