"""Keep empty leaves and cells empty.

With a unit file, the residents of each type of home that can be vacant get a prior of their own, which may be zero.

With none, the leaves' totals get such a prior, whose posterior stands in for the units. A posterior median still
gives people to many a count that is truly zero, because being one off costs as little there as anywhere. So filling
a count costs more the likelier it is to be zero, by a `caution` that is learnt too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.prior import posterior, spread
from tallyveil.estimate.prior.posterior import Belief, Observed, Summary
from tallyveil.estimate.prior.regression import OFTEN_EMPTY, Homes, Siblings
from tallyveil.runtime.arrays import Bools, Floats, Ints

# People come in households, so a count with mean m has a variance of about CLUMPING x m even in an even mix.
CLUMPING = 3.0
# The cautions that are tried, in standard deviations of the noise.
CAUTIONS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# Leaves are large if they hold so many standard deviations of their totals' noise, on average. They are
# segregated if their unevenness is this share of the most.
LARGE, SEGREGATED = 30, 0.12
# A count that is to stay zero keeps this share of its variance.
FIRM = 0.02


class Aim(NamedTuple):
    """By how much the share of zeros filled may pass a plain fit's, and how much caution costs next to nothing.

    The latter is how far it moves the counts, as a share of their posterior standard deviations.
    """

    allowance: float
    cheap: float


FOR_CELLS, FOR_TOTALS = Aim(0.025, 0.02), Aim(0.0, 0.005)


def measured_totals(siblings: Siblings, some: Bools, evidence: Evidence, children: slice, answer: Ints) -> Observed:
    """Each leaf's total of `some` cells, from the queries that count those and no others. `answer` is the margins'.

    A query's answers are weighed by how much of the total they are expected to hold, as a plain sum would add the
    whole noise of answers that are nearly empty.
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


def homes_of(siblings: Siblings, types: Ints, evidence: Evidence, children: slice, answer: Ints) -> Homes | None:
    """The residents of the types whose units can be vacant, if the family has any. `types` is by cell."""
    cells = np.unique(types[siblings.crowded == 0])[:, None] == types
    if not len(cells):
        return None
    totals = [measured_totals(siblings, some, evidence, children, answer) for some in cells]
    observed = Observed(np.hstack([t.value for t in totals]), np.hstack([t.variance for t in totals]), False)
    units, each = siblings.units.take(cells.argmax(axis=1), axis=1), np.arange(len(cells))
    residents = Siblings(observed, cells @ siblings.parent, units, np.zeros(len(cells)), each[None], each)
    return Homes(replace(residents, empty_odds=OFTEN_EMPTY), cells)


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
    """Not in small, segregated leaves: a total then says little of any one cell, and counts its noise twice."""
    people, noise, parts = 0.0, 0.0, np.zeros(2)
    for siblings in families:
        assert siblings.totals is not None
        deviation, shares = np.sqrt(siblings.totals.variance), siblings.parent / siblings.parent.sum()
        size = np.maximum(siblings.totals.value, deviation)
        parts += _unevenness(size, siblings.observed.value, siblings.observed.variance, shares)
        people, noise = people + siblings.parent.sum(), noise + deviation.sum()
    return bool(people > LARGE * noise or parts[0] < SEGREGATED * parts[1])


def calibrate(families: Sequence[tuple[Siblings, Belief]], aim: Aim) -> float:
    """The least caution at which zeros are expected to be filled no more often than by a plain fit, plus allowance.

    Where zeros are so few that more is cheap, it is more, since the prior then knows little of them.
    """
    filled, moved, plain, zeros, errors = np.zeros(len(CAUTIONS)), np.zeros(len(CAUTIONS)), 0.0, 0.0, 0.0
    for siblings, belief in families:
        bold = posterior.summarise(siblings.observed, siblings.parent, belief, 0.0)
        for k, caution in enumerate(CAUTIONS):
            median = (
                posterior.summarise(siblings.observed, siblings.parent, belief, caution) if caution else bold
            ).median
            filled[k] += (bold.zero * np.minimum(median, 1)).sum()
            moved[k] += np.abs(median - bold.median).sum()
        plain += (bold.zero * np.minimum(_plain_fit(siblings.observed.value, siblings.parent), 1)).sum()
        zeros, errors = zeros + bold.zero.sum(), errors + np.sqrt(bold.variance).sum()
    needed = spread.setting_at(-plain - aim.allowance * zeros, -filled, CAUTIONS) if zeros > 1 else 0.0
    return round(max(needed, spread.setting_at(aim.cheap * errors, moved, CAUTIONS)), 3)


def emptied(summary: Summary, empty: Bools) -> Summary:
    """The posterior with the cells whose median is zero, and the `empty` leaves, held firmly at zero."""
    kept = (summary.median > 0) & ~empty
    kept |= (summary.median > 0) & ~kept.any(axis=0)  # the parent's people must go somewhere
    return Summary(summary.mean * kept, summary.variance * np.where(kept, 1, FIRM), summary.median * kept, summary.zero)


def refilled(held: Summary, whole: Summary, parent: Floats) -> Summary:
    """What an inhabited leaf has lost by being `emptied` goes to its other cells, and so does the doubt about it."""
    inhabited, x = held.median.any(axis=1), (held.mean + held.median) / 2
    totals, give = whole.mean.sum(axis=1) * inhabited, np.minimum(np.sqrt(whole.variance) / (x + 1e-9), 1)
    spread.restore_sums(x, give, totals * parent.sum() / max(totals.sum(), 1e-9), parent)
    doubt = (whole.variance + (x - whole.mean) ** 2).sum(axis=1) / (held.variance.sum(axis=1) + 1e-9)
    return Summary(x, held.variance * np.where(inhabited, doubt, 1)[:, None], x, held.zero)


def _weighed(size: Floats, values: Floats, noise: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The linear estimate of the total with the least variance that is unbiased for leaves with the parent's shares."""
    found, most = _unevenness(size, values, noise, shares)
    spread = CLUMPING * size * shares + np.clip(found / (most + 1e-9), 0.02, 1) * size**2 * shares * (1 - shares)
    precision = 1 / (spread + noise)
    lacking = (shares * noise * precision).sum(axis=1) / (shares**2 * precision).sum(axis=1)
    weights = (spread + lacking[:, None] * shares) * precision
    return (weights * values).sum(axis=1), ((weights - 1) ** 2 * spread + weights**2 * noise).sum(axis=1)


def _unevenness(size: Floats, values: Floats, noise: Floats, shares: Floats) -> tuple[float, float]:
    """The squared distances of the leaves' answers from the parent's shares, less noise, and under full segregation."""
    from_noise = noise * (1 - 2 * shares) + noise.sum(axis=1, keepdims=True) * shares**2
    found = (values - values.sum(axis=1, keepdims=True) * shares) ** 2 - from_noise
    return found.sum(), (size**2 * shares * (1 - shares)).sum()


def _combined(estimates: list[tuple[Floats, Floats]], usable: list[Bools]) -> tuple[Floats, Floats]:
    """The inverse-variance mean of those that are usable in each leaf, and its variance, as columns."""
    values, variances = np.array(estimates).swapaxes(0, 1)
    variances = np.where(usable, variances, np.inf)
    variance = 1 / (1 / variances).sum(axis=0)
    return ((values / variances).sum(axis=0) * variance)[:, None], variance[:, None]


def _plain_fit(values: Floats, parent: Floats) -> Floats:
    """Each cell's measurements, shifted alike and cut off at zero so that they add to the parent."""
    largest = np.sort(values, axis=0)[::-1].cumsum(axis=0)
    shift: Floats = ((largest - parent) / np.arange(1, len(values) + 1)[:, None]).max(axis=0)
    return np.maximum(values - shift, 0.0)
