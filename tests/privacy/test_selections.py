"""Selecting rows and naming files must not take protection away unseen."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.inputs.files import of_selections
from tallyveil.spec.config import config_from

RANDOM, HOME = np.random.default_rng(1), np.arange(120) // 2
PEOPLE = pd.DataFrame(
    {
        "town": np.array([*"ABC"])[HOME % 3],
        "household": HOME + 1,
        "sex": RANDOM.choice(["f", "m"], 120),
        "born": RANDOM.integers(1940, 2020, 120),
        "tenure": RANDOM.choice(["own", "rent"], 60)[HOME],
        "resident": RANDOM.choice(["yes", "no"], 120),
    }
)
SEX, TENURE = {"values": ["f", "m"], "unknown": 9}, {"values": ["own", "rent"]}
HOMES = {
    "households": {"id": "household", "attributes": {"size": {"members": {}, "bands": [1, 2]}, "tenure": TENURE}},
    "tables": {"a": {"by": ["sex"]}, "b": {"universe": "households", "by": ["size", "tenure"]}},
}
EMPTY = {"of": "status", "column": "empty", "groups": {"y": ["vacant"], "n": ["occupied"]}}
UNITS = {"units": {"attributes": {"status": {"values": ["occupied", "vacant"]}}}}


def census(selection=(), exact=False, attributes=(), **sections):
    persons = {"attributes": {"sex": SEX, **dict(attributes)}} | ({"invariant_total": "town"} if exact else {})
    files = {"persons": "p.csv", "areas": "areas.csv"} | ({"units": "u.csv"} if "units" in sections else {})
    common = {"dataset": "d", "budget": {"rho": 0.3}, "geography": {"levels": [{"name": "town"}]}}
    return common | {"persons": persons, "input": files | dict(selection)} | sections


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.to_csv("p.csv", index=False)
    PEOPLE[["town"]].drop_duplicates().to_csv("areas.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("config", "stops"),
    [
        (census({"keep": {"persons": {"SEX": "F"}}}, exact=True), True),
        (census({"keep": {"persons": {"sex": "f"}}}), False),
        (census({"skip": {"persons": {"sex": ["", 9], "born": 0}}}, exact=True), False),
        (census({"skip": {"persons": {"tenure": "rent"}}}, **HOMES), True),
        (census({"keep": {"persons": {"sex": 9}}}, exact=True), True),
        (census({"skip": {"persons": {"sex": "f", "born": 1990}}}, exact=True), True),
        (census({"skip": {"persons": {"tenure": "undeclared"}}}, **HOMES), True),
        (census({"skip": {"persons": {"sex": "", "born": ""}}}, **HOMES), False),
        (census({"skip": {"units": {"empty": "y"}}}, units=UNITS["units"] | {"recodes": {"empty": EMPTY}}), True),
        (census({"skip": {"units": {"status": "vacant"}}}, **UNITS), True),
    ],
)
def test_a_selection_may_not_name_a_protected_attribute(tmp_path, config, stops):
    found = [finding.kind.name for finding in of_selections(config_from(config, tmp_path))]
    assert found == ["selected_by_attribute"] * stops


def test_the_columns_that_select_are_named_and_their_values_are_not(folder):
    selection = {"keep": {"persons": {"resident": "yes"}}, "skip": {"persons": {"household": "SECRET"}}}
    release = tallyveil.release(census(selection, exact=True), folder / "out")
    manifest = json.loads((release / "manifest.json").read_text())
    assert manifest["specification"]["selected_by"] == {"persons": ["household", "resident"]}
    assert "household, resident" in (release / "report.html").read_text()
    assert not any(b"SECRET" in path.read_bytes() for path in release.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("config", "stop"),
    [
        (census({"skip": {"persons": {"household": ""}}}, attributes={"tenure": TENURE}), "household_attribute"),
        (census({"keep": {"persons": {"sex": "f"}}}, exact=True), "selected_by_attribute"),
    ],
)
def test_a_release_stops(folder, config, stop):
    with pytest.raises(tallyveil.TallyveilError) as stopped:
        tallyveil.release(config, folder / "out")
    assert stopped.value.findings == (stop,)


def test_the_records_are_no_code_book(folder):
    (folder / "copy.csv").write_bytes((folder / "p.csv").read_bytes())
    with pytest.raises(ConfigError, match="confidential"):
        config_from(census(attributes={"born": {"values_from": {"file": "copy.csv", "code": "born"}}}), folder)


@pytest.mark.parametrize("seed", [None, 1])
def test_with_its_input_gone_a_charge_keeps_its_reference_date(folder, seed):
    def on(day):
        age = {"column": "born", "age_on": day, "bands": [0, 65], "maximum": 120}
        return census(attributes={"age": age}, period="2021")

    with tallyveil.open_release(on("{period}-12-31"), folder / "halted", seed=seed) as steps:
        steps.prepare()
        steps.measure()
    (folder / "p.csv").unlink()
    with pytest.raises(ConfigError, match="age_on"):
        tallyveil.release(on("2031-12-31"), folder / "later", seed=seed)
    assert (tallyveil.release(on("2021-12-31"), folder / "same", seed=seed) / "manifest.json").exists()


def test_with_its_input_gone_and_its_terms_damaged_a_charge_finishes(folder, home):
    with tallyveil.open_release(census(), folder / "halted") as steps:
        steps.prepare()
        steps.measure()
    (folder / "p.csv").unlink()
    with closing(sqlite3.connect(home / "ledger.sqlite")) as ledger, ledger:
        for (trigger,) in ledger.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'terms'"
        ).fetchall():
            ledger.execute(f"DROP TRIGGER {trigger}")
        assert ledger.execute("UPDATE terms SET terms = '{'").rowcount == 1
    assert (tallyveil.release(census(), folder / "out") / "manifest.json").exists()
