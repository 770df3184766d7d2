"""Tables of persons by their household, and the marginals that determine them.

Such a table is never measured itself, as one person's move would change the cell of every fellow member. Each of its
lines is the sum, over the households in a box H, of their number of members in a box p. A marginal of households that
tells H apart determines that sum if each of its cells within H fixes the number in p:

- because the rules do, as for the persons in households of two;
- by an attribute that counts p in single numbers, or by sums and differences of such attributes;
- by the attributes of one member, where no other member can lie in p.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tallyveil.spec.cells import Marginal, Programme
from tallyveil.spec.composition import Composition
from tallyveil.spec.domain import Axis, Box, Domain, key_of, meet
from tallyveil.spec.households import Linkage
from tallyveil.spec.programme import MAX_VALUES, laid_out, needs_of
from tallyveil.spec.tables import Definition, Table
from tallyveil.spec.tiling import Tiling
from tallyveil.spec.universe import HOUSEHOLDS, MEMBERS, PERSONS, Universe

# The name of a universe, and one of its marginals.
Source: TypeAlias = tuple[str, Marginal]
# A selection is a sum or difference of others if least squares leaves no more than this part of it.
UNEXPLAINED = 1e-9


def members_domain(persons: Domain, households: Domain) -> Domain:
    """The persons' attributes, and then their households'. Where both have a name, the latter is `household_NAME`."""
    names, taken = {}, {*persons.axes, *households.axes}
    for name in households.axes:
        names[name] = name
        while name in persons.axes and names[name] in taken:
            names[name] = f"household_{names[name]}"
        taken.add(names[name])
    attributes, recodes = (
        tuple(replace(axis, name=names[axis.name], attribute=names[axis.attribute]) for axis in axes)
        for axes in (households.attributes, households.recodes)
    )
    return Domain(persons.attributes + attributes, persons.recodes + recodes)


def members_universe(domain: Domain, tables: Sequence[Definition]) -> tuple[Universe, list[Table]]:
    """The persons in households, with marginals that are only counted."""
    domain, needs = needs_of("persons and households", domain, tables, ())
    marginals = {(): Marginal(()), **{need.query.axes: Marginal(need.axes) for need in needs}}
    cells = Programme(domain, 1, (), laid_out("persons by attributes of households", marginals.values()))
    placed = [table.placed(cells, cells.named[need.query.axes]) for table, need in zip(tables, needs, strict=True)]
    return Universe(MEMBERS, cells, None, (), frozenset(), (), None), placed


@dataclass(frozen=True, eq=False)
class Count:
    """The number of members within `persons`, in all the households within `households`."""

    persons: Box
    households: Box


def count_of(linkage: Linkage, line: Box) -> Count:
    """A line's selections of persons and of households, each under its own universe's names."""
    theirs = members_domain(linkage.persons, linkage.households).attributes[len(linkage.persons.attributes) :]
    names = {axis.name: own.name for axis, own in zip(theirs, linkage.households.attributes, strict=True)}
    return Count(
        {name: line[name] for name in line if name not in names}, {names[n]: line[n] for n in line if n in names}
    )


def counts_of(linkage: Linkage, lines: Iterable[Box]) -> list[Count]:
    """What a table with these lines needs. A line that is the sum of others needs nothing more."""
    boxes = list({key_of(box): box for box in lines}.values())
    tiling = Tiling(boxes, members_domain(linkage.persons, linkage.households))
    return [count_of(linkage, box) for box in boxes if tiling.lines(box, smaller=True) is None]


@dataclass(frozen=True, eq=False)
class Known:
    """What follows from some `marginals`, by universe, under the rules of households."""

    composition: Composition
    marginals: Mapping[str, Sequence[Marginal]]

    def sources(self, count: Count) -> list[Source] | None:
        """Marginals that determine the count, the smallest where there is a choice. None if these do not."""
        least, most = self.composition.span(count.persons, count.households)
        if not most:
            return []
        if not count.households:
            found = [self._telling(PERSONS.name, box) for box in among_persons(self.composition, count.persons)]
            if all(found):
                return [(PERSONS.name, marginals[0]) for marginals in found]
        telling = self._telling(HOUSEHOLDS.name, count.households)
        for marginal in telling:
            if least == most or self._by_one_member(marginal, count):
                return [(HOUSEHOLDS.name, marginal)]
        counted = self._by_counts(telling, count) if telling else []
        return [(HOUSEHOLDS.name, marginal) for marginal in counted] or None

    def _telling(self, universe: str, box: Box) -> list[Marginal]:
        """The marginals of whose cells the box is a union, the smallest first."""
        return sorted((m for m in self.marginals[universe] if m.tells(box)), key=lambda marginal: marginal.size)

    def _by_one_member(self, marginal: Marginal, count: Count) -> bool:
        composition, chosen = self.composition, self.composition.linkage.chosen
        axes = [(chosen[axis.attribute], axis) for axis in marginal.axes if axis.attribute in chosen]
        for selection in (one.box for one, _ in axes if stands_for(composition, one.box, count)):
            needed = beyond(composition, selection, count.persons)
            told = {
                one.axis.attribute
                for one, axis in axes
                if one.box == selection and one.axis.attribute in needed
                if one.tells(axis.group, needed[one.axis.attribute])
            }
            if needed and told == needed.keys():
                return True
        return False

    def _by_counts(self, telling: Sequence[Marginal], count: Count) -> list[Marginal]:
        """Those whose exact numbers of members give the count: as one of them, or as sums and differences."""
        composition, counted = self.composition, self.composition.linkage.counted
        spans = [(box, composition.span(box, count.households)) for box in ({}, *counted.values())]
        exact = [(box, telling[0]) for box, (least, most) in spans if least == most]
        for marginal in telling:
            axes = (axis for axis in marginal.axes if is_exact(composition, axis, count.households))
            exact += [(counted[axis.attribute], marginal) for axis in axes]
        for box, marginal in exact:
            if composition.alike(box, count.persons):
                return [marginal]
        # A selection's indicator is a vector over all that a member can be, and `_part` of a meet is an inner product.
        gram = np.array([[self._part(meet(one, other)) for other, _ in exact] for one, _ in exact])
        shared = np.array([self._part(meet(box, count.persons)) for box, _ in exact])
        weights = np.linalg.lstsq(gram, shared, rcond=None)[0] if exact else shared
        if shared @ weights < self._part(count.persons) * (1 - UNEXPLAINED):
            return []
        return [marginal for (_, marginal), weight in zip(exact, weights, strict=True) if abs(weight) > UNEXPLAINED]

    def _part(self, box: Box) -> float:
        """The part of all combinations of values that lie in the box, and not outside households."""
        axes, outside = self.composition.linkage.persons.axes, self.composition.linkage.outside

        def volume(of: Box) -> float:
            return math.prod(len(of[name]) / len(axes[name].values) for name in sorted(of))

        return volume(box) - (0 if outside is None else volume(meet(box, outside)))


def described(sources: Iterable[Source]) -> str:
    """The queries by name, as a budget names them."""
    return ", ".join(f"{universe} by `{marginal.name}`" for universe, marginal in sources) or "the rules alone"


def among_persons(composition: Composition, members: Box) -> Iterator[Box]:
    """The persons within a box, and those of them who are outside households. Its members are the difference."""
    yield members
    if (outside := composition.linkage.outside) is not None and all((both := meet(members, outside)).values()):
        yield both


def is_exact(composition: Composition, axis: Axis, households: Box) -> bool:
    """Whether the axis counts members, and each of its values is one number in these households."""
    linkage = composition.linkage
    if axis.attribute not in linkage.counted:
        return False
    least, most = composition.span(linkage.counted[axis.attribute], households)
    if most >= MAX_VALUES:
        return False
    bands = linkage.band(axis.attribute, np.arange(least, int(most) + 1)).tolist()
    groups = [axis.group[band] for band in bands if band in households.get(axis.attribute, (band,))]
    return len(set(groups)) == len(groups)


def stands_for(composition: Composition, selection: Box, count: Count) -> bool:
    """Whether each of the count's households has at most one member in the selection, and no other who could count."""
    least, most = composition.span(selection, count.households)
    alone = composition.span({}, count.households)[1] == least == 1
    return alone or (most <= 1 and composition.contains(selection, count.persons))


def beyond(composition: Composition, selection: Box, persons: Box) -> Box:
    """What a box of persons asks that is not true of every member in the selection."""
    return {name: values for name, values in persons.items() if not composition.contains({name: values}, selection)}
