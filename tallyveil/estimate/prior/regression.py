"""A prior for the leaves' cells, from public values alone, and the posterior that it gives a family.

A leaf's expected share of its parent's cell is a softmax, over its siblings, of linear scores. Two stages apply
it. The first knows only the leaf's size: its invariant units, or else its estimated total (see `empties`). The second
also knows how far the first stage's posterior moved the leaf's other cells and its neighbours, so that a leaf can be
larger than its units suggest, or unlike its parent. Only the estimated total uses a cell's own measurement, as that
counts it twice.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.prior import posterior
from tallyveil.estimate.prior.posterior import Belief, Observed
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.universe import Universe

# Only so many attributes, the last ones, get features of their own.
MOST_ATTRIBUTES = 4
UNIT_FEATURES, SHAPE_FEATURES = 3, 6
SHAPES = (1e-4, 150.0)
# Units already say where people are. Letting their cells be simply zero too left more leaves with children alone.
NEVER_EMPTY, OFTEN_EMPTY = (0.0, 0.0), (1e-9, 100.0)
LEAST_MEAN, LARGE_SHARE = 1e-6, 0.15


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
    homes: "Homes | None" = None  # with a unit file, where some residence type's units can be vacant


class Homes(NamedTuple):
    """The leaves' residents in the types that can be vacant, with each type as one cell, and the cells of each type."""

    residents: Siblings
    cells: Bools


class Stage(NamedTuple):
    """The coefficients of the scores, of the log shape and of the log odds of being empty, and the tail."""

    score: Floats
    shape: Floats
    empty: Floats
    tail: float


@cache
def groupings(universe: Universe) -> Ints:
    """Ways to group the cells within a residence type: all together; by an attribute; by all attributes but one."""
    domain, types = universe.domain, universe.type_of_cell
    codes = [domain.codes(axis.name) for axis in domain.attributes[universe.types > 1 :] if len(axis.values) > 1]
    keys = [[types]]
    for a in range(len(codes))[-MOST_ATTRIBUTES:] if len(codes) > 1 else ():
        keys.append([types, codes[a]])
        if len(codes) > 2:
            keys.append([types, *codes[:a], *codes[a + 1 :]])
    return np.array([np.unique(key, axis=1, return_inverse=True)[1].ravel() for key in keys])


def first_features(siblings: Siblings, more: int = 0) -> Floats:
    """Children by cells by features, with room for some more."""
    return _unit_features(siblings.units, siblings.crowded, siblings.parent, more)


def second_features(siblings: Siblings, first: Stage) -> Floats:
    features = first_features(siblings, 2 * len(siblings.groups) + 3)
    prior = belief(siblings, features, first)
    found = posterior.means(siblings.observed, siblings.parent, prior)
    _add_surprises(features, found, prior.mean, siblings.groups, siblings.parent)
    if siblings.totals is not None:
        # A measured size less the other cells would give a large cell's own measurement away.
        features[:, siblings.parent > LARGE_SHARE * siblings.parent.sum(), UNIT_FEATURES:-1] = 0
    return features


def belief(siblings: Siblings, features: Floats, stage: Stage) -> Belief:
    mean = expected(features, stage.score, siblings.parent, siblings.observed.variance)
    of_shape = shape_features(mean, siblings.parent, siblings.crowded)
    odds = log_linear(of_shape, stage.empty, siblings.empty_odds)
    return Belief(mean, log_linear(of_shape, stage.shape, SHAPES), stage.tail, odds / (1 + odds))


@compiled
def log_linear(features: Floats, coefficients: Floats, bounds: tuple[float, float]) -> Floats:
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
    features = np.empty((*mean.shape, SHAPE_FEATURES))
    size, share = np.log(parent), parent / parent.sum()
    for i in range(len(mean)):
        for c in range(len(parent)):
            row, log = features[i, c], math.log(mean[i, c])
            row[0], row[1], row[2], row[3], row[4], row[5] = 1.0, log, max(log, 0.0), size[c], share[c], crowded[c]
    return features


@compiled
def _unit_features(units: Floats, crowded: Floats, parent: Floats, more: int) -> Floats:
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
def _add_surprises(features: Floats, found: Floats, prior: Floats, groups: Ints, parent: Floats) -> None:
    """Log ratios of posterior to prior, with one person added to both.

    They are taken over the other cells of each group, over the leaf's other rare cells, and over the same cell in
    the leaves just before and after. All but the last also enter times the cell's root share of the parent.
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
