"""A line's error, from the posteriors of its cells, its unbiased estimate, and the area's total.

The line's cells have posteriors whose means add to M and whose variances to V. Their estimates' variances add to N.

1. The cells of a marginal add to the area's total, which has the mean m and the variance t. With f as the line's part
   of the marginal's V, the line's M gains f times what the marginal lacks of m, and V becomes V (1 - f) + f^2 t.
   N changes likewise.
2. The line's own unbiased estimate u has the variance s. Coarser queries can make that less than N, and what they add
   is a further measurement: 1 / V gains 1 / s - 1 / N, and M moves toward u.
3. A learnt prior is surer of an area's make-up than it should be. So for any line but the total V grows, the more the
   larger the prior's part, g = 1 - V / s, has been.
4. Areas may differ in a line more than its cells' priors allow, as they do in the share of the old. Then (u - M)^2
   is on average more than s - V. The excess is taken as a multiple of (g M)^2, which is fitted over the partition's
   areas. Whatever step 3 has not allowed for is a further uncertainty, of which u takes away a part.
5. The published count p has drawn on every table at once. The mean moves toward it, and p - M adds to V.

The root's prior is made from its own estimates, so near-empty cells that it fills may all be noise. With S as the sum
of what could be noise in each cell, the root's further uncertainty in step 4 is at least (S^2 / M)^2 - V. As much of
p is then noise too, and the mean moves toward it the less.

The constants of steps 3 and 5 were fitted to the coverage, width and error of one draw of each data set in
`docs/accuracy.md`, at two budgets. That page has the results of other draws.
"""

from functools import lru_cache

import numpy as np

from tallyveil.engines.protocol import Inference
from tallyveil.estimate.pool.marginals import noise_range
from tallyveil.estimate.pool.passes import TableEstimates
from tallyveil.margins.ends import Errors
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Floats, Ints, Singles
from tallyveil.runtime.compiled import compiled, inner
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# Step 3 adds DOUBT x V, and an error of the prior itself: SHAPE_ERROR x M^2, or at most NOISE_ERROR x s.
DOUBT, SHAPE_ERROR, NOISE_ERROR = 0.29, 0.04, 0.026
# It also adds the errors that near-empty cells share, since none can be negative: this is their correlation.
TOGETHER = 0.074
# Step 4 weighs areas as is best for a relative error of TYPICAL, and believes an excess beyond so many standard errors.
TYPICAL, BY_CHANCE = 0.15, 0.5
# An estimate with a smaller variance is exact. Discrete Gaussian noise is then other than zero less than once in a
# billion counts. Laplace noise is so as often as its variance says, so its figure is only what rounding error needs.
EXACT = {Mechanism.GAUSSIAN: 0.02, Mechanism.LAPLACE: 5e-5}
# A count that is not exact has at least this mean and variance, so that its interval is not 0 to 0.
LEAST_MEAN, LEAST_VARIANCE = 1e-3, 2e-3


@lru_cache(maxsize=32)
def exact_below(specification: Specification, universe: Universe) -> float:
    """The variance under which an estimate is exact. Where no query has noise, pooling's variances are only a floor."""
    least = EXACT[specification.mechanism]
    return least if universe.budget and noise_range(specification, universe)[1] >= least else np.inf


def line_errors(
    inference: Inference, estimates: TableEstimates, published: Ints, total: Floats | None, exact: float, root: bool
) -> Errors:
    """`published` is areas by lines, of which the last is everyone. Any `total` takes the place of the inference's."""
    total, variances = inference.total if total is None else total, estimates.variances * (estimates.variances >= exact)
    arrays = inference.sums(estimates.table), estimates.values, variances, published, total
    sums, values, variances, counts, total = (np.ascontiguousarray(array, float) for array in arrays)
    first, excess = _steps_1_to_3(sums, values, variances, estimates.which, counts, total)
    multiples = np.maximum(excess[0] - BY_CHANCE * np.sqrt(2 * excess[1]), 0) / np.maximum(excess[2], 1e-300)
    doubts = np.maximum((sums[3, :, 0] ** 2 / (sums[0, :, 0] + 1e-9)) ** 2 - sums[1, :, 0], 0) * root
    last = _steps_4_and_5(first, multiples, doubts, values, variances, estimates.which, counts, *inference.trust)
    return Errors(*last)


def sharing(errors: Errors, published: Ints, of_root: Errors) -> Errors:
    """The errors of the root's children, whose priors are its shares. Each has at least its part of the root's."""
    part = published / np.maximum(published.sum(axis=0), 1) * (errors.variance > 0)
    return Errors(errors.bias, np.maximum(errors.variance, part**2 * (of_root.variance + of_root.bias**2)))


@compiled
def _steps_1_to_3(
    sums: Floats, estimates: Floats, noise: Floats, which: Ints, published: Floats, total: Floats
) -> tuple[Singles, Floats]:
    """The arguments are those of `Inference` and `TableEstimates`.

    Returns p - M, V, and what step 3 adds to V, as areas by lines. And for each line, three weighted sums over the
    areas: of step 4's excess, of half its variance, and of (g M)^2.
    """
    found, excess = np.zeros((3, published.shape[0], published.shape[1]), np.float32), np.zeros((3, published.shape[1]))
    for area in range(published.shape[0]):
        all_mean, all_variance, all_noise = sums[0, -1, area], sums[1, -1, area], sums[2, -1, area] + 1e-9
        for line in range(published.shape[1]):
            estimate, own = estimates[line, area], noise[which[area], line]
            if own == 0:
                found[0, area, line] = published[area, line] - np.rint(estimate)
                continue
            mean, variance, of_cells = sums[0, line, area], sums[1, line, area], sums[2, line, area]
            part = min((variance + 1e-6 * of_cells) / (all_variance + 1e-6 * all_noise), 1.0)
            shared = TOGETHER * max(sums[3, line, area] ** 2 - variance, 0.0) * (1 - part)
            mean = max(mean + part * (total[0, area] - all_mean), (1 - part) * mean / 4)
            variance = _given_total(variance, part, total[1, area])
            of_cells = _given_total(of_cells, min(of_cells / all_noise, 1.0), noise[which[area], -1])
            mean, variance = _given_estimate(mean, variance, of_cells, estimate, own)
            unexplained = max(own - variance, 0.0)
            misjudged = (DOUBT * variance + _least(SHAPE_ERROR * mean**2, NOISE_ERROR * own)) * (part < 0.999)
            found[0, area, line], found[1, area, line] = published[area, line] - max(mean, LEAST_MEAN), variance
            found[2, area, line] = unexplained / own * misjudged + _least(shared, own)
            scale = (mean * unexplained / own) ** 2
            weight = scale / (own + TYPICAL**2 * scale) ** 2
            excess[0, line] += weight * ((estimate - mean) ** 2 - unexplained)
            excess[1, line] += (weight * unexplained) ** 2
            excess[2, line] += weight * scale
    return found, excess


@compiled
def _steps_4_and_5(
    first: Singles,
    multiples: Floats,
    doubts: Floats,
    estimates: Floats,
    noise: Floats,
    which: Ints,
    published: Floats,
    toward: float,
    apart: float,
) -> Singles:
    """The bias and the variance, as areas by lines, from the `first` results.

    Each line has its multiple of (g M)^2, and its least further uncertainty in `doubts`.
    """
    found = np.empty((2, published.shape[0], published.shape[1]), np.float32)
    for area in range(published.shape[0]):
        for line in range(published.shape[1]):
            count, own = published[area, line], noise[which[area], line]
            bias, variance, added = float(first[0, area, line]), float(first[1, area, line]), first[2, area, line]
            trusted = toward
            if (multiples[line] or doubts[line]) and variance < own:
                mean, unexplained = count - bias, own - variance
                more = max(multiples[line] * (mean * unexplained / own) ** 2 - added, doubts[line])
                trusted *= unexplained / (doubts[line] + unexplained)
                gain = more / (more + unexplained)
                bias = count - max(mean + gain * (estimates[line, area] - mean), mean / 4)
                variance += gain * unexplained
            variance = max(variance + added, LEAST_VARIANCE * (own > 0))
            if count > 0 or own == 0:
                bias, variance = (1 - trusted) * bias, variance + apart * bias**2
            found[0, area, line], found[1, area, line] = bias, variance
    return found


@inner
def _given_total(variance: float, part: float, of_total: float) -> float:
    return variance * (1 - part) + part**2 * of_total + 1e-12


@inner
def _given_estimate(mean: float, variance: float, of_cells: float, estimate: float, own: float) -> tuple[float, float]:
    """Step 2. Where `own` is more than `of_cells`, step 1 has counted the total twice, and the variance grows back."""
    combined = 1 / max(1 / variance + 1 / own - 1 / of_cells, 1 / max(variance, own))
    return max(mean + max(1 - combined / variance, 0.0) * (estimate - mean), 0.0), combined


@inner
def _least(one: float, other: float) -> float:
    """A smooth minimum: the variance that two independent estimates leave."""
    return one * other / (one + other + 1e-12)
