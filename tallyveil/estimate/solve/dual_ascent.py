"""A solver for separable least squares over sums, through its dual.

    minimise   sum_e (x_e - target_e)^2 / (2 spread_e)  +  sum over soft rows (row's sum - low)^2 / (2 slack)
    subject to x >= 0, and low <= row's sum <= high for the rows with no slack.

Given a price for each row, the best x is max(u, 0), where u_e = target_e + spread_e * (the prices of e's rows).
Sweeps that set one price at a time exactly always converge, and find which cells and bounds are active.
Newton steps on those, solved by conjugate gradients, then make the convergence fast.

Most problems are tiny, so the loops are spelt out and share one `Room`: slices and temporary arrays would take longer
than the arithmetic, and longer to compile.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Floats, Indices
from tallyveil.runtime.compiled import compiled, inner

MOST_STEPS, MOST_GRADIENTS = 400, 400


class Rows(NamedTuple):
    """Row r sums `entries[starts[r]:starts[r + 1]]`. A soft row has slack, and its target as both bounds."""

    starts: Indices
    entries: Indices
    low: Floats
    high: Floats
    slack: Floats


class Room(NamedTuple):
    """Working memory. `starts` and `entries` are the active rows, over the `positive` entries."""

    starts: Indices
    entries: Indices
    number: Indices
    positive: Floats
    moved: Floats
    u: Floats
    residual: Floats
    direction: Floats
    extra: Floats
    scale: Floats
    left: Floats
    step: Floats
    image: Floats


@compiled
def room_for(rows: Rows, size: int) -> Room:
    count, by_entry = len(rows.low), np.zeros((3, size + 1))
    starts, entries = np.zeros(count + 1, np.uint32), np.zeros(len(rows.entries) + 1, np.uint32)
    by_row, number = np.zeros((7, count)), np.zeros(size, np.uint32)
    of_rows = by_row[0], by_row[1], by_row[2], by_row[3], by_row[4], by_row[5], by_row[6]
    return Room(starts, entries, number, by_entry[0], by_entry[1], by_entry[2], *of_rows)


@inner
def ascend(rows: Rows, room: Room, target: Floats, spread: Floats, price: Floats, tolerance: float) -> float:
    """Improve `price` in place until no row is off by more than `tolerance`, leave u in `room`, and return the gap.

    The duality gap bounds how far x's objective is above the optimum. It is infinite if the ascent did not converge.
    """
    u, damping = room.u, 1e-4
    for e in range(len(target)):
        u[e] = target[e]
    _shift_all(rows, price, spread, u)
    for _ in range(MOST_STEPS):
        _sweep(rows, price, spread, u)
        if _residuals(rows, price, u, room.residual) <= tolerance:
            return _gap(rows, price, room.residual)
        _newton_direction(rows, room, price, spread, damping, tolerance)
        length = _advance(rows, room, price, spread)
        damping = max(damping / 10, 1e-11) if length > 0.7 else min(damping * (10 if length < 0.2 else 1), 0.1)
    return np.inf


@inner
def _shift(entries: Indices, start: int, stop: int, change: float, spread: Floats, u: Floats) -> None:
    if change != 0:
        for k in range(start, stop):
            u[entries[k]] += change * spread[entries[k]]


@inner
def _shift_all(rows: Rows, changes: Floats, spread: Floats, u: Floats) -> None:
    for r in range(len(changes)):
        _shift(rows.entries, rows.starts[r], rows.starts[r + 1], changes[r], spread, u)


@inner
def _sum_after(
    entries: Indices, start: int, stop: int, change: float, spread: Floats, u: Floats
) -> tuple[float, float]:
    """A row's sum if its price were changed, and the sum's slope there."""
    total = slope = 0.0
    for k in range(start, stop):
        value = u[entries[k]] + change * spread[entries[k]]
        total += max(value, 0.0)
        slope += spread[entries[k]] * (value > 0)
    return total, slope


@inner
def _sweep(rows: Rows, price: Floats, spread: Floats, u: Floats) -> None:
    """For each row in turn, solve  sum(price) + slack * price = bound,  whose left is convex and piecewise linear."""
    starts, entries, low, high, slack = rows
    for r in range(len(price)):
        start, stop, bound, change, earlier = starts[r], starts[r + 1], low[r], 0.0, -1.0
        if low[r] < high[r]:
            unpriced = _sum_after(entries, start, stop, -price[r], spread, u)[0]
            if low[r] <= unpriced <= high[r]:
                _shift(entries, start, stop, -price[r], spread, u)
                price[r] = 0.0
                continue
            bound = min(max(unpriced, low[r]), high[r])
        for _ in range(60):
            total, slope = _sum_after(entries, start, stop, change, spread, u)
            missing = bound - total - slack[r] * (price[r] + change)
            if slope == earlier or missing == 0:
                break
            if slope + slack[r] > 0:
                change += missing / (slope + slack[r])
            else:  # every entry is at zero: raise the price until one alone would fill the row
                change = np.inf
                for k in range(start, stop):
                    change = min(change, (bound - u[entries[k]]) / spread[entries[k]])
            earlier = slope
        change = (price[r] + change) - price[r]  # as much of it as the price has digits for
        price[r] += change
        _shift(entries, start, stop, change, spread, u)


@inner
def _residuals(rows: Rows, price: Floats, u: Floats, residual: Floats) -> float:
    """The dual's gradient, and its largest magnitude. All zero is exactly the conditions for an optimum."""
    starts, entries, low, high, slack = rows
    largest = 0.0
    for r in range(len(price)):
        total = 0.0
        for k in range(starts[r], starts[r + 1]):
            total += max(u[entries[k]], 0.0)
        nearest = min(max(total, low[r]), high[r])
        bound = low[r] if price[r] > 0 else high[r] if price[r] < 0 else nearest
        residual[r] = bound - total - slack[r] * price[r]
        largest = np.maximum(largest, abs(residual[r]))  # unlike max, it keeps a NaN
    return largest


@inner
def _gap(rows: Rows, price: Floats, residual: Floats) -> float:
    gap = 0.0
    for r in range(len(price)):
        gap += residual[r] * residual[r] / (2 * rows.slack[r]) if rows.slack[r] > 0 else -price[r] * residual[r]
    return abs(gap)


@inner
def _newton_direction(rows: Rows, room: Room, price: Floats, spread: Floats, damping: float, tolerance: float) -> None:
    """Solve (B S B' + slack + damping) d = residual, where B is the active rows over the positive entries."""
    u, number, direction, positives, end = room.u, room.number, room.direction, 0, 0
    for e in range(len(spread)):
        number[e], room.positive[positives] = positives, spread[e]
        positives += u[e] > 0
    for r in range(len(price)):
        diagonal = 0.0
        if price[r] != 0 or rows.low[r] == rows.high[r]:
            for k in range(rows.starts[r], rows.starts[r + 1]):
                e = rows.entries[k]
                room.entries[end] = number[e]
                end += u[e] > 0
                diagonal += spread[e] * (u[e] > 0)
        room.starts[r + 1] = end
        room.extra[r] = max(rows.slack[r], damping * diagonal) if diagonal > 0 else 0.0
        room.scale[r] = 1 / (diagonal + room.extra[r]) if diagonal > 0 else 0.0
    _conjugate_gradients(room, positives, tolerance)
    for r in range(len(price)):
        if rows.low[r] < rows.high[r] and (price[r] + direction[r]) * price[r] < 0:
            direction[r] = -price[r]  # a bound's price does not change sign


@inner
def _conjugate_gradients(room: Room, positives: int, tolerance: float) -> None:
    """`scale` is the preconditioner, and zero for rows that take no part."""
    starts, entries, _, spread, moved, _, wanted, answer, extra, scale, left, step, image = room
    count, size, worst = len(wanted), 0.0, 0.0
    for r in range(count):
        left[r] = wanted[r] * (scale[r] > 0)
        answer[r], step[r] = 0.0, left[r] * scale[r]
        size, worst = size + left[r] * step[r], max(worst, abs(left[r]))
    enough = max(worst * 3e-3, tolerance / 10)
    for _ in range(MOST_GRADIENTS):
        for e in range(positives):
            moved[e] = 0.0
        for r in range(count):
            amount = step[r]
            for k in range(starts[r], starts[r + 1]):
                moved[entries[k]] += amount
        for e in range(positives):
            moved[e] *= spread[e]
        curvature = 0.0
        for r in range(count):
            total = extra[r] * step[r]
            for k in range(starts[r], starts[r + 1]):
                total += moved[entries[k]]
            image[r] = total
            curvature += total * step[r]
        if curvature <= 0:
            break
        length, earlier = size / curvature, size
        size = worst = 0.0
        for r in range(count):
            answer[r] += length * step[r]
            left[r] -= length * image[r]
            size += left[r] * left[r] * scale[r]
            worst = max(worst, abs(left[r]))
        if worst <= enough:
            break
        for r in range(count):
            step[r] = left[r] * scale[r] + size / earlier * step[r]


@inner
def _advance(rows: Rows, room: Room, price: Floats, spread: Floats) -> float:
    """Go along the direction, a whole step at most, for as long as the dual rises. Returns the length."""
    u, moved, direction, rise, bend = room.u, room.moved, room.direction, 0.0, 0.0
    for e in range(len(spread)):
        moved[e] = 0.0
    _shift_all(rows, direction, spread, moved)
    for r in range(len(price)):
        rise, bend = rise + direction[r] * room.residual[r], bend + rows.slack[r] * (direction[r] * direction[r])
    if not rise > 0:
        return 0.0
    short, long, length = 0.0, 1.0, 1.0
    for _ in range(40):
        slope, curvature = rise - length * bend, bend
        for e in range(len(spread)):
            value, pull = u[e] + length * moved[e], moved[e] / spread[e]
            slope -= pull * (max(value, 0.0) - max(u[e], 0.0))
            curvature += pull * moved[e] * (value > 0)
        if abs(slope) <= 0.02 * rise or (slope > 0 and length == 1):
            break
        short, long = (length, long) if slope > 0 else (short, length)
        guess = length + slope / curvature
        length = guess if short < guess < long else (short + long) / 2
    for r in range(len(price)):
        price[r] += length * direction[r]
    for e in range(len(spread)):
        u[e] += length * moved[e]
    return length
