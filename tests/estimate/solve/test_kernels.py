"""The kernels find the Pyomo models' optima, on random and awkward families, or decline to answer."""

from dataclasses import replace

import numpy as np
import pytest
from estimate.solve.families import random_problem
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tallyveil.estimate.solve import fit_kernel, models, round_kernel
from tallyveil.estimate.solve.audit import audit
from tallyveil.estimate.solve.fit_kernel import Fit
from tallyveil.estimate.solve.limits import UNBOUNDED, Descendants, Limits
from tallyveil.estimate.solve.rounding import build_rounding
from tallyveil.estimate.solve.solver import FamilySolver


def assert_same_optima(problem):
    found = audit(problem, "highs")
    assert found is not None, "a solver declined"
    assert abs(found.fit_excess) < 1e-6
    assert found.rounding_excess == 0
    solver = FamilySolver("auto", "highs")
    counts = solver.solve(problem)
    assert solver.outcomes == {"kernel": 1}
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
    "a billion people": {"mean": 3e7, "noise": 5.0, "totals": "first"},
    "noise of a hundred million": {"noise": 1e8, "mean": 1e4},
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


@pytest.mark.parametrize("shape", [{"children": 9}, {"children": 40, "cells": 12}, {"mean": 0.2, "slack": 1}])
def test_a_rounding_whose_costs_all_tie_is_as_cheap_as_pyomos(shape):
    problem = random_problem(1, **shape)
    rounding = build_rounding(problem.family, fit_kernel.fit(problem.family, None).x, problem.codes)
    tied = replace(rounding, cost=np.ones_like(rounding.cost))
    up = round_kernel.round_off(tied)
    assert problem.family.violation(tied.counts(up)) == 0
    assert tied.cost_of(up) == tied.cost_of(models.round_off(tied, "highs"))


def test_an_infeasible_fit_is_not_certified():
    family = random_problem(3).family
    assert not fit_kernel.fit(family, np.full(5, family.parent.sum(), float)).certified


def test_an_infeasible_rounding_is_not_certified():
    problem = random_problem(3)
    rounding = build_rounding(problem.family, fit_kernel.fit(problem.family, None).x, problem.codes)
    assert round_kernel.round_off(rounding) is not None
    too_many = replace(problem.family, parent=problem.family.parent + 6)
    assert round_kernel.round_off(replace(rounding, family=too_many)) is None


@pytest.mark.parametrize(
    ("kernel", "name", "answer"), [(fit_kernel, "fit", Fit(np.zeros((5, 8)), False)), (round_kernel, "round_off", None)]
)
def test_pyomo_takes_a_family_that_a_kernel_declines(kernel, name, answer, monkeypatch):
    problem, solver = random_problem(4), FamilySolver("auto", "highs")
    monkeypatch.setattr(kernel, name, lambda *arguments: answer)
    assert problem.family.violation(solver.solve(problem)) == 0
    assert solver.outcomes == {"fallback": 1}


def test_the_audit_sees_a_fit_that_is_not_optimal(monkeypatch):
    problem = random_problem(5)
    elsewhere = models.fit(replace(problem.family, target=problem.family.target[::-1].copy()), None, "highs")
    monkeypatch.setattr(fit_kernel, "fit", lambda family, totals: Fit(elsewhere, True))
    assert audit(problem, "highs").fit_excess > 0.01


@pytest.mark.parametrize("mode", ["auto", "pyomo"])
def test_a_nation_of_hundreds_of_millions_is_fitted_without_states_that_do_not_bind(mode, monkeypatch):
    carried, build = [], models.rounding_model
    monkeypatch.setattr(
        models, "rounding_model", lambda given: carried.append(given.family.descendants) or build(given)
    )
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
