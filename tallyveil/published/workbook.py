"""Tables as a labelled workbook. Codes and labels are written as text, so none becomes a number or a formula."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from tallyveil.errors import ConfigError
from tallyveil.outputs.seeded import WARNING, destination
from tallyveil.published.figures import APPROXIMATE, FLAGS, UNBOUNDED, UNRELIABLE, Figures, all_notes, figures_of, plain
from tallyveil.published.tables import Selection
from tallyveil.runtime.atomic import atomic_file, require_new

SHEET_ROWS, SHEET_NAME = 1_048_576, 31
# A sheet has 16,384 columns, so a wider table goes on in the next.
SHEET_COLUMNS = 16_000
HEADER_ROWS = 3  # title, labels, column names
# A cell takes about this much XML. So many of them stay under the 2 GiB that a part of a workbook's zip can hold.
CELL_BYTES, MOST_CELLS = 40, 50_000_000
MARKS = {0: "", UNRELIABLE: " u", APPROXIMATE: " e", UNRELIABLE + APPROXIMATE: " ue"}
LEGEND = "After a number, u means unreliable and e approximate. The cell still holds the number alone."
SMALLER = "Choose fewer with --table or --level, or use --format csv."


def export_xlsx(selection: Selection, out: Path) -> None:
    """The new file `out`: a sheet of notes, then a sheet a table, each followed by one of any intervals."""
    require_new(out)
    _require_room(selection)
    contents = [
        (figures, ends, slice(first, first + SHEET_COLUMNS))
        for figures in figures_of(selection)
        for ends in (False, True)[: 1 + selection.has_intervals]
        for first in range(0, len(figures.table.lines) * (1 + ends), SHEET_COLUMNS)
    ]
    names = _sheet_names(
        [
            figures.table.name + " intervals" * ends + f" {1 + span.start // SHEET_COLUMNS}" * bool(span.start)
            for figures, ends, span in contents
        ]
    )
    notes = [*all_notes(selection), LEGEND]
    with (
        destination(out, selection.private) as target,
        atomic_file(target) as partial,
        tempfile.TemporaryDirectory() as scratch,
    ):
        book = xlsxwriter.Workbook(partial, {"constant_memory": True, "tmpdir": scratch})
        about = book.add_worksheet("About")
        about.set_column(0, 0, 32)
        for row, note in enumerate(notes):
            about.write_string(row, 0, note)
        for row, (name, (figures, ends, span)) in enumerate(zip(names, contents, strict=True), len(notes) + 1):
            about.write_string(row, 0, name)
            about.write_string(row, 1, figures.table.title)
            _write_sheet(book, name, figures, ends, span)
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


def _require_room(selection: Selection) -> None:
    areas = {depth: len(selection.areas(table)) for depth, table in {t.depth: t for t in selection.tables}.items()}
    if (most := max(areas.values())) > SHEET_ROWS - HEADER_ROWS:
        raise ConfigError(f"{most:,} areas do not fit in a sheet. Choose some with --level, or use --format csv.")
    copies = 3 if selection.has_intervals else 1
    cells = sum(areas[table.depth] * (len(table.lines) + 3) * copies for table in selection.tables)
    if cells > MOST_CELLS:
        raise ConfigError(f"The workbook would have {cells:,} cells, and the limit is {MOST_CELLS:,}. {SMALLER}")
    # Each sheet's rows are written once as they come, and again when the workbook is put together.
    if (needed := 2 * CELL_BYTES * cells) > shutil.disk_usage(folder := tempfile.gettempdir()).free:
        raise ConfigError(f"Writing the workbook takes about {needed / 1e6:,.0f} MB, which {folder} lacks. {SMALLER}")


def _sheet_names(names: Sequence[str]) -> list[str]:
    """Each table's own name where Excel allows it, else a numbered one, which starts as no table's name can."""
    return [
        name
        if len(name) <= SHEET_NAME and name.lower() not in ("about", "history")
        else f"{number} {name}"[:SHEET_NAME]
        for number, name in enumerate(names, 1)
    ]


def _write_sheet(book: xlsxwriter.Workbook, name: str, figures: Figures, intervals: bool, span: slice) -> None:
    table, selection = figures.table, figures.selection
    sheet, text = book.add_worksheet(name), book.add_format({"num_format": "@"})
    bold = book.add_format({"num_format": "@", "bold": True})
    wrapped = book.add_format({"num_format": "@", "text_wrap": True, "valign": "bottom"})
    digits = "0" if figures.whole else "0.00"
    marked = {
        flag: book.add_format({"num_format": f'{digits}"{mark}"' if mark else digits}) for flag, mark in MARKS.items()
    }
    keys, ends = ["level", "geoid", *["name"] * bool(selection.names)], ("_low", "_high") if intervals else ("",)
    lines = [(line.column + end, line.label + end.replace("_", ": ")) for line in table.lines for end in ends][span]
    sheet.set_column(0, len(keys) - 1, 18)
    sheet.set_column(len(keys), len(keys) + len(lines) - 1, max(16, len(lines[-1][0]) + 3))
    sheet.freeze_panes(HEADER_ROWS, len(keys))
    sheet.write_string(0, 0, table.title if selection.private else f"{WARNING} {table.title}", bold)
    for column, (_, label) in enumerate(lines, len(keys)):
        sheet.write_string(1, column, label, wrapped)
    for column, heading in enumerate([*keys, *(heading for heading, _ in lines)]):
        sheet.write_string(2, column, heading, bold)
    row = HEADER_ROWS
    for block in figures.blocks():
        if intervals:
            numbers = np.stack([block.low, block.high], axis=-1).reshape(len(block.low), 2 * len(table.lines))[:, span]
            flags = np.zeros(numbers.shape, int)
        else:
            numbers = np.where(block.flags & UNBOUNDED, block.bounds, block.values)[:, span]
            flags = block.flags[:, span] & (UNRELIABLE | APPROXIMATE | UNBOUNDED)
        areas = zip(*block.areas.to_pydict().values(), strict=True)
        for area, values, marks in zip(areas, numbers.tolist(), flags.tolist(), strict=True):
            for column, key in enumerate(area):
                if key is not None:
                    sheet.write_string(row, column, key, text)
            for column, (value, flag) in enumerate(zip(values, marks, strict=True), len(keys)):
                if flag & UNBOUNDED:
                    sheet.write_string(row, column, f"{FLAGS[flag]} {plain(value)}", text)
                elif not math.isnan(value):
                    sheet.write_number(row, column, value, marked[flag])
            row += 1
