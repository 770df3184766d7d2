"""Perturb one answer on the respondent's own device. This file works alone, with the standard library.

    s, b = perturb(72.5, (20, 200), epsilon=2, limit=3)

Every mechanism is a table of whole numbers, with a row for each input and a column for each report. An answer
is rounded at random to one of the two rows beside it, and the report is drawn from that row. The chance of a
report therefore lies between the least and the greatest entry of its column, whatever floating point does to
the answer, and `table` checks in exact arithmetic that those differ by a factor of at most e^epsilon.
"""

import math
import os
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate

TOTAL = 2**32  # what every row adds to, so that 32 random bits draw from it exactly
GRID = 64  # the number of values that stand for the piecewise mechanism's continuous output
LEAST_EPSILON, MOST_EPSILON = Fraction(1, 1000), Fraction(20)

Report = tuple[int, int]
Row = tuple[int, ...]


@dataclass(frozen=True)
class Chances:
    """The chance of each report (s, b), out of TOTAL."""

    reports: tuple[Report, ...]
    answers: tuple[Row, ...]  # for evenly spaced answers, from the bottom of the range to the top
    no_answer: Row | None = None

    @cached_property
    def rows(self) -> tuple[Row, ...]:
        return self.answers if self.no_answer is None else (*self.answers, self.no_answer)

    @cached_property
    def running_totals(self) -> tuple[Row, ...]:
        return tuple(tuple(accumulate(row)) for row in self.rows)


def perturb(
    value: float | None,
    bounds: tuple[float, float],
    epsilon: float | Fraction,
    *,
    limit: float | Fraction | None = None,
    total_epsilon: float | Fraction | None = None,
    mechanism: str = "bisample",
    clip: bool = False,
    random_bytes: Callable[[int], bytes] = os.urandom,
) -> Report:
    """The report (s, b) for `value`, or for "no answer" if it is None. Yes is 1 and no is 0, within (0, 1).

    The value is withheld when `total_epsilon`, the cost of the whole survey (by default `epsilon`), is above
    the respondent's `limit`. Call this once and keep the report: every further draw costs epsilon again.
    """
    chances = table(mechanism, epsilon)
    low, high = bounds
    if not 0 < high - low < math.inf:
        raise ValueError("The range must be two finite numbers, the lower one first.")
    if total_epsilon is not None and exact(total_epsilon) < exact(epsilon):
        raise ValueError("The survey's total epsilon cannot be less than this question's.")
    if limit is not None and limit != math.inf and exact(total_epsilon or epsilon) > exact(limit):
        value = None
    rounding, drawing = divmod(int.from_bytes(random_bytes(8), "little"), TOTAL)
    if value is None:
        if chances.no_answer is None:
            raise ValueError(f'The mechanism "{mechanism}" cannot say "no answer". Send no report.')
        row = len(chances.answers)
    else:
        if math.isnan(value) or not (clip or low <= value <= high):
            raise ValueError(f"The answer must be a number from {low} to {high}, or None.")
        position = (min(max(value, low), high) - low) / (high - low) * (len(chances.answers) - 1)
        row = int(position) + (rounding < position % 1 * TOTAL)
    return chances.reports[bisect_right(chances.running_totals[row], drawing)]


def exact(number: float | Fraction) -> Fraction:
    """The number as it was written, so that 0.1 and 0.2 add to 0.3."""
    return number if isinstance(number, Fraction) else Fraction(str(number))


@lru_cache(maxsize=256, typed=True)  # 0.1 stands for 1/10, and Fraction(0.1) for a little more
def table(mechanism: str, epsilon: float | Fraction) -> Chances:
    """The mechanism's table, proved to keep epsilon."""
    if mechanism not in MECHANISMS:
        raise ValueError(f"The mechanism must be one of {', '.join(MECHANISMS)}.")
    if not (math.isfinite(epsilon) and LEAST_EPSILON <= exact(epsilon) <= MOST_EPSILON):
        raise ValueError(f"Epsilon must be from {float(LEAST_EPSILON)} to {MOST_EPSILON}.")
    built, bound = MECHANISMS[mechanism](exact(epsilon)), _exp_below(exact(epsilon))
    if any(sum(row) != TOTAL for row in built.rows) or not all(
        0 < max(column) <= bound * min(column) for column in zip(*built.rows, strict=True)
    ):
        raise ArithmeticError(f'The table of "{mechanism}" does not keep epsilon {epsilon}.')
    return built


def _exp_below(x: Fraction) -> Fraction:
    """A lower bound on e^x for x > 0: part of its series, with every term rounded down."""
    one = 2**128
    total, term, k = 0, one, 0
    while term:
        total, k = total + term, k + 1
        term = term * x.numerator // (k * x.denominator)
    return Fraction(total, one)


def _weights(epsilon: Fraction, reports: int, favoured: int, total: int = TOTAL) -> tuple[int, int]:
    """The (likely, unlikely) weights of a row that favours some of its reports by at most e^epsilon."""
    others = reports - favoured
    unlikely = math.ceil(total / (others + favoured * _exp_below(epsilon)))
    while (total - others * unlikely) % favoured:
        unlikely += 1
    return (total - others * unlikely) // favoured, unlikely


def _bisample(epsilon: Fraction) -> Chances:
    """Sun, Ye, Zhao, Lu and Yang (2020). s is a fair coin; b = 1 suggests the top if s, else the bottom."""
    p, q = _weights(epsilon, 4, 2)
    return Chances(((0, 0), (0, 1), (1, 0), (1, 1)), ((q, p, p, q), (p, q, q, p)), no_answer=(p, q, p, q))


def _three_way(epsilon: Fraction) -> Chances:
    """Randomised response over "no answer" (s = 0), the bottom (1, 0) and the top (1, 1)."""
    p, q = _weights(epsilon, 3, 1)
    return Chances(((0, 0), (1, 0), (1, 1)), ((q, p, q), (q, q, p)), no_answer=(p, q, q))


def _privkv(epsilon: Fraction) -> Chances:
    """Ye, Hu, Meng and Zheng (2019), one round. Half of epsilon hides the key s, and half the value b."""
    half_kept, half_flipped = _weights(epsilon / 2, 4, 2)
    p, q = _weights(epsilon / 2, 2, 1, total=2 * half_kept)
    return Chances(
        ((0, 0), (1, 0), (1, 1)),
        ((2 * half_flipped, p, q), (2 * half_flipped, q, p)),
        no_answer=(2 * half_kept, half_flipped, half_flipped),
    )


def _harmony(epsilon: Fraction) -> Chances:
    """Nguyen et al. (2016). b is randomised response over the bottom and the top, and s is always 0."""
    p, q = _weights(epsilon, 2, 1)
    return Chances(((0, 0), (0, 1)), ((p, q), (q, p)))


def _piecewise(epsilon: Fraction, total: int = TOTAL) -> Chances:
    """Wang et al. (2019). b is a place on the grid, likelier in a window that slides with the answer."""
    width = max(1, round(GRID / (_exp_below(epsilon / 2) + 1)))
    p, q = _weights(epsilon, GRID, width, total)
    rows = tuple((q,) * start + (p,) * width + (q,) * (GRID - width - start) for start in range(GRID - width + 1))
    return Chances(tuple((1, b) for b in range(GRID)), rows)


def _hybrid(epsilon: Fraction) -> Chances:
    """Wang et al. (2019). Piecewise, or Harmony (s = 0) with chance e^(-epsilon/2); up to 0.61, always."""
    if epsilon <= Fraction(61, 100):
        return _harmony(epsilon)
    share = GRID * round(TOTAL / _exp_below(epsilon / 2) / GRID)
    wide = _piecewise(epsilon, TOTAL - share)
    p, q = _weights(epsilon, 2, 1, share)
    ones = [q + (p - q) * step // (len(wide.answers) - 1) for step in range(len(wide.answers))]
    rows = tuple((share - one, one, *row) for one, row in zip(ones, wide.answers, strict=True))
    return Chances(((0, 0), (0, 1), *wide.reports), rows)


MECHANISMS: dict[str, Callable[[Fraction], Chances]] = {
    "bisample": _bisample,
    "three_way": _three_way,
    "privkv": _privkv,
    "harmony": _harmony,
    "piecewise": _piecewise,
    "hybrid": _hybrid,
}
