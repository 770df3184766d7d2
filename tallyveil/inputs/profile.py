"""Statistics of one file's columns, by which a configuration is drafted or doubted. All of them are confidential."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.inputs.codes import MISSING, folded, number, tidy_id, unpadded
from tallyveil.readers import Batch, Column
from tallyveil.runtime.arrays import Ints

MOST_COLUMNS, MOST_VALUES, MOST_SAMPLED = 500, 5_000, 50_000
# A column with more values than these is no attribute, if it holds words and if it holds numbers.
MOST_CATEGORIES, MOST_NUMERIC_CODES = 60, 20
# The names that R and pandas give to a column of row numbers.
UNNAMED = re.compile(r"|unnamed: \d+|__index_level_\d+__|\.\.\.\d+")
NO_ID = f"^$|{MISSING}"


@dataclass(frozen=True)
class ColumnProfile:
    """`values` has each distinct text that is not blank, up to MOST_VALUES of them, commonest first.

    `labels` are those that the file gives to its codes, whether or not they occur.
    """

    name: str
    distinct: int
    has_blanks: bool
    values: tuple[str, ...]
    labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def numbers(self) -> list[float]:
        """Those of the values that are numbers."""
        return [float(value) for text in self.values if (value := number(folded(text), 1000)) is not None]

    @cached_property
    def codes(self) -> list[str]:
        """The values as ids."""
        return list(unpadded(pa.array(self.values, pa.string()), None, False).to_pylist())

    @property
    def has_leading_zeros(self) -> bool:
        """Whether the values are all digits, and some start with a zero that no number would have."""
        return all(map(str.isdecimal, self.codes)) and any(len(code) > 1 and code[0] == "0" for code in self.codes)


@dataclass(frozen=True)
class Grouping:
    """The households that a column makes as their id: `count` of them with `rows` in all, and `of_several` members.

    `repeated` ids occur in several leaves. Members always agree on the `shared` columns, and households do not. The
    `sizes` mostly give the number of members, and some member has a blank in those `with_blanks`.
    """

    column: str
    count: int
    rows: int
    of_several: int
    repeated: int
    shared: list[str]
    sizes: list[str]
    with_blanks: list[str]


class Profile:
    """A file's rows, copied to `scratch` so that DuckDB can query them.

    `code_page` is how the text was read, where it was not Unicode and no `encoding` was given.
    """

    def __init__(
        self, batches: Iterable[Batch], names: list[str], database: duckdb.DuckDBPyConnection, scratch: Path
    ) -> None:
        self._database, self._at = database, {name: f"column{at}" for at, name in enumerate(names)}
        self.rows = 0
        self.code_page: str | None = None
        self._labels: dict[str, Mapping[str, str]] = {}
        pieces: list[Path] = []
        for batch in batches:
            columns = [Column.of(batch.table[name]) for name in names]
            texts = [tidy_id(column.texts).take(column.rows) for column in columns]
            pieces.append(scratch / f"rows-{len(pieces)}.parquet")
            pq.write_table(pa.table(texts, list(self._at.values())), pieces[-1])
            self._labels |= batch.labels
            self.rows += len(batch.lines)
            self.code_page = self.code_page or batch.encoding
        if not pieces:
            raise UnreadableFile("The file has a header and no rows. Check that it was exported whole.")
        self.sampled = min(self.rows, MOST_SAMPLED)
        database.execute(f"CREATE VIEW records AS FROM {sql.parquet(pieces)}")
        database.execute(f"CREATE TABLE first_rows AS FROM records LIMIT {self.sampled}")
        self.columns = {name: self._profile(name) for name in names}

    def _profile(self, name: str) -> ColumnProfile:
        text = sql.query("profile_column", column=self._at[name], most=MOST_VALUES)
        distinct, has_blanks, values = self._database.execute(text).fetchall()[0]
        return ColumnProfile(name, distinct, has_blanks, tuple(values or ()), self._labels.get(name, {}))

    def determines(self, child: str, parent: str) -> bool:
        """Whether each value of `child` goes with just one value of `parent`."""
        text = sql.query("profile_nesting", child=self._at[child], parent=self._at[parent])
        return bool(self._database.execute(text).fetchall()[0][0])

    def grouping(self, name: str, leaf: Sequence[str], others: Sequence[str] = ()) -> Grouping:
        """`leaf` are the columns that name a leaf, and `others` those to compare between members."""
        places = {"leaf": [self._at[n] for n in leaf], "others": [self._at[n] for n in others]}
        text = sql.query("profile_households", column=self._at[name], blank=NO_ID, **places)
        count, rows, of_several, repeated, *facts = self._database.execute(text).fetchall()[0]
        holding = [[other for other, fact in zip(others, facts, strict=True) if fact[at]] for at in range(3)]
        return Grouping(name, count, rows, of_several, repeated, *holding)

    def without_id(self, name: str, other: str) -> list[str]:
        """The values of `other`, in lower case, that pick exactly the rows with no id in `name`, if any do."""
        text = sql.query("profile_outside", column=self._at[name], other=self._at[other], blank=NO_ID)
        return [value for (value,) in self._database.execute(text).fetchall()]

    def pairs(self, names: Sequence[str]) -> int:
        """How many pairs of the first `sampled` rows agree on all of these columns."""
        text = sql.query("profile_pairs", columns=[self._at[name] for name in names])
        return int(self._database.execute(text).fetchall()[0][0])

    def agreement(self, names: Sequence[str]) -> float:
        """The chance that two rows, drawn from the first `sampled`, agree on all of these columns."""
        return (2 * self.pairs(names) + self.sampled) / self.sampled**2

    def members(self, key: Sequence[str], leaf: Sequence[str], others: Sequence[str]) -> pa.Table:
        """The rows with an id in the columns `key`, as pieces of persons whose values are hashes of the `others`."""
        places = {"leaf": [self._at[n] for n in leaf], "others": [self._at[n] for n in others]}
        text = sql.query("profile_members", key=[self._at[name] for name in key], blank=NO_ID, **places)
        return self._database.sql(text).to_arrow_table()

    def tally(self, names: Sequence[str]) -> tuple[list[pa.Array], Ints]:
        """Each combination of these columns' texts, and how many rows have it."""
        text = sql.query("profile_tally", columns=[self._at[name] for name in names])
        *texts, rows = self._database.sql(text).to_arrow_table().columns
        return [column.combine_chunks().cast(pa.string()) for column in texts], rows.to_numpy()
