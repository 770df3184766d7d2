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
from tallyveil.geography.public import DESCRIPTIONS, NAMES, PublicFolder
from tallyveil.inputs.matching import codes_of, keys_of, matched, shared_columns
from tallyveil.readers import Source, fold, read_batches, read_header
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.hierarchy import Hierarchy

LONGEST = 200
LINE = " line"


@dataclass(frozen=True)
class Found:
    """Rows of the file that give a name, and the area of `level` that each is of, or null."""

    level: str
    ids: pa.Array
    names: pa.Array
    lines: pa.Array


def read_names(
    source: Source,
    hierarchy: Hierarchy,
    geography: PublicFolder,
    scratch: Path,
    tell: Tell,
    encoding: str | None = None,
) -> pa.Table:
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
        codes = codes_of(hierarchy, areas, header)
        lowest = [name for name in groupings if any(stems.get(column) == name for column in codes)]
        naming = naming or {"name": lowest[-1] if lowest else hierarchy.smallest}
        found = [_by_columns(file, rows, column, level, areas[level], codes) for column, level in naming.items()]
    return _checked(file, found, areas, tell)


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
        columns = {name: keys_of(batch.text(name)) for name in placing}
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


def _by_columns(
    file: str, rows: pa.Table, column: str, level: str, ids: pa.ChunkedArray, codes: Mapping[str, pa.Array]
) -> Found:
    """Find the names of a level's areas.

    They are matched by the columns that are the same throughout an area, or else by those of the smaller areas too.
    """
    rows = rows.filter(pc.not_equal(rows[column], ""))
    for keys in shared_columns(ids, codes), list(codes):
        if (found := matched(ids, {name: codes[name] for name in keys}, rows)) is not None:
            return Found(level, found, *(rows[name].combine_chunks() for name in (column, LINE)))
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
        ids = known.take(pc.index_in(written, keys_of(known)))
        if "level" in rows.column_names:
            ids = pc.if_else(pc.equal(rows["level"].combine_chunks(), keys_of(pa.array([level]))[0]), ids, None)
        matches += np.asarray(is_known := ids.is_valid())
        yield Found(level, *(column.filter(is_known) for column in (ids, names, lines)))
    if (matches > 1).any():
        raise ConfigError(
            f"{file}, line {lines[int(matches.argmax())]}: areas of two levels have this geoid. Add a column level."
        )
    yield Found("", pa.nulls(int((matches == 0).sum()), pa.string()), *(c.filter(matches == 0) for c in (names, lines)))


def _checked(file: str, found: Sequence[Found], areas: pa.Table, tell: Tell) -> pa.Table:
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
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=DESCRIPTIONS[NAMES])
