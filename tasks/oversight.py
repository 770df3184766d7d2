"""What the service adds to a release: a watch on the input, and a reviewer's decision.

A run waits for that decision in a loop of its own, which notices when nobody wants the run any more. Prefect's pause
waits on until its time-out unless it is resumed, and its runner ends only a run that it started and that is
`Cancelling`. A scheduled release is a subflow, so it would hold its series' lock all that time.
"""

import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal, TypeVar, cast
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.objects import State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.input import RunInput, keyset_from_paused_state
from prefect.logging.loggers import flow_run_logger
from prefect.runtime import flow_run
from prefect.states import Paused
from pydantic import Field, ValidationError, WithJsonSchema

from tallyveil.errors import ConfigError, Rejected, TallyveilError, Withdrawn
from tallyveil.outputs.layout import MANIFEST, REPORT
from tallyveil.runtime.atomic import sha256
from tallyveil.service.pages import share, share_site, withdraw_site
from tallyveil.service.periods import snapshot
from tallyveil.service.series import Event, Series
from tallyveil.service.settings import verbatim, worded
from tallyveil.spec.config import Config
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.publish import record_approval
from tallyveil.steps.run import Run
from tallyveil.tasks.artifacts import withdraw
from tallyveil.tasks.attempt import Attempt
from tallyveil.tasks.step import say

# Any character but a space, a control or one that prints as nothing. Python, pydantic and browsers all read this.
VISIBLE = "[^\\s\\x00-\\x1f\\x7f-\\xa0\\xad\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufeff]"
NAME = WithJsonSchema({"type": "string", **worded({"pattern": VISIBLE, "maxLength": 200}, "Your name")})
Form = TypeVar("Form", bound=RunInput)
POLL_SECONDS = 2
UNPUBLISHED = "Nothing was published. Running it again reuses any measurements, with no second charge."


class Review(RunInput):
    decision: Literal["approve", "reject"] = Field(description="Rejecting publishes nothing, and refunds no budget.")
    reviewer: Annotated[str, NAME] = Field(
        max_length=200, pattern=VISIBLE, description="Your name. An approved release shows it."
    )
    note: str = Field("", max_length=2000, description="Why, for the record. It is not published.")


def for_reviewer(digest: str, notes: Path, accepted: Mapping[str, str], rejections: Sequence[Event]) -> str:
    """What a reviewer is told besides the links, as Markdown."""
    about = f"The notes on its input are confidential, in this file on the service's machine: {verbatim(str(notes))}"
    if accepted:
        about += "\n\nIts `[accept]` lets these findings through, should they occur:\n"
        about += "".join(f"\n- **{verbatim(name)}**: {verbatim(reason)}" for name, reason in accepted.items())
    about += "\n\n**This period was rejected before:**\n" * bool(rejections)
    for event in rejections:
        which = "this very release" if event.sha256 == digest else f"release `{event.sha256[:12] or '?'}`"
        about += f"\n- {event.at[:10]}, {which}, by {verbatim(event.reviewer)}: {verbatim(event.note or 'no note')}"
    return about


def ask_for_review(digest: str, links: str, more: str, days: float) -> Review:
    """Pause for a decision on the release whose manifest has this hash. A form opened for another is refused."""
    words = "The hash of the release that waits now, as a newly opened form gives it"
    this = WithJsonSchema({"type": "string", **worded({"const": digest}, words)})

    class ReviewOfRelease(Review):
        release: Annotated[str, this] = Field(
            digest, pattern=f"^{digest}$", description="The hash that is shown with its report."
        )

    about = f"Release `{digest[:12]}` has passed the gate. {links} before you decide.\n\n{more}"
    message = "Waiting for review. Choose Resume in the run's menu: the form links to the report and the site."
    say(message)
    with shown_while_waiting(about):
        return answer_to(ReviewOfRelease.with_initial_data(description=about), message, days)


class Oversight:
    """The points at which a release can be stopped. This one, for the command line, stops nothing."""

    def before_charge(self, run: Run) -> None:
        """Raise to spend nothing."""

    def before_publish(self, candidate: Candidate) -> None:
        """Raise to publish nothing."""

    def earlier(self, candidate: Candidate) -> list[Path]:
        """The releases of earlier periods, for the trends on the site."""
        return [candidate.past.path] if candidate.past else []


class ServiceOversight(Oversight):
    def __init__(self, series: Series, config: Config, out: Path, attempt: Attempt, notes: Path) -> None:
        self.series, self.config, self.out, self.attempt, self.notes = series, config, out, attempt, notes
        self._files = snapshot(config)

    def before_charge(self, run: Run) -> None:
        require_wanted()
        if snapshot(self.config) != self._files:
            raise ConfigError("The input changed while it was read, so nothing was spent. Run again once it is whole.")
        if run.is_new:
            self.attempt.require_charge_asked_for(self.series, self.config)

    def before_publish(self, candidate: Candidate) -> None:
        require_wanted()
        if self.config.document.service.approval:
            self._review(candidate)
        self.attempt.publishing(self.out)

    def earlier(self, candidate: Candidate) -> list[Path]:
        return self.series.before(self.config.period)

    def _review(self, candidate: Candidate) -> None:
        keys = self.config.document.service
        seen = sha256(candidate.release.path / MANIFEST)
        report = share(candidate.workspace, candidate.release.path / REPORT)
        site = share_site(candidate.workspace, candidate.release.path, seen, self.earlier(candidate))
        more = for_reviewer(seen, self.notes, candidate.provenance.accepted, self.series.rejections(self.config.period))
        try:
            links = f"**[Read its report]({report})** and **[browse its site]({site})**"
            review = ask_for_review(seen, links, more, keys.review_days)
        finally:
            withdraw_site(candidate.workspace, site)
        reviewer = review.reviewer.strip()
        outcome: Literal["approved", "rejected"] = "approved" if review.decision == "approve" else "rejected"
        event = Event(outcome, self.config.period, self.out.name, reviewer, review.note, seen)
        self.series.record(event)
        verdict = f"{outcome.capitalize()} by {reviewer}{f': {review.note}' if review.note else ''}"
        say(verdict)
        if outcome == "rejected":
            shutil.rmtree(candidate.folder)
            raise Rejected(f"{verdict.rstrip('.')}. Nothing was published, and the budget stays spent.")
        record_approval(candidate, reviewer, event.at[:10], seen)


def require_wanted() -> None:
    """Raise `Withdrawn` if this run, or the tick that started it, has been cancelled or deleted."""
    if flow_run.id:
        with get_client(sync_client=True) as client:
            _is_paused(client, _lineage())


def answer_to(form: type[Form], message: str, days: float) -> Form:
    # Prefect gives a retried run the answer to any earlier pause with the same key, so no key is used twice.
    paused: State[None] = Paused(message=message, pause_key=f"review-{secrets.token_hex(8)}")
    keys = keyset_from_paused_state(paused)
    paused.state_details.run_input_keyset = cast(dict[str, str], keys)
    runs, deadline = _lineage(), time.time() + days * 24 * 3600
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(runs[0], paused)
        form.save(keys)  # no sooner, for pausing clears these keys
        while _is_paused(client, runs):
            if time.time() > deadline:
                raise TallyveilError(f"Nobody reviewed it within service.review_days ({days:g}). {UNPUBLISHED}")
            time.sleep(POLL_SECONDS)
    try:
        return cast(Form, form.load(keys))
    except ValidationError:
        raise TallyveilError(f"The run went on without a decision, which only Resume asks for. {UNPUBLISHED}") from None


@contextmanager
def shown_while_waiting(about: str) -> Iterator[None]:
    """While the block runs, this run has the review as an artifact. The tick that started it has too, and says so."""
    runs, name = _lineage(), flow_run.name
    text = f"{about}\n\nTo decide, open [`{name}`](/v2/runs/flow-run/{runs[0]}), and choose **Resume**."
    with get_client(sync_client=True) as client:
        ticks = [client.read_flow_run(run) for run in runs[1:]]
        for run in runs:
            withdraw("review", run=run)
            shown = ArtifactCreate(
                key="review", type="markdown", description=f"The review of `{name}`.", data=text, flow_run_id=run
            )
            client.create_artifact(shown)
        for tick in ticks:
            flow_run_logger(tick).info("%s", f'Waiting for review. Open the subflow run "{name}", and choose Resume.')
            client.set_flow_run_name(tick.id, f"{name} waits for review")
        try:
            yield
        finally:
            with suppress(ObjectNotFound):
                for run in runs:
                    withdraw("review", run=run)
                for tick in ticks:
                    client.set_flow_run_name(tick.id, tick.name)


def _lineage() -> list[UUID]:
    return [UUID(str(run)) for run in (flow_run.id, flow_run.parent_flow_run_id) if run]


def _is_paused(client: SyncPrefectClient, runs: list[UUID]) -> bool:
    """Whether the first of the runs is paused. Raises `Withdrawn` unless all are live."""
    try:
        states = [client.read_flow_run(run).state_type for run in runs]
    except ObjectNotFound:
        raise Withdrawn(f"The run was deleted. {UNPUBLISHED}") from None
    if not set(states) <= {StateType.RUNNING, StateType.PAUSED}:
        raise Withdrawn(f"The run was cancelled. {UNPUBLISHED}")
    return states[0] is StateType.PAUSED
