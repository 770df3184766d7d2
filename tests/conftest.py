import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
import shortcuts
from threadpoolctl import threadpool_limits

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

# These files and folders draw their reports' charts, and let BLAS use every core. They look at reports, have the oddest
# shapes, or compare their files with those of another process. Elsewhere charts are blank, and BLAS has one thread.
IN_FULL = ("gate", "published", "runtime", "service", "tasks", "test_extremes.py", "test_households.py")
# The files that take longest, which start first so that no worker is left alone at the end.
LONGEST = (
    "service/test_serve.py",
    "test_generated.py",
    "tasks/test_cluster.py",
    "released/test_program.py",
    "test_manual.py",
    "steps/test_following.py",
    "test_households.py",
    "test_programmes.py",
    "test_rules.py",
    "privacy/test_interruptions.py",
    "test_extremes.py",
)

gc.set_threshold(COLLECT_EVERY)


def within_tests(path):
    return path.relative_to(Path(__file__).parent)


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        rank = {Path(name): at for at, name in enumerate(LONGEST)}
        items.sort(key=lambda item: rank.get(within_tests(item.path), len(rank)))


@pytest.fixture(scope="session")
def shared_by_workers(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def with_shortcuts(shared_by_workers):
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.take(patch)
        shortcuts.compile_in_turn(patch, shared_by_workers)
        yield


@pytest.fixture(scope="module", autouse=True)
def in_full_or_not(request):
    in_full = within_tests(request.path).parts[0] in IN_FULL
    with shortcuts.charts(drawn=in_full), threadpool_limits(None if in_full else 1):
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test touches the user's own workspace or Prefect server."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TALLYVEIL_HOME", str(tmp_path / "workspace"))
    return tmp_path / "workspace"


@pytest.fixture(scope="session")
def migrate(tmp_path_factory, shared_by_workers):
    """Give a workspace an empty Prefect database, whose migrations are most of a first server's start."""
    made = shared_by_workers / "migrated"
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
    with shortcuts.charts(drawn=True):
        return tallyveil.release(small_country, folder / "release", seed=1, home=folder / "workspace")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
