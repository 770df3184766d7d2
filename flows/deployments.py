"""The deployments of a served configuration, with their forms and schedule, and the runner that keeps them served."""

import asyncio
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import AwaitingRetry, Crashed
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.flows import service as served
from tallyveil.flows.service import scheduled_release
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.settings import LATEST, Service, SurveyService, whole, worded
from tallyveil.spec.options import ESTIMATORS, REPLICATES
from tallyveil.spec.period import PERIOD_NAME
from tallyveil.spec.schema import ScheduleSection

Field = dict[str, Any]
Say = Callable[[str], None]
UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.PAUSED, StateType.CANCELLING]
KILLED = "The service was killed during this run."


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
            "description": f"To check the margins of error: 0, or {REPLICATES[0]} and up. They cost time, not budget.",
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


async def run_deployments(
    name: str, deployments: list[Deployment], alive: Callable[[], bool], say: Say, ready: str
) -> None:
    """Serve until SIGINT or SIGTERM, and then cancel the runs under way. `alive` says whether the web server runs."""
    runner = _private_runner(name)
    async with get_client() as client:
        if not any(deployment.flow is scheduled_release for deployment in deployments):
            with suppress(ObjectNotFound):
                old = await client.read_deployment_by_name(f"{scheduled_release.name}/{name}-{scheduled_release.name}")
                await client.delete_deployment(old.id)
        for deployment in deployments:
            # A run is given this flow object, so editing a deployment in the UI cannot change what code runs.
            identifier = await runner.aadd_flow(
                deployment.flow,
                f"{name}-{deployment.flow.name}",
                schedules=[deployment.schedule] if deployment.schedule else [],
                paused=False,
                description=deployment.description,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            await client.update_deployment(identifier, DeploymentUpdate(parameter_openapi_schema=deployment.form))
            await _take_up(client, identifier, say)
            if deployment.flow is scheduled_release:
                await _drop_missed_ticks(client, identifier)
            when = f", at {deployment.schedule.cron} ({deployment.schedule.timezone})" if deployment.schedule else ""
            say(f"Serving {deployment.flow.name}/{name}-{deployment.flow.name}{when}")
    running = asyncio.create_task(runner.start())
    await asyncio.sleep(0)  # the runner sets its own handler first, and ours must replace it
    asked_to_stop = _watch_stop_signals()
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    say(ready)
    while not asked_to_stop() and not running.done() and alive():
        await asyncio.sleep(0.25)
    if not running.done():
        await runner.astop()
    await running
    if not asked_to_stop():
        raise TallyveilError("The service lost its web server. Start it again: nothing is charged twice.")


def _watch_stop_signals() -> Callable[[], bool]:
    """Replace the handlers of both signals, and return a function that says whether either has arrived.

    Ctrl-C reaches child processes too. They inherit it blocked, so that their parent decides how they end.
    """
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.append(number))
    if sys.platform == "win32":
        return lambda: bool(received)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    return lambda: bool(received) or signal.SIGINT in signal.sigpending()


def _private_runner(name: str) -> Runner:
    """A runner whose working folder is in the workspace.

    Prefect has no setting for it, and would use /tmp/runner_storage, which only the first user to make it can write.
    """
    shared, tempfile.tempdir = tempfile.tempdir, str(Workspace.open().folder("prefect"))
    try:
        return Runner(name=name, prefetch_seconds=0.1, pause_on_shutdown=False)
    finally:
        tempfile.tempdir = shared


async def _take_up(client: PrefectClient, deployment: UUID, say: Say) -> None:
    """Retry whatever was killed. It resumes from the workspace, so nothing is charged or drawn twice."""
    for run in await _runs(client, {"deployment_id": {"any_": [deployment]}}, UNDER_WAY):
        await _mark_crashed(client, run)
        if run.state_type is not StateType.CANCELLING:
            await client.set_flow_run_state(run.id, AwaitingRetry(message=KILLED), force=True)
            say(f'Taking up "{run.name}", which was interrupted.')


async def _drop_missed_ticks(client: PrefectClient, deployment: UUID) -> None:
    """Delete all overdue scheduled runs but one, which is enough, since a tick releases every new period."""
    late: dict[str, Any] = {
        "deployment_id": {"any_": [deployment]},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    late["start_time"] = {"is_null_": True}  # one that awaits a retry has a history to keep
    while surplus := (await _runs(client, late, [StateType.SCHEDULED]))[1:]:
        for run in surplus:
            with suppress(ObjectNotFound):
                await client.delete_flow_run(run.id)


async def _mark_crashed(client: PrefectClient, run: FlowRun) -> None:
    for child in await _runs(client, {"parent_flow_run_id": {"any_": [run.id]}}, UNDER_WAY):
        await _mark_crashed(client, child)
    unfinished = {"flow_run_id": {"any_": [run.id]}, "state": {"type": {"any_": UNDER_WAY}}}
    for task in await client.read_task_runs(task_run_filter=TaskRunFilter.model_validate(unfinished)):
        await client.set_task_run_state(task.id, Crashed(message=KILLED), force=True)
    await client.set_flow_run_state(run.id, Crashed(message=KILLED), force=True)


async def _runs(client: PrefectClient, where: dict[str, Any], states: list[StateType]) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate(where | {"state": {"type": {"any_": states}}})
    return await client.read_flow_runs(flow_run_filter=wanted)
