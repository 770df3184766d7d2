"""Start a candidate from a published release's measurements, invariants and geography. Nothing else is needed."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import duckdb
import filelock

from tallyveil import sql
from tallyveil.errors import ConfigError, DiskFull
from tallyveil.geography.public import DESCRIPTIONS, FOLDERS
from tallyveil.geography.tree import build_tree
from tallyveil.measure.files import planned_files
from tallyveil.outputs.layout import EARLIER
from tallyveil.outputs.seeded import is_marked, mark_files
from tallyveil.published.carried import changed_in, of_past
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import new_folder, remove_partials, require_new, sha256
from tallyveil.runtime.workspace import Workspace, is_disk_full
from tallyveil.spec.options import Options
from tallyveil.steps.candidate import Candidate


@contextmanager
def reopen(release: Published, out: Path, options: Options, workspace: Workspace) -> Iterator[Candidate]:
    """The ledger is not touched. An interrupted candidate of the same release and options is taken up."""
    require_new(out)
    release.require_published().require_outside(out)
    manifest = release.manifest
    for public in (*FOLDERS, *DESCRIPTIONS, "measurements"):
        release.folder(public)
    if manifest.follows and changed_in(release.past, of_past, manifest.follows.manifest_sha256):
        raise ConfigError(f"{release.past.path} is missing or has changed. Copy the release again.")
    name = hashlib.sha256(repr([version("tallyveil"), release.digest, options]).encode()).hexdigest()[:24]
    folder = workspace.folder("reconciled") / name
    geography, specification = folder / "geography", manifest.specification.publishable
    with filelock.FileLock(workspace.folder("locks") / f"{name}.lock"):
        try:
            require_new(out)
            remove_partials(folder)
            if not geography.exists():
                index_geography(release, geography, (*FOLDERS, *DESCRIPTIONS))
            measurements, committed = _measurements(release, folder / "measurements")
            yield Candidate(
                specification,
                manifest.provenance,
                options,
                geography,
                measurements,
                committed,
                folder / "draft",
                workspace,
                release.path / EARLIER if specification.earlier else None,
                Published.open(release.past.path) if manifest.follows else None,
            )
        except Exception as error:
            if is_disk_full(error):
                raise DiskFull(workspace.home) from None
            raise
        shutil.rmtree(folder)


def _measurements(release: Published, copies: Path) -> tuple[Path, dict[str, str]]:
    """The measurements' folder and hashes. Seeded ones that an old version left unmarked get marked copies."""
    folder, committed = release.measurements, release.manifest.measurements
    if release.private or all(is_marked(folder / name) for name in committed):
        return folder, committed
    copies.mkdir(exist_ok=True)
    mark_files([shutil.copyfile(folder / name, copies / name) for name in committed])
    return copies, {name: sha256(copies / name) for name in committed}


def index_geography(release: Published, geography: Path, folders: Sequence[str]) -> None:
    """Copy the public `folders`, and build the tree that the measurements were cut by."""
    specification, cuts = release.manifest.specification, release.manifest.partitions
    with new_folder(geography) as partial, sql.connect(geography.parent) as database:
        for public in folders:
            (partial / public).mkdir()
            for path in release.folder(public).glob("*.parquet"):
                shutil.copyfile(path, partial / public / path.name)
        try:
            tree = build_tree(database, specification, partial, partial / "tree", cuts)
            whole = all(len(tree.parents(d, range(starts[-1] + 1))) == starts[-1] for d, starts in enumerate(cuts))
            whole = whole and planned_files(specification, tree) == release.manifest.measurements.keys()
            del tree  # Windows cannot rename a folder while its files are mapped
        except (duckdb.Error, LookupError, ValueError) as error:
            if is_disk_full(error) or isinstance(error, duckdb.OperationalError | duckdb.InterruptException):
                raise  # the machine's fault, not the release's
            whole = False
        if not whole:
            raise ConfigError(
                f"The geography and measurements in {release.path} do not fit together. Get a fresh copy."
            )
