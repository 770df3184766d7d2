import math

import numpy as np
import pytest
from survey.surveys import SMOKES, WEIGHT, question_of, survey_of

from tallyveil.errors import ConfigError
from tallyveil.privacy.bits import RandomBits
from tallyveil.survey.estimator import estimate
from tallyveil.survey.plan import best_option, epsilon_options, sample_sizes
from tallyveil.survey.respondent import MECHANISMS
from tallyveil.survey.spec import parse_survey
from tallyveil.survey.vectorised import perturb_many

PILOT = {0.5: 0.02, 1: 0.05, 2: 0.2, 4: 0.6, 6: 0.9}


def margin_reached(question, respondents: int) -> float:
    """Half the interval's width, for uniform answers at the question's expected missing rate."""
    values = np.random.default_rng(0).uniform(20, 200, respondents)
    values[: round(question.outlook.missing_rate * respondents)] = np.nan
    counts = np.bincount(perturb_many(question, values, RandomBits(0)), minlength=len(question.table.reports))
    mean = estimate(question, counts)["mean"].published
    return (mean.high - mean.low) / 2


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_planned_size_reaches_the_margin(mechanism):
    compulsory = question_of(mechanism).compulsory
    survey = survey_of({"mechanism": mechanism, "compulsory": compulsory, "expected_mean": 110})
    (need,) = sample_sizes(survey, {"weight": 0.7})
    assert margin_reached(need.question, need.respondents) == pytest.approx(0.7, rel=0.02)


def test_an_unknown_mean_is_planned_for_the_hardest_case():
    def size(**keys):
        return sample_sizes(survey_of(keys), {"weight": 1})[0].respondents

    assert size() >= max(size(expected_mean=mean) for mean in (30, 70, 110, 190)) > size(expected_mean=110)


def test_asking_one_question_of_two_needs_twice_the_people():
    questions = {"weight": WEIGHT, "smokes": SMOKES}
    every, one = (
        sample_sizes(parse_survey({"ask": ask, "questions": questions}), {"weight": 1}) for ask in ("all", "one")
    )
    assert one[0].respondents == 2 * every[0].respondents


@pytest.mark.parametrize(
    ("epsilon", "compulsory", "winner"),
    [(0.5, False, "bisample"), (2, False, "three_way"), (4, True, "piecewise")],
)
def test_auto_picks_the_mechanism_with_the_narrowest_interval(epsilon, compulsory, winner):
    keys = {"compulsory": compulsory, "expected_mean": 110}
    able = [name for name in MECHANISMS if compulsory or not question_of(name).compulsory]
    margins = {name: margin_reached(question_of(name, epsilon, **keys), 400_000) for name in able}
    assert question_of("auto", epsilon, **keys).mechanism == min(margins, key=margins.get) == winner


def test_the_best_epsilon_is_between_noise_and_refusals():
    options = epsilon_options(survey_of(), {"weight": 4}, PILOT)
    best = best_option(options)
    assert 1 < best.total_epsilon < 4
    assert best.respondents < min(options[0].respondents, options[-1].respondents) / 5
    wary = epsilon_options(survey_of(), {"weight": 4}, PILOT, gap=0.1)
    assert best_option(wary).total_epsilon < best.total_epsilon
    assert wary[-1].respondents == math.inf
    assert best_option(epsilon_options(survey_of(), {"weight": 1}, PILOT, gap=1)) is None


@pytest.mark.parametrize(
    ("margins", "pilot", "words"),
    [
        ({"height": 1}, PILOT, "'height'.*weight"),
        ({"weight": 0}, PILOT, r"weight.*\b0\b"),
        ({"weight": 1}, {1: 0.1}, "pilot(?!.*[0-9])"),
        ({"weight": 1}, {1: 10, 2: 30}, r"pilot.*\b0\b.*\b1\b"),
        ({"weight": 1}, {1: 0.1, 50: 0.3}, r"weight.*0\.001.*\b20\b"),
    ],
)
def test_a_bad_plan_is_refused(margins, pilot, words):
    with pytest.raises(ConfigError, match=words):
        epsilon_options(survey_of(), margins, pilot)
