"""Findings in the specification alone. They are public."""

from collections.abc import Iterator

from tallyveil.findings import Finding, Note, Stop, some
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


def tables_left_out(specification: Specification) -> Iterator[Finding]:
    if names := specification.unmeasured:
        text = (
            f"Left out: {some(names)}. An earlier version measured this release without the queries that determine "
            "these persons by their household, so who lives with whom would be made up. To publish them, name the "
            "new release as `extends` in a configuration that has them."
        )
        yield Finding(Note.tables_left_out, text, public=True)


def _unmeasured(specification: Specification, universe: Universe) -> list[str]:
    """The attributes that no query tells apart, here or in an earlier release, and that nothing else settles."""
    if not universe.budget:
        return []
    known = {name for release in specification.chain for name in _asked(release.universe(universe.name))}
    if universe.kind.counts_by_type_are_invariant and universe.types > 1:
        known.add(universe.domain.attributes[0].name)
    if (linkage := specification.linkage) and (households := specification.households):
        if universe is households:
            known |= {*linkage.counted, *linkage.chosen}
        elif universe is specification.persons:
            known |= {name for asked in _asked(households) for name in linkage.counted.get(asked, ())}
            for chosen in (linkage.chosen[asked] for asked in _asked(households) if asked in linkage.chosen):
                known |= {*chosen.box, chosen.axis.attribute}
    return [axis.name for axis in universe.domain.attributes if axis.name not in known and len(axis.values) > 1]


def _asked(universe: Universe) -> set[str]:
    levels = universe.budget.query_shares if universe.budget else ()
    return {universe.domain.axes[name].attribute for shares in levels for query, _ in shares for name in query.axes}
