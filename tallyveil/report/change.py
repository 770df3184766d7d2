"""The largest changes from the period before that are beyond their margins of error, from the release's `changes`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.outputs.layout import KEYS, ReleaseFolder
from tallyveil.published.manifest import Manifest
from tallyveil.runtime.parquet import as_matrix, read_file
from tallyveil.spec.tables import Table

# So many changes are shown for a level, and for one of several areas.
SHOWN, OF_ONE_AREA = 8, 2


@dataclass(frozen=True)
class Difference:
    """One count's change. Its interval is None where either period has no margins of error."""

    area: str
    table: str
    label: str
    before: int
    after: int
    low: int | None
    high: int | None

    @property
    def least(self) -> int:
        """How large the change is at least: the nearer end of an interval that leaves out 0."""
        return abs(self.after - self.before) if self.low is None or self.high is None else max(self.low, -self.high)


@dataclass(frozen=True)
class LevelChange:
    """Of a level's `counts` in both periods, those `beyond` their margins, and the `largest` of them."""

    level: str
    counts: int
    beyond: int
    largest: list[Difference]


@dataclass(frozen=True)
class Change:
    period: str
    has_intervals: bool
    levels: list[LevelChange]
    weights: list[dict[str, object]]
    unmatched: list[str]


def change_of(manifest: Manifest, release: ReleaseFolder) -> Change | None:
    if not (follows := manifest.follows):
        return None
    counts, beyond, found = Counter[str](), Counter[str](), defaultdict[str, list[Difference]](list)
    for table in manifest.specification.tables:
        for path in sorted(release.changes(table.name).glob("*.parquet")):
            changes, published = read_file(path), read_file(release.tables(table.name) / path.name)
            for level in changes["level"].unique().to_pylist():
                rows = pc.equal(changes["level"], level)
                of_level = _of_level(table, changes.filter(rows), published.filter(rows))
                counts[level], beyond[level] = counts[level] + of_level.counts, beyond[level] + of_level.beyond
                found[level] += of_level.largest
    levels = [
        LevelChange(
            level, counts[level], beyond[level], [*_largest(found[level], level == release.groupings[0])][:SHOWN]
        )
        for level in release.groupings
        if counts[level]
    ]
    has_intervals = all(folder.folder("intervals").exists() for folder in (release, release.past))
    return Change(
        follows.period, has_intervals, levels, [each.model_dump() for each in follows.weights], follows.unmatched
    )


def _of_level(table: Table, changes: pa.Table, published: pa.Table) -> LevelChange:
    """Some rows' own part of their level's figures. Enough changes are kept for any that could be shown."""
    change, low, high = np.moveaxis(as_matrix(changes.drop(KEYS)).reshape(len(changes), -1, 3), 2, 0)
    least = np.nan_to_num(np.where(np.isnan(low), np.abs(change), np.maximum(low, -high)))
    largest = []
    for row in np.argsort(-least.max(axis=1), kind="stable")[:SHOWN]:
        for line in (line for line in np.argsort(-least[row], kind="stable")[:SHOWN] if least[row, line] > 0):
            after = published[table.columns[line]][row].as_py()
            ends = (None if np.isnan(end) else int(end) for end in (low[row, line], high[row, line]))
            names = changes["geoid"][row].as_py(), table.name, table.lines[line].label
            largest.append(Difference(*names, after - int(change[row, line]), after, *ends))
    return LevelChange("", int(np.isfinite(change).sum()), int((least > 0).sum()), largest)


def _largest(differences: list[Difference], one_area: bool) -> Iterator[Difference]:
    """The changes by falling size. A count that several tables have, such as the total, comes once."""
    seen, shown = set(), Counter[str]()
    for each in sorted(differences, key=lambda each: -each.least):
        if (key := (each.area, each.before, each.after)) not in seen and (one_area or shown[each.area] < OF_ONE_AREA):
            seen.add(key)
            shown[each.area] += 1
            yield each
