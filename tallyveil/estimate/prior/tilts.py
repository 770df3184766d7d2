"""A forecast of an amount's bands that follows each area's, and each group's, own level and spread.

A richer area has more people in every high band. A prior that takes the bands one by one pulls each back to the
parent's, and so pulls all areas' means together. Here the forecast m of a row of bands becomes m exp(F t). The columns
of F are 1, the bands' normal scores z, z^2 - 1, and a mark for zero and for each blank. Each t is normal around 0, with
variances that are learnt by EM, and is fitted by Gauss and Newton's method.

The root has no parent. Its forecast is a smooth curve through its estimates, on the log scale (Eilers and Marx 1996),
with tails that must fall. So noise in the empty bands below a generous bound does not become millionaires.
"""

import numpy as np
from scipy.special import ndtri

from tallyveil.runtime.arrays import Floats
from tallyveil.spec.domain import Axis

# The rounds of each fit, and the furthest that a step may move a logarithm. More rounds trade time for fit.
ROUNDS, SMOOTHING_ROUNDS, RAKINGS, LONGEST_STEP = 12, 60, 5, 1.0
# A count m differs from its curve with about the variance m + ROUGHNESS m^2, as people give round numbers.
ROUGHNESS = 0.01
# The weight of the root's squared second differences. More makes thinner tails, and follows a second peak less.
STIFFNESS = 10.0
# A heap at a bound is believed beyond so many standard errors. Less takes more noise for a heap.
CLEARLY = 2.5
# Beyond the last band that stands out of the noise, each holds at most this part of the one before, as it does in a
# Pareto tail with the exponent 1.5. More keeps a heavier tail, and more noise.
FALL = 0.7


def tilted(axis: Axis, expected: Floats, estimates: Floats, variances: Floats) -> Floats:
    """The factors exp(F t), raked so that the rows together keep their forecast. Arrays are rows by values."""
    features = _features(axis, expected.sum(axis=0))
    count, found = features.shape[1], np.zeros((len(expected), features.shape[1]))
    spreads = np.full(count, 0.3)
    for _ in range(ROUNDS):
        means = expected * np.exp(found @ features.T)
        weights = means / (variances + means * (1 + ROUGHNESS * means) + 1e-9)
        curvature = ((weights * means) @ (features[:, :, None] * features[:, None]).reshape(-1, count**2)).reshape(
            -1, count, count
        )
        doubt = np.linalg.inv(curvature + np.diag(1 / spreads))
        step = np.einsum("rij,rj->ri", doubt, (weights * (estimates - means)) @ features - found / spreads)
        found += step / np.maximum(abs(step @ features.T).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        # MacKay's (1992) form of the update needs few rounds. One further row's worth keeps a spread from vanishing.
        determined = (1 - np.diagonal(doubt, axis1=1, axis2=2) / spreads).sum(axis=0)
        spreads = ((found**2).sum(axis=0) + 0.02) / (determined + 1)
    factors: Floats = np.exp(found @ features.T)
    totals = (expected * factors).sum(axis=1, keepdims=True)
    for _ in range(RAKINGS):
        factors *= (expected.sum(axis=0) + 1e-12) / ((expected * factors).sum(axis=0) + 1e-12)
        factors *= (totals + 1e-12) / ((expected * factors).sum(axis=1, keepdims=True) + 1e-12)
    return factors


def smoothed(axis: Axis, estimates: Floats, variances: Floats) -> Floats:
    """One row's forecast. Zero, the bounds and the blanks lie off the curve, as far as their estimates clearly do."""
    forecast, starts = np.maximum(estimates - CLEARLY * np.sqrt(variances), 0), np.array(axis.bands)
    least = np.full(len(forecast), 0.5)
    widths = np.diff(starts) / (abs(starts[:-1] + starts[1:] - 1) + 1 if axis.amount and axis.amount.grows else 1)
    inner = np.arange(1, len(starts) - 1)
    for outward, bound in ((inner[starts[inner] < 0][::-1], 0), (inner[starts[inner] > 0], len(starts) - 1)):
        if len(outward) > 3:
            curve = _curve(estimates[outward], variances[outward], widths[outward] / np.median(widths[outward]))
            last = np.flatnonzero(curve**2 > variances[outward]).max(
                initial=len(curve) // 2 * (curve**2 <= variances[outward]).all()
            )
            curve[last:] = np.minimum(curve[last:], curve[last] * FALL ** np.arange(len(curve) - last))
            forecast[outward] = least[outward] = curve
            least[bound] = curve[-1]
    kept: Floats = np.maximum(forecast, least + 1e-4)
    return kept


def _curve(estimates: Floats, variances: Floats, widths: Floats) -> Floats:
    differences = np.diff(np.eye(len(estimates)), 2, axis=0)
    penalty, logs = STIFFNESS * differences.T @ differences, np.log(np.maximum(estimates, np.sqrt(variances) + 0.1))
    for _ in range(SMOOTHING_ROUNDS):
        means = widths * np.exp(logs)
        weights = means / (variances + means * (1 + ROUGHNESS * means))
        step = np.linalg.solve(
            np.diag(weights * means + 1e-3) + penalty, weights * (estimates - means) - penalty @ logs
        )
        logs += step / max(abs(step).max() / LONGEST_STEP, 1)
    curve: Floats = widths * np.exp(logs)
    return curve


def _features(axis: Axis, overall: Floats) -> Floats:
    values = np.arange(len(axis.values))
    apart = [*values[len(axis.bands) :], *(at for at, start in enumerate(axis.bands) if not start)]
    counts = np.where(np.isin(values, apart), 0, overall) + 1e-9
    scores = np.clip(ndtri((counts.cumsum() - counts / 2) / counts.sum()), -3.5, 3.5) * ~np.isin(values, apart)
    return np.column_stack([np.ones(len(values)), scores, (scores**2 - 1) / 2, *(values == at for at in apart)])
