"""The kernels find the Pyomo models' optima, on random and awkward families, or decline to answer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tallyveil.estimate import fit_kernel, models, round_kernel
from tallyveil.estimate.family import Family
from tallyveil.estimate.limits import UNBOUNDED, Descendants, Limits
from tallyveil.estimate.rounding import build_rounding
from tallyveil.estimate.solver import FamilySolver, Problem, audit


def random_problem(seed, children=5, cells=8, classes=2, mean=3.0, noise=3.0, heavy=1.0, slack=None, totals=None):
    """Bounds and totals are taken from a hidden truth, so the family is feasible. `slack` is the bounds' room."""
    random = np.random.default_rng(seed)
    kinds = np.sort(np.arange(cells) % classes)
    present = random.random((children, classes)) < 0.7
    present[0] = True
    truth = random.poisson(mean * random.exponential(size=(children, cells))) * present[:, kinds]
    truth[0] += 1
    by_class = truth @ np.eye(classes, dtype=int)[kinds]
    low, high = np.minimum(by_class, 1), np.where(present, UNBOUNDED, 0)
    if slack is not None:
        low, high = np.maximum(by_class - slack, 0), np.where(present, by_class + slack, 0)
    codes = random.integers(0, 2, (2, cells))
    sets = [np.arange(cells), *(np.flatnonzero(row == value) for row in codes for value in (0, 1))]
    sets = [own for own in sets if len(own) > 1]
    starts, members = np.cumsum([0, *map(len, sets)]), np.concatenate([np.zeros(0, int), *sets])
    sums = np.array([[row[own].sum() for own in sets] for row in truth], float).reshape(children, len(sets))
    weight = random.choice([1.0, 2.0], (children, 1)) / noise**2
    sum_weight = weight * random.choice([0.02, heavy], len(sets))
    family = Family(
        truth.sum(axis=0),
        kinds,
        np.round(truth + random.normal(size=truth.shape) * noise),
        np.repeat(weight, cells, axis=1),
        starts,
        members,
        np.round(sums + random.normal(size=sums.shape) / np.sqrt(sum_weight)),
        sum_weight,
        Limits(low, high, truth.sum(axis=1) if totals == "invariant" else None).tightened(),
    )
    first = family.of_totals(family.sum_target[:, 0], sum_weight[:, 0]) if totals == "first" and sets else None
    return Problem(family, first, codes)


def assert_same_optima(problem):
    found = audit(problem, "highs")
    assert found is not None, "a solver declined"
    assert abs(found.fit_excess) < 1e-6
    assert found.rounding_excess == 0
    solver = FamilySolver("auto", "highs")
    counts = solver.solve(problem)
    assert solver.shares == {"kernel": 1}
    assert counts.dtype.kind == "i" and problem.family.violation(counts) == 0


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10**6),
    children=st.integers(2, 9),
    cells=st.integers(3, 12),
    classes=st.integers(1, 3),
    mean=st.sampled_from([0.2, 3.0, 500.0]),
    noise=st.sampled_from([0.3, 3.0, 50.0]),
    heavy=st.sampled_from([1.0, 600.0]),
    slack=st.sampled_from([None, 0, 2]),
    totals=st.sampled_from([None, "invariant", "first"]),
)
def test_random_families(**shape):
    assert_same_optima(random_problem(**shape))


AWKWARD = {
    "one cell": {"cells": 1, "classes": 1},
    "a class for each cell": {"cells": 3, "classes": 3, "slack": 1},
    "nearly nobody, in much noise": {"mean": 0.01, "noise": 1000.0, "totals": "first"},
    "millions, in little noise": {"mean": 1e6, "noise": 0.5, "totals": "first"},
    "everything is fixed": {"cells": 2, "classes": 2, "slack": 0, "totals": "invariant"},
    "many children": {"children": 80, "cells": 6, "heavy": 600.0, "totals": "first"},
    "many cells": {"children": 3, "cells": 120, "heavy": 600.0},
}


@pytest.mark.parametrize("shape", AWKWARD.values(), ids=AWKWARD)
def test_awkward_families(shape):
    assert_same_optima(random_problem(1, **shape))


def test_identical_children_tie_everywhere():
    problem = random_problem(2, classes=1)
    family = problem.family
    alike = {name: getattr(family, name)[[0] * 5] for name in ("target", "weight", "sum_target", "sum_weight")}
    limits = Limits(np.zeros((5, 1), int), np.full((5, 1), UNBOUNDED), None)
    assert_same_optima(replace(problem, family=replace(family, limits=limits, **alike)))


def test_an_infeasible_fit_is_not_certified():
    family = random_problem(3).family
    assert fit_kernel.fit(family, np.full(5, family.parent.sum(), float)) is None


def test_an_infeasible_rounding_is_not_certified():
    problem = random_problem(3)
    rounding = build_rounding(problem.family, fit_kernel.fit(problem.family, None), problem.codes)
    assert round_kernel.round_off(rounding) is not None
    too_many = replace(problem.family, parent=problem.family.parent + 6)
    assert round_kernel.round_off(replace(rounding, family=too_many)) is None


@pytest.mark.parametrize(("kernel", "name"), [(fit_kernel, "fit"), (round_kernel, "round_off")])
def test_pyomo_takes_a_family_that_a_kernel_declines(kernel, name, monkeypatch):
    problem, solver = random_problem(4), FamilySolver("auto", "highs")
    monkeypatch.setattr(kernel, name, lambda *arguments: None)
    assert problem.family.violation(solver.solve(problem)) == 0
    assert solver.shares == {"fallback": 1}


def test_the_audit_sees_a_fit_that_is_not_optimal(monkeypatch):
    problem = random_problem(5)
    elsewhere = models.fit(replace(problem.family, target=problem.family.target[::-1].copy()), None, "highs")
    monkeypatch.setattr(fit_kernel, "fit", lambda family, totals: elsewhere)
    assert audit(problem, "highs").fit_excess > 0.01


@pytest.mark.parametrize("mode", ["auto", "pyomo"])
def test_a_nation_of_hundreds_of_millions_is_fitted_without_states_that_do_not_bind(mode, monkeypatch):
    carried, build = [], models.fit_model
    monkeypatch.setattr(models, "fit_model", lambda *given: carried.append(given[0].descendants) or build(*given))
    problem = random_problem(0, children=1, cells=1300, classes=8, mean=2e5, noise=10.0, totals="invariant")
    nation = problem.family
    totals = np.random.default_rng(0).multinomial(nation.limits.total[0], np.full(50, 1 / 50))
    states = Limits(np.ones((50, 8), int), np.full((50, 8), UNBOUNDED), totals).tightened()
    limits = Limits(states.low.sum(axis=0)[None], states.high.sum(axis=0)[None], nation.limits.total)
    family = replace(nation, parent=None, limits=limits, descendants=Descendants(np.zeros(50, int), states))
    counts = FamilySolver(mode, "highs").solve(replace(problem, family=family))
    assert counts.sum() == totals.sum() > 2e8
    assert np.abs(counts - nation.parent).mean() < 10
    assert not any(carried)
