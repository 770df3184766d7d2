"""Keep empty leaves and cells empty, with zero-inflated priors and a loss that penalises filling a zero.

With a unit file, the residents of each type of home that can be vacant get such a prior. With none, the leaves' totals
do, and their posterior stands in for the units. A posterior median still gives people to many a count that is truly
zero, as being one off costs as little there as anywhere. So the estimate e of a count x minimises the expectation of

    |e - x| + (a multiple of the learnt `fill_penalty`) [e > 0 and x = 0].

Source: zero-inflated count models, as in Lambert (1992).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.prior import posterior, spread
from tallyveil.estimate.prior.posterior import CountPrior, Observed, Posterior
from tallyveil.estimate.prior.regression import OFTEN_EMPTY, Residents, Siblings
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled, inner

# People come in households, so a count with mean m has a variance of about CLUMPING x m even in an even mix. More
# brings a leaf's estimated total nearer to the plain sum of its answers: noisier, and less biased in unusual leaves.
CLUMPING = 3.0
# The penalties that are tried, from 0 up, in standard deviations of the noise. Each takes a pass over the sample.
FILL_PENALTIES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# Totals give sizes if leaves hold LARGE standard deviations of their noise, on average, or have less than SEGREGATED of
# the greatest unevenness. Using them more often tells small leaves from large ones, and counts more noise twice.
LARGE, SEGREGATED = 30, 0.12
# A count that is to stay zero keeps this share of its variance. Less keeps more zeros, and moves the others further.
HELD_VARIANCE = 0.02


class FillTolerance(NamedTuple):
    """How the penalty trades true zeros that are filled against small counts that are emptied.

    The share of zeros filled may pass a plain fit's by `allowance`. And a penalty is taken as free while the sum of
    |its change in the medians| is under `cheap` times the sum of the posterior standard deviations.
    """

    allowance: float
    cheap: float


class Answers(NamedTuple):
    """A query's answers and their variances, as leaves by answers; the parent's shares; and who can use them."""

    values: Floats
    noise: Floats
    shares: Floats
    usable: Bools


FOR_CELLS, FOR_TOTALS = FillTolerance(0.025, 0.02), FillTolerance(0.0, 0.005)


def measured_totals(siblings: Siblings, some: Bools, evidence: Evidence, children: slice, answer: Ints) -> Observed:
    """Each leaf's total of `some` cells (a mask), as a column, from the queries that count those and no others.

    The leaves are the rows `children` of `evidence`. `answer[q, cell]` is the column of `evidence.sums` that the
    family's cell counts in for query q, or -1. A query's answers are weighed by how much of the total they are expected
    to hold, as a plain sum would add the whole noise of answers that are nearly empty.
    """
    sums, weights = (np.ascontiguousarray(each[children]) for each in (evidence.sums, evidence.sum_weight))
    value, variance = _totals(siblings.observed, siblings.parent, some, sums, weights, np.ascontiguousarray(answer))
    return Observed(value, variance, False)


def homes_of(siblings: Siblings, types: Ints, evidence: Evidence, children: slice, answer: Ints) -> Residents | None:
    """The residents of the types whose units can be vacant, or None if the family has no such type.

    `types` has each cell's residence type. The last three arguments are those of `measured_totals`.
    """
    cells = np.unique(types[siblings.crowded == 0])[:, None] == types
    if not len(cells):
        return None
    totals = [measured_totals(siblings, some, evidence, children, answer) for some in cells]
    observed = Observed(np.hstack([t.value for t in totals]), np.hstack([t.variance for t in totals]), False)
    units, each = siblings.units.take(cells.argmax(axis=1), axis=1), np.arange(len(cells))
    residents = Siblings(observed, cells @ siblings.parent, units, np.zeros(len(cells)), each[None], each)
    return Residents(replace(residents, empty_odds=OFTEN_EMPTY), cells)


def vacated(siblings: Siblings, vacant: Bools) -> Siblings:
    """The same leaves, with the cells of each type of home closed where it is `vacant`, unless that is everywhere."""
    assert siblings.homes
    lived_in = ~vacant & (siblings.homes.residents.observed.variance > 0)
    is_open = ~((vacant & lived_in.any(axis=0)) @ siblings.homes.cells)
    value, variance, laplace = siblings.observed
    return replace(siblings, observed=Observed(value * is_open, variance * is_open, laplace))


def totals_of(siblings: Siblings) -> Siblings:
    """The same leaves with their totals as the one cell."""
    assert siblings.totals is not None
    parent, nothing = siblings.parent.sum(keepdims=True), np.zeros(1, np.int64)
    units = np.ones((len(siblings.units), 1))
    return Siblings(siblings.totals, parent, units, np.zeros(1), nothing[None], nothing, None, siblings.empty_odds)


def totals_give_sizes(families: Sequence[Siblings]) -> bool:
    """Whether the leaves' totals should stand for their sizes. In small, segregated ones they say little of a cell."""
    people, noise, parts = 0.0, 0.0, np.zeros(2)
    for siblings in families:
        assert siblings.totals is not None
        deviation, shares = np.sqrt(siblings.totals.variance), siblings.parent / siblings.parent.sum()
        size = np.maximum(siblings.totals.value, deviation)
        parts += _unevenness(size.ravel(), siblings.observed.value, siblings.observed.variance, shares)
        people, noise = people + siblings.parent.sum(), noise + deviation.sum()
    return bool(people > LARGE * noise or parts[0] < SEGREGATED * parts[1])


def calibrate(families: Sequence[tuple[Siblings, CountPrior]], tolerance: FillTolerance) -> float:
    """The least penalty at which zeros are expected to be filled no more often than by a plain fit, plus allowance.

    Where zeros are so few that a larger one is cheap, it is larger, since the prior then knows little of them.

    For each of FILL_PENALTIES, `filled` is the expected number of true zeros that get somebody, and `moved` the
    medians' absolute change. `plain` is that number under `_plain_fit`.

    The result is the larger of two interpolated penalties. At one, `filled` falls to `plain` + allowance x `zeros`,
    the expected number of true zeros. At the other, `moved` rises to cheap x `errors`, the sum of the posterior
    standard deviations. The first is negated because `setting_at` needs a rising figure.
    """
    filled, moved, plain, zeros, errors = np.zeros(len(FILL_PENALTIES)), np.zeros(len(FILL_PENALTIES)), 0.0, 0.0, 0.0
    for siblings, prior in families:
        found = [posterior.summarise(siblings.observed, siblings.parent, prior, each) for each in FILL_PENALTIES]
        unpenalised = found[0]
        filled += [(unpenalised.zero * np.minimum(each.median, 1)).sum() for each in found]
        moved += [np.abs(each.median - unpenalised.median).sum() for each in found]
        plain += (unpenalised.zero * np.minimum(_plain_fit(siblings.observed.value, siblings.parent), 1)).sum()
        zeros, errors = zeros + unpenalised.zero.sum(), errors + np.sqrt(unpenalised.variance).sum()
    needed = spread.setting_at(-plain - tolerance.allowance * zeros, -filled, FILL_PENALTIES) if zeros > 1 else 0.0
    return round(max(needed, spread.setting_at(tolerance.cheap * errors, moved, FILL_PENALTIES)), 3)


def emptied(summary: Posterior, empty: Bools) -> Posterior:
    """The posterior with the cells whose median is zero, and the `empty` leaves, held firmly at zero."""
    kept = (summary.median > 0) & ~empty
    kept |= (summary.median > 0) & ~kept.any(axis=0)  # the parent's people must go somewhere
    variance = summary.variance * np.where(kept, 1, HELD_VARIANCE)
    return Posterior(summary.mean * kept, variance, summary.median * kept, summary.zero)


def refilled(held: Posterior, whole: Posterior, parent: Floats) -> Posterior:
    """Give the people whom `emptied` took from an inhabited leaf to its other cells, and raise their variances.

    `whole` is the posterior before `emptied`, and `held` after it.
    """
    inhabited, x = held.median.any(axis=1), (held.mean + held.median) / 2
    totals, variation = whole.mean.sum(axis=1) * inhabited, np.minimum(np.sqrt(whole.variance) / (x + 1e-9), 1)
    spread.restore_sums(x, variation, totals * parent.sum() / max(totals.sum(), 1e-9), parent)
    inflation = (whole.variance + (x - whole.mean) ** 2).sum(axis=1) / (held.variance.sum(axis=1) + 1e-9)
    return Posterior(x, held.variance * np.where(inhabited, inflation, 1)[:, None], x, held.zero)


@compiled
def _totals(cells: Observed, parent: Floats, some: Bools, sums: Floats, weights: Floats, answer: Ints) -> Floats:
    """`measured_totals`' values and variances. Both are 0 in a leaf that is closed to any of the cells.

    The plain sums give each leaf a rough size, by which the answers are then weighed.
    """
    own, is_open = np.flatnonzero(some), np.ones(len(sums), np.bool_)
    for i in range(len(sums)):
        for c in own:
            is_open[i] &= cells.variance[i, c] > 0
    leaves, shares = np.flatnonzero(is_open), parent[own] / parent[own].sum()
    queries = [Answers(_cut(cells.value, leaves, own), _cut(cells.variance, leaves, own), shares, is_open[leaves])]
    for q in range(len(answer)):
        if answer[q][own].min() >= 0 and weights[:, q][leaves].all():
            queries.append(_answers_to(answer[q], weights[:, q], sums, cells.variance, leaves, some, shares))
    rough, weighed, totals = np.zeros((2, len(leaves))), np.zeros((2, len(leaves))), np.zeros((2, len(sums), 1))
    for query in queries:
        _pool(rough, query.values.sum(axis=1), query.noise.sum(axis=1), query.usable)
    size = np.maximum(rough[0] / rough[1], np.sqrt(1 / rough[1]))
    for query in queries:
        estimates = _weighed(size, query.values, query.noise, query.shares)
        _pool(weighed, estimates[0], estimates[1], query.usable)
    for at, leaf in enumerate(leaves):
        totals[0, leaf, 0], totals[1, leaf, 0] = weighed[0, at] / weighed[1, at], 1 / weighed[1, at]
    return totals


@compiled
def _answers_to(
    answer: Ints, weights: Floats, sums: Floats, variance: Floats, leaves: Ints, some: Bools, of_cells: Floats
) -> Answers:
    """The answers to one query that `some` cells count in. A leaf cannot use them if it has other cells in them."""
    place, count, own = np.full(sums.shape[1], -1), 0, np.flatnonzero(some)
    columns, shares = np.empty(len(own), np.int64), np.zeros(len(own))
    for at, c in enumerate(own):
        if place[answer[c]] < 0:
            place[answer[c]], columns[count], count = count, answer[c], count + 1
        shares[place[answer[c]]] += of_cells[at]
    noise, usable = np.empty((len(leaves), count)), np.ones(len(leaves), np.bool_)
    for at, i in enumerate(leaves):
        noise[at] = 1 / weights[i]
        for cell in range(len(some)):
            usable[at] &= some[cell] or variance[i, cell] == 0 or answer[cell] < 0 or place[answer[cell]] < 0
    return Answers(_cut(sums, leaves, columns[:count]), noise, shares[:count], usable)


@compiled
def _cut(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    part = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for c in range(len(columns)):
            part[i, c] = matrix[rows[i], columns[c]]
    return part


@compiled
def _weighed(size: Floats, values: Floats, noise: Floats, shares: Floats) -> Floats:
    """Each leaf's total as a weighted sum of one query's answers, and its variance.

    `values` and their variances, `noise`, are leaves by answers. A true answer has the variance `spread` around the
    leaf's `size` times the parent's share. The weights w minimise the sum of (w - 1)^2 spread + w^2 noise, subject to w
    . shares = 1, which leaves no bias.
    """
    found, most = _unevenness(size, values, noise, shares)
    uneven, spread, estimates = (
        min(max(found / (most + 1e-9), 0.02), 1.0),
        np.empty(len(shares)),
        np.zeros((2, len(size))),
    )
    for i in range(len(size)):
        lacking = squares = 0.0
        for a, share in enumerate(shares):
            spread[a] = CLUMPING * size[i] * share + uneven * size[i] ** 2 * share * (1 - share)
            lacking += share * noise[i, a] / (spread[a] + noise[i, a])
            squares += share**2 / (spread[a] + noise[i, a])
        for a, share in enumerate(shares):
            weight = (spread[a] + lacking / squares * share) / (spread[a] + noise[i, a])
            estimates[0, i] += weight * values[i, a]
            estimates[1, i] += (weight - 1) ** 2 * spread[a] + weight**2 * noise[i, a]
    return estimates


@compiled
def _unevenness(size: Floats, values: Floats, noise: Floats, shares: Floats) -> tuple[float, float]:
    """The sum of squares of the answers' distances from the parent's shares, less noise, and its greatest value."""
    found = most = 0.0
    for i in range(len(size)):
        total, all_noise = values[i].sum(), noise[i].sum()
        for a, share in enumerate(shares):
            found += (values[i, a] - total * share) ** 2 - noise[i, a] * (1 - 2 * share) - all_noise * share**2
            most += size[i] ** 2 * share * (1 - share)
    return found, most


@inner
def _pool(sums: Floats, values: Floats, variances: Floats, usable: Bools) -> None:
    """Add the usable estimates to the two sums of an inverse-variance mean: of value / variance, and 1 / variance."""
    for i in range(len(values)):
        if usable[i]:
            sums[0, i] += values[i] / variances[i]
            sums[1, i] += 1 / variances[i]


def _plain_fit(values: Floats, parent: Floats) -> Floats:
    """Each cell's measurements, shifted alike and cut off at zero so that they add to the parent."""
    largest = np.sort(values, axis=0)[::-1].cumsum(axis=0)
    shift: Floats = ((largest - parent) / np.arange(1, len(values) + 1)[:, None]).max(axis=0)
    return np.maximum(values - shift, 0.0)
