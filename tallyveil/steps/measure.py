"""Step 2: charge the ledger, then draw each partition's noise once.

Workers write their draws under hidden names that nothing reads. This process alone commits one, by recording
its hash in the ledger, and then gives it its real name. So a draw is either committed for good or never seen.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from tallyveil.errors import ConfigError, MeasurementsLost
from tallyveil.geography.tree import Partition, Tree
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.measure.files import file_name, measured_partitions
from tallyveil.measure.noising import Streams, measure_partition
from tallyveil.outputs.seeded import MARK
from tallyveil.privacy.advice import revision_advice
from tallyveil.privacy.ledger import FingerprintConflict
from tallyveil.runtime.atomic import PARTIAL, atomic_file, final_name, partial_path, sha256, sync
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.specification import Specification
from tallyveil.steps.run import Run
from tallyveil.steps.screening import require_admitted, require_clear
from tallyveil.steps.space import require_space
from tallyveil.steps.spending import of_earlier_charges, of_ledger
from tallyveil.steps.terms import as_charged, terms_name, terms_of


@dataclass(frozen=True)
class DrawJob:
    specification: Specification
    universe: str
    partition: Partition
    tree: Tree
    crosstabs: Path
    out: Path
    workspace: Workspace
    seed: int | None
    period: str


def charge(run: Run, workers: Workers) -> None:
    """Charge the ledger if this is a new release, and make sure that what was committed before is intact."""
    run.measurements.mkdir(exist_ok=True)
    sync(run.folder)
    committed = _finish_commits(run)
    require_intact(run, run.tree, workers)
    require_space(run, run.geography, workers.count)
    if run.seed is not None:
        run.say("Seeded, so not private: the ledger is not charged, and the release must not be published.")
    if run.ledger.is_charged(run.key):
        run.say(f'Reusing the measurements of "{run.charge.dataset}" ({len(committed)} files). There is no new charge.')
        return
    crosstabs = Crosstabs(run.crosstabs)
    fingerprints, headcounts = crosstabs.fingerprints(), crosstabs.headcounts()
    # Another release may have been charged since this one was prepared. None can be between this look and the charge.
    with filelock.FileLock(run.workspace.folder("locks") / "charging.lock"):
        if run.seed is None:
            if as_charged(run.stated, run.workspace):
                raise ConfigError("Another run has just been charged for this release. Run it again, at no new charge.")
            require_clear(run, [*of_ledger(run), *of_earlier_charges(run, headcounts, run.geography)])
            require_admitted(run, fingerprints)
        terms = terms_of(run.config)
        with atomic_file(run.folder / terms_name(run.config)) as copy:
            copy.write_text(terms, encoding="utf-8")
        run.ledger.charge(run.charge, fingerprints, headcounts, terms)
    if run.seed is None:
        run.say(f'Charged "{run.charge.dataset}" rho {float(run.charge.rho):.6g}.')


def measure(run: Run, level: str, workers: Workers) -> None:
    """Draw and commit whatever one level still lacks. `charge` comes first."""
    specification, ledger, key = run.config.specification, run.ledger, run.key
    if not ledger.is_charged(key):
        raise RuntimeError("measure() was called before charge()")
    committed, tree = _finish_commits(run), run.tree
    jobs = [
        DrawJob(
            specification,
            universe.name,
            partition,
            tree,
            run.crosstabs,
            out,
            run.workspace,
            run.seed,
            run.charge.period,
        )
        for universe, partition in measured_partitions(specification, tree, specification.hierarchy.names.index(level))
        if (out := run.measurements / file_name(universe, partition)).name not in committed
    ]
    if jobs:
        _require_frozen(run)
    for partial, name in workers.each(f"measure: {level}", draw, jobs):
        ledger.commit(key, name, sha256(partial))
        partial.rename(run.measurements / name)
    _finish_commits(run)  # a cluster may have run a job twice, and the second draw must not stay


def draw(job: DrawJob) -> tuple[Path, str]:
    """One partition's measurements under a hidden name, and their real name.

    Not their hash: a result may cross a network, and a small file that is never committed could be guessed from it.
    """
    with job.workspace.confidential():
        specification, partition, partial = job.specification, job.partition, partial_path(job.out)
        universe, level = specification.universe(job.universe), specification.hierarchy.names[partition.depth]
        counts = Crosstabs(job.crosstabs).read(universe, partition)
        streams = Streams(job.seed, [job.period, universe.name, level, partition.number])
        mark = None if job.seed is None else MARK
        measure_partition(specification, universe, job.tree, partition, counts, streams, partial, mark)
        sync(partial)
        sync(partial.parent)
        return partial, job.out.name


def _require_frozen(run: Run) -> None:
    """Draw only from the records that were charged for, on the partitions of the earlier draws."""
    ledger, key, cuts = run.ledger, run.key, run.tree.cuts
    with suppress(OSError, FingerprintConflict):
        ledger.check(run.charge, Crosstabs(run.crosstabs).fingerprints())
        ledger.fix_cuts(key, cuts)
        if ledger.cuts(key) == cuts:
            return
    raise MeasurementsLost(
        "This release was charged but not fully measured, and the cross-tabs that it froze are gone. "
        "Put the same input back and run again: that finishes it with no second charge."
    )


def _finish_commits(run: Run) -> Mapping[str, str]:
    """Give committed draws their real names, delete every other draw, and return the commits."""
    committed = run.ledger.commits(run.key)
    for partial in list(run.measurements.glob(f".*{PARTIAL}")):
        name = final_name(partial)
        if name in committed and sha256(partial) == committed[name]:
            partial.replace(run.measurements / name)
        else:
            partial.unlink()
    return committed


def require_intact(run: Run, tree: Tree, workers: Workers) -> None:
    """Raise if the files of measurements and the ledger disagree. A commit may still have its hidden name."""
    folder, committed, planned = run.measurements, run.ledger.commits(run.key), run.planned(tree)
    hidden = {final_name(path): sha256(path) for path in folder.glob(f".*{PARTIAL}")}
    found = dict(hidden.items() & committed.items())
    found |= workers.each("verify measurements", _hash, sorted(folder.glob("*.parquet")))
    faulty = sorted(n for n in found.keys() | committed.keys() if found.get(n) != committed.get(n) or n not in planned)
    if faulty:
        raise MeasurementsLost(
            f"{len(faulty)} files of measurements in {folder} are missing, damaged or unknown to the ledger, "
            f"such as {faulty[0]}. They are never drawn again, as that would spend the budget twice. Restore "
            "them and the ledger from a backup, or copy them from a published release's measurements folder. "
            "Failing that, measure again as a second charge: "
            f"{revision_advice(run.charge.period, run.charge.revision + 1)}."
        )


def _hash(path: Path) -> tuple[str, str]:
    return path.name, sha256(path)
