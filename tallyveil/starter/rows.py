"""Draft which rows are persons, in a file that has rows of households or of vacant dwellings among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tallyveil.inputs.profile import Profile
from tallyveil.inputs.words import is_age, is_sex

# A column of record types has no more values than these.
MOST_TYPES = 10


@dataclass(frozen=True)
class DraftRows:
    """Selections as `input.keep` and `input.skip` have them. `others` selects the rest, if they are of one type."""

    keep: dict[str, list[str]] = field(default_factory=dict)
    skip: dict[str, list[str]] = field(default_factory=dict)
    others: dict[str, list[str]] = field(default_factory=dict)


def draft_rows(profile: Profile, geography: Sequence[str]) -> DraftRows | None:
    """Select by a record type where the persons have one of their own, and otherwise by the blanks."""
    columns = profile.columns
    with_blanks = [name for name in columns if columns[name].has_blanks and name not in geography]
    # Children have no occupation and no industry, so the blanks must include whatever is known to be personal.
    known = [name for name in columns if is_age(name) or is_sex(name)]
    traits = [name for name in columns if name not in geography and columns[name].distinct <= MOST_TYPES]
    if len(with_blanks) < 2:
        return None
    if not (found := profile.impersonal(known if len(known) > 1 else [*dict.fromkeys(known + with_blanks + traits)])):
        return None
    for name in (name for name in traits if name not in with_blanks):
        others = profile.without(found.columns, name)
        kept = [value for value in columns[name].values if value.lower() not in others]
        if others and len(kept) == 1:
            rest = {name: [value for value in columns[name].values if value not in kept]}
            return DraftRows(keep={name: kept}, others=rest if len(others) == 1 else {})
    return DraftRows(skip={name: [""] for name in found.columns})
