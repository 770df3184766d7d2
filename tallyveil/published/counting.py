"""Add up a release's tables and replicates by district."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.outputs.layout import SUMMARY
from tallyveil.outputs.margins import MarginsOfError
from tallyveil.published.districts import DistrictList
from tallyveil.published.opening import Published
from tallyveil.runtime.arrays import Ints, Sparse
from tallyveil.spec.domain import unknown_name

MOST_DISTRICTS = 20_000


def count(release: Published, members: DistrictList, tables: list[str], columns: list[str], scratch: Path) -> pa.Table:
    """A row for each district and line: `district, table, column, label, count, low, high`.

    With no replicates, `low` and `high` are null.
    """
    specification, stated = release.manifest.specification, release.manifest.margins_of_error
    lines = [(table.name, line.column, line.label) for table in specification.tables for line in table.lines]
    chosen = np.ones(len(lines), bool)
    for at, (key, names) in enumerate((("table", tables), ("column", columns))):
        known = dict.fromkeys(line[at] for line in lines)
        if unknown := [name for name in names if name not in known]:
            raise unknown_name(key, unknown[0], known)
        chosen &= [not names or line[at] in names for line in lines]
    at_level = specification.tables_at(members.level)
    for table in (table for table in specification.tables if table not in at_level):
        if table.name in tables or {*table.columns} & {*columns} or not at_level:
            raise ConfigError(
                f"The table {table.name} is published only down to {specification.hierarchy.names[table.depth]}, so "
                f"it cannot be added up over a list. Only tables of each {members.level} can."
            )
        chosen &= [line[0] != table.name for line in lines]
    if not chosen.any():
        raise ConfigError("No --column is in any --table. Leave out one of the two.")
    coded = members.rows["district"].combine_chunks().dictionary_encode()
    districts = len(coded.dictionary)
    if districts > MOST_DISTRICTS:
        raise ConfigError(f"The list has {districts:,} districts, and the limit is {MOST_DISTRICTS:,}. Split it.")
    parts = [path.name for path in release.paths]
    files = parts if members.level == specification.hierarchy.leaf else [SUMMARY]
    with sql.connect(scratch) as database:
        database.register("listed", pa.table({"geoid": members.rows["geoid"], "district": coded.indices}))
        database.register("leaves", members.leaves)
        database.execute("CREATE VIEW members AS SELECT leaf AS geoid, district FROM listed JOIN leaves USING (geoid)")
        blocks: list[Ints] = []
        for table in specification.tables:
            if table not in at_level:
                blocks += [np.zeros(districts, np.int64)] * len(table.lines)
                continue
            paths = [release.tables(table.name) / name for name in files]
            text = sql.query("query_counts", parts=paths, level=members.level, columns=table.columns)
            blocks += database.execute(text).fetchnumpy().values()
        published = np.column_stack(blocks)
        ends = [pa.nulls(districts * int(chosen.sum()), pa.int64())] * 2
        if stated:
            margins = MarginsOfError(specification, stated.replicates, stated.missed)
            units = _units(database, margins, [release.invariants / p for p in parts], districts)
            replicates = _replicates(database, margins, [release.replicates / p for p in parts], districts)
            ends = [end[:, chosen].ravel() for end in margins.bounds(published, units, replicates)]
    district, line = np.repeat(np.arange(districts), chosen.sum()), np.tile(np.flatnonzero(chosen), districts)
    texts = [pc.take(pa.array(field), line) for field in zip(*lines, strict=True)]
    values = [coded.dictionary.take(district), *texts, published[:, chosen].ravel(), *ends]
    return pa.table(values, ["district", "table", "column", "label", "count", "low", "high"])


def _units(database: duckdb.DuckDBPyConnection, margins: MarginsOfError, parts: list[Path], districts: int) -> Ints:
    residence = margins.specification.residence
    if not residence:
        return np.ones((districts, 1), np.int64)
    units = np.zeros((districts, len(residence.codes)), np.int64)
    for district, code, number in database.execute(sql.query("query_units", parts=parts)).fetchall():
        units[district, residence.codes.index(code)] = number
    return units


def _replicates(
    database: duckdb.DuckDBPyConnection, margins: MarginsOfError, parts: list[Path], districts: int
) -> Sparse:
    text = sql.query("query_replicates", parts=parts, first_cell=margins.specification.first_cells, cells=margins.cells)
    district, position, stand_in, estimate = database.execute(text).fetchnumpy().values()
    where = np.tile(district, 2), np.concatenate([position, position + margins.cells])
    return sp.csr_array(
        (np.concatenate([stand_in, estimate]), where), (districts, 2 * margins.replicates * margins.cells)
    )
