"""A programme's prior, against sums over scipy's distributions and against counts that were drawn from it."""

import numpy as np
import pytest
from scipy import stats

from tallyveil.estimate.prior.shares import WIDE_SHAPE, WIDE_SHARE, PooledAreas, posteriors
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Axis


def axis(name, size):
    codes = tuple(map(str, range(size)))
    return Axis(name, name, name, codes, codes, tuple(range(size)))


def posterior(estimates, variance, parent, sizes, shapes, axes=None, possible=True):
    """The areas of one family, with one marginal. `shapes` gains those that are learnt."""
    estimates = np.array(estimates, float)
    marginal = Marginal(axes or (axis("age", estimates.shape[1]),))
    parents, possible = (np.broadcast_to(each, estimates.shape) for each in (parent, possible))
    variances = np.full(estimates.shape, float(variance))
    return posteriors(
        PooledAreas([marginal], None, variance, estimates, variances, np.array(sizes), parents, possible, None, shapes)
    )


def negative_binomial(mean, shape):
    return stats.nbinom(shape, shape / (shape + mean))


@pytest.mark.parametrize(("variance", "scale", "tolerance"), [(0.5, 1, 0.01), (9, 1, 0.01), (400, 500, 0.03)])
def test_the_posterior_is_the_priors_mass_times_the_normal_likelihood(variance, scale, tolerance):
    expected, shape, counts = scale * np.array([0.5, 3.5, 16]), 400 if scale > 1 else 4, np.arange(20 * scale + 80)
    estimates = expected + np.sqrt(variance) * np.array([-1, 1.5, -0.7])
    means, variances = posterior([estimates], variance, 7 * expected, [20 * scale], [shape])
    for cell, mean in enumerate(expected):
        near, wide = negative_binomial(mean, shape), negative_binomial(max(mean, 1), WIDE_SHAPE)
        prior = (1 - WIDE_SHARE) * near.pmf(counts) + WIDE_SHARE * wide.pmf(counts)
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
    assert learnt == [shape] and means.min() >= 0
    assert np.mean((means - truth) ** 2) == pytest.approx(variances.mean(), rel=0.06)
    assert np.mean((means - truth) ** 2) < 0.8 * np.mean((np.maximum(estimates, 0) - truth) ** 2)


@pytest.mark.parametrize(("count", "variance"), [(300, 1), (5_000, 400), (5_000_000, 1)])
def test_a_precise_measurement_overrules_a_parent_that_has_nobody_there(count, variance):
    means, variances = posterior([[count, 10]], variance, [0, 1_000], [10], [4_096])
    assert means[0, 0] == pytest.approx(count, abs=0.3 * np.sqrt(variance))
    assert variances[0, 0] == pytest.approx(variance, rel=0.05)


def test_an_impossible_cell_and_an_empty_area_are_surely_zero():
    means, variances = posterior([[5, 5, 5], [5, 5, 5]], 4, [1, 1, 1], [10, 0], [4], possible=[True, False, True])
    assert not means[:, 1].any() and not variances[:, 1].any() and not means[1].any()
    assert means[0, [0, 2]] == pytest.approx([4.8, 4.8], abs=0.2)


def test_an_area_keeps_its_own_margins_and_takes_its_parents_odds_ratio():
    """The first posterior is given a wide prior, and the second a narrow one."""
    estimates, axes = np.array([[90, 90], [10, 10]]), (axis("sex", 2), axis("work", 2))
    means, _ = posterior([estimates.ravel()], 100, [20, 10, 10, 20], [200], [0.5, 4_096], axes)
    table = means.reshape(2, 2)
    assert table.sum(axis=1) == pytest.approx(estimates.sum(axis=1), abs=6)
    assert 2.5 < table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0]) < 4
