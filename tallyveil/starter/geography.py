"""Guess which columns are areas.

Industries and occupations nest just as areas do, so nesting alone proves nothing. A guess starts from a column
with the name of an area, and nesting adds the rest. Where that leaves a choice, there is no guess.
"""

import re
import shlex

from tallyveil.errors import ConfigError
from tallyveil.inputs.profile import Profile
from tallyveil.inputs.words import is_age, words

AREA_WORDS = re.compile(
    r"(sub)?(region|regione|province|provincia|county|district|distrito|canton|"
    r"municipality|municipio|commune|comuna|comune|kommune|gemeinde|gemeente|kreis|bezirk|parish|ward|city|town|"
    r"village|locality|neighbou?rhood|barrio|tract|geo|geoid|postcode|zip|nuts\d|lau\d?|adm(in)?\d)"
)
# These name an area only when they stand alone: not in `health_state`, `floor_area` or `area_of_study`.
PLAIN_WORDS, VAGUE_WORDS = {"state", "block", "department", "departement"}, {"area", "zone"}
LABEL_WORDS = {"code", "id", "name", "no", "nr", "number", "fips"}
ORIGIN_WORDS = {"birth", "origin", "previous", "work", "type"}
# Households nest in areas too. An area has more people than any but the largest of them.
FEWEST_ROWS = 20


def guess_geography(profile: Profile, names: list[str]) -> list[str]:
    """Those of `names` that are levels, largest first."""
    columns = profile.columns
    names = [n for n in names if columns[n].distinct and not is_age(n) and not words(n) & ORIGIN_WORDS]
    named = [n for n in names if any(map(AREA_WORDS.fullmatch, words(n))) or _is_called(n, PLAIN_WORDS)]
    named = named or [name for name in names if _is_called(name, VAGUE_WORDS)]
    chains = _chains(profile, names, named)
    best = max(chains, key=lambda chain: (len({*chain} & {*named}), len(chain)), default=[])
    if not named:
        nest = f" These nest, as areas would, but so do other codes: {', '.join(best)}." if len(best) > 1 else ""
        fixed = " If the file is of fixed width, give its columns as --layout." * (len(columns) == 1)
        raise ConfigError(
            f"No column is clearly geography.{nest} "
            f"Name the columns, largest area first, such as --geography region,district.{fixed}"
        )
    # A second name for a level adds nothing. Numbers that start again in each parent are a level.
    apart = [name for name in named if name not in best and not profile.determines(best[-1], name)]
    numbered = [name for name in apart if all(map(str.isdecimal, columns[name].codes))]
    rivals = [name for name in apart if name not in numbered]
    if rivals and (
        len({*best} & {*named}) == 1 or max(columns[n].distinct for n in rivals) > columns[best[-1]].distinct
    ):
        both = sorted([*best, *apart], key=lambda name: columns[name].distinct)
        raise ConfigError(
            f"The columns {', '.join(both)} may be geography, but they do not nest. Name those that say where people "
            f"live, largest area first, such as --geography {shlex.quote(','.join(both))}."
        )
    return [name for name in names if name in best + numbered] if numbered else best


def _is_called(name: str, choices: set[str]) -> bool:
    name_words = words(name) - LABEL_WORDS
    return len(name_words) == 1 and name_words <= choices


def _chains(profile: Profile, names: list[str], named: list[str]) -> list[list[str]]:
    """For each column that may be a level, the best run of nested columns that ends with it."""
    distinct = {name: profile.columns[name].distinct for name in names}

    def lies_in(child: str, parent: str) -> bool:
        # Values that no two rows share would seem to nest in anything.
        is_evidence = 2 * distinct[parent] <= distinct[child] <= profile.rows / 2
        is_finer = distinct[parent] < distinct[child] and (parent in named or is_evidence)
        return is_finer and profile.determines(child, parent)

    chains: list[list[str]] = []
    for name in sorted(names, key=distinct.__getitem__):
        if name in named or _has_areas_rows(profile, name, names):
            coarser = [chain for chain in chains if lies_in(name, chain[-1])]
            chains.append([*max(coarser, key=lambda c: (len({*c} & {*named}), len(c)), default=[]), name])
    return chains


def _has_areas_rows(profile: Profile, name: str, names: list[str]) -> bool:
    """Whether each value has many rows or, as in a table of counts, rows for every value of another column."""
    distinct = profile.columns[name].distinct
    if not 1 < distinct <= profile.rows / 2:
        return False
    crossed = {other: distinct * profile.columns[other].distinct for other in names if other != name}
    return distinct * FEWEST_ROWS <= profile.rows or any(
        distinct < cells and profile.rows % cells == 0 and len(profile.tally([name, other])[1]) == cells
        for other, cells in crossed.items()
    )
