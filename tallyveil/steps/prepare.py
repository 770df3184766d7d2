"""Step 1: check the input, and freeze its cross-tabs and public geography in the workspace."""

import shutil
from pathlib import Path

from tallyveil.errors import ConfigError, MeasurementsLost, RecordsRefused
from tallyveil.estimate.exact import announcement, published_exactly
from tallyveil.estimate.solve.models import require_solver
from tallyveil.geography.public import PublicFolder
from tallyveil.inputs.cautions import cautions, describe_rows
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.names import configured_names
from tallyveil.inputs.reading import missing_inputs, read_input, refusing
from tallyveil.privacy.ledger import FingerprintConflict, Fingerprints
from tallyveil.published.opening import Published
from tallyveil.readers import exists
from tallyveil.runtime.atomic import replace_folder
from tallyveil.runtime.parquet import write_file
from tallyveil.spec.limits import require_computable_noise
from tallyveil.steps.extending import open_earlier, require_extensible, require_same_geography
from tallyveil.steps.frozen import require_obedient, require_same_kinds
from tallyveil.steps.run import Run


def prepare(run: Run) -> None:
    """Spends nothing. With the input gone, a run that was already charged goes on from what it froze."""
    require_solver(run.config.specification.document.solver.name)
    scratch = run.folder / "incoming"
    shutil.rmtree(scratch, ignore_errors=True)
    ledger, key = run.ledger, run.charge.key
    charged = ledger.is_charged(key)
    if not charged:
        require_computable_noise(run.config.specification)
    if not charged and run.seed is None:
        _require_whole_ledger(run)
    if run.config.inputs.earlier:
        with run.workspace.scratch() as folder:
            require_extensible(run.config.specification, _earlier(run), run.seed is None, folder)
    if missing := missing_inputs(run.config):
        if not (charged and run.geography.exists()):
            raise ConfigError(f"Not found: {', '.join(missing)}. Paths are relative to the configuration file.")
        require_obedient(run)
        run.say(f"Not found: {', '.join(missing)}. Going on from what was frozen when this release was charged.")
    else:
        _freeze(run, scratch, measured=charged and run.seed is None)
    _name_areas(run)
    _announce(run)


def _name_areas(run: Run) -> None:
    """Names are no part of what is measured, so a charged release takes new ones even with its records gone."""
    source, public = run.config.inputs.names, PublicFolder(run.geography)
    if source is None:
        public.names.unlink(missing_ok=True)
    elif exists(source):
        with run.workspace.scratch() as scratch, refusing(run.workspace):
            write_file(configured_names(run.config, public, scratch, run.tell).rows, public.names)
    elif not public.names.exists():
        raise ConfigError(f"Not found: input.names ({source}). Paths are relative to the configuration file.")


def _freeze(run: Run, scratch: Path, measured: bool) -> None:
    ledger, key, universes = run.ledger, run.charge.key, run.config.specification.universes
    # Only version 1 charged without headcounts. That public fact picks the reading, and the records never do.
    as_in_version_1 = measured and ledger.headcounts(key) is None
    try:
        with read_input(run.config, run.workspace, scratch, False, measured, as_in_version_1) as checked:
            # A seeded run may be given other records, which its earlier partitions would not fit.
            tree = checked.write_geography(scratch / "geography", ledger.cuts(key) if run.seed is None else None)
            if run.config.inputs.earlier:
                require_same_geography(_earlier(run), PublicFolder(scratch / "geography"), scratch)
            fingerprints = checked.fingerprints(scratch / "geography")
            _admit(run, fingerprints, scratch / "geography")
            for line in (
                *(describe_rows(checked, u.name) for u in universes if u.name in checked.readings),
                *cautions(checked),
            ):
                run.tell(line)
            if as_in_version_1 and any(
                reading.shortened or reading.missing_counted for reading in checked.readings.values()
            ):
                run.tell(
                    "Warning: an earlier version measured this input, and may have read it otherwise: it dropped an "
                    "id's decimals of zero, and counted codes that a file declares missing. This release keeps that "
                    "reading. A new period or revision is read as `tallyveil check` shows."
                )
            if unmeasured := run.planned(tree) - ledger.commits(key).keys():
                crosstabs = Crosstabs(scratch / "crosstabs")
                checked.write_crosstabs(crosstabs, tree)
                crosstabs.write_fingerprints(fingerprints)
        del tree  # Windows cannot rename a folder while its files are mapped
        if unmeasured:
            replace_folder(scratch / "crosstabs", run.crosstabs)
        replace_folder(scratch / "geography", run.geography)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _earlier(run: Run) -> Published:
    assert run.config.inputs.earlier
    return open_earlier(run.config.specification, run.config.inputs.earlier)


def _announce(run: Run) -> None:
    run.say(announcement(published_exactly(run.config.specification, run.tree, PublicFolder(run.geography).groupings)))


def _require_whole_ledger(run: Run) -> None:
    """Measurements with no charge show that the ledger was lost or rolled back, and would give budget anew."""
    for folder in sorted(run.folder.parent.iterdir()):
        if any(folder.glob("measurements/*.parquet")) and not run.ledger.is_charged(folder.name):
            raise MeasurementsLost(
                f"{folder} holds measurements of which the ledger {run.ledger.path} has no record, so it no longer "
                "knows what has been spent. Nothing new is charged until the ledger is restored from a backup. "
                "If there is none, moving that folder out of the workspace forgets its charge for good."
            )


def _admit(run: Run, fingerprints: Fingerprints, geography: Path) -> None:
    try:
        run.ledger.check(run.charge, fingerprints)
    except FingerprintConflict as conflict:
        if run.seed is None:
            require_same_kinds(run, geography)
            raise run.workspace.refusal(str(conflict), kind=RecordsRefused) from None
        # An interrupted study of other records: nothing was spent on it, so it can go.
        shutil.rmtree(run.measurements, ignore_errors=True)
        run.ledger.path.unlink()
