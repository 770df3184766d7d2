"""Guess which columns are geography, attributes or a count. The draft shows every guess."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import TOTAL_WORDS, folded, number
from tallyveil.inputs.files import fold
from tallyveil.inputs.profile import ColumnProfile, Profile
from tallyveil.spec.domain import RESERVED, unknown_name
from tallyveil.spec.schema import AttributeSection, LevelSection
from tallyveil.spec.tables import MAX_LINES

MOST_CATEGORIES, MOST_NUMERIC_CODES = 60, 20
AREA_WORDS = re.compile(
    r"(sub)?(region|regione|province|provincia|state|county|district|distrito|department|departement|canton|"
    r"municipality|municipio|commune|comuna|comune|kommune|gemeinde|gemeente|kreis|bezirk|parish|ward|city|town|"
    r"village|locality|neighbou?rhood|barrio|tract|block|zone|area|geo|geoid|postcode|zip|nuts\d|lau\d?|adm(in)?\d)"
)
ORIGIN_WORDS = {"birth", "origin", "previous", "work", "type"}
AGE_WORDS = {"age", "alter", "edad", "eta", "idade", "leeftijd", "alder"}
COUNT_WORDS = {"count", "n", "freq", "frequency", "persons", "people", "population"}
AGE_BANDS, OLDEST = [0, 15, 25, 45, 65], 120


@dataclass(frozen=True)
class Guess:
    """`code` is the one column whose prefixes give the levels, if any. `left_out` says why a column is unused."""

    levels: list[LevelSection]
    code: str | None
    attributes: dict[str, AttributeSection]
    count: str | None
    left_out: dict[str, str]


def guess(profile: Profile, geography: Sequence[str], prefixes: Sequence[int], attributes: Sequence[str]) -> Guess:
    """Columns named in `geography` or `attributes` are taken as given."""
    columns = profile.columns
    geography, attributes = _named(profile, "--geography", geography), _named(profile, "--attributes", attributes)
    counts = [c.name for c in columns.values() if fold(c.name) in COUNT_WORDS and len(c.numbers) == len(c.values) > 0]
    count = next((name for name in counts if name not in (*geography, *attributes)), None)
    geography = geography or _geography(profile, [name for name in columns if name not in (count, *attributes)])
    taken = {"nation", *RESERVED}
    levels = _prefix_levels(profile, geography, prefixes) if prefixes else _levels(profile, geography, taken)
    chosen, left_out, cells = {}, {}, 1
    rest = [name for name in attributes or columns if name not in (count, *geography)]
    for name in sorted(rest, key=lambda name: 0 if _words(name) & AGE_WORDS else columns[name].distinct):
        section = _attribute(columns[name], profile.rows, asked=bool(attributes))
        if isinstance(section, str):
            left_out[name] = section
            continue
        size = len(section.values or section.bands or ()) + (section.unknown is not None)
        if not attributes and profile.rows > 50 and profile.determines(geography[-1], name) and not count:
            left_out[name] = "it describes the area and not the person"
        elif not attributes and cells * size >= MAX_LINES:
            left_out[name] = f"it would make {cells * size:,} cells an area, and most would be only noise"
        else:
            chosen[name], cells = section, cells * size
    left_out |= {name: "it was not asked for" for name in columns if name not in (count, *geography, *rest)}
    named = {_identifier(name, taken): chosen[name] for name in rest if name in chosen}
    return Guess(levels, geography[0] if prefixes else None, named, count, left_out)


def _named(profile: Profile, option: str, names: Sequence[str]) -> list[str]:
    known = {fold(name): name for name in profile.columns}
    for name in names:
        if fold(name) not in known:
            raise unknown_name(option, name, profile.columns)
    return list(dict.fromkeys(known[fold(name)] for name in names))


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(
        re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", spaced).encode("ascii", "ignore").decode().lower())
    )


def _identifier(column: str, taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", fold(column)).strip("_")[:50]
    name = name if re.match(r"[^\W\d]", name) else f"column_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _geography(profile: Profile, names: list[str]) -> list[str]:
    """The columns with the names of areas, and any that nest with them; else the longest run of nested columns."""
    columns = profile.columns
    names = [n for n in names if columns[n].distinct and not _words(n) & (AGE_WORDS | ORIGIN_WORDS)]
    hinted = [name for name in names if any(map(AREA_WORDS.fullmatch, _words(name)))]
    # Values that few rows share would seem to nest in anything.
    others = [name for name in names if name not in hinted and 1 < columns[name].distinct <= profile.rows / 5]
    chains: list[list[str]] = []
    for name in sorted(hinted + others, key=lambda name: columns[name].distinct):
        coarser = [chain for chain in chains if columns[chain[-1]].distinct < columns[name].distinct]
        chains.append([*max((c for c in coarser if profile.determines(name, c[-1])), key=len, default=[]), name])
    best = max(chains, key=lambda chain: (len(set(chain) & set(hinted)), len(chain)), default=[])
    if not hinted and len(best) < 2:
        raise ConfigError(
            "No column looks like geography. Name the columns, largest area first, such as --geography region,district."
        )
    # A second name for a level adds nothing. A column whose codes repeat from parent to parent is a level.
    apart = [name for name in hinted if name not in best and not profile.determines(best[-1], name)]
    apart = [name for name in apart if len(columns[name].numbers) == len(columns[name].values)]
    return [name for name in names if name in best + apart] if apart else best


def _levels(profile: Profile, geography: list[str], taken: set[str]) -> list[LevelSection]:
    levels: list[LevelSection] = []
    for above, column in zip([None, *geography], geography, strict=False):
        nested = above is not None and (levels[-1].within_parent or not profile.determines(column, above))
        name, width = _identifier(column, taken), profile.columns[column].width
        levels.append(LevelSection(name=name, column=column, width=width, within_parent=nested))
    return levels


def _prefix_levels(profile: Profile, geography: list[str], prefixes: Sequence[int]) -> list[LevelSection]:
    whole = max(map(len, profile.columns[geography[0]].values), default=0)
    if len(geography) > 1 or not 0 < min(prefixes) <= max(prefixes) <= whole <= 60:
        raise ConfigError("--prefixes needs one --geography column, and lengths no longer than its codes.")
    return [LevelSection(name=f"level{n}", prefix=length) for n, length in enumerate(sorted({*prefixes, whole}), 1)]


def _attribute(column: ColumnProfile, rows: int, asked: bool) -> AttributeSection | str:
    """The column as an attribute, or why it is not one."""
    texts = [text for text in column.values if not re.match(TOTAL_WORDS, text)]
    words = [text for text in texts if number(folded(text), 1000) is None]
    is_age = bool(_words(column.name) & AGE_WORDS)
    unique = column.distinct > max(MOST_CATEGORIES, rows / 2) or column.distinct == rows > 10
    if not texts:
        return "it is blank"
    if not asked and not is_age and (unique or _words(column.name) & {"id", "name", "surname"}):
        return "it looks like an identifier"
    is_measure = len(column.numbers) > MOST_NUMERIC_CODES and not column.width
    if column.numbers and len(words) <= 1 and (is_measure or (is_age and max(column.numbers) > MOST_NUMERIC_CODES)):
        numbers = column.numbers
        if is_age:  # one impossible age is a code for "not stated"
            words += [f"{age:g}" for age in numbers if not 0 <= age <= OLDEST]
        unknown = words[0] if words else "unknown" if column.has_blanks else None
        bands, maximum = (AGE_BANDS, OLDEST) if is_age else (_round_bands(min(numbers), max(numbers)), None)
        return AttributeSection(column=column.name, bands=bands, maximum=maximum, unknown=unknown)
    if column.distinct > len(column.values) or (column.distinct > MOST_CATEGORIES and not asked):
        return f"it has over {MOST_CATEGORIES} values; group them, or ask for it with --attributes"
    spellings = {_order(text): text for text in reversed(texts)}
    values = [spellings[key] for key in sorted(spellings)]
    unknown = spellings.get(_order("unknown"), "unknown") if column.has_blanks else None
    return AttributeSection(column=column.name, values=values, unknown=unknown)


def _order(text: str) -> tuple[float, str]:
    """Numbers by size, then words. Two spellings of one value get one place."""
    value, leading = number(folded(text)), re.match(r"[0-9]+", text)
    return (float(value), "") if value is not None else (float(leading[0]) if leading else math.inf, folded(text))


def _round_bands(low: float, high: float) -> list[int]:
    """At most ten bands of a round size."""
    step = next(m * 10**e for e in range(20) for m in (1, 2, 5) if (high - low) / (m * 10**e) < 9)
    return list(range(math.floor(low / step) * step, math.floor(high) + 1, step))
