"""The keys of a survey's TOML file, with their types and defaults."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tallyveil.spec.validation import validated
from tallyveil.survey import respondent
from tallyveil.survey.report_format import FINGERPRINT

UNTITLED = "Survey"
YES_CODES: tuple[float | str, ...] = (1, "yes", "y", "true")
NO_CODES: tuple[float | str, ...] = (0, "no", "n", "false")
Mechanism = Literal["auto", "bisample", "three_way", "privkv", "harmony", "piecewise", "hybrid"]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


def _fingerprint(text: str) -> str:
    if not re.fullmatch(FINGERPRINT, text):
        raise ValueError("this is not a fingerprint. Copy one whole from the column of that name in the reports")
    return text


class Defaults(BaseModel):
    """The keys that may be set for the whole survey or for one question."""

    model_config = ConfigDict(extra="forbid")
    mechanism: Mechanism = "bisample"
    missing_codes: list[Number | str] = []
    number_codes: list[Number] = []
    yes_codes: list[Number | str] = Field([*YES_CODES], min_length=1)
    no_codes: list[Number | str] = Field([*NO_CODES], min_length=1)
    out_of_range: Literal["refuse", "clip"] = "refuse"


class QuestionKeys(Defaults):
    type: Literal["number", "yes_no"] = "number"
    range: tuple[Number, Number] | None = None
    epsilon: Number = Field(ge=float(respondent.LEAST_EPSILON), le=float(respondent.MOST_EPSILON))
    compulsory: bool = False
    text: str = ""
    unit: str = ""
    expected_missing_rate: Number = Field(0.2, ge=0, lt=1)
    expected_mean: Number | None = None


class GroupingKeys(BaseModel):
    model_config = ConfigDict(extra="forbid")
    text: str = ""
    labels: list[str | int] = []
    label_texts: dict[str, str] = {}
    renamed: dict[str, str | int] = {}


class ServiceKeys(BaseModel):
    """What `tallyveil serve` reads, and the folder that it publishes into."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    reports: str = Field(default="reports.csv", min_length=1)
    releases: str = Field(default="releases", min_length=1)


class SurveyKeys(Defaults):
    title: str = UNTITLED
    same_as: list[Annotated[str, AfterValidator(_fingerprint)]] = []
    language: str = "en"
    direction: Literal["ltr", "rtl"] | None = None
    texts: dict[str, str] = {}
    period: str | int = ""
    ask: Literal["all", "one"] = "all"
    limit_column: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    encoding: str | None = None
    confidence: Number = Field(0.95, ge=0.5, lt=1)
    min_reports: int = Field(30, ge=2)
    groups: dict[str, GroupingKeys] = {}
    questions: dict[str, QuestionKeys] = Field(min_length=1)
    service: ServiceKeys = ServiceKeys()


def read_keys(settings: Mapping[str, Any]) -> SurveyKeys:
    """Check a survey's keys. Raises ConfigError with each faulty one."""
    groups = settings.get("groups", {})
    if isinstance(groups, list) and all(isinstance(name, str) for name in groups):
        groups = {name: [] for name in groups}
    if isinstance(groups, Mapping):
        groups = {name: keys if isinstance(keys, Mapping) else {"labels": keys} for name, keys in groups.items()}
    return validated(SurveyKeys, {**settings, "groups": groups})
