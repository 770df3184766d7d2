"""What the specification alone shows, and is so public: findings, and sizes too large to compute with."""

import math
from collections.abc import Iterator

from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Stop, some
from tallyveil.spec.cells import Cube
from tallyveil.spec.households import Chosen
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


def of_specification(specification: Specification) -> Iterator[Finding]:
    for universe in specification.universes:
        if names := _unmeasured(specification, universe):
            remedy = universe.cells.measured_by.format(universe.name)
            text = (
                f"Nothing measures {some(names)} of {universe.name}, so the microdata would have made-up values that "
                f"look real. Remove it from [{universe.name}.attributes], or add {remedy} that counts it."
            )
            yield Finding(Stop.unmeasured_attribute, text, public=True)
    if untied := specification.untied:
        text = (
            f"{some(untied)} is an attribute of units, and of the people in them too. Nothing ties the two, so their "
            "tables may disagree. Make it an attribute of [households] alone, which are made of the published persons."
        )
        yield Finding(Note.untied_attribute, text, public=True)
    yield from tables_left_out(specification)
    yield from _first_edition(specification)


def tables_left_out(specification: Specification) -> Iterator[Finding]:
    if names := specification.unmeasured:
        text = (
            f"Left out: {some(names)}. An earlier version measured this release without the queries that determine "
            "those tables, or on top of earlier counts that leave no way to fit them, so they would be made up. To "
            "publish them, extend the new release, or make a new `revision`."
        )
        yield Finding(Note.tables_left_out, text, public=True)


def _first_edition(specification: Specification) -> Iterator[Finding]:
    if specification.document.by_meaning:
        return
    labelled = {a.name for u in specification.universes for a in u.domain.attributes if a.labels != a.values}
    averaged = [table.name for table in specification.derived if table.statistic.banded]
    if names := [*sorted(labelled & specification.quantities), *averaged]:
        text = (
            "An earlier version charged this release, so its ranges, means and medians go by codes and not by labels, "
            f"and may rest on an open band. Look at {some(names)}. To read them as a new release would, put "
            "`edition = 2` at the top of the configuration. That is no new charge, unless it changes what is measured."
        )
        yield Finding(Note.first_edition, text, public=True)


def _unmeasured(specification: Specification, universe: Universe) -> list[str]:
    """The attributes that no query tells apart, here or in an earlier release, and that nothing else settles."""
    if universe.counts_by_type_are_invariant and not universe.budget:
        return []
    known = _asked(specification, universe)
    if universe.kind.counts_by_type_are_invariant and universe.types > 1:
        known.add(universe.domain.attributes[0].name)
    if (linkage := specification.linkage) and (households := specification.households):
        if universe is households:
            known |= {*linkage.counted, *linkage.chosen}
        elif universe is specification.persons:
            for source in filter(None, map(linkage.source, _asked(specification, households))):
                known |= {*source.box, source.axis.attribute} if isinstance(source, Chosen) else {*source}
    return [axis.name for axis in universe.domain.attributes if axis.name not in known and len(axis.values) > 1]


def _asked(specification: Specification, universe: Universe) -> set[str]:
    """The universe's attributes that some query has, here or in a release that this one extends."""
    budgets = [u.budget for each in specification.chain for u in each.universes if u.name == universe.name and u.budget]
    queries = (query for budget in budgets for shares in budget.query_shares for query, _ in shares)
    return {universe.domain.axes[name].attribute for query in queries for name in query.axes}


def require_computable_noise(specification: Specification) -> None:
    """Refuse a budget whose noise is too wide to compute with.

    Only a new charge is refused for this. A release that exists is read whatever its budget was.
    """
    names = specification.hierarchy.names
    for universe in (universe for universe in specification.universes if universe.budget):
        for depth, level in enumerate(names):
            for query, (deviation, _, _) in _noises(specification, universe, depth).items():
                if deviation > Cube.most_records:
                    problem = f"The noise of `{query}` at {level} would be about {deviation:.1g}"
                    raise _too_small(universe, problem, Cube.most_records)
    persons, most = specification.persons, specification.persons.cells.most_records
    if persons.invariant_depth is None and not persons.held:
        # Counts cannot be negative, so noise invents people unless some query that covers everyone is precise.
        depth = next(depth for depth in range(len(names)) if _noises(specification, persons, depth))
        at_root = [(sd * size, whole) for sd, size, whole in _noises(specification, persons, depth).values()]
        invented = min((mass for mass, whole in at_root if whole), default=sum(mass for mass, _ in at_root))
        if invented > most:
            raise _too_small(persons, f"Noise could make the population of {names[depth]} about {invented:.1g}", most)


def _noises(specification: Specification, universe: Universe, depth: int) -> dict[str, tuple[float, int, bool]]:
    """Each query's standard deviation, its number of answers, and whether it covers every cell."""
    assert universe.budget
    noises = {}
    for query, amount in universe.budget.spending(depth, 1):
        size = universe.cells.marginal(query.axes)[1]
        deviation = math.sqrt(specification.noise(universe, query, amount).variance)
        noises[query.name] = deviation, size, all(min(universe.domain.axes[name].group) >= 0 for name in query.axes)
    return noises


def _too_small(universe: Universe, problem: str, limit: int) -> ConfigError:
    return ConfigError(
        f"The budget is too small to compute with. {problem}, and the limit is {limit // 10**9} billion. "
        f"Nothing was spent. Raise the budget, or the smallest shares under [{universe.name}.budget]."
    )
