"""Write the draft and its list of areas. Both quote the records, so only their owner can read them."""

import csv
import io
import json
import os
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path

import jinja2

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.inputs.profile import MOST_COLUMNS, UNNAMED, Profile
from tallyveil.inputs.reading import refusing
from tallyveil.inputs.vintages import read_batches, read_header
from tallyveil.readers import exists, fold
from tallyveil.runtime.atomic import atomic_file, require_new
from tallyveil.runtime.workspace import Workspace
from tallyveil.starter.counting import Counting
from tallyveil.starter.guessing import Given, Guess, guess
from tallyveil.starter.preset import PRESET, is_preset, preset_count

BATCH_ROWS = 500_000
MOST_LISTED = 20


@dataclass(frozen=True)
class Drafted:
    """A file in the preset's columns needs no guess, and no list of areas. `notes` quote the records."""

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
    with refusing(workspace), workspace.scratch() as scratch, sql.connect(scratch) as database:
        header = read_header(file, given.columns, scratch=scratch, encoding=given.encoding)
        names = [name for name in header if not UNNAMED.fullmatch(fold(name))]
        if not 0 < len(names) <= MOST_COLUMNS:
            raise ConfigError(f"{file} needs from 1 to {MOST_COLUMNS} named columns. Keep only those to publish.")
        given = given.spelt_as(names)
        preset = not (given.geography or given.attributes or given.household) and is_preset(names)
        batches = read_batches(file, names, scratch=scratch, batch_rows=BATCH_ROWS, encoding=given.encoding)
        profile = Profile(islice(batches, 1 if preset else None), names, database, scratch)
        counting, guessed = (preset_count(profile, given), None) if preset else guess(profile, given)
    if guessed:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(guessed.areas.listing)
        _write(areas, text.getvalue())
    draft = _render(
        dataset=file.absolute().name.partition(".")[0].strip("*?-_ ") or "records",
        preset=PRESET if preset else None,
        persons=Path(os.path.relpath(file, out.parent)).as_posix(),
        encoding=given.encoding,
        areas=areas.name,
        counting=counting,
        guess=guessed,
        labels={name: column.labels for name, column in profile.columns.items()},
    )
    _write(out, draft)
    notes = [*_code_page_notes(profile), *counting.notes, *(guessed.areas.notes if guessed else [])]
    return Drafted(out, areas if guessed else None, counting, guessed, notes)


def _code_page_notes(profile: Profile) -> list[str]:
    if profile.code_page is None:
        return []
    texts = (text for column in profile.columns.values() for text in (*column.values, column.name))
    example = next((f', which gives "{text}"' for text in texts if not text.isascii()), "")
    return [
        f"The file is not Unicode, and was read as {profile.code_page}{example}. If that is misspelt, draft again "
        "with its code page, such as --encoding cp1250, which sets the key `input.encoding`."
    ]


def _render(**values: object) -> str:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["toml"] = _toml
    environment.filters["bands"] = _bands
    environment.filters["comment"] = lambda text: _toml(text)[1:-1]
    environment.filters["key"] = lambda name: name if name.isascii() else _toml(name)
    return environment.from_string(files(__package__).joinpath("draft.jinja").read_text(encoding="utf-8")).render(
        values
    )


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
