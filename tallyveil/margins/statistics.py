"""The intervals of shares, means and medians, from the errors of the counts that they are worked out from.

Each statistic is a function of a few parts, which make up its base. Its error is that of a weighted sum of the parts
(the delta method), with the covariances of `sums.py`.

    a share a / b     a - (a / b) b is an error in whole records, and gets a count's interval
    a mean            each band weighs its distance from the mean
    a median          the error of the number below it gives two ranks, and their values are the ends (Woodruff 1952)
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.sparse as sp

from tallyveil.margins.ends import Ends, Errors, Z, ends_of
from tallyveil.margins.subjects import Subject, subject_of
from tallyveil.margins.sums import LEAST_KEPT, coupling, sum_of_lines
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.spec.derived import DECIMALS, Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.statistics import Mean, Median, Ratio

# The mean absolute value of a normal error, over its standard deviation.
MEAN_OVER_STANDARD = 0.798


@dataclass(frozen=True, eq=False)
class Parts:
    """Areas by lines by parts: the parts' posterior means and variances. The last part is the base of the others."""

    mean: Floats
    variance: Floats

    def error_of(self, weights: Floats) -> Floats:
        """The variance of a weighted sum of the parts."""
        variance, base = self.variance[..., :-1], self.variance[..., -1]
        k, terms = coupling(base, variance.sum(axis=-1), (variance**2).sum(axis=-1)), weights * variance
        independent = (weights * terms).sum(axis=-1)
        return np.maximum(
            independent + k * (terms.sum(axis=-1) ** 2 - (terms**2).sum(axis=-1)), LEAST_KEPT * independent
        )


def statistic_ends(specification: Specification, table: Derived, counts: Callable[[str], tuple[Ints, Errors]]) -> Ends:
    """`counts` gives a universe's published lines and their errors. A value that is blank has NaN."""
    sums = means = variances = np.zeros(1)
    for source, weights in table.sources.items():
        subject, (published, errors) = subject_of(specification, source), counts(source.universe)
        of_parts = _weights(table, subject)
        summed = sum_of_lines(errors[:, subject.span], source.inner_lines, of_parts)
        means, variances = means + published[:, subject.span] @ of_parts - summed.bias, variances + summed.variance
        sums = sums + published[:, subject.lines] @ weights
    values, statistic = table.published(sums).values, table.statistic
    parts = Parts(*(np.maximum(each, 0).reshape(*values.shape, -1) for each in (means, variances)))
    if isinstance(statistic, Median):
        low, high, error = _of_median(statistic, parts)
    elif isinstance(statistic, Mean):
        low, high, error = _of_mean((statistic.first + statistic.last) / 2, parts, values)
    else:
        low, high, error = (_of_share if table.measure == "share" else _of_ratio)(parts, values)
    low, high = (np.clip(np.where(error > 0, end, values), *statistic.limits) for end in (low, high))
    low, high = np.floor((low * 10**DECIMALS).round(6)), np.ceil((high * 10**DECIMALS).round(6))
    return Ends(np.minimum(low / 10**DECIMALS, values), np.maximum(high / 10**DECIMALS, values), error + 0 * values)


def _of_share(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The smaller of the two parts is the count. As the base varies too, the ends reach half a record further."""
    base, is_first = np.maximum(parts.mean[..., :2].sum(axis=-1), 1), np.nan_to_num(values) <= 50
    share = parts.mean[..., 0] / base
    variance = parts.error_of(np.stack([1 - share, -share], axis=-1))
    shown = np.nan_to_num(np.minimum(values, 100 - values)) / 100 * base
    mean = np.where(is_first, parts.mean[..., 0], parts.mean[..., 1])
    ends = ends_of(shown.round(), Errors(shown.round() - mean, variance))
    low, high = 100 * (ends.low - 0.5) / base, 100 * (ends.high + 0.5) / base
    return (
        np.where(is_first, low, 100 - high),
        np.where(is_first, high, 100 - low),
        100 * ends.error * (variance > 0) / base,
    )


def _of_ratio(parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Members over households, whose errors are taken as independent."""
    base = np.maximum(parts.mean[..., 2], 1)
    ratio = parts.mean[..., 0] / base
    return _normal(ratio, np.sqrt(parts.variance[..., 0] + ratio**2 * parts.variance[..., 2]) / base, values)


def _of_mean(middles: Floats, parts: Parts, values: Floats) -> tuple[Floats, Floats, Floats]:
    base = np.maximum(parts.mean[..., :-1].sum(axis=-1), 1e-9)
    mean = parts.mean[..., :-1] @ middles / base
    return _normal(mean, np.sqrt(parts.error_of(middles - mean[..., None])) / base, values)


def _of_median(median: Median, parts: Parts) -> tuple[Floats, Floats, Floats]:
    counts = parts.mean[..., :-1]
    through, middle = counts.cumsum(axis=-1), counts.sum(axis=-1) / 2
    below = np.clip(
        (middle[..., None] - through + counts) / np.maximum(counts, 1e-9), 0, 1
    )  # each band's part below it
    deviation = np.sqrt(parts.error_of(below - 0.5))
    ranks = (np.clip(middle + way * (Z * deviation + 0.5), middle / 100, 1.99 * middle) for way in (-1, 1))
    low, high = (median.of_rank(counts, rank)[0] for rank in ranks)
    return low, high, (deviation > 0) * np.maximum(MEAN_OVER_STANDARD * (high - low) / (2 * Z), 1e-9)


def _normal(mean: Floats, deviation: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    error = MEAN_OVER_STANDARD * np.hypot(deviation, values - mean) * (deviation > 0)
    return mean - Z * deviation, mean + Z * deviation, error


@lru_cache(maxsize=256)
def _weights(table: Derived, subject: Subject) -> Sparse:
    """A source's extended lines by the `Parts` of each of the table's lines.

    A part is one line if some line has just its cells, as that knows its error best. Otherwise it is a sum of the
    table's own cells.
    """
    source, lines = subject.table, len(table.lines)
    count = table.sources[source].shape[1] // lines
    # A ratio's two parts, a and b, become a, b - a and b. Bands are followed by their sum.
    each = [[1, -1, 0], [0, 1, 1]] if isinstance(table.statistic, Ratio) else np.c_[np.eye(count), np.ones(count)]
    given = (table.sources[source] @ sp.kron(sp.eye_array(lines), each)).tocsc()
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
