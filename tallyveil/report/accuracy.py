"""The expected errors of a release's tables and their summary by level, from the margins that its manifest states."""

from bisect import bisect_right
from typing import Any

from tallyveil.published.manifest import Manifest, StatedError
from tallyveil.spec.derived import Derived
from tallyveil.spec.tables import Table


def accuracy_of(manifest: Manifest) -> dict[str, Any] | None:
    """The report's `accuracy`. The first of its tables is the population. None where the release has no margins."""
    specification, margins = manifest.specification, manifest.margins_of_error
    if not margins:
        return None
    totals = [u for u in specification.universes if not u.counts_by_type_are_invariant]
    rows: list[tuple[str | None, str, str, str]] = [
        (None, f"All {universe.name}", universe.name, "count") for universe in totals
    ]
    every: list[Table | Derived] = [*specification.tables, *specification.derived]
    tables = {table.name: table for table in every}
    for table in map(tables.__getitem__, specification.document.tables):
        rows.append((table.name, table.title, table.universe, table.measure if isinstance(table, Derived) else "count"))
    levels = _by_size(specification.hierarchy.names, {each.level: each.areas or 0 for each in margins.errors})
    stated, checked = (
        {(e.universe, e.table, e.level): e for e in each} for each in (margins.errors, margins.replicated)
    )
    listed = [
        {"table": name, "title": title, "universe": universe, "measure": measure}
        | {
            "errors": {
                key[2]: _entry(stated[key], checked.get(key))
                for level in levels
                if (key := (universe, name, level)) in stated
            }
        }
        for name, title, universe, measure in rows
    ]
    by_level = {level: _summary(listed, level) for level in levels}
    return {"source": margins.source, "levels": levels, "tables": listed, "by_level": by_level}


def _by_size(hierarchy: tuple[str, ...], areas: dict[str, int]) -> list[str]:
    """The levels from the largest areas down, with each other kind of area where its number of areas puts it."""
    levels = [level for level in hierarchy if level in areas]
    for kind in (kind for kind in areas if kind not in hierarchy):
        levels.insert(min(bisect_right(levels, areas[kind], key=areas.__getitem__), len(levels) - 1), kind)
    return levels


def _entry(stated: StatedError, replicated: StatedError | None) -> dict[str, Any]:
    kind = "blank" if stated.error is None else "noisy" if stated.error else "exact"
    check = {"replicated": {"error": replicated.error, "margin": replicated.margin}} if replicated else {}
    return {"kind": kind, "error": stated.error, "margin": stated.margin} | check


def _summary(tables: list[dict[str, Any]], level: str) -> dict[str, Any]:
    """The population's entry, and the least, mean and most error of the tables of counts that are not exact."""
    found = [each["errors"].get(level) for each in tables if each["table"] and each["measure"] == "count"]
    noisy = [entry for entry in found if entry and entry["kind"] == "noisy"]
    errors, span = [entry["error"] for entry in noisy], None
    if noisy:
        span = {"least": min(errors), "most": max(errors)} | _means(noisy)
        span |= {"replicated": _means([entry["replicated"] for entry in noisy])} if "replicated" in noisy[0] else {}
    return {"population": tables[0]["errors"].get(level), "tables": span}


def _means(entries: list[dict[str, Any]]) -> dict[str, float | None]:
    known = {key: [entry[key] for entry in entries if entry[key] is not None] for key in ("error", "margin")}
    return {key: float(f"{sum(values) / len(values):.3g}") if values else None for key, values in known.items()}
