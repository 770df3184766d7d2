"""A table's values with all that a reader is told of each: its interval, its expected error and its flags."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from tallyveil.margins.subjects import Subject, subject_of
from tallyveil.outputs.layout import KEYS
from tallyveil.published.tables import AnyTable, Selection
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.parquet import as_matrix
from tallyveil.spec.derived import Derived
from tallyveil.spec.dimensions import Layout
from tallyveil.spec.statistics import Outcome
from tallyveil.spec.tables import Table

VALUES_PER_BLOCK = 500_000
# A flag is a sum of these bits.
UNRELIABLE, APPROXIMATE, BLANK, UNASSESSED, AT_LEAST, AT_MOST = 1, 2, 4, 8, 16, 32
UNBOUNDED = AT_LEAST | AT_MOST
WORDS = {
    UNRELIABLE: "unreliable",
    APPROXIMATE: "approximate",
    BLANK: "base too small",
    UNASSESSED: "not assessed",
    AT_LEAST: "at least",
    AT_MOST: "at most",
}
FLAGS = [", ".join(word for bit, word in WORDS.items() if flag & bit) for flag in range(2 ** len(WORDS))]


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive areas by a table's lines. What is not known is NaN.

    `areas` has `level` and `geoid`, and `name` if any area of the release has one. A value that rests on an open band
    is NaN, and one of its ends is its bound.
    """

    areas: pa.Table
    values: Floats
    low: Floats
    high: Floats
    error: Floats
    flags: Ints

    @property
    def bounds(self) -> Floats:
        """Where a flag says "at least" or "at most", the number that it means."""
        return np.where(self.flags & AT_LEAST, self.low, self.high)

    @property
    def words(self) -> pa.Array:
        """The flags in words, row after row. "at least" and "at most" have the bound after them."""
        words, bounded = pa.array(FLAGS).take(self.flags.ravel()), self.flags & UNBOUNDED > 0
        bounds = self.bounds[bounded]
        texts = (f"{FLAGS[flag]} {plain(bound)}" for flag, bound in zip(self.flags[bounded], bounds, strict=True))
        return pc.replace_with_mask(words, bounded.ravel(), pa.array(texts, pa.string()))


def assessed(areas: pa.Table, outcome: Outcome, low: Floats, high: Floats, error: Floats, share: float) -> Block:
    """The values with their flags. One is unreliable if its error is over this `share` of it, or has no bound."""
    values, side = outcome.values, outcome.unbounded
    blank, one_sided = np.isnan(values), np.isnan(low) != np.isnan(high)
    flags = UNRELIABLE * ((error > share * np.abs(values)) | one_sided) + APPROXIMATE * outcome.approximate
    flags += BLANK * blank + UNASSESSED * (np.isnan(error) & ~blank & ~one_sided)
    if side.any():
        flags = np.select([side > 0, side < 0], [AT_LEAST, AT_MOST], flags)
        low, high = np.where(side > 0, np.fmin(low, values), low), np.where(side < 0, np.fmax(high, values), high)
        values = np.where(side, np.nan, values)
    return Block(areas, values, low, high, error, flags)


def of_counts(counts: Floats) -> Outcome:
    return Outcome(counts, counts, np.zeros(counts.shape, bool), np.zeros(counts.shape, np.int8))


def plain(value: float) -> str:
    """A number with no exponent and no trailing zeros."""
    return np.format_float_positional(value + 0.0, trim="-")


def coded(values: Floats | Ints) -> tuple[list[Any], Ints]:
    """The different values, and each value's place among them. They are few, so each is put into words only once."""
    found = pa.array(values.ravel()).dictionary_encode()
    return found.dictionary.to_pylist(), found.indices.to_numpy().astype(np.int64).reshape(values.shape)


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

    @cached_property
    def layout(self) -> Layout:
        """Its lines, and then its subtotals, in the cross of its dimensions."""
        layout = self.selection.layout(self.table)
        if isinstance(self.table, Derived):
            return layout
        subtotals = np.column_stack(np.unravel_index(self._subject.places, layout.shape))
        return replace(layout, positions=np.vstack([layout.positions, subtotals]))

    @property
    def columns(self) -> list[str]:
        """The names of its lines, and then of its subtotals."""
        return [*self.table.columns, *(self._subject.subtotal_columns if self.whole else ())]

    @property
    def _subject(self) -> Subject:
        assert isinstance(self.table, Table)
        return subject_of(self.selection.release.manifest.specification, self.table)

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
        if isinstance(table, Derived) and table.min_base:
            notes.append(
                f"A value comes from the published counts, and is blank if its base is under {table.min_base}."
            )
        if self.banded:
            notes.append(
                "A value is flagged as approximate if it rests on a band of several numbers. Its interval allows for "
                "that too."
            )
        if self.may_be_unbounded:
            notes.append(
                'A value that rests mostly on an open band is blank. It is flagged as "at least" the low end of its '
                'interval, or as "at most" the high end.'
            )
        return notes

    def blocks(self, assess: bool = True, subtotals: bool = False, width: int = 0) -> Iterator[Block]:
        """Read the table a block of areas at a time, and without `assess` only its values.

        With `subtotals`, those follow its lines, as in `layout`. `width` is the size of the caller's row for an area.
        """
        selection, table = self.selection, self.table
        size = max(VALUES_PER_BLOCK // max(len(self.columns if subtotals else table.lines), width), 1)
        margins = selection.release.manifest.margins_of_error if assess else None
        share = float(selection.release.manifest.specification.quality.unreliable_above)
        folders = ["intervals", "subtotals"][: 1 + (subtotals and self.has_subtotals)] if margins else []
        ends = zip(*(selection.matrices(table, size, folder) for folder in folders), strict=True)
        for areas, outcome in self._values(size, subtotals):
            values = outcome.values
            low, high, error = np.full((3, *values.shape), np.nan)
            if margins:
                both = np.hstack([numbers for _, numbers in next(ends)])
                low[:, : both.shape[1] // 2], high[:, : both.shape[1] // 2] = both[:, ::2], both[:, 1::2]
                error = margins.error_of(values, low, high)
            elif assess and self.has_estimates:
                error[:, : len(table.lines)] = self._standard_errors(areas)
            if selection.names:
                areas = areas.append_column("name", selection.names.of(areas["level"], areas["geoid"]))
            yield assessed(areas, outcome, low, high, error, share)

    def wide(self, content: str = "values") -> Iterator[pa.Table]:
        """A row an area, and a column for each line's `values` or `flags`, or two for its `intervals`."""
        return (self.wide_rows(block, content) for block in self.blocks(assess=content != "values"))

    def wide_rows(self, block: Block, content: str) -> pa.Table:
        """One block's rows of `wide`."""
        names, height = self.table.columns, len(block.areas)
        if content == "flags":
            cells = block.words.take(np.arange(block.flags.size).reshape(block.flags.shape).T.ravel())
        elif content == "intervals":
            cells = self.numbers(np.stack([block.low.T, block.high.T], axis=1).ravel())
            names = [f"{column}_{end}" for column in names for end in ("low", "high")]
        else:
            cells = self.numbers(block.values.T.ravel())
        columns = [cells.slice(at * height, height) for at in range(len(names))]
        return pa.table([*block.areas.columns, *columns], [*block.areas.column_names, *names])

    def numbers(self, values: Floats) -> pa.Array:
        """The values as an Arrow array, with nulls for NaN, and counts as integers."""
        return pa.array(values, from_pandas=True).cast(pa.int64() if self.whole else pa.float64())

    def _values(self, size: int, subtotals: bool) -> Iterator[tuple[pa.Table, Outcome]]:
        table = self.table
        if isinstance(table, Table):
            for areas, counts in self.selection.matrices(table, size):
                counts = np.hstack([counts, counts @ self._subject.subtotalling.T]) if subtotals else counts
                yield areas, of_counts(counts)
            return
        for read in zip(*(self.selection.matrices(source, size, like=table) for source in table.sources), strict=True):
            terms = [counts @ weights for (_, counts), weights in zip(read, table.sources.values(), strict=True)]
            yield read[0][0], table.published(np.sum(terms, axis=0))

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
            found = found.take(pc.index_in(ids, found["geoid"].combine_chunks()))
            errors[rows.to_numpy()] = as_matrix(found.drop(KEYS))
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
