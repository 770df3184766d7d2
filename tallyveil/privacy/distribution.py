"""Rigorous bounds on the noise's distribution function, in integer arithmetic, to any precision."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

from tallyveil.privacy.accounting import Mechanism, Noise

# Rounding errors grow with the square of the number of values; these extra bits keep the bounds tight.
GUARD_BITS = 96


@dataclass(frozen=True)
class Bounds:
    """low[i] <= 2^bits P(X <= first + i) <= high[i]. Both lists rise."""

    first: int
    low: list[int]
    high: list[int]


@lru_cache(maxsize=16)
def distribution_bounds(noise: Noise, bits: int) -> Bounds:
    """Bounds that cover all but about 2^-bits of the mass, and allow for the rest of both tails."""
    low, high, tail = _weights(noise, bits + GUARD_BITS, negligible=1 << (GUARD_BITS - 16))
    below_low = list(accumulate([*low[:0:-1], *low], initial=0))
    below_high = list(accumulate([*high[:0:-1], *high], initial=tail))
    whole_low, whole_high = below_low[-1], below_high[-1] + tail
    return Bounds(
        -len(low),
        [(mass << bits) // whole_high for mass in below_low],
        [min(_divide_up(mass << bits, whole_low), 1 << bits) for mass in below_high],
    )


def _weights(noise: Noise, bits: int, negligible: int) -> tuple[list[int], list[int], int]:
    """Bounds on the weights w(0) = 1, w(1), ... in units of 2^-bits, and on the sum of all further ones.

    w(x + 1) = w(x) r(x). For the Laplace r is constant; for the Gaussian r(x) = exp(-(2x + 1) / (2 sigma^2))
    shrinks by a constant factor. As r never grows, a geometric series bounds the tail.
    """
    one = 1 << bits
    if noise.mechanism is Mechanism.GAUSSIAN:
        ratio_low, ratio_high = _exp_bounds(1 / (2 * noise.parameter), bits)
        shrink_low, shrink_high = _exp_bounds(1 / noise.parameter, bits)
    else:
        ratio_low, ratio_high = _exp_bounds(1 / noise.parameter, bits)
        shrink_low = shrink_high = one
    low, high = [one], [one]
    while (tail := _divide_up(high[-1] * ratio_high, one - ratio_high)) > negligible:
        low.append(low[-1] * ratio_low >> bits)
        high.append(_divide_up(high[-1] * ratio_high, one))
        ratio_low, ratio_high = ratio_low * shrink_low >> bits, _divide_up(ratio_high * shrink_high, one)
    return low, high, tail


def _exp_bounds(x: Fraction, bits: int) -> tuple[int, int]:
    """Integers on either side of 2^bits exp(-x).

    `decimal` rounds exp correctly, so the true value lies between the result's two neighbours.
    """
    if x > bits:
        return 0, 1
    down, up = (Context(prec=bits // 3 + 20, rounding=mode) for mode in (ROUND_FLOOR, ROUND_CEILING))
    low = Fraction(down.next_minus(down.exp(down.divide(-x.numerator, x.denominator))))
    high = Fraction(up.next_plus(up.exp(up.divide(-x.numerator, x.denominator))))
    return (low.numerator << bits) // low.denominator, _divide_up(high.numerator << bits, high.denominator)


def _divide_up(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
