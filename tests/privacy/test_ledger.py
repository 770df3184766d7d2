"""Noise is drawn once, and only against a charge."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from fractions import Fraction

import pyarrow.parquet as pq
import pytest
from messages import mentions, naming

from tallyveil.cli import main
from tallyveil.errors import BudgetRefused, ConfigError, LedgerDamaged, MeasurementsLost, RecordsRefused, TallyveilError
from tallyveil.geography import tree
from tallyveil.privacy.ledger import Charge, Fingerprints
from tallyveil.runtime.workers import Workers
from tallyveil.steps import measure as measuring

RHO = Fraction(3, 2)


@pytest.fixture
def obey(monkeypatch):
    """Runs the command on a message's last line, with a reason filled in."""

    def run(message):
        monkeypatch.setattr("sys.argv", shlex.split(message.splitlines()[-1].replace("TEXT", "decided")))
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0

    return run


def test_a_rerun_reuses_the_measurements_and_says_so(register):
    assert any(mentions(line, "Charged", '"towns"', 1.5) for line in register.measure().splitlines())
    first = register.measurements()
    register.write_persons(register.persons.read_text().splitlines()[:0:-1])
    shutil.rmtree(register.run_folder / "crosstabs")
    said = register.measure()
    assert "Reusing" in said and "Charged" not in said
    assert register.measurements() == first == register.ledger.commits(register.key)
    assert [charge.rho for charge in register.charges] == [RHO]
    assert not (register.run_folder / "crosstabs").exists()


def test_the_charge_is_on_disk_before_the_first_draw(register, monkeypatch):
    seen, draw = [], measuring.draw
    monkeypatch.setattr(measuring, "draw", lambda job: seen.append(len(register.charges)) or draw(job))
    register.measure()
    assert seen == [1, 1, 1, 1]


@pytest.mark.parametrize("name", ["towns", "-the towns' $HOME"])
def test_a_draw_past_the_limit_is_refused_and_the_printed_command_makes_room(register, obey, name):
    register.configure(dataset=name)
    register.measure()
    register.configure(('rho = "3/2"', 'rho = "1/3"'), dataset=name, revision=2)
    with pytest.raises(BudgetRefused) as refused:
        register.measure()
    assert refused.value.exit_status == 3
    assert len(register.charges) == 1 and not register.measurements()
    obey(str(refused.value))
    register.measure()
    account = register.ledger.account(name)
    assert account.spent == RHO + Fraction(1, 3) and 0 <= account.left < 1e-5


def test_the_same_records_under_another_name_get_no_fresh_budget(register):
    register.measure()
    register.configure(('["f", "m"]', '["m", "f"]'), dataset="villages")
    with pytest.raises(RecordsRefused) as refused:
        register.measure()
    assert refused.value.exit_status == 3
    assert 'dataset = "towns"' in refused.value.reasons() and "towns" not in str(refused.value)
    assert len(register.charges) == 1 and not register.measurements()


def test_a_period_is_revised_by_name(register):
    register.configure(period="2026")
    register.measure()
    register.correct_a_record()
    with pytest.raises(RecordsRefused) as refused:
        register.measure()
    assert 'revisions = { "2026" = 2 }' in refused.value.reasons()


def test_changed_records_are_refused_until_they_are_a_revision_with_room(register, obey):
    register.measure()
    first, folder = register.measurements(), register.run_folder
    register.correct_a_record()
    with pytest.raises(RecordsRefused) as refused:
        register.measure()
    assert "revision = 2" in refused.value.reasons()
    register.configure(revision=2)
    with pytest.raises(BudgetRefused):
        register.measure()
    obey(refused.value.reasons())
    register.measure()
    assert [charge.revision for charge in register.charges] == [1, 2]
    assert register.measurements(folder) == first != register.measurements()


def test_a_changed_spine_is_refused(register):
    register.measure(levels=2)
    areas = register.folder / "areas.csv"
    areas.write_text(areas.read_text().replace("hill,n3", "moor,n3"))
    with pytest.raises(RecordsRefused):
        register.measure()


def test_a_new_period_draws_afresh_from_the_same_file(register):
    register.measure()
    first = register.measurements()
    register.configure(period="2031")
    with pytest.raises(BudgetRefused):
        register.measure()
    register.ledger.set_limit("towns", 2 * RHO, "a second year")
    assert "Charged" in register.measure()
    assert register.measurements().keys() == first.keys() and register.measurements() != first


def test_seeded_runs_are_outside_the_ledger_and_stamped(register):
    said = []
    seeded = register.release("seeded", seed=0, say=said.append)
    assert not register.charges and "not private" in " ".join(said)
    assert json.loads((seeded / "manifest.json").read_text())["private"] is False
    assert "not private" in (seeded / "report.html").read_text().lower()
    assert "NOT PRIVATE" in (seeded / "NOT-PRIVATE.txt").read_text()
    real = register.release("real")
    assert json.loads((real / "manifest.json").read_text())["private"] is True
    assert register.measurements(real) != register.measurements(seeded)
    assert register.measurements(register.release("again", seed=0)) == register.measurements(seeded)
    assert len(register.charges) == 1


def test_an_interrupted_study_starts_again_on_other_records(register):
    register.measure(levels=2, seed=1)
    register.correct_a_record()
    assert "Reusing" not in register.measure(seed=1)


@pytest.mark.parametrize("harm", ["deleted", "damaged", "whole run deleted"])
def test_lost_measurements_are_never_drawn_again_and_can_be_put_back(register, tmp_path, harm):
    register.measure()
    first, folder = register.measurements(), register.run_folder / "measurements"
    shutil.copytree(folder, tmp_path / "backup")
    file = folder / min(first)
    if harm == "damaged":
        file.write_bytes(file.read_bytes()[:-1])
    elif harm == "deleted":
        file.unlink()
    else:
        shutil.rmtree(register.run_folder)
    left = register.measurements()
    with pytest.raises(MeasurementsLost, match=naming(folder, min(first))) as refused:
        register.measure()
    assert refused.value.exit_status == 3 and register.measurements() == left
    shutil.copytree(tmp_path / "backup", folder, dirs_exist_ok=True)
    assert "Reusing" in register.measure()
    assert register.measurements() == first and len(register.charges) == 1


@pytest.mark.parametrize("top", [{}, {"revision": 2}, {"dataset": "villages"}], ids=str)
def test_a_lost_ledger_gives_no_fresh_budget(register, top):
    register.measure()
    register.ledger.path.unlink()
    register.configure(**top)
    with pytest.raises(MeasurementsLost, match=naming(register.home / "runs", register.ledger.path)):
        register.measure()
    assert not register.charges


def test_a_ledger_restored_from_before_some_commits_does_not_draw_them_again(register):
    register.measure(levels=1)
    backup = register.ledger.path.read_bytes()
    register.measure()
    first = register.measurements()
    register.ledger.path.write_bytes(backup)
    with pytest.raises(MeasurementsLost, match=naming("persons-01-00000.parquet")):
        register.measure()
    assert register.measurements() == first


def test_a_damaged_or_newer_ledger_stops_everything(register):
    register.measure(levels=1)
    with closing(sqlite3.connect(register.ledger.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ConfigError, match=naming(register.ledger.path, "newer")):
        register.measure()
    register.ledger.path.write_bytes(b"not a database" * 100)
    with pytest.raises(LedgerDamaged, match=naming(register.ledger.path, "backup")):
        register.measure()
    assert len(register.measurements()) == 1


def test_a_limit_cannot_go_below_what_is_spent_and_a_commit_is_final(register):
    register.home.mkdir()
    ledger = register.ledger
    assert ledger.charge(Charge("key", "towns", "", 1, RHO), Fingerprints(("a",), "b"))
    with pytest.raises(ConfigError):
        ledger.set_limit("towns", Fraction(1), "too low")
    ledger.commit("key", "file", "first")
    for key in ("key", "never charged"):
        with pytest.raises(TallyveilError):
            ledger.commit(key, "file", "second")
    assert ledger.commits("key") == {"file": "first"}


def test_cross_tabs_of_other_records_are_never_measured_under_a_charge(register, tmp_path):
    register.measure(levels=1)
    register.correct_a_record()
    register.measure(levels=0, seed=1)
    (other,) = register.home.glob("seeded/*/crosstabs")
    shutil.copytree(other, register.run_folder / "crosstabs", dirs_exist_ok=True)
    register.persons.unlink()
    with pytest.raises(MeasurementsLost, match="cross-tabs"):
        register.measure()
    register.write_persons()
    register.measure()
    assert len(register.measurements()) == 4 and len(register.charges) == 1


class Interrupted(Exception):
    pass


class StopsAmongStreets(Workers):
    def each(self, label, function, jobs):
        for result in super().each(label, function, jobs):
            yield result
            if label == "measure: street":
                raise Interrupted


def test_no_area_is_measured_twice_when_another_version_would_cut_the_levels_otherwise(register, monkeypatch):
    register.write_streets([f"north,{town},{town}{n}" for town in "nst" for n in (1, 2, 4)])
    with pytest.raises(Interrupted):
        register.measure(workers=StopsAmongStreets())
    shutil.rmtree(register.run_folder / "geography")
    monkeypatch.setattr(tree, "FEWEST_AREAS", 1)
    register.measure()
    rows = pq.read_table(register.run_folder / "measurements", filters=[("query", "=", "total")])
    assert sorted(rows["geoid"].to_pylist()) == sorted(["all", *"nst", *(f"{t}{n}" for t in "nst" for n in (1, 2, 4))])


class RunsEveryJobTwice(Workers):
    def each(self, label, function, jobs):
        return super().each(label, lambda job: [function(job), function(job)][1], jobs)


def test_of_a_job_that_ran_twice_only_one_draw_stays(register):
    register.measure(workers=RunsEveryJobTwice())
    assert {path.name for path in (register.run_folder / "measurements").iterdir()} == register.measurements().keys()
    assert register.measurements() == register.ledger.commits(register.key)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM commits WHERE rowid = 2",
        "UPDATE commits SET name = 'other' WHERE rowid = 2",
        "DELETE FROM cuts",
        "UPDATE terms SET terms = replace(terms, 'street', 'road')",
        "DELETE FROM chains",
    ],
)
def test_the_seal_covers_what_was_measured(register, damage):
    register.measure(levels=2)
    with closing(sqlite3.connect(register.ledger.path)) as database, database:
        database.execute(damage)
    for name in register.measurements().keys() - register.ledger.commits(register.key).keys():
        (register.run_folder / "measurements" / name).unlink()
    left = register.measurements()
    with pytest.raises((LedgerDamaged, MeasurementsLost)):
        register.measure()
    assert register.measurements() == left
    register.ledger.commit(register.key, "later", "hash")  # no write hides it
    with pytest.raises(LedgerDamaged):
        register.ledger.accounts()
