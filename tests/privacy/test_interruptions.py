"""However a run is stopped or raced, it ends with one charge and the measurements that it had committed."""

import json
import multiprocessing
import os
import runpy
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from programmes import PROGRAMME, invent

import tallyveil
from tallyveil.api import Steps
from tallyveil.engines import cube
from tallyveil.errors import MeasurementsLost
from tallyveil.estimate.records import rounds
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import load_config
from tallyveil.steps.run import open_run

PATIENCE = 300
RECORDS, TREE = "tallyveil.estimate.records", "tallyveil.geography.tree"
# A function that each step calls in the middle of its work, and which of its calls to stop after.
PAUSES = {
    "prepare": ("tallyveil.steps.prepare", "replace_folder", 1),
    "measure": ("tallyveil.steps.measure", "draw", 3),
    "reconcile": ("tallyveil.steps.reconcile", "estimate", 1),
    "validate": ("tallyveil.steps.validate", "run_gate", 1),
    "publish": ("tallyveil.steps.publish", "hash_files", 1),
}


@pytest.fixture
def start(register):
    """Starts a release in a process of its own, forked from a server that has paid for the imports once."""
    context, started = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["tallyveil.api", "great_expectations"])

    def run(name, pause=None, config=register.config, constants=None):
        ours, theirs = context.Pipe()
        arguments = {"config": config, "out": register.folder / name, "home": register.home}
        script = str(Path(__file__).with_name("paused_release.py"))
        values = {"arguments": arguments | {"pause": pause, "pipe": theirs, "constants": constants or {}}}
        started.append(context.Process(target=runpy.run_path, args=(script, values)))
        started[-1].start()
        theirs.close()
        return started[-1], ours

    yield run
    for process in started:
        process.kill()
        process.join()


def wait_for(pipe, words):
    while True:
        assert pipe.poll(PATIENCE)
        if words in pipe.recv():
            return


@pytest.mark.parametrize("step", PAUSES)
def test_a_killed_run_resumes(register, start, step):
    process, pipe = start("out", PAUSES[step])
    wait_for(pipe, "paused")
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL and not (register.folder / "out").exists()
    committed = register.measurements()
    assert (len(register.charges), len(committed)) == {"prepare": (0, 0), "measure": (1, 2)}.get(step, (1, 4))
    release = register.release()
    assert committed.items() <= register.measurements(release).items()
    assert Published.open(release).manifest.measurements == register.ledger.commits(register.key)
    assert len(register.charges) == 1 and not list(register.run_folder.rglob("*.partial"))


@pytest.mark.parametrize("turns", [2, 20], ids=["batches at once", "batches in turn"])
def test_a_programme_killed_between_batches_resumes_to_the_same_records(turns, register, start, command, monkeypatch):
    folder, constants = register.folder, {(f"{RECORDS}.tuning", "BATCH_RECORDS"): 300, (TREE, "FEWEST_AREAS"): 4}
    for name, rows in invent(1_200, towns=[4] * 4).items():
        rows.to_csv(folder / f"isles-{name}.csv", index=False)
    config = PROGRAMME | {"input": {name: str(folder / f"isles-{name}.csv") for name in ("persons", "areas")}}
    process, pipe = start("out", (f"{RECORDS}.rounds", "_take", turns), config, constants)
    wait_for(pipe, "paused")
    process.kill()
    process.join()
    ledger, taken, take = Ledger(register.home / "ledger.sqlite"), [], rounds._take
    (charge,) = ledger.account("isles").charges
    drawn = ledger.commits(charge.key)
    for (module, name), value in constants.items():
        monkeypatch.setattr(f"{module}.{name}", value)
    monkeypatch.setattr(rounds, "_take", lambda turn: (taken.append((turn.round, turn.number)), take(turn)))
    resumed, left = Published.open(tallyveil.release(config, folder / "out", home=register.home)), taken.copy()
    assert resumed.manifest.measurements == drawn and [*ledger.account("isles").charges] == [charge]
    taken.clear()
    assert command("reconcile", folder / "out", "--out", folder / "again", "--workers", 1)[0] == 0
    assert Published.open(folder / "again").manifest.files == resumed.manifest.files
    assert left == taken[turns:] and len({number for _, number in left}) > 2


def test_a_resumed_run_takes_up_the_first_run_s_draft(small_country, tmp_path):
    drafts = []
    for _ in range(2):
        with open_run(load_config(small_country), tmp_path / "out") as run:
            steps = Steps(run, tmp_path / "out", Workers())
            steps.prepare()
            steps.measure()
            drafts.append(run.candidate().folder)
    assert drafts[0] == drafts[1]


def test_a_run_stopped_between_solving_and_auditing_still_audits(register, monkeypatch):
    def stop(unaudited, audit=cube._audit_one):
        if unaudited.candidates:
            raise KeyboardInterrupt
        audit(unaudited)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cube, "_audit_one", stop)
        register.release("resumed", seed=1)
    resumed, whole = (Published.open(register.release(name, seed=1)) for name in ("resumed", "whole"))
    assert json.loads((resumed.path / "solving.json").read_bytes())["audit"]
    assert resumed.manifest.files["solving.json"] == whole.manifest.files["solving.json"]


def test_two_runs_started_together_charge_once(register, start):
    runs = [start(name) for name in ("one", "other")]
    for process, _ in runs:
        process.join(PATIENCE)
        assert process.exitcode == 0
    assert len(register.charges) == 1
    assert register.measurements(register.folder / "one") == register.measurements(register.folder / "other") != {}


def test_a_second_run_waits_for_the_first_and_reuses_its_draws(register, start):
    first, first_pipe = start("one", PAUSES["measure"])
    wait_for(first_pipe, "paused")
    second, second_pipe = start("other")
    wait_for(second_pipe, "Waiting")
    first_pipe.send("go on")
    wait_for(second_pipe, "Reusing")
    for process in (first, second):
        process.join(PATIENCE)
        assert process.exitcode == 0
    assert len(register.charges) == 1


def test_of_two_releases_that_both_saw_room_for_one_only_one_is_charged(register, start):
    first, pipe = start("one", PAUSES["prepare"])
    wait_for(pipe, "paused")
    folder = register.run_folder
    register.configure(period="2031")
    register.measure()
    pipe.send("go on")
    first.join(PATIENCE)
    assert first.exitcode == 1 and not register.measurements(folder)
    assert [charge.period for charge in register.charges] == ["2031"]


def test_a_crash_on_either_side_of_any_rename_strands_nothing(register, monkeypatch, tmp_path):
    """A copy of the workspace is what a kill at that instant would leave. Once charged, no input is needed."""
    copies = []

    def copy():
        copies.append(shutil.copytree(register.home, tmp_path / f"crash-{len(copies)}"))

    def watched(rename):
        def call(source, target):
            if "incoming" in Path(target).parts:
                return rename(source, target)
            copy()
            rename(source, target)
            copy()

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", watched(os.rename))
        patch.setattr(os, "replace", watched(os.replace))
        register.measure(levels=2)
        register.measure()
    assert len(copies) > 20
    for home in copies:
        monkeypatch.setenv("TALLYVEIL_HOME", str(home))
        crashed = replace(register, home=home)
        committed = crashed.ledger.commits(crashed.key)
        crashed.write_persons()
        if crashed.charges:
            crashed.persons.unlink()
        crashed.measure()
        assert committed.items() <= crashed.measurements().items()
        assert len(crashed.measurements()) == 4 and len(crashed.charges) == 1
        assert not (crashed.run_folder / "incoming").exists()


def test_a_release_finishes_with_its_input_and_cross_tabs_deleted(register):
    register.measure()
    measured = register.measurements()
    register.persons.unlink()
    (register.folder / "areas.csv").unlink()
    shutil.rmtree(register.run_folder / "crosstabs")
    assert register.measurements(register.release()) == measured
    assert len(register.charges) == 1


def test_a_half_measured_run_that_lost_its_cross_tabs_finishes_from_the_same_input(register):
    register.measure(levels=2)
    register.persons.unlink()
    shutil.rmtree(register.run_folder / "crosstabs")
    with pytest.raises(MeasurementsLost, match="cross-tabs"):
        register.measure()
    register.write_persons()
    register.measure()
    assert len(register.measurements()) == 4 and len(register.charges) == 1
