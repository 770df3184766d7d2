"""Delimited text: find the delimiter and the header from the first lines, then parse the records with Arrow.

Arrow gives no line numbers and silently merges the rows after an open quote. So it only gets text in which each line is
known to be one record. Any other goes through the `csv` module first, which is slower, and is strict about quotes.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tallyveil.errors import UnreadableFile
from tallyveil.readers import decoding
from tallyveil.readers.batch import Batch, Request, numbered, resized
from tallyveil.readers.column import bytes_of, lines_of, matching
from tallyveil.readers.header import HEAD_ROWS, Likeness, find_header, is_blank, refuse_records_above, repeated_header
from tallyveil.readers.packing import Stored
from tallyveil.runtime.arrays import Ints

DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([,;\t|])"?[,;\t| ]*\n', re.IGNORECASE)
_QUOTE_FIX = 'Close the quote, and write a quote inside a quoted value twice ("").'
_OPEN_QUOTE = f"a quoted value does not end where it should, or the file is cut short. {_QUOTE_FIX}"
_SWALLOWED_ROWS = f"a quote runs over lines that look like rows of their own. {_QUOTE_FIX}"
_RAGGED = (
    "the row has {} values where {} are expected. Put quotes around a value that holds the delimiter, delete any "
    "notes below the table, and check that the file is not cut short."
)
_SPACE = r"[\s\v\x1c-\x1f\x85\p{Z}]"  # What str.strip() removes, in the syntax of Arrow's regular expressions.


@dataclass
class DelimitedTable:
    """A text file under one delimiter. `lines` has the line on which each row of `head` starts."""

    stored: Stored
    encoding: str | None
    delimiter: str
    head: Sequence[Sequence[str]]
    lines: list[int]
    header: int
    likeness: Likeness

    def __post_init__(self) -> None:
        self.file, self.names = self.stored.name, self.head[self.header]

    def merit(self) -> tuple[float, ...]:
        """Ranks the delimiters. Under a wrong one every line is one cell, so it wins only if no other makes sense."""
        found, no_numbers, spans, several = self.likeness
        below = [row for row in self.head[self.header :] if not is_blank(row)]
        even = sum(len(row) == len(self.names) for row in below) / len(below)
        splits = several and (even > 0.5 or self.header == 0)
        return found, no_numbers, splits, even, spans, -self.header, len(self.names)

    def batches(self, request: Request) -> Iterator[Batch]:
        refuse_records_above(self.file, self.head, self.lines, self.header)
        with closing(decoding.pieces(self.stored, decoding.PIECE, self.encoding, self.lines[self.header])) as pieces:
            yield from resized(self._below_header(pieces, request), request.batch_rows)

    def _below_header(self, pieces: Iterable[decoding.Decoded], request: Request) -> Iterator[Batch]:
        header, width = "", _width(self.names, self.head[self.header + 1 :])
        for records, lines, guessed in self._records(pieces, width):
            if not header:
                header, records, lines = records[0].as_py(), records[1:], lines[1:]
            for again in (header, "\ufeff" + header) if width > 1 else ():
                if (at := pc.index(records, again).as_py()) >= 0:
                    raise repeated_header(self.file, lines[at])
            blank = matching(records, f'^(?:(?:"{_SPACE}*"|{_SPACE}*)[{self.delimiter}\n])+$')
            if request.keep_blank_rows and blank.any():
                blank &= pc.count_substring(records, self.delimiter).to_numpy() != width - 1
            if blank.any():
                records, lines = records.filter(~blank), lines[~blank]
            if len(lines):
                yield Batch(self.file, self._parse(records, lines, width, request), lines, guessed)

    def _records(
        self, pieces: Iterable[decoding.Decoded], width: int
    ) -> Iterator[tuple[pa.StringArray, Ints, str | None]]:
        """The records of each piece, their lines, and any guessed code page. An unfinished one joins the next piece."""
        value = f'(?:"(?:[^"]|"")*"| *(?:[^" \n{self.delimiter}][^\n{self.delimiter}]*)?)'
        line, rest, guessed = self.lines[self.header], "", None
        for piece, page in pieces:
            records, guessed = lines_of(rest + piece), guessed or page
            lines = numbered(line, len(records) + 1)
            if rest or ('"' in piece and not matching(records, f"^{value}(?:[{self.delimiter}]{value})*\n$").all()):
                texts = records.to_pylist()
                records, lines = self._requoted(texts, line, width)
                rest = "".join(texts[lines[-1] - line :])
            if len(records):
                yield records, lines[:-1], guessed
            line = lines[-1]
        if rest:
            raise self._fault(line, rest, _OPEN_QUOTE)

    def _requoted(self, texts: list[str], line: int, width: int) -> tuple[pa.StringArray, Ints]:
        """The whole records among these lines as Arrow expects them, and the lines on which each and the rest start."""
        reader = csv.reader(texts, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        records, starts = list[str](), [0]
        writer = csv.writer(SimpleNamespace(write=records.append), delimiter=self.delimiter, lineterminator="\n")
        try:
            for row in reader:
                spanned = texts[starts[-1] : reader.line_num]
                if len(spanned) > 1 and width > 1 and all(text.count(self.delimiter) == width - 1 for text in spanned):
                    raise self._fault(line + starts[-1], "".join(spanned), _SWALLOWED_ROWS)
                writer.writerow(row)
                starts.append(reader.line_num)
        except csv.Error:
            if reader.line_num < len(texts):
                raise self._fault(line + starts[-1], texts[starts[-1]], _OPEN_QUOTE) from None
        return pa.array(records, pa.string()), np.add(starts, line)

    def _parse(self, records: pa.StringArray, lines: Ints, width: int, request: Request) -> pa.Table:
        """The asked columns. Every record must have `width` values, and none beyond the header's names."""
        ragged: dict[int, int] = {}  # The number of values, by record.

        def note(row: arrow_csv.InvalidRow) -> str:
            ragged[row.number - 2] = row.actual_columns
            return "skip"

        columns = [str(at) for at in range(width)]
        spare = columns[len(self.names) :]
        wanted = sorted({*map(str, request.columns.values()), *spare}) or ["0"]
        data = b"\n" + bytes_of(records)  # Arrow would drop a byte order mark at the very start.
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=columns, skip_rows=1, block_size=len(data), use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                include_missing_columns=True,
                check_utf8=False,
            ),
        )
        overfull = [at for column in spare for at in np.flatnonzero(~matching(table[column], f"^{_SPACE}*$"))[:1]]
        if ragged or overfull:
            at = min([*ragged, *overfull])
            values, expected = (ragged[at], width) if at in ragged else (width, len(self.names))
            raise self._fault(lines[at], records[at].as_py(), _RAGGED.format(values, expected))
        return pa.table({name: table[str(at)] for name, at in request.columns.items()})

    def _fault(self, line: int, record: str, problem: str) -> UnreadableFile:
        return UnreadableFile(f"{self.file}, line {line}: {problem}", record[:1000])


def open_delimited(stored: Stored, expected: Sequence[str], encoding: str | None) -> list[DelimitedTable]:
    """The table in a text file, or none if the file is blank."""
    # The default limit on one value is lower than ours on a line.
    csv.field_size_limit(max(csv.field_size_limit(), decoding.MAX_LINE))
    head: list[str] = []
    with closing(decoding.pieces(stored, 1 << 16, encoding)) as pieces:
        for piece, _ in pieces:
            head += lines_of(piece).to_pylist()
            if len(head) >= HEAD_ROWS or sum(map(len, head)) > decoding.PIECE:
                break
    delimiters, tables = DELIMITERS, []
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        delimiters, head[0] = hint[1], "\n"
    for delimiter in delimiters:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        rows, lines = [], [1]
        for row in islice(reader, HEAD_ROWS):
            rows.append(row)
            lines.append(reader.line_num + 1)
        if not (found := find_header(rows, expected)):
            return []
        tables.append(DelimitedTable(stored, encoding, delimiter, rows, lines, *found))
    return [max(tables, key=DelimitedTable.merit)]


def _width(names: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    """How many values each row must have.

    Some programs end the header, or else every row, with a spare delimiter. A spare one on only some rows
    may mean that values have shifted, so the first rows must all agree on it.
    """
    widths = {len(row) for row in below[:-1] or below if not is_blank(row)}
    if len(widths) == 1 and is_blank(names[(width := widths.pop()) :]):
        return width
    return len(names)
