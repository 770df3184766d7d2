"""A release's data-quality report, from public values alone: a page, a note for users, and the facts as JSON."""

from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tallyveil.outputs.layout import FACTS, NOTE, REPORT
from tallyveil.report.charts import figure, svg
from tallyveil.report.page import render
from tallyveil.runtime.atomic import write_json
from tallyveil.spec.protection import best_guess, in_hundred

LABEL_LENGTH = 28
WORDING = {"in_hundred": in_hundred, "best_guess": best_guess}


def write_report(facts: dict[str, Any], folder: Path) -> None:
    """A release that failed the gate has no users, and so no note."""
    write_json(folder / FACTS, facts)
    (folder / REPORT).write_text(report_page(facts), encoding="utf-8")
    if facts["gate"]["passed"]:
        (folder / NOTE).write_text(note_page(facts), encoding="utf-8")


def report_page(facts: dict[str, Any]) -> str:
    """The page says nothing that is not in `facts`."""
    return render("release.html", **facts, **WORDING, budget_chart=_budget_chart, family_chart=_family_chart)


def note_page(facts: dict[str, Any]) -> str:
    return render("quality.html", **facts, **WORDING)


def _budget_chart(budget: list[dict[str, Any]]) -> Markup:
    levels = [_short(level["level"]) for level in budget[0]["levels"]]
    with figure(height=0.7 + 0.28 * len(levels)) as chart:
        for axes, universe in zip(chart.subplots(1, len(budget), sharey=True, squeeze=False)[0], budget, strict=True):
            shares = [level["share"] for level in universe["levels"]]
            axes.bar_label(axes.barh(np.arange(len(levels)), shares), [f"{share:.1%}" for share in shares], padding=3)
            axes.set_yticks(np.arange(len(levels)), levels)
            axes.set(title=universe["universe"], xlim=(0, 1.2 * max(shares)), ylim=(len(levels) - 0.5, -0.5))
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        return svg(chart, "Each level's share of the budget")


def _family_chart(family: dict[str, Any]) -> Markup:
    rows, counts = np.arange(len(family["children"])), family["counts"]
    with figure(height=1.2 + 0.22 * len(rows)) as chart:
        panels = chart.subplots(1, len(counts), sharey=True, squeeze=False)[0]
        for axes, count, letter in zip(panels, counts, "AB", strict=False):
            noisy = np.array(count["noisy"], float)
            axes.axvline(0, color="#999999", linewidth=0.8)
            axes.errorbar(
                noisy, rows, xerr=count["noise"], fmt="o", mfc="white", label="measured, ± 1 standard deviation"
            )
            axes.plot(count["published"], rows, "D", markersize=5, label="published", zorder=3)
            axes.set_yticks(rows, [_short(child) for child in family["children"]])
            axes.set(title=f"Count {letter}", ylim=(len(rows) - 0.5, -0.5))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        chart.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return svg(chart, "Measured and published counts in each area of the family")


def _short(label: str) -> str:
    return label if len(label) <= LABEL_LENGTH else "…" + label[1 - LABEL_LENGTH :]
