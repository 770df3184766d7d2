"""Blend a period's estimates with the past's: one step of a Kalman filter whose weights are learnt.

A count x has the estimate y, with the variance s. The past forecasts it as f (`forecasts.py`), with the variance v.
Without either, x lies around m, its area's part of its family's count, with the spread T. From one period to the next
it drifts with the variance Q:

    x - m = r (x before - m) + drift,    r^2 = 1 - Q / T.

Read backward, that makes f one more measurement of x, and the two combine to

    y' = y + s (r^2 (m - y) + r (f - m)) / (r^2 s + v + Q),    s' = s (v + Q) / (r^2 s + v + Q).

So y' is again an estimate around x, and the engines' own priors apply to it as they would to y. At Q = T the past has
no weight, and y' = y. For a count of the size n, T and Q are each a n + b n^2, and are learnt by likelihood. Some areas
drift more than others, so each has a posterior over multiples of Q. And any one count may break with its past.

Sources: Durbin and Koopman, "Time Series Analysis by State Space Methods" (2012), and Harrison and Stevens (1976) for
the mixture of steady and sudden change.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Floats

# The values of a and b that are tried. All pairs are tried on the first number of counts, and the SHORTLIST of the best
# on the second. Each trades time for fit.
LINEAR, SQUARE = 3.0 ** np.arange(-6, 3), np.append(0, 5.0 ** np.arange(-9, 2))
COUNTS_LEARNT_FROM, SHORTLIST = (300, 5_000), 12
# An area's drift is one of these multiples of Q. At the last, its past says nothing.
MULTIPLES = np.array([0.25, 1, 4, 16, 1e9])
# How common each multiple is gets learnt in so many rounds, starting from one area's worth of these odds.
ROUNDS, ODDS = 12, np.array([0.3, 0.3, 0.1, 0.1, 0.2])
# The chance that a count breaks with its past. More believes a sudden change sooner, and unusual noise too.
BREAK = 0.0005


@dataclass(frozen=True, eq=False)
class Counts:
    """Areas by cells: y and s, f and v, m, and n. `foreseen` is drift that f has whatever Q is.

    `known` is 1 where both y and f exist, and else 0.
    """

    estimate: Floats
    noise: Floats
    forecast: Floats
    doubt: Floats
    foreseen: Floats
    expected: Floats
    size: Floats
    known: Floats

    def sample(self, count: int) -> "Counts":
        """Some of the counts that the past knows, as a column."""
        known = np.flatnonzero(self.known)
        some = np.random.default_rng(0).choice(known, min(len(known), count), replace=False)
        return Counts(*(getattr(self, each.name).ravel()[some, None] for each in fields(self)))


class Blended(NamedTuple):
    """Areas by cells: y' and s', the drift's variance, and the chance that the past says nothing."""

    values: Floats
    variances: Floats
    drift: Floats
    broken: Floats


class Step(NamedTuple):
    """Under one Q: the likelihood of f given y, y' - y, and s'."""

    likelihood: Floats
    shift: Floats
    variance: Floats


def blend(counts: Counts, broken: Floats) -> Blended:
    """`broken` is each area's chance of having broken with its past, as far as its total tells."""
    samples = [counts.sample(count) for count in COUNTS_LEARNT_FROM]
    of_spread = _learnt(samples, _likelihood_alone)
    a, b = _learnt(samples, lambda some, a, b: _likelihood(some, _spread(some, *of_spread), _law(some.size, a, b)))
    spread, drift = _spread(counts, *of_spread), _law(counts.size, a, b)
    sudden, steps = _sudden(counts, spread), [_step(counts, spread, multiple * drift) for multiple in MULTIPLES]
    chances = _chances(np.column_stack([(np.log(each.likelihood + sudden) * counts.known).sum(1) for each in steps]))
    kept, shift, second, drifted = np.zeros((4, *spread.shape))
    for multiple, chance, step in zip(MULTIPLES[:-1], chances.T * (1 - broken), steps, strict=False):
        weight = chance[:, None] * counts.known * step.likelihood / (step.likelihood + sudden)
        kept += weight
        shift += weight * step.shift
        second += weight * (step.variance + step.shift**2)
        drifted += weight * np.minimum(multiple * drift + counts.foreseen, 2 * spread)
    variances = np.minimum(second + (1 - kept) * counts.noise - shift**2, counts.noise)
    lost = (counts.estimate - counts.forecast) ** 2 + 2 * spread
    return Blended(counts.estimate + shift, variances, drifted + (1 - kept) * lost, 1 - kept)


def _law(size: Floats, a: Floats, b: Floats) -> Floats:
    return (a + b * size) * size


def _spread(counts: Counts, a: Floats, b: Floats) -> Floats:
    return _law(np.maximum(counts.expected, counts.size), a, b)


def _learnt(samples: list[Counts], likelihood: Callable[[Counts, Floats, Floats], Floats]) -> tuple[Floats, Floats]:
    """The posterior means of a and b. Where the noise hides them they are large, and so the past has less weight."""
    (few, many), (a, b) = samples, (grid.ravel() for grid in np.meshgrid(LINEAR, SQUARE))
    scores = np.log(likelihood(few, a, b)).sum(axis=0)
    if len(many.size) > len(few.size):
        best = np.argsort(scores)[-SHORTLIST:]
        a, b, scores = a[best], b[best], np.log(likelihood(many, a[best], b[best])).sum(axis=0)
    weights = np.exp(scores - scores.max())
    return weights @ a / weights.sum(), weights @ b / weights.sum()


def _chances(scores: Floats) -> Floats:
    """Each area's posterior over the MULTIPLES, from its log likelihoods. Their prior is found by EM."""
    likelihoods, odds = np.exp(scores - scores.max(axis=1, keepdims=True)), ODDS
    for _ in range(ROUNDS):
        chances: Floats = likelihoods * odds / (likelihoods @ odds)[:, None]
        odds = chances.sum(axis=0) + ODDS
    return chances


def _likelihood_alone(counts: Counts, a: Floats, b: Floats) -> Floats:
    distance, variance = counts.estimate - counts.expected, _spread(counts, a, b) + counts.noise
    return _normal(distance, variance) + BREAK * _cauchy(distance, variance)


def _likelihood(counts: Counts, spread: Floats, drift: Floats) -> Floats:
    return _step(counts, spread, drift).likelihood + _sudden(counts, spread)


def _step(counts: Counts, spread: Floats, drift: Floats) -> Step:
    """Given y, f is normal around m + r k (y - m), with the variance r^2 k s + v + Q, where k = T / (T + s)."""
    drift = np.minimum(drift + counts.foreseen, spread)
    square, apart, gain = 1 - drift / spread, counts.doubt + drift, spread / (spread + counts.noise)
    now, before = square * (counts.estimate - counts.expected), counts.forecast - counts.expected
    root, weight = np.sqrt(square), counts.noise / (square * counts.noise + apart)
    distance = before - root * gain * (counts.estimate - counts.expected)
    return Step(_normal(distance, square * gain * counts.noise + apart), weight * (root * before - now), weight * apart)


def _sudden(counts: Counts, spread: Floats) -> Floats:
    """The likelihood of f for a count that has broken with its past, times the chance of that."""
    return BREAK * _cauchy(counts.forecast - counts.estimate, spread + counts.noise + counts.doubt)


def _normal(distance: Floats, variance: Floats) -> Floats:
    density: Floats = np.exp(-0.5 * np.minimum(distance**2 / variance, 100)) / np.sqrt(2 * np.pi * variance)
    return density


def _cauchy(distance: Floats, variance: Floats) -> Floats:
    density: Floats = np.sqrt(variance) / (np.pi * (variance + distance**2))
    return density
