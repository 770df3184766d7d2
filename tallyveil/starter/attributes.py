"""A column as an attribute: its values, or bands for a number."""

import math
import re

import pyarrow as pa

from tallyveil.inputs.codes import TOTAL_WORDS, folded, number, tidy
from tallyveil.inputs.profile import MOST_CATEGORIES, MOST_NUMERIC_CODES, ColumnProfile
from tallyveil.inputs.words import ID_WORDS, is_age, is_household, words
from tallyveil.spec.ranges import closed, number_range
from tallyveil.spec.schema import AttributeSection

AGE_BANDS, SINGLE_YEARS, OLDEST = [0, 15, 25, 45, 65], list(range(91)), 120


def draft_attribute(column: ColumnProfile, rows: int, asked: bool, ages: list[int]) -> AttributeSection | str:
    """The column as an attribute, or why it is not one. `ages` are the bands that an age gets."""
    texts = [t for t in tidy(pa.array(column.values, pa.string())).to_pylist() if not re.match(TOTAL_WORDS, t)]
    unique = column.distinct > max(MOST_CATEGORIES, rows / 2) or column.distinct == rows > 10
    unique |= column.distinct > MOST_CATEGORIES and (
        is_household(column.name) or set() < words(column.name) <= ID_WORDS
    )
    if not texts:
        return "it is blank"
    if not asked and not is_age(column.name) and (unique or words(column.name) & {"id", "name", "surname"}):
        return "it looks like an identifier"
    if banded := _banded(column, texts, ages):
        return banded
    if column.distinct > len(column.values) or (column.distinct > MOST_CATEGORIES and not asked):
        return f"it has over {MOST_CATEGORIES} values; group them, or ask for it with --attributes"
    spellings = {_order(text): text for text in reversed(texts)}
    values = [spellings[key] for key in sorted(spellings)]
    unknown = spellings.get(_order("unknown"), "unknown") if column.has_blanks else None
    return AttributeSection(column=column.name, values=values, unknown=unknown)


def size_of(section: AttributeSection) -> int:
    """Its number of values."""
    return len(section.values or section.bands or ()) + (section.unknown not in (None, *(section.values or ())))


def _banded(column: ColumnProfile, texts: list[str], ages: list[int]) -> AttributeSection | None:
    """Bands for a column of numbers, which may also have ranges such as `100+` and one word for "not stated"."""
    numbers, age = column.numbers, is_age(column.name)
    others = [text for text in texts if number(folded(text), 1000) is None]
    spans = {text: span for text in others if (span := _span(text))}
    unread = [text for text in others if text not in spans]
    is_measure = len(numbers) > MOST_NUMERIC_CODES and not column.has_leading_zeros
    if len(unread) > 1 or not (is_measure or (age and max(numbers, default=0) > MOST_NUMERIC_CODES)):
        return None
    # A text with a digit may be an amount that was not understood, so it is left for the checks to refuse.
    unstated = [text for text in unread if not re.search(r"\d", text)]
    ends = [*numbers, *(end for span in spans.values() for end in span if math.isfinite(end))]
    first, *starts = ages if age else _round_bands(min(ends), max(ends))
    bands = [first, *(start for start in starts if not any(low < start <= high for low, high in spans.values()))]
    if age:  # one impossible age is a code for "not stated"
        unstated += [f"{value:g}" for value in numbers if not 0 <= value <= OLDEST]
    unknown = unstated[0] if unstated else "unknown" if column.has_blanks else None
    return AttributeSection(column=column.name, bands=bands, maximum=OLDEST if age else None, unknown=unknown)


def _span(text: str) -> tuple[float, float] | None:
    if (span := number_range(folded(text))) is None:
        return None
    low, high = closed(span)
    return float(low), float(high)


def _order(text: str) -> tuple[float, str]:
    """A sort key: numbers and ranges by size, then words. Two spellings of one value get the same key."""
    if (value := number(folded(text))) is not None:
        return float(value), ""
    span, leading = _span(text), re.match(r"[0-9]+", text)
    return span[0] if span else float(leading[0]) if leading else math.inf, folded(text)


def _round_bands(low: float, high: float) -> list[int]:
    """At most ten bands of a round size."""
    step = next(m * 10**e for e in range(20) for m in (1, 2, 5) if (high - low) / (m * 10**e) < 9)
    return list(range(math.floor(low / step) * step, math.floor(high) + 1, step))
