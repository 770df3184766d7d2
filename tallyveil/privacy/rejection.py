"""Exact noise of any width by rejection, one draw at a time, for noise too wide for a table.

These are algorithms 1 to 3 of Canonne, Kamath and Steinke (2020), in integers.
"""

import math

from tallyveil.privacy.accounting import Mechanism, Noise
from tallyveil.privacy.bits import RandomBits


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
