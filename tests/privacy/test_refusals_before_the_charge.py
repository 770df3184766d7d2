"""What cannot finish, or cannot be accounted for, is refused while nothing is spent."""

import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from messages import broken_rules, mentions, naming

import tallyveil
from tallyveil.errors import ConfigError, InputRefused, LedgerDamaged, MeasurementsLost

GAUSSIAN = 'rho = "3/2"'
DAMAGE = {
    "no limit": "DELETE FROM limits",
    "the last limit is gone": "DELETE FROM limits WHERE rowid > 1",
    "an earlier limit is gone": "DELETE FROM limits WHERE rowid = 1",
    "the first charge is gone": "DELETE FROM charges WHERE rowid = 1",
    "the last charge is gone": "DELETE FROM charges WHERE rowid = 2",
    "a charge under another name": "UPDATE charges SET dataset = 'town5' WHERE rowid = 2",
    "a smaller first charge": "UPDATE charges SET rho = '1/2' WHERE rowid = 1",
    "a larger limit": "UPDATE limits SET rho = '700' WHERE rowid = 2",
    "bytes that are no text": "UPDATE charges SET fingerprints = CAST(x'ff' AS TEXT) || fingerprints",
    "no seal": "DROP TABLE seal",
    "a garbled revision": "UPDATE charges SET revision = 'x' WHERE rowid = 2",
    "a garbled fingerprint": "UPDATE charges SET fingerprints = '[' WHERE rowid = 2",
    **{
        f"{table}: {text}": f"UPDATE {table} SET rho = {text} WHERE rowid = 2"
        for table in ("charges", "limits")
        for text in ("'3/x'", "''", "'-3/2'", "'0'", "'3/0'", "'1e999999999'", "x'33'")
    },
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_ledger_is_named_and_allows_no_charge(register, charged_twice, command, damage):
    shutil.copytree(charged_twice, register.home)
    assert len(register.charges) == 2
    with closing(sqlite3.connect(register.ledger.path)) as database, database:
        database.execute(damage)
    before = register.ledger.path.read_bytes()
    for words in (["ledger"], ["ledger", "limit", "towns", "--rho", "200", "--reason", "more"]):
        status, said = command(*words)
        assert status == 3 and mentions(said, "ledger.sqlite", "damaged")
    register.configure(period="3")
    with pytest.raises((LedgerDamaged, MeasurementsLost), match=naming(register.ledger.path)):
        register.measure()
    assert register.ledger.path.read_bytes() == before and not register.measurements()


@pytest.mark.parametrize(
    "damage", ["DELETE FROM commits WHERE rowid = 1", "UPDATE commits SET key = 'x' WHERE rowid = 1"]
)
def test_a_lost_commit_is_not_drawn_again(register, damage):
    register.measure(levels=2)
    with closing(sqlite3.connect(register.ledger.path)) as database, database:
        database.execute(damage)
    (register.run_folder / "measurements" / "persons-00-00000.parquet").unlink()
    with pytest.raises(LedgerDamaged):
        register.measure()
    assert len(register.measurements()) == 1


def test_a_name_that_leads_back_to_one_that_exists(register):
    with pytest.raises(ConfigError, match="exists"):
        register.release("new/../areas.csv")


def test_a_charged_release_finishes_under_a_damaged_ledger(register):
    register.measure(levels=1)
    with closing(sqlite3.connect(register.ledger.path)) as database, database:
        database.execute("DELETE FROM limits")
    register.release()
    register.configure(dataset="villages")
    with pytest.raises(LedgerDamaged, match=naming('"towns"', "limit")):
        register.measure()


@pytest.mark.parametrize(
    "name", ["x" * 256, "é" * 130, f"{'x' * 300}/out", "a\0b", "new/..", "/".join(["x" * 200] * 20)]
)
def test_a_name_that_the_file_system_rejects(register, name):
    before = sorted(register.folder.iterdir())
    with pytest.raises(ConfigError, match="made"):
        register.release(name)
    assert not register.charges and sorted(register.folder.iterdir()) == before


def test_the_longest_name_that_the_file_system_takes_is_published(register):
    assert (register.release("x" * 255) / "manifest.json").exists()


@pytest.mark.parametrize(("epsilon", "named"), [("1e-9", ["`total`", "nation"]), ("9e-9", ["population"])])
def test_a_budget_too_small_to_compute_with(register, command, epsilon, named):
    queries = ('total = "1/4", active = "1/4", detailed = "1/2"', 'total = "1/10", detailed = "9/10"')
    edits = [queries] if epsilon == "1e-9" else [(queries[0], "detailed = 1")]
    register.configure((GAUSSIAN, f'mechanism = "discrete_laplace"\nepsilon = {epsilon}'), *edits)
    with pytest.raises(ConfigError, match=naming("[persons.budget]", *named)):
        register.release()
    assert not register.charges
    assert command("check", register.config)[0] == 2


def test_more_people_than_the_limit(register):
    persons = pd.DataFrame({"street": ["n1", "n2"], "sex": "f", "works": "no", "drives": "no", "count": 6 * 10**9})
    with pytest.raises(InputRefused) as refused:
        register.release(persons=persons)
    assert broken_rules(refused.value.reasons()) == {"too_many_records"} and "12" not in refused.value.reasons()
    assert not register.charges


def test_billions_of_units_do_not_overflow(tmp_path):
    config = {
        "dataset": "homes",
        "budget": {"rho": 1},
        "geography": {"levels": [{"name": "leaf"}]},
        "persons": {"attributes": {"sex": {"values": ["f", "m"]}}},
        "units": {},
        "residence": {"max_per_unit": 10**9},
    }
    frames = {"units": pd.DataFrame({"leaf": ["a", "b"], "count": [9_500_000_000, 1]})}
    frames["persons"] = pd.DataFrame({"leaf": ["a"], "sex": "f"})
    with tallyveil.open_release(config, tmp_path / "out", **frames) as steps:
        steps.prepare()
        units, residence = steps._run.tree.units(1, range(2)), steps._run.config.specification.residence
    assert units.tolist() == [[9_500_000_000], [1]]
    assert (residence.capacity(units) >= [[10**10], [10**9]]).all()
