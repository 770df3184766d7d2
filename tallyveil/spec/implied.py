"""Add the attributes and queries that determine each table of persons by their household, as `members.py` judges it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tallyveil.errors import ConfigError
from tallyveil.spec.cells import Marginal
from tallyveil.spec.composition import Composition
from tallyveil.spec.dimensions import distinct
from tallyveil.spec.domain import MAX_CELLS, Axis, Box, BoxKey, key_of, meet
from tallyveil.spec.drafts import ProgrammeDraft
from tallyveil.spec.households import Chosen
from tallyveil.spec.members import Count, Known, among_persons, beyond, counts_of, is_exact, stands_for
from tallyveil.spec.programme import MAX_ATTRIBUTES, MAX_VALUES
from tallyveil.spec.schema import HouseholdAttributeSection, Where
from tallyveil.spec.tables import Definition
from tallyveil.spec.universe import HOUSEHOLDS, PERSONS

LONGEST_NAME = 50
FEWER = "Give it fewer groups of persons, by a recode or a `where`"


class Implying:
    """Gives the `drafts` of persons and households the crossings that the tables need, as unpublished tables.

    It stops where those need `attributes` that the households lack. Add them, and start again.
    """

    def __init__(self, composition: Composition, drafts: Mapping[str, ProgrammeDraft]) -> None:
        self.composition, self.linkage, self.drafts = composition, composition.linkage, dict(drafts)
        self.attributes: dict[str, HouseholdAttributeSection] = {}

    def determine(self, tables: Iterable[Definition]) -> None:
        """The lowest and the finest come first, so that others can use their queries.

        A query with a count of members serves every household, so those come before the queries of one member.
        """
        for table in sorted(tables, key=lambda table: (-table.depth, -len(table.lines))):
            counts = every = counts_of(self.linkage, (box for _, box in table.lines))
            for way in (self._by_rules, self._by_persons, self._by_counts, partial(self._by_one_member, every)):
                way(table, counts := self._undetermined(table, counts))
                self._require_room(table)
                if self.attributes:
                    return

    def _undetermined(self, table: Definition, counts: Sequence[Count]) -> list[Count]:
        """The counts that nothing gives yet. What gives the others is measured at all of the table's levels."""
        known = Known(self.composition, {name: draft.offered(table.depth) for name, draft in self.drafts.items()})
        sources = {count: known.sources(count) for count in counts}
        for universe, marginal in dict.fromkeys(source for found in sources.values() for source in found or ()):
            self._measure(table, universe, [], marginal.axes)
        return [count for count, found in sources.items() if found is None]

    def _measure(self, table: Definition, universe: str, boxes: Iterable[Box], axes: Sequence[Axis] = ()) -> None:
        """Ask for the smallest query that tells the boxes apart, and every value of the axes."""
        values = (axis.box([at]) for axis in axes for at in range(len(axis.values)))
        lines, draft = tuple(("", box) for box in (*boxes, *values)), self.drafts[universe]
        crossing = replace(table, universe=universe, lines=lines, mentions=tuple(axis.name for axis in axes))
        self.drafts[universe] = replace(draft, implied=(*draft.implied, crossing))

    def _by_rules(self, table: Definition, counts: Sequence[Count]) -> None:
        """Where the rules fix the number of members, that of the households is enough."""
        fixed = (count for count in counts if len({*self.composition.span(count.persons, count.households)}) == 1)
        for group in _grouped(fixed, lambda count: {}):
            self._measure(table, HOUSEHOLDS.name, (count.households for count in group))

    def _by_persons(self, table: Definition, counts: Sequence[Count]) -> None:
        """A count over all households is one of persons, with less noise."""
        everywhere = (count.persons for count in counts if not count.households)
        if boxes := [box for members in everywhere for box in among_persons(self.composition, members)]:
            self._measure(table, PERSONS.name, boxes)

    def _by_counts(self, table: Definition, counts: Sequence[Count]) -> None:
        for group in _grouped((count for count in counts if self._one_member(count) is None), lambda c: c.persons):
            if axis := self._counting(table, group):
                self._measure(table, HOUSEHOLDS.name, (count.households for count in group), [axis])

    def _counting(self, table: Definition, group: Sequence[Count]) -> Axis | None:
        """An attribute with the exact number of the group's members in its households. None if one has to be added."""
        composition, members = self.composition, group[0].persons
        for name, counted in self.linkage.counted.items():
            axis = self.linkage.households.axes[name]
            if composition.alike(counted, members) and all(is_exact(composition, axis, c.households) for c in group):
                return axis
        most = max(composition.span(members, count.households)[1] for count in group)
        if most >= MAX_VALUES:
            raise ConfigError(
                f"tables.{table.name} counts persons by their household. It follows from the households' exact numbers "
                f"of such members, and nothing bounds those below {MAX_VALUES:,}. Set `households.max_size`, from your "
                "census's rules and not from the records."
            )
        bands = list(range(int(not members), int(most) + 1))
        self._add(["members", *self._words(members)], members=self._where(members), bands=bands)
        return None

    def _one_member(self, count: Count) -> Box | None:
        """A selection of the one member whose values settle the count. Those that attributes have come first."""
        composition, linkage = self.composition, self.linkage
        selections = (*(chosen.box for chosen in linkage.chosen.values()), {}, *linkage.counted.values())
        able = (box for box in selections if stands_for(composition, box, count))
        return next((box for box in able if beyond(composition, box, count.persons)), None)

    def _by_one_member(self, every: Sequence[Count], table: Definition, counts: Sequence[Count]) -> None:
        """A query that some of the `counts` need takes `every` count of the table that it can, at no cost."""
        selections = {count: box for count in every if (box := self._one_member(count)) is not None}
        for group in filter({*counts}.intersection, _grouped(selections, selections.__getitem__)):
            selection, boxes = selections[group[0]], [count.households for count in group]
            needed = [beyond(self.composition, selection, count.persons) for count in group]
            for attribute in (a.name for a in self.linkage.persons.attributes if any(a.name in box for box in needed)):
                sets = {meet(selection, box)[attribute] for box in needed if attribute in box}
                if name := self._taking(selection, attribute, sets):
                    value_of = self.linkage.chosen[name].value_of
                    boxes += [{name: frozenset(value_of[value] for value in values)} for values in sets]
            if not self.attributes:
                self._measure(table, HOUSEHOLDS.name, boxes)

    def _taking(self, selection: Box, attribute: str, sets: set[frozenset[int]]) -> str | None:
        """An attribute of the selected member that tells these sets of values apart. None if one has to be added."""

        def serves(one: Chosen) -> bool:
            groups = range(one.none + 1)
            return one.box == selection and one.axis.attribute == attribute and all(one.tells(groups, s) for s in sets)

        if name := next((name for name, one in self.linkage.chosen.items() if serves(one)), None):
            return name
        able = (axis for axis in self.linkage.persons.axes.values() if serves(Chosen(selection, axis)))
        axis = min(able, key=lambda axis: len(axis.values))
        words = [axis.name, "of", *(self._words(selection) or ["only_member"])]
        self._add(words, member=self._where(selection), of=axis.name)
        return None

    def _add(self, words: Iterable[str], **keys: object) -> None:
        """Add an implied attribute to the households.

        Its name is a column of the microdata too, so it must be no other attribute, column or level.
        """
        section = HouseholdAttributeSection.model_validate(keys | {"implied": True})
        if section in self.attributes.values():
            return
        hierarchy, linkage = self.drafts[PERSONS.name].hierarchy, self.linkage
        axes = [axis for draft in self.drafts.values() for axis in draft.needs[0].axes.values()]
        taken = [linkage.id, *hierarchy.names, *hierarchy.columns, hierarchy.code, *self.attributes]
        taken += [text for axis in axes for text in (axis.name, axis.column)]
        name = "_".join(re.findall(r"\w+", "_".join(words).replace("+", " plus")))[:LONGEST_NAME]
        self.attributes[distinct([name], filter(None, taken))[0]] = section

    def _named(self, box: Box) -> dict[str, list[str]]:
        """By axis, the codes that select the box: one value of a recode if there is such, or else the attribute's."""
        persons, named = self.linkage.persons, {}
        for attribute in sorted(box, key=persons.position):
            axes, values = (axis for axis in persons.axes.values() if axis.attribute == attribute), box[attribute]
            axis = next((axis for axis in axes if values in axis.members), persons.axes[attribute])
            named[axis.name] = [axis.values[at] for at in axis.groups_within(values)]
        return named

    def _words(self, box: Box) -> list[str]:
        ends = {
            name: codes if len(codes) < 3 else [codes[0], "to", codes[-1]] for name, codes in self._named(box).items()
        }
        return [word for name, codes in ends.items() for word in (name, *codes)]

    def _where(self, box: Box) -> Where:
        """The box as a selection, in the attributes' own codes, which need no recode."""
        return {name: [self.linkage.persons.axes[name].values[at] for at in sorted(box[name])] for name in box}

    def _require_room(self, table: Definition) -> None:
        key = f"tables.{table.name} counts persons by their household"
        if (count := len(self.linkage.households.attributes) + len(self.attributes)) > MAX_ATTRIBUTES:
            raise ConfigError(
                f"{key}, and each group of persons needs an attribute of the households that counts it. That makes "
                f"{count:,} attributes, and the limit is {MAX_ATTRIBUTES}. {FEWER}."
            )
        draft = self.drafts[HOUSEHOLDS.name]
        sizes = [(need.query, Marginal(need.axes).size) for need in draft.needs[1]]
        if sum(dict(sizes).values()) > MAX_CELLS >= sum(dict(sizes[: len(draft.tables)]).values()):
            raise ConfigError(
                f"{key}. With the queries that determine it, the households' marginals have over {MAX_CELLS:,} cells. "
                f"{FEWER}, or fewer groups of households, or lower `households.max_size`."
            )


def _grouped(counts: Iterable[Count], members: Callable[[Count], Box]) -> list[list[Count]]:
    """The counts that can share a query: they are of the same `members`, and name the same attributes of households."""
    groups: dict[tuple[BoxKey, frozenset[str]], list[Count]] = defaultdict(list)
    for count in counts:
        groups[key_of(members(count)), frozenset(count.households)].append(count)
    return list(groups.values())
