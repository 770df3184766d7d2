"""Run a command of Tallyveil, and sample what it uses.

Memory is the sum of the proportional set sizes of every process, Prefect's server included.
"""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

GIB = 1 << 30
DISK_EVERY = 10
# In Unix time. The lambdas are stages within a step.
STEPS = """
    SELECT substr(task_key, 1, instr(task_key, '-') - 1) AS step,
        (julianday(min(start_time)) - 2440587.5) * 86400, (julianday(max(end_time)) - 2440587.5) * 86400
    FROM task_run WHERE step != '<lambda>' AND (julianday(start_time) - 2440587.5) * 86400 >= ?
    GROUP BY step ORDER BY min(start_time)
"""


@dataclass(frozen=True)
class Usage:
    """Peaks are in GiB. `steps` has each step's seconds, and the seconds for which the machine's cores idled in it."""

    seconds: float
    memory: float
    disk: float
    steps: dict[str, tuple[float, float]]

    def __str__(self) -> str:
        steps = ", ".join(f"{step} {took:.0f} s ({idle:.0f} idle)" for step, (took, idle) in self.steps.items())
        return f"{self.seconds:.0f} s, {self.memory:.2f} GiB of memory, {self.disk:.2f} GiB of disk; {steps}"


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def watch(folder: Path, *words: object) -> Usage:
    """The workspace is in `folder`, whose size is the disk that is used. Memory is sampled once a second."""
    environment, workspace = dict(os.environ), folder / "workspace"
    environment["TALLYVEIL_HOME"] = str(workspace)
    samples, memory, disk = [_idle_so_far()], 0, 0
    with psutil.Popen([sys.executable, "-m", "tallyveil", *map(str, words)], env=environment) as process:
        while process.returncode is None:
            with suppress(psutil.Error):
                members = (process, *process.children(recursive=True))
                memory = max(memory, sum(member.memory_full_info().pss for member in members))
            if len(samples) % DISK_EVERY == 0:
                disk = max(disk, size_of(folder))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(1)
            samples.append(_idle_so_far())
    if process.returncode:
        sys.exit(f"tallyveil {words[0]} failed with status {process.returncode}.")
    clock, idle = np.array(samples).T
    with closing(sqlite3.connect(next(workspace.rglob("prefect.db")))) as database:
        spans = {step: np.array(span) for step, *span in database.execute(STEPS, [clock[0]])}
    steps = {step: np.diff([span, np.interp(span, clock, idle)]).ravel() for step, span in spans.items()}
    steps["the rest"] = np.array([clock[-1] - clock[0], idle[-1] - idle[0]]) - sum(steps.values())
    by_step = {step: (float(took), float(idled)) for step, (took, idled) in steps.items()}
    return Usage(clock[-1] - clock[0], memory / GIB, max(disk, size_of(folder)) / GIB, by_step)


def _idle_so_far() -> tuple[float, float]:
    times = psutil.cpu_times()
    return time.time(), times.idle + getattr(times, "iowait", 0)
