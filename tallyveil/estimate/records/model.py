"""The search's problem as a Pyomo model. A sort j is one combination of values in one leaf, and x_j records are of it.

    minimise    sum over cells c of  w_c (sum of x_j over the sorts that count in c  -  t_c)^2
    subject to  x_j >= 0, each group of sorts keeping its number of records, and the bounds

Counts may be fractions here. That relaxation is a convex quadratic problem, whose optimum no search can pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyomo.environ as pyo

from tallyveil.estimate.solve.models import solve_squares
from tallyveil.runtime.arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class RecordProblem:
    """The model's data, stated around the present solution, which has `present[j]` records of sort j.

    Records may change to any sort of their `group`. `counts_in` is sorts by the cells of every area, whose counts are
    now over their targets by `residual`. Each of `bounds` has some sorts, and the fewest and the most records that they
    may hold.
    """

    group: Ints
    present: Ints
    counts_in: Sparse
    residual: Floats
    weight: Floats
    bounds: Sequence[tuple[Ints, int, int]] = ()


def records_model(problem: RecordProblem) -> Any:
    """The header's problem in Pyomo. `count[j]` is x_j, and `residual[c]` is cell c's count less its target."""
    present, counted = problem.present.tolist(), problem.counts_in.tocsc()
    cells = np.flatnonzero(np.diff(counted.indptr)).tolist()

    model = pyo.ConcreteModel("records")
    model.count = pyo.Var(range(len(present)), initialize=lambda _, j: present[j], bounds=(0, None))
    model.residual = pyo.Var(cells, initialize=lambda _, c: float(problem.residual[c]))

    def records(sorts: Ints) -> Any:
        return pyo.quicksum(model.count[j] for j in sorts.tolist())

    model.rules = pyo.ConstraintList()
    for group in np.unique(problem.group):
        sorts = np.flatnonzero(problem.group == group)
        model.rules.add(records(sorts) == int(problem.present[sorts].sum()))
    for sorts, fewest, most in problem.bounds:
        model.rules.add((fewest, records(sorts), most))
    for c in cells:
        sorts = counted.indices[counted.indptr[c] : counted.indptr[c + 1]]
        target = float(problem.present[sorts].sum() - problem.residual[c])
        model.rules.add(model.residual[c] == records(sorts) - target)

    model.distance = pyo.Objective(expr=pyo.quicksum(float(problem.weight[c]) * model.residual[c] ** 2 for c in cells))
    return model


def possible_gain(problem: RecordProblem, solver: str) -> float | None:
    """How far the present objective lies above the bound, or None if the solver finds no optimum."""
    model = records_model(problem)
    present = pyo.value(model.distance)
    return float(present - pyo.value(model.distance)) if solve_squares(model, solver) else None
