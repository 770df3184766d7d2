"""What a command does to start quickly: compiling ahead, making Prefect's database, and sparing processes."""

import gc
import operator
import os
import signal
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing

import pytest
from registers import write_register

import tallyveil
from tallyveil import engines
from tallyveil.cli import compiling as compiling_module
from tallyveil.cli.server import ONE_COMMAND
from tallyveil.engines import engine_of
from tallyveil.runtime.prefect_settings import NO_TELEMETRY
from tallyveil.runtime.workers import LocalWorkers, Workers
from tallyveil.spec.config import load_config
from tallyveil.spec.options import Options
from tallyveil.steps import run as run_module
from tallyveil.steps.prepare import prepare

CREATE = "from tallyveil.cli.server import create_database; create_database()"
LEAVE_A_LOG = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE lost (x); INSERT INTO lost VALUES (1);")
os._exit(0)
"""
KERNEL = """
from tallyveil.runtime.compiled import compiled, is_cached

@compiled
def double(number):
    return 2 * number

print(is_cached(double), double(1), is_cached(double))
"""
DEFERRED = """
import inspect, sys
from tallyveil.expectations.suite import load_library
from tallyveil.runtime.deferred import defer_unused

defer_unused()
load_library()
import pyomo.environ
inspect.stack()
print(any(name.startswith(("scipy.stats.", "altair.")) for name in sys.modules))
from scipy import stats
from scipy.spatial.distance import cdist
from altair import Chart
print(stats.norm.cdf(0), callable(cdist), callable(Chart))
"""
JUDGED = """
import multiprocessing, sys
import pandas as pd
from tallyveil.cli import judging
from tallyveil.expectations.suite import load_suite, run_suite

judging.cores = lambda: 2
suite = [each for each in load_suite("release") if each["meta"]["name"] in ("files", "spine")]
with judging.judging_aside():
    if sys.argv[1] == "kill":
        multiprocessing.active_children()[0].kill()
    for spine in 0, 1, None:
        table = pd.DataFrame([{"files": 0, "spine": spine}], dtype=float)
        print([check.name for check in run_suite(suite, table) if not check.passed])
print("great_expectations" in sys.modules, multiprocessing.active_children())
"""


def python(*words, **variables):
    done = subprocess.run([sys.executable, *words], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def layout(path):
    """A table's constraints may be in any order."""
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT name, coalesce(sql, '') FROM sqlite_master").fetchall()
        found = {name: sorted(line.strip(", \t") for line in sql.splitlines()) for name, sql in rows}
        return found, database.execute("SELECT * FROM alembic_version").fetchall()


def test_the_database_is_the_one_that_prefect_would_make_and_is_made_once(migrate, home, tmp_path):
    path = tmp_path / "prefect.db"
    python("-c", LEAVE_A_LOG, path)
    path.unlink()
    python("-c", CREATE, PREFECT_HOME=str(tmp_path), **NO_TELEMETRY)
    assert layout(path) == layout(migrate(home) / "prefect.db")
    path.write_bytes(b"in use")
    python("-c", CREATE, PREFECT_HOME=str(tmp_path), **NO_TELEMETRY)
    assert path.read_bytes() == b"in use"


def test_the_embedded_server_sleeps_between_flushes(tmp_path):
    recorder = "from prefect.server.services.task_run_recorder import TaskRunRecorder"
    asked = f"{recorder}; print(int(TaskRunRecorder.service_settings().flush_interval))"  # as Prefect rounds it
    assert python("-c", asked, PREFECT_HOME=str(tmp_path), **NO_TELEMETRY, **ONE_COMMAND) == "1"


def test_a_kernel_is_known_to_be_cached_until_its_file_changes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(KERNEL)
    assert [python(script), python(script)] == ["False 2 True", "True 2 True"]
    script.write_text(KERNEL.replace("2 *", "3 *"))
    assert python(script) == "False 3 True"


def test_rehearsals_compile_the_very_kernels_that_a_release_calls(tmp_path):
    config = write_register(tmp_path)
    needed = engine_of(load_config(config).specification.persons).rehearsals(Options())
    tallyveil.release(config, tmp_path / "out", seed=1)
    before = [list(kernel.signatures) for kernel in needed]
    for rehearse in needed.values():
        rehearse()
    assert len(before) == 2 and all(before) and [kernel.signatures for kernel in needed] == before


@pytest.mark.parametrize("cached", [False, True])
def test_compiling_is_announced_only_when_there_is_any(cached, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(compiling_module, "is_cached", lambda kernel: cached)
    shown, specification = [], load_config(write_register(tmp_path)).specification
    with compiling_module.compiling(specification, Options(estimator="bureau")) as wait:
        wait(lambda *progress: shown.append(progress))
    assert ("Compiling for this machine" in capsys.readouterr().out) != cached
    assert shown == ([] if cached else [("compile", 0, 1), ("compile", 1, 1)])


@pytest.mark.parametrize(
    ("options", "few", "small"), [(Options(), 5, True), (Options(), 4, False), (Options(replicates=5), 5, False)]
)
def test_a_release_is_small_by_its_leaves_and_options(options, few, small, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "FEW_LEAVES", few)
    config = load_config(write_register(tmp_path))
    with run_module.open_run(config, tmp_path / "out", options=options) as run:
        prepare(run)
        assert engines.is_small(run.config.specification, run.tree.cuts, run.options) == small


@pytest.mark.parametrize(("asked", "elsewhere"), [(None, False), (2, True)])
def test_processes_are_spared_unless_they_were_asked_for(asked, elsewhere):
    with LocalWorkers(asked) as workers:
        workers.spare()
        assert (os.getpid() not in workers.all("work", operator.call, [os.getpid] * 2)) == elsewhere


@pytest.mark.parametrize(("asked", "elsewhere"), [(None, True), (1, False)])
def test_spared_processes_can_be_mustered(asked, elsewhere, monkeypatch):
    monkeypatch.setattr("tallyveil.runtime.workers.cores", lambda: 2)
    with LocalWorkers(asked) as workers:
        workers.spare()
        workers.muster()
        assert (os.getpid() not in workers.all("work", operator.call, [os.getpid] * 2)) == elsewhere


def test_what_a_job_leaves_in_a_cycle_is_freed_before_the_next():
    def job(_):
        def cycle():
            return cycle

        return weakref.ref(cycle)

    gc.disable()
    try:
        assert [left() for left in Workers().all("work", job, [1])] == [None]
    finally:
        gc.enable()


def test_an_interrupt_stops_a_job_and_spares_an_idle_worker():
    with LocalWorkers(2) as workers:
        for pid in set(workers.all("work", operator.call, [os.getpid] * 2)):
            os.kill(pid, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            workers.all("interrupted", signal.raise_signal, [signal.SIGINT])
        assert workers.all("more", abs, [-1, -1]) == [1, 1]


@pytest.mark.parametrize("count", [1, 2])
def test_work_left_for_later_gives_its_results_or_its_error(count):
    with LocalWorkers(count) as workers:
        workers.all("start the processes", abs, [1, 2])
        finish = workers.later("first", abs, [-1, -2])
        assert workers.all("second", abs, [-3]) == [3] and sorted(finish()) == [1, 2]
        with pytest.raises(ValueError, match="invalid literal"):
            workers.later("third", int, ["1", "x"])()


def test_a_deferred_module_is_imported_when_it_is_first_used():
    assert python("-c", DEFERRED) == "False\n0.5 True True"


@pytest.mark.parametrize(("mishap", "loaded_here"), [("", False), ("kill", True)])
def test_a_suite_is_judged_aside_or_else_here(mishap, loaded_here):
    done = subprocess.run([sys.executable, "-c", JUDGED, mishap], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"[]\n['spine']\n['spine']\n{loaded_here} []\n", "")
