"""How persons make up households, and which of a household's attributes follow from its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.cells import Records, Values
from tallyveil.spec.dimensions import distinct
from tallyveil.spec.domain import Axis, Box, Domain, is_empty, resolve_attribute, resolve_domain
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.schema import AttributeSection, HouseholdAttributeSection, HouseholdsSection, PersonsSection
from tallyveil.spec.zeros import within

MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Chosen:
    """An attribute of a household that is the value on `axis` of its one member within `box`."""

    box: Box
    axis: Axis

    @property
    def none(self) -> int:
        """The last value, for a household without exactly one such member, or whose member is in no group."""
        return len(self.axis.values)

    @cached_property
    def value_of(self) -> tuple[int, ...]:
        """The household's value, for each value of the member's attribute."""
        return tuple(self.none if group < 0 else group for group in self.axis.group)

    def tells(self, groups: Sequence[int], values: frozenset[int]) -> bool:
        """Whether the household's value, put in these `groups`, shows if it has such a member with one of `values`."""
        sides: dict[bool, set[int]] = {True: set(), False: {groups[self.none]}}
        for value in self.box.get(self.axis.attribute, range(len(self.value_of))):
            sides[value in values].add(groups[self.value_of[value]])
        return sides[True].isdisjoint(sides[False])


@dataclass(frozen=True, eq=False)
class Linkage:
    """By attribute of the households: the members that it counts, or the one whose value it is. The rest are `own`.

    Persons within `outside` belong to no household. With a unit file, households live in the units of `unit_type`.
    """

    persons: Domain
    households: Domain
    key: tuple[str, ...]
    id_repeats: bool
    counted: Mapping[str, Box]
    chosen: Mapping[str, Chosen]
    outside: Box | None
    largest: int | None
    edition: int | None
    unit_type: int | None = None

    @property
    def id(self) -> str:
        """The column of the microdata that numbers the households. It is named after the input's `key`."""
        return "_".join(self.key)

    @property
    def own(self) -> list[str]:
        """The attributes that are read from a column, and do not follow from the members."""
        return [axis.name for axis in self.households.attributes if self.source(axis.name) is None]

    def source(self, attribute: str) -> Box | Chosen | None:
        """The members that an attribute follows from. None for a household's own."""
        return self.counted.get(attribute, self.chosen.get(attribute))

    def inside(self, values: Values) -> Bools:
        """Which persons belong to a household."""
        return np.ones(len(values), bool) if self.outside is None else ~within(self.persons, self.outside, values)

    def band(self, attribute: str, counts: Ints) -> Ints:
        """A counted attribute's value for these numbers of members. Below its first band it is -1."""
        return np.searchsorted(self.households.axes[attribute].bands, counts, side="right") - 1

    def is_ordered(self, axis: Axis) -> bool:
        """Whether an axis of the households counts members, and each of its values is a run of adjacent numbers."""
        return axis.attribute in self.counted and len(list(groupby(axis.group))) == len(set(axis.group))

    def derived(self, values: Values, home: Ints, homes: int) -> dict[str, Ints]:
        """Each counted and chosen attribute of `homes` households, from their members' values and households' rows."""
        found = {}
        for name, box in self.counted.items():
            found[name] = self.band(name, np.bincount(home[within(self.persons, box, values)], minlength=homes))
        for name, chosen in self.chosen.items():
            matches, value = within(self.persons, chosen.box, values), np.empty(homes, np.int64)
            value[home[matches]] = np.take(chosen.value_of, values[matches, self.persons.position(chosen.axis.name)])
            found[name] = np.where(np.bincount(home[matches], minlength=homes) == 1, value, chosen.none)
        return found


def households_domain(
    section: HouseholdsSection, of_persons: PersonsSection, persons: Domain, by_meaning: bool
) -> Domain:
    """An attribute of one member takes its values from the persons."""
    given = {
        name: _of_one_member(name, attribute, of_persons, persons)
        for name, attribute in section.attributes.items()
        if attribute.member is not None or attribute.of is not None
    }
    return resolve_domain("households", section, by_meaning, given)


def _of_one_member(name: str, section: HouseholdAttributeSection, of_persons: PersonsSection, persons: Domain) -> Axis:
    """The further value is "none", or "no member" where the persons have a "none" of their own."""
    key = f"households.attributes.{name}"
    others = ("members", "values", "numbers", "bands", "amount", "maximum", "unknown")
    if section.member is None or section.of is None or any(getattr(section, other) is not None for other in others):
        raise ConfigError(
            f"{key} is one member's value, so it takes both `member` and `of`, and no `members`, `values`, "
            "`numbers`, `bands`, `amount`, `maximum` or `unknown`. Those come from the persons."
        )
    source = persons.axis(f"{key}.of", section.of)
    labels, attribute = section.labels or source.labels, persons.axes[source.attribute]
    taken = [text.strip().casefold() for text in (*source.values, *labels[: len(source.values)])]
    (nobody,) = distinct(["no member" if "none" in taken else "none"], taken)
    labels = [*labels, nobody] if len(labels) == len(source.values) else list(labels)
    listed = AttributeSection(column=section.column, values=[*source.values, nobody], labels=labels)
    unknowns = tuple(
        code for code in (attribute.values[at] for at in sorted(attribute.blanks)) if code in source.values
    )
    spans = (None if code in unknowns else span for code, span in zip(source.values, source.scale.spans, strict=True))
    return replace(
        resolve_attribute(key, name, listed, False),
        bands=source.bands if source is attribute else tuple(of_persons.recodes[source.name].bands or ()),
        maximum=attribute.maximum,
        unknowns=unknowns,
        scale=replace(source.scale, spans=(*spans, None)),
        nobody=nobody,
        amount=source.amount,
    )


def resolve_linkage(section: HouseholdsSection, persons: Domain, households: Domain, hierarchy: Hierarchy) -> Linkage:
    if not section.id:
        raise ConfigError("households.id is missing. Name the column of the person file that has the household's id.")
    counted, chosen = {}, {}
    for name, attribute in section.attributes.items():
        key = f"households.attributes.{name}"
        if attribute.member is not None:
            chosen[name] = Chosen(persons.box(f"{key}.member", attribute.member), persons.axes[str(attribute.of)])
            if is_empty(chosen[name].box):
                raise ConfigError(f"{key}.member matches nobody. Widen it.")
        if attribute.members is None:
            continue
        box = counted[name] = persons.box(f"{key}.members", attribute.members)
        if not attribute.bands or attribute.amount or attribute.maximum is not None or attribute.unknown is not None:
            raise ConfigError(
                f"{key} counts members, so it takes `bands`, and no `values`, `unknown` or `maximum`. "
                "`households.max_size` bounds a household's size."
            )
        if is_empty(box):
            raise ConfigError(f"{key}.members matches nobody. Widen it.")
        if not 0 <= attribute.bands[0] <= (not box) or attribute.bands[-1] > MOST_COUNTED:
            raise ConfigError(
                f"{key}: every household needs a band. Start the first at {int(not box)}, and the last at "
                f"{MOST_COUNTED:,} or below."
            )
    _require_own_columns(section.key, persons, households, hierarchy)
    outside = None if section.outside is None else persons.box("households.outside", section.outside)
    if outside is not None and is_empty(outside):
        outside = None
    return Linkage(
        persons,
        households,
        section.key,
        section.id_repeats,
        counted,
        chosen,
        outside,
        section.max_size,
        section.edition,
    )


def _require_own_columns(key: Sequence[str], persons: Domain, households: Domain, hierarchy: Hierarchy) -> None:
    of_persons = {axis.column.casefold(): axis.name for axis in persons.axes.values() if axis.column}
    of_households = {axis.column.casefold(): axis for axis in households.axes.values() if axis.column}
    areas = [name.casefold() for name in (*hierarchy.columns, hierarchy.code) if name]
    column, published = "_".join(key), {*of_persons, *of_households, *areas}
    if column.casefold() in published or {*map(str.casefold, key)} <= published:
        raise ConfigError(
            f'households.id: the column "{column}" is an attribute or an area too, and those are published. '
            "Name the column that holds only the household's id."
        )
    for name, axis in of_households.items():
        if name in of_persons:
            raise ConfigError(
                f'The column "{axis.column}" is an attribute of both persons and households. If it describes the '
                f"household, remove {of_persons[name]} from the persons: one person's move would change it for every "
                f"member, which no noise covers. Their tables can use the households' {axis.name}. If the "
                "two differ, give one another name or `column`."
            )


def home_of(persons: Records, households: Records) -> Ints:
    """Each person's row among the households, or -1 where none has the person's area and `home`."""
    assert persons.home is not None and households.home is not None
    wanted = (persons.area.astype(np.int64) << 32) + persons.home
    known = (households.area.astype(np.int64) << 32) + households.home
    order = np.append(np.argsort(known, kind="stable"), -1)
    found = order[np.searchsorted(known[order[:-1]], wanted)]
    return np.where((persons.home >= 0) & (np.append(known, -1)[found] == wanted), found, -1)


def members_of(persons: Records, households: Records) -> Records:
    """The persons in households, each with their household's values after their own."""
    home = home_of(persons, households)
    members = persons[home >= 0]
    return replace(members, values=np.hstack([members.values, households.values[home[home >= 0]]]))
