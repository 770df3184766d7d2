"""A survey's results, overall and by group, as `estimates.csv` and as the HTML report."""

import math
import textwrap
import unicodedata
import warnings
from collections import Counter
from dataclasses import astuple, dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tallyveil.expectations.suite import Check
from tallyveil.findings import Finding, Note
from tallyveil.report.charts import COLOURS, figure, svg
from tallyveil.report.page import render
from tallyveil.survey.estimator import CANNOT, MISFIT, Estimate, Interval, estimate, unestimated
from tallyveil.survey.report_format import csv_fields
from tallyveil.survey.spec import Question, Survey
from tallyveil.survey.tally import POOL, Group, Tally

HEADER = (
    *("question", "statistic", "estimate", "low", "high", "unclipped", "unclipped_low", "unclipped_high"),
    *("grouping", "group", "reports", "respondents", "note"),
)
CLIPPED = "\N{DAGGER}"
LINE_INCHES = 0.16  # the height of a line of a chart's text
ROW_LINES = 1.5  # what an interval takes, with the space below it


@dataclass(frozen=True)
class Result:
    """The estimates of one question in one group."""

    question: Question
    group: Group
    reports: int
    respondents: int
    estimates: dict[str, Estimate]


def estimate_survey(survey: Survey, tally: Tally) -> tuple[tuple[Result, ...], list[Finding]]:
    """Estimate each question in each group. Returns the results, and the notes on them.

    A question whose reports misfit in one group has no estimate in any. Those reports count toward other groups too,
    and a group may be too small to show the same fault.
    """
    results = []
    for group in tally.groups:
        for number, question in enumerate(survey.questions):
            counts, respondents = group.counts[number], group.respondents(survey, number)
            estimates = estimate(
                question, counts, respondents=respondents, confidence=survey.confidence, min_reports=survey.min_reports
            )
            results.append(Result(question, group, sum(counts), respondents, estimates))
    misfits: dict[str, Group] = {}
    for result in results:
        if result.estimates == unestimated(MISFIT):
            misfits.setdefault(result.question.name, result.group)
    sound = (found for r in results if r.question.name not in misfits for found in r.estimates.values())
    reasons = Counter(found.note for found in sound if found.note)
    fix = "Check the epsilon, and the client that made them."
    notes = [
        Finding(Note.reports_misfit, f"{name} is not estimated, as {MISFIT} ({group}). {fix}", public=True)
        for name, group in misfits.items()
    ]
    notes += [Finding(Note.not_estimated, f"{n:,} figure(s) {reason}.", public=True) for reason, n in reasons.items()]
    return tuple(replace(r, estimates=unestimated(MISFIT)) if r.question.name in misfits else r for r in results), notes


def write_estimates(results: tuple[Result, ...], path: Path) -> None:
    """Write `estimates.csv`. What cannot be estimated has blanks for numbers, and the reason in `note`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        print(csv_fields(HEADER), file=file)
        for result in results:
            about = (result.group.grouping, result.group.label, result.reports, result.respondents)
            for found in result.estimates.values():
                numbers = (*_cells(found.published), *_cells(found.published and found.unclipped))
                print(csv_fields((result.question.name, found.statistic, *numbers, *about, found.note)), file=file)


def _cells(interval: Interval | None) -> list[str]:
    return ["" if math.isnan(value) else repr(value) for value in astuple(interval)] if interval else [""] * 3


def render_report(
    survey: Survey, tally: Tally, results: tuple[Result, ...], notes: list[Finding], checks: list[Check]
) -> str:
    return render(
        "survey.html",
        survey=survey,
        tally=tally,
        notes=[note for note in notes if note.kind is not Note.not_estimated],  # the tables say that in place
        results=results,
        checks=checks,
        headings_of=_headings,
        charts_of=_charts,
        clipped=CLIPPED,
        pool=POOL,
        cell=_cell,
    )


def _headings(question: Question) -> dict[str, str]:
    unit = f" ({question.unit})" if question.unit else ""
    mean, total = ("Share who say yes", "Number who say yes") if question.yes_no else (f"Mean{unit}", f"Sum{unit}")
    return {"mean": mean, **({} if question.compulsory else {"missing_rate": "Missing rate"}), "sum": total}


def _is_share(question: Question, statistic: str) -> bool:
    return statistic == "missing_rate" or (statistic == "mean" and question.yes_no)


def _cell(question: Question, estimate: Estimate) -> tuple[str, str]:
    """The estimate, then its interval or the reason. The interval's width decides which digits are worth reading."""
    if estimate.published is None or estimate.unclipped is None:
        verdict, _, reason = estimate.note.partition(": ")
        return verdict, reason
    scale, sign = (100, "%") if _is_share(question, estimate.statistic) else (1, "")
    width = scale * (estimate.unclipped.high - estimate.unclipped.low)
    digits = min(1 - math.floor(math.log10(width)), 12) if width > 0 else 2
    point, low, high = (
        f"{round(scale * value, digits) + 0:,.{max(digits, 0)}f}{sign}{CLIPPED * (value != unclipped)}"
        for value, unclipped in zip(astuple(estimate.published), astuple(estimate.unclipped), strict=True)
    )
    if estimate.published.low == estimate.published.high:
        return point, "whole interval clipped"
    return point, f"{low} to {high}"


def _charts(question: Question, headings: dict[str, str], results: list[Result]) -> list[Markup]:
    """A chart for each statistic, narrow enough for a phone."""
    shown = [name for name in headings if name != "sum" and any(r.estimates[name].published for r in results)]
    return [_chart(question, statistic, headings[statistic], results) for statistic in shown]


def _chart(question: Question, statistic: str, heading: str, results: list[Result]) -> Markup:
    """Each group's name stands whole above its interval, since a shortened one could be another group's."""
    names = [_wrapped(str(result.group)) for result in results]
    rows = list(accumulate(len(name) + ROW_LINES for name in names))
    with figure(4.2, 0.6 + LINE_INCHES * rows[-1]) as chart, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        panel = chart.subplots()
        for name, row, result in zip(names, rows, results, strict=True):
            for offset, line in enumerate(name, start=-len(name)):
                _write(panel, row + offset, line)
            _draw(panel, row, result.estimates[statistic], COLOURS[0] if result.group.grouping else "#1c2430")
        panel.grid(axis="x", color="#e3e7ec")
        panel.spines["left"].set_visible(False)
        panel.set(yticks=[], ylim=(rows[-1] + 1, 1), xlabel="\n".join(_wrapped(heading)))
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        if _is_share(question, statistic):
            panel.xaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 8) + 0:g}%")
            left, right = panel.get_xlim()
            slack = (right - left) / 50
            panel.set_xlim(max(left, -slack), min(right, 1 + slack))
        else:
            panel.ticklabel_format(axis="x", useOffset=False)
        return svg(chart, f"{heading} for {question.name}, with intervals. The table has the numbers.")


def _wrapped(text: str) -> list[str]:
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return textwrap.wrap(" ".join(text.split()), 30 if wide else 44)


def _write(panel: Axes, row: float, text: str, **style: Any) -> None:
    panel.text(0, row, text, transform=panel.get_yaxis_transform(), va="center", in_layout=False, **style)


def _draw(panel: Axes, row: float, estimate: Estimate, colour: str) -> None:
    if (interval := estimate.published) and estimate.unclipped:
        panel.plot([interval.low, interval.high], [row, row], color=colour, linewidth=2)
        fill = colour if interval.point == estimate.unclipped.point else "white"
        panel.plot(interval.point, row, "o", color=colour, markerfacecolor=fill, clip_on=False)
    else:
        _write(panel, row, CANNOT, color="#566070", style="italic")
