"""Step 4: run the gate on the staged files, and add the report and the manifest."""

import json
import shutil
from pathlib import Path

from tallyveil.errors import GateFailed
from tallyveil.gate.release import run_gate
from tallyveil.outputs.layout import MANIFEST, REPORT, SOLVING
from tallyveil.outputs.seeded import write_notice
from tallyveil.published.manifest import Manifest, describe, hash_files
from tallyveil.report.facts import facts_of
from tallyveil.report.release import write_report
from tallyveil.runtime.atomic import remove_partials
from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.reconcile import FOLLOWS, MARGINS


def validate(candidate: Candidate, workers: Workers) -> Manifest:
    """Run the gate, and write the report.

    Only a release that passes gets a manifest. One that fails leaves its report in the workspace.
    """
    stage, scratch = candidate.release.path, candidate.folder / "gate"
    (stage / MANIFEST).unlink(missing_ok=True)
    remove_partials(stage)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    gate = run_gate(
        candidate.specification, candidate.release, candidate.committed, candidate.tree.cuts, scratch, workers
    )
    manifest = describe(
        candidate.specification,
        candidate.provenance,
        candidate.options,
        gate,
        solving=_read_json(stage / SOLVING),
        margins_of_error=_read_json(candidate.folder / MARGINS),
        follows=_read_json(candidate.folder / FOLLOWS),
        partitions=candidate.tree.cuts,
    )
    facts = facts_of(manifest, candidate.release, candidate.estimation.solution, workers.count)
    if not gate.passed:
        folder = candidate.workspace.new_name("failed")
        folder.mkdir()
        write_report(facts, folder)
        shutil.rmtree(candidate.folder)
        raise GateFailed(
            f"The release failed the gate ({', '.join(gate.failed)}), so nothing was published. "
            f"See {folder / REPORT}. The measurements are kept: running again costs no budget.",
            report=folder,
        )
    if not candidate.provenance.private:
        write_notice(stage)
    write_report(facts, stage)
    known = {f"measurements/{name}": digest for name, digest in candidate.committed.items()}
    manifest = manifest.model_copy(update={"files": hash_files(stage, workers, known)})
    manifest.write(stage)
    return manifest


def _read_json(path: Path) -> object:
    """The file's content, or None where the gate has already found fault with it."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
