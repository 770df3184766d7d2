"""Households that keep every rule, by size. Noise can leave any persons in a leaf, and they can always become these."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations_with_replacement, islice, product
from typing import TypeAlias

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Ints
from tallyveil.spec.cells import Values
from tallyveil.spec.composition import Composition
from tallyveil.spec.domain import Box
from tallyveil.spec.households import Chosen, Linkage
from tallyveil.spec.zeros import MOST_STEPS, completion, within, within_any

# All that the households' zeros can tell of a member. For each counted attribute that they name, 1 if the member counts
# in it. Then for each chosen one, the first value that they treat as the member's own, or -1 if it is not the member's.
Sort: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Template:
    """`members` is its number of each sort of person, and `values` those of its attributes that the zeros need."""

    members: Ints
    values: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Templates:
    composition: Composition
    _by_size: list[Template | None] = field(default_factory=list)

    @property
    def linkage(self) -> Linkage:
        return self.composition.linkage

    @cached_property
    def counted(self) -> dict[str, Box]:
        """The counted attributes that some zero names."""
        return {name: box for name, box in self.linkage.counted.items() if self._ruled(name)}

    @cached_property
    def chosen(self) -> dict[str, Chosen]:
        """The attributes of one member that some zero names."""
        return {name: chosen for name, chosen in self.linkage.chosen.items() if self._ruled(name)}

    def _ruled(self, name: str) -> list[frozenset[int]]:
        """The sets of an attribute's values that the households' zeros name."""
        return [zero[name] for zero in self.composition.household_zeros if name in zero]

    @cached_property
    def sorts(self) -> dict[Sort, Mapping[str, int]]:
        """Each sort that a member can be of, with values that make any person a member of that sort."""
        domain, outside, sorts = self.linkage.persons, self.linkage.outside, {}
        boxes = [*self.counted.values(), *([outside] if outside else [])]
        for name, chosen in self.chosen.items():
            picked = (np.flatnonzero(np.isin(chosen.value_of, list(values))).tolist() for values in self._ruled(name))
            boxes += [chosen.box, *({chosen.axis.attribute: frozenset(values)} for values in picked)]
        choices = {
            name: list({tuple(v in box.get(name, ()) for box in boxes): v for v in range(len(axis.values))}.values())
            for name, axis in domain.axes.items()
            if any(name in box for box in boxes)
        }
        if (count := math.prod(map(len, choices.values()))) > MOST_STEPS:
            raise ConfigError("households.structural_zeros tell too many sorts of member apart. Use fewer.")
        persons, combinations = np.zeros((count, len(domain.attributes)), np.int32), list(product(*choices.values()))
        persons[:, [domain.position(name) for name in choices]] = combinations
        for sort, values in zip(self._sorts_of(persons), combinations, strict=True):
            given = dict(zip(choices, values, strict=True))
            if sort not in sorts and (found := self._completed(given, boxes)) is not None:
                sorts[sort] = found
        return dict(sorts)

    def _sorts_of(self, persons: Values) -> list[Sort]:
        domain, columns = self.linkage.persons, np.empty((len(self.counted) + len(self.chosen), len(persons)), np.int64)
        for at, box in enumerate(self.counted.values()):
            columns[at] = within(domain, box, persons)
        for at, (name, chosen) in enumerate(self.chosen.items(), len(self.counted)):
            ruled, first = self._ruled(name), dict[tuple[bool, ...], int]()
            alike = np.array([first.setdefault(tuple(v in values for values in ruled), v) for v in chosen.value_of])
            own = alike[persons[:, domain.position(chosen.axis.name)]]
            columns[at] = np.where(within(domain, chosen.box, persons), own, -1)
        return list(map(tuple, columns.T.tolist()))

    def _completed(self, given: Mapping[str, int], boxes: Sequence[Box]) -> dict[str, int] | None:
        """A member's values that keep the zeros, and lie in the same boxes as those given."""
        unlike = []
        for name, value in given.items():
            sides = [box[name] for box in boxes if name in box]
            values = range(len(self.linkage.persons.axes[name].values))
            unlike.append({name: frozenset(v for v in values if any((v in s) != (value in s) for s in sides))})
        found = completion(self.linkage.persons, [*unlike, *self.composition.no_members], {})
        return None if found is None else {**given, **found}

    def of_size(self, size: int) -> Template | None:
        while len(self._by_size) < size:
            self._by_size.append(next(filter(None, map(self._kept, self._candidates(len(self._by_size) + 1))), None))
        return self._by_size[size - 1]

    def mended(self, members: Values) -> tuple[Values, Mapping[str, int]] | None:
        """One household's persons with few of them changed, and the values that the households' zeros need of it.

        With those, every rule holds. None if no household of their number is known that keeps the rules.
        """
        linkage, sorts = self.linkage, list(self.sorts)
        if len(members) > (linkage.largest or len(members)):
            return None
        unfit = within_any(linkage.persons, self.composition.no_members, members)
        own = [-1 if out else sorts.index(sort) for sort, out in zip(self._sorts_of(members), unfit, strict=True)]
        present = np.bincount(np.array(own) + 1, minlength=len(sorts) + 1)[1:]
        if not (template := next(filter(None, map(self._kept, self._near(present, len(members)))), None)):
            return None
        mended, wanted, others = members.copy(), template.members.copy(), []
        for person, sort in enumerate(own):
            if sort >= 0 and wanted[sort]:
                wanted[sort] -= 1
            else:
                others.append(person)
        for person, sort in zip(others, np.repeat(np.arange(len(sorts)), wanted).tolist(), strict=True):
            for name, value in self.sorts[sorts[sort]].items():
                mended[person, linkage.persons.position(name)] = value
        derived = linkage.derived(mended, np.zeros(len(mended), np.int64), 1)
        return mended, {name: int(derived[name][0]) if name in derived else v for name, v in template.values.items()}

    def _near(self, present: Ints, size: int) -> Iterator[Ints]:
        """Numbers of each sort that add to `size`: those present, those with one changed, and on to the template's."""
        one = np.eye(len(present), dtype=np.int64)
        if present.sum() == size:
            yield present
            yield from chain.from_iterable(present - one[sort] + one for sort in np.flatnonzero(present))
        if template := self.of_size(size):
            members = present.copy()
            while (lacking := template.members - members).any():
                members = members + one[lacking.argmax()] - one[lacking.argmin()] * (members.sum() == size)
                if members.sum() == size:
                    yield members

    def require_always_kept(self) -> None:
        """Refuse rules that could leave some persons with no valid household.

        Without a unit file everyone can live alone. With one, a unit may have to hold any number up to its most.

        Past the sum of the last bands, some member counts only in top bands, and another like them changes nothing.
        An attribute of one member is as one whose last band starts at 2.
        """
        linkage = self.linkage
        enough = 1 + sum(linkage.households.axes[name].bands[-1] for name in self.counted) + 2 * len(self.chosen)
        for size in range(1, 2 if linkage.unit_type is None else 1 + min(enough, linkage.largest or enough)):
            if self.of_size(size) is None:
                why = (
                    "Noise can leave one person alone in an area, so allow some household of one"
                    if size == 1
                    else f"A unit may have to hold {size}, so allow some such household, or set `max_size` below that"
                )
                raise ConfigError(
                    f"households: no household of {size} was found that keeps `structural_zeros` and `outside`, so "
                    f"the rules cannot always be kept. {why}."
                )

    def _candidates(self, size: int) -> Iterator[Ints]:
        """The last size's with one more member, and then any."""
        count = len(self.sorts)
        if size > 1 and (smaller := self._by_size[size - 2]):
            yield from smaller.members + np.eye(count, dtype=np.int64)
        for sorts in islice(combinations_with_replacement(range(count), size), MOST_STEPS):
            yield np.bincount(sorts, minlength=count)

    @cached_property
    def _columns(self) -> dict[str, Ints]:
        """For each attribute that the sorts tell, every sort's entry."""
        names = [*self.counted, *self.chosen]
        return dict(
            zip(names, np.array(list(self.sorts), np.int64).reshape(len(self.sorts), len(names)).T, strict=True)
        )

    def _kept(self, members: Ints) -> Template | None:
        """The household with these numbers of each sort, if some values of its own let it keep the zeros."""
        given = {name: int(self.linkage.band(name, members @ self._columns[name])) for name in self.counted}
        for name, chosen in self.chosen.items():
            matches = members * (self._columns[name] >= 0)
            given[name] = int(matches @ self._columns[name]) if matches.sum() == 1 else chosen.none
        values = completion(self.linkage.households, self.composition.household_zeros, given)
        return None if values is None else Template(members, values)
