"""The change from the previous period, read from the two releases' published tables."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from tallyveil.outputs.layout import SUMMARY, ReleaseFolder
from tallyveil.published.manifest import Manifest
from tallyveil.published.opening import Published
from tallyveil.spec.tables import Table

LINES_SHOWN, AREAS_SHOWN = 3, 15


@dataclass(frozen=True)
class Difference:
    label: str
    before: int
    after: int


@dataclass(frozen=True)
class Change:
    """`lines` are for the whole territory. `areas` give the first of them for the first level below it."""

    period: str
    lines: list[Difference]
    level: str
    areas: list[Difference]
    areas_compared: int
    areas_unmatched: int


def change_since(previous: Path, manifest: Manifest, release: ReleaseFolder) -> Change:
    """Compare a release with that of the period before.

    Only tables that count the same cells in both periods are compared.
    """
    earlier, (root, level) = Published.open(previous), manifest.specification.hierarchy.names[:2]
    known = earlier.manifest.specification.tables
    tables = [table for table in manifest.specification.tables if any(map(table.counts_alike, known))]
    tables.sort(key=lambda table: not table.depth)  # the first must have the areas below the root, if any has
    lines = []
    for table in tables:
        rows = [_rows(folder, table, root, table.columns, [SUMMARY]) for folder in (earlier, release)]
        if not all(rows):
            continue
        before, after = (next(iter(by_area.values())) for by_area in rows)
        largest = sorted(range(1, len(after)), key=lambda i: -abs(after[i] - before[i]))[:LINES_SHOWN]
        lines += [Difference(f"{table.name}: {table.lines[i].label}", before[i], after[i]) for i in [0, *largest]]
    if not lines:
        return Change(earlier.manifest.period, [], level, [], 0, 0)
    names = None if level == manifest.specification.hierarchy.leaf else [SUMMARY]
    old, new = (_rows(folder, tables[0], level, tables[0].columns[:1], names) for folder in (earlier, release))
    areas = [Difference(area, old[area][0], new[area][0]) for area in sorted(old.keys() & new.keys())]
    areas.sort(key=lambda area: -abs(area.after - area.before))
    unmatched = len(old.keys() ^ new.keys())
    return Change(earlier.manifest.period, lines, level, areas[:AREAS_SHOWN], len(areas), unmatched)


def _rows(
    release: ReleaseFolder, table: Table, level: str, columns: list[str], files: list[str] | None
) -> dict[str, list[int]]:
    folder = release.tables(table.name)
    paths = [folder / name for name in files] if files else sorted(folder.glob("*.parquet"))
    rows = pq.read_table(paths, columns=["geoid", *columns], filters=[("level", "=", level)]).to_pylist()
    return {row["geoid"]: [row[column] for column in columns] for row in rows}
