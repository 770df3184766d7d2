"""One count's posterior: a beta negative binomial prior times the likelihood of its measurement.

The prior has a mean, a `shape` r and a `tail` a. With b = mean (a - 1) / r,

    p(x + 1) / p(x) = (x + r)(x + b) / ((x + 1)(x + r + a + b)).

It is a negative binomial whose tail falls only as x^-(a + 1), so a measurement far above the mean is believed.
On top of that a count is simply zero with the probability `empty`, and the mean above is that of the other counts.
Siblings are conditioned on their parent by exponential tilting: p(x) z^x, with z such that their means add to it.

Source for the distribution: Johnson, Kemp and Kotz, "Univariate Discrete Distributions" (2005), chapter 6.
"""

import math
from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compiled

# Each of these trades time for the posterior's precision.
GAUSSIAN_WINDOW, LAPLACE_WINDOW = 5.0, 9.0  # counts further from the measurement, in standard deviations, are left out
NEGLIGIBLE = 1e-6  # past the measurement, so are counts whose probability is less
WIDEST_NOISE = 16.0  # under noise with a larger standard deviation, people are counted in grains of several
BISECTIONS = 12  # of the quantile at which the siblings add to their parent
TRIES = 30  # at a draw in which they do


class Observed(NamedTuple):
    """Measurements of counts, each with its variance. A variance of 0 marks a count that must be zero."""

    value: Floats
    variance: Floats
    laplace: bool


class CountPrior(NamedTuple):
    """The parameters of some counts' priors, as in the formula above."""

    mean: Floats
    shape: Floats
    tail: float
    empty: Floats


class CellPosterior(NamedTuple):
    """Siblings' posteriors of one cell: child i's weights on `low[i]`, `low[i] + 1`, ... start at `starts[i]`.

    The weights are untilted, and on grains of `grain` people. The moments are tilted by `z`, and in people.
    """

    grain: float
    low: Ints
    starts: Ints
    weights: Floats
    mean: Floats
    variance: Floats
    z: Floats


class Posterior(NamedTuple):
    """A family's posterior, as children by cells. `zero` is the probability that the count is 0."""

    mean: Floats
    variance: Floats
    median: Floats
    zero: Floats


@compiled
def window(value: float, variance: float, laplace: bool, most: float) -> tuple[int, int]:
    """The least count near enough to a measurement to be considered, and how many counts are, up to `most`."""
    radius = (LAPLACE_WINDOW if laplace else GAUSSIAN_WINDOW) * math.sqrt(variance) + 1
    low = int(min(max(value - radius, 0.0), max(most - radius, 0.0)))
    return low, int(min(max(value, 0.0) + radius, most)) - low + 1


@compiled
def _masses(
    out: Floats, low: int, y: float, variance: float, laplace: bool, r: float, a: float, b: float
) -> tuple[int, float]:
    """Fill `out` with the posterior of the counts from `low` on, given the measurement y, and ignoring `empty`.

    Returns how many are filled, and the log of the sum of prior x likelihood over its value at `low`. `step` is the
    likelihood at x + 1 over that at x.
    """
    rate = math.sqrt(2 / variance) if laplace else 1 / variance
    decay = math.exp(-rate)
    step = 1.0 if laplace else math.exp(min((y - low - 0.5) * rate, 200.0))
    weight, total, scale, length = 1.0, 0.0, 0.0, 0
    while length < len(out):
        x = float(low + length)
        out[length] = weight
        total += weight
        length += 1
        if x >= y and weight < NEGLIGIBLE * total:
            break
        if laplace:
            step = decay if x >= y else 1 / decay if x + 1 <= y else math.exp(rate * (2 * (y - x) - 1))
        weight *= step * (x + r) * (x + b) / ((x + 1) * (x + r + a + b))
        step *= decay
        if weight > 1e100:
            out[:length] /= weight
            total, scale, weight = total / weight, scale + math.log(weight), 1.0
    for k in range(length):
        out[k] *= 1 / total
    return length, scale + math.log(total)


@compiled
def _log_prior(x: int, r: float, a: float, b: float) -> float:
    """log p(x), without the chance of being simply zero."""
    log = math.lgamma(a + r) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(x + r + a + b)
    if x:
        log += math.lgamma(x + r) - math.lgamma(r) + math.lgamma(x + b) - math.lgamma(b) - math.lgamma(x + 1)
    return log


@compiled
def cell_posterior(observed: Observed, c: int, parent: float, prior: CountPrior) -> CellPosterior:
    """The children's posteriors of cell c, given that they add to the parent."""
    n, grain = len(prior.mean), max(min(math.sqrt(observed.variance[:, c].max()), parent / 8) / WIDEST_NOISE, 1.0)
    value, variance = observed.value[:, c] / grain, observed.variance[:, c] / grain**2
    low, sizes, starts = np.zeros(n, np.int64), np.ones(n, np.int64), np.zeros(n + 1, np.int64)
    for i in range(n):
        if variance[i] > 0:
            low[i], sizes[i] = window(value[i], variance[i], observed.laplace, parent / grain)
    weights = np.empty(sizes.sum())
    for i in range(n):
        length, masses, r = 1, weights[starts[i] : starts[i] + sizes[i]], prior.shape[i, c]
        masses[0] = 1.0
        if sizes[i] > 1:
            a, empty = prior.tail, prior.empty[i, c]
            b = prior.mean[i, c] / (grain * (1 - empty)) * (a - 1) / r
            length, log_sum = _masses(masses, low[i], value[i], variance[i], observed.laplace, r, a, b)
            if low[i] == 0 and empty > 0:
                masses[0] += math.exp(min(math.log(empty / (1 - empty)) - _log_prior(0, r, a, b) - log_sum, 100.0))
        starts[i + 1] = starts[i] + length
    column = CellPosterior(grain, low, starts, weights[: starts[n]], np.empty(n), np.empty(n), np.ones(1))
    column.z[0] = _tilt(column, parent / grain)
    column.mean[:] *= grain
    column.variance[:] = column.variance * grain**2 + (grain**2 - 1) / 12
    return column


@compiled
def _tilt(column: CellPosterior, parent: float) -> float:
    """Find z so that the weights times z^x have means that add to the parent, and fill in those moments.

    This is the saddle-point approximation to conditioning on the parent. Newton's method runs on log z.
    """
    mean, variance, widest = column.mean, column.variance, (column.starts[1:] - column.starts[:-1]).max()
    least, most, t = -150 / widest, 150 / widest, 0.0
    for _ in range(12):
        z = math.exp(t)
        for i in range(len(mean)):
            masses, power, s0, s1, s2 = column.weights[column.starts[i] : column.starts[i + 1]], 1.0, 0.0, 0.0, 0.0
            for k in range(len(masses)):
                weight = masses[k] * power
                s0, s1, s2, power = s0 + weight, s1 + k * weight, s2 + k * k * weight, power * z
            mean[i], variance[i] = column.low[i] + s1 / s0, max(s2 / s0 - (s1 / s0) ** 2, 0.0)
        total, spread = mean.sum(), variance.sum()
        if spread <= 0 or abs(total - parent) <= 0.02 * math.sqrt(spread):
            break
        least, most = (t, most) if total < parent else (least, t)
        t += math.log(parent / total) * total / spread
        if not least < t < most:
            t = (least + most) / 2
    return z


@compiled
def _to_survival(column: CellPosterior) -> None:
    """Replace the weight of each count by the tilted probability that the count is exceeded."""
    for i in range(len(column.low)):
        masses, power, total = column.weights[column.starts[i] : column.starts[i + 1]], 1.0, 0.0
        for k in range(len(masses)):
            total, power = total + masses[k] * power, power * column.z[0]
            masses[k] = total
        for k in range(len(masses)):
            masses[k] = 1 - masses[k] / total


@compiled
def _at_levels(column: CellPosterior, levels: Floats, cost: float, out: Floats) -> None:
    """Fill `out` with each child's least count that is exceeded with a probability of at most its entry in `levels`.

    `column` has been through `_to_survival`. That count minimises the expected shortfall plus level x count. It is 0
    instead, unless it gains more on that than cost x level x the probability of 0.
    """
    for i in range(len(out)):
        k, gain = column.starts[i], 0.0
        while k < column.starts[i + 1] - 1 and column.weights[k] > levels[i]:
            k, gain = k + 1, gain + (column.weights[k] - levels[i]) * column.grain
        worthwhile = column.low[i] > 0 or gain >= cost * levels[i] * (1 - column.weights[column.starts[i]])
        out[i] = (column.low[i] + k - column.starts[i]) * column.grain if worthwhile else 0.0


@compiled
def means(observed: Observed, parent: Floats, prior: CountPrior) -> Floats:
    """A family's posterior means, children by cells."""
    found = np.empty(prior.mean.shape)
    for c in range(len(parent)):
        found[:, c] = cell_posterior(observed, c, parent[c], prior).mean
    return found


@compiled
def summarise(observed: Observed, parent: Floats, prior: CountPrior, fill_penalty: float) -> Posterior:
    """A family's posterior. Its median is the split of the parent with the least expected absolute error.

    That split is one common quantile of the siblings. `fill_penalty` is `_at_levels`' cost, in the noise's deviations.

    Bisection finds the splits `below` and `above` that bracket the parent, and the median lies between them.
    """
    n, m = prior.mean.shape
    summary = Posterior(np.empty((n, m)), np.empty((n, m)), np.empty((n, m)), np.empty((n, m)))
    levels, below, above, tried = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for c in range(m):
        column = cell_posterior(observed, c, parent[c], prior)
        _to_survival(column)
        cost = fill_penalty * math.sqrt(observed.variance[:, c].max())
        below[:], low, high = column.low * column.grain, 0.0, 1.0
        above[:] = below + (np.diff(column.starts) - 1) * column.grain
        for _ in range(BISECTIONS):
            levels[:] = (low + high) / 2
            _at_levels(column, levels, cost, tried)
            if tried.sum() >= parent[c]:
                above[:], low = tried, levels[0]
            if tried.sum() <= parent[c]:
                below[:], high = tried, levels[0]
            if low == high:
                break
        share = min(max((parent[c] - below.sum()) / max(above.sum() - below.sum(), 1.0), 0.0), 1.0)
        for i in range(n):
            summary.mean[i, c], summary.variance[i, c] = column.mean[i], column.variance[i]
            summary.median[i, c] = below[i] + share * (above[i] - below[i])
            summary.zero[i, c] = 0.0 if column.low[i] else 1 - column.weights[column.starts[i]]
    return summary


@compiled
def draw(observed: Observed, parent: Floats, prior: CountPrior, random: np.random.Generator) -> tuple[Floats, Floats]:
    """A draw from a family's posterior, and the posterior variances, as children by cells.

    Each cell's siblings are drawn independently, up to TRIES times. The first try whose sum is nearest to the parent is
    kept.
    """
    n, m = prior.mean.shape
    drawn, variance, tried = np.empty((n, m)), np.empty((n, m)), np.empty(n)
    for c in range(m):
        column, best = cell_posterior(observed, c, parent[c], prior), np.inf
        _to_survival(column)
        variance[:, c] = column.variance
        for _ in range(TRIES):
            _at_levels(column, random.random((n,)), 0.0, tried)
            if abs(tried.sum() - parent[c]) < best:
                drawn[:, c], best = tried, abs(tried.sum() - parent[c])
            if best == 0:
                break
    return drawn, variance


@compiled
def scores(observed: Observed, prior: CountPrior) -> Floats:
    """Each measurement's log marginal likelihood (less a constant) and its slopes, as measurements by 5 columns.

    The slopes are in the logs of the mean, of the shape and of tail - 1, and in the log odds of `empty`. All arrays
    given are flat. With psi for digamma, `of_r`, `of_b` and `of_all` are the posterior means of psi(x + r) - psi(r),
    psi(x + b) - psi(b) and psi(x + r + a + b).
    """
    mean, shape, a, empty = prior
    result = np.empty((len(mean), 5))
    weights = np.empty(2 * int(LAPLACE_WINDOW * WIDEST_NOISE) + 8)
    for e in range(len(mean)):
        grain = max(math.sqrt(observed.variance[e]) / WIDEST_NOISE, 1.0)
        y, variance, r = observed.value[e] / grain, observed.variance[e] / grain**2, shape[e]
        b = mean[e] / (grain * (1 - empty[e])) * (a - 1) / r
        low, size = window(y, variance, observed.laplace, np.inf)
        length, log_sum = _masses(weights[:size], low, y, variance, observed.laplace, r, a, b)
        of_r, of_b, of_all = 0.0, 0.0, _digamma(low + r + a + b)
        if low:
            of_r, of_b = _digamma(low + r) - _digamma(r), _digamma(low + b) - _digamma(b)
        beyond = 0.0
        for k in range(length - 2, -1, -1):
            beyond += weights[k + 1]
            of_r += beyond / (low + k + r)
            of_b += beyond / (low + k + b)
            of_all += beyond / (low + k + r + a + b)
        with_r, with_b = _digamma(a + r), _digamma(a + b)
        by_b = b * (of_b + with_b - of_all)
        counted = math.log1p(-empty[e]) + _log_prior(low, r, a, b) + log_sum
        result[e, 0] = np.logaddexp(counted, np.log(empty[e])) if low == 0 else counted
        share = math.exp(counted - result[e, 0])  # the chance that the count is not one of the empty ones
        result[e, 1] = share * by_b
        result[e, 2] = share * (r * (of_r + with_r - of_all) - by_b)
        result[e, 3] = share * ((a - 1) * (with_r + with_b - _digamma(a) - of_all) + by_b)
        result[e, 4] = 1 - share - empty[e] + empty[e] * share * by_b
    return result


@compiled
def _digamma(x: float) -> float:
    """The derivative of log gamma, by its recurrence and its asymptotic series."""
    shift = 0.0
    while x < 6:
        shift, x = shift - 1 / x, x + 1
    square = 1 / (x * x)
    return shift + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square / 252))
