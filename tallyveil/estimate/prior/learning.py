"""Learn the prior's coefficients from the leaves' measurements, by maximum marginal likelihood."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tallyveil.estimate.prior import posterior, regression
from tallyveil.estimate.prior.posterior import Belief, Observed
from tallyveil.estimate.prior.regression import SHAPE_FEATURES, SHAPES, Siblings, Stage
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.compiled import compiled
from tallyveil.runtime.workers import Each

# Each coefficient has a normal prior of this precision around its start, which decides where the data cannot.
RIDGE = 4.0
MOST_STEPS, ENOUGH_GAIN = 25, 2.0


def learn(families: Sequence[Siblings], each: Each = map) -> tuple[Stage, Stage]:
    """The search starts from people in proportion to units, with the spread of a geometric count, and few empty."""
    start = Stage(np.array([1.0, 0, 0]), np.zeros(SHAPE_FEATURES), -3 * np.eye(SHAPE_FEATURES)[0], 3.0)
    first = _maximise(families, [regression.first_features(siblings) for siblings in families], start, start, each)
    features = list(each(lambda siblings: regression.second_features(siblings, first), families))
    more = (0, features[0].shape[2] - len(start.score))
    begin, centre = (stage._replace(score=np.pad(stage.score, more)) for stage in (first, start))
    return first, _maximise(families, features, begin, centre, each)


def _maximise(families: Sequence[Siblings], features: list[Floats], start: Stage, centre: Stage, each: Each) -> Stage:
    """Newton's method with the scores' outer product as curvature (Berndt, Hall, Hall and Hausman 1974)."""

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


def _sums(stage: Stage, siblings: Siblings, features: Floats) -> tuple[float, Floats, Floats]:
    family = siblings.observed, siblings.parent, siblings.crowded, siblings.empty_odds
    likelihood, rows = _slopes(*family, features, stage)
    return likelihood, rows.sum(axis=0), rows.T @ rows


def _point(stage: Stage) -> Floats:
    return np.concatenate([stage.score, stage.shape, stage.empty, [np.log(stage.tail - 1)]])


def _stage(point: Floats) -> Stage:
    shape, empty = point[-2 * SHAPE_FEATURES - 1 : -1].reshape(2, -1)
    return Stage(point[: -2 * SHAPE_FEATURES - 1], shape, empty, 1 + float(np.exp(point[-1])))


@compiled
def _slopes(
    observed: Observed, parent: Floats, crowded: Floats, empty_odds: tuple[float, float], features: Floats, stage: Stage
) -> tuple[float, Floats]:
    """A family's log likelihood, and each measurement's slope in every coefficient."""
    n, m, count = features.shape
    score, shape, empty, tail = stage
    mean = regression.expected(features, score, parent, observed.variance)
    of_shape = regression.shape_features(mean, parent, crowded)
    at = np.flatnonzero((observed.variance > 0) & ((observed.variance > 0).sum(axis=0) > 1))
    rows, typical = np.zeros((len(at), count + 2 * len(shape) + 1)), np.zeros((m, count))
    if not len(at):
        return 0.0, rows
    shapes = regression.log_linear(of_shape, shape, SHAPES).ravel()[at]
    odds = regression.log_linear(of_shape, empty, empty_odds).ravel()[at]
    chosen = Observed(observed.value.ravel()[at], observed.variance.ravel()[at], observed.laplace)
    scores = posterior.scores(chosen, Belief(mean.ravel()[at], shapes, tail, odds / (1 + odds)))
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
