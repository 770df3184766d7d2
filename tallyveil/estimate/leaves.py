"""Put the prior to work: learn it once from a sample of families, and then aim each family's fit by it."""

import json
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.arrays import Floats, Ints
from tallyveil.atomic import write_json
from tallyveil.estimate import posterior, prior, spread
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.learning import learn
from tallyveil.estimate.posterior import Belief, Observed
from tallyveil.estimate.prior import Siblings, Stage
from tallyveil.estimate.solver import Problem
from tallyveil.estimate.splits import Split, splits
from tallyveil.privacy.accounting import Mechanism
from tallyveil.spec.specification import Specification, Universe
from tallyveil.workers import Workers

# The spread is calibrated on about this many counts, from this many partitions, and the prior learnt on fewer.
SAMPLED_COUNTS, SAMPLED_PARTITIONS, LEARNING_COUNTS = 600_000, 24, 120_000
# Noise of less variance is nearly always zero, and a prior has nothing to add.
LEAST_VARIANCE = 0.05
# Added to a posterior variance, so that no count is too firm for the fit to move.
SLACK = 0.02


@dataclass(frozen=True, eq=False)
class LeafModel:
    first: Stage
    second: Stage
    strength: float

    @classmethod
    def read(cls, path: Path) -> "LeafModel | None":
        if (stored := json.loads(path.read_bytes())) is None:
            return None
        first, second = (Stage(np.array(s["score"]), np.array(s["shape"]), s["tail"]) for s in stored["stages"])
        return cls(first, second, stored["strength"])

    def as_json(self) -> dict[str, Any]:
        stages = [
            {"score": s.score.tolist(), "shape": s.shape.tolist(), "tail": s.tail} for s in (self.first, self.second)
        ]
        return {"stages": stages, "strength": self.strength}

    def belief(self, siblings: Siblings) -> Belief:
        return prior.belief(siblings, prior.second_features(siblings, self.first), self.second)

    def aimed(self, problem: Problem, siblings: Siblings) -> Problem:
        """The problem with the posterior in place of the cells' measurements. Measured sums stay as they are."""
        summary = posterior.summarise(siblings.observed, siblings.parent, self.belief(siblings))
        return _retargeted(
            problem, spread.push(summary, siblings.parent, siblings.kinds, self.strength), summary.variance
        )

    def drawn(self, problem: Problem, siblings: Siblings, random: np.random.Generator) -> Problem:
        """The problem whose answer is a draw from the posterior, mended to keep every rule."""
        return _retargeted(problem, *posterior.draw(siblings.observed, siblings.parent, self.belief(siblings), random))


def siblings_of(specification: Specification, split: Split) -> Siblings | None:
    """None where the family has nothing for a prior to settle."""
    universe, residence = specification.persons, specification.residence
    if split.problem is None or not _measures_cells(universe):
        return None
    family, types = split.problem.family, universe.type_of_cell[split.cells]
    is_open = family.open
    variance = np.divide(1, family.weight, out=np.zeros(is_open.shape), where=is_open)
    if variance.max() < LEAST_VARIANCE:
        return None
    sizes = split.units.take(types, axis=1).astype(float)
    if family.limits.total is not None and universe.types == 1:
        sizes[:] = family.limits.total[:, None]
    return Siblings(
        Observed(np.where(is_open, family.target, 0.0).copy(), variance, specification.mechanism is Mechanism.LAPLACE),
        split.parent.astype(float),
        sizes,
        (residence.least[types] > 0).astype(float) if residence else np.zeros(len(types)),
        prior.groupings(universe).take(split.cells, axis=1),
        np.unique(_kinds(universe)[split.cells], return_inverse=True)[1],
    )


def learn_model(estimation: Estimation, workers: Workers) -> None:
    """Write the model to `estimation.prior`, or null where none applies. The leaves' parents must be solved."""
    if estimation.prior.exists():
        return
    partitions = estimation.tree.partitions(estimation.specification.hierarchy.leaf_depth)
    chosen = partitions[:: math.ceil(len(partitions) / SAMPLED_PARTITIONS)]
    jobs = [(PartitionJob(estimation, "persons", partition), SAMPLED_COUNTS // len(chosen)) for partition in chosen]
    samples = dict(workers.each("learn the prior", _sample, jobs))
    families = [siblings for number in sorted(samples) for siblings in samples[number]]
    write_json(estimation.prior, model_of(families).as_json() if families else None)


def model_of(families: list[Siblings]) -> LeafModel:
    counts = sum(siblings.units.size for siblings in families)
    model = LeafModel(*learn(families[:: math.ceil(counts / LEARNING_COUNTS)]), 0.0)
    posteriors = [
        (
            siblings,
            prior.belief(siblings, prior.first_features(siblings), model.first).mean,
            posterior.summarise(siblings.observed, siblings.parent, model.belief(siblings)),
        )
        for siblings in families
    ]
    return replace(model, strength=spread.calibrate(posteriors))


def _sample(job: tuple[PartitionJob, int]) -> tuple[int, list[Siblings]]:
    partition, quota = job
    specification = partition.estimation.specification
    found = [s for split in splits(partition, partition.measured()) if (s := siblings_of(specification, split))]
    found = [_thinned(siblings, math.ceil(siblings.units.size / LEARNING_COUNTS)) for siblings in found]
    return partition.partition.number, found[:: max(math.ceil(sum(s.units.size for s in found) / quota), 1)]


def _thinned(siblings: Siblings, step: int) -> Siblings:
    """Every so many children of a huge family, with their likely part of the parent."""
    if step == 1 or len(siblings.units) < 50 * step:
        return siblings
    value, variance, laplace = siblings.observed
    observed = Observed(value[::step].copy(), variance[::step].copy(), laplace)
    return replace(
        siblings, observed=observed, parent=np.ceil(siblings.parent / step), units=siblings.units[::step].copy()
    )


def _retargeted(problem: Problem, target: Floats, variance: Floats) -> Problem:
    return replace(problem, family=replace(problem.family, target=target, weight=1 / (variance + SLACK)))


@cache
def _measures_cells(universe: Universe) -> bool:
    return universe.budget is not None and any(
        query.name == "detailed" for query, _ in universe.budget.query_shares[-1]
    )


@cache
def _kinds(universe: Universe) -> Ints:
    keys = [universe.type_of_cell, *(universe.domain.codes(name) for name in universe.keep_spread)]
    kinds: Ints = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    return kinds
