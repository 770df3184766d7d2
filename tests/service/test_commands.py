"""`verify`, `ledger` and `clean`."""

import json
import re
import shutil

import filelock
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from readers.naming import names
from service.series import deliver, write_register

import tallyveil
from tallyveil.expectations.suite import load_suite
from tallyveil.gate.verification import HASHES
from tallyveil.runtime.atomic import partial_path, sha256
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run

(TABULATION,) = [rule["meta"]["rule"] for rule in load_suite("release") if rule["meta"]["name"] == "microdata_agree"]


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


def verdicts(said):
    """The verdict that `verify` printed on each rule."""
    return {rule: verdict for verdict, rule in re.findall(r"(?m)^(passed|FAILED|not run) +(.*)$", said)}


def test_verify_needs_only_the_release(command, received, home):
    status, said = command("verify", received, "--workers", 1)
    assert status == 0
    assert sha256(received / "manifest.json") in said
    assert not home.exists()


@pytest.mark.parametrize(
    ("spoil", "status", "named"),
    [
        (lambda r: (r / "report.html").write_text("All is well"), 4, ["report.html"]),
        (lambda r: shutil.rmtree(r / "areas"), 4, ["areas/part-00000.parquet"]),
        (lambda r: (r / "link").symlink_to(r / "report.html"), 4, ["link"]),
        (lambda r: edit_manifest(r, lambda d: d.update(epsilon=0.1)), 4, ["epsilon", 0.1]),
        (lambda r: edit_manifest(r, lambda d: d.pop("specification")), 2, ["manifest.json", "damaged"]),
        (lambda r: (r / "manifest.json").unlink(), 2, ["manifest.json", "folder"]),
    ],
)
def test_verify_refuses(command, received, spoil, status, named):
    spoil(received)
    found, said = command("verify", received, "--workers", 1)
    assert found == status
    assert names(said, *named), said


@pytest.mark.parametrize("listed", [False, True])
def test_a_stray_file_is_one_failure_and_the_other_checks_are_not_run(command, received, listed):
    (received / "notes.txt").touch()
    if listed:
        edit_manifest(received, lambda d: d["files"].update({"notes.txt": sha256(received / "notes.txt")}))
    status, said = command("verify", received, "--workers", 1)
    assert status == 4 and said.count("FAILED") == 1 and "notes.txt" in said.partition("Error:")[2]
    assert verdicts(said)[TABULATION] == "not run"


def test_verify_runs_the_gate_on_a_table_whose_hash_was_mended(command, received):
    path = next(received.glob("tables/*/part-00000.parquet"))
    table = pq.read_table(path)
    pq.write_table(table.set_column(2, table.field(2), pc.add(table[2], 1)), path)
    edit_manifest(received, lambda d: d["files"].update({path.relative_to(received).as_posix(): sha256(path)}))
    status, said = command("verify", received, "--workers", 1)
    assert status == 4
    assert (verdicts(said)[HASHES], verdicts(said)[TABULATION]) == ("passed", "FAILED")


def test_the_ledger_lists_charges_limits_and_what_is_left(command, made, home):
    assert command("ledger")[0] == 0 and "rho" not in command("ledger")[1]
    shutil.copytree(made / "workspace", home, dirs_exist_ok=True)
    status, said = command("ledger", "limit", "[bold]register", "--rho", 9, "--reason", "TEXT")
    assert status == 2 and names(said, "TEXT", "--reason")
    assert command("ledger", "limit", "[bold]register", "--releases", 3, "--reason", "[red]minute 7")[0] == 0
    status, said = command("ledger")
    assert status == 0
    *_, spent, left = said.strip().splitlines()
    assert names(said, "[bold]register", "revision 1", "[red]minute 7")
    assert names(spent, "rho 1", 10.03, 1e-10) and names(left, "rho 2", 3)


def test_clean_removes_only_the_crosstabs_of_a_finished_run(command, made, home):
    shutil.copytree(made / "workspace", home)
    (run,) = home.glob("runs/*")
    others = {path: sha256(path) for path in home.rglob("*") if path.is_file() and "crosstabs" not in path.parts}
    assert names(command("clean", "--dry-run")[1], run) and (run / "crosstabs").exists()
    with filelock.FileLock(home / "locks" / f"{run.name}.lock"):
        assert names(command("clean")[1], run)
    assert (run / "crosstabs").exists()
    assert names(command("clean")[1], run)
    assert not (run / "crosstabs").exists()
    assert all(sha256(path) == digest for path, digest in others.items() if path.suffix != ".lock")


def test_clean_keeps_what_an_interrupted_run_needs(command, tmp_path):
    deliver(tmp_path / "persons.csv", 300)
    with open_run(load_config(write_register(tmp_path, persons="persons.csv")), tmp_path / "out") as run:
        prepare(run)
        charge(run, Workers())
    assert names(command("clean")[1], run.folder)
    assert run.crosstabs.exists()


def test_clean_waits_for_a_lost_ledger_and_tells_a_committed_draw_from_a_second(command, made, home):
    shutil.copytree(made / "workspace", home)
    (run,) = home.glob("runs/*")
    first, second, other, *_ = run.glob("measurements/*")
    committed, late = first.rename(partial_path(first)), shutil.copy(other, partial_path(second))
    (home / "ledger.sqlite").rename(home / "backup")
    (run / "drafts").rename(run / "aside")
    assert names(command("clean")[1], run) and (run / "crosstabs").exists() and late.exists()
    (run / "aside").rename(run / "drafts")
    (home / "backup").replace(home / "ledger.sqlite")
    assert names(command("clean")[1], run)
    assert committed.exists() and not late.exists()
