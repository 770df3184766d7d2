"""What a served configuration lets its runs do. A form chooses only within it."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

from tallyveil.errors import ConfigError
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config, load_config
from tallyveil.spec.options import Options
from tallyveil.spec.period import PERIOD
from tallyveil.survey.spec import load_survey

# The configuration reaches a run in its environment, where no form can change it.
CONFIG_VARIABLE = "TALLYVEIL_SERVED_CONFIG"


@dataclass(frozen=True, eq=False)
class Service:
    """`template` is the configuration with any {period} unfilled."""

    path: Path
    template: Config
    options: Options
    releases: Path
    evaluations: Path
    workspace: Workspace

    @classmethod
    def load(cls, path: Path) -> "Service":
        config, workspace = load_config(path), Workspace.open()
        if config.period and (unfilled := load_config(path, "")).needs_period:
            config = unfilled
        if config.needs_period and config.document.revision != 1:
            raise ConfigError(
                "`revision` would measure every period again when it is next run. Remove it, and name the corrected "
                'period alone, as in: revisions = { "2026-03" = 2 }'
            )
        keys = config.document.service
        releases = _folder(path, keys.releases)
        evaluations = _folder(path, keys.evaluations) if keys.evaluations else workspace.home / "evaluations"
        for name, confidential in (("service.evaluations", evaluations), ("The workspace", workspace.home)):
            if confidential.resolve().is_relative_to(releases):
                raise ConfigError(f"{name} is confidential, and lies within the public service.releases. Move one.")
        options = Options(**keys.model_dump(include={field.name for field in fields(Options)}, exclude_none=True))
        return cls(path, config, options, releases, evaluations, workspace)

    @property
    def dataset(self) -> str:
        return self.template.dataset

    @property
    def name(self) -> str:
        return slug(self.dataset.replace(PERIOD, ""))

    def config(self, period: str) -> Config:
        if self.template.needs_period != bool(period):
            raise ConfigError(
                f"The input's path has no {PERIOD}, so leave the period blank." if period else "Give a period."
            )
        return load_config(self.path, period or None)


@dataclass(frozen=True)
class SurveyService:
    path: Path
    reports: Path
    releases: Path

    @classmethod
    def load(cls, path: Path) -> "SurveyService":
        keys = load_survey(path).service
        return cls(path, path.parent / Path(keys.reports).expanduser(), _folder(path, keys.releases))

    @property
    def name(self) -> str:
        return slug(f"{self.path.parent.name} {self.path.stem}")


def _folder(config: Path, name: str) -> Path:
    return (config.parent / Path(name).expanduser()).resolve()


def slug(text: str) -> str:
    """The text without the characters that Prefect refuses in a deployment's name, or a disk in a file's."""
    return re.sub(r"\W+", "-", text).strip("-")[:80] or "tallyveil"
