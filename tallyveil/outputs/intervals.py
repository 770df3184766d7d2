"""Write `intervals` and `subtotals`, with the same files and rows as `tables`, and sum up their errors."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tallyveil.estimate.estimation import Estimation
from tallyveil.geography.public import Part
from tallyveil.margins.ends import Ends
from tallyveil.margins.sources import Margins, Source, counts_in
from tallyveil.margins.statistics import statistic_ends
from tallyveil.margins.subjects import subjects_of
from tallyveil.outputs.batches import Batch, batches_of, file_name, parts_of
from tallyveil.outputs.layout import KEYS, ReleaseFolder, interval_files
from tallyveil.runtime.arrays import Bools, Floats
from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.compiled import compiled
from tallyveil.runtime.workers import Workers
from tallyveil.spec.specification import Specification

# By the source's number, the level, the universe, and the table or None for the total. Each has the number of values
# and the sum of their expected errors; the number that are not zero and the sum of their half-widths; and the areas.
Tally = dict[tuple[int, str, str, str | None], Floats]


@dataclass(frozen=True)
class IntervalsWriter:
    """The first of the `sources` is published. Any other is only summed up, as a check."""

    estimation: Estimation
    release: ReleaseFolder
    sources: list[Source]

    def write(self, workers: Workers) -> list[list[dict[str, Any]]]:
        """Returns each source's mean errors and margins, as the manifest states them."""
        of_parts = workers.later("write intervals", self._write_files, parts_of(self.estimation, self.release))
        tallies, sums = [self._write_files(None), *of_parts()], defaultdict[Any, Any](float)
        for key, values in (entry for tally in tallies for entry in tally.items()):
            sums[key] = sums[key] + values
        found: list[list[dict[str, Any]]] = [[] for _ in self.sources]
        for key in sorted(sums, key=lambda key: self.release.groupings.index(key[1])):
            values, errors, shown, halves, areas = sums[key].tolist()
            error, margin = _mean(errors, values), _mean(halves, shown)
            names = dict(zip(("level", "universe", "table"), key[1:], strict=True))
            found[key[0]].append(names | {"areas": int(areas), "error": error, "margin": margin})
        return found

    def _write_files(self, part: Part | None) -> Tally:
        name, batches = file_name(part), batches_of(self.estimation, self.release, part)
        tally: Tally = defaultdict(lambda: np.zeros(5))
        with ExitStack() as stack:
            writers = {}
            for folder, (columns, whole) in interval_files(self.estimation.specification, name).items():
                fields = [pa.field(column, pa.int64() if whole else pa.float64(), not whole) for column in columns]
                schema = pa.schema([("level", pa.string()), ("geoid", pa.string()), *fields])
                path = stack.enter_context(atomic_file(self.release.path / folder / name))
                writers[folder] = stack.enter_context(_writer(path, schema))
            for batch in batches:
                for number, source in enumerate(self.sources):
                    for folder, ends in self._intervals(source, batch, partial(_add, tally, (number, batch[0]))):
                        if not number and folder in writers:
                            writers[folder].write_table(_rows(batch, ends, writers[folder].schema))
        return dict(tally)

    def _intervals(self, source: Source, batch: Batch, add: Any) -> Iterator[tuple[str, Ends]]:
        """Each folder's intervals. `add` is given those that are summed up, in the areas that can hold anybody."""
        (level, _, areas), estimation = batch, self.estimation
        specification, inhabitable = estimation.specification, np.bincount(areas.groups, minlength=areas.count) > 0

        @cache
        def margins(universe: str) -> Margins:
            subjects = subjects_of(specification, universe)
            return source.margins(estimation.tree, subjects, areas, counts_in(estimation.solution, subjects, areas))

        for universe in specification.counted:
            if subjects := subjects_of(specification, universe.name).at(areas.depth):
                published, _, ends = margins(universe.name)
                shown = published > 0
                shown[:, 0] = True  # the total
                sums = _sums(ends, shown, inhabitable)
            for subject in subjects:
                table, name = subject.table, subject.table.name if subject.start else None
                if table in specification.tables or not subject.start:
                    add(universe.name, name, sums[subject.start + table.inner_lines], inhabitable.sum())
                if subject.start:
                    yield f"intervals/{table.name}", ends[:, subject.lines]
                    yield f"subtotals/{table.name}", ends[:, subject.subtotals]
        for derived in specification.derived_at(level):
            ends = statistic_ends(specification, derived, lambda universe: margins(universe)[:2])
            sums = _sums(ends, ~np.isnan(ends.error), inhabitable)
            add(derived.universe, derived.name, sums, inhabitable.sum())
            yield f"intervals/{derived.name}", ends


def mean_margins(specification: Specification, errors: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each level and universe of `errors`: the margin of the total, and the mean of the tables' of counts."""
    counts, found = {table.name for table in specification.tables}, []
    for total in (each for each in errors if each["table"] is None):
        place = {key: total[key] for key in ("level", "universe", "areas")}
        margins = [
            e["margin"]
            for e in errors
            if e["table"] in counts and e["margin"] is not None and place.items() <= e.items()
        ]
        found.append(
            place
            | {"total_half_width": total["margin"], "cell_half_width": round(fmean(margins), 3) if margins else None}
        )
    return found


def _mean(total: float, count: float) -> float | None:
    """To three digits. The first rounding keeps the order of summing from deciding a tie."""
    return float(f"{round(total / count, 9):.3g}") if count else None


def _add(tally: Tally, key: tuple[int, str], universe: str, table: str | None, sums: Floats, areas: int) -> None:
    tally[*key, universe, table] += [*sums.sum(axis=0), areas]


def _sums(ends: Ends, shown: Bools, inhabitable: Bools) -> Floats:
    """For each line, the first four figures of a `Tally`, over the inhabitable areas."""
    low, high, error, shown = map(np.ascontiguousarray, (ends.low, ends.high, ends.error, shown))
    return _summed(low, high, error, shown, inhabitable)


@compiled
def _summed(low: NDArray[Any], high: NDArray[Any], error: Floats, shown: Bools, inhabitable: Bools) -> Floats:
    sums = np.zeros((low.shape[1], 4))
    for area in np.flatnonzero(inhabitable):
        for line in range(len(sums)):
            width = float(high[area, line] - low[area, line])
            counted = shown[area, line] & math.isfinite(width)
            sums[line, 0] += math.isfinite(error[area, line])
            sums[line, 1] += 0.0 if math.isnan(error[area, line]) else error[area, line]
            sums[line, 2] += counted
            sums[line, 3] += width / 2 if counted else 0.0
    return sums


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    whole = {field.name: "DELTA_BINARY_PACKED" for field in schema if field.type == pa.int64()}  # quick, and small
    options = {"write_statistics": KEYS, "use_dictionary": ["level"], "column_encoding": whole}
    return pq.ParquetWriter(path, schema, compression="zstd", **options)


def _rows(batch: Batch, ends: Ends, schema: pa.Schema) -> pa.Table:
    level, ids, _ = batch
    columns = np.empty((2 * ends.low.shape[1], len(ids)), ends.low.dtype)
    columns[::2], columns[1::2] = ends.low.T, ends.high.T
    arrays = [pa.array(each, from_pandas=True) for each in columns]
    return pa.table([pa.repeat(level, len(ids)), ids, *arrays], schema=schema)
