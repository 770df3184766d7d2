"""Tables of shares, ratios, sums, means and quantiles. They are worked out from the published counts."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import scipy.sparse as sp

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Floats, Sparse
from tallyveil.spec.dimensions import (
    TOTAL_LABEL,
    Layout,
    crossed,
    dimension_of,
    dimensions_of,
    distinct,
    groups_in,
    listed_layout,
)
from tallyveil.spec.domain import Axis, Box, Domain, in_words, is_empty, meet, unknown_name
from tallyveil.spec.drafting import domains_of, with_members
from tallyveil.spec.hierarchy import Hierarchy, resolve_hierarchy
from tallyveil.spec.households import Linkage
from tallyveil.spec.members import members_domain
from tallyveil.spec.schema import STATISTICS, SpecificationDocument, TableSection
from tallyveil.spec.statistics import (
    Mean,
    Outcome,
    Quantile,
    Quotient,
    Ratio,
    Statistic,
    Sum,
    numbers_of,
    require_named_truly,
)
from tallyveil.spec.tables import MAX_LINES, Table, titled
from tallyveil.spec.tiling import Tiling
from tallyveil.spec.universe import MEMBERS, PERSONS
from tallyveil.spec.zeros import has_record

DECIMALS = 2
# A number of records, as a sum: each term is a universe, a box of it, and 1 or -1.
Part = list[tuple[str, Box, int]]


@dataclass(frozen=True)
class DerivedLine:
    column: str
    label: str


@dataclass(frozen=True, eq=False)
class Derived:
    """`sources` has, for each table of counts that it needs, that table's lines by the `parts` of its own lines."""

    name: str
    title: str
    universe: str
    depth: int
    lines: tuple[DerivedLine, ...]
    layout: Layout
    measure: str
    statistic: Statistic
    parts: Sequence[Part]
    sources: Mapping[Table, Sparse]
    min_base: int

    @property
    def columns(self) -> list[str]:
        return [line.column for line in self.lines]

    def raw(self, sums: Floats) -> Outcome:
        """`sums` is the sources' counts times their matrices."""
        return self.statistic.of(sums.reshape(len(sums), len(self.lines), sums.shape[1] // len(self.lines)))

    def published(self, sums: Floats) -> Outcome:
        """Rounded, and blank where the base is too small. An unbounded value is its bound, and no estimate."""
        outcome = self.raw(sums)
        enough = outcome.base >= self.min_base
        values, unbounded = np.where(enough, outcome.values.round(DECIMALS), np.nan), outcome.unbounded * enough
        return Outcome(values, outcome.base, outcome.approximate & enough & (unbounded == 0), unbounded)


@dataclass(frozen=True, eq=False)
class Counted:
    """What the tables of counts offer."""

    hierarchy: Hierarchy
    domains: Mapping[str, Domain]
    tilings: Mapping[Table, Tiling]
    zeros: Mapping[str, Sequence[Box]]
    linkage: Linkage | None
    by_meaning: bool

    def sources(self, parts: Sequence[Part], depth: int) -> dict[Table, Sparse] | None:
        """Each table's weights that give the parts, or None if the tables down to this depth do not give them all."""
        entries: dict[Table, list[tuple[int, int, int]]] = {}
        for at, part in enumerate(parts):
            for universe, box, sign in (term for term in part if not is_empty(term[1])):
                able = [t for t in self.tilings if t.universe == universe and t.depth >= depth]
                able.sort(key=lambda table: (table not in entries, len(table.lines)))
                found = next(((t, lines) for t in able if (lines := self.tilings[t].lines(box))), None)
                if found is None:
                    return None
                entries.setdefault(found[0], []).extend((sign, line, at) for line in found[1])
        matrices = {}
        for table, triples in entries.items():
            signs, *where = np.array(triples).T
            matrices[table] = sp.csr_array((signs.astype(float), tuple(where)), (len(table.lines), len(parts)))
        return matrices


def with_needed_counts(document: SpecificationDocument, counts: dict[str, TableSection]) -> dict[str, TableSection]:
    """The tables of counts, and one more for each statistic of an amount that none of them gives."""
    amounts = {key.rpartition(".")[2] for key, each in document.attributes.items() if each.amount}
    of_members = document.households.attributes.items() if document.households else ()
    amounts |= {name for name, each in of_members if each.of in amounts}
    hierarchy, counts = resolve_hierarchy(document.geography), dict(counts)

    def depth(name: str, section: TableSection) -> int:
        return hierarchy.depth_down_to(f"tables.{name}.down_to", section.down_to or hierarchy.leaf)

    wanting = {name: section for name, section in document.tables.items() if section.quantity in amounts}
    domains = {name: domain.axes for name, domain in with_members(domains_of(document)).items()} if wanting else {}
    for name, section in sorted(wanting.items(), key=lambda item: (-depth(*item), len(item[1].by or ()))):
        by, lowest = [*dict.fromkeys([*(section.by or ()), str(section.quantity)])], depth(name, section)
        for axis in (axis for axis in (*by, *section.where) if axis not in domains.get(section.universe, by)):
            if section.universe == PERSONS.name and axis == section.quantity:
                raise ConfigError(f'tables.{name}: {axis} is not of persons. Add `universe = "households"`.')
            if section.universe != PERSONS.name or axis not in domains.get(MEMBERS.name, ()):
                raise unknown_name(f"tables.{name}", axis, domains[section.universe])
        if not any(
            other.universe == section.universe
            and {*(other.by or ())} >= {*by, *(() if other.where == section.where else section.where)}
            and other.where in ({}, section.where)
            and depth(key, other) >= lowest
            for key, other in counts.items()
        ):
            (new,) = distinct(["_by_".join([f"{by[-1]}_bands", *by[:-1]])[:55]], [*document.tables, *counts])
            counts[new] = TableSection(universe=section.universe, by=by, where=section.where, down_to=section.down_to)
    return counts


def require_own_keys(name: str, section: TableSection) -> None:
    """Refuse a key that belongs to another kind of table, and a statistic that lacks one."""
    key, kinds = f"tables.{name}", {*section.statistics}
    if len(kinds) > 1 or (kinds and section.lines is not None):
        raise ConfigError(f"{key}: give one of {', '.join(f'`{each}`' for each in STATISTICS)}, and no `lines`.")
    with_base = [each for each in STATISTICS if each != "sum"]
    owners = {"at": ["quantile"], "to": ["ratio"], "per": ["ratio"], "min_base": with_base}
    for own, of in owners.items():
        if getattr(section, own) is not None and kinds.isdisjoint(of):
            raise ConfigError(f"{key}: `{own}` is for a {' or '.join(f'`{each}`' for each in of)}. Remove it.")
    if section.quantile and section.at is None:
        raise ConfigError(f"{key}: say which quantile, as in `at = 0.9`.")
    if section.ratio and not section.to:
        raise ConfigError(f'{key}: say what it is a ratio to, as in `to = {{ age = "15-64" }}`.')


def derive_tables(
    sections: Mapping[str, TableSection], tables: Sequence[Table], counted: Counted, min_base: int
) -> tuple[Derived, ...]:
    derived = tuple(_derive(name, section, counted, min_base) for name, section in sections.items())
    everything: list[Table | Derived] = [*tables, *derived]
    for texts in [table.name for table in everything], [table.columns[0] for table in everything]:
        if len({text.casefold() for text in texts}) < len(texts):
            raise ConfigError("tables: two tables share a name or a `prefix`. Rename one.")
    return derived


def _derive(name: str, section: TableSection, counted: Counted, min_base: int) -> Derived:
    key, hierarchy = f"tables.{name}", counted.hierarchy
    if section.universe not in counted.domains:
        raise ConfigError(f"{key} is of {section.universe}, and there is no [{section.universe}] section. Add one.")
    ((measure, subject),), by = section.statistics.items(), list(dict.fromkeys(section.by or ()))
    mentions = list(dict.fromkeys([*by, *section.where, *([subject] if isinstance(subject, str) else subject)]))
    mentions += section.to or ()
    universe = str(section.universe)
    if universe == PERSONS.name and counted.linkage and not counted.domains[universe].axes.keys() >= {*mentions}:
        universe = MEMBERS.name
    domain = counted.domains[universe]
    whole, axes = domain.box(key, section.where), [domain.axis(f"{key}.by", axis) for axis in by]
    if is_empty(whole) or any(groups_in(axis, whole) == [-1] for axis in axes):
        raise ConfigError(f"{key}: `where` leaves no cell. Widen it.")
    dimensions = [replace(each, adds_up=False) for each in dimensions_of(axes, whole)]
    crossing = len(dimensions)
    spread = domain.axis(f"{key}.share", subject) if measure == "share" and isinstance(subject, str) else None
    if spread:
        if spread in axes:
            raise ConfigError(f"{key}: {spread.name} is in both `share` and `by`. Remove it from `by`.")
        dimensions.append(dimension_of(spread, whole, total=False))
    if not 0 < math.prod(len(dimension.codes) for dimension in dimensions) <= MAX_LINES:
        raise ConfigError(f"{key} must have 1 to {MAX_LINES:,} lines. Change `by` or `where`.")
    bases = crossed(dimensions[:crossing], whole)
    if section.quantity:
        axis = domain.axis(f"{key}.{measure}", section.quantity)
        ways = list(_of_numbers(f"{key}.{measure}", section, universe, axis, whole, bases, counted))
    else:
        chosen = dimensions[-1].boxes if spread else [domain.box(f"{key}.{measure}", subject)]  # type: ignore[arg-type]
        under = domain.box(f"{key}.to", section.to or {})
        parts = [[(universe, meet(base, box), 1)] for base in bases for one in chosen for box in (one, under)]
        ways = [(Quotient(section.per or 100, (0, np.inf)) if section.ratio else Ratio(100, (0, 100)), parts)]
        for side, word in ((parts[::2], measure), (parts[1::2], "to")) if counted.by_meaning else ():
            if not any(has_record(domain, counted.zeros.get(universe, ()), box) for ((_, box, _),) in side):
                raise ConfigError(
                    f"{key}.{word} is always zero, as `where` or the structural zeros leave nobody in it. To set one "
                    "group against another, use `ratio` and `to`."
                )
    lowest = None if section.down_to is None else hierarchy.depth_down_to(f"{key}.down_to", section.down_to)
    depths = range(hierarchy.leaf_depth, -1, -1) if lowest is None else [lowest]
    for depth, (statistic, needed) in product(depths, ways):
        if sources := counted.sources(needed, depth):
            positions = list(product(*(range(len(dimension.codes)) for dimension in dimensions)))
            labels = [", ".join(d.labels[at] for d, at in zip(dimensions, place, strict=True)) for place in positions]
            columns = [f"{section.prefix or f'{name}_'}{number + 1:04}" for number in range(len(labels))]
            layout = Layout(tuple(dimensions), np.array(positions)) if dimensions else None
            return Derived(
                name,
                section.title or titled(_subject(section, domain), section, domain),
                universe,
                depth,
                tuple(DerivedLine(column, label or TOTAL_LABEL) for column, label in zip(columns, labels, strict=True)),
                layout or listed_layout(columns, [TOTAL_LABEL]),
                measure,
                statistic,
                needed,
                sources,
                0 if section.sum else section.min_base or min_base,
            )
    raise _not_counted(name, section, [domain.axes[axis] for axis in mentions])


def _of_numbers(
    key: str, section: TableSection, universe: str, axis: Axis, whole: Box, bases: list[Box], counted: Counted
) -> Iterator[tuple[Statistic, list[Part]]]:
    """The ways to a sum, mean or quantile, the best first. A mean size is exact as members over households."""
    attribute, linkage = counted.domains[universe].axes[axis.attribute], counted.linkage
    if attribute.amount and axis is not attribute:
        raise ConfigError(f"{key}: the groups of {axis.name} would only blur it. Name {attribute.name}.")
    groups, bands = numbers_of(key, axis, attribute, [at for at in groups_in(axis, whole) if at >= 0])
    if counted.by_meaning:
        require_named_truly(key, axis, attribute)
    if section.mean and linkage and universe == "households" and axis is attribute and axis.name in linkage.counted:
        theirs = members_domain(linkage.persons, linkage.households).attributes[len(linkage.persons.attributes) :]
        renamed = {own.name: other.name for own, other in zip(linkage.households.attributes, theirs, strict=True)}
        members, parts = linkage.counted[axis.name], list[Part]()
        for base in bases:
            top: Part = [(MEMBERS.name, meet(members, {renamed[name]: values for name, values in base.items()}), 1)]
            if not base:
                outside = [] if linkage.outside is None else [(PERSONS.name, meet(members, linkage.outside), -1)]
                top = [(PERSONS.name, members, 1), *outside]
            parts += [top, [(universe, base, 1)]]
        yield Ratio(1, (float(bands.first[0]), np.inf)), parts
    parts = [[(universe, meet(base, axis.box([group])), 1)] for base in bases for group in groups]
    if section.sum or section.mean:
        clipped = replace(bands, open_ended=bands.open_ended & (not bands.of_amount))
        yield (Sum if section.sum else Mean)(**vars(clipped)), parts
    else:
        yield Quantile(**vars(bands), at=section.at or 0.5), parts


def _subject(section: TableSection, domain: Domain) -> str:
    """The start of a default title."""
    universe, share = section.universe, section.share
    if section.quantity:
        kind = f"Percentile {100 * section.at:g} of" if section.at else "Total" if section.sum else None
        return f"{kind or next(iter(section.statistics)).capitalize()} {in_words([section.quantity])} of {universe}"
    if isinstance(share, str):
        return f"Per cent of {universe} in each {in_words([share])}"
    if share:
        return f"Per cent of {universe} whose {domain.described(share)}"
    top, bottom = (domain.described(where or {}) for where in (section.ratio, section.to))
    return f"{universe.capitalize()} whose {top} per {section.per or 100:,} whose {bottom}"


def _not_counted(name: str, section: TableSection, axes: Sequence[Axis]) -> ConfigError:
    by = dict.fromkeys(axis.attribute if -1 in axis.group else axis.name for axis in axes)
    keys = {"universe": section.universe if section.universe != PERSONS.name else None, "by": list(by)}
    given = (keys | {"down_to": section.down_to}).items()
    table = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given if value is not None)
    reach, higher = (f" down to {section.down_to}", ", or raise its `down_to`") if section.down_to else ("", "")
    return ConfigError(
        f"tables.{name} comes from published counts, and no table of counts gives what it needs{reach}. "
        f"Add this under [tables]{higher}: {name}_counts = {{ {table} }}"
    )
