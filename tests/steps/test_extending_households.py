"""What an extension with households takes over, measures, refuses, and hands to the search."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from households import CENSUS, WITH_UNITS, census, errors, group, invent, linked, units_of
from messages import mentions, naming
from programmes import measured, microdata, release

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.estimate.records import attempts
from tallyveil.gate.earlier import store_records
from tallyveil.inputs.frames import as_arrow
from tallyveil.planning.plan import make_plan
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from
from tallyveil.spec.households import home_of

INPUTS = invent(60)
PERSONS = INPUTS["persons"].assign(car=lambda rows: np.where(rows.key.str[-1] < "5", "yes", "no"))
COMMON = {key: CENSUS[key] for key in ("dataset", "budget", "geography")}
UNBOUNDED = {key: value for key, value in CENSUS["households"].items() if key != "max_size"}
FIRST = census(households=UNBOUNDED, tables__by_size={"by": ["age"], "where": {"size": "2"}})
CARS = {
    "households": {"attributes": {"car": {"values": ["yes", "no"]}}},
    "tables": {"cars": {"universe": "households", "by": ["car", "size"]}},
}
OF_PERSONS = {
    key: value
    for key, value in census(tables={"people": {"by": ["age", "sex", "lives"]}}).items()
    if key != "households"
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    out = release(FIRST, INPUTS, folder / "out", seed=None, home=folder / "workspace")
    Ledger(folder / "workspace" / "ledger.sqlite").set_limit("homes", Fraction(99), "waves")
    return out


def extension(earlier, **keys):
    return COMMON | {"extends": str(earlier)} | keys


def load(config):
    return config_from(config, Path(), tables={name: as_arrow(name, rows) for name, rows in INPUTS.items()})


def prepare(earlier, out, persons=PERSONS, **keys):
    inputs = INPUTS | {"persons": persons}
    with tallyveil.open_release(extension(earlier, **keys), out, **inputs, home=earlier.parent / "workspace") as steps:
        steps.prepare()


def test_it_takes_the_households_over_and_measures_only_what_is_new(first):
    config, before = load(extension(first, **CARS)), Published.open(first).manifest.specification
    persons, households = config.specification.universes
    assert households.domain.attributes[:-1] == before.households.domain.attributes
    assert "members_age_old" in households.domain.axes and households.cells.zeros == before.households.cells.zeros
    assert {(m.names, m.depth) for m in households.held} == {
        (m.names, m.depth) for m in before.households.cells.marginals
    }
    assert [marginal.name for marginal in households.programme.measured(0)] == ["total", "size*car"]
    assert (persons.budget, persons.programme.measured(0), households.budget.amount) == (None, [], 2)
    plan = make_plan(config, Workspace.open(), (), (), 0.02)
    assert plan.present.accuracy["people", "town"].held and plan.present.accuracy["cars", "town"].is_noisy
    of_persons = load(extension(first, tables={"sexes": {"by": ["age", "sex"]}})).specification
    assert (of_persons.households.budget, of_persons.persons.budget.amount, of_persons.unmeasured) == (None, 2, [])


@pytest.mark.parametrize(
    ("households", "key"),
    [
        ({"id": "car"}, "households.id"),
        ({"id_repeats": True}, "households.id_repeats"),
        ({"outside": {"age": "old"}}, "households.outside"),
        ({"attributes": {"elderly": CENSUS["households"]["attributes"]["adults"]}}, "attributes.elderly"),
        ({"attributes": {"tenure": {"values": ["tenant", "owner"]}}}, "households: tenure"),
        ({"max_size": 2}, "`households.max_size`"),
    ],
)
def test_other_households_are_refused(households, key, first, tmp_path):
    with pytest.raises(ConfigError, match=naming("extends", key)):
        prepare(first, tmp_path / "out", households=households, tables={"sexes": {"by": ["age", "sex"]}})


def test_the_records_must_have_the_same_households(first, tmp_path):
    """Two owners' households exchange a man and a woman of one age, which changes no count."""
    adults = PERSONS.query("age == 'adult' and tenure == 'owner'").reset_index()
    pairs = adults.merge(adults, on=["town", "car"]).query("key_x != key_y and sex_x != sex_y")
    rows, regrouped = pairs.loc[pairs.index[0], ["index_x", "index_y"]].tolist(), PERSONS.copy()
    regrouped.loc[rows, "key"] = PERSONS.key[rows[::-1]].to_numpy()
    for persons in (
        regrouped,
        PERSONS.assign(tenure=PERSONS.tenure.mask(PERSONS.key == pairs.key_x.iloc[0], "tenant")),
    ):
        with pytest.raises(tallyveil.InputRefused) as refused:
            prepare(first, tmp_path / "out", persons, **CARS)
        assert refused.value.exit_status == 3 and mentions(refused.value.reasons(), "extends", first)
    prepare(first, tmp_path / "out", PERSONS.assign(key="renamed " + PERSONS.key)[::-1], **CARS)


def test_the_search_gets_the_earlier_households_with_their_members(first, tmp_path):
    with measured(extension(first, **CARS), INPUTS | {"persons": PERSONS}, tmp_path) as run:
        earlier = run.candidate().estimation.earlier
        store_records(Published.open(first), earlier)
        leaves, linkage = range(earlier.tree.size(2)), earlier.specification.linkage
        persons, households = (earlier.solution.read_records(u, leaves) for u in earlier.specification.universes)
    home = home_of(persons, households)
    assert ((home >= 0) == linkage.inside(persons.values)).all()
    assert sorted(np.bincount(home[home >= 0])) == sorted(microdata(first).key.value_counts())
    for name, values in linkage.derived(persons.values[home >= 0], home[home >= 0], len(households.area)).items():
        assert (values == households.values[:, linkage.households.position(name)]).all()


def test_households_are_added_to_persons_but_not_to_units(tmp_path):
    added = {
        "households": CENSUS["households"],
        "tables": {name: CENSUS["tables"][name] for name in ("sizes", "families")},
    }
    exact = OF_PERSONS | {"budget": {"rho": 1_000}}  # noise could leave a town with only children
    earlier = release(exact, INPUTS, tmp_path / "persons", seed=None, home=tmp_path / "workspace")
    Ledger(tmp_path / "workspace" / "ledger.sqlite").set_limit("homes", Fraction(1_002), "households")
    prepare(earlier, tmp_path / "out", **added)
    persons, households = load(extension(earlier, **added)).specification.universes
    assert (persons.budget, households.held) == (None, ())
    assert [query.name for query, _ in households.budget.spending(2, 1)] == ["total", "size*elderly"]
    with_units = release(OF_PERSONS | WITH_UNITS, INPUTS | {"units": units_of(PERSONS)}, tmp_path / "units")
    with pytest.raises(ConfigError, match=naming("extends", with_units, "units", "households")):
        load(extension(with_units, **added))


def test_rules_that_the_earlier_counts_cannot_keep_are_refused_and_others_are_kept(home, tmp_path, monkeypatch):
    """Under heavy noise some towns were left with only children."""
    inputs, tables = invent(60, towns=[12, 1, 12], seed=1), {"sizes": CENSUS["tables"]["sizes"]}
    added = {"households": CENSUS["households"], "tables": tables}
    noisy = release(OF_PERSONS | {"budget": {"rho": 0.02}}, inputs, tmp_path / "noisy", home=tmp_path / "home")
    with pytest.raises(ConfigError, match=naming("extends", "`households.structural_zeros`", "adults", 0)):
        release(extension(noisy, **added), inputs, tmp_path / "out")
    assert not list(home.rglob("measurements/*"))
    exact = release(OF_PERSONS | {"budget": {"rho": 1e6}}, inputs, tmp_path / "exact", home=tmp_path / "home")
    monkeypatch.setattr(attempts, "settle_rules", lambda search, rng: False)  # so it starts again from those found
    out = release(extension(exact, **added, budget={"rho": 1e6}), inputs, tmp_path / "out")
    linked(OF_PERSONS | added, out)
    found = errors(added, out, inputs["persons"], group(inputs["persons"]))
    assert max(np.abs(error).max() for error in found.values()) <= 2


def test_residence_types_that_no_release_measured_in_the_towns_are_fitted_or_refused(tmp_path):
    config = (
        OF_PERSONS | WITH_UNITS | {"budget": {"rho": 1e6}, "tables": {"people": {"by": ["lives"], "down_to": "nation"}}}
    )
    config["persons"] = config["persons"] | {"measure": "tables"}
    persons = PERSONS.assign(lives=PERSONS.lives.mask((PERSONS.age == "old") & PERSONS.key.duplicated(), "ward"))
    units = pd.concat([units_of(PERSONS), INPUTS["areas"].assign(lives="ward", use="occupied")])
    inputs, exact = INPUTS | {"persons": persons, "units": units}, {"budget": {"rho": 1e6}}
    earlier = release(config, inputs, tmp_path / "first")
    with pytest.raises(ConfigError, match=naming("people", "`persons.budget.queries_at.town`")):
        release(
            extension(earlier, tables={"people": {"by": ["lives"]}, "sexes": {"by": ["sex"]}}), inputs, tmp_path / "out"
        )
    added = {"tables": {"sexes": {"by": ["lives", "sex"]}}}
    out = release(extension(earlier, **added, **exact), inputs, tmp_path / "out")
    assert not errors(added, out, persons, None)["sexes", "town"].any()
