"""The smallest budget for accuracy targets."""

import numpy as np
import pytest
from messages import naming
from planning.countries import Errors, country, pasted, planned

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.planning.targets import coarsest_query, read_target
from tallyveil.spec.config import load_config

LAPLACE = 'epsilon = 3\nmechanism = "discrete_laplace"'


@pytest.mark.parametrize("settings", [{}, {"budget": LAPLACE, "has_units": False, "has_areas": True}])
def test_the_pasted_proposal_meets_its_targets_in_a_release(tmp_path, settings):
    census = country(10, 36, **settings)
    config = census.write(tmp_path)
    targets = {"county totals within 5, 95% of the time": ("persons", "county", 0)}
    targets["block persons_by_race within 8, 90% of the time"] = "persons_by_race", "block", slice(None)
    if census.has_units:
        targets["block units_by_status within 4"] = "units_by_status", "block", slice(1, 3)
    proposal = planned(config, *targets).proposal
    assert proposal.specification.guarantee.rho < 0.7 * proposal.with_present_shares.rho
    errors = Errors(census, tallyveil.release(pasted(config, proposal.configuration), tmp_path / "out", seed=1))
    for outcome, (table, level, lines) in zip(proposal.outcomes, targets.values(), strict=True):
        target = outcome.target
        assert outcome.proposed <= target.distance
        for folder in ("estimates", "tables"):
            found = errors.of(table, level, folder)[:, lines]
            chance = 2.5 * np.sqrt(target.confidence * (1 - target.confidence) / len(found))
            assert np.mean(abs(found) <= target.distance) >= target.confidence - chance, (str(target), folder)


def test_one_total_needs_the_budget_of_the_textbook(tmp_path):
    """With no other help, sigma = 5 / 1.96 takes rho = 1 / sigma^2."""
    census = country(6, 6, has_units=False, has_areas=True, invariant=None)
    proposal = planned(census.write(tmp_path), "block totals within 5", reserve=0.001).proposal
    assert float(proposal.specification.guarantee.rho) == pytest.approx((1.96 / 5) ** 2, rel=0.02)


@pytest.mark.parametrize(
    "budget", ["rho = 1e-6", "rho = 1e9", LAPLACE, 'epsilon = 1e5\nmechanism = "discrete_laplace"']
)
def test_a_little_less_than_the_proposal_misses_a_target(tmp_path, budget):
    config = country(3, 3, budget=budget, has_units=False, has_areas=True).write(tmp_path)
    targets = "place totals within 6", "state persons within 20, 99%"
    plan = planned(config, *targets)
    again = planned(path := pasted(config, plan.proposal.configuration), *targets)
    assert again.present.guarantee == plan.proposed.guarantee
    assert all(outcome.present <= outcome.target.distance for outcome in again.proposal.outcomes)
    amount = float(again.specification.persons.budget.amount)
    path.write_text(path.read_text().replace(f" = {amount:.12g}\n", f" = {0.98 * amount}\n"))
    assert any(outcome.present > outcome.target.distance for outcome in planned(path, *targets).proposal.outcomes)


def test_a_proposal_replaces_the_presets_shares_and_leaves_units_alone(small_country, tmp_path):
    config = tmp_path / "release.toml"
    inputs = load_config(small_country).inputs
    config.write_text(
        f"dataset = 'a'\npreset = 'us-2020-redistricting'\n[input]\npersons = 'absent'\nunits = '{inputs.units}'"
    )
    plan = planned(config, "block group P0020002 within 5")
    specification = load_config(pasted(config, plan.proposal.configuration)).specification
    assert specification.persons.budget == plan.proposal.specification.persons.budget
    assert specification.units.budget == plan.specification.units.budget
    assert plan.proposal.untouched == ("units",)
    assert max(specification.persons.budget.query_shares[4], key=lambda pair: pair[1])[0].name == "hispanic"


def test_an_invariant_needs_no_budget_and_unmeasured_counts_need_new_queries(tmp_path):
    config = country(2, 2, queries='queries = { total = "1/2", age = "1/2" }').write(tmp_path)
    plan = planned(config, "state totals within 1")
    assert plan.proposal.outcomes[0].present == 0
    assert plan.proposed.guarantee == plan.present.guarantee
    proposal = planned(config, "block persons_by_race within 9").proposal
    assert proposal.with_present_shares is None
    assert proposal.outcomes[0].proposed <= 9 < proposal.outcomes[0].present


@pytest.fixture(scope="module")
def preset(small_country):
    return load_config(small_country).specification


def test_each_table_calls_for_its_own_marginal(preset):
    found = {table.name: coarsest_query(preset.universe(table.universe), [table]).name for table in preset.tables}
    assert found == {
        "P1": "race",
        "P2": "hispanic*race",
        "P3": "voting_age*race",
        "P4": "voting_age*hispanic*race",
        "P5": "hhgq",
        "H1": "occupancy",
    }


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("tract totals within 5, 95% of the time", "tract totals within 5, 95% of the time"),
        (" Block  Group p1 within ±1,000 99.9%", "block_group P1 within 1000, 99.9% of the time"),
        ("county total within 3", "county totals within 3, 95% of the time"),
        ("state h0010002 within 3,90% of the time.", "state H0010002 within 3, 90% of the time"),
    ],
)
def test_targets_are_read_as_people_write_them(preset, text, read):
    assert str(read_target(text, preset, preset.hierarchy.names)) == read


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("tracts totals within 5", ['"tracts"', '"tract"']),
        ("tract P9 within 5", ['"P9"', "totals, P1"]),
        ("tract totals within 5%", ["whole number"]),
        ("tract totals within 0.5", ["whole number"]),
        ("tract totals within 0", ["exact", 1]),
        ("tract totals within 5, 100% of the time", ["50%", "99.99%"]),
        ("", ["level", "`totals`"]),
    ],
)
def test_a_target_that_cannot_be_used_says_why(preset, text, named):
    with pytest.raises(ConfigError, match=naming(f'"{text}"', *named)):
        read_target(text, preset, preset.hierarchy.names)
