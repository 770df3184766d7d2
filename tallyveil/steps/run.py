"""One release in the making: its options, and its place in the workspace."""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import filelock

from tallyveil.errors import ConfigError, DiskFull, LedgerDamaged
from tallyveil.findings import Tell
from tallyveil.geography.public import DESCRIPTIONS, PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.measure.files import planned_files
from tallyveil.privacy.ledger import Charge, Ledger
from tallyveil.published.lifetime import Lifetime, Spent
from tallyveil.published.manifest import Provenance
from tallyveil.published.opening import Published, releases_within
from tallyveil.runtime.atomic import remove_partials, require_new, restore_folder, sha256, sync, write_json
from tallyveil.runtime.workspace import Workspace, is_disk_full
from tallyveil.spec.config import Config
from tallyveil.spec.options import Options
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.following import open_past
from tallyveil.steps.terms import as_charged, as_new, digest

FORMAT_VERSION = 1
Say = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Run:
    """`config` is the `stated` configuration under the terms of its charge, or else the present defaults.

    `say` receives public messages. `tell` receives findings, some of which are for the terminal alone.
    """

    stated: Config
    config: Config
    key: str
    out: Path
    workspace: Workspace
    seed: int | None
    options: Options
    say: Say
    tell: Tell
    past: Published | None = None  # the release that it follows

    @classmethod
    def of(
        cls, config: Config, out: Path, workspace: Workspace, seed: int | None, options: Options, say: Say, tell: Tell
    ) -> "Run":
        charged = as_charged(config, workspace) if seed is None else None
        return cls(config, *(charged or as_new(config, workspace)), out, workspace, seed, options, say, tell)

    @cached_property
    def charge(self) -> Charge:
        document, rho = self.config.document, self.config.specification.charge
        return Charge(self.key, document.dataset, document.period, document.revision, rho)

    @property
    def is_charged(self) -> bool:
        """Whether the workspace's ledger has its charge. It never has a seeded run's."""
        return self.seed is None and self.ledger.is_charged(self.key)

    @property
    def is_new(self) -> bool:
        """Whether it would be a new charge."""
        return self.seed is None and not self.is_charged

    @property
    def folder(self) -> Path:
        if self.seed is None:
            return self.workspace.home / "runs" / self.key
        return self.workspace.home / "seeded" / f"{self.key}-{self.seed}"

    @property
    def ledger(self) -> Ledger:
        """A seeded run stays outside the real ledger, and keeps one of its own for its commits."""
        return Ledger(self.workspace.ledger if self.seed is None else self.folder / "commits.sqlite")

    @property
    def geography(self) -> Path:
        return self.folder / "geography"

    @property
    def tree(self) -> Tree:
        return Tree(self.geography / "tree")

    @property
    def crosstabs(self) -> Path:
        return self.folder / "crosstabs"

    @property
    def measurements(self) -> Path:
        return self.folder / "measurements"

    @property
    def provenance(self) -> Provenance:
        return Provenance.of(self.config, self.seed)

    def planned(self, tree: Tree) -> set[str]:
        return planned_files(self.config.specification, tree)

    def lifetime(self) -> Lifetime | None:
        """What the data set has spent by now. A damaged ledger cannot say, and must not stop a charged release."""
        if self.seed is not None:
            return None
        try:
            return Lifetime((*self.unknown_charges.elements(), *self._known_charges()))
        except LedgerDamaged:
            return None

    def _known_charges(self) -> list[Spent]:
        charges = self.ledger.account(self.charge.dataset).charges
        return [Spent(charge.period, charge.revision, charge.rho) for charge in charges]

    @cached_property
    def beside(self) -> list[Published]:
        """The data set's private releases that lie beside this one, beside its configuration, or with its service's.

        The one that it follows counts too.
        """
        folder = self.config.folder
        places = {self.out.parent, folder, folder / Path(self.config.document.service.releases).expanduser()}
        releases = [release for place in sorted(places) for release in releases_within(place)]
        releases += [self.past] if self.past else []
        return [release for release in releases if release.private and release.manifest.dataset == self.config.dataset]

    @cached_property
    def unknown_charges(self) -> Counter[Spent]:
        """The charges that the releases `beside` were made by or list, and that the ledger lacks."""
        manifests = [release.manifest for release in self.beside]  # first, as a charge is older than its release
        known, drawn_elsewhere = Counter(self._known_charges()), dict[frozenset[str], Spent]()
        lacking = Counter[Spent]()
        for manifest in manifests:
            if lifetime := manifest.provenance.lifetime:
                lacking |= Counter(lifetime.charges) - known
            if not self.ledger.key_of(manifest.measurements):
                own = Spent(manifest.period, manifest.revision, manifest.specification.charge)
                drawn_elsewhere[frozenset(manifest.measurements.values())] = own
        return lacking | Counter(drawn_elsewhere.values())

    def measured_on(self) -> str | None:
        """The day of the charge, in UTC. A seeded run has none, as its files must be the same on any day."""
        with suppress(LedgerDamaged):
            charges = self.ledger.account(self.charge.dataset).charges if self.seed is None else ()
            return next((charge.at[:10] for charge in charges if charge.key == self.key), None)
        return None

    def candidate(self) -> Candidate:
        """The public side of the run. An interrupted candidate is taken up only if nothing about it has changed."""
        specification, committed = self.config.specification.publishable, dict(self.ledger.commits(self.key))
        public = PublicFolder(self.geography)
        areas = [sha256(path) for path in (*public.paths, *map(public.description, DESCRIPTIONS)) if path.exists()]
        if committed.keys() != self.planned(self.tree):
            raise RuntimeError("candidate() was called before every level was measured")
        software, options = version("tallyveil"), repr(self.options)
        past = self.past and self.past.digest
        name = digest([software, specification.as_json(), options, areas, sorted(committed.items()), past])
        provenance = replace(self.provenance, lifetime=self.lifetime(), measured_on=self.measured_on())
        folder = self.folder / "drafts" / name
        return Candidate(
            specification,
            provenance,
            self.options,
            self.geography,
            self.measurements,
            committed,
            folder,
            self.workspace,
            self.config.inputs.earlier,
            self.past,
        )


@contextmanager
def open_run(
    config: Config,
    out: Path,
    seed: int | None = None,
    options: Options | None = None,
    workspace: Workspace | None = None,
    say: Say = lambda message: None,
    tell: Tell = lambda finding: None,
    follows: Path | str | None = None,
) -> Iterator[Run]:
    """Hold a run for this process alone. A second process with the same measurements waits its turn."""
    require_new(out)
    run = Run.of(config, out, workspace or Workspace.open(), seed, options or Options(), say, tell)
    if follows is not None:
        run = replace(run, past=open_past(Path(follows), config, seed, out, run.workspace))
    lock = filelock.FileLock(run.workspace.folder("locks") / f"{run.folder.name}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        say("Another run is using the same measurements. Waiting for it to end.")
        lock.acquire()
    try:
        require_new(out)
        _check_format(run)
        for frozen in (run.crosstabs, run.geography):
            restore_folder(frozen)
        remove_partials(run.folder / "drafts")
        yield run
        if seed is not None and out.exists():
            shutil.rmtree(run.folder)
    except Exception as error:
        if is_disk_full(error):
            raise DiskFull(run.workspace.home) from None
        raise
    finally:
        lock.release()


def _check_format(run: Run) -> None:
    path = run.folder / "run.json"
    if not path.exists():
        write_json(path, {"format_version": FORMAT_VERSION, "dataset": run.charge.dataset, "period": run.charge.period})
        for folder in (run.folder, run.folder.parent, run.workspace.home):
            sync(folder)  # or a power cut could keep a commit and lose the folder that holds its file
    elif json.loads(path.read_text(encoding="utf-8"))["format_version"] > FORMAT_VERSION:
        raise ConfigError(f"{run.folder} was written by a newer Tallyveil. Upgrade to use its measurements.")
