"""The evaluation as a page with charts. It says nothing that is not in `evaluation.json`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from tallyveil.evaluation.sums import Row
from tallyveil.report.charts import figure, svg
from tallyveil.report.page import render

# The page shows a table's largest groups. The JSON has them all.
GROUPS_SHOWN = 10
LABEL_LENGTH = 44
# Gives one release's figure for a row of the chart.
Lookup = Callable[[Row, str], float | None]


@dataclass(frozen=True)
class Panel:
    """`truth` marks each row's right answer, and `line` a value that is right for all rows."""

    title: str
    value: Lookup
    truth: Lookup | None = None
    line: float | None = None


def evaluation_page(evaluation: Row) -> str:
    releases, leaf = evaluation["releases"], evaluation["leaf"]
    levels, sizes = _names(r["levels"] for r in releases), _names(r["leaf_sizes"] for r in releases)
    errors = [
        Panel("Total", lambda r, level: _at(r, "levels", level, "total")),
        Panel("A table's cell", lambda r, level: _at(r, "levels", level, "table_cell", "persons")),
    ]
    if any(release["measure"]["persons"] == "cells" for release in releases):
        errors.append(Panel("All cells", lambda r, level: _at(r, "levels", level, "cells")))
    if any("households" in release["measure"] for release in releases):
        errors.append(Panel("A cell of households", lambda r, k: _at(r, "levels", k, "table_cell", "households")))
    by_size = [
        Panel("Bias of the total", lambda r, size: _at(r, "leaf_sizes", size, "bias"), line=0),
        Panel("Mean absolute error of the total", lambda r, size: _at(r, "leaf_sizes", size, "error")),
    ]
    return render(
        "evaluation.html",
        **evaluation,
        at=_at,
        any=lambda *path: next((found for r in releases if (found := _at(r, *path)) is not None), None),
        levels=levels,
        sizes=sizes,
        universes=_names(r["tables"] for r in releases),
        tables=_names(level["tables"] for r in releases for level in r["levels"].values()),
        unlike=[level for level in levels if _tables_differ(releases, level)],
        error_chart=_chart(releases, dict(zip(levels, levels, strict=True)), errors, "Error by level"),
        size_chart=_chart(releases, dict(zip(sizes, sizes, strict=True)), by_size, "Bias by size"),
        group_tables=_group_tables(releases, leaf),
        interval_tables=_interval_tables(releases),
    )


def _tables_differ(releases: list[Row], level: str) -> bool:
    """Whether some universe's average is over other tables in one release than in another that has it."""
    averaged = {
        (universe, tables)
        for release in releases
        for universe, names in release["tables"].items()
        if (tables := frozenset(names) & {*(_at(release, "levels", level, "tables") or ())})
    }
    return len(averaged) > len({universe for universe, _ in averaged})


def _group_tables(releases: list[Row], leaf: str) -> list[Row]:
    groups: dict[str, Row] = {}
    for release in releases:
        groups = {column: group for column, group in release["groups"].items() if group["majority"]} | groups
    panels = [
        Panel("Bias as a majority", lambda r, g: _at(r, "groups", g, "majority", "bias"), line=0),
        Panel("Bias as a small minority", lambda r, g: _at(r, "groups", g, "small_minority", "bias"), line=0),
        Panel(
            "Dissimilarity",
            lambda r, g: _at(r, "groups", g, "dissimilarity", leaf, "published"),
            truth=lambda r, g: _at(r, "groups", g, "dissimilarity", leaf, "true"),
        ),
    ]
    tables = []
    for table in _names([group["table"]] for group in groups.values()):
        inhabited = [column for column, group in groups.items() if group["table"] == table and group["population"]]
        largest = sorted(inhabited, key=lambda column: -groups[column]["population"])[:GROUPS_SHOWN]
        if shown := {column: groups[column]["label"] for column in inhabited if column in largest}:
            chart = _chart(releases, shown, panels, f"Bias and segregation of the groups of {table}")
            tables.append({"name": table, "groups": {column: groups[column] for column in shown}, "chart": chart})
    return tables


def _interval_tables(releases: list[Row]) -> list[Row]:
    """For each table, the releases with their coverage keyed by the label of a level or a class of leaves."""
    tables, covered = [], [release for release in releases if release["intervals"]]
    for table in _names([row["table"] for row in release["intervals"]["coverage"]] for release in covered):
        keyed = [
            {"name": r["name"], "rows": {_stratum(row): row for row in rows if row["table"] == table}}
            for r in releases
            for rows in [_at(r, "intervals", "coverage") or []]
        ]
        strata = _names(release["rows"] for release in keyed)
        panels = [
            Panel("Coverage", lambda r, s: _at(r, "rows", s, "coverage"), line=covered[0]["intervals"]["confidence"]),
            Panel("Mean width", lambda r, s: _at(r, "rows", s, "width")),
        ]
        chart = _chart(keyed, dict(zip(strata, strata, strict=True)), panels, f"The intervals of {table}")
        tables.append({"name": table, "strata": strata, "releases": keyed, "chart": chart})
    return tables


def _stratum(row: Row) -> str:
    return str(row["level"]) + (f", {row['leaf_size']} people" if row["leaf_size"] else "")


def _chart(releases: Sequence[Row], rows: dict[str, str], panels: list[Panel], description: str) -> Markup:
    """A dot for each release in each labelled row, in panels side by side."""
    at = np.arange(len(rows))
    with figure(8.5, 1.1 + (0.2 + 0.04 * min(len(releases), 6)) * len(rows)) as chart:
        grid = chart.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, panel in zip(grid, panels, strict=True):
            axes.grid(axis="y", color="#e3e7ec")
            if panel.line is not None:
                axes.axvline(panel.line, color="#777777", linewidth=0.8)
            if panel.truth:
                true = np.array([[panel.truth(release, row) for row in rows] for release in releases], float)
                axes.plot(np.fmax.reduce(true), at, "|", color="black", markersize=14, zorder=3)
            for i, release in enumerate(releases):
                values = np.array([panel.value(release, row) for row in rows], float)
                shift = 0.6 * ((i + 0.5) / len(releases) - 0.5)
                axes.plot(values, at + shift, "osD^v"[i % 5], markersize=4.5, clip_on=False)
            if panel.truth:  # or the axis would magnify a difference in the fifth decimal
                axes.set_xlim(axes.get_xlim()[0] - 0.01, axes.get_xlim()[1] + 0.01)
            elif panel.line is None:
                axes.set_xlim(0, max(axes.get_xlim()[1], 1))
            axes.set_title(panel.title, fontsize=9)
            axes.set_yticks(at, [_short(label) for label in rows.values()])
            axes.set_ylim(len(rows) - 0.5, -0.5)
        dots, names = grid[0].lines[-len(releases) :], [_short(release["name"]) for release in releases]
        chart.legend(dots, names, loc="outside lower center", ncols=min(len(names), 3))
        return svg(chart, description)


def _at(tree: Any, *path: str) -> Any:
    """The figure at a path of keys, or None where a release lacks it."""
    for key in path:
        tree = tree.get(key) if tree else None
    return tree


def _names(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _short(label: str) -> str:
    half = LABEL_LENGTH // 2
    return label if len(label) <= LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"
