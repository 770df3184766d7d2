"""Choose where partitions run: on this machine's cores, or on a Dask cluster that shares the workspace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from tallyveil.errors import ConfigError
from tallyveil.tasks.step import progress
from tallyveil.workers import Job, LocalWorkers, Progress, Result, Workers


class DaskWorkers(Workers):
    """Partitions are plain Dask tasks inside a step's Prefect task, so workers need not reach Prefect's API.

    Dask may run a job twice when a worker dies. That is safe: every job writes atomically, and of two draws of
    noise only the one that the flow commits is ever read.
    """

    def __init__(self, address: str, report: Progress | None = None) -> None:
        super().__init__(report)
        try:
            from prefect_dask import DaskTaskRunner
        except ImportError:
            raise ConfigError("--dask needs the `dask` extra. In a clone, run: pip install '.[dask]'") from None
        self._stack = ExitStack()
        try:
            runner = DaskTaskRunner(address=address, client_kwargs={"timeout": 20})
            self._client = self._stack.enter_context(runner).client
        except (OSError, ValueError):
            raise ConfigError(f"No Dask scheduler answers at {address}. Start one, or leave out --dask.") from None

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        from distributed import as_completed

        futures = [self._client.submit(partial(function, job), pure=False) for job in jobs]
        try:
            for future in as_completed(futures):
                yield future.result()
                future.release()
        finally:
            self._client.cancel(futures)

    def close(self) -> None:
        self._stack.close()


def workers_for(processes: int | None, dask: str | None) -> Workers:
    return DaskWorkers(dask, progress) if dask else LocalWorkers(processes, progress)
