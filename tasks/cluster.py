"""Choose where partitions run: on this machine's cores, or on a Dask cluster that shares the workspace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from uuid import uuid4

from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.runtime.workers import Job, LocalWorkers, Progress, Result, Workers, unfitness, versions
from tallyveil.runtime.workspace import Workspace
from tallyveil.tasks.step import progress

RESUME = "Run the same command again: it resumes, with no second charge."


class DaskWorkers(Workers):
    """Runs partitions as plain Dask tasks inside a step's Prefect task, so workers need not reach Prefect's API.

    Dask may run a job twice when a worker dies. That is safe: every job writes atomically, and of two draws of
    noise only the one that the flow commits is ever read.
    """

    def __init__(self, address: str, workspace: Workspace, report: Progress | None = None) -> None:
        super().__init__(report)
        try:
            from prefect_dask import DaskTaskRunner
        except ImportError:
            raise ConfigError("--dask needs the `dask` extra. In a clone, run: pip install '.[dask]'") from None
        with ExitStack() as stack:
            try:
                runner = DaskTaskRunner(address=address, client_kwargs={"set_as_default": False})
                self._client = stack.enter_context(runner).client
            except (OSError, ValueError, TypeError):
                raise ConfigError(
                    f"No Dask scheduler answers at {address}. Start one and give its address, such as "
                    "tcp://127.0.0.1:8786, or leave out --dask."
                ) from None
            self._require_fit(address, workspace)
            self._stack = stack.pop_all()

    def _require_fit(self, address: str, workspace: Workspace) -> None:
        """Refuse, before anything is spent, a cluster that could not finish or would compute something else."""
        import dask

        try:
            self._client.wait_for_workers(1, timeout=dask.config.get("distributed.comm.timeouts.connect"))
        except TimeoutError:
            raise ConfigError(f"The scheduler has no worker. Start one with: dask worker {address}") from None
        with workspace.scratch() as token:
            try:
                faults = self._client.run(unfitness, token, versions())
            except ImportError:
                faults = {address: "cannot import Tallyveil. Install it for the scheduler and every worker"}
        self.count = len(faults)
        for worker, fault in sorted(faults.items()):
            if fault:
                raise ConfigError(f"Dask at {worker} {fault}.")

    def _run(self, label: str, function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
        from distributed import as_completed

        futures = []
        try:
            with self._explained(label):
                # A partial keeps Dask from taking a job apart in search of other tasks' keys.
                futures = [self._client.submit(partial(function, job), key=(label, uuid4().hex)) for job in jobs]
                for future in as_completed(futures, loop=self._client.loop):
                    result = future.result()
                    future.release()  # or Dask would compute it again if its worker died
                    yield result
        finally:
            for future in futures:
                future.release()

    @contextmanager
    def _explained(self, label: str) -> Iterator[None]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        try:
            yield
        except KilledWorker:
            raise TallyveilError(
                f'One partition of "{label}" ended every Dask worker that took it, perhaps for lack of memory. '
                f"Give the workers more. {RESUME}"
            ) from None
        except (CancelledError, ClosedClientError, CommClosedError):
            raise TallyveilError(f'The Dask scheduler was lost, or cancelled "{label}". {RESUME}') from None

    def close(self) -> None:
        self._stack.close()


def workers_for(processes: int | None, dask: str | None) -> Workers:
    return DaskWorkers(dask, Workspace.open(), progress) if dask else LocalWorkers(processes, progress)
