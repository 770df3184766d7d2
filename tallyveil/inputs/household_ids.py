"""Find the column that says who lives with whom."""

from collections.abc import Sequence

from tallyveil.inputs.profile import MOST_CATEGORIES, MOST_NUMERIC_CODES, Grouping, Profile
from tallyveil.inputs.words import is_household

# The mean size of households, where their column's name says nothing, and the most where it does.
USUAL_SIZES, LARGEST_MEAN = (1.3, 8), 12
# A larger share of the ids in several leaves is no slip: each leaf numbers its own.
MOST_SLIPS = 0.05


def guess_id(profile: Profile, geography: Sequence[str], free: Sequence[str]) -> str | None:
    """A column that is named like a household's id and has a few rows to a value.

    Failing that, the only one whose values lie in one leaf each and have as many rows as households do.
    """
    columns, (low, high) = profile.columns, USUAL_SIZES
    for name in free:
        if is_household(name) and columns[name].distinct > MOST_NUMERIC_CODES:
            found = profile.grouping(name, geography)
            # Ids that are scattered over the leaves by chance seem to repeat too, but make mostly households of one.
            if (low if ids_repeat(profile, found) else 1) * found.count < found.rows <= LARGEST_MEAN * found.count:
                return name
    if all(columns[name].distinct < 2 for name in geography):
        return None  # anything lies within a country's one leaf
    many = [
        n for n in free if max(MOST_CATEGORIES, profile.rows / high / 2) < columns[n].distinct <= profile.rows / low
    ]
    nested = [
        name
        for name in many
        if not ids_repeat(profile, found := profile.grouping(name, geography))
        and low * found.count <= found.rows <= high * found.count
    ]
    return nested[0] if len(nested) == 1 else None


def ids_repeat(profile: Profile, found: Grouping) -> bool:
    return found.repeated > MOST_SLIPS * profile.columns[found.column].distinct
