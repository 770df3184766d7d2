"""Find the columns that say who lives with whom."""

from collections.abc import Sequence

from tallyveil.inputs.profile import MOST_CATEGORIES, MOST_NUMERIC_CODES, HouseholdKey, Profile, Runs
from tallyveil.inputs.words import is_family, is_household

# The mean size of households, where their column's name says nothing, and the most where it does.
USUAL_SIZES, LARGEST_MEAN = (1.3, 8), 12
# A larger share of the ids in several leaves is no slip: each leaf numbers its own.
MOST_SLIPS = 0.05
# A further column shows nothing of fewer households than these.
FEWEST_HOUSEHOLDS = 10
# A trait that files are sorted by has no more values than these, and few countries have a larger mean size.
MOST_TRAITS, LARGE_MEAN = 8, 6


def guess_key(profile: Profile, geography: Sequence[str], free: Sequence[str]) -> list[str]:
    """The columns that together name a household, largest first. There are none if no column looks like an id."""
    guessed = guess_id(profile, geography, free)
    for name in [guessed] if guessed else filter(is_household, free):
        key = whole_key(profile, geography, [name], free)
        numbers = _counters(profile, [*geography, name])
        if len(key) > 1 or guessed or _has_numbered_members(profile.runs(geography, name, numbers)):
            return key
    return []


def whole_key(profile: Profile, geography: Sequence[str], key: Sequence[str], free: Sequence[str]) -> list[str]:
    """The `key` with each of the `free` columns that it lacks, in the file's order."""
    while part := missing_part(profile, geography, key, [name for name in free if name not in key]):
        key = sorted([*key, part], key=list(profile.columns).index)
    return list(key)


def missing_part(profile: Profile, geography: Sequence[str], key: Sequence[str], free: Sequence[str]) -> str | None:
    """The one of the `free` columns without which the `key` would join households, if the first rows show one.

    Any trait of persons divides households too, and so do families. So the column must do one of four things that those
    do not: make another column number each household's members; be named as a household's number; tell apart the
    separate runs of rows that have one id; or be an area within the leaves, with several households in it.
    """
    columns, placed = profile.columns, [*geography, *key[:-1]]
    numbers = _counters(profile, [*geography, *key])
    alone = profile.runs(placed, key[-1], numbers)
    if _has_numbered_members(alone):
        return None
    for name in (
        name for name in free if not (columns[name].has_blanks or is_family(name)) and columns[name].distinct > 1
    ):
        both = profile.runs([*placed, name], key[-1], [other for other in numbers if other != name])
        if not max(alone.groups, FEWEST_HOUSEHOLDS) < both.groups <= both.rows / USUAL_SIZES[0]:
            continue
        numbered = (share > max(1 - MOST_SLIPS, alone.numbered[other]) for other, share in both.numbered.items())
        if any(numbered) or is_household(name):
            return name
        # A file that is sorted by a trait has runs too, but a trait has few values and leaves households their size.
        is_no_trait = columns[name].distinct > MOST_TRAITS or alone.rows > LARGE_MEAN * alone.groups
        is_in_runs = is_no_trait and both.runs <= (1 + MOST_SLIPS) * min(both.groups, alone.runs)
        if both.groups > (1 + 2 * MOST_SLIPS) * alone.groups and (
            is_in_runs or _is_smaller_area(profile, geography, name, both.groups)
        ):
            return name
    return None


def _counters(profile: Profile, taken: Sequence[str]) -> list[str]:
    """The columns that hold the numbers from 1 up, with 1 the commonest, and so may number each household's members."""
    columns = (column for name, column in profile.columns.items() if name not in taken and column.distinct > 1)
    counting = (column for column in columns if sorted(column.numbers) == list(range(1, len(column.values) + 1)))
    return [column.name for column in counting if column.numbers[0] == 1]


def _has_numbered_members(found: Runs) -> bool:
    return found.groups < found.rows <= LARGEST_MEAN * found.groups and 1 in found.numbered.values()


def _is_smaller_area(profile: Profile, geography: Sequence[str], name: str, households: int) -> bool:
    leaves, areas = (profile.columns[column].distinct for column in (geography[-1], name))
    return 1 < leaves < areas <= households / 2 and profile.determines(name, geography[-1])


def guess_id(profile: Profile, geography: Sequence[str], free: Sequence[str]) -> str | None:
    """A column that is named like a household's id and has a few rows to a value.

    Failing that, the only one whose values lie in one leaf each and have as many rows as households do.
    """
    columns, (low, high) = profile.columns, USUAL_SIZES
    for name in free:
        if is_household(name) and columns[name].distinct > MOST_NUMERIC_CODES:
            found = profile.grouping([name], geography)
            # Ids that are scattered over the leaves by chance seem to repeat too, but make mostly households of one.
            if (low if ids_repeat(found) else 1) * found.count < found.rows <= LARGEST_MEAN * found.count:
                return name
    if all(columns[name].distinct < 2 for name in geography):
        return None  # anything lies within a country's one leaf
    many = [
        n for n in free if max(MOST_CATEGORIES, profile.rows / high / 2) < columns[n].distinct <= profile.rows / low
    ]
    nested = [
        name
        for name in many
        if not ids_repeat(found := profile.grouping([name], geography))
        and low * found.count <= found.rows <= high * found.count
        and found.of_several >= (low - 1) * found.count / 2
    ]
    return nested[0] if len(nested) == 1 else None


def ids_repeat(found: HouseholdKey) -> bool:
    return found.repeated > MOST_SLIPS * found.ids
