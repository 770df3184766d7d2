"""Dividing whole numbers by weight, exactly, for many groups at once."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints


def owners(sizes: Ints) -> Ints:
    """The group of each member, where groups of these sizes lie end to end."""
    return np.repeat(np.arange(len(sizes)), sizes)


def starts(sizes: Ints) -> Ints:
    """The index of each group's first member."""
    return np.cumsum(sizes) - sizes


def ranks(sizes: Ints) -> Ints:
    """Each member's position within its group, from 0."""
    return np.arange(sizes.sum()) - np.repeat(starts(sizes), sizes)


def batches(sizes: Ints, members: int) -> Iterator[slice]:
    """Runs of groups with about this many members each."""
    edges = [0, *(np.flatnonzero(np.diff(starts(sizes) // members)) + 1).tolist(), len(sizes)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def divide_each(totals: Ints, sizes: Ints, weights: Floats) -> Ints:
    """Divide each group's total among its members. Every group needs a member of positive weight.

    Rounding the running sum keeps each total exact and each part within one of its quota.
    """
    first = starts(sizes)
    quotas = weights * np.repeat(totals / np.add.reduceat(weights, first), sizes)
    return np.diff(np.rint(np.cumsum(quotas)), prepend=0).astype(np.int64)


def divide(total: int, weights: Floats) -> Ints:
    """Divide one total in proportion to the weights."""
    return divide_each(np.array([total]), np.array([len(weights)]), weights)
