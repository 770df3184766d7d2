"""Margins of error from replicates: the slow way, which checks the quick one and is all that `bureau` has."""

from collections.abc import Iterable

import numpy as np
from scipy.special import stdtrit

from tallyveil.margins.ends import CONFIDENCE, Ends, Errors, Z
from tallyveil.runtime.arrays import Ints


def standard_errors_in(replicates: int) -> float:
    """How many of them an interval reaches to each side: Student's t."""
    return float(stdtrit(replicates, (1 + CONFIDENCE) / 2))


def replicated(
    published: Ints, reruns: Iterable[tuple[Ints, Ints]], missed: float, capacity: Ints
) -> tuple[Errors, Ends]:
    """`reruns` has each replicate's stand-in and estimate. All arrays are areas by lines.

    A line's mean square error is taken over the replicates in which it is not zero on both sides. Where it is rarely
    so, `missed`, the typical size of a count that is wrongly published as zero, counts as up to one more replicate.
    Where a published count lies further than that from the stand-ins themselves, its distance is used.
    """
    (squares, seen, gaps, absolute), count = np.zeros((4, *published.shape)), 0
    for truth, found in reruns:
        squares += (found - truth).astype(float) ** 2
        seen += found + truth > 0
        gaps += (truth - published).astype(float) ** 2
        absolute += abs(found - truth)
        count += 1
    unseen = 1 - seen / count
    reach = standard_errors_in(count) * np.sqrt(
        np.maximum((squares + unseen * missed**2) / (seen + unseen), gaps / count)
    )
    half = np.rint(reach).astype(np.int64)
    ends = Ends(
        np.maximum(published - half, 0), np.maximum(np.minimum(published + half, capacity), published), absolute / count
    )
    return Errors(np.zeros(published.shape), (reach / Z) ** 2 * (capacity > 0)), ends
