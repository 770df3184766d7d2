"""A cube's empirical Bayes model of the leaves: learnt once from a sample of families, and applied to each.

`regression.py` gives each cell a prior, `posterior.py` its posterior, and `empties.py` the zeros to keep. In the fit,
each cell's measurement is then replaced by

    target = the posterior's centre, pushed by `spread.py`,    weight = 1 / (posterior variance + ADDED_VARIANCE).

Source: parametric empirical Bayes, as in Morris (1983).
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.evidence import Evidence
from tallyveil.estimate.past.cubes import evidence_of
from tallyveil.estimate.prior import empties, posterior, regression, spread
from tallyveil.estimate.prior.posterior import CountPrior, Observed, Posterior
from tallyveil.estimate.prior.regression import Coefficients, Siblings, learn
from tallyveil.estimate.solve.solver import Problem
from tallyveil.estimate.splits import FamilySplit, splits
from tallyveil.privacy.accounting import Mechanism
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Each, Workers, threads
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# The spread is calibrated on about this many counts, from this many partitions, and the prior learnt on fewer. More
# would make both steadier, and take longer.
SAMPLED_COUNTS, SAMPLED_PARTITIONS, LEARNING_COUNTS = 600_000, 24, 120_000
# Noise of less variance is nearly always zero, and a prior would add only time.
LEAST_VARIANCE = 0.05
# Added to a posterior variance. Less trusts the posterior more, and leaves some counts too firm for the fit to move.
ADDED_VARIANCE = 0.02
# Added to a leaf's estimated size. Less keeps empty leaves emptier, and shuts people out of those wrongly thought so.
LEAST_SIZE = 0.05
# Homes are held empty above this probability of having nobody. Less empties more that are lived in, and more fills
# more that are not. On invented towns and Rhode Island, 0.5 emptied a few more of each, and 0.7 far fewer vacant ones.
VACANT = 0.6


@dataclass(frozen=True, eq=False)
class Prior:
    """A learnt regression: both stages, and the penalty on filling zeros, which `solving.json` calls `caution`."""

    first: Coefficients
    second: Coefficients
    fill_penalty: float = 0.0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Prior":
        first, second = (
            Coefficients(np.array(s["score"]), np.array(s["shape"]), np.array(s["empty"]), s["tail"])
            for s in stored["stages"]
        )
        return cls(first, second, stored["caution"])

    def as_json(self) -> dict[str, Any]:
        stages = [{key: np.array(x).tolist() for key, x in s._asdict().items()} for s in (self.first, self.second)]
        return {"stages": stages, "caution": self.fill_penalty}

    def count_prior(self, siblings: Siblings) -> CountPrior:
        return regression.count_prior(siblings, regression.second_features(siblings, self.first), self.second)

    def summary(self, siblings: Siblings) -> Posterior:
        return posterior.summarise(siblings.observed, siblings.parent, self.count_prior(siblings), self.fill_penalty)

    def draw(self, siblings: Siblings, random: np.random.Generator) -> tuple[Floats, Floats]:
        """A draw of the leaves' counts from the posterior, and their variances."""
        return posterior.draw(siblings.observed, siblings.parent, self.count_prior(siblings), random)

    def penalised(self, families: list[Siblings], tolerance: empties.FillTolerance) -> "Prior":
        """The same prior, with its penalty calibrated on these families."""
        priors = [(siblings, self.count_prior(siblings)) for siblings in families]
        return replace(self, fill_penalty=empties.calibrate(priors, tolerance))


class LeafBelief(NamedTuple):
    """A family's posterior means and variances, as leaves by cells. `total` has those of the totals, or NaN."""

    mean: Floats
    variance: Floats
    total: Floats


@dataclass(frozen=True, eq=False)
class LeafModel:
    """The priors of the leaves' cells and totals, and the strength of the push that keeps their spread.

    `totals` is for leaves whose sizes nothing public gives, and if `sized` they take them from it. `homes` is for the
    residents of units that can be vacant.
    """

    cells: Prior
    totals: Prior | None = None
    sized: bool = False
    strength: float = 0.0
    homes: Prior | None = None

    @classmethod
    def read(cls, path: Path) -> "LeafModel | None":
        if (stored := json.loads(path.read_bytes())) is None:
            return None
        totals, homes = (stored.get(key) and Prior.from_json(stored[key]) for key in ("totals", "homes"))
        return cls(Prior.from_json(stored), totals, stored["sized"], stored["strength"], homes)

    def as_json(self) -> dict[str, Any]:
        totals, homes = (prior and prior.as_json() for prior in (self.totals, self.homes))
        return self.cells.as_json() | {"totals": totals, "homes": homes, "sized": self.sized, "strength": self.strength}

    def summary(self, siblings: Siblings) -> Posterior:
        return self._posteriors(siblings)[0]

    def with_posterior(self, problem: Problem, siblings: Siblings) -> tuple[Problem, LeafBelief]:
        """The problem with the posterior in place of the cells' measurements. Measured sums stay as they are."""
        summary, belief = self._posteriors(siblings)
        target = spread.push(summary, siblings.parent, siblings.kinds, self.strength)
        return _retargeted(problem, target, summary.variance), belief

    def _posteriors(self, siblings: Siblings) -> tuple[Posterior, LeafBelief]:
        """The posterior for the fit, which holds probable zeros firmly, and the one that lets them be wrong."""
        inhabited, homes = _inhabited(siblings, self.homes)
        sized, totals = _sized(inhabited, self.totals, self.sized)
        summary = self.cells.summary(sized)
        mean, variance = summary.mean, summary.variance
        if homes and siblings.homes:
            kinds = siblings.homes.cells
            vacated = (siblings.observed.variance > 0) & (inhabited.observed.variance == 0)
            shares = kinds * siblings.parent / (kinds @ siblings.parent)[:, None]
            mean, variance = mean + vacated * (homes.mean @ shares), variance + vacated * (homes.variance @ shares)
        if totals is None:
            return summary, LeafBelief(mean, variance, np.full((2, len(mean)), np.nan))
        held = empties.emptied(summary, totals.median == 0)
        held = empties.refilled(held, summary, siblings.parent) if self.sized else held
        return held, LeafBelief(mean, variance, np.hstack([totals.mean, totals.variance]).T)

    def drawn(self, problem: Problem, siblings: Siblings, random: np.random.Generator) -> Problem:
        """The problem whose answer is a draw from the posterior, mended to keep every rule."""
        if self.homes and siblings.homes:
            siblings = empties.vacated(siblings, self.homes.draw(siblings.homes.residents, random)[0] == 0)
        return _retargeted(problem, *self.cells.draw(_sized(siblings, self.totals, self.sized)[0], random))


def siblings_of(specification: Specification, split: FamilySplit, evidence: Evidence) -> Siblings | None:
    """A family of leaves as the prior sees it, or None where its cells are unmeasured or all but exact."""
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
    laplace, kinds = specification.mechanism is Mechanism.LAPLACE, _kinds(universe)[split.cells]
    siblings = Siblings(
        Observed(np.where(is_open, family.target, 0.0).copy(), variance, laplace),
        split.parent.astype(float),
        sizes,
        (residence.least[types] > 0).astype(float) if residence else np.zeros(len(types)),
        regression.groupings(universe).take(split.cells, axis=1),
        (np.bincount(kinds) > 0).cumsum()[kinds] - 1,
        empty_odds=regression.NEVER_EMPTY if residence else regression.OFTEN_EMPTY,
    )
    if family.limits.total is not None:
        return siblings
    measured = evidence, split.children, evidence.marginals.answer[:, split.cells]
    if residence:
        return replace(siblings, homes=empties.homes_of(siblings, types, *measured))
    return replace(siblings, totals=empties.measured_totals(siblings, np.ones(len(types), bool), *measured))


def learn_model(estimation: Estimation, workers: Workers) -> LeafModel | None:
    """The model, kept at `estimation.prior`, or None where none applies. The leaves' parents must be solved."""
    if not estimation.prior.exists():
        partitions = estimation.tree.partitions(estimation.specification.hierarchy.leaf_depth)
        chosen = partitions[:: math.ceil(len(partitions) / SAMPLED_PARTITIONS)]
        jobs = [(PartitionJob(estimation, "persons", part), SAMPLED_COUNTS // len(chosen)) for part in chosen]
        samples = dict(workers.each("learn the prior", _sample, jobs))
        families = [siblings for number in sorted(samples) for siblings in samples[number]]
        with threads(workers.count) as each:
            write_json(estimation.prior, model_of(families, each).as_json() if families else None)
    return LeafModel.read(estimation.prior)


def model_of(families: list[Siblings], each: Each = map) -> LeafModel:
    """Learn the priors of the homes or totals, then that of the cells given those, and then the push's strength."""
    totals, sized = None, False
    residents = [siblings.homes.residents for siblings in families if siblings.homes]
    homes = Prior(*learn(_some(residents), each)) if residents else None
    families = [_inhabited(siblings, homes)[0] for siblings in families]
    if families[0].totals is not None:
        whole = _some([empties.totals_of(siblings) for siblings in families])
        totals = Prior(*learn(whole, each)).penalised(whole, empties.FOR_TOTALS)
        sized = empties.totals_give_sizes(families)
    resized = [_sized(siblings, totals, sized)[0] for siblings in families]
    cells = Prior(*learn(_some(resized), each))
    model = LeafModel(cells.penalised(_some(resized), empties.FOR_CELLS) if totals else cells, totals, sized)
    expected = (regression.count_prior(s, regression.first_features(s), cells.first).mean for s in resized)
    posteriors = zip(resized, expected, each(model.summary, families), strict=True)
    return replace(model, strength=spread.calibrate(posteriors), homes=homes)


def _some(families: list[Siblings]) -> list[Siblings]:
    """An even sample of the families, with about LEARNING_COUNTS counts between them."""
    return families[:: math.ceil(sum(siblings.units.size for siblings in families) / LEARNING_COUNTS)]


def _inhabited(siblings: Siblings, homes: Prior | None) -> tuple[Siblings, Posterior | None]:
    """The leaves with each type of home closed where it is probably vacant, and its residents' posterior."""
    if not (homes and siblings.homes):
        return siblings, None
    summary = homes.summary(siblings.homes.residents)
    return empties.vacated(siblings, summary.zero > VACANT), summary


def _sized(siblings: Siblings, totals: Prior | None, sized: bool) -> tuple[Siblings, Posterior | None]:
    """The leaves with sizes from the posterior of their totals, and that posterior.

    `totals` is the totals' prior. Without it nothing changes. Unless they are `sized` by their totals, a leaf's size is
    only its chance of being inhabited.
    """
    if totals is None:
        return siblings, None
    summary = totals.summary(empties.totals_of(siblings))
    units = np.repeat((summary.mean if sized else 1 - summary.zero) + LEAST_SIZE, len(siblings.parent), 1)
    return replace(siblings, units=units, totals=siblings.totals if sized else None), summary


def _sample(job: tuple[PartitionJob, int]) -> tuple[int, list[Siblings]]:
    """A partition's number, and an even sample of its families with about the job's quota of counts."""
    partition, quota = job
    specification, evidence = partition.estimation.specification, evidence_of(partition, partition.measured())
    found = [s for split in splits(partition, evidence) if (s := siblings_of(specification, split, evidence))]
    found = [_thinned(siblings, math.ceil(siblings.units.size / LEARNING_COUNTS)) for siblings in found]
    return partition.partition.number, found[:: max(math.ceil(sum(s.units.size for s in found) / quota), 1)]


def _thinned(siblings: Siblings, step: int) -> Siblings:
    """Every `step`-th child of a huge family, with 1 / `step` of the parent. A smaller family is left as it is."""
    if step == 1 or len(siblings.units) < 50 * step:
        return siblings
    homes = siblings.homes and siblings.homes._replace(residents=_thinned(siblings.homes.residents, step))

    def some(observed: Observed) -> Observed:
        return Observed(observed.value[::step].copy(), observed.variance[::step].copy(), observed.laplace)

    parent, units = np.ceil(siblings.parent / step), siblings.units[::step].copy()
    observed, totals = some(siblings.observed), siblings.totals and some(siblings.totals)
    return replace(siblings, observed=observed, parent=parent, units=units, totals=totals, homes=homes)


def _retargeted(problem: Problem, target: Floats, variance: Floats) -> Problem:
    return replace(problem, family=replace(problem.family, target=target, weight=1 / (variance + ADDED_VARIANCE)))


@cache
def _measures_cells(universe: Universe) -> bool:
    return universe.budget is not None and any(
        query.name == "detailed" for query, _ in universe.budget.query_shares[-1]
    )


@cache
def _kinds(universe: Universe) -> Ints:
    """Each cell's kind of person: its residence type and its values of the attributes in `keep_spread`."""
    keys = [universe.type_of_cell, *(universe.domain.codes(name) for name in universe.keep_spread)]
    kinds: Ints = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    return kinds
