"""Releases on a real Dask scheduler and worker processes, all on loopback."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import dask
import distributed  # noqa: F401 (its defaults must be loaded before a test overrides one)
import households
import pytest
from censuses import PRISON, Census, assert_obeys_every_rule, block
from readers.naming import names

import tallyveil
from tallyveil.api import Steps
from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.estimate.records import tuning
from tallyveil.geography import tree
from tallyveil.inputs.frames import as_arrow
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workers import Workers, unfitness, versions
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from, load_config
from tallyveil.spec.options import Options
from tallyveil.steps.order import ORDER, run_in_order
from tallyveil.steps.run import open_run
from tallyveil.synth import synthesize
from tallyveil.tasks.cluster import DaskWorkers

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# The command line, with partitions so small that a tiny country has several.
FINELY_CUT = """
from tallyveil.cli import main
from tallyveil.geography import tree
tree.FEWEST_AREAS = 10
main()
"""
CENSUS = Census(
    {
        "111": block(adults=4, children=2, homes=3, vacant=1),
        "112": block(adults=5, homes=1),
        "121": block(adults=2, homes=1, facilities={PRISON: 3}),
        "211": block(adults=3, homes=2),
    }
)


@dataclass
class Cluster:
    folder: Path
    processes: list = field(default_factory=list)
    address: str = ""

    def start(self, *arguments):
        with (self.folder / f"{len(self.processes)}.log").open("w") as log:
            command, environment = [sys.executable, "-m", "dask", *arguments, *LOOPBACK], {"MISHAPS": str(self.folder)}
            self.processes.append(subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log))

    def wait_for(self, words):
        log, deadline = self.folder / f"{len(self.processes) - 1}.log", time.monotonic() + 300
        while words not in log.read_text():
            assert self.processes[-1].poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)

    def have_scheduler(self):
        """Start afresh, unless the scheduler lives."""
        if not self.processes or self.processes[0].poll() is not None:
            self.close()
            self.start("scheduler", "--port", "0", "--scheduler-file", self.folder / "scheduler.json")
            self.wait_for("Registering Worker plugin")
            self.address = json.loads((self.folder / "scheduler.json").read_text())["address"]

    def close(self):
        while self.processes:
            self.processes[-1].kill()
            self.processes.pop().wait()

    def have_workers(self, count):
        while len(self.living) < count:
            options = ["--no-nanny", "--nthreads", "2", "--local-directory", self.folder]
            self.start("worker", self.address, *options, "--preload", Path(__file__).with_name("mishaps.py"))
            self.wait_for("Registered to")

    @property
    def living(self):
        return [worker for worker in self.processes[1:] if worker.poll() is None]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def running(shared):
    shared.have_scheduler()
    return shared


@pytest.fixture
def cluster(running):
    running.have_workers(2)
    return running


def release_with(workers, config, out, steps=ORDER, options=None):
    with open_run(load_config(config), out, options=options) as run:
        release = Steps(run, out, workers)
        for step in steps:
            getattr(release, step)()


def charges(home):
    return [charge for account in Ledger(home / "ledger.sqlite").accounts() for charge in account.charges]


def test_an_address_without_a_scheduler_or_a_scheduler_without_workers_is_refused(shared):
    """It comes first, while the shared cluster has no worker to lose."""
    shared.close()
    shared.have_scheduler()
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        silent.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "tcp://127.0.0.1:port"):
            with pytest.raises(ConfigError, match=f"{address}.*--dask"):
                DaskWorkers(address, Workspace.open())
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        pytest.raises(ConfigError, match=f"dask worker {shared.address}"),
    ):
        DaskWorkers(shared.address, Workspace.open())


def test_a_seeded_release_is_the_same_on_every_engine_though_a_worker_is_killed(
    cluster, tmp_path, home, migrate, monkeypatch
):
    migrate(home)
    monkeypatch.setattr(tree, "FEWEST_AREAS", 10)
    config = synthesize(tmp_path / "country", people=1_500).config
    (cluster.folder / "die-after-persons").touch()
    command = [sys.executable, "-c", FINELY_CUT, "release", config, "--seed", "5", "--dask", cluster.address]
    done = subprocess.run([*command, "--out", tmp_path / "dask"], capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    assert [worker.poll() for worker in cluster.processes[1:]].count(-signal.SIGKILL) == 1
    assert len(list((tmp_path / "dask/measurements").glob("persons-05-*"))) > 2
    for workers in (1, 2):
        local = tallyveil.release(config, tmp_path / str(workers), seed=5, workers=workers)
        assert Published.open(local).manifest.as_json() == Published.open(tmp_path / "dask").manifest.as_json()


def test_a_programme_with_households_is_searched_in_batches_to_the_same_records(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "FEWEST_AREAS", 4)
    monkeypatch.setattr(tuning, "BATCH_RECORDS", 300)
    inputs, out, sent = households.invent(300, towns=[4] * 3), tmp_path / "dask", {}
    local = tallyveil.release(households.CENSUS, tmp_path / "local", seed=1, **inputs)
    config = config_from(households.CENSUS, tmp_path, tables={n: as_arrow(n, rows) for n, rows in inputs.items()})
    with DaskWorkers(cluster.address, Workspace.open()) as workers, open_run(config, out, seed=1) as run:
        workers.progress = lambda label, done, total: sent.update({label: total})
        run_in_order(Steps(run, out, workers))
    assert sent["fit records: round 1"] > 1
    assert Published.open(out).manifest.as_json() == Published.open(local).manifest.as_json()


def test_of_a_partition_drawn_twice_one_draw_is_kept_and_charged(cluster, tmp_path, home):
    (cluster.folder / "die-after-persons").touch()
    with DaskWorkers(cluster.address, Workspace.open()) as workers:
        release_with(workers, CENSUS.write(tmp_path), tmp_path / "out", options=Options(replicates=5))
    lost = cluster.folder / "lost-persons-03-00000.parquet"
    assert len(cluster.living) == 1 and len(charges(home)) == 1
    assert sha256(lost) not in {sha256(path) for path in tmp_path.rglob("*") if path.is_file()}
    assert_obeys_every_rule(CENSUS, tmp_path / "out")


def test_an_error_that_quotes_a_record_stays_in_the_workspace(running, tmp_path, home):
    running.have_workers(1)
    (running.folder / "quote").touch()
    with DaskWorkers(running.address, Workspace.open()) as workers:
        with pytest.raises(TallyveilError) as caught:
            release_with(workers, CENSUS.write(tmp_path), tmp_path / "out")
        release_with(workers, tmp_path / "release.toml", tmp_path / "out")
    (cause,) = (home / "errors").iterdir()
    assert "zelda" in cause.read_text() and names(caught.value, cause)
    assert caught.value.__context__ is None and caught.value.__cause__ is None
    logs = "".join(path.read_text() for path in running.folder.glob("*.log"))
    assert str(cause) in logs and "zelda" not in logs + "".join(traceback.format_exception(caught.value))
    assert len(charges(home)) == 1


class Overheard(Workers):
    """Keeps what a scheduler would be sent while measuring."""

    def __init__(self):
        super().__init__()
        self.sent, self.returned = [], []

    def _run(self, label, function, jobs):
        for job in jobs:
            self.sent.append(pickle.dumps((label, function, job)))
            self.returned.append(function(job))
            yield self.returned[-1]


def test_measuring_sends_the_same_whatever_the_records_and_returns_only_names(tmp_path, home):
    moved = Census(CENSUS.blocks | {"111": block(adults=1, homes=1, vacant=3), "112": block(10, homes=1, race="02")})
    heard = [Overheard(), Overheard()]
    for number, (census, workers) in enumerate(zip((CENSUS, moved), heard, strict=True)):
        release_with(workers, census.write(tmp_path), tmp_path / "out", steps=ORDER[:2])
        home.rename(tmp_path / f"workspace-{number}")
    assert heard[0].sent and heard[0].sent == heard[1].sent
    for partial, name in heard[0].returned:
        assert (
            partial.name.startswith(f".{name}.")
            and (next(tmp_path.glob("*-0/runs/*")) / "measurements" / name).exists()
        )


def test_a_worker_with_other_versions_or_without_the_workspace_is_refused(running, tmp_path, monkeypatch):
    running.have_workers(1)
    monkeypatch.setattr("tallyveil.tasks.cluster.versions", lambda: versions() | {"highspy": "0.1"})
    with pytest.raises(ConfigError, match=r"highspy.* 0\.1\b"):
        DaskWorkers(running.address, Workspace.open())
    assert unfitness(tmp_path, versions()) is None
    assert names(unfitness(tmp_path / "not-mounted" / "token", versions()), tmp_path / "not-mounted")


def test_a_lost_scheduler_is_explained(running):
    running.have_workers(1)
    with DaskWorkers(running.address, Workspace.open()) as workers:
        results = workers.each("wait", time.sleep, [0.5] * 100)
        next(results)
        running.processes[0].kill()
        with pytest.raises(TallyveilError, match=r'scheduler.*"wait"'):
            list(results)
