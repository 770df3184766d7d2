"""Tables of shares, means and medians. They are worked out from the published counts, and are never measured."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import scipy.sparse as sp

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Floats, Sparse
from tallyveil.spec.dimensions import TOTAL_LABEL, Layout, dimension_of, groups_in, listed_layout
from tallyveil.spec.domain import Axis, Box, Domain, is_empty, meet
from tallyveil.spec.hierarchy import Hierarchy
from tallyveil.spec.households import Linkage
from tallyveil.spec.members import members_domain
from tallyveil.spec.schema import TableSection
from tallyveil.spec.statistics import Mean, Median, Outcome, Ratio, Statistic, numbers_of, require_named_truly
from tallyveil.spec.tables import MAX_LINES, Table, Tiling
from tallyveil.spec.universe import MEMBERS, PERSONS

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
        """Rounded, and blank where the base is too small or the value is unbounded."""
        outcome = self.raw(sums)
        enough = outcome.base >= self.min_base
        shown = enough & ~outcome.unbounded
        values = np.where(shown, outcome.values.round(DECIMALS), np.nan)
        return Outcome(values, outcome.base, outcome.approximate & shown, outcome.unbounded & enough)


@dataclass(frozen=True, eq=False)
class Counted:
    """What the tables of counts offer."""

    hierarchy: Hierarchy
    domains: Mapping[str, Domain]
    tilings: Mapping[Table, Tiling]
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


def derive_tables(
    sections: Mapping[str, TableSection],
    tables: Sequence[Table],
    domains: Mapping[str, Domain],
    hierarchy: Hierarchy,
    linkage: Linkage | None,
    min_base: int,
    by_meaning: bool,
) -> tuple[Derived, ...]:
    tilings = {table: Tiling([line.box for line in table.lines], domains[table.universe]) for table in tables}
    counted = Counted(hierarchy, domains, tilings, linkage, by_meaning)
    derived = tuple(_derive(name, section, counted, min_base) for name, section in sections.items())
    everything: list[Table | Derived] = [*tables, *derived]
    for texts in [table.name for table in everything], [table.columns[0] for table in everything]:
        if len({text.casefold() for text in texts}) < len(texts):
            raise ConfigError("tables: two tables share a name or a `prefix`. Rename one.")
    return derived


def _derive(name: str, section: TableSection, counted: Counted, min_base: int) -> Derived:
    key, hierarchy = f"tables.{name}", counted.hierarchy
    if section.lines is not None or len(section.statistics) > 1:
        raise ConfigError(f"{key}: give one of `share`, `mean` and `median`, and no `lines`.")
    if section.universe not in counted.domains:
        raise ConfigError(f"{key} is of {section.universe}, and there is no [{section.universe}] section. Add one.")
    ((measure, subject),), by = section.statistics.items(), list(dict.fromkeys(section.by or ()))
    mentions = list(dict.fromkeys([*by, *section.where, *([subject] if isinstance(subject, str) else subject)]))
    universe = str(section.universe)
    if universe == PERSONS.name and counted.linkage and not counted.domains[universe].axes.keys() >= {*mentions}:
        universe = MEMBERS.name
    domain = counted.domains[universe]
    whole, axes = domain.box(key, section.where), [domain.axis(f"{key}.by", axis) for axis in by]
    if is_empty(whole) or any(groups_in(axis, whole) == [-1] for axis in axes):
        raise ConfigError(f"{key}: `where` leaves no cell. Widen it.")
    dimensions = [replace(dimension_of(axis, whole), adds_up=False) for axis in axes]
    spread = domain.axis(f"{key}.share", subject) if measure == "share" and isinstance(subject, str) else None
    if spread:
        if spread in axes:
            raise ConfigError(f"{key}: {spread.name} is in both `share` and `by`. Remove it from `by`.")
        dimensions.append(dimension_of(spread, whole, total=False))
    if not 0 < math.prod(len(dimension.codes) for dimension in dimensions) <= MAX_LINES:
        raise ConfigError(f"{key} must have 1 to {MAX_LINES:,} lines. Change `by` or `where`.")
    bases = [reduce(meet, boxes, whole) for boxes in product(*([{}, *_boxes(axis, whole)] for axis in axes))]
    if measure == "share":
        chosen = _boxes(spread, whole) if spread else [domain.box(f"{key}.share", subject)]  # type: ignore[arg-type]
        parts = [[(universe, box, 1)] for base in bases for one in chosen for box in (meet(base, one), base)]
        ways: list[tuple[Statistic, list[Part]]] = [(Ratio(100, (0, 100)), parts)]
    else:
        axis = domain.axis(f"{key}.{measure}", str(subject))
        ways = list(_averages(f"{key}.{measure}", measure, universe, axis, whole, bases, counted))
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
                section.title or _title(section, by),
                universe,
                depth,
                tuple(DerivedLine(column, label or TOTAL_LABEL) for column, label in zip(columns, labels, strict=True)),
                layout or listed_layout(columns, [TOTAL_LABEL]),
                measure,
                statistic,
                needed,
                sources,
                section.min_base or min_base,
            )
    raise _not_counted(name, section, [domain.axes[axis] for axis in mentions])


def _boxes(axis: Axis, within: Box) -> list[Box]:
    return [axis.box([group]) for group in groups_in(axis, within) if group >= 0]


def _averages(
    key: str, measure: str, universe: str, axis: Axis, whole: Box, bases: list[Box], counted: Counted
) -> Iterator[tuple[Statistic, list[Part]]]:
    """The ways to a mean or median, the best first. A mean number of members is exact as members over households."""
    attribute, linkage = counted.domains[universe].axes[axis.attribute], counted.linkage
    groups, bands = numbers_of(key, axis, attribute, [at for at in groups_in(axis, whole) if at >= 0])
    if counted.by_meaning:
        require_named_truly(key, axis, attribute)
    if (
        measure == "mean"
        and linkage
        and universe == "households"
        and axis is attribute
        and axis.name in linkage.counted
    ):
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
    yield (
        (Mean if measure == "mean" else Median)(
            bands.first, bands.last, bands.exact, bands.open_ended & counted.by_meaning
        ),
        parts,
    )


def _title(section: TableSection, by: Sequence[str]) -> str:
    ((measure, subject),) = section.statistics.items()
    if measure != "share":
        title = f"{measure.capitalize()} {subject} of {section.universe}"
    elif isinstance(subject, str):
        title = f"Per cent of {section.universe} in each {subject}"
    else:
        title = f"Per cent of {section.universe} with {_described(subject)}"
    return " by ".join([title, *by]) + (f", among those with {_described(section.where)}" if section.where else "")


def _described(where: Mapping[str, Sequence[str]]) -> str:
    return " and ".join(f"{name} {' or '.join(values)}" for name, values in where.items())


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
