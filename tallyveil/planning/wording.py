"""A plan in plain words and tables, which the terminal and the page both show."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tallyveil.engines.forecasts import Accuracy, Forecast
from tallyveil.forecast.tables import totals_of
from tallyveil.planning.plan import BudgetPlan
from tallyveil.planning.proposal import Proposal, written
from tallyveil.planning.series import DRIFTS, SeriesPlan
from tallyveil.privacy.accounting import Guarantee, Mechanism
from tallyveil.privacy.advice import limit_command
from tallyveil.spec.members import described
from tallyveil.spec.tables import Table

RANGE = "Other budgets"


@dataclass(frozen=True)
class Text:
    kind: Literal["paragraph", "note", "item", "code"]
    text: str


@dataclass(frozen=True)
class Grid:
    """A table of figures, whose first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    kind: Literal["grid"] = "grid"


@dataclass(frozen=True)
class Chapter:
    title: str
    parts: Sequence[Text | Grid]


def sections(plan: BudgetPlan) -> list[Chapter]:
    found = [
        Chapter("The budget", list(_budget(plan))),
        Chapter("Expected error", list(_errors(plan))),
        Chapter(RANGE, list(_range(plan))),
        Chapter("Waste", [Text("item", finding.text) for finding in plan.waste] or [_paragraph("None was found.")]),
    ]
    if plan.specification.sources:
        found.insert(2, Chapter("Persons by their household", list(_members(plan))))
    if plan.other_ways:
        found.append(Chapter("Another way of measuring would be much better", list(_other_ways(plan))))
    if plan.splits:
        found.append(Chapter("Splitting the spine", list(_splits(plan))))
    if plan.series:
        found.append(Chapter(f"A series of {plan.series.periods:,} periods", list(_series(plan, plan.series))))
    if plan.proposal and plan.proposed:
        found.append(
            Chapter("The smallest budget for your targets", list(_proposal(plan, plan.proposal, plan.proposed)))
        )
    return found


def budget_grid(plan: BudgetPlan, table: Table, standard_errors: bool = False) -> Grid:
    """One table's 95% errors, a row for each budget, with any `standard_errors` in brackets."""
    rows = []
    for forecast in plan.forecasts:
        figures = _figures(plan, forecast, table)
        if standard_errors:
            found = [forecast.accuracy.get((table.name, name)) for name in _names(plan)]
            errors = [accuracy.standard_error if accuracy else 0 for accuracy in found]
            figures = [
                f"{text} ({_figure(e)})" if 0 < e < math.inf else text for text, e in zip(figures, errors, strict=True)
            ]
        epsilon = _amount(forecast.guarantee.epsilon) + (" (now)" if forecast.factor == 1 else "")
        rows.append([epsilon, _amount(float(forecast.guarantee.rho)), *figures])
    return Grid(["epsilon", "rho", *_names(plan)], rows)


def _budget(plan: BudgetPlan) -> Iterator[Text]:
    guarantee = plan.present.guarantee
    pure = plan.specification.mechanism is Mechanism.LAPLACE
    slack = "" if pure else f", apart from a chance of delta = {float(guarantee.delta):g}"
    yield _paragraph(f"This configuration spends {_guarantee(guarantee)}{', as pure differential privacy' * pure}.")
    yield _paragraph(
        "A release adds random noise to counts. The budget limits what it can reveal about any one person: a smaller "
        "budget means more noise and more privacy. Epsilon is the usual figure to quote. If one person's record were "
        f"different, no result would become more than e^epsilon times as likely{slack}. Rho is the same budget in the "
        "unit that the ledger keeps, because the rhos of several releases simply add up. Invariants are published "
        "exactly, and are not protected."
    )


def _errors(plan: BudgetPlan) -> Iterator[Text | Grid]:
    yield _paragraph("In each table, 95% of the counts are expected to be within this many of the truth.")
    areas = ["(areas)", *(f"{grouping.areas:,}" for grouping in plan.groupings)]
    yield Grid(["table", *_names(plan)], [*_rows(plan, plan.present), areas])
    if len(plan.present.accuracy) < len(plan.tables) * len(plan.groupings):
        yield _paragraph("A dash marks a level at which the table is not published.")
    if plan.specification.earlier:
        yield _paragraph("Counts marked `earlier` stay as the earlier release published them, with its errors.")
    yield from _unmeasured(plan, plan.present)
    yield _paragraph(
        "These are the errors of the unbiased estimates, in a release's estimates/ folder. The published tables also "
        "use the fact that no count is negative, so where most counts are small they usually come closer than this."
    )
    if plan.specification.households and plan.specification.units:
        yield _paragraph("Households fill the occupied units, so those are published with the error of all-households.")
    if sampled := [
        f"{grouping.name} ({grouping.sampled:,})" for grouping in plan.groupings if grouping.sampled < grouping.areas
    ]:
        yield _paragraph(f"A fixed sample of the public list of areas stands for: {', '.join(sampled)}.")
    if plan.grouped:
        yield _paragraph("Areas of nearly the same size, with the same types of residence, were treated as alike.")
    if plan.scattered:
        yield _paragraph(f"Too scattered across the levels to predict: {', '.join(plan.scattered)}.")


def _members(plan: BudgetPlan) -> Iterator[Text]:
    yield _paragraph(
        "These tables follow from the queries below, which are measured with the rest. The errors above are those of "
        "the queries. The tables' own are not predicted: the release's report gives them."
    )
    for table, sources in plan.specification.sources.items():
        yield Text("item", f"`{table.name}`: {described(sources)}.")


def _range(plan: BudgetPlan) -> Iterator[Text | Grid]:
    rule = "twice the epsilon" if plan.specification.mechanism is Mechanism.LAPLACE else "four times the rho"
    table, counts = _first_noisy(plan, plan.tables)
    yield _paragraph(f"Halving an error takes about {rule}. With the same shares, 95% of the {counts} are within:")
    yield budget_grid(plan, table)


def _first_noisy(plan: BudgetPlan, tables: Sequence[Table]) -> tuple[Table, str]:
    """The table that stands for all, and what to call its counts."""
    noisy = {name for (name, _), accuracy in plan.present.accuracy.items() if accuracy.is_noisy}
    table = next((table for table in tables if table.name in noisy), plan.tables[0])
    return table, "totals" if table is plan.tables[0] else f"counts of {table.name}"


def _series(plan: BudgetPlan, series: SeriesPlan) -> Iterator[Text | Grid]:
    each, key = series.each, "epsilon" if plan.specification.mechanism is Mechanism.LAPLACE else "rho"
    yield _paragraph(
        f"The same people are counted in every period, so the charges add up. {series.periods:,} periods of "
        f"{_guarantee(each.guarantee)} spend {_guarantee(series.lifetime)} in all."
    )
    if each.factor != 1:
        yield _paragraph("For that, put these in place of the configuration's amounts:")
        budgets = {universe.name: universe.budget for universe in plan.specification.universes if universe.budget}
        for name, budget in budgets.items():
            section = f"{name}.budget" if len(budgets) > 1 else "budget"
            yield Text("item", f"`{key} = {written(budget.amount * each.factor)}` under [{section}]")
    yield _paragraph("In a period that follows no other, 95% of each table's counts are within:")
    yield Grid(["table", *_names(plan)], _rows(plan, each))
    table, counts = _first_noisy(plan, plan.tables[1:])
    yield _paragraph(
        "Each period that follows the one before (--follows) is more accurate, at no cost. How much depends on how "
        f"fast the true counts move, which no plan can know. In the last period, 95% of the {counts} are within:"
    )
    rows = [[str(drift), *_figures(plan, series.following(drift), table)] for drift in DRIFTS]
    yield Grid(["true change a period", *_names(plan)], [*rows, ["any amount", *_figures(plan, each, table)]])
    yield _paragraph("The ledger allows one release until you set the limit. Put who decided, and why, for TEXT:")
    yield Text("code", limit_command(plan.dataset, series.lifetime.rho))


def _other_ways(plan: BudgetPlan) -> Iterator[Text]:
    for way in plan.other_ways:
        price = {
            "cells": "Every combination is then measured in the smallest areas, whatever a table's `down_to`.",
            "tables": "The microdata then mean nothing beyond the published crossings and levels.",
        }
        yield _paragraph(
            f'With `measure = "{way.measure}"` under [{way.universe}], and its default shares of the same budget, a '
            f"typical count would have a standard error of {_figure(way.other)} (now: {_distance(way.present)}), as a "
            f"mean over tables and levels. {price[way.measure]} To try it, remove any shares from "
            f"[{way.universe}.budget] and plan again."
        )


def _splits(plan: BudgetPlan) -> Iterator[Text | Grid]:
    """The chapter that compares the splits. Each one's cost is against the unsplit spine, which comes first."""
    level, totals = plan.specification.hierarchy.names[-2], plan.tables[0]
    yield _paragraph(
        f"The spine is the tree of areas that get measured. `split_by` cuts each {level} along the borders of other "
        f"kinds of area, and measures the pieces. Those kinds gain, and a {level} that is cut pays for it. The budget "
        f"stays the same. The cost is the rise in the standard error of {level} totals. 95% of the totals are within:"
    )
    rows = []
    splits = sorted(plan.splits, key=lambda split: bool(split.split_by))
    errors = [split.forecast.accuracy[totals.name, level].standard_error for split in splits]
    for split, error in zip(splits, errors, strict=True):
        cost = f"{error / errors[0] - 1:+.1%}" if 0 < errors[0] < math.inf else "-"
        name = json.dumps(split.split_by, ensure_ascii=False) + (" (now)" if split is plan.splits[0] else "")
        rows.append([name, f"{split.pieces:,}", cost, *_figures(plan, split.forecast, totals)])
    yield Grid(["split_by", "pieces", "cost", *_names(plan)], rows)


def _proposal(plan: BudgetPlan, proposal: Proposal, proposed: Forecast) -> Iterator[Text | Grid]:
    """The chapter on the proposal: the targets, the `proposed` errors, any warnings, and the text to paste."""
    rows = [
        [
            str(outcome.target),
            _distance(outcome.present),
            "yes" if outcome.present <= outcome.target.distance else "no",
            _distance(outcome.proposed),
        ]
        for outcome in proposal.outcomes
    ]
    yield Grid(["target", "now", "met now", "proposed"], rows)
    if len(proposal.untouched) == sum(bool(universe.budget) for universe in plan.specification.universes):
        yield _paragraph("These counts are published exactly, whatever the budget, so there is nothing to change.")
        return
    unshared = "no budget would do, as some of these counts are not measured"
    if proposal.with_present_shares:
        unshared = f"they need {_guarantee(proposal.with_present_shares)}"
    yield _paragraph(f"The targets need {_guarantee(proposed.guarantee)}. With the present shares {unshared}.")
    for name in proposal.untouched:
        yield _paragraph(f"No target needs the budget for {name}, so it is left as it is, and is included above.")
    yield _paragraph("Under the proposal, 95% of each table's counts are within:")
    yield Grid(["table", *_names(plan)], _rows(plan, proposed))
    now = plan.present.accuracy
    if worse := {
        name: 0 for (name, at), accuracy in proposed.accuracy.items() if accuracy.within > 2 * now[name, at].within
    }:
        yield Text(
            "note",
            f"At some levels the error more than doubles in: {', '.join(worse)}. The smallest budget serves only the "
            "targets. Add a target for everything that matters, or raise --reserve.",
        )
    residence, households = plan.specification.residence, plan.specification.households
    if residence and residence.occupied is not None and "units" not in proposal.untouched:
        totals = totals_of(plan.specification, households).name
        bound = "equal the published households" if households else "are bounded by the published population"
        if households or totals in worse:
            yield Text(
                "note",
                f"Occupied units {bound}, so poor totals can make the published units miss a target that their "
                f"unbiased estimates meet. Add a target for {plan.specification.hierarchy.leaf} {totals}.",
            )
    measured = [f"[{universe.name}.budget]" for universe in plan.specification.universes if universe.budget]
    yield _paragraph(
        f"To use it, delete these from the configuration, if it has them: [budget], {', '.join(measured)}. That "
        "includes sub-sections and dotted keys. Then add at its end:"
    )
    yield Text("code", proposal.configuration)


def _unmeasured(plan: BudgetPlan, forecast: Forecast) -> Iterator[Text]:
    if tables := {name: 0 for (name, _), accuracy in forecast.accuracy.items() if math.isinf(accuracy.within)}:
        yield Text(
            "note",
            f"No query at or below some levels determines every count of: {', '.join(tables)}. Those counts would be "
            "guesses at any budget. Add `detailed`, or the table's own marginal, to the queries.",
        )


def _paragraph(text: str) -> Text:
    return Text("paragraph", text)


def _names(plan: BudgetPlan) -> list[str]:
    return [grouping.name for grouping in plan.groupings]


def _rows(plan: BudgetPlan, forecast: Forecast) -> list[list[str]]:
    return [[table.name, *_figures(plan, forecast, table)] for table in plan.tables]


def _figures(plan: BudgetPlan, forecast: Forecast, table: Table) -> list[str]:
    return [_entry(forecast.accuracy.get((table.name, name))) for name in _names(plan)]


def _entry(accuracy: Accuracy | None) -> str:
    if accuracy is None:
        return "-"
    return "earlier" if accuracy.held else "exact" if accuracy.exact else _distance(accuracy.within)


def _distance(value: float) -> str:
    return "unmeasured" if math.isinf(value) else _figure(value)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.1f}"


def _amount(value: float) -> str:
    return f"{value:.4g}" if value < 1000 else f"{value:,.0f}"


def _guarantee(guarantee: Guarantee) -> str:
    return f"epsilon {_amount(guarantee.epsilon)} (rho {_amount(float(guarantee.rho))})"
