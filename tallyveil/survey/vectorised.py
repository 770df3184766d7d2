"""`respondent.perturb` for whole arrays. From the same random bytes it gives the same reports."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tallyveil.privacy.bits import RandomBits
from tallyveil.survey.respondent import TOTAL, Chances
from tallyveil.survey.spec import Question

CHUNK = 16_384  # answers at a time, so that every intermediate array stays in the processor's cache
FINE_BITS = 20  # the low bits of a draw, which are looked at only where the high ones do not settle it
UNSETTLED = 255


def perturb_many(question: Question, values: NDArray[np.float64], bits: RandomBits | None = None) -> NDArray[np.uint8]:
    """Each value's place in `question.table.reports`. NaN is "no answer"; other values are clipped."""
    if question.compulsory and np.isnan(values).any():
        raise ValueError(f'{question.name} is compulsory, so it cannot take "no answer".')
    bits = bits or RandomBits()
    steps = len(question.table.answers) - 1
    boundaries, guide = _lookup(question.table)
    width = len(question.table.reports)
    reports = np.empty(len(values), dtype=np.uint8)
    for start in range(0, len(values), CHUNK):
        position = np.clip(values[start : start + CHUNK], question.low, question.high, dtype=np.float64)
        position -= question.low
        position /= question.high - question.low
        position *= steps
        np.fmin(position, steps + 1, out=position)  # NaN goes to the row after the answers: "no answer"
        drawing, rounding = bits.words(2 * len(position), "<u4").reshape(-1, 2).T
        row = position.astype(np.int32)
        position -= row
        position *= TOTAL
        row += rounding < position
        found = guide.take(row * (TOTAL >> FINE_BITS) + (drawing >> FINE_BITS).view(np.int32))
        open_ = np.flatnonzero(found == UNSETTLED)
        keys = row[open_].astype(np.int64) * TOTAL + drawing[open_]
        found[open_] = np.searchsorted(boundaries, keys, side="right") % width
        reports[start : start + CHUNK] = found
    return reports


@lru_cache(maxsize=64)
def _lookup(table: Chances) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """The table's cumulative weights, and a lookup of the report by row and by the high bits of the draw."""
    boundaries = np.cumsum(table.rows, dtype=np.int64)
    starts = np.arange(0, boundaries[-1], 1 << FINE_BITS, dtype=np.int64)
    first = np.searchsorted(boundaries, starts, side="right")
    last = np.searchsorted(boundaries, starts + (1 << FINE_BITS) - 1, side="right")
    return boundaries, np.where(first == last, first % len(table.reports), UNSETTLED).astype(np.uint8)
