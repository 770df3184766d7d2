"""An empirical Bayes posterior for counts that were each estimated with normal noise.

    count ~ zero with the probability `empty`, and else negative binomial with the mean m and the variance m + m^2 / r
    estimate ~ normal with the mean count, and a known variance

The caller offers one or more `forecasts` of the means m. The forecast, the shape r and `empty` are learnt together, by
marginal likelihood. A small part of the prior is far wider, so that it cannot hold a precise measurement back.

Source: parametric empirical Bayes, as in Morris (1983).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.compiled import compiled

# The shapes and the chances of being empty that are tried, and on how many cells. Each trades time for fit.
SHAPES, EMPTIES, CELLS_LEARNT_FROM = (
    4.0 ** np.arange(-1.5, 6.5, 0.5),
    np.array([0, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6]),
    2_000,
)
# A count that is expected to be smaller says next to nothing of the prior, and is not learnt from.
TELLING = 0.02
# The wide part's weight and shape. More weight believes an unusual count sooner, and unusual noise too.
WIDE_SHARE, WIDE_SHAPE = 0.002, 0.2
# Counts within WINDOW standard deviations of the estimate are summed over. Past MOST_TERMS, a quicker normal law does.
WINDOW, MOST_TERMS = 5.0, 160
# Noise with less variance is taken to have this much, which keeps the likelihood of a neighbouring count above zero.
FINEST = 1e-2


class Learnt(NamedTuple):
    """What is learnt: the number of the best forecast, the shape r, and the chance of being `empty`."""

    forecast: int
    shape: float
    empty: float


def learn(estimates: Floats, variances: Floats, forecasts: Sequence[Floats]) -> Learnt:
    """The forecast and `empty` under which a sample of the estimates is likeliest, and the shape that goes with them.

    1 / r is its mean over SHAPES, weighed by likelihood. So where the noise hides the spread, the prior is a wide one.
    """
    telling = np.flatnonzero(forecasts[0] > TELLING)
    some = np.random.default_rng(0).choice(telling, min(len(telling), CELLS_LEARNT_FROM), replace=False)
    sample = estimates.ravel()[some], variances.ravel()[some]
    each = np.array([[_posteriors(*sample, m.ravel()[some], r, 0.0)[2:] for r in SHAPES] for m in forecasts])
    scores = np.stack([np.log((1 - empty) * each[:, :, 0] + empty * each[:, :, 1]).sum(axis=2) for empty in EMPTIES], 2)
    forecast, _, empty = np.unravel_index(scores.argmax(), scores.shape)
    weights = np.exp(scores[forecast, :, empty] - scores.max())
    return Learnt(int(forecast), float(weights.sum() / (weights @ (1 / SHAPES))), float(EMPTIES[empty]))


def posterior(
    estimates: Floats, variances: Floats, forecasts: Sequence[Floats], prior: Learnt
) -> tuple[Floats, Floats]:
    """Each count's posterior mean and variance. Both are 0 where its forecast is."""
    found = _posteriors(
        estimates.ravel(), variances.ravel(), forecasts[prior.forecast].ravel(), prior.shape, prior.empty
    )
    return found[0].reshape(estimates.shape), found[1].reshape(estimates.shape)


@compiled
def _posteriors(estimates: Floats, variances: Floats, expected: Floats, shape: float, empty: float) -> Floats:
    """Four rows: the posterior means and variances, and each estimate's likelihood if not `empty`, and if so."""
    found = np.zeros((4, len(estimates)))
    for i in range(len(estimates)):
        if expected[i] <= 0:
            found[2, i] = found[3, i] = 1.0
            continue
        noise = max(variances[i], FINEST)
        if 2 * WINDOW * math.sqrt(noise) > MOST_TERMS or estimates[i] > 1e6:
            mean, variance, likelihood = _by_normal(estimates[i], noise, expected[i], shape)
        else:
            mean, variance, likelihood = _by_sum(estimates[i], noise, expected[i], shape)
        if_empty = math.exp(-(max(estimates[i], -WINDOW * math.sqrt(noise)) ** 2) / (2 * noise))
        filled = (1 - empty) * likelihood / ((1 - empty) * likelihood + empty * if_empty)
        found[0, i], found[1, i] = filled * mean, filled * (variance + (1 - filled) * mean**2)
        found[2, i], found[3, i] = likelihood, if_empty
    return found


@compiled
def _mass(count: int, mean: float, shape: float) -> float:
    """The negative binomial's probability of a count."""
    log = -shape * math.log1p(mean / shape)
    if count:
        ways = math.lgamma(count + shape) - math.lgamma(shape) - math.lgamma(count + 1)
        log += ways - count * math.log1p(shape / mean)
    return math.exp(log)


@compiled
def _by_sum(estimate: float, variance: float, expected: float, shape: float) -> tuple[float, float, float]:
    """One cell's posterior mean, variance and likelihood: sums of prior(k) exp(-(k - estimate)^2 / (2 variance)).

    The prior is `near` + `wide` + `anywhere`, and the exponential is `fit`. Each follows from its value for k - 1.
    """
    radius, estimate = WINDOW * math.sqrt(variance), max(estimate, -WINDOW * math.sqrt(variance))
    first, wide_mean = max(int(estimate - radius + 0.5), 0), max(expected, 1.0)
    near = (1 - WIDE_SHARE) * _mass(first, expected, shape)
    # The last term keeps any count possible, however far out.
    wide, anywhere = WIDE_SHARE * _mass(first, wide_mean, WIDE_SHAPE), WIDE_SHARE**2 / (1 + max(estimate, 0)) ** 2
    odds, wide_odds = expected / (expected + shape), wide_mean / (wide_mean + WIDE_SHAPE)
    fit = math.exp(-((first - estimate) ** 2) / (2 * variance))
    step, bend = math.exp((estimate - first - 0.5) / variance), math.exp(-1 / variance)
    total = moment = square = 0.0
    for k in range(max(int(estimate + radius + 0.5), first) - first + 1):
        weight, count = (near + wide + anywhere) * fit, first + k
        total, moment, square = total + weight, moment + weight * k, square + weight * k * k
        near *= odds * (count + shape) / (count + 1)
        wide *= wide_odds * (count + WIDE_SHAPE) / (count + 1)
        fit, step = fit * step, step * bend
    return first + moment / total, max(square / total - (moment / total) ** 2, 0.0), total


@compiled
def _by_normal(estimate: float, variance: float, expected: float, shape: float) -> tuple[float, float, float]:
    """One cell's posterior mean, variance and likelihood, for wide noise or a huge count.

    The prior is taken as a mixture of normals around `expected`. `parts` has each one's weight and variance.
    """
    total = moment = square = 0.0
    parts = (
        (1 - WIDE_SHARE, expected + expected**2 / shape),
        (WIDE_SHARE, max(expected, 1.0) ** 2 / WIDE_SHAPE),
        (WIDE_SHARE**2, max(estimate - expected, 1.0) ** 2 if estimate > 0 else expected**2),
    )
    for share, spread in parts:
        gain = spread / (spread + variance)
        distance = min((estimate - expected) ** 2 / (2 * (spread + variance)), 600)
        weight = share * math.sqrt(1 - gain + 1e-30) * math.exp(-distance)
        shift = max(expected + gain * (estimate - expected), 0.0) - expected
        total, moment, square = total + weight, moment + weight * shift, square + weight * (shift**2 + gain * variance)
    return expected + moment / total, max(square / total - (moment / total) ** 2, 0.0), total
