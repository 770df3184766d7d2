"""Give each column its part: geography, the count, the household, an attribute or none. The draft shows each guess."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tallyveil.errors import ConfigError
from tallyveil.inputs.household_ids import guess_key, whole_key
from tallyveil.inputs.profile import Profile
from tallyveil.inputs.tally import COUNT_COLUMN
from tallyveil.inputs.words import AGE_WORDS, is_age, words
from tallyveil.readers import Layout, fold
from tallyveil.spec.domain import RESERVED
from tallyveil.spec.programme import MAX_ATTRIBUTES
from tallyveil.spec.schema import AttributeSection
from tallyveil.spec.tables import LARGEST_DEFAULT
from tallyveil.starter.areas import Areas, draft_areas
from tallyveil.starter.attributes import AGE_BANDS, SINGLE_YEARS, draft_attribute, size_of
from tallyveil.starter.counting import Counting, given_count, guess_count, people, total_notes
from tallyveil.starter.households import DraftHouseholds, draft_households, listed_attributes, split_attributes
from tallyveil.starter.names import as_in_header, identifier
from tallyveil.starter.programme import DraftProgramme, draft_programme


@dataclass(frozen=True)
class Given:
    """What the user has said of the file. `no_count` says that each row is one person."""

    geography: Sequence[str] = ()
    prefixes: Sequence[int] = ()
    attributes: Sequence[str] = ()
    count: str | None = None
    no_count: bool = False
    encoding: str | None = None
    household: Sequence[str] = ()
    no_household: bool = False
    layout: Layout | None = None
    keep: dict[str, list[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.geography, *self.attributes, *filter(None, [self.count]), *self.household, *self.keep]

    def spelt_as(self, header: list[str]) -> "Given":
        """These options, with the file's own spelling of each column."""
        geography = as_in_header(header, "--geography", self.geography)
        attributes = as_in_header(header, "--attributes", self.attributes)
        count = as_in_header(header, "--count", [self.count])[0] if self.count else None
        if count and self.no_count:
            raise ConfigError("--count and --no-count contradict each other. Give one.")
        if count in (*geography, *attributes):
            raise ConfigError(f"--count: {count} is also named as geography or as an attribute. Give it one part.")
        household = as_in_header(header, "--household", self.household)
        if household and self.no_household:
            raise ConfigError("--household and --no-household contradict each other. Give one.")
        for name in (name for name in household if name in (*attributes, count) or {*household} <= {*geography}):
            raise ConfigError(f"--household: {name} is also named as something else. Give it one part.")
        keep = dict(zip(as_in_header(header, "--keep", [*self.keep]), self.keep.values(), strict=True))
        return replace(self, geography=geography, attributes=attributes, count=count, household=household, keep=keep)


@dataclass(frozen=True)
class Guess:
    """The part of each column. `left_out` says why one is unused. All but a small cube need a `programme`."""

    areas: Areas
    attributes: dict[str, AttributeSection]
    left_out: dict[str, str]
    rows: int
    people: int
    programme: DraftProgramme | None
    households: DraftHouseholds | None


def guess(profile: Profile, given: Given, geography: list[str], homes: Profile | None) -> tuple[Counting, Guess]:
    """Give each column its part. `profile` is of the persons, and `homes` of other rows that may be the households."""
    free = [name for name in profile.columns if name not in (*given.columns, *geography)]
    taken = {"nation", *RESERVED}
    areas = draft_areas(profile, geography, given.prefixes, taken)
    counting, household = _counting(profile, given, geography, free), given.household
    if not (given.no_household or counting.column):
        household = whole_key(profile, geography, household, free) if household else guess_key(profile, geography, free)
    if household != given.household and household:
        counting = _counting(profile, given, geography, [name for name in free if name not in household])
    chosen, left_out = _attributes(profile, given, geography, counting, household, AGE_BANDS)
    if is_large := math.prod(map(size_of, chosen.values())) >= LARGEST_DEFAULT:
        chosen, left_out = _attributes(profile, given, geography, counting, household, SINGLE_YEARS)
    counted, unread = people(profile, counting.column)
    if counting.column is None:
        refuse_unused_count(list(left_out))
    else:
        # No later check sees a total in a column that is left out, so the mark must stop it.
        hidden = total_notes(profile, counting.column, [name for name in left_out if name not in counting.figures])
        notes = [*counting.notes, *total_notes(profile, counting.column, list(chosen)), *hidden]
        if unread:
            notes.append(f"Rows with no whole number in {counting.column}: {unread:,}. `check` gives their lines.")
        counting = replace(counting, notes=notes, in_doubt=counting.in_doubt or bool(hidden))
    found, own, sizes = split_attributes(profile, household, geography, chosen) if household else (None, {}, {})
    attributes = {
        identifier("age" if chosen[name].age_on else name, taken): chosen[name]
        for name in chosen
        if name not in (*own, *sizes)
    }
    households = None
    if found:
        listed = listed_attributes(homes, profile, found, geography) if homes else {}
        left_out = {name: reason for name, reason in left_out.items() if name not in listed}
        households = draft_households(
            profile, found, attributes, own | listed, [*household] != [*given.household], taken
        )
        households = replace(households, has_rows=bool(listed))
    areas = replace(areas, is_guess=areas.is_guess or not given.geography)
    levels = ["nation", *(level.name for level in areas.levels)]
    of_households = households.attributes if households else {}
    needed = is_large or households or any(section.amount for section in attributes.values())
    programme = draft_programme(attributes, of_households, levels, taken) if needed else None
    return counting, Guess(areas, attributes, left_out | sizes, profile.rows, counted, programme, households)


def _counting(profile: Profile, given: Given, geography: list[str], free: list[str]) -> Counting:
    if given.count or given.no_count:
        return given_count(profile, given.count, geography, free)
    return guess_count(profile, geography, free)


def refuse_unused_count(unused: list[str]) -> None:
    """Refuse --no-count if a column has the default count column's name, since a release would count by it."""
    for name in unused:
        if fold(name) == COUNT_COLUMN:
            raise ConfigError(
                f"--no-count: a release takes a column called {name} for the number of people in each row. "
                "Rename it in the file."
            )


def _attributes(
    profile: Profile, given: Given, geography: list[str], counting: Counting, household: Sequence[str], ages: list[int]
) -> tuple[dict[str, AttributeSection], dict[str, str]]:
    """The attributes by their columns, and why each other column is left out."""
    columns, asked = profile.columns, bool(given.attributes)
    used = (counting.column, *household, *geography)
    rest = [name for name in given.attributes or columns if name not in used]
    chosen, left_out = dict[str, AttributeSection](), {}
    for name in rest:
        section = draft_attribute(columns[name], profile.rows, asked, ages)
        if name in counting.figures:
            section = "it looks like another figure of the table"
        if isinstance(section, str):
            left_out[name] = section
        elif not asked and profile.rows > 50 and not counting.column and profile.determines(geography[-1], name):
            varies = columns[name].distinct > 1
            left_out[name] = "it describes the area and not the person" if varies else "everybody has the same value"
        elif section.age_on and not asked and any(words(other) <= AGE_WORDS for other in filter(is_age, rest)):
            left_out[name] = "it is a date of birth, and another column has the age"
        elif size_of(section) >= LARGEST_DEFAULT:
            left_out[name] = f"it has {LARGEST_DEFAULT:,} values or more; group them"
        elif len(chosen) == MAX_ATTRIBUTES:
            left_out[name] = f"a release has at most {MAX_ATTRIBUTES} attributes; choose them with --attributes"
        else:
            chosen[name] = section
    left_out |= {name: "it was not asked for" for name in columns if name not in (*used, *rest)}
    return chosen, left_out
