"""From budgets to noise, and between rho and epsilon. Every rounding goes toward more privacy.

Neighbouring data sets differ in one changed record. How far that moves a query's answers is its sensitivity, which
`docs/privacy.md` proves for each kind of query.

Source: Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020).
"""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal, localcontext
from enum import StrEnum
from fractions import Fraction
from functools import cache


class Mechanism(StrEnum):
    GAUSSIAN = "discrete_gaussian"
    LAPLACE = "discrete_laplace"


@dataclass(frozen=True)
class Noise:
    """P(x) is proportional to exp(-x^2 / (2 parameter)) for the Gaussian, and exp(-|x| / parameter) else."""

    mechanism: Mechanism
    parameter: Fraction

    @property
    def variance(self) -> float:
        """What the measurements declare: sigma^2 for the Gaussian, the true variance for the Laplace."""
        if self.mechanism is Mechanism.GAUSSIAN:
            return float(self.parameter)
        rate = min(float(1 / self.parameter), 600.0)
        return 2 * math.exp(-rate) / math.expm1(-rate) ** 2


@dataclass(frozen=True)
class Guarantee:
    """rho-zCDP, which implies (epsilon, delta)-DP. `rho` is what the ledger charges."""

    rho: Fraction
    epsilon: float
    delta: Fraction


@dataclass(frozen=True)
class Sensitivity:
    """The most that one changed record moves a query's answers in all of a level's areas: in L1, and in squared L2."""

    l1: int
    squared: int


# A record leaves one cell and enters another.
ONE_RECORD = Sensitivity(2, 2)
# Two records do, as when a person leaves one household and joins another.
TWO_RECORDS = Sensitivity(4, 8)
# Those two cannot both leave one cell and both enter one cell, as one's counts only fall and the other's only rise.
TWO_OPPOSED = Sensitivity(4, 6)


def noise_for(mechanism: Mechanism, budget: Fraction, sensitivity: Sensitivity = ONE_RECORD) -> Noise:
    """The noise that makes one marginal cost `budget`: rho = squared / (2 sigma^2), or epsilon = l1 / scale."""
    gaussian = mechanism is Mechanism.GAUSSIAN
    return Noise(mechanism, sensitivity.squared / (2 * budget) if gaussian else sensitivity.l1 / budget)


def guarantee_of(mechanism: Mechanism, budget: Fraction, delta: Fraction) -> Guarantee:
    if mechanism is Mechanism.GAUSSIAN:
        return Guarantee(budget, epsilon_of_rho(budget, delta), delta)
    return Guarantee(budget**2 / 2, _float_at_least(budget), Fraction(0))


@cache
def epsilon_of_rho(rho: Fraction, delta: Fraction) -> float:
    """An epsilon at which rho-zCDP implies (epsilon, delta)-DP.

    For every order a > 1, epsilon = rho a + ln(1 - 1/a) + (ln(1/delta) - ln a) / (a - 1) is valid. Floating
    point only picks the order; the bound is then evaluated to 60 digits and rounded up.
    """
    if not rho:
        return 0.0
    # The derivative in a is zero where rho (a - 1)^2 + ln a = ln(1/delta), whose left side rises with a.
    low, high = 1e-30, 1e150
    for _ in range(200):
        middle = math.sqrt(low * high)
        rising = float(rho) * middle * middle + math.log1p(middle) > -math.log(delta)
        low, high = (low, middle) if rising else (middle, high)
    with localcontext(Context(prec=60, rounding=ROUND_CEILING)):
        excess = Decimal(high)
        order = 1 + excess
        surprise = (Decimal(delta.denominator) / delta.numerator).ln()
        bound = order * rho.numerator / rho.denominator + (excess / order).ln() + (surprise - order.ln()) / excess
    return _float_at_least(max(Fraction(bound), Fraction(0)) * (1 + Fraction(1, 10**20)) + Fraction(1, 10**40))


@cache
def rho_of_epsilon(epsilon: Fraction, delta: Fraction) -> Fraction:
    """The largest rho, to nine digits, that `epsilon_of_rho` takes to `epsilon` or less."""
    step = Fraction(10) ** math.ceil(math.log10(epsilon) + 1)
    rho, digits = Fraction(0), 0
    while digits < 9:
        while epsilon_of_rho(rho + step, delta) <= epsilon:
            rho += step
        step, digits = step / 10, digits + (rho > 0)
    return rho


def _float_at_least(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)
