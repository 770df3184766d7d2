"""Least squares over non-negative entries and their sums, solved by ascent on the dual.

    minimise    sum of (x_e - target_e)^2 / (2 variance_e)  +  sum of (a row's sum - low)^2 / (2 row_variance)
    subject to  x >= 0, and low <= a row's sum <= high for the rows whose row_variance is 0

Each row has a Lagrange multiplier, its *price*. Given those, the best x is max(u, 0), with
u_e = target_e + variance_e * (the prices of e's rows). Coordinate ascent, as in Hildreth's method, always converges,
and finds which entries and bounds are active. Damped Newton steps on those, by conjugate gradients, make it fast.

Most problems are tiny, so the loops are spelt out and share one `Scratch`: slices and temporary arrays would take
longer than the arithmetic, and longer to compile.

Sources: Hildreth (1957), and Qi and Sun (1993) for Newton's method where the gradient has kinks.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Floats, Indices
from tallyveil.runtime.compiled import compiled, inner

# Limits on the Newton steps, and on the conjugate gradients in each. More would certify more fits, and fail later.
MOST_STEPS, MOST_GRADIENTS = 400, 400


class SumRows(NamedTuple):
    """Row r sums `entries[starts[r]:starts[r + 1]]`. A measured row has a variance, and its target as both bounds."""

    starts: Indices
    entries: Indices
    low: Floats
    high: Floats
    row_variance: Floats


class Scratch(NamedTuple):
    """Working memory. `starts` and `entries` are the active rows, over the `positive` entries.

    By entry: `u`; `number`, its place among the positive entries (u > 0), whose variances are packed in `positive`; and
    `moved`, a change in u. By row: the dual's gradient (`residual`), the Newton `direction`, its `ridge`, and the
    conjugate gradients' preconditioner (`scale`), remainder (`left`), search `step` and the matrix times that
    (`image`).
    """

    starts: Indices
    entries: Indices
    number: Indices
    positive: Floats
    moved: Floats
    u: Floats
    residual: Floats
    direction: Floats
    ridge: Floats
    scale: Floats
    left: Floats
    step: Floats
    image: Floats


@compiled
def scratch_for(rows: SumRows, size: int) -> Scratch:
    count, by_entry = len(rows.low), np.zeros((3, size + 1))
    starts, entries = np.zeros(count + 1, np.uint32), np.zeros(len(rows.entries) + 1, np.uint32)
    by_row, number = np.zeros((7, count)), np.zeros(size, np.uint32)
    of_rows = by_row[0], by_row[1], by_row[2], by_row[3], by_row[4], by_row[5], by_row[6]
    return Scratch(starts, entries, number, by_entry[0], by_entry[1], by_entry[2], *of_rows)


@inner
def ascend(rows: SumRows, scratch: Scratch, target: Floats, variance: Floats, price: Floats, tolerance: float) -> float:
    """Improve `price` in place until no row is off by more than `tolerance`, leave u in `scratch`, and return the gap.

    The duality gap bounds how far x's objective is above the optimum. It is infinite if the ascent did not converge.
    """
    u, damping = scratch.u, 1e-4
    for e in range(len(target)):
        u[e] = target[e]
    _shift_all(rows, price, variance, u)
    for _ in range(MOST_STEPS):
        _sweep(rows, price, variance, u)
        if _residuals(rows, price, u, scratch.residual) <= tolerance:
            return _gap(rows, price, scratch.residual)
        _newton_direction(rows, scratch, price, variance, damping, tolerance)
        length = _advance(rows, scratch, price, variance)
        damping = max(damping / 10, 1e-11) if length > 0.7 else min(damping * (10 if length < 0.2 else 1), 0.1)
    return np.inf


@inner
def _shift(entries: Indices, start: int, stop: int, change: float, variance: Floats, u: Floats) -> None:
    """Update u for a change in the price of the row that has `entries[start:stop]`."""
    if change != 0:
        for k in range(start, stop):
            u[entries[k]] += change * variance[entries[k]]


@inner
def _shift_all(rows: SumRows, changes: Floats, variance: Floats, u: Floats) -> None:
    for r in range(len(changes)):
        _shift(rows.entries, rows.starts[r], rows.starts[r + 1], changes[r], variance, u)


@inner
def _sum_after(
    entries: Indices, start: int, stop: int, change: float, variance: Floats, u: Floats
) -> tuple[float, float]:
    """A row's sum if its price were changed, and the sum's slope there."""
    total = slope = 0.0
    for k in range(start, stop):
        value = u[entries[k]] + change * variance[entries[k]]
        total += max(value, 0.0)
        slope += variance[entries[k]] * (value > 0)
    return total, slope


@inner
def _sweep(rows: SumRows, price: Floats, variance: Floats, u: Floats) -> None:
    """Set each price in turn so that its row's sum + row_variance * price = bound, by Newton's method.

    The bound is the row's target, or the end of its range that it would pass at a price of 0. If it would pass neither,
    its price is 0. u is kept up to date.
    """
    starts, entries, low, high, row_variance = rows
    for r in range(len(price)):
        start, stop, bound, change, earlier = starts[r], starts[r + 1], low[r], 0.0, -1.0
        if low[r] < high[r]:
            unpriced = _sum_after(entries, start, stop, -price[r], variance, u)[0]
            if low[r] <= unpriced <= high[r]:
                _shift(entries, start, stop, -price[r], variance, u)
                price[r] = 0.0
                continue
            bound = min(max(unpriced, low[r]), high[r])
        for _ in range(60):
            total, slope = _sum_after(entries, start, stop, change, variance, u)
            missing = bound - total - row_variance[r] * (price[r] + change)
            if slope == earlier or missing == 0:
                break
            if slope + row_variance[r] > 0:
                change += missing / (slope + row_variance[r])
            else:  # every entry is at zero: raise the price until one alone would fill the row
                change = np.inf
                for k in range(start, stop):
                    change = min(change, (bound - u[entries[k]]) / variance[entries[k]])
            earlier = slope
        change = (price[r] + change) - price[r]  # as much of it as the price has digits for
        price[r] += change
        _shift(entries, start, stop, change, variance, u)


@inner
def _residuals(rows: SumRows, price: Floats, u: Floats, residual: Floats) -> float:
    """Fill `residual` with the dual's gradient, bound - sum - row_variance * price, and return its largest magnitude.

    All zero is exactly the conditions for an optimum. A positive price makes `low` the bound, and a negative one
    `high`.
    """
    starts, entries, low, high, row_variance = rows
    largest = 0.0
    for r in range(len(price)):
        total = 0.0
        for k in range(starts[r], starts[r + 1]):
            total += max(u[entries[k]], 0.0)
        nearest = min(max(total, low[r]), high[r])
        bound = low[r] if price[r] > 0 else high[r] if price[r] < 0 else nearest
        residual[r] = bound - total - row_variance[r] * price[r]
        largest = np.maximum(largest, abs(residual[r]))  # unlike max, it keeps a NaN
    return largest


@inner
def _gap(rows: SumRows, price: Floats, residual: Floats) -> float:
    """The duality gap, from the dual's gradient: how far the objective can be above its optimum."""
    gap = 0.0
    for r in range(len(price)):
        variance = rows.row_variance[r]
        gap += residual[r] * residual[r] / (2 * variance) if variance > 0 else -price[r] * residual[r]
    return abs(gap)


@inner
def _newton_direction(
    rows: SumRows, scratch: Scratch, price: Floats, variance: Floats, damping: float, tolerance: float
) -> None:
    """Solve (B V B' + ridge) d = residual, for the active rows B over the positive entries, with the variances V.

    A row is active if it is an equality or has a price. Its ridge is its own variance, or `damping` times its diagonal
    if that is more. Entries are packed without branching: each is written, and kept only if it is positive. The step d
    goes to `scratch.direction`.
    """
    u, number, direction, positives, end = scratch.u, scratch.number, scratch.direction, 0, 0
    for e in range(len(variance)):
        number[e], scratch.positive[positives] = positives, variance[e]
        positives += u[e] > 0
    for r in range(len(price)):
        diagonal = 0.0
        if price[r] != 0 or rows.low[r] == rows.high[r]:
            for k in range(rows.starts[r], rows.starts[r + 1]):
                e = rows.entries[k]
                scratch.entries[end] = number[e]
                end += u[e] > 0
                diagonal += variance[e] * (u[e] > 0)
        scratch.starts[r + 1] = end
        scratch.ridge[r] = max(rows.row_variance[r], damping * diagonal) if diagonal > 0 else 0.0
        scratch.scale[r] = 1 / (diagonal + scratch.ridge[r]) if diagonal > 0 else 0.0
    _conjugate_gradients(scratch, positives, tolerance)
    for r in range(len(price)):
        if rows.low[r] < rows.high[r] and (price[r] + direction[r]) * price[r] < 0:
            direction[r] = -price[r]  # a bound's price does not change sign


@inner
def _conjugate_gradients(scratch: Scratch, positives: int, tolerance: float) -> None:
    """Solve `_newton_direction`'s system. `scale` is the Jacobi preconditioner, and zero for rows that take no part."""
    starts, entries, _, variance, moved, _, wanted, answer, ridge, scale, left, step, image = scratch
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
            moved[e] *= variance[e]
        curvature = 0.0
        for r in range(count):
            total = ridge[r] * step[r]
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
def _advance(rows: SumRows, scratch: Scratch, price: Floats, variance: Floats) -> float:
    """A line search: go along the direction, a whole step at most, while the dual rises. Returns the length.

    It moves `price` and u. `rise` is the dual's first slope, and `bend` the row variances' part of its curvature.
    """
    u, moved, direction, rise, bend = scratch.u, scratch.moved, scratch.direction, 0.0, 0.0
    for e in range(len(variance)):
        moved[e] = 0.0
    _shift_all(rows, direction, variance, moved)
    for r in range(len(price)):
        rise += direction[r] * scratch.residual[r]
        bend += rows.row_variance[r] * (direction[r] * direction[r])
    if not rise > 0:
        return 0.0
    short, long, length = 0.0, 1.0, 1.0
    for _ in range(40):
        slope, curvature = rise - length * bend, bend
        for e in range(len(variance)):
            value, pull = u[e] + length * moved[e], moved[e] / variance[e]
            slope -= pull * (max(value, 0.0) - max(u[e], 0.0))
            curvature += pull * moved[e] * (value > 0)
        if abs(slope) <= 0.02 * rise or (slope > 0 and length == 1):
            break
        short, long = (length, long) if slope > 0 else (short, length)
        guess = length + slope / curvature
        length = guess if short < guess < long else (short + long) / 2
    for r in range(len(price)):
        price[r] += length * direction[r]
    for e in range(len(variance)):
        u[e] += length * moved[e]
    return length
