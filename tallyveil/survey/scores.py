"""Unbiased scores for each report, and the variance of the mean that is estimated from them.

A report has two scores. For an answer v scaled to [-1, 1] their expectations are (v, 1), and for "no answer"
they are (0, 0). The scores are solved from the mechanism's own table, so its rounding causes no bias. For
BiSample their averages are (P - N) / z and (P + N + 2p - 2) / z.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from tallyveil.runtime.arrays import Bools, Floats
from tallyveil.survey.respondent import MECHANISMS, TOTAL, table


@dataclass(frozen=True, eq=False)
class Scores:
    """Each report's scores: a row a report, with columns for the scaled answer and whether there was one."""

    values: Floats
    # BiSample's direction is a fair coin. Averaging within each direction removes the coin's own noise.
    directions: tuple[Bools, ...]

    def average(self, counts: Floats) -> Floats:
        total = np.zeros(2)
        for part in self.directions:
            total += counts[part] @ self.values[part] / counts[part].sum()
        return total / len(self.directions)

    def covariance(self, counts: Floats) -> Floats:
        """The covariance of `average`, for respondents drawn independently from a population."""
        total = np.zeros((2, 2))
        for part in self.directions:
            reports = counts[part].sum()
            centred = self.values[part] - counts[part] @ self.values[part] / reports
            total += centred.T * counts[part] @ centred / reports**2
        return total / len(self.directions) ** 2


@dataclass(frozen=True)
class Outlook:
    """What is expected of a question before it is asked."""

    yes_no: bool
    compulsory: bool
    missing_rate: float
    mean: float | None  # as a share of the way up the range; None plans for the hardest case


@lru_cache(maxsize=256)
def scores(mechanism: str, epsilon: Fraction, compulsory: bool) -> Scores:
    chances = table(mechanism, epsilon)
    rows = np.array(chances.rows) / TOTAL
    s, b = np.array(chances.reports).T
    values = np.ones((len(s), 2))
    if chances.no_answer is not None:
        values[:] = np.linalg.lstsq(rows, np.array([[-1.0, 1.0], [1.0, 1.0], [0.0, 0.0]]))[0]
    else:
        for part in (s == branch for branch in np.unique(s)):
            bottom, top = (np.average(b[part], weights=row[part]) for row in (rows[0], rows[-1]))
            values[part, 0] = (2 * b[part] - bottom - top) / (top - bottom)
    if compulsory:
        values[:, 1] = 1
    return Scores(values, (s == 0, s == 1) if mechanism == "bisample" else (s >= 0,))


def predicted_variance(mechanism: str, epsilon: Fraction, outlook: Outlook) -> float:
    """The variance of the estimated mean times the number of reports, with the range's width as the unit."""
    chances, scored = table(mechanism, epsilon), scores(mechanism, epsilon, outlook.compulsory)
    variances = []
    for mean in np.linspace(0.05, 0.95, 19).tolist() if outlook.mean is None else [outlook.mean]:
        shares = _spread(mean, len(chances.answers), outlook.yes_no) @ np.array(chances.answers)
        if chances.no_answer is not None:
            shares = (1 - outlook.missing_rate) * shares + outlook.missing_rate * np.array(chances.no_answer)
        slope = np.array([1, 1 - 2 * mean]) / (1 - outlook.missing_rate) / 2  # the delta method for a ratio
        variances.append(float(slope @ scored.covariance(shares / TOTAL) @ slope))
    return max(variances)


def best_mechanism(epsilon: Fraction, outlook: Outlook) -> str:
    """Of the mechanisms that can serve the question, the one whose mean has the least predicted error."""
    able = [name for name in MECHANISMS if outlook.compulsory or table(name, epsilon).no_answer is not None]
    # Rounding lets the order of MECHANISMS settle ties, the same way on every machine.
    return min(able, key=lambda name: round(np.log(predicted_variance(name, epsilon, outlook)), 5))


def _spread(mean: float, rows: int, yes_no: bool) -> Floats:
    """The share of answers at each row: evenly spread if the mean is central, and skewed as it moves out."""
    shares = np.zeros(rows)
    if yes_no or rows == 2 or mean in (0, 1):
        shares[[0, -1]] = 1 - mean, mean
        return shares
    near = min(mean, 1 - mean)
    positions = ((np.arange(1000) + 0.5) / 1000) ** (1 / near - 1) * (rows - 1)
    below = positions.astype(np.intp)
    np.add.at(shares, below, (1 - positions % 1) / 1000)
    np.add.at(shares, below + 1, positions % 1 / 1000)
    return shares if mean <= 0.5 else shares[::-1]
