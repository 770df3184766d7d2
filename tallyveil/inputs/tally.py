"""Check the values of each row, and tally the rows by leaf and cell into Parquet pieces."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil import sql
from tallyveil.inputs.codes import (
    BLANK,
    MISSING,
    ROUNDED,
    UNKNOWN,
    amounts_in,
    read_counts,
    read_values,
    tidy,
)
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.layouts import BLANKS_KEPT, layout_of
from tallyveil.inputs.misreadings import kept_missing, misreadings, of_amounts
from tallyveil.inputs.rows import RowReader, without_missing
from tallyveil.readers import Batch, Column
from tallyveil.readers.column import matching
from tallyveil.runtime.arrays import Bools
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.households import Linkage
from tallyveil.spec.universe import Universe
from tallyveil.spec.zeros import within_any

COUNT_COLUMN = "count"
# Joins the parts of a household's id. It is ASCII's separator of units, which no id has.
ID_SEPARATOR = "\x1f"


class Tallier(RowReader):
    """Pieces have `leaf`, its ancestors `level1`... where the file names them, `n`, `origin`, and a `RowLayout`'s.

    Bit i of `blanks` says that attribute i was blank. With households, a person has `household`, and `own{i}` for each
    attribute i that members share, which is BLANK where the row leaves it to the others.
    """

    def records(
        self,
        file: InputFile,
        universe: Universe,
        count: str | None,
        defines_areas: bool,
        linkage: Linkage | None = None,
        shared: Collection[str] = (),
    ) -> list[Path]:
        required, optional = _columns(universe.domain)
        if linkage:
            own = linkage.households.of(shared)
            required, optional = [*required, *linkage.key, *_columns(own)[0]], optional + _columns(own)[1]
        counted = count or COUNT_COLUMN
        if counted.casefold() in (name.casefold() for name in (*required, *optional, *self.hierarchy.columns)):
            counted = ""
        else:
            (required if count and not universe.counts_by_type_are_invariant else optional).append(counted)
        layout, pieces = layout_of(universe), list[Path]()
        for batch in self._batches(universe.name, file, required, optional, defines_areas, [counted]):
            values, unread = self._values(batch, universe.domain)
            rows: dict[str, Any] = {"origin": self._origins(batch)} | layout.columns(values, unread)
            rows["blanks"] = _blanks(batch, universe.domain, values, counted in batch.table.column_names)
            if counted in batch.table.column_names:
                column, reading = Column.of(without_missing(batch, counted)), self.readings[universe.name]
                rows["n"] = read_counts(column.texts)[column.rows]
                self._note("bad_count", batch, counted, rows["n"] < 0)
                reading.count_column, reading.factor = counted, int(np.gcd.reduce(rows["n"], initial=reading.factor))
                reading.filled_rows += int(np.count_nonzero(rows["n"]))
            if universe.cells.zeros:
                ruled_out = within_any(universe.domain, universe.cells.zeros, values)
                self._note("structural_zero", batch, "", ruled_out & ~unread & (rows.get("n", 1) != 0))
            if linkage:
                inside = linkage.inside(values) & ~unread & (rows.get("n", 1) != 0)
                rows["household"] = self._household(batch, linkage, inside)
                rows |= self._shared(batch, linkage, own, inside)
            codes = self._area_codes(batch, defines_areas)
            places = {f"code{i}": column.rows for i, column in enumerate(codes.values())}
            tally = self._tally(pa.table(rows | places), len(places), layout.merged)
            texts = {name: column.texts.take(tally[f"code{i}"]) for i, (name, column) in enumerate(codes.items())}
            piece = self._ids(batch, texts, tally["origin"].to_numpy())
            piece |= {name: tally[name] for name in tally.column_names if name not in places}
            pieces.append(self.write(universe.name, len(pieces), piece))
            self.faults.rows[f"input.{universe.name}"] += len(tally)
            self.readings[universe.name].records += pc.sum(tally["n"]).as_py() or 0
        return pieces

    def households(self, file: InputFile, linkage: Linkage, listed: Collection[str]) -> list[Path]:
        """Pieces of a file of households. Unless ids repeat, it need not say where they lie: `leaf` is then null."""
        pieces, own = list[Path](), linkage.households.of(listed)
        required, optional = _columns(own)
        for batch in self._batches(
            "households", file, [*linkage.key, *required], optional, False, needs_areas=linkage.id_repeats
        ):
            origins, leaves = self._origins(batch), pa.nulls(len(batch.lines), pa.string())
            if self._says_where(batch):
                codes = self._area_codes(batch, False)
                texts = {name: column.texts.take(column.rows) for name, column in codes.items()}
                leaves = self._ids(batch, texts, origins)["leaf"]
            ids = self._household(batch, linkage, np.ones(len(origins), bool))
            piece = {"leaf": leaves, "origin": origins, "household": ids}
            for axis, values in zip(own.attributes, self._values(batch, own)[0].T, strict=True):
                piece[f"own{linkage.households.position(axis.name)}"] = values.astype(np.int16)
            pieces.append(self.write("households", len(pieces), piece))
            self.faults.rows["input.households"] += len(origins)
            self.readings["households"].records += len(origins)
        return pieces

    def _household(self, batch: Batch, linkage: Linkage, inside: Bools) -> pa.Array:
        """The id of each row's household. It is not read for the rows that are outside, and is null there."""
        parts = []
        for name in linkage.key:
            column = Column.of(without_missing(batch, name))
            ids = tidy(column.texts)
            for rule, pattern in (
                ("blank_household", rf"^(#.*[A!?]|\\N|[^\pL\pN]*)$|{MISSING}"),
                ("rounded_household", ROUNDED),
            ):
                self._note(rule, batch, name, matching(ids, pattern)[column.rows] & inside)
            parts.append(ids.take(pa.array(column.rows, mask=~inside)))
        return pc.binary_join_element_wise(*parts, ID_SEPARATOR) if len(parts) > 1 else parts[0]

    def _shared(self, batch: Batch, linkage: Linkage, own: Domain, inside: Bools) -> dict[str, NDArray[np.int16]]:
        """What each row says of its household's own attributes. A blank or an `unknown` says nothing."""
        columns = {}
        for axis in own.attributes:
            column = Column.of(without_missing(batch, str(axis.column), kept_missing(batch, axis)))
            silent = [BLANK] if axis.unknown is None else [axis.values.index(axis.unknown)]
            stated = inside & ~np.isin(read_values(axis, column.texts), silent)[column.rows]
            values = self._values(batch, own.of([axis.name]), stated)[0][:, 0]
            columns[f"own{linkage.households.position(axis.name)}"] = np.where(stated, values, BLANK).astype(np.int16)
        return columns

    def _tally(self, rows: pa.Table, codes: int, merged: bool) -> pa.Table:
        """The rows that count somebody, with equal ones added up if they are to be `merged`."""
        self.database.register("batch", rows)
        text = sql.query("input_tally", codes=range(codes), counted="n" in rows.column_names, merged=merged)
        tally = self.database.sql(text).to_arrow_table()
        self.database.unregister("batch")
        return tally

    def areas(self, file: InputFile) -> list[Path]:
        """Pieces of the public list of leaves, with `kind0`... in place of `cell` and `n`."""
        pieces: list[Path] = []
        further = [kind for kind in self.kinds if kind not in self.hierarchy.cut_by]
        for batch in self._batches("areas", file, further, [], defines_areas=True):
            texts = {name: column.texts.take(column.rows) for name, column in self._area_codes(batch, True).items()}
            origins = self._origins(batch)
            piece = self._ids(batch, texts, origins) | {"origin": origins}
            for i, (kind, width) in enumerate(self.kinds.items()):
                if kind not in further:
                    piece[f"kind{i}"] = texts[kind]
                    continue
                column = self._codes(batch, kind, width, (width or 1) - 1, defines=True, is_kind=True)
                piece[f"kind{i}"] = pc.if_else(pc.equal(column.texts, ""), None, column.texts).take(column.rows)
            pieces.append(self.write("areas", len(pieces), piece))
            self.faults.rows["input.areas"] += len(origins)
        return pieces

    def _values(self, batch: Batch, domain: Domain, checked: Bools | bool = True) -> tuple[Values, Bools]:
        """Rows by attributes, and the rows in which some value cannot be read. Such a value is given as 0."""
        unread = np.zeros(len(batch.lines), bool)
        table = np.empty((len(batch.lines), len(domain.attributes)), np.int32, order="F")
        positions = {}
        for axis in domain.axes.values():
            if axis.column not in batch.table.column_names:
                continue
            column = Column.of(without_missing(batch, str(axis.column), kept_missing(batch, axis)))
            values = read_values(axis, column.texts)
            self._reading.misreadings.update(misreadings(batch, axis, column, values, checked))
            found = positions[axis.name] = values.take(column.rows)
            if axis.amount:
                amounts = amounts_in(axis, column.texts, values).take(column.rows)[(found >= 0) & checked]
                tally = self._reading.clipped.setdefault(axis.name, np.zeros(2, np.int64))
                tally += (amounts < axis.amount.low).sum(), (amounts > axis.amount.high).sum()
                self._reading.misreadings.update(of_amounts(axis, amounts))
            if (values < 0).any():
                self._note("blank_value", batch, str(axis.column), (found == BLANK) & checked)
                self._note(
                    "bad_birth" if axis.births else "bad_amount" if axis.amount else "unknown_code",
                    batch,
                    str(axis.column),
                    (found == UNKNOWN) & checked,
                )
                unread |= found < 0
            if axis.name == axis.attribute:
                table[:, domain.position(axis.name)] = np.maximum(found, 0)
            else:
                implied = np.array(axis.group, np.int32).take(positions[axis.attribute], mode="clip")
                self._note("recode_disagrees", batch, str(axis.column), (implied != found) & ~unread & checked)
        return table, unread


def _columns(domain: Domain) -> tuple[list[str], list[str]]:
    """The columns that a file must have, and those that it may have."""
    return [str(axis.column) for axis in domain.attributes], [axis.column for axis in domain.recodes if axis.column]


def _blanks(batch: Batch, domain: Domain, values: Values, counted: bool) -> NDArray[np.int64]:
    """A bit for each attribute that a row has no answer to. In `counted` rows only a blank, as it may be a total."""
    bits = np.zeros(len(values), np.int64)
    for at, axis in enumerate(domain.attributes[:BLANKS_KEPT]):
        rows = np.flatnonzero(np.isin(values[:, at], [*axis.blanks]) if axis.blanks else False)
        if counted and len(rows):
            column = Column.of(batch.table[str(axis.column)].take(rows))
            rows = rows[matching(tidy(column.texts), "^$")[column.rows]]
        bits[rows] |= 1 << at
    return bits
