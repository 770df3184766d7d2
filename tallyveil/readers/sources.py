"""Which files a source stands for."""

import filecmp
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

Source: TypeAlias = Path | pa.Table

PARQUET_MARK = b"PAR1"


def exists(source: Source) -> bool:
    """Whether there is anything to read."""
    return not isinstance(source, Path) or bool(paths_of(source))


def paths_of(source: Source) -> list[Path]:
    """The file itself, a folder's Parquet files or a pattern's matches, sorted. A table has none."""
    if not isinstance(source, Path):
        return []
    if source.is_dir():
        return sorted(path for path in source.rglob("*") if _is_part(path, source))
    if source.is_file():
        return [source]
    # Only the part that does not exist is a pattern: a real folder may have brackets in its name.
    folder = next(parent for parent in source.parents if parent.is_dir()) if source.parents else source
    pattern = source.relative_to(folder)
    if not any(character in str(pattern) for character in "*?["):
        return []
    if any("**" in part and part != "**" for part in pattern.parts):
        return []
    matches = [match for match in folder.glob(str(pattern)) if not is_by_product(match.name)]
    return sorted({path for match in matches for path in paths_of(match)})


def share_a_file(one: Source | None, other: Source | None) -> bool:
    """Whether two sources are one table, or have a file with the same bytes."""
    if not (isinstance(one, Path) and isinstance(other, Path)):
        return isinstance(one, pa.Table) and isinstance(other, pa.Table) and one.equals(other)
    return one == other or any(filecmp.cmp(a, b, shallow=False) for a in paths_of(one) for b in paths_of(other))


def is_by_product(name: str) -> bool:
    """Hidden files, macOS resource forks and Excel's lock files hold no rows."""
    return name.startswith((".", "~$", "__MACOSX"))


def _is_part(path: Path, folder: Path) -> bool:
    # Spark and Dask keep their bookkeeping under names that start with an underscore.
    if not path.is_file() or any(part.startswith((".", "_")) for part in path.relative_to(folder).parts):
        return False
    if path.suffix.lower() in (".parquet", ".parq", ".pq"):
        return True
    with path.open("rb") as file:
        return file.read(len(PARQUET_MARK)) == PARQUET_MARK
