"""SPSS, Stata and SAS files. Values come as stored: value labels are not applied."""

import mmap
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyreadstat

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.files.batch import Batch, Request, numbered
from tallyveil.inputs.files.text import as_text

# The library gives every value as a Python object.
_VALUES_AT_ONCE = 10_000_000
_TRANSPORT_RECORD = 80
_TRANSPORT_MEMBER = b"HEADER RECORD*******MEMB"


class StatisticalTable:
    def __init__(self, path: Path, file: str, kind: str) -> None:
        """`kind` is sav, dta, sas7bdat or xport."""
        self.file = file
        self._path = path
        self._kind = kind
        if kind == "xport":
            self._check_transport()
        self._about = self._read(metadataonly=True)[1]
        self.names: Sequence[str] = self._about.column_names
        self.head: Sequence[Sequence[str]] = ()

    def batches(self, request: Request) -> Iterator[Batch]:
        stored = sorted({self.names[at] for at in request.columns.values()}) or [self.names[0]]
        step = min(request.batch_rows, _VALUES_AT_ONCE // len(stored))
        done = 0
        declared = self._about.number_rows
        while declared is None or done < declared:
            values = self._read(usecols=stored, row_offset=done, row_limit=step)[0]
            rows = len(values[stored[0]])
            if rows:
                text = {name: self._text(values, name, self.names[at]) for name, at in request.columns.items()}
                yield Batch(self.file, pa.table(text), numbered(done + 1, rows))
            done += rows
            if rows < step:
                break
        if declared is not None and done < declared:
            raise self._cut_short()

    def _text(self, values: dict[str, Any], name: str, stored: str) -> pa.Array:
        # Stata's default type has single precision: widened, 1.6 would read 1.600000023841858.
        column = pa.array(values[stored], from_pandas=True)
        if self._about.readstat_variable_types[stored] == "float" and column.type == pa.float64():
            column = column.cast(pa.float32())
        return as_text(column, self.file, name)

    def _read(self, **options: Any) -> Any:
        if self._kind == "sav":
            options["user_missing"] = True  # A code such as 99, "not stated", is still a code.
        read = getattr(pyreadstat, f"read_{self._kind}")
        with warnings.catch_warnings(action="ignore"):
            try:
                return read(self._path, output_format="dict", **options)
            except UnicodeDecodeError:
                # Transport files and older Stata files do not say what their encoding is.
                return read(self._path, output_format="dict", encoding="WINDOWS-1252", **options)

    def _check_transport(self) -> None:
        """The format has no row count, and the library reads a second data set as rows of the first."""
        if self._path.stat().st_size % _TRANSPORT_RECORD:
            raise self._cut_short()
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(_TRANSPORT_MEMBER, 0) != data.rfind(_TRANSPORT_MEMBER, 0):
                raise UnreadableFile(f"{self.file} holds several data sets. Export only the one to be read.")

    def _cut_short(self) -> UnreadableFile:
        return UnreadableFile(f"{self.file} is cut short. Copy or export it again.")
