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
from tallyveil.privacy.ledger import Fingerprints, Headcounts
from tallyveil.runtime.arrays import Sparse
from tallyveil.runtime.atomic import write_json
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Domain
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Crosstabs:
    folder: Path

    def _path(self, universe: Universe, depth: int) -> Path:
        """For a programme, the count of each residence type."""
        return self.folder / f"{universe.name}-{depth}.parquet"

    def _answers(self, universe: Universe, depth: int) -> Path:
        path = self._path(universe, depth)
        return self.folder / "marginals" / path.name if universe.programme else path

    def write(self, database: duckdb.DuckDBPyConnection, universe: Universe, pieces: list[Path], tree: Tree) -> None:
        self.folder.mkdir(exist_ok=True)
        leaf = len(tree.cuts) - 1
        for depth in range(leaf, -1, -1):
            source = pieces if depth == leaf else self._path(universe, depth + 1)
            ids, out = tree.id_file(min(depth + 1, leaf)), self._path(universe, depth)
            database.execute(sql.query("crosstab", source=source, from_pieces=depth == leaf, ids=ids, out=out))
        if universe.programme:
            self._write_marginals(database, universe, pieces, tree)

    def _write_marginals(
        self, database: duckdb.DuckDBPyConnection, universe: Universe, pieces: list[Path], tree: Tree
    ) -> None:
        programme, leaf, records = universe.programme, len(tree.cuts) - 1, self.folder / "marginals" / "records"
        assert programme
        records.parent.mkdir(exist_ok=True)
        columns = ", ".join(["area", "n", *(f"value{at}" for at in range(len(universe.domain.attributes)))])
        placed = f"{sql.parquet(pieces)} JOIN {sql.parquet(tree.id_file(leaf))} ON id = leaf"
        database.execute(f"COPY (SELECT {columns} FROM {placed}) TO {sql.literal(records)} (FORMAT parquet)")
        for depth in range(programme.depth, -1, -1):
            text = sql.query(
                "crosstab_marginals",
                records=records,
                steps=[tree.id_file(below) for below in range(leaf, depth, -1)],
                cells=[
                    _cell_of(universe.domain, marginal) for marginal in programme.marginals if marginal.depth == depth
                ],
                below=self._answers(universe, depth + 1) if depth < programme.depth else None,
                out=self._answers(universe, depth),
            )
            database.execute(text)
        records.unlink()

    def read(self, universe: Universe, partition: Partition) -> Sparse:
        """A partition's areas by cells."""
        first, stop = partition.areas.start, partition.areas.stop
        with pq.ParquetFile(self._answers(universe, partition.depth)) as file:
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


def _cell_of(domain: Domain, marginal: Marginal) -> str:
    """In SQL: the one cell of the marginal that a record counts in."""
    cell = "0"
    for axis in marginal.axes:
        value = f"value{domain.position(axis.name)}"
        position = value if axis.name == axis.attribute else f"{list(axis.group)}[{value} + 1]"
        cell = f"({cell}) * {len(axis.values)} + {position}"
    return f"{marginal.start} + {cell}"
