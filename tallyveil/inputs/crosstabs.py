"""The confidential cross-tabs: for each universe and level, the count in each area and non-empty cell."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow.parquet as pq
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.geography.tree import Partition, Tree
from tallyveil.inputs.layouts import layout_of
from tallyveil.privacy.ledger import Fingerprints, Headcounts
from tallyveil.runtime.arrays import Sparse
from tallyveil.runtime.atomic import write_json
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Crosstabs:
    folder: Path

    def write(self, database: duckdb.DuckDBPyConnection, universe: Universe, pieces: list[Path], tree: Tree) -> None:
        self.folder.mkdir(exist_ok=True)
        layout, leaf = layout_of(universe), len(tree.cuts) - 1
        for depth in range(leaf, -1, -1):
            source = pieces if depth == leaf else layout.by_cell(self.folder, depth + 1)
            ids, out = tree.id_file(min(depth + 1, leaf)), layout.by_cell(self.folder, depth)
            database.execute(sql.query("crosstab", source=source, from_pieces=depth == leaf, ids=ids, out=out))
        layout.write_answers(database, pieces, tree, self.folder)

    def read(self, universe: Universe, partition: Partition) -> Sparse:
        """A partition's areas by cells."""
        first, stop = partition.areas.start, partition.areas.stop
        with pq.ParquetFile(layout_of(universe).answers(self.folder, partition.depth)) as file:
            spans = [file.metadata.row_group(g).column(0).statistics for g in range(file.num_row_groups)]
            groups = [g for g, span in enumerate(spans) if span.max >= first and span.min < stop]
            area, cell, n = (column.to_numpy() for column in file.read_row_groups(groups, use_threads=False))
        rows = slice(*np.searchsorted(area, [first, stop]))
        return sp.csr_array((n[rows], (area[rows] - first, cell[rows])), shape=(stop - first, universe.width))

    def leaf_counts(self, tree: Tree) -> dict[str, str]:
        """For each universe, in SQL: the number `n` of its records in each `leaf`."""
        depth = len(tree.cuts) - 1
        placed = f"JOIN {sql.parquet(tree.id_file(depth))} USING (area)"
        return {
            path.name.partition("-")[0]: f"(SELECT id AS leaf, n FROM {sql.parquet(path)} {placed})"
            for path in sorted(self.folder.glob(f"*-{depth}.parquet"))
        }

    def write_fingerprints(self, fingerprints: Fingerprints, headcounts: Headcounts) -> None:
        write_json(self.folder / "fingerprints.json", asdict(fingerprints) | {"headcounts": asdict(headcounts)})

    def fingerprints(self) -> Fingerprints:
        stored = self._stored()
        return Fingerprints(tuple(stored["records"]), stored["whole"])

    def headcounts(self) -> Headcounts:
        return Headcounts.from_json(self._stored()["headcounts"])

    def _stored(self) -> Any:
        return json.loads((self.folder / "fingerprints.json").read_text(encoding="utf-8"))
