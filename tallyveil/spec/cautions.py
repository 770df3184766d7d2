"""Findings in the specification alone. They are public."""

from collections.abc import Iterator

from tallyveil.findings import Finding, Note, Stop, some
from tallyveil.spec.households import Chosen
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


def of_specification(specification: Specification) -> Iterator[Finding]:
    for universe in specification.universes:
        if names := _unmeasured(specification, universe):
            remedy = "a table" if universe.programme else f"a query under [{universe.name}.budget]"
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
    if not (universe.budget or universe.programme):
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
