"""A run's progress bar in the UI."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

SECONDS_APART = 3


class Meter:
    """The bar counts finished steps. Its caption counts the partitions of the work in hand."""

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


METER: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def metered(steps: int) -> Iterator[None]:
    token = METER.set(Meter(steps))
    try:
        yield
    finally:
        METER.reset(token)
