"""Where a served run's words go: public ones to the service's log, and all others to files in the workspace."""

import hashlib
import json
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TextIO

from tallyveil.findings import Finding
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.settings import slug
from tallyveil.spec.config import Config


@cache
def service_log() -> TextIO:
    """Take standard output for the caller alone, for the rest of this process.

    Whatever else the process or its workers print, on either stream, goes to the workspace's `errors/output.txt`.
    A library's warning, or a panic in compiled code, may quote records.
    """
    log = os.fdopen(os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding, errors="backslashreplace")
    with (Workspace.open().folder("errors") / "output.txt").open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    return log


@dataclass(frozen=True)
class Notes:
    """The confidential file of findings on one revision of one period.

    Every run adds to it, since one that reuses measurements does not find again all that the charging run found.
    """

    path: Path

    @classmethod
    def begin(cls, workspace: Workspace, config: Config, run: str) -> "Notes":
        """Start a run's notes. The file is made at once and named by public facts, so that it tells nothing unread."""
        facts = [config.dataset, config.period, config.document.revision]
        words, digest = slug(" ".join(map(str, facts)))[:50], hashlib.sha256(json.dumps(facts).encode()).hexdigest()
        notes = cls(workspace.folder("notes") / f"{words}-{digest[:8]}.txt")
        notes.add(f"\n== CONFIDENTIAL: the findings of {run}, {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC")
        return notes

    def add(self, finding: Finding | str) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{finding}\n")
