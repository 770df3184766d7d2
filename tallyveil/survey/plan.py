"""How many respondents a wanted precision needs, and which epsilon best trades noise against refusals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.survey.respondent import LEAST_EPSILON, MOST_EPSILON, exact
from tallyveil.survey.scores import best_mechanism, predicted_variance
from tallyveil.survey.spec import Question, Survey

STEPS = 8  # epsilons tried from each of the pilot's to the next


@dataclass(frozen=True)
class RespondentsNeeded:
    """The respondents that bring one question's mean within `margin`; infinite if bias alone exceeds it."""

    question: Question
    margin: float
    respondents: float


@dataclass(frozen=True)
class Option:
    """The survey at one total epsilon."""

    total_epsilon: float
    missing_rate: float
    needs: tuple[RespondentsNeeded, ...]

    @property
    def respondents(self) -> float:
        return max(need.respondents for need in self.needs)


def sample_sizes(survey: Survey, margins: Mapping[str, float], gap: float = 0) -> tuple[RespondentsNeeded, ...]:
    """The need of each question in `margins`, which gives half the interval's width in the answer's units.

    `gap` is how far the mean of those who decline may be from that of the rest, as a share of the range. The
    bias that it causes, gap x missing rate, comes off the margin.
    """
    questions = {question.name: question for question in survey.questions}
    if not 0 <= gap <= 1:
        raise ConfigError("The gap is a share of the range. Give a number from 0 to 1.")
    z = NormalDist().inv_cdf((1 + survey.confidence) / 2)
    needs = []
    for name, margin in margins.items():
        if name not in questions:
            raise ConfigError(f"The survey has no question {name!r}. It has {', '.join(questions)}.")
        if not 1e-100 < margin < math.inf:
            raise ConfigError(f"The margin of {name} must be a number above 0, in the answer's units.")
        question = questions[name]
        room = margin / (question.high - question.low) - gap * question.outlook.missing_rate
        respondents = math.inf
        if room > 1e-100:
            variance = predicted_variance(question.mechanism, question.epsilon, question.outlook)
            reports = max(math.ceil(variance * (z / room) ** 2), survey.min_reports)
            respondents = reports * (len(questions) if survey.ask_one else 1)
        needs.append(RespondentsNeeded(question, margin, respondents))
    return tuple(needs)


def epsilon_options(
    survey: Survey, margins: Mapping[str, float], pilot: Mapping[float, float], gap: float = 0
) -> tuple[Option, ...]:
    """The needs at the pilot's total epsilons and between them. `pilot` maps each to its missing rate.

    The questions keep their shares of the total. Missing rates are interpolated, and never extrapolated.
    """
    if len(pilot) < 2:
        raise ConfigError("A pilot needs missing rates at two or more epsilons.")
    if not all(0 < epsilon < math.inf and 0 <= rate < 1 for epsilon, rate in pilot.items()):
        raise ConfigError("In a pilot each epsilon must be above 0, and each missing rate from 0 to below 1.")
    epsilons = sorted(pilot)
    between = np.linspace(epsilons[:-1], epsilons[1:], STEPS + 1)[1:-1].ravel().tolist()
    rounded = (float(f"{value:.3g}") for value in between)
    options = []
    for total in sorted({*epsilons, *(value for value in rounded if epsilons[0] < value < epsilons[-1])}):
        rate = float(np.interp(total, epsilons, [pilot[epsilon] for epsilon in epsilons]))
        options.append(Option(total, rate, sample_sizes(_at(survey, total, rate), margins, gap)))
    return tuple(options)


def best_option(options: tuple[Option, ...]) -> Option | None:
    """The option that needs the fewest respondents, the most private of equals; None if none can succeed."""
    best = min(options, key=lambda option: (option.respondents, option.total_epsilon))
    return best if math.isfinite(best.respondents) else None


def _at(survey: Survey, total: float, missing_rate: float) -> Survey:
    questions = []
    for question in survey.questions:
        epsilon = question.epsilon * exact(total) / survey.total_epsilon
        if not LEAST_EPSILON <= epsilon <= MOST_EPSILON:
            raise ConfigError(
                f"At a total of {total:g}, the epsilon of {question.name} is outside "
                f"{float(LEAST_EPSILON)} to {MOST_EPSILON}. Leave that point out of the pilot."
            )
        outlook = replace(question.outlook, missing_rate=0 if question.compulsory else missing_rate)
        mechanism = best_mechanism(epsilon, outlook) if question.automatic else question.mechanism
        questions.append(replace(question, epsilon=epsilon, outlook=outlook, mechanism=mechanism))
    return replace(survey, questions=tuple(questions))
