"""Run a step's partitions in parallel. A job carries paths and public values, never data."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from tallyveil.errors import TallyveilError
from tallyveil.runtime.deferred import defer_unused

Job = TypeVar("Job")
Result = TypeVar("Result")
# Called with what is being done, the partitions finished, and their number.
Progress = Callable[[str, int, int], None]
Each = Callable[..., Iterator[Any]]
SINGLE_THREADED = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# A worker reuses the memory that it frees, which the system would otherwise clear anew for every partition.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 29), "ARROW_DEFAULT_MEMORY_POOL": "system"}
# With so many large libraries loaded, Python's own 700 has the collector walk them all many times a release.
COLLECT_EVERY = 100_000
# The packages whose version can change a count or a stored file.
COMPUTING = ("tallyveil", "numpy", "scipy", "numba", "highspy", "pyomo", "pyarrow", "duckdb")
_ONE_JOB = threading.RLock()


class Workers:
    """Runs every job in this process, in order. `count` is how many jobs may run at once."""

    count = 1

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or (lambda label, done, total: None)

    def each(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """The jobs' results as they finish, in any order."""
        return self._counted(label, self._run(label, partial(_alone, function), jobs), len(jobs))

    def _counted(self, label: str, results: Iterator[Result], total: int) -> Iterator[Result]:
        if total:
            self.progress(label, 0, total)
            for done, result in enumerate(results, 1):
                yield result
                self.progress(label, done, total)

    def all(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        return list(self.each(label, function, jobs))

    def later(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Callable[[], list[Result]]:
        """Start jobs that the next work need not wait for. Calling what this returns waits, and gives their results."""
        return self.all(label, function, jobs).copy

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        return map(function, jobs)

    def spare(self) -> None:
        """Start no processes for the work to come, which is too little for them, unless the user asked for them."""

    def muster(self) -> None:
        """Undo `spare`, as work worth sharing is to come."""

    def close(self) -> None:
        """Release whatever runs the jobs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class LocalWorkers(Workers):
    """Runs jobs in a process for each core. The processes start when they are first needed."""

    def __init__(self, count: int | None = None, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self.count, self._asked = count or cores(), count
        self._pool: ProcessPoolExecutor | None = None

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        if self.count == 1 or (len(jobs) == 1 and self._pool is None):
            yield from map(function, jobs)
            return
        yield from _as_finished(self._submit(function, jobs))

    def later(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Callable[[], list[Result]]:
        if self.count == 1 or self._pool is None:
            return super().later(label, function, jobs)
        futures = self._submit(partial(_alone, function), jobs)
        return lambda: list(self._counted(label, _as_finished(futures), len(futures)))

    def _submit(self, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Future[Result]]:
        if self._pool is None:
            for name, value in (SINGLE_THREADED | KEEP_MEMORY).items():
                os.environ.setdefault(name, value)
            self._pool = ProcessPoolExecutor(self.count, multiprocessing.get_context("spawn"), _start_worker)
        with _deaths_explained():
            return [self._pool.submit(_interruptible, function, job) for job in jobs]

    def spare(self) -> None:
        self.count = self._asked or 1

    def muster(self) -> None:
        self.count = self._asked or cores()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def _as_finished(futures: list[Future[Result]]) -> Iterator[Result]:
    with _deaths_explained():
        for future in as_completed(futures):
            yield future.result()


@contextmanager
def _deaths_explained() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise TallyveilError(
            "A worker process died, perhaps for lack of memory. Run it again: it resumes, with no second charge. "
            "If it recurs, use fewer --workers, or in the service a lower service.workers."
        ) from None


@contextmanager
def threads(count: int) -> Iterator[Each]:
    """A `map` for compiled work in this process. As in a job, BLAS keeps to one thread."""
    with ThreadPoolExecutor(count) as pool, _thread_pools(len(sys.modules)).limit(limits=1):
        yield pool.map if count > 1 else map


def ahead(items: Iterator[Result]) -> Iterator[Result]:
    """The same items, each made in a thread while the caller uses the one before. None ends them."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@contextmanager
def beside(steps: Iterable[object]) -> Iterator[None]:
    """Take all the steps in a thread while the block runs. If that fails or is interrupted, no more are taken."""
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(any, (ended.is_set() for _ in steps))
        try:
            yield
            taken.result()
        finally:
            ended.set()


def versions() -> dict[str, str]:
    return {name: version(name) for name in COMPUTING}


def unfitness(folder: Path, wanted: dict[str, str]) -> str | None:
    """Why this process cannot take jobs from the one that has just made `folder` and has these versions."""
    for name, installed in versions().items():
        if installed != wanted[name]:
            return f"has {name} {installed}, and this machine has {wanted[name]}. Install the same versions everywhere"
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        return f"cannot write to {folder.parent}. Mount the workspace at that path, and run as the user who owns it"
    return None


def _alone(function: Callable[[Job], Result], job: Job) -> Result:
    """Run one job at a time in a process, on one thread, whatever the engine.

    Pyomo redirects the process's output while it solves, and BLAS sums in an order that depends on its threads.

    The collector counts objects and not bytes, so arrays that a job leaves in a cycle would pile up for many jobs.
    """
    with _ONE_JOB, _thread_pools(len(sys.modules)).limit(limits=1):
        result = function(job)
    gc.collect(1)
    return result


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """The loaded libraries' thread pools. Finding them is slow, and only an import, counted in `modules`, adds one."""
    return ThreadpoolController()


def _interruptible(function: Callable[[Job], Result], job: Job) -> Result:
    """Ctrl-C stops a worker's job. An idle worker ignores it, or each would print a traceback."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return function(job)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(COLLECT_EVERY)
    defer_unused()
    follow_parent()


def start_helper() -> None:
    """Set up a process that does one thing for a command. It makes little garbage, and the command ends it."""
    _start_worker()
    gc.disable()


def follow_parent() -> None:
    """End this worker when its parent ends, even by SIGKILL, so that no orphan keeps writing."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
