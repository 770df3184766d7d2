"""Where only margins are measured, a tie-break chooses among equally good fits and moves no margin."""

import json

import numpy as np
import pandas as pd
import pytest

import tallyveil
from tallyveil.engines import cube
from tallyveil.errors import ConfigError, GateFailed
from tallyveil.estimate import ties
from tallyveil.estimate.prior import model as leaves
from tallyveil.spec.schema import SpecificationDocument
from tallyveil.spec.specification import resolve

METHODS = [("bayes", "auto"), ("bureau", "auto"), ("bureau", "pyomo")]
# The young all study and the old all work, and each lives in a town and a kind of home of their own.
PEOPLE = pd.DataFrame(
    [
        ("a", "flat", "young", "study", 900_000),
        ("b", "house", "old", "work", 300_000),
        ("c", "house", "old", "work", 7),
    ],
    columns=["town", "home", "age", "job", "count"],
)
VALUES = {"home": ["flat", "house"], "age": ["young", "old", "100+"], "job": ["study", "work", "not stated"]}


def release(folder, queries, people=PEOPLE, **method):
    """The noise of a measurement has a standard deviation of at most 3."""
    config = {
        "dataset": "ties",
        "budget": {"rho": 1},
        "geography": {"levels": [{"name": "town"}]},
        "persons": {
            "attributes": {name: {"values": values} for name, values in VALUES.items()},
            "budget": {"queries": dict.fromkeys(queries, f"1/{len(queries)}")},
        },
        "units": {"attributes": {"home": {"values": VALUES["home"]}}},
        "residence": {"attribute": "home"},
    }
    units = people[["town", "home"]].assign(count=20_000)
    return tallyveil.release(config, folder / "out", persons=people, units=units, seed=1, **method)


def largest_error(folder, names):
    errors = []
    for name in names:
        table = tallyveil.read_tables(folder, level="town", labels=True)[f"persons_by_{name}"].set_index("geoid")
        true = PEOPLE.pivot_table("count", "town", name).reindex(columns=VALUES[name]).fillna(0)
        errors.append((table[VALUES[name]] - true).abs().max(axis=None))
    return max(errors)


@pytest.mark.parametrize(("estimator", "solver"), METHODS)
def test_measured_margins_stay_within_their_noise(estimator, solver, tmp_path):
    folder = release(tmp_path, ["total", "age", "job"], estimator=estimator, solver=solver)
    assert largest_error(folder, ["age", "job"]) < 15
    assert not json.loads((folder / "solving.json").read_text())["refitted"]


def test_the_gate_stops_a_parent_whose_ties_ignore_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(ties, "first_tied_depth", lambda universe: None)
    with pytest.raises(GateFailed, match=r"\(near_measurements\)"):
        release(tmp_path, ["total", "age", "job"])


# Each level has a crossing of its own, and most combinations are empty in each ward, so few tables fit all of them.
CROSSINGS = {"nation": ["x*y"], "county": ["y*z", "x"], "town": ["x*z"], "ward": ["x*y", "z"]}
WARDS = pd.DataFrame({"county": list("aaaabbbb"), "town": list("ccddeeff"), "ward": list("ghijklmn")})


def crossed(crossings=CROSSINGS, **persons):
    """A configuration whose noise has a standard deviation of at most 2, and its inputs."""
    random = np.random.default_rng(3)
    cells = pd.MultiIndex.from_product([list("pq"), list("pqrs"), list("pqr")], names=list("xyz")).to_frame(index=False)
    counts = random.multinomial(30_000, random.dirichlet(np.full(len(cells), 0.06), len(WARDS)))
    people = WARDS.merge(cells, how="cross").assign(count=counts.ravel())
    queries = {level: dict.fromkeys(names, f"1/{len(names)}") for level, names in crossings.items()}
    attributes = {name: {"values": sorted(set(cells[name]))} for name in cells}
    config = {
        "dataset": "crossed",
        "budget": {"rho": 2},
        "geography": {"levels": [{"name": name} for name in WARDS]},
        "persons": {"attributes": attributes, "budget": {"queries_at": queries}, **persons},
        "tables": {"xy": {"by": ["x", "y"]}},
    }
    return config, {"persons": people, "areas": WARDS}


@pytest.mark.parametrize(
    ("estimator", "crossings", "persons"),
    [
        ("bayes", CROSSINGS, {}),
        ("bureau", CROSSINGS | {"nation": ["detailed"]}, {"invariant_total": "town"}),
    ],
)
def test_a_margin_stays_within_its_noise_where_higher_levels_measure_others(estimator, crossings, persons, tmp_path):
    config, inputs = crossed(crossings, **persons)
    folder = tallyveil.release(config, tmp_path / "out", **inputs, seed=1, estimator=estimator)
    published = tallyveil.read_tables(folder, level="ward")["xy"].set_index("geoid").iloc[:, 2:]
    true = inputs["persons"].pivot_table("count", "ward", ["x", "y"], aggfunc="sum")
    assert np.abs(published.to_numpy() - true.to_numpy()).max() <= 8


def test_the_gate_stops_initial_tables_that_ignore_the_higher_levels(tmp_path, monkeypatch):
    config, inputs = crossed()
    monkeypatch.setattr(ties, "fit_jointly", lambda levels: None)
    with pytest.raises(GateFailed, match=r"\(near_measurements\)"):
        tallyveil.release(config, tmp_path / "out", **inputs, seed=1)


def test_a_cube_too_large_for_its_joint_fit_is_refused_unless_it_is_charged(tmp_path, monkeypatch):
    config, inputs = crossed()
    with tallyveil.open_release(config, tmp_path / "out", **inputs) as steps:
        steps.prepare()
        steps.measure()
    monkeypatch.setattr(ties, "MOST_JOINT_COUNTS", 100)
    with pytest.raises(ConfigError) as refusal:
        tallyveil.release(config, tmp_path / "new", **inputs, home=tmp_path / "other")
    assert refusal.value.findings == ("unsettled_ties",)
    assert tallyveil.release(config, tmp_path / "out", **inputs).exists()


@pytest.mark.parametrize(
    ("changes", "always", "with_only_children"),
    [
        ({}, True, True),
        ({"ward": ["x"]}, True, True),
        ({"ward": ["detailed"]}, False, True),
        ({level: ["detailed"] for level in ("nation", "county", "town")}, False, False),
        ({level: ["x*y", "y*z"] for level in CROSSINGS}, False, False),
        ({"nation": ["detailed"], "county": ["x*z"], "town": ["x", "z"], "ward": ["total"]}, False, False),
    ],
)
def test_only_a_level_that_can_be_misled_needs_a_joint_fit(changes, always, with_only_children):
    config = {key: value for key, value in crossed(CROSSINGS | changes)[0].items() if key != "dataset"}
    specification = resolve(SpecificationDocument.model_validate(config))
    assert ties.can_mislead(specification.persons, only_children=False) == always
    assert ties.can_mislead(specification.persons) == with_only_children


def test_a_family_that_its_prior_leads_astray_is_fitted_to_its_measurements(tmp_path, monkeypatch):
    def astray(model, problem, siblings):
        nobody = np.zeros(siblings.units.shape)
        return leaves._retargeted(problem, nobody, nobody), model._posteriors(siblings)[1]

    monkeypatch.setattr(leaves.LeafModel, "with_posterior", astray)
    folder = release(tmp_path, ["total", "detailed"])
    assert largest_error(folder, VALUES) < 15
    assert json.loads((folder / "solving.json").read_text())["refitted"] == 1
    assert "fitted again" in (folder / "report.html").read_text()
    monkeypatch.setattr(cube, "strayed", lambda *given: [])
    with pytest.raises(GateFailed, match=r"\(near_measurements\)"):
        release(tmp_path / "again", ["total", "detailed"])


@pytest.mark.parametrize("queries", [["total", "detailed"], ["total", "age", "job"]])
def test_pooling_does_not_shrink_large_counts(queries, tmp_path, monkeypatch):
    people = PEOPLE.assign(count=[1_500_000_000, 400_000_000, 7])
    monkeypatch.setattr(
        "tallyveil.steps.reconcile.write_counts", lambda *given: 1 / 0
    )  # two billion records take minutes
    with pytest.raises(ZeroDivisionError):
        release(tmp_path, queries, people)
    (path,) = tmp_path.rglob("estimates/persons_by_age/level-00-*")
    _, _, total, _, young, _, old, _, oldest, _ = pd.read_parquet(path).iloc[0]
    assert [total, young, old, oldest] == pytest.approx([1_900_000_007, 1.5e9, 400_000_007, 0], abs=15)
