"""Statistics of one file's columns, by which a configuration is drafted or doubted. All of them are confidential."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.inputs.codes import MISSING, folded, number, tidy_id, unpadded
from tallyveil.inputs.faults import EXAMPLES
from tallyveil.inputs.words import is_sex
from tallyveil.readers import Batch, Column
from tallyveil.runtime.arrays import Ints

# Persons leave every answer blank by chance too. More rows than so many standard deviations above that are no persons.
DEVIATIONS = 4
MOST_COLUMNS, MOST_VALUES, MOST_SAMPLED = 500, 5_000, 50_000
# Each further column is tried as part of an id, so that is done on fewer rows.
MOST_KEYED = 10_000
# A column with more values than these is no attribute, if it holds words and if it holds numbers.
MOST_CATEGORIES, MOST_NUMERIC_CODES = 60, 20
# The names that R and pandas give to a column of row numbers.
UNNAMED = re.compile(r"|unnamed: \d+|__index_level_\d+__|\.\.\.\d+")
NO_ID = f"^$|{MISSING}"


@dataclass(frozen=True)
class Impersonal:
    """So many `rows` are blank in all the `columns` that tell the other rows apart. `origins` are the first few."""

    columns: list[str]
    rows: int
    origins: list[int]


def impersonal_rows(database: duckdb.DuckDBPyConnection, relation: str, values: Mapping[str, str]) -> Impersonal | None:
    """`relation` has `n` and `origin`. `values` gives each column's SQL, which is null for a blank.

    The rows that fill some one column are taken for the persons, and whatever varies among them for what is personal.
    A record type does not vary among them, and neither does a column that only the households' rows fill. A sex is
    personal even if just one sex answers the other questions.
    """
    text = sql.query("input_blank_patterns", relation=relation, values=values.values(), examples=EXAMPLES)
    patterns = database.sql(text).to_arrow_table()
    rows = patterns["n"].to_numpy()
    filled, low, high = (
        np.column_stack([patterns[f"{fact}{at}"].to_numpy() for at in range(len(values))])
        for fact in ("filled", "low", "high")
    )
    found = []
    for persons in filled.T:
        stated = filled[persons]
        personal = low[persons].min(0, initial=low.max(), where=stated) < high[persons].max(0, initial=0, where=stated)
        personal |= [is_sex(name) for name in values] & stated.any(axis=0)
        empty = ~filled[:, personal].any(axis=1)
        by_chance = rows.sum() * np.prod(rows @ ~filled[:, personal] / rows.sum())
        if personal.sum() > 1 and rows[empty].sum() > by_chance + DEVIATIONS * by_chance**0.5:
            origins = np.sort(patterns["origins"].filter(empty).combine_chunks().flatten())[:EXAMPLES].tolist()
            columns = [name for name, is_personal in zip(values, personal, strict=True) if is_personal]
            found.append(Impersonal(columns, int(rows[empty].sum()), origins))
    # Of two types of record, each is blank where the other is not. Persons are the more numerous.
    return min(found, key=lambda each: each.rows, default=None)


@dataclass(frozen=True)
class ColumnProfile:
    """`values` has each distinct text that is not blank, up to MOST_VALUES of them, commonest first.

    `counts` are their numbers of rows. `labels` are those that the file gives to its codes, whether or not they occur.
    """

    name: str
    distinct: int
    has_blanks: bool
    values: tuple[str, ...]
    counts: tuple[int, ...]
    labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def numbers(self) -> list[float]:
        """The column's values that are numbers."""
        return [float(value) for text in self.values if (value := number(folded(text), 1000)) is not None]

    @cached_property
    def codes(self) -> list[str]:
        """The values as ids."""
        return list(unpadded(pa.array(self.values, pa.string()), None, False).to_pylist())

    @property
    def blanks(self) -> list[str]:
        """The ways in which the column says nothing."""
        return [""] * self.has_blanks + [text for text in self.values if re.match(MISSING, text)]

    @property
    def has_leading_zeros(self) -> bool:
        """Whether the values are all digits, and some start with a zero that no number would have."""
        return all(map(str.isdecimal, self.codes)) and any(len(code) > 1 and code[0] == "0" for code in self.codes)


@dataclass(frozen=True)
class HouseholdKey:
    """The households that the columns `key` make: `count` of them with `rows` in all, and `of_several` members.

    Of the `ids`, the `repeated` ones occur in several leaves. Members agree on the `shared` columns, or leave them to
    one another, and households do not agree. The `sizes` mostly give the number of members. Some household has no
    value in those `with_blanks`.
    """

    key: list[str]
    count: int
    rows: int
    of_several: int
    ids: int
    repeated: int
    shared: list[str]
    sizes: list[str]
    with_blanks: list[str]


@dataclass(frozen=True)
class Runs:
    """So many `rows` make so many `groups`, which stand in so many `runs` of adjacent rows.

    `numbered` has, by column, the share of groups whose rows it numbers 1, 2, 3 and so on.
    """

    rows: int
    groups: int
    runs: int
    numbered: dict[str, float]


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
            self.code_page = self.code_page or batch.encoding or batch.label_encoding
        if not pieces:
            raise UnreadableFile("The file has a header and no rows. Check that it was exported whole.")
        self.sampled = min(self.rows, MOST_SAMPLED)
        database.execute(f"CREATE OR REPLACE VIEW records AS FROM {sql.parquet(pieces)}")
        database.execute(f"CREATE OR REPLACE TABLE first_rows AS FROM records LIMIT {self.sampled}")
        self.columns = {name: self._profile(name) for name in names}

    def _profile(self, name: str) -> ColumnProfile:
        text = sql.query("profile_column", column=self._at[name], most=MOST_VALUES)
        distinct, has_blanks, values, counts = self._database.execute(text).fetchall()[0]
        return ColumnProfile(
            name, distinct, has_blanks, tuple(values or ()), tuple(counts or ()), self._labels.get(name, {})
        )

    def determines(self, child: str, parent: str) -> bool:
        """Whether each value of `child` goes with just one value of `parent`."""
        text = sql.query("profile_nesting", child=self._at[child], parent=self._at[parent])
        return bool(self._database.execute(text).fetchall()[0][0])

    def grouping(self, key: Sequence[str], leaf: Sequence[str], others: Sequence[str] = ()) -> HouseholdKey:
        """`leaf` are the columns that name a leaf, and `others` those to compare between members."""
        places = {"leaf": [self._at[n] for n in leaf], "others": [self._at[n] for n in others]}
        text = sql.query("profile_households", key=[self._at[name] for name in key], blank=NO_ID, **places)
        count, rows, of_several, ids, repeated, *facts = self._database.execute(text).fetchall()[0]
        holding = [[other for other, fact in zip(others, facts, strict=True) if fact[at]] for at in range(3)]
        return HouseholdKey(list(key), count, rows, of_several, ids, repeated, *holding)

    def runs(self, others: Sequence[str], name: str, numbers: Sequence[str]) -> Runs:
        """The groups that an id in `name` makes together with the `others`, among the first MOST_KEYED rows."""
        key, counters = ([self._at[n] for n in names] for names in ([*others, name], numbers))
        text = sql.query("profile_key", key=key, numbers=counters, rows=MOST_KEYED, blank=NO_ID)
        rows, groups, runs, *shares = self._database.execute(text).fetchall()[0]
        return Runs(rows, groups, runs, dict(zip(numbers, shares, strict=True)))

    def impersonal(self, blanks: Mapping[str, Sequence[str]]) -> Impersonal | None:
        """The rows that say nothing of a person in these columns. Each comes with the texts that are blanks in it."""
        values = {n: f"if({self._is_blank(n, texts)}, NULL, hash(lower({self._at[n]})))" for n, texts in blanks.items()}
        return impersonal_rows(self._database, "(SELECT *, 1 AS n, 0 AS origin FROM records)", values)

    def without(self, blanks: Mapping[str, Sequence[str]], other: str) -> list[str]:
        """The values of `other`, in lower case, that pick exactly the rows with these `blanks`, if any do."""
        lacks = " AND ".join(self._is_blank(name, texts) for name, texts in blanks.items())
        text = sql.query("profile_outside", lacks=lacks, other=self._at[other])
        return [value for (value,) in self._database.execute(text).fetchall()]

    def _is_blank(self, name: str, texts: Sequence[str]) -> str:
        return f"lower({self._at[name]}) IN ({', '.join(sql.literal(text.lower()) for text in ('', *texts))})"

    def constants(self, by: str, names: Sequence[str]) -> list[dict[str, str]]:
        """For each value of `by` that several rows have, the columns in which those rows all agree, and on what."""
        agreed = ", ".join(f"if(min({at}) = max({at}), min({at}), NULL)" for at in map(self._at.get, names))
        rows = self._database.execute(f"SELECT {agreed} FROM records GROUP BY {self._at[by]} HAVING count(*) > 1")
        return [{n: text for n, text in zip(names, row, strict=True) if text is not None} for row in rows.fetchall()]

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
