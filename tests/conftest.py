import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
import shortcuts

import tallyveil
from tallyveil.cli import main
from tallyveil.runtime.prefect_settings import NO_TELEMETRY
from tallyveil.runtime.workers import COLLECT_EVERY
from tallyveil.runtime.workspace import Workspace
from tallyveil.synth import synthesize

MIGRATE = """
import asyncio, gc
gc.disable()
from prefect.server.database import provide_database_interface
asyncio.run(provide_database_interface().create_db())
"""

gc.set_threshold(COLLECT_EVERY)


@pytest.fixture(scope="session", autouse=True)
def with_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(patch)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own workspace or Prefect server."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TALLYVEIL_HOME", str(tmp_path / "workspace"))
    return tmp_path / "workspace"


@pytest.fixture(scope="session")
def migrate(tmp_path_factory):
    """Give a workspace an empty Prefect database, whose migrations are most of a first server's start."""
    base = tmp_path_factory.getbasetemp()
    made = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "migrated"
    with filelock.FileLock(made.with_suffix(".lock")):
        if not made.exists():
            draft = tmp_path_factory.mktemp("prefect")
            environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
            environment |= NO_TELEMETRY | {"PREFECT_HOME": str(draft)}
            subprocess.run([sys.executable, "-c", MIGRATE], env=environment, check=True)
            draft.rename(made)
    return lambda home: shutil.copytree(made, Workspace.open(home).home / "prefect")


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `tallyveil` in this process, and give its exit status and all that it printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tallyveil", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("TALLYVEIL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real test data is not at {folder}; set TALLYVEIL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def small_country(tmp_path_factory):
    """The configuration of a synthetic country in the US preset. Copy its folder before changing anything."""
    return synthesize(tmp_path_factory.mktemp("small") / "country", people=1500).config


@pytest.fixture(scope="session")
def small_release(small_country, tmp_path_factory):
    """A seeded release of the small country. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("released")
    return tallyveil.release(small_country, folder / "release", seed=1, home=folder / "workspace")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
