"""Messages and progress bars. Text from users is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Column

from tallyveil.findings import Finding

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

# Work shows its time left once it has taken this long. A log, which can have no bar, gets a line this often.
SECONDS_TO_FORECAST, SECONDS_BETWEEN_LINES = 2, 30


def say(message: str) -> None:
    console.print(message)


def tell(finding: Finding) -> None:
    console.print(str(finding), style="red" if finding.stops else None)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def time_left(seconds: float) -> str:
    return f"{round(seconds / 60)} min left" if seconds >= 90 else f"{max(round(seconds), 1)} s left"


@dataclass(frozen=True)
class _Work:
    bar: TaskID
    start: float


class Display:
    """A bar for whatever is under way, and a line for it when it is done.

    The parts of a step take turns on the step's bar, and get lines of their own only if `verbose`.
    """

    def __init__(self, bars: Bars, verbose: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._bars, self._verbose, self._clock = bars, verbose, clock
        self._running: dict[str, _Work] = {}
        self._step: _Work | None = None
        self._logged = clock()

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        step = self._step = self._begin(label)
        try:
            yield
        finally:
            self._step = None
            self._bars.remove_task(step.bar)
        self._print(f"{label} ({duration(self._clock() - step.start)})", "bold")

    def progress(self, label: str, done: int, total: int) -> None:
        if label not in self._running:
            self._running[label] = _Work(self._step.bar, self._clock()) if self._step else self._begin(label)
        work = self._running[label]
        took = self._clock() - work.start
        if done < total:
            left = [time_left(took * (total - done) / done)] if done and took >= SECONDS_TO_FORECAST else []
            detail = ", ".join([*[f"{done:,} of {total:,}"] * (total > 1), *left])
            self._bars.update(work.bar, completed=done, total=total, part=label * bool(self._step), detail=detail)
            if left and not self._bars.console.is_terminal and self._clock() - self._logged >= SECONDS_BETWEEN_LINES:
                self._print(f"  {label}: {detail}", "dim")
            return
        del self._running[label]
        if self._step:
            self._bars.update(work.bar, completed=0, part="", detail="")
        else:
            self._bars.remove_task(work.bar)
        if self._verbose or not self._step:
            self._print(f"  {label} ({duration(took)})", "dim")

    def _begin(self, label: str) -> _Work:
        self._logged = self._clock()
        return _Work(self._bars.add_task(label, total=None, part="", detail=""), self._clock())

    def _print(self, line: str, style: str) -> None:
        self._logged = self._clock()
        self._bars.console.print(line, style=style)


@contextmanager
def display(verbose: bool = False) -> Iterator[Display]:
    columns = (
        TextColumn("{task.description}", markup=False),
        TimeElapsedColumn(),
        TextColumn("{task.fields[part]}", markup=False, style="dim", table_column=Column(overflow="ellipsis")),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Bars(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4) as bars:
        yield Display(bars, verbose)
