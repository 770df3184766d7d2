"""Excel workbooks. A sheet is read whole, which its limit of about a million rows allows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.files.batch import Batch, Request, numbered, resized
from tallyveil.inputs.files.header import HEAD_ROWS, find_header, refuse_records_above, repeated_header
from tallyveil.inputs.files.packing import Stored
from tallyveil.inputs.files.text import float_text

MAX_CELLS = 50_000_000
MAX_UNPACKED = 4 << 30
_LAST_ROW = 1_048_576
_EXACT_BELOW = 1e15  # Excel keeps 15 digits.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d+)"[^>/]*>')


class Sheet:
    def __init__(self, book: Any, index: int, file: str, head: list[list[str]], header: int) -> None:
        self.file = file
        self.names: Sequence[str] = head[header]
        self.head: Sequence[Sequence[str]] = head
        self._book = book
        self._index = index
        self._header = header

    def batches(self, request: Request) -> Iterator[Batch]:
        refuse_records_above(self.file, self.head, range(1, len(self.head) + 1), self._header)
        cells, errors = _load(self._book, self._index, "string").to_arrow_with_errors()
        if cells.num_rows >= _LAST_ROW:
            raise UnreadableFile(
                f"{self.file} fills all {_LAST_ROW:,} rows of a sheet, so Excel has probably cut it short. "
                "Export the table from its source as CSV or Parquet."
            )
        keep = self._rows_to_keep(cells, request.keep_blank_rows)
        asked = {at: name for name, at in request.columns.items()}
        for error in errors.errors if errors else ():
            row, column = error.offset_position
            if row > self._header and column in asked:
                raise UnreadableFile(
                    f"{self.file}, line {row + 1}: the column {asked[column]} holds an error such as #N/A. "
                    "Correct the formula, or type the value.",
                    error.detail,
                )
        text = self._with_exact_numbers(cells, request.columns)
        table = pa.table({name: column.filter(pa.array(keep)) for name, column in text.items()})
        yield from resized([Batch(self.file, table, numbered(1, len(keep))[keep])], request.batch_rows)

    def _rows_to_keep(self, cells: pa.RecordBatch, keep_blank_rows: bool) -> Any:
        filled = np.zeros(cells.num_rows, dtype=bool)
        repeats = np.full(cells.num_rows, cells.num_columns > 1)
        for name, column in zip(self.names, cells.columns, strict=True):
            text = pc.utf8_trim_whitespace(column.fill_null(""))
            filled |= pc.not_equal(text, "").to_numpy(zero_copy_only=False)
            repeats &= pc.equal(text, name.strip()).to_numpy(zero_copy_only=False)
        below = np.arange(cells.num_rows) > self._header
        if (repeats & below).any():
            raise repeated_header(self.file, int(np.argmax(repeats & below)) + 1)
        return below & (filled | keep_blank_rows)

    def _with_exact_numbers(self, cells: pa.RecordBatch, columns: Mapping[str, int]) -> dict[str, pa.Array]:
        """fastexcel's own text rounds to nine places and spells out digits that Excel has lost.

        Read as floats, text such as 01001 becomes a number too. Read as booleans, only numbers and booleans
        have a value, which tells them from text.
        """
        floats = _load(self._book, self._index, "float").to_arrow()
        booleans = _load(self._book, self._index, "boolean").to_arrow()
        exact = {}
        for name, at in columns.items():
            text = pc.replace_substring_regex(cells.column(at), r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
            is_boolean = pc.is_in(text, pa.array(["true", "false"]))
            is_number = pc.and_not(booleans.column(at).is_valid(), is_boolean)
            exact[name] = pc.if_else(is_number, float_text(floats.column(at), _EXACT_BELOW), text)
        return exact


def open_sheets(path: Path, file: str, parts: Mapping[str, Stored], expected: Sequence[str]) -> list[Sheet]:
    """Every sheet that is not blank, hidden ones too. `parts` is the content of the workbook's zip."""
    _check_extent(file, parts)
    book = fastexcel.read_excel(path if path.suffix.lower() == ".xlsx" else path.read_bytes())
    sheets = []
    for index in range(len(book.sheet_names)):
        name = f"{file}, sheet {index + 1}" if len(book.sheet_names) > 1 else file
        sheet = _load(book, index, "string", HEAD_ROWS)
        cells = sheet.to_arrow()
        columns = [column.fill_null("").to_pylist() for column in cells.columns]
        head = [list(row) for row in zip(*columns, strict=True)]
        if found := find_header(head, expected):
            sheets.append(Sheet(book, index, name, head, found[0]))
        elif sheet.total_height > HEAD_ROWS:
            raise UnreadableFile(f"{name} starts with over {HEAD_ROWS} empty rows. Delete them.")
    return sheets


def _load(book: Any, index: int, kind: str, rows: int | None = None) -> Any:
    # With skip_rows=0 the empty rows at the top are kept, so that positions are Excel's row numbers.
    return book.load_sheet(index, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)


def _check_extent(file: str, parts: Mapping[str, Stored]) -> None:
    """The library holds a sheet as a full rectangle, so one stray far-off cell could take all memory."""
    size = 0
    for part in parts.values():
        rows = columns = 0
        tail = b""
        with part.open() as stream:
            while block := stream.read(1 << 22):
                size += len(block)
                if found := _FILLED_CELL.findall(tail + block):
                    rows = max(rows, int(found[-1][1]))
                    columns = max(columns, *map(_column_number, {letters for letters, _ in found}))
                tail = block[-200:]
                if rows * columns > MAX_CELLS or size > MAX_UNPACKED:
                    raise UnreadableFile(
                        f"{file} has a sheet that spans more than {MAX_CELLS:,} cells, or unpacks to more "
                        f"than {MAX_UNPACKED >> 30} GiB. Delete stray cells far from the table, or save it "
                        "as CSV."
                    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
