import math

import numpy as np
import pytest
from scipy.stats import multinomial
from survey.surveys import chances, question_of

from tallyveil.survey.estimator import CANNOT, MISFIT, STATISTICS, estimate, unestimated
from tallyveil.survey.respondent import MECHANISMS

RESPONDENTS = 20_000
ANSWERS = [45, 60, 62.5, 80, 130]


def population(question, missing_rate: float) -> np.ndarray:
    """The chance of each report from a respondent who is drawn afresh."""
    answered = np.mean([chances(question, value) for value in ANSWERS], axis=0)
    return (1 - missing_rate) * answered + missing_rate * chances(question, None) if missing_rate else answered


def trials(question, missing_rate: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Coverage, and bias in standard errors. Independent respondents make the counts exactly multinomial."""
    chance = np.random.default_rng([7, int(10 * question.epsilon), int(10 * missing_rate)])
    found = []
    for counts in chance.multinomial(RESPONDENTS, population(question, missing_rate), count):
        intervals = [each.unclipped for each in estimate(question, counts).values()]
        found.append([(each.point, each.low, each.high) for each in intervals])
    point, low, high = np.array(found).transpose(2, 0, 1)
    mean = np.mean(ANSWERS)
    truth = np.array([mean, missing_rate, RESPONDENTS * (1 - missing_rate) * mean])
    errors = np.maximum(point.std(axis=0), 1e-12) / math.sqrt(count)
    return ((low <= truth) & (truth <= high)).mean(axis=0), (point.mean(axis=0) - truth) / errors


@pytest.mark.parametrize(("epsilon", "missing_rate"), [(0.5, 0), (0.5, 0.8), (4, 0), (4, 0.8)])
def test_bisample_is_unbiased_and_its_intervals_cover(epsilon, missing_rate):
    coverage, bias = trials(question_of("bisample", epsilon), missing_rate, 3000)
    assert ((coverage >= 0.93) & (coverage <= 0.97)).all()
    assert (abs(bias[1:]) < 4).all()


@pytest.mark.parametrize("mechanism", [name for name in MECHANISMS if name != "bisample"])
def test_other_mechanisms_cover(mechanism):
    question = question_of(mechanism, 1)
    coverage, _ = trials(question, 0 if question.compulsory else 0.4, 2000)
    judged = coverage[[0, 2]] if question.compulsory else coverage
    assert ((judged >= 0.93) & (judged <= 0.97)).all()


@pytest.mark.parametrize("epsilon", [0.1, 1, 6])
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_expected_counts_give_the_truth(mechanism, epsilon):
    question = question_of(mechanism, epsilon)
    rate, mean = 0 if question.compulsory else 0.3, np.mean(ANSWERS)
    found = estimate(question, 1e9 * population(question, rate), respondents=1000)
    points = [found[name].published.point for name in STATISTICS]
    assert points == pytest.approx([mean, rate, 1000 * (1 - rate) * mean], rel=1e-6)


def test_bisample_follows_the_papers_formulas():
    counts, n, up, down = [700, 300, 880, 220], 2100, 220 / 1100, 300 / 1000
    p = 1 / (1 + math.exp(-2))
    z = 2 * p - 1
    rate = (1 - up - down) / z
    found = estimate(question_of(), counts)
    assert found["missing_rate"].published.point == pytest.approx(rate)
    assert found["mean"].published.point == pytest.approx(110 + 90 * (up - down) / (up + down + 2 * p - 2))
    assert found["sum"].published.point == pytest.approx(n * (up - down) / z * 90 + n * (1 - rate) * 110)
    compulsory = estimate(question_of(compulsory=True), counts)
    assert compulsory["mean"].published.point == pytest.approx(110 + 90 * (up - down) / z)


def test_what_is_published_is_clipped_and_what_is_unclipped_is_kept():
    rate = estimate(question_of(), [480, 520, 490, 510])["missing_rate"]
    assert rate.unclipped.low < rate.unclipped.point < 0 == rate.published.point == rate.published.low


def test_what_cannot_be_estimated_says_why():
    cases = {
        "no reports": ([0, 0, 0, 0], STATISTICS),
        "too few reports": ([7, 7, 7, 8], STATISTICS),
        "one direction": ([0, 0, 400, 300], STATISTICS),
        "misfit": ([500, 0, 500, 0], STATISTICS),
        "nobody answers": ([8800, 1200, 8790, 1210], ("mean",)),
        "too wide": ([12, 4, 11, 5], ("mean",)),
    }
    notes = {}
    for cause, (counts, statistics) in cases.items():
        found = estimate(question_of(), counts)
        assert tuple(name for name in found if found[name].published is None) == statistics
        (notes[cause],) = {found[name].note for name in statistics}
        assert notes[cause].startswith(f"{CANNOT}: ")
        assert (found["mean"].unclipped is not None and found["mean"].unclipped.high == math.inf) == (
            cause == "nobody answers"
        )
    assert notes.pop("no reports") == notes["too few reports"] and len(set(notes.values())) == len(notes)
    assert "30" in notes["too few reports"] and MISFIT in notes["misfit"]


def test_reports_from_another_epsilon_give_no_estimate():
    counts = RESPONDENTS * chances(question_of(epsilon=4), 200)
    assert estimate(question_of(epsilon=1), counts) == unestimated(MISFIT)
    assert estimate(question_of(epsilon=4), counts)["mean"].note == ""


@pytest.mark.parametrize("epsilon", [0.1, 1, 3])
def test_a_small_honest_group_is_all_but_never_a_misfit(epsilon):
    question = question_of("three_way", epsilon)
    outcomes = [(a, b, 30 - a - b) for a in range(31) for b in range(31 - a)]
    misfits = np.array([estimate(question, counts) == unestimated(MISFIT) for counts in outcomes])
    assert all(multinomial.pmf(outcomes, 30, chances(question, value)) @ misfits < 1e-9 for value in (20, 200, None))


def test_an_interval_has_width_though_all_reports_agree():
    interval = estimate(question_of("three_way", 10), [0, 0, 50])["missing_rate"].published
    assert interval.high > 0.02


def test_confidence_sets_the_width():
    narrow, wide = (estimate(question_of(), [700, 300, 880, 220], confidence=c)["sum"].unclipped for c in (0.9, 0.99))
    assert (wide.high - wide.low) / (narrow.high - narrow.low) == pytest.approx(2.5758 / 1.6449, rel=1e-4)
