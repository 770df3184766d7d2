"""How the confidential pieces of a universe say what each row counts: by a cube's cell, or value by value."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallyveil import sql
from tallyveil.geography.tree import Tree
from tallyveil.inputs.digests import cell_digests, record_digests
from tallyveil.runtime.arrays import Bools
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.universe import Universe

# So many attributes have a bit in a row's `blanks`.
BLANKS_KEPT = 62


@dataclass(frozen=True)
class RowLayout(ABC):
    """Every row has a `cell`, which tells at least its residence type, or is -1 if some value could not be read."""

    # Whether equal rows are added up.
    merged: ClassVar[bool]
    universe: Universe

    @abstractmethod
    def columns(self, values: Values, unread: Bools) -> dict[str, NDArray[Any]]:
        """The columns that say what some records are."""

    @abstractmethod
    def position(self, at: int) -> str:
        """In SQL: the position of a row's value of one attribute."""

    @abstractmethod
    def record(self, without: int | None = None) -> str:
        """In SQL: one value that tells different records apart, leaving one attribute aside if it is given."""

    @abstractmethod
    def with_digests(self, database: duckdb.DuckDBPyConnection, pieces: list[Path]) -> str:
        """In SQL: the pieces, with each record's `digest`."""

    @abstractmethod
    def answers(self, folder: Path, depth: int) -> Path:
        """The cross-tab that has a level's counts in the universe's cells."""

    @abstractmethod
    def write_answers(self, database: duckdb.DuckDBPyConnection, pieces: list[Path], tree: Tree, folder: Path) -> None:
        """Write every level's `answers`. Those `by_cell` must be written."""

    def by_cell(self, folder: Path, depth: int) -> Path:
        """The cross-tab of a level's areas by the column `cell`."""
        return folder / f"{self.universe.name}-{depth}.parquet"

    @property
    def residence_type(self) -> str:
        """In SQL: the number of a row's residence type."""
        return self.position(0) if self.universe.types > 1 else "0"

    @property
    def stated(self) -> dict[str, str]:
        """In SQL, by attribute: a row's `position`, or null where it was blank."""
        attributes = enumerate(self.universe.domain.attributes[:BLANKS_KEPT])
        return {axis.name: f"if((blanks >> {at}) & 1 = 1, NULL, {self.position(at)})" for at, axis in attributes}


class CellLayout(RowLayout):
    """A cube's rows have only their `cell`."""

    merged = True

    def columns(self, values: Values, unread: Bools) -> dict[str, NDArray[Any]]:
        cell = Marginal(self.universe.domain.attributes).cell_of(self.universe.domain, values)
        return {"cell": np.where(unread, -1, cell)}

    def position(self, at: int) -> str:
        return f"cell // {self._step(at)} % {self.universe.domain.shape[at]}"

    def record(self, without: int | None = None) -> str:
        return "cell" if without is None else f"(cell - {self.position(without)} * {self._step(without)})"

    def with_digests(self, database: duckdb.DuckDBPyConnection, pieces: list[Path]) -> str:
        digests = cell_digests(self.universe.domain)
        database.register("digests", pa.table({"cell": np.arange(len(digests), dtype=np.int32), "digest": digests}))
        return f"{sql.parquet(pieces)} JOIN digests USING (cell)"

    def answers(self, folder: Path, depth: int) -> Path:
        return self.by_cell(folder, depth)

    def write_answers(self, database: duckdb.DuckDBPyConnection, pieces: list[Path], tree: Tree, folder: Path) -> None:
        """Nothing more is written, as the cross-tabs `by_cell` are the answers."""

    def _step(self, at: int) -> int:
        return math.prod(self.universe.domain.shape[at + 1 :])


class ValueLayout(RowLayout):
    """A programme's rows have `value0`... and their `digest`, and `cell` is the residence type alone."""

    merged = False  # few of its records are equal

    def columns(self, values: Values, unread: Bools) -> dict[str, NDArray[Any]]:
        domain = self.universe.domain
        cell = Marginal(domain.attributes[: self.universe.types > 1]).cell_of(domain, values)
        positions = {self.position(at): column.astype(np.int16) for at, column in enumerate(values.T)}
        return {"cell": np.where(unread, -1, cell), **positions, "digest": record_digests(domain, values)}

    def position(self, at: int) -> str:
        return f"value{at}"

    def record(self, without: int | None = None) -> str:
        if without is None:
            return "digest"
        columns = (self.position(at) for at in range(len(self.universe.domain.shape)) if at != without)
        return f"concat_ws(':', {', '.join(['0', *columns])})"

    def with_digests(self, database: duckdb.DuckDBPyConnection, pieces: list[Path]) -> str:
        return sql.parquet(pieces)

    def answers(self, folder: Path, depth: int) -> Path:
        return self.by_cell(folder / "marginals", depth)

    def write_answers(self, database: duckdb.DuckDBPyConnection, pieces: list[Path], tree: Tree, folder: Path) -> None:
        """Each marginal is counted from the records at its lowest level, and added up from there."""
        programme, leaf, records = self.universe.programme, len(tree.cuts) - 1, folder / "marginals" / "records"
        records.parent.mkdir(exist_ok=True)
        columns = ", ".join(["area", "n", *map(self.position, range(len(programme.domain.attributes)))])
        placed = f"{sql.parquet(pieces)} JOIN {sql.parquet(tree.id_file(leaf))} ON id = leaf"
        database.execute(f"COPY (SELECT {columns} FROM {placed}) TO {sql.literal(records)} (FORMAT parquet)")
        for depth in range(programme.depth, -1, -1):
            text = sql.query(
                "crosstab_marginals",
                records=records,
                steps=[tree.id_file(below) for below in range(leaf, depth, -1)],
                cells=[self._cell_of(marginal) for marginal in programme.marginals if marginal.depth == depth],
                below=self.answers(folder, depth + 1) if depth < programme.depth else None,
                out=self.answers(folder, depth),
            )
            database.execute(text)
        records.unlink()

    def _cell_of(self, marginal: Marginal) -> str:
        """In SQL: the one cell of the marginal that a record counts in."""
        cell = "0"
        for axis in marginal.axes:
            value = self.position(self.universe.domain.position(axis.name))
            position = value if axis.name == axis.attribute else f"{list(axis.group)}[{value} + 1]"
            cell = f"({cell}) * {len(axis.values)} + {position}"
        return f"{marginal.start} + {cell}"


LAYOUTS: dict[str, type[CellLayout | ValueLayout]] = {"cells": CellLayout, "tables": ValueLayout}


def layout_of(universe: Universe) -> RowLayout:
    return LAYOUTS[universe.cells.measure](universe)
