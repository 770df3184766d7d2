"""Read a list of areas of any level, and match it to a release's. Each district is a set of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import ConfigError
from tallyveil.geography.names import AreaNames
from tallyveil.inputs.codes import read_area_codes, tidy
from tallyveil.inputs.files import read_batches, read_header
from tallyveil.inputs.spellings import spelling_keys
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.readers import fold
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.hierarchy import Hierarchy

EXAMPLES = 3


@dataclass(frozen=True)
class Listed:
    """A list as it was written. `rows` has `geoid` and `district`, and `level` is what any heading says they are of."""

    rows: pa.Table
    level: str | None = None


@dataclass(frozen=True)
class DistrictList:
    """A list in the release's spelling. `rows` has `geoid` and `district`, and `leaves` each `geoid`'s every `leaf`.

    `others` are the further levels that have all of its ids too.
    """

    level: str
    rows: pa.Table
    leaves: pa.Table
    others: Sequence[str] = ()


def read_list(
    hierarchy: Hierarchy, groupings: Sequence[str], path: Path, column: str | None, by: str | None, scratch: Path
) -> Listed:
    """Read the ids in a file, with their districts from the column `by`. A file of one column needs no header."""
    names = [column] if column else [name for name in (hierarchy.code, "geoid", *_levels(hierarchy)) if name]
    levels = {fold(name): hierarchy.smallest for name in (hierarchy.code, hierarchy.levels[-1].column) if name}
    levels |= {fold(level): level for level in _levels(hierarchy)}
    larger = {fold(level): level for level in _rising(hierarchy, groupings) if fold(level) != fold(by or "")}
    larger |= {fold(each.column): each.name for each in hierarchy.levels if each.column and fold(each.name) in larger}
    names += [] if column else larger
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
    return Listed(listed, (larger | levels).get(fold(found)))


def typed(ids: Sequence[str]) -> Listed:
    return Listed(pa.table({"geoid": pa.array(ids, pa.string()), "district": pa.repeat("", len(ids))}))


def matched(hierarchy: Hierarchy, release: ReleaseFolder, listed: Listed) -> DistrictList:
    """Match the ids to the release's, and refuse an unknown or repeated one.

    Where the list leaves its level open, an id is of the level that knows most of the ids, or else of the smallest that
    knows it. Areas of several levels are then broken up into those of one.
    """
    if not len(listed.rows):
        raise ConfigError("No area is listed. Give their ids as arguments, or a file of them with --file.")
    if listed.level and listed.level not in release.groupings:
        raise unknown_name("level", listed.level, release.groupings)
    written = listed.rows["geoid"].combine_chunks()
    levels = [listed.level] if listed.level else _rising(hierarchy, release.groupings)
    areas = pa.concat_tables(read_file(path, [*dict.fromkeys([*levels, hierarchy.leaf])]) for path in release.paths)
    spelt = {level: _spelt(hierarchy, level, written, areas[level].unique().drop_null()) for level in levels}
    level, *others = sorted(levels, key=lambda level: spelt[level].null_count)
    pieces, left = {}, np.ones(len(written), bool)
    for each in (level, *(each for each in levels if each != level)):
        if (own := left & spelt[each].is_valid().to_numpy(zero_copy_only=False)).any():
            pieces[each], left = listed.rows.set_column(0, "geoid", spelt[each]).filter(own), left & ~own
    if len(unknown := written.filter(left)):
        raise ConfigError(
            f"{len(unknown):,} of the ids are not a {level} of this release, such as {_some(unknown)}. "
            f"Use the {level} ids in its tables, such as {areas[level].drop_null()[0]}. "
            "If the first is a heading, give it with --id."
        )
    rows = pieces[level]
    if len(pieces) > 1:
        level = max(pieces, key=hierarchy.names.index) if pieces.keys() <= {*hierarchy.names} else hierarchy.leaf
        pairs = {each: pa.table([areas[each], areas[level]], ["geoid", "part"]) for each in pieces}
        parts = (
            own.join(pairs[each].group_by(["geoid", "part"]).aggregate([]), "geoid") for each, own in pieces.items()
        )
        rows = pa.concat_tables(parts).select(["part", "district"]).rename_columns(["geoid", "district"])
        rows = rows.sort_by([("district", "ascending"), ("geoid", "ascending")])
    counted = rows.group_by(["geoid", "district"]).aggregate([([], "count_all")])
    if len(repeated := counted["geoid"].filter(pc.greater(counted["count_all"], 1))):
        raise ConfigError(f"A {level} is listed twice, and would count twice: {_some(repeated)}. List each once.")
    leaves = pa.table({"geoid": areas[level], "leaf": areas[hierarchy.leaf]})
    return DistrictList(level, rows, leaves, [each for each in others if not spelt[each].null_count])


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
    """The levels of the smallest areas, of which a grid makes several."""
    return [*dict.fromkeys([hierarchy.smallest, hierarchy.leaf, *hierarchy.cut_by])]


def _rising(hierarchy: Hierarchy, groupings: Sequence[str]) -> list[str]:
    """Every level from the smallest up, and then the other kinds of area."""
    return [*dict.fromkeys([*_levels(hierarchy), *reversed(hierarchy.names), *groupings])]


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
