"""Bias and coverage of the unclipped estimates, with every respondent drawn afresh and really perturbed.

python benchmarks/survey_coverage.py [--mechanism bisample] [--trials 5000]
"""

import argparse

import numpy as np

from tallyveil.privacy.bits import RandomBits
from tallyveil.survey.estimator import STATISTICS, estimate
from tallyveil.survey.spec import parse_survey
from tallyveil.survey.vectorised import perturb_many

RESPONDENTS = 20_000
POPULATION = 100_000


def study(mechanism: str, epsilon: float, missing_rate: float, trials: int) -> str:
    keys = {"range": [20, 200], "epsilon": epsilon, "mechanism": mechanism}
    question = parse_survey({"questions": {"weight": keys}}).questions[0]
    bits = RandomBits(0, [mechanism, str(epsilon), str(missing_rate)])
    chance = np.random.default_rng(bits.integer(64))
    population = chance.lognormal(4.2, 0.25, POPULATION).clip(20, 200)
    population[: round(missing_rate * POPULATION)] = np.nan
    mean = np.nanmean(population)
    truth = np.array([mean, missing_rate, RESPONDENTS * (1 - missing_rate) * mean])
    found = np.empty((trials, 3, len(STATISTICS)))
    for trial in range(trials):
        reports = perturb_many(question, population[chance.integers(POPULATION, size=RESPONDENTS)], bits)
        estimates = estimate(question, np.bincount(reports, minlength=len(question.table.reports)))
        for column, statistic in enumerate(STATISTICS):
            interval = estimates[statistic].unclipped
            assert interval is not None
            found[trial, :, column] = interval.point, interval.low, interval.high
    point, low, high = found.transpose(1, 0, 2)
    coverage = ((low <= truth) & (truth <= high)).mean(axis=0)
    bias = (point.mean(axis=0) - truth) / (point.std(axis=0) / np.sqrt(trials))
    cells = [epsilon, missing_rate, *(f"{share:.1%}" for share in coverage), *(f"{z:+.1f}" for z in bias[1:])]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mechanism", default="bisample", choices=["bisample", "three_way", "privkv"])
    parser.add_argument("--trials", type=int, default=5000)
    arguments = parser.parse_args()
    print("Coverage of 95% intervals, then bias in standard errors of the trials' average")
    print("| epsilon | missing | mean | missing rate | sum | bias: missing rate | bias: sum |")
    for epsilon in (0.5, 1, 2, 4):
        for missing_rate in (0, 0.2, 0.5, 0.8):
            print(study(arguments.mechanism, epsilon, missing_rate, arguments.trials), flush=True)


if __name__ == "__main__":
    main()
