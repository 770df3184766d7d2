"""Tables as a labelled workbook. Codes and labels are written as text, so none becomes a number or a formula.

XlsxWriter makes the workbook with its styles and headings. It takes a Python call for each cell, and a state has
millions, so the areas' rows are put together by Arrow and added as the workbook is copied to its file.
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from tallyveil.errors import ConfigError
from tallyveil.outputs.seeded import WARNING, destination
from tallyveil.published.figures import (
    APPROXIMATE,
    FLAGS,
    UNBOUNDED,
    UNRELIABLE,
    Block,
    Figures,
    all_notes,
    coded,
    figures_of,
    plain,
)
from tallyveil.published.tables import Selection
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import atomic_file, require_new

SHEET_ROWS, SHEET_NAME, CELL_LENGTH = 1_048_576, 31, 32_767
# A sheet has 16,384 columns, so a wider table goes on in the next.
SHEET_COLUMNS = 16_000
HEADER_ROWS = 3  # title, labels, column names
# A cell takes about 40 bytes of XML. So many of them stay under the 2 GiB that a part of a workbook's zip can hold.
MOST_CELLS = 50_000_000
# A table of up to so many values is read once for all its sheets. Each value takes 40 bytes of memory until the last.
MOST_KEPT = 4_000_000
TEXT, WHOLE, DECIMAL = "@", "0", "0.00"
MARKS = {0: "", UNRELIABLE: '" u"', APPROXIMATE: '" e"', UNRELIABLE + APPROXIMATE: '" ue"'}
LEGEND = "After a number, u means unreliable and e approximate. The cell still holds the number alone."
SMALLER = "Choose fewer with --table or --level, or use --format csv."
# A workbook has _xHHHH_ for a character that XML cannot hold, and for the _ of a text that looks like such a code.
CODED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4}_)")


def export_xlsx(selection: Selection, out: Path) -> None:
    """The new file `out`: a sheet of notes, then a sheet a table, each followed by one of any intervals."""
    require_new(out)
    areas = {depth: len(selection.areas(table)) for depth, table in {t.depth: t for t in selection.tables}.items()}
    _require_room(selection, areas)
    book = xlsxwriter.Workbook(headings := io.BytesIO(), {"in_memory": True})
    sheets = [sheet for figures in figures_of(selection) for sheet in _sheets_of(figures, areas[figures.table.depth])]
    about, notes = book.add_worksheet("About"), [*all_notes(selection), LEGEND]
    about.set_column(0, 0, 32)
    for row, note in enumerate(notes):
        about.write_string(row, 0, note)
    names = _sheet_names([sheet.name for sheet in sheets])
    for row, (name, sheet) in enumerate(zip(names, sheets, strict=True), len(notes) + 1):
        about.write_string(row, 0, name)
        about.write_string(row, 1, sheet.figures.table.title)
        sheet.begin(book, name)
    styles = _styles(book)
    book.close()
    parts = {f"xl/worksheets/sheet{number}.xml": sheet for number, sheet in enumerate(sheets, 2)}
    with (
        destination(out, selection.private) as target,
        atomic_file(target) as partial,
        ZipFile(headings) as begun,
        ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=2) as whole,
    ):
        for name in begun.namelist():
            with whole.open(name, "w") as part:
                xml = begun.read(name)
                part.writelines(parts[name].filled(xml, styles) if name in parts else [xml])


def _require_room(selection: Selection, areas: dict[int, int]) -> None:
    """`areas` has the number of a table's rows, by its depth."""
    if (most := max(areas.values())) > SHEET_ROWS - HEADER_ROWS:
        raise ConfigError(f"{most:,} areas do not fit in a sheet. Choose some with --level, or use --format csv.")
    copies = 3 if selection.has_intervals else 1
    cells = sum(areas[table.depth] * (len(table.lines) + 3) * copies for table in selection.tables)
    if cells > MOST_CELLS:
        raise ConfigError(f"The workbook would have {cells:,} cells, and the limit is {MOST_CELLS:,}. {SMALLER}")


@dataclass(frozen=True, eq=False)
class _Sheet:
    """A `span` of the columns of a table's values, or of its `intervals`, with a row for each of so many `areas`."""

    figures: Figures
    intervals: bool
    span: slice
    areas: int
    blocks: Iterator[Block]

    @property
    def name(self) -> str:
        number = f" {1 + self.span.start // SHEET_COLUMNS}" * bool(self.span.start)
        return self.figures.table.name + " intervals" * self.intervals + number

    def begin(self, book: xlsxwriter.Workbook, name: str) -> None:
        """Add the sheet to the book, with only its headings."""
        table, selection = self.figures.table, self.figures.selection
        sheet, bold = book.add_worksheet(name), book.add_format({"num_format": TEXT, "bold": True})
        wrapped = book.add_format({"num_format": TEXT, "text_wrap": True, "valign": "bottom"})
        keys = ["level", "geoid", *["name"] * bool(selection.names)]
        ends = ("_low", "_high") if self.intervals else ("",)
        lines = [(line.column + end, line.label + end.replace("_", ": ")) for line in table.lines for end in ends]
        lines = lines[self.span]
        sheet.set_column(0, len(keys) - 1, 18)
        sheet.set_column(len(keys), len(keys) + len(lines) - 1, max(16, len(lines[-1][0]) + 3))
        sheet.freeze_panes(HEADER_ROWS, len(keys))
        sheet.write_string(0, 0, table.title if selection.private else f"{WARNING} {table.title}", bold)
        for column, (_, label) in enumerate(lines, len(keys)):
            sheet.write_string(1, column, label, wrapped)
        for column, heading in enumerate([*keys, *(heading for heading, _ in lines)]):
            sheet.write_string(2, column, heading, bold)

    def filled(self, begun: bytes, styles: dict[str, int]) -> Iterator[bytes]:
        """The sheet's XML with the areas' rows after the headings, and with its stated size to match."""
        headings, end, rest = begun.partition(b"</sheetData>")
        yield re.sub(rb'(<dimension ref="A1:[A-Z]+)\d+', rb"\g<1>%d" % (HEADER_ROWS + self.areas), headings, count=1)
        first = HEADER_ROWS + 1
        for block in self.blocks:
            yield _rows(*self._cells(block, styles), first)
            first += len(block.areas)
        yield end + rest

    def _cells(self, block: Block, styles: dict[str, int]) -> tuple[list[str | None], Ints]:
        """The XML after the address of each different cell, and for each area and column a place among those."""
        if self.intervals:
            numbers = np.stack([block.low, block.high], axis=-1).reshape(len(block.low), 2 * block.low.shape[1])
            flags = np.zeros(numbers.shape, int)
        else:
            numbers = np.where(block.flags & UNBOUNDED, block.bounds, block.values)
            flags = block.flags & (UNRELIABLE | APPROXIMATE | UNBOUNDED)
        values, at = coded(numbers[:, self.span])
        kinds, places = coded(at * len(FLAGS) + flags[:, self.span])
        digits = WHOLE if self.figures.whole else DECIMAL
        cells = [_number(values[kind // len(FLAGS)], kind % len(FLAGS), digits, styles) for kind in kinds]
        keys = [key for area in zip(*block.areas.to_pydict().values(), strict=True) for key in area]
        key_places = len(cells) + np.arange(len(keys)).reshape(block.areas.shape)
        return [*cells, *(_text(key, styles) for key in keys)], np.hstack([key_places, places])


def _sheets_of(figures: Figures, areas: int) -> list[_Sheet]:
    lines = len(figures.table.lines)
    contents = [
        (ends, slice(first, first + SHEET_COLUMNS))
        for ends in (False, True)[: 1 + figures.selection.has_intervals]
        for first in range(0, lines * (1 + ends), SHEET_COLUMNS)
    ]
    reads = [figures.blocks() for _ in contents]
    if areas * lines <= MOST_KEPT:  # a generator lets go of the blocks at its end, and `tee` alone would not
        reads = [(block for block in copy) for copy in tee(reads[0], len(contents))]
    return [_Sheet(figures, *content, areas, blocks) for content, blocks in zip(contents, reads, strict=True)]


def _styles(book: xlsxwriter.Workbook) -> dict[str, int]:
    """The index of each number format's style. XlsxWriter has no public way to keep one that none of its cells use."""
    formats = [TEXT, *(digits + mark for digits in (WHOLE, DECIMAL) for mark in MARKS.values())]
    return {each: book.add_format({"num_format": each})._get_xf_index() for each in formats}


def _number(value: float, flag: int, digits: str, styles: dict[str, int]) -> str | None:
    if flag & UNBOUNDED:
        return _text(f"{FLAGS[flag]} {plain(value)}", styles)
    return None if np.isnan(value) else f'" s="{styles[digits + MARKS[flag]]}"><v>{value:.16G}</v></c>'


def _text(text: str | None, styles: dict[str, int]) -> str | None:
    if text is None:
        return None
    safe = escape(CODED.sub(lambda found: f"_x{ord(found[0]):04X}_", text[:CELL_LENGTH]))
    spaces = ' xml:space="preserve"' * (safe != safe.strip())
    return f'" s="{styles[TEXT]}" t="inlineStr"><is><t{spaces}>{safe}</t></is></c>'


def _rows(cells: list[str | None], places: Ints, first: int) -> bytes:
    """The XML of the rows from number `first` on. A cell that is None is left out."""
    (height, width), (row, column) = places.shape, np.indices(places.shape).reshape(2, -1)
    numbers = pa.array(range(first, first + height), pa.int64()).cast(pa.string())
    starts = pa.array([f'<c r="{xl_col_to_name(at)}' for at in range(width)])
    parts = starts.take(column), numbers.take(row), pa.array(cells, pa.string()).take(places.ravel())
    whole = pc.binary_join_element_wise(*parts, "").fill_null("")
    rows = pc.binary_join(pa.ListArray.from_arrays(width * np.arange(height + 1), whole), "")
    return "".join(f'<row r="{at}">{xml}</row>' for at, xml in enumerate(rows.to_pylist(), first)).encode()


def _sheet_names(names: Sequence[str]) -> list[str]:
    """Each table's own name where Excel allows it, else a numbered one, which starts as no table's name can."""
    return [
        name
        if len(name) <= SHEET_NAME and name.lower() not in ("about", "history")
        else f"{number} {name}"[:SHEET_NAME]
        for number, name in enumerate(names, 1)
    ]
