"""The compiled posterior against brute force, and the learning against a prior that is known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import betaln, expit, gammaln, logsumexp

from tallyveil.estimate.prior import posterior, regression, spread
from tallyveil.estimate.prior.model import Prior, model_of
from tallyveil.estimate.prior.posterior import CountPrior, Observed
from tallyveil.estimate.prior.regression import Siblings

X = np.arange(4000)


def log_joint(y, variance, laplace, mean, r, a, empty=0.0):
    b = mean / (1 - empty) * (a - 1) / r
    log_prior = gammaln(X + r) - gammaln(r) - gammaln(X + 1) + betaln(a + r, b + X) - betaln(a, b)
    log_prior = np.log((1 - empty) * np.exp(log_prior) + empty * (X == 0) + 1e-300)
    return log_prior - (np.abs(y - X) * np.sqrt(2 / variance) if laplace else (y - X) ** 2 / (2 * variance))


@pytest.mark.parametrize("laplace", [False, True])
@pytest.mark.parametrize(
    ("y", "variance", "mean", "r"), [(-4, 10, 0.1, 0.05), (7.5, 10, 2, 1), (900, 40, 20, 3), (2, 0.3, 5, 9)]
)
def test_scores_are_the_slopes_of_the_likelihood(y, variance, mean, r, laplace):
    def found(logs):
        values = np.exp(logs)
        observed = Observed(np.array([y], float), np.array([variance], float), laplace)
        return posterior.scores(
            observed, CountPrior(values[:1], values[1:2], 1 + values[2], values[3:] / (1 + values[3]))
        )[0]

    def exact(logs):
        return logsumexp(log_joint(y, variance, laplace, *np.exp(logs[:2]), 1 + np.exp(logs[2]), expit(logs[3])))

    at = np.log([mean, r, 4.0, 0.2])
    slopes = [(exact(at + step) - exact(at - step)) / 2e-4 for step in np.eye(4) * 1e-4]
    assert found(at)[1:] == pytest.approx(slopes, abs=2e-3)
    assert found(at + 0.3)[0] - found(at)[0] == pytest.approx(exact(at + 0.3) - exact(at), abs=1e-3)


def column(values, means, variance=9.0, empty=0.0):
    observed = Observed(np.array([values], float).T.copy(), np.full((len(values), 1), variance), False)
    return observed, CountPrior(
        np.array([means], float).T.copy(), np.full((len(values), 1), 2.0), 6.0, np.full((len(values), 1), empty)
    )


@pytest.mark.parametrize("empty", [0.0, 0.3])
def test_the_posterior_is_near_that_of_exact_conditioning_on_the_parent(empty):
    values, means, parent = [12, 3, -2, 8, 20], [8, 6, 4, 10, 12], 40
    joint = [
        np.exp(log_joint(y, 9, False, mean, 2, 6, empty))[: parent + 1] for y, mean in zip(values, means, strict=True)
    ]
    exact = []
    for i, weights in enumerate(joint):
        *_, rest = itertools.accumulate(joint[:i] + joint[i + 1 :], np.convolve)
        exact.append(np.average(X[: parent + 1], weights=weights * rest[parent::-1]))
    observed, count_prior = column(values, means, empty=empty)
    summary = posterior.summarise(observed, np.array([parent], float), count_prior, 0.0)
    assert summary.mean[:, 0] == pytest.approx(exact, abs=0.2)
    assert summary.median.sum() == pytest.approx(parent)
    assert np.abs(summary.median - summary.mean).max() <= 1
    random = np.random.default_rng(1)
    draws = np.array(
        [posterior.draw(observed, np.array([parent], float), count_prior, random)[0][:, 0] for _ in range(2000)]
    )
    assert draws.mean(axis=0) == pytest.approx(exact, abs=0.2)
    assert np.mean(draws.sum(axis=1) == parent) > 0.8


def test_a_measurement_far_above_the_prior_is_believed():
    observed, count_prior = column([900, 30, 25], [3, 476, 476])
    assert posterior.means(observed, np.array([955.0]), count_prior)[:, 0] == pytest.approx([900, 30, 25], abs=1)


@pytest.mark.parametrize("laplace", [False, True])
def test_the_windows_do_not_grow_with_the_noise(laplace):
    observed, count_prior = column([4e9, 3e9, 1e9], [3e9, 3e9, 2e9], variance=1e16)
    found = posterior.cell_posterior(observed._replace(laplace=laplace), 0, 8e9, count_prior)
    assert len(found.weights) < 1000
    assert found.mean == pytest.approx([4e9, 3e9, 1e9], abs=2e7)
    assert found.variance == pytest.approx(1e16, rel=0.1)


def simulated(seed, shape, exponent, families=120, empty=0.0):
    """Negative binomial counts around a power of the units, measured with noise of variance 9."""
    random, found = np.random.default_rng(seed), []
    for _ in range(families):
        units = np.repeat(random.integers(1, 60, (25, 1)), 4, axis=1).astype(float)
        mean = units**exponent / (units**exponent).mean() * [30, 10, 3, 1]
        truth = random.negative_binomial(shape, shape / (shape + mean)) * (random.random(mean.shape) >= empty)
        observed = Observed(np.round(truth + 3 * random.normal(size=truth.shape)), np.full(truth.shape, 9.0), False)
        parent = np.maximum(truth.sum(axis=0), 1).astype(float)
        found.append((Siblings(observed, parent, units, np.zeros(4), np.zeros((1, 4), int), np.arange(4)), truth))
    return found


@pytest.mark.parametrize(("shape", "exponent"), [(0.5, 1.0), (8.0, 0.4)])
def test_the_prior_is_learnt_from_the_measurements(shape, exponent):
    families = simulated(1, shape, exponent)
    model = model_of([siblings for siblings, _ in families])
    siblings = families[0][0]
    count_prior = regression.count_prior(siblings, regression.first_features(siblings), model.cells.first)
    large = siblings.units[:, 1] > 8
    slope = np.polyfit(np.log(siblings.units[large, 1]), np.log(count_prior.mean[large, 1]), 1)[0]
    assert slope == pytest.approx(exponent, abs=0.15)
    mean, r, a = count_prior.mean[large, 1], count_prior.shape[large, 1], count_prior.tail
    assert mean * (r + a - 1) / (a - 2) * (1 + mean / r) == pytest.approx(mean + mean**2 / shape, rel=0.3)


@pytest.mark.parametrize("empty", [0.0, 0.3])
def test_the_share_of_empty_cells_is_learnt(empty):
    families = [
        replace(siblings, empty_odds=regression.OFTEN_EMPTY) for siblings, _ in simulated(3, 8.0, 0.4, empty=empty)
    ]
    model = model_of(families)
    assert np.mean([model.cells.count_prior(siblings).empty[:, 0] for siblings in families]) == pytest.approx(
        empty, abs=0.05
    )


def test_the_push_restores_the_spread_and_keeps_the_sums():
    families = simulated(2, 0.7, 1.0)
    model = model_of([siblings for siblings, _ in families])
    unevenness = np.zeros(3)
    for siblings, truth in families:
        summary = model.summary(siblings)
        smooth, pushed = (spread.push(summary, siblings.parent, siblings.kinds, s) for s in (0.0, model.strength))
        assert pushed.sum(axis=0) == pytest.approx(siblings.parent, abs=0.2)
        assert pushed.sum(axis=1) == pytest.approx(smooth.sum(axis=1), abs=0.5)
        shares = siblings.parent / siblings.parent.sum()
        unevenness += [np.abs(x - np.outer(x.sum(axis=1), shares)).sum() for x in (truth, smooth, pushed)]
    true, smooth, pushed = unevenness
    assert smooth < 0.97 * true
    assert abs(pushed - true) < (true - smooth) / 2


def test_a_stored_prior_keeps_its_documented_keys():
    stage = {"score": [1.0, 0.0], "shape": [0.5], "empty": [-3.0], "tail": 3.0}
    stored = {"stages": [stage, stage | {"tail": 4.0}], "caution": 0.75}
    prior = Prior.from_json(stored)
    assert prior.fill_penalty == 0.75
    assert prior.as_json() == stored
