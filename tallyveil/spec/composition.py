"""What the rules imply about a household's members: who can be one, and how many of a selection it can have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tallyveil.errors import ConfigError
from tallyveil.spec.domain import Box, BoxKey, key_of, meet
from tallyveil.spec.households import Linkage
from tallyveil.spec.zeros import has_record


@dataclass(frozen=True, eq=False)
class Composition:
    """The rules of households. What it concludes holds for all that keep them, though it may miss a tighter bound."""

    linkage: Linkage
    person_zeros: Sequence[Box]
    household_zeros: Sequence[Box]
    _members: dict[BoxKey, bool] = field(default_factory=dict)
    _households: dict[BoxKey, bool] = field(default_factory=dict)
    _spans: dict[tuple[BoxKey, BoxKey], tuple[int, float]] = field(default_factory=dict)

    @property
    def no_members(self) -> list[Box]:
        """The boxes of persons in which no member of a household lies."""
        return [*self.person_zeros, *([] if self.linkage.outside is None else [self.linkage.outside])]

    def can_be_member(self, persons: Box) -> bool:
        if (key := key_of(persons)) not in self._members:
            self._members[key] = has_record(self.linkage.persons, self.no_members, persons)
        return self._members[key]

    def can_be_household(self, households: Box) -> bool:
        if (key := key_of(households)) not in self._households:
            self._households[key] = has_record(self.linkage.households, self.household_zeros, households)
        return self._households[key]

    def contains(self, outer: Box, inner: Box) -> bool:
        """Whether every member within `inner` lies within `outer` too."""
        return not any(self.can_be_member(meet(inner, rest)) for rest in self.linkage.persons.around(outer))

    def alike(self, one: Box, other: Box) -> bool:
        """Whether two selections pick the same members."""
        return self.contains(one, other) and self.contains(other, one)

    def span(self, members: Box, households: Box) -> tuple[int, float]:
        """The least and the most such members that one of these households can have. The most may be infinite."""
        if (key := (key_of(members), key_of(households))) not in self._spans:
            self._spans[key] = self._span(members, households)
        return self._spans[key]

    def _span(self, members: Box, households: Box) -> tuple[int, float]:
        if not (self.can_be_member(members) and self.can_be_household(households)):
            return 0, 0
        least, most = int(self.contains(members, {})), self.linkage.largest or math.inf
        for name, counted in self.linkage.counted.items():
            starts = self.linkage.households.axes[name].bands
            fewest = starts[self._first_band(name, range(len(starts)), households)]
            if self.contains(members, counted):
                least = max(least, fewest)
            if members and not self.can_be_member(meet(members, counted)):  # those take places that these cannot
                most = min(most, self.span({}, households)[1] - fewest)
            if self.contains(counted, members):
                last = self._first_band(name, range(len(starts))[::-1], households)
                most = min(most, starts[last + 1] - 1 if last + 1 < len(starts) else math.inf)
        return (least, most) if least <= most else (0, 0)  # or the rules leave no such household

    def _first_band(self, name: str, bands: range, households: Box) -> int:
        """The first of a counted attribute's `bands` that one of these households can have."""
        return next(at for at in bands if self.can_be_household(meet(households, {name: frozenset({at})})))

    def require_one_member(self, name: str) -> None:
        """Refuse an attribute of one member, if a household can have two who match."""
        if self.span(self.linkage.chosen[name].box, {})[1] > 1:
            raise ConfigError(
                f"households.attributes.{name}.member: the rules let a household have several such members, so it is "
                "unclear whose value to take. Count them in an attribute with `members` and `bands = [0, 1, 2]`, and "
                'rule out its "2+" in `households.structural_zeros`.'
            )
