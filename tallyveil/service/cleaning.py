"""Remove the confidential cross-tabs that no run needs any more."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from tallyveil.atomic import remove_partials
from tallyveil.privacy.ledger import Ledger
from tallyveil.workspace import Workspace

# With what a kill can leave of them.
CONFIDENTIAL = ("crosstabs", ".crosstabs.*", "incoming")


@dataclass(frozen=True)
class Cleaned:
    """One run that had cross-tabs. `kept_because` is empty if they were removed."""

    folder: Path
    size: int
    kept_because: str = ""


def clean(workspace: Workspace, dry_run: bool = False) -> Iterator[Cleaned]:
    """A run needs its cross-tabs from its charge until its last measurement, which is when its first draft starts."""
    ledger = Ledger(workspace.ledger)
    for run in sorted([*workspace.home.glob("runs/*"), *workspace.home.glob("seeded/*")]):
        if not (folders := [path for pattern in CONFIDENTIAL for path in run.glob(pattern)]):
            continue
        try:
            with filelock.FileLock(workspace.folder("locks") / f"{run.name}.lock", timeout=0):
                size = sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())
                if ledger.is_charged(run.name) and not (run / "drafts").exists():
                    yield Cleaned(run, size, "it was charged and has not finished measuring")
                    continue
                for folder in () if dry_run else folders:
                    shutil.rmtree(folder)
                if not dry_run:
                    remove_partials(run / "measurements")  # a second draw that a cluster finished late
                yield Cleaned(run, size)
        except filelock.Timeout:
            yield Cleaned(run, 0, "it is running")
