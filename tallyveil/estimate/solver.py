"""Fit and round families, by the kernels or by Pyomo, and audit the one against the other."""

from collections import Counter
from dataclasses import dataclass, field, replace

from tallyveil.arrays import Bools, Floats, Ints
from tallyveil.errors import SolverFailed
from tallyveil.estimate import fit_kernel, round_kernel
from tallyveil.estimate.family import Family
from tallyveil.estimate.rounding import Rounding, build_rounding

# Who solved a family: the kernels alone; Pyomo's planned share under `auto`; Pyomo because a kernel could not
# certify its answer; or Pyomo because it was asked for.
SHARES = ("kernel", "top_levels", "fallback", "pyomo")


@dataclass(frozen=True, eq=False)
class Problem:
    """A family, the fit of its totals where they go first, and `nesting` at its cells."""

    family: Family
    first_pass: Family | None
    codes: Ints


@dataclass(frozen=True)
class Audit:
    """How far the kernels' optima are above Pyomo's: the fit's relatively, the rounding's in its whole units."""

    children: int
    cells: int
    fit_excess: float
    rounding_excess: int


@dataclass
class FamilySolver:
    """Under `auto`, `top_level` leaves the rounding to Pyomo."""

    mode: str
    pyomo_solver: str
    top_level: bool = False
    shares: Counter[str] = field(default_factory=Counter)

    def solve(self, problem: Problem) -> Ints:
        family = problem.family
        planned = self.top_level or family.descendants is not None
        self._share = "pyomo" if self.mode == "pyomo" else "top_levels" if planned else "kernel"
        totals = None if problem.first_pass is None else self._fit(problem.first_pass, None).sum(axis=1)
        rounding = build_rounding(family, self._fit(family, totals), problem.codes)
        counts = rounding.counts(self._round(rounding))
        if family.violation(counts):
            raise SolverFailed("A family's rounded counts break its rules. Please report this as a fault.")
        self.shares[self._share] += 1
        return counts

    def _fit(self, family: Family, totals: Floats | None) -> Floats:
        if self.mode == "auto" and family.descendants is None:
            if (fitted := fit_kernel.fit(family, totals)) is not None:
                return fitted
            self._share = "fallback"
        from tallyveil.estimate import models  # most workers never need Pyomo, which is slow to import

        if family.descendants is not None:
            # They seldom bind, and their variables, in the millions and of no cost, keep HiGHS from closing its gap.
            fitted = self._fit(replace(family, descendants=None), totals)
            if models.descendants_can_share(family, fitted, self.pyomo_solver):
                return fitted
        return models.fit(family, totals, self.pyomo_solver)

    def _round(self, rounding: Rounding) -> Bools:
        if self.mode == "auto" and not self.top_level and rounding.family.descendants is None:
            if (up := round_kernel.round_off(rounding)) is not None:
                return up
            self._share = "fallback"
        from tallyveil.estimate import models

        return models.round_off(rounding, self.pyomo_solver)


def audit(problem: Problem, pyomo_solver: str) -> Audit | None:
    """Give both solvers the same problem at each stage. None if either declines it, as then nothing compares."""
    from tallyveil.estimate import models

    totals, excesses = None, []
    try:
        for family in (problem.first_pass, problem.family):
            if family is not None:
                if (fitted := fit_kernel.fit(family, totals)) is None:
                    return None
                reference = family.objective(models.fit(family, totals, pyomo_solver))
                scale = max(reference, family.weight.max(), family.sum_weight.max(initial=0))
                excesses.append((family.objective(fitted) - reference) / scale)
                totals, last = fitted.sum(axis=1), fitted
        rounding = build_rounding(problem.family, last, problem.codes)
        if (up := round_kernel.round_off(rounding)) is None:
            return None
        dearer = rounding.cost_of(up) - rounding.cost_of(models.round_off(rounding, pyomo_solver))
    except SolverFailed:
        return None
    children, cells = problem.family.target.shape
    return Audit(children, cells, float(max(excesses)), dearer)
