"""What a lifetime budget buys over a number of periods.

Charges add up, so each period gets an equal part. If a true count moves by d a period, and a period alone measures it
with the variance s, then following the past leaves P' = 1 / (1 / (P + d^2) + 1 / s), starting from P = s. That is the
Kalman filter of a random walk. A release learns d from its measurements, so a plan can only show some values of it.
"""

import math
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from fractions import Fraction

from tallyveil.engines.forecasts import Accuracy, Forecast
from tallyveil.privacy.accounting import Guarantee, guarantee_of
from tallyveil.spec.specification import Specification

MOST_PERIODS = 1_000
# The values of d that are shown.
DRIFTS = (0, 1, 3, 10)


@dataclass(frozen=True, eq=False)
class SeriesPlan:
    """`each` is the forecast for one of the `periods`, alone."""

    periods: int
    each: Forecast
    lifetime: Guarantee

    @classmethod
    def of(cls, specification: Specification, periods: int, each: Forecast) -> "SeriesPlan":
        amount = periods * each.factor * specification.amount
        lifetime = guarantee_of(specification.mechanism, amount, specification.document.budget.delta)
        return cls(periods, each, replace(lifetime, rho=periods * each.guarantee.rho))

    def following(self, drift: float) -> Forecast:
        """The errors in the last period, if every count moves by about `drift` a period."""
        return replace(self.each, accuracy={key: self._last(alone, drift) for key, alone in self.each.accuracy.items()})

    def _last(self, alone: Accuracy, drift: float) -> Accuracy:
        if not (alone.is_noisy and 0 < alone.standard_error < math.inf):
            return alone
        left = 1.0
        for _ in range(self.periods - 1):
            left = 1 / (1 / (left + (drift / alone.standard_error) ** 2) + 1)
        return replace(alone, standard_error=alone.standard_error * left**0.5, within=alone.within * left**0.5)


def part_of(lifetime: Fraction, periods: int) -> Fraction:
    """A period's amount, rounded down to three digits so that it can be typed."""
    return Fraction(Context(3, ROUND_DOWN).divide(lifetime.numerator, lifetime.denominator * periods))
