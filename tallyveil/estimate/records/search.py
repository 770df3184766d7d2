"""Simulated annealing of a batch's persons and households, on the sum of both objectives.

A sweep draws each attribute of each person anew, as far as no household and no held count can tell the difference
(`moves.py`). It does the same for the households' own attributes. All else is left to the moves of `proposals.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tallyveil.estimate.records import grouping, held, start
from tallyveil.estimate.records.batch import Batch, People, marginals_of
from tallyveil.estimate.records.chance import State
from tallyveil.estimate.records.field import start_walk
from tallyveil.estimate.records.homes import homes_of, membership_of, seen_by_households, settle
from tallyveil.estimate.records.layout import layout_of, zeros_of
from tallyveil.estimate.records.moves import Population, count_into, sweep
from tallyveil.estimate.records.proposals import Census, Offers, Side, offer
from tallyveil.estimate.records.signatures import held_of
from tallyveil.estimate.targets import finest_variance
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Box, Domain
from tallyveil.spec.holding import unsettled
from tallyveil.spec.universe import Universe

# A depth, and an area's number there.
Area = tuple[int, int]
# Cells far lighter than this would still be adrift at the last temperature, and their sudden settling would fall on a
# few leaves. So they start at this weight, and keep it unless their variance is over so many times the finest query's.
LIGHTEST, ALIKE = 0.1, 4
# The penalty on a broken rule rises between these as the search hardens, and at the end nothing outweighs it.
MILDEST, SEVEREST, FORBIDDING = 4.0, 40.0, 1e9
# The chances of the kinds of move within a leaf, and between leaves, as `proposals.py` numbers them.
WITHIN, BETWEEN = np.cumsum([0.3, 0.12, 0.2, 0.23, 0.16]), np.cumsum([0.6, 0.1, 0, 0.2, 0.11])
# The moves between leaves for each one within. And the orders that a sweep tries for what is held.
BETWEEN_SHARE, ORDERS = 0.1, 6
# Once rules are hard, a sweep adds so many moves for each member of a broken household, up to so many a person.
MENDING, MOST_MENDING = 400, 10
FEW_RECORDS = 10_000


@dataclass(frozen=True)
class Stage:
    """A sweep, or one of its `parts`. An area with n leaves has its weights divided by n to the power of `softness`.

    At full weight, the ancestors would make every move of a record costly, and the leaves would freeze far from their
    targets. So the leaves are cooled first, and the levels above them are hardened last, along with the rules.
    A whole sweep offers each person so many `moves`.
    """

    temperature: float
    softness: float
    moves: float = 0
    part: int = 0
    parts: int = 1

    @property
    def penalty(self) -> float:
        return SEVEREST * (MILDEST / SEVEREST) ** self.softness if self.softness else FORBIDDING


def side_of(domain: Domain, measured: Sequence[Marginal], zeros: Sequence[Box], kept: Sequence[Marginal] = ()) -> Side:
    return Side(layout_of(domain, measured), zeros_of(domain, zeros), held_of(domain, kept))


def persons_alone(domain: Domain, persons: Side, people: Population, leaf: Ints, ancestors: Ints) -> Census:
    """A census in which nobody has a household, and nobody leaves their leaf."""
    nothing, no_room = side_of(Domain((), ()), (), ()), np.zeros(len(ancestors), np.int64)
    homes = homes_of(leaf, np.full(len(leaf), -1), np.zeros((len(leaf), 0), np.int16), no_room, 0)
    membership = membership_of(domain, None, nothing.zeros)
    return Census(persons, nothing, membership, people, homes, leaf, ancestors, ancestors.shape[1] - 1)


def _within(records: Population, leaf: int | None) -> Population:
    """The same records, of which a sweep visits only this leaf's."""
    return records if leaf is None else records._replace(first=np.clip(records.first, *records.first[leaf : leaf + 2]))


class Search:
    """A batch in memory. It changes `people` in place.

    For an area that reaches beyond the batch, `local` gives the targets of the part within it, or None to leave it out.
    Until it is `grouped`, nobody has a home, and the persons are searched alone.
    """

    def __init__(self, batch: Batch, people: People, local: Mapping[Area, Floats | None], grouped: bool = True) -> None:
        self.batch, self.ancestors = batch, batch.ancestors()
        self.field = field = batch.field(self.ancestors)
        self.specification, self.grouped = batch.estimation.specification, grouped
        self._targets = {}
        for area, targets in local.items():
            self._targets[area] = np.zeros(field.widths[area[0]]) if targets is None else targets
            field.miss[self._row(area)] = -self._targets[area]
            field.weight[self._row(area)] *= targets is not None
        self.census = self._census(people)
        self._count(1)

    @property
    def people(self) -> People:
        census = self.census
        return People(census.leaf, census.people.values, census.homes.home, census.homes.values[census.homes.home])

    @property
    def broken(self) -> Ints:
        """The slots of the households that break a rule."""
        homes = self.census.homes
        return np.flatnonzero(homes.breach[: len(homes.unused)])

    @property
    def strain(self) -> float:
        """The part of the objective that lies beyond two standard deviations of each cell, and so is not mere noise."""
        return float(np.maximum(self.field.weight * self.field.miss**2 - 4, 0).sum())

    @property
    def soft_objective(self) -> float:
        """With the larger areas very soft, so that one leaf gains by no longer making up for another."""
        weighted, above = self.field.weight * self.field.miss**2, len(self._lowest_areas)
        return float(weighted[above:].sum() + (weighted[:above] / self._lowest_areas**2).sum())

    def astray(self) -> Floats:
        """For each leaf, its share of the counts that miss their targets by over a half, each at its lowest level."""
        field = self.field
        missing = np.append(0, np.cumsum((abs(field.miss) > 0.5) & (field.weight > 0)))
        counts = missing[field.rows + field.widths] - missing[field.rows + np.append(field.widths[1:], 0)]
        sharing = np.column_stack([np.bincount(areas)[areas] for areas in self.ancestors.T])
        shares: Floats = (counts / sharing).sum(axis=1)
        return shares

    def replace(self, people: People) -> None:
        """Go on with these, who have their homes."""
        self._count(-1)
        self.grouped = True
        self.census = self._census(people)
        self._count(1)

    def anneal(self, stages: Sequence[Stage], state: State, keep_rules: bool = False, leaf: int | None = None) -> None:
        """A sweep for each stage, over every leaf or within one. Those at 0 degrees end once one changes nothing."""
        field, true = self.field, self.field.weight.copy()
        raised = np.maximum(true, LIGHTEST * np.minimum(true * ALIKE * (finest_variance(self.specification) + 1), 1))
        for stage in stages:
            field.weight[:] = np.maximum(raised, (true > 0) * np.float32(LIGHTEST * stage.softness))
            field.weight[: len(self._lowest_areas)] *= self._lowest_areas**-stage.softness
            changes = self._sweep(stage, FORBIDDING if keep_rules else stage.penalty, state, leaf)
            if not stage.softness and len(self.broken) and not self.specification.earlier:
                self.replace(grouping.mended(self.specification.templates, self.people, self.broken))
            if not (stage.temperature or changes):
                break
        field.weight[:] = true

    def counts(self, area: Area) -> Floats:
        """The batch's part of an area that has local targets."""
        return (self.field.miss[self._row(area)] + self._targets[area]).round()

    def _sweep(self, stage: Stage, penalty: float, state: State, leaf: int | None) -> int:
        """Over every leaf, or within one. Returns the number of changes."""
        census, field, heat, walk = self.census, self.field, stage.temperature, start_walk(self.field)
        if not len(census.leaf):
            return 0
        people = _within(census.people, leaf)
        changes = sweep(*census.persons[:2], field, walk, people, heat, state, stage.part, stage.parts)
        if len(census.membership.own):
            slots, households = self._households()
            households = _within(households, leaf)
            changes += sweep(*census.households[:2], field, walk, households, heat, state, stage.part, stage.parts)
            census.homes.values[slots] = households.values
            settle(census.membership, *census.households[:2], census.homes, census.people.values)
        for offers in self._offers(stage, np.random.default_rng(state)) if leaf is None else [self._plain(stage)]:
            changes += offer(census._replace(people=people), field, walk, offers, heat, penalty, state)
        if self._mobile:
            order = np.argsort(census.leaf << 32 | census.homes.home + 1, kind="stable")
            for array in (census.leaf, census.people.values, census.homes.home):
                array[:] = array[order]
            census.people.first[:] = np.searchsorted(census.leaf, np.arange(len(census.people.first)))
        return changes

    def _plain(self, stage: Stage) -> Offers:
        """The moves within leaves."""
        none, spared = np.zeros(0, np.int64), held_of(self.specification.persons.domain, ())
        linked, kept = self.census.membership.linked, self.census.persons.held
        return Offers(stage.moves / stage.parts, WITHIN, linked, none, none, kept, spared)

    def _offers(self, stage: Stage, random: np.random.Generator) -> Iterator[Offers]:
        """Each is made once the one before has been carried out. Those that let persons change leaves come last."""
        census, persons, households = self.census, self.specification.persons, self.specification.households
        plain, moves = self._plain(stage), stage.moves / stage.parts
        kept = persons.kept
        if not stage.temperature and len(census.leaf) <= FEW_RECORDS:
            # Among few records, every single move that would mend a larger area's table breaks a leaf's.
            kept = kept or tuple(marginals_of(persons, max((m.depth for m in marginals_of(persons)), default=0)))
        for part, surplus in self._unsettled(persons, kept, random):
            offers = held.exchanges(census, persons.domain, kept, part, moves / ORDERS, random)
            yield offers._replace(focus=np.flatnonzero(surplus[offers.order]))
        if households and self.grouped:
            yield from self._regroupings(households, plain, stage, random)
        elif self._mobile:
            plain = plain._replace(attributes=np.zeros(1, np.int64))
        if self._mobile:
            order = np.argsort(self.ancestors[census.leaf, -2] + random.random(len(census.leaf)))
            yield plain._replace(moves=moves * BETWEEN_SHARE, odds=BETWEEN, order=order)

    def _regroupings(
        self, households: Universe, plain: Offers, stage: Stage, random: np.random.Generator
    ) -> Iterator[Offers]:
        """The moves within leaves, those for what is held of the households, and those for any that break a rule."""
        census, moves = self.census, plain.moves
        yield plain
        for part, surplus in self._unsettled(households, households.held, random):
            offers = held.regroupings(census, households, part, plain._replace(moves=moves / ORDERS), random)
            yield offers._replace(focus=np.flatnonzero(surplus[offers.order]))
        if len(broken := self.broken) and not stage.softness:
            order = np.argsort(census.leaf + random.random(len(census.leaf)))
            focus = np.flatnonzero(np.isin(census.homes.home[order], broken))
            yield plain._replace(moves=min(MENDING * len(focus) / len(order), MOST_MENDING), order=order, focus=focus)

    def _unsettled(
        self, universe: Universe, kept: Sequence[Marginal], random: np.random.Generator
    ) -> Iterator[tuple[Marginal, Bools]]:
        """Some marginals that only paired moves can mend, each with a sample of the persons that it has too many of.

        Those persons are often one in a hundred, and are found far sooner so. Marginals with more come up more often.
        """
        if parts := unsettled(self.batch.placed(universe), kept):
            chances = np.array([self._surplus(universe, part).sum() + 1 for part in parts])
            for at in random.choice(len(parts), ORDERS, p=chances / chances.sum()):
                yield parts[at], random.random(len(self.census.leaf)) < self._surplus(universe, parts[at])

    def _surplus(self, universe: Universe, marginal: Marginal) -> Floats:
        """For each person: the share of those in their cell, or in their household's, that lie beyond its target."""
        census, homes = self.census, self.census.homes
        values = homes.values[homes.home] if universe.kind.made_of_persons else census.people.values
        cell = self.field.rows[census.leaf, marginal.depth] + marginal.start + marginal.cell_of(universe.domain, values)
        share = (
            (homes.home >= 0) / np.maximum(homes.tally[homes.home, -1], 1) if universe.kind.made_of_persons else None
        )
        surplus: Floats = np.maximum(self.field.miss[cell], 0) / np.maximum(np.bincount(cell, share)[cell], 1)
        return surplus

    def _census(self, people: People) -> Census:
        batch, persons, limits = self.batch, self.specification.persons, self.batch.limits()
        kinds = people.leaf * persons.types + (people.values[:, 0] if persons.types > 1 else 0)
        by_type = np.bincount(kinds, minlength=limits.low.size).reshape(limits.low.shape)
        first, classes = np.searchsorted(people.leaf, np.arange(len(by_type) + 1)), held.classes_of(persons)
        spare, room, donors = by_type - limits.low, limits.high - by_type, start.donors(persons.cells)
        if (occupied := batch.earlier_occupied()) is not None:
            kind, units, most = occupied
            spare[:, kind] = np.clip(by_type[:, kind] - units, 0, spare[:, kind])
            room[:, kind] = np.clip(units * most - by_type[:, kind], 0, room[:, kind])
        population = Population(people.values, first, classes, spare, room, donors)
        side = side_of(persons.domain, batch.placed(persons), persons.cells.zeros, persons.kept)
        census = persons_alone(persons.domain, side, population, people.leaf, self.ancestors)
        census = census._replace(fixed=batch.depth if persons.held else persons.invariant_depth or 0)
        if not (self.grouped and (households := self.specification.households)):
            return census
        side = side_of(households.domain, batch.placed(households), households.cells.zeros, households.held)
        membership = membership_of(persons.domain, self.specification.linkage, side.zeros)
        homes = homes_of(people.leaf, people.home, people.of_home, batch.room(), len(side.layout.starts))
        settle(membership, side.layout, side.zeros, homes, people.values)
        classes[:] = held.classes_of(persons, seen_by_households(membership))
        return census._replace(households=side, membership=membership, homes=homes)

    def _households(self) -> tuple[Ints, Population]:
        """The households in order of leaf, and their slots. Only their own attributes can change."""
        homes, households, leaves = self.census.homes, self.specification.households, len(self.ancestors)
        assert households
        slots = np.flatnonzero(homes.tally[: len(homes.unused), -1])
        slots = slots[np.argsort(homes.leaf[slots], kind="stable")]
        first, untyped = np.searchsorted(homes.leaf[slots], np.arange(leaves + 1)), np.zeros((leaves, 1), np.int64)
        classes = held.classes_of(households, held.only(households.domain, self.census.membership.own)[:, None])
        return slots, Population(homes.values[slots], first, classes, untyped, untyped, homes.values[slots])

    def _count(self, sign: int) -> None:
        """Add everyone to the field, or take them out."""
        census = self.census
        count_into(census.persons.layout, self.field, census.people.values, census.people.first, sign)
        if self.grouped and self.specification.households:
            households = self._households()[1]
            count_into(census.households.layout, self.field, households.values, households.first, sign)

    @property
    def _mobile(self) -> bool:
        """Whether persons may change leaves. A leaf's size could otherwise force its households or residence types."""
        specification = self.specification
        return bool(self.grouped if specification.households else specification.persons.types > 1)

    @cached_property
    def _lowest_areas(self) -> Floats:
        """For each cell of an area above the lowest that are measured, how many of those the area has."""
        lowest, counts = int(np.count_nonzero(self.field.widths)) - 1, [np.zeros(0)]
        for depth, areas in enumerate(self.ancestors.T[: max(lowest, 0)]):
            starts = self.batch.estimation.tree.descendants(depth, range(areas[0], areas[-1] + 1), lowest)
            counts.append(np.repeat(np.diff(starts), self.field.widths[depth]))
        return np.concatenate(counts)

    def _row(self, area: Area) -> slice:
        depth, number = area
        first = self.field.rows[np.searchsorted(self.ancestors[:, depth], number), depth]
        return slice(first, first + self.field.widths[depth])
