"""A release's tables in the 2020 legacy layout: for each state a geographic header and three segments."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.dataset as ds

from tallyveil.bureau import layout
from tallyveil.errors import ConfigError
from tallyveil.geography.names import AreaNames
from tallyveil.outputs.seeded import NOT_PRIVATE, WARNING, destination, write_notice
from tallyveil.published.opening import Published
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import new_folder, require_new
from tallyveil.spec.hierarchy import PIECE
from tallyveil.spec.specification import Specification


@dataclass(frozen=True)
class _Level:
    """A summary level. Its GEOCODE is a block's first `prefix` digits, then any code in `field`."""

    number: str
    name: str
    prefix: int
    field: str | None = None


_NATION = _Level("010", "nation", 0)
_LEVELS = (
    _Level("040", "state", 2),
    _Level("050", "county", 5),
    _Level("060", "town", 5, "COUSUB"),
    _Level("140", "tract", 11),
    _Level("150", "block_group", 12),
    _Level("160", "place", 2, "PLACE"),
    _Level("750", "block", 15),
)
_FIELDS_BY_KIND = {"place": "PLACE", "town": "COUSUB", "cousub": "COUSUB", "county_subdivision": "COUSUB"}
_CODE_WIDTH = 5
_ABOUT = "Tables made by Tallyveil, in the layout of the 2020 P.L. 94-171 summary files."
_NEEDS_PRESET = "The P.L. 94-171 layout needs a whole release of the preset us-2020-redistricting."


@dataclass(frozen=True)
class ExportSummary:
    """What an export wrote. `left_out` names the kinds of area that have no field, or whose ids do not fit it."""

    states: tuple[str, ...]
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class _Rows:
    """One summary level's rows. For a kind of area, `of_block` has each block's row, or -1."""

    level: _Level
    geocodes: pa.Array
    names: list[str | None]
    of_block: Ints | None = None


def export_pl(release: Path, out: Path, names: AreaNames | None = None) -> ExportSummary:
    """Write the new folder `out`, with a folder a state, holding one in memory at a time."""
    require_new(out)
    published = Published.open(Path(release))
    private, names = published.private, AreaNames.read(published) if names is None else names
    _require_leaves(published.manifest.specification)
    try:
        tables = {
            name: _dataset(published.tables(name), ["level", "geoid", *layout.columns(name)])
            for name in layout.TABLE_LINES
        }
        areas = _dataset(published.areas, ["block"])
        states, kinds, left_out = _survey(areas)
        remark = "" if private else NOT_PRIVATE
        with destination(out, private) as target, new_folder(target) as folder:
            for state in states:
                blocks = _distinct(areas.to_table(["block", *kinds.values()], filter=_within("block", state)))
                _write_files(
                    folder, layout.POSTAL_CODES.get(state, state), *_rows_of(blocks, kinds, names), tables, remark
                )
            if len(states) > 1:
                root = published.manifest.specification.hierarchy
                nation = _Rows(_NATION, pa.array([""]), _named(names, root.root, pa.array([root.root_id])))
                _write_files(folder, "US", [nation], {}, tables, remark)
            # The layout has no room for remarks, so they go in a file beside it.
            notes = [_ABOUT] if private else [WARNING, _ABOUT]
            if left_out:
                notes.append(f"The layout has no place for these kinds of area: {', '.join(left_out)}.")
            (folder / "README.txt").write_text("\n".join(notes) + "\n", encoding="utf-8")
            if not private:
                write_notice(folder)
    except pa.ArrowException as error:
        raise ConfigError(f"The release in {release} is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise ConfigError(f"Cannot export to {out}: {error}. Check the permissions and free space.") from None
    return ExportSummary(tuple(layout.POSTAL_CODES.get(state, state) for state in states), left_out)


def _require_leaves(specification: Specification) -> None:
    for table in specification.tables:
        if table.name in layout.TABLE_LINES and table.depth < specification.hierarchy.leaf_depth:
            raise ConfigError(
                f"The P.L. 94-171 layout has every table for every block, and {table.name} is published only down to "
                f"{specification.hierarchy.names[table.depth]}. Use --format csv or xlsx."
            )


def _dataset(path: Path, columns: list[str]) -> ds.Dataset:
    if not path.exists():
        raise ConfigError(f"The release has no {path.parent.name}/{path.name}. {_NEEDS_PRESET}")
    dataset = ds.dataset(sorted(path.glob("*.parquet")), format="parquet")
    if missing := [column for column in columns if column not in dataset.schema.names]:
        raise ConfigError(f"{path} has no column {missing[0]}. {_NEEDS_PRESET}")
    return dataset


def _within(column: str, state: str) -> ds.Expression:
    """A range, which lets Parquet's statistics skip other states. The colon sorts after the digits."""
    return (ds.field(column) >= state) & (ds.field(column) < f"{state}:")


def _text(column: pa.ChunkedArray) -> pa.Array:
    return column.cast(pa.string()).combine_chunks().fill_null("")


def _distinct(rows: pa.Table) -> pa.Table:
    return rows.group_by(rows.column_names).aggregate([])


def _survey(areas: ds.Dataset) -> tuple[list[str], dict[str, str], tuple[str, ...]]:
    """The states, the kind of area that fills each header field, and the kinds that fill none."""
    levels = {"geoid", _NATION.name, *(level.name for level in _LEVELS if not level.field)}
    others = [name for name in areas.schema.names if name.lower() not in levels]
    fitting = [name for name in others if name.lower() in _FIELDS_BY_KIND]
    if PIECE in others:  # under a grid a block has several rows, and a kind that cuts it fits no field
        whole = len(_distinct(areas.to_table(["block"])))
        fitting = [name for name in fitting if len(_distinct(areas.to_table(["block", name]))) == whole]
    states: set[str] = set()
    for batch in areas.to_batches(["block", *fitting]):
        table = pa.table(batch)
        blocks = _text(table["block"])
        if not pc.all(pc.match_substring_regex(blocks, "^[0-9]{15}$"), min_count=0).as_py():
            raise ConfigError(f"The release's block ids are not GEOIDs of 15 digits. {_NEEDS_PRESET}")
        states.update(pc.utf8_slice_codeunits(blocks, 0, 2).unique().to_pylist())
        fitting = [name for name in fitting if _fits(_text(table[name]), blocks)]
    kinds = {_FIELDS_BY_KIND[name.lower()]: name for name in reversed(fitting)}
    return sorted(states), kinds, tuple(name for name in others if name not in kinds.values())


def _fits(ids: pa.Array, blocks: pa.Array) -> bool:
    """Whether every id is a five-digit code, alone or after its block's state or county."""
    codes = pc.utf8_slice_codeunits(ids, -_CODE_WIDTH)
    fits = pc.equal(ids, codes)
    for prefix in 2, 5:
        whole = pc.binary_join_element_wise(pc.utf8_slice_codeunits(blocks, 0, prefix), codes, "")
        fits = pc.or_(fits, pc.equal(ids, whole))
    is_code = pc.and_(pc.match_substring_regex(codes, "^([0-9]{5})?$"), pc.not_equal(codes, layout.NO_AREA))
    return bool(pc.all(pc.and_(fits, is_code), min_count=0).as_py())


def _named(names: AreaNames, level: str, ids: pa.Array) -> list[str | None]:
    return list(names.of(pa.repeat(level, len(ids)), ids).to_pylist()) if names else [None] * len(ids)


def _rows_of(areas: pa.Table, kinds: dict[str, str], names: AreaNames) -> tuple[list[_Rows], dict[str, pa.Array]]:
    """A state's rows, and its blocks' codes in each field for a kind of area."""
    order = pc.sort_indices(_text(areas["block"]))
    blocks = _text(areas["block"]).take(order)
    codes = {
        field: pc.utf8_slice_codeunits(_text(areas[kind]).take(order), -_CODE_WIDTH) for field, kind in kinds.items()
    }
    levels = []
    for level in _LEVELS:
        prefixes = pc.utf8_slice_codeunits(blocks, 0, level.prefix)
        if level.field is None:
            levels.append(_Rows(level, prefixes.unique(), _named(names, level.name, prefixes.unique())))
        elif level.field in codes:
            ids = pc.binary_join_element_wise(prefixes, codes[level.field], "")
            geocodes = ids.filter(pc.not_equal(codes[level.field], "")).unique().sort()
            own = _text(areas[kinds[level.field]]).take(order).take(pc.index_in(geocodes, ids))
            named = _named(names, kinds[level.field], own)
            levels.append(_Rows(level, geocodes, named, pc.index_in(ids, geocodes).fill_null(-1).to_numpy()))
    return levels, codes


def _write_files(
    folder: Path,
    postal_code: str,
    levels: list[_Rows],
    codes: dict[str, pa.Array],
    tables: dict[str, ds.Dataset],
    remark: str,
) -> None:
    (folder := folder / postal_code.lower()).mkdir()  # given one folder, readers keep only its last state
    count = sum(len(rows.geocodes) for rows in levels)
    file_id = "PLUS" if levels[0].level == _NATION else "PLST"
    records = pc.utf8_lpad(pa.array(np.arange(1, count + 1)).cast(pa.string()), 7, "0")
    options = arrow_csv.WriteOptions(include_header=False, delimiter="|", quoting_style="none")
    totals = {}
    for number, names in enumerate(layout.SEGMENTS, 1):
        columns = [*(pa.repeat(text, count) for text in (file_id, postal_code, "000", f"{number:02}")), records]
        for name in names:
            lines = _lines(name, tables[name], levels)
            totals[name] = lines[0]
            columns += lines
        segment = pa.table(columns, names=[str(at) for at in range(len(columns))])
        arrow_csv.write_csv(segment, folder / f"{postal_code.lower()}0000{number}2020.pl", options)

    fixed = {"FILEID": file_id, "STUSAB": postal_code, "GEOVAR": "00", "GEOCOMP": "00"}
    fixed |= {"CHARITER": "000", "CIFSN": "00"}
    figures = zip(records.to_pylist(), totals["P1"].to_pylist(), totals["H1"].to_pylist(), strict=True)
    with (folder / f"{postal_code.lower()}geo2020.pl").open("w", encoding="utf-8", newline="") as header:
        for area, (record, people, units) in zip(_areas(levels, codes), figures, strict=True):
            area["NAME"] = ": ".join(filter(None, [remark, area["NAME"]]))
            fields = [""] * layout.HEADER_FIELDS
            for name, value in (fixed | area | {"LOGRECNO": record, "POP100": people, "HU100": units}).items():
                fields[layout.HEADER_2020[name]] = str(value)
            header.write("|".join(fields) + "\n")


def _areas(levels: list[_Rows], codes: dict[str, pa.Array]) -> Iterator[dict[str, str]]:
    """The header's fields that say which area a row is."""
    of_blocks = {field: column.to_pylist() for field, column in codes.items()}
    for rows in levels:
        level = rows.level
        parts = {name: part for name, part in layout.GEOID_PARTS.items() if part.stop <= level.prefix}
        for at, geocode in enumerate(rows.geocodes.to_pylist()):
            area = {"SUMLEV": level.number, "GEOID": f"{level.number}0000US{geocode}", "GEOCODE": geocode}
            area["NAME"] = (rows.names[at] or "").replace("|", "/").replace('"', "'")  # the layout has no quoting
            area |= {name: geocode[part] for name, part in parts.items()}
            if level.field:
                area[level.field] = geocode[level.prefix :]
            if level.name == "block":
                area |= {field: column[at] or layout.NO_AREA for field, column in of_blocks.items()}
            yield area


def _lines(name: str, dataset: ds.Dataset, levels: list[_Rows]) -> list[pa.Array]:
    """A table's columns, in the order of the header's rows.

    The layout cuts a kind of area at state or county borders, so its rows are summed from the blocks.
    """
    listed = [rows for rows in levels if rows.of_block is None]
    wanted = ds.field("level").isin([rows.level.name for rows in listed])
    if levels[0].level != _NATION:
        wanted &= _within("geoid", levels[0].geocodes[0].as_py())
    # The layout's counts have nine digits at most, and 32 bits halve the memory.
    counts = {column: ds.field(column).cast(pa.int32()) for column in layout.columns(name)}
    found = dataset.to_table({"geoid": ds.field("geoid"), **counts}, filter=wanted, fragment_readahead=1)
    geocodes = pa.concat_arrays([rows.geocodes for rows in listed])
    # The levels' GEOIDs differ in length, so the id alone finds a row. The nation has only one.
    at = pa.array([0]) if levels[0].level == _NATION else pc.index_in(geocodes, _text(found["geoid"]))
    if at.null_count or len(found) != len(geocodes) or any(found[column].null_count for column in counts):
        raise ConfigError(f"tables/{name} does not have one row for each area in areas. {_NEEDS_PRESET}")
    starts = np.cumsum([len(rows.geocodes) for rows in listed])[:-1]
    columns = []
    for column in counts:
        parts = np.split(found[column].take(at).to_numpy(), starts)
        blocks = parts[-1]
        for position, rows in enumerate(levels):
            if rows.of_block is not None:
                sums = np.bincount(rows.of_block + 1, blocks, len(rows.geocodes) + 1)[1:]
                parts.insert(position, sums.astype(np.int32))
        columns.append(pa.array(np.concatenate(parts)))
    return columns
