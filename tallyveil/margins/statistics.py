"""The intervals of shares, means and medians, from the errors of the counts that they are worked out from.

Each statistic is a function of a few parts, which make up its base. Its error is that of a weighted sum of the parts
(the delta method), with the covariances of `sums.py`.

    a share a / b     a - (a / b) b is an error in whole records, and gets a count's interval
    a mean            each band weighs its distance from the mean
    a median          the error of the number below it gives two ranks, and their values are the ends (Woodruff 1952)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy.sparse as sp

from tallyveil.margins.ends import Ends, Errors, Z, ends_of
from tallyveil.margins.subjects import Subject, nested_groups, subject_of
from tallyveil.margins.sums import coupling, join, sum_of_lines
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.spec.derived import DECIMALS, Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.statistics import Mean, Median, Ratio

# The mean absolute value of a normal error, over its standard deviation.
MEAN_OVER_STANDARD = 0.798
# The part of a weighted sum's squared bias that counts. Biases of many bands add up, where the counts' errors cancel.
BIAS_KEPT = 0.3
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
        weights = _weights(specification, table, subject)
        summed = sum_of_lines(errors[:, subject.span], source.inner_lines, weights)
        terms.append(published[:, subject.lines] @ of_lines)
        found.append([published[:, subject.span] @ weights, summed.bias, summed.variance])
    values, count = table.published(np.sum(terms, axis=0)).values, len(table.parts) // len(table.lines)
    sums, bias, variance = np.sum(found, axis=0).reshape(3, *values.shape, -1)
    own, *groups = np.split(variance, np.cumsum([count, *(each[-1] + 1 for each in nested)])[:-1], axis=-1)
    parts = Parts(
        sums[..., :count],
        Errors(bias[..., :count], own),
        list(zip(nested, groups, strict=True)),
        np.maximum(sums[..., -1], 1),
    )
    if isinstance(statistic, Median):
        low, high, error = _of_median(statistic, parts, values)
    elif isinstance(statistic, Mean):
        low, high, error = _of_mean((statistic.first + statistic.last) / 2, parts, values)
    else:
        low, high, error = (_of_share if table.measure == "share" else _of_ratio)(parts, values)
    low, high = (np.clip(np.where(error > 0, end, values), *statistic.limits) for end in (low, high))
    low, high = np.floor((low * 10**DECIMALS).round(6)), np.ceil((high * 10**DECIMALS).round(6))
    return Ends(np.minimum(low / 10**DECIMALS, values), np.maximum(high / 10**DECIMALS, values), error + 0 * values)


def _of_share(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The smaller of the two parts is the count. As the base varies too, the ends reach half a record further."""
    share, is_first = parts.counts[..., 0] / parts.base, parts.counts[..., 0] <= parts.counts[..., 1]
    weights = np.stack([1 - share, -share], axis=-1)
    bias, variance = (weights * parts.errors.bias).sum(axis=-1), parts.variance_of(weights)
    ends = ends_of(parts.counts.min(axis=-1), Errors(np.where(is_first, bias, -bias), variance))
    low, high = 100 * (ends.low - 0.5) / parts.base, 100 * (ends.high + 0.5) / parts.base
    return np.where(is_first, low, 100 - high), np.where(is_first, high, 100 - low), 100 * ends.error / parts.base


def _of_ratio(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Members over households, whose errors are taken as independent."""
    variance = parts.errors.variance[..., 0] + values**2 * parts.groups[-1][1][..., 0]
    return _normal(values, np.sqrt(variance) / parts.base)


def _of_mean(middles: Floats, parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    return _normal(values, parts.deviation_of(middles - values[..., None]) / parts.base)


def _of_median(median: Median, parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    counts, middle = parts.counts, parts.base / 2
    below = (middle[..., None] - counts.cumsum(axis=-1) + counts) / np.maximum(counts, 1e-9)
    deviation = parts.deviation_of(np.clip(below, 0, 1) - 0.5)  # each band's part below the median, less a half

    def at(shift: Floats) -> Floats:
        return median.of_rank(counts, np.clip(middle + shift, middle / 100, 1.99 * middle))[0]

    error = np.mean([abs(at(point * deviation) - values) for point in SEXTILES], axis=0)
    return at(-Z * deviation - 0.5), at(Z * deviation + 0.5), (deviation > 0) * np.maximum(error, 1e-9)


def _normal(values: Floats, deviation: Floats) -> tuple[Floats, Floats, Floats]:
    return values - Z * deviation, values + Z * deviation, MEAN_OVER_STANDARD * deviation


@lru_cache(maxsize=256)
def _weights(specification: Specification, table: Derived, subject: Subject) -> Sparse:
    """A source's extended lines by the `Parts` of each of the table's lines, each followed by their groups.

    A part is one line if some line has just its cells, as that knows its error best. Otherwise it is a sum of the
    table's own cells. A ratio's a and b become the parts a and b - a.
    """
    source, count = subject.table, len(table.parts) // len(table.lines)
    nested = nested_groups(specification, table)
    each = np.hstack([np.eye(count), *(np.eye(groups[-1] + 1)[groups] for groups in nested)])
    each = [[1, -1], [0, 1]] @ each if isinstance(table.statistic, Ratio) else each
    given = (table.sources[source] @ sp.kron(sp.eye_array(len(table.lines)), each)).tocsc()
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
        if len({*signs}) == 1 and (key := held.astype(np.int64).tobytes()) in known:
            weights, rows = signs[:1], np.array([known[key]])
        elif differs[part]:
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
