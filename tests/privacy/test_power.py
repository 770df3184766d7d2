"""The bound on a test's power, against the best tests themselves (Neyman and Pearson)."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import norm

from tallyveil.privacy.accounting import Mechanism, guarantee_of, noise_for
from tallyveil.privacy.power import most_power, most_right
from tallyveil.spec.protection import Strength, in_hundred

DELTA = Fraction(1, 10**10)


def best_power(null, other, false_positives):
    """Say yes to the outcomes with the highest likelihood ratios, and to a part of the last."""
    null, other = null[null > 0], other[null > 0]
    order = np.argsort(np.log(null) - np.log(other + 1e-320))
    return np.interp(false_positives, np.cumsum([0, *null[order]]), np.cumsum([0, *other[order]]))


def moved_record(mechanism, budget):
    """The chances of two noisy cells, before and after a record leaves one for the other."""
    values, parameter = np.arange(-150, 151), float(noise_for(mechanism, budget).parameter)
    chances = np.exp(-(values**2) / (2 * parameter) if mechanism is Mechanism.GAUSSIAN else -abs(values) / parameter)
    chances /= chances.sum()
    return np.outer(chances, chances).ravel(), np.outer(np.roll(chances, 1), np.roll(chances, -1)).ravel()


@pytest.mark.parametrize("mechanism", Mechanism)
@pytest.mark.parametrize("budget", ["0.2", "1", "2.63", "5", "12"])
def test_no_test_of_the_real_noise_passes_the_bound(mechanism, budget):
    guarantee, chances = guarantee_of(mechanism, Fraction(budget), DELTA), moved_record(mechanism, Fraction(budget))
    for rate in (0.001, 0.01, 0.3):
        assert rate < best_power(*chances, rate) <= most_power(guarantee, rate) + 1e-9


@pytest.mark.parametrize("mechanism", Mechanism)
@pytest.mark.parametrize("budget", ["0.2", "1", "2.63", "12"])
def test_no_guess_at_the_real_noise_passes_its_bound(mechanism, budget):
    best = np.maximum(*moved_record(mechanism, Fraction(budget))).sum() / 2
    bound = most_right(guarantee_of(mechanism, Fraction(budget), DELTA))
    assert best <= bound + 1e-9 and bound - 0.5 < 2 * (best - 0.5)


def test_the_continuous_gaussians_curve_would_be_no_bound():
    chances = moved_record(Mechanism.GAUSSIAN, Fraction(5))
    assert best_power(*chances, 0.01) > norm.cdf(np.sqrt(2 * 5) + norm.ppf(0.01))


@pytest.mark.parametrize("epsilon", [1, 4, 8])
def test_randomised_response_reaches_the_pure_bound(epsilon):
    chances = np.array([1, np.exp(epsilon)]) / (1 + np.exp(epsilon))
    bound = most_power(guarantee_of(Mechanism.LAPLACE, Fraction(epsilon), DELTA), 0.01)
    assert bound == pytest.approx(best_power(chances, chances[::-1], 0.01))


@pytest.mark.parametrize("rho", [0.2, 2.63, 5])
def test_a_coin_just_under_the_bound_keeps_the_guarantee_and_one_just_over_does_not(rho):
    def least_rho(p, q):
        orders = np.linspace(1.001, 30, 5000)
        return np.max(
            np.log(p**orders * q ** (1 - orders) + (1 - p) ** orders * (1 - q) ** (1 - orders)) / (orders - 1) / orders
        )

    bound = most_power(guarantee_of(Mechanism.GAUSSIAN, Fraction(rho), DELTA), 0.01)
    under, over = (max(least_rho(p, 0.01), least_rho(0.01, p)) for p in (bound - 1e-3, bound + 1e-3))
    assert under < rho < over


@pytest.mark.parametrize(
    ("rho", "word", "shown"),
    [("0.1853", "strong", "6"), ("2.63", "moderate", "70"), ("5.12", "weak", "99.5"), ("1e7", "next to none", "100")],
)
def test_the_words(rho, word, shown):
    strength = Strength.of(guarantee_of(Mechanism.GAUSSIAN, Fraction(rho), DELTA))
    assert (strength.word, in_hundred(strength.power)) == (word, f"up to {shown}")
