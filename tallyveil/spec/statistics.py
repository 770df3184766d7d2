"""Shares, ratios, sums, means and quantiles as functions of a few sums of counts. `sums` is areas by lines by parts."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.amounts import Amount
from tallyveil.spec.domain import Axis
from tallyveil.spec.ranges import closed, is_several

# An open bottom band starts at 0 unless it would be over so many times as wide as the others together. That parts
# "Under 15" of ages from "<1919" of years and "<150" of heights.
WIDEST_FROM_ZERO = 2


@dataclass(frozen=True, eq=False)
class Outcome:
    """Areas by lines. A value is NaN where its base, the number of records that it is taken over, is zero.

    `unbounded` is 1 where a value rests mostly on an open top band, and is only the least that it can be. It is -1
    for an open bottom band, and otherwise 0.
    """

    values: Floats
    base: Floats
    approximate: Bools
    unbounded: Ints


class Statistic(Protocol):
    @property
    def limits(self) -> tuple[float, float]: ...

    @property
    def banded(self) -> bool:
        """Whether bands can make a value approximate."""

    @property
    def is_open(self) -> bool:
        """Whether a value can be unbounded."""

    def of(self, sums: Floats) -> Outcome: ...


@dataclass(frozen=True)
class Ratio:
    """The first part over the second, times `scale`."""

    scale: float
    limits: tuple[float, float]
    banded: bool = False
    is_open: bool = False

    def of(self, sums: Floats) -> Outcome:
        base = sums[..., 1]
        values = self.scale * _over(sums[..., 0], base)
        return Outcome(values, base, np.zeros(base.shape, bool), np.zeros(base.shape, np.int64))


class Quotient(Ratio):
    """A ratio whose first part does not lie within its second."""


@dataclass(frozen=True, eq=False)
class Bands:
    """A part for each band of whole numbers, in rising order. A band is `exact` if it holds one number.

    The outer end of a band that is `open_ended` is only an assumption, and `ceiling` is the most that any holds.
    A band's records count at its `middle`. The narrow bands `of_amount` have middles that leave no bias.
    """

    first: Floats
    last: Floats
    middle: Floats
    exact: Bools
    open_ended: Bools
    ceiling: float
    of_amount: bool

    @property
    def is_open(self) -> bool:
        return bool(self.open_ended.any())

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.open_ended[0] and len(self.first) > 1 else float(self.first[0]), self.ceiling

    @property
    def banded(self) -> bool:
        return not self.exact.all()

    @property
    def sides(self) -> Ints:
        """Each band's `Outcome.unbounded`."""
        return np.where(np.arange(len(self.first)) == len(self.first) - 1, 1, -1) * self.open_ended

    @property
    def inner_ends(self) -> Floats:
        return np.where(self.sides > 0, self.first, self.last)


class Sum(Bands):
    """That of an amount is of the clipped values, so none of its bands is open."""

    @property
    def limits(self) -> tuple[float, float]:
        return -np.inf if self.first[0] < 0 else 0, np.inf

    def of(self, sums: Floats) -> Outcome:
        """It is unbounded if an open band gives most of it."""
        weights = abs(self.middle)
        side = np.sign(sums @ (weights * self.sides)) * (2 * sums @ (weights * self.open_ended) > sums @ weights)
        values = np.where(side, sums @ np.where(self.open_ended, self.inner_ends, self.middle), sums @ self.middle)
        return Outcome(values, sums.sum(axis=-1), sums @ ~self.exact > 0, side.astype(np.int64))


class Mean(Bands):
    def of(self, sums: Floats) -> Outcome:
        total = Sum(**vars(self)).of(sums)
        return replace(total, values=_over(total.values, total.base))


@dataclass(frozen=True, eq=False)
class Quantile(Bands):
    at: float = 0.5

    def of(self, sums: Floats) -> Outcome:
        """Between the two nearest records, as R and numpy take it. A band's records are spread evenly over it."""
        base = sums.sum(axis=-1)
        place = (np.maximum(base - 1, 0) * self.at).round(9)
        (one, band), (other, next_band) = (self.of_rank(sums, way(place) + 0.5) for way in (np.floor, np.ceil))
        side = np.where(self.sides[next_band] > 0, 1, self.sides[band])
        return Outcome(one + place % 1 * (other - one), base, ~self.exact[band] | ~self.exact[next_band], side)

    def of_rank(self, sums: Floats, rank: Floats, shift: Floats | float = 0) -> tuple[Floats, Ints]:
        """The value that has so many records below it, and its band. It moves within that by `shift` of the width."""
        band, part, _ = self.located(sums, rank)
        first, last = self.first[band], self.last[band]
        value = np.clip(first - 0.5 + (part + shift) * (last - first + 1), first, last)
        return np.where(self.open_ended[band] & ~np.isnan(part), self.inner_ends[band], value), band

    def located(self, sums: Floats, rank: Floats) -> tuple[Ints, Floats, Floats]:
        """A rank's band, the part of that band's records that lie below it, and their number."""
        through = sums.cumsum(axis=-1)
        band = (through >= rank[..., None]).argmax(axis=-1)
        held, upto = (np.take_along_axis(array, band[..., None], -1)[..., 0] for array in (sums, through))
        return band, _over(rank - (upto - held), held), held


def _over(top: Floats, bottom: Floats) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.full(bottom.shape, np.nan), where=bottom > 0)
    return quotient


def numbers_of(key: str, axis: Axis, attribute: Axis, groups: list[int]) -> tuple[list[int], Bands]:
    """The axis's values that are numbers, in rising order, and their `Bands`.

    An open band is taken to be as wide as the one beside it, unless `maximum` ends it sooner. Those who did not
    answer are left out, and so are households that lack the member whose value it is.
    """
    spans = []
    for group in groups:
        values = axis.members[group] - attribute.blanks
        if ends := [_span(key, attribute, value) for value in sorted(values)]:
            spans.append((min(ends)[0], max(ends)[1], group, len(values) < len(axis.members[group])))
    spans.sort()
    first, last = (np.array([span[end] for span in spans], float) for end in (0, 1))
    if not spans or any(span[3] for span in spans) or (first[1:] <= last[:-1]).any():
        raise ConfigError(f"{key}: the values of {axis.name} are not bands of numbers that lie apart. Name another.")
    exact, open_ended, widths = first == last, np.isinf(last - first), np.nan_to_num(last - first, posinf=0)
    if np.isinf(first[0]):
        first[0] = max(last[0] - widths[1:2].sum(), 0) if np.isfinite(last[0]) else 0
    if np.isinf(last[-1]):
        width = last[-2] - first[-2] if len(spans) > 1 else 0
        last[-1] = min(first[-1] + width, np.inf if attribute.maximum is None else attribute.maximum)
        exact[-1], open_ended[-1] = first[-1] == attribute.maximum, last[-1] != attribute.maximum
    ceiling = np.inf if attribute.maximum is None or open_ended[-1] > attribute.scale.by_meaning else attribute.maximum
    bands = Bands(first, last, (first + last) / 2, exact, open_ended & attribute.scale.by_meaning, ceiling, False)
    return [span[2] for span in spans], _of_amount(bands, attribute.amount) if attribute.amount else bands


def _of_amount(bands: Bands, amount: Amount) -> Bands:
    """Values were clipped, so a band at a bound other than 0 is open only for a quantile.

    A growing band from a to b has the middle a b ln(b / a) / (b - a). That leaves no bias in the sum of any smooth
    distribution. It is rounded to a half, so that sums add up exactly.
    """
    first, last = bands.first, np.minimum(bands.last, amount.high)
    a, b = np.maximum(np.minimum(abs(first), abs(last)) - 0.5, 0.5), np.maximum(abs(first), abs(last)) + 0.5
    is_growing = amount.grows & (first * last > 0) & (first < last) & (b < 4 * a)
    middle = np.where(is_growing, np.sign(first) * a * b * np.log(b / a) / np.maximum(b - a, 1), (first + last) / 2)
    at_bound = (first == last) & np.isin(first, amount) & (first != 0)
    return Bands(first, last, np.rint(2 * middle) / 2, first == last, at_bound, amount.high, True)


def require_named_truly(key: str, recode: Axis, attribute: Axis) -> None:
    """Refuse a group that is named as a range which its values lie outside: those values are then mere codes."""
    for label, named, members in zip(recode.labels, recode.scale.spans, recode.members, strict=False):
        starts = (closed(span)[0] for value in members if (span := attribute.scale.spans[value]) and span[0])
        if named and is_several(named) and not all(closed(named)[0] <= start <= closed(named)[1] for start in starts):
            raise ConfigError(
                f'{key}: the group "{label}" of {recode.name} holds other numbers of {attribute.name}. '
                "Say what its codes stand for, in its `labels` or `numbers`."
            )


def _span(key: str, attribute: Axis, value: int) -> tuple[float, float]:
    if bands := attribute.bands:
        return bands[value], bands[value + 1] - 1 if value + 1 < len(bands) else np.inf
    if not (span := attribute.scale.spans[value]):
        raise attribute.no_number(f"{key} needs numbers", value, "Leave it out with `where`")
    low, high = map(float, closed(span))
    if np.isinf(low):
        reach = max(float(end) for other in attribute.scale.spans for end in other or () if end is not None)
        return low if attribute.scale.by_meaning and high > WIDEST_FROM_ZERO * (reach - high) else 0, high
    return low, high
