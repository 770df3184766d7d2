"""A release with households, from its records to its files."""

import json
import re

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from households import CENSUS, WITH_UNITS, census, codes, errors, group, invent, linked, units_of
from messages import mentions, note
from programmes import microdata, release

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.batch import LeafBatch
from tallyveil.geography import tree
from tallyveil.published.opening import Published

INPUTS, PLANTED = invent(), "Zq7PLANTEDx"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, said = tmp_path_factory.mktemp("households"), []
    persons = INPUTS["persons"].replace({"key": {"h3": PLANTED}})
    settings = {"replicates": 5, "home": folder / "workspace", "say": said.append}
    return release(CENSUS, INPUTS | {"persons": persons}, folder / "out", **settings), said


def test_households_are_made_of_the_published_persons(made):
    persons, households = linked(CENSUS, made[0])
    assert list(persons) == ["region", "town", "lives", "age", "sex", "key"]
    assert len(households) == pytest.approx(200, abs=10)
    assert any(mentions(line, "household", 6, "members") for line in "\n".join(made[1]).splitlines())


def test_a_planted_id_is_in_no_file_and_no_message(made):
    assert PLANTED not in "".join(made[1])
    paths = [path for path in made[0].parent.rglob("*") if path.is_file()]
    assert len(paths) > 30
    for path in paths:
        text = str(pq.ParquetFile(path).read().to_pydict()).encode() if path.suffix == ".parquet" else b""
        assert PLANTED.encode() not in text + path.read_bytes(), path


def test_the_report_gives_the_guarantee_for_whole_households(made):
    wholes = json.loads((made[0] / "report.json").read_bytes())["households"]
    assert [(whole["size"], whole["rho"]) for whole in wholes] == [(2, 8), (4, 32), (6, 72)]
    assert all(re.search(rf"household\D*{whole['size']}</t", (made[0] / "report.html").read_text()) for whole in wholes)


def test_replicates_give_an_error_for_persons_by_their_household(made):
    tables = json.loads((made[0] / "report.json").read_bytes())["accuracy"]["tables"]
    (members,) = [table for table in tables if table["universe"] == "members"]
    assert members["errors"]["town"]["error"] > 0


def test_it_verifies_reconciles_again_and_answers_queries(made, command, tmp_path):
    assert command("verify", made[0], "--workers", 1)[0] == 0
    assert command("reconcile", made[0], "--replicates", 5, "--out", tmp_path / "again", "--workers", 1)[0] == 0
    assert Published.open(tmp_path / "again").manifest.files == Published.open(made[0]).manifest.files
    assert command("query", made[0], "t0-000", "t0-001", "t0-002", "--out", tmp_path / "r0.csv")[0] == 0
    for name, rows in pd.read_csv(tmp_path / "r0.csv").groupby("table"):
        ends = pd.read_parquet(made[0] / "intervals" / name).query("geoid == 'r0'").iloc[0, 2:]
        assert rows[["low", "high"]].to_numpy().ravel().tolist() == ends.tolist()


def test_a_huge_budget_returns_households_and_the_old_who_live_alone(tmp_path):
    config, true = census(budget={"rho": 1e9}), INPUTS["persons"]
    found = errors(config, release(config, INPUTS, tmp_path / "out"), true, group(true))
    measured = np.concatenate([error.ravel() for (name, _), error in found.items() if name != "by_size"])
    assert np.abs(measured).max() <= 1 and np.abs(measured).mean() < 0.1
    assert np.abs(found["by_size", "town"][:, 2 * len(codes("size"))]).mean() < 0.3


def test_estimates_of_households_have_true_errors_and_intervals_cover(tmp_path):
    inputs, config = invent(1_200, towns=[5] * 10), census(households__structural_zeros=[])
    out, true = release(config, inputs, tmp_path / "out", replicates=6), inputs["persons"]
    error = errors(config, out, true, group(true))["sizes", "town"]
    tables, estimates, ends = (
        pd.read_parquet(out / kind / "sizes").query("level == 'town'").sort_values("geoid").iloc[:, 2:].to_numpy()
        for kind in ("tables", "estimates", "intervals")
    )
    truth = tables[:, 1:] - error
    scores = (estimates[:, 2::2] - truth) / estimates[:, 3::2]
    assert abs(scores.mean()) < 0.15 and scores.std() == pytest.approx(1, abs=0.12)
    assert ((ends[:, 2::2] <= truth) & (truth <= ends[:, 3::2]))[truth > 0].mean() >= 0.87


# Few people in many towns, under heavy noise, so that some towns are left with only children.
SPARSE = invent(60, towns=[12, 1, 12], seed=1)
HARD = {
    "zeros": {},
    "laplace and the Bureau's aims": {"budget": {"mechanism": "discrete_laplace", "epsilon": 0.3}},
    "an own attribute in a zero": {"households__structural_zeros": [{"adults": "0"}, {"tenure": "owner", "size": "1"}]},
    "nobody to spare": {"households__structural_zeros": [{"children": ["1", "2+"]}, {"size": "2", "tenure": "owner"}]},
    "units": WITH_UNITS,
    "units and nobody to spare": WITH_UNITS | {"households__structural_zeros": [{"children": ["1", "2+"]}]},
}


@pytest.mark.parametrize("name", HARD)
def test_the_rules_hold_in_every_leaf_under_heavy_noise(name, tmp_path):
    config, persons = census(**{"budget": {"rho": 0.02}} | HARD[name]), SPARSE["persons"]
    if "spare" in name:
        persons = persons[persons.age != "child"]
    if "own" in name or "spare" in name:
        persons = persons.assign(tenure="tenant")
    inputs = SPARSE | {"persons": persons} | ({"units": units_of(persons)} if "units" in config else {})
    out = release(config, inputs, tmp_path / "out", estimator="bureau" if "Bureau" in name else "bayes")
    published, _ = linked(config, out)
    assert published.region.value_counts().to_dict() == persons.region.value_counts().to_dict()


def test_a_rule_is_kept_in_the_towns_and_the_regions_stay_right(tmp_path):
    """Age is not measured in towns, so a search of the persons alone would leave some with only children."""
    tables = {"people": {"by": ["lives", "age"], "down_to": "region"}, "sizes": CENSUS["tables"]["sizes"]}
    config, inputs = census(budget={"rho": 1e9}, tables=tables), invent(80, towns=[40, 40], seed=2)
    out = release(config, inputs, tmp_path / "out")
    linked(config, out)
    assert np.abs(errors(config, out, inputs["persons"], group(inputs["persons"]))["people", "region"]).max() <= 1


def families(sizes, towns):
    """Households of these sizes in turn, each with one adult, and in each town so many."""
    areas = pd.DataFrame({"region": "r", "town": [f"t{town:03}" for town in range(len(towns))]})
    town = np.repeat(areas.town, towns).to_numpy()
    key = np.repeat(np.arange(len(town)), np.resize(sizes, len(town)))
    age = np.where(np.diff(key, prepend=-1), "adult", "child")
    return {"areas": areas, "persons": pd.DataFrame({"region": "r", "town": town[key], "age": age, "key": key})}


@pytest.mark.parametrize(
    ("sizes", "towns", "rho", "tolerance"),
    [([1, 2, 2, 3, 5], [20, 150, 60], 1e6, 1), ([30, 30, 2], [30, 60], 2, 12), ([2], [9] * 120, 2, 12)],
    ids=["a head that only the region counts", "large households", "couples in towns of odd sizes"],
)
def test_households_by_size_are_right_under_a_rule_of_one_head(sizes, towns, rho, tolerance, tmp_path):
    attributes = {
        "size": {"members": {}, "bands": list(range(1, max(sizes) + 2))},
        "heads": {"members": {"age": "adult"}, "bands": [0, 1, 2]},
    }
    config = census(
        budget={"rho": rho},
        persons={"attributes": {"age": {"values": ["child", "adult"]}}},
        households={"id": "key", "attributes": attributes, "structural_zeros": [{"heads": ["0", "2+"]}]},
        tables={"ages": {"by": ["age"], "down_to": "region"}, "sizes": {"universe": "households", "by": ["size"]}},
    )
    # The tolerances are for the nation's noise where each query has an equal share at each level.
    config["persons"]["budget"] = {"levels": {"nation": "2/5", "region": "2/5", "town": "1/5"}}
    config["households"]["budget"] = {"levels": dict.fromkeys(("nation", "region", "town"), "1/3")}
    out = release(config, families(sizes, towns), tmp_path / "out")
    true = np.bincount(np.resize(sizes, sum(towns)), minlength=max(sizes) + 2)[1:]
    published = pd.read_parquet(out / "tables" / "sizes").query("level == 'nation'").iloc[0, 3:].to_numpy()
    assert np.abs(published - true).max() <= tolerance


def test_an_input_with_nobody_in_a_household_and_households_with_no_attribute(tmp_path):
    tables = {"people": CENSUS["tables"]["people"], "homes": {"universe": "households", "by": []}}
    config = census(households={"id": "key", "outside": {"lives": "ward"}}, tables=tables, budget={"rho": 1e9})
    out = release(config, INPUTS | {"persons": INPUTS["persons"].assign(lives="ward")}, tmp_path / "out")
    assert microdata(out).key.isna().all() and microdata(out, "households").empty
    assert len(microdata(release(config, INPUTS, tmp_path / "some"), "households")) == 200


def test_batches_resume_and_give_the_same_records_on_two_workers(tmp_path, monkeypatch):
    inputs, write, calls = invent(600, towns=[4] * 6), LeafBatch.write, []
    monkeypatch.setattr(tree, "FEWEST_AREAS", 4)
    monkeypatch.setattr(tuning, "BATCH_RECORDS", 500)
    expected = linked(CENSUS, release(CENSUS, inputs, tmp_path / "two", workers=2))

    def fail_once(batch, people):
        write(batch, people)
        calls.append(batch.leaves)
        if len(calls) == 2:
            batch.estimation.solution.path("households", batch.partitions[-1]).unlink()
            raise KeyboardInterrupt

    monkeypatch.setattr(LeafBatch, "write", fail_once)
    with pytest.raises(KeyboardInterrupt):
        release(CENSUS, inputs, tmp_path / "resumed", workers=1)
    found = linked(CENSUS, release(CENSUS, inputs, tmp_path / "resumed", workers=1))
    assert all(one.equals(other) for one, other in zip(found, expected, strict=True))


def test_an_attribute_of_both_persons_and_units_gets_a_note(command, tmp_path):
    INPUTS["persons"].to_csv(tmp_path / "persons.csv")
    units_of(INPUTS["persons"]).assign(sex="f").to_csv(tmp_path / "units.csv")
    (tmp_path / "release.toml").write_text(
        'dataset = "d"\nbudget.rho = 1\ninput = { persons = "persons.csv", units = "units.csv" }\n'
        'geography.levels = [{ name = "town" }]\npersons.attributes.sex.values = ["f", "m"]\n'
        'units.attributes.sex.values = ["f", "m"]\n'
    )
    said = command("check", tmp_path / "release.toml")[1]
    assert mentions(note("untied_attribute", said), "sex")
    page = (release(tmp_path / "release.toml", {}, tmp_path / "out") / "report.html").read_text()
    assert "<strong>sex</strong>" in page
