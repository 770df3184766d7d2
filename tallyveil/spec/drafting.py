"""From a document's sections to drafts of its universes, and from those to the universes and the resolved document."""

from collections.abc import Mapping, Sequence

from tallyveil.errors import ConfigError
from tallyveil.spec.budget import resolve_amounts
from tallyveil.spec.composition import Composition
from tallyveil.spec.domain import MAX_CELLS, Domain, resolve_domain
from tallyveil.spec.drafts import CubeDraft, Draft, ProgrammeDraft
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.households import Linkage, households_domain
from tallyveil.spec.implied import Implying
from tallyveil.spec.members import members_domain
from tallyveil.spec.programme import nothing_to_measure
from tallyveil.spec.schema import (
    HouseholdAttributeSection,
    HouseholdsSection,
    PersonsSection,
    RecodeSection,
    SpecificationDocument,
)
from tallyveil.spec.tables import Definition, Table
from tallyveil.spec.universe import HOUSEHOLDS, HOUSEHOLDS_UNITS, MEMBERS, PERSONS, UNITS, Kind, Universe


def domains_of(document: SpecificationDocument) -> dict[str, Domain]:
    domains = {"persons": resolve_domain("persons", document.persons, document.by_meaning)}
    if document.households:
        domains["households"] = households_domain(
            document.households, document.persons, domains["persons"], document.by_meaning
        )
    if document.units:
        domains["units"] = resolve_domain("units", document.units, document.by_meaning)
    return domains


def drafts_of(
    document: SpecificationDocument,
    domains: Mapping[str, Domain],
    types: int,
    hierarchy: Hierarchy,
    tables: Sequence[Definition],
    earlier: Sequence[Universe],
) -> dict[str, Draft]:
    """`types` is the number of residence types, and `earlier` are the universes of the release that it extends."""
    level = document.persons.invariant_total
    exact = None if level is None else hierarchy.depth("persons.invariant_total", level)
    ways: dict[str, tuple[type[Draft], Kind, int, int | None]] = {
        "persons": (ProgrammeDraft if _by_tables(document, domains["persons"]) else CubeDraft, PERSONS, types, exact),
        "households": (ProgrammeDraft, HOUSEHOLDS, 1, None),
        "units": (CubeDraft, HOUSEHOLDS_UNITS if document.households else UNITS, types, hierarchy.leaf_depth),
    }
    before = {universe.name: universe for universe in earlier}
    return {
        name: way(
            kind,
            getattr(document, name),
            domains[name],
            of_types,
            depth,
            hierarchy,
            [table for table in tables if table.universe == name],
            before.get(name),
        )
        for name, (way, kind, of_types, depth) in ways.items()
        if name in domains
    }


def implying_of(section: HouseholdsSection, linkage: Linkage, drafts: Mapping[str, Draft]) -> Implying:
    """An implied attribute of one member is used only in households that have no more, so the rules need not say so."""
    composition = Composition(linkage, drafts["persons"].zeros, drafts["households"].zeros)
    for name in (name for name in linkage.chosen if not section.attributes[name].implied):
        composition.require_one_member(name)
    return Implying(composition, {name: draft for name, draft in drafts.items() if isinstance(draft, ProgrammeDraft)})


def finished(
    document: SpecificationDocument, drafts: Mapping[str, Draft]
) -> tuple[dict[str, Universe], dict[str, Table]]:
    """The universes with their budgets, and their tables."""
    measured = {name: draft for name, draft in drafts.items() if draft.is_measured}
    if not measured:
        raise nothing_to_measure("extends")
    amounts = resolve_amounts(
        document.budget,
        {name: draft.section.budget for name, draft in measured.items()},
        {name: draft.kind.default_weight for name, draft in measured.items()},
    )
    universes, tables = {}, dict[str, Table]()
    for name, draft in drafts.items():
        universes[name], placed = draft.finish(amounts.get(name))
        tables |= {table.name: table for table in placed}
    return universes, tables


def _by_tables(document: SpecificationDocument, persons: Domain) -> bool:
    if document.households and document.persons.measure == "cells":
        raise ConfigError('Households are made of the persons of a programme of tables. Remove `measure = "cells"`.')
    has_amount = any(axis.amount for axis in persons.attributes)  # only a programme's prior shifts along bands
    needed = document.earlier or document.households or persons.size > MAX_CELLS or has_amount
    return (document.persons.measure or ("tables" if needed else "cells")) == "tables"


def with_members(domains: Mapping[str, Domain]) -> Mapping[str, Domain]:
    """The domains, and that of the persons in households if there are households."""
    if "households" not in domains:
        return domains
    return {**domains, MEMBERS.name: members_domain(domains["persons"], domains["households"])}


def as_resolved(
    document: SpecificationDocument, drafts: Mapping[str, Draft], attributes: Mapping[str, HouseholdAttributeSection]
) -> SpecificationDocument:
    """The document with the recodes that the tables imply, further `attributes` of households, and the `measure`."""
    sections = {}
    for name, draft in drafts.items():
        section, recodes = draft.section, dict(draft.section.recodes)
        domain = draft.needs[0] if isinstance(draft, ProgrammeDraft) else draft.domain
        for axis in domain.recodes[len(recodes) :]:
            codes = [[domain.axes[axis.attribute].values[at] for at in sorted(part)] for part in axis.members]
            recodes[axis.name] = RecodeSection(of=axis.attribute, groups=dict(zip(axis.values, codes, strict=True)))
        update: dict[str, object] = {"recodes": recodes}
        if isinstance(section, PersonsSection):
            update["measure"] = "tables" if isinstance(draft, ProgrammeDraft) else "cells"
        if isinstance(section, HouseholdsSection):
            update["attributes"] = {**section.attributes, **attributes}
        sections[name] = section.model_copy(update=update)
    return document.model_copy(update=sections)
