"""Whatever the hierarchy, the budget, the estimator and the solver, a release obeys every rule."""

import itertools
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from censuses import (
    ADULT,
    CHILD,
    FACILITY,
    HOUSEHOLD,
    MARGINS_ONLY,
    NURSING,
    OCCUPIED,
    ORIGINS,
    PRISON,
    RACES,
    VACANT,
    Block,
    Census,
    assert_obeys_every_rule,
    block,
    published,
    rows_of,
)
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import tallyveil
from tallyveil.errors import GateFailed
from tallyveil.estimate.solve.limits import Rules
from tallyveil.spec.options import ESTIMATORS, SOLVERS

TINY, HUGE = "rho = 1e-6", "rho = 1e8"
LAPLACE = 'mechanism = "discrete_laplace"\nepsilon = {}'
METHODS = list(itertools.product(ESTIMATORS, SOLVERS))

TOWN = {
    "111": block(adults=9, children=4, homes=5, vacant=1, place="a"),
    "112": block(adults=2, homes=1, facilities={PRISON: 6}, place="b", race="02"),
    "113": block(vacant=2, place="a"),
    "121": block(adults=3, children=3, homes=2, place="b"),
    "122": block(),
    "211": block(adults=7, children=1, homes=4, race="02"),
    "212": block(adults=1, homes=1, place="b"),
}
ONE_PRISON = {"111": block(adults=6, homes=3, facilities={PRISON: 4}), "211": block(adults=10, homes=4)}
# Each state's people are split between two types, so bounds on single types cannot keep the pairs apart.
DISJOINT_TYPES = {
    "111": block(adults=6, homes=3, facilities={PRISON: 4}),
    "211": block(facilities={"2": 5, NURSING: 5}),
    "311": block(facilities={NURSING: 3, "4": 7}),
}
SEED_THAT_NEEDS_DESCENDANTS = 3
FACILITIES_ONLY = {
    "111": block(facilities={PRISON: 1}),
    "112": block(facilities={PRISON: 1, NURSING: 30}),
    "121": block(facilities={NURSING: 1}),
    "211": block(facilities={"2": 2}),
}
AT_THE_BOUND = {"111": block(adults=99_999, homes=1), "112": block(facilities={PRISON: 99_990})}
AWKWARD = {
    "one block": Census({"111": block(adults=3, children=1, homes=2)}),
    "single children": Census({name: block(adults=4, homes=2) for name in ("111", "211", "221", "311", "312")}),
    "facilities only": Census(FACILITIES_ONLY, types=4),
    "everyone alone": Census({name: block(adults=n, homes=n) for n, name in enumerate(("111", "112", "211"), 1)}),
    "every home full": Census({name: block(adults=2, homes=2) for name in ("111", "112", "211")}, most=1),
    "a state with nobody": Census({"111": block(adults=3, homes=1), "211": block(vacant=3), "212": block(vacant=1)}),
    "one prison": Census(ONE_PRISON),
    "no unit file": Census(TOWN, has_units=False, has_areas=True),
    "no unit file or invariant": Census(TOWN, has_units=False, has_areas=True, invariant=None),
    "no invariant total": Census(TOWN, invariant=None),
    **{f"exact {level}": Census(TOWN, invariant=level, has_areas=True) for level in ("nation", "county", "block")},
    "margins only": Census(TOWN, queries=MARGINS_ONLY),
    "Laplace": Census(TOWN, budget=LAPLACE.format(0.01)),
}


def checked_release(census, folder, method, seed=1):
    config, (estimator, solver) = census.write(folder), method
    release = tallyveil.release(
        config, folder / "out", seed=seed, estimator=estimator, solver=solver, home=folder / "w"
    )
    assert_obeys_every_rule(census, release)
    return release


def assert_is_the_truth(census, release):
    for universe in ("persons", "units") if census.has_units else ("persons",):
        assert published(release, universe) == census.records(universe)


def in_turn(cases):
    """Each case with one method, so that every method meets several of them."""
    return [
        pytest.param(case, method, id="-".join([name, *method]))
        for (name, case), method in zip(cases.items(), itertools.cycle(METHODS))
    ]


@st.composite
def blocks(draw, types, most):
    drawn = Block(place=draw(st.sampled_from(["", "a", "b|c"])))
    for kind in map(str, sorted(draw(st.sets(st.integers(0, types - 1), max_size=3)))):
        units = draw(st.integers(1, 3))
        lived_in = draw(st.integers(0, units)) if kind == HOUSEHOLD else units
        drawn.units += Counter({(kind, OCCUPIED if kind == HOUSEHOLD else FACILITY): lived_in})
        drawn.units += Counter({(kind, VACANT): units - lived_in})
        cells = list(itertools.product([kind], [ADULT] if kind == NURSING else [ADULT, CHILD], ORIGINS, RACES))
        for _ in range(draw(st.integers(lived_in, lived_in * min(most, 4)))):
            drawn.persons[draw(st.sampled_from(cells))] += 1
    return drawn


@st.composite
def censuses(draw, budgets, queries):
    types, most = draw(st.integers(2, 6)), draw(st.sampled_from([99_999, 1, 3]))
    names = draw(st.sets(st.sampled_from(["".join(n) for n in itertools.product("123", "12", "123")]), min_size=3))
    drawn = {name: draw(blocks(types, most)) for name in sorted(names)}
    drawn[min(names)] = block(adults=1, homes=1)  # an empty file is refused
    has_units = draw(st.sampled_from([True, True, True, False]))
    return Census(
        drawn,
        draw(st.sampled_from(budgets)),
        types,
        most,
        draw(st.sampled_from(["state", "nation", "county", "block", None])),
        has_units,
        draw(st.booleans()) or not has_units,
        draw(st.sampled_from(queries)),
    )


def examples(count):
    """Shrinking would take hundreds of releases, and the examples are small already."""
    return settings(
        max_examples=max(count // len(METHODS), 4),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@pytest.mark.parametrize("method", METHODS, ids="-".join)
@examples(12)
@given(censuses([TINY, "rho = 1", "rho = 1e-7", LAPLACE.format(1)], ["", MARGINS_ONLY]), st.integers(0, 1000))
def test_a_random_hierarchy_obeys_every_rule(method, census, seed):
    with tempfile.TemporaryDirectory() as folder:
        checked_release(census, Path(folder), method, seed)


@pytest.mark.parametrize("method", METHODS, ids="-".join)
@examples(6)
@given(censuses([HUGE, "rho = 1e12", LAPLACE.format(1e6)], [""]))
def test_a_huge_budget_returns_the_truth(method, census):
    with tempfile.TemporaryDirectory() as folder:
        assert_is_the_truth(census, checked_release(census, Path(folder), method))


@pytest.mark.parametrize(("census", "method"), in_turn(AWKWARD))
def test_an_awkward_census_obeys_every_rule_under_heavy_noise(census, method, tmp_path):
    checked_release(census if "laplace" in census.budget else replace(census, budget=TINY), tmp_path, method)


@pytest.mark.parametrize("method", METHODS, ids="-".join)
def test_the_nation_leaves_every_state_a_split_of_its_residence_types(method, tmp_path):
    checked_release(Census(DISJOINT_TYPES, TINY, types=5), tmp_path, method, seed=SEED_THAT_NEEDS_DESCENDANTS)


def test_without_its_descendants_that_nation_cannot_be_split(tmp_path, monkeypatch):
    monkeypatch.setattr(Rules, "descendants", lambda *arguments: None)
    with pytest.raises(GateFailed):
        checked_release(
            Census(DISJOINT_TYPES, TINY, types=5), tmp_path, ("bureau", "pyomo"), SEED_THAT_NEEDS_DESCENDANTS
        )


@pytest.mark.parametrize("method", METHODS, ids="-".join)
def test_a_block_is_held_at_99_999_people_a_unit(method, tmp_path):
    """The noise is far wider than the nine people of slack, so one block or the other is pushed to its bound."""
    release = checked_release(Census(AT_THE_BOUND, TINY), tmp_path, method)
    assert (
        max(row["persons_0001"] for row in rows_of(release / "tables" / "persons") if row["level"] == "block") == 99_999
    )


def test_the_spine_is_split_by_a_kind_of_area(tmp_path):
    release = checked_release(Census(TOWN, has_areas=True), tmp_path, METHODS[0])
    parent = {row["block"]: row["county"] for row in rows_of(release / "spine")}
    assert "122" not in parent
    assert parent["111"] == parent["113"]
    assert len(set(parent.values())) == 5


US_CASES = {
    "one prison": Census(ONE_PRISON, TINY, preset=True),
    "five types": Census(DISJOINT_TYPES, TINY, preset=True),
    "split by place": Census(TOWN, "", preset=True, has_areas=True),
}


@pytest.mark.parametrize(("census", "method"), in_turn(US_CASES))
def test_the_us_preset_obeys_every_rule(census, method, tmp_path):
    checked_release(census, tmp_path, method)


def test_the_us_preset_returns_the_truth_at_a_huge_budget(tmp_path):
    census = Census(TOWN | {"311": block(facilities={NURSING: 4, "7": 2}, race="63")}, HUGE, preset=True)
    assert_is_the_truth(census, checked_release(census, tmp_path, METHODS[0]))
