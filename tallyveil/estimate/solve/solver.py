"""Fit and round a family, by the kernels or by Pyomo. Where neither can, mend the nearest answer.

The order is the TopDown algorithm's (Abowd et al. 2022): least squares for the totals where they go first, then for the
cells, and then controlled rounding. What a child's descendants need enters the fit as cutting planes.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from tallyveil.estimate.solve import fit_kernel, round_kernel
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.mending import PARTS, broken_cuts, mend
from tallyveil.estimate.solve.rounding import Rounding, build_rounding
from tallyveil.runtime.arrays import Bools, Floats, Ints

# Who solved a family: the kernels alone; Pyomo's planned share under `auto`; Pyomo because a kernel could not
# certify its answer; Pyomo because it was asked for; or nobody to optimality, though every rule is kept.
OUTCOMES = ("kernel", "top_levels", "fallback", "pyomo", "uncertified")
# Under `auto`, Pyomo gets no family with more children times cells. It would take minutes and gigabytes.
LARGEST_FOR_PYOMO = 30_000
MOST_ROUNDS_OF_CUTS = 100  # after so many, the family is mended and counted as uncertified


@dataclass(frozen=True, eq=False)
class Problem:
    """All that is needed to split one parent: the fit, a first fit of its totals if any, and `nesting` at its cells."""

    family: Family
    first_pass: Family | None
    codes: Ints


@dataclass
class FamilySolver:
    """Solves families, and counts in `outcomes` who did. In the mode `auto`, Pyomo rounds a `top_level`.

    Fits and counts are children by cells. `totals` are the children's from a first pass, which the fit then holds.
    """

    mode: str
    pyomo_solver: str
    top_level: bool = False
    outcomes: Counter[str] = field(default_factory=Counter)

    def solve(self, problem: Problem) -> Ints:
        """Whole counts that keep every rule, whatever the solvers do."""
        family, self._outcome = problem.family, "pyomo" if self.mode == "pyomo" else "kernel"
        totals = None if problem.first_pass is None else self._fit(problem.first_pass, None).sum(axis=1)
        fitted = self._fit_for_descendants(family, totals)
        counts = self._round(family, fitted, problem.codes)
        if counts is None:
            self._note("uncertified")
            fitted = mend(family, fitted, PARTS) / PARTS
            counts = self._round(family, fitted, problem.codes)
        self.outcomes[self._outcome] += 1
        return mend(family, fitted) if counts is None else counts

    def _fit_for_descendants(self, family: Family, totals: Floats | None) -> Floats:
        """Add the conditions that a fit breaks, and fit again, until the descendants can share it."""
        for _ in range(MOST_ROUNDS_OF_CUTS):
            fitted = self._fit(family, totals)
            if self._outcome == "uncertified" or not (cuts := broken_cuts(family, fitted, PARTS)):
                return fitted
            family = replace(family, cuts=(*family.cuts, *cuts))
        self._note("uncertified")
        return fitted

    def _fit(self, family: Family, totals: Floats | None) -> Floats:
        """The first optimum that the kernel or Pyomo reaches, or else the kernel's last point, mended.

        A fit is `certified` if it meets the conditions of optimality. `mend` makes any point keep the rules, in whole
        multiples of 1 / PARTS.
        """
        attempt = fit_kernel.fit(family, totals) if self.mode == "auto" else None
        if attempt and attempt.certified:
            return attempt.x
        if self._suits_pyomo(family):
            from tallyveil.estimate.solve import models  # most workers never need Pyomo, which is slow to import

            if (fitted := models.fit(family, totals, self.pyomo_solver)) is not None:
                self._note("fallback")
                return fitted
        x, certified = attempt or fit_kernel.fit(family, totals)
        if certified:
            self._outcome = "uncertified" if self._outcome == "uncertified" else "kernel"
            return x
        self._note("uncertified")
        return mend(family, x, PARTS) / PARTS

    def _round(self, family: Family, fitted: Floats, codes: Ints) -> Ints | None:
        """The counts from the first solver whose rounding keeps the rules, or None. `codes` is `Problem.codes`.

        Descendants seldom bind, so they enter the rounding only if the first try fails.
        """
        free = build_rounding(replace(family, descendants=None), fitted, codes)
        planned = self.mode == "pyomo" or self.top_level
        ways = [(self._by_pyomo, free), (round_kernel.round_off, free)][:: 1 if planned else -1]
        if family.descendants is not None:
            ways[1:] = [(self._by_pyomo, replace(free, family=family)), ways[1]]
        for round_off, rounding in ways:
            if (up := round_off(rounding)) is not None:
                counts = rounding.counts(up)
                if not family.violation(counts) and not broken_cuts(family, counts):
                    return counts
        return None

    def _by_pyomo(self, rounding: Rounding) -> Bools | None:
        if not self._suits_pyomo(rounding.family):
            return None
        from tallyveil.estimate.solve import models

        self._note("top_levels" if self.top_level else "fallback")
        return models.round_off(rounding, self.pyomo_solver)

    def _suits_pyomo(self, family: Family) -> bool:
        carried = 0 if family.descendants is None else family.descendants.limits.low.size
        return self.mode == "pyomo" or max(family.target.size, carried // 10) <= LARGEST_FOR_PYOMO

    def _note(self, outcome: str) -> None:
        """A family is counted under the worst of its `OUTCOMES`."""
        self._outcome = max(self._outcome, outcome, key=OUTCOMES.index)
