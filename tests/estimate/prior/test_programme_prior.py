"""A programme's prior, against sums over scipy's distributions and against counts that were drawn from it."""

import numpy as np
import pytest
from scipy import stats

from tallyveil.estimate.prior.binomial import WIDE_SHAPE, WIDE_SHARE, Learnt
from tallyveil.estimate.prior.shares import PooledAreas, posteriors
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Axis


def axis(name, size):
    codes = tuple(map(str, range(size)))
    return Axis(name, name, name, codes, codes, tuple(range(size)))


def posterior(estimates, variance, parent, sizes, priors, axes=None, possible=True):
    """The areas of one family, with one marginal. `priors` gains those that are learnt."""
    estimates = np.array(estimates, float)
    marginal = Marginal(axes or (axis("age", estimates.shape[1]),))
    parents, possible = (np.broadcast_to(each, estimates.shape) for each in (parent, possible))
    variances = np.full(estimates.shape, float(variance))
    return posteriors(
        PooledAreas([marginal], None, variance, estimates, variances, np.array(sizes), parents, possible, None, priors)
    )


def negative_binomial(mean, shape):
    return stats.nbinom(shape, shape / (shape + mean))


@pytest.mark.parametrize(("variance", "scale", "tolerance"), [(0.5, 1, 0.01), (9, 1, 0.01), (400, 500, 0.03)])
def test_the_posterior_is_the_priors_mass_times_the_normal_likelihood(variance, scale, tolerance):
    expected, shape, counts = scale * np.array([0.5, 3.5, 16]), 400 if scale > 1 else 4, np.arange(20 * scale + 80)
    estimates = expected + np.sqrt(variance) * np.array([-1, 1.5, -0.7])
    means, variances = posterior([estimates], variance, 7 * expected, [20 * scale], [Learnt(0, shape, 0.1)])
    for cell, mean in enumerate(expected):
        near, wide = negative_binomial(mean, shape), negative_binomial(max(mean, 1), WIDE_SHAPE)
        prior = 0.9 * ((1 - WIDE_SHARE) * near.pmf(counts) + WIDE_SHARE * wide.pmf(counts)) + 0.1 * (counts == 0)
        mass = prior * stats.norm.pdf(estimates[cell], counts, np.sqrt(variance))
        centre = np.average(counts, weights=mass)
        assert means[0, cell] == pytest.approx(centre, abs=tolerance * np.sqrt(variance))
        assert variances[0, cell] == pytest.approx(np.average((counts - centre) ** 2, weights=mass), rel=3 * tolerance)


@pytest.mark.parametrize("shape", [1, 16])
def test_the_shape_is_learnt_and_the_posterior_is_calibrated_and_beats_the_estimates(shape):
    random, parent, learnt = np.random.default_rng(0), np.arange(1.0, 11), []
    truth = negative_binomial(parent, shape).rvs((1_000, 10), random_state=random)
    estimates = truth + random.normal(0, 3, truth.shape)
    means, variances = posterior(estimates, 9, parent, [parent.sum()] * 1_000, learnt)
    assert learnt == [(0, pytest.approx(shape, rel=0.3), pytest.approx(0, abs=0.05))] and means.min() >= 0
    assert np.mean((means - truth) ** 2) == pytest.approx(variances.mean(), rel=0.06)
    assert np.mean((means - truth) ** 2) < 0.8 * np.mean((np.maximum(estimates, 0) - truth) ** 2)


@pytest.mark.parametrize(("count", "variance"), [(300, 1), (5_000, 400), (5_000_000, 1)])
def test_a_precise_measurement_overrules_a_parent_that_has_nobody_there(count, variance):
    means, variances = posterior([[count, 10]], variance, [0, 1_000], [10], [Learnt(0, 4_096, 0.3)])
    assert means[0, 0] == pytest.approx(count, abs=0.3 * np.sqrt(variance))
    assert variances[0, 0] == pytest.approx(variance, rel=0.05)


def test_an_impossible_cell_and_an_empty_area_are_surely_zero():
    means, variances = posterior(
        [[5, 5, 5], [5, 5, 5]], 4, [1, 1, 1], [10, 0], [Learnt(0, 4, 0)], possible=[True, False, True]
    )
    assert not means[:, 1].any() and not variances[:, 1].any() and not means[1].any()
    assert means[0, [0, 2]] == pytest.approx([4.8, 4.8], abs=0.2)


def test_an_area_is_drawn_toward_its_own_margins():
    """Half of the areas have mostly men, and half mostly women. The parent's shares alone would make them alike."""
    random, axes, learnt = np.random.default_rng(0), (axis("sex", 2), axis("age", 12)), []
    truth = random.poisson(np.repeat(np.tile([[9, 1], [1, 9]], (100, 1)), 12, axis=1))
    means, variances = posterior(truth + random.normal(0, 5, truth.shape), 25, 1, truth.sum(axis=1), learnt, axes)
    assert learnt[-1].forecast == 3 and np.mean((means - truth) ** 2) < 9
    assert np.mean((means - truth) ** 2) == pytest.approx(variances.mean(), rel=0.25)
