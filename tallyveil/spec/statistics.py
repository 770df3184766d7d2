"""Shares, means and medians as functions of a few sums of counts. `sums` is areas by lines by parts."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.domain import Axis
from tallyveil.spec.ranges import closed, is_several

# An open bottom band starts at 0 unless it would be over so many times as wide as the others together. That parts
# "Under 15" of ages from "<1919" of years and "<150" of heights.
WIDEST_FROM_ZERO = 2


@dataclass(frozen=True, eq=False)
class Outcome:
    """Areas by lines. A value is NaN where its base, the number of records that it is taken over, is zero.

    One that is `unbounded` rests mostly on an open band, so the counts say only that it is large.
    """

    values: Floats
    base: Floats
    approximate: Bools
    unbounded: Bools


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
        return Outcome(self.scale * _over(sums[..., 0], base), base, *np.zeros((2, *base.shape), bool))


@dataclass(frozen=True, eq=False)
class Bands:
    """A part for each band of whole numbers, in rising order. A band is `exact` if it holds one number.

    The outer end of a band that is `open_ended` is only an assumption.
    """

    first: Floats
    last: Floats
    exact: Bools
    open_ended: Bools

    @property
    def is_open(self) -> bool:
        return bool(self.open_ended.any())

    @property
    def limits(self) -> tuple[float, float]:
        return float(self.first[0]), np.inf

    @property
    def banded(self) -> bool:
        return not self.exact.all()


class Mean(Bands):
    def of(self, sums: Floats) -> Outcome:
        """A band's records count at its middle. The mean is unbounded if an open band gives most of the sum."""
        base, middles = sums.sum(axis=-1), (self.first + self.last) / 2
        unbounded = 2 * sums @ (abs(middles) * self.open_ended) > sums @ abs(middles)
        return Outcome(_over(sums @ middles, base), base, sums @ ~self.exact > 0, unbounded)


class Median(Bands):
    def of(self, sums: Floats) -> Outcome:
        """The mean of the two middle records, with a band's records spread evenly over it."""
        base = sums.sum(axis=-1)
        (one, band), (other, next_band) = (self.of_rank(sums, way((base + 1) / 2) - 0.5) for way in (np.floor, np.ceil))
        approximate = ~self.exact[band] | ~self.exact[next_band]
        return Outcome((one + other) / 2, base, approximate, self.open_ended[band] | self.open_ended[next_band])

    def of_rank(self, sums: Floats, rank: Floats) -> tuple[Floats, Ints]:
        """The value that has so many records below it, and its band."""
        through = sums.cumsum(axis=-1)
        band = (through >= rank[..., None]).argmax(axis=-1)
        held, upto = (np.take_along_axis(array, band[..., None], -1)[..., 0] for array in (sums, through))
        first, last = self.first[band], self.last[band]
        return np.clip(first - 0.5 + _over(rank - (upto - held), held) * (last - first + 1), first, last), band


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
    return [span[2] for span in spans], Bands(first, last, exact, open_ended)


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
