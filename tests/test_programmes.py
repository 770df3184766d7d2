"""A programme's release, from its records to its files."""

import json

import numpy as np
import pandas as pd
import pytest
from messages import mentions, naming
from programmes import PROGRAMME, count, errors, invent, microdata, programme, release

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.estimate.records import rounds, tuning
from tallyveil.geography import tree
from tallyveil.published.opening import Published
from tallyveil.spec.config import config_from

INPUTS = invent()
LAPLACE = {"mechanism": "discrete_laplace", "epsilon": 1e6}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programme")
    return release(PROGRAMME, INPUTS, folder / "out", replicates=5, home=folder / "workspace")


def test_tables_are_the_microdatas_down_to_their_own_levels(made):
    records, differences = microdata(made), errors(PROGRAMME, made, microdata(made))
    assert not any(difference.any() for difference in differences.values())
    assert [level for name, level in differences if name in ("ages", "work_born")] == ["nation", "region", "nation"]
    assert records.region.value_counts().to_dict() == INPUTS["persons"].region.value_counts().to_dict()
    assert set(records[records.age == "0-9"].work) == {"none"}
    assert "<strong>The microdata" in (made / "report.html").read_text()
    assert Published.open(made).manifest.format_version == 3


def test_it_verifies_and_is_reconciled_again_to_the_same_files(made, command, tmp_path):
    assert command("verify", made, "--workers", 1)[0] == 0
    assert command("reconcile", made, "--replicates", 5, "--out", tmp_path / "again", "--workers", 1)[0] == 0
    assert Published.open(tmp_path / "again").manifest.files == Published.open(made).manifest.files


def test_a_district_gets_the_tables_of_the_leaves_with_their_intervals(made, command, tmp_path):
    assert command("query", made, "t0-000", "t0-001", "t0-002", "--out", tmp_path / "r0.csv")[0] == 0
    rows = pd.read_csv(tmp_path / "r0.csv")
    assert list(rows.table.unique()) == ["stage_work", "born_stage"]
    ends = tallyveil.read_tables(made, "born_stage", level="region", intervals=True)["born_stage"].iloc[0, 2:]
    assert rows[rows.table == "born_stage"][["low", "high"]].to_numpy().ravel().tolist() == ends.tolist()
    status, said = command("query", made, "t0-000", "--table", "ages")
    assert status == 2 and mentions(said, "ages", "region")


@pytest.mark.parametrize("budget", [{"rho": 1e9}, LAPLACE], ids=["gaussian", "laplace"])
@pytest.mark.parametrize("estimator", ["bayes", "bureau"])
def test_a_huge_budget_returns_a_cycle_of_tables_almost_exactly(budget, estimator, tmp_path):
    config = programme(budget=budget)
    found = errors(config, release(config, INPUTS, tmp_path / "out", estimator=estimator), INPUTS["persons"])
    cells = np.concatenate([error.ravel() for error in found.values()])
    assert np.abs(cells).max() <= 1 and np.abs(cells).mean() < 0.05


def test_estimates_are_unbiased_with_true_errors_and_intervals_cover(tmp_path):
    inputs = invent(3_000, towns=[5] * 20)
    out = release(PROGRAMME, inputs, tmp_path / "out", replicates=8)
    for level, tables in {"region": ["ages", "stage_work", "born_stage"], "town": ["stage_work", "born_stage"]}.items():
        scores, covered = [], []
        for name in tables:
            estimates, ends = (
                pd.read_parquet(out / kind / name).query(f"level == {level!r}") for kind in ("estimates", "intervals")
            )
            true = count(inputs["persons"], PROGRAMME["tables"][name]["by"], level, estimates.geoid)
            ends = ends.set_index("geoid").loc[estimates.geoid].iloc[:, 3:].to_numpy()
            scores += [*((estimates.iloc[:, 4::2].to_numpy() - true) / estimates.iloc[:, 5::2].to_numpy()).ravel()]
            covered += [*((ends[:, ::2] <= true) & (true <= ends[:, 1::2]))[true > 0]]
        assert abs(np.mean(scores)) < 0.1 and np.std(scores) == pytest.approx(1, abs=0.12)
        assert np.mean(covered) >= 0.87


def test_batches_fit_as_well_as_one_search_and_resume_to_the_same_records(tmp_path, monkeypatch):
    inputs = invent(4_000, towns=[4] * 8)
    monkeypatch.setattr(tree, "FEWEST_AREAS", 4)
    whole = release(PROGRAMME, inputs, tmp_path / "whole")
    monkeypatch.setattr(tuning, "BATCH_RECORDS", 1_000)
    apart, take, turns = release(PROGRAMME, inputs, tmp_path / "apart"), rounds._take, []
    error = [
        np.mean([np.abs(e).mean() for e in errors(PROGRAMME, out, inputs["persons"]).values()])
        for out in (whole, apart)
    ]
    assert error[1] < 1.1 * error[0] and not microdata(whole).equals(microdata(apart))

    def fail_twice(turn):
        turns.append((turn.round, turn.number))
        if turns[-1] in ((2, 1), (5, 2)) and turns.count(turns[-1]) == 1:
            raise KeyboardInterrupt
        take(turn)

    monkeypatch.setattr(rounds, "_take", fail_twice)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            release(PROGRAMME, inputs, tmp_path / "resumed")
    assert microdata(release(PROGRAMME, inputs, tmp_path / "resumed")).equals(microdata(apart))
    assert len(turns) == len(set(turns)) + 2


@pytest.mark.parametrize("order", [1, -1])
def test_a_rare_sort_that_zeros_tie_together_is_kept(order, tmp_path):
    ages = [str(age) for age in range(80)]
    attributes = [("age", {"values": ages}), ("lived", {"values": ["here", "away", "unborn"]})]
    zeros = [{"age": "0", "lived": ["here", "away"]}, {"age": ages[1:], "lived": "unborn"}]
    records = INPUTS["persons"][["town"]].assign(age=np.resize(ages, 600))
    records["lived"] = np.where(records.age == "0", "unborn", "here")
    config = programme(
        budget={"rho": 1e4},
        persons={"measure": "tables", "attributes": dict(attributes[::order]), "structural_zeros": zeros},
        tables={name: {"by": [name], "down_to": "region"} for name, _ in attributes},
    )
    assert (microdata(release(config, INPUTS | {"persons": records}, tmp_path / "out")).lived == "unborn").sum() == 8


def test_forty_attributes_in_a_hundred_and_sixty_tables(tmp_path):
    names, random = [f"q{n}" for n in range(40)], np.random.default_rng(0)
    tables = {f"t{n}": {"by": [names[n % 40], names[(n + 1 + n // 40) % 40]], "down_to": "region"} for n in range(160)}
    persons = {"attributes": {name: {"values": ["a", "b", "c"]} for name in names}}
    records = INPUTS["persons"][["town"]].assign(**{name: random.choice(list("aabc"), 600) for name in names})
    out = release(
        programme(persons=persons, tables=tables), INPUTS | {"persons": records}, tmp_path / "out", estimator="bureau"
    )
    assert list(microdata(out)) == ["region", "town", *names]
    assert json.loads((out / "manifest.json").read_bytes())["specification"]["persons"]["measure"] == "tables"


REFUSED = {
    "no such level": ({"tables__ages__down_to": "county"}, ["tables.ages.down_to", '"county"']),
    "a table that nothing measures": (
        {"persons__budget": {"queries": {"total": 0.5, "sex*age": 0.5}}},
        ["persons.budget", "stage_work"],
    ),
    "a band that splits another": ({"persons__recodes__stage__bands": [0, 18]}, ["persons.recodes.stage", "age", 18]),
    "zeros that leave nobody": (
        {"persons__structural_zeros": [{"sex": "f"}, {"sex": "m"}]},
        ["persons.structural_zeros"],
    ),
    "too many attributes": (
        {
            "persons__attributes": {f"q{n}": {"values": ["a"]} for n in range(61)},
            "persons__recodes": {},
            "persons__structural_zeros": [],
            "tables": {},
        },
        [61, 60],
    ),
}


@pytest.mark.parametrize(("changes", "named"), REFUSED.values(), ids=REFUSED)
def test_a_programme_that_cannot_be_released_is_refused(changes, named, tmp_path):
    with pytest.raises(ConfigError, match=naming(*named)):
        config_from(programme(**changes), tmp_path, tables=INPUTS)
