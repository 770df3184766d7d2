"""`verify`, `ledger` and `clean`."""

import json
import shutil

import filelock
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from service.series import deliver, write_register

import tallyveil
from tallyveil.runtime.atomic import partial_path, sha256
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    deliver(folder / "persons.csv", 300)
    config = write_register(folder, "[bold]register", "persons.csv")
    tallyveil.release(config, folder / "release", home=folder / "workspace")
    return folder


@pytest.fixture
def received(made, tmp_path):
    return shutil.copytree(made / "release", tmp_path / "received")


def edit_manifest(release, change):
    document = json.loads((release / "manifest.json").read_text())
    change(document)
    (release / "manifest.json").write_text(json.dumps(document))


def test_verify_needs_only_the_release(command, received, home):
    status, said = command("verify", received, "--workers", 1)
    assert status == 0
    assert sha256(received / "manifest.json") in said
    assert not home.exists()


@pytest.mark.parametrize(
    ("spoil", "status", "message"),
    [
        (lambda r: (r / "report.html").write_text("All is well"), 4, "report.html has changed"),
        (lambda r: shutil.rmtree(r / "areas"), 4, "areas/part-00000.parquet is missing"),
        (lambda r: (r / "link").symlink_to(r / "report.html"), 4, "not a plain file"),
        (lambda r: edit_manifest(r, lambda d: d.update(epsilon=0.1)), 4, "not 0.1"),
        (lambda r: edit_manifest(r, lambda d: d.pop("specification")), 2, "damaged or incomplete"),
        (lambda r: (r / "manifest.json").unlink(), 2, "no readable manifest.json"),
    ],
)
def test_verify_refuses(command, received, spoil, status, message):
    spoil(received)
    found, said = command("verify", received, "--workers", 1)
    assert found == status
    assert message in said


@pytest.mark.parametrize("listed", [False, True])
def test_a_stray_file_is_one_failure_and_the_other_checks_are_not_run(command, received, listed):
    (received / "notes.txt").touch()
    if listed:
        edit_manifest(received, lambda d: d["files"].update({"notes.txt": sha256(received / "notes.txt")}))
    status, said = command("verify", received, "--workers", 1)
    assert status == 4 and said.count("FAILED") == 1 and "notes.txt" in said.partition("Error:")[2]
    assert "not run The tables are the tabulation of the microdata" in said


def test_verify_runs_the_gate_on_a_table_whose_hash_was_mended(command, received):
    path = next(received.glob("tables/*/part-00000.parquet"))
    table = pq.read_table(path)
    pq.write_table(table.set_column(2, table.field(2), pc.add(table[2], 1)), path)
    edit_manifest(received, lambda d: d["files"].update({path.relative_to(received).as_posix(): sha256(path)}))
    status, said = command("verify", received, "--workers", 1)
    assert status == 4
    assert "passed  The files are those that the manifest lists" in said
    assert "FAILED  The tables are the tabulation of the microdata" in said


def test_the_ledger_lists_charges_limits_and_what_is_left(command, made, home):
    assert "Nothing has been charged" in command("ledger")[1]
    shutil.copytree(made / "workspace", home, dirs_exist_ok=True)
    status, said = command("ledger", "limit", "[bold]register", "--rho", 9, "--reason", "TEXT")
    assert status == 2 and "In place of TEXT" in said
    assert command("ledger", "limit", "[bold]register", "--releases", 3, "--reason", "[red]minute 7")[0] == 0
    status, said = command("ledger")
    assert status == 0
    for line in (
        "[bold]register",
        "charge: revision 1",
        "limit: [red]minute 7",
        "Left: rho 2 of a lifetime limit of 3",
    ):
        assert line in said
    assert "Spent: rho 1, which is epsilon 10.03 at delta 1e-10" in said


def test_clean_removes_only_the_crosstabs_of_a_finished_run(command, made, home):
    shutil.copytree(made / "workspace", home)
    (run,) = home.glob("runs/*")
    others = {path: sha256(path) for path in home.rglob("*") if path.is_file() and "crosstabs" not in path.parts}
    assert "Would remove" in command("clean", "--dry-run")[1]
    with filelock.FileLock(home / "locks" / f"{run.name}.lock"):
        assert "it is running" in command("clean")[1]
    assert (run / "crosstabs").exists()
    assert "Removed" in command("clean")[1]
    assert not (run / "crosstabs").exists()
    assert all(sha256(path) == digest for path, digest in others.items() if path.suffix != ".lock")


def test_clean_keeps_what_an_interrupted_run_needs(command, tmp_path):
    deliver(tmp_path / "persons.csv", 300)
    with open_run(load_config(write_register(tmp_path, persons="persons.csv")), tmp_path / "out") as run:
        prepare(run)
        charge(run, Workers())
    assert "has not finished measuring" in command("clean")[1]
    assert run.crosstabs.exists()


def test_clean_waits_for_a_lost_ledger_and_tells_a_committed_draw_from_a_second(command, made, home):
    shutil.copytree(made / "workspace", home)
    (run,) = home.glob("runs/*")
    first, second, other, *_ = run.glob("measurements/*")
    committed, late = first.rename(partial_path(first)), shutil.copy(other, partial_path(second))
    (home / "ledger.sqlite").rename(home / "backup")
    (run / "drafts").rename(run / "aside")
    assert "has not finished measuring" in command("clean")[1]
    (run / "aside").rename(run / "drafts")
    (home / "backup").replace(home / "ledger.sqlite")
    assert "Removed" in command("clean")[1]
    assert committed.exists() and not late.exists()
