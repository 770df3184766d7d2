"""Exact discrete Gaussian and discrete Laplace noise.

A draw inverts the distribution function F, on which integer arithmetic gives rigorous bounds to any precision.
It is the least x with U < F(x), for a uniform U whose bits are drawn only as far as needed. The first 16
settle nearly every draw through a table, 63 settle the rest but for a chance under 2^-47, and beyond that
bits and precision grow together until the answer is certain. No floating point takes part, and no tail is
cut off.

Noise too wide for a table is drawn by rejection: algorithms 1 to 3 of Canonne, Kamath and Steinke (2020), in integers.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tallyveil.privacy.accounting import Mechanism, Noise
from tallyveil.privacy.bits import RandomBits
from tallyveil.runtime.arrays import Ints

# Wider noise would need a table of over some 20,000 values, which costs more to build than it saves.
WIDEST_TABLE = {Mechanism.GAUSSIAN: 1_000_000, Mechanism.LAPLACE: 200}
UNSETTLED = np.iinfo(np.int16).min
PREFIX_BITS, WORD_BITS = 16, 63
CHUNK = 1 << 18
# Rounding errors grow with the square of the number of values; these extra bits keep the bounds tight.
GUARD_BITS = 96


@dataclass(frozen=True)
class _Table:
    first: int
    low: NDArray[np.uint64]
    high: NDArray[np.uint64]

    def settle(self, start: NDArray[np.uint64], last: NDArray[np.uint64]) -> NDArray[np.int16]:
        """The value shared by every U from `start` to the end of `last`, in units of 2^-63, if there is one."""
        at = np.searchsorted(self.low, last, side="right")  # the first value with U < F for certain
        certain = (at > 0) & (at < len(self.low)) & (self.high[at - 1] <= start)
        return np.where(certain, self.first + at, UNSETTLED).astype(np.int16)


@lru_cache(maxsize=512)
def _tables(noise: Noise) -> tuple[_Table, NDArray[np.int16]]:
    bounds = distribution_bounds(noise, WORD_BITS)
    table = _Table(bounds.first, np.array(bounds.low, np.uint64), np.array(bounds.high, np.uint64))
    width = np.uint64(1 << (WORD_BITS - PREFIX_BITS))
    starts = np.arange(1 << PREFIX_BITS, dtype=np.uint64) * width
    return table, table.settle(starts, starts + width - np.uint64(1))


def sample(noise: Noise, count: int, bits: RandomBits) -> Ints:
    """`count` independent draws."""
    if noise.parameter > WIDEST_TABLE[noise.mechanism]:
        return np.array([sample_by_rejection(noise, bits) for _ in range(count)], np.int64)
    table, by_prefix = _tables(noise)
    draws = np.empty(count, np.int64)
    for start in range(0, count, CHUNK):  # chunks that stay in the processor's cache
        chunk = draws[start : start + CHUNK]
        prefixes = bits.words(len(chunk), "<u2")
        chunk[:] = quick = by_prefix.take(prefixes)
        open_ = np.flatnonzero(quick == UNSETTLED)
        more = bits.words(len(open_), "<u8") >> np.uint64(64 - WORD_BITS + PREFIX_BITS)
        words = prefixes[open_].astype(np.uint64) << np.uint64(WORD_BITS - PREFIX_BITS) | more
        chunk[open_] = settled = table.settle(words, words)
        for i in np.flatnonzero(settled == UNSETTLED):
            chunk[open_[i]] = refine(noise, int(words[i]), WORD_BITS, bits)
    return draws


def refine(noise: Noise, uniform: int, precision: int, bits: RandomBits) -> int:
    """The draw for a U whose first `precision` bits are `uniform`."""
    while True:
        uniform, precision = uniform << 64 | bits.integer(64), precision + 64
        bounds = distribution_bounds(noise, precision)
        at = bisect_right(bounds.low, uniform)
        if 0 < at < len(bounds.low) and bounds.high[at - 1] <= uniform:
            return bounds.first + at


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


def sample_by_rejection(noise: Noise, bits: RandomBits) -> int:
    top, bottom = noise.parameter.numerator, noise.parameter.denominator
    if noise.mechanism is Mechanism.LAPLACE:
        return _laplace(top, bottom, bits)
    scale = math.isqrt(top // bottom) + 1
    while True:
        draw = _laplace(scale, 1, bits)
        # Keep it with probability exp(-(|draw| - sigma^2 / scale)^2 / (2 sigma^2)).
        if _exp_coin((abs(draw) * bottom * scale - top) ** 2, 2 * top * bottom * scale**2, bits):
            return draw


def _laplace(top: int, bottom: int, bits: RandomBits) -> int:
    """Discrete Laplace noise of scale top / bottom."""
    while True:
        remainder = bits.below(top)
        if not _exp_coin(remainder, top, bits):
            continue
        wholes = 0
        while _exp_coin(1, 1, bits):
            wholes += 1
        size, negative = (wholes * top + remainder) // bottom, bits.integer(1)
        if size or not negative:  # zero must not come up under both signs
            return -size if negative else size


def _exp_coin(top: int, bottom: int, bits: RandomBits) -> bool:
    """True with probability exp(-top / bottom)."""
    while top > bottom:
        if not _exp_coin(1, 1, bits):
            return False
        top -= bottom
    turn = 1
    while bits.below(bottom * turn) < top:
        turn += 1
    return turn % 2 == 1
