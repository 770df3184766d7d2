"""Simulated annealing of one batch's persons and households, on the sum of both objectives.

Each stage of `annealing.py` sets the weights, and then makes one sweep. That is a Gibbs sweep over the persons, as far
as no household and no held count can tell the difference, and one over the households' own attributes (`gibbs.py`). All
other changes are Metropolis moves (`proposals.py`). With relaxation s, a cell of weight w in an area of n leaves weighs

    max(w, LIGHTEST x min(1, ALIKE x w x (v + 1)), LIGHTEST x s) / n^s

where v is the variance of the finest query.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tallyveil.estimate.records import held, start, tuning
from tallyveil.estimate.records.annealing import CoolingStage, Rng
from tallyveil.estimate.records.batch import LeafBatch, People, marginals_of
from tallyveil.estimate.records.gibbs import RecordArrays, sweep
from tallyveil.estimate.records.homes import homes_of, membership_of, mended, seen_by_households, settle
from tallyveil.estimate.records.index import index_of, zeros_of
from tallyveil.estimate.records.objective import count_into, start_walk
from tallyveil.estimate.records.proposals import Proposals, propose
from tallyveil.estimate.records.signatures import held_of
from tallyveil.estimate.records.trial import SearchState, UniverseArrays
from tallyveil.estimate.targets import finest_variance
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Box, Domain
from tallyveil.spec.holding import unsettled
from tallyveil.spec.universe import Universe

# A depth, and an area's number there.
Area = tuple[int, int]


def arrays_of(
    domain: Domain, measured: Sequence[Marginal], zeros: Sequence[Box], kept: Sequence[Marginal] = ()
) -> UniverseArrays:
    return UniverseArrays(index_of(domain, measured), zeros_of(domain, zeros), held_of(domain, kept))


def persons_alone(
    domain: Domain, persons: UniverseArrays, people: RecordArrays, leaf: Ints, ancestors: Ints
) -> SearchState:
    """A state in which nobody has a household, and nobody leaves their leaf."""
    nothing, no_room = arrays_of(Domain((), ()), (), ()), np.zeros(len(ancestors), np.int64)
    homes = homes_of(leaf, np.full(len(leaf), -1), np.zeros((len(leaf), 0), np.int16), no_room, 0)
    membership = membership_of(domain, None, nothing.zeros)
    return SearchState(persons, nothing, membership, people, homes, leaf, ancestors, ancestors.shape[1] - 1)


def _within(records: RecordArrays, leaf: int | None) -> RecordArrays:
    """The same records, of which a sweep visits only this leaf's."""
    return records if leaf is None else records._replace(first=np.clip(records.first, *records.first[leaf : leaf + 2]))


class RecordSearch:
    """One batch in memory, with its objective. It changes `people` in place.

    For an area that extends beyond the batch, `local` gives the targets of the part within it, or None to leave it out.
    Until it is `grouped`, nobody has a home, and the persons are searched alone.
    """

    most_sweeps = tuning.MOST_SWEEPS

    def __init__(
        self, batch: LeafBatch, people: People, local: Mapping[Area, Floats | None], grouped: bool = True
    ) -> None:
        self.batch, self.ancestors = batch, batch.ancestors()
        self.objective = objective = batch.objective(self.ancestors)
        self.specification, self.grouped = batch.estimation.specification, grouped
        self._targets = {}
        for area, targets in local.items():
            self._targets[area] = np.zeros(objective.widths[area[0]]) if targets is None else targets
            objective.residual[self._row(area)] = -self._targets[area]
            objective.weight[self._row(area)] *= targets is not None
        self.state = self._state_of(people)
        self._count(1)

    @staticmethod
    def visited(batch: LeafBatch) -> int:
        """How many records a sweep visits."""
        return int(batch.sizes().sum())

    @staticmethod
    def first_people(batch: LeafBatch, random: np.random.Generator) -> People:
        return start.first_people(batch, random)

    @property
    def people(self) -> People:
        state = self.state
        return People(state.leaf, state.people.values, state.homes.home, state.homes.values[state.homes.home])

    @property
    def broken(self) -> Ints:
        """The rows of the households that break a rule."""
        homes = self.state.homes
        return np.flatnonzero(homes.violation[: len(homes.unused)])

    @property
    def misfit(self) -> float:
        """The part of the objective that lies beyond two standard deviations of each cell, and so is not mere noise."""
        return float(np.maximum(self.objective.weight * self.objective.residual**2 - 4, 0).sum())

    @property
    def relaxed_objective(self) -> float:
        """The objective with a relaxation of 2, under which a leaf gains by no longer making up for another's error."""
        weighted, above = self.objective.weight * self.objective.residual**2, len(self._lowest_areas)
        return float(weighted[above:].sum() + (weighted[:above] / self._lowest_areas**2).sum())

    def off_target(self) -> Floats:
        """For each leaf, how many counts miss their targets by over a half. An ancestor's are shared among its leaves.

        A cell is looked at only in the lowest level that measures it.

        The row of leaf i's ancestor at depth d starts at `rows[i, d]`. Its first `widths[d + 1]` cells are measured
        lower down too, so only the rest, up to `widths[d]`, are counted.
        """
        residual, weight, widths, rows = self.objective
        missing = np.append(0, np.cumsum((abs(residual) > 0.5) & (weight > 0)))
        counts = missing[rows + widths] - missing[rows + np.append(widths[1:], 0)]
        sharing = np.column_stack([np.bincount(areas)[areas] for areas in self.ancestors.T])
        shares: Floats = (counts / sharing).sum(axis=1)
        return shares

    def replace(self, people: People) -> None:
        """Search on from other people, who are in their households."""
        self._count(-1)
        self.grouped = True
        self.state = self._state_of(people)
        self._count(1)

    def anneal(
        self, stages: Sequence[CoolingStage], rng: Rng, keep_rules: bool = False, leaf: int | None = None
    ) -> None:
        """Make a sweep for each stage, over every leaf or within one. Stop once a greedy sweep changes nothing.

        With `keep_rules`, no stage lets a household break a rule. Except in an extension, households that still break
        one after a stage with no relaxation are mended by force.
        """
        objective, true = self.objective, self.objective.weight.copy()
        likeness = np.minimum(true * tuning.ALIKE * (finest_variance(self.specification) + 1), 1)
        raised = np.maximum(true, tuning.LIGHTEST * likeness)
        for stage in stages:
            objective.weight[:] = np.maximum(raised, (true > 0) * np.float32(tuning.LIGHTEST * stage.relaxation))
            objective.weight[: len(self._lowest_areas)] *= self._lowest_areas**-stage.relaxation
            changes = self._sweep(stage, tuning.FORBIDDING if keep_rules else stage.penalty, rng, leaf)
            if not stage.relaxation and len(self.broken) and not self.specification.earlier:
                self.replace(mended(self.specification.templates, self.people, self.broken))
            if not (stage.temperature or changes):
                break
        objective.weight[:] = true

    def counts(self, area: Area) -> Floats:
        """The batch's counts in an area that extends beyond it."""
        return (self.objective.residual[self._row(area)] + self._targets[area]).round()

    def _sweep(self, stage: CoolingStage, penalty: float, rng: Rng, leaf: int | None) -> int:
        """Make one sweep, over every leaf or within one. Returns the number of changes.

        It draws the persons' attributes, then the households' own, and then makes the proposals. Persons who may have
        changed leaves are then sorted again, by leaf and household.
        """
        state, objective, heat, walk = self.state, self.objective, stage.temperature, start_walk(self.objective)
        if not len(state.leaf):
            return 0
        people = _within(state.people, leaf)
        changes = sweep(*state.persons[:2], objective, walk, people, heat, rng, stage.part, stage.parts)
        if len(state.membership.own):
            rows, households = self._households()
            households = _within(households, leaf)
            changes += sweep(*state.households[:2], objective, walk, households, heat, rng, stage.part, stage.parts)
            state.homes.values[rows] = households.values
            settle(state.membership, *state.households[:2], state.homes, state.people.values)
        for proposals in self._proposals(stage, np.random.default_rng(rng)) if leaf is None else [self._plain(stage)]:
            heated = proposals._replace(temperature=heat, penalty=penalty)
            changes += propose(state._replace(people=people), objective, walk, heated, rng)
        if self._mobile:
            order = np.argsort(state.leaf << 32 | state.homes.home + 1, kind="stable")
            for array in (state.leaf, state.people.values, state.homes.home):
                array[:] = array[order]
            state.people.first[:] = np.searchsorted(state.leaf, np.arange(len(state.people.first)))
        return changes

    def _plain(self, stage: CoolingStage) -> Proposals:
        """The proposals that pair persons at random within each leaf."""
        none, spared = np.zeros(0, np.int64), held_of(self.specification.persons.domain, ())
        linked, kept = self.state.membership.linked, self.state.persons.held
        return Proposals(stage.moves / stage.parts, tuning.MOVES_WITHIN, linked, none, none, kept, spared)

    def _proposals(self, stage: CoolingStage, random: np.random.Generator) -> Iterator[Proposals]:
        """A sweep's runs of proposals, each drawn up once the last is done. Those between leaves come last.

        First come exchanges that keep the `kept` marginals, then the households' moves. Persons who are `_mobile` are
        then paired in a random order that keeps each parent's leaves together.
        """
        state, persons, households = self.state, self.specification.persons, self.specification.households
        plain, moves = self._plain(stage), stage.moves / stage.parts
        kept = persons.kept
        if not stage.temperature and len(state.leaf) <= tuning.FEW_RECORDS:
            # Among few records, every single move that would mend a larger area's table breaks a leaf's.
            kept = kept or tuple(marginals_of(persons, max((m.depth for m in marginals_of(persons)), default=0)))
        for part, surplus in self._unsettled(persons, kept, random):
            proposals = held.exchanges(state, persons.domain, kept, part, moves / tuning.ORDERS, random)
            yield proposals._replace(focus=np.flatnonzero(surplus[proposals.order]))
        if households and self.grouped:
            yield from self._regroupings(households, plain, stage, random)
        elif self._mobile:
            plain = plain._replace(attributes=np.zeros(1, np.int64))
        if self._mobile:
            order = np.argsort(self.ancestors[state.leaf, -2] + random.random(len(state.leaf)))
            between = plain._replace(moves=moves * tuning.BETWEEN_SHARE, odds=tuning.MOVES_BETWEEN, order=order)
            yield between if self.specification.earlier else between._replace(window=tuning.WINDOW)

    def _regroupings(
        self, households: Universe, plain: Proposals, stage: CoolingStage, random: np.random.Generator
    ) -> Iterator[Proposals]:
        """The proposals within leaves, those for unsettled marginals of households, and those for broken rules."""
        state, moves = self.state, plain.moves
        yield plain
        for part, surplus in self._unsettled(households, households.held, random):
            proposals = held.regroupings(state, households, part, plain._replace(moves=moves / tuning.ORDERS), random)
            yield proposals._replace(focus=np.flatnonzero(surplus[proposals.order]))
        if len(broken := self.broken) and not stage.relaxation:
            order = np.argsort(state.leaf + random.random(len(state.leaf)))
            focus = np.flatnonzero(np.isin(state.homes.home[order], broken))
            moves = min(tuning.MENDING * len(focus) / len(order), tuning.MOST_MENDING)
            yield plain._replace(moves=moves, order=order, focus=focus)

    def _unsettled(
        self, universe: Universe, kept: Sequence[Marginal], random: np.random.Generator
    ) -> Iterator[tuple[Marginal, Bools]]:
        """Some marginals that only paired moves can mend, each with a sample of the persons in its overfull cells.

        Those persons are often one in a hundred, so it pays to start from them. Marginals with more come up more often.
        """
        if parts := unsettled(self.batch.placed(universe), kept):
            chances = np.array([self._surplus(universe, part).sum() + 1 for part in parts])
            for at in random.choice(len(parts), tuning.ORDERS, p=chances / chances.sum()):
                yield parts[at], random.random(len(self.state.leaf)) < self._surplus(universe, parts[at])

    def _surplus(self, universe: Universe, marginal: Marginal) -> Floats:
        """For each person: the share by which their cell of the marginal, or their household's, is over its target."""
        state, homes, of_homes = self.state, self.state.homes, universe.kind.made_of_persons
        own = marginal.cell_of(universe.domain, homes.values[homes.home] if of_homes else state.people.values)
        cell = self.objective.rows[state.leaf, marginal.depth] + marginal.start + own
        share = (homes.home >= 0) / np.maximum(homes.tally[homes.home, -1], 1) if of_homes else None
        surplus: Floats = np.maximum(self.objective.residual[cell], 0) / np.maximum(np.bincount(cell, share)[cell], 1)
        return surplus

    def _state_of(self, people: People) -> SearchState:
        """The people as the kernels' arrays, with each leaf's slack in its bounds.

        `spare` and `room`, as leaves by residence types, are how many persons may leave and enter. Where an earlier
        release has the occupied units, each of those keeps from one person to the `most`.

        `kind` is the residence type that can be vacant, and `units` each leaf's occupied ones. Persons stay within
        their area at the depth `fixed`, which is the batch's if counts are held, and else the invariant totals'.
        Once `grouped`, the households are added, and `classes` is narrowed in place to the changes that no household
        can see.
        """
        batch, persons, limits = self.batch, self.specification.persons, self.batch.limits()
        kinds = people.leaf * persons.types + (people.values[:, 0] if persons.types > 1 else 0)
        by_type = np.bincount(kinds, minlength=limits.low.size).reshape(limits.low.shape)
        first, classes = np.searchsorted(people.leaf, np.arange(len(by_type) + 1)), held.classes_of(persons)
        spare, room, donors = by_type - limits.low, limits.high - by_type, start.donors(persons.cells)
        if (occupied := batch.earlier_occupied()) is not None:
            kind, units, most = occupied
            spare[:, kind] = np.clip(by_type[:, kind] - units, 0, spare[:, kind])
            room[:, kind] = np.clip(units * most - by_type[:, kind], 0, room[:, kind])
        population = RecordArrays(people.values, first, classes, spare, room, donors)
        side = arrays_of(persons.domain, batch.placed(persons), persons.cells.zeros, persons.kept)
        state = persons_alone(persons.domain, side, population, people.leaf, self.ancestors)
        state = state._replace(fixed=batch.depth if persons.held else persons.invariant_depth or 0)
        if not (self.grouped and (households := self.specification.households)):
            return state
        side = arrays_of(households.domain, batch.placed(households), households.cells.zeros, households.held)
        membership = membership_of(persons.domain, self.specification.linkage, side.zeros)
        homes = homes_of(people.leaf, people.home, people.of_home, batch.room(), len(side.layout.starts))
        settle(membership, side.layout, side.zeros, homes, people.values)
        classes[:] = held.classes_of(persons, seen_by_households(membership))
        return state._replace(households=side, membership=membership, homes=homes)

    def _households(self) -> tuple[Ints, RecordArrays]:
        """The households' rows in order of leaf, and their records, in which only own attributes may change."""
        homes, households, leaves = self.state.homes, self.specification.households, len(self.ancestors)
        assert households
        rows = np.flatnonzero(homes.tally[: len(homes.unused), -1])
        rows = rows[np.argsort(homes.leaf[rows], kind="stable")]
        first, untyped = np.searchsorted(homes.leaf[rows], np.arange(leaves + 1)), np.zeros((leaves, 1), np.int64)
        classes = held.classes_of(households, held.only(households.domain, self.state.membership.own)[:, None])
        return rows, RecordArrays(homes.values[rows], first, classes, untyped, untyped, homes.values[rows])

    def _count(self, sign: int) -> None:
        """Add everyone to the residuals, or with a sign of -1 take them out."""
        sides = [(self.state.persons, self.state.people)]
        if self.grouped and self.specification.households:
            sides.append((self.state.households, self._households()[1]))
        for side, records in sides:
            count_into(side.layout, self.objective, records.values, records.first, np.full(len(records.values), sign))

    @property
    def _mobile(self) -> bool:
        """Whether persons may change leaves. A leaf's size could otherwise force its households or residence types."""
        specification = self.specification
        return bool(self.grouped if specification.households else specification.persons.types > 1)

    @cached_property
    def _lowest_areas(self) -> Floats:
        """For each cell of the areas above the lowest measured level: how many areas of that level its area holds."""
        lowest, counts = int(np.count_nonzero(self.objective.widths)) - 1, [np.zeros(0)]
        for depth, areas in enumerate(self.ancestors.T[: max(lowest, 0)]):
            starts = self.batch.estimation.tree.descendants(depth, range(areas[0], areas[-1] + 1), lowest)
            counts.append(np.repeat(np.diff(starts), self.objective.widths[depth]))
        return np.concatenate(counts)

    def _row(self, area: Area) -> slice:
        """Where an area's cells lie in the objective."""
        depth, number = area
        first = self.objective.rows[np.searchsorted(self.ancestors[:, depth], number), depth]
        return slice(first, first + self.objective.widths[depth])
