"""Give the kernels and Pyomo the same problem at each stage, and compare their optima.

For the fit's objective Q, the excess is (Q(kernel) - Q(Pyomo)) / max(Q(Pyomo), the heaviest weight). For the rounding
it is the difference in cost. The gate judges both.
"""

from dataclasses import dataclass, replace

import numpy as np

from tallyveil.estimate.solve import fit_kernel, round_kernel
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.rounding import build_rounding
from tallyveil.estimate.solve.solver import Problem
from tallyveil.runtime.arrays import Ints

# The children times cells that are audited. Pyomo takes a few seconds on so many; more would check more, and slowly.
QUICK_AUDIT = 3_000


@dataclass(frozen=True)
class Audit:
    """How far the kernels' optima are above Pyomo's: the fit's relatively, the rounding's in its whole units."""

    children: int
    cells: int
    fit_excess: float
    rounding_excess: int


def audit(problem: Problem, pyomo_solver: str) -> Audit | None:
    """Compare the solvers on one family, without its descendants. None if either reaches no optimum."""
    from tallyveil.estimate.solve import models

    totals, excesses, alone = None, [], replace(problem.family, descendants=None)
    for family in filter(None, (problem.first_pass, alone)):
        fitted, certified = fit_kernel.fit(family, totals)
        # Pyomo's ties start at the kernel's answer, which it leaves at once for any better fit.
        tied = replace(family, target=np.where(family.weight > 0, family.target, fitted))
        if not certified or (reference := models.fit(tied, totals, pyomo_solver)) is None:
            return None
        optimum = family.objective(reference)
        excesses.append((family.objective(fitted) - optimum) / max(optimum, family.heaviest))
        totals = fitted.sum(axis=1)
    rounding = build_rounding(alone, fitted, problem.codes)
    ours, theirs = round_kernel.round_off(rounding), models.round_off(rounding, pyomo_solver)
    if ours is None or theirs is None:
        return None
    children, cells = alone.target.shape
    return Audit(children, cells, float(max(excesses)), rounding.cost_of(ours) - rounding.cost_of(theirs))


def quick_part(problem: Problem, counts: Ints) -> Problem:
    """A wide family's first children, as a family of their own whose parent is the sum of their counts.

    `counts` is the whole family's solution, as children by cells. A small family is returned as it is.
    """
    family = problem.family
    kept = slice(max(QUICK_AUDIT // family.target.shape[1], 2))
    if kept.stop >= len(counts) or not counts[kept].any():
        return problem
    arrays = {name: getattr(family, name)[kept] for name in ("target", "weight", "sum_target", "sum_weight")}
    part: Family = replace(family, parent=np.sum(counts[kept], axis=0), limits=family.limits[kept], **arrays)
    first = problem.first_pass and part.of_totals(
        problem.first_pass.sum_target[kept], problem.first_pass.sum_weight[kept]
    )
    return Problem(part, first, problem.codes)
