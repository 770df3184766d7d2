"""Bring the past's counts up to date, before they are blended with the new ones.

1. People age. The counts move along one axis of numbers, by the distance that fits the new estimates best.
2. An area that has grown has grown in every cell, in proportion.
3. A cell that has grown in the partition's other areas, or among its siblings, has grown here too. So deaths and
   births need no model. An area's own estimate has no part in this step, or its noise would be believed twice.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.past.blend import Counts
from tallyveil.estimate.past.blocks import Estimated
from tallyveil.runtime.arrays import Floats, Ints, sum_rows
from tallyveil.spec.domain import Axis

# The distances that are tried, in the axis's own unit: from a month to ten years, for ages in years.
DISTANCES = (1 / 12, 1 / 4, 1 / 2, 0.8, 0.9, 1, 2, 3, 5, 10)
# They are tried on about so many counts. One is taken only if it fits better than none by so much chi-square.
COUNTS_TRIED, WORTH_MOVING = 10_000, 6
# An axis with more bands is no age, and trying it would take long.
MOST_BANDS = 150
# Until Q is learnt, residuals are weighed as if it were this share of the count, plus this share of its square.
ROUGH_DRIFT = (0.05, 1e-4)
# Past so many standard deviations a residual weighs less, so that one area's shock is not taken for its siblings'.
FURTHEST = 4
# A count that seems to be empty has this size, so that it can drift.
LEAST_SIZE = 0.05


class Growth(NamedTuple):
    """For each area, as a column: its total, and how that has changed."""

    total: Floats
    change: Floats


class Move(NamedTuple):
    """Ageing along one axis. `onward` is its values by its values, and `entering` each value's share of newcomers."""

    axis: int
    onward: Floats
    entering: Floats


def forecast(
    now: Estimated, before: Estimated, expected: Floats, axes: Sequence[Axis], family: Ints, growth: Growth | None
) -> tuple[Counts, Floats]:
    """The counts to blend, and the share of each cell's people who have aged out of it.

    `expected` is m, and `family` numbers each area's. The totals themselves have no `growth`.
    """
    move = _best_move(now, before, axes)
    moved, entering, leaving = _moved(before, axes, move)
    known = moved.known & now.known
    noise, doubt = (np.where(known, each.variances, 1) for each in (now, moved))
    values = np.where(known, moved.values, now.values)
    middle, reach = (now.values + values) / 2, np.sqrt(noise + doubt) / 2
    size = np.maximum(np.clip(expected, middle - reach, middle + reach), LEAST_SIZE)
    foreseen = 2 * entering * size
    if growth:
        grown = growth.change * size / np.maximum(growth.total, size.sum(axis=1, keepdims=True))
        values, foreseen = values + grown, foreseen + np.abs(grown)
    weights = known * _weights(noise + doubt, size)
    for group in (np.zeros_like(family), family)[: 1 + bool(family.any())]:
        values = values + _shared_change(now.values - values, weights, size, group)
    return Counts(now.values, noise, values, doubt, foreseen, expected, size, known.astype(float)), leaving


def _weights(variances: Floats, size: Floats) -> Floats:
    return 1 / (variances + (ROUGH_DRIFT[0] + ROUGH_DRIFT[1] * size) * size)


def _shared_change(residuals: Floats, weights: Floats, size: Floats, group: Ints) -> Floats:
    """The part of each residual that the same cell shows in the group's other areas, in proportion to size.

    A cell's common rate is shrunk by the non-negative garrote (Breiman 1995), and all of them by their regression.
    """
    apart = residuals - _rates(residuals, weights, size, group)[0] * size
    weights = weights / (1 + weights * apart**2 / FURTHEST**2)
    rate, information = _rates(residuals, weights, size, group)
    change = rate * size * np.maximum(1 - 1 / (rate**2 * information + 1e-300), 0)
    slope = (weights * change * residuals).sum() / ((weights * change**2).sum() + 1)
    shared: Floats = np.clip(slope, 0, 1) * change
    return shared


def _rates(residuals: Floats, weights: Floats, size: Floats, group: Ints) -> tuple[Floats, Floats]:
    """Each cell's weighted rate of change in its group, with the area's own residual taken as 0, and its precision."""
    terms, count = weights * size * residuals, int(group.max()) + 1
    information = sum_rows(weights * size**2, group, count)[group] + 1e-300
    return (sum_rows(terms, group, count)[group] - terms) / information, information


def _best_move(now: Estimated, before: Estimated, axes: Sequence[Axis]) -> Move | None:
    """The move with the least squared error, less what noise adds to it. So none wins by smoothing the noise alone."""
    if not (moves := [Move(at, *move) for at, axis in enumerate(axes) for move in _ageing(axis)]):
        return None
    usable = np.flatnonzero((now.known & before.known).all(axis=1))
    some = usable[:: max(len(usable) * now.values.shape[1] // COUNTS_TRIED, 1)]
    estimates, old = now.values[some], Estimated(before.values[some], before.variances[some])
    weights = _weights(now.variances[some] + old.variances, np.maximum(estimates + old.values, 2 * LEAST_SIZE) / 2)

    def risk(move: Move | None) -> float:
        values = _along(old.values, axes, move, 1)
        squares = weights * ((estimates - values) ** 2 - _along(old.variances, axes, move, 2))
        return float(np.minimum(squares, FURTHEST * np.sqrt(np.abs(squares))).sum()) + WORTH_MOVING * bool(move)

    return min([None, *moves], key=risk)


def _moved(before: Estimated, axes: Sequence[Axis], move: Move | None) -> tuple[Estimated, Floats, Floats]:
    """The counts after the move, each cell's share of newcomers, and the share of its people who have left it.

    Variances move as counts do. Repeated moves make neighbours' errors alike, so averaging them gains little.
    """
    shape = [len(axis.values) for axis in axes]
    shares = np.zeros((2, *shape))
    if move:
        np.moveaxis(shares, (0, move.axis + 1), (-2, -1))[:] = move.entering, 1 - np.diagonal(move.onward)
    entering, leaving = shares.reshape(2, -1)
    return Estimated(*(_along(each, axes, move, 1) for each in before)), entering, np.maximum(entering, leaving)


def _along(cells: Floats, axes: Sequence[Axis], move: Move | None, power: int) -> Floats:
    if move is None:
        return cells
    table = np.moveaxis(cells.reshape(len(cells), *(len(axis.values) for axis in axes)), move.axis + 1, -1)
    moved = (table.reshape(-1, table.shape[-1]) @ move.onward**power).reshape(table.shape)
    return np.moveaxis(moved, -1, move.axis + 1).reshape(cells.shape)


def _ageing(axis: Axis) -> Iterator[tuple[Floats, Floats]]:
    """For each of the DISTANCES, `Move.onward` and `Move.entering`. An axis that is no run of bands has none.

    People are taken to be spread evenly over a band. Newcomers are as many as those whose place they take, and the
    last band stays as it is.
    """
    bands = sorted((float(span[0] or 0), at) for at, span in enumerate(axis.scale.spans) if span)
    starts, places = np.array([start for start, _ in bands]), [at for _, at in bands]
    if not 3 <= len(bands) <= MOST_BANDS or not np.diff(starts).all():
        return
    widths = np.diff(starts)
    for distance in DISTANCES:
        ends = np.minimum(starts[1:, None] + distance, starts[1:])
        shares = np.maximum(ends - np.maximum(starts[:-1, None] + distance, starts[:-1]), 0) / widths[:, None]
        entered = np.clip(starts[0] + distance - starts[:-1], 0, widths)
        shares[0] += entered / widths[0]
        onward, entering = np.eye(len(axis.values)), np.zeros(len(axis.values))
        onward[np.ix_(places[:-1], places[:-1])], entering[places[:-1]] = shares, entered / widths
        yield onward, entering
