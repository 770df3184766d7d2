"""Link rebuilt records to the true persons on leaf and known attributes, and score what the links say.

Records that agree on those are paired one to one at random. Each figure is its mean over all such pairings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Records
from tallyveil.spec.domain import Axis, Domain
from tallyveil.spec.specification import Specification


@dataclass(frozen=True)
class AttackGoal:
    known: tuple[Axis, ...]
    secret: tuple[Axis, ...]

    @classmethod
    def of(cls, specification: Specification, known: Sequence[str], secret: Sequence[str]) -> "AttackGoal":
        question = cls(_axes(specification, "--known", known), _axes(specification, "--secret", secret))
        for one, other in combinations(question.known + question.secret, 2):
            if one.attribute == other.attribute:
                twice = f'"{one.name}" is named twice'
                alike = f'"{one.name}" and "{other.name}" both describe {one.attribute}'
                raise ConfigError(
                    f"--known and --secret: {twice if one == other else alike}. "
                    "Name each attribute, or one recode of it, once in all."
                )
        return question


def _axes(specification: Specification, flag: str, names: Sequence[str]) -> tuple[Axis, ...]:
    domain = specification.persons.domain
    if not names:
        raise ConfigError(f"{flag} names nothing. Give one or more of: {', '.join(domain.axes)}.")
    for name in (name for name in names if name not in domain.axes):
        if name in specification.hierarchy.names:
            raise ConfigError(f'{flag}: "{name}" is a level. Where a person lives is always known, so leave it out.')
        for universe in (universe for universe in specification.universes if name in universe.domain.axes):
            raise ConfigError(
                f'{flag}: "{name}" describes {universe.name}, and the study rebuilds persons. '
                f"Use one of: {', '.join(domain.axes)}."
            )
    return tuple(domain.axis(flag, name) for name in names)


@dataclass(frozen=True)
class Score:
    """Shares of a group of persons, but for `precision`, which is of their links. None where there are none.

    `agreement` is on leaf, known and secret attributes, and `whole_agreement` on leaf and every attribute.
    """

    agreement: float | None
    whole_agreement: float | None
    linked: float | None
    precision: float | None
    disclosed: float | None


@dataclass(frozen=True)
class Guesses:
    """The precision of guesses for a group of `people`. Each is given the true shares that it needs."""

    people: int
    commonest: float | None
    in_proportion: float | None
    like_people: float | None


@dataclass(frozen=True, eq=False)
class Linker:
    domain: Domain
    question: AttackGoal
    true: Records

    @cached_property
    def groups(self) -> dict[str, Bools]:
        """The groups that are scored.

        Those who stand out are alone in their leaf with their known attributes, and lack its commonest secret.
        """
        unique = self._alike(self.question.known)[0] == 1
        return {"everyone": np.ones(len(unique), bool), "standing_out": unique & ~self._has_commonest}

    def guesses(self) -> dict[str, Guesses]:
        """Score the guesses that need no tables. Where several values are a leaf's commonest, any is guessed."""
        known, secret, leaf = self.question.known, self.question.secret, self.true.area
        sharing = self._alike(secret)[0]
        commonest = _ratio(self._has_commonest * sharing, np.bincount(leaf, self._has_commonest)[leaf])
        like_people = _ratio(*(self._alike(axes, by_leaf=False)[0] - 1 for axes in (known + secret, known)))
        chances = commonest, _ratio(sharing, self._alike(())[0]), like_people
        return {
            name: Guesses(int(group.sum()), *(_share(chance[group], group) for chance in chances))
            for name, group in self.groups.items()
        }

    def score(self, found: Records) -> dict[str, Score]:
        known, both = self.question.known, self.question.known + self.question.secret
        on_known, on_both, on_all = (self._alike(axes, found) for axes in (known, both, self.domain.attributes))
        agrees, whole, linked = (np.minimum(rebuilt / true, 1) for true, rebuilt in (on_both, on_all, on_known))
        right = linked * _ratio(on_both[1], on_known[1])
        return {
            name: Score(
                agreement=_share(agrees[group], group),
                whole_agreement=_share(whole[group], group),
                linked=_share(linked[group], group),
                precision=_share(right[group], linked[group]),
                disclosed=_share(right[group], group),
            )
            for name, group in self.groups.items()
        }

    @cached_property
    def _has_commonest(self) -> Bools:
        sharing, leaf = self._alike(self.question.secret)[0], self.true.area
        most = np.zeros(leaf.max(initial=0) + 1, np.int64)
        np.maximum.at(most, leaf, sharing)
        return np.equal(sharing, most[leaf])

    def _alike(self, axes: Sequence[Axis], found: Records | None = None, by_leaf: bool = True) -> tuple[Ints, Ints]:
        """For each true person, how many true records and how many found ones have the same leaf and values."""
        people, both = len(self.true.area), [self.true] if found is None else [self.true, found]
        records = Records.joined([Records(each.area, each.values) for each in both])
        key = records.area * by_leaf
        for axis in axes:  # the values that a recode leaves out make one more group
            group = np.array(axis.group)[records.values[:, self.domain.position(axis.name)]] + 1
            key = np.unique(key * (len(axis.values) + 1) + group, return_inverse=True)[1]
        true, rebuilt = (np.bincount(part, minlength=key.max(initial=0) + 1) for part in np.split(key, [people]))
        return true[key[:people]], rebuilt[key[:people]]


def _ratio(part: Ints, whole: Ints | Floats) -> Floats:
    """Divide one count by another. The part is 0 where the whole is, and so is the result."""
    return np.divide(part, np.maximum(whole, 1))


def _share(part: Floats, whole: Floats | Bools) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None
