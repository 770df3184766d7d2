"""What a served configuration has released, what its reviewers decided, and one look for its new periods."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

import filelock

from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.outputs.layout import MANIFEST
from tallyveil.privacy.advice import revision_advice
from tallyveil.privacy.ledger import Charge, Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import write_json
from tallyveil.service.periods import changed_since, delivered, doubtful, misnamed, not_ready
from tallyveil.service.settings import LATEST, Service, existing_in, point_latest, releases_in
from tallyveil.spec.config import Config
from tallyveil.spec.period import PERIOD, in_order
from tallyveil.spec.schema import ScheduleSection

FORMAT_VERSION = 2
MOST_NAMED = 10


@dataclass(frozen=True)
class Event:
    """What happened to the release whose manifest has the hash `sha256`. Older events may have no hash."""

    outcome: Literal["released", "approved", "rejected"]
    period: str
    folder: str
    reviewer: str = ""
    note: str = ""
    sha256: str = ""
    at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


@dataclass(frozen=True)
class Held:
    """The release that a folder holds. A damaged manifest gives no `period`."""

    period: str | None
    sha256: str = ""


@dataclass(frozen=True)
class Series:
    """A configuration's releases. The workspace keeps their history, so an archived period stays released."""

    service: Service

    @cached_property
    def path(self) -> Path:
        identity = json.dumps([self.service.dataset, str(self.service.releases)])
        return self.service.workspace.folder("series") / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.json"

    @property
    def lock(self) -> filelock.BaseFileLock:
        """The lock that is held while a period is released. A process that holds it may take it again."""
        return filelock.FileLock(self.service.workspace.folder("locks") / f"{self.path.stem}.lock", is_singleton=True)

    @property
    def _writing(self) -> filelock.BaseFileLock:
        """The lock on the history and `latest`. A waiting review holds `lock`, and must not keep them stale."""
        path = self.service.workspace.folder("locks") / f"{self.path.stem}-history.lock"
        return filelock.FileLock(path, is_singleton=True)

    def events(self) -> list[Event]:
        try:
            document = json.loads(self.path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise ConfigError(f"{self.path} was written by a newer Tallyveil. Upgrade to use it.")
            return [Event(**event) for event in document["events"]]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f"The history of releases {self.path} is damaged. Restore it from a backup.") from None

    def record(self, event: Event) -> None:
        with self._writing:
            events = [asdict(each) for each in (*self.events(), event)]
            subject = {"dataset": self.service.dataset, "releases": str(self.service.releases)}
            write_json(self.path, {"format_version": FORMAT_VERSION, **subject, "events": events})

    def catch_up(self, made: Path | None = None) -> None:
        """Record each new release in the folder, whoever made it, and point `latest` to the newest.

        A copy of a recorded release is not new. `made` was just published, so it is no copy, whatever its hash.
        """
        with self._writing:
            held, released = self._held(), self._released()
            known = {event.sha256 or held.get(event.folder, Held(None)).sha256 for event in released}
            last = (released[-1].folder, released[-1].sha256) if released else None
            for name, release in held.items():
                fresh = made is not None and name == made.name and (name, release.sha256) != last
                if release.period is not None and (fresh or release.sha256 not in known):
                    self.record(Event("released", release.period, name, sha256=release.sha256))
                    known.add(release.sha256)
            if newest := self.newest():
                point_latest(newest)

    def newest(self) -> Path | None:
        """The last release of the last period, among the recorded ones that are still in the folder."""
        return next((folder for _, folder in self._present()), None)

    def before(self, period: str) -> list[Path]:
        """The releases of earlier periods whose manifests are as they were recorded, the newest first."""
        held = self._held()
        earlier = ((event, folder) for event, folder in self._present() if in_order(event.period) < in_order(period))
        return [folder for event, folder in earlier if event.sha256 in ("", held[folder.name].sha256)]

    def _present(self) -> list[tuple[Event, Path]]:
        """The recorded releases that are still in the folder, the newest first."""
        held, found = self._held(), []
        for at, event in enumerate(self._released()):
            # A damaged release keeps its place, or `verify` would pass an older one in its stead.
            there = event.folder in held and held[event.folder].period in (event.period, None)
            renamed = [name for name, release in held.items() if event.sha256 and release.sha256 == event.sha256]
            if there or renamed:
                found.append((in_order(event.period), at, event, event.folder if there else renamed[0]))
        return [(event, self.service.releases / name) for *_, event, name in sorted(found, reverse=True)]

    def find(self, name: str) -> Path:
        """The release that a form names."""
        if name != LATEST:
            return existing_in(self.service.releases, name)
        self.catch_up()
        if newest := self.newest():
            return newest
        raise ConfigError(f"{self.service.releases} holds no release of this data set yet. Run `release` first.")

    def rejections(self, period: str) -> list[Event]:
        return [event for event in self.events() if event.outcome == "rejected" and event.period == period]

    def due(self) -> list[str]:
        """The delivered periods that are neither released nor rejected nor doubtful, oldest first."""
        doubts = self._doubtful()
        return [period for period in self._new() if period not in doubts]

    def passed_over(self) -> list[str]:
        """A sentence on each delivery that the schedule will not release, with what to do about it."""
        why = misnamed(self.service.path.parent, self.service.template.document.input.persons)
        for period, doubt in self._doubtful().items():
            why[period] = f"{doubt}. Remove it, or if it is a period of its own, run `release` for it"
        measured = {charge.period: charge for charge in self.charges()}
        for period, event in self._settled().items():
            charge = measured.get(period)
            since = datetime.fromisoformat(charge.at if charge else event.at).timestamp() + 1  # times are rounded down
            if changed_since(self.service.template, period, since):
                revising = revision_advice(period, (charge.revision if charge else 1) + 1)
                why[period] = (
                    f"it was {event.outcome}, and its input was written after it was measured. To release a "
                    f"correction, at a second charge, {revising}. Then run `release` for it, with a new folder"
                )
        return [f"Passed over {name!r}: {reason}." for name, reason in why.items()]

    def charges(self) -> list[Charge]:
        """The charges of every period, which may each have a data set of its own."""
        accounts = Ledger(self.service.workspace.ledger).accounts()
        return [c for account in accounts for c in account.charges if c.dataset == self._dataset(c.period)]

    def require_known(self, config: Config) -> None:
        """Refuse a made-up period. It could match several periods' files, and have a data set and limit of its own."""
        charged = [charge.period for charge in self.charges()]
        if self.service.template.needs_period and config.period not in (*self._delivered(), *charged):
            raise ConfigError(f'No input has arrived for the period "{config.period}". Check its spelling.')

    def _released(self) -> list[Event]:
        return [event for event in self.events() if event.outcome == "released"]

    def _settled(self) -> dict[str, Event]:
        return {event.period: event for event in self.events() if event.outcome != "approved"}

    def _new(self) -> list[str]:
        settled = self._settled()
        return [period for period in self._delivered() if period not in settled and period != LATEST]

    def _doubtful(self) -> dict[str, str]:
        """Why each new period may be a stray. One that has been charged was asked for, or was not in doubt."""
        taken = self._settled().keys() | {charge.period for charge in self.charges()}
        new = [period for period in self._new() if period not in taken]
        return doubtful(new, taken - {""}, own_budgets=PERIOD in self.service.dataset)

    def _delivered(self) -> list[str]:
        """The periods that have input. Another input beside the persons, such as `2026-units.csv`, is no period."""
        template = self.service.template
        periods = delivered(self.service.path.parent, template.document.input.persons)
        sources = [str(source) for name, source in template.inputs.sources.items() if name != "persons"]
        others = {source.replace(PERIOD, period) for source in sources for period in periods}
        return [period for period in periods if str(template.inputs.persons).replace(PERIOD, period) not in others]

    def _dataset(self, period: str) -> str:
        return self.service.dataset.replace(PERIOD, period)

    def _held(self) -> dict[str, Held]:
        """The folders that may hold a private release of this data set, oldest first, and so before their copies."""
        folders = [folder for folder in releases_in(self.service.releases) if (folder / MANIFEST).is_file()]
        held = {}
        for folder in sorted(folders, key=lambda path: ((path / MANIFEST).stat().st_mtime, path.stat().st_ctime)):
            try:
                release = Published.open(folder)
            except ConfigError:
                held[folder.name] = Held(None)
                continue
            made = release.manifest.provenance
            if made.private and made.dataset == self._dataset(made.period):
                held[folder.name] = Held(made.period, release.digest)
        return held


def record_by_hand(config: Path, out: Path) -> None:
    """Tell a configuration's series, if it has one, of a release that the command line has published in its folder."""
    try:
        service = Service.load(config)
    except ConfigError:  # so it cannot be served
        return
    if out.resolve().parent == service.releases:
        series = Series(service)
        if series.path.exists() or {"service", "schedule"} & service.template.document.model_fields_set:
            series.catch_up(out)


class Tick:
    """One look for new periods, and its account of it. All that it says is public: periods' names, and charges."""

    def __init__(self, series: Series) -> None:
        self.series, self.passed_over = series, series.passed_over()
        self.settled: list[str] = []
        self._due, self._charged = series.due(), {charge.key for charge in series.charges()}
        self._stopped: list[str] = []

    def ready(self) -> Iterator[str]:
        """The due periods, up to the first that must wait."""
        service = self.series.service
        schedule = service.template.document.schedule or ScheduleSection(cron="")
        for period in self._due:
            try:
                reason = not_ready(service.config(period), schedule.quiet_seconds)
            except TallyveilError as error:  # the configuration was edited since the tick began
                reason = str(error)
            if reason:
                return self.stop(period, f"waits: {reason.rstrip('.')}.")
            yield period

    def settle(self, period: str, released: bool) -> None:
        self.settled.append(f"{'Released' if released else 'Rejected'} {period}.")

    def stop(self, period: str, why: str) -> None:
        later = self._due[self._due.index(period) + 1 :]
        self._stopped = [f"{period} {why}", *([f"That holds back {', '.join(later)}."] if later else [])]

    def summary(self) -> str:
        done = " ".join([*(self.settled or ([] if self._stopped else ["There is no new period."])), self._spending()])
        rest = len(self.passed_over) - MOST_NAMED
        more = [f"The log names {rest} more."] if rest > 0 else []
        return "\n".join([done, *self._stopped, *self.passed_over[:MOST_NAMED], *more])

    def _spending(self) -> str:
        try:
            new = [charge for charge in self.series.charges() if charge.key not in self._charged]
        except TallyveilError:
            return "The ledger cannot say what this run spent."
        amounts = ", ".join(f"rho {float(charge.rho):.6g} on {charge.period}" for charge in new)
        return f"This run spent {amounts}." if new else "This run spent nothing."
