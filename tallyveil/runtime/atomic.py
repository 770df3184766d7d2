"""Files and folders that appear whole or not at all, even across a power cut."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tallyveil.errors import ConfigError

PARTIAL = ".partial"
# A partial name keeps this many characters of its final one, so that it fits wherever that does.
NAME_KEPT = 50
# No path within a release is longer, in bytes.
LONGEST_INSIDE = 280


def partial_path(path: Path) -> Path:
    """A hidden, unique name beside `path`, which no reader looks at."""
    return path.with_name(f".{path.name[:NAME_KEPT]}.{secrets.token_hex(6)}{PARTIAL}")


def final_name(partial: Path) -> str:
    """The name that `partial_path` was given, if it is a short one."""
    return partial.name[1:].rsplit(".", 2)[0]


def sync(path: Path) -> None:
    """Force a file's content, or a folder's list of names, onto the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, value: object) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(json_text(value).encode())


def require_new(path: Path) -> None:
    """Refuse, before any work is done, a destination that exists or cannot be made."""
    if os.path.lexists(path) or (".." in path.parts[:-1] and os.path.lexists(os.path.realpath(path))):
        raise ConfigError(f"{path} exists, and is never overwritten. Choose a new --out.")
    parent = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise ConfigError(f"{path} cannot be made: {parent} is not a writable folder. Choose another place.")
    try:
        _try_names(parent, path.absolute())
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return  # the steps that need space say so
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"{str(path)!r} cannot be made: {reason}. Choose another place.") from None


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` if the block ends well. `path` is never overwritten."""
    require_new(path)
    partial = partial_path(path.absolute())
    partial.mkdir(parents=True)
    try:
        yield partial
        _rename_new(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def private_folder(path: Path) -> Iterator[Path]:
    """A `new_folder` for confidential files. Only its owner can open it, or the files that are put in it."""
    with new_folder(path) as folder:
        folder.chmod(0o700)
        yield folder
        for file in folder.iterdir():
            file.chmod(0o600)


def move_folder(source: Path, path: Path) -> None:
    """Make `source` appear as `path`, whole, even on another file system."""
    path.absolute().parent.mkdir(parents=True, exist_ok=True)
    try:
        _rename_new(source, path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with new_folder(path) as partial:
            shutil.copytree(source, partial, dirs_exist_ok=True)
        shutil.rmtree(source)


def replace_folder(source: Path, path: Path) -> None:
    """Put `source` in the place of `path`. After an interruption, `restore_folder` leaves one of them there."""
    restore_folder(path)
    if path.exists():
        path.rename(_set_aside(path))
    move_folder(source, path)
    restore_folder(path)


def restore_folder(path: Path) -> None:
    """Undo or complete an interrupted `replace_folder`."""
    old = _set_aside(path)
    if old.exists():
        # Renamed before it is deleted, so that a half-deleted folder can never be restored.
        old.rename(partial_path(path) if path.exists() else path)
    for leftover in list(path.parent.glob(f".{path.name}.*{PARTIAL}")):
        shutil.rmtree(leftover)


def remove_partials(folder: Path) -> None:
    """Delete what interrupted writers left under a folder."""
    for path in list(folder.rglob(f".*{PARTIAL}")):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _try_names(parent: Path, path: Path) -> None:
    """Only the file system knows which names it takes, so make each missing one in a folder that is thrown away."""
    with tempfile.TemporaryDirectory(PARTIAL, ".", parent) as trial:
        for name in {*path.relative_to(parent).parts} - {".."} | {path.name}:
            Path(trial, name).mkdir()
            Path(trial, name).rmdir()
    with suppress(FileNotFoundError):  # the whole path has a limit too
        path.joinpath(*"x" * (LONGEST_INSIDE // 2)).lstat()


def _set_aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def _rename_new(source: Path, path: Path) -> None:
    for entry in [*source.rglob("*"), source]:
        sync(entry)
    require_new(path)
    source.rename(path)  # fails if a folder with content has appeared since
    sync(path.absolute().parent)
