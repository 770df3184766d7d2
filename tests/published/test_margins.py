"""Margins of error, `tallyveil query`, and `tallyveil reconcile`."""

import csv
import json
import shutil
from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from censuses import PRISON, Census, block, rows_of
from readers.naming import names

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.published.opening import Published


def country():
    random, blocks = np.random.default_rng(5), {}
    for name in (f"{state}{county}{leaf}" for state in "0123" for county in "123456" for leaf in "12345678"):
        homes, race = int(random.lognormal(2, 1)) + 1, "02" if random.random() < 0.3 else "01"
        facilities = {PRISON: 20} if random.random() < 0.05 else None
        people = homes + int(random.poisson(homes)), int(random.poisson(homes / 2))
        blocks[name] = block(*people, homes, 1, facilities, "north" if name[2] < "4" else "", race)
    return Census(blocks | {"119": block()}, budget="rho = 1", has_areas=True)


CENSUS = country()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("margins")
    config = CENSUS.write(folder / "input")
    return tallyveil.release(config, folder / "out", seed=1, home=folder / "workspace")


@pytest.fixture(scope="module")
def one_state(tmp_path_factory):
    """A release that is quick to make again, and still has several partitions."""
    folder, blocks = tmp_path_factory.mktemp("state"), {n: held for n, held in CENSUS.blocks.items() if n[0] == "1"}
    config = Census(blocks, budget="rho = 1", has_areas=True).write(folder / "input")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tallyveil.geography.tree.FEWEST_AREAS", 24)
        made = tallyveil.release(config, folder / "out", seed=1, replicates=5, home=folder / "workspace")
    for name in ("input", "workspace"):
        shutil.rmtree(folder / name)
    assert len(Published.open(made).manifest.partitions[-1]) > 2
    return made


@cache
def intervals(release, table):
    """By level and id, each line's low, count and high."""
    found = {}
    for counts, ends in zip(*(rows_of(release / kind / table) for kind in ("tables", "intervals")), strict=True):
        level, geoid, *values = counts.values()
        assert (level, geoid) == (ends["level"], ends["geoid"])
        found[level, geoid] = np.array([list(ends.values())[2::2], values, list(ends.values())[3::2]]).T
    return found


def test_intervals_cover_the_counts_that_are_not_zero(release):
    found, (_, lines), records = intervals(release, "persons"), CENSUS.tables()["persons"], CENSUS.records("persons")
    for level, width in (("block", 3), ("county", 2)):
        ids = [geoid for its_level, geoid in found if its_level == level]
        truth = np.array(
            [[sum(n for c, n in records.items() if c[0][:width] == i and line(c[1:])) for line in lines] for i in ids]
        )
        low, count, high = np.array([found[level, geoid] for geoid in ids])[truth > 0].T
        truth = truth[truth > 0]
        assert 0.85 <= np.mean((low <= truth) & (truth <= high)) < 1
        assert np.mean(high - low) <= 1.5 * 2 * np.quantile(np.abs(count - truth), 0.9)


def test_what_is_known_exactly_has_no_margin(release):
    persons, units = intervals(release, "persons_by_home"), intervals(release, "units_by_home")
    assert all((ends[:, 0] <= ends[:, 1]).all() and (ends[:, 1] <= ends[:, 2]).all() for ends in persons.values())
    assert len(set(persons["state", "1"][0])) == 1
    assert not persons["block", "119"].any()
    assert not any(persons["block", name][2].any() for name, held in CENSUS.blocks.items() if len(held.units) == 2)
    assert all((ends[:, 0] == ends[:, 2]).all() for ends in units.values())
    assert len(set(persons["place", "north"][0])) == 3


def test_the_manifest_states_the_margins(release):
    stated = Published.open(release).manifest.as_json()["margins_of_error"]
    totals = [
        ends[0, 2] - ends[0, 0] for (level, _), ends in intervals(release, "persons").items() if level == "county"
    ]
    county = next(row for row in stated["levels"] if (row["level"], row["universe"]) == ("county", "persons"))
    assert (stated["replicates"], county["areas"]) == (0, 24)
    assert county["total_half_width"] == pytest.approx(np.mean(totals) / 2, rel=5e-3)


def test_the_report_checks_its_errors_against_the_replicates(one_state):
    accuracy = json.loads((one_state / "report.json").read_text())["accuracy"]
    reruns = pd.read_parquet(one_state / "replicates").query("universe == 'persons'")
    reruns = reruns.merge(pd.read_parquet(one_state / "areas"), left_on="geoid", right_on="block")
    for level in ("block", "county", "place"):
        totals = reruns.groupby([level, "replicate"])[["stand_in", "estimate"]].sum()
        expected = pytest.approx((totals.estimate - totals.stand_in).abs().mean(), rel=5e-3)
        assert accuracy["by_level"][level]["population"]["replicated"]["error"] == expected


def test_a_query_of_the_bureaus_estimator_adds_up_its_replicates(one_state, command, tmp_path):
    other = tmp_path / "bureau"
    assert command("reconcile", one_state, "--out", other, "--estimator", "bureau", "--workers", 1)[0] == 0
    rows = queried(command, other, tmp_path, *(f"11{leaf}" for leaf in "123456789"), "--table", "persons")
    found = [[int(row[key]) for key in ("low", "count", "high")] for row in rows]
    assert found == intervals(other, "persons")["county", "11"].tolist() and found[0][0] < found[0][2]


def test_intervals_are_exported_and_read_back(release, command, tmp_path):
    expected = intervals(release, "persons_by_age")["county", "11"][:, ::2].ravel().tolist()
    frame = tallyveil.read_tables(release, level="county", labels=True, intervals=True)["persons_by_age"]
    assert list(frame.columns[2:4]) == ["Total_low", "Total_high"]
    assert frame[frame.geoid == "11"].iloc[0, 2:].tolist() == expected
    assert command("export", release, "--format", "csv", "--out", tmp_path / "csv")[0] == 0
    assert (
        f'"county","11",{",".join(map(str, expected))}'
        in (tmp_path / "csv" / "persons_by_age-intervals.csv").read_text()
    )


def queried(command, release, folder, *arguments):
    out = folder / f"{len(list(folder.iterdir()))}.out"
    status, said = command("query", release, *arguments, "--out", out)
    assert status == 0, said
    with out.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_query_for_an_areas_blocks_gives_that_areas_intervals(release, command, tmp_path):
    lines = ["name;GEOID", *(f"={name[:2]};{int(name)}" for name in CENSUS.blocks if name[0] == "1")]
    (tmp_path / "plan.csv").write_text("\r\n".join(lines), encoding="utf-16")
    rows = queried(command, release, tmp_path, "--file", tmp_path / "plan.csv", "--by", "name")
    for table in CENSUS.tables():
        for county in ("11", "16"):
            of_table = [row for row in rows if (row["district"], row["table"]) == (f"'={county}", table)]
            found = [[int(row[key]) for key in ("low", "count", "high")] for row in of_table]
            assert found == intervals(release, table)["county", county].tolist()


def test_a_list_may_be_typed_or_have_no_header(release, command, tmp_path):
    ids = ["111", "012", "235"]
    (tmp_path / "list.txt").write_text("\n".join(ids) + "\n")
    rows = queried(command, release, tmp_path, *ids, "--table", "persons")
    assert rows == queried(command, release, tmp_path, "--file", tmp_path / "list.txt", "--table", "persons")
    assert {row["warning"] for row in rows} == {"NOT PRIVATE"}
    assert int(rows[0]["count"]) == sum(intervals(release, "persons")["block", geoid][0, 1] for geoid in ids)
    status, said = command("query", release, *ids, "--column", "persons_0001")
    assert status == 0
    assert said.splitlines()[1].split()[-3:] == [rows[0][key] for key in ("count", "low", "high")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], ["area", "--file"]),
        (["111", "999"], ['"999"', "block"]),
        (["111", "111.0"], ['"111"', "twice"]),
        (["111", "--table", "person"], ["person", "persons"]),
        (["111", "--by", "name"], ["--file", "--by"]),
        (["--file", "nowhere.csv"], ["nowhere.csv"]),
    ],
)
def test_a_bad_query_is_refused(arguments, cause, release, command):
    status, said = command("query", release, *arguments)
    assert status == 2
    assert names(said, *cause), said


def test_a_district_spelt_two_ways_is_refused(release, command, tmp_path):
    (tmp_path / "plan.csv").write_text("geoid,name\n111,North\n112,NORTH\n")
    status, said = command("query", release, "--file", tmp_path / "plan.csv", "--by", "name")
    assert status == 2
    assert names(said, "North", "NORTH")


def test_a_district_is_not_named_in_a_guessed_code_page(release, command, tmp_path):
    (tmp_path / "plan.csv").write_bytes("geoid,name,code\n111,Plzeň,P\n".encode("cp1250"))
    status, said = command("query", release, "--file", tmp_path / "plan.csv", "--by", "name")
    assert status == 2 and "UTF-8" in said
    assert command("query", release, "--file", tmp_path / "plan.csv", "--by", "code")[0] == 0


def test_a_release_is_reproduced_from_itself(one_state, command, tmp_path, home):
    status, said = command("reconcile", one_state, "--out", tmp_path / "again", "--workers", 1)
    assert status == 0, said
    assert Published.open(tmp_path / "again").manifest.as_json() == Published.open(one_state).manifest.as_json()
    assert not (home / "ledger.sqlite").exists()


def test_intervals_do_not_depend_on_how_many_areas_are_held_at_once(one_state, command, tmp_path, monkeypatch):
    monkeypatch.setattr("tallyveil.outputs.batches.VALUES_PER_PART", 0)
    monkeypatch.setattr("tallyveil.outputs.batches.FEWEST_AREAS", 7)
    assert command("reconcile", one_state, "--out", tmp_path / "again", "--workers", 1)[0] == 0
    files = [path for folder in ("intervals", "replicates") for path in (one_state / folder).rglob("*.parquet")]
    assert max(pq.read_metadata(path).num_rows for path in files if path.parent.parent.name == "intervals") > 14
    assert all(pq.read_table(path) == pq.read_table(tmp_path / "again" / path.relative_to(one_state)) for path in files)
    assert (
        Published.open(one_state).manifest.margins_of_error
        == Published.open(tmp_path / "again").manifest.margins_of_error
    )


def test_another_estimator_keeps_the_measurements_and_may_drop_the_margins(one_state, command, tmp_path):
    other = tmp_path / "bureau"
    assert (
        command("reconcile", one_state, "--out", other, "--estimator", "bureau", "--replicates", 0, "--workers", 1)[0]
        == 0
    )
    assert Published.open(other).manifest.measurements == Published.open(one_state).manifest.measurements
    assert rows_of(other / "tables" / "persons") != rows_of(one_state / "tables" / "persons")
    assert json.loads((other / "manifest.json").read_bytes())["private"] is False
    status, said = command("query", other, "111")
    assert status == 0
    assert names(said, "--replicates")


@pytest.mark.parametrize(("word", "folder"), [("reconcile", "measurements"), ("query", "errors/persons")])
def test_a_changed_release_is_refused(word, folder, one_state, command, tmp_path):
    copy = shutil.copytree(one_state, tmp_path / "copy")
    with (changed := min((copy / folder).iterdir())).open("ab") as file:
        file.write(b" ")
    status, said = command(word, copy, *(["111"] if word == "query" else []), "--out", tmp_path / "out")
    assert status == 2
    assert names(said, changed.name)
    assert not (tmp_path / "out").exists()


def halve_the_budget(document):
    budget = document["specification"]["persons"]["budget"]
    budget["rho"] = str(Fraction(budget["rho"]) / 2)


def drop_a_measurement(document):
    del document["files"]["measurements/units-03-00000.parquet"]


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda document: document.update(seed=None), 2, ["NOT PRIVATE", "--seed"]),
        (lambda document: document.pop("estimator"), 2, ["manifest.json", "damaged"]),
        (lambda document: document["specification"].pop("persons"), 2, ["manifest.json", "damaged"]),
        (lambda document: document["partitions"][2].append(99), 2, ["fit"]),
        (drop_a_measurement, 2, ["fit"]),
        (halve_the_budget, 4, ["gate", "measurements"]),
    ],
)
def test_an_edited_manifest_is_not_reconciled(change, status, cause, one_state, command, tmp_path):
    copy = shutil.copytree(one_state, tmp_path / "copy")
    document = json.loads((copy / "manifest.json").read_bytes())
    change(document)
    (copy / "manifest.json").write_text(json.dumps(document))
    for name in Published.open(one_state).manifest.files.keys() - document["files"].keys():
        (copy / name).unlink()
    found, said = command("reconcile", copy, "--out", tmp_path / "out", "--replicates", 0, "--workers", 1)
    assert found == status and names(said, *cause), said
    assert not (tmp_path / "out").exists()


def test_too_few_replicates_are_refused_before_anything_is_spent(tmp_path, home):
    with pytest.raises(ConfigError, match=r"\b5\b.*\b1,000\b"):
        tallyveil.release(CENSUS.write(tmp_path / "input"), tmp_path / "out", replicates=2)
    assert not (home / "ledger.sqlite").exists()
