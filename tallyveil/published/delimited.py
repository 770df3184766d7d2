"""Tables as CSV files, wide or long, in which no text can run as a formula."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tallyveil.outputs.seeded import destination, with_warning, write_notice
from tallyveil.published.figures import Figures, all_notes, figures_of
from tallyveil.published.tables import Selection
from tallyveil.runtime.atomic import new_folder
from tallyveil.runtime.workers import ahead
from tallyveil.spec.dimensions import distinct

# No table can have this name, as a table's has no hyphen.
DICTIONARY = "column-labels.csv"
# A spreadsheet set for another delimiter starts a cell after it, even inside quotes.
FORMULA = r"""(^|[;\t\r\n])([\s"]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"""
LONG_COLUMNS = (
    "level",
    "geoid",
    "name",
    "column",
    "label",
    "value",
    "low",
    "high",
    "expected_error",
    "flag",
    "warning",
)


@contextmanager
def export_folder(selection: Selection, out: Path) -> Iterator[Path]:
    """The new folder `out`, which gets the notes, and the notice of a seeded release."""
    with destination(out, selection.private) as target, new_folder(target) as folder:
        yield folder
        (folder / "README.txt").write_text("\n".join(all_notes(selection)) + "\n", encoding="utf-8")
        if not selection.private:
            write_notice(folder)


def export_csv(selection: Selection, out: Path) -> None:
    """Write a file for each table, others for its intervals and flags, and one that labels the columns."""
    labels = [
        {"table": table.name, "title": table.title, "column": line.column, "label": line.label}
        for table in selection.tables
        for line in table.lines
    ]
    with export_folder(selection, out) as folder:
        for figures in figures_of(selection):
            _write_wide(figures, folder)
        write_csv(folder / DICTIONARY, [pa.Table.from_pylist(labels)], selection.private)


def _write_wide(figures: Figures, folder: Path) -> None:
    name, selection = figures.table.name, figures.selection
    files = {"values": f"{name}.csv"} | ({"intervals": f"{name}-intervals.csv"} if selection.has_intervals else {})
    files |= {"flags": f"flags-of-{name}.csv"} if figures.assessed or not figures.whole else {}
    rows = ({file: figures.wide_rows(block, content) for content, file in files.items()} for block in figures.blocks())
    for of_block in ahead(rows):
        for file, batch in of_block.items():
            write_csv(folder / file, [batch], selection.private)


def export_long(selection: Selection, out: Path) -> None:
    """Write a file for each table, with a row for each value."""
    with export_folder(selection, out) as folder:
        for figures in figures_of(selection):
            write_csv(folder / f"{figures.table.name}.csv", _long_rows(figures), selection.private)


def _long_rows(figures: Figures) -> Iterator[pa.Table]:
    table, layout = figures.table, figures.layout
    labels = [line.label for line in table.lines]
    for position in layout.positions[len(labels) :].tolist():
        labels.append(", ".join(each.labels[at] for each, at in zip(layout.dimensions, position, strict=True)))
    lines = {"column": pa.array(figures.columns), "label": pa.array(labels)}
    for dimension, positions in () if layout.listed else zip(layout.dimensions, layout.positions.T, strict=True):
        headings = distinct([dimension.name, f"{dimension.name}_label"], [*LONG_COLUMNS, *lines])
        for heading, texts in zip(headings, (dimension.codes, dimension.labels), strict=True):
            lines[heading] = pa.array(texts).take(positions)
    for block in figures.blocks(subtotals=True):
        area, line = np.indices(block.values.shape).reshape(2, -1)
        columns = {name: block.areas[name].take(area) for name in block.areas.column_names}
        columns |= {name: texts.take(line) for name, texts in lines.items()}
        numbers = {"value": block.values, "low": block.low, "high": block.high}
        columns |= {name: figures.numbers(values.ravel()) for name, values in numbers.items()}
        columns["expected_error"] = pa.array(block.error.ravel().round(2), from_pandas=True)
        yield pa.table(columns | {"flag": block.words})


def write_csv(path: Path, batches: Iterable[pa.Table], private: bool) -> None:
    """Add the batches to the file, which may be new. Unless they are `private`, every row says that it is not."""
    with path.open("ab") as file:
        for batch in ahead(map(_inert, batches if private else map(with_warning, batches))):
            if is_first := not file.tell():
                file.write(codecs.BOM_UTF8)  # without it, Excel misreads accents
            options = arrow_csv.WriteOptions(include_header=is_first, quoting_header="none")
            arrow_csv.write_csv(batch, file, options)


def _inert(rows: pa.Table) -> pa.Table:
    """The rows with a quote before any formula. Few have one, so first the different texts are searched together."""
    chunks = [chunk for column in rows.columns if pa.types.is_string(column.type) for chunk in column.chunks]
    if not pc.any(pc.match_substring_regex(pa.chunked_array(chunks, pa.string()).unique(), FORMULA)).as_py():
        return rows
    safe = [_quoted(column) if pa.types.is_string(column.type) else column for column in rows.columns]
    return pa.table(safe, rows.schema.names)


def _quoted(texts: pa.ChunkedArray) -> pa.Array:
    coded = texts.combine_chunks().dictionary_encode()
    return pc.replace_substring_regex(coded.dictionary, FORMULA, r"\1'\2").take(coded.indices)
