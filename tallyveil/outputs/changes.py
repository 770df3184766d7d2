"""Write `changes`: each count less that of the period before, with its interval, in the files and rows of `tables`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.past.following import Drift, add_drift
from tallyveil.geography.public import Part
from tallyveil.margins.changes import change_ends, variance_of
from tallyveil.outputs.batches import batches_of, file_name, parts_of
from tallyveil.outputs.layout import KEYS, SUMMARY, ReleaseFolder, change_columns, tables_in
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.parquet import as_matrix, read_file, write_file
from tallyveil.runtime.workers import Workers
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table


@dataclass(frozen=True)
class Periods:
    """A release, and its copy of the period before. `sources` has, for each file's name, the past's with its areas."""

    release: ReleaseFolder
    past: ReleaseFolder
    tables: tuple[str, ...]
    sources: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, specification: Specification, release: ReleaseFolder, earlier: Specification) -> "Periods":
        past, leaf = release.past, earlier.hierarchy.leaf
        sources = {path.name: [SUMMARY] * (leaf != specification.hierarchy.leaf) for path in release.paths}
        sources[SUMMARY] = [SUMMARY]
        if leaf == specification.hierarchy.leaf:
            old, new = (
                pa.chunked_array(read_file(p, [leaf])[0].combine_chunks() for p in f.paths) for f in (past, release)
            )
            rows, starts = pc.index_in(new, old).fill_null(-1).to_numpy(), [part.rows.start for part in past.parts]
            for part in release.parts:
                numbers = np.unique(np.searchsorted(starts, rows[part.rows.start : part.rows.stop], "right"))
                sources[part.name] = [past.parts[number - 1].name for number in numbers if number]
        elif leaf in release.groupings:
            sources[SUMMARY] += [part.name for part in past.parts]
        return cls(release, past, tuple(table.name for table in comparable(specification, earlier)), sources)

    def tables_in(self, specification: Specification, name: str) -> list[Table]:
        return [table for table in tables_in(specification, "tables", name) if table.name in self.tables]

    def before(self, folder: str, name: str, keys: pa.Table, width: int) -> Floats:
        """The past's values in a table's folder, for the `keys` of the file `name`. It has NaN for what it lacks."""
        found = np.full((len(keys), width), np.nan)
        for path in (self.past.path / folder / source for source in self.sources[name]):
            if path.exists():
                rows = read_file(path)
                places = pc.index_in(_joined(keys), _joined(rows)).fill_null(-1).to_numpy()
                found[places >= 0] = as_matrix(rows.drop(KEYS))[places[places >= 0]]
        return found


def comparable(specification: Specification, earlier: Specification) -> list[Table]:
    """The tables that count the same things in both periods."""
    before = {_counted(earlier, table) for table in earlier.tables}
    return [table for table in specification.tables if _counted(specification, table) in before]


def _counted(specification: Specification, table: Table) -> tuple[object, ...]:
    """What a table counts, by the values' codes, as their order may change."""
    axes = specification.universe(table.universe).domain.axes
    boxes = ({(name, axes[name].values[at]) for name in line.box for at in line.box[name]} for line in table.lines)
    return table.name, table.universe, *table.columns, *map(frozenset, boxes)


@dataclass(frozen=True)
class ChangesWriter:
    """`standard_errors` is how many of them the past's intervals reach, and how many the release's."""

    estimation: Estimation
    periods: Periods
    standard_errors: tuple[float, float]

    def write(self, workers: Workers) -> None:
        of_parts = workers.later("write changes", self._write_files, parts_of(self.estimation, self.periods.release))
        self._write_files(None)
        of_parts()

    def _write_files(self, part: Part | None) -> None:
        periods, name = self.periods, file_name(part)
        tables = periods.tables_in(self.estimation.specification, name)
        for table, drift in self._drifts(part, tables).items():
            rows, folder, lines = (
                read_file(periods.release.tables(table.name) / name),
                f"intervals/{table.name}",
                len(table.lines),
            )
            keys = rows.select(KEYS)
            change = as_matrix(rows.drop(KEYS)) - periods.before(f"tables/{table.name}", name, keys, lines)
            ends, own = periods.before(folder, name, keys, 2 * lines), periods.release.path / folder / name
            both = ends, as_matrix(read_file(own).drop(KEYS)) if own.exists() else np.nan * ends
            before, now = (
                variance_of(e[:, ::2], e[:, 1::2], z) for e, z in zip(both, self.standard_errors, strict=True)
            )
            values = np.stack([change.T, *(end.T for end in change_ends(change, before, now, drift))], axis=1)
            blank, whole = np.isnan(values), np.nan_to_num(values).astype(np.int64)
            columns = [
                pa.array(x, mask=m) for x, m in zip(*(a.reshape(3 * lines, -1) for a in (whole, blank)), strict=True)
            ]
            rows = pa.table([*keys.columns, *columns], [*KEYS, *change_columns(table)])
            write_file(rows, periods.release.changes(table.name) / name, write_statistics=KEYS)

    def _drifts(self, part: Part | None, tables: Sequence[Table]) -> dict[Table, Drift]:
        """Each table's rows by its lines."""
        estimation, found = self.estimation, {table: list[Floats]() for table in tables}
        for _, ids, areas in batches_of(estimation, self.periods.release, part) if tables else ():
            for universe in {table.universe for table in tables if table.depth >= areas.depth}:
                own = [table for table in tables if table.universe == universe and table.depth >= areas.depth]
                lines = sp.hstack([table.matrix for table in own], format="csr").astype(np.float32)
                drift = np.zeros((2, len(ids), lines.shape[1]), np.float32)
                for partition, members in areas.by_partition(estimation.tree):
                    add_drift(
                        PartitionJob(estimation, universe, partition), members.astype(np.float32), lines, Drift(*drift)
                    )
                starts = np.cumsum([len(table.lines) for table in own])[:-1]
                for table, piece in zip(own, np.split(drift, starts, axis=2), strict=True):
                    found[table].append(piece)
        return {table: Drift(*np.concatenate(pieces, axis=1)) for table, pieces in found.items()}


def _joined(rows: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(rows["level"], rows["geoid"], "\0").combine_chunks()
