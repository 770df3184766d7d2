"""Draft which rows are persons, in a file that has rows of households or of vacant dwellings among them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import RESERVED_CODE
from tallyveil.inputs.household_ids import guess_id, guess_key
from tallyveil.inputs.profile import Profile
from tallyveil.inputs.words import is_age, is_birth, is_sex
from tallyveil.readers import Layout

# A column of record types has no more values than these.
MOST_TYPES = 10
# What stands in place of an answer. Anything else may be somebody's name or age.
FILLER = rf"\W*|\D|0+|[19]|-[0-9]+|{RESERVED_CODE}"


@dataclass(frozen=True)
class DraftRows:
    """Which rows are persons, as in `input.keep` and `input.skip`. `others` selects the rest, if of one type."""

    keep: dict[str, list[str]] = field(default_factory=dict)
    skip: dict[str, list[str]] = field(default_factory=dict)
    others: dict[str, list[str]] = field(default_factory=dict)


def draft_rows(profile: Profile, geography: Sequence[str], key: Sequence[str]) -> DraftRows | None:
    """Select by a record type where the persons have one of their own, and otherwise by the blanks.

    Any column may be personal but the areas, the household's `key`, and what the household's rows share.
    """
    columns, free = profile.columns, [name for name in profile.columns if name not in (*geography, *key)]
    fillers = _fillers(profile, free)
    blanks = {name: [*dict.fromkeys([*columns[name].blanks, *fillers.get(name, ())])] for name in free}
    if sum(map(bool, blanks.values())) < 2:
        return None
    guessed = None if key else guess_id(profile, geography, free)
    key = key or ([guessed] if guessed else guess_key(profile, geography, free))
    shared = profile.grouping(key, geography, free).shared if key else []
    empty = {name: blanks[name] for name in free if name not in (*key, *shared)}
    for name in (name for name in empty if key and _numbers_members(profile, name, [*geography, *key])):
        empty[name] = [*dict.fromkeys([*blanks[name], "0"])]  # members are numbered from 1
    found = profile.impersonal(empty) if empty else None
    if not found or len(personal := {name: blanks[name] for name in found.columns if blanks[name]}) < 2:
        return None
    for name in (name for name in free if not columns[name].blanks and name not in found.columns):
        others = profile.without(personal, name) if columns[name].distinct <= MOST_TYPES else []
        kept = [value for value in columns[name].values if value.lower() not in others]
        if others and len(kept) == 1:
            rest = {name: [value for value in columns[name].values if value not in kept]}
            return DraftRows(keep={name: kept}, others=rest if len(others) == 1 else {})
    return DraftRows(skip={name: empty[name] for name in found.columns})


def refuse_record_types(layout: Layout, geography: Sequence[str]) -> None:
    """Columns overlap where a file has several types of record, and then no row need be blank."""
    spans = sorted((span, name) for name, span in layout.items() if name not in geography)
    for ((_, last), one), ((first, _), other) in pairwise(spans):
        if first <= last:
            raise ConfigError(
                f"--layout: {one} and {other} overlap, as the columns of two types of record do. Say which rows are "
                "persons, as in --keep TYPE=P."
            )


def _fillers(profile: Profile, free: Sequence[str]) -> dict[str, list[str]]:
    """The codes that stand in place of blanks. Rows with a sex of their own and just one age agree on them."""
    sex, fillers = next(filter(is_sex, free), None), defaultdict[str, list[str]](list)
    ages = [name for name in free if (is_age(name) or is_birth(name)) and profile.columns[name].distinct > MOST_TYPES]
    for agreed in profile.constants(sex, free) if sex and ages else ():
        codes = {name: text for name, text in agreed.items() if name == sex or re.fullmatch(FILLER, text)}
        for name, text in codes.items() if codes.keys() >= {*ages} else ():
            fillers[name].append(text)
    return fillers


def _numbers_members(profile: Profile, name: str, placed: Sequence[str]) -> bool:
    """Whether the column has zeros, and otherwise numbers the members of the households that `placed` make."""
    column = profile.columns[name]
    if "0" not in column.values or sorted(column.numbers) != list(range(column.distinct)) or column.distinct < 3:
        return False
    return profile.runs(placed[:-1], placed[-1], [name]).numbered[name] > 0.5
