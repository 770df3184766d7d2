"""A table's values with all that a reader is told of each: its interval, its expected error and its flags."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tallyveil.margins.subjects import subject_of
from tallyveil.published.tables import KEYS, AnyTable, Selection
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.parquet import as_matrix
from tallyveil.spec.derived import Derived
from tallyveil.spec.tables import Table

VALUES_PER_BLOCK = 500_000
# A flag is a sum of these bits.
UNRELIABLE, APPROXIMATE, BLANK, UNASSESSED, UNBOUNDED = 1, 2, 4, 8, 16
WORDS = {
    UNRELIABLE: "unreliable",
    APPROXIMATE: "approximate",
    BLANK: "base too small",
    UNASSESSED: "not assessed",
    UNBOUNDED: "in the open band",
}
FLAGS = [", ".join(word for bit, word in WORDS.items() if flag & bit) for flag in range(2 ** len(WORDS))]


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive areas by a table's lines. What is not known is NaN.

    `areas` has `level` and `geoid`, and `name` if any area of the release has one.
    """

    areas: pa.Table
    values: Floats
    low: Floats
    high: Floats
    error: Floats
    flags: Ints


@dataclass(frozen=True, eq=False)
class Figures:
    """One table of a selection, as every export reads it."""

    selection: Selection
    table: AnyTable

    @property
    def whole(self) -> bool:
        """Whether its values are counts."""
        return isinstance(self.table, Table)

    @cached_property
    def has_estimates(self) -> bool:
        release = self.selection.release
        return any(name.startswith(f"estimates/{self.table.name}/") for name in release.manifest.files)

    @cached_property
    def has_subtotals(self) -> bool:
        """Whether the release has intervals for the subtotals that a cross of its dimensions adds."""
        return any(name.startswith(f"subtotals/{self.table.name}/") for name in self.selection.release.manifest.files)

    @property
    def assessed(self) -> bool:
        """Whether any of its values has an expected error."""
        return self.selection.has_intervals or self.has_estimates

    @property
    def banded(self) -> bool:
        return isinstance(self.table, Derived) and self.table.statistic.banded

    @property
    def may_be_unbounded(self) -> bool:
        return isinstance(self.table, Derived) and self.table.statistic.is_open

    @property
    def measure(self) -> str:
        """What a value is, in a word or two: "Count", "Mean" or "Per cent", say."""
        measure = self.table.measure if isinstance(self.table, Derived) else "count"
        return "Per cent" if measure == "share" else measure.capitalize()

    @property
    def unit(self) -> str:
        return self.table.universe.replace("members", "persons") if self.whole else self.measure.lower()

    @property
    def notes(self) -> list[str]:
        """What its flags mean, or why it has none."""
        table, notes = self.table, []
        share = float(self.selection.release.manifest.specification.quality.unreliable_above)
        rule = f"A value is flagged as unreliable if its expected error is over {100 * share:g}% of it."
        if self.selection.has_intervals:
            notes.append(f"{rule} That error comes from its interval.")
        elif self.has_estimates:
            notes.append(
                f"{rule} The standard error of its unbiased estimate stands in for that error. An area with no such "
                "estimate is not assessed."
            )
        else:
            notes.append("Reliability is not assessed, as these values have neither intervals nor standard errors.")
        if isinstance(table, Derived):
            notes.append(
                f"A value comes from the published counts, and is blank if its base is under {table.min_base}."
            )
        if self.banded:
            notes.append(
                "A value is flagged as approximate if it rests on a band of several numbers. An interval covers the "
                "noise, and not that approximation."
            )
        if self.may_be_unbounded:
            notes.append(
                "A value is also blank if it rests mostly on the open top band, as it is then only known to be large."
            )
        return notes

    def blocks(self, assess: bool = True, width: int = 0) -> Iterator[Block]:
        """Read the table a block of areas at a time, and without `assess` only its values.

        `width` is the size of an area's row, if the caller crosses the table. Any subtotals that have intervals then
        follow its lines.
        """
        selection, table = self.selection, self.table
        size = max(VALUES_PER_BLOCK // max(len(table.lines), width), 1)
        margins = selection.release.manifest.margins_of_error if assess else None
        share = float(selection.release.manifest.specification.quality.unreliable_above)
        folders = ["intervals", "subtotals"][: 2 if width and self.has_subtotals else 1] if margins else []
        ends = zip(*(selection.rows(table, size, folder=folder) for folder in folders), strict=True)
        for areas, values, approximate, unbounded in self._values(size, "subtotals" in folders):
            low = high = error = np.full(values.shape, np.nan)
            if margins:
                low, high = np.hstack([*map(_matrix, next(ends))]).reshape(*values.shape, 2).transpose(2, 0, 1)
                # An interval is cut short at zero and at what an area can hold, so its longer arm is its half-width.
                error = np.maximum(high - values, values - low) / margins.standard_errors
            elif assess and self.has_estimates:
                error = self._standard_errors(areas)
            blank = np.isnan(values)
            flags = UNRELIABLE * (error > share * np.abs(values)) + APPROXIMATE * approximate
            flags += np.where(unbounded, UNBOUNDED, BLANK * blank) + UNASSESSED * (np.isnan(error) & ~blank)
            if selection.names:
                areas = areas.append_column("name", selection.names.of(areas["level"], areas["geoid"]))
            yield Block(areas, values, low, high, error, flags)

    def wide(self, content: str = "values") -> Iterator[pa.Table]:
        """A row an area, and a column for each line's `values` or `flags`, or two for its `intervals`."""
        columns = self.table.columns
        for block in self.blocks(assess=content != "values"):
            if content == "flags":
                arrays, names = [flag_words(flags) for flags in block.flags.T], columns
            elif content == "intervals":
                arrays = [self.numbers(end) for ends in zip(block.low.T, block.high.T, strict=True) for end in ends]
                names = [f"{column}_{end}" for column in columns for end in ("low", "high")]
            else:
                arrays, names = [self.numbers(values) for values in block.values.T], columns
            yield pa.table([*block.areas.columns, *arrays], [*block.areas.column_names, *names])

    def numbers(self, values: Floats) -> pa.Array:
        """The values as an Arrow array, with nulls for NaN, and counts as integers."""
        return pa.array(values, from_pandas=True).cast(pa.int64() if self.whole else pa.float64())

    def _values(self, size: int, subtotals: bool) -> Iterator[tuple[pa.Table, Floats, Bools, Bools]]:
        table = self.table
        if isinstance(table, Table):
            for rows in self.selection.rows(table, size):
                counts = _matrix(rows)
                if subtotals:
                    subject = subject_of(self.selection.release.manifest.specification, table)
                    counts = np.hstack([counts, counts @ subject.subtotalling.T])
                neither = np.zeros(counts.shape, bool)
                yield rows.select(KEYS), counts, neither, neither
            return
        for read in zip(*(self.selection.rows(source, size, like=table) for source in table.sources), strict=True):
            terms = [_matrix(rows) @ weights for rows, weights in zip(read, table.sources.values(), strict=True)]
            outcome = table.published(np.sum(terms, axis=0))
            yield read[0].select(KEYS), outcome.values, outcome.approximate, outcome.unbounded

    @cached_property
    def _estimates(self) -> ds.Dataset:
        return ds.dataset(sorted(self.selection.release.estimates(self.table.name).glob("*.parquet")), format="parquet")

    def _standard_errors(self, areas: pa.Table) -> Floats:
        errors, geoid = np.full((len(areas), len(self.table.lines)), np.nan), ds.field("geoid")
        for level in areas["level"].unique():
            rows = pc.equal(areas["level"], level)
            ids = areas["geoid"].filter(rows).combine_chunks()
            # The range lets Parquet's statistics skip other partitions.
            wanted = (ds.field("level") == level) & (geoid >= pc.min(ids)) & (geoid <= pc.max(ids)) & geoid.isin(ids)
            found = self._estimates.to_table([*KEYS, *(f"{c}_se" for c in self.table.columns)], filter=wanted)
            errors[rows.to_numpy()] = _matrix(found.take(pc.index_in(ids, found["geoid"].combine_chunks())))
        return errors


def figures_of(selection: Selection) -> list[Figures]:
    return [Figures(selection, table) for table in selection.tables]


def all_notes(selection: Selection) -> list[str]:
    """The release's notes, then those of the tables, each once."""
    tables: dict[str, list[str]] = {}
    for figures in figures_of(selection):
        for note in figures.notes:
            tables.setdefault(note, []).append(figures.table.name)
    everywhere = len(selection.tables)
    return [*selection.notes, *(n if len(t) == everywhere else f"{', '.join(t)}: {n}" for n, t in tables.items())]


def flag_words(flags: Ints) -> pa.Array:
    return pa.array(FLAGS).take(flags)


def _matrix(rows: pa.Table) -> Floats:
    return as_matrix(rows.drop(KEYS))
