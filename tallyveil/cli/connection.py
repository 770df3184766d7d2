"""Connect a command to the Prefect server that is named or running, else to an embedded one.

Prefect reads its settings on import, so it is imported only once they are made.
"""

import atexit
import gc
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit
from uuid import UUID

from tallyveil.cli.server import Role, web_server
from tallyveil.cli.terminal import display, say, tell
from tallyveil.errors import ConfigError
from tallyveil.runtime.network import LOOPBACK, is_loopback, listen, url_of
from tallyveil.runtime.prefect_settings import configure_prefect
from tallyveil.runtime.workers import Progress
from tallyveil.runtime.workspace import Workspace
from tallyveil.service import access

_EMBEDDED: set[str] = set()
STARTUP_SECONDS = 300


@dataclass(frozen=True)
class Session:
    """A connection to Prefect that may still be starting. `wait` returns once a flow can start."""

    wait: Callable[[], None]
    progress: Progress


@contextmanager
def prefect_session(verbose: bool = False) -> Iterator[Session]:
    """Connect to a Prefect server, starting one if need be. Import and call flows inside this block.

    Import them before the session's `wait`, so that they load while the server starts.
    """
    workspace = Workspace.open()
    configure_prefect(workspace)
    api = existing_api(workspace)
    embedded = api is None or api in _EMBEDDED
    with display(verbose) as screen, ExitStack() as loading:
        gc.disable()  # what the libraries make as they load is never garbage, and collecting would walk it all
        loading.callback(gc.enable)
        label = "start Prefect" if embedded else f"join Prefect at {api}"
        screen.progress(label, 0, 1)
        if api is None:
            _embed()
        elif not embedded:
            join(api, workspace)
        from prefect.context import SettingsContext, get_settings_context
        from prefect.settings import Settings

        from tallyveil.expectations.suite import load_library
        from tallyveil.tasks.step import TERMINAL, Terminal, setting

        def answered() -> None:
            load_library()
            gc.freeze()
            loading.close()
            require_answer(embedded)
            screen.progress(label, 1, 1)

        # Settings are read again, in case this process had imported Prefect before they were made.
        with (
            SettingsContext(profile=get_settings_context().profile, settings=Settings()),
            setting(TERMINAL, terminal := Terminal(say, tell, screen.progress, screen.step)),
        ):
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


def existing_api(workspace: Workspace) -> str | None:
    """The server that the user names, else that of the workspace's running service."""
    if named := os.environ.get("PREFECT_API_URL"):
        return named
    url = access.running_server(workspace)
    return url and f"{url}/api"


def join(url: str, workspace: Workspace) -> None:
    """Use a server that is running. Only the workspace's own is ever sent the workspace's password."""
    ours, password = _is_served_by(workspace, url), access.given_password()
    if os.environ.get("PREFECT_API_URL"):  # a server that the user names may have a password of its own
        password = os.environ.get(access.CLIENT_VARIABLE) or password
    use_api(url, password or (access.workspace_password(workspace) if ours else None), ours)


def use_api(url: str, password: str | None, ours: bool = True) -> None:
    """Point the client at a server. Requests to one of `ours`, or on loopback, skip any proxy: it sees the password."""
    if password:
        os.environ[access.CLIENT_VARIABLE] = password
    os.environ["PREFECT_API_URL"] = url
    if is_loopback(host := urlsplit(url).hostname or "") or ours:
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct},{host}" if direct else host))


def require_answer(just_started: bool) -> None:
    """Raise `ConfigError` unless Prefect's server answers. `just_started` says that this command started it."""
    import httpx
    from prefect.client.orchestration import get_client

    url, workspace = os.environ["PREFECT_API_URL"], Workspace.open()
    try:
        with get_client({"timeout": STARTUP_SECONDS}, sync_client=True) as client:
            client.hello()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:
        cause = error.__cause__ if isinstance(error, RuntimeError) else error
        if isinstance(cause, httpx.HTTPStatusError) and cause.response.status_code == 401:
            if _is_served_by(workspace, url):
                advice = (
                    f"Set {access.PASSWORD_VARIABLE} as it was for `tallyveil serve`, or unset it if that had none."
                )
            else:
                advice = f"Set {access.CLIENT_VARIABLE} to that server's."
            raise ConfigError(f"The Prefect server at {url} refused the password. {advice}") from None
        if just_started:
            raise ConfigError(
                f"Prefect's server did not start. If its database is damaged, move {os.environ['PREFECT_HOME']} "
                "aside: it holds the history of runs, and nothing that a release or the ledger needs."
            ) from None
        ours = _is_served_by(workspace, url)
        advice = "Restart this workspace's `tallyveil serve`" if ours else "Start it, or unset PREFECT_API_URL"
        raise ConfigError(f"No Prefect server answers at {url}. {advice}.") from None


def _is_served_by(workspace: Workspace, url: str) -> bool:
    """Whether this is the very address that the workspace's service holds. Another name could lead elsewhere."""
    return url.rstrip("/") == f"{access.running_server(workspace)}/api"
