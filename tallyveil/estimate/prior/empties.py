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


FOR_CELLS, FOR_TOTALS = FillTolerance(0.025, 0.02), FillTolerance(0.0, 0.005)


def measured_totals(siblings: Siblings, some: Bools, evidence: Evidence, children: slice, answer: Ints) -> Observed:
    """Each leaf's total of `some` cells (a mask), as a column, from the queries that count those and no others.

    The leaves are the rows `children` of `evidence`. `answer[q, cell]` is the column of `evidence.sums` that the
    family's cell counts in for query q, or -1. A query's answers are weighed by how much of the total they are expected
    to hold, as a plain sum would add the whole noise of answers that are nearly empty.
    """
    cells, shares = siblings.observed, siblings.parent[some] / siblings.parent[some].sum()
    leaves, totals = cells.variance[:, some].all(axis=1), np.zeros((2, len(cells.value), 1))
    sums, weights = evidence.sums[children][leaves], evidence.sum_weight[children][leaves]
    queries = [(cells.value[leaves][:, some], cells.variance[leaves][:, some], shares)]
    usable, others = [np.ones(len(sums), bool)], cells.variance[leaves][:, ~some] > 0
    for q in np.flatnonzero((answer[:, some] >= 0).all(axis=1) & weights.all(axis=0)):
        answers, of_cell = np.unique(answer[q, some], return_inverse=True)
        noise = np.broadcast_to(1 / weights[:, q, None], (len(sums), len(answers)))
        queries.append((sums[:, answers], noise, np.bincount(of_cell, shares)))
        usable.append(~(others @ np.isin(answer[q, ~some], answers)))
    rough, variance = _combined([(values.sum(axis=1), noise.sum(axis=1)) for values, noise, _ in queries], usable)
    size = np.maximum(rough, np.sqrt(variance))
    totals[:, leaves] = _combined([_weighed(size, *query) for query in queries], usable)
    return Observed(totals[0], totals[1], False)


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
        parts += _unevenness(size, siblings.observed.value, siblings.observed.variance, shares)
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


def _weighed(size: Floats, values: Floats, noise: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each leaf's total as a weighted sum of one query's answers, and its variance.

    `values` and their variances, `noise`, are leaves by answers. A true answer has the variance `spread` around the
    leaf's `size` times the parent's share. The weights w minimise the sum of (w - 1)^2 spread + w^2 noise, subject to w
    . shares = 1, which leaves no bias.
    """
    found, most = _unevenness(size, values, noise, shares)
    spread = CLUMPING * size * shares + np.clip(found / (most + 1e-9), 0.02, 1) * size**2 * shares * (1 - shares)
    precision = 1 / (spread + noise)
    lacking = (shares * noise * precision).sum(axis=1) / (shares**2 * precision).sum(axis=1)
    weights = (spread + lacking[:, None] * shares) * precision
    return (weights * values).sum(axis=1), ((weights - 1) ** 2 * spread + weights**2 * noise).sum(axis=1)


def _unevenness(size: Floats, values: Floats, noise: Floats, shares: Floats) -> tuple[float, float]:
    """The sum of squares of the answers' distances from the parent's shares, less noise, and its greatest value."""
    from_noise = noise * (1 - 2 * shares) + noise.sum(axis=1, keepdims=True) * shares**2
    found = (values - values.sum(axis=1, keepdims=True) * shares) ** 2 - from_noise
    return found.sum(), (size**2 * shares * (1 - shares)).sum()


def _combined(estimates: list[tuple[Floats, Floats]], usable: list[Bools]) -> tuple[Floats, Floats]:
    """The inverse-variance mean of the estimates that are usable in each leaf, and its variance, as columns."""
    values, variances = np.array(estimates).swapaxes(0, 1)
    variances = np.where(usable, variances, np.inf)
    variance = 1 / (1 / variances).sum(axis=0)
    return ((values / variances).sum(axis=0) * variance)[:, None], variance[:, None]


def _plain_fit(values: Floats, parent: Floats) -> Floats:
    """Each cell's measurements, shifted alike and cut off at zero so that they add to the parent."""
    largest = np.sort(values, axis=0)[::-1].cumsum(axis=0)
    shift: Floats = ((largest - parent) / np.arange(1, len(values) + 1)[:, None]).max(axis=0)
    return np.maximum(values - shift, 0.0)
