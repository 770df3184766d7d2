"""`risk.html`, for a reader with no training in privacy. It shows only what `risk.json` holds."""

import math
from typing import Any

from markupsafe import Markup
from matplotlib.ticker import PercentFormatter

from tallyveil.report.charts import COLOURS, figure, svg
from tallyveil.report.page import render

Figures = dict[str, Any]
METHODS = {"unprotected": "No protection", "swapping": "Swapping", "cell_key": "Cell keys", "tallyveil": "Tallyveil"}
MARKS = {
    "unprotected": ("X", COLOURS[6]),
    "swapping": ("s", COLOURS[1]),
    "cell_key": ("^", COLOURS[2]),
    "tallyveil": ("o", COLOURS[0]),
}
GUESSES = {
    "commonest": "Guess: the commonest",
    "in_proportion": "Guess: in proportion",
    "like_people": "Guess: similar people",
}
GROUPS = {"standing_out": "People who stand out", "everyone": "Everyone"}
# Errors within this share of each other are called about equal.
CLOSE = 0.1


def risk_page(figures: Figures) -> str:
    groups = {group: title for group, title in GROUPS.items() if figures["guesses"][group]["people"]}
    lead = next(iter(groups), "everyone")
    return render(
        "risk.html",
        **figures,
        names=METHODS,
        guess_names=GUESSES,
        groups=groups,
        lead=lead,
        charts={group: _chart(figures, group) for group in groups},
        verdicts={rival: _verdict(figures, rival, lead) for rival in ("swapping", "cell_key")},
    )


def _verdict(figures: Figures, rival: str, group: str) -> dict[str, int]:
    """Whether Tallyveil's error and precision are above the rival's (1), below them (-1), or too near to tell (0).

    Precisions must differ by twice the standard error that so many independent links would give.
    """
    outcomes = [figures["methods"][method] for method in ("tallyveil", rival)]
    errors = [outcome["error"]["cell"] or 0 for outcome in outcomes]
    scores = [outcome["scores"][group] for outcome in outcomes]
    links = [max((score["linked"] or 0) * figures["guesses"][group]["people"], 1) for score in scores]
    precisions = [score["precision"] or 0 for score in scores]
    variance = sum(max(precision * (1 - precision), 1 / n) / n for precision, n in zip(precisions, links, strict=True))
    return {"error": _order(errors, CLOSE * max(errors)), "precision": _order(precisions, 2 * math.sqrt(variance))}


def _order(pair: list[float], margin: float) -> int:
    return (pair[0] > pair[1] + margin) - (pair[0] < pair[1] - margin)


def _chart(figures: Figures, group: str) -> Markup:
    """Chart each method's risk against its error, narrow enough to be read on a phone."""
    with figure(3.7, 3.9) as chart:
        axes = chart.subplots()
        for method, (marker, colour) in MARKS.items():
            outcome = figures["methods"][method]
            point = outcome["error"]["cell"], outcome["scores"][group]["precision"]
            if None not in point:
                axes.plot(*point, marker, color=colour, markersize=9, clip_on=False, zorder=3, label=METHODS[method])
        for (guess, label), dashes in zip(GUESSES.items(), (":", "--", "-."), strict=True):
            axes.axhline(figures["guesses"][group][guess], color="#777777", linewidth=1, linestyle=dashes, label=label)
        widest = max(axes.get_xlim()[1], 0.5)
        axes.set(xlim=(-0.05 * widest, 1.05 * widest), ylim=(-0.02, 1.02), title=GROUPS[group])
        axes.set(xlabel="Error: people by which a count is off, on average", ylabel="Risk: answers that are right")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        chart.legend(loc="outside lower center", ncols=2)
        return svg(chart, f"{GROUPS[group]}: each method's risk against its error. The tables below have the figures.")
