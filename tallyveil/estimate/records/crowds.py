"""The search where people far outnumber the cells, so that its cost follows the cells.

It starts from counts that are raked to the targets (Deming and Stephan 1940) and rounded. Equal records are
interchangeable, so a sweep visits only a few of each kind in each leaf. The others rest, and count in the objective.
"""

import math
from collections.abc import Mapping

import numpy as np

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import CoolingStage, Rng
from tallyveil.estimate.records.batch import LeafBatch, People
from tallyveil.estimate.records.objective import count_into
from tallyveil.estimate.records.search import Area, RecordSearch
from tallyveil.estimate.targets import finest_variance, read_sizes
from tallyveil.runtime.arrays import Floats, Ints, sum_rows
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.specification import Specification
from tallyveil.spec.zeros import within_any


class CrowdSearch(RecordSearch):
    """`resting` is leaves by every combination of values."""

    most_sweeps = tuning.CROWD_SWEEPS

    def __init__(
        self, batch: LeafBatch, people: People, local: Mapping[Area, Floats | None], grouped: bool = True
    ) -> None:
        self.batch, self.specification = batch, batch.estimation.specification
        self.kinds = _kinds(self.specification.persons.domain)
        super().__init__(batch, self._wake(self._tally(people)), local, grouped)
        resting = _people(self.resting, self.kinds)
        first = np.searchsorted(resting.leaf, np.arange(len(self.resting) + 1))
        count_into(self.state.persons.layout, self.objective, resting.values, first, self.resting[self.resting > 0])

    @staticmethod
    def suits(batch: LeafBatch) -> bool:
        """Whether the whole territory is crowded, with persons whom nothing ties to a household, a unit or a record."""
        specification, leaves = batch.estimation.specification, batch.estimation.tree.size(batch.depth)
        persons = specification.persons
        if specification.households or specification.earlier or persons.types > 1:
            return False
        people = read_sizes(batch.estimation, persons, 0, range(1)).sum()
        return bool(people >= max(tuning.CROWDED * leaves * persons.domain.size, tuning.LEAST_CROWD))

    @staticmethod
    def visited(batch: LeafBatch) -> int:
        specification = batch.estimation.specification
        return int(np.minimum(batch.sizes(), specification.persons.domain.size * _awake(specification)).sum())

    @staticmethod
    def first_people(batch: LeafBatch, random: np.random.Generator) -> People:
        """A systematic sample of each leaf's raked counts."""
        kinds = _kinds(batch.estimation.specification.persons.domain)
        through = _raked(batch, kinds).cumsum(axis=1)
        ends = through / through[:, -1:] * batch.sizes()[:, None] + random.uniform(0.01, 0.99, (len(through), 1))
        return _people(np.diff(ends.astype(np.int64), prepend=0), kinds)

    @property
    def people(self) -> People:
        return _people(self._counts, self.kinds)

    @property
    def _counts(self) -> Ints:
        return self.resting + self._tally(super().people)

    def _sweep(self, stage: CoolingStage, penalty: float, rng: Rng, leaf: int | None) -> int:
        self.state = self._state_of(self._wake(self._counts))
        return super()._sweep(stage, penalty, rng, leaf)

    def _wake(self, counts: Ints) -> People:
        """Choose the records of the next sweep, and let the others rest."""
        awake = np.minimum(counts, _awake(self.specification))
        self.resting = counts - awake
        leaf, kind = np.divmod(np.repeat(np.arange(awake.size), awake.ravel()), len(self.kinds))
        return People.alone(leaf, self.kinds[kind])

    def _tally(self, people: People) -> Ints:
        shape = (len(self.batch.leaves), *self.specification.persons.domain.shape)
        places = np.ravel_multi_index((people.leaf, *people.values.T), shape)
        return np.bincount(places, people.copies, math.prod(shape)).astype(np.int64).reshape(shape[0], -1)


def search_for(batch: LeafBatch) -> type[RecordSearch]:
    return CrowdSearch if CrowdSearch.suits(batch) else RecordSearch


def _awake(specification: Specification) -> int:
    """The records of one kind that a sweep visits. The noisier the counts, the further they may have to move."""
    return max(math.ceil(tuning.AWAKE * math.sqrt(finest_variance(specification))), 2)


def _kinds(domain: Domain) -> Values:
    return np.indices(domain.shape, np.int16).reshape(len(domain.shape), domain.size).T.copy()


def _people(counts: Ints, kinds: Values) -> People:
    leaf, kind = np.nonzero(counts)
    return People.alone(leaf, kinds[kind], counts[leaf, kind])


def _raked(batch: LeafBatch, kinds: Values) -> Floats:
    """Leaves by kinds, in the proportions of every marginal's targets. Later rounds take its lowest level alone."""
    persons, ancestors, sizes = batch.estimation.specification.persons, batch.ancestors(), batch.sizes()[:, None]
    shares = np.tile(1.0 - within_any(persons.domain, persons.cells.zeros, kinds), (len(sizes), 1))
    marginals = [
        (each, each.cell_of(persons.domain, kinds).astype(np.int64)) for each in batch.placed(persons) if each.axes
    ]
    levels = [
        (areas - areas[0], *batch.targets(d, range(areas[0], areas[-1] + 1))) for d, areas in enumerate(ancestors.T)
    ]
    for round in range(tuning.RAKINGS if len(marginals) > 1 else 1):
        for depth, (areas, targets, weights) in enumerate(levels):
            for marginal, cell in marginals:
                if marginal.depth == depth or (marginal.depth > depth and not round):
                    counts = sum_rows(sum_rows(shares * (sizes + 0.01), areas, len(targets)).T, cell, marginal.size).T
                    factors = np.maximum(targets[:, marginal.span], 0.01) / np.maximum(counts, 1e-9)
                    shares *= np.where(weights[:, marginal.span] > 0, factors, 1)[areas][:, cell]
                    shares /= shares.sum(axis=1, keepdims=True)
    return shares
