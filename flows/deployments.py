"""The deployments of a served configuration: each one's flow, form and schedule."""

from dataclasses import dataclass
from typing import Any

from prefect import Flow
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from tallyveil.errors import ConfigError
from tallyveil.flows import service as served
from tallyveil.service.forms import LATEST, whole, worded
from tallyveil.service.settings import Service, SurveyService
from tallyveil.spec.options import ESTIMATORS, REPLICATES
from tallyveil.spec.period import PERIOD_NAME
from tallyveil.spec.schema import ScheduleSection

Field = dict[str, Any]


@dataclass(frozen=True)
class Deployment:
    flow: Flow[..., Any]
    description: str
    fields: dict[str, Field]
    schedule: CronSchedule | None = None

    @property
    def form(self) -> dict[str, Any]:
        """The JSON schema that the UI draws and the server enforces. Prefect's own would let unknown fields by."""
        return {
            "title": "Parameters",
            "type": "object",
            "properties": {name: field | {"position": at} for at, (name, field) in enumerate(self.fields.items())},
            "required": [name for name, field in self.fields.items() if "default" not in field],
            "additionalProperties": False,
        }


def deployments_for(service: Service | SurveyService) -> list[Deployment]:
    if isinstance(service, SurveyService):
        folder = _name("Folder", "A new folder for the estimates. Blank: the date and time.", "")
        about = "Estimate every question from the reports received so far. This costs respondents nothing."
        return [Deployment(served.survey, about, {"folder": folder})]
    which = {"release": _name("Release", "A folder among the releases.", LATEST)}
    about = (
        "Publish a release. The first run on an input spends privacy budget. Later ones reuse its measurements, "
        "unless the configuration has changed what is measured."
    )
    deployments = [Deployment(served.release, about, _release_fields(service))]
    if service.template.needs_period:
        about = "Release each period whose input has arrived, oldest first. With no new input it spends nothing."
        schedule = service.template.document.schedule
        deployments.append(Deployment(served.scheduled_release, about, {}, _cron(schedule) if schedule else None))
    return [
        *deployments,
        Deployment(served.verify, "Check a published release's hashes, and run the gate on it again.", which),
        Deployment(
            served.evaluate, "Compare a release with the input. The result is confidential: not shown here.", which
        ),
    ]


def _release_fields(service: Service) -> dict[str, Field]:
    series, options = service.template.needs_period, service.options
    period = _name("Period", "Fills {period} in the input's path, such as 2026-01. A new period spends budget.")
    blank = "the period" if series else "the date and time"
    return ({"period": period} if series else {}) | {
        "folder": _name("Folder", f"A new folder among the releases. Blank: {blank}.", ""),
        "estimator": {
            "title": "Estimator",
            "description": "How noisy measurements become counts. Trying another costs no budget.",
            "type": "string",
            "enum": list(ESTIMATORS),
            "default": options.estimator,
        },
        "replicates": {
            "title": "Replicates",
            "description": f"For margins of error: 0 for none, or {REPLICATES[0]} and up. They cost time, not budget.",
            "type": "integer",
            "default": options.replicates,
            **worded(
                {"anyOf": [{"const": 0}, {"minimum": REPLICATES[0], "maximum": REPLICATES[-1]}]},
                f"0, or a number from {REPLICATES[0]} to {REPLICATES[-1]:,}",
            ),
        },
    }


def _name(title: str, description: str, default: str | None = None) -> Field:
    field = {"title": title, "description": description, "type": "string"}
    pattern, words = PERIOD_NAME, "A name of up to 100 letters (A to Z) and digits, with . _ - only between them"
    if default != LATEST:
        any_case = "".join(f"[{letter}{letter.upper()}]" for letter in LATEST)
        pattern, words = f"(?!{any_case}$){pattern}", f"{words}, other than {LATEST}"
    rule = whole(f"({pattern})?" if default == "" else pattern)
    return field | worded(rule, words) | ({} if default is None else {"default": default})


def _cron(schedule: ScheduleSection) -> CronSchedule:
    try:
        return CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
    except ValidationError as error:
        key = "timezone" if error.errors()[0]["loc"][:1] == ("timezone",) else "cron"
        example = {"timezone": 'a time zone such as "Europe/Oslo"', "cron": 'a cron line such as "0 6 * * *"'}[key]
        raise ConfigError(f'schedule.{key} is "{getattr(schedule, key)}". Give {example}.') from None
