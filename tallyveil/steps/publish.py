"""Step 5: put a reviewer's approval, if there is one, into the validated release, and make it appear, whole."""

import json
import shutil
from pathlib import Path

from tallyveil.errors import GateFailed
from tallyveil.outputs.layout import FACTS, MANIFEST, PAGES
from tallyveil.outputs.seeded import destination
from tallyveil.published.manifest import Approval, hash_files
from tallyveil.published.opening import Published
from tallyveil.report.release import write_report
from tallyveil.runtime.atomic import move_folder, sha256
from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate


def publish(candidate: Candidate, out: Path, workers: Workers) -> None:
    """Publishes only the files that passed the gate, unchanged."""
    staged = candidate.release.path
    if not (staged / MANIFEST).exists():
        raise GateFailed("The release has not passed the gate, so it cannot be published. Validate it first.")
    if hash_files(staged, workers) != Published.open(staged).manifest.files:
        shutil.rmtree(candidate.folder)
        raise GateFailed("The release's files changed after the gate, so nothing was published. Run it again.")
    try:
        with destination(out, candidate.provenance.private) as target:
            move_folder(staged, target)
    finally:
        if not staged.exists():
            shutil.rmtree(candidate.folder)


def record_approval(candidate: Candidate, reviewer: str, date: str, seen: str) -> None:
    """`seen` is the hash of the manifest that was approved. Only the pages change, and `publish` checks all else."""
    stage = candidate.release.path

    def hashes() -> dict[str, str]:
        return {name: sha256(stage / name) for name in PAGES if (stage / name).is_file()}

    manifest, pages = Published.open(stage).manifest if sha256(stage / MANIFEST) == seen else None, hashes()
    if not manifest or pages != {name: manifest.files[name] for name in PAGES}:
        shutil.rmtree(candidate.folder)
        raise GateFailed("The release changed during its review, so nothing was published. Run it again.")
    review = Approval(reviewer=reviewer, date=date, manifest_sha256=seen, pages=pages)
    write_report(json.loads((stage / FACTS).read_bytes()) | {"review": review.model_dump()}, stage)
    manifest.model_copy(update={"review": review, "files": manifest.files | hashes()}).write(stage)
