"""Step 4: run the gate on the staged files, and add the report and the manifest."""

import json
import math
import shutil
from functools import partial
from pathlib import Path

from tallyveil.engines.forecasts import Accuracy, forecasts, outline_of, predictable
from tallyveil.errors import GateFailed
from tallyveil.forecast.outline import Outline
from tallyveil.forecast.spine import spine_of
from tallyveil.forecast.tables import tables_of
from tallyveil.gate.release import run_gate
from tallyveil.geography.public import PublicFolder
from tallyveil.outputs.layout import MANIFEST, REPORT, SOLVING
from tallyveil.outputs.seeded import write_notice
from tallyveil.published.manifest import Manifest, StatedMargins, describe, hash_files
from tallyveil.report.accuracy import ExpectedError, ExpectedErrors, TableErrors
from tallyveil.report.facts import Described, facts_of
from tallyveil.report.release import write_report
from tallyveil.runtime.atomic import remove_partials
from tallyveil.runtime.workers import Workers
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.reconcile import MARGINS

# The report shows two digits, so it samples fewer of a level's areas than a plan does.
MOST_AREAS = 100
# The mean absolute value of a normal error, over its standard error.
MEAN_OVER_STANDARD = math.sqrt(2 / math.pi)


def validate(candidate: Candidate, workers: Workers, previous: Path | None = None) -> Manifest:
    """Run the gate, and write the report.

    Only a release that passes gets a manifest. One that fails leaves its report in the workspace.

    The report shows the change from `previous`, the release of the period before.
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
        partitions=candidate.tree.cuts,
    )
    errors = partial(expected_errors, candidate, manifest.margins_of_error)
    subject = Described(candidate.release, candidate.estimation.solution, errors, previous)
    facts = facts_of(manifest, subject, workers.count)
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


def expected_errors(candidate: Candidate, margins: StatedMargins | None) -> ExpectedErrors:
    specification, spine = candidate.specification, spine_of(candidate.tree, PublicFolder(candidate.geography), ())
    outline = Outline(spine, min(outline_of(specification, spine).most, MOST_AREAS))
    tables = tables_of(specification)
    (forecast,) = forecasts(specification, outline, tables, predictable(specification, outline))
    rerun = {(each.universe, each.table, each.level): each.error for each in margins.errors} if margins else {}
    rows = []
    for table in (*tables, *(specification.tables_of(specification.members) if specification.members else ())):
        name, errors = table.name if table in specification.tables else None, {}
        for level in spine.groupings:
            if table.depth >= specification.hierarchy.depth_needed(level):
                planned = forecast.accuracy.get((table.name, level))
                errors[level] = _error(planned, rerun.get((table.universe, name, level)))
        rows.append(TableErrors(name, table.title, table.universe, errors))
    return ExpectedErrors("replicates" if rerun else "planner", list(spine.groupings), rows)


def _error(planned: Accuracy | None, rerun: float | None) -> ExpectedError:
    if planned and planned.exact:
        return ExpectedError("exact", 0.0)
    if rerun is not None:
        return ExpectedError("noisy", rerun)
    if planned and planned.held:
        return ExpectedError("earlier")
    if planned and math.isfinite(planned.standard_error):
        return ExpectedError("noisy", float(f"{MEAN_OVER_STANDARD * planned.standard_error:.3g}"))
    return ExpectedError("unmeasured" if planned else "unknown")
