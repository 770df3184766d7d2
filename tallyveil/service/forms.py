"""The service's forms: rules for fields, as JSON schemas that refuse in words, and the one way from name to path."""

import os
import re
from pathlib import Path
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.runtime.atomic import partial_path
from tallyveil.spec.period import PERIOD_NAME

Schema = dict[str, Any]
LATEST = "latest"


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
