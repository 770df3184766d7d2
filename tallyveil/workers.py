"""Run a step's partitions in parallel. A job carries paths and public values, never data."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from types import TracebackType
from typing import Self, TypeVar

from tallyveil.errors import TallyveilError

Job = TypeVar("Job")
Result = TypeVar("Result")
# Called with what is being done, the partitions finished, and their number.
Progress = Callable[[str, int, int], None]
SINGLE_THREADED = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Workers:
    """Runs every job in this process, in order."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or (lambda label, done, total: None)

    def each(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        """The jobs' results as they finish, in any order."""
        if jobs:
            self.progress(label, 0, len(jobs))
            for done, result in enumerate(self._run(label, function, jobs), 1):
                yield result
                self.progress(label, done, len(jobs))

    def all(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        return list(self.each(label, function, jobs))

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        return map(function, jobs)

    def close(self) -> None:
        """Release whatever runs the jobs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()


class LocalWorkers(Workers):
    """A process a core, started when first needed."""

    def __init__(self, count: int | None = None, progress: Progress | None = None) -> None:
        super().__init__(progress)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.count = count or cores or 1
        self._pool: ProcessPoolExecutor | None = None

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        if self.count == 1 or (len(jobs) == 1 and self._pool is None):
            yield from map(function, jobs)
            return
        if self._pool is None:
            for name, value in SINGLE_THREADED.items():
                os.environ.setdefault(name, value)
            self._pool = ProcessPoolExecutor(self.count, multiprocessing.get_context("spawn"), follow_parent)
        try:
            for future in as_completed([self._pool.submit(function, job) for job in jobs]):
                yield future.result()
        except BrokenProcessPool:
            raise TallyveilError(
                "A worker process died, perhaps for lack of memory. Run the same command again, with fewer "
                "--workers if it recurs: it resumes, with no second charge."
            ) from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def follow_parent() -> None:
    """End this worker when its parent ends, even by SIGKILL, so that no orphan keeps writing."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
