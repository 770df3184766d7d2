"""A universe's budget, and its exact division among levels and queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import isqrt

from tallyveil.errors import ConfigError
from tallyveil.privacy.accounting import Mechanism, rho_of_epsilon
from tallyveil.spec.domain import Domain, unknown_name
from tallyveil.spec.schema import BudgetSection, UniverseBudgetSection

SMALLEST_BUDGET, LARGEST_BUDGET = Fraction(1, 10**9), Fraction(10**12)
SMALLEST_SHARE = Fraction(1, 10**6)


@dataclass(frozen=True)
class Query:
    """A marginal of the cells. Its axes are in the specification's order."""

    name: str
    axes: tuple[str, ...]


@dataclass(frozen=True)
class Budget:
    """`amount` is rho for the discrete Gaussian, and epsilon for the discrete Laplace."""

    amount: Fraction
    level_shares: tuple[Fraction, ...]
    query_shares: tuple[tuple[tuple[Query, Fraction], ...], ...]

    def spending(self, depth: int, chain: int) -> list[tuple[Query, Fraction]]:
        """Each query's budget in an area that also spends for the `chain - 1` only children below it."""
        of_levels = self.amount * sum(self.level_shares[depth : depth + chain])
        return [(query, of_levels * share) for query, share in self.query_shares[depth]]


@dataclass(frozen=True)
class ProgrammeBudget(Budget):
    """A programme's budget.

    Its levels measure different queries, so a chain of only children adds up each query's own shares.
    """

    public_depth: int

    def spending(self, depth: int, chain: int) -> list[tuple[Query, Fraction]]:
        """Where the chain starts at an invariant total, the other queries get the total's budget."""
        amounts: dict[Query, Fraction] = {}
        for level in range(depth, depth + chain):
            for query, share in self.query_shares[level]:
                amounts[query] = amounts.get(query, Fraction(0)) + self.amount * self.level_shares[level] * share
        useful = {query: amount for query, amount in amounts.items() if query.axes or depth > self.public_depth}
        factor = Fraction(sum(amounts.values()), sum(useful.values()) or 1)
        return [(query, amount * factor) for query, amount in useful.items()]

    def shares_by_areas(self, areas: Sequence[int]) -> list[Fraction]:
        """The levels' shares, each weighed by the fourth root of its number of `areas`, and scaled to add to 1.

        Nearly all published counts are of small areas, and larger areas gain from their sums. The root is cut to two
        decimals in whole numbers, so the shares are exact, and the same on every machine.
        """
        weights = [share * isqrt(isqrt(n * 100**4)) for share, n in zip(self.level_shares, areas, strict=True)]
        return [weight / sum(weights) for weight in weights]


def resolve_query(key: str, text: str, domain: Domain) -> Query:
    everything = tuple(axis.name for axis in domain.attributes)
    names = [] if text == "total" else everything if text == "detailed" else text.split("*")
    axes = tuple(sorted((domain.axis(key, name.strip()).name for name in names), key=domain.position))
    if len({domain.position(name) for name in axes}) < len(axes):
        raise ConfigError(f'{key}: "{text}" uses one attribute twice. Keep one form of it.')
    return Query("total" if not axes else "detailed" if axes == everything else "*".join(axes), axes)


def resolve_amounts(
    total: BudgetSection, sections: Mapping[str, UniverseBudgetSection], default_weights: Mapping[str, Fraction]
) -> dict[str, Fraction]:
    """Each measured universe's budget. A total is split in proportion to the universes' own figures."""
    whole = _amount("budget", total, total)
    if whole is None:
        amounts = {name: _amount(f"{name}.budget", section, total) for name, section in sections.items()}
        for name, amount in amounts.items():
            if amount is None:
                raise ConfigError(f"There is no budget for {name}. Set `rho` or `epsilon` under [budget].")
        return {name: amount for name, amount in amounts.items() if amount}
    stated = {name: section.rho or section.epsilon or Fraction(0) for name, section in sections.items()}
    weights = stated if all(weight > 0 for weight in stated.values()) else default_weights
    return {name: whole * weight / sum(weights.values()) for name, weight in weights.items()}


def _amount(key: str, section: BudgetSection | UniverseBudgetSection, total: BudgetSection) -> Fraction | None:
    if not Fraction(1, 10**100) <= total.delta < Fraction(1, 10):
        raise ConfigError("budget.delta must be above 0 and below 0.1. The default is 1e-10.")
    if section.rho is not None and section.epsilon is not None:
        raise ConfigError(f"{key}: give `rho` or `epsilon`, not both.")
    name, amount = ("rho", section.rho) if section.rho is not None else ("epsilon", section.epsilon)
    if amount is None:
        return None
    if not SMALLEST_BUDGET <= amount <= LARGEST_BUDGET:
        raise ConfigError(f"{key}.{name} is {float(amount):g}. A budget must be positive, from 1e-9 to 1e12.")
    if Mechanism(total.mechanism) is Mechanism.LAPLACE:
        if name == "rho":
            raise ConfigError(f"{key}: discrete Laplace noise gives pure DP. Set `epsilon` under [budget].")
        return amount
    return amount if name == "rho" else rho_of_epsilon(amount, total.delta)


def resolve_budget(
    key: str,
    section: UniverseBudgetSection,
    amount: Fraction,
    levels: Sequence[str],
    domain: Domain,
    defaults: Sequence[Mapping[str, Fraction]],
) -> Budget:
    check_budget(key, section, amount, levels)
    shares = section.levels if section.levels is not None else dict.fromkeys(levels, Fraction(1, len(levels)))
    check_shares(f"{key}.levels", shares)
    by_level = []
    for level, default in zip(levels, defaults, strict=True):
        if not shares.get(level):
            raise ConfigError(f"{key}.levels gives {level} nothing. Give every level a share above 0.")
        where = f"{key}.queries_at.{level}" if level in section.queries_at else f"{key}.queries"
        given = section.queries_at.get(level, default if section.queries is None else section.queries)
        check_shares(where, given)
        queries = {resolve_query(where, text, domain): share for text, share in given.items()}
        if len(queries) < len(given):
            raise ConfigError(f"{where} names one query twice. Join the two shares.")
        by_level.append(tuple((query, share) for query, share in queries.items() if share))
    return Budget(amount, tuple(shares[level] for level in levels), tuple(by_level))


def check_budget(key: str, section: UniverseBudgetSection, amount: Fraction, levels: Sequence[str]) -> None:
    if amount < SMALLEST_BUDGET:
        raise ConfigError(f"{key} comes to {float(amount):g}, and the least is 1e-9. Raise the budget.")
    for part, names in (("levels", section.levels or {}), ("queries_at", section.queries_at)):
        for name in names:
            if name not in levels:
                raise unknown_name(f"{key}.{part}", name, levels)


def default_queries(domain: Domain, total_is_public: bool) -> dict[str, Fraction]:
    """Half for the cells, a quarter for the total, and a quarter for the one-way margins."""
    margins = [axis.name for axis in domain.attributes] if len(domain.attributes) > 1 else []
    weights = {name: Fraction(1, len(margins)) for name in margins}
    if domain.attributes:
        weights["detailed"] = Fraction(2)
    if not (total_is_public and weights):
        weights["total"] = Fraction(1)
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def check_shares(key: str, shares: Mapping[str, Fraction]) -> None:
    for name, share in shares.items():
        if share and share < SMALLEST_SHARE:
            raise ConfigError(f"{key}.{name} is {share}. A share is 0, or at least one millionth.")
    if (total := sum(shares.values())) != 1:
        raise ConfigError(
            f"{key}: the shares add to {float(total):.10g}, and must add to exactly 1. "
            'Give all of them, and write fractions in quotes, such as "1/3".'
        )
