"""A plan as one self-contained page with a chart for each table, and as JSON for scripts."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from tallyveil.engines.forecasts import Forecast
from tallyveil.errors import ConfigError
from tallyveil.planning.plan import BudgetPlan
from tallyveil.planning.series import DRIFTS
from tallyveil.planning.wording import RANGE, budget_grid, sections
from tallyveil.privacy.accounting import Guarantee
from tallyveil.report import charts
from tallyveil.report.page import render
from tallyveil.runtime.atomic import atomic_file
from tallyveil.spec.tables import Table

FORMAT_VERSION = 2
MARK = b"<title>Tallyveil plan: "
MOST_CHARTS = 12
# The chart's floor: an error this small rounds to nothing.
LEAST_SHOWN = 0.05


def require_free(path: Path) -> None:
    """Refuse a path that exists, unless it holds an earlier plan."""
    try:
        if path.exists():
            with path.open("rb") as file:
                if MARK not in file.read(1000):
                    raise ConfigError(f"{path} exists, and is not a plan. Choose another file with --out.")
    except OSError as error:
        raise ConfigError(f"{path} cannot be replaced: {error.strerror}. Name a file with --out.") from None


def write_page(plan: BudgetPlan, path: Path) -> None:
    tables = [
        (table, _chart(plan, table) if number < MOST_CHARTS else None, budget_grid(plan, table, standard_errors=True))
        for number, table in enumerate(plan.tables)
    ]
    page = render("plan.html", dataset=plan.dataset, sections=sections(plan), charted=RANGE, tables=tables)
    try:
        with atomic_file(path) as partial:
            partial.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}. Choose another file with --out.") from None


def _chart(plan: BudgetPlan, table: Table) -> Markup | None:
    """An SVG of the table's 95% error against epsilon, a line for each grouping. None if no error can be drawn."""
    lines = {
        name: [max(forecast.accuracy[table.name, name].within, LEAST_SHOWN) for forecast in plan.forecasts]
        for name in (grouping.name for grouping in plan.groupings)
        if (now := plan.present.accuracy.get((table.name, name))) and now.is_noisy and math.isfinite(now.within)
    }
    if not lines:
        return None
    epsilons = [max(forecast.guarantee.epsilon, 1e-9) for forecast in plan.forecasts]
    with charts.figure() as figure:
        axes = figure.subplots()
        drawn = [
            axes.loglog(epsilons, errors, marker="osD^v<>px"[number % 9], markersize=4, linewidth=1.2)[0]
            for number, errors in enumerate(lines.values())
        ]
        present = axes.axvline(plan.present.guarantee.epsilon, color="#999999", linestyle=":")
        axes.set_xticks(epsilons, [f"{epsilon:.3g}" for epsilon in epsilons])
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_locator(NullLocator())
        axes.grid(axis="y", color="#e3e7ec")
        axes.set(xlabel="epsilon (more privacy to the left)", ylabel="95% of counts are within")
        figure.legend([*drawn, present], [*lines, "present budget"], loc="outside right upper")
        return charts.svg(figure, f"The expected error of {table.name} at each level, against epsilon")


def as_json(plan: BudgetPlan) -> str:
    """The plan's figures. An error that is null belongs to counts that this release does not measure."""
    document = {
        "format_version": FORMAT_VERSION,
        "dataset": plan.dataset,
        "levels": [asdict(grouping) for grouping in plan.groupings],
        "budgets": [{"present": forecast.factor == 1, **_forecast(forecast)} for forecast in plan.forecasts],
        "waste": [asdict(finding) for finding in plan.waste],
        "splits": [
            {"split_by": split.split_by, "pieces": split.pieces, **_forecast(split.forecast)} for split in plan.splits
        ],
        "proposal": None,
        "series": plan.series
        and {
            "periods": plan.series.periods,
            "lifetime": _guarantee(plan.series.lifetime),
            "each": _forecast(plan.series.each),
            "following": [{"drift": drift, **_forecast(plan.series.following(drift))} for drift in DRIFTS],
        },
        "other_ways": [asdict(way) | {"present": _finite(way.present)} for way in plan.other_ways],
        "persons_by_household": [
            {"table": table.name, "queries": [{"universe": name, "query": marginal.name} for name, marginal in sources]}
            for table, sources in plan.specification.sources.items()
        ],
    }
    if (proposal := plan.proposal) and plan.proposed:
        document["proposal"] = {
            "configuration": proposal.configuration,
            "targets": [
                {"target": str(outcome.target), "present": _finite(outcome.present), "proposed": outcome.proposed}
                for outcome in proposal.outcomes
            ],
            "with_present_shares": proposal.with_present_shares and _guarantee(proposal.with_present_shares),
            **_forecast(plan.proposed),
        }
    return json.dumps(document, indent=1, allow_nan=False)


def _forecast(forecast: Forecast) -> dict[str, Any]:
    errors = [
        {
            "table": table,
            "level": level,
            "exact": accuracy.exact,
            "earlier": accuracy.held,
            "standard_error": _finite(accuracy.standard_error),
            "within_95": _finite(accuracy.within),
        }
        for (table, level), accuracy in forecast.accuracy.items()
    ]
    return {**_guarantee(forecast.guarantee), "errors": errors}


def _guarantee(guarantee: Guarantee) -> dict[str, float]:
    return {"rho": float(guarantee.rho), "epsilon": guarantee.epsilon, "delta": float(guarantee.delta)}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
