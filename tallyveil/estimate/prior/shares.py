"""A programme's prior: what each cell is expected to hold, before its own estimate is seen.

An area's cell is expected to hold its size times the parent's share, perhaps adjusted to the area's own margins. The
root has no parent. Its axes are taken as independent, perhaps adjusted to the neighbouring bands of an axis such as
age. An amount's bands move together (`tilts.py`). `binomial.py` picks among such forecasts for each marginal and
partition, and gives the posterior.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tallyveil.estimate.pool.marginals import Measured
from tallyveil.estimate.prior import binomial
from tallyveil.estimate.prior.tilts import smoothed, tilted
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Marginal

REACHES = (1, 3, 8)  # how many bands to each side a cell of the root may borrow from; each is one more forecast to try


@dataclass(frozen=True, eq=False)
class PooledAreas:
    """All that a partition's targets are made from. Arrays are areas by the cells of the level's `marginals`.

    `estimates` and `variances` are the pooled ones. `parents` has the targets of each area's parent, and `possible` the
    cells that no rule makes zero. Where the totals are not the `sizes`, and are left to the search, `expected` has
    their prior means. `priors` has each prior in the order of use. Any that it lacks are learnt, and added to it.
    """

    marginals: Sequence[Marginal]
    measured: Measured
    finest_variance: float
    estimates: Floats
    variances: Floats
    sizes: Ints
    parents: Floats | None
    possible: Bools
    expected: Floats | None
    priors: list[binomial.Learnt]


def posteriors(pooled: PooledAreas) -> tuple[Floats, Floats]:
    """Each cell's posterior mean and variance, as areas by the level's cells. Cell 0 is the total.

    An area differs from its parent more in its margins than in how its axes go together. So a first posterior gives
    the margins, and the forecast is moved none, half or all of the way to them. Or to one axis's alone.
    """
    means, variances = np.empty((2, *pooled.estimates.shape))
    turns = itertools.count()

    def posterior(cells: slice, *forecasts: Floats) -> tuple[Floats, Floats]:
        seen = pooled.estimates[:, cells], pooled.variances[:, cells], forecasts
        if (turn := next(turns)) == len(pooled.priors):
            pooled.priors.append(binomial.learn(*seen))
        return binomial.posterior(*seen, pooled.priors[turn])

    totals, marginals = pooled.sizes.astype(float), pooled.marginals
    if pooled.expected is not None:
        means[:, :1], variances[:, :1] = posterior(slice(1), pooled.expected[:, None])
        totals, marginals = means[:, 0], marginals[1:]
    for marginal in marginals:
        cells, others = marginal.span, list[Floats]()
        estimates = pooled.estimates[:, cells]
        shares = independent(estimates, marginal) if pooled.parents is None else pooled.parents[:, cells]
        shares = np.maximum(shares, 1e-3) * pooled.possible[:, cells]
        expected = shares * (totals / np.maximum(shares.sum(axis=1), 1e-300))[:, None]
        for at in (at for at, axis in enumerate(marginal.axes) if axis.amount):
            expected = _along_amount(
                marginal, at, expected, estimates, pooled.variances[:, cells], pooled.parents is None
            )
        if len(marginal.axes) > 1 and pooled.parents is None:
            others += _from_neighbours(expected, estimates, pooled.variances[:, cells], marginal)
        elif len(marginal.axes) > 1:
            ratios = _margin_ratios(expected, posterior(cells, expected)[0], marginal)
            together = np.prod(ratios, axis=0)
            others += [expected * ratio for ratio in (np.sqrt(together), together, *ratios)]
        means[:, cells], variances[:, cells] = posterior(cells, expected, *others)
    return means, variances


def _along_amount(
    marginal: Marginal, at: int, expected: Floats, estimates: Floats, variances: Floats, root: bool
) -> Floats:
    """The forecast, moved along the amount that is axis `at`: for each area, and then for each group within it."""
    axis, areas, size = marginal.axes[at], len(expected), marginal.shape[at]
    arrays = (
        np.moveaxis(each.reshape(areas, *marginal.shape), at + 1, -1) for each in (expected, estimates, variances)
    )
    forecast, found, noise = (np.array(each).reshape(areas, -1, size) for each in arrays)
    found, noise = found * (forecast > 0), np.where(forecast > 0, noise, 1e-6)
    sums = [each.sum(axis=1) for each in (forecast, found, noise)]
    factors = smoothed(axis, sums[1][0], sums[2][0]) / (sums[0] + 1e-300) if root else tilted(axis, *sums)
    forecast *= factors[:, None]
    if forecast.shape[1] > 1:
        forecast *= tilted(axis, *(each.reshape(-1, size) for each in (forecast, found, noise))).reshape(forecast.shape)
    others = [length for place, length in enumerate(marginal.shape) if place != at]
    return np.moveaxis(forecast.reshape(areas, *others, size), -1, at + 1).reshape(expected.shape)


def _from_neighbours(expected: Floats, estimates: Floats, variances: Floats, marginal: Marginal) -> Iterator[Floats]:
    """Forecasts that scale each cell by how its neighbours along an axis compare with what was expected.

    So the retired at each young age are expected to be few, and are not inflated by their noise. Neighbours weigh less
    with distance. Their sum A, with the standard error S, is kept positive as (A + sqrt(A^2 + S^2 / 4)) / 2.
    """
    tables = [(cells * (expected > 0)).reshape(marginal.shape) for cells in (estimates, variances, expected)]
    for (at, axis), reach in itertools.product(enumerate(marginal.axes), REACHES):
        if len(axis.values) > 4 * reach:
            weights = np.concatenate([np.arange(1.0, reach + 1), [0], np.arange(reach, 0, -1)])
            found, noise, foreseen = (
                np.apply_along_axis(np.convolve, at, table, weights**power, "same").reshape(expected.shape)
                for table, power in zip(tables, (1, 2, 1), strict=True)
            )
            ratio = (found + np.sqrt(found**2 + noise / 4) + 1e-9) / 2
            yield expected * np.divide(ratio, foreseen, out=np.ones_like(ratio), where=foreseen > 0)


def _margin_ratios(expected: Floats, found: Floats, marginal: Marginal) -> list[Floats]:
    """For each axis and cell: what was `found` over what was `expected`, in the other cells with the same value.

    The cell itself is left out, or its noise would be believed twice.
    """
    tables, ratios = np.stack([found, expected]).reshape(2, -1, *marginal.shape), []
    for axis in range(2, tables.ndim):
        others = tables.sum(axis=tuple(at for at in range(2, tables.ndim) if at != axis), keepdims=True) - tables + 1
        ratios.append((others[0] / others[1]).reshape(expected.shape))
    return ratios


def independent(estimates: Floats, marginal: Marginal) -> Floats:
    """The prior shares of the root, which has no parent: its axes taken as independent, or a single axis as even."""
    if len(marginal.axes) < 2:
        return np.ones_like(estimates)
    table, axes = estimates.reshape(marginal.shape), range(len(marginal.shape))
    margins = [np.maximum(table.sum(axis=tuple(b for b in axes if b != a)), 1) for a in axes]
    shares: Floats = reduce(np.multiply.outer, [margin / margin.sum() for margin in margins]) * margins[0].sum()
    return shares.reshape(1, -1)
