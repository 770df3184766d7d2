"""Which new queries of an extension the held counts of earlier releases leave open, and which they make unfittable."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Axis

# To change a crossing of k things whose margins are all held takes 2^(k-1) records. The search moves up to four.
MOST_CROSSED = 3


class Carried(Marginal):
    """Each leaf's number of each residence type, in the earlier microdata. Only their sum was surely measured."""


def unsettled(measured: Sequence[Marginal], held: Sequence[Marginal]) -> list[Marginal]:
    """The measured marginals that cross held attributes as no held marginal does at their level."""
    return [each for each in measured if (axes := bound_axes(each, held)) and not is_held(held, axes, each.depth)]


def bound_axes(marginal: Marginal, held: Sequence[Marginal]) -> list[Axis]:
    """The marginal's axes whose attributes are in a held marginal."""
    return [axis for axis in marginal.axes if any(axis.attribute in each.by_attribute for each in held)]


def locked_crossings(marginal: Marginal, held: Sequence[Marginal]) -> Iterator[Marginal]:
    """The crossings within a marginal that the search cannot change, each with the first depth at which it cannot.

    Those are crossings of too many things, which are not held while every margin is. Where the level above holds the
    crossing, the area is one of the things.
    """
    bound, widest = bound_axes(marginal, held), max((len(each.axes) for each in held), default=0)
    for count in range(MOST_CROSSED, min(widest + 1, len(held)) + 1):
        for axes in combinations(bound, count):
            depth = next((depth for depth in range(marginal.depth + 1) if not is_held(held, axes, depth)), None)
            if depth is None or count + (depth > 0) <= MOST_CROSSED:
                continue
            if all(is_held(held, margin, depth) for margin in combinations(axes, count - 1)):
                yield Marginal(axes, depth=depth)


def is_held(held: Sequence[Marginal], axes: Sequence[Axis], depth: int) -> bool:
    return any(marginal.depth >= depth and marginal.settles(axes) for marginal in held)
