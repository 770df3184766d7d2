"""Run a command of Tallyveil, and sample what it uses.

Memory is the sum of the proportional set sizes of every process, Prefect's server included. CPU seconds are by process,
because a machine's busy cores do not tell work from a server that spins.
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
SAMPLE_SECONDS, MEMORY_EVERY, DISK_EVERY = 0.2, 10, 100
# In Unix time. The lambdas are stages within a step.
STEPS = """
    SELECT substr(task_key, 1, instr(task_key, '-') - 1) AS step,
        (julianday(min(start_time)) - 2440587.5) * 86400, (julianday(max(end_time)) - 2440587.5) * 86400
    FROM task_run WHERE step != '<lambda>' AND (julianday(start_time) - 2440587.5) * 86400 >= ?
    GROUP BY step ORDER BY min(start_time)
"""


@dataclass(frozen=True)
class Usage:
    """Peaks are in GiB. `steps` has each step's seconds, those for which the machine's cores idled, and its peak."""

    seconds: float
    memory: float
    disk: float
    cpu: dict[str, float]
    steps: dict[str, tuple[float, ...]]

    def __str__(self) -> str:
        cpu = ", ".join(f"{process} {seconds:.1f}" for process, seconds in self.cpu.items())
        steps = "".join("; {} {:.0f} s ({:.0f} idle, {:.1f} GiB)".format(step, *of) for step, of in self.steps.items())
        return f"{self.seconds:.1f} s; CPU: {cpu}; {self.memory:.2f} GiB of memory, {self.disk:.2f} of disk{steps}"


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def watch(folder: Path, *words: object, library: Path | None = None, script: str | None = None) -> Usage:
    """The workspace is in `folder`, whose size is the disk that is used.

    `library` holds another copy of the package. A `script` is run in the place of the command line.
    """
    environment = os.environ | {"TALLYVEIL_HOME": str(folder / "workspace")}
    environment |= {"PYTHONPATH": str(library)} if library else {}
    command = [sys.executable, *(["-c", script] if script else ["-m", "tallyveil"]), *map(str, words)]
    samples, memory, disk, spent, servers = [(*_idle_so_far(), 0)], 0, 0, {}, set()
    with psutil.Popen(command, env=environment, cwd=library, stdout=sys.stderr) as process:
        while process.returncode is None:
            with suppress(psutil.Error):
                members = (process, *process.children(recursive=True))
                spent |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
                if len(samples) % MEMORY_EVERY == 0:
                    memory = sum(member.memory_full_info().pss for member in members) / GIB
                    servers |= {member.pid for member in members[1:] if _listens(member)}
            if len(samples) % DISK_EVERY == 0:
                disk = max(disk, size_of(folder))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
            samples.append((*_idle_so_far(), memory))
    if process.returncode:
        sys.exit(f"{words} failed with status {process.returncode}.")
    cpu = {"main": spent.pop(process.pid), "server": sum(spent.pop(pid) for pid in servers)}
    clock, idle, used = np.array(samples).T
    steps = _steps(folder, clock, idle, used) if servers else {}
    disk = max(disk, size_of(folder))
    return Usage(clock[-1] - clock[0], used.max(), disk / GIB, cpu | {"workers": sum(spent.values())}, steps)


def _listens(process: psutil.Process) -> bool:
    return any(each.status == psutil.CONN_LISTEN for each in process.net_connections())


def _steps(folder: Path, clock: np.ndarray, idle: np.ndarray, used: np.ndarray) -> dict[str, tuple[float, ...]]:
    with closing(sqlite3.connect(next((folder / "workspace").rglob("prefect.db")))) as database:
        spans = {step: np.array(span) for step, *span in database.execute(STEPS, [clock[0]])}
    steps = {step: np.diff([span, np.interp(span, clock, idle)]).ravel() for step, span in spans.items()}
    steps["the rest"] = np.array([clock[-1] - clock[0], idle[-1] - idle[0]]) - sum(steps.values())
    within = {step: (clock >= start) & (clock <= end) for step, (start, end) in spans.items()}
    within["the rest"] = ~np.any([*within.values(), np.zeros(len(clock), bool)], axis=0)
    return {step: (*times.tolist(), used[within[step]].max(initial=0)) for step, times in steps.items()}


def _idle_so_far() -> tuple[float, float]:
    times = psutil.cpu_times()
    return time.time(), times.idle + getattr(times, "iowait", 0)
