"""Columns of text. Dictionary encoding lets each distinct value be checked or converted once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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
