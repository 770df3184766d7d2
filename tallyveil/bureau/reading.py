"""Finding a state's P.L. 94-171 files, and reading its blocks from them in step."""

import codecs
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from tallyveil.bureau import layout
from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Ints

MAX_LINE = 10_000
MAX_RATIO = 600
MAX_COUNT = 10_000_000
_BLOCKS_AT_ONCE = 10_000
_HEADER_NAME = re.compile(r"(\w\w)geo(\d{4})(.*)\.pl")
_BLOCK = "750"
_BLOCK_IN_SUBBARRIO = "755"  # Puerto Rico only. It counts unless it repeats a block.
_GET_AGAIN = "Download the state's files again, and keep them unchanged."

Area = tuple[str, str, str]  # a block's GEOID, place and town


@dataclass(frozen=True)
class File:
    """A file on disk, or the `member` of a zip."""

    path: Path
    member: str | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line that is not empty, with its number."""
        with _reading(self.path), ExitStack() as stack:
            source = zipfile.Path(self.path, self.member) if self.member else self.path
            stream = stack.enter_context(source.open("rb"))
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), b""), 1):
                if len(line) > MAX_LINE:
                    raise ConfigError(f"{self.name}, line {number} is too long for this format. {_GET_AGAIN}")
                if (line := line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")).strip():
                    yield number, line


@dataclass(frozen=True)
class StateFiles:
    postal_code: str
    year: str
    header: File
    segments: tuple[File, ...]
    is_2020_form: bool
    delimiter: bytes


@dataclass(frozen=True)
class BlockTables:
    """Some of a state's blocks. Each table has a row a block, and there is no P5 in the 2010 form."""

    areas: list[Area]
    tables: dict[str, Ints]
    # The population in the state's own row, if that has been read.
    state_population: int | None


def find_states(source: Path) -> list[StateFiles]:
    """Each state's files in a zip, or in a folder and the zips within it."""
    if not source.exists():
        raise ConfigError(f"{source} does not exist. Name the Bureau's zip, or a folder of its files.")
    if source.is_dir():
        paths = sorted(path for path in source.rglob("*") if path.is_file())
        zips = [path for path in paths if path.suffix.lower() == ".zip"]
        loose = [File(path) for path in paths]
    elif source.suffix.lower() == ".pl":
        raise ConfigError(f"{source.name} is only one of a state's files. Name the folder that holds them.")
    else:
        zips, loose = [source], []
    unpacked = _by_name(loose)
    # A zip often lies beside the files that were unpacked from it.
    files = _by_name([file for path in zips for file in _members(path)]) | unpacked
    headers = [match for name in sorted(files) if (match := _HEADER_NAME.fullmatch(name))]
    # The national file repeats the states' totals and has no blocks.
    states = [_state_files(match, files) for match in headers if match[1] != "us"]
    if not states:
        raise ConfigError(
            f"{source} holds no state's geographic header, such as rigeo2020.pl. Name a state's P.L. 94-171 "
            "zip in the legacy format, or a folder of its files under their original names."
        )
    used = {file.name.lower() for state in states for file in (state.header, *state.segments)}
    if strays := [name for name in files if name not in used and re.match(r"(?!us)\w\w0000[123]\d{4}", name)]:
        raise ConfigError(f"{strays[0]} has no geographic header beside it. Add it, or remove the segment.")
    if len({state.year for state in states}) > 1:
        raise ConfigError(f"{source} holds files of more than one year. Keep one year's files in a folder.")
    return states


def read_blocks(state: StateFiles) -> Iterator[BlockTables]:
    """All the state's blocks. The header and the segments must have the same rows in the same order."""
    areas: list[Area] = []
    rows: list[list[bytes]] = []
    seen: set[str] = set()
    population = None
    for lines in zip_longest(state.header.lines(), *(file.lines() for file in state.segments)):
        if None in lines:
            short = (state.header, *state.segments)[lines.index(None)]
            raise ConfigError(f"{short.name} has fewer rows than the state's other files. {_GET_AGAIN}")
        area = _area(state, *lines[0])
        counts = [_counts(state, at, number, line, area["LOGRECNO"]) for at, (number, line) in enumerate(lines[1:])]
        if area["SUMLEV"] == "040" and area["GEOCOMP"] == "00":
            total = counts[0].partition(state.delimiter)[0]
            population = int(total) if total.isdigit() else None
        elif "GEOID" in area and (area["SUMLEV"] == _BLOCK or area["GEOID"] not in seen):
            seen.add(area["GEOID"])
            place, town = ("" if area[field] == layout.NO_AREA else area[field] for field in ("PLACE", "COUSUB"))
            areas.append((area["GEOID"], place, town))
            rows.append(counts)
        if len(areas) == _BLOCKS_AT_ONCE:
            yield BlockTables(areas, _tables(state, areas, rows), population)
            areas, rows = [], []
    if areas:
        yield BlockTables(areas, _tables(state, areas, rows), population)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ConfigError(f"{path} is not a zip, or is cut short or damaged. Download it again.") from None
    except (RuntimeError, OSError) as error:
        raise ConfigError(f"{path} cannot be read: {error}. Name a folder of readable files.") from None


def _members(path: Path) -> list[File]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.lower().endswith(".pl")]
    if sum(entry.file_size for entry in entries) > MAX_RATIO * path.stat().st_size:
        raise ConfigError(f"{path} unpacks to over {MAX_RATIO} times its size. Unpack it and name the folder.")
    return [File(path, entry.filename) for entry in entries]


def _by_name(files: list[File]) -> dict[str, File]:
    named: dict[str, File] = {}
    for file in files:
        name = file.name.lower()
        if name.endswith(".pl") and not name.startswith(".") and named.setdefault(name, file) != file:
            raise ConfigError(f"{file.name} is in both {named[name].path} and {file.path}. Keep one.")
    return named


def _state_files(header: re.Match[str], files: dict[str, File]) -> StateFiles:
    postal_code, year, rest = header.groups()
    if (first := next(files[header[0]].lines(), None)) is None:
        raise ConfigError(f"{header[0]} is empty. {_GET_AGAIN}")
    is_2020_form = b"|" in first[1][:10]
    names = [f"{postal_code}0000{number}{year}{rest}.pl" for number in range(1, 4 if is_2020_form else 3)]
    if missing := [name for name in names if name not in files]:
        raise ConfigError(f"{header[0]} needs the segment {' and '.join(missing)} beside it. {_GET_AGAIN}")
    segments = tuple(files[name] for name in names)
    return StateFiles(postal_code, year, files[header[0]], segments, is_2020_form, b"|" if is_2020_form else b",")


def _area(state: StateFiles, number: int, line: bytes) -> dict[str, str]:
    # Only codes are used, and they come before the names, so the encoding does not matter.
    text = line.decode("latin-1")
    if state.is_2020_form:
        fields = text.split("|")
        whole = len(fields) == layout.HEADER_FIELDS
        area = {name: fields[layout.HEADER_2020[name]] for name in layout.HEADER_2010} if whole else {}
    else:
        area = {name: text[span].strip() for name, span in layout.HEADER_2010.items()}
    if area.get("SUMLEV") in (_BLOCK, _BLOCK_IN_SUBBARRIO):
        area["GEOID"] = area["STATE"] + area["COUNTY"] + area["TRACT"] + area["BLOCK"]
    codes = f"{area.get('LOGRECNO')} {area.get('SUMLEV')} {area.get('GEOID', '0' * 15)}"
    if not re.fullmatch(r"[0-9]+ [0-9]{3} [0-9]{15}", codes):
        raise ConfigError(
            f"{state.header.name}, line {number} is not a geographic header row of the 2010 or 2020 form, "
            f"or its codes have lost their zeros. {_GET_AGAIN}"
        )
    return area


def _counts(state: StateFiles, segment: int, number: int, line: bytes, record: str) -> bytes:
    """The part of a segment's row that holds the tables."""
    file, delimiter = state.segments[segment], state.delimiter
    expected = layout.LINK_FIELDS + sum(layout.TABLE_LINES[table] for table in layout.SEGMENTS[segment])
    if (found := line.count(delimiter) + 1) != expected:
        raise ConfigError(f"{file.name}, line {number} has {found} fields, not {expected}. {_GET_AGAIN}")
    *_, segment_record, counts = line.split(delimiter, layout.LINK_FIELDS)
    if not segment_record.isdigit() or int(segment_record) != int(record):
        raise ConfigError(
            f"{file.name}, line {number} should have LOGRECNO {record}, as the geographic header has in that "
            f"place. {_GET_AGAIN}"
        )
    return counts


def _tables(state: StateFiles, areas: list[Area], rows: list[list[bytes]]) -> dict[str, Ints]:
    tables: dict[str, Ints] = {}
    for file, names, lines in zip(state.segments, layout.SEGMENTS, zip(*rows, strict=True), strict=False):
        ends = np.cumsum([layout.TABLE_LINES[name] for name in names])
        tables.update(zip(names, np.hsplit(_numbers(file, lines, state.delimiter, areas), ends[:-1]), strict=True))
    return tables


def _numbers(file: File, lines: tuple[bytes, ...], delimiter: bytes, areas: list[Area]) -> Ints:
    # R writes 100000 as 1e+05, so the counts are read as floats.
    names = [str(at) for at in range(lines[0].count(delimiter) + 1)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(b"\n".join(lines) + b"\n"),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=delimiter.decode(), quote_char=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64()), null_values=[]),
        )
    except pa.ArrowInvalid as error:
        raise ConfigError(f"{file.name} has a count that is not a number ({error}). {_GET_AGAIN}") from None
    numbers = np.column_stack([column.to_numpy() for column in table.columns])
    sound = ((numbers >= 0) & (numbers <= MAX_COUNT) & (numbers == np.trunc(numbers))).all(axis=1)
    if len(sound) != len(areas) or not sound.all():
        raise ConfigError(
            f"{file.name}: block {areas[min(int(np.argmin(sound)), len(areas) - 1)][0]} has a count that is "
            f"not a whole number from 0 to {MAX_COUNT:,}. {_GET_AGAIN}"
        )
    return numbers.astype(np.int64)
