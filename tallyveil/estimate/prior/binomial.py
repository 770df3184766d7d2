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
from tallyveil.runtime.compiled import compiled, inner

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
    each = np.array([_posteriors(*sample, m.ravel()[some], SHAPES, 0.0)[2:] for m in forecasts])
    scores = np.stack([np.log((1 - empty) * each[:, 0] + empty * each[:, 1]).sum(axis=1) for empty in EMPTIES], 2)
    forecast, _, empty = np.unravel_index(scores.argmax(), scores.shape)
    weights = np.exp(scores[forecast, :, empty] - scores.max())
    return Learnt(int(forecast), float(weights.sum() / (weights @ (1 / SHAPES))), float(EMPTIES[empty]))


def posterior(
    estimates: Floats, variances: Floats, forecasts: Sequence[Floats], prior: Learnt
) -> tuple[Floats, Floats]:
    """Each count's posterior mean and variance. Both are 0 where its forecast is."""
    forecast, shapes = forecasts[prior.forecast].ravel(), np.array([prior.shape])
    found = _posteriors(estimates.ravel(), variances.ravel(), forecast, shapes, prior.empty)
    return found[0].reshape(estimates.shape), found[1].reshape(estimates.shape)


@compiled
def _posteriors(estimates: Floats, variances: Floats, expected: Floats, shapes: Floats, empty: float) -> Floats:
    """As estimates by shapes: the posterior means and variances, and the likelihood if not `empty`, and if so."""
    found, sums = np.zeros((4, len(estimates), len(shapes))), np.empty((5, len(shapes)))
    for i in range(len(estimates)):
        if expected[i] <= 0:
            found[2:, i] = 1.0
            continue
        noise = max(variances[i], FINEST)
        if 2 * WINDOW * math.sqrt(noise) > MOST_TERMS or estimates[i] > 1e6:
            origin = _by_normal(estimates[i], noise, expected[i], shapes, sums)
        else:
            origin = _by_sum(estimates[i], noise, expected[i], shapes, sums)
        if_empty = math.exp(-(max(estimates[i], -WINDOW * math.sqrt(noise)) ** 2) / (2 * noise))
        for s in range(len(shapes)):
            likelihood, shift = sums[0, s], sums[1, s] / sums[0, s]
            mean, variance = origin + shift, max(sums[2, s] / likelihood - shift**2, 0.0)
            filled = (1 - empty) * likelihood / ((1 - empty) * likelihood + empty * if_empty)
            found[0, i, s], found[1, i, s] = filled * mean, filled * (variance + (1 - filled) * mean**2)
            found[2, i, s], found[3, i, s] = likelihood, if_empty
    return found


@inner
def _mass(count: int, mean: float, shape: float) -> float:
    """The negative binomial's probability of a count."""
    log = -shape * math.log1p(mean / shape)
    if count:
        ways = math.lgamma(count + shape) - math.lgamma(shape) - math.lgamma(count + 1)
        log += ways - count * math.log1p(shape / mean)
    return math.exp(log)


@inner
def _by_sum(estimate: float, variance: float, expected: float, shapes: Floats, sums: Floats) -> float:
    """Fill three rows of `sums` with sums of prior(k) exp(-(k - estimate)^2 / (2 variance)) times 1, k and k^2.

    There k counts from the origin that is returned. The prior is `near` + `wide` + `anywhere`, and the exponential is
    `fit`. Each follows from its value for k - 1, and only `near` differs between the shapes.
    """
    radius, estimate = WINDOW * math.sqrt(variance), max(estimate, -WINDOW * math.sqrt(variance))
    first, wide_mean, near, odds = max(int(estimate - radius + 0.5), 0), max(expected, 1.0), sums[3], sums[4]
    for s in range(len(shapes)):
        near[s], odds[s] = (1 - WIDE_SHARE) * _mass(first, expected, shapes[s]), expected / (expected + shapes[s])
        sums[0, s] = sums[1, s] = sums[2, s] = 0.0
    # The last term keeps any count possible, however far out.
    wide, anywhere = WIDE_SHARE * _mass(first, wide_mean, WIDE_SHAPE), WIDE_SHARE**2 / (1 + max(estimate, 0)) ** 2
    wide_odds, fit = wide_mean / (wide_mean + WIDE_SHAPE), math.exp(-((first - estimate) ** 2) / (2 * variance))
    step, bend = math.exp((estimate - first - 0.5) / variance), math.exp(-1 / variance)
    for k in range(max(int(estimate + radius + 0.5), first) - first + 1):
        count, over_next = first + k, 1 / (first + k + 1)
        for s in range(len(shapes)):
            weight = (near[s] + wide + anywhere) * fit
            sums[0, s] += weight
            sums[1, s] += weight * k
            sums[2, s] += weight * k * k
            near[s] *= odds[s] * (count + shapes[s]) * over_next
        wide *= wide_odds * (count + WIDE_SHAPE) * over_next
        fit, step = fit * step, step * bend
    return first


@inner
def _by_normal(estimate: float, variance: float, expected: float, shapes: Floats, sums: Floats) -> float:
    """As `_by_sum`, for wide noise or a huge count.

    The prior is taken as a mixture of normals around `expected`. `parts` has each one's weight and variance.
    """
    for s in range(len(shapes)):
        sums[0, s] = sums[1, s] = sums[2, s] = 0.0
        parts = (
            (1 - WIDE_SHARE, expected + expected**2 / shapes[s]),
            (WIDE_SHARE, max(expected, 1.0) ** 2 / WIDE_SHAPE),
            (WIDE_SHARE**2, max(estimate - expected, 1.0) ** 2 if estimate > 0 else expected**2),
        )
        for share, spread in parts:
            gain = spread / (spread + variance)
            distance = min((estimate - expected) ** 2 / (2 * (spread + variance)), 600)
            weight = share * math.sqrt(1 - gain + 1e-30) * math.exp(-distance)
            shift = max(expected + gain * (estimate - expected), 0.0) - expected
            sums[0, s] += weight
            sums[1, s] += weight * shift
            sums[2, s] += weight * (shift**2 + gain * variance)
    return expected
