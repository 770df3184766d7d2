"""The blend of a period with its past, and the matching of their cells."""

import numpy as np
import pytest

from tallyveil.estimate.past.blend import Counts, blend
from tallyveil.estimate.past.blocks import Side, best_match


@pytest.mark.parametrize("drift", [0.5, 4, 100])
def test_the_blend_learns_what_a_kalman_filter_is_told(drift):
    random, ones, noise, doubt = np.random.default_rng(1), np.ones((300, 20)), 25, 9
    before = random.normal(1_000, 200, ones.shape)
    true = random.normal(before, drift)
    estimate, forecast = random.normal(true, noise**0.5), random.normal(before, doubt**0.5)
    counts = Counts(estimate, noise * ones, forecast, doubt * ones, 0 * ones, 1_000 * ones, 1_000 * ones, ones)
    found, best = blend(counts, np.zeros(len(ones))), 1 / (1 / noise + 1 / (doubt + drift**2))
    assert np.mean((found.values - true) ** 2) == pytest.approx(best, rel=0.06)
    assert found.variances.mean() == pytest.approx(best, rel=0.1)


def test_cells_are_found_by_their_codes_and_a_band_that_was_cut_is_not():
    sex, age = Side("sex", (("f",), ("m",)), True), Side("age", (("0",), ("1",), ("2", "3")), True)
    wanted = Side("age", (("2",), ("3",), ("0", "1")), True)
    match = best_match((wanted,), ((), (sex, age)))
    assert match.number == 1 and match.given.tolist() == [False, False, True]
    assert (np.array([1, 2, 4, 8, 16, 32]) @ match.matrix).tolist() == [0, 0, 27]
    assert best_match((wanted,), ((sex._replace(complete=False), age),)) is None
