"""A release that extends another keeps its every count, and is charged for what is new."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from messages import mentions, naming
from programmes import PROGRAMME, errors, invent, microdata, programme, release

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.privacy.accounting import epsilon_of_rho
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published

INPUTS = invent()
ATTRIBUTES = PROGRAMME["persons"]["attributes"]
FIRST = programme(
    persons__attributes={name: ATTRIBUTES[name] for name in ("sex", "work", "age")},
    tables={name: PROGRAMME["tables"][name] for name in ("ages", "stage_work")},
)
# It adds an attribute, crosses two old ones anew, and takes an old table further down.
ADDED = {"born_stage": {"by": ["born", "stage"]}, "sex_work": {"by": ["sex", "work"]}, "ages": {"by": ["sex", "age"]}}


def extension(earlier, rho=1000, **changes):
    persons = {"attributes": {"born": ATTRIBUTES["born"]}}
    return programme(**{"extends": str(earlier), "persons": persons, "tables": ADDED, "budget": {"rho": rho}} | changes)


def assert_keeps(earlier, later):
    now = tallyveil.read_tables(later)
    for name, table in tallyveil.read_tables(earlier).items():
        assert len(table.merge(now[name])) == len(table)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return release(FIRST | {"budget": {"rho": 1000}}, INPUTS, folder / "out", home=folder / "workspace")


@pytest.mark.parametrize("measure", ["cells", "tables"])
def test_it_keeps_every_count_and_is_charged_for_new_queries_alone(measure, home, command, tmp_path):
    earlier = release(FIRST | {"persons": FIRST["persons"] | {"measure": measure}}, INPUTS, tmp_path / "1", seed=None)
    ledger = Ledger(home / "ledger.sqlite")
    ledger.set_limit("isles", Fraction(3, 2), "detail")
    later = release(extension(earlier, rho=0.5), INPUTS, tmp_path / "2", seed=None)
    assert_keeps(earlier, later)
    assert [charge.rho for charge in ledger.account("isles").charges] == [1, Fraction(1, 2)]
    measured = pd.read_parquet(later / "measurements")
    assert set(measured["query"]) == {"stage*born", *(["sex*work", "sex*age"] if measure == "tables" else [])}
    assert "<strong>rho 1.5</strong>" in (later / "report.html").read_text()
    facts = json.loads((later / "report.json").read_text())
    assert facts["protection"]["release"]["rho"] == facts["protection"]["in_all"]["rho"] == 1.5
    before = json.loads((earlier / "report.json").read_text())
    now, then = ({t["table"]: t["errors"]["nation"] for t in each["accuracy"]["tables"]} for each in (facts, before))
    assert all(now[name] == then[name] for name in FIRST["tables"]) and now["born_stage"]["kind"] == "noisy"
    manifest, epsilon = Published.open(later).manifest, epsilon_of_rho(Fraction(3, 2), Fraction(1, 10**10))
    assert (manifest.rho_exact, manifest.epsilon) == ("3/2", epsilon) and facts["epsilon"] == epsilon
    assert command("verify", later, "--workers", 1)[0] == command("export", later, "--format", "csv")[0] == 0
    assert f"rho 1.5, epsilon {epsilon:.6g}" in (tmp_path / "2-csv" / "README.txt").read_text()


def test_new_crossings_of_old_attributes_are_fitted_and_a_chain_stands_alone(first, command, tmp_path):
    earlier = shutil.copytree(first, tmp_path / "1")
    second = release(extension(earlier), INPUTS, tmp_path / "2")
    assert all(np.abs(error).mean() < 0.25 for error in errors({"tables": ADDED}, second, INPUTS["persons"]).values())
    tables = {"sex_born": {"by": ["sex", "born"], "down_to": "region"}}
    third = release(extension(second, rho=0.1, tables=tables, persons={}), INPUTS, tmp_path / "3", replicates=5)
    assert_keeps(first, third)
    assert_keeps(second, third)
    widths = {
        name: (t.iloc[:, 3::2].to_numpy() - t.iloc[:, 2::2].to_numpy()).mean()
        for name, t in tallyveil.read_tables(third, intervals=True).items()
    }
    assert widths["sex_born"] > 3 > widths["stage_work"]
    for folder in (earlier, second):
        shutil.rmtree(folder)
    assert command("verify", third, "--workers", 1)[0] == 0
    assert command("reconcile", third, "--out", tmp_path / "again", "--replicates", 0, "--workers", 1)[0] == 0
    assert microdata(tmp_path / "again").equals(microdata(third))


MOVED = INPUTS | {"persons": INPUTS["persons"].iloc[1:]}
MORE_AREAS = INPUTS | {"areas": pd.concat([INPUTS["areas"], pd.DataFrame({"region": ["r0"], "town": ["new"]})])}
REFUSED = {
    "another data set": ({"dataset": "other"}, INPUTS, ["`dataset`", '"isles"']),
    "other people": ({}, MOVED, ["invariants"]),
    "other areas": ({}, MORE_AREAS, ["other areas"]),
    "a changed attribute": (
        {"persons": {"attributes": ATTRIBUTES | {"sex": {"values": ["m", "f"]}}}},
        INPUTS,
        ["persons: sex"],
    ),
    "a changed table": ({"tables": ADDED | {"ages": {"by": ["age"]}}}, INPUTS, ["tables.ages"]),
    "nothing new": (
        {"tables": {"sexes": {"by": ["sex"], "down_to": "region"}}},
        INPUTS,
        ["extends", "nothing", "measure"],
    ),
    "a zero against its records": (
        {"persons": {"attributes": ATTRIBUTES, "structural_zeros": [{"age": "65+", "born": ["here", "near", "far"]}]}},
        INPUTS,
        ["age 65+", "zeros"],
    ),
}


@pytest.mark.parametrize(("changes", "inputs", "named"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_keep_the_earlier_counts_is_refused_before_measuring(changes, inputs, named, first, home, tmp_path):
    with pytest.raises(ConfigError, match=naming(*named)):
        release(extension(first, **changes), inputs, tmp_path / "out")
    assert not list(home.rglob("measurements/*"))


@pytest.mark.parametrize(("crossed", "above"), [(3, True), (4, False), (5, False)])
def test_a_crossing_whose_every_margin_is_held_is_refused_where_the_search_has_no_move(crossed, above, home, tmp_path):
    axes, random = list("abcde"[:crossed]), np.random.default_rng(0)
    inputs = INPUTS | {"persons": INPUTS["persons"].assign(**{name: random.choice(["x", "y"], 600) for name in axes})}
    margins = {f"not_{name}": {"by": [other for other in axes if other != name]} for name in axes}
    persons = {"measure": "tables", "attributes": {name: {"values": ["x", "y"]} for name in axes}}
    tables = margins | ({"all": {"by": axes, "down_to": "region"}} if above else {})
    earlier = release(programme(persons=persons, tables=tables), inputs, tmp_path / "1", home=tmp_path / "home")
    with pytest.raises(ConfigError, match=naming(", ".join(axes), "town" if above else "nation")):
        release(extension(earlier, persons={}, tables={"all": {"by": axes}}), inputs, tmp_path / "2")
    assert not list(home.rglob("measurements/*"))


def test_a_seeded_or_an_edited_release_is_not_extended(first, tmp_path):
    with pytest.raises(ConfigError, match=naming("NOT PRIVATE", "--seed")):
        release(extension(first), INPUTS, tmp_path / "out", seed=None)
    edited = Published.open(shutil.copytree(first, tmp_path / "edited")).path
    microdata(first).iloc[1:].to_parquet(edited / "microdata/persons/part-00000.parquet")
    with pytest.raises(ConfigError, match=naming("microdata/persons/part-00000.parquet")):
        release(extension(edited), INPUTS, tmp_path / "out")


def test_it_needs_the_earlier_charge_itself_in_the_ledger(home, tmp_path):
    (tmp_path / "far").mkdir()
    earlier = release(FIRST, INPUTS, tmp_path / "far" / "1", seed=None, home=tmp_path / "elsewhere")
    with tallyveil.open_release(FIRST, tmp_path / "twin", **INPUTS) as steps:  # the same key, and other noise
        steps.prepare()
        steps.measure()
    Ledger(home / "ledger.sqlite").set_limit("isles", Fraction(9), "detail")
    with pytest.raises(tallyveil.BudgetRefused, match=naming(home / "ledger.sqlite", earlier, "TALLYVEIL_HOME")):
        release(extension(earlier, rho=0.5), INPUTS, tmp_path / "2", seed=None)
    assert Ledger(home / "ledger.sqlite").account("isles").spent == 1


def test_changed_records_are_refused_and_a_pure_chain_adds_its_epsilons(home, tmp_path):
    pure = {"mechanism": "discrete_laplace", "epsilon": 1}
    earlier, people = release(FIRST | {"budget": pure}, INPUTS, tmp_path / "1", seed=None), INPUTS["persons"]
    Ledger(home / "ledger.sqlite").set_limit("isles", Fraction(9), "detail")
    changed = people.assign(sex=people.sex.where(people.index > 0, people.sex.map({"f": "m", "m": "f"})))
    for keys in ({}, {"revision": 2}):
        with pytest.raises(tallyveil.InputRefused) as refused:
            release(extension(earlier, **keys), INPUTS | {"persons": changed}, tmp_path / "2", seed=None)
        assert refused.value.exit_status == 3 and mentions(refused.value.reasons(), "extends", earlier)
    later = release(extension(earlier, budget=pure), INPUTS | {"persons": people[::-1]}, tmp_path / "2", seed=None)
    manifest = Published.open(later).manifest
    assert (manifest.rho, manifest.epsilon, manifest.delta) == (1, 2, 0)
