"""The intervals of shares, ratios, sums, means and quantiles, from the errors of the counts that they come from.

Each statistic is a function of a few parts, which make up its base. Its error is that of a weighted sum of the parts
(the delta method), with the covariances of `sums.py`.

    a share or ratio a / b    a - (a / b) b is an error in whole records, and gets a count's interval
    a sum or mean             each band weighs its middle, or its distance from the mean
    a quantile                the error of the number below it gives two ranks, and so the ends (Woodruff 1952)

The last two also allow for what the bands hide (`banding.py`). An end that lies in an open band is unknown.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy.sparse as sp

from tallyveil.margins.banding import deviation_of_rank, error_of_sum
from tallyveil.margins.ends import Ends, Errors, Z, ends_of
from tallyveil.margins.subjects import MOST_IN_REST, Subject, nested_groups, subject_of
from tallyveil.margins.sums import coupling, join, sum_of_lines
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.spec.derived import DECIMALS, Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.statistics import Bands, Mean, Quantile, Quotient, Ratio

# The mean absolute value of a normal error, over its standard deviation.
MEAN_OVER_STANDARD = 0.798
# The part of a weighted sum's squared bias that counts. Biases of many bands add up, where the counts' errors cancel.
BIAS_KEPT = 0.3
# An amount's interval reaches so many standard deviations higher, as noise can hide a few very large values.
UNSEEN = 0.5
# The noise in an amount counts so many times, as its bands share the error of their fitted level (`prior/tilts.py`).
# Both were chosen on the cases of `benchmarks/amounts.py`, at two budgets.
TOGETHER = 1.25
# The middles of six equally likely parts of the normal distribution.
SEXTILES = (-1.38, -0.67, -0.21, 0.21, 0.67, 1.38)


@dataclass(frozen=True, eq=False)
class Parts:
    """Areas by lines by parts: the parts' published counts, and their errors.

    `groups` has each of their `nested_groups`, with the groups' variances. The last has only the `base`.
    """

    counts: Floats
    errors: Errors
    groups: Sequence[tuple[Ints, Floats]]
    base: Floats

    def deviation_of(self, weights: Floats) -> Floats:
        """The root mean square error of a weighted sum of the parts.

        Where neighbours err together, so do the groups: an old area has fewer children as well. The groups cannot show
        that, so what they add to the variance counts twice.
        """
        nested, flat = self.variance_of(weights), replace(self, groups=self.groups[-1:]).variance_of(weights)
        bias = (weights * self.errors.bias).sum(axis=-1)
        deviation: Floats = np.sqrt(nested + np.maximum(nested - flat, 0) + BIAS_KEPT * bias**2)
        return deviation

    def variance_of(self, weights: Floats) -> Floats:
        """The weighted parts are joined into pieces of ever larger groups."""
        variance, finer = self.errors.variance, np.arange(self.counts.shape[-1])
        own, shared = weights**2 * variance, weights * variance
        for groups, whole in self.groups:
            into = np.eye(groups[-1] + 1)[groups[np.unique(finer, return_index=True)[1]]]
            total, terms = variance @ into, (own @ into, shared @ into, shared**2 @ into, shared * variance @ into)
            own, shared = join(coupling(whole, total, variance**2 @ into), total, *terms)
            variance, finer = whole, groups
        joined: Floats = own[..., 0]
        return joined


def statistic_ends(specification: Specification, table: Derived, counts: Callable[[str], tuple[Ints, Errors]]) -> Ends:
    """`counts` gives a universe's published lines and their errors. A value that is blank has NaN."""
    terms, found, statistic, nested = [], [], table.statistic, nested_groups(specification, table)
    for source, of_lines in table.sources.items():
        subject, (published, errors) = subject_of(specification, source), counts(source.universe)
        summed = sum_of_lines(errors[:, subject.span], source.inner_lines, _weights(specification, table, subject))
        terms.append(published[:, subject.lines] @ of_lines)
        found.append([summed.bias, summed.variance])
    sums, count = np.sum(terms, axis=0), len(table.parts) // len(table.lines)
    outcome = table.published(sums)
    values = outcome.values
    bias, variance = np.sum(found, axis=0).reshape(2, *values.shape, -1)
    own, *groups = np.split(variance, np.cumsum([count, *(each[-1] + 1 for each in nested)])[:-1], axis=-1)
    parts = Parts(
        sums.reshape(*values.shape, count) @ _split(table),
        Errors(bias[..., :count], own),
        list(zip(nested, groups, strict=True)),
        np.maximum(outcome.base, 1),
    )
    if isinstance(statistic, Quantile):
        low, high, error = _of_quantile(statistic, parts, values)
    elif isinstance(statistic, Bands):
        low, high, error = _of_sum(statistic, parts, values, outcome.unbounded)
    elif isinstance(statistic, Quotient):
        low, high, error = _of_quotient(statistic.scale, parts)
    else:
        low, high, error = (_of_share if table.measure == "share" else _of_members)(parts, values)
    low, high = (np.clip(np.where(error > 0, end, values), *statistic.limits) for end in (low, high))
    low, high = np.floor((low * 10**DECIMALS).round(6)), np.ceil((high * 10**DECIMALS).round(6))
    low, high = np.minimum(low / 10**DECIMALS, values), np.maximum(high / 10**DECIMALS, values)
    low, high = np.where(outcome.unbounded < 0, np.nan, low), np.where(outcome.unbounded > 0, np.nan, high)
    return Ends(low, high, np.where(outcome.unbounded, np.nan, error + 0 * values))


def _split(table: Derived) -> Floats:
    """From a line's sums to its `Parts`. The a and b of a share become a and b - a."""
    count = len(table.parts) // len(table.lines)
    return np.array([[1.0, -1], [0, 1]]) if type(table.statistic) is Ratio else np.eye(count)


def _of_share(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The smaller of the two parts is the count. As the base varies too, the ends reach half a record further."""
    share, is_first = parts.counts[..., 0] / parts.base, parts.counts[..., 0] <= parts.counts[..., 1]
    weights = np.stack([1 - share, -share], axis=-1)
    bias, variance = (weights * parts.errors.bias).sum(axis=-1), parts.variance_of(weights)
    ends = ends_of(parts.counts.min(axis=-1), Errors(np.where(is_first, bias, -bias), variance))
    low, high = 100 * (ends.low - 0.5) / parts.base, 100 * (ends.high + 0.5) / parts.base
    return np.where(is_first, low, 100 - high), np.where(is_first, high, 100 - low), 100 * ends.error / parts.base


def _of_quotient(scale: float, parts: Parts) -> tuple[Floats, Floats, Floats]:
    """The high end reaches further where b is in doubt, as in Fieller (1954)."""
    ratio = parts.counts[..., 0] / parts.base
    weights = np.stack([np.ones(ratio.shape), -ratio], axis=-1)
    ends = ends_of(parts.counts[..., 0], Errors((weights * parts.errors.bias).sum(axis=-1), parts.variance_of(weights)))
    doubt = np.minimum(Z * np.sqrt(parts.errors.variance[..., 1]) / parts.base, 0.8)
    low, above = (ends.low - 0.5) / parts.base, (ends.high + 0.5) / parts.base - ratio
    return scale * low, scale * (ratio + above / (1 - doubt)), scale * ends.error / parts.base


def _of_members(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Members over households, whose errors are taken as independent."""
    variance = parts.errors.variance[..., 0] + values**2 * parts.groups[-1][1][..., 0]
    return _normal(values, np.sqrt(variance) / parts.base)


def _of_sum(bands: Bands, parts: Parts, values: Floats, unbounded: Ints) -> tuple[Floats, Floats, Floats]:
    """The interval of a sum or a mean. A bound has only the error of the noise."""
    centre, base = (values[..., None], parts.base) if isinstance(bands, Mean) else (np.zeros(1), np.ones(1))
    shift, variance = (each * (unbounded == 0) for each in error_of_sum(bands, parts.counts))
    weights = bands.middle - centre + 0 * parts.counts
    if bands.of_amount:  # a few records of the top bands decide it, so their biases do not cancel
        variance += ((weights * parts.errors.bias) ** 2).sum(axis=-1)
    deviation = np.sqrt((parts.deviation_of(weights) * TOGETHER**bands.of_amount) ** 2 + variance) / base
    low, high, error = _normal(values + shift / base, deviation)
    return low, high + bands.of_amount * UNSEEN * deviation, np.hypot(error, shift / base)


def _of_quantile(quantile: Quantile, parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The noise moves the rank, and the band hides where that rank lies. Each has its part of the reach."""
    counts, rank = parts.counts, (parts.base - 1) * quantile.at + 0.5
    below = (rank[..., None] - counts.cumsum(axis=-1) + counts) / np.maximum(counts, 1e-9)
    deviation = parts.deviation_of(np.clip(below, 0, 1) - quantile.at) * TOGETHER**quantile.of_amount
    band, part, held = quantile.located(counts, rank)
    hidden = deviation_of_rank(quantile, counts, band, part, held) * held
    each = np.hypot(deviation, hidden) / (deviation + hidden + 1e-9)

    def at(point: float, slack: float = 0) -> tuple[Floats, Ints]:
        moved = np.clip(rank + point * each * deviation + slack, 0.01, parts.base - 0.01)
        within = deviation_of_rank(quantile, counts, *quantile.located(counts, moved))
        return quantile.of_rank(counts, moved, point * each * within)

    (low, first), (high, last), rounding = at(-Z, -0.5), at(Z, 0.5), quantile.of_amount * (values != 0) / 2
    error = np.mean([abs(at(point)[0] - values) for point in SEXTILES], axis=0) * (deviation + hidden > 0)
    low = np.where(quantile.sides[first] < 0, np.nan, np.floor(low - rounding + 0.25))
    high = np.where(quantile.sides[last] > 0, np.nan, np.ceil(high + rounding - 0.25))
    return low, high, np.maximum(error + rounding / 2, 1e-9 * (deviation > 0))


def _normal(values: Floats, deviation: Floats) -> tuple[Floats, Floats, Floats]:
    return values - Z * deviation, values + Z * deviation, MEAN_OVER_STANDARD * deviation


@lru_cache(maxsize=256)
def _weights(specification: Specification, table: Derived, subject: Subject) -> Sparse:
    """A source's extended lines by the `Parts` of each of the table's lines, each followed by their groups.

    A part is one line if some line has just its cells, as that knows its error best. Otherwise it is a sum of the
    table's own cells, or of the lines that were given for it if it is the wide rest of a share.
    """
    source, count = subject.table, len(table.parts) // len(table.lines)
    nested = nested_groups(specification, table)
    each = np.hstack([np.eye(count), *(np.eye(groups[-1] + 1)[groups] for groups in nested)])
    given = (table.sources[source] @ sp.kron(sp.eye_array(len(table.lines)), _split(table) @ each, "csr")).tocsc()
    cells, inner = (source.matrix @ given).tocsc(), source.inner_lines
    cells.eliminate_zeros()
    cells.sort_indices()
    known = {np.sort(line.cells).astype(np.int64).tobytes(): at for at, line in enumerate(subject.extended.lines)}
    first_cells = [source.lines[line].cells[0] for line in inner]
    by_cell = cells[first_cells].tocsc()
    differs = abs(source.matrix[:, inner] @ by_cell - cells).sum(axis=0) > 0
    entries: list[tuple[float, int, int]] = []
    for part in range(given.shape[1]):
        signs, held = _column(cells, part)
        if len(signs) and (signs == signs[0]).all() and (key := held.astype(np.int64).tobytes()) in known:
            weights, rows = signs[:1], np.array([known[key]])
        elif differs[part] or (table.measure == "share" and len(held) > MOST_IN_REST):
            weights, rows = _column(given, part)
        else:
            weights, rows = _column(by_cell, part)[0], inner[_column(by_cell, part)[1]]
        entries += [(weight, row, part) for weight, row in zip(weights, rows, strict=True)]
    values, *where = np.array(entries, np.int64).reshape(-1, 3).T
    return sp.csr_array((values.astype(float), tuple(where)), shape=(len(subject.extended.lines), given.shape[1]))


def _column(matrix: Sparse, at: int) -> tuple[Floats, Ints]:
    """The values and the rows of one column of a CSC matrix."""
    entries = slice(*matrix.indptr[at : at + 2])
    return matrix.data[entries], matrix.indices[entries]
