"""SPSS, Stata and SAS files. Values come as stored: value labels are passed on, and not applied."""

import mmap
import re
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from tallyveil.errors import UnreadableFile
from tallyveil.readers.batch import Batch, Request, numbered
from tallyveil.readers.column import as_text, map_distinct
from tallyveil.readers.decoding import TRANSPARENT, decode

# The library gives every value as a Python object.
_VALUES_AT_ONCE = 10_000_000
_TRANSPORT_RECORD = 80
_TRANSPORT_MEMBER = b"HEADER RECORD*******MEMB"
# SPSS's and Stata's display formats of dates, with the day that they count from and their unit in seconds. The library
# knows only some of the formats, does not convert labelled codes, and fails on a code beyond the year 9999.
_CALENDARS = {
    r"([AEJS]?DATE|DATETIME|YMDHMS|D?TIME)[0-9.]*": (datetime(1582, 10, 14), 1.0),
    r"%-?t?d.*": (datetime(1960, 1, 1), 86_400.0),
    r"%-?t[cC].*": (datetime(1960, 1, 1), 0.001),
}
_TIME_ALONE = r"D?TIME.*|%tcHH:MM(:SS)?"


class StatisticalTable:
    def __init__(self, path: Path, file: str, kind: str, encoding: str | None) -> None:
        """`kind` is sav, dta, sas7bdat or xport. `encoding` serves for a file that cannot declare its own."""
        self.file = file
        self._path = path
        self._kind = kind
        if kind == "xport":
            self._check_transport()
        # Newer Stata files should be UTF-8, but keep the bytes of any older file that they were made from.
        self._undeclared = kind in ("xport", "dta")
        self._has_own_dates = kind in ("sav", "dta")
        self._encoding = encoding
        self._guessed: dict[str, str] = {}  # The code page of the "values" and of the "labels", if it was guessed.
        self._about = self._read(metadataonly=True, **({"user_missing": True} if kind == "sav" else {}))[1]
        self.names: Sequence[str] = self._decoded(self._about.column_names)
        self.head: Sequence[Sequence[str]] = ()

    def batches(self, request: Request) -> Iterator[Batch]:
        columns = {name: self._about.column_names[at] for name, at in request.columns.items()}
        stored = sorted(set(columns.values())) or self._about.column_names[:1]
        step = min(request.batch_rows, _VALUES_AT_ONCE // len(stored))
        # SPSS's codes for missing values are numbers. Stata's and SAS's are .a to .z, which a transport file loses.
        tagged = {"user_missing": True} if request.keep_missing and self._kind in ("dta", "sas7bdat") else {}
        coded = request.keep_missing and self._about.missing_ranges.keys() & set(stored)
        labels = {name: found for name, column in columns.items() if (found := self._labels(name, column))}
        done = 0
        declared = self._about.number_rows
        while declared is None or done < declared:
            part = {"usecols": stored, "row_offset": done, "row_limit": step}
            values, about = self._read(**part, **tagged)
            rows = len(values[stored[0]])
            if rows:
                tags = {name: about.missing_user_values.get(column, ()) for name, column in columns.items()}
                missing = {name: frozenset(f".{tag}" for tag in found) for name, found in tags.items() if found}
                table = self._table(values, columns, missing)
                if coded:
                    blanked, table = table, self._table(self._read(**part, user_missing=True)[0], columns)
                    missing = {name: codes for name in columns if (codes := _blanked(table[name], blanked[name]))}
                batch = Batch(self.file, table, numbered(done + 1, rows), self._guessed.get("values"), missing)
                batch = replace(batch, labels=labels, label_encoding=self._guessed.get("labels"))
                yield replace(batch, loses_missing=self._kind == "xport")
            done += rows
            if rows < step:
                break
        if declared is not None and done < declared:
            raise self._cut_short()

    def _labels(self, name: str, stored: str) -> dict[str, str]:
        """A column's value labels by the text of their codes, without those of missing values."""
        is_text, missing = (
            self._about.readstat_variable_types[stored] == "string",
            self._about.missing_ranges.get(stored, ()),
        )
        labels = {
            code: label
            for code, label in self._about.variable_value_labels.get(stored, {}).items()
            if isinstance(code, str) == is_text
            and label.strip()
            and not any(m["lo"] <= code <= m["hi"] for m in missing)
        }
        if not labels:
            return {}
        texts = list(labels.values())
        with suppress(UnreadableFile):  # A release takes its labels from the configuration.
            texts = self._decoded(texts, "labels")
        codes = list(labels) if is_text else self._numbers(pa.array(list(labels)), name, stored).to_pylist()
        return {code: text.strip() for code, text in zip(codes, texts, strict=True) if code}

    def _table(self, values: Mapping[str, Any], columns: Mapping[str, str], tagged: Container[str] = ()) -> pa.Table:
        return pa.table({n: (self._tagged if n in tagged else self._text)(values[c], n, c) for n, c in columns.items()})

    def _tagged(self, values: Any, name: str, stored: str) -> pa.Array:
        """A column of numbers in which some are missing values, which the library gives as letters."""
        numbers = self._text([None if isinstance(value, str) else value for value in values], name, stored)
        tags = pa.array([f".{value}" if isinstance(value, str) else None for value in values], pa.string())
        return pc.coalesce(tags, numbers.cast(pa.string()))

    def _text(self, values: Any, name: str, stored: str) -> pa.Array:
        column = pa.array(values, from_pandas=True)
        # The library reads Stata's long strings, which have no width, as UTF-8 whatever it is told.
        if column.type == pa.string() and self._about.variable_storage_width[stored]:
            return map_distinct(column, self._decoded)
        return self._numbers(column, name, stored)

    def _numbers(self, column: pa.Array, name: str, stored: str) -> pa.Array:
        shown = self._about.original_variable_types.get(stored) or ""
        for form, (start, unit) in _CALENDARS.items():
            if self._has_own_dates and column.type not in (pa.string(), pa.null()) and re.fullmatch(form, shown):
                return map_distinct(column, partial(map, partial(_date, start, unit, shown)))
        # Stata's default type has single precision: widened, 1.6 would read 1.600000023841858.
        if self._about.readstat_variable_types[stored] == "float" and column.type == pa.float64():
            column = column.cast(pa.float32())
        return as_text(column, self.file, name)

    def _decoded(self, texts: list[str], part: str = "values") -> list[str]:
        """Decode the texts together, as one word alone is too little to settle the encoding."""
        if not (self._undeclared and texts):
            return texts
        joined, guessed = decode("\n".join(texts), self._encoding, self.file)
        self._guessed |= {part: guessed} if guessed else {}
        parts = iter(joined.split("\n"))
        return ["\n".join(islice(parts, text.count("\n") + 1)) for text in texts]

    def _read(self, **options: Any) -> Any:
        read = getattr(pyreadstat, f"read_{self._kind}")
        options["disable_datetime_conversion"] = self._has_own_dates
        with warnings.catch_warnings(action="ignore"):
            try:
                return read(
                    self._path, output_format="dict", encoding=TRANSPARENT if self._undeclared else None, **options
                )
            except UnicodeDecodeError:
                raise UnreadableFile(
                    f"{self.file} has text that is not UTF-8. Convert it to Unicode, or export it as CSV."
                ) from None

    def _check_transport(self) -> None:
        """Refuse a file that is cut short, which no row count would show, or whose second data set would be rows."""
        if self._path.stat().st_size % _TRANSPORT_RECORD:
            raise self._cut_short()
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(_TRANSPORT_MEMBER, 0) != data.rfind(_TRANSPORT_MEMBER, 0):
                raise UnreadableFile(f"{self.file} holds several data sets. Export only the one to be read.")

    def _cut_short(self) -> UnreadableFile:
        return UnreadableFile(f"{self.file} is cut short. Copy or export it again.")


def _date(start: datetime, unit: float, shown: str, count: float) -> str:
    """A date year first, or the number itself if it is beyond the calendar."""
    try:
        moment = start + timedelta(seconds=count * unit)
    except OverflowError:
        return f"{count:.0f}"
    text = f"{moment.time():%H:%M:%S.%f}" if re.fullmatch(_TIME_ALONE, shown) else str(moment)
    return text.removesuffix(" 00:00:00")


def _blanked(coded: pa.ChunkedArray, blanked: pa.ChunkedArray) -> frozenset[str]:
    """The texts that the library leaves out when it obeys the file's missing values."""
    return frozenset(pc.unique(coded.filter(blanked.is_null()).cast(pa.string())).to_pylist()) - {None, ""}
