"""The cells of a universe, with named axes, so that no other code counts axis positions."""

import difflib
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.amounts import Amount, amount_codes
from tallyveil.spec.births import Births, resolve_births
from tallyveil.spec.ranges import (
    Range,
    closed,
    code_range,
    covers,
    is_several,
    label_range,
    label_ranges,
    lies_in,
    number_range,
    require_one_code,
    runs,
)
from tallyveil.spec.schema import AttributeSection, RecodeSection, UniverseSection

MAX_CELLS = 200_000
RESERVED = ("total", "detailed")
# The records that have one of the listed values of every named attribute. An attribute with all its values is left out.
Box: TypeAlias = Mapping[str, frozenset[int]]
BoxKey: TypeAlias = frozenset[tuple[str, frozenset[int]]]


def key_of(box: Box) -> BoxKey:
    """The box in a form that can be hashed."""
    return frozenset(box.items())


def meet(one: Box, other: Box) -> Box:
    return {**one, **{name: values & one.get(name, values) for name, values in other.items()}}


def is_empty(box: Box) -> bool:
    return not all(box.values())


def numbered(items: Iterable[Hashable]) -> tuple[int, ...]:
    """Equal items get equal numbers, from 0 up in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(item, len(numbers)) for item in items)


def in_words(names: Sequence[str]) -> str:
    """Names as a title lists them: "sex, age group and tenure"."""
    *first, last = (name.replace("_", " ") for name in names)
    return f"{', '.join(first)} and {last}" if first else last


def unknown_name(key: str, name: str, known: Iterable[str]) -> ConfigError:
    """The error for a name that is not among `known`, with the nearest one."""
    choices = list(known)
    near = difflib.get_close_matches(name, choices, 1)
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    fix = f'Did you mean "{near[0]}"?' if near else f"Use one of: {listed}." if choices else "Remove it."
    return ConfigError(f'{key}: "{name}" is not known. {fix}')


@dataclass(frozen=True)
class Scale:
    """The numbers that each value of an axis stands for, or None.

    The `unsettled` values may be numbers, though nothing says which. The others with None are known to be none.
    The configuration's `numbers` speaks for the `stated` ones. `by_meaning` is false in the language's first edition.
    """

    spans: tuple[Range | None, ...] = ()
    unsettled: tuple[int, ...] = ()
    stated: frozenset[int] = frozenset()
    by_meaning: bool = False


@dataclass(frozen=True)
class Axis:
    """An attribute, or a recode of one. `group` maps each of the attribute's values to its own, or to -1.

    An attribute of one member has the value `nobody` in the households that lack that member.
    `unknowns` are the codes for no answer, and the first is the value of a blank. Axes with the same cells are equal,
    however records are read into them.
    """

    name: str
    attribute: str
    column: str | None
    values: tuple[str, ...]
    labels: tuple[str, ...]
    group: tuple[int, ...]
    bands: tuple[int, ...] = ()
    maximum: int | None = field(default=None, compare=False)
    unknowns: tuple[str, ...] = field(default=(), compare=False)
    nobody: str | None = None
    scale: Scale = field(default=Scale(), compare=False)
    births: Births | None = field(default=None, compare=False)
    amount: Amount | None = None
    decimal: str | None = field(default=None, compare=False)

    @property
    def unknown(self) -> str | None:
        return self.unknowns[0] if self.unknowns else None

    @cached_property
    def blanks(self) -> frozenset[int]:
        """The values of those who did not answer, and of the households that lack the member."""
        codes = {*self.unknowns[: 1 if self.bands else None], self.nobody}
        return frozenset(at for at, value in enumerate(self.values) if value in codes)

    @cached_property
    def members(self) -> tuple[frozenset[int], ...]:
        """For each of its values, those of the attribute that it stands for."""
        members: list[list[int]] = [[] for _ in self.values]
        for value, group in enumerate(self.group):
            if group >= 0:
                members[group].append(value)
        return tuple(map(frozenset, members))

    @cached_property
    def grouping(self) -> tuple[int, ...] | None:
        """`group`, whatever the order of the groups. None if some value is in no group."""
        return None if -1 in self.group else numbered(self.group)

    def refines(self, other: "Axis") -> bool:
        """Whether each of its groups lies within one of the other's. Both are of one attribute."""
        return self is other or len(set(zip(self.group, other.group, strict=True))) == len(set(self.group))

    def box(self, positions: Iterable[int]) -> Box:
        first, *rest = [self.members[at] for at in positions] or [frozenset()]
        values = first.union(*rest) if rest else first
        return {} if len(values) == len(self.group) else {self.attribute: values}

    def groups_within(self, values: frozenset[int]) -> list[int]:
        return [at for at in sorted({self.group[value] for value in values} - {-1}) if self.members[at] <= values]

    def positions(self, key: str, values: Iterable[str]) -> list[int]:
        """Where each value, given by code or label, stands on the axis. A range such as 0-14 gives all within it."""
        known = self._places
        return [at for value in values for at in ([known[value]] if value in known else self._within(key, value))]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {text: i for texts in (self.labels, self.values) for i, text in enumerate(texts)}

    def _within(self, key: str, text: str) -> list[int]:
        wanted, inside = label_range(text), dict[int, Range]()
        if not wanted or text.strip().isdecimal():
            raise unknown_name(key, text, self.values)
        for at, span in ((at, span) for at, span in enumerate(self.scale.spans) if span):
            (low, high), (first, last) = closed(wanted), closed(span)
            if low <= (Decimal(0) if span[0] is None else first) and last <= high:
                inside[at] = span
            elif first <= high and low <= last:
                fix = f"Cut {self.name} there with `bands`" if self.amount else "Let it end where a value does"
                raise ConfigError(f'{key}: "{text}" takes only part of "{self.labels[at]}". {fix}.')
        if self.scale.unsettled and not covers([*inside.values()], wanted):
            raise self.no_number(f'{key}: "{text}" is a range of numbers', self.scale.unsettled[0], "List the values")
        if not inside:
            raise unknown_name(key, text, self.values)
        return [*inside]

    def require_unambiguous(self, text: str) -> None:
        """Refuse a number that is one value's code while another value stands for it."""
        if text not in self.values or not text.isdecimal():
            return
        at, number = self.values.index(text), Decimal(text)
        for other, span in enumerate(self.scale.spans):
            if other != at and (span in ((number, number), (number, None)) or self.labels[other] == text):
                raise ConfigError(
                    f'{self.name} = "{text}" may be the code of "{self.labels[at]}" or the number of '
                    f'"{self.labels[other]}". Give a label that is no code, or a range such as "{text}-{text}".'
                )

    def no_number(self, need: str, at: int, way_out: str) -> ConfigError:
        """The error for a value whose number is needed, and is not known."""
        code, label = self.values[at], self.labels[at]
        problem = f'{need}, and "{label}" of {self.name} is not a number or a range that fits among the others.'
        if self.name != self.attribute:
            return ConfigError(f"{problem} {way_out}, or name {self.attribute}.")
        return ConfigError(
            f'{problem} If it means no answer, add "{code}" to the attribute\'s `unknown`. If it stands for a number, '
            f'say which, as in `numbers = {{ "{code}" = "5-9" }}`, or `numbers = "codes"` if each code is that number. '
            f"{way_out} otherwise."
        )


@dataclass(frozen=True)
class Domain:
    """Every combination of the attributes' values, the last attribute running fastest."""

    attributes: tuple[Axis, ...]
    recodes: tuple[Axis, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.attributes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def axes(self) -> dict[str, Axis]:
        return {axis.name: axis for axis in self.attributes + self.recodes}

    def axis(self, key: str, name: str) -> Axis:
        if name not in self.axes:
            raise unknown_name(key, name, self.axes)
        return self.axes[name]

    def of(self, attributes: Collection[str]) -> "Domain":
        """Some of the attributes, with their recodes."""
        return Domain(
            *(tuple(a for a in axes if a.attribute in attributes) for axes in (self.attributes, self.recodes))
        )

    def position(self, name: str) -> int:
        """The place of an axis's attribute among the attributes."""
        return [axis.name for axis in self.attributes].index(self.axes[name].attribute)

    def codes(self, name: str) -> Ints:
        """Each cell's position on the axis, or -1 where a recode leaves the cell out."""
        at = self.position(name)
        values = np.arange(self.size) // math.prod(self.shape[at + 1 :]) % self.shape[at]
        return np.array(self.axes[name].group, dtype=np.int64)[values]

    def marginal(self, names: Sequence[str]) -> tuple[Ints, int]:
        """The one answer of the marginal that each cell counts in (-1: none), and the number of answers."""
        index, size = np.zeros(self.size, np.int64), 1
        for name in names:
            codes, length = self.codes(name), len(self.axes[name].values)
            index = np.where((index < 0) | (codes < 0), -1, index * length + codes)
            size *= length
        return index, size

    def box(self, key: str, where: Mapping[str, Sequence[str]]) -> Box:
        """The records that have one of the listed values on every named axis."""
        box: Box = {}
        for name, values in where.items():
            axis = self.axis(key, name)
            box = meet(box, axis.box(axis.positions(f"{key}.{name}", values)))
        return box

    def described(self, where: Mapping[str, Sequence[str]]) -> str:
        """A selection in words, with labels for codes."""
        parts = []
        for name, texts in where.items():
            labels = dict(zip(self.axes[name].values, self.axes[name].labels, strict=True))
            parts.append(f"{in_words([name])} is {' or '.join(labels.get(text, text) for text in texts)}")
        return " and ".join(parts)

    def around(self, box: Box) -> list[Box]:
        """Boxes, which may overlap, that hold exactly the records outside this one."""
        return [{name: frozenset(range(len(self.axes[name].values))) - values} for name, values in box.items()]

    def select(self, key: str, where: Mapping[str, Sequence[str]]) -> Bools:
        """The cells of that box."""
        chosen = np.ones(self.size, bool)
        for name, values in self.box(key, where).items():
            chosen &= np.isin(self.codes(name), list(values))
        return chosen


def resolve_domain(
    key: str, section: UniverseSection, by_meaning: bool, given: Mapping[str, Axis] | None = None
) -> Domain:
    """`given` are those of its attributes that are resolved already."""
    attributes = {
        name: (given or {}).get(name) or resolve_attribute(f"{key}.attributes.{name}", name, attribute, by_meaning)
        for name, attribute in section.attributes.items()
    }
    recodes = [_recode(f"{key}.recodes.{n}", n, r, attributes, by_meaning) for n, r in section.recodes.items()]
    names = [*attributes, *section.recodes]
    for name in names:
        if name in RESERVED or names.count(name) > 1:
            raise ConfigError(f'{key}: the name "{name}" is reserved or used twice. Choose another.')
    return Domain(tuple(attributes.values()), tuple(recodes))


def resolve_attribute(key: str, name: str, section: AttributeSection, by_meaning: bool) -> Axis:
    amount, bands = Amount(*section.amount) if section.amount else None, tuple(section.bands or ())
    if amount:
        if section.values or section.labels or section.age_on or section.maximum is not None:
            raise ConfigError(f"{key}: an `amount` takes no `values`, `labels`, `maximum` or `age_on`. Remove it.")
        values = amount_codes(bands := tuple(amount.starts(key, bands)))
    elif (section.values is None) == (section.bands is None):
        raise ConfigError(f"{key}: give either `values`, `bands` or `amount`.")
    else:
        values = list(section.values or band_codes(key, bands, section.maximum))
    if section.maximum is not None and not section.bands:
        raise ConfigError(f"{key}: `maximum` applies only to `bands`. Remove it.")
    if section.decimal and not amount:
        raise ConfigError(f"{key}: `decimal` applies only to an `amount`. Remove it.")
    births, unknowns = resolve_births(key, section), tuple(section.unknown or ())
    if by_meaning and not births:
        unknowns = tuple(dict.fromkeys(code for text in unknowns for code in _unknown_codes(key, text, section)))
    if amount and unknowns and (unknowns[0] in values or code_range(unknowns[0])):
        unknowns = ("unknown", *unknowns)  # a number would read as a band
    values += [code for code in unknowns[:1] if code not in values]
    labels = list(section.labels or values)
    if len(labels) == len(values) - 1 and values[-1] in unknowns[:1]:
        labels.append(values[-1])
    if len(labels) != len(values):
        raise ConfigError(f"{key}: there are {len(values)} values and {len(labels)} labels. Give one each.")
    owners: dict[str, int] = {}
    for i, text in [*enumerate(values), *enumerate(labels)]:
        # A label may be a number that is another value's code, as where the code 1 stands for 0.
        is_number = text.isdecimal() and text != values[i] and labels.count(text) == 1
        if not is_number and owners.setdefault(text.strip().casefold(), i) != i:
            raise ConfigError(f'{key}: "{text}" names two values. Make codes and labels distinct.')
    group = tuple(range(len(values)))
    axis = Axis(
        name, name, section.column or name, tuple(values), tuple(labels), group, bands, section.maximum, unknowns
    )
    return replace(
        axis,
        scale=_scale(key, axis, section.numbers, by_meaning),
        births=births,
        amount=amount,
        decimal=section.decimal,
    )


def _unknown_codes(key: str, text: str, section: AttributeSection) -> list[str]:
    """The listed codes that a text in `unknown` names, as a record would or as a range. With none, the text itself."""
    values, span = section.values or [], code_range(text)
    names = [*zip(values, values, strict=True), *zip(section.labels or (), values, strict=False)]
    if text in values:
        return [text]
    if named := [code for name, code in names if name.strip().casefold() == text.strip().casefold()]:
        return named[:1]
    require_one_code(f"{key}.unknown", text)
    return [code for code in values if lies_in(code_range(code), span)] or [text]


def _scale(key: str, axis: Axis, numbers: str | Mapping[str, str] | None, by_meaning: bool) -> Scale:
    """A value stands for what `numbers` says, or else its label, or else its code if that is a range."""
    given, spans = numbers if isinstance(numbers, Mapping) else {}, [number_range(v.casefold()) for v in axis.values]
    if given and axis.bands:
        raise ConfigError(f"{key}: `bands` say what their values stand for. Remove `numbers`.")
    labelled = (by_meaning or bool(given)) and numbers != "codes" and not axis.bands
    if labelled:
        codes = [span if is_several(span) else None for span in spans]
        spans = [label or code for label, code in zip(label_ranges(axis.labels), codes, strict=True)]
    elif axis.bands and by_meaning:
        ends = [*(Decimal(start - 1) for start in axis.bands[1:]), None]
        spans[: len(ends)] = zip(map(Decimal, axis.bands), ends, strict=True)
    for code, text in given.items():
        if code not in axis.values:
            raise unknown_name(f"{key}.numbers", code, axis.values)
        if not (span := label_range(text)):
            raise ConfigError(
                f'{key}.numbers: "{text}" is not a whole number from 0 up, or a range such as 5-9 or 85+.'
            )
        spans[axis.values.index(code)] = span
    stated = frozenset(at for at, code in enumerate(axis.values) if numbers == "codes" or code in given)
    known = {at: span for at, span in enumerate(spans) if span and at not in axis.blanks}
    for at in _misfits(axis, known) - stated if labelled else ():
        del known[at]
    unsettled = [at for at in axis.group if labelled and at not in known and at not in axis.blanks]
    return Scale(tuple(map(known.get, axis.group)), tuple(unsettled), stated, by_meaning)


def _misfits(axis: Axis, spans: Mapping[int, Range]) -> set[int]:
    """The values whose spans cannot be trusted: those that overlap, and bare codes that stand off from the rest.

    A bare code gives way to a range that holds it, as 99 does to 85+. Where other values are ranges, or stand for
    something other than their codes, it is a number only in an unbroken run with one of those.
    """
    codes = {at: span for at in spans if (span := code_range(axis.values[at])) and not is_several(span)}
    bare = {at for at in codes if axis.labels[at] == axis.values[at] and codes[at] == spans[at]}
    others = {at for at in spans if not lies_in(codes.get(at), spans[at])}
    overlapping = [run if len(run - bare) > 1 else run & bare for run in runs(spans, 0) if len(run) > 1]
    return set[int]().union(*overlapping, *(run & bare for run in runs(spans, 1) if others and not run & others))


def band_codes(key: str, starts: Sequence[int], maximum: int | None = None) -> list[str]:
    if any(a >= b for a, b in pairwise(starts)) or (maximum is not None and maximum < starts[-1]):
        raise ConfigError(f"{key}: `bands` are each band's first value. They must rise, up to `maximum`.")
    return [str(a) if b == a + 1 else f"{a}-{b - 1}" for a, b in pairwise(starts)] + [f"{starts[-1]}+"]


def _recode(key: str, name: str, section: RecodeSection, attributes: Mapping[str, Axis], by_meaning: bool) -> Axis:
    if section.of not in attributes:
        raise unknown_name(f"{key}.of", section.of, attributes)
    source = attributes[section.of]
    if (section.groups is None) == (section.bands is None):
        raise ConfigError(f"{key}: give either `groups` or `bands`.")
    groups = section.groups or _banded_groups(key, source, section.bands or [])
    group = [-1] * len(source.values)
    for i, members in enumerate(groups.values()):
        for at in source.positions(f"{key}.groups", members):
            if group[at] != -1:
                raise ConfigError(
                    f'{key}: "{source.values[at]}" is in two groups. The privacy guarantee needs each '
                    "record to count in one cell of a query, so put it in one group."
                )
            group[at] = i
    if section.column and -1 in group:
        raise ConfigError(f"{key}: a recode with a `column` must put every value of {source.name} in a group.")
    axis = Axis(name, source.name, section.column, tuple(groups), tuple(groups), tuple(group))
    by_names = Scale(tuple(number_range(value.casefold()) for value in axis.values))
    return replace(axis, scale=_scale_of_groups(axis, source) if by_meaning else by_names)


def _scale_of_groups(recode: Axis, source: Axis) -> Scale:
    """A group stands for the range that it is named by, and for a single number only if its values do too."""
    spans, answers = label_ranges(recode.values), [members - source.blanks for members in recode.members]
    for at, span in enumerate(spans):
        if not answers[at] or not (is_several(span) or {source.scale.spans[value] for value in answers[at]} == {span}):
            spans[at] = None
    unsettled = tuple(at for at, span in enumerate(spans) if answers[at] and not span)
    return Scale(tuple(spans), unsettled, by_meaning=True)


def _banded_groups(key: str, source: Axis, starts: Sequence[int]) -> dict[str, list[str]]:
    """A value for those who did not answer stays a group of its own."""
    if not source.bands:
        raise ConfigError(f"{key}: `bands` needs an attribute with `bands`, and {source.name} has none. Use `groups`.")
    codes = band_codes(key, starts)
    for start in (start for start in starts if start not in source.bands):
        fix = "List it in that attribute's `bands` too" if source.amount else "Start each band where one of those does"
        raise ConfigError(f"{key}: no band of {source.name} starts at {start}. {fix}.")
    edges = [*map(source.bands.index, starts), len(source.bands)]
    groups = {code: list(source.values[a:b]) for code, (a, b) in zip(codes, pairwise(edges), strict=True)}
    return groups | {value: [value] for value in source.values[len(source.bands) :]}
