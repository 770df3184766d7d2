import glob
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

Source: TypeAlias = Path | pa.Table


def paths_of(source: Source) -> list[Path]:
    if not isinstance(source, Path):
        return []
    if source.is_dir():
        return sorted(source.rglob("*.parquet"))
    return [source] if source.exists() else sorted(map(Path, glob.glob(str(source))))  # noqa: PTH207


def exists(source: Source) -> bool:
    return not isinstance(source, Path) or bool(paths_of(source))
