"""What a released version stored opens whole. `make_office.py` says what the archive holds."""

import shutil
import sqlite3
import tomllib
from contextlib import closing, nullcontext
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from messages import mentions, naming, note

import tallyveil
from tallyveil.errors import LedgerDamaged
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.service.series import Series
from tallyveil.service.settings import Service
from tallyveil.spec.config import config_from
from tallyveil.spec.specification import Specification
from tallyveil.steps.run import open_run
from tallyveil.survey.spec import load_survey
from tallyveil.survey.store import CheckedReport, open_store

BOTH = pytest.mark.parametrize("office", [1, 2], indirect=True)
SECOND = pytest.mark.parametrize("office", [2], indirect=True)


def account():
    return Ledger(Path("workspace/ledger.sqlite")).account("register")


def measurements(release):
    return Published.open(Path(release)).manifest.measurements


def people(release, level="street"):
    return tallyveil.read_tables(release, "people", level=level)["people"].set_index("geoid").drop(columns="level")


@pytest.mark.parametrize("release", ["releases/2024", "releases/2025"])
@BOTH
def test_a_release_verifies(office, command, release):
    status, said = command("verify", release, "--workers", 1)
    assert status == 0, said


@BOTH
def test_a_release_is_read_with_its_intervals(office):
    truth = pd.read_csv("incoming/2025.csv").street.str.split("-").str[0].value_counts()
    assert people("releases/2025", "region").iloc[:, 0].to_dict() == truth.to_dict()
    ends = tallyveil.read_tables("releases/2025", "people", level="street", intervals=True)["people"]
    counts = people("releases/2025").to_numpy()
    assert (ends.iloc[:, 2::2].to_numpy() <= counts).all() and (counts <= ends.iloc[:, 3::2].to_numpy()).all()


@pytest.mark.parametrize("release", ["releases/2024", "releases/2025"])
def test_a_release_is_reconciled_again(office, command, release):
    status, said = command("reconcile", release, "--out", "again", "--workers", 1)
    assert status == 0, said
    assert measurements("again") == measurements(release)
    assert (people("again") - people(release)).abs().mean(axis=None) < 1


def test_a_release_that_its_tie_break_dragged_off_is_caught_and_can_be_made_again(office, command):
    def miners(release):
        return tallyveil.read_tables(release, level="nation")["sectors"].iloc[0, -1]

    status, said = command("verify", "workers", "--workers", 1)
    assert miners("workers") > 1000 and status == 4 and "(near_measurements:" in said
    assert command("reconcile", "workers", "--out", "again", "--workers", 1)[0] == 0
    assert miners("again") < 30


@BOTH
def test_the_ledger_keeps_its_history(office):
    assert [(charge.period, charge.rho) for charge in account().charges] == [("2024", 1), ("2025", 1), ("2026", 1)]
    assert account().left == Fraction(1, 2)
    with pytest.raises(tallyveil.BudgetRefused):
        tallyveil.release("register.toml", "releases/2027", period="2027")


@pytest.mark.parametrize("damage", ["DELETE FROM limits", "UPDATE charges SET rho = '1/' WHERE rowid = 2"])
def test_damage_is_seen_in_a_ledger_with_no_seal(office, damage):
    with closing(sqlite3.connect("workspace/ledger.sqlite")) as database, database:
        database.execute(damage)
    with pytest.raises(LedgerDamaged):
        tallyveil.release("register.toml", "releases/2027", period="2027")


@BOTH
def test_the_ledger_is_sealed_when_it_is_next_written(office):
    before = account()
    Ledger(Path("workspace/ledger.sqlite")).set_limit("register", Fraction(4), "a fourth year")
    tallyveil.release("register.toml", "releases/2027", period="2027")
    assert account().charges[:3] == before.charges and account().left == 0
    with closing(sqlite3.connect("workspace/ledger.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)


@pytest.mark.parametrize("input_kept", [True, False])
@BOTH
def test_a_rerun_is_no_new_charge(office, input_kept):
    before = account()
    if not input_kept:
        shutil.rmtree("incoming")
    tallyveil.release("register.toml", "again", period="2025")
    tallyveil.release("register.toml", "unfinished", period="2026")
    assert measurements("again") == measurements("releases/2025")
    assert account() == before


@SECOND
@pytest.mark.parametrize("release", ["census", "wave-1", "wave-2"])
def test_a_programme_verifies_and_is_exported(office, command, release):
    status, said = command("verify", release, "--workers", 1)
    assert status == 0, said
    for form in ("csv", "long", "xlsx", "jsonstat", "sdmx", "px"):
        assert command("export", release, "--format", form)[0] == 0
    exported = pd.read_csv(f"{release}-csv/ages.csv").query("level == 'street'").set_index("geoid")
    stored = pd.read_parquet(f"{release}/tables/ages").query("level == 'street'").set_index("geoid")
    assert exported["ages_0002"].to_dict() == stored["ages_0002"].to_dict()
    assert "North-0-1" in set(exported.get("name", ())) or release == "wave-2"


@SECOND
@pytest.mark.parametrize("input_kept", [True, False])
@pytest.mark.parametrize("name", ["unpublished", "halted", "wave-3"])
def test_what_was_charged_finishes_with_no_new_charge(office, name, input_kept):
    ledger, records = Ledger(Path("workspace/ledger.sqlite")), Path("waves.csv" if name == "wave-3" else f"{name}.csv")
    before, people = ledger.accounts(), pd.read_csv(records)
    key = ledger.account(records.stem).charges[-1].key
    drawn = ledger.commits(key)
    if not input_kept:
        records.unlink()
    tallyveil.release(f"{name}.toml", name)
    assert ledger.accounts() == before
    assert drawn and drawn.items() <= measurements(name).items() == ledger.commits(key).items()
    if name != "wave-3":  # half of rho 1 in 11 equal shares, with a squared sensitivity of 8 for every query
        noise = pd.read_parquet(f"{name}/measurements").query("universe == 'households'").variance
        assert set(noise) == {8 / (2 / 22)}
    ages = tallyveil.read_tables(name, "ages", level="region", labels=True)["ages"].set_index("geoid")
    children = people.query("age < 18").street.str.split("-").str[0].value_counts()
    assert (ages["0-17"] - children).abs().max() < 30


@SECOND
def test_a_stored_programme_keeps_its_equal_shares_with_no_list_of_areas_and_its_revision_does_not(office):
    def of_levels(config):
        with open_run(config_from(config, office), office / "unused") as run:
            return run.is_new, run.config.specification.households.budget.level_shares

    config, ledger = tomllib.loads(Path("halted.toml").read_text()), Ledger(Path("workspace/ledger.sqlite"))
    before, drawn = ledger.accounts(), ledger.commits(ledger.account("halted").charges[0].key)
    weights = 3 * 100, 3 * 118, 3 * 156, 2 * 234  # the queries, by the fourth roots of 1, 2, 6 and 30 areas
    assert of_levels(config | {"revision": 2}) == (True, tuple(Fraction(each, sum(weights)) for each in weights))
    Path("areas.csv").unlink()
    assert of_levels(config) == (False, tuple(Fraction(queries, 11) for queries in (3, 3, 3, 2)))
    assert drawn.items() < measurements(tallyveil.release(config, "halted")).items() and ledger.accounts() == before


def by_tenure(name):
    """A stored configuration with tables that its measurements do not determine, and that it cannot measure anew."""
    config = tomllib.loads(Path(f"{name}.toml").read_text())
    config["tables"] |= {"housed": {"by": ["tenure"]}, "owning": {"share": "tenure"}}
    config["tables"]["alone"] = {"by": [], "where": {"size": "1"}}
    return config


@SECOND
def test_an_old_charge_finishes_without_the_tables_that_it_does_not_determine(office):
    ledger, said = Ledger(Path("workspace/ledger.sqlite")), []
    before = ledger.accounts()
    with pytest.raises(tallyveil.ConfigError, match="max_size"):
        tallyveil.release(by_tenure("halted") | {"revision": 2}, "revised")
    tables = tallyveil.read_tables(tallyveil.release(by_tenure("halted"), "out", say=said.append))
    assert {"housed", "owning", "alone"} & tables.keys() == {"alone"} and ledger.accounts() == before
    assert mentions(note("tables_left_out", "\n".join(said)), "housed, owning")


@SECOND
def test_a_release_with_a_made_up_table_opens_fails_verification_and_is_mended(office, command, monkeypatch):
    with monkeypatch.context() as patch:  # as version 0.2 published it
        patch.setattr(Specification, "unmeasured", [])
        tallyveil.release(by_tenure("census"), "old")
    assert command("export", "old", "--format", "csv", "--table", "housed")[0] == 0
    status, said = command("verify", "old", "--workers", 1)
    assert status == 4 and mentions(said, "tables_measured: housed")
    extension = by_tenure("census") | {"extends": "old"}
    with pytest.raises(tallyveil.ConfigError, match=naming("extends", "housed", "`tallyveil reconcile`")):
        tallyveil.release(extension, "extended")
    status, said = command("reconcile", "old", "--out", "mended", "--workers", 1)
    assert (
        status == 0
        and mentions(note("tables_left_out", said), "housed, owning")
        and "housed" not in tallyveil.read_tables("mended")
    )
    Ledger(Path("workspace/ledger.sqlite")).set_limit("census", Fraction(2), "the table that was left out")
    extension["households"]["max_size"] = 30
    with tallyveil.open_release(extension | {"extends": "mended"}, "extended") as steps:
        steps.prepare()  # which knows the records again


@SECOND
def test_a_stored_extension_is_exported_with_the_sum_of_its_charges(office, command):
    assert Published.open(Path("wave-2")).manifest.rho == 0.25
    assert command("export", "wave-2", "--format", "csv")[0] == 0
    assert "(rho 1.25, " in Path("wave-2-csv/README.txt").read_text()


@SECOND
def test_a_stored_release_is_extended_with_its_kinds_of_area_and_its_records(office):
    config = tomllib.loads(Path("wave-3.toml").read_text()) | {"extends": "wave-1"}
    config["tables"]["drives"]["by"] = ["drives"]
    people = pd.read_csv("waves.csv")
    with pytest.raises(tallyveil.InputRefused):
        tallyveil.release(config, "commissioned", persons=people.assign(sex="f"))
    manifest = Published.open(release := tallyveil.release(config, "commissioned")).manifest
    assert (manifest.rho, manifest.spent_in_all["rho"]) == (1.25, 1.75)
    assert set(tallyveil.read_tables(release, level="parish")["drives"].geoid) == {"a", "b"}


@BOTH
@pytest.mark.parametrize(
    ("keys", "finishes"),
    [('area_kinds = ["parish"]\nsplit_by = ["parish"]', True), ("area_kinds = []", False), ("split_by = []", False)],
)
def test_a_spine_that_was_split_by_default_is_known_again_or_stops(office, keys, finishes):
    Ledger(Path("workspace/ledger.sqlite")).set_limit("register", Fraction(9), "no limit saves it")
    before, config = account(), tomllib.loads(f"{keys}\n" + Path("register.toml").read_text())
    outcome = nullcontext() if finishes else pytest.raises(tallyveil.BudgetRefused, match="second_charge")
    with outcome, tallyveil.open_release(config, "again", period="2026") as steps:
        steps.prepare()
        steps.measure()
    assert account() == before


@BOTH
def test_the_kind_that_split_it_is_known_in_any_order_of_kinds(office):
    pd.read_csv("areas.csv").assign(zone=lambda rows: rows.region + " zone").to_csv("areas.csv", index=False)
    before, config = account(), tomllib.loads(Path("register.toml").read_text()) | {"area_kinds": ["zone", "parish"]}
    for _ in range(2):
        with tallyveil.open_release(config, "again", period="2026") as steps:
            steps.prepare()
    assert account() == before


@BOTH
def test_a_leak_stops_a_stored_charge_until_it_is_accepted(office):
    """The workers' counts are all multiples of 2,000."""
    config, before = tomllib.loads(Path("workers.toml").read_text()), Ledger(Path("workspace/ledger.sqlite")).accounts()
    with pytest.raises(tallyveil.InputRefused) as refused:
        tallyveil.release(config, "again")
    assert refused.value.findings == ("weights",)
    assert measurements(tallyveil.release(config | {"accept": {"weights": "Invented"}}, "again")) == measurements(
        "workers"
    )
    assert Ledger(Path("workspace/ledger.sqlite")).accounts() == before


@SECOND
@pytest.mark.parametrize("input_kept", [True, False])
def test_a_further_column_that_was_frozen_by_default_is_left_out(office, input_kept):
    key = Ledger(Path("workspace/ledger.sqlite")).account("unpublished").charges[0].key
    (part,) = Path("workspace/runs", key, "geography/areas").iterdir()
    pq.write_table((areas := pq.read_table(part)).append_column("cases", [["7"] * len(areas)]), part)
    pd.read_csv("areas.csv").assign(cases=7).to_csv("areas.csv", index=False)
    if not input_kept:
        Path("unpublished.csv").unlink()
    assert Published.open(tallyveil.release("unpublished.toml", "out")).groupings[-2:] == ["street", "parish"]


@BOTH
def test_the_series_goes_on(office):
    service = Service.load(office / "register.toml")
    stored, series = Series(replace(service, releases=Path("/srv/office/releases"))), Series(service)
    assert [(event.outcome, event.period) for event in stored.events()] == [
        ("approved", "2024"),
        ("released", "2024"),
        ("approved", "2025"),
        ("released", "2025"),
        ("rejected", "2026"),
    ]
    shutil.copyfile(stored.path, series.path)  # a history is named after the folder of releases, which has moved
    series.catch_up()
    assert series.events() == stored.events()
    assert (series.newest().name, series.due()) == ("2025", ["2027"])


@BOTH
def test_a_collector_adds_to_its_reports(office, tmp_path):
    before = Path("collected.csv").read_text()
    known, new = (CheckedReport("minutes", 1, 1, f"{number:032x}", ("north",)) for number in (1, 401))
    with open_store(load_survey("survey.toml"), Path("collected.csv"), scratch=tmp_path) as store:
        store.append([known])
        store.append([new])
    after = Path("collected.csv").read_text()
    assert after.startswith(before) and after.count("\n") == before.count("\n") + 1


@BOTH
def test_a_stored_release_is_followed(office):
    new = tallyveil.release("register.toml", "next", period="2027", seed=1, follows="releases/2025", say=lambda _: None)
    changes = tallyveil.read_tables(new, "people", level="street", changes=True)["people"].set_index("geoid")
    before, now = people("releases/2025"), people(new)
    assert (changes[now.columns] == now - before).all(axis=None) and not changes.isna().any(axis=None)
    assert Published.open(new).manifest.follows.weights
