"""One release in the making: its options, and its place in the workspace."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import filelock

from tallyveil.errors import ConfigError, DiskFull, LedgerDamaged
from tallyveil.geography.public import PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.measure.files import planned_files
from tallyveil.privacy.ledger import Charge, Ledger
from tallyveil.published.lifetime import Lifetime, Spent
from tallyveil.published.manifest import Provenance
from tallyveil.runtime.atomic import remove_partials, require_new, restore_folder, sha256, sync, write_json
from tallyveil.runtime.workspace import Workspace, is_disk_full
from tallyveil.spec.budget import ProgrammeBudget
from tallyveil.spec.config import Config
from tallyveil.spec.households import Linkage
from tallyveil.spec.options import Options
from tallyveil.spec.universe import Universe
from tallyveil.steps.candidate import Candidate

FORMAT_VERSION = 1
FEW_LEAVES, FEW_COUNTS = 2_000, 4_000_000
Say = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Run:
    """`say` receives public messages. `tell` receives those that depend on the records, for the terminal alone."""

    config: Config
    out: Path
    workspace: Workspace
    seed: int | None
    options: Options
    say: Say
    tell: Say

    @cached_property
    def charge(self) -> Charge:
        document, rho = self.config.document, self.config.specification.guarantee.rho
        return Charge(measurement_key(self.config), document.dataset, document.period, document.revision, rho)

    @property
    def folder(self) -> Path:
        if self.seed is None:
            return self.workspace.home / "runs" / self.charge.key
        return self.workspace.home / "seeded" / f"{self.charge.key}-{self.seed}"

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
    def is_small(self) -> bool:
        """Whether the work would take one process less time than it takes to start others."""
        specification, leaves = self.config.specification, self.tree.cuts[-1][-1]
        quick = not (specification.persons.programme or self.options.replicates) and self.options.solver == "auto"
        return quick and leaves <= FEW_LEAVES and leaves * specification.persons.width <= FEW_COUNTS

    def planned(self, tree: Tree) -> set[str]:
        return planned_files(self.config.specification, tree)

    def lifetime(self) -> Lifetime | None:
        """What the data set has spent by now. A damaged ledger cannot say, and must not stop a charged release."""
        if self.seed is not None:
            return None
        try:
            charges = self.ledger.account(self.charge.dataset).charges
        except LedgerDamaged:
            return None
        return Lifetime(tuple(Spent(charge.period, charge.revision, charge.rho) for charge in charges))

    def measured_on(self) -> str | None:
        """The day of the charge, in UTC. A seeded run has none, as its files must be the same on any day."""
        with suppress(LedgerDamaged):
            charges = self.ledger.account(self.charge.dataset).charges if self.seed is None else ()
            return next((charge.at[:10] for charge in charges if charge.key == self.charge.key), None)
        return None

    def candidate(self) -> Candidate:
        """The public side of the run. An interrupted candidate is taken up only if nothing about it has changed."""
        specification, committed = self.config.specification, dict(self.ledger.commits(self.charge.key))
        public = PublicFolder(self.geography)
        areas = [sha256(path) for path in (*public.paths, public.names) if path.exists()]
        if committed.keys() != self.planned(self.tree):
            raise RuntimeError("candidate() was called before every level was measured")
        software, options = version("tallyveil"), repr(self.options)
        name = _digest([software, specification.as_json(), options, areas, sorted(committed.items())])
        provenance = Provenance(
            self.charge.dataset,
            self.charge.period,
            self.charge.revision,
            self.seed,
            self.lifetime(),
            self.measured_on(),
        )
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
        )


@contextmanager
def open_run(
    config: Config,
    out: Path,
    seed: int | None = None,
    options: Options | None = None,
    workspace: Workspace | None = None,
    say: Say = lambda message: None,
    tell: Say = lambda message: None,
) -> Iterator[Run]:
    """Hold a run for this process alone. A second process with the same measurements waits its turn."""
    require_new(out)
    run = Run(config, out, workspace or Workspace.open(), seed, options or Options(), say, tell)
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


def measurement_key(config: Config) -> str:
    """Names a set of measurements, by public facts alone. Ledgers store it, so its recipe must never change."""
    specification, document = config.specification, config.document
    hierarchy = specification.hierarchy
    identity = [document.dataset, document.period, document.revision]
    levels = [[level.name, level.prefix, level.within_parent] for level in hierarchy.levels]
    split = document.split_by if document.split_by is not None else config.inputs.areas is not None
    geography = [hierarchy.root, hierarchy.root_id, levels, split or False, *map(str.casefold, hierarchy.cut_by)]
    measured = [_measured(universe) for universe in specification.universes]
    linked = [_linked(specification.linkage)] if specification.linkage else []
    return _digest([identity, geography, specification.mechanism, measured, *linked])


def _linked(linkage: Linkage) -> list[object]:
    """Who makes up a household, and whom each of its attributes counts."""
    boxes = [linkage.outside or {}, *linkage.counted.values()]
    listed = [sorted([name, sorted(values)] for name, values in box.items()) for box in boxes]
    return [linkage.id.casefold(), linkage.id_repeats, list(linkage.counted), listed]


def _measured(universe: Universe) -> list[object]:
    """A universe's cells and invariants, and at each level what every query counts and spends."""
    domain, budget = universe.domain, universe.budget
    cells = [[axis.name, str(axis.column).casefold(), axis.values] for axis in domain.attributes]
    counted = {name: [axis.attribute, axis.group] for name, axis in domain.axes.items()}
    spending = [
        sorted([query.name, [counted[name] for name in query.axes], str(amount)] for query, amount in of_level)
        for of_level in ([budget.spending(depth, 1) for depth in range(len(budget.level_shares))] if budget else [])
    ]
    way: list[object] = []
    if isinstance(budget, ProgrammeBudget):  # a chain of only children spends the shares of public totals too
        stated = zip(budget.level_shares, budget.query_shares, strict=True)
        amounts = [
            sorted([q.name, str(budget.amount * level * share)] for q, share in shares) for level, shares in stated
        ]
        way = ["tables", budget.public_depth, amounts]
    return [universe.name, cells, universe.types, universe.invariant_depth, spending, *way]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _check_format(run: Run) -> None:
    path = run.folder / "run.json"
    if not path.exists():
        write_json(path, {"format_version": FORMAT_VERSION, "dataset": run.charge.dataset, "period": run.charge.period})
        for folder in (run.folder, run.folder.parent, run.workspace.home):
            sync(folder)  # or a power cut could keep a commit and lose the folder that holds its file
    elif json.loads(path.read_text(encoding="utf-8"))["format_version"] > FORMAT_VERSION:
        raise ConfigError(f"{run.folder} was written by a newer Tallyveil. Upgrade to use its measurements.")
