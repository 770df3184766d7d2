"""Add up a release's tables by district, and work out their statistics and intervals."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.geography.public import FOLDERS
from tallyveil.geography.tree import build_tree
from tallyveil.margins.ends import Ends
from tallyveil.margins.files import ErrorFiles
from tallyveil.margins.replicated import replicated
from tallyveil.margins.sources import Margins, Posterior, capacity_of
from tallyveil.margins.statistics import statistic_ends
from tallyveil.margins.subjects import subject_of, subjects_of
from tallyveil.margins.sums import Areas
from tallyveil.published.districts import DistrictList
from tallyveil.published.figures import VALUES_PER_BLOCK, Block, assessed, of_counts
from tallyveil.published.opening import Published
from tallyveil.published.tables import AnyTable, Selection
from tallyveil.runtime.arrays import Ints, Sparse, sum_rows
from tallyveil.spec.derived import Derived
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.tables import Table

MOST_DISTRICTS = 20_000


def count(release: Published, members: DistrictList, tables: list[str], columns: list[str], scratch: Path) -> pa.Table:
    """A row for each district and line: `district, table, column, label, count, low, high, flag`.

    In a release with no margins of error, `low` and `high` are null.
    """
    selection, coded = (
        _selected(release, members.level, tables, columns),
        members.rows["district"].combine_chunks().dictionary_encode(),
    )
    if (districts := len(coded.dictionary)) > MOST_DISTRICTS:
        raise ConfigError(f"The list has {districts:,} districts, and the limit is {MOST_DISTRICTS:,}. Split it.")
    listed = pa.table({"geoid": members.rows["geoid"], "district": coded.indices})
    counts, found = cache(lambda table: _summed(selection, table, listed, districts)), []
    with sql.connect(scratch) as database:
        margins = None
        if release.manifest.margins_of_error:
            database.register("listed", listed)
            database.register("leaves", members.leaves)
            database.execute(
                "CREATE VIEW members AS SELECT leaf AS geoid, district FROM listed JOIN leaves USING (geoid)"
            )
            margins = _margins(selection, database, counts, districts, scratch)
        for table in selection.tables:
            block, chosen = _block(release, table, counts, margins), np.isin(table.columns, columns or table.columns)
            district, line = np.indices(block.values.shape).reshape(2, -1)
            rows = {
                "district": district,
                "table": pa.repeat(table.name, len(line)),
                "column": pc.take(table.columns, line),
            }
            rows["label"] = pc.take([each.label for each in table.lines], line)
            for name, values in (("count", block.values), ("low", block.low), ("high", block.high)):
                rows[name] = pa.array(values.ravel(), pa.float64(), from_pandas=True)
            found.append(pa.table(rows | {"flag": block.words}).filter(chosen[line]))
    together = pa.concat_tables(found).sort_by("district")
    return together.set_column(0, "district", coded.dictionary.take(together["district"]))


def _selected(release: Published, level: str, tables: list[str], columns: list[str]) -> Selection:
    """The named tables that have any of the named columns."""
    whole = Selection.of(release)
    owners = {column: table.name for table in whole.tables for column in table.columns}
    for column in (column for column in columns if column not in owners):
        raise unknown_name("column", column, owners)
    selection = Selection.of(release, tables, [level], whole.names)
    if not columns:
        return selection
    if not (names := [owners[column] for column in columns if not tables or owners[column] in tables]):
        raise ConfigError("No --column is in any --table. Leave out one of the two.")
    return Selection.of(release, sorted(names, key=[*owners.values()].index), [level], whole.names)


def _summed(selection: Selection, table: Table, listed: pa.Table, districts: int) -> Ints:
    """Districts by the table's lines."""
    sums, ids = np.zeros((districts, len(table.lines)), np.int64), listed["geoid"].combine_chunks()
    for areas, numbers in selection.matrices(table, max(8 * VALUES_PER_BLOCK // len(table.lines), 1), ids=ids):
        at = pc.index_in(ids, areas["geoid"].combine_chunks())
        counts = numbers[at.drop_null().to_numpy()].astype(np.int64)
        sums += sum_rows(counts, listed["district"].filter(at.is_valid()).to_numpy(), districts)
    return sums


def _block(
    release: Published, table: AnyTable, counts: Callable[[Table], Ints], margins: Callable[[str], Margins] | None
) -> Block:
    specification, stated = release.manifest.specification, release.manifest.margins_of_error
    ends: Ends | None = None
    if isinstance(table, Derived):
        outcome = table.published(
            np.sum([counts(source) @ weights for source, weights in table.sources.items()], axis=0)
        )
        ends = statistic_ends(specification, table, lambda universe: margins(universe)[:2]) if margins else None
    else:
        outcome = of_counts(counts(table).astype(float))
        ends = margins(table.universe).ends[:, subject_of(specification, table).lines] if margins else None
    low = high = error = np.full(outcome.values.shape, np.nan)
    if ends and stated:
        low, high, error = ends.low, ends.high, stated.error_of(outcome.values, ends.low, ends.high)
    return assessed(pa.table({}), outcome, low, high, error, float(specification.quality.unreliable_above))


def _margins(
    selection: Selection,
    database: duckdb.DuckDBPyConnection,
    counts: Callable[[Table], Ints],
    districts: int,
    scratch: Path,
) -> Callable[[str], Margins]:
    """The districts' margins in the selected tables, by universe. The database has the view `members`."""
    release, manifest = selection.release, selection.release.manifest
    specification, stated, cuts = manifest.specification, manifest.margins_of_error, manifest.partitions
    assert stated
    for name in FOLDERS:  # for their hashes
        release.folder(name)
    tree, hierarchy = build_tree(database, specification, release.path, scratch / "tree", cuts), specification.hierarchy
    listed = database.execute(
        f"SELECT area, district FROM members JOIN {sql.parquet(tree.id_file(hierarchy.leaf_depth))} ON id = geoid"
    )
    leaves, groups = (column.astype(np.int64) for column in listed.fetchnumpy().values())
    areas = Areas.of_leaves(tree, hierarchy.depth_needed(selection.levels[0]), leaves, groups, districts)
    cells = _replicates(database, release, stated.replicates, areas.count) if stated.from_replicates else []
    needed = {
        source for table in selection.tables for source in (table.sources if isinstance(table, Derived) else [table])
    }

    @cache
    def of(universe: str) -> Margins:
        subjects = subjects_of(specification, universe)
        published = np.zeros((areas.count, subjects.width(areas.depth)), np.int64)
        for table in (table for table in needed if table.universe == universe):
            published[:, subjects.named[table.name].lines] = counts(table)
        if not cells:
            return Posterior(ErrorFiles(release.errors, cuts)).margins(tree, subjects, areas, published)
        span = slice(first := specification.first_cells[universe], first + specification.universe(universe).width)
        each = (subjects.counts(of_side[:, span], areas.depth) for of_side in cells)
        capacity = capacity_of(tree, subjects, areas)
        return Margins(
            published, *replicated(published, zip(each, each, strict=True), stated.missed[universe], capacity)
        )

    return of


def _replicates(database: duckdb.DuckDBPyConnection, release: Published, count: int, districts: int) -> list[Sparse]:
    """Each replicate's stand-in and then its estimate, as districts by the cells of all the universes."""
    specification = release.manifest.specification
    cells, parts = (
        sum(universe.width for universe in specification.counted),
        [release.replicates / p.name for p in release.paths],
    )
    text = sql.query("query_replicates", parts=parts, first_cell=specification.first_cells, cells=cells)
    district, position, stand_in, estimate = database.execute(text).fetchnumpy().values()
    where = np.tile(district, 2), np.concatenate([position, position + cells])
    wide = sp.csc_array((np.concatenate([stand_in, estimate]), where), (districts, 2 * count * cells))
    return [wide[:, at : at + cells].tocsr() for at in range(0, wide.shape[1], cells)]
