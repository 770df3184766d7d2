"""A batch's first search, and the one rule by which a search goes on after its schedule has ended.

Annealing ends in a local minimum, and more work often finds a better one. With the distance d_k after attempt k,
`while_gaining` allows another for as long as enough < d_k < gain x d_(k-1). What an attempt is depends on the obstacle:

    too few sweeps     the whole search again, with more (`rounds.py`)    d is the excess that the gate would see
    held counts        a run of cold sweeps                               d is the misfit
    a few households   one leaf annealed again, with next to no noise     d counts the cells that are off target
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from tallyveil.estimate.records import start, tuning
from tallyveil.estimate.records.annealing import CoolingStage, Rng
from tallyveil.estimate.records.batch import LeafBatch
from tallyveil.estimate.records.crowds import search_for
from tallyveil.estimate.records.feasible import keeping_rules, settle_rules
from tallyveil.estimate.records.search import Area, RecordSearch
from tallyveil.estimate.targets import finest_variance
from tallyveil.runtime.arrays import Floats

Attempt = TypeVar("Attempt")


def while_gaining(
    attempts: Iterable[Attempt], distance: Callable[[], float], gain: float, enough: float = 0
) -> Iterator[Attempt]:
    """Yield each attempt, while the `distance` is above `enough` and below `gain` times what it was before the last."""
    before = math.inf
    for attempt in attempts:
        if not enough < (now := distance()) < gain * before:
            return
        before = now
        yield attempt


def first_search(
    batch: LeafBatch, stages: Sequence[CoolingStage], local: Mapping[Area, Floats | None], rng: Rng
) -> RecordSearch:
    """Start a batch and anneal it. The first sweeps have the persons alone, to find who is in each leaf.

    An extension may not change persons to mend a household. So once it keeps every rule, it lets none be broken. If it
    never gets there, it starts again from the records that were found to keep them before its charge. A replicate has
    other earlier counts, which may allow no such records, so it is left as it ends.
    """
    specification, random = batch.estimation.specification, np.random.default_rng(rng)
    ungrouped = specification.households and not (specification.earlier and specification.earlier.households)
    alone = max(len(stages) // 10, tuning.ALONE) if ungrouped else 0
    kind = search_for(batch)
    search = kind(batch, kind.first_people(batch, random), local, grouped=not alone)
    if alone:
        search.anneal(stages[:alone], rng)
        search.replace(start.grouped(batch, search.people, random))
    search.anneal(stages[alone:], rng, keep_rules=bool(specification.earlier) and not len(search.broken))
    if specification.earlier and not settle_rules(search, rng) and batch.estimation.original is None:
        search.replace(keeping_rules(batch.estimation))
        search.anneal(stages, rng, keep_rules=True)
    if specification.earlier and not stages[-1].temperature:
        _cross_plateaus(search, stages[-1], rng)
    if specification.households and not stages[-1].temperature and finest_variance(specification) < tuning.NO_NOISE:
        _reanneal_leaves(search, stages, rng)
    return search


def _cross_plateaus(search: RecordSearch, greedy: CoolingStage, rng: Rng) -> None:
    """Add runs of cold sweeps. An extension's held counts leave wide plateaus, which take time to cross."""
    cold = replace(greedy, temperature=tuning.COLDEST, moves=max(greedy.moves, tuning.COLD_MOVES))
    affordable = tuning.COLD_PROPOSALS // (tuning.COLD_SWEEPS * tuning.COLD_MOVES * len(search.people.leaf) + 1)
    runs = range(np.clip(affordable, tuning.FEWEST_RUNS, tuning.MOST_RUNS))
    for _ in while_gaining(runs, lambda: search.misfit, tuning.RUN_GAIN, tuning.SLIGHT_MISFIT):
        search.anneal([cold] * tuning.COLD_SWEEPS + [greedy], rng)


def _reanneal_leaves(search: RecordSearch, stages: Sequence[CoolingStage], rng: Rng) -> None:
    """Anneal again the few leaves that miss a target, and keep any gain. With next to no noise, all can be met.

    One household in the wrong cell is as many errors as it has members in a table of persons by their household. A leaf
    is drawn in proportion to its counts that are off target.
    """

    def distance() -> float:
        return total if (total := float(search.off_target().sum())) <= tuning.MOST_OFF_TARGET else math.inf

    random = np.random.default_rng(rng)
    for _ in while_gaining(range(tuning.LEAVES_AGAIN), distance, math.inf):
        before, people, off = search.relaxed_objective, deepcopy(search.people), search.off_target()
        search.anneal(stages, rng, leaf=int(random.choice(len(off), p=off / off.sum())))
        if search.relaxed_objective > before or len(search.broken):
            search.replace(people)
