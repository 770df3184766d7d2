"""A question's missing rate, mean and sum, with confidence intervals, from the count of each report."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from tallyveil.runtime.arrays import Floats
from tallyveil.survey.scores import scores
from tallyveil.survey.spec import Question

STATISTICS = ("mean", "missing_rate", "sum")
CANNOT = "cannot be estimated"
MISFIT = "the reports do not fit the mechanism"
MISFIT_CHANCE = 1e-9  # the most that honest reports risk being called a misfit
STAKES = 0.99 / 2.0 ** np.arange(16)  # the best is about 7 / sqrt(reports) or more, so these serve up to 10^10
# Imaginary reports, added for the variance alone, as Agresti and Coull do. Without them a report that has not
# occurred yet would look impossible, and the interval would have no width.
STEADYING_REPORTS = 4


@dataclass(frozen=True)
class Interval:
    """A point and its confidence interval, which may be unbounded."""

    point: float
    low: float
    high: float

    def clipped(self, least: float, most: float) -> "Interval":
        return Interval(*(min(max(value, least), most) for value in (self.point, self.low, self.high)))


@dataclass(frozen=True)
class Estimate:
    """One statistic in the answer's own units. `published` is None when `note` says "cannot be estimated"."""

    statistic: str
    published: Interval | None
    unclipped: Interval | None
    note: str = ""


def possible(question: Question, statistic: str, respondents: int) -> tuple[float, float]:
    """The least and the most that the statistic can truly be."""
    if statistic == "mean":
        return question.low, question.high
    if statistic == "missing_rate":
        return 0.0, 0.0 if question.compulsory else 1.0
    if question.compulsory:
        return respondents * question.low, respondents * question.high
    return respondents * min(question.low, 0.0), respondents * max(question.high, 0.0)


def estimate(
    question: Question,
    counts: ArrayLike,
    *,
    respondents: int | None = None,
    confidence: float = 0.95,
    min_reports: int = 30,
) -> dict[str, Estimate]:
    """Estimate each statistic, by name. `counts` follows `question.table.reports`.

    The sum is over `respondents`, who outnumber the reports when each was asked only one question.
    """
    tally = np.asarray(counts, dtype=np.float64)
    scored = scores(question.mechanism, question.epsilon, question.compulsory)
    reports = int(tally.sum())
    if reports < min_reports:
        return unestimated(f"fewer than {min_reports} reports")
    if not all(tally[direction].any() for direction in scored.directions):
        return unestimated("all reports have the same direction s")
    if _misfit(scored.values, tally):
        return unestimated(MISFIT)
    people = reports if respondents is None else respondents
    average = scored.average(tally)
    covariance = scored.covariance(tally + STEADYING_REPORTS / len(tally))
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    half, middle = (question.high - question.low) / 2, (question.high + question.low) / 2

    def linear(offset: float, *weights: float) -> Interval:
        point = offset + float(weights @ average)
        margin = z * math.sqrt(max(float(weights @ covariance @ weights), 0))
        return Interval(point, point - margin, point + margin)

    ratio = _fieller(average, covariance, z)
    unclipped = {
        "mean": Interval(*(middle + half * value for value in (ratio.point, ratio.low, ratio.high))),
        "missing_rate": Interval(0.0, 0.0, 0.0) if question.compulsory else linear(1, 0, -1),
        "sum": linear(0, people * half, people * middle),
    }
    estimates = {
        name: Estimate(name, interval.clipped(*possible(question, name, people)), interval)
        for name, interval in unclipped.items()
    }
    mean = unclipped["mean"]
    if mean.low <= question.low and question.high <= mean.high:
        reason = (
            "the missing rate cannot be told from 1" if math.isinf(mean.low) else "too few reports for this epsilon"
        )
        estimates["mean"] = Estimate("mean", None, mean, f"{CANNOT}: {reason}")
    return estimates


def unestimated(reason: str) -> dict[str, Estimate]:
    """Each statistic by name, with the reason in place of a figure."""
    return {name: Estimate(name, None, None, f"{CANNOT}: {reason}") for name in STATISTICS}


def _fieller(average: Floats, covariance: Floats, z: float) -> Interval:
    """Fieller's interval for value / answered: each m with value - m * answered within z errors of zero."""
    value, answered = average.tolist()
    (a, b), (_, c) = (np.outer(average, average) - z * z * covariance).tolist()
    if answered <= 0 or c <= 0:
        return Interval(value / answered if answered else math.nan, -math.inf, math.inf)
    root = math.sqrt(max(b * b - a * c, 0))
    point = value / answered
    return Interval(point, min((b - root) / c, point), max((b + root) / c, point))


def _misfit(values: Floats, counts: Floats) -> bool:
    """Whether the reports' scores rule out what holds in any population: |value| <= answered <= 1.

    Let x be a report's excess over one of those three bounds. If it is honest, E[x] <= 0. So for a stake t that keeps
    every 1 + t x positive, the product of 1 + t x over the reports has an expectation of at most 1, and by Markov's
    inequality exceeds K with a chance of at most 1 / K. Unlike a normal approximation, that holds in a small group.
    """
    excess = values @ np.array([[1.0, -1.0], [-1.0, -1.0], [0.0, 1.0]]).T - (0, 0, 1)
    greatest_loss = np.maximum(-excess.min(axis=0), 1)
    log_products = counts @ np.log1p(STAKES[:, None, None] * excess / greatest_loss)
    return bool(log_products.max() > math.log(log_products.size / MISFIT_CHANCE))
