"""The regression that gives each cell of each leaf its prior, and how its coefficients are learnt (empirical Bayes).

    mean[i, c] = parent[c] exp(f[i, c] . score) / (the sum of that exponential over the siblings i)

The log shape and the log odds of being empty are linear in `shape_features`. There are two stages. The first's features
f are only the leaf's size: its invariant units, or else its estimated total (see `empties.py`). The second's add how
far the first's posterior moved the leaf's other cells and its neighbours, so that a leaf can be larger than its units
suggest, or unlike its parent. Only an estimated total uses the cell's own measurement, which counts it twice. The
coefficients maximise the marginal likelihood of the measurements, less a ridge penalty.

Features are arrays (children, cells, features), and a cell's share is of the parent's total. A child is *open* to a
cell if its measurement has a variance over 0. `crowded` is 1 for the cells of types whose units are never empty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.prior import posterior
from tallyveil.estimate.prior.posterior import CountPrior, Observed
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled
from tallyveil.runtime.workers import Each
from tallyveil.spec.universe import Universe

UNIT_FEATURES, SHAPE_FEATURES = 3, 6
# Only so many attributes, the last ones, get features of their own. More would fit more patterns, and take longer.
MOST_ATTRIBUTES = 4
# Bounds on the shape and on the mean. Wider ones would allow a more extreme prior, and lose digits.
SHAPES, LEAST_MEAN = (1e-4, 150.0), 1e-6
# Bounds on the odds that a count is simply zero. Where there are units, allowing it left more leaves of children alone.
NEVER_EMPTY, OFTEN_EMPTY = (0.0, 0.0), (1e-9, 100.0)
# Where sizes are measured, a cell with more of the parent ignores the leaf's other cells. More counts its noise twice.
LARGE_SHARE = 0.15
# The precision of a normal prior on each coefficient, around its start. More is steadier on few leaves, and fits less.
RIDGE = 4.0
# Learning stops once a step promises less than half ENOUGH_GAIN of log likelihood. Less would take more steps.
MOST_STEPS, ENOUGH_GAIN = 25, 2.0


@dataclass(frozen=True, eq=False)
class Siblings:
    """A family of leaves. Arrays are children by cells; `groups` is `groupings` at those cells.

    `kinds` numbers the cells from 0 by the kinds of people whose spread over the leaves is kept.
    """

    observed: Observed
    parent: Floats
    units: Floats
    crowded: Floats  # by cell: 1 where the residence type's units are never empty, as facilities are
    groups: Ints
    kinds: Ints
    totals: Observed | None = None  # the leaves' totals as measured, where nothing public gives their sizes
    empty_odds: tuple[float, float] = NEVER_EMPTY  # the bounds on the odds that a count is simply zero
    homes: "Residents | None" = None  # with a unit file, where some residence type's units can be vacant


class Residents(NamedTuple):
    """The leaves' residents in the types that can be vacant, with each type as one cell, and the cells of each type."""

    residents: Siblings
    cells: Bools


class Coefficients(NamedTuple):
    """One stage's coefficients of the scores, of the log shape and of the log odds of being empty, and its tail."""

    score: Floats
    shape: Floats
    empty: Floats
    tail: float


@cache
def groupings(universe: Universe) -> Ints:
    """Ways to group the cells within a residence type: all together; by an attribute; by all attributes but one.

    The result is ways by cells, and holds the number of each cell's group.
    """
    domain, types = universe.domain, universe.type_of_cell
    codes = [domain.codes(axis.name) for axis in domain.attributes[universe.types > 1 :] if len(axis.values) > 1]
    keys = [[types]]
    for a in range(len(codes))[-MOST_ATTRIBUTES:] if len(codes) > 1 else ():
        keys.append([types, codes[a]])
        if len(codes) > 2:
            keys.append([types, *codes[:a], *codes[a + 1 :]])
    return np.array([np.unique(key, axis=1, return_inverse=True)[1].ravel() for key in keys])


def first_features(siblings: Siblings, more: int = 0) -> Floats:
    """The first stage's features, as children by cells by features, with room for some `more`."""
    return _unit_features(siblings.units, siblings.crowded, siblings.parent, more)


def second_features(siblings: Siblings, first: Coefficients) -> Floats:
    """The second stage's features: the first's, and the log ratios of the first's posterior to its prior."""
    features = first_features(siblings, 2 * len(siblings.groups) + 3)
    prior = count_prior(siblings, features, first)
    found = posterior.means(siblings.observed, siblings.parent, prior)
    _add_log_ratios(features, found, prior.mean, siblings.groups, siblings.parent)
    if siblings.totals is not None:
        # A measured size less the other cells would give a large cell's own measurement away.
        features[:, siblings.parent > LARGE_SHARE * siblings.parent.sum(), UNIT_FEATURES:-1] = 0
    return features


def count_prior(siblings: Siblings, features: Floats, stage: Coefficients) -> CountPrior:
    """The prior of every count of a family, under one stage's coefficients."""
    mean = expected(features, stage.score, siblings.parent, siblings.observed.variance)
    of_shape = shape_features(mean, siblings.parent, siblings.crowded)
    odds = log_linear(of_shape, stage.empty, siblings.empty_odds)
    return CountPrior(mean, log_linear(of_shape, stage.shape, SHAPES), stage.tail, odds / (1 + odds))


@compiled
def log_linear(features: Floats, coefficients: Floats, bounds: tuple[float, float]) -> Floats:
    """exp(features . coefficients) for each child and cell, within the bounds."""
    n, m, _ = features.shape
    values = np.zeros((n, m))
    for i in range(n if bounds[1] > 0 else 0):
        for c in range(m):
            log = 0.0
            for f in range(SHAPE_FEATURES):
                log += features[i, c, f] * coefficients[f]
            values[i, c] = min(max(math.exp(log), bounds[0]), bounds[1])
    return values


@compiled
def expected(features: Floats, coefficients: Floats, parent: Floats, variance: Floats) -> Floats:
    """The parent's cells, shared among the children that are open to them by a softmax of the scores."""
    (n, m), count = variance.shape, len(coefficients)
    mean, sums = np.zeros((n, m)), np.zeros(m)
    for i in range(n):
        for c in range(m):
            if variance[i, c] > 0:
                score = 0.0
                for f in range(count):
                    score += features[i, c, f] * coefficients[f]
                mean[i, c] = math.exp(min(max(score, -200.0), 200.0))
                sums[c] += mean[i, c]
    for i in range(n):
        for c in range(m):
            mean[i, c] = max(mean[i, c] * parent[c] / sums[c], LEAST_MEAN) if variance[i, c] > 0 else LEAST_MEAN
    return mean


@compiled
def shape_features(mean: Floats, parent: Floats, crowded: Floats) -> Floats:
    """For each count: 1, log mean, its positive part, the parent cell's log size and its share, and `crowded`."""
    features = np.empty((*mean.shape, SHAPE_FEATURES))
    size, share = np.log(parent), parent / parent.sum()
    for i in range(len(mean)):
        for c in range(len(parent)):
            row, log = features[i, c], math.log(mean[i, c])
            row[0], row[1], row[2], row[3], row[4], row[5] = 1.0, log, max(log, 0.0), size[c], share[c], crowded[c]
    return features


@compiled
def _unit_features(units: Floats, crowded: Floats, parent: Floats, more: int) -> Floats:
    """For each count: log units, that times the cell's root share, and 1 / root units if units can be vacant."""
    features, share = np.zeros((*units.shape, UNIT_FEATURES + more)), np.sqrt(parent / parent.sum())
    for i in range(len(units)):
        last, log = 1.0, 0.0
        for c in range(len(parent)):
            if units[i, c] > 0:
                if units[i, c] != last:
                    last, log = units[i, c], math.log(units[i, c])
                features[i, c, 0], features[i, c, 1] = log, log * share[c]
                features[i, c, 2] = (1 - crowded[c]) / math.sqrt(last)
    return features


@compiled
def _add_log_ratios(features: Floats, found: Floats, prior: Floats, groups: Ints, parent: Floats) -> None:
    """Fill in the second stage's `features`: log((1 + sum of `found`) / (1 + sum of `prior`)) over some counts.

    Those are the first stage's posterior and prior means. The sums are over the other cells of the cell's group,
    `groups[way, cell]`; over its type's other cells, weighted toward the rare ones; and over the same cell in the
    leaves just before and after. All but the last also enter times the cell's root share of the parent.
    """
    (n, m), ways = found.shape, len(groups)
    share, sums = np.sqrt(parent / parent.sum()), np.zeros((groups.max() + 1, 2))
    weights = np.ones((ways + 1, m))
    weights[ways] = (1 - share) ** 4
    for i in range(n):
        for g in range(ways + 1):
            group, weight = groups[g % ways], weights[g]
            for c in range(m):
                sums[group[c], 0], sums[group[c], 1] = 1.0, 1.0
            for c in range(m):
                sums[group[c], 0] += weight[c] * found[i, c]
                sums[group[c], 1] += weight[c] * prior[i, c]
            for c in range(m):
                others = sums[group[c], 0] - weight[c] * found[i, c], sums[group[c], 1] - weight[c] * prior[i, c]
                ratio, f = math.log(others[0] / others[1]), UNIT_FEATURES + 2 * g
                features[i, c, f], features[i, c, f + 1] = ratio, ratio * share[c]
        for c in range(m):
            near_found, near_prior = 1.0, 1.0
            for j in (i - 1, i + 1):
                if 0 <= j < n:
                    near_found, near_prior = near_found + found[j, c], near_prior + prior[j, c]
            features[i, c, -1] = math.log(near_found / near_prior)


def learn(families: Sequence[Siblings], each: Each = map) -> tuple[Coefficients, Coefficients]:
    """Learn both stages, starting from geometric counts in proportion to the units, with few simply zero."""
    start = Coefficients(np.array([1.0, 0, 0]), np.zeros(SHAPE_FEATURES), -3 * np.eye(SHAPE_FEATURES)[0], 3.0)
    first = _maximise(families, [first_features(siblings) for siblings in families], start, start, each)
    features = list(each(lambda siblings: second_features(siblings, first), families))
    more = (0, features[0].shape[2] - len(start.score))
    begin, centre = (stage._replace(score=np.pad(stage.score, more)) for stage in (first, start))
    return first, _maximise(families, features, begin, centre, each)


def _maximise(
    families: Sequence[Siblings], features: list[Floats], start: Coefficients, centre: Coefficients, each: Each
) -> Coefficients:
    """The coefficients that maximise the log marginal likelihood less RIDGE |coefficients - centre|^2 / 2.

    It is Newton's method from `start`, with the scores' outer product as curvature (Berndt, Hall, Hall and Hausman
    1974). `each` is a `map`, which may use threads.
    """

    def evaluate(point: Floats) -> tuple[float, Floats, Floats]:
        stage, offset = _stage(point), point - _point(centre)
        value, slope, curvature = -RIDGE * offset @ offset / 2, -RIDGE * offset, RIDGE * np.eye(len(point))
        for likelihood, slopes, outer in each(partial(_sums, stage), families, features):
            value, slope, curvature = value + likelihood, slope + slopes, curvature + outer
        return float(value), slope, curvature

    point, length = _point(start), 1.0
    value, slope, curvature = evaluate(point)
    for _ in range(MOST_STEPS):
        step = np.linalg.solve(curvature, slope)
        if step @ slope < ENOUGH_GAIN:
            break
        tried = point + step * length / max(1, np.abs(step).max())
        if (found := evaluate(tried))[0] > value:
            point, (value, slope, curvature), length = tried, found, min(1.5 * length, 1)
        else:
            length /= 3
    return _stage(point.round(4))  # so that the order of a sum cannot change a release


def _sums(stage: Coefficients, siblings: Siblings, features: Floats) -> tuple[float, Floats, Floats]:
    """A family's log likelihood, its gradient, and the sum of the outer products of its measurements' gradients."""
    family = siblings.observed, siblings.parent, siblings.crowded, siblings.empty_odds
    likelihood, rows = _slopes(*family, features, stage)
    return likelihood, rows.sum(axis=0), rows.T @ rows


def _point(stage: Coefficients) -> Floats:
    return np.concatenate([stage.score, stage.shape, stage.empty, [np.log(stage.tail - 1)]])


def _stage(point: Floats) -> Coefficients:
    shape, empty = point[-2 * SHAPE_FEATURES - 1 : -1].reshape(2, -1)
    return Coefficients(point[: -2 * SHAPE_FEATURES - 1], shape, empty, 1 + float(np.exp(point[-1])))


@compiled
def _slopes(
    observed: Observed,
    parent: Floats,
    crowded: Floats,
    empty_odds: tuple[float, float],
    features: Floats,
    stage: Coefficients,
) -> tuple[float, Floats]:
    """A family's log likelihood, and its gradient as measurements by coefficients: score, shape, empty, log(tail - 1).

    Only open cells with an open sibling count. By the softmax, a log mean's slope in the score's coefficients is its
    features less `typical`, their mean over the siblings weighted by the prior means.

    `scores` has the log likelihood, then its slopes in the logs of the mean, the shape and tail - 1, and in the log
    odds of `empty`. A shape or odds at its limit has no slope. Both depend on log mean and its positive part
    (features 1 and 2), so `by_mean` adds those paths by the chain rule.
    """
    n, m, count = features.shape
    score, shape, empty, tail = stage
    mean = expected(features, score, parent, observed.variance)
    of_shape = shape_features(mean, parent, crowded)
    at = np.flatnonzero((observed.variance > 0) & ((observed.variance > 0).sum(axis=0) > 1))
    rows, typical = np.zeros((len(at), count + 2 * len(shape) + 1)), np.zeros((m, count))
    if not len(at):
        return 0.0, rows
    shapes = log_linear(of_shape, shape, SHAPES).ravel()[at]
    odds = log_linear(of_shape, empty, empty_odds).ravel()[at]
    chosen = Observed(observed.value.ravel()[at], observed.variance.ravel()[at], observed.laplace)
    scores = posterior.scores(chosen, CountPrior(mean.ravel()[at], shapes, tail, odds / (1 + odds)))
    for i in range(n):
        for c in range(m):
            for f in range(count):
                typical[c, f] += features[i, c, f] * mean[i, c] / parent[c]
    for e in range(len(at)):
        i, c = divmod(at[e], m)
        by_shape = scores[e, 2] if SHAPES[0] < shapes[e] < SHAPES[1] else 0.0
        by_odds = scores[e, 4] if empty_odds[0] < odds[e] < empty_odds[1] else 0.0
        large = mean[i, c] > 1
        by_mean = scores[e, 1] + by_shape * (shape[1] + shape[2] * large) + by_odds * (empty[1] + empty[2] * large)
        for f in range(count):
            rows[e, f] = by_mean * (features[i, c, f] - typical[c, f])
        for f in range(len(shape)):
            rows[e, count + f] = by_shape * of_shape[i, c, f]
            rows[e, count + len(shape) + f] = by_odds * of_shape[i, c, f]
        rows[e, -1] = scores[e, 3]
    return scores[:, 0].sum(), rows
