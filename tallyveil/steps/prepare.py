"""Step 1: check the input, and freeze its cross-tabs and public geography in the workspace."""

import shutil
from pathlib import Path

from tallyveil.atomic import move_folder
from tallyveil.errors import ConfigError, RecordsRefused
from tallyveil.estimate.models import require_solver
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.files import exists
from tallyveil.inputs.reading import read_input
from tallyveil.privacy.ledger import FingerprintConflict, Fingerprints
from tallyveil.steps.run import Run


def prepare(run: Run) -> None:
    """Spends nothing. With the input gone, a run that was already charged goes on from what it froze."""
    require_solver(run.config.specification.document.solver.name)
    inputs = run.config.inputs
    sources = {"persons": inputs.persons, "units": inputs.units, "areas": inputs.areas}
    missing = [f"input.{name} ({path})" for name, path in sources.items() if path is not None and not exists(path)]
    charged = run.ledger.is_charged(run.charge.key)
    if missing:
        if not (charged and run.geography.exists()):
            raise ConfigError(f"Not found: {', '.join(missing)}. Paths are relative to the configuration file.")
        run.say(f"Not found: {', '.join(missing)}. Going on from what was frozen when this release was charged.")
        return
    scratch = run.folder / "incoming"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with read_input(run.config, run.workspace, scratch) as checked:
            # Measurements are filed by partition, so a charged run keeps the partitions that it began with.
            cuts = run.tree.cuts if charged and run.seed is None and run.geography.exists() else None
            tree = checked.write_geography(scratch / "geography", cuts)
            fingerprints = checked.fingerprints(scratch / "geography")
            _admit(run, fingerprints)
            crosstabs = Crosstabs(scratch / "crosstabs")
            checked.write_crosstabs(crosstabs, tree)
            crosstabs.write_fingerprints(fingerprints)
        for name in ("crosstabs", "geography"):
            _replace(run.folder / name, scratch / name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _admit(run: Run, fingerprints: Fingerprints) -> None:
    try:
        run.ledger.check(run.charge, fingerprints)
    except FingerprintConflict as conflict:
        if run.seed is None:
            raise run.workspace.refusal(str(conflict), kind=RecordsRefused) from None
        # An interrupted study of other records: nothing was spent on it, so it can go.
        shutil.rmtree(run.measurements, ignore_errors=True)
        run.ledger.path.unlink()


def _replace(folder: Path, fresh: Path) -> None:
    if folder.exists():
        folder.rename(fresh.with_name(f"old-{fresh.name}"))
    move_folder(fresh, folder)
