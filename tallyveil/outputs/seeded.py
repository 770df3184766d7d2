"""What keeps a seeded release, which is as revealing as the records, from being taken for a private one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil.runtime.atomic import PARTIAL, atomic_file, move_folder, require_new
from tallyveil.runtime.parquet import copy_with_metadata

NOT_PRIVATE, NOTICE = "NOT PRIVATE", "NOT-PRIVATE.txt"
WARNING = f"{NOT_PRIVATE}: the noise came from a seed. Do not publish these counts."
# The key-value metadata of every Parquet file.
MARK = {b"warning": WARNING.encode()}


def is_marked(path: Path) -> bool:
    return NOT_PRIVATE.encode() in (pq.read_metadata(path).metadata or {}).get(b"warning", b"")


def mark_files(paths: list[Path]) -> None:
    """Mark the Parquet files that are not marked yet."""
    for path in paths:
        if not is_marked(path):
            with atomic_file(path) as partial:
                copy_with_metadata(path, partial, MARK)


def with_warning(rows: pa.Table) -> pa.Table:
    """The rows with a warning that they are not private, for formats that have no metadata."""
    return rows.append_column("warning", pa.repeat(NOT_PRIVATE, len(rows)))


def write_notice(folder: Path) -> None:
    (folder / NOTICE).write_text(WARNING + "\n", encoding="utf-8")


@contextmanager
def destination(out: Path, private: bool) -> Iterator[Path]:
    """Where to make the new file or folder `out`. Other users can at no time read what is not private."""
    if private:
        yield out
        return
    require_new(out)
    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", out.absolute().parent) as closed:  # for its owner alone
        yield (made := Path(closed, "new"))
        for path in [made, *made.rglob("*")]:
            path.chmod(0o700 if path.is_dir() else 0o600)
        move_folder(made, out)
