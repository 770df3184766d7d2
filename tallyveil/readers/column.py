"""Columns of text, and typed values as text with no digit invented or lost.

Dictionary encoding lets each distinct value be checked or converted once.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil.errors import UnreadableFile
from tallyveil.runtime.arrays import Bools


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column: row i holds `texts[rows[i]]`. A blank is "", and some texts may be unused."""

    texts: pa.Array
    rows: NDArray[np.int32]

    @staticmethod
    def of(values: pa.Array | pa.ChunkedArray) -> "Column":
        array = (values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values).dictionary_encode()
        texts, rows = array.dictionary.cast(pa.string()).fill_null(""), array.indices.cast(pa.int32())
        if rows.null_count:
            texts, rows = pa.concat_arrays([texts, pa.array([""])]), rows.fill_null(len(texts))
        return Column(texts, rows.to_numpy())


def map_distinct(values: pa.Array, convert: Callable[[list[Any]], Iterable[str]]) -> pa.StringArray:
    """Each row's text, where `convert` gives the texts of the distinct values. Nulls stay null."""
    encoded = values.dictionary_encode()
    return pa.array(convert(encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def matching(texts: pa.Array, pattern: str) -> Bools:
    found: Bools = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return found


def lines_of(text: str) -> pa.StringArray:
    """Each line, with its line end."""
    data = text.encode()
    offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1).astype(np.int32)
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def bytes_of(texts: pa.StringArray) -> pa.Buffer:
    """The texts end to end, without a copy."""
    _, offsets, data = texts.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]].tolist()
    return data[start:end]


def as_text(values: pa.Array, file: str, name: str) -> pa.Array:
    """A column as text or a dictionary of text. Each distinct number is formatted once."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_nested(kind):
        raise UnreadableFile(f"{file}: the column {name} holds lists or records. Give it one value a row.")
    if pa.types.is_integer(values.type) or values.type in (pa.float32(), pa.float64()):
        values = values.dictionary_encode()
    if not pa.types.is_dictionary(values.type):
        return _formatted(values, file, name)
    words = _formatted(values.dictionary, file, name)
    if words.null_count:
        return words.take(values.indices).dictionary_encode()
    return pa.DictionaryArray.from_arrays(values.indices.cast(pa.int32()), words, safe=False)


def float_text(values: pa.Array, exact_below: float) -> pa.Array:
    """Whole numbers as digits, others in their shortest form, and NaN as null.

    From `exact_below` up the type has rounded the last digits away. Such a number gets an exponent and
    fewer digits than `exact_below` has, so that it cannot pass for a code that is written in full.
    """
    numbers = values.to_numpy(zero_copy_only=False)
    exact = np.abs(numbers) < exact_below
    whole = exact & (numbers == np.trunc(numbers))
    digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
    text = pc.if_else(pa.array(whole), digits, values.cast(pa.string()))
    rounded = ~exact & np.isfinite(numbers)
    if rounded.any():
        places = len(str(int(exact_below))) - 2
        exponents = pa.array([f"{number:.{places}e}" for number in numbers[rounded].tolist()])
        text = pc.replace_with_mask(text, pa.array(rounded), exponents)
    return pc.if_else(pa.array(np.isnan(numbers)), None, text)


def _formatted(values: pa.Array, file: str, name: str) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        digits = np.finfo(f"float{kind.bit_width}").nmant + 1
        return float_text(values.cast(pa.float32()) if kind == pa.float16() else values, 2.0**digits)
    if pa.types.is_decimal(kind):
        return _decimal_text(values)
    try:
        text = values.cast(pa.string())
        text.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise UnreadableFile(
            f"{file}: the column {name} holds neither numbers nor UTF-8 text. Save it as text."
        ) from None
    if pa.types.is_timestamp(kind):
        return pc.replace_substring_regex(text, r" 00:00:00(?:\.0+)?$", "")
    return text


def _decimal_text(values: pa.Array) -> pa.Array:
    """One or two declared places may be part of an id, as in the tract 7770004.10. More are a database's padding."""
    text = map_distinct(values, lambda numbers: [f"{number:f}" for number in numbers])
    padding = r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$"
    return pc.replace_substring_regex(text, padding, r"\1\2") if values.type.scale > 2 else text
