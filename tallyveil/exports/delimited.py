"""Tables as CSV files, in which no text can run as a formula."""

import codecs
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tallyveil.atomic import new_folder
from tallyveil.exports.published import WARNING, Published

# No table can have this name, as a table's has no hyphen.
DICTIONARY = "column-labels.csv"
# A spreadsheet set for another delimiter starts a cell after it, even inside quotes.
FORMULA = r"""(^|[;\t\r\n])([\s"]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"""


def export_csv(published: Published, out: Path) -> None:
    """The new folder `out`, with a file a table, another for any intervals, and one that labels the columns."""
    labels = [
        {"table": table.name, "title": table.title, "column": line.column, "label": line.label}
        for table in published.tables
        for line in table.lines
    ]
    with new_folder(out) as folder:
        for table in published.tables:
            write_csv(folder / f"{table.name}.csv", published.rows(table))
            if published.has_intervals:
                write_csv(folder / f"{table.name}-intervals.csv", published.rows(table, intervals=True))
        write_csv(folder / DICTIONARY, [pa.RecordBatch.from_pylist(labels)])
        (folder / "README.txt").write_text("\n".join(published.notes) + "\n", encoding="utf-8")
        if not published.private:
            (folder / "NOT-PRIVATE.txt").write_text(WARNING + "\n", encoding="utf-8")


def write_csv(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # without it, Excel misreads accents
        for number, batch in enumerate(batches):
            safe = [
                pc.replace_substring_regex(column, FORMULA, r"\1'\2") if pa.types.is_string(column.type) else column
                for column in batch.columns
            ]
            options = arrow_csv.WriteOptions(include_header=number == 0, quoting_header="none")
            arrow_csv.write_csv(pa.table(safe, batch.schema.names), file, options)
