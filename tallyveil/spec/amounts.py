"""An amount, such as an income, is a number within public bounds. It is measured as narrow bands, like any attribute.

Each band is about a quarter wider than the last, and has a round number near its middle, where answers heap. Zero and
each bound have a band of their own, and so has each small number of an amount that may be a count, such as of rooms.
The bands enter the key of a charge, so their recipe must never change.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tallyveil.errors import ConfigError

# Where bands start within a power of ten, in hundredths: 10^0.05, 10^0.15 and so on.
STARTS = (112, 141, 178, 224, 282, 355, 447, 562, 708, 891)
# Below the largest size, so many bands grow by a quarter. Then so many more double.
FINE, COARSE = 42, 8
# Bounds that would leave fewer bands get about EVEN bands of one width.
FEWEST, EVEN = 20, 40
# Within bounds of this size, each number under SMALL is a band. No middle is true of a band such as 4-5.
COUNTABLE, SMALL = 10_000, 14
NARROWEST, LARGEST = 10, 10**15


class Amount(NamedTuple):
    low: int
    high: int

    @property
    def grows(self) -> bool:
        return len(self._growing) >= FEWEST

    @property
    def least_resolved(self) -> int:
        """The size below which the bands say little."""
        return max(min(map(abs, self._growing)), 2) if self.grows and self.low <= 0 <= self.high else 2

    def starts(self, key: str, cuts: Sequence[int]) -> list[int]:
        """Each band's first value. The user's `cuts` are among them."""
        low, high = self
        if high - low < NARROWEST or max(-low, high) > LARGEST:
            raise ConfigError(
                f"{key}.amount is the least and the greatest value, as in [0, 1_000_000]. Values are rounded to whole "
                f"numbers, so the two must lie at least {NARROWEST} apart, and within {LARGEST:,} of 0. Rescale."
            )
        for cut in (cut for cut in cuts if not low <= cut <= high):
            raise ConfigError(f"{key}: `bands` has {cut}, which is outside the `amount`. Remove it.")
        inner = self._growing if self.grows else range(low + 1, high, -(-(high - low) // EVEN))
        single = range(1 - SMALL, SMALL + 1) if max(-low, high) <= COUNTABLE else (0, 1)
        return sorted({low, low + 1, high, *cuts, *inner, *(start for start in single if low < start < high)})

    @property
    def _growing(self) -> list[int]:
        """The starts on both sides of zero. A loss is cut as a gain of its size is."""
        sizes = {round(start * 10**power / 100) for power in range(16) for start in STARTS}
        falling = sorted((size for size in sizes if size < max(-self.low, self.high)), reverse=True)
        kept = [*falling[:FINE], *falling[FINE + 2 :: 3][:COARSE]]
        return [start for size in kept for start in (size, 1 - size) if self.low < start < self.high]


def amount_codes(starts: Sequence[int]) -> list[str]:
    codes = [str(a) if b == a + 1 else f"{a}{' to ' if a < 0 else '-'}{b - 1}" for a, b in pairwise(starts)]
    return [*codes, f"{starts[-1]}+"]
