"""Tables as PX files, which PxWeb serves."""

import hashlib
import re
import textwrap
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.cubes import AREA, MEASURE, PERIOD, AreaCodes, DenseTable, as_text, joined, one_line
from tallyveil.published.delimited import export_folder
from tallyveil.published.figures import APPROXIMATE, BLANK, UNASSESSED, UNBOUNDED, UNRELIABLE, figures_of
from tallyveil.published.tables import Selection
from tallyveil.spec.derived import DECIMALS
from tallyveil.spec.dimensions import distinct
from tallyveil.spec.period import standard_period

# A text in quotes holds 256 characters at most. This leaves room to number those that become equal.
LONGEST = 245
MISSING = '".."'


def export_px(selection: Selection, out: Path) -> None:
    codes = AreaCodes(selection)
    with export_folder(selection, out) as folder:
        for figures in figures_of(selection):
            _write(DenseTable(figures), codes, folder / f"{figures.table.name}.px")


def _flags(cube: DenseTable) -> dict[int, str]:
    """The flags' labels. Flags are contents, as a note on each cell would make the heading larger than the data."""
    flags = {UNRELIABLE: "Unreliable"} if cube.figures.assessed else {}
    flags |= {APPROXIMATE: "Approximate"} if cube.figures.banded else {}
    return flags | ({UNBOUNDED: "Only a bound"} if cube.figures.may_be_unbounded else {})


def _write(cube: DenseTable, codes: AreaCodes, path: Path) -> None:
    unknown = {UNRELIABLE: BLANK | UNBOUNDED | UNASSESSED, APPROXIMATE: BLANK | UNBOUNDED, UNBOUNDED: BLANK}
    with path.open("wb") as file:
        heading = "".join(f"{keyword}={value};\n" for keyword, value in _keywords(cube, codes))
        file.write(f"{heading}DATA=\n".replace("\n", "\r\n").encode())
        for block in cube.blocks():
            contents = [getattr(block, measure) for measure in cube.measures]
            contents += [np.where(block.flags & unknown[bit], np.nan, block.flags & bit > 0) for bit in _flags(cube)]
            lines = pc.binary_join_element_wise(*(as_text(each, MISSING) for each in contents), "\r\n", " ")
            file.write(joined(lines, ""))
        file.write(b";\r\n")


def _keywords(cube: DenseTable, codes: AreaCodes) -> Iterator[tuple[str, str]]:
    """The heading's keywords and their values, in the order that the format prescribes."""
    figures, selection = cube.figures, cube.figures.selection
    table, manifest, areas = figures.table, selection.release.manifest, selection.areas(figures.table)
    title, period = table.title if selection.private else f"{NOT_PRIVATE}: {table.title}", manifest.period
    units = dict.fromkeys(cube.measures.values(), figures.unit) | dict.fromkeys(
        _flags(cube).values(), "1 = yes, 0 = no"
    )
    contents = [*(measure.removesuffix("s") for measure in cube.measures), *map(str.lower, _flags(cube).values())]
    stub = {AREA: (codes.codes(areas), codes.labels(areas, in_full=True))}
    stub |= {name: (list(each.codes), list(each.labels)) for name, each in cube.dimensions.items()}
    heading = {MEASURE: (contents, list(units))} | ({PERIOD: ([period], [period])} if period else {})
    variables = {name: (_texts(texts[0]), _texts(texts[1])) for name, texts in (stub | heading).items()}
    yield from {"CHARSET": '"ANSI"', "AXIS-VERSION": '"2013"', "CODEPAGE": '"utf-8"', "LANGUAGE": '"en"'}.items()
    now = f"{datetime.now(UTC):%Y%m%d %H:%M}"
    day = manifest.review.date if manifest.review else manifest.measured_on
    yield "CREATION-DATE", _quoted(now)
    yield "DECIMALS", str(0 if figures.whole else DECIMALS)
    yield "SHOWDECIMALS", "0"
    # PxWeb finds a table by this alone, so it must differ between tables, periods and data sets.
    identity = hashlib.sha256(repr([manifest.dataset, period, table.name]).encode()).hexdigest()
    yield "MATRIX", _quoted(f"{re.sub('[^A-Za-z0-9_]', '', table.name)[:11]}_{identity[:8]}")
    yield "AGGREGALLOWED", "NO"  # no table can be added up as it stands: it has all levels, and the ends of intervals
    yield "SUBJECT-CODE", _quoted(re.sub(r"\W", "", manifest.dataset)[:20] or "census")
    yield "SUBJECT-AREA", _quoted(manifest.dataset)
    yield "TITLE", _quoted(title)
    yield "CONTENTS", _quoted(title)
    yield "UNITS", _quoted(figures.unit)
    yield "STUB", ",".join(map(_quoted, stub))
    yield "HEADING", ",".join(map(_quoted, heading))
    yield "CONTVARIABLE", _quoted(MEASURE)
    yield from ((f'VALUES("{name}")', ",\n".join(labels)) for name, (_, labels) in variables.items())
    if time := re.fullmatch(r"([0-9]{4})(?:-([SQW]?)([0-9]+))?", standard_period(period) or ""):
        scale = {None: "A", "": "M", "S": "H"}.get(time[2], time[2])
        yield f'TIMEVAL("{PERIOD}")', f'TLIST({scale}1),"{time[1]}{time[3] or ""}"'
    yield from ((f'CODES("{name}")', ",\n".join(ids)) for name, (ids, _) in variables.items())
    for name, each in (pair for pair in cube.dimensions.items() if pair[1].parents):
        ids = variables[name][0]
        links = (f"{ids[parent]}:{code}" for code, parent in zip(ids[1:], each.parents[1:], strict=True))
        yield f'HIERARCHIES("{name}")', ",\n".join([ids[0], *links])
    totals = [name for name, dimension in cube.dimensions.items() if dimension.has_total]
    yield from ((f'ELIMINATION("{name}")', variables[name][1][0]) for name in totals)
    if not figures.whole:
        yield from ((f'PRECISION("{MEASURE}","{label}")', str(DECIMALS)) for label in cube.measures.values())
    updated = f"{day[:10].replace('-', '')} 00:00" if day else now
    yield from ((f'LAST-UPDATED("{label}")', _quoted(updated)) for label in units)
    yield from ((f'UNITS("{label}")', _quoted(unit)) for label, unit in units.items())
    yield "SOURCE", _quoted(manifest.dataset)
    # PxWeb always shows a NOTEX. Texts in a row are joined, and # starts a new line.
    pieces = textwrap.wrap("#".join(map(_plain, cube.notes)), LONGEST, drop_whitespace=False)
    yield "NOTE" if selection.private else "NOTEX", "\n".join(f'"{piece}"' for piece in pieces)


def _plain(text: str) -> str:
    """The text as PX can hold it: it has no escape for a double quote, and readers may start the data at `DATA=`."""
    return one_line(text).replace('"', "'").replace("DATA=", "DATA =") or "-"


def _quoted(text: str) -> str:
    return f'"{_plain(text)[:LONGEST]}"'


def _texts(texts: Iterable[str]) -> list[str]:
    return [f'"{text}"' for text in distinct((_plain(text)[:LONGEST] for text in texts), form="{} ({})")]
