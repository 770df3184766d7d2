"""Run a flow from the command line, on Prefect's embedded server unless another is set."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from tallyveil.cli.terminal import progress_bars, say
from tallyveil.prefect_settings import configure_prefect
from tallyveil.workspace import Workspace


@contextmanager
def prefect_session() -> Iterator[None]:
    """Import and call flows inside this block."""
    workspace = Workspace.open()
    configure_prefect(workspace)
    with progress_bars() as progress:
        progress("start Prefect", 0, 1)
        from prefect.client.orchestration import get_client

        from tallyveil.tasks.step import TERMINAL, Terminal

        # Two embedded servers that set up the same database at once would break it.
        with (
            filelock.FileLock(workspace.folder("locks") / "prefect.lock"),
            get_client(sync_client=True) as client,
        ):
            client.hello()
        progress("start Prefect", 1, 1)
        token = TERMINAL.set(Terminal(say, progress))
        try:
            yield
        finally:
            TERMINAL.reset(token)
            with suppress(Exception):
                _let_records_land()


def _let_records_land() -> None:
    """Task runs reach the server as events, and the embedded one drops those still queued when it stops."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.sorting import TaskRunSort
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all()
    with get_client(sync_client=True) as client:
        earlier = None
        for _ in range(10):
            time.sleep(0.6)
            runs = client.read_task_runs(sort=TaskRunSort.EXPECTED_START_TIME_DESC, limit=1)
            latest = [(run.id, bool(run.state and run.state.is_final())) for run in runs]
            if latest == earlier and all(final for _, final in latest):
                return
            earlier = latest
