from fractions import Fraction

import mpmath
import pytest

from tallyveil.privacy.accounting import Mechanism, epsilon_of_rho, guarantee_of, noise_for, rho_of_epsilon
from tallyveil.spec.config import config_from

DELTA = Fraction(1, 10**10)
mp = mpmath.mp.clone()
mp.dps = 50


@pytest.fixture
def preset(tmp_path):
    document = {"dataset": "d", "preset": "us-2020-redistricting", "input": {"persons": "p", "units": "u"}}
    return config_from(document, tmp_path).specification


def test_the_preset_has_the_bureaus_epsilons(preset):
    persons, units = preset.persons.budget.amount, preset.units.budget.amount
    assert (persons, units) == (Fraction(293764, 114921), Fraction(11417641, 152349649))
    assert [round(epsilon_of_rho(rho, DELTA), 2) for rho in (persons, units)] == [17.14, 2.47]
    assert preset.guarantee.rho == persons + units
    assert round(preset.guarantee.epsilon, 2) == 17.44


def test_the_preset_has_the_bureaus_shares(preset):
    small = ["hispanic", "voting_age", "hhgq", "residence", "voting_age*hispanic"]
    shares = dict.fromkeys(small, (26, 6, 10, 5, 3, 5)) | {
        "total": (0, 3773, 3126, 1567, 1705, 5),
        "race": (52, 6, 10, 8, 3, 9),
        "hispanic*race": (130, 12, 28, 1933, 1055, 21),
        "voting_age*race": (130, 12, 28, 20, 9, 21),
        "voting_age*hispanic*race": (442, 34, 101, 67, 24, 71),
        "detailed": (3213, 230, 754, 482, 1288, 3945),
    }
    persons, units = preset.persons.budget, preset.units.budget
    assert [share * 4099 for share in persons.level_shares] == [104, 1440, 447, 687, 1256, 165]
    assert [share * 4100 for share in units.level_shares] == [20, 20, 350, 1456, 1759, 495]
    for depth, whole in enumerate([4097, 4097, 4097, 4102, 4099, 4097]):
        expected = {name: row[depth] for name, row in shares.items() if row[depth]}
        assert {query.name: share * whole for query, share in persons.query_shares[depth]} == expected
        assert [(query.name, share) for query, share in units.query_shares[depth]] == [("occupancy", 1)]


def log_delta(rho, epsilon):
    """Corollary 13 of Canonne, Kamath and Steinke, which goes the other way: from epsilon to delta."""
    rho = mp.mpf(rho.numerator) / rho.denominator
    low, high = mp.mpf(1), mp.mpf(10) ** 12
    for _ in range(200):
        order = (low + high) / 2
        low, high = (low, order) if (2 * order - 1) * rho - epsilon + mp.log(1 - 1 / order) > 0 else (order, high)
    return (order - 1) * (order * rho - epsilon) + order * mp.log(1 - 1 / order) - mp.log(order - 1)


@pytest.mark.parametrize("delta", [Fraction(1, 10**100), DELTA, Fraction(1, 10**6)], ids=float)
@pytest.mark.parametrize("rho", ["1/1000000000", "1/100", "263/100", "1000", "1000000000000"])
def test_epsilon_is_valid_and_tight(rho, delta):
    epsilon, wanted = mp.mpf(epsilon_of_rho(Fraction(rho), delta)), -mp.log(delta.denominator)
    assert log_delta(Fraction(rho), epsilon) <= wanted < log_delta(Fraction(rho), epsilon * (1 - mp.mpf(10) ** -12))


@pytest.mark.parametrize("epsilon", ["1/1000000000", "1/10", "1", "1744/100", "1000000000000"])
def test_an_epsilon_comes_back_from_its_rho_and_never_larger(epsilon):
    epsilon = Fraction(epsilon)
    rho = rho_of_epsilon(epsilon, DELTA)
    assert epsilon_of_rho(rho, DELTA) <= epsilon < epsilon_of_rho(rho * (1 + Fraction(1, 10**7)), DELTA)


def test_budgets_become_noise_and_charges_exactly():
    third = Fraction(1, 3)
    assert noise_for(Mechanism.GAUSSIAN, third).parameter == 3
    assert noise_for(Mechanism.LAPLACE, third).parameter == 6
    pure = guarantee_of(Mechanism.LAPLACE, third, DELTA)
    assert (pure.rho, pure.delta) == (Fraction(1, 18), 0)
    assert third <= pure.epsilon < 0.3333333333333334
