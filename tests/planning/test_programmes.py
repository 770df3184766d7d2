"""Plans of table programmes: against releases, against dense least squares, and as pasted."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from messages import naming
from planning.countries import assert_predicts, country, own_spine, pasted, planned

import tallyveil
from tallyveil.engines.forecasts import forecasts, outline_of
from tallyveil.errors import ConfigError
from tallyveil.planning.shares import ShareSearch
from tallyveil.privacy.accounting import TWO_RECORDS
from tallyveil.spec.config import load_config

LAPLACE = 'epsilon = 3\nmechanism = "discrete_laplace"'
# A cycle, with each table down to a level of its own.
TABLES = """
[tables]
ages = { by = ["age", "origin"] }
origins = { by = ["origin", "race"], down_to = "county" }
races = { by = ["home", "age", "race"], down_to = "state" }
"""
SUMMED = 'levels = { nation = 0.2, state = 0.4, county = 0, block = 0.4 }\nqueries_at.state = { "home*age*race" = 1 }'
TOWNS = """
dataset = "towns"
input = {{ persons = "persons.csv", areas = "areas.csv" }}
geography.levels = [{{ name = "region" }}, {{ name = "town" }}]
{top}
[budget]
rho = 1
[persons]
{persons}
[persons.attributes]
{attributes}
[tables]
{tables}
"""
AGE_AND_SEX = 'sex = { values = ["F", "M"] }\nage = { bands = [0, 5, 15, 30, 50, 65] }\n'
BANDS = 'young = { lines = [{ by = ["sex"], where = { age = "0-14" } }, { where = { age = "65+" } }] }\n'
BY_TABLES = 'measure = "tables"'


def programme(folder, tables=TABLES, **settings):
    config = country(3, 3, **settings).write(folder)
    unsplit = config.read_text().replace('split_by = ["place"]', "")
    config.write_text(unsplit.replace("[persons]", f"[persons]\n{BY_TABLES}") + tables)
    return config


def towns(
    folder,
    tables,
    attributes=AGE_AND_SEX,
    persons=BY_TABLES,
    top="area_kinds = []",
    sizes=(1, 2, 5),
    name="release.toml",
):
    """Each region has one of `sizes` towns, and every other town is coastal."""
    areas = [(f"r{region}", f"t{region}-{town}") for region, size in enumerate(sizes) for town in range(size)]
    listed = pd.DataFrame(areas, columns=["region", "town"])
    listed.assign(coast=np.where(listed.index % 2, "yes", "no")).to_csv(folder / "areas.csv", index=False)
    people = listed.merge(pd.DataFrame({"sex": list("FMMF"), "age": [3, 20, 40, 70]}), how="cross")
    people.to_csv(folder / "persons.csv", index=False)
    (folder / name).write_text(TOWNS.format(top=top, persons=persons, attributes=attributes, tables=tables))
    return folder / name


@pytest.mark.parametrize(
    "settings",
    [{"budget": LAPLACE, "invariant": "county"}, {"invariant": None, "queries": SUMMED}],
    ids=["pure, with invariants", "a level with no share"],
)
def test_predictions_are_the_standard_errors_that_a_release_states(tmp_path, settings):
    tables = TABLES.replace('"county"', '"nation"') if "queries" in settings else TABLES
    config = programme(tmp_path, tables, has_units=False, has_areas=True, **settings)
    plan = planned(config)
    assert assert_predicts(plan, tallyveil.release(config, tmp_path / "out", seed=1, replicates=0)) >= 7
    assert ("races", "county") not in plan.present.accuracy


@pytest.mark.parametrize("split_by", [[], ["coast"]])
def test_levels_and_kinds_match_dense_least_squares(tmp_path, split_by):
    tables = BANDS + 'ages = { by = ["sex", "age"], down_to = "region" }'
    plan = planned(towns(tmp_path, tables, top=f"area_kinds = ['coast']\nsplit_by = {split_by}"))
    persons, areas = plan.specification.persons, pd.read_csv(tmp_path / "areas.csv").assign(nation="all")
    members = {name: pd.get_dummies(areas[name]).to_numpy(float).T for name in ("nation", "region", "town", "coast")}
    pieces = pd.get_dummies(areas[["region", *split_by]].sum(axis=1)).to_numpy(float).T
    precision = np.zeros((8 * 12, 8 * 12))
    for depth, level in enumerate(plan.specification.hierarchy.names):
        for query, amount in persons.budget.spending(depth, 1):
            answer, size = persons.domain.marginal(query.axes)
            rows = np.kron(pieces if level == "region" else members[level], np.eye(size)[answer].T)
            precision += float(amount) * rows.T @ rows
    covariance = np.linalg.pinv(precision, 1e-10)
    young = np.array([[1, 1, 0, 0, 0, 0] + [0] * 6, [0] * 6 + [1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1] * 2])
    cases = [("young", level, young) for level in members] + [("ages", "region", np.vstack([np.ones(12), np.eye(12)]))]
    for name, level, lines in cases:
        counts = np.kron(members[level], lines)
        expected = math.sqrt(np.diag(counts @ covariance @ counts.T).mean())
        assert plan.present.accuracy[name, level].standard_error == pytest.approx(expected, rel=1e-6), (name, level)


def test_the_even_tree_is_exact_where_families_are_even_and_any_sensitivity_scales_the_errors(tmp_path):
    config = load_config(towns(tmp_path, BANDS, persons=f'{BY_TABLES}\ninvariant_total = "nation"', sizes=(4, 4, 4)))
    specification, spine = config.specification, own_spine(config)
    persons, levels, tables = specification.persons, specification.hierarchy.names, specification.tables
    doubled = replace(specification, persons=replace(persons, kind=replace(persons.kind, sensitivity=TWO_RECORDS)))
    (forecast,) = forecasts(doubled, outline_of(doubled, spine), tables, levels)
    even = ShareSearch(specification, persons, spine, [(tables[0], level) for level in levels], 0.02).errors(
        persons.budget
    )
    assert [accuracy.standard_error for accuracy in forecast.accuracy.values()] == pytest.approx(2 * even)


@pytest.mark.parametrize("budget", ["rho = 1", LAPLACE])
def test_targets_are_just_met_for_less_than_in_the_present_shares(tmp_path, budget):
    config = programme(tmp_path, budget=budget, has_units=False, has_areas=True)
    targets = ["block ages within 9", "state races_0002 within 4, 90%", "place totals within 20"]
    plan = planned(config, *targets)
    assert plan.proposed.guarantee.rho < 0.6 * plan.proposal.with_present_shares.rho
    outcomes = planned(pasted(config, plan.proposal.configuration), *targets).proposal.outcomes
    assert 0.99 < max(outcome.present / outcome.target.distance for outcome in outcomes) <= 1
    with pytest.raises(ConfigError, match=naming("races", "state")):
        planned(config, "county races within 5")


def test_an_extension_predicts_only_what_it_adds(tmp_path, command):
    ages, sizes = 'ages = {{ by = ["age"], down_to = "{}" }}\n', (1, 9, 30)
    first = towns(tmp_path, 'sexes = { by = ["sex"] }\n' + ages.format("region"), sizes=sizes)
    tallyveil.release(first, tmp_path / "first", seed=1, replicates=0)
    top = 'extends = "first"\narea_kinds = []'
    config = towns(tmp_path, BANDS + ages.format("town"), top=top, sizes=sizes, name="second.toml")
    plan = planned(config)
    new = {subject for subject, accuracy in plan.present.accuracy.items() if not accuracy.held}
    assert new == {("ages", "town"), ("young", "nation"), ("young", "region"), ("young", "town")}
    assert assert_predicts(plan, tallyveil.release(config, tmp_path / "second", seed=1, replicates=0)) == 4
    status, said = command("plan", config, "--out", tmp_path / "plan.html")
    assert (status, "earlier  earlier  earlier" in said) == (0, True)
    with pytest.raises(ConfigError, match=naming('"region ages within 5"', "earlier")):
        planned(config, "region ages within 5")


FOUR = "".join(f"{name} = {{ values = [1, 2, 3, 4, 5, 6] }}\n" for name in "abcd")
PAIRS = 'ab = { by = ["a", "b"] }\ncd = { by = ["c", "d"] }\n'
TEN_AGES = "age = { bands = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9] }"
EACH_AGE = "".join(f"only_{age} = {{ lines = [{{ where = {{ age = {age} }} }}] }}\n" for age in range(9))


@pytest.mark.parametrize(
    ("attributes", "tables", "better"), [(FOUR, PAIRS, "tables"), (TEN_AGES, EACH_AGE, "cells")], ids=["pairs", "ages"]
)
def test_the_other_way_is_named_only_where_it_is_much_better(tmp_path, attributes, tables, better):
    for measure in ("cells", "tables"):
        ways = planned(towns(tmp_path, tables, attributes, f'measure = "{measure}"')).other_ways
        assert [way.measure for way in ways] == [better] * (measure != better)


def test_a_query_that_no_table_needs_is_waste(tmp_path):
    persons = f'{BY_TABLES}\nbudget.queries = {{ "a*b" = 0.4, "c*d" = 0.4, "a*c" = 0.2 }}'
    (finding,) = planned(towns(tmp_path, PAIRS, FOUR, persons)).waste
    assert (finding.kind, finding.share) == ("unneeded", pytest.approx(0.2))
