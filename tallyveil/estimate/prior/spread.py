"""From a posterior to counts that are as unevenly spread over the leaves as the measurements say people are.

Posterior means make leaves look alike: they understate segregation and wash out local concentrations. So each kind
of person's share of a leaf is pushed away from its share of the parent, the more the less certain it is, with the
leaf's total and the parent's cells held. This is constrained Bayes estimation (Louis 1984). The strength of the
push is not a constant: it makes an index of unevenness equal to its unbiased estimate from the measurements.

Tables are leaves by cells, `parent` has the parent's cells, and `kinds[c]` numbers cell c's kind of person.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from tallyveil.estimate.prior.posterior import Posterior
from tallyveil.estimate.prior.regression import Siblings
from tallyveil.runtime.arrays import Floats, Ints, indicator
from tallyveil.runtime.compiled import compiled

STRENGTHS = (0.0, 1.0, 2.0, 3.0)  # those tried; a stronger push restores more unevenness, and adds more error
SWEEPS = 5  # of `restore_sums`; more would take longer, and leave less for the fit to restore


def calibrate(families: Iterable[tuple[Siblings, Floats, Posterior]]) -> float:
    """The strength at which the index of unevenness is as measured, from families' prior means and posteriors.

    The index is the sum over leaves and kinds of (count - the leaf's total x the parent's share)^2, each divided by the
    count's first-stage prior mean plus its noise's standard deviation, which do not follow the count's own noise.
    """
    measured, pushed = 0.0, np.zeros(len(STRENGTHS))
    for siblings, expected, summary in families:
        member, noise = indicator(siblings.kinds, siblings.kinds.max() + 1), siblings.observed.variance
        share = siblings.parent @ member / siblings.parent.sum()
        weight = 1 / (expected @ member + math.sqrt(noise.max()))
        from_noise = noise @ member * (1 - 2 * share) + np.outer(noise.sum(axis=1), share**2)
        tables = [siblings.observed.value, *(push(summary, siblings.parent, siblings.kinds, s) for s in STRENGTHS)]
        index = [(weight * (x @ member - np.outer(x.sum(axis=1), share)) ** 2).sum() for x in tables]
        measured, pushed = measured + index[0] - (weight * from_noise).sum(), pushed + index[1:]
    return round(setting_at(measured, pushed, STRENGTHS), 3)


def setting_at(value: float, rising: Floats, settings: Sequence[float]) -> float:
    """The setting at which a figure, which is `rising` over the settings, reaches the value."""
    return float(np.interp(value, np.maximum.accumulate(rising) + np.arange(len(rising)) * 1e-9, settings))


@compiled
def push(summary: Posterior, parent: Floats, kinds: Ints, strength: float) -> Floats:
    """A family's targets: halfway between posterior mean and median, and pushed away from proportional shares.

    Means add people to small leaves, and medians to large ones. A kind with the posterior mean M and standard deviation
    S is multiplied by (M / its proportional share) to the power strength x min(S / M, 1). The limit of e^5 on that
    factor only guards against overflow.
    """
    x, (n, m) = (summary.mean + summary.median) / 2, summary.mean.shape
    share, totals, variation = np.bincount(kinds, parent) / parent.sum(), x.sum(axis=1), np.zeros((n, m))
    mean, variance, factor = np.empty(len(share)), np.empty(len(share)), np.ones(len(share))
    for i in range(n):
        mean[:], variance[:] = 1e-12, 0.0
        for c in range(m):
            mean[kinds[c]] += summary.mean[i, c]
            variance[kinds[c]] += summary.variance[i, c]
        total = mean.sum()
        for k in range(len(share)):
            variance[k] = min(math.sqrt(variance[k]) / mean[k], 1.0)
            factor[k] = math.exp(min(strength * variance[k] * math.log(mean[k] / (total * share[k])), 5.0))
        for c in range(m):
            x[i, c] *= factor[kinds[c]]
            variation[i, c] = variance[kinds[c]]
    restore_sums(x, variation, totals, parent)
    return x


@compiled
def restore_sums(x: Floats, variation: Floats, totals: Floats, parent: Floats) -> None:
    """Rake x toward the leaves' totals and the parent's cells. `variation` is the coefficient of variation, up to 1."""
    for _ in range(SWEEPS):
        _rescale(x, variation, totals)
        _rescale(x.T, variation.T, parent)


@compiled
def _rescale(x: Floats, variation: Floats, wanted: Floats) -> None:
    """Move each row toward its wanted sum, each entry in proportion to its size times its `variation`.

    An entry falls by at most 80% in one call, so that it stays positive, and at most triples.
    """
    for i in range(len(x)):
        total, loose = 0.0, 1e-12
        for c in range(x.shape[1]):
            total, loose = total + x[i, c], loose + x[i, c] * variation[i, c]
        step = min(max((wanted[i] - total) / loose, -0.8), 2.0)
        for c in range(x.shape[1]):
            x[i, c] *= 1 + step * variation[i, c]
