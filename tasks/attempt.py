"""What an attempt at a served run may do, given the attempts before it.

Retry, and the start after a kill, run a flow again on the configuration as it is by then. So the first attempt labels
its run with what was asked for, and the later ones are held to that. Prefect stores labels, so they are public.
"""

import hashlib
import json
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from tallyveil.errors import ConfigError
from tallyveil.service.series import Series
from tallyveil.spec.config import Config

RELEASE, SETTINGS, FOLDER = "tallyveil.release", "tallyveil.settings", "tallyveil.folder"
ANEW = "Nothing was spent. If that is wanted, start a new run of `release`."


@dataclass(frozen=True)
class Attempt:
    """One attempt at a run. `states` are the run's so far, and `labels` those that its earlier attempts left."""

    is_retry: bool = False
    of_tick: bool = False
    states: list[State[Any]] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def current(cls) -> "Attempt":
        """The attempt under way. A release that a tick starts is new each time, and is a retry if its tick is."""
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(UUID(flow_run.id))
            if of_tick := run.deployment_id is None and flow_run.parent_flow_run_id is not None:
                run = client.read_flow_run(UUID(str(flow_run.parent_flow_run_id)))
            states = client.read_flow_run_states(run.id)
        is_retry = run.run_count > 1 or any(state.is_final() for state in states)
        return cls(True, False, states, run.labels) if is_retry and not of_tick else cls(is_retry, of_tick)

    def finished(self) -> str | None:
        """The verdict of an earlier attempt that did the run's work. A state that a person set does not count."""
        for before, state in pairwise(self.states):
            if before.is_running() and state.name == "Completed":
                return state.message or ""
        endings, folder = [state for state in self.states if state.is_final()], self.labels.get(FOLDER)
        interrupted = endings and not endings[-1].is_failed()
        return f"Published {folder}" if interrupted and folder and Path(folder).exists() else None

    @staticmethod
    def publishing(out: Path) -> None:
        """Label the run with its folder first, in case the run is killed after it appears."""
        _label({FOLDER: str(out)})

    def require_same_release(self, config: Config) -> None:
        """The first attempt records which release is asked for. A later one is refused any other."""
        now = _release(config)
        if not self.is_retry:
            _label({RELEASE: now, SETTINGS: _settings(config)})
        elif (asked := self.labels.get(RELEASE, now)) != now:
            raise ConfigError(f"This run was started for {asked}, and the configuration now gives {now}. {ANEW}")

    def require_charge_asked_for(self, series: Series, config: Config) -> None:
        """Raise unless this attempt may make a new charge."""
        charges = series.charges()
        if series.service.template.needs_period:
            charges = [charge for charge in charges if charge.period == config.period]
        revision = config.document.revision
        if RELEASE in self.labels:
            measured = any((charge.period, charge.revision) == (config.period, revision) for charge in charges)
            allowed = not measured or self.labels.get(SETTINGS) == _settings(config)
        elif self.is_retry:  # of a tick, or of a run that never read the configuration: no revision was named
            allowed = not charges and revision == 1
        else:
            allowed = not (self.of_tick and charges)
        if not allowed:
            raise ConfigError(f"This would be a new charge, for {_release(config)}, which nobody asked for. {ANEW}")


def _release(config: Config) -> str:
    period = f", period {config.period}" if config.period else ""
    return f"revision {config.document.revision} of {json.dumps(config.dataset, ensure_ascii=False)}{period}"


def _settings(config: Config) -> str:
    """A digest of all in the configuration that could make one revision need a second charge."""
    text = config.document.model_dump_json(exclude={"service", "schedule", "evaluation", "accept", "revisions"})
    return hashlib.sha256(text.encode()).hexdigest()


def _label(labels: dict[str, Any]) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(UUID(flow_run.id), labels)
