"""The fit and the rounding as Pyomo models. They are the definition; `docs/method.md` has the mathematics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.contrib.solver.common.factory import SolverFactory
from pyomo.contrib.solver.common.results import TerminationCondition

from tallyveil.arrays import Bools, Floats
from tallyveil.errors import ConfigError, SolverFailed
from tallyveil.estimate.family import Family
from tallyveil.estimate.limits import UNBOUNDED
from tallyveil.estimate.rounding import Rounding

# HiGHS's active-set method is the quicker below this many variables, and stalls far above it.
ACTIVE_SET_VARIABLES = 1200
# A first pass's totals carry the solver's error, so they are held within the first margin that is feasible.
HOLDING_MARGINS = (0.0, 1e-6, 1e-4)
# A fit of hundreds of millions of people carries about this much error in its sums.
CARRYING_MARGIN = 1e-3


def fit_model(family: Family, totals: Floats | None = None, margin: float = 0.0) -> Any:
    """Variables are distances from the targets, which keeps the objective diagonal and well scaled."""
    target, weight, is_open = family.target.tolist(), family.weight.tolist(), family.open
    children, cells = range(len(target)), range(len(family.classes))
    members = [own.tolist() for own in np.split(family.members, family.starts[1:])[:-1]]

    model = pyo.ConcreteModel("fit")
    model.cells = pyo.Set(initialize=[(i, c) for i in children for c in cells if is_open[i, c]], dimen=2)
    model.sums = pyo.Set(initialize=[(i, s) for i in children for s in range(len(members))], dimen=2)
    model.miss = pyo.Var(model.cells, bounds=lambda _, i, c: (-target[i][c], None))  # no count is negative
    model.sum_miss = pyo.Var(model.sums)

    def count(i: int, c: int) -> Any:
        return target[i][c] + model.miss[i, c] if is_open[i, c] else 0

    model.sum_is_of_cells = pyo.Constraint(
        model.sums,
        rule=lambda _, i, s: sum(count(i, c) for c in members[s]) == family.sum_target[i, s] + model.sum_miss[i, s],
    )
    model.rules = pyo.ConstraintList()
    for i in children:
        total = sum(count(i, c) for c in cells)
        if family.limits.total is not None:
            _require(model, family.limits.total[i], total, family.limits.total[i])
        elif totals is not None:
            _require(model, totals[i] - margin, total, totals[i] + margin)
        for k in np.unique(family.classes):
            in_class = sum(count(i, c) for c in np.flatnonzero(family.classes == k).tolist())
            _require(model, family.limits.low[i, k], in_class, family.limits.high[i, k])
    _add_to_parent(model, family, count)
    _carry_descendants(model, family, count)

    scale = max(family.weight.max(), family.sum_weight.max(initial=0))
    model.distance = pyo.Objective(
        expr=pyo.quicksum(weight[i][c] / scale * model.miss[i, c] ** 2 for i, c in model.cells)
        + pyo.quicksum(family.sum_weight[i, s] / scale * model.sum_miss[i, s] ** 2 for i, s in model.sums)
    )
    return model


def rounding_model(rounding: Rounding) -> Any:
    """The constraints form a network, so the linear programme's corners are whole."""
    floor, cost, free = rounding.floor.tolist(), rounding.cost.tolist(), rounding.free
    under = [np.flatnonzero(rounding.above == node).tolist() for node in range(rounding.first_cell)]

    model = pyo.ConcreteModel("rounding")
    model.choices = pyo.Set(initialize=[(i, node) for i, node in np.argwhere(free).tolist()], dimen=2)
    model.up = pyo.Var(model.choices, bounds=(0, 1))

    def rounded(i: int, node: int) -> Any:
        return floor[i][node] + model.up[i, node] if free[i, node] else floor[i][node]

    def count(i: int, c: int) -> Any:
        return rounded(i, rounding.first_cell + c)

    model.rules = pyo.ConstraintList()
    for i in range(len(floor)):
        for node, parts in enumerate(under):
            _require(model, 0, rounded(i, node) - sum(rounded(i, part) for part in parts), 0)
    _add_to_parent(model, rounding.family, count)
    _carry_descendants(model, rounding.family, count)

    model.distance = pyo.Objective(expr=pyo.quicksum(cost[i][g] * model.up[i, g] for i, g in model.choices))
    return model


def _add_to_parent(model: Any, family: Family, count: Callable[[int, int], Any]) -> None:
    for c, own in enumerate([] if family.parent is None else family.parent):
        _require(model, own, sum(count(i, c) for i in range(len(family.target))), own)


def _carry_descendants(model: Any, family: Family, count: Callable[[int, int], Any], margin: float = 0.0) -> None:
    """Each child's classes must split among its descendants, within their bounds and invariant totals."""
    if family.descendants is None:
        return
    child, limits = family.descendants.child, family.descendants.limits
    areas, classes = range(len(child)), range(limits.low.shape[1])
    model.carried = pyo.Var(areas, classes, bounds=lambda _, d, k: (int(limits.low[d, k]), int(limits.high[d, k])))
    for d, total in enumerate([] if limits.total is None else limits.total):
        _require(model, total, sum(model.carried[d, k] for k in classes), total)
    for i in range(len(family.target)):
        for k in classes:
            own = sum(count(i, c) for c in np.flatnonzero(family.classes == k).tolist())
            below = sum(model.carried[d, k] for d in np.flatnonzero(child == i).tolist())
            _require(model, -margin, own - below, margin)


def _require(model: Any, low: Any, expression: Any, high: Any) -> None:
    """Conditions with no variable left are settled already, and the answer is checked against all of them."""
    if not isinstance(expression, int | float):
        low, high = float(low), float(high)
        model.rules.add(expression == low if low == high else (low, expression, high if high < UNBOUNDED else None))


def fit(family: Family, totals: Floats | None, solver: str) -> Floats:
    for margin in HOLDING_MARGINS if totals is not None else (0.0,):
        model = fit_model(family, totals, margin)
        size = len(model.cells) + len(model.sums)
        active_set, interior = {"qp_iteration_limit": 20 * size + 1000}, {"solver": "hipo"}
        for options in (active_set, interior)[:: 1 if size < ACTIVE_SET_VARIABLES else -1]:
            if _solve(model, solver, options):
                x = np.zeros_like(family.target)
                for (i, c), miss in model.miss.items():
                    x[i, c] = max(family.target[i, c] + (miss.value or 0), 0)
                if family.violation(x, totals) < 1e-2:
                    return x
    raise _failure("fit", solver)


def descendants_can_share(family: Family, x: Floats, solver: str) -> bool:
    """Whether a fit that ignored the descendants suits them all the same."""
    model = pyo.ConcreteModel("carrying")
    model.rules = pyo.ConstraintList()
    _carry_descendants(model, family, lambda i, c: float(x[i, c]), CARRYING_MARGIN)
    model.nothing = pyo.Objective(expr=0)
    return _solve(model, solver, {"solver": "simplex"})


def round_off(rounding: Rounding, solver: str) -> Bools:
    up = np.zeros_like(rounding.free)
    if rounding.free.any():
        model = rounding_model(rounding)
        if not _solve(model, solver, {"solver": "simplex"}):
            raise _failure("rounding", solver)
        for (i, node), choice in model.up.items():
            up[i, node] = (choice.value or 0) > 0.5
    return up


def require_solver(name: str) -> Any:
    solver = SolverFactory(name)
    if solver is None or not solver.available():
        raise ConfigError(f'solver.name: Pyomo cannot use "{name}". Install it, or use "highs".')
    return solver


def _solve(model: Any, name: str, highs_options: dict[str, Any]) -> bool:
    options = highs_options | {"threads": 1} if name == "highs" else {}
    results = require_solver(name).solve(
        model, solver_options=options, load_solutions=False, raise_exception_on_nonoptimal_result=False
    )
    solved = results.termination_condition == TerminationCondition.convergenceCriteriaSatisfied
    if solved:
        results.solution_loader.load_vars()
    return bool(solved)


def _failure(problem: str, solver: str) -> SolverFailed:
    return SolverFailed(
        f"The solver {solver} found no optimum for a family's {problem}. The measurements are kept, so another "
        "--solver, --estimator or solver.name can finish the release with no second charge."
    )
