"""Where libraries keep their caches when the user has no writable home, as a service's user often has not."""

import os

from tallyveil.errors import ConfigError
from tallyveil.runtime.workspace import Workspace


def private_cache(name: str) -> str | None:
    """A folder under the workspace's `cache/`, or None if there is no workspace that can be written.

    A shared temporary folder will not do: whoever can write to numba's cache chooses the code that runs.
    """
    try:
        folder = Workspace.open().folder("cache") / name
        folder.mkdir(exist_ok=True)
    except (ConfigError, OSError):
        return None
    return str(folder)


def configure_matplotlib() -> None:
    """Give matplotlib a cache before it is imported. Without a home it warns, and lists the fonts on every run."""
    has_home = os.access(os.path.expanduser("~"), os.W_OK)  # noqa: PTH111 (Path.home fails for a user with no name)
    if not has_home and not os.environ.get("MPLCONFIGDIR") and (folder := private_cache("matplotlib")):
        os.environ["MPLCONFIGDIR"] = folder
