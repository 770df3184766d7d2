"""The names of a release's areas."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from tallyveil.geography.public import DESCRIPTIONS, NAMES, PublicFolder


@dataclass(frozen=True, eq=False)
class AreaNames:
    """`rows` has `level`, `geoid` and `name`, for the areas that have a name. It is false if none has."""

    rows: pa.Table

    @classmethod
    def read(cls, release: PublicFolder | Path) -> "AreaNames":
        return cls((PublicFolder(release) if isinstance(release, Path) else release).described(NAMES))

    @classmethod
    def none(cls) -> "AreaNames":
        return cls(DESCRIPTIONS[NAMES].empty_table())

    def __bool__(self) -> bool:
        return len(self.rows) > 0

    def name(self, level: str, geoid: str) -> str:
        """An area's name, or its id if it has none."""
        return self._by_area.get((level, geoid), geoid)

    def of(self, levels: pa.Array, ids: pa.Array) -> pa.Array:
        """Each area's name, or null."""
        areas = zip(levels.to_pylist(), ids.to_pylist(), strict=True)
        return pa.array([self._by_area.get(area) for area in areas], pa.string())

    @cached_property
    def _by_area(self) -> dict[tuple[str, str], str]:
        return {(level, geoid): name for level, geoid, name in zip(*self.rows.to_pydict().values(), strict=True)}
