"""Read a file a batch at a time, say which area each row lies in, and note the rows that break a rule."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.codes import (
    blank_missing,
    invents_area,
    read_area_codes,
    tidy,
    tidy_id,
)
from tallyveil.inputs.faults import EXAMPLES, Faults
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.misreadings import Misreading
from tallyveil.inputs.spellings import Spellings
from tallyveil.readers import Batch, Column, fold
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.hierarchy import NESTED_SEPARATOR, Hierarchy

# A row's `origin` packs the file's number and the line into one integer, so that min() finds the first.
LINES_PER_FILE = 1 << 40


@dataclass
class Reading:
    """What was read of one input: its files, the columns used, its rows, and the records that they stand for.

    `header` is the first file's. The rows that the configuration has `left_out` are not among the `rows`.
    `factor` divides every count, and `filled_rows` have one above 0. `encoding` is a code page that was not declared.
    Two more name columns: whose codes were padded, and to what; and whose codes lost decimals.
    """

    files: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    header: tuple[str, ...] = ()
    rows: int = 0
    left_out: int = 0
    records: int = 0
    count_column: str | None = None
    factor: int = 0
    filled_rows: int = 0
    encoding: str | None = None
    padded: dict[str, str] = field(default_factory=dict)
    shortened: set[str] = field(default_factory=set)
    misreadings: set[Misreading] = field(default_factory=set)
    clipped: dict[str, Ints] = field(default_factory=dict)  # each amount's rows below and above its bounds

    @property
    def unused(self) -> list[str]:
        used = set(map(fold, self.columns))
        return [column for column in self.header if column and fold(column) not in used]


@dataclass
class RowReader:
    database: duckdb.DuckDBPyConnection
    hierarchy: Hierarchy
    scratch: Path
    kinds: Mapping[str, int | None] = field(default_factory=dict)  # of area, each with any declared width
    faults: Faults = field(default_factory=Faults)
    files: list[str] = field(default_factory=list)
    readings: dict[str, Reading] = field(default_factory=dict)
    spellings: dict[str, Spellings] = field(default_factory=lambda: defaultdict(Spellings))

    def _batches(
        self,
        name: str,
        file: InputFile,
        required: list[str],
        optional: list[str],
        defines_areas: bool,
        counts: Sequence[str] = (),
        needs_areas: bool = True,
    ) -> Iterator[Batch]:
        hierarchy, needed = self.hierarchy, self._placing(defines_areas) if needs_areas else []
        columns = [*dict.fromkeys([*hierarchy.columns, *([hierarchy.code] if hierarchy.code else [])])]
        self.faults.rows[f"input.{name}"] = 0
        rest = [column for column in columns if column not in needed]
        reading = self.readings[name] = Reading()
        asked = {*columns, *needed, *required, *optional}  # A column that only selects rows is not used.
        for batch in file.batches(needed + required, rest + optional, keep_missing=True, counts=counts):
            if not isinstance(file.source, Path):
                batch = replace(batch, file=f"the table of {name}")
            if reading.files[-1:] != [batch.file]:
                reading.files.append(batch.file)
            reading.encoding = reading.encoding or batch.encoding
            reading.columns = [column for column in batch.table.column_names if column in asked]
            reading.header = reading.header or batch.header
            reading.rows += len(batch.lines)
            yield batch
        reading.left_out = file.left_out

    def _placing(self, defines_areas: bool) -> list[str]:
        """The columns without which a row cannot be placed."""
        hierarchy = self.hierarchy
        if hierarchy.by_prefix:
            parts = [str(level.column) for level in hierarchy.code_parts]
            return [*([] if parts and hierarchy.code else parts or [str(hierarchy.code)]), *hierarchy.cut_by]
        last_unique = max(i for i, level in enumerate(hierarchy.levels) if not level.within_parent)
        return list(dict.fromkeys(hierarchy.columns))[0 if defines_areas else last_unique :]

    def _says_where(self, batch: Batch) -> bool:
        hierarchy, present = self.hierarchy, {*batch.table.column_names}
        parts = {level.column for level in hierarchy.code_parts} if hierarchy.by_prefix else set()
        return present >= {*self._placing(False)} and (hierarchy.code in present or present >= parts)

    def _origins(self, batch: Batch) -> NDArray[Any]:
        if self.files[-1:] != [batch.file]:
            self.files.append(batch.file)
        return batch.lines + (len(self.files) - 1) * LINES_PER_FILE

    @property
    def _reading(self) -> Reading:
        return next(reversed(self.readings.values()))

    def _area_codes(self, batch: Batch, defines: bool) -> dict[str, Column]:
        """The geography columns that the file has, each at its declared width."""
        hierarchy = self.hierarchy
        shapes = {level.column: (level.width, (level.width or 1) - 1) for level in hierarchy.levels}
        shapes[hierarchy.code] = (hierarchy.levels[-1].prefix, (hierarchy.levels[0].prefix or 1) - 1)
        shapes |= {name: (self.kinds[name], (self.kinds[name] or 1) - 1) for name in hierarchy.cut_by}
        present = [name for name in shapes if name is not None and name in batch.table.column_names]
        return {name: self._codes(batch, name, *shapes[name], defines) for name in present}

    def _codes(
        self, batch: Batch, name: str, width: int | None, may_lose: int, defines: bool, is_kind: bool = False
    ) -> Column:
        column, digits_only = (
            Column.of(without_missing(batch, name)),
            self.hierarchy.digits_only and name not in self.kinds,
        )
        written = texts = blank_missing(column.texts) if is_kind else column.texts
        if not defines and len(self.spellings[name].codes):  # the list settles how an area is spelt
            texts = pc.coalesce(self.spellings[name].listed(tidy_id(written)), tidy(written))
        texts, broken = read_area_codes(texts, width, may_lose, digits_only)
        if defines and name == self.hierarchy.code:
            broken["short_code"] = invents_area(written, texts, [level.prefix or 0 for level in self.hierarchy.levels])
        if is_kind:  # a leaf may lie in no area of a kind
            broken = {rule: which for rule, which in broken.items() if rule not in ("blank_area", "total_row")}
        # Digits of a fixed width have only one spelling.
        if not (width and (digits_only or pc.all(pc.ascii_is_decimal(texts)).as_py())):
            if defines:
                broken["two_spellings"] = self.spellings[name].learn(texts, pa.array(column.rows))
            else:
                texts = self.spellings[name].respell(texts)
        self._note_rewriting(name, width, written, texts, column)
        for rule, which in broken.items():
            if which.any():
                self._note(rule, batch, name, which[column.rows])
        return Column(texts, column.rows)

    def _note_rewriting(self, name: str, width: int | None, written: pa.Array, codes: pa.Array, column: Column) -> None:
        if not codes.equals(written):
            used = np.bincount(column.rows, minlength=len(codes)) > 0
            before, after = tidy_id(written.filter(used)), codes.filter(used)
            if pc.any(
                pc.and_(pc.starts_with(after, "0"), pc.greater(*(pc.utf8_length(tidy(c)) for c in (after, before))))
            ).as_py():
                self._reading.padded[name] = f"their declared width of {width}" if width else "match the list of areas"
            if pc.any(pc.and_(pc.equal(tidy(after), after), pc.not_equal(tidy(before), before))).as_py():
                self._reading.shortened.add(name)

    def _ids(self, batch: Batch, codes: dict[str, pa.Array], origins: NDArray[Any]) -> dict[str, pa.Array]:
        """Under a grid the leaf is `area/square`. The square's code is escaped, so that no two pairs give one id."""
        hierarchy, ids = self.hierarchy, self._level_ids(batch, codes, origins)
        if hierarchy.cut_by:
            area = ids[f"level{len(hierarchy.levels)}"] = ids["leaf"]
            squares = (pc.replace_substring(codes[name], "%", "%25") for name in hierarchy.cut_by)
            escaped = (pc.replace_substring(square, NESTED_SEPARATOR, "%2F") for square in squares)
            ids["leaf"] = pc.binary_join_element_wise(area, *escaped, NESTED_SEPARATOR)
        return ids

    def _level_ids(self, batch: Batch, codes: dict[str, pa.Array], origins: NDArray[Any]) -> dict[str, pa.Array]:
        hierarchy = self.hierarchy
        if not hierarchy.by_prefix:
            ids, above = {}, None
            for depth, level in enumerate(hierarchy.levels, 1):
                code = codes.get(str(level.column), pa.nulls(len(origins), pa.string()))
                above = pc.binary_join_element_wise(above, code, NESTED_SEPARATOR) if level.within_parent else code
                ids["leaf" if depth == len(hierarchy.levels) else f"level{depth}"] = above
            return ids
        parts = [str(level.column) for level in hierarchy.code_parts]
        if hierarchy.code in codes:
            leaf, parts = codes[str(hierarchy.code)], []
        elif all(name in codes for name in parts):
            leaf = pc.binary_join_element_wise(*(codes[name] for name in parts), "")
        else:
            raise UnreadableFile(
                f"{batch.file} does not say where its rows are. It needs the column {hierarchy.code}, "
                f"or all of {', '.join(parts)}."
            )
        for level in hierarchy.levels:
            if level.column in codes and level.column not in parts:
                written, implied = codes[str(level.column)], pc.utf8_slice_codeunits(leaf, *hierarchy.span(level))
                whole = pc.equal(pc.utf8_length(leaf), hierarchy.levels[-1].prefix)
                wrong = pc.and_(pc.not_equal(written, implied), whole).to_numpy(zero_copy_only=False)
                if wrong.any():
                    lines = np.isin(batch.lines, origins[wrong] % LINES_PER_FILE)
                    self._note("codes_disagree", batch, str(level.column), lines)
        return {"leaf": leaf}

    def _note(self, rule: str, batch: Batch, column: str, broken: Bools) -> None:
        if broken.any():
            rows = np.flatnonzero(broken)
            quoted = (batch.table.select([column]) if column else batch.table).take(rows[:EXAMPLES]).to_pylist()
            values = [row[column] if column else row for row in quoted]
            if batch.encoding and not str(values).isascii():
                self.faults.causes.add(batch.unnamed_encoding)
            self.faults.add(rule, batch.file, column, len(rows), zip(batch.lines[rows], values, strict=False))

    def note_origins(
        self, rule: str, column: str, count: int, origins: Sequence[int], values: Iterable[object], setting: str = ""
    ) -> None:
        """A fault that was found among the pieces. Its first few `origins` lie in one file."""
        lines = [origin % LINES_PER_FILE for origin in origins]
        file = self.files[origins[0] // LINES_PER_FILE]
        self.faults.add(rule, file, column, count, zip(lines, values, strict=True), setting)

    def write(self, name: str, number: int, columns: dict[str, Any]) -> Path:
        path = self.scratch / f"{name}-{number:05}.parquet"
        pq.write_table(
            pa.table(columns), path, use_dictionary=["leaf"] if "digest" in columns else False, write_statistics=False
        )
        return path


def without_missing(batch: Batch, name: str, kept: Collection[str] = ()) -> pa.Array | pa.ChunkedArray:
    """A column with blanks for the codes that its file declares missing."""
    missing = set(batch.missing.get(name, ())) - set(kept)
    return batch.text(name, missing) if missing else batch.table[name]
