"""What the service adds to a release: a watch on the input, the period before, and a reviewer's decision."""

import shutil
from pathlib import Path
from typing import Literal

from prefect.flow_runs import pause_flow_run
from prefect.input import RunInput
from pydantic import Field

from tallyveil.errors import ConfigError, Rejected
from tallyveil.service.periods import snapshot
from tallyveil.service.series import Event, Series
from tallyveil.spec.config import Config
from tallyveil.steps.draft import Draft
from tallyveil.tasks.step import say

REVIEW_SECONDS = 90 * 24 * 3600


class Review(RunInput):
    decision: Literal["approve", "reject"] = Field(description="Rejecting publishes nothing, and refunds no budget.")
    reviewer: str = Field(min_length=1, max_length=200, description="Your name, for the record.")
    note: str = Field("", max_length=2000, description="Why, for the record.")


class Oversight:
    """A release from the command line has none."""

    previous: Path | None = None

    def before_charge(self) -> None:
        """Raise to spend nothing."""

    def before_publish(self, draft: Draft) -> None:
        """Raise to publish nothing."""


class ServiceOversight(Oversight):
    def __init__(self, series: Series, config: Config, out: Path) -> None:
        self.series, self.config, self.out = series, config, out
        self.previous = series.newest(before=config.period)
        self._files = snapshot(config)

    def before_charge(self) -> None:
        if snapshot(self.config) != self._files:
            raise ConfigError("The input changed while it was read, so nothing was spent. Run again once it is whole.")

    def before_publish(self, draft: Draft) -> None:
        if not self.config.document.service.approval:
            return
        say("Waiting for review. Read the report under Artifacts, then choose Resume in the run's menu.")
        about = "This release has passed the gate. Its report is under **Artifacts**."
        review = pause_flow_run(Review.with_initial_data(description=about), timeout=REVIEW_SECONDS, poll_interval=3)
        outcome: Literal["approved", "rejected"] = "approved" if review.decision == "approve" else "rejected"
        self.series.record(Event(outcome, self.config.period, self.out.name, review.reviewer, review.note))
        verdict = f"{outcome.capitalize()} by {review.reviewer}{f': {review.note}' if review.note else ''}"
        say(verdict)
        if outcome == "rejected":
            shutil.rmtree(draft.folder)
            raise Rejected(f"{verdict.rstrip('.')}. Nothing was published, and the budget stays spent.")
