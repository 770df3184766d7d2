"""Write the draft and its list of areas. Both quote the records, so only their owner can read them."""

import csv
import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
import pyarrow as pa

from tallyveil import sql
from tallyveil.atomic import atomic_file, require_new
from tallyveil.drafting.guessing import Guess, guess
from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import read_area_codes
from tallyveil.inputs.files import exists, fold, read_header
from tallyveil.inputs.profile import Profile
from tallyveil.inputs.reading import UNNAMED, refusing
from tallyveil.inputs.spellings import Spellings
from tallyveil.spec.config import config_from
from tallyveil.workspace import Workspace

PRESET = "us-2020-redistricting"
MOST_COLUMNS = 500


@dataclass(frozen=True)
class Drafted:
    """A file in the preset's columns needs no guess, and no list of areas."""

    config: Path
    areas: Path | None
    guess: Guess | None


def draft_config(
    file: Path,
    out: Path,
    workspace: Workspace,
    geography: Sequence[str] = (),
    prefixes: Sequence[int] = (),
    attributes: Sequence[str] = (),
) -> Drafted:
    """Write the new files `out` and, beside it, a list of areas."""
    areas = out.with_name(f"{out.stem}-areas.csv")
    require_new(out)
    require_new(areas)
    if not exists(file):
        raise ConfigError(f"{file} is not there. Check the path.")
    name = file.absolute().name.partition(".")[0].strip("*?-_ ") or "records"
    shared = {"dataset": name, "persons": Path(os.path.relpath(file, out.parent)).as_posix()}
    with refusing(workspace), workspace.scratch() as scratch, sql.connect(scratch) as database:
        header = read_header(file, [*geography, *attributes], scratch=scratch)
        names = [name for name in header if not UNNAMED.fullmatch(fold(name))]
        if not (geography or attributes) and _is_preset(names):
            _write(out, _render(**shared, preset=PRESET))
            return Drafted(out, None, None)
        if not 0 < len(names) <= MOST_COLUMNS:
            raise ConfigError(f"{file} needs from 1 to {MOST_COLUMNS} named columns. Keep only those to publish.")
        profile = Profile(file, names, database, scratch)
        guessed = guess(profile, geography, prefixes, attributes)
        _write(areas, _list_of_areas(profile, guessed))
        _write(out, _render(**shared, preset=None, areas=areas.name, guess=guessed))
    return Drafted(out, areas, guessed)


def _is_preset(names: list[str]) -> bool:
    document = {"dataset": PRESET, "preset": PRESET, "input": {"persons": "persons", "units": "units"}}
    attributes = config_from(document, Path()).specification.persons.domain.attributes
    return {fold(str(axis.column)) for axis in attributes} <= set(map(fold, names))


def _list_of_areas(profile: Profile, guessed: Guess) -> str:
    """Every area that has a record. Rows with no usable code are left for the checks to report."""
    levels = guessed.levels
    widths = {guessed.code: levels[-1].prefix} if guessed.code else {str(a.column): a.width for a in levels}
    table = profile.combinations(list(widths))
    columns, unusable = [], np.zeros(len(table), bool)
    for column, width in zip(table.columns, widths.values(), strict=True):
        may_lose = (levels[0].prefix or width or 1) - 1
        codes, broken = read_area_codes(column.combine_chunks().cast(pa.string()), width, may_lose, False)
        spellings = Spellings()
        spellings.learn(codes, pa.array(np.arange(len(codes))))
        columns.append(spellings.respell(codes).to_pylist())
        for which in broken.values():
            unusable |= which
    text = io.StringIO()
    rows = {row for row, skip in zip(zip(*columns, strict=True), unusable, strict=True) if not skip}
    csv.writer(text, lineterminator="\n").writerows([list(widths), *sorted(rows)])
    return text.getvalue()


def _render(**values: object) -> str:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["toml"] = _toml
    environment.filters["key"] = lambda name: name if name.isascii() else _toml(name)
    return environment.from_string(files(__package__).joinpath("draft.jinja").read_text(encoding="utf-8")).render(
        values
    )


def _toml(value: object) -> str:
    """JSON's strings and arrays are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _write(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.touch(mode=0o600)
        partial.write_text(text, encoding="utf-8")
