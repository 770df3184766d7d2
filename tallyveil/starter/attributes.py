"""A column as an attribute: its values, an amount for a number, or an age for dates or years of birth."""

import math
import re
from datetime import date
from decimal import Decimal
from typing import Literal

import numpy as np
import pyarrow as pa

from tallyveil.inputs.codes import (
    AMBIGUOUS,
    RESERVED_CODE,
    TOTAL_WORDS,
    folded,
    labelled_ranges,
    number,
    plain_numbers,
    tidy,
)
from tallyveil.inputs.profile import MOST_CATEGORIES, MOST_NUMERIC_CODES, ColumnProfile
from tallyveil.inputs.words import ID_WORDS, is_age, is_amount, is_birth, is_household, words
from tallyveil.spec.amounts import LARGEST, NARROWEST, Amount
from tallyveil.spec.births import DEFAULT_FORMATS, days_of
from tallyveil.spec.code_books import distinct_labels
from tallyveil.spec.ranges import closed, label_range
from tallyveil.spec.schema import AttributeSection

AGE_BANDS, SINGLE_YEARS = [0, 15, 25, 45, 65], list(range(91))
# More odd values than these in a column of numbers are not codes for no answer, but a sign that it was misread.
MOST_UNKNOWN = 5
# A code is published, so one that the file does not label is drafted only if at least so many rows hold it.
FEWEST_ROWS = 5
# Ages that go no higher may be the numbers of age groups, and are listed.
MOST_AGE_GROUPS = 30
# What a draft has for the reference date. No file says it, so the draft is refused until it is filled in.
NO_DAY = "YYYY-MM-DD"
ORDERS = ("YYYY MM DD", "DD MM YYYY", "MM DD YYYY")
FORMATS = [
    *dict.fromkeys([*DEFAULT_FORMATS, *(order.replace(" ", mark) for order in ORDERS for mark in [*"-/. ", ""])])
]
OLDEST = 120
# The years in which the people of a census can be born, whether it is historical or not.
YEARS = range(1500, date.today().year + 1)
FIRST_TRIED = 20


def draft_attribute(column: ColumnProfile, rows: int, asked: bool, ages: list[int]) -> AttributeSection | str:
    """The column as an attribute, or why it is not one. `ages` are the bands that an age gets: none for a household."""
    texts = [t for t in tidy(pa.array(column.values, pa.string())).to_pylist() if not re.match(TOTAL_WORDS, t)]
    unique = column.distinct > max(MOST_CATEGORIES, rows / 2) or column.distinct == rows > 10
    unique |= column.distinct > MOST_CATEGORIES and (
        is_household(column.name) or set() < words(column.name) <= ID_WORDS
    )
    unique &= not (is_amount(column.name) or any(value % 1 or value < 0 for value in column.numbers))
    if not texts:
        return "it is blank"
    formats, unread = birth_formats(column, texts, MOST_UNKNOWN)
    if formats and ages:
        return _from_births(column, texts, formats, unread, ages)
    is_dated = is_birth(column.name) and any(re.fullmatch(r"[0-9]{5,8}|[0-9]+\W\w+\W[0-9]+", text) for text in texts)
    if is_dated and ages and not asked and column.distinct > MOST_CATEGORIES:
        return "if it has dates of birth, they need all their digits: save them as 1968-04-10"
    if not asked and not is_age(column.name) and (unique or words(column.name) & {"id", "name", "surname"}):
        return "it looks like an identifier"
    if banded := _banded(column, texts, ages):
        return banded
    if column.distinct > len(column.values) or (column.distinct > MOST_CATEGORIES and not asked):
        return f"it has over {MOST_CATEGORIES} values; group them, or ask for it with --attributes"
    spellings = {_order(text): text for text in [*column.labels, *reversed(texts)]}
    values = [spellings[key] for key in sorted(spellings)]
    unknown = [spellings.get(_order("unknown"), "unknown")] if column.has_blanks else None
    given = {_order(code): label for code, label in column.labels.items()}
    named = [*values, *(code for code in unknown or () if code not in values)]
    labels = distinct_labels(named, [given.get(_order(value), value) for value in named])[: len(values)]
    return AttributeSection(column=column.name, values=values, labels=labels if given else None, unknown=unknown)


def size_of(section: AttributeSection) -> int:
    """The number of values that an attribute has."""
    added = section.unknown is not None and section.unknown[0] not in (section.values or ())
    return (
        len(Amount(*section.amount).starts("", ()) if section.amount else section.values or section.bands or ()) + added
    )


def holds_ages(section: AttributeSection) -> bool:
    return section.age_on is not None or is_age(str(section.column))


def _from_births(
    column: ColumnProfile, texts: list[str], formats: list[str], unread: list[str], ages: list[int]
) -> AttributeSection:
    """A date that cannot be read is somebody's, so it is never drafted as a code, and is left to be refused."""
    common, held = _common(column), labelled_ranges(column.labels)
    codes = [code for code in column.labels if code not in held]
    codes += [text for text in unread if text in common and re.fullmatch(rf"\D+|-?[0-9]|{RESERVED_CODE}", text)]
    if texts[0] in common and is_first_apart(texts, formats[0]):
        codes.append(texts[0])
    form = None if formats[0] in DEFAULT_FORMATS else " or ".join(formats)
    return AttributeSection(
        column=column.name, age_on=NO_DAY, date_format=form, bands=ages, maximum=OLDEST, unknown=_unknown(column, codes)
    )


def _common(column: ColumnProfile) -> set[str]:
    """The texts that at least FEWEST_ROWS rows hold."""
    common = [text for text, rows in zip(column.values, column.counts, strict=True) if rows >= FEWEST_ROWS]
    return set(tidy(pa.array(common, pa.string())).to_pylist())


def _unknown(column: ColumnProfile, codes: list[str]) -> list[str] | None:
    """The codes for no answer. Several are published as one value, which is then named by a word."""
    if len({*codes}) == 1:
        return codes[:1]
    others = sorted((code for code in {*codes} if folded(code) != "unknown"), key=_order)
    return ["unknown", *others] if codes or column.has_blanks else None


def _banded(column: ColumnProfile, texts: list[str], ages: list[int]) -> AttributeSection | None:
    """An amount for a column of numbers, or bands if it has ages or ranges such as `100+`. A few may be "not stated".

    A code that the file labels as anything but that number is never banded.
    """
    age = bool(ages) and is_age(column.name)
    read = {text: number(folded(text), 1000) for text in [*texts, *column.labels]}
    decimal = None if age else _decimal_mark(texts)
    if decimal:
        plain = plain_numbers(pa.array(texts, pa.string()), decimal).tolist()
        read |= {text: Decimal(n) for text, n in zip(texts, plain, strict=True) if not math.isnan(n)}
    held, common = labelled_ranges(column.labels, texts), _common(column)
    coded = [code for code in column.labels if code not in held]
    numbers = {text: n for text in texts if (n := read[text]) is not None and text not in coded}
    others = [text for text in texts if text not in numbers and text not in coded]
    spans = {text: span for text in others if (span := _span(text))}
    spans |= {code: (float(closed(span)[0]), float(closed(span)[1])) for code, span in held.items() if code in numbers}
    unread = [text for text in others if text not in spans]
    is_measure = len(numbers) > MOST_NUMERIC_CODES and not column.has_leading_zeros
    if len(unread) > MOST_UNKNOWN or max(len(unread), len(coded)) >= len(numbers):
        return None
    unstated = [text for text in _odd_numbers(numbers, age) if text in common and text not in held]
    amounts = [float(n) for text, n in numbers.items() if text not in unstated and (not age or n <= OLDEST)]
    if not (max(amounts, default=0) > MOST_AGE_GROUPS if age else is_measure):
        return None
    # A text with a digit may be an amount that was not understood, so it is left for the checks to refuse.
    worded = [text for text in unread if text in common and not re.search(r"\d", text)]
    ends = [*amounts, *(end for span in spans.values() for end in span if math.isfinite(end))]
    first, *starts, beyond = [*ages, OLDEST + 1] if age else _round_bands(min(ends), max(ends))
    bands = [first, *(start for start in starts if not any(low < start <= high for low, high in spans.values()))]
    unknown = _unknown(column, [*coded, *worded, *(str(numbers[text]) for text in unstated)])
    if not (age or spans) and beyond - first >= NARROWEST and max(-first, beyond) <= LARGEST:
        room = 5 if column.distinct > len(column.values) else 1  # the rarest values were not seen
        low = -_round_bands(0, -room * min(ends))[-1] if min(ends) < 0 else first * (room == 1)
        beyond = beyond if room == 1 or max(ends) <= 0 else _round_bands(0, room * max(ends))[-1]
        return AttributeSection(column=column.name, amount=(low, beyond), decimal=decimal, unknown=unknown)
    return AttributeSection(column=column.name, bands=bands, maximum=beyond - 1, unknown=unknown)


def _decimal_mark(texts: list[str]) -> Literal[".", ","] | None:
    """A guess, if a text such as 1,234 needs one: the mark under which more is read, or else the other mark."""
    if not (unclear := next(filter(AMBIGUOUS.fullmatch, texts), None)):
        return None
    marks: list[Literal[".", ","]] = [".", ","] if "," in unclear else [",", "."]
    return min(marks, key=lambda mark: np.isnan(plain_numbers(pa.array(texts, pa.string()), mark)).sum())


def _odd_numbers(numbers: dict[str, Decimal], age: bool) -> list[str]:
    """The numbers that look like codes for no answer: a few below zero, impossible ages, and a 99 above a gap."""
    reserved = [text for text in numbers if re.fullmatch(RESERVED_CODE, text)]
    impossible = [text for text, value in numbers.items() if value < 0 or (age and value > OLDEST)]
    odd = {*reserved, *impossible}
    top = max((value for text, value in numbers.items() if text not in odd), default=0)
    for value in sorted(numbers[text] for text in reserved):
        top = max(top, value) if value <= top + 2 else top
    beyond = [text for text in reserved if numbers[text] > top]
    return beyond + impossible if age or len(impossible) <= MOST_UNKNOWN else beyond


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


def birth_formats(column: ColumnProfile, texts: list[str], most_unread: int) -> tuple[list[str], list[str]]:
    """The formats that read the most of a column of births, and the texts that they leave. Neither, for any other.

    Several formats mean that the dates do not show whether the day or the month comes first.
    """
    if not is_birth(column.name):
        return [], []
    likely = [form for form in FORMATS if any(_is_birth(text, form) for text in texts[:FIRST_TRIED])]
    unread = {form: [text for text in texts if not _is_birth(text, form)] for form in likely}
    fewest = min(unread.values(), key=len, default=texts)
    if len(fewest) > min(most_unread, len(texts) / 2):
        return [], []
    formats = [form for form in likely if len(unread[form]) == len(fewest)]
    if formats == ["YYYY"] and not _are_years(sorted(int(text[:4]) for text in texts if text not in fewest)):
        return [], []
    return formats, fewest


def is_first_apart(texts: list[str], form: str) -> bool:
    """Whether the first date lies over a year before all the others, as a placeholder does."""
    first, *others = (days_of(folded(text), form) for text in texts)
    return first is not None and all(days[0].year > first[0].year + 1 for days in others if days)


def _are_years(years: list[int]) -> bool:
    """Whether nine in ten of these rising numbers lie close together within a lifetime, as codes of places do not."""
    living = years[len(years) // 10 :]
    return living[-1] - living[0] <= min(OLDEST, 5 * len(living))


def _is_birth(text: str, form: str) -> bool:
    days = days_of(folded(text), form)
    return days is not None and days[0].year in YEARS
