"""Whatever the solvers do, a family gets whole counts that keep every rule."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from censuses import Census, assert_obeys_every_rule, block
from estimate.solve.families import random_problem

import tallyveil
from tallyveil.estimate.solve import fit_kernel, models, round_kernel
from tallyveil.estimate.solve.audit import QUICK_AUDIT, audit, quick_part
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.limits import Descendants, Limits
from tallyveil.estimate.solve.mending import broken_cuts, mend
from tallyveil.estimate.solve.solver import FamilySolver, Problem


def with_descendants(seed, mean, root):
    """Each descendant has two or three of six classes, within narrow bounds and with an exact total."""
    random, children = np.random.default_rng(seed), 1 if root else 3
    child, classes = np.repeat(np.arange(children), 4), np.arange(12) // 2
    truth = (1 + random.poisson(mean, (len(child), 12))) * (random.random((len(child), 6)) < 0.4)[:, classes]
    truth[0] += 1
    by_class = truth.reshape(-1, 6, 2).sum(axis=2)
    below = Limits(by_class // 3, 2 * by_class, truth.sum(axis=1)).tightened()
    limits = Limits(*(np.add.reduceat(bound, np.arange(0, len(child), 4)) for bound in vars(below).values()))
    counts = truth.reshape(children, 4, 12).sum(axis=1)
    target, none = counts + random.normal(size=counts.shape) * 5 * mean, np.zeros((children, 0))
    sums = np.zeros(1, int), np.zeros(0, int), none, none
    parent = None if root else counts.sum(axis=0)
    family = Family(parent, classes, target, np.ones(counts.shape), *sums, limits, Descendants(child, below))
    return Problem(family, None, np.zeros((0, 12), int))


def can_be_shared(family, counts):
    """Hall's condition, for every set of classes."""
    below, by_class = family.descendants.limits, counts.reshape(len(counts), 6, 2).sum(axis=2)
    for chosen in map(np.array, itertools.product([False, True], repeat=6)):
        most = np.minimum(below.high[:, chosen].sum(axis=1), below.total - below.low[:, ~chosen].sum(axis=1))
        if (by_class[:, chosen].sum(axis=1) > most.reshape(len(counts), -1).sum(axis=1)).any():
            return False
    return True


@pytest.mark.parametrize("seed", range(30))
def test_any_table_is_mended(seed):
    random, mean = np.random.default_rng(seed), [0.3, 40.0, 1e8][seed % 3]
    shape = {"classes": 3, "mean": mean, "slack": [None, 0, 2, 2][seed % 4], "totals": [None, "invariant"][seed % 2]}
    for family in (random_problem(seed, **shape).family, with_descendants(seed, mean, seed % 2).family):
        wild = random.choice([np.nan, np.inf, -5, 0, 0.5, 3 * mean, 1e30], family.target.shape)
        counts = mend(family, wild)
        assert counts.dtype.kind == "i" and family.violation(counts) == 0
        assert family.descendants is None or can_be_shared(family, counts)
        assert (mend(family, counts.astype(float)) == counts).all()


@pytest.mark.parametrize("mode", ["auto", "pyomo"])
def test_descendants_that_bind_get_a_certified_fit(mode):
    solver, bound = FamilySolver(mode, "highs"), 0
    for seed in range(24):
        problem = with_descendants(seed, [3.0, 1e7][seed % 2], seed % 4 > 1)
        alone = FamilySolver("auto", "highs").solve(replace(problem, family=replace(problem.family, descendants=None)))
        assert bool(broken_cuts(problem.family, alone)) != can_be_shared(problem.family, alone)
        bound += not can_be_shared(problem.family, alone)
        counts = solver.solve(problem)
        assert problem.family.violation(counts) == 0 and can_be_shared(problem.family, counts)
        distances = [problem.family.objective(solution) for solution in (counts, mend(problem.family, alone))]
        assert distances[0] <= distances[1] * 1.001 + 40  # rounding is not the least squares choice
    assert bound > 5 and not solver.outcomes["uncertified"]


@pytest.fixture
def no_solver(monkeypatch):
    fit = fit_kernel.fit
    monkeypatch.setattr(fit_kernel, "fit", lambda *given: fit_kernel.Fit(fit(*given).x + 0.3, False))
    monkeypatch.setattr(round_kernel, "round_off", lambda rounding: None)
    monkeypatch.setattr(models, "_solve", lambda *given: False)


TYPES = {
    "111": block(adults=60, children=20, homes=30, facilities={"1": 40}),
    "112": block(adults=9, homes=5, vacant=2),
    "211": block(facilities={"2": 50, "3": 50}),
    "311": block(facilities={"3": 30, "4": 70}),
}


@pytest.mark.parametrize("solver", ["auto", "pyomo"])
def test_a_release_comes_out_when_no_solver_finishes(solver, no_solver, tmp_path):
    census = Census(TYPES, types=5)
    release = tallyveil.release(census.write(tmp_path), tmp_path / "out", seed=1, solver=solver)
    assert_obeys_every_rule(census, release)
    solving, report = json.loads((release / "solving.json").read_text()), (release / "report.html").read_text()
    assert solving["families"]["uncertified"] == sum(solving["families"].values()) > 0
    assert "Not certified" in report
    assert bool(solving["audits_unfinished"]) == ("Audits that did not converge" in report) == (solver == "auto")


def test_pyomo_gives_up_at_its_limit_of_steps(monkeypatch):
    problem = random_problem(1, children=20)
    assert models._solve(models.fit_model(problem.family), "highs", {"solver": "hipo"})
    monkeypatch.setattr(models, "INTERIOR_STEPS", 1)
    assert not models._solve(models.fit_model(problem.family), "highs", {"solver": "hipo"})


def test_a_wide_family_is_audited_in_part():
    problem = random_problem(2, children=900, totals="first")
    found = audit(quick_part(problem, FamilySolver("auto", "highs").solve(problem)), "highs")
    assert found.children * found.cells == QUICK_AUDIT
    assert found.fit_excess < 1e-6 and found.rounding_excess == 0
