"""`tallyveil check`: screen a release as its first steps would, say what was understood, and keep nothing."""

from tallyveil.findings import Tell
from tallyveil.inputs.reading import missing_inputs, not_found, read_input
from tallyveil.inputs.summary import summary
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.options import Options
from tallyveil.steps.measure import require_intact
from tallyveil.steps.run import Run, Say
from tallyveil.steps.screening import after_reading, before_reading, described_areas, judge, require_admitted
from tallyveil.steps.space import require_space


def check(config: Config, workspace: Workspace, say: Say, tell: Tell) -> bool:
    """Raises what a release into the configuration's folder would. True if that would be a new charge."""
    run = Run.of(config, config.folder / "release", workspace, None, Options(), say, tell)
    if missing := missing_inputs(config):
        raise not_found(missing)
    findings = before_reading(run)
    with workspace.scratch() as scratch, read_input(run.config, workspace, scratch, measured=run.is_charged) as checked:
        geography = scratch / "geography"
        tree = checked.write_geography(geography, run.ledger.cuts(run.key))
        findings += after_reading(run, checked, geography, checked.headcounts(geography))
        described, found = described_areas(run, geography, lambda: checked.people)
        for line in summary(checked, tree, described):
            say(line)
        judge(run, [*findings, *found])
        require_admitted(run, checked.fingerprints(geography))
        require_intact(run, tree, Workers())
        require_space(run, geography, 1)
    return run.is_new
