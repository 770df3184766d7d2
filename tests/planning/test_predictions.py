"""Predictions against seeded releases, and the shortcuts against the full calculation."""

import math

import numpy as np
import pandas as pd
import pytest
from planning.countries import Errors, country, own_spine, planned
from scipy.linalg import null_space

import tallyveil
from tallyveil.engines.forecasts import forecasts
from tallyveil.forecast.outline import Outline
from tallyveil.forecast.tables import totals_of
from tallyveil.spec.config import load_config

LAPLACE = 'epsilon = 3\nmechanism = "discrete_laplace"'


def root_mean_square(values):
    return math.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": "rho = 0.5", "has_areas": True},
        {"budget": LAPLACE, "has_areas": True, "has_units": False, "invariant": None},
        {"budget": "rho = 45", "has_areas": True, "has_units": False},
    ],
    ids=["units and places", "pure", "noise that is mostly zero"],
)
def test_predictions_agree_with_simulation_within_a_tenth(tmp_path, settings):
    census = country(20, 36, **settings)
    config = census.write(tmp_path)
    predicted = planned(config).present.accuracy
    run = Errors(census, tallyveil.release(config, tmp_path / "out", seed=1))
    cases = [("totals", "persons", level, 0) for level in ("county", "block", "place")]
    cases += [("persons_by_race", "persons_by_race", level, slice(None)) for level in ("county", "block", "place")]
    if census.has_units:
        cases += [("units_by_status", "units_by_status", level, slice(1, 3)) for level in ("county", "block", "place")]
    else:
        cases += [("persons", "persons", "state", slice(bool(census.invariant), None))]
    for name, table, level, lines in cases:
        errors = run.of(table, level)[:, lines]
        accuracy = predicted[name, level]
        assert root_mean_square(errors) == pytest.approx(accuracy.standard_error, rel=0.1), (name, level)
        if accuracy.within > 3:
            assert 0.93 <= np.mean(abs(errors) <= accuracy.within) <= 0.98, (name, level)


def assert_matches_stated_errors(plan, release, levels):
    for table in plan.specification.tables:
        estimates = pd.read_parquet(release / "estimates" / table.name)
        for level in levels:
            stated = estimates[estimates.level == level].filter(regex="_se$").to_numpy()
            accuracy = plan.present.accuracy[table.name, level]
            assert accuracy.exact == (stated.max() < 0.05), (table.name, level)
            if not accuracy.exact:
                assert accuracy.standard_error == pytest.approx(root_mean_square(stated[stated >= 0.05]), rel=0.01)


def test_predictions_are_the_standard_errors_that_a_release_states(tmp_path):
    census = country(3, 3, budget=LAPLACE, types=4, invariant="county")
    config = census.write(tmp_path)
    assert_matches_stated_errors(planned(config), tallyveil.release(config, tmp_path / "out", seed=1), census.levels)


def test_the_preset_matches_its_release_too(small_country, small_release):
    plan = planned(small_country)
    # A split level's estimates are of its pieces, while the plan is of the published areas.
    levels = [name for name in plan.specification.hierarchy.names if name != "block_group"]
    assert_matches_stated_errors(plan, small_release, levels)


def dense_variances(census, specification, universe, table, level):
    """Least squares over every cell of every block at once, sharing nothing with the tree algorithm."""
    names, types = sorted(census.blocks), [str(kind) for kind in range(universe.types)]
    present = np.array([[any(unit[0] == kind for unit in census.blocks[n].units) for kind in types] for n in names])
    free = np.eye(len(names) * universe.domain.size)[:, (present[:, universe.type_of_cell] & universe.allowed).ravel()]

    def rows(members, by_cell):
        return np.kron([[name in members for name in names]], by_cell) @ free

    levels = [
        [{n for n in names if n[:depth] == top} for top in sorted({n[:depth] for n in names})] for depth in range(4)
    ]
    precision = 0
    for depth, areas in enumerate(levels):
        for area in (members for members in areas if not depth or members not in levels[depth - 1]):
            for query, rho in universe.budget.spending(depth, sum(area in of_level for of_level in levels)):
                answer, size = universe.domain.marginal(query.axes)
                measured = rows(area, answer == np.arange(size)[:, None])
                precision = precision + float(rho) * measured.T @ measured
    kinds = universe.type_of_cell if universe.name == "units" else np.zeros(universe.domain.size)
    known = np.vstack([rows(area, kinds == np.unique(kinds)[:, None]) for area in levels[universe.invariant_depth]])
    unknown = null_space(known.astype(float))
    covariance = unknown @ np.linalg.inv(unknown.T @ precision @ unknown) @ unknown.T
    places = {block.place for block in census.blocks.values()} - {""}
    areas = [{n for n in names if census.blocks[n].place == place} for place in places]
    areas = areas if level == "place" else levels[specification.hierarchy.names.index(level)]
    lines = np.vstack([rows(area, table.matrix.T.toarray()) for area in areas])
    return (lines @ covariance * lines).sum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_predictions_are_those_of_dense_least_squares(tmp_path, seed):
    census = country(3, 2, seed, types=2 + 2 * (seed == 2), has_areas=True)
    config = census.write(tmp_path)
    config.write_text(config.read_text().replace('split_by = ["place"]', ""))
    plan = planned(config)
    specification = plan.specification
    for name in ("persons", "units"):
        table = next(table for table in specification.tables if table.name == name)
        for level in (*census.levels, "place"):
            variances = dense_variances(census, specification, specification.universe(name), table, level)
            expected = math.sqrt(variances[variances > 1e-6].mean())
            assert plan.present.accuracy[name, level].standard_error == pytest.approx(expected, rel=2e-3), (name, level)


def test_classes_and_samples_stay_close_to_the_full_calculation(tmp_path):
    config = load_config(country(36, 20, has_areas=True).write(tmp_path))
    specification, spine = config.specification, own_spine(config)
    tables, outlines = [totals_of(specification), *specification.tables], [Outline(spine, 10**6), Outline(spine, 60)]
    full, short = (forecasts(specification, outline, tables, list(spine.groupings))[0].accuracy for outline in outlines)
    assert len(outlines[1].sample("block").weights) <= 60 < outlines[1].sample("block").areas / 20
    for key, accuracy in full.items():
        assert short[key].standard_error == pytest.approx(accuracy.standard_error, rel=0.05), key
    crude = Outline(spine, 8)
    assert not crude.classes[1].exact
    merged = forecasts(specification, crude, tables, ["nation"])[0].accuracy
    for key, accuracy in merged.items():
        assert accuracy.standard_error == pytest.approx(full[key].standard_error, rel=0.05), key


def test_other_budgets_are_those_of_configurations_that_spend_them(tmp_path):
    for mechanism in ("discrete_gaussian", "discrete_laplace"):
        configs = [
            country(2, 2, budget=f'epsilon = {e}\nmechanism = "{mechanism}"').write(tmp_path / f"{e}") for e in (1, 8)
        ]
        compared, direct = planned(configs[0], epsilons=[8]).forecasts[-1], planned(configs[1]).present
        assert compared.guarantee == direct.guarantee
        for key, accuracy in direct.accuracy.items():
            assert compared.accuracy[key].within == pytest.approx(accuracy.within, rel=1e-4)


def test_counts_that_no_query_determines_are_not_given_an_error(tmp_path):
    queries = 'queries = { total = "1/4", home = "1/4", age = "1/4", "origin*race" = "1/4" }'
    accuracy = planned(country(2, 2, queries=queries).write(tmp_path)).present.accuracy
    assert accuracy["persons", "block"].within == math.inf
    assert 1 < accuracy["persons_by_race", "block"].within < 30


def test_a_split_helps_places_and_costs_the_level_that_it_cuts(tmp_path):
    config = country(4, 4, has_areas=True).write(tmp_path)
    split, whole = planned(config).splits
    assert (split.split_by, whole.split_by) == (("place",), ())
    assert split.pieces > whole.pieces == 13
    errors = [
        {level: accuracy.standard_error for (_, level), accuracy in s.forecast.accuracy.items()} for s in (split, whole)
    ]
    assert errors[0]["place"] < errors[1]["place"]
    assert errors[0]["county"] > errors[1]["county"]
    config.write_text(config.read_text().replace('split_by = ["place"]', ""))
    assert planned(config).present.accuracy["totals", "place"].standard_error == pytest.approx(errors[1]["place"])
