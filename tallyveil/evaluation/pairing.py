"""Put every area's true and published cells side by side, a part of the release at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.evaluation.scope import cells_at
from tallyveil.gate.counts import positions
from tallyveil.geography.public import VALUES_PER_PART
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.reading import CheckedInput
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.outputs.microdata import id_columns
from tallyveil.outputs.sums import groupings
from tallyveil.published.records import read_records
from tallyveil.runtime.arrays import Ints, Sparse, sum_rows
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.cells import Records
from tallyveil.spec.households import members_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


@dataclass(frozen=True, eq=False)
class Pairs:
    """Some areas of one level or kind. `true` and `published` are areas by cells, for each universe."""

    level: str
    ids: pa.Array
    true: dict[str, Sparse]
    published: dict[str, Sparse]


@dataclass(frozen=True)
class Pairing:
    """The input was read as `source`. `kinds` are the kinds of area that only it has, by their number there.

    `folder` is private. A stored row lists an area's true cells, its published cells, and last its number of leaves on
    the spine. It leaves out the cells that mean nothing at its level.
    """

    specification: Specification
    source: Specification
    release: ReleaseFolder
    kinds: dict[int, str]
    folder: Path

    @property
    def levels(self) -> list[str]:
        return [*self.release.groupings, *self.kinds.values()]

    def place_truth(self, checked: CheckedInput) -> bool:
        """Sort the input by the release's parts. False if some record lies off the release's spine."""
        areas, leaf, database = self.release.paths, self.specification.hierarchy.leaf, checked.database
        spine = [self.release.spine / path.name for path in areas]
        self.folder.mkdir()
        for universe in self.specification.universes:
            out, layout = self.folder / f"true-{universe.name}.parquet", layout_of(self.source.universe(universe.name))
            columns = [layout.position(layout.universe.domain.position(a.name)) for a in universe.domain.attributes]
            rows = {"pieces": checked.pieces[universe.name], "columns": columns, "merged": layout.merged}
            home = universe.name if self.specification.members else None
            database.execute(sql.query("evaluation_truth", **rows, home=home, spine=spine, leaf=leaf, out=out))
            if database.execute(f"SELECT 1 FROM {sql.parquet(out)} WHERE part IS NULL LIMIT 1").fetchall():
                return False
        if self.kinds:
            out = self.folder / "kinds.parquet"
            database.execute(sql.query("evaluation_kinds", kinds=self.kinds, areas=areas, leaf=leaf, out=out))
        return True

    def pair_part(self, part: int) -> Ints:
        """Store one part's leaves, and its share of each larger area. Returns levels by the sum of their rows."""
        specification, path = self.specification, self.release.paths[part]
        areas, leaf = read_file(path), specification.hierarchy.leaf
        ids = areas[leaf].combine_chunks()
        if self.kinds:
            listed = self._part_of("kinds", part)
            at = pc.index_in(ids, listed["leaf"].cast(pa.string()))
            for number, kind in self.kinds.items():
                areas = areas.append_column(kind, listed[f"kind{number}"].cast(pa.string()).take(at))
        true = self._tabulated({u.name: self._true_records(u, part, ids) for u in specification.universes}, len(ids))
        published = self._tabulated({u.name: self._records(u, path, areas) for u in specification.universes}, len(ids))
        spine = positions(read_file(self.release.spine / path.name, [leaf])[leaf], ids)
        on_spine = sp.csr_array(np.bincount(spine, minlength=len(ids))[:, None])
        cells, larger, totals = sp.hstack([*true, *published, on_spine], format="csr"), [], []
        for number, level, area_ids, group in groupings(areas):
            summed = sum_rows(cells, group, len(area_ids))
            kept = [cells_at(specification, universe, level) for universe in specification.counted]
            summed.data *= np.concatenate([*kept, *kept, [True]])[summed.indices]
            summed.eliminate_zeros()
            lists = [pa.ListArray.from_arrays(summed.indptr, a.astype(np.int64)) for a in (summed.indices, summed.data)]
            rows = pa.table(
                [pa.repeat(number, len(area_ids)), area_ids, *lists], ["grouping", "geoid", "cells", "counts"]
            )
            totals.append(summed.sum(axis=0))
            if level == leaf:
                pq.write_table(rows, self.folder / f"leaves-{part}.parquet")
            else:
                larger.append(rows)
        pq.write_table(pa.concat_tables(larger), self.folder / f"larger-{part}.parquet")
        return np.array(totals)

    def leaves(self, part: int) -> Pairs:
        return self._pairs(self.specification.hierarchy.leaf, read_file(self.folder / f"leaves-{part}.parquet"))

    def larger(self, level: str) -> Iterator[Pairs]:
        """The areas of one level or kind above the leaves, in batches."""
        sums = [self.folder / f"larger-{part}.parquet" for part in range(len(self.release.paths))]
        lines = sum(len(table.lines) for table in self.specification.tables)
        with sql.connect(self.folder, threads=1) as database:
            text = sql.query("evaluation_level", sums=sums, grouping=self.levels.index(level))
            held: list[pa.RecordBatch] = []
            for batch in database.sql(text).to_arrow_reader(max(VALUES_PER_PART // lines, 1)):
                rows = pa.Table.from_batches([*held, batch])
                unfinished = pc.equal(rows["geoid"], rows["geoid"][-1])  # the next batch may have more of this area
                held = rows.filter(unfinished).to_batches()
                yield self._pairs(level, rows.filter(pc.invert(unfinished)))
            if held:
                yield self._pairs(level, pa.Table.from_batches(held))

    def split(self, rows: Sparse) -> tuple[dict[str, Sparse], dict[str, Sparse]]:
        """The true and the published cells in stored rows."""
        names = [universe.name for universe in self.specification.counted]
        starts = np.cumsum([0, *[universe.width for universe in self.specification.counted] * 2])
        blocks = [rows[:, starts[i] : starts[i + 1]] for i in range(2 * len(names))]
        return dict(zip(names, blocks, strict=False)), dict(zip(names, blocks[len(names) :], strict=True))

    def _pairs(self, level: str, rows: pa.Table) -> Pairs:
        """Areas with no leaf on the spine are left out: they are empty by public knowledge."""
        ids, cells, counts = (rows[name].combine_chunks() for name in ("geoid", "cells", "counts"))
        areas = ids.dictionary_encode()
        width = 2 * sum(universe.width for universe in self.specification.counted) + 1
        where = areas.indices.take(pc.list_parent_indices(cells)).to_numpy(), cells.flatten().to_numpy()
        matrix = sp.csr_array((counts.flatten().to_numpy(), where), shape=(len(areas.dictionary), width))
        kept = np.flatnonzero(matrix[:, [width - 1]].toarray())
        return Pairs(level, areas.dictionary.take(kept), *self.split(matrix[kept]))

    def _tabulated(self, records: dict[str, Records], areas: int) -> list[Sparse]:
        if members := self.specification.members:
            records = records | {members.name: members_of(records["persons"], records["households"])}
        return [universe.cells.tabulate(records[universe.name], areas) for universe in self.specification.counted]

    def _records(self, universe: Universe, part: Path, areas: pa.Table) -> Records:
        specification, path = self.specification, self.release.microdata(universe.name) / part.name
        ids = id_columns(specification, universe) if specification.members else []
        return read_records(specification.hierarchy, universe, path, areas, self.folder, ids)[0]

    def _true_records(self, universe: Universe, part: int, ids: pa.Array) -> Records:
        """One part's records, with the release's attributes."""
        rows, attributes = self._part_of(f"true-{universe.name}", part), len(universe.domain.attributes)
        area, counts = positions(rows["leaf"], ids), rows["n"].to_numpy()
        values = np.empty((len(area), attributes), np.int32, order="F")
        for at in range(attributes):
            values[:, at] = rows[f"attribute{at}"].to_numpy()
        if "home" not in rows.column_names:
            return Records(area, values, counts)
        # Persons and households have the same homes, so their ranks agree. Origins would not fit 32 bits.
        ranks = np.unique(np.append(rows["home"].to_numpy(), -1), return_inverse=True)[1]
        return Records(area, values, counts, ranks[:-1] - 1)

    def _part_of(self, name: str, part: int) -> pa.Table:
        return pq.read_table(self.folder / f"{name}.parquet", filters=[("part", "=", part)], partitioning=None)
