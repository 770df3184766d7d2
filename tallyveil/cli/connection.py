"""Point Prefect's client at a server, and wait for that server to answer. Prefect is imported only afterwards."""

import os
from urllib.parse import urlsplit

from tallyveil.errors import ConfigError
from tallyveil.runtime.network import is_loopback
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.access import (
    CLIENT_VARIABLE,
    PASSWORD_VARIABLE,
    given_password,
    running_server,
    workspace_password,
)

STARTUP_SECONDS = 300


def existing_api(workspace: Workspace) -> str | None:
    """The server that the user names, else that of the workspace's running service."""
    if named := os.environ.get("PREFECT_API_URL"):
        return named
    url = running_server(workspace)
    return url and f"{url}/api"


def join(url: str, workspace: Workspace) -> None:
    """Use a server that is running. Only the workspace's own is ever sent the workspace's password."""
    ours, password = _is_served_by(workspace, url), given_password()
    if os.environ.get("PREFECT_API_URL"):  # a server that the user names may have a password of its own
        password = os.environ.get(CLIENT_VARIABLE) or password
    use_api(url, password or (workspace_password(workspace) if ours else None), ours)


def use_api(url: str, password: str | None, ours: bool = True) -> None:
    """Requests to a server of `ours`, or on loopback, go past any proxy, which would see the password."""
    if password:
        os.environ[CLIENT_VARIABLE] = password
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
                advice = f"Set {PASSWORD_VARIABLE} as it was for `tallyveil serve`, or unset it if that had none."
            else:
                advice = f"Set {CLIENT_VARIABLE} to that server's."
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
    return url.rstrip("/") == f"{running_server(workspace)}/api"
