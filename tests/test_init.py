"""`init` drafts a configuration, and `check` says what it understood."""

import re
import subprocess
import sys
import tomllib

import pandas as pd
import pytest
from registers import counted, people, spent, write_register


@pytest.fixture
def draft(command, tmp_path):
    """Draft from a data frame, and give the configuration once `check` has accepted it."""

    def run(frame, *options):
        frame.to_csv(tmp_path / "people.csv", index=False)
        for words in ("init", tmp_path / "people.csv", *options, "--out"), ("check",):
            status, printed = command(*words, tmp_path / "draft.toml")
            assert status == 0, printed
        return tomllib.loads((tmp_path / "draft.toml").read_text(encoding="utf-8"))

    return run


def test_guesses(draft, tmp_path):
    frame = people()
    found = draft(frame.assign(id=frame.index, climate=frame.county.map({"Doña Ana": "dry", "Luna": "wet"})))
    levels = [(level["name"], level.get("width")) for level in found["geography"]["levels"]]
    assert levels == [("county", None), ("district", 5)]
    attributes = found["persons"]["attributes"]
    assert list(attributes) == ["age", "sex", "origin"] and attributes["age"]["bands"][0] == 0
    assert (attributes["origin"]["values"], attributes["origin"]["unknown"]) == (["other", "Perú"], "unknown")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("draft*")} == {0o600}


def test_counted_rows_under_one_code(draft):
    found = draft(counted(people()[["district", "sex"]], "Freq"), "--geography", "district", "--prefixes", "2")
    assert found["input"]["count"] == "Freq" and found["geography"]["code"] == "district"
    assert [level["prefix"] for level in found["geography"]["levels"]] == [2, 5]


def test_awkward_text_stays_text(draft):
    values = ['a"\n[budget]', "b\\", "{{ 7 * 7 }}"]
    found = draft(people()[["district"]].assign(**{'x" # ñ': values * 40}))
    (attribute,) = found["persons"]["attributes"].values()
    assert attribute["column"] == 'x" # ñ' and attribute["values"] == ['a" [budget]', *values[1:]]


def test_each_mark_alone_stops_a_release(draft, command, home, tmp_path):
    draft(people())
    text = (tmp_path / "draft.toml").read_text(encoding="utf-8")
    marks = list(re.finditer(r"from_data = true", text))
    assert len(marks) == 4
    for mark in marks:
        others = [
            part.replace("from_data = true", "from_data = false") for part in (text[: mark.start()], text[mark.end() :])
        ]
        (tmp_path / "draft.toml").write_text(mark[0].join(others), encoding="utf-8")
        status, printed = command("release", tmp_path / "draft.toml", "--out", tmp_path / "out")
        assert status == 2 and "taken from the confidential data" in printed
    assert spent(home) == 0


def test_what_init_refuses(command, tmp_path):
    config, file, new = write_register(tmp_path), tmp_path / "people.csv", tmp_path / "new.toml"
    people()[["age", "sex"]].to_csv(tmp_path / "nowhere.csv", index=False)
    before = config.read_bytes()
    for words, message in [
        ((file, "--out", config), "exists"),
        ((file, "--out", new, "--geography", "distrct"), 'Did you mean "district"?'),
        ((tmp_path / "nowhere.csv", "--out", new), "--geography"),
        ((tmp_path / "absent.csv", "--out", new), "is not there"),
    ]:
        status, printed = command("init", *words)
        assert status == 2 and message in printed
    assert config.read_bytes() == before and not list(tmp_path.glob("new*"))


def test_check_needs_no_prefect_and_keeps_nothing(tmp_path, home):
    config = write_register(tmp_path, counted(people()).assign(note="x"))
    words = [sys.executable, "-X", "importtime", "-m", "tallyveil", "check", config]
    run = subprocess.run(words, capture_output=True, encoding="utf-8", check=True, timeout=300)
    imported = {line.split()[-1] for line in run.stderr.splitlines()}
    assert "duckdb" in imported and "prefect" not in imported
    for phrase in 'for 120 by the column "count"', "not used: note", "county (2) > district (5)", "Doña Ana > 01001":
        assert phrase in run.stdout
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_the_bureaus_person_file(shared_data, command, tmp_path):
    source, config = shared_data / "perry-2010" / "persons.csv", tmp_path / "release.toml"
    assert command("init", source, "--out", config)[0] == 0
    status, printed = command("check", config)
    assert status == 2 and "Give a unit file" in printed and "would show where people live" in printed
    units = pd.read_csv(source, dtype=str).loc[:, :"GQTYPE_PL"].drop_duplicates()
    units = units.assign(HH_STATUS=units.RTYPE.map({"3": 1, "5": 0}), RTYPE=units.RTYPE.map({"3": 2, "5": 4}))
    units.to_csv(tmp_path / "units.csv", index=False)
    config.write_text(config.read_text().replace("# units =", "units ="))
    status, printed = command("check", config)
    assert status == 0 and "Persons: 10,588 rows" in printed and "tract (3)" in printed
