"""Read a public file of names, and match its rows to the listed areas."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Stop, Tell
from tallyveil.geography.names import SCHEMA, AreaNames
from tallyveil.geography.public import PublicFolder, geography_columns
from tallyveil.inputs.codes import tidy_id
from tallyveil.inputs.spellings import spelling_keys
from tallyveil.readers import Source, fold, read_batches, read_header
from tallyveil.readers.sources import share_a_file
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.config import Config
from tallyveil.spec.hierarchy import NESTED_SEPARATOR, Hierarchy

LONGEST = 200
LINE = " line"


@dataclass(frozen=True)
class Found:
    """Rows of the file that give a name, and the area of `level` that each is of, or null."""

    level: str
    ids: pa.Array
    names: pa.Array
    lines: pa.Array


def configured_names(config: Config, geography: PublicFolder, scratch: Path, tell: Tell) -> AreaNames:
    """Names from the records would show, by which areas have one, where people live."""
    inputs = config.inputs
    if any(share_a_file(inputs.names, records) for records in (inputs.persons, inputs.units, inputs.households)):
        raise ConfigError("input.names is the confidential file, and names are published. Give a public list.")
    return read_names(inputs.names, config.specification.hierarchy, geography, scratch, tell, inputs.encoding)


def read_names(
    source: Source,
    hierarchy: Hierarchy,
    geography: PublicFolder,
    scratch: Path,
    tell: Tell,
    encoding: str | None = None,
) -> AreaNames:
    """The file has `LEVEL_name` beside the geography's columns, or `name` beside `geoid` and perhaps `level`."""
    file, groupings = str(source) if isinstance(source, Path) else "The table of names", geography.groupings
    stems = {fold(level.column): level.name for level in hierarchy.levels if level.column}
    stems |= {fold(grouping): grouping for grouping in groupings}
    placing = [*dict.fromkeys([*stems, *filter(None, [fold(hierarchy.code or "")]), "geoid", "level"])]
    expected = [*placing, "name", *(f"{stem}_name" for stem in stems)]
    header = [fold(name) for name in read_header(source, expected, scratch=scratch, encoding=encoding)]
    naming = {name: stems[m[1]] for name in header if (m := re.fullmatch(r"(.+?)[ _.-]?name", name)) and m[1] in stems}
    if not naming and "name" not in header:
        raise ConfigError(
            f"{file} has no column of names. Head one {hierarchy.smallest}_name, beside the areas' codes, or give the "
            "columns level, geoid and name."
        )
    named = list(naming or ["name"])
    rows = _rows(source, [name for name in placing if name in header], named, scratch, tell, encoding)
    for column in (column for column in named if len(named) > 1 and rows[column].unique().to_pylist() == [""]):
        tell(Finding(Note.names_incomplete, f"The column {column} of {file} is empty."))
    areas = pa.concat_tables(map(read_file, geography.paths)).combine_chunks()
    if not naming and "geoid" in header:
        found = list(_by_id(file, rows, areas))
    else:
        codes = {name: keys for name, keys in _codes(hierarchy, areas).items() if name in header}
        lowest = [name for name in groupings if any(stems.get(column) == name for column in codes)]
        naming = naming or {"name": lowest[-1] if lowest else hierarchy.smallest}
        found = [_by_columns(file, rows, column, level, areas[level], codes) for column, level in naming.items()]
    return _checked(file, found, areas, tell)


def inhabited_only(
    names: AreaNames, geography: PublicFolder, people: pa.Table | None, doubts: Mapping[str, float]
) -> Iterator[Finding]:
    """Find names that would show where nobody lives: most people are in a named area, and most other areas are empty.

    `people` has the number `n` in each `leaf`. An area may be empty if it has no more than its level's `doubts`,
    which come in the order of the levels. One of another kind may be if all its leaves may.
    """
    areas, leaf = pa.concat_tables(map(read_file, geography.paths)), [*doubts][-1]
    counts = pa.repeat(0, len(areas))
    if people:
        counts = people["n"].take(pc.index_in(areas[leaf], people["leaf"].combine_chunks())).fill_null(0)
    for level in names.rows["level"].unique().to_pylist():
        leaves = pa.table({"id": areas[level], "n": counts}).drop_null()
        totals = leaves.group_by("id").aggregate([("n", "sum"), ("n", "max")])
        listed = names.rows.filter(pc.equal(names.rows["level"], level))["geoid"].combine_chunks()
        named = pc.is_in(totals["id"], listed).to_numpy()
        held = totals["n_sum"].to_numpy()
        empty = held <= doubts[level] if level in doubts else totals["n_max"].to_numpy() <= doubts[leaf]
        if not named.all() and 2 * held[named].sum() >= held.sum() and empty[~named].mean() >= 0.5:
            yield Finding(
                Stop.names_of_inhabited_areas,
                f"The areas of {level} that have no name may be just those where nobody lives, as when names are taken "
                "from the records. That would be published with no noise. Give a public list that names every area.",
            )


def read_in_code_page(file: str, encoding: str, published: Iterable[str]) -> Finding:
    """No library can tell code pages apart, so a guess stops a release if it decides how `published` text reads."""
    shown = next((f' A name reads "{text}".' for text in published if not text.isascii()), "")
    return Finding(
        Stop.guessed_encoding if shown else Note.code_page,
        f"{file} is not Unicode, and was read as {encoding}.{shown} Save it as UTF-8, or name its code page as "
        f'`input.encoding`, such as "{encoding}" or "cp1250".',
    )


def _rows(
    source: Source, placing: list[str], named: list[str], scratch: Path, tell: Tell, encoding: str | None
) -> pa.Table:
    """Codes come as their spelling keys, and names on one line."""
    tables, guessed = [], None
    for batch in read_batches(source, [*placing, *named], scratch=scratch, encoding=encoding):
        guessed = guessed or batch.encoding
        columns = {name: _keys(batch.text(name)) for name in placing}
        for name in named:
            spaced = pc.replace_substring_regex(batch.text(name), r"[\s\pZ\p{Cc}]+", " ")
            columns[name] = pc.utf8_normalize(pc.utf8_trim_whitespace(spaced), "NFC")
        tables.append(pa.table(columns | {LINE: batch.lines}))
    if not tables:
        raise ConfigError(f"{source if isinstance(source, Path) else 'The table of names'} has no rows. Add names.")
    rows = pa.concat_tables(tables).combine_chunks()
    if guessed:
        texts = (text for name in named for text in rows[name].unique().to_pylist())
        tell(read_in_code_page(str(source), guessed, texts))
    return rows


def _keys(codes: pa.Array | pa.ChunkedArray) -> pa.Array:
    plain = pa.chunked_array([codes]).combine_chunks() if isinstance(codes, pa.Array) else codes.combine_chunks()
    coded = plain.fill_null("").dictionary_encode()
    return spelling_keys(tidy_id(coded.dictionary)).take(coded.indices)


def _codes(hierarchy: Hierarchy, areas: pa.Table) -> dict[str, pa.Array]:
    """What each leaf has in every column that a file may place its rows by."""
    codes = {fold(name): areas[name] for name in areas.column_names}
    for kind in areas.column_names[len(hierarchy.names) :]:  # under `area_within` an id is parent/code
        for level in reversed(hierarchy.names[1:-1]):
            pairs = areas.select([level, kind]).drop_null().group_by([level, kind]).aggregate([]).to_pydict()
            own = {
                id_: id_.removeprefix(parent + NESTED_SEPARATOR) for parent, id_ in zip(*pairs.values(), strict=True)
            }
            if own and all(id_ != code for id_, code in own.items()):
                codes[fold(kind)] = pa.array([*own.values()]).take(pc.index_in(areas[kind], pa.array([*own])))
                break
    if hierarchy.code:
        codes[fold(hierarchy.code)] = areas[hierarchy.smallest]
    codes |= {fold(name): column for name, column in geography_columns(hierarchy, areas).items()}
    return {name: _keys(column) for name, column in codes.items()}


def _joined(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    return pc.binary_join_element_wise(*columns, "\0") if columns else pa.repeat("", rows)


def _by_columns(
    file: str, rows: pa.Table, column: str, level: str, ids: pa.ChunkedArray, codes: Mapping[str, pa.Array]
) -> Found:
    """Find the names of a level's areas.

    They are matched by the columns that are the same throughout an area, or else by those of the smaller areas too.
    """
    rows, listed = rows.filter(pc.not_equal(rows[column], "")), ids.is_valid()
    ids, codes = ids.filter(listed).combine_chunks(), {name: keys.filter(listed) for name, keys in codes.items()}

    def count(*columns: pa.Array) -> int:
        return len(_joined(columns, len(ids)).unique())

    for keys in [name for name in codes if count(ids, codes[name]) == count(ids)], list(codes):
        known = _joined([codes[name] for name in keys], len(ids))
        if count(known) == count(known, ids):
            written = _joined([rows[name].combine_chunks() for name in keys], len(rows))
            names, lines = (rows[name].combine_chunks() for name in (column, LINE))
            return Found(level, ids.take(pc.index_in(written, known)), names, lines)
    raise ConfigError(
        f"{file} does not say which {level} each {column} is of. Add the column of its code, and those of the levels "
        "that the code repeats within."
    )


def _by_id(file: str, rows: pa.Table, areas: pa.Table) -> Iterator[Found]:
    rows = rows.filter(pc.not_equal(rows["name"], ""))
    written, names, lines = (rows[name].combine_chunks() for name in ("geoid", "name", LINE))
    matches = np.zeros(len(rows), int)
    for level in areas.column_names:
        known = areas[level].unique().drop_null()
        ids = known.take(pc.index_in(written, _keys(known)))
        if "level" in rows.column_names:
            ids = pc.if_else(pc.equal(rows["level"].combine_chunks(), _keys(pa.array([level]))[0]), ids, None)
        matches += np.asarray(matched := ids.is_valid())
        yield Found(level, *(column.filter(matched) for column in (ids, names, lines)))
    if (matches > 1).any():
        raise ConfigError(
            f"{file}, line {lines[int(matches.argmax())]}: areas of two levels have this geoid. Add a column level."
        )
    yield Found("", pa.nulls(int((matches == 0).sum()), pa.string()), *(c.filter(matches == 0) for c in (names, lines)))


def _checked(file: str, found: Sequence[Found], areas: pa.Table, tell: Tell) -> AreaNames:
    """The names that were found, once they are checked.

    Only listed areas keep a name, so a file may cover more than the release does.
    """
    names: dict[str, dict[str, tuple[str, int]]] = {level: {} for level in areas.column_names}
    unknown = set()
    for each in found:
        for geoid, name, line in zip(*(c.to_pylist() for c in (each.ids, each.names, each.lines)), strict=True):
            if geoid is None:
                unknown.add(line)
            elif len(name) > LONGEST:
                raise ConfigError(f"{file}, line {line}: a name has over {LONGEST} characters. Shorten it.")
            elif (first := names[each.level].setdefault(geoid, (name, line)))[0] != name:
                raise ConfigError(f"{file}, lines {first[1]} and {line}: one {each.level} has two names. Keep one.")
    if not any(names.values()):
        raise ConfigError(f"{file} names none of the listed areas. Give it the codes that the list of areas has.")
    if unknown:
        text = f"{file} names areas that are not listed, on {len(unknown):,} lines, such as {min(unknown)}."
        tell(Finding(Note.names_incomplete, text))
    for level in (level for level in names if names[level]):
        if unnamed := [geoid for geoid in areas[level].unique().drop_null().to_pylist() if geoid not in names[level]]:
            text = f"{file} has no name for {len(unnamed):,} areas of {level}, such as {unnamed[0]}."
            tell(Finding(Note.names_incomplete, text))
    rows = [(level, geoid, name) for level in names for geoid, (name, _) in sorted(names[level].items())]
    return AreaNames(pa.table(list(map(list, zip(*rows, strict=True))), schema=SCHEMA))
