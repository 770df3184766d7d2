"""What the service adds to a release: a watch on the input, the period before, and a reviewer's decision."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from prefect.input import RunInput
from pydantic import Field, WithJsonSchema

from tallyveil.errors import ConfigError, Rejected
from tallyveil.outputs.layout import MANIFEST, REPORT
from tallyveil.runtime.atomic import sha256
from tallyveil.service.forms import verbatim, worded
from tallyveil.service.periods import snapshot
from tallyveil.service.reports import share
from tallyveil.service.series import Event, Series
from tallyveil.spec.config import Config
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.publish import record_approval
from tallyveil.steps.run import Run
from tallyveil.tasks.attempt import Attempt
from tallyveil.tasks.step import say
from tallyveil.tasks.waiting import answer_to, require_wanted, shown_in_parent

# Any character but a space, a control or one that prints as nothing. Python, pydantic and browsers all read this.
VISIBLE = "[^\\s\\x00-\\x1f\\x7f-\\xa0\\xad\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufeff]"
NAME = WithJsonSchema({"type": "string", **worded({"pattern": VISIBLE, "maxLength": 200}, "Your name")})


class Review(RunInput):
    decision: Literal["approve", "reject"] = Field(description="Rejecting publishes nothing, and refunds no budget.")
    reviewer: Annotated[str, NAME] = Field(
        max_length=200, pattern=VISIBLE, description="Your name. An approved release shows it."
    )
    note: str = Field("", max_length=2000, description="Why, for the record. It is not published.")


def ask_for_review(digest: str, report: str, notes: Path, accepted: Mapping[str, str], days: float) -> Review:
    """Pause for a decision on the release whose manifest has this hash. A form opened for another is refused."""
    words = "The hash of the release that waits now, as a newly opened form gives it"
    this = WithJsonSchema({"type": "string", **worded({"const": digest}, words)})

    class ReviewOfRelease(Review):
        release: Annotated[str, this] = Field(
            digest, pattern=f"^{digest}$", description="The hash that is shown with its report."
        )

    about = (
        f"Release `{digest[:12]}` has passed the gate. **[Read its report]({report})** before you decide, and the "
        f"confidential notes on its input, in this file on the service's machine: {verbatim(str(notes))}"
    )
    if accepted:
        about += "\n\nIts `[accept]` lets these findings through, should they occur:\n"
        about += "".join(f"\n- **{verbatim(name)}**: {verbatim(reason)}" for name, reason in accepted.items())
    message = "Waiting for review. Choose Resume in the run's menu: the form links to the report."
    say(message)
    with shown_in_parent(report):
        return answer_to(ReviewOfRelease.with_initial_data(description=about), message, days)


class Oversight:
    """A release from the command line has none."""

    previous: Path | None = None

    def before_charge(self, run: Run) -> None:
        """Raise to spend nothing."""

    def before_publish(self, candidate: Candidate) -> None:
        """Raise to publish nothing."""


class ServiceOversight(Oversight):
    def __init__(self, series: Series, config: Config, out: Path, attempt: Attempt, notes: Path) -> None:
        self.series, self.config, self.out, self.attempt, self.notes = series, config, out, attempt, notes
        self.previous = series.newest(before=config.period)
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

    def _review(self, candidate: Candidate) -> None:
        keys = self.config.document.service
        seen = sha256(candidate.release.path / MANIFEST)
        report = share(candidate.workspace, candidate.release.path / REPORT)
        review = ask_for_review(seen, report, self.notes, candidate.provenance.accepted, keys.review_days)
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
