"""Telling a file's format from its first bytes, since names are often wrong, and opening its tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.errors import UnreadableFile
from tallyveil.readers import packing
from tallyveil.readers.batch import Batch, OpenTable, Request, numbered
from tallyveil.readers.column import as_text
from tallyveil.readers.delimited import open_delimited
from tallyveil.readers.fixed import FixedTable, Layout
from tallyveil.readers.packing import Stored

_MARKS = {
    "gzip": rb"\x1f\x8b",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1[\x00-\x1f]",
    "sav": rb"\$FL[23]@",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01[\x00-\x1f]",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_NOT_READ = {
    "an Excel 97 workbook, or one locked with a password": rb"\xd0\xcf\x11\xe0",
    "packed by a method other than gzip or zip": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
    "a tar archive": rb"(?s).{257}ustar[\x00 ]",
    "a PDF document": rb"%PDF-",
    "a web page or XML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)",
}
# In a zip, other files are documentation unless they can be read and have the columns.
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".gz", ".zip", ".xls", ".xlsx", ".parquet"}
_TABLE_SUFFIXES |= {".sav", ".zsav", ".dta", ".sas7bdat", ".xpt"}
_MAX_LAYERS = 2


class ArrowTable:
    def __init__(self, source: Path | pa.Table, file: str) -> None:
        self._source = source
        self._schema = pq.read_schema(source) if isinstance(source, Path) else source.schema
        self.file = file
        self.names: Sequence[str] = self._schema.names
        self.head: Sequence[Sequence[str]] = ()

    def batches(self, request: Request) -> Iterator[Batch]:
        row = 1
        for part in self._parts(sorted(set(request.columns.values())), request.batch_rows):
            if part.num_rows:
                text = {name: as_text(part[self.names[at]], self.file, name) for name, at in request.columns.items()}
                yield Batch(self.file, pa.table(text), numbered(row, part.num_rows))
                row += part.num_rows
        if isinstance(self._source, Path) and row - 1 != pq.read_metadata(self._source).num_rows:
            raise UnreadableFile(f"{self.file} is damaged: it has fewer rows than it declares. Copy it again.")

    def _parts(self, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        if not isinstance(self._source, Path):
            yield from self._source.select(columns or [0]).to_batches(rows)
            return
        flat = [self.names[at] for at in columns if not pa.types.is_nested(self._schema.field(at).type)]
        with pq.ParquetFile(
            self._source, read_dictionary=flat, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        ) as parquet:
            yield from parquet.iter_batches(rows, columns=[self.names[at] for at in columns])


@dataclass(frozen=True)
class Opener:
    """Opens files, and text by any `layout`. Unpacked copies go under `scratch`, and last until `cleanup` closes."""

    expected: Sequence[str]
    scratch: Path
    cleanup: ExitStack
    encoding: str | None
    layout: Layout | None

    def tables(self, stored: Stored, layers: int = 0) -> Sequence[OpenTable]:
        """Every table in the file that is not blank."""
        kind = _kind(stored)
        if kind == "text" and self.layout:
            return [FixedTable(stored, self.layout, self.encoding)]
        if kind == "text":
            return open_delimited(stored, self.expected, self.encoding)
        if kind in ("gzip", "zip") and layers >= _MAX_LAYERS:
            raise UnreadableFile(f"{stored.name} is packed several times over. Unpack it and name the table.")
        if kind == "gzip":
            return self.tables(packing.gunzipped(stored), layers + 1)
        path = stored.on_disk(self.scratch, self.cleanup)
        if kind == "zip":
            return self._zipped(path, stored.name, layers)
        if kind == "parquet":
            return [ArrowTable(path, stored.name)]
        # Imported here because it brings in pandas, which is slow to load.
        from tallyveil.readers.statistical import StatisticalTable

        return [StatisticalTable(path, stored.name, kind, self.encoding)]

    def _zipped(self, path: Path, name: str, layers: int) -> Sequence[OpenTable]:
        members = packing.members(path, name)
        if "xl/workbook.xml" in members:
            from tallyveil.readers.workbook import open_sheets

            return open_sheets(path, name, self.expected)
        if members.keys() & {"mimetype", "[Content_Types].xml"}:
            raise _not_read(name, "an office document other than xlsx")
        tables: list[OpenTable] = []
        for member, stored in members.items():
            try:
                tables += self.tables(stored, layers + 1)
            except UnreadableFile:
                if len(members) == 1 or PurePosixPath(member).suffix.lower() in _TABLE_SUFFIXES:
                    raise
        return tables


def _kind(stored: Stored) -> str:
    start = stored.start(512)
    for kind, mark in _MARKS.items():
        if re.match(mark, start):
            return kind
    for what, mark in _NOT_READ.items():
        if re.match(mark, start):
            raise _not_read(stored.name, what)
    return "text"


def _not_read(file: str, what: str) -> UnreadableFile:
    return UnreadableFile(f"{file} is {what}, which cannot be read. Save the table as CSV, xlsx or Parquet.")
