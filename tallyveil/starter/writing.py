"""Write the draft and its list of areas. Both quote the records, so only their owner can read them."""

import csv
import io
import json
import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.profile import MOST_COLUMNS, UNNAMED, Profile
from tallyveil.inputs.reading import refusing
from tallyveil.inputs.tabulation import could_count
from tallyveil.inputs.tally import COUNT_COLUMN
from tallyveil.readers import exists, fold
from tallyveil.runtime.atomic import atomic_file, require_new
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from
from tallyveil.spec.specification import Specification
from tallyveil.starter.areas import guess_geography
from tallyveil.starter.counting import Counting, one_a_row
from tallyveil.starter.guessing import Given, Guess, guess, refuse_unused_count
from tallyveil.starter.rows import draft_rows, refuse_record_types

BATCH_ROWS = 500_000
# The code pages of Central European, Turkish and Baltic text, which passes for Western.
LIKE_WESTERN = ("cp1250", "cp1254", "cp1257")
MOST_LISTED = 20
PRESET = "us-2020-redistricting"


@dataclass(frozen=True)
class Drafted:
    """What `init` wrote. A file in the preset's columns has no `guess` and no `areas`. `notes` quote the records."""

    config: Path
    areas: Path | None
    counting: Counting
    guess: Guess | None
    notes: list[str]


def draft_config(file: Path, out: Path, workspace: Workspace, given: Given) -> Drafted:
    """Write the new files `out` and, beside it, a list of areas."""
    areas = out.with_name(f"{out.stem}-areas.csv")
    require_new(out)
    require_new(areas)
    if not exists(file):
        raise ConfigError(f"{file} is not there. Check the path.")
    with refusing(workspace), workspace.scratch() as scratch, ExitStack() as cleanup:
        whole = InputFile(file, scratch, given.encoding, given.layout)
        header = whole.header(given.columns)
        names = [name for name in header if not UNNAMED.fullmatch(fold(name))]
        if not 0 < len(names) <= MOST_COLUMNS:
            raise ConfigError(f"{file} needs from 1 to {MOST_COLUMNS} named columns. Keep only those to publish.")
        given = given.spelt_as(names)
        whole = replace(whole, keep=given.keep)
        preset = not (given.geography or given.attributes or given.household) and is_preset(names)

        def profiled(rows: InputFile) -> Profile:
            folder = Path(cleanup.enter_context(TemporaryDirectory(dir=scratch)))
            batches = islice(rows.batches(names, batch_rows=BATCH_ROWS), 1 if preset else None)
            return Profile(batches, names, cleanup.enter_context(sql.connect(folder)), folder)

        profile, rows, guessed = profiled(whole), None, None
        code_page, notes = profile.code_page, []
        if preset:
            counting = preset_count(profile, given)
        else:
            free, homes = [name for name in profile.columns if name not in given.columns], None
            geography = list(given.geography) or guess_geography(profile, free)
            if not given.count and (rows := draft_rows(profile, geography, given.household)):
                homes = profiled(replace(whole, keep=given.keep | rows.others)) if rows.others else None
                everything, profile = profile, profiled(replace(whole, keep=given.keep | rows.keep, skip=rows.skip))
                notes.append(
                    f"Rows that say nothing of a person, and are left out: {everything.rows - profile.rows:,}. "
                    "Confirm that and delete `rows_guessed`."
                )
            elif given.layout and not given.keep:
                refuse_record_types(given.layout, geography)
            counting, guessed = guess(profile, given, geography, homes)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(guessed.areas.listing if guessed else ())
    if listing := text.getvalue():
        _write(areas, listing)
    draft = _template().render(
        dataset=file.absolute().name.partition(".")[0].strip("*?-_ ") or "records",
        preset=PRESET if preset else None,
        persons=Path(os.path.relpath(file, out.parent)).as_posix(),
        encoding=given.encoding,
        code_page=code_page,
        layout=given.layout,
        rows=rows,
        keep=given.keep | (rows.keep if rows else {}),
        areas=areas.name,
        counting=counting,
        guess=guessed,
        labels={name: column.labels for name, column in profile.columns.items()},
    )
    _write(out, draft)
    notes += [*_code_page_notes(code_page, draft + listing), *counting.notes, *(guessed.areas.notes if guessed else [])]
    return Drafted(out, areas if guessed else None, counting, guessed, notes)


def _code_page_notes(code_page: str | None, drafted: str) -> list[str]:
    """A note on a guessed code page. Its example is from what was `drafted`, as other columns may hold names."""
    example = max(re.findall(r'[^\s",]+', drafted), key=lambda word: sum(not letter.isascii() for letter in {*word}))
    if code_page is None or example.isascii():
        return []
    written = example.encode(code_page, "replace")
    others = [f'{page} gives "{text}"' for page in LIKE_WESTERN if (text := written.decode(page, "replace")) != example]
    return [
        f'The file is not Unicode, and was read as {code_page}, which gives "{example}". If that is right, '
        "keep `input.encoding` and delete `encoding_guessed`. If not, draft again with its code page as --encoding"
        f"{': ' * bool(others)}{', '.join(others)}."
    ]


@cache
def _template() -> jinja2.Template:
    template = files(__package__).joinpath("draft.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["toml"] = _toml
    environment.filters["bands"] = _bands
    environment.filters["comment"] = lambda text: _toml(text)[1:-1]
    environment.filters["key"] = lambda name: name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)
    return environment.from_string(template)


def _toml(value: object) -> str:
    """The value as TOML. JSON's strings and arrays are valid TOML, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _bands(starts: list[int]) -> str:
    """Many bands of one width are written as a run."""
    step = starts[1] - starts[0] if len(starts) > MOST_LISTED else 0
    if step and starts == list(range(starts[0], starts[-1] + 1, step)):
        return f"{{ from = {starts[0]}, to = {starts[-1]}, step = {step} }}"
    return _toml(starts)


def _write(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.touch(mode=0o600)
        partial.write_text(text, encoding="utf-8")


@cache
def _specification() -> Specification:
    document = {"dataset": PRESET, "preset": PRESET, "input": {"persons": "persons", "units": "units"}}
    return config_from(document, Path()).specification


def is_preset(names: list[str]) -> bool:
    return {fold(str(axis.column)) for axis in _specification().persons.domain.attributes} <= set(map(fold, names))


def preset_count(profile: Profile, given: Given) -> Counting:
    """Choose the count column, if any, among the columns that the preset does not use."""
    specification = _specification()
    hierarchy, axes = specification.hierarchy, specification.persons.domain.axes.values()
    known = {fold(str(name)) for name in (hierarchy.code, *hierarchy.columns, *(axis.column for axis in axes))}
    free = [name for name in profile.columns if fold(name) not in known]
    if given.no_count:
        refuse_unused_count(free)
    if given.count or given.no_count:
        return Counting(given.count)
    for name in free:
        if fold(name) == COUNT_COLUMN:
            return Counting(name, is_guess=True)
    return one_a_row([name for name in free if could_count(profile.columns[name], profile.rows)])
