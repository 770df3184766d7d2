"""Run a flow from the command line: on the server that is named or running, else on an embedded one."""

import atexit
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from uuid import UUID

from tallyveil.cli.connection import existing_api, join, require_answer, use_api
from tallyveil.cli.server import Role, web_server
from tallyveil.cli.terminal import display, say, tell
from tallyveil.runtime.network import LOOPBACK, listen, url_of
from tallyveil.runtime.prefect_settings import configure_prefect
from tallyveil.runtime.workers import Progress
from tallyveil.runtime.workspace import Workspace

_EMBEDDED: set[str] = set()


@dataclass(frozen=True)
class Session:
    """`wait` returns once the server answers."""

    wait: Callable[[], None]
    progress: Progress


@contextmanager
def prefect_session(verbose: bool = False, wait: bool = True) -> Iterator[Session]:
    """Connect to a Prefect server, starting one if need be. Import and call flows inside this block.

    Without `wait`, the block can do other work while the server starts.
    """
    workspace = Workspace.open()
    configure_prefect(workspace)
    api = existing_api(workspace)
    embedded = api is None or api in _EMBEDDED
    with display(verbose) as screen:
        label = "start Prefect" if embedded else f"join Prefect at {api}"
        screen.progress(label, 0, 1)
        if api is None:
            _embed()
        elif not embedded:
            join(api, workspace)
        from prefect.context import SettingsContext, get_settings_context
        from prefect.settings import Settings

        from tallyveil.tasks.step import TERMINAL, Terminal, setting

        def answered() -> None:
            require_answer(embedded)
            screen.progress(label, 1, 1)

        # Settings are read again, in case this process had imported Prefect before they were made.
        with (
            SettingsContext(profile=get_settings_context().profile, settings=Settings()),
            setting(TERMINAL, terminal := Terminal(say, tell, screen.progress, screen.step)),
        ):
            if wait:
                answered()
            try:
                yield Session(answered, screen.progress)
            finally:
                if embedded and terminal.ended:
                    with suppress(Exception):
                        _let_records_land(terminal.ended[-1])


def _embed() -> None:
    """Start a server for the rest of this process. Its random password keeps the machine's other users out."""
    listener, password, stack = listen(LOOPBACK, 0), secrets.token_hex(16), ExitStack()
    api = f"{url_of(LOOPBACK, listener.getsockname()[1])}/api"
    use_api(api, password)
    stack.enter_context(web_server(listener, Role.EMBEDDED, password))
    atexit.register(stack.close)
    _EMBEDDED.add(api)


def _let_records_land(last: UUID) -> None:
    """Wait until the embedded server has stored the task runs: it drops the events still queued when it stops.

    `last` is the last step that ended. A later one may have been interrupted.
    """
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
    from prefect.client.schemas.sorting import TaskRunSort
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all()
    with get_client(sync_client=True) as client:
        for _ in range(60):
            runs = client.read_task_runs(task_run_filter=TaskRunFilter(id=TaskRunFilterId(any_=[last])))
            runs += client.read_task_runs(sort=TaskRunSort.EXPECTED_START_TIME_DESC, limit=1) if runs else []
            if runs and all(run.state and run.state.is_final() for run in runs):
                return
            time.sleep(0.1)
