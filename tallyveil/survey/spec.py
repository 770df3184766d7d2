"""A survey's configuration: read from TOML, checked once, and frozen."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.readers import fold
from tallyveil.readers.decoding import check_encoding
from tallyveil.readers.toml import read_toml
from tallyveil.report.wording import Wording, resolve_wording
from tallyveil.spec.ranges import require_one_code
from tallyveil.survey import respondent
from tallyveil.survey.report_format import COLUMNS, as_text
from tallyveil.survey.schema import Defaults, GroupingKeys, QuestionKeys, ServiceKeys, SurveyKeys, read_keys
from tallyveil.survey.scores import Outlook, best_mechanism


@dataclass(frozen=True)
class Question:
    """One question. A yes/no question has the range 0 to 1, so its mean is the share who say yes."""

    name: str
    text: str
    unit: str
    low: float
    high: float
    epsilon: Fraction
    mechanism: str
    automatic: bool  # the mechanism was picked by "auto"
    outlook: Outlook
    missing_codes: tuple[str, ...]
    yes_codes: tuple[str, ...]
    no_codes: tuple[str, ...]
    clip: bool
    number_codes: tuple[float, ...]

    @property
    def yes_no(self) -> bool:
        return self.outlook.yes_no

    @property
    def compulsory(self) -> bool:
        return self.outlook.compulsory

    @property
    def table(self) -> respondent.Chances:
        return respondent.table(self.mechanism, self.epsilon)

    @property
    def design(self) -> tuple[object, ...]:
        """All that decides how an answer becomes a report. Stored fingerprints rest on this very tuple."""
        return self.name, self.low, self.high, str(self.epsilon), self.mechanism, self.yes_no, self.compulsory

    @property
    def wording(self) -> tuple[str, ...]:
        """What is asked, apart from case and spacing."""
        return self.name, fold(self.text), fold(self.unit)


@dataclass(frozen=True)
class Grouping:
    """A public column that travels with the reports, unperturbed. With no `labels`, any label is allowed."""

    name: str
    text: str
    labels: tuple[str, ...]
    label_texts: tuple[str, ...]  # what the form shows for each label
    renamed: tuple[tuple[str, str], ...]  # each former label with its present one


@dataclass(frozen=True)
class Survey:
    """A checked configuration, with every "auto" resolved."""

    title: str
    same_as: tuple[str, ...]  # the fingerprints of other wordings of this survey
    wording: Wording
    period: str
    questions: tuple[Question, ...]
    groupings: tuple[Grouping, ...]
    ask_one: bool
    limit_column: str | None
    decimal_mark: str | None
    confidence: float
    min_reports: int
    encoding: str | None
    service: ServiceKeys

    @property
    def total_epsilon(self) -> Fraction:
        """The most that taking part can cost one respondent."""
        epsilons = [question.epsilon for question in self.questions]
        return max(epsilons) if self.ask_one else sum(epsilons, Fraction())

    @property
    def answer_columns(self) -> tuple[str, ...]:
        limit = () if self.limit_column is None else (self.limit_column,)
        return (*(q.name for q in self.questions), *(grouping.name for grouping in self.groupings), *limit)

    @property
    def report_columns(self) -> tuple[str, ...]:
        return (*COLUMNS, *(grouping.name for grouping in self.groupings))

    @cached_property
    def design(self) -> str:
        """A digest of all that decides how answers become reports. The oldest stored reports have no more than this."""
        questions = sorted(question.design for question in self.questions)
        return "f" + digest([self.period, self.ask_one, questions])[:11]  # with a letter, no spreadsheet's number

    @cached_property
    def fingerprint(self) -> str:
        """The design, then a digest of the title and the wording. Groups, texts and confidence may change freely."""
        wording = sorted(question.wording for question in self.questions)
        return f"{self.design}-{digest([fold(self.title), wording])[:8]}"

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """The fingerprints that a client may send. `same_as` can vouch for wording, but not for a design."""
        return self.fingerprint, *(other for other in self.same_as if other.startswith(self.design))


def digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def is_survey(path: Path | str) -> bool:
    """Whether the file is a survey's configuration, sound or not, rather than a release's."""
    try:
        return "questions" in read_toml(Path(path), float)
    except ConfigError:
        return False


def load_survey(path: Path | str) -> Survey:
    """The survey that a TOML file describes. Raises ConfigError with the key and the fix."""
    settings = read_toml(Path(path), float)
    try:
        return parse_survey(settings)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_survey(settings: Mapping[str, Any]) -> Survey:
    """The survey that a mapping with the TOML file's keys describes."""
    keys = read_keys(settings)
    check_encoding("encoding", keys.encoding)
    survey = Survey(
        title=keys.title,
        same_as=tuple(keys.same_as),
        wording=resolve_wording(__package__, keys.language, keys.direction, keys.texts),
        period=str(keys.period),
        questions=tuple(_question(name, question, keys) for name, question in keys.questions.items()),
        groupings=tuple(_grouping(name, grouping) for name, grouping in keys.groups.items()),
        ask_one=keys.ask == "one",
        limit_column=keys.limit_column,
        decimal_mark=keys.decimal_mark,
        confidence=keys.confidence,
        min_reports=keys.min_reports,
        encoding=keys.encoding,
        service=keys.service,
    )
    _check_columns(survey)
    return survey


def code_key(text: str) -> str:
    """The form in which codes are compared: -8 is -8.0, and Yes is yes."""
    try:
        return repr(float(text) + 0.0)
    except ValueError:
        return fold(text)


def _question(name: str, keys: QuestionKeys, survey: SurveyKeys) -> Question:
    inherited = set(Defaults.model_fields) - keys.model_fields_set
    keys = keys.model_copy(update={key: getattr(survey, key) for key in inherited})
    key, yes_no = f"questions.{name}", keys.type == "yes_no"
    if yes_no and keys.range not in (None, (0, 1)):
        raise ConfigError(f"{key} is a yes/no question. Remove its range.")
    if not yes_no and keys.range is None:
        raise ConfigError(f'{key} has no range. Add range = [lowest, highest], or type = "yes_no".')
    low, high = keys.range or (0.0, 1.0)
    if not 0 < high - low < math.inf or max(abs(low), abs(high)) > 1e100:
        raise ConfigError(f"{key}.range must be [lowest, highest], the lower number first, within 1e100.")
    if keys.expected_mean is not None and not low <= keys.expected_mean <= high:
        raise ConfigError(f"{key}.expected_mean must be from {low:g} to {high:g}.")
    for code in keys.missing_codes:
        require_one_code(f"{key}.missing_codes", str(code))
    missing, yes, no = (
        tuple({code_key(str(code)) for code in codes}) for codes in (keys.missing_codes, keys.yes_codes, keys.no_codes)
    )
    if yes_no and len({*missing, *yes, *no}) < len(missing + yes + no):
        raise ConfigError(f"{key} has a code in two of yes_codes, no_codes and missing_codes. Set them apart.")
    epsilon = respondent.exact(keys.epsilon)
    outlook = Outlook(
        yes_no=yes_no,
        compulsory=keys.compulsory,
        missing_rate=0 if keys.compulsory else keys.expected_missing_rate,
        mean=None if keys.expected_mean is None else (keys.expected_mean - low) / (high - low),
    )
    mechanism = best_mechanism(epsilon, outlook) if keys.mechanism == "auto" else keys.mechanism
    if not keys.compulsory and respondent.table(mechanism, epsilon).no_answer is None:
        raise ConfigError(
            f'{key}: "{mechanism}" cannot say "no answer". Set compulsory = true for the question, or use '
            '"bisample", "three_way", "privkv" or "auto".'
        )
    if keys.compulsory and survey.limit_column is not None:
        raise ConfigError(
            f"{key} is compulsory, so a personal limit could not be honoured. Remove compulsory, or limit_column."
        )
    return Question(
        name=name,
        text=keys.text or name,
        unit=keys.unit,
        low=low,
        high=high,
        epsilon=epsilon,
        mechanism=mechanism,
        automatic=keys.mechanism == "auto",
        outlook=outlook,
        missing_codes=missing,
        yes_codes=yes,
        no_codes=no,
        number_codes=tuple(keys.number_codes),
        clip=keys.out_of_range == "clip",
    )


def _grouping(name: str, keys: GroupingKeys) -> Grouping:
    labels, renamed = tuple(map(str, keys.labels)), {old: str(new) for old, new in keys.renamed.items()}
    every = (*labels, *renamed)
    if len({fold(as_text(label)) for label in every}) < len(every) or not all(map(_plain, every)):
        raise ConfigError(f"groups.{name} must list each label once, present or renamed, with no blank or padded one.")
    for key, named in (("label_texts", keys.label_texts), ("renamed", renamed.values())):
        if unlisted := [label for label in named if label not in labels]:
            raise ConfigError(
                f"groups.{name}.{key} has {unlisted[0]!r}, which is not in its labels. Correct or add it."
            )
    label_texts = tuple(keys.label_texts.get(label) or label for label in labels)
    return Grouping(name, keys.text or name, labels, label_texts, tuple(renamed.items()))


def _check_columns(survey: Survey) -> None:
    names = survey.answer_columns
    folded = [fold(name) for name in names]
    for name in names:
        if not _plain(name) or as_text(name) != name:
            raise ConfigError(
                f"{name!r} cannot name a column: it is blank, has spaces at an end or a control character, "
                "or starts as a spreadsheet's formula does. Rename it."
            )
        if folded.count(fold(name)) > 1:
            raise ConfigError(
                f"{name!r} is named twice among the questions, groups and limit_column. Groups are sent "
                "unperturbed, so each needs a public column of its own."
            )
    for grouping in survey.groupings:
        if fold(grouping.name) in COLUMNS:
            raise ConfigError(f"groups.{grouping.name} has the name of a column of the reports. Rename it.")


def _plain(text: str) -> bool:
    return bool(text) and text == text.strip() and min(text) >= " "
