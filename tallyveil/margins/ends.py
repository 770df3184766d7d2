"""From what is known of a count's error to its 90% interval, and to its expected absolute error.

The truth t has a mean m and a variance v. Most small counts are zero, and an interval of 0 to 0 would be right for most
of them and wrong for every group that exists. So the interval is that of t given t > 0. The chance of t > 0 is that of
a binomial or negative binomial with the same two moments,

    P = 1 - (v / m)^(m^2 / (m - v)),

and given t > 0 the mean is m / P and the second moment (v + m^2) / P. The interval reaches Z standard deviations to
each side of that mean. It reaches down to 0 unless P is at least 0.95, and it always holds the published count.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Floats, Ints, Singles
from tallyveil.runtime.compiled import compiled, inner

CONFIDENCE, Z = 0.9, 1.645
# An end is rounded inward unless a whole number lies this near beyond it. Rounding to the nearest would widen small
# counts' intervals until they held 97%.
SLACK = 0.12
# Given t > 0, the ratio v / m is about how many people come together. It is held under this plus 2 standard deviations.
LARGEST_CLUMP = 6.0
# So many intervals are remembered, as a power of two.
REMEMBERED_BITS = 14


@dataclass(frozen=True, eq=False)
class Errors:
    """Published counts less the truth, as areas by lines: its mean and variance. Exact counts have zeros."""

    bias: NDArray[Any]
    variance: NDArray[Any]

    def __getitem__(self, where: Any) -> "Errors":
        return Errors(self.bias[where], self.variance[where])


@dataclass(frozen=True, eq=False)
class Ends:
    """Areas by lines: the intervals, and the expected absolute errors."""

    low: NDArray[Any]
    high: NDArray[Any]
    error: Floats

    def __getitem__(self, where: Any) -> "Ends":
        return Ends(self.low[where], self.high[where], self.error[where])


def ends_of(published: NDArray[Any], errors: Errors, capacity: Ints | None = None) -> Ends:
    """No interval reaches past a count's `capacity`."""
    counts = np.ascontiguousarray(published, np.int64).ravel()
    bias, variance = (np.ascontiguousarray(array, np.float32).ravel() for array in (errors.bias, errors.variance))
    low, high, error = _ends(counts, bias, variance)
    low, high = low.reshape(published.shape), high.reshape(published.shape)
    if capacity is not None:
        np.maximum(np.minimum(high, capacity, out=high), published, out=high)
    return Ends(low, high, error.reshape(published.shape))


@compiled
def _ends(published: Ints, bias: Singles, variance: Singles) -> tuple[Ints, Ints, Floats]:
    """Errors are stored coarsely, and most of a sparse table's counts are 0, so the same few intervals recur.

    `known` has a count, its bias and variance, and its three results, at a hash of those. Zeros are right for zeros.
    """
    low, high, error = np.empty_like(published), np.empty_like(published), np.empty(len(published))
    known, of_bias, of_variance = np.zeros((1 << REMEMBERED_BITS, 6)), bias.view(np.uint32), variance.view(np.uint32)
    for i in range(len(published)):
        count, shift, spread = published[i], float(bias[i]), float(variance[i])
        key = np.uint64(of_bias[i]) << np.uint64(14) ^ np.uint64(of_variance[i]) ^ np.uint64(count)
        at = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - REMEMBERED_BITS)
        if (known[at, 0] != count) | (known[at, 1] != shift) | (known[at, 2] != spread):
            mean = max(count - shift, spread / (LARGEST_CLUMP + 2 * math.sqrt(spread)))
            least, most = _interval(mean, spread) if spread > 0 else (np.rint(mean), np.rint(mean))
            known[at, 0], known[at, 1], known[at, 2], known[at, 3], known[at, 4] = count, shift, spread, least, most
            known[at, 5] = _mean_distance(count - mean, spread) if count else mean
        low[i], high[i], error[i] = min(int(known[at, 3]), count), max(int(known[at, 4]), count), known[at, 5]
    return low, high, error


@inner
def _interval(mean: float, variance: float) -> tuple[float, float]:
    variance, inhabited = max(variance, mean * (1 - mean)), 1.0  # a whole number can have no less
    if mean * mean < 25 * variance:
        excess = variance / mean - 1
        inhabited = -math.expm1(-mean * (math.log1p(excess) / excess if abs(excess) > 1e-9 else 1.0))
    centre = mean / inhabited
    reach = Z * math.sqrt(max(variance / inhabited - centre**2 * (1 - inhabited), 0.0)) + SLACK
    low = max(np.ceil(centre - reach), 0.0) if inhabited >= (1 + CONFIDENCE) / 2 else 0.0
    return min(low, np.rint(centre)), max(np.floor(centre + reach), np.rint(centre))


@inner
def _mean_distance(bias: float, variance: float) -> float:
    """The mean of a folded normal. A whole number's distance from 0 is at most its square, which limits it."""
    if variance <= 0:
        return abs(bias)
    ratio = bias / math.sqrt(2 * variance)
    return min(
        math.sqrt(2 * variance / math.pi) * math.exp(-ratio * ratio) + bias * math.erf(ratio), variance + bias**2
    )
