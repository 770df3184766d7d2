"""How the server of `tallyveil serve` is reached: its address and its password.

The password is the operator's own, or else one that is generated into the workspace.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import atomic_file, write_json
from tallyveil.runtime.workspace import Workspace

FORMAT_VERSION = 1
ADDRESS = "server.json"
PASSWORD_VARIABLE = "TALLYVEIL_PASSWORD"
CLIENT_VARIABLE = "PREFECT_API_AUTH_STRING"
LOG_IN = "In the log-in box, type the password alone, with no user name."


@contextmanager
def announced(workspace: Workspace, url: str) -> Iterator[None]:
    """Record the server's address in the workspace while the block runs.

    The lock ends with the process, so the address of a killed service is never believed.
    """
    lock, path = _lock(workspace), workspace.home / ADDRESS
    try:
        lock.acquire(timeout=5)
    except filelock.Timeout:
        raise ConfigError(f"Another server has just started on {workspace.home}. Run this again to join it.") from None
    try:
        write_json(path, {"format_version": FORMAT_VERSION, "url": url})
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()


def running_server(workspace: Workspace) -> str | None:
    path = workspace.home / ADDRESS
    try:
        with _lock(workspace).acquire(timeout=0.2 if path.exists() else 0):
            path.unlink(missing_ok=True)
            return None
    except filelock.Timeout:
        return str(json.loads(path.read_bytes())["url"]) if path.exists() else None


def _lock(workspace: Workspace) -> filelock.BaseFileLock:
    return filelock.FileLock(workspace.folder("locks") / "server.lock")


def given_password() -> str | None:
    """The password that the environment sets."""
    names = (PASSWORD_VARIABLE, CLIENT_VARIABLE, "PREFECT_SERVER_API_AUTH_STRING")
    given = [_usable(password, name) for name in names if (password := os.environ.get(name))]
    return next(iter(given), None)


def password_file(workspace: Workspace) -> Path:
    return workspace.home / "password"


def workspace_password(workspace: Workspace) -> str:
    """The password in the workspace's file, which is generated if there is none."""
    path = password_file(workspace)
    try:
        with filelock.FileLock(workspace.folder("locks") / "password.lock"):
            if not path.exists():
                with atomic_file(path) as partial:
                    partial.touch(0o600)
                    partial.write_text(secrets.token_hex(16) + "\n", encoding="ascii")
        path.chmod(0o600)  # a copy or an editor may have widened it
        return _usable(path.read_text(encoding="utf-8-sig", errors="replace").strip(), str(path))
    except OSError as error:
        raise ConfigError(f"{path} cannot hold the password: {error.strerror}. Set {PASSWORD_VARIABLE}.") from None


def _usable(password: str, source: str) -> str:
    if not (password.isascii() and password.isprintable() and password.strip()):
        raise ConfigError(
            f"Prefect cannot take the password in {source}. Use only the letters A to Z in either case, digits, "
            f"spaces and the punctuation of ASCII, and not spaces alone. {LOG_IN}"
        )
    return password
