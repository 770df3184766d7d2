"""The resolved specification: checked once, here, and trusted everywhere else."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.privacy.accounting import ONE_RECORD, TWO_OPPOSED, Guarantee, Mechanism, Noise, Sensitivity, guarantee_of, noise_for
from tallyveil.spec.budget import Query, resolve_amounts
from tallyveil.spec.composition import Composition
from tallyveil.spec.derived import Derived, derive_tables
from tallyveil.spec.domain import MAX_CELLS, Domain, resolve_domain
from tallyveil.spec.drafts import CubeDraft, Draft, ProgrammeDraft
from tallyveil.spec.earlier import changed, require_same_tables
from tallyveil.spec.hierarchy import Hierarchy, resolve_hierarchy
from tallyveil.spec.households import Linkage, households_domain, members_domain, members_universe, resolve_linkage
from tallyveil.spec.residence import Residence, housed, resolve_residence, type_axis
from tallyveil.spec.schema import (
    PersonsSection,
    QualitySection,
    RecodeSection,
    ResidenceSection,
    SpecificationDocument,
    TableSection,
    UniverseSection,
)
from tallyveil.spec.tables import Table, default_tables, define_tables
from tallyveil.spec.templates import Templates
from tallyveil.spec.universe import HOUSEHOLDS, HOUSEHOLDS_UNITS, KINDS, MEMBERS, PERSONS, UNITS, Kind, Universe


@dataclass(frozen=True, eq=False)
class Specification:
    document: SpecificationDocument
    hierarchy: Hierarchy
    persons: Universe
    units: Universe | None
    residence: Residence | None
    tables: tuple[Table, ...]
    pyomo_depth: int  # under `auto`, Pyomo rounds every level down to this one
    earlier: "Specification | None" = None  # of the release that this one extends
    households: Universe | None = None
    linkage: Linkage | None = None
    members: Universe | None = None  # where some table counts persons by an attribute of their household
    derived: tuple[Derived, ...] = ()  # shares, means and medians, which are not among `tables`

    @property
    def universes(self) -> tuple[Universe, ...]:
        """Those that have records, in the order in which they are reconciled."""
        return tuple(filter(None, (self.persons, self.households, self.units)))

    @property
    def counted(self) -> tuple[Universe, ...]:
        """Those that have counts."""
        return (*self.universes, self.members) if self.members else self.universes

    def universe(self, name: str) -> Universe:
        return next(universe for universe in self.counted if universe.name == name)

    @cached_property
    def first_cells(self) -> dict[str, int]:
        """Where each universe starts, with the cells of all laid end to end."""
        starts = accumulate((universe.width for universe in self.counted), initial=0)
        return {universe.name: start for universe, start in zip(self.counted, starts, strict=False)}

    @cached_property
    def templates(self) -> Templates:
        assert self.linkage and self.households
        return Templates(Composition(self.linkage, self.persons.cells.zeros, self.households.cells.zeros))

    @property
    def mechanism(self) -> Mechanism:
        return Mechanism(self.document.budget.mechanism)

    def sensitivity(self, universe: Universe, query: Query) -> Sensitivity:
        """One person can end one household and found one, so the number of households moves as one record does."""
        linkage = self.linkage
        if linkage and linkage.edition and universe.kind.made_of_persons:
            if not query.axes:
                return ONE_RECORD
            if all(linkage.is_ordered(universe.domain.axes[name]) for name in query.axes):
                return TWO_OPPOSED
        return universe.kind.sensitivity

    def noise(self, universe: Universe, query: Query, amount: Fraction) -> Noise:
        """The noise that makes one of the universe's queries cost `amount`."""
        return noise_for(self.mechanism, amount, self.sensitivity(universe, query))

    def tables_of(self, universe: Universe) -> tuple[Table, ...]:
        return tuple(table for table in self.tables if table.universe == universe.name)

    def tables_at(self, grouping: str) -> tuple[Table, ...]:
        """Those that are published for a level or a kind of area."""
        return tuple(table for table in self.tables if table.depth >= self.hierarchy.depth_needed(grouping))

    def derived_at(self, grouping: str) -> tuple[Derived, ...]:
        return tuple(table for table in self.derived if table.depth >= self.hierarchy.depth_needed(grouping))

    @property
    def quality(self) -> QualitySection:
        return self.document.quality or QualitySection()

    def estimated_tables(self, depth: int = 0, universe: Universe | None = None) -> tuple[Table, ...]:
        """Those that have unbiased estimates at this depth: all but those that an earlier release settles."""
        tables = self.tables_of(universe) if universe else self.tables
        return tuple(table for table in tables if table.marginal.depth >= table.depth >= depth)

    @cached_property
    def guarantee(self) -> Guarantee:
        return self.group_guarantee(1)

    def group_guarantee(self, size: int) -> Guarantee:
        """For so many changed persons: size^2 times rho (Bun and Steinke 2016), or size times a pure epsilon.

        An extension repeats the counts of the releases that it extends, so its guarantee is the sum of all charges.
        """
        rho, delta = size**2 * (self.charge + self.earlier_rho), self.document.budget.delta
        if all(each.mechanism is Mechanism.LAPLACE for each in self.chain):
            pure = guarantee_of(
                Mechanism.LAPLACE, size * sum((each._amount for each in self.chain), Fraction(0)), delta
            )
            return replace(pure, rho=rho)
        return guarantee_of(Mechanism.GAUSSIAN, rho, delta)

    @property
    def chain(self) -> tuple["Specification", ...]:
        """The releases that this one extends, and then itself."""
        return (*self.earlier.chain, self) if self.earlier else (self,)

    @property
    def charge(self) -> Fraction:
        """The rho of this release's own measurements."""
        return guarantee_of(self.mechanism, self._amount, self.document.budget.delta).rho

    @property
    def earlier_rho(self) -> Fraction:
        return sum((each.charge for each in self.chain[:-1]), Fraction(0))

    @property
    def _amount(self) -> Fraction:
        return sum((universe.budget.amount for universe in self.universes if universe.budget), Fraction(0))

    @property
    def untied(self) -> list[str]:
        """The attributes of units that persons or households have too. Only the residence type ties any."""
        others = {a.name.casefold() for u in self.universes if u is not self.units for a in u.domain.axes.values()}
        attributes = self.units.domain.attributes[bool(self.document.residence.attribute) :] if self.units else ()
        return [axis.name for axis in attributes if axis.name.casefold() in others]

    def as_json(self) -> dict[str, Any]:
        """The document with every default written out, so that it means the same to any later version."""
        document = self.document.model_dump(mode="json", exclude_none=True)
        document["budget"] = {k: v for k, v in document["budget"].items() if k not in ("rho", "epsilon")}
        document["persons"]["keep_spread"] = list(self.persons.keep_spread)
        names = self.hierarchy.names
        for universe in self.universes:
            section = document[universe.name]
            section["rounding_order"] = list(universe.rounding_order)
            section["totals_first"] = [names[depth] for depth in sorted(universe.totals_first)]
            section["budget"] = {}
            if budget := universe.budget:
                section["budget"] = {
                    "rho" if self.mechanism is Mechanism.GAUSSIAN else "epsilon": str(budget.amount),
                    "levels": dict(zip(names, map(str, budget.level_shares), strict=True)),
                    "queries_at": {
                        level: {query.name: str(share) for query, share in shares}
                        for level, shares in zip(names, budget.query_shares, strict=True)
                    },
                }
        return document

    def __reduce__(self) -> tuple[Any, ...]:
        return specification_from_json, (self.document.model_dump_json(),)


@lru_cache(maxsize=8)
def specification_from_json(text: str) -> Specification:
    return resolve(SpecificationDocument.model_validate_json(text))


def resolve(document: SpecificationDocument) -> Specification:
    """The tables of counts are resolved alone, so that no other table can change what is measured."""
    derived = {name: section for name, section in document.tables.items() if section.statistics}
    counts = {name: section for name, section in document.tables.items() if name not in derived}
    for name in (name for name, section in counts.items() if section.min_base):
        raise ConfigError(f"tables.{name}: `min_base` is for a `share`, `mean` or `median`. Remove it.")
    specification = _resolve_counts(document.model_copy(update={"tables": counts}))
    return _with_derived(specification, derived) if derived else specification


def _with_derived(specification: Specification, sections: Mapping[str, TableSection]) -> Specification:
    document, tables, hierarchy = specification.document, specification.tables, specification.hierarchy
    domains = _with_members({universe.name: universe.domain for universe in specification.universes})
    derived = derive_tables(sections, tables, domains, hierarchy, specification.linkage, specification.quality.min_base)
    whole = document.model_copy(update={"tables": {**document.tables, **sections}})
    return replace(specification, document=whole, derived=derived)


def _resolve_counts(document: SpecificationDocument) -> Specification:
    hierarchy = resolve_hierarchy(document.geography)
    earlier = resolve(document.earlier.specification) if document.earlier else None
    if earlier and earlier.hierarchy != hierarchy:
        raise changed("[geography]")
    sections: dict[str, UniverseSection] = {name: section for name in KINDS if (section := getattr(document, name))}
    if not document.units and document.residence != ResidenceSection():
        raise ConfigError("[residence] says how persons live in units, and there is no [units] section.")
    domains = {name: resolve_domain(name, section) for name, section in sections.items() if name != "households"}
    if document.households:
        domains["households"] = households_domain(document.households, document.persons, domains["persons"])
    domains = {name: domains[name] for name in sections}
    axis = type_axis(document.residence, domains)
    types, level = len(axis.values) if axis else 1, document.persons.invariant_total
    exact = None if level is None else hierarchy.depth("persons.invariant_total", level)
    ways: dict[str, tuple[type[Draft], Kind, int, int | None]] = {
        "persons": (ProgrammeDraft if _by_tables(document, domains["persons"]) else CubeDraft, PERSONS, types, exact),
        "households": (ProgrammeDraft, HOUSEHOLDS, 1, None),
        "units": (CubeDraft, HOUSEHOLDS_UNITS if document.households else UNITS, types, hierarchy.leaf_depth),
    }
    if not document.tables:
        document = document.model_copy(update={"tables": default_tables(domains)})
    definitions = define_tables(document.tables, _with_members(domains), hierarchy)
    drafts = [
        way(
            kind,
            sections[name],
            domains[name],
            of_types,
            depth,
            hierarchy,
            [table for table in definitions if table.universe == name],
            earlier.universe(name) if earlier else None,
        )
        for name, (way, kind, of_types, depth) in ways.items()
        if name in sections
    ]
    measured = [draft for draft in drafts if draft.is_measured]
    amounts = resolve_amounts(
        document.budget,
        {draft.kind.name: draft.section.budget for draft in measured},
        {draft.kind.name: draft.kind.default_weight for draft in measured},
    )
    universes, tables = {}, dict[str, Table]()
    for draft in drafts:
        universes[draft.kind.name], placed = draft.finish(amounts.get(draft.kind.name))
        tables |= {table.name: table for table in placed}
    if earlier:
        require_same_tables(earlier.tables, tables)
    document = document.model_copy(update={name: _as_resolved(sections[name], u) for name, u in universes.items()})
    units = universes.get("units")
    residence = resolve_residence(document.residence, axis, units) if units else None
    top = hierarchy.depth("solver.pyomo_rounds_down_to", document.solver.pyomo_rounds_down_to or hierarchy.root)
    in_order = tuple(tables[name] for name in document.tables if name in tables)
    specification = Specification(document, hierarchy, universes["persons"], units, residence, in_order, top, earlier)
    return _with_households(specification, universes["households"]) if document.households else specification


def _by_tables(document: SpecificationDocument, persons: Domain) -> bool:
    if document.households and document.persons.measure == "cells":
        raise ConfigError('Households are made of the persons of a programme of tables. Remove `measure = "cells"`.')
    needed = document.earlier or document.households or persons.size > MAX_CELLS
    return (document.persons.measure or ("tables" if needed else "cells")) == "tables"


def _with_members(domains: Mapping[str, Domain]) -> Mapping[str, Domain]:
    if "households" not in domains:
        return domains
    return {**domains, MEMBERS.name: members_domain(domains["persons"], domains["households"])}


def _with_households(specification: Specification, households: Universe) -> Specification:
    """The members' tables are defined again, with the recodes that the other tables imply, as a manifest has them."""
    document, hierarchy, residence = specification.document, specification.hierarchy, specification.residence
    assert document.households
    linkage = resolve_linkage(document.households, specification.persons.domain, households.domain, hierarchy)
    if residence and specification.units:
        linkage, residence = housed(linkage, residence, specification.units)
    domains = _with_members({universe.name: universe.domain for universe in (*specification.universes, households)})
    definitions = [t for t in define_tables(document.tables, domains, hierarchy) if t.universe == MEMBERS.name]
    members, placed = members_universe(domains[MEMBERS.name], definitions) if definitions else (None, [])
    tables = {table.name: table for table in (*specification.tables, *placed)}
    linked = replace(
        specification,
        residence=residence,
        tables=tuple(tables[name] for name in document.tables),
        households=households,
        linkage=linkage,
        members=members,
    )
    for name in linkage.chosen:
        linked.templates.composition.require_one_member(name)
    linked.templates.require_always_kept()
    return linked


def _as_resolved(section: UniverseSection, universe: Universe) -> UniverseSection:
    """With the recodes that the tables imply, and the way of measuring."""
    implied = {}
    for axis in universe.domain.recodes[len(section.recodes) :]:
        codes = universe.domain.axes[axis.attribute].values
        groups = {
            name: [codes[at] for at in sorted(part)] for name, part in zip(axis.values, axis.members, strict=True)
        }
        implied[axis.name] = RecodeSection(of=axis.attribute, groups=groups)
    measure = {"measure": "tables" if universe.programme else "cells"} if isinstance(section, PersonsSection) else {}
    return section.model_copy(update={"recodes": section.recodes | implied, **measure})
