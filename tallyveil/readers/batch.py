"""What every format is read into."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Far below the 2 GiB that one Arrow text column can hold.
_BATCH_BYTES = 256 << 20


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file.

    `table` has the asked columns that are present, under the asked names. Each is text or a dictionary of
    text, and null or "" is a blank. `lines` has each row's line or row number, from 1.

    `encoding` names the code page in which the text was read, where it was not Unicode and none was given.
    `missing` has, for each asked column that holds any, the texts in this batch that the file declares missing.
    `header` has all the file's column names.
    `labels` has, for each that has any, the labels that the file gives to its other codes.
    `label_encoding` is to those labels what `encoding` is to the values.
    Where a format `loses_missing`, a blank may have been a code for a refusal.
    """

    file: str
    table: pa.Table
    lines: NDArray[np.int64]
    encoding: str | None = None
    missing: Mapping[str, frozenset[str]] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    label_encoding: str | None = None
    loses_missing: bool = False

    @property
    def unnamed_encoding(self) -> str:
        """What to tell a user whose result depends on the guessed `encoding`."""
        return f"{self.file} is not Unicode. Save it as UTF-8, or name its code page as `input.encoding`."

    def text(self, name: str, blanks: Collection[str] = ()) -> pa.StringArray:
        """A column as one array of plain text, with "" for nulls and for the texts in `blanks`."""
        text = self.table[name].cast(pa.string()).fill_null("").combine_chunks()
        return pc.if_else(pc.is_in(text, pa.array(list(blanks))), "", text) if blanks else text


@dataclass(frozen=True)
class Request:
    """What to read from a table. `columns` maps each asked name to its position in the header."""

    columns: Mapping[str, int]
    batch_rows: int
    keep_blank_rows: bool
    keep_missing: bool
    counts: Sequence[str]


class OpenTable(Protocol):
    """One table in a file: the whole file, a sheet, or a member of a zip."""

    file: str
    names: Sequence[str]
    head: Sequence[Sequence[str]]  # The first rows as text, in the formats whose header has to be guessed.

    def batches(self, request: Request) -> Iterator[Batch]: ...


def numbered(first: int, count: int) -> NDArray[np.int64]:
    return np.arange(first, first + count, dtype=np.int64)


def resized(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """The same rows of one file, in batches of at most `rows`, none of them empty."""
    held: list[Batch] = []
    held_rows = held_bytes = 0
    for batch in batches:
        start = 0
        while start < len(batch.lines):
            lines = batch.lines[start : start + rows - held_rows]
            held.append(replace(batch, table=batch.table.slice(start, len(lines)), lines=lines))
            start += len(lines)
            held_rows += len(lines)
            held_bytes += held[-1].table.nbytes
            if held_rows == rows or held_bytes > _BATCH_BYTES:
                full, held, held_rows, held_bytes = _joined(held), [], 0, 0
                yield full
    if held:
        yield _joined(held)


def _joined(batches: list[Batch]) -> Batch:
    table = pa.concat_tables([batch.table for batch in batches]).combine_chunks()
    lines, encoding = np.concatenate([batch.lines for batch in batches]), max(b.encoding or "" for b in batches)
    return replace(batches[-1], table=table, lines=lines, encoding=encoding or None)
