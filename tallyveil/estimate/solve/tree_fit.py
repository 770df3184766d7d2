"""Least squares over a whole tree: the leaves' tables whose sums come nearest to what is known at every level.

    minimise  sum over rows (the row's distance from [low, high])^2 / variance,  over x >= 0,

where a row is a sum of some cells over one area's leaves, and a variance of 0 makes it a constraint. It only settles
ties, so it needs no certificate. A family's kernel gives the same optimum, but is far slower where the start
lies thousands of people away.

The method is the primal-dual one of Chambolle and Pock (2011), with a step for each cell and row that is one over its
number of terms. It is reflected, anchored as in Halpern's iteration, and restarted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tallyveil.runtime.arrays import Bools, Floats, Ints, Sparse

# A round has so many steps. Rounds go on until no row's distance changes by STILL standard deviations, or by STILL
# people if that is more. Longer rounds cost time; shorter ones stop too early. Most random trees took 4 to 20 rounds.
STEPS, MOST_ROUNDS, STILL = 100, 50, 0.1
# The primal weight (`balance`) stays within so many times the lightest weight. More leaves the coarsest rows unfitted.
MOST_BALANCE = 10


@dataclass(frozen=True, eq=False)
class Level:
    """One level's rows. `members` is 0/1, cells by sums; the next three are areas by sums; `parents` is by area."""

    members: Sparse
    low: Floats
    high: Floats
    variance: Floats
    parents: Ints


def fit_tree(levels: list[Level], start: Floats, is_open: Bools) -> list[Floats]:
    """The fitted tables of each level, as areas by cells, the root first. `start` and `is_open` are leaves by cells.

    `price` is each row's Lagrange multiplier, and `missed` its signed distance from [low, high]. `of_cells` and
    `of_rows` are the steps before `balance` scales them. A cell that is not open has a step of 0, so it keeps its
    start. Step k, from 0, is drawn back to the round's first point with the weight 1 / (k + 2).
    """
    low, high, variance = (_joined([getattr(level, name) for level in levels]) for name in ("low", "high", "variance"))
    of_cells = is_open / np.maximum(_transposed_sums(levels, np.isfinite(variance) * 1.0), 1)
    of_rows = 1 / np.maximum(_sums(levels, is_open.astype(float)), 1)
    x, price, missed = start, np.zeros(len(low)), np.full(len(low), np.inf)
    balance = lightest = 1 / variance[np.isfinite(variance)].max()
    for _ in range(MOST_ROUNDS):
        first_x, first_price, cell_step, row_step = x, price, of_cells / balance, of_rows * balance
        for step in range(STEPS):
            new_x = np.maximum(x - cell_step * _transposed_sums(levels, price), 0)
            reflected, anchor = 2 * new_x - x, 1 / (step + 2)
            sums = _sums(levels, reflected) + price / row_step
            new_price = (sums - sums.clip(low, high)) / (1 / row_step + variance)
            x = (1 - anchor) * reflected + anchor * first_x
            price = (1 - anchor) * (2 * new_price - price) + anchor * first_price
        x, price, sums, before = new_x, new_price, _sums(levels, new_x), missed
        missed = sums - sums.clip(low, high)
        if ((missed - before) ** 2 <= STILL**2 * np.maximum(variance, 1)).all():
            break
        # The balance shares the steps between the cells and the rows' prices, by how far each had to go.
        moved = ((x - first_x)[is_open] ** 2 / of_cells[is_open]).sum(), ((price - first_price) ** 2 / of_rows).sum()
        if all(moved):
            balance = min(np.sqrt(balance * np.sqrt(moved[1] / moved[0])), MOST_BALANCE * lightest)
    return [*_tables(levels, x)][::-1]


def _tables(levels: list[Level], x: Floats) -> Iterator[Floats]:
    """Each level's areas by cells, from the leaves up."""
    for level in levels[::-1]:
        yield x
        x = np.add.reduceat(x, np.flatnonzero(np.diff(level.parents, prepend=-1)))


def _sums(levels: list[Level], x: Floats) -> Floats:
    """The value of every row, from the leaves' cells."""
    return _joined([table @ level.members for table, level in zip([*_tables(levels, x)][::-1], levels, strict=True)])


def _transposed_sums(levels: list[Level], price: Floats) -> Floats:
    """The transpose of `_sums`: for each cell of each leaf, the sum of the prices of the rows that it counts in."""
    table = np.zeros((1, 1))
    for level in levels:
        own, price = np.split(price, [level.low.size])
        table = table[level.parents] + own.reshape(level.low.shape) @ level.members.T
    return table


def _joined(arrays: list[Floats]) -> Floats:
    return np.concatenate([array.ravel() for array in arrays])
