"""Some or all of a release's tables, read back in the order of publication."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallyveil.errors import ConfigError
from tallyveil.geography.names import AreaNames
from tallyveil.outputs.layout import KEYS, SUMMARY
from tallyveil.outputs.seeded import WARNING
from tallyveil.published.opening import Published
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.parquet import read_matrix
from tallyveil.spec.derived import Derived
from tallyveil.spec.dimensions import Layout, layout_of
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.tables import Table

AnyTable: TypeAlias = Table | Derived
# Gives a file's rows in at least one batch.
Reader: TypeAlias = Callable[[pq.ParquetFile], Iterable[pa.Table]]


@dataclass(frozen=True)
class Selection:
    """The tables of a release that are read, and as `levels` the levels and kinds of area."""

    release: Published
    tables: tuple[AnyTable, ...]
    levels: tuple[str, ...]
    names: AreaNames

    @classmethod
    def of(
        cls, release: Published, names: Sequence[str] = (), levels: Sequence[str] = (), areas: AreaNames | None = None
    ) -> "Selection":
        """Select the named tables and levels, or all if none are. `areas` replaces the release's names of areas."""
        specification = release.manifest.specification
        hierarchy = specification.hierarchy
        known: dict[str, AnyTable] = {table.name: table for table in specification.tables}
        known |= {table.name: table for table in specification.derived}
        for key, asked, choices in (("table", names, list(known)), ("level", levels, release.groupings)):
            for name in (name for name in asked if name not in choices):
                raise unknown_name(key, name, choices)
        needed = min(map(hierarchy.depth_needed, levels or release.groupings))
        for table in (known[name] for name in names if known[name].depth < needed):
            lowest = hierarchy.names[table.depth]
            raise ConfigError(f"The table {table.name} is published only down to {lowest}. Choose another level.")
        if not (tables := tuple(known[name] for name in dict.fromkeys(names or known) if known[name].depth >= needed)):
            raise ConfigError(f"No table is published for {' or '.join(levels)}. Choose a higher level.")
        chosen = tuple(level for level in release.groupings if not levels or level in levels)
        return cls(release, tables, chosen, AreaNames.read(release) if areas is None else areas)

    def of_changes(self, named: bool) -> "Selection":
        """Only the tables that have changes from the period before. If they were `named`, all must have."""
        manifest = self.release.manifest
        if not manifest.follows:
            raise ConfigError(f"{self.release.path} has no changes, as it was made without `follows`.")
        kept = tuple(t for t in self.tables if isinstance(t, Table) and t.name not in manifest.follows.new_tables)
        for table in (table for table in self.tables if named and table not in kept):
            raise ConfigError(f"The table {table.name} has no changes. Only counts that both periods publish have.")
        return replace(self, tables=kept)

    @property
    def private(self) -> bool:
        return self.release.private

    @property
    def notes(self) -> list[str]:
        """What a reader of the counts must be told."""
        manifest = self.release.manifest
        provenance, guarantee = manifest.provenance, manifest.specification.guarantee
        budget = f"rho {float(guarantee.rho):.6g}, epsilon {guarantee.epsilon:.6g}, delta {float(guarantee.delta):g}"
        notes = [
            *([] if self.private else [WARNING]),
            f"Data set: {provenance.dataset}" + (f", period {provenance.period}" if provenance.period else ""),
            f"Made by Tallyveil. The counts hold random noise ({budget}), so small ones can be far from the truth.",
        ]
        for name, (low, high) in manifest.specification.amounts.items():
            notes.append(f"Values of {name} were clipped to the range {low:,} to {high:,}.")
        if margins := manifest.margins_of_error:
            notes.append(margins.note)
        return notes

    @property
    def has_intervals(self) -> bool:
        return self.release.manifest.margins_of_error is not None

    def layout(self, table: AnyTable) -> Layout:
        if isinstance(table, Derived):
            return table.layout
        specification = self.release.manifest.specification
        return layout_of(
            table, specification.document.tables[table.name], specification.universe(table.universe).domain
        )

    def levels_of(self, table: AnyTable) -> list[str]:
        hierarchy = self.release.manifest.specification.hierarchy
        return [level for level in self.levels if hierarchy.depth_needed(level) <= table.depth]

    def areas(self, table: AnyTable) -> pa.Table:
        """The `level` and `geoid` of each of the table's rows."""
        source = next(iter(table.sources)) if isinstance(table, Derived) else table
        return pa.concat_tables(self.rows(source, 1_000_000, columns=KEYS, like=table))

    def rows(
        self,
        table: AnyTable,
        size: int,
        columns: list[str] | None = None,
        folder: str = "tables",
        like: AnyTable | None = None,
    ) -> Iterator[pa.Table]:
        """The stored rows of the areas that `like` has, `size` at a time: the larger areas, then the leaves.

        Where there are none, as for a kind of area that no leaf is in, there is one empty batch.
        """
        return self._batches(table, size, folder, like, partial(_stored, size=size, columns=columns))

    def matrices(
        self, table: AnyTable, size: int, folder: str = "tables", like: AnyTable | None = None, ids: pa.Array = None
    ) -> Iterator[tuple[pa.Table, Floats]]:
        """The same batches as `rows` gives, each as its keys and a matrix of its numbers, with NaN for null.

        With `ids`, other areas may be left out.
        """
        read = partial(_packed, levels=pa.array(self.levels_of(like or table), pa.string()), ids=ids)
        for rows in self._batches(table, size, folder, like, read):
            numbers = rows["numbers"].combine_chunks()
            yield rows.select(KEYS), numbers.flatten().to_numpy().reshape(len(rows), numbers.type.list_size)

    def _batches(
        self, table: AnyTable, size: int, folder: str, like: AnyTable | None, read: Reader
    ) -> Iterator[pa.Table]:
        levels, leaf = self.levels_of(like or table), self.release.manifest.specification.hierarchy.leaf
        files = self.release.folder(f"{folder}/{table.name}")
        held, given = None, False
        for path in [files / SUMMARY, *(sorted(files.glob("part-*.parquet")) if leaf in levels else ())]:
            with pq.ParquetFile(path) as file:
                for rows in read(file):
                    kept = rows.filter(pc.is_in(rows["level"], pa.array(levels, pa.string())))
                    held = kept if held is None else pa.concat_tables([held, kept])
                    while len(held) >= size:
                        yield held.slice(0, size)
                        held, given = held.slice(size), True
        if held is not None and (len(held) or not given):
            yield held


def _stored(file: pq.ParquetFile, size: int, columns: list[str] | None) -> Iterable[pa.Table]:
    if not file.metadata.num_rows:
        return [file.read(columns)]
    return (pa.Table.from_batches([batch]) for batch in file.iter_batches(size, columns=columns))


def _packed(file: pq.ParquetFile, levels: pa.Array, ids: pa.Array | None) -> Iterator[pa.Table]:
    """Each row group with any of the areas. Its numbers are one column of lists, as Arrow's work is by the column."""
    columns, keys = file.schema.names[len(KEYS) :], [file.read_row_group(g, KEYS) for g in range(file.num_row_groups)]
    wanted = [group for group, rows in enumerate(keys) if _has_any(rows["level"], levels)]
    for groups in [[group] for group in wanted if ids is None or _has_any(keys[group]["geoid"], ids)] or [[]]:
        numbers = read_matrix(file, groups, columns).ravel() if groups else np.zeros(0)
        rows = keys[groups[0]] if groups else file.read_row_groups([], KEYS)
        yield rows.append_column("numbers", pa.FixedSizeListArray.from_arrays(numbers, len(columns)))


def _has_any(values: pa.ChunkedArray, among: pa.Array) -> bool:
    return bool(pc.any(pc.is_in(values, among)).as_py())
