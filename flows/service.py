"""The flows behind the service's forms. They take names, never paths, and each reads the configuration afresh."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

import filelock
from prefect import flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from tallyveil.errors import ConfigError, GateFailed, Rejected, TallyveilError, Withdrawn
from tallyveil.findings import Finding
from tallyveil.flows.release import release_steps
from tallyveil.flows.survey import survey as survey_flow
from tallyveil.runtime.workers import follow_parent
from tallyveil.service.output import Notes, service_log
from tallyveil.service.series import Series, Tick
from tallyveil.service.settings import CONFIG_VARIABLE, LATEST, Service, SurveyService, new_in, point_latest
from tallyveil.spec.config import Config
from tallyveil.steps.following import open_past
from tallyveil.tasks.attempt import Attempt
from tallyveil.tasks.oversight import ServiceOversight
from tallyveil.tasks.published import compare
from tallyveil.tasks.published import verify as verify_task
from tallyveil.tasks.step import TERMINAL, Terminal, say, setting

Served = TypeVar("Served", Service, SurveyService)
Form = ParamSpec("Form")
UNDER_WAY = "Another release is under way, or waits for review as a paused run."


def _release_name() -> str:
    given = flow_run.parameters
    return f"release {given.get('folder') or given.get('period') or _stamp(flow_run.scheduled_start_time)}"


def _plainly(function: Callable[Form, State[Any]]) -> Callable[Form, State[Any]]:
    """End a run that meets a foreseen error with that error's words alone."""

    @wraps(function)
    def run(*args: Form.args, **kwargs: Form.kwargs) -> State[Any]:
        try:
            return function(*args, **kwargs)
        except Rejected as rejection:
            return Failed(name="Rejected", message=str(rejection))
        except Withdrawn as withdrawal:
            return Cancelled(message=str(withdrawal))
        except TallyveilError as error:
            return Failed(message=str(error))

    return run


def _once(function: Callable[Form, State[Any]]) -> Callable[Form, State[Any]]:
    """Leave a run that has done its work as it was, however often it is retried."""

    @wraps(function)
    def run(*args: Form.args, **kwargs: Form.kwargs) -> State[Any]:
        if (verdict := Attempt.current().finished()) is None:
            return function(*args, **kwargs)
        say("This run has done its work already, so nothing was changed or spent. To publish again, start a new run.")
        return Completed(message=verdict)

    return run


@flow(name="release", flow_run_name=_release_name, persist_result=False)
@_plainly
@_once
def release(period: str = "", folder: str = "", estimator: str = "", replicates: int | None = None) -> State[Any]:
    """Release one period, or a configuration that has no periods."""
    with _served(Service.load) as service:
        series, config, attempt = Series(service), service.config(period), Attempt.current()
        attempt.require_same_release(config)
        series.require_known(config)
        options = replace(service.options, estimator=estimator or service.options.estimator)
        if replicates is not None:
            options = replace(options, replicates=replicates)
        with _turn(series):
            series.catch_up()
            out = new_in(service.releases, folder or period or _stamp())
            notes = Notes.begin(service.workspace, config, flow_run.name)
            say(f"The notes on this release are confidential, and are in {notes.path}")
            oversight = ServiceOversight(series, config, out, attempt, notes.path)
            with _logging(notes):
                past, workers = _past(series, config, out), config.document.service.workers
                release_steps(config, out, options, oversight, processes=workers, follows=past)
            try:
                series.catch_up(out)
            except TallyveilError as error:  # it is published all the same
                return Completed(message=f"Published {out}. But: {error}")
        return Completed(message=f"Published {out}")


def _past(series: Series, config: Config, out: Path) -> Path | None:
    """The newest sound release of an earlier period. An extension is passed over, as it carries too little."""
    for folder in series.before(config.period):
        try:
            past = open_past(folder, config, None, out, series.service.workspace)
        except ConfigError as error:
            say(f"This release does not follow {folder.name}. {error}")
            continue
        if config.specification.earlier or not past.manifest.specification.earlier:
            return past.path
    return None


@flow(name="scheduled-release", flow_run_name="look for new periods", persist_result=False)
@_plainly
@_once
def scheduled_release() -> State[Any]:
    """Release each new period, in order. A period that is not ready, or fails, holds back the later ones."""
    with _served(Service.load) as service:
        series = Series(service)
        series.catch_up()
        try:
            held = series.lock.acquire(timeout=0)
        except filelock.Timeout:
            return Completed(name="Skipped", message=UNDER_WAY)
        with held:
            tick = Tick(series)
            for line in tick.passed_over:
                say(line)
            for period in tick.ready():
                state = release(period, return_state=True)
                if state.is_completed() or state.name == "Rejected":
                    tick.settle(period, released=state.is_completed())
                    continue
                tick.stop(period, f"was not released. {state.message}")
                return (Cancelled if state.is_cancelled() else Failed)(message=_said(tick.summary()))
            return Completed(name="Completed" if tick.settled else "Skipped", message=_said(tick.summary()))


@flow(name="verify", flow_run_name="verify {release}", persist_result=False)
@_plainly
def verify(release: str = LATEST) -> State[Any]:
    with _served(Service.load) as service:
        folder = _take(service, release, "verify")
        try:
            return Completed(message=verify_task(folder, service.template.document.service.workers))
        except GateFailed as failure:
            raise GateFailed(f"{folder}: {failure}") from None


@flow(name="evaluate", flow_run_name="evaluate {release}", persist_result=False)
@_plainly
def evaluate(release: str = LATEST) -> State[Any]:
    with _served(Service.load) as service:
        folder = _take(service, release, "evaluate")
        label = re.sub("[^A-Za-z0-9]+", "-", folder.name)[:80]  # the command line can give a folder any name
        out = new_in(service.evaluations, f"{label}-{_stamp()}".lstrip("-"))
        compare(service.path, [folder], out, service.template.document.service.workers)
        return Completed(message=f"Evaluated {folder}. The result is confidential, and is in {out}")


@flow(name="survey", flow_run_name="estimate the survey", persist_result=False)
@_plainly
@_once
def survey(folder: str = "") -> State[Any]:
    with _served(SurveyService.load) as service:
        out = new_in(service.releases, folder or _stamp())
        Attempt.publishing(out)
        with _unlogged():  # its steps count respondents
            survey_flow.fn(service.path, service.reports, out)
        point_latest(out)
        return Completed(message=_said(f"Published {out}"))


@contextmanager
def _served(load: Callable[[Path], Served]) -> Iterator[Served]:
    """The configuration, for a run that ends with the service and writes what it does in the service's log."""
    follow_parent()
    service_log()
    try:
        with _logging():
            yield load(Path(os.environ[CONFIG_VARIABLE]))
    except TallyveilError as error:
        _log(f"Error: {error}")
        raise


# The runner pickles each flow with the globals that it names, so no flow may name the context variable itself.
def _logging(notes: Notes | None = None) -> AbstractContextManager[None]:
    """A block in which the service's log gets what is public, and `notes` get every finding."""

    def tell(finding: Finding) -> None:
        if notes:
            notes.add(finding)
        if finding.public:
            _log(str(finding))

    return setting(TERMINAL, Terminal(_log, tell, lambda label, done, total: None))


def _unlogged() -> AbstractContextManager[None]:
    return setting(TERMINAL, None)


def _log(message: str) -> None:
    service_log().write(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {flow_run.name}: {message}\n")


def _take(service: Service, release: str, verb: str) -> Path:
    """The folder that a form names. The run is named after it, since `latest` moves on."""
    folder = Series(service).find(release)
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(flow_run.id), f"{verb} {folder.name}")
    say(f"Taking {folder}")
    return folder


def _said(message: str) -> str:
    say(message)
    return message


def _turn(series: Series) -> AbstractContextManager[object]:
    try:
        return series.lock.acquire(timeout=0)
    except filelock.Timeout:
        say(f"{UNDER_WAY} Waiting for it to end.")
        return series.lock.acquire(poll_interval=1)


def _stamp(moment: datetime | None = None) -> str:
    return f"{moment or datetime.now(UTC):%Y%m%d-%H%M%S}"
