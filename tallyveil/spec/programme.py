"""From a universe's tables to the queries that measure them, their shares, and the cells that hold their answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count

from tallyveil.errors import ConfigError
from tallyveil.spec.budget import ProgrammeBudget, Query, check_budget, check_shares, resolve_query
from tallyveil.spec.cells import Marginal, Programme
from tallyveil.spec.domain import MAX_CELLS, Axis, Box, Domain, numbered
from tallyveil.spec.schema import UniverseBudgetSection
from tallyveil.spec.tables import Definition

MAX_ATTRIBUTES, MAX_TABLES, MAX_VALUES = 60, 300, 10_000
TOTAL = Query("total", ())


@dataclass(frozen=True)
class Need:
    """A table needs its marginal at the depths from `first` to `last`. Those above are held from an earlier release."""

    table: str
    axes: tuple[Axis, ...]
    first: int
    last: int

    @property
    def is_open(self) -> bool:
        """Whether it calls for a query other than the total."""
        return bool(self.axes) and self.first <= self.last

    @property
    def query(self) -> Query:
        names = tuple(axis.name for axis in self.axes)
        return Query("*".join(names) or "total", names)


def needs_of(
    key: str, domain: Domain, tables: Sequence[Definition], held: Sequence[Marginal]
) -> tuple[Domain, list[Need]]:
    """Each table's own marginal. The domain gains a recode wherever lines group an attribute as no axis does.

    The names of those recodes enter the measurement key, so their recipe must never change.
    """
    largest = max(domain.shape, default=0)
    for amount, limit, what in (
        (len(domain.attributes), MAX_ATTRIBUTES, "attributes"),
        (len({table.name for table in tables}), MAX_TABLES, "tables"),
        (largest, MAX_VALUES, "values of one attribute"),
    ):
        if amount > limit:
            raise ConfigError(f"{key}: there are {amount:,} {what}, and the limit is {limit:,}. Use fewer.")
    needs = []
    for table in tables:
        axes = []
        for attribute in domain.attributes:
            group = _grouping(attribute, [box for _, box in table.lines])
            if not any(group):
                continue
            choices = [*(domain.axes[name] for name in table.mentions), *domain.axes.values()]
            axis = next((a for a in choices if a.attribute == attribute.name and a.grouping == group), None)
            if axis is None:
                axis = _implied_recode(domain, attribute, group)
                domain = replace(domain, recodes=(*domain.recodes, axis))
            axes.append(axis)
        first = 1 + max((marginal.depth for marginal in held if marginal.settles(axes)), default=-1)
        needs.append(Need(table.name, tuple(axes), first, table.depth))
    return domain, needs


def _grouping(attribute: Axis, boxes: Sequence[Box]) -> tuple[int, ...]:
    """The coarsest grouping of the attribute's values that no box cuts through."""
    sets = list({box[attribute.name] for box in boxes if attribute.name in box})
    inside: list[list[int]] = [[] for _ in attribute.values]
    for number, chosen in enumerate(sets):
        for value in chosen:
            inside[value].append(number)
    return numbered(map(tuple, inside))


def _implied_recode(domain: Domain, attribute: Axis, group: tuple[int, ...]) -> Axis:
    name = next(name for n in count(1) if (name := f"{attribute.name[:50]}_{n}") not in domain.axes)
    codes = tuple(f"with {attribute.values[group.index(number)]}" for number in range(max(group) + 1))
    return Axis(name, attribute.name, None, codes, codes, group)


def programme_budget(
    key: str,
    section: UniverseBudgetSection,
    amount: Fraction,
    levels: Sequence[str],
    domain: Domain,
    needs: Sequence[Need],
    public_depth: int,
) -> ProgrammeBudget:
    """The total is public down to `public_depth`.

    Without `levels`, each query gets an equal share at each level. That is what the charges of ledger format 2 spent,
    and their keys rest on it. A new charge first has its `levels` set by `favouring_small_areas`.

    `queries` weighs a table's query at the levels where the table needs it, and any other query at every level.
    """
    check_budget(key, section, amount, levels)
    depths = range(len(levels))
    due = {TOTAL: set(depths[public_depth + 1 :])}
    for need in (need for need in needs if need.axes):
        due.setdefault(need.query, set()).update(range(need.first, need.last + 1))
    weights = dict.fromkeys(due, Fraction(1))
    if section.queries is not None:
        weights = _queries(f"{key}.queries", section.queries, domain)
    by_level = [{query: w for query, w in weights.items() if depth in due.get(query, depths)} for depth in depths]
    natural = [sum(shares.values(), Fraction(0)) for shares in by_level]
    for depth, level in enumerate(levels):
        if level in section.queries_at:
            given = section.queries_at[level]
            by_level[depth] = _queries(f"{key}.queries_at.{level}", given, domain) if given else {}
            natural[depth] = sum((weights.get(query, max(weights.values())) for query in by_level[depth]), Fraction(0))
    if not any(natural):
        raise nothing_to_measure(key)
    shares = [weight / sum(natural) for weight in natural]
    if section.levels is not None:
        check_shares(f"{key}.levels", section.levels)
        shares = [section.levels.get(level, Fraction(0)) for level in levels]
    for level, share, queries in zip(levels, shares, by_level, strict=True):
        if share and not queries:
            raise ConfigError(f"{key}.levels gives {level} a share, and nothing is measured there. Give it 0.")
    query_shares = tuple(
        tuple((query, weight / sum(queries.values())) for query, weight in queries.items() if share)
        for share, queries in zip(shares, by_level, strict=True)
    )
    return ProgrammeBudget(amount, tuple(shares), query_shares, public_depth)


def nothing_to_measure(key: str) -> ConfigError:
    return ConfigError(f"{key}: every count is exact or published already, so nothing is left to measure. Add a table.")


def explicit_queries(section: UniverseBudgetSection, levels: Sequence[str], domain: Domain) -> Iterator[Marginal]:
    """The marginals that a budget asks for at these levels. A wrong query is left for `programme_budget` to refuse."""
    for shares in (section.queries or {}, *(section.queries_at.get(level, {}) for level in levels)):
        for text in (text for text, share in shares.items() if share):
            with suppress(ConfigError):
                (query,) = _queries("", {text: Fraction(1)}, domain)
                yield Marginal(tuple(domain.axes[name] for name in query.axes))


def _queries(key: str, given: Mapping[str, Fraction], domain: Domain) -> dict[Query, Fraction]:
    check_shares(key, given)
    queries = {}
    for text, share in given.items():
        axes = resolve_query(key, text, domain).axes
        if partial := [name for name in axes if -1 in domain.axes[name].group]:
            raise ConfigError(
                f'{key}: the recode {partial[0]} leaves some values out. Under measure = "tables" a query counts '
                "everyone, so give it a group for the rest."
            )
        queries[Query("*".join(axes) or "total", axes)] = share
    if len(queries) < len(given):
        raise ConfigError(f"{key} names one query twice. Join the two shares.")
    return {query: share for query, share in queries.items() if share}


def programme_of(
    key: str, domain: Domain, types: int, zeros: tuple[Box, ...], needs: Sequence[Need], budget: ProgrammeBudget | None
) -> Programme:
    """A marginal for each query, and one that is only counted for the residence types and for each held table."""
    depths = _depths(key, budget) if budget else {(): -1}
    measured = [Marginal(tuple(domain.axes[name] for name in names), depth=depth) for names, depth in depths.items()]
    by_type = Marginal(domain.attributes[: types > 1])
    counted = {by_type.names: by_type}
    for need in needs:
        if not need.is_open:
            counted[need.query.axes] = Marginal(need.axes)
        elif not any(marginal.depth >= need.last and marginal.settles(need.axes) for marginal in measured):
            raise ConfigError(
                f"{key}.budget measures nothing that gives the table {need.table} at its lowest level. "
                f'Give "{need.query.name}" a share there, or raise the table\'s `down_to`.'
            )
    chosen = [*measured, *(marginal for names, marginal in counted.items() if names not in depths)]
    return Programme(domain, types, zeros, laid_out(key, chosen))


def _depths(key: str, budget: ProgrammeBudget) -> dict[tuple[str, ...], int]:
    """The lowest depth at which each query is measured, by its axes. Any query gives the total."""
    leaf = len(budget.level_shares) - 1
    depths = {query.axes: depth for depth in range(leaf + 1) for query, _ in budget.spending(depth, 1)}
    if not depths:
        raise nothing_to_measure(key)
    if leaf > budget.public_depth and not budget.query_shares[leaf]:
        raise ConfigError(f"{key}.budget measures nothing in the smallest areas. Give `total` a share there.")
    return depths | {(): max(depths.values())}


def laid_out(key: str, chosen: Iterable[Marginal]) -> tuple[Marginal, ...]:
    """Side by side. The order follows from the names alone, so that a manifest's specification gives the same cells."""
    marginals, start = [], 0
    for marginal in sorted(chosen, key=lambda marginal: (-marginal.depth, marginal.names)):
        marginals.append(replace(marginal, start=start))
        start += marginal.size
    if start > MAX_CELLS:
        raise ConfigError(
            f"{key}: the tables' marginals have {start:,} cells in all, and the limit is {MAX_CELLS:,}. The largest is "
            f"{' by '.join(max(marginals, key=lambda marginal: marginal.size).names)}. Use recodes, or fewer tables."
        )
    return tuple(marginals)
