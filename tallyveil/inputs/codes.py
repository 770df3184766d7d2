"""From text as people save it to declared values and area codes. Each distinct text is read once."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil.arrays import Bools, Ints
from tallyveil.inputs.files import fold
from tallyveil.spec.domain import Axis

BLANK, UNKNOWN = -1, -2
LARGEST_COUNT = 10**10
# Three digits after a mark may be thousands, so "1,000" and "1.000" are not taken for one.
NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,]([0-9]{1,2}|[0-9]{4,18}))?")
TOTAL_WORDS = r"(?i)^((grand |sub-?)?totals?|sum|all|totale?s?|totaal|insgesamt|gesamt|summe)$"


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts, and each row's position among them."""

    texts: pa.Array
    rows: NDArray[Any]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Column":
        if not pa.types.is_dictionary(column.type):
            column = column.combine_chunks().dictionary_encode()
        array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        texts, rows = array.dictionary.cast(pa.string()).fill_null(""), array.indices
        if rows.null_count:
            texts, rows = (
                pa.concat_arrays([texts, pa.array([""])]),
                rows.cast(pa.int32()).fill_null(len(texts)),
            )
        return cls(texts, rows.to_numpy())


def number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def read_values(axis: Axis, texts: pa.Array) -> NDArray[np.int32]:
    """Each text's position on the axis, or BLANK, or UNKNOWN."""
    named = {fold(text): i for names in (axis.labels, axis.values) for i, text in enumerate(names)}
    numbered: dict[Decimal | None, int] = {}
    for i, code in enumerate(axis.values):
        numbered[number(code)] = UNKNOWN if number(code) in numbered else i
    numbered.pop(None, None)

    def position(text: str) -> int:
        if not text:
            return BLANK if axis.unknown is None else axis.values.index(axis.unknown)
        value = number(text)
        if (found := named.get(text, numbered.get(value))) is not None:
            return found
        if axis.bands and value is not None and value >= axis.bands[0]:
            fits = axis.maximum is None or value < axis.maximum + 1
            return bisect_right(axis.bands, value) - 1 if fits else UNKNOWN
        return UNKNOWN

    return np.array([position(fold(text)) for text in texts.to_pylist()], np.int32)


def read_counts(texts: pa.Array) -> Ints:
    """Each text as a count, or UNKNOWN."""
    values = [number(text.strip()) for text in texts.to_pylist()]
    return np.array([UNKNOWN if v is None or v % 1 or not 0 <= v <= LARGEST_COUNT else int(v) for v in values])


def tidy(texts: pa.Array) -> pa.Array:
    """Without stray spaces, or the ".0" that a spreadsheet adds to a code."""
    return pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"^([0-9]+)[.,]0{1,2}$", r"\1")


def read_area_codes(
    texts: pa.Array, width: int | None, may_lose: int, digits_only: bool
) -> tuple[pa.Array, dict[str, Bools]]:
    """The codes at their declared width, and which of them break each rule.

    Only `may_lose` leading zeros are restored: a whole code that is shorter still belongs to a higher level.
    """

    def matches(pattern: str) -> Bools:
        found: Bools = pc.match_substring_regex(codes, pattern).to_numpy(zero_copy_only=False)
        return found

    codes = tidy(texts)
    malformed = np.zeros(len(codes), bool)
    if width:
        codes = pc.replace_substring_regex(codes, rf"^[0-9]{{3}}[0-9A-Z]{{2,4}}US(.{{{width}}})$", r"\1")
        codes = pc.if_else(matches(rf"^[0-9]{{{width - may_lose},{width}}}$"), pc.utf8_lpad(codes, width, "0"), codes)
        malformed = pc.utf8_length(codes).to_numpy() != width
    if digits_only:
        malformed |= ~matches(r"^[0-9]+$")
    faults = {
        "blank_area": matches("^$"),
        "scientific_code": matches(r"^[0-9]([.,][0-9]+[Ee]\+?|[Ee]\+)[0-9]+$"),
        "total_row": matches(TOTAL_WORDS),
    }
    return codes, faults | {"malformed_area": malformed & ~np.any(list(faults.values()), axis=0)}
