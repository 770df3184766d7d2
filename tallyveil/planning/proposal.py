"""The smallest budget that meets accuracy targets, as configuration to paste.

Universes are measured apart and their budgets add up, so each is searched on its own (`search.py`).
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tallyveil.engines.forecasts import model_of
from tallyveil.forecast.model import ErrorDistribution
from tallyveil.forecast.outline import Outline
from tallyveil.planning.search import SEARCHES
from tallyveil.planning.targets import Target
from tallyveil.privacy.accounting import Guarantee, Mechanism, guarantee_of
from tallyveil.readers.toml import parse_toml
from tallyveil.spec.budget import Budget
from tallyveil.spec.schema import SpecificationDocument
from tallyveil.spec.specification import Specification, resolve


@dataclass(frozen=True)
class TargetOutcome:
    """The distances that a target's counts keep at its confidence: now, and under the proposal."""

    target: Target
    present: float
    proposed: float


@dataclass(frozen=True, eq=False)
class Proposal:
    """A budget as `configuration`, and the `specification` that it gives. The universes in `untouched` have no target.

    `with_present_shares` is the smallest budget if only its amount may change, or None if no amount will do.
    """

    configuration: str
    specification: Specification
    outcomes: tuple[TargetOutcome, ...]
    untouched: tuple[str, ...]
    with_present_shares: Guarantee | None


def propose(specification: Specification, outline: Outline, targets: Sequence[Target], reserve: float) -> Proposal:
    """Give each universe with a target the smaller of two budgets: in the best shares found, and in its own."""
    present = {target: _errors(specification, outline, target) for target in targets}
    best, rescaled, untouched = {}, [], []
    for universe in specification.universes:
        if not universe.budget:
            continue
        if noisy := [each for each in present if each.table.universe == universe.name and not present[each].exact]:
            way = SEARCHES[universe.cells.measure]
            search = way(specification, universe, universe.budget, outline, noisy, reserve)
            rescaled.append(search.with_present_shares())
            choices = filter(None, [search.with_best_shares(), rescaled[-1]])
            best[universe.name] = min(choices, key=lambda budget: budget.amount)
        else:
            untouched.append(universe.name)
            rescaled.append(universe.budget)
            best[universe.name] = universe.budget
    configuration = _configuration(specification, best)
    proposed = _pasted(specification, configuration)
    outcomes = tuple(
        TargetOutcome(each, now.within(each.confidence), _errors(proposed, outline, each).within(each.confidence))
        for each, now in present.items()
    )
    amount = sum((budget.amount for budget in rescaled if budget), Fraction(0))
    unshared = guarantee_of(specification.mechanism, amount, specification.document.budget.delta)
    return Proposal(configuration, proposed, outcomes, tuple(untouched), unshared if all(rescaled) else None)


def _errors(specification: Specification, outline: Outline, target: Target) -> ErrorDistribution:
    universe = specification.universe(target.table.universe)
    model = model_of(specification, outline, universe, [(target.table, target.grouping)])
    return model.distributions(universe.budget)[0]


def _configuration(specification: Specification, budgets: Mapping[str, Budget]) -> str:
    """The TOML for these budgets, by universe. The amount of a lone universe goes under `[budget]`."""
    gaussian = specification.mechanism is Mechanism.GAUSSIAN
    amounts = {
        name: f"{'rho' if gaussian else 'epsilon'} = {written(budget.amount)}" for name, budget in budgets.items()
    }
    lines = ["[budget]", *([amounts.popitem()[1]] if len(budgets) == 1 else [])]
    lines.append(
        f"delta = {written(specification.document.budget.delta)}" if gaussian else 'mechanism = "discrete_laplace"'
    )
    for name, budget in budgets.items():
        lines += ["", f"[{name}.budget]", *([amounts[name]] if amounts else [])]
        lines += _shares(specification, name, budget)
    return "\n".join(lines) + "\n"


def _shares(specification: Specification, name: str, budget: Budget) -> list[str]:
    """The TOML lines of the universe `name`'s shares: of the levels, and of the queries, by level if they differ."""
    levels = specification.hierarchy.names
    lines = [f"levels = {_inline(dict(zip(levels, budget.level_shares, strict=True)))}"]
    if len(set(budget.query_shares)) == 1:
        return [*lines, f"queries = {_inline({query.name: share for query, share in budget.query_shares[0]})}"]
    for level, shares in zip(levels, budget.query_shares, strict=True):
        lines += ["", f"[{name}.budget.queries_at.{_key(level)}]"] * bool(shares)
        lines += [f"{_key(query.name)} = {written(share)}" for query, share in shares]
    return lines


def _pasted(specification: Specification, configuration: str) -> Specification:
    """The proposal read back as a user's file is, so that its predictions are those of the text."""
    document, sections = specification.document.model_dump(), parse_toml(configuration)
    document["budget"] = sections.pop("budget")
    for name, section in sections.items():
        document[name]["budget"] = section["budget"]
    return resolve(SpecificationDocument.model_validate(document))


def _inline(shares: Mapping[str, Fraction]) -> str:
    return "{ " + ", ".join(f"{_key(name)} = {written(share)}" for name, share in shares.items()) + " }"


def _key(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def written(value: Fraction) -> str:
    """A decimal where a short one is exact, and else a fraction."""
    text = f"{float(value):.12g}"
    return text if Fraction(text) == value else f'"{value}"'
