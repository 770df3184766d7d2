"""The resolved specification: checked once, here, and trusted everywhere else."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.findings import some
from tallyveil.privacy.accounting import (
    ONE_RECORD,
    TWO_OPPOSED,
    Guarantee,
    Mechanism,
    Noise,
    Sensitivity,
    guarantee_of,
    noise_for,
)
from tallyveil.spec.amounts import Amount
from tallyveil.spec.budget import ProgrammeBudget, Query
from tallyveil.spec.cells import Marginal
from tallyveil.spec.composition import Composition
from tallyveil.spec.derived import Counted, Derived, derive_tables, require_own_keys, with_needed_counts
from tallyveil.spec.domain import Axis
from tallyveil.spec.drafting import as_resolved, domains_of, drafts_of, finished, implying_of, with_members
from tallyveil.spec.drafts import CubeDraft
from tallyveil.spec.earlier import changed, require_same_households, require_same_tables
from tallyveil.spec.hierarchy import Hierarchy, resolve_hierarchy
from tallyveil.spec.holding import is_held
from tallyveil.spec.households import Linkage, resolve_linkage
from tallyveil.spec.members import Known, Source, counts_of, members_universe
from tallyveil.spec.residence import Residence, housed, resolve_residence, type_axis
from tallyveil.spec.schema import (
    QualitySection,
    ResidenceSection,
    SpecificationDocument,
    TableSection,
)
from tallyveil.spec.statistics import require_named_truly
from tallyveil.spec.tables import Table, default_tables, define_tables
from tallyveil.spec.templates import Templates
from tallyveil.spec.tiling import Tiling
from tallyveil.spec.universe import MEMBERS, UNITS, Universe

# The total at every depth, which is measured unless it is exact.
TOTAL = Marginal((), depth=sys.maxsize)
SELECTIONS = {"where", "share", "ratio", "to", "structural_zeros", "members", "member", "outside", "occupied"}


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
    derived: tuple[Derived, ...] = ()  # shares, means and the like, which are not among `tables`

    @property
    def universes(self) -> tuple[Universe, ...]:
        """The universes that have records, in the order in which they are reconciled."""
        return tuple(filter(None, (self.persons, self.households, self.units)))

    @property
    def people(self) -> list[Universe]:
        """The persons and any households, which are solved together."""
        return [self.persons, *filter(None, [self.households])]

    @property
    def counted(self) -> tuple[Universe, ...]:
        """The universes that have counts."""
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

    @cached_property
    def sources(self) -> dict[Table, tuple[Source, ...]]:
        """For each table of persons by their household: the measured or held marginals that determine it, if any do."""
        sources = {}
        for table in self.tables_of(self.members) if self.members else ():
            known, lines = self.known_at(table.depth), (line.box for line in table.lines)
            found = [known.sources(count) for count in counts_of(self.templates.linkage, lines)]
            if None not in found:
                sources[table] = tuple(dict.fromkeys(source for each in found for source in each or ()))
        return sources

    def known_at(self, depth: int) -> Known:
        """What follows for persons by their household from all that is measured or held at this depth."""
        marginals = {
            universe.name: [
                m
                for m in (*universe.cells.marginals, *universe.kept, TOTAL)
                if m.depth >= depth and m not in universe.locked
            ]
            for universe in self.universes
        }
        return Known(self.templates.composition, marginals)

    @property
    def tables_by_guessed_types(self) -> list[Table]:
        """An extension's tables by residence type alone, in areas for which no release has measured that."""
        tables = self.tables_of(self.persons) if self.earlier else ()
        counted = (table for table in tables if table.marginal.depth < table.depth)
        return [table for table in counted if not is_held(self.persons.kept, table.marginal.axes, table.depth)]

    @property
    def unmeasured(self) -> list[str]:
        """The tables that would be made up, and those that are made from them. Only an old charge has any."""
        names = [table.name for table in self.tables if table.universe == MEMBERS.name and table not in self.sources]
        names += [table.name for table in self.tables if table.marginal in self.universe(table.universe).locked]
        names += [table.name for table in self.tables_by_guessed_types]
        for name, section in self.document.tables.items():
            names += [name] * (name not in names and any(entry.table in names for entry in section.lines or ()))
        return names + [table.name for table in self.derived if any(source.name in names for source in table.sources)]

    @cached_property
    def publishable(self) -> "Specification":
        """The specification without its `unmeasured` tables, or with just the total of persons. It measures alike."""
        if not (unmeasured := self.unmeasured):
            return self
        tables = {name: section for name, section in self.document.tables.items() if name not in unmeasured}
        return resolve(self.document.model_copy(update={"tables": tables or {"persons": TableSection(by=[])}}))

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
        """The tables that are published for a level or a kind of area."""
        return tuple(table for table in self.tables if table.depth >= self.hierarchy.depth_needed(grouping))

    def derived_at(self, grouping: str) -> tuple[Derived, ...]:
        return tuple(table for table in self.derived if table.depth >= self.hierarchy.depth_needed(grouping))

    @cached_property
    def quantities(self) -> set[str]:
        """The attributes whose values are taken for numbers: by a mean, a median, or a range in a selection."""
        return {self._axes[name].attribute for name, _ in self._numeric_uses}

    @cached_property
    def _axes(self) -> dict[str, Axis]:
        return {name: axis for universe in self.counted for name, axis in universe.domain.axes.items()}

    @cached_property
    def _selected(self) -> list[tuple[str, list[str], str]]:
        found = _selections(self.document.model_dump(exclude={"earlier"}, exclude_none=True))
        return [selection for selection in found if selection[0] in self._axes]

    @cached_property
    def _numeric_uses(self) -> set[tuple[str, str]]:
        """Each axis that is taken for numbers, with the key that does so. A member's value leads to the persons'."""
        axes, households = self._axes, self.document.households
        uses = {(table.quantity, "") for table in self.document.tables.values() if table.quantity}
        for name, texts, key in self._selected:
            if not {*texts} <= {*axes[name].values, *axes[name].labels}:
                uses.add((name, key))
        uses = {(name, key) for name, key in uses if name in axes}
        sources = {name: each.of for name, each in households.attributes.items() if each.of} if households else {}
        return uses | {(sources[axes[name].attribute], key) for name, key in uses if axes[name].attribute in sources}

    def require_plain_numbers(self) -> None:
        """Refuse a selection that may mean a code or a number, and numbers that a recode shows to be mere codes."""
        for name, texts, _ in self._selected:
            for text in texts:
                self._axes[name].require_unambiguous(text)
        for universe in self.universes:
            for recode in universe.domain.recodes:
                source = universe.domain.axes[recode.attribute]
                is_number = any(name == source.name and key != recode.name for name, key in self._numeric_uses)
                if is_number and not source.bands and len(source.scale.stated) < len(source.values):
                    require_named_truly(f"{universe.name}.recodes.{recode.name}", recode, source)

    @property
    def amounts(self) -> dict[str, Amount]:
        return {axis.name: axis.amount for each in self.universes for axis in each.domain.attributes if axis.amount}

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
            pure = guarantee_of(Mechanism.LAPLACE, size * sum((each.amount for each in self.chain), Fraction(0)), delta)
            return replace(pure, rho=rho)
        return guarantee_of(Mechanism.GAUSSIAN, rho, delta)

    @property
    def chain(self) -> tuple["Specification", ...]:
        """The releases that this one extends, and then itself."""
        return (*self.earlier.chain, self) if self.earlier else (self,)

    @property
    def charge(self) -> Fraction:
        """The rho of this release's own measurements."""
        return guarantee_of(self.mechanism, self.amount, self.document.budget.delta).rho

    @property
    def earlier_rho(self) -> Fraction:
        return sum((each.charge for each in self.chain[:-1]), Fraction(0))

    @property
    def amount(self) -> Fraction:
        """The universes' budgets together: rho for Gaussian noise, and epsilon for Laplace noise."""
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


def _selections(node: Any, key: str = "") -> Iterator[tuple[str, list[str], str]]:
    """Each axis that a user selects or groups values of, with those values, and the key that they stand under."""
    if isinstance(node, list):
        yield from (pair for item in node for pair in _selections(item, key))
    elif isinstance(node, dict) and node.get("implied") is not True:
        for name, inner in node.items():
            if key in SELECTIONS and isinstance(inner, list):
                yield name, inner, key
            elif name == "groups" and isinstance(node.get("of"), str):
                yield from ((node["of"], texts, key) for texts in inner.values())
            else:
                yield from _selections(inner, name)


@lru_cache(maxsize=8)
def specification_from_json(text: str) -> Specification:
    return resolve(SpecificationDocument.model_validate_json(text))


def resolve(document: SpecificationDocument) -> Specification:
    """The tables of counts are resolved alone, so that only the statistic of an amount adds to what is measured."""
    derived = {name: section for name, section in document.tables.items() if section.statistics}
    counts = {name: section for name, section in document.tables.items() if name not in derived}
    for name, section in document.tables.items():
        require_own_keys(name, section)
    counts = with_needed_counts(document, counts)
    earlier = resolve(document.earlier.specification) if document.earlier else None
    if earlier and (unmeasured := earlier.unmeasured):
        raise ConfigError(
            f"extends: no measurements of the earlier release determine {some(unmeasured)}, and an extension would "
            "have to repeat those made-up counts. Run `tallyveil reconcile` on it, which leaves them out, and extend "
            "the result."
        )
    specification = _resolve_counts(document.model_copy(update={"tables": counts}), earlier)
    specification = _with_derived(specification, derived) if derived else specification
    if document.by_meaning:
        specification.require_plain_numbers()
    return specification


def open_programmes(specification: Specification) -> dict[str, ProgrammeBudget]:
    """By universe, the budgets of the programmes that state no `levels`."""
    return {
        universe.name: universe.budget
        for universe in specification.universes
        if isinstance(universe.budget, ProgrammeBudget)
        and getattr(specification.document, universe.name).budget.levels is None
    }


def favouring_small_areas(specification: Specification, areas: Sequence[int]) -> Specification:
    """The specification with the default `levels` stated in each programme, given each level's number of `areas`."""
    sections = {}
    for name, budget in open_programmes(specification).items():
        section = getattr(specification.document, name)
        levels = dict(zip(specification.hierarchy.names, budget.shares_by_areas(areas), strict=True))
        sections[name] = section.model_copy(update={"budget": section.budget.model_copy(update={"levels": levels})})
    return resolve(specification.document.model_copy(update=sections)) if sections else specification


def _with_derived(specification: Specification, sections: Mapping[str, TableSection]) -> Specification:
    document, tables, hierarchy = specification.document, specification.tables, specification.hierarchy
    domains = with_members({universe.name: universe.domain for universe in specification.universes})
    tilings = {table: Tiling([line.box for line in table.lines], domains[table.universe]) for table in tables}
    zeros = {universe.name: universe.cells.zeros for universe in specification.universes}
    counted = Counted(hierarchy, domains, tilings, zeros, specification.linkage, document.by_meaning)
    derived = derive_tables(sections, tables, counted, specification.quality.min_base)
    whole = document.model_copy(update={"tables": {**document.tables, **sections}})
    return replace(specification, document=whole, derived=derived)


def _resolve_counts(document: SpecificationDocument, earlier: Specification | None) -> Specification:
    """Resolve the universes and their tables of counts.

    With households it starts again until the document has all that its tables imply, as a manifest will.
    """
    hierarchy = resolve_hierarchy(document.geography)
    if earlier and earlier.hierarchy != hierarchy:
        raise changed("[geography]")
    if not document.units and document.residence != ResidenceSection():
        raise ConfigError("[residence] says how persons live in units, and there is no [units] section.")
    domains = domains_of(document)
    if not document.tables:
        document = document.model_copy(update={"tables": default_tables(domains)})
    axis, definitions = (
        type_axis(document.residence, domains),
        define_tables(document.tables, with_members(domains), hierarchy),
    )
    drafts = drafts_of(
        document, domains, len(axis.values) if axis else 1, hierarchy, definitions, earlier.universes if earlier else ()
    )
    units = draft.cube if isinstance(draft := drafts.get(UNITS.name), CubeDraft) else None
    residence, linkage = resolve_residence(document.residence, axis, units) if units else None, None
    of_members = [table for table in definitions if table.universe == MEMBERS.name]
    if document.households:
        linkage = resolve_linkage(document.households, domains["persons"], domains["households"], hierarchy)
        if residence and units:
            linkage, residence = housed(linkage, residence, units)
        if earlier and earlier.linkage:
            require_same_households(earlier.linkage, linkage)
        implying = implying_of(document.households, linkage, drafts)
        implying.determine(of_members if linkage.edition else ())
        drafts |= implying.drafts
        if (whole := as_resolved(document, drafts, implying.attributes)) != document:
            return _resolve_counts(whole, earlier)
    universes, tables = finished(document, drafts)
    if of_members:
        universes[MEMBERS.name], placed = members_universe(with_members(domains)[MEMBERS.name], of_members)
        tables |= {table.name: table for table in placed}
    specification = Specification(
        as_resolved(document, drafts, {}),
        hierarchy,
        universes["persons"],
        universes.get("units"),
        residence,
        tuple(tables[name] for name in document.tables),
        hierarchy.depth("solver.pyomo_rounds_down_to", document.solver.pyomo_rounds_down_to or hierarchy.root),
        earlier,
        universes.get("households"),
        linkage,
        universes.get(MEMBERS.name),
    )
    if linkage:
        specification.templates.require_always_kept()
    if earlier:
        require_same_tables(earlier.tables, tables)
    return specification
