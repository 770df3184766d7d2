"""Guess which columns are areas, and draft the levels and the list of areas that they give.

Industries and occupations nest just as areas do, so nesting alone proves nothing. A guess starts from a column
with the name of an area, and nesting adds the rest. Where that leaves a choice, there is no guess.
An id is text, and any padding is reported.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import invents_area, read_area_codes, unpadded
from tallyveil.inputs.profile import ColumnProfile, Profile
from tallyveil.inputs.spellings import Spellings
from tallyveil.inputs.words import is_age, words
from tallyveil.spec.schema import LevelSection
from tallyveil.starter.names import identifier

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
LONGEST_CODE = 60


def guess_geography(profile: Profile, names: list[str]) -> list[str]:
    """Guess which of the columns `names` are levels, largest first."""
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


@dataclass(frozen=True)
class Areas:
    """The drafted geography.

    `code` is the one column whose prefixes give the levels, if any. `listing` is a header, then the leaves.
    `is_guess` says that the codes were read by a length that the user did not give.
    """

    levels: list[LevelSection]
    code: str | None
    listing: list[tuple[str, ...]]
    is_guess: bool
    notes: list[str]


def draft_areas(profile: Profile, geography: list[str], prefixes: Sequence[int], taken: set[str]) -> Areas:
    if not prefixes:
        levels = _column_levels(profile, geography, taken)
        listing, padded = _listing(profile, {str(a.column): (a.width, (a.width or 1) - 1) for a in levels}, [])
        return Areas(levels, None, listing, bool(padded), padded)
    column = profile.columns[geography[0]]
    levels = _prefix_levels(geography, column, prefixes)
    whole = levels[-1].prefix
    listing, notes = _listing(profile, {column.name: (whole, min(prefixes) - 1)}, [a.prefix or 0 for a in levels])
    if whole in prefixes:
        return Areas(levels, column.name, listing, False, notes)
    if all(map(str.isdecimal, column.codes)) and not column.has_leading_zeros:
        notes.append(
            f"A whole code in {column.name} is taken to have {whole} digits. None starts with 0: if a spreadsheet "
            "has dropped zeros, the larger areas are wrong. End --prefixes with the length of a whole code."
        )
    return Areas(levels, column.name, listing, bool(notes), notes)


def _column_levels(profile: Profile, geography: list[str], taken: set[str]) -> list[LevelSection]:
    levels: list[LevelSection] = []
    for above, column in zip([None, *geography], geography, strict=False):
        nested = above is not None and (levels[-1].within_parent or not profile.determines(column, above))
        name, width = identifier(column, taken), _width(profile.columns[column])
        levels.append(LevelSection(name=name, column=column, width=width, within_parent=nested))
    return levels


def _width(column: ColumnProfile) -> int | None:
    """The width to pad the codes to, if the short ones look like full codes that lost their leading zeros."""
    if not column.has_leading_zeros:
        return None
    width = max(map(len, column.codes))
    shortest = min(len(code.lstrip("0")) for code in column.codes if len(code) == width)
    return (
        width
        if all(len(code) == width or (code[0] != "0" and len(code) >= shortest) for code in column.codes)
        else None
    )


def _prefix_levels(geography: list[str], column: ColumnProfile, prefixes: Sequence[int]) -> list[LevelSection]:
    longest = max(map(len, column.codes), default=0)
    whole = max(longest, *prefixes)
    # Zeros can be lost only from the first level's code, and only from codes that are all digits.
    may_lose = min(prefixes) - 1 if all(map(str.isdecimal, column.codes)) else 0
    if len(geography) > 1 or min(prefixes) < 1 or whole > min(longest + may_lose, LONGEST_CODE):
        raise ConfigError("--prefixes needs one --geography column, and lengths no longer than its codes.")
    return [LevelSection(name=f"level{n}", prefix=length) for n, length in enumerate(sorted({*prefixes, whole}), 1)]


def _listing(
    profile: Profile, shapes: dict[str, tuple[int | None, int]], prefixes: list[int]
) -> tuple[list[tuple[str, ...]], list[str]]:
    """Every area that has a record, and a note for each padded column. Unusable codes are left for the checks.

    `shapes` has each column's width, and how many leading zeros it may have lost.
    """
    texts, rows = profile.tally(list(shapes))
    columns, notes, unusable = [], [], np.zeros(len(rows), bool)
    for written, (name, (width, may_lose)) in zip(texts, shapes.items(), strict=True):
        codes, broken = read_area_codes(written, width, may_lose, False)
        if (invented := invents_area(written, codes, prefixes)).any():
            codes = pc.if_else(invented, written, codes)
            notes.append(
                f"The code {codes.filter(invented)[0]} in {name} is too short, and a leading zero would make up an "
                "area. It is listed as it stands. Correct it in both files."
            )
        pairs = zip(unpadded(written, width, False).to_pylist(), codes.to_pylist(), strict=True)
        if padded := {short: code for short, code in pairs if short != code}:
            short, code = min(padded.items())
            notes.append(
                f"Leading zeros were added to {len(padded):,} of the codes in {name}, to make {width} digits: "
                f"{short} is read as {code}. If such a code is a slip, correct the file and draft again."
            )
        spellings = Spellings()
        spellings.learn(codes, pa.array(np.arange(len(codes))))
        columns.append(spellings.respell(codes).to_pylist())
        for which in broken.values():
            unusable |= which
    leaves = {leaf for leaf, skip in zip(zip(*columns, strict=True), unusable, strict=True) if not skip}
    return [tuple(shapes), *sorted(leaves)], notes
