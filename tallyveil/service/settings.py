"""What a served configuration lets its runs do, the rules of its forms, and the one way from a name to a path."""

import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import partial_path
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config, load_config
from tallyveil.spec.options import Options
from tallyveil.spec.period import PERIOD, PERIOD_NAME
from tallyveil.survey.spec import load_survey

# The configuration reaches a run in its environment, where no form can change it.
CONFIG_VARIABLE = "TALLYVEIL_SERVED_CONFIG"
Schema = dict[str, Any]
LATEST = "latest"


@dataclass(frozen=True, eq=False)
class Service:
    """A served configuration of a release. `template` is the configuration with any {period} unfilled."""

    path: Path
    template: Config
    options: Options
    releases: Path
    evaluations: Path
    workspace: Workspace

    @classmethod
    def load(cls, path: Path) -> "Service":
        config, workspace = load_config(path), Workspace.open()
        if config.period and (unfilled := load_config(path, "")).needs_period:
            config = unfilled
        if config.needs_period and config.document.revision != 1:
            raise ConfigError(
                "`revision` would measure every period again when it is next run. Remove it, and name the corrected "
                'period alone, as in: revisions = { "2026-03" = 2 }'
            )
        keys = config.document.service
        releases = _folder(path, keys.releases)
        evaluations = _folder(path, keys.evaluations) if keys.evaluations else workspace.home / "evaluations"
        for name, confidential in (("service.evaluations", evaluations), ("The workspace", workspace.home)):
            if confidential.resolve().is_relative_to(releases):
                raise ConfigError(f"{name} is confidential, and lies within the public service.releases. Move one.")
        options = Options(**keys.model_dump(include={field.name for field in fields(Options)}, exclude_none=True))
        return cls(path, config, options, releases, evaluations, workspace)

    @property
    def dataset(self) -> str:
        return self.template.dataset

    @property
    def name(self) -> str:
        return slug(self.dataset.replace(PERIOD, ""))

    def config(self, period: str) -> Config:
        if self.template.needs_period != bool(period):
            raise ConfigError(
                f"The input's path has no {PERIOD}, so leave the period blank." if period else "Give a period."
            )
        return load_config(self.path, period or None)


@dataclass(frozen=True)
class SurveyService:
    path: Path
    reports: Path
    releases: Path

    @classmethod
    def load(cls, path: Path) -> "SurveyService":
        keys = load_survey(path).service
        return cls(path, path.parent / Path(keys.reports).expanduser(), _folder(path, keys.releases))

    @property
    def name(self) -> str:
        return slug(f"{self.path.parent.name} {self.path.stem}")


def _folder(config: Path, name: str) -> Path:
    return (config.parent / Path(name).expanduser()).resolve()


def slug(text: str) -> str:
    """The text without the characters that Prefect refuses in a deployment's name, or a disk in a file's."""
    return re.sub(r"\W+", "-", text).strip("-")[:80] or "tallyveil"


def worded(rule: Schema, words: str) -> Schema:
    """A schema that holds a value to `rule`, and refuses any other with "'`words`' was expected".

    A schema has no key for a message, and Prefect's server would quote the rule. It quotes a constant too, so a
    value that breaks the rule is held to be the words, and also not to be.
    """
    return {"if": rule, "else": {"const": words, "not": {"const": words}}}


def whole(pattern: str) -> Schema:
    """The rule that all of a text matches. In Python, `$` alone would let a last line break by."""
    return {"pattern": f"^(?:{pattern})$(?!\\n)"}


def verbatim(text: str) -> str:
    """Markdown that shows a text as it is, on one line. Only a code span does: escaped text still gets links."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"


def new_in(folder: Path, name: str) -> Path:
    path = _child(folder, name)
    if name.casefold() == LATEST:
        raise ConfigError(f'"{LATEST}" always points to the newest release. Give another folder name.')
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists, and is never overwritten. Move it, or give a custom run another folder.")
    return path


def existing_in(folder: Path, name: str) -> Path:
    path = _child(folder, name)
    if not path.is_dir() or path.resolve().parent != folder.resolve():
        known = ", ".join(release.name for release in releases_in(folder)[-10:]) or "none yet"
        raise ConfigError(f'{folder} holds no release called "{name}". Its releases: {known}.')
    return path.resolve()


def releases_in(folder: Path) -> list[Path]:
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in found if path.is_dir() and not path.is_symlink() and path.name[0] != ".")


def point_latest(release: Path) -> None:
    """Point `latest` at a release, atomically: by a relative link or, failing that, a file with the folder's name."""
    pointer = release.with_name(LATEST)
    if pointer.resolve() == release.resolve():
        return
    if pointer.is_dir() and not pointer.is_symlink():
        raise ConfigError(f"{pointer} is a folder, and its name is needed to point to the newest release. Rename it.")
    partial = partial_path(pointer)
    try:
        partial.symlink_to(release.name, target_is_directory=True)
    except OSError:
        partial.write_text(release.name + "\n", encoding="utf-8")
    partial.replace(pointer)


def _child(folder: Path, name: str) -> Path:
    if not re.fullmatch(PERIOD_NAME, name):
        raise ConfigError(f'"{name}" is not a name within {folder}. Use A to Z and digits, with . _ - between.')
    return folder / name
