"""What one file's columns look like, as a start for its configuration. All of it is confidential."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.inputs.codes import Column, folded, matching, number, tidy
from tallyveil.inputs.files import read_batches

MOST_VALUES = 5_000


@dataclass(frozen=True)
class ColumnProfile:
    """`values` has each distinct text that is not blank, up to MOST_VALUES of them, commonest first."""

    name: str
    distinct: int
    has_blanks: bool
    values: tuple[str, ...]

    @cached_property
    def numbers(self) -> list[float]:
        """Those of the values that are numbers."""
        return [float(value) for text in self.values if (value := number(folded(text), 1000)) is not None]

    @property
    def width(self) -> int | None:
        """The length of codes that are all digits, if some have leading zeros that could be lost."""
        texts = pa.array(self.values, pa.string())
        if matching(texts, "^[0-9]+$").all() and matching(texts, "^0.").any():
            return max(map(len, self.values))
        return None


class Profile:
    """A file's rows, copied to `scratch` so that they can be asked about."""

    def __init__(self, path: Path, names: list[str], database: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._database, self._at = database, {name: f"column{at}" for at, name in enumerate(names)}
        self.rows = 0
        pieces: list[Path] = []
        for batch in read_batches(path, names, scratch=scratch, batch_rows=500_000):
            columns = [Column.of(batch.table[name]) for name in names]
            texts = [tidy(column.texts).take(column.rows) for column in columns]
            pieces.append(scratch / f"rows-{len(pieces)}.parquet")
            pq.write_table(pa.table(texts, list(self._at.values())), pieces[-1])
            self.rows += len(batch.lines)
        if not pieces:
            raise UnreadableFile(f"{path.name} has a header and no rows. Check that it was exported whole.")
        database.execute(f"CREATE VIEW records AS FROM {sql.parquet(pieces)}")
        self.columns = {name: self._profile(name) for name in names}

    def _profile(self, name: str) -> ColumnProfile:
        text = sql.query("profile_column", column=self._at[name], most=MOST_VALUES)
        distinct, has_blanks, values = self._database.execute(text).fetchall()[0]
        return ColumnProfile(name, distinct, has_blanks, tuple(values or ()))

    def determines(self, child: str, parent: str) -> bool:
        """Whether each value of `child` goes with just one value of `parent`."""
        text = sql.query("profile_nesting", child=self._at[child], parent=self._at[parent])
        return bool(self._database.execute(text).fetchall()[0][0])

    def combinations(self, names: list[str]) -> pa.Table:
        listed = ", ".join(self._at[name] for name in names)
        return self._database.sql(f"SELECT DISTINCT {listed} FROM records ORDER BY ALL").to_arrow_table()
