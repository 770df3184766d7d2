"""Fit and round one family."""

from dataclasses import dataclass

from tallyveil.arrays import Floats, Ints
from tallyveil.errors import SolverFailed
from tallyveil.estimate import models
from tallyveil.estimate.family import Family
from tallyveil.estimate.rounding import build_rounding


@dataclass
class FamilySolver:
    pyomo_solver: str

    def solve(self, family: Family, first_pass: Family | None, codes: Ints) -> Ints:
        totals = None if first_pass is None else self.fit(first_pass, None).sum(axis=1)
        rounding = build_rounding(family, self.fit(family, totals), codes)
        counts = rounding.counts(models.round_off(rounding, self.pyomo_solver))
        if family.violation(counts):
            raise SolverFailed("A family's rounded counts break its rules. Please report this as a fault.")
        return counts

    def fit(self, family: Family, totals: Floats | None) -> Floats:
        return models.fit(family, totals, self.pyomo_solver)
