"""The public pages that the service sends over HTTP, and the links to them. It sends no other file.

A report or a quality note is copied into the workspace. A site can be large, so it is written on its first visit.
"""

import hashlib
import json
import multiprocessing
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import filelock

from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import atomic_file, sha256, write_json
from tallyveil.runtime.workers import follow_parent
from tallyveil.runtime.workspace import Workspace

FORMAT_VERSION = 1
ROUTE = "/reports"
# Set only where pages are served apart from Prefect's UI. Otherwise links are relative, and survive a move.
URL_VARIABLE = "TALLYVEIL_REPORTS_URL"
SITE_FILE = re.compile(r"([0-9a-f]{32})/((?:[a-z0-9]+/)*[a-z0-9-]+\.(?:html|css|js))")


def share(workspace: Workspace, report: Path) -> str:
    """Keep a copy, and return the link that opens it. One report has one link."""
    name = f"{sha256(report)[:32]}.html"
    with atomic_file(workspace.folder("reports") / name) as partial:
        shutil.copyfile(report, partial)
    return _link(name)


def share_site(workspace: Workspace, release: Path, digest: str, earlier: Sequence[Path] = ()) -> str:
    """The link to the site of the release whose manifest has this hash, with trends from the `earlier` periods."""
    order = {"release": str(release.absolute()), "sha256": digest, "earlier": [str(p.absolute()) for p in earlier]}
    name = hashlib.sha256(json.dumps(order).encode()).hexdigest()[:32]
    write_json(workspace.folder("reports") / f"{name}.json", {"format_version": FORMAT_VERSION, **order})
    return _link(f"{name}/index.html")


def withdraw_site(workspace: Workspace, link: str) -> None:
    site = workspace.folder("reports") / link.split("/")[-2]
    site.with_suffix(".json").unlink(missing_ok=True)
    with _lock(workspace, site):
        shutil.rmtree(site, ignore_errors=True)


def shared(workspace: Workspace, name: str) -> Path | None:
    """The file that a link names. Raises `ConfigError` if it is of a site that cannot be written."""
    path = workspace.home / "reports" / name
    if of_site := SITE_FILE.fullmatch(name):
        _require_site(workspace, workspace.home / "reports" / of_site[1])
    return path if (of_site or re.fullmatch(r"[0-9a-f]{32}\.html", name)) and path.is_file() else None


def _link(name: str) -> str:
    return f"{os.environ.get(URL_VARIABLE, '').rstrip('/')}{ROUTE}/{name}"


def _lock(workspace: Workspace, site: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(workspace.folder("locks") / f"site-{site.name}.lock")


def _require_site(workspace: Workspace, site: Path) -> None:
    """Write it in a process of its own, so that the server stays small and quick."""
    if not site.exists() and (order := site.with_suffix(".json")).exists():
        with (
            _lock(workspace, site),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), follow_parent) as pool,
        ):
            if not site.exists() and order.exists():
                pool.submit(_write_site, site).result()


def _write_site(site: Path) -> None:
    """An earlier period that is gone, or does not fit, is left out."""
    from tallyveil.published.opening import Published
    from tallyveil.published.tables import Selection
    from tallyveil.site.export import export_site, in_series

    order = json.loads(site.with_suffix(".json").read_bytes())
    if order["format_version"] > FORMAT_VERSION:
        raise ConfigError("This link was made by a newer Tallyveil. Upgrade to open it.")
    series = [release := Published.open(Path(order["release"]))]
    if release.digest != order["sha256"] or not release.private:
        raise ConfigError(f"{release.path} no longer holds the release that this link was made for.")
    for path in order["earlier"]:
        with suppress(ConfigError):
            longer = in_series([*series, Published.open(Path(path)).require_published()])
            series = longer if longer[-1] is release else series
    export_site(Selection.of(release), site, series[:-1])
