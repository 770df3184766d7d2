"""A study from start to finish. It never opens the ledger, and spends nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.evaluation.comparison import NOTICE, WARNING
from tallyveil.evaluation.subjects import open_subjects
from tallyveil.inputs.reading import read_input
from tallyveil.published.opening import Published
from tallyveil.risk.linking import AttackGoal
from tallyveil.risk.methods import Comparison, compare_methods
from tallyveil.risk.page import risk_page
from tallyveil.risk.rivals import LARGEST_CHANGE, VARIANCE
from tallyveil.risk.territory import Territory, read_territory
from tallyveil.runtime.atomic import private_folder, write_json
from tallyveil.runtime.workers import Progress
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config

FORMAT_VERSION = 1
PAGE, FIGURES = "risk.html", "risk.json"
WRITTEN = "The study is {}. It is CONFIDENTIAL: keep it as you keep the records."


@dataclass(frozen=True)
class Study:
    config: Config
    release: Published
    question: AttackGoal
    swap_share: float
    out: Path

    @classmethod
    def open(
        cls, config: Path, release: Path, known: Sequence[str], secret: Sequence[str], swap_share: float, out: Path
    ) -> "Study":
        """Open a study, refusing whatever can be refused without opening anything confidential."""
        if not 0 <= swap_share <= 1:
            raise ConfigError(f"--swap-share is {swap_share:g}. Give a share from 0 to 1, such as 0.5 for half.")
        loaded, (subject,) = open_subjects(config, [release], out)
        specification = subject.release.manifest.specification
        question = AttackGoal.of(specification, known, secret)
        if not specification.tables_of(specification.persons):
            raise ConfigError(f"{release} has no table of persons to rebuild them from. Study a release that has one.")
        return cls(loaded, subject.release, question, swap_share, out)

    def run(self, workspace: Workspace, progress: Progress = lambda label, done, total: None) -> None:
        """Write the new, private folder `out`. The other methods' tables and the rebuilt records stay in memory."""
        specification, random = self.release.manifest.specification, np.random.default_rng(0)
        self.release.microdata(specification.persons.name)  # hash the files before the input is read
        with workspace.confidential():
            with (
                workspace.scratch() as scratch,
                read_input(self.config, workspace, scratch / "input", measured=True) as checked,
            ):
                territory = read_territory(checked, self.release, workspace, scratch, random)
            findings = compare_methods(specification, territory, self.question, self.swap_share, random, progress)
            figures = self._figures(territory, findings)
            with private_folder(self.out) as folder:
                write_json(folder / FIGURES, figures)
                for name, text in {PAGE: risk_page(figures), NOTICE: WARNING + "\n"}.items():
                    (folder / name).write_text(text, encoding="utf-8")

    def _figures(self, territory: Territory, findings: Comparison) -> dict[str, Any]:
        """The study's figures, as `risk.json` holds them. `docs/risk.md` defines each."""
        manifest = self.release.manifest
        used = [table.name for table in territory.lines.cells]
        return {
            "format_version": FORMAT_VERSION,
            "confidential": True,
            "warning": WARNING,
            "software": f"tallyveil {version('tallyveil')}",
            "dataset": self.config.dataset,
            "period": self.config.period,
            "release": {"folder": str(self.release.path)}
            | {key: getattr(manifest, key) for key in ("private", "seed", "revision")}
            | manifest.budget,
            "leaf": manifest.specification.hierarchy.leaf,
            "known": [axis.name for axis in self.question.known],
            "secret": [axis.name for axis in self.question.secret],
            "tables": used,
            "tables_left_out": [table.name for table in manifest.specification.tables if table.name not in used],
            "sample": territory.sample and asdict(territory.sample),
            "swapping": {
                "of": "persons" if territory.true.home is None else "households",
                "share_asked": self.swap_share,
                "share_swapped": findings.share_swapped,
            },
            "cell_key": {"largest_change": LARGEST_CHANGE, "variance": VARIANCE},
        } | {key: value for key, value in asdict(findings).items() if key != "share_swapped"}
