"""A column as an attribute: its values, or bands for a number."""

import math
import re
from collections import Counter

import pyarrow as pa

from tallyveil.inputs.codes import TOTAL_WORDS, folded, number, tidy
from tallyveil.inputs.profile import MOST_CATEGORIES, MOST_NUMERIC_CODES, ColumnProfile
from tallyveil.inputs.words import ID_WORDS, is_age, is_household, words
from tallyveil.spec.births import ISO_FORMATS
from tallyveil.spec.ranges import closed, label_range, stands_for
from tallyveil.spec.schema import AttributeSection
from tallyveil.starter.births import NO_DAY, birth_formats

AGE_BANDS, SINGLE_YEARS, OLDEST = [0, 15, 25, 45, 65], list(range(91)), 120
# More odd values than these in a column of numbers are not codes for no answer, but a sign that it was misread.
MOST_UNKNOWN = 5


def draft_attribute(column: ColumnProfile, rows: int, asked: bool, ages: list[int]) -> AttributeSection | str:
    """The column as an attribute, or why it is not one. `ages` are the bands that an age gets: none for a household."""
    texts = [t for t in tidy(pa.array(column.values, pa.string())).to_pylist() if not re.match(TOTAL_WORDS, t)]
    unique = column.distinct > max(MOST_CATEGORIES, rows / 2) or column.distinct == rows > 10
    unique |= column.distinct > MOST_CATEGORIES and (
        is_household(column.name) or set() < words(column.name) <= ID_WORDS
    )
    if not texts:
        return "it is blank"
    formats, unread = birth_formats(column, texts, MOST_UNKNOWN)
    if formats and ages:
        form = None if formats[0] in ISO_FORMATS else " or ".join(formats)
        unknown = _unknown(column, unread)
        return AttributeSection(
            column=column.name, age_on=NO_DAY, date_format=form, bands=ages, maximum=OLDEST, unknown=unknown
        )
    if not asked and not is_age(column.name) and (unique or words(column.name) & {"id", "name", "surname"}):
        return "it looks like an identifier"
    if banded := _banded(column, texts, ages):
        return banded
    if column.distinct > len(column.values) or (column.distinct > MOST_CATEGORIES and not asked):
        return f"it has over {MOST_CATEGORIES} values; group them, or ask for it with --attributes"
    spellings = {_order(text): text for text in [*column.labels, *reversed(texts)]}
    values = [spellings[key] for key in sorted(spellings)]
    unknown = [spellings.get(_order("unknown"), "unknown")] if column.has_blanks else None
    section = AttributeSection(column=column.name, values=values, unknown=unknown)
    return section.model_copy(update=_labelled(column, values, unknown or [])) if column.labels else section


def size_of(section: AttributeSection) -> int:
    """Its number of values."""
    added = section.unknown is not None and section.unknown[0] not in (section.values or ())
    return len(section.values or section.bands or ()) + added


def holds_ages(section: AttributeSection) -> bool:
    return section.age_on is not None or is_age(str(section.column))


def _labelled(column: ColumnProfile, values: list[str], unknown: list[str]) -> dict[str, object]:
    """The file's labels. One that would name two values gets its code after it, and then needs its `numbers`."""
    given = {_order(code): label for code, label in column.labels.items()}
    labels, numbers = [given.get(_order(value), value) for value in values], dict[str, str]()
    names = Counter(name for pair in zip(values, labels, strict=True) for name in {*map(folded, pair)})
    names.update(folded(code) for code in unknown if code not in values)
    for at, (value, label) in enumerate(zip(values, labels, strict=True)):
        if label != value and names[folded(label)] > 1:
            labels[at] = f"{label} (code {value})"
            numbers |= {value: label} if label_range(label) else {}
    return {"labels": labels, "numbers": numbers or None}


def _unknown(column: ColumnProfile, codes: list[str]) -> list[str] | None:
    """The codes for no answer. Several are published as one value, which is then named by a word."""
    if len(codes) == 1:
        return codes
    others = sorted((code for code in codes if folded(code) != "unknown"), key=_order)
    return ["unknown", *others] if codes or column.has_blanks else None


def _banded(column: ColumnProfile, texts: list[str], ages: list[int]) -> AttributeSection | None:
    """Bands for a column of numbers, which may also have ranges such as `100+` and a few codes for "not stated".

    A code that the file labels as anything but that number is never banded.
    """
    age = bool(ages) and is_age(column.name)
    read = {text: number(folded(text), 1000) for text in [*texts, *column.labels]}
    coded = [code for code, label in column.labels.items() if (n := read[code]) is None or not stands_for(label, n)]
    numbers = {text: float(n) for text in texts if (n := read[text]) is not None and text not in coded}
    others = [text for text in texts if text not in numbers and text not in coded]
    spans = {text: span for text in others if (span := _span(text))}
    spans |= {code: span for code in column.labels.keys() & numbers.keys() if (span := _span(column.labels[code]))}
    unread = [text for text in others if text not in spans]
    is_measure = len(numbers) > MOST_NUMERIC_CODES and not column.has_leading_zeros
    if len(unread) > MOST_UNKNOWN or max(len(unread), len(coded)) >= len(numbers):
        return None
    if not (is_measure or (age and max(numbers.values()) > MOST_NUMERIC_CODES)):
        return None
    # A text with a digit may be an amount that was not understood, so it is left for the checks to refuse.
    unstated = [*coded, *(text for text in unread if not re.search(r"\d", text))]
    ends = [*numbers.values(), *(end for span in spans.values() for end in span if math.isfinite(end))]
    first, *starts, beyond = [*ages, OLDEST + 1] if age else _round_bands(min(ends), max(ends))
    bands = [first, *(start for start in starts if not any(low < start <= high for low, high in spans.values()))]
    impossible = [text for text, value in numbers.items() if age and not 0 <= value <= OLDEST]
    unstated += impossible if len(impossible) <= MOST_UNKNOWN else []
    return AttributeSection(column=column.name, bands=bands, maximum=beyond - 1, unknown=_unknown(column, unstated))


def _span(text: str) -> tuple[float, float] | None:
    if (span := label_range(folded(text))) is None:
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
    """At most ten bands of a round size, and where the next would start."""
    step = next(m * 10**e for e in range(20) for m in (1, 2, 5) if (high - low) / (m * 10**e) < 9)
    return list(range(math.floor(low / step) * step, math.floor(high) + step + 1, step))
