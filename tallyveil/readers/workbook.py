"""Excel workbooks. A sheet is read whole, which its limit of about a million rows allows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from tallyveil.errors import UnreadableFile
from tallyveil.readers.batch import Batch, Request, numbered, resized
from tallyveil.readers.column import float_text
from tallyveil.readers.header import HEAD_ROWS, find_header, refuse_records_above, repeated_header
from tallyveil.runtime.arrays import Bools, Ints

# For each cell of a column, the row and the column of the cell that holds its value.
Origins: TypeAlias = tuple[Ints, Ints]

_LAST_ROW = 1_048_576
_EXACT_BELOW = 1e15  # Excel keeps 15 digits.
_ERROR = "\0"  # Stands for an error such as #N/A. XML cannot hold this character.
_ROWS_AT_ONCE = 10_000  # The library gives every cell as a Python object.


class Merge(NamedTuple):
    """A merged range. Rows and columns are counted from 0, and the last ones are included."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass
class Sheet:
    cells: CalamineSheet
    file: str
    head: Sequence[Sequence[str]]
    header: int
    merges: list[Merge]

    def __post_init__(self) -> None:
        self.names = self.head[self.header]

    def batches(self, request: Request) -> Iterator[Batch]:
        refuse_records_above(self.file, self.head, range(1, len(self.head) + 1), self.header)
        cells = pa.concat_batches(list(_as_text(self.cells, _ROWS_AT_ONCE)))
        if cells.num_rows >= _LAST_ROW:
            raise UnreadableFile(
                f"{self.file} fills all {_LAST_ROW:,} rows of a sheet, so Excel has probably cut it short. "
                "Export the table from its source as CSV or Parquet."
            )
        filled = self._filled(cells)
        merges = [m for m in self.merges if m.top < len(filled) and filled[m.top, m.left]]
        # A heading may reach down below the header's row, but its text is no record's.
        start = max([self.header, *(m.bottom for m in merges if m.top <= self.header)]) + 1
        merges = [merge for merge in merges if merge.top > self.header]
        self._refuse_notes(cells, filled, merges)
        rows = max([len(filled), *(merge.bottom + 1 for merge in merges)])
        sources = {name: _origins(merges, at, rows) for name, at in request.columns.items()}
        needed = {int(at): name for name, (_, columns) in sources.items() for at in np.unique(columns)}
        for at, name in needed.items():
            if (row := pc.index(cells.column(at), _ERROR, start=self.header + 1).as_py()) >= 0:
                raise UnreadableFile(
                    f"{self.file}, line {row + 1}: the column {name} holds an error such as #N/A. "
                    "Correct the formula, or type the value."
                )
        keep = self._rows_to_keep(filled, start, rows, sources, request.keep_blank_rows)
        for name in sources.keys() & set(request.counts):
            self._refuse_merged_counts(name, request.columns[name], sources[name], keep)
        table = pa.table({name: _gathered(cells, *source).filter(pa.array(keep)) for name, source in sources.items()})
        yield from resized([Batch(self.file, table, numbered(1, rows)[keep])], request.batch_rows)

    def _filled(self, cells: pa.RecordBatch) -> Bools:
        """Which cells hold a value, by row and column. Refuses a second header."""
        filled = np.zeros((cells.num_rows, cells.num_columns), dtype=bool)
        repeats = (np.arange(cells.num_rows) > self.header) & (cells.num_columns > 1)
        for at, (name, column) in enumerate(zip(self.names, cells.columns, strict=True)):
            text = pc.utf8_trim_whitespace(column)
            filled[:, at] = ~pc.is_in(text, pa.array(["", _ERROR])).to_numpy(zero_copy_only=False)
            repeats &= pc.equal(text, name.strip()).to_numpy(zero_copy_only=False)
        if repeats.any():
            raise repeated_header(self.file, int(np.argmax(repeats)) + 1)
        return filled

    def _rows_to_keep(
        self, filled: Bools, start: int, rows: int, sources: Mapping[str, Origins], keep_blank_rows: bool
    ) -> Bools:
        """Which rows are records. An empty row is one if some of its asked cells are merged with the row above.

        If all of them are, it is the lower part of that row.
        """
        places = np.arange(rows)
        has_value = np.pad(filled.any(axis=1), (0, rows - len(filled)))
        shared = sum((from_rows != places for from_rows, _ in sources.values()), np.zeros(rows, int))
        blank = (shared == 0) & (places >= start) & keep_blank_rows
        keep: Bools = (places > self.header) & (has_value | blank | ((shared > 0) & (shared < len(sources))))
        return keep

    def _refuse_merged_counts(self, name: str, at: int, source: Origins, keep: Bools) -> None:
        from_rows, from_columns = source
        if (copied := keep & ((from_rows != np.arange(len(keep))) | (from_columns != at))).any():
            raise UnreadableFile(
                f"{self.file}, line {int(np.argmax(copied)) + 1}: the column {name} is merged with another cell, "
                "so the row has no count of its own. Unmerge the cells, and give each row its count."
            )

    def _refuse_notes(self, cells: pa.RecordBatch, filled: Bools, merges: Sequence[Merge]) -> None:
        """Refuse a footnote: a lone, new text below the last record, after an empty row or merged across columns."""
        sizes = filled.sum(axis=1)
        for merge in merges:
            sizes[merge.top + 1 : merge.bottom + 1] += 1
        records = np.flatnonzero(sizes[self.header + 1 :] > 1) + self.header + 1
        if not len(records) or (sizes[self.header + 1 : records[-1]] == 1).any():
            return  # Here a single value can be a record.
        spanning = {merge.top for merge in merges if merge.right > merge.left}
        for row in np.flatnonzero(filled[records[-1] + 1 :].any(axis=1)) + records[-1] + 1:
            column = cells.column(int(np.argmax(filled[row])))
            text = column[row].as_py()
            is_new = any(map(str.isalpha, text)) and pc.index(column, text).as_py() == row
            if is_new and (sizes[row - 1] == 0 or row in spanning):
                raise UnreadableFile(
                    f"{self.file}, line {row + 1}: this looks like a note below the table. Delete it and any other "
                    "notes. If it is a record, move it up among the others.",
                    text,
                )


def open_sheets(path: Path, file: str, expected: Sequence[str]) -> list[Sheet]:
    """Every sheet that is not blank, hidden ones too."""
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        names = [f"{file}, sheet {at + 1}" for at in range(len(book.sheet_names))]
        sheets = [_open_sheet(book, at, name if len(names) > 1 else file, expected) for at, name in enumerate(names)]
    return [sheet for sheet in sheets if sheet]


def _open_sheet(book: CalamineWorkbook, index: int, name: str, expected: Sequence[str]) -> Sheet | None:
    try:
        cells = book.get_sheet_by_index(index, load_merged_cells=True)
    except CalamineError as error:
        if "Cell limit" not in str(error):
            raise
        raise UnreadableFile(
            f"{name} spans more cells than can be held. Delete stray cells far from the table, or save it as CSV."
        ) from None
    if cells.start is None:
        return None
    first = cells.start[1]  # Rows come from the sheet's top, and columns from the first that has a value.
    merges = sorted(
        Merge(top, bottom, left - first, right - first)
        for (top, left), (bottom, right) in cells.merged_cell_ranges
        if first <= left < first + cells.width
    )
    top_rows = next(_as_text(cells, HEAD_ROWS)).to_pylist()
    head = [[text.replace(_ERROR, "") for text in row.values()] for row in top_rows]
    for top, bottom, left, _ in merges:  # Downwards only: a title that spans the columns does not name them.
        for row in head[top + 1 : bottom + 1]:
            row[left] = head[top][left] or row[left]
    if found := find_header(head, expected):
        return Sheet(cells, name, head, found[0], merges)
    if cells.start[0] + cells.height > HEAD_ROWS:
        raise UnreadableFile(f"{name} starts with over {HEAD_ROWS} empty rows. Delete them.")
    return None


def _as_text(cells: CalamineSheet, rows: int) -> Iterator[pa.RecordBatch]:
    """A sheet's cells as text, so many `rows` at a time."""
    remaining = cells.iter_rows(preserve_errors=True)
    while part := list(islice(remaining, rows)):
        yield pa.record_batch({str(at): _column_text(column) for at, column in enumerate(zip(*part, strict=True))})


def _column_text(cells: Sequence[object]) -> pa.Array:
    numbers = pa.array([cell if type(cell) is float else None for cell in cells], pa.float64())
    texts = [cell if type(cell) is str else "" if type(cell) is float else _cell_text(cell) for cell in cells]
    return pc.coalesce(float_text(numbers, _EXACT_BELOW), pa.array(texts, pa.string()))


def _cell_text(cell: object) -> str:
    """The text of a truth value, a date, a time or an error."""
    return _ERROR if isinstance(cell, CellError) else str(cell).lower()


def _origins(merges: Sequence[Merge], column: int, rows: int) -> Origins:
    from_rows, from_columns = np.arange(rows), np.full(rows, column)
    for top, bottom, left, right in merges:
        if left <= column <= right:
            from_rows[top : bottom + 1], from_columns[top : bottom + 1] = top, left
    return from_rows, from_columns


def _gathered(cells: pa.RecordBatch, from_rows: Ints, from_columns: Ints) -> pa.Array:
    """The value at each pair of a row and a column. A merged range may reach below the last row that has any."""
    columns, which = np.unique(from_columns, return_inverse=True)
    places = pa.array(which * len(cells) + from_rows, mask=from_rows >= len(cells))
    return pa.concat_arrays([cells.column(at) for at in columns.tolist()]).take(places)
