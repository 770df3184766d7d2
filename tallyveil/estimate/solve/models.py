"""The fit and the rounding as Pyomo models. They are the definition, against which the kernels are audited.

The fit is the quadratic problem of `family.py`, and the rounding the linear problem of `rounding.py`.
`docs/method.md` gives both with the names used here.

Child i has `count(i, c)` in cell c, in `model.unit`s of people. `totals` are the children's totals from a first pass,
which are held if none are invariant.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition

from tallyveil.errors import ConfigError
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.limits import UNBOUNDED
from tallyveil.estimate.solve.rounding import Rounding
from tallyveil.runtime.arrays import Bools, Floats, Ints

# HiGHS's active-set method is the quicker below this many variables, and stalls far above it.
ACTIVE_SET_VARIABLES = 1200
# Limits on work (the first for each variable): more solves more, and fails later. Seconds would not repeat.
PIVOTS, INTERIOR_STEPS, MOST_PROXIMAL_STEPS = 20, 200, 10
# A first pass's totals carry the solver's error, so they are held within the first margin that is feasible.
HOLDING_MARGINS = (0.0, 1e-6, 1e-4)
# A bound this many units from where the search starts only spoils the scaling. The answer is checked against it.
FAR = 1e5


def fit_model(family: Family, totals: Floats | None = None, margin: float = 0.0) -> Any:
    """The fit's model, with each held total allowed to be off by `margin` units.

    Variables are distances from the targets in `model.unit`s, so the objective is diagonal and scaled.
    """
    target, weight, is_open = family.target.tolist(), family.weight.tolist(), family.open
    children, cells = range(len(target)), range(len(family.classes))
    members = [covered.tolist() for covered in np.split(family.members, family.starts[1:])[:-1]]

    model = pyo.ConcreteModel("fit")
    model.unit = unit = _unit(family, totals)
    model.cells = pyo.Set(initialize=[(i, c) for i in children for c in cells if is_open[i, c]], dimen=2)
    model.sums = pyo.Set(initialize=[(i, s) for i, s in np.argwhere(family.sum_weight > 0).tolist()], dimen=2)
    model.miss = pyo.Var(
        model.cells,
        initialize=lambda _, i, c: max(-target[i][c] / unit, 0),
        bounds=lambda _, i, c: (_least_miss(target[i][c] / unit), None),
    )
    model.sum_miss = pyo.Var(model.sums, initialize=0)

    def count(i: int, c: int) -> Any:
        return target[i][c] / unit + model.miss[i, c] if is_open[i, c] else 0

    def in_classes(i: int, classes: Bools) -> Any:
        return pyo.quicksum(count(i, c) for c in np.flatnonzero(classes).tolist())

    # The parent implies one of the totals, and saying it twice with rounding error makes the model infeasible.
    held = totals if family.limits.total is None else family.limits.total
    implied = None if held is None or family.parent is None else np.argmax(held)
    model.rules = pyo.ConstraintList()
    for i, s in model.sums:
        measured = family.sum_target[i, s]
        _require(model, measured, pyo.quicksum(count(i, c) for c in members[s]) - model.sum_miss[i, s], measured)
    for i in children:
        total = pyo.quicksum(count(i, c) for c in cells)
        if held is not None and i != implied:
            _require(model, held[i] - margin * unit, total, held[i] + margin * unit)
        for k in np.unique(family.classes):
            _require(model, family.limits.low[i, k], in_classes(i, family.classes == k), family.limits.high[i, k])
    for cut in family.cuts:
        _require(model, cut.least, in_classes(cut.child, cut.classes[family.classes]), UNBOUNDED)
    _add_to_parent(model, family, count)

    scale = family.heaviest
    model.distance = pyo.Objective(
        expr=pyo.quicksum(weight[i][c] / scale * model.miss[i, c] ** 2 for i, c in model.cells)
        + pyo.quicksum(family.sum_weight[i, s] / scale * model.sum_miss[i, s] ** 2 for i, s in model.sums)
    )
    return model


def rounding_model(rounding: Rounding) -> Any:
    """The rounding. Its constraints form a network, so the linear problem's corners are whole."""
    floor, cost, free = rounding.floor.tolist(), rounding.cost.tolist(), rounding.free
    under = _grouped(rounding.above, rounding.first_cell)

    model = pyo.ConcreteModel("rounding")
    model.unit = 1
    model.choices = pyo.Set(initialize=[(i, node) for i, node in np.argwhere(free).tolist()], dimen=2)
    model.up = pyo.Var(model.choices, initialize=0, bounds=(0, 1))

    def rounded(i: int, node: int) -> Any:
        return floor[i][node] + model.up[i, node] if free[i, node] else floor[i][node]

    def count(i: int, c: int) -> Any:
        return rounded(i, rounding.first_cell + c)

    model.rules = pyo.ConstraintList()
    for i in range(len(floor)):
        for node, parts in enumerate(under):
            _require(model, 0, rounded(i, node) - pyo.quicksum(rounded(i, part) for part in parts), 0)
    _add_to_parent(model, rounding.family, count)
    _carry_descendants(model, rounding.family, count)

    model.distance = pyo.Objective(expr=pyo.quicksum(cost[i][g] * model.up[i, g] for i, g in model.choices))
    return model


def _add_to_parent(model: Any, family: Family, count: Callable[[int, int], Any]) -> None:
    for c, wanted in enumerate([] if family.parent is None else family.parent):
        _require(model, wanted, pyo.quicksum(count(i, c) for i in range(len(family.target))), wanted)


def _carry_descendants(model: Any, family: Family, count: Callable[[int, int], Any]) -> None:
    """Require that each child's classes split among its descendants, within their bounds and invariant totals."""
    if family.descendants is None:
        return
    child, limits = family.descendants.child, family.descendants.limits
    areas, classes = range(len(child)), range(limits.low.shape[1])
    low, high = limits.low.tolist(), limits.high.tolist()
    model.carried = pyo.Var(
        areas, classes, initialize=lambda _, d, k: low[d][k], bounds=lambda _, d, k: (low[d][k], high[d][k])
    )
    for d, total in enumerate([] if limits.total is None else limits.total):
        _require(model, total, pyo.quicksum(model.carried[d, k] for k in classes), total)
    cells = _grouped(family.classes, len(classes))
    for i, below in enumerate(_grouped(child, len(family.target))):
        for k in classes:
            in_class = pyo.quicksum(count(i, c) for c in cells[k])
            _require(model, 0, in_class - pyo.quicksum(model.carried[d, k] for d in below), 0)


def _require(model: Any, low: Any, expression: Any, high: Any) -> None:
    """Add low <= expression <= high, with bounds in people. One with no variable is left to the answer's check."""
    if not isinstance(expression, int | float):
        low, high = float(low) / model.unit, float(high) / model.unit if high < UNBOUNDED else math.inf
        start = pyo.value(expression)
        ends = low if low > start - FAR else None, high if high < start + FAR else None
        if low == high or ends != (None, None):
            model.rules.add(expression == low if low == high else (ends[0], expression, ends[1]))


def _grouped(group: Ints, count: int) -> list[list[int]]:
    """For each value below `count`, the positions in `group` that have it."""
    order = np.argsort(group, kind="stable")
    groups = np.split(order, np.searchsorted(group[order], np.arange(count + 1)))[1:-1]
    return [positions.tolist() for positions in groups]


def _unit(family: Family, totals: Floats | None) -> float:
    """A power of two, so that dividing by it is exact, that brings the targets within a thousand of every rule."""
    start = np.where(family.open, family.target, 0.0)
    off = max(family.violation(start, totals), np.abs(family.sums(start) - family.sum_target).max(initial=0))
    return float(2 ** np.ceil(np.log2(max(off / 1000, 1))))


def _least_miss(target: float) -> float | None:
    """The lower bound on a cell's distance from its target that keeps its count from being negative."""
    return -target if target < FAR else None


def fit(family: Family, totals: Floats | None, solver: str) -> Floats | None:
    """A family's fit by Pyomo, or None where it reaches no optimum. The descendants count only through the cuts."""
    proximal, last = family.proximal_weight, family.target
    for _ in range(MOST_PROXIMAL_STEPS):
        step = replace(family, target=np.where(proximal > 0, last, family.target), weight=family.weight + proximal)
        x = _fit_once(step, totals, solver)
        if x is None or (np.abs(x - last) * (proximal > 0)).max() <= 1e-3 * _unit(step, totals):
            return x
        last = x
    return None


def _fit_once(family: Family, totals: Floats | None, solver: str) -> Floats | None:
    """One step of the proximal point method: the first feasible optimum that any margin and method gives."""
    for margin in HOLDING_MARGINS if totals is not None else (0.0,):
        model = fit_model(family, totals, margin)
        for options in _methods(len(model.cells) + len(model.sums)):
            if not model.nvariables() or _solve(model, solver, options):
                x = np.zeros_like(family.target)
                for (i, c), miss in model.miss.items():
                    x[i, c] = max(family.target[i, c] + (miss.value or 0) * model.unit, 0)
                if family.violation(x, totals) < 1e-2:
                    return x
    return None


def _methods(variables: int) -> list[dict[str, Any]]:
    """HiGHS's two methods for a sum of squares, the quicker first."""
    active_set = {"qp_iteration_limit": PIVOTS * min(variables, ACTIVE_SET_VARIABLES) + 1000}
    methods: list[dict[str, Any]] = [active_set, {"solver": "hipo"}]
    return methods[:: 1 if variables < ACTIVE_SET_VARIABLES else -1]


def solve_squares(model: Any, solver: str) -> bool:
    """Load the optimum of a model whose objective is a sum of squares, if a solver reaches it."""
    return any(_solve(model, solver, options) for options in _methods(model.nvariables()))


def round_off(rounding: Rounding, solver: str) -> Bools | None:
    """Which nodes go up in the cheapest rounding, as children by nodes. None where the solver does not reach it."""
    up = np.zeros_like(rounding.free)
    if rounding.free.any():
        model = rounding_model(rounding)
        pivots = PIVOTS * model.nvariables() + 1000
        if not _solve(model, solver, {"solver": "simplex", "simplex_iteration_limit": pivots}):
            return None
        for (i, node), choice in model.up.items():
            up[i, node] = (choice.value or 0) > 0.5
    return up


def require_solver(name: str) -> Any:
    solver = SolverFactory(name)
    if solver is None or not solver.available():
        usable = ", ".join(f'"{known}"' for known in sorted(SolverFactory) if SolverFactory(known).available())
        problem = "knows no solver" if solver is None else "finds no installed and licensed copy of"
        raise ConfigError(f'solver.name: Pyomo {problem} "{name}". The solvers that can be used here: {usable}.')
    return solver


def _solve(model: Any, name: str, highs_options: dict[str, Any]) -> bool:
    """Whether the solver `name` reached an optimum, which is then loaded into the model."""
    options = highs_options | {"threads": 1, "ipm_iteration_limit": INTERIOR_STEPS} if name == "highs" else {}
    results = require_solver(name).solve(
        model, solver_options=options, load_solutions=False, raise_exception_on_nonoptimal_result=False
    )
    solved = results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    if solved:
        results.solution_loader.load_vars()
    return bool(solved)
