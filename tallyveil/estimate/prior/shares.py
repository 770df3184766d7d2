"""A programme's empirical Bayes prior: each cell is negative binomial, around what its parent's shares give.

    count ~ negative binomial with the mean m = the area's size x the parent's share, and the variance m + m^2 / r
    pooled estimate ~ normal with the mean count, and the pooled variance

The shape r is learnt for each marginal and partition, by maximum marginal likelihood. A small part of the prior is far
wider, so that it cannot hold a precise measurement back.

In the code, m is `expected` and r is `shape`.

Source: parametric empirical Bayes, as in Morris (1983).
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tallyveil.estimate.pool.marginals import Measured
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.cells import Marginal

# The shapes r that are tried, the cells that they are tried on, and the sweeps of raking. Each trades time for fit.
SHAPES, CELLS_LEARNT_FROM, RAKINGS = 4.0 ** np.arange(-1.5, 6.5, 0.5), 2_000, 3
# The wide part's weight and shape. More weight believes an unusual count sooner, and unusual noise too.
WIDE_SHARE, WIDE_SHAPE = 0.002, 0.2
# Counts within WINDOW standard deviations of the estimate are summed over. Past MOST_TERMS, a quicker normal law does.
WINDOW, MOST_TERMS = 5.0, 160


@dataclass(frozen=True, eq=False)
class PooledAreas:
    """All that a partition's targets are made from. Arrays are areas by the cells of the level's `marginals`.

    `estimates` and `variances` are the pooled ones. `parents` has the targets of each area's parent, and `possible` the
    cells that no rule makes zero. Where the totals are not the `sizes`, and are left to the search, `expected` has
    their prior means. `shapes` has each prior's r in the order of use. Any that it lacks are learnt, and added to it.
    """

    marginals: Sequence[Marginal]
    measured: Measured
    finest_variance: float
    estimates: Floats
    variances: Floats
    sizes: Ints
    parents: Floats | None
    possible: Bools
    expected: Floats | None
    shapes: list[float]


def posteriors(pooled: PooledAreas) -> tuple[Floats, Floats]:
    """Each cell's posterior mean and variance, as areas by the level's cells. Cell 0 is the total.

    An area differs from its parent more in its margins than in how its axes go together. So the prior is raked to the
    margins of a first posterior, and applied again.
    """
    means, variances = np.empty((2, *pooled.estimates.shape))
    turns = itertools.count()

    def posterior(estimates: Floats, variances: Floats, expected: Floats) -> tuple[Floats, Floats]:
        cells = [np.ravel(array) for array in (estimates, np.maximum(variances, 1e-2), expected)]
        if (turn := next(turns)) == len(pooled.shapes):
            pooled.shapes.append(_likeliest_shape(*cells))
        mean, variance, _ = _posteriors(cells[0], cells[1], cells[2], pooled.shapes[turn])
        return mean.reshape(estimates.shape), variance.reshape(estimates.shape)

    totals, marginals = pooled.sizes.astype(float), pooled.marginals
    if pooled.expected is not None:
        means[:, 0], variances[:, 0] = posterior(pooled.estimates[:, 0], pooled.variances[:, 0], pooled.expected)
        totals, marginals = means[:, 0], marginals[1:]
    for marginal in marginals:
        cells = marginal.span
        estimates, noise = pooled.estimates[:, cells], pooled.variances[:, cells]
        shares = _independent(estimates, marginal) if pooled.parents is None else pooled.parents[:, cells]
        shares = np.maximum(shares, 1e-3) * pooled.possible[:, cells]
        expected = shares * (totals / np.maximum(shares.sum(axis=1), 1e-300))[:, None]
        if len(marginal.axes) > 1 and pooled.parents is not None:
            expected = _raked(expected, posterior(estimates, noise, expected)[0], marginal)
        means[:, cells], variances[:, cells] = posterior(estimates, noise, expected)
    return means, variances


def _raked(cells: Floats, towards: Floats, marginal: Marginal) -> Floats:
    """Scale each area's cells, an axis at a time, to the one-way margins of `towards`."""
    table, wanted = cells.reshape(-1, *marginal.shape), towards.reshape(-1, *marginal.shape)
    axes = range(1, table.ndim)
    others = [tuple(other for other in axes if other != axis) for axis in axes]
    margins = [wanted.sum(axis=summed, keepdims=True) + 1e-9 for summed in others]
    for summed, margin in list(zip(others, margins, strict=True)) * RAKINGS:
        table = table * (margin / (table.sum(axis=summed, keepdims=True) + 1e-9))
    return table.reshape(cells.shape)


def _independent(estimates: Floats, marginal: Marginal) -> Floats:
    """The prior shares of the root, which has no parent: its axes taken as independent, or a single axis as even."""
    if len(marginal.axes) < 2:
        return np.ones_like(estimates)
    table, axes = estimates.reshape(marginal.shape), range(len(marginal.shape))
    margins = [np.maximum(table.sum(axis=tuple(b for b in axes if b != a)), 1) for a in axes]
    shares: Floats = reduce(np.multiply.outer, [margin / margin.sum() for margin in margins]) * margins[0].sum()
    return shares.reshape(1, -1)


def _likeliest_shape(estimates: Floats, variances: Floats, expected: Floats) -> float:
    """The r among SHAPES under which a sample of the cells' pooled estimates is likeliest."""
    some = np.random.default_rng(0).choice(len(estimates), min(len(estimates), CELLS_LEARNT_FROM), replace=False)
    return float(max(SHAPES, key=lambda shape: _posteriors(estimates[some], variances[some], expected[some], shape)[2]))


@compiled
def _posteriors(estimates: Floats, variances: Floats, expected: Floats, shape: float) -> tuple[Floats, Floats, float]:
    """Each cell's posterior mean and variance, and the log marginal likelihood of all the estimates."""
    means, spreads, likelihood = np.zeros(len(estimates)), np.zeros(len(estimates)), 0.0
    for i in range(len(estimates)):
        if expected[i] <= 0:
            continue
        if 2 * WINDOW * math.sqrt(variances[i]) > MOST_TERMS or estimates[i] > 1e6:
            means[i], spreads[i], evidence = _by_normal(estimates[i], variances[i], expected[i], shape)
        else:
            means[i], spreads[i], evidence = _by_sum(estimates[i], variances[i], expected[i], shape)
        likelihood += math.log(evidence)
    return means, spreads, likelihood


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
