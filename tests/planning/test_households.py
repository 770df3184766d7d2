"""Plans of households: against releases, as pasted, and for persons by their household."""

import copy
import json

import households
import pytest
from planning.countries import assert_predicts, planned

import tallyveil
from tallyveil.errors import ConfigError

PEOPLE = {"by": ["lives", "age"]}
SIZES = {"universe": "households", "by": ["size"]}
ALONE = {"by": ["age"], "where": {"size": "1"}}
# The households' residence type is not the first.
LIVES = {"values": ["ward", "home"]}
WITH_UNITS = {
    **households.WITH_UNITS,
    "persons__attributes__lives": LIVES,
    "units__attributes__lives": LIVES,
    "tables__homes": {"universe": "units", "by": ["use"]},
}


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f'"{key}" = {toml(inner)}' for key, inner in value.items()) + " }"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def dotted(section, path=""):
    for key, value in section.items():
        nested = isinstance(value, dict) and value
        yield from dotted(value, f'{path}"{key}".') if nested else [f'{path}"{key}" = {toml(value)}\n']


def written(folder, config, added="", inputs=None):
    """Without `inputs`, only the public files are there."""
    invented = households.invent()
    inputs = dict(inputs or {"areas": invented["areas"]})
    if "units" in config:
        inputs["units"] = households.units_of(invented["persons"])
    for name, frame in inputs.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    files = {name: f"{name}.csv" for name in ("persons", *inputs)} | config.get("input", {})
    (folder / "release.toml").write_text("".join(dotted(config | {"input": files})) + added)
    return folder / "release.toml"


def census(**changes):
    return households.census(**copy.deepcopy(changes))


def released(path, name):
    return tallyveil.release(path, path.parent / name, seed=1, replicates=0, workers=1, say=lambda message: None)


def test_predictions_are_the_standard_errors_that_a_release_states(tmp_path):
    config = census(**WITH_UNITS)
    plan = planned(written(tmp_path, config))
    release = released(written(tmp_path, config, inputs=households.invent()), "out")
    assert assert_predicts(plan, release, "households") == 5
    assert plan.present.accuracy["all-households", "town"].is_noisy


def test_areas_without_homes_have_no_households_to_err_on(tmp_path):
    path = written(tmp_path, census(**WITH_UNITS))
    units = households.units_of(households.invent()["persons"])
    units[units.lives == "ward"].to_csv(tmp_path / "units.csv", index=False)
    assert planned(path).present.accuracy["sizes", "town"].exact


@pytest.mark.parametrize("changes", [{}, WITH_UNITS], ids=["alone", "with units"])
def test_targets_for_households_are_just_met_once_pasted(tmp_path, changes):
    config = census(**changes, input={"households": "absent.csv"})
    targets = ["town all-households within 4", "region families within 6", *["town homes within 9"] * bool(changes)]
    plan = planned(written(tmp_path, config), *targets)
    assert plan.proposal.untouched == ("persons",)
    del config["budget"]
    after = planned(path := written(tmp_path, config, plan.proposal.configuration), *targets)
    assert 0.99 < max(outcome.present / outcome.target.distance for outcome in after.proposal.outcomes) <= 1
    assert after.present.accuracy["people", "town"] == plan.present.accuracy["people", "town"]
    with pytest.raises(ConfigError, match=r"size\*members_age_child"):
        planned(path, "town by_size within 5")


def test_cells_are_not_proposed_with_households(tmp_path):
    ages = {f"only_{age}": {"lines": [{"where": {"age": age}}]} for age in range(9)}
    persons = {"measure": "tables", "attributes": {"age": {"bands": list(range(10))}}}
    config = census(persons=persons, tables=ages)
    counted = {"members": {"age": "0-4"}, "bands": [0, 1]}
    config["households"] = {"id": "key", "attributes": {"young_age": counted, "children": counted}}
    assert planned(written(tmp_path, config)).other_ways == ()
    del config["households"]
    assert [way.measure for way in planned(written(tmp_path, config)).other_ways] == ["cells"]


def test_the_queries_of_persons_by_their_household_are_named_predicted_and_given_their_share(tmp_path, command):
    config, query = census(tables={"people": PEOPLE, "sizes": SIZES, "alone": ALONE}), "size_1*age_of_only_member"
    plan = planned(path := written(tmp_path, config))
    made = json.loads(command("plan", path, "--json", "--out", tmp_path / "plan.html")[1])
    assert made["persons_by_household"] == [{"table": "alone", "queries": [{"universe": "households", "query": query}]}]
    assert query in (tmp_path / "plan.html").read_text() and not [w for w in plan.waste if w.kind == "unneeded"]
    assert plan.present.accuracy[query, "town"].is_noisy
    assert planned(path, f"town {query} within 9").proposal.outcomes[0].proposed <= 9
