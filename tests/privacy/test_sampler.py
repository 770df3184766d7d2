"""The sampler against the exact distribution, computed independently with mpmath."""

from bisect import bisect_right
from fractions import Fraction
from functools import cache
from itertools import accumulate

import mpmath
import numpy as np
import pytest
from scipy.stats import chi2

from tallyveil.privacy import sampler
from tallyveil.privacy.accounting import Mechanism, Noise
from tallyveil.privacy.bits import RandomBits
from tallyveil.privacy.sampler import WIDEST_TABLE, distribution_bounds, sample, sample_by_rejection

PRECISION = 600
mp = mpmath.mp.clone()
mp.prec = PRECISION


def gaussian(variance):
    return Noise(Mechanism.GAUSSIAN, Fraction(variance))


def laplace(scale):
    return Noise(Mechanism.LAPLACE, Fraction(scale))


def named(noise):
    return f"{noise.mechanism.name.lower()}-{float(noise.parameter):g}"


def exponent(noise, x):
    return x * x / (2 * noise.parameter) if noise.mechanism is Mechanism.GAUSSIAN else abs(x) / noise.parameter


@cache
def exact_distribution(noise, bits):
    """The first value, and F from there on, straight from the definition. It leaves out under 2^-bits of the mass."""
    weights, x = [], 0
    while not weights or weights[-1] > mp.ldexp(1, -bits - 16):
        power = exponent(noise, x)
        weights.append(mp.exp(-mp.mpf(power.numerator) / power.denominator))
        x += 1
    masses = list(accumulate(weights[:0:-1] + weights))
    return 1 - len(weights), [mass / masses[-1] for mass in masses]


def p_value(draws, noise):
    """Pearson's test, on some 40 runs of values of about equal probability."""
    first, distribution = exact_distribution(noise, 10)
    below = np.array(distribution, float)
    ends = np.unique(np.searchsorted(below, [0.001, *np.linspace(0, 1, 40)[1:-1], 0.999]))
    ends = ends[below[ends] < 1 - 20 / len(draws)]
    expected = np.diff([0, *below[ends], 1]) * len(draws)
    observed = np.bincount(np.searchsorted(ends + first, draws), minlength=len(expected))
    return chi2.sf(((observed - expected) ** 2 / expected).sum(), len(expected) - 1)


def assert_fits_and_tells_five_percent(draws, noise):
    assert p_value(draws, noise) > 1e-3
    for factor in (Fraction(95, 100), Fraction(105, 100)):
        wrong = noise.parameter * (factor**2 if noise.mechanism is Mechanism.GAUSSIAN else factor)
        assert p_value(draws, Noise(noise.mechanism, wrong)) < 1e-6


TABLED = [*map(gaussian, ["1/8", "1", "114921/11827", "7963", 10**6]), *map(laplace, ["1/3", "2", "200"])]


@pytest.mark.parametrize("noise", TABLED, ids=named)
def test_the_table_matches_the_distribution(noise):
    assert noise.parameter <= WIDEST_TABLE[noise.mechanism]
    assert_fits_and_tells_five_percent(sample(noise, 1_000_000, RandomBits(1)), noise)


@pytest.mark.parametrize("noise", [gaussian("3000001/3"), laplace("1403/7")], ids=named)
def test_noise_too_wide_for_a_table_matches_the_distribution(noise):
    assert noise.parameter > WIDEST_TABLE[noise.mechanism]
    assert_fits_and_tells_five_percent(sample(noise, 70_000, RandomBits(2)), noise)


@pytest.mark.parametrize("noise", [gaussian("2/3"), laplace("3/2")], ids=named)
def test_rejection_matches_at_widths_where_single_values_matter(noise):
    bits = RandomBits(3)
    assert_fits_and_tells_five_percent(np.array([sample_by_rejection(noise, bits) for _ in range(50_000)]), noise)


@pytest.mark.parametrize("noise", [gaussian("5/2"), laplace("3/2")], ids=named)
def test_refinement_alone_matches_the_distribution(noise):
    bits = RandomBits(4)
    assert_fits_and_tells_five_percent(np.array([sampler.refine(noise, 0, 0, bits) for _ in range(60_000)]), noise)


NARROW = [*map(gaussian, ["1/1000", "1/8", "1", "114921/11827", "900"]), *map(laplace, ["1/500", "1/3", "7/2"])]


@pytest.mark.parametrize("bits", [63, 127, 255])
@pytest.mark.parametrize("noise", NARROW, ids=named)
def test_the_bounds_enclose_the_distribution_tightly(noise, bits):
    first, distribution = exact_distribution(noise, 500)
    bounds = distribution_bounds(noise, bits)
    for x, (low, high) in enumerate(zip(bounds.low, bounds.high, strict=True), bounds.first):
        assert low <= mp.ldexp(distribution[x - first], bits) <= high <= low + 2
    assert bounds.high[0] <= 1 and bounds.low[-1] >= 2**bits - 1


class ChosenBits:
    """Gives the binary digits of one chosen U, in the order in which a single draw asks for them."""

    def __init__(self, uniform):
        self.digits, self.used = int(mp.ldexp(uniform, PRECISION)), 0

    def integer(self, bits):
        self.used += bits
        return self.digits >> (PRECISION - self.used) & (2**bits - 1)

    def words(self, count, dtype):
        # Of the second word, the sampler keeps the top 47 bits.
        words = [self.integer(16) if dtype == "<u2" else self.integer(47) << 17 for _ in range(count)]
        return np.array(words, dtype)


@pytest.mark.parametrize("closeness", [20, 60, 70, 150])
@pytest.mark.parametrize("noise", [gaussian("1/8"), gaussian("114921/11827"), laplace("3/2")], ids=named)
def test_chosen_bits_on_either_side_of_every_step_give_the_two_values(noise, closeness):
    first, distribution = exact_distribution(noise, 500)
    gap = mp.ldexp(1, -closeness)
    steps = [(x, step) for x, step in enumerate(distribution, first) if 1000 * gap < step < 1 - 1000 * gap]
    assert steps
    for x, step in steps:
        below, above = ChosenBits(step - gap), ChosenBits(step + gap)
        assert [sample(noise, 1, below)[0], sample(noise, 1, above)[0]] == [x, x + 1]
        assert closeness < 150 or below.used > 63


@pytest.mark.parametrize("depth", [40, 64, 100, 300])
@pytest.mark.parametrize("noise", [gaussian("1/1000"), gaussian("1/8"), gaussian(900), laplace("3/2")], ids=named)
def test_neither_tail_is_cut_off(noise, depth):
    first, distribution = exact_distribution(noise, 500)
    tiny = mp.ldexp(1, -depth) / 3
    for uniform in (tiny, 1 - tiny):
        assert sample(noise, 1, ChosenBits(uniform))[0] == first + bisect_right(distribution, uniform)


@pytest.mark.parametrize("noise", [gaussian("1"), gaussian("7963"), laplace("20")], ids=named)
def test_every_prefix_that_settles_a_draw_settles_it_rightly(noise):
    first, distribution = exact_distribution(noise, 100)
    steps = np.array([int(mp.ldexp(step, 16)) for step in distribution])
    by_prefix, prefixes = sampler._tables(noise)[1], np.arange(2**16)
    settled = by_prefix != sampler.UNSETTLED
    assert np.array_equal(settled, ~np.isin(prefixes, steps))
    assert np.array_equal(by_prefix[settled], first + np.searchsorted(steps, prefixes[settled]))


def test_streams_repeat_only_under_one_seed_and_label():
    def start(*arguments):
        return RandomBits(*arguments).integer(128)

    assert start(0, ["a"]) == start(0, ["a"])
    assert len({start(0, ["a"]), start(0, ["b"]), start(1, ["a"]), start(None, ["a"]), start(None, ["a"])}) == 5


def test_a_long_stream_does_not_repeat():
    bits = RandomBits(5)
    words = np.concatenate([bits.words(100_000, "<u8"), bits.words(100_000, "<u8")])
    assert len(np.unique(words)) == len(words)
