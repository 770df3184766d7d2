"""The best that any test for one person's record can do, whatever else the tester knows.

A test says which of two neighbouring data sets a release came from. Its answer is post-processing, so the chances of a
"yes" under the two, its power and its rate of false positives, are as close as the guarantee requires.

Sources: Wasserman and Zhou, "A Statistical Framework for Differential Privacy" (2010), for pure DP. Kifer et al.,
"Bayesian and Frequentist Semantics for Common Variations of Differential Privacy" (arXiv 2209.03310), for zCDP.
"""

import math
from collections.abc import Callable

import numpy as np

from tallyveil.privacy.accounting import Guarantee
from tallyveil.runtime.arrays import Floats

# Every order gives a valid bound, so leaving some out can only overstate the power.
ORDERS = 1 + np.geomspace(1e-4, 1e6, 1000)


def most_power(guarantee: Guarantee, false_positives: float) -> float:
    """An upper bound on the rate of true positives. A `delta` of zero marks pure DP."""
    if guarantee.delta:
        return _under_zcdp(float(guarantee.rho), false_positives, lambda _: false_positives)
    factor = math.exp(min(guarantee.epsilon, 700))
    return min(factor * false_positives, 1 - (1 - false_positives) / factor)


def most_right(guarantee: Guarantee) -> float:
    """An upper bound on the chance of guessing right between two data sets that were equally likely.

    The pairs of error rates that a guarantee allows are a convex set, and symmetric. So the best guess is as often
    wrong one way as the other.
    """
    if guarantee.delta:
        return _under_zcdp(float(guarantee.rho), 0.5, lambda power: 1 - power)
    return 1 / (1 + math.exp(-guarantee.epsilon))


def _under_zcdp(rho: float, possible: float, false_positives: Callable[[float], float]) -> float:
    """The greatest power that a test can have under rho-zCDP, from one that is `possible`, and its rate at each power.

    At each order a, the Renyi divergence between the two answers is at most rho a, in both directions.

    The continuous Gaussian's own curve lies lower, but the discrete Gaussian can pass it.
    """
    impossible = 1.0
    for _ in range(40):
        power = (possible + impossible) / 2
        divergences = np.maximum(
            _divergences(power, false_positives(power)), _divergences(false_positives(power), power)
        )
        possible, impossible = (power, impossible) if (divergences <= rho * ORDERS).all() else (possible, power)
    return impossible


def _divergences(p: float, q: float) -> Floats:
    """The Renyi divergence of a coin with the chance p from one with the chance q, at each order."""
    yes, no = (ORDERS * math.log(a) + (1 - ORDERS) * math.log(b) for a, b in ((p, q), (1 - p, 1 - q)))
    divergences: Floats = np.logaddexp(yes, no) / (ORDERS - 1)
    return divergences
