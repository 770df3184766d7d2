"""Draft the households that a column of ids makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tallyveil.errors import ConfigError
from tallyveil.inputs.household_ids import ids_repeat
from tallyveil.inputs.profile import HouseholdKey, Profile
from tallyveil.inputs.words import is_sex
from tallyveil.spec.programme import MAX_ATTRIBUTES
from tallyveil.spec.schema import AttributeSection, HouseholdAttributeSection
from tallyveil.starter.attributes import draft_attribute, holds_ages
from tallyveil.starter.names import identifier, listed

# With fewer households of several members, those could agree on a column by chance.
FEWEST_SHARED = 10
SIZE_BANDS = [1, 2, 3, 4, 5, 6]
# Each count of members: the band of age that must start for it, its ages, and its own bands.
BY_AGE = {"children": (15, "0-14", [0, 1, 2, 3]), "elderly": (65, "65+", [0, 1, 2])}


@dataclass(frozen=True)
class DraftHouseholds:
    """The drafted households.

    `outside` selects exactly the `blanks`, who are the rows with no id. It is empty where no attribute does.
    `has_rows` says that the file has a row for each household, from which some attributes are read.
    """

    key: list[str]
    id_repeats: bool
    count: int
    blanks: int
    outside: dict[str, list[str]]
    attributes: dict[str, HouseholdAttributeSection]
    is_guess: bool
    has_rows: bool = False


def split_attributes(
    profile: Profile, key: Sequence[str], geography: Sequence[str], chosen: Mapping[str, AttributeSection]
) -> tuple[HouseholdKey, dict[str, AttributeSection], dict[str, str]]:
    """The households, those of the `chosen` columns that are their own, and why some others are left out."""
    found = profile.grouping(
        key, geography, [name for name in chosen if not (holds_ages(chosen[name]) or is_sex(name))]
    )
    if not found.count:
        raise ConfigError(f"--household: {listed(key)} is blank in every row. Name the column with the household's id.")
    own, left_out = dict[str, AttributeSection](), {}
    for name in found.shared if found.of_several >= FEWEST_SHARED else ():
        if name in found.sizes:
            left_out[name] = "it is the household's size, which is counted from the members"
        elif len(own) + len(BY_AGE) + 1 < MAX_ATTRIBUTES:
            column = profile.columns[name]
            words = [*filter(None, column.blanks)]
            stated = {text: rows for text, rows in zip(column.values, column.counts, strict=True) if text not in words}
            of_members = replace(
                column, values=(*stated,), counts=(*stated.values(),), distinct=column.distinct - len(words)
            )
            section = draft_attribute(replace(of_members, has_blanks=name in found.with_blanks), profile.rows, True, [])
            section = chosen[name] if isinstance(section, str) else section
            own[name] = section.model_copy(update={"unknown": [*(section.unknown or ()), *words] or None})
    return found, own, left_out


def listed_attributes(
    homes: Profile, persons: Profile, found: HouseholdKey, geography: Sequence[str]
) -> dict[str, AttributeSection]:
    """The attributes that only the rows `homes` fill, if each of those rows has an id of its own."""
    if homes.grouping(found.key, geography).count < homes.rows:
        return {}
    names = [name for name, column in persons.columns.items() if not column.distinct and name not in geography]
    sections = {name: draft_attribute(homes.columns[name], homes.rows, False, []) for name in names}
    return {name: section for name, section in sections.items() if not isinstance(section, str)}


def draft_households(
    profile: Profile,
    found: HouseholdKey,
    persons: Mapping[str, AttributeSection],
    own: Mapping[str, AttributeSection],
    is_guess: bool,
    taken: set[str],
) -> DraftHouseholds:
    """Draft the households' attributes, with size and other counts first. `persons` are by name, `own` by column."""
    owned = {identifier(name, taken): HouseholdAttributeSection(**dict(section)) for name, section in own.items()}
    attributes = {identifier("size", taken): HouseholdAttributeSection(members={}, bands=SIZE_BANDS)}
    for age in [name for name, section in persons.items() if section.bands and holds_ages(section)][:1]:
        for name, (start, ages, bands) in BY_AGE.items():
            if start in (persons[age].bands or ()):
                attributes[identifier(name, taken)] = HouseholdAttributeSection(members={age: [ages]}, bands=bands)
    blanks, repeats = profile.rows - found.rows, ids_repeat(found)
    outside = _outside(profile, found.key[-1], persons) if blanks else {}
    from_data = is_guess or repeats or bool(outside)
    return DraftHouseholds(found.key, repeats, found.count, blanks, outside, attributes | owned, from_data)


def _outside(profile: Profile, column: str, persons: Mapping[str, AttributeSection]) -> dict[str, list[str]]:
    for name, section in persons.items():
        known = {value.lower(): value for value in section.values or ()}
        texts = profile.without({column: profile.columns[column].blanks}, str(section.column)) if known else []
        if texts and known.keys() >= set(texts):
            return {name: [value for text, value in known.items() if text in texts]}
    return {}
