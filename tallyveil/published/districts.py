"""Read lists of the smallest areas, or of a grid's squares or pieces, and add up a release's tables by district."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.geography.names import AreaNames
from tallyveil.geography.public import FOLDERS
from tallyveil.geography.tree import build_tree
from tallyveil.inputs.codes import read_area_codes, tidy
from tallyveil.inputs.files import read_batches, read_header
from tallyveil.inputs.spellings import spelling_keys
from tallyveil.margins.files import ErrorFiles
from tallyveil.margins.replicated import replicated
from tallyveil.margins.sources import Posterior, capacity_of
from tallyveil.margins.subjects import subjects_of
from tallyveil.margins.sums import Areas
from tallyveil.outputs.layout import SUMMARY, ReleaseFolder
from tallyveil.published.opening import Published
from tallyveil.readers import fold
from tallyveil.runtime.arrays import Ints, Sparse
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.tables import Table

EXAMPLES = 3
MOST_DISTRICTS = 20_000


@dataclass(frozen=True)
class Listed:
    """A list as it was written. `rows` has `geoid` and `district`, and `level` is what any heading says they are of."""

    rows: pa.Table
    level: str | None = None


@dataclass(frozen=True)
class DistrictList:
    """A list in the release's spelling. `rows` has `geoid` and `district`, and `leaves` each `geoid`'s every `leaf`."""

    level: str
    rows: pa.Table
    leaves: pa.Table


def read_list(hierarchy: Hierarchy, path: Path, column: str | None, by: str | None, scratch: Path) -> Listed:
    """Read the ids in a file, with their districts from the column `by`. A file of one column needs no header."""
    names = [column] if column else [name for name in (hierarchy.code, "geoid", *_levels(hierarchy)) if name]
    levels = {fold(name): hierarchy.smallest for name in (hierarchy.code, hierarchy.levels[-1].column) if name}
    levels |= {fold(level): level for level in _levels(hierarchy)}
    header = read_header(path, [*names, *filter(None, [by])], scratch=scratch)
    found, first = next((name for name in names if fold(name) in map(fold, header)), column), []
    if not column and len(offered := {levels[name] for name in map(fold, header) if name in levels}) > 1:
        raise ConfigError(
            f"{path} has a column for each of {' and '.join(sorted(offered))}. With --id, name the one whose whole "
            f"areas are meant. To add up pieces, list their ids as the tables have them, headed {hierarchy.leaf}."
        )
    if found is None and len(header) == 1 and not by:
        found, first = header[0], [header[0]]
    if found is None:
        raise ConfigError(f"{path} has no column {' or '.join(dict.fromkeys(names))}. Name the ids' column with --id.")
    ids, districts = [pa.array(first, pa.string())], [pa.array([""] * len(first), pa.string())]
    for batch in read_batches(path, [found, *filter(None, [by])], scratch=scratch):
        ids.append(batch.text(found))
        districts.append(tidy(batch.text(by)) if by else pa.repeat("", len(batch.lines)))
        if batch.encoding and not all(name.isascii() for name in districts[-1].unique().to_pylist()):
            raise ConfigError(f"{batch.file} is not Unicode, so the names in {by} could be garbled. Save it as UTF-8.")
        if by and (blank := pc.index(districts[-1], "").as_py()) >= 0:
            raise ConfigError(f"{batch.file}, line {batch.lines[blank]}: {by} is blank. Fill it in, or remove the row.")
    listed = pa.table({"geoid": pa.concat_arrays(ids), "district": pa.concat_arrays(districts)})
    spelt: dict[str, str] = {}
    for name in listed["district"].unique().to_pylist():
        if (other := spelt.setdefault(name.casefold().rstrip("."), name)) != name:
            raise ConfigError(f'{path} has both "{other}" and "{name}" in {by}. Spell a district one way.')
    return Listed(listed, levels.get(fold(found)))


def typed(ids: Sequence[str]) -> Listed:
    return Listed(pa.table({"geoid": pa.array(ids, pa.string()), "district": pa.repeat("", len(ids))}))


def matched(hierarchy: Hierarchy, release: ReleaseFolder, listed: Listed) -> DistrictList:
    """Match the ids to the release's, and refuse an unknown or repeated one.

    Where the list leaves its level open, that is the one that knows most ids.
    """
    if not len(listed.rows):
        raise ConfigError(
            f"No {hierarchy.smallest} is listed. Give their ids as arguments, or a file of them with --file."
        )
    written, levels = listed.rows["geoid"].combine_chunks(), [listed.level] if listed.level else _levels(hierarchy)
    areas = pa.concat_tables(read_file(path, [*dict.fromkeys([*levels, hierarchy.leaf])]) for path in release.paths)
    spelt = {level: _spelt(hierarchy, level, written, areas[level].unique()) for level in levels}
    level = min(levels, key=lambda level: spelt[level].null_count)
    if len(unknown := written.filter(spelt[level].is_null())):
        raise ConfigError(
            f"{len(unknown):,} of the ids are not a {level} of this release, such as {_some(unknown)}. "
            f"Use the {level} ids in its tables, such as {areas[level][0]}. "
            "If the first is a heading, give it with --id."
        )
    rows = listed.rows.set_column(0, "geoid", spelt[level])
    counted = rows.group_by(["geoid", "district"]).aggregate([([], "count_all")])
    if len(repeated := counted["geoid"].filter(pc.greater(counted["count_all"], 1))):
        raise ConfigError(f"A {level} is listed twice, and would count twice: {_some(repeated)}. List each once.")
    return DistrictList(level, rows, pa.table({"geoid": areas[level], "leaf": areas[hierarchy.leaf]}))


def named(names: AreaNames, members: DistrictList, levels: Sequence[str]) -> dict[str, str]:
    """Each district's name: its own if it is an area of one of `levels`, and otherwise those of its first areas."""
    listed: dict[str, list[str]] = {}
    for geoid, district in zip(*members.rows.to_pydict().values(), strict=True):
        listed.setdefault(district, []).append(geoid)
    found = {}
    for district, ids in listed.items():
        own = [name for level in levels if (name := names.name(level, district)) != district]
        more = f" and {len(ids) - EXAMPLES:,} more" * (len(ids) > EXAMPLES)
        found[district] = own[0] if own else ", ".join(names.name(members.level, id_) for id_ in ids[:EXAMPLES]) + more
    return found


def _levels(hierarchy: Hierarchy) -> list[str]:
    """The levels whose areas a list may name."""
    return [*dict.fromkeys([hierarchy.smallest, hierarchy.leaf, *hierarchy.cut_by])]


def _spelt(hierarchy: Hierarchy, level: str, written: pa.Array, known: pa.Array) -> pa.Array:
    """The release's spelling of each id, or null."""
    declared = level == hierarchy.smallest
    width, may_lose = hierarchy.levels[-1].prefix if declared else None, (hierarchy.levels[0].prefix or 1) - 1
    codes = read_area_codes(written, width, may_lose, hierarchy.digits_only and declared)[0]
    at = pc.index_in(codes, known)
    if at.null_count and not width:
        at = pc.coalesce(at, pc.index_in(spelling_keys(codes), spelling_keys(known)))
    return known.take(at)


def _some(ids: pa.Array) -> str:
    return ", ".join(f'"{text[:40]}"' for text in ids[:EXAMPLES].to_pylist())


def count(release: Published, members: DistrictList, tables: list[str], columns: list[str], scratch: Path) -> pa.Table:
    """A row for each district and line: `district, table, column, label, count, low, high`.

    In a release with no margins of error, `low` and `high` are null.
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
        counts = {table: np.zeros((districts, len(table.lines)), np.int64) for table in specification.tables}
        for table in at_level:
            paths = [release.tables(table.name) / name for name in files]
            text = sql.query("query_counts", parts=paths, level=members.level, columns=table.columns)
            counts[table] = np.column_stack([*database.execute(text).fetchnumpy().values()])
        published, ends = np.hstack([*counts.values()]), [pa.nulls(districts * int(chosen.sum()), pa.int64())] * 2
        if stated:
            bounds = dict(
                _bounds(release, database, {table: counts[table] for table in at_level}, members.level, scratch)
            )
            both = np.concatenate([bounds.get(table, np.stack([own, own])) for table, own in counts.items()], axis=2)
            ends = [end[:, chosen].ravel() for end in both]
    district, line = np.repeat(np.arange(districts), chosen.sum()), np.tile(np.flatnonzero(chosen), districts)
    texts = [pc.take(pa.array(field), line) for field in zip(*lines, strict=True)]
    values = [coded.dictionary.take(district), *texts, published[:, chosen].ravel(), *ends]
    return pa.table(values, ["district", "table", "column", "label", "count", "low", "high"])


def _bounds(
    release: Published, database: duckdb.DuckDBPyConnection, counts: dict[Table, Ints], level: str, scratch: Path
) -> Iterator[tuple[Table, Ints]]:
    """Each table's low and high ends, from its districts' `counts`. The database has the view `members`."""
    specification, stated, cuts = (
        release.manifest.specification,
        release.manifest.margins_of_error,
        release.manifest.partitions,
    )
    assert stated
    for name in FOLDERS:  # for their hashes
        release.folder(name)
    tree, hierarchy = build_tree(database, specification, release.path, scratch / "tree", cuts), specification.hierarchy
    listed = database.execute(
        f"SELECT area, district FROM members JOIN {sql.parquet(tree.id_file(hierarchy.leaf_depth))} ON id = geoid"
    )
    leaves, groups = (column.astype(np.int64) for column in listed.fetchnumpy().values())
    areas = Areas.of_leaves(tree, hierarchy.depth_needed(level), leaves, groups, len(next(iter(counts.values()))))
    cells = _replicates(database, release, stated.replicates, areas.count) if stated.from_replicates else []
    for universe in dict.fromkeys(table.universe for table in counts):
        subjects = subjects_of(specification, universe)
        own = {table: subjects.named[table.name].lines for table in counts if table.universe == universe}
        published = np.zeros((areas.count, subjects.width(areas.depth)), np.int64)
        for table, lines in own.items():
            published[:, lines] = counts[table]
        if cells:
            span = slice(first := specification.first_cells[universe], first + specification.universe(universe).width)
            each = (subjects.counts(of_side[:, span], areas.depth) for of_side in cells)
            capacity = capacity_of(tree, subjects, areas)
            ends = replicated(published, zip(each, each, strict=True), stated.missed[universe], capacity)[1]
        else:
            ends = Posterior(ErrorFiles(release.errors, cuts)).margins(tree, subjects, areas, published).ends
        yield from ((table, np.stack([ends.low[:, lines], ends.high[:, lines]])) for table, lines in own.items())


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
