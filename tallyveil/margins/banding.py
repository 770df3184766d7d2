"""What bands hide: where records lie within them. With the noise, that makes the interval of a sum, mean or quantile.

A band of the width w holds n records. Its density rises across it by the factor e^s, judged from its neighbours. So its
records' mean lies about w s / 12 above its middle. Besides, it is off by chance, with the variance w^2 / 12 n, and by
heaping, as people give round numbers. An open top band's tail lies between an exponential one and Pareto's.
"""

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.statistics import Bands

# Heaping, in widths, for small numbers such as ages, and for those from ROUNDED_FROM up. The first pair moves a band's
# mean, and the second a quantile. They were chosen on the American Community Survey's ages and incomes.
HEAPING, HEAPING_OF_RANK, ROUNDED_FROM = (0.03, 0.12), (0.15, 0.55), 500
# The part of the shift from the slopes that may be wrong, and the least Pareto exponent that a tail is given.
SLOPE_DOUBT, HEAVIEST = 0.6, 1.4


def error_of_sum(bands: Bands, counts: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of the true sum, less that of the middles."""
    widths = _widths(bands) * ~bands.open_ended
    heaps = counts * widths * np.where(abs(bands.middle) < ROUNDED_FROM, *HEAPING)
    variance = counts @ widths**2 / 12 + (heaps**2).sum(axis=-1)
    if bands.of_amount:
        return 0 * variance, variance
    shifts = counts * widths * np.clip(_slopes(bands, counts) / 12, -0.25, 0.25)
    mean = shifts.sum(axis=-1)
    variance += SLOPE_DOUBT**2 * (mean**2 + (shifts**2).sum(axis=-1)) + (heaps.sum(axis=-1) / 2) ** 2
    if bands.open_ended[0]:
        variance += (counts[..., 0] * _widths(bands)[0]) ** 2
    if bands.open_ended[-1] and len(widths) > 1:
        top, start, width = counts[..., -1], bands.first[-1], bands.first[-1] - bands.first[-2]
        falls = np.log((top + counts[..., -2] + 2) / (top + 1))
        exponent = np.maximum(falls / np.log(max(start, 1) / max(start - width, 0.5)), HEAVIEST)
        most = np.minimum(np.maximum(start / (exponent - 1), width), (bands.ceiling - start) / 2)
        least = np.minimum(width / falls, most) / 4
        mean += top * (start + (least + most) / 2 - bands.middle[-1])
        variance += (top * (most - least) / 2.5) ** 2 + top * ((least + most) / 2) ** 2
    return mean, variance


def deviation_of_rank(bands: Bands, counts: Floats, band: Ints, part: Floats, held: Floats) -> Floats:
    """How far off, in widths, the record may lie that has this `part` of its `band`'s `held` records below it."""
    slope = np.take_along_axis(_slopes(bands, counts), band[..., None], -1)[..., 0]
    heaping, spread = np.where(abs(bands.middle) < ROUNDED_FROM, *HEAPING_OF_RANK)[band], part * (1 - part)
    deviation: Floats = np.sqrt(spread * (1 / (held + 1) + heaping**2) + (slope * spread / 2) ** 2)
    return deviation * ~bands.exact[band]


def _widths(bands: Bands) -> Floats:
    """An amount was rounded, so only its zero and its bounds are sure to have no width."""
    rounded = bands.of_amount & ~np.isin(bands.first, [0, bands.first[0], bands.ceiling])
    widths: Floats = (bands.last - bands.first + 1) * (~bands.exact | rounded)
    return widths


def _slopes(bands: Bands, counts: Floats) -> Floats:
    """Each band's s."""
    if len(bands.first) < 2:
        return 0 * counts
    widths = bands.last - bands.first + 1
    slopes: Floats = np.gradient(np.log((counts + 1) / widths), bands.middle, axis=-1) * widths
    return slopes
