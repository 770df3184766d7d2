"""`follows`: take up the period before, hand what it knew to the estimation, and say what of it matched."""

import shutil
from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.engines import engine_of
from tallyveil.errors import ConfigError
from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.past.files import ACCUMULATED, ids_in, write_blocks
from tallyveil.estimate.past.following import use_of_past
from tallyveil.geography.public import FOLDERS, PublicFolder
from tallyveil.geography.tree import Tree
from tallyveil.outputs.changes import comparable
from tallyveil.published.carried import carry_over, changed_in, checked, of_past
from tallyveil.published.manifest import Follows, PastLevel, PastWeight, hash_files
from tallyveil.published.opening import Published
from tallyveil.published.past import require_followable
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.parquet import read_file
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.options import Options
from tallyveil.steps.candidate import Candidate
from tallyveil.steps.extending import require_right
from tallyveil.steps.reopen import index_geography

IDS_NAMED = 10


def open_past(folder: Path, config: Config, seed: int | None, out: Path, workspace: Workspace) -> Published:
    """The release that a new one at `out` is to follow, checked so far that it cannot fail after the charge.

    A link, such as a service's `latest`, is followed once, as it may be moved.
    """
    past = require_followable(Published.open(folder.resolve()), config, seed)
    past.require_outside(out)
    found = hash_files(past.path, Workers())
    for name in (name for name, digest in past.manifest.files.items() if found.get(name) != digest):
        raise ConfigError(
            f"follows: {past.path / name} is missing or has changed, so that release fails its hashes. Copy it again "
            "from a backup, or follow the one before it."
        )
    require_right("follows", past)
    if not past.folder(ACCUMULATED).exists():
        with workspace.scratch() as scratch:
            index_geography(past, scratch / "geography", FOLDERS)
    return checked(past, of_past)


def take_up(candidate: Candidate, workers: Workers) -> Published | None:
    """Copy the period before into the release, and list its files for the estimation. Returns the copy."""
    if candidate.past is None:
        return None
    estimation, copy = candidate.estimation, candidate.release.past.path
    if not copy.exists():
        carry_over(candidate.past, of_past, copy)
    if changed_in(candidate.release.past, of_past, candidate.past.digest):
        shutil.rmtree(copy)
        raise ConfigError(f"follows: {candidate.past.path} changed during the release. Run it again, at no charge.")
    past = Published.open(copy)
    engine = engine_of(estimation.specification.persons, estimation.options.estimator)
    if engine.gives_unbiased_estimates and not estimation.past.exists():
        is_first = not (copy / ACCUMULATED).exists()
        folder = _accumulate(past, estimation.folder / "first", workers) if is_first else copy / ACCUMULATED
        write_json(estimation.past, _sources(estimation, past, folder))
    return past


def _accumulate(past: Published, folder: Path, workers: Workers) -> Path:
    """Pool the measurements of a release that followed none. Returns the folder of its blocks."""
    if not (geography := folder / "geography").exists():
        index_geography(past, geography, FOLDERS)
    estimation = Estimation(past.manifest.specification, Tree(geography / "tree"), past.measurements, folder, Options())
    for universe in (each for each in estimation.specification.universes if each.budget):
        engine_of(universe).pool(estimation, universe, workers)
        for jobs in estimation.jobs(universe.name):
            workers.all(f"read the past's {universe.name}: {jobs[0].level}", _write_blocks, jobs)
    shutil.rmtree(folder / "pooling", ignore_errors=True)
    return folder / ACCUMULATED


def _write_blocks(job: PartitionJob) -> None:
    estimation, partition = job.estimation, job.partition
    if blocks := engine_of(job.universe).blocks(job):
        path = estimation.folder / ACCUMULATED / job.universe_name / partition.file_name
        write_blocks(path, estimation.tree.ids(partition.depth, partition.areas), blocks)


def _sources(estimation: Estimation, past: Published, folder: Path) -> dict[str, list[str]]:
    """The content of `Estimation.past`. Universes and levels are matched by name, and areas by id."""
    specification, tree, sources = estimation.specification, estimation.tree, {}
    depths = {level: depth for depth, level in enumerate(past.manifest.specification.hierarchy.names)}
    for universe in specification.universes:
        for depth, level in enumerate(specification.hierarchy.names):
            if not (paths := sorted((folder / universe.name).glob(f"level-{depths.get(level, -1):02}-*.parquet"))):
                continue
            old = [*map(ids_in, paths)]
            rows = pc.index_in(tree.ids(depth, range(tree.size(depth))), pa.concat_arrays(old)).fill_null(-1).to_numpy()
            numbers = np.searchsorted(np.cumsum([0, *map(len, old)]), rows, "right")
            for partition in tree.partitions(depth):
                some = np.unique(numbers[partition.areas.start : partition.areas.stop])
                names = [paths[number - 1].relative_to(estimation.folder).as_posix() for number in some if number]
                sources[f"{universe.name}/{partition.file_name}"] = names
    return sources


def described(candidate: Candidate, past: Published) -> Follows:
    """What the manifest says of the period before. The estimation must be finished."""
    specification, manifest, release = candidate.specification, past.manifest, candidate.release
    same = comparable(specification, manifest.specification)
    weights = (_weight(jobs) for each in specification.universes for jobs in candidate.estimation.jobs(each.name))
    return Follows(
        period=manifest.period,
        revision=manifest.revision,
        manifest_sha256=past.digest,
        levels=[*map(partial(_level, release, past), dict.fromkeys([*release.groupings, *past.groupings]))],
        weights=[*filter(None, weights)],
        new_tables=[table.name for table in specification.tables if table not in same],
    )


def _level(release: PublicFolder, past: PublicFolder, level: str) -> PastLevel:
    def ids(folder: PublicFolder) -> pa.Array:
        columns = [read_file(path, [level])[0].chunks for path in folder.paths if level in folder.groupings]
        return pa.chunked_array(chain(*columns), pa.string()).unique().drop_null()

    now, before = ids(release), ids(past)
    new, gone = (one.filter(pc.invert(pc.is_in(one, other))) for one, other in ((now, before), (before, now)))
    some_new, some_gone = (each[:IDS_NAMED].to_pylist() for each in (new, gone))
    return PastLevel(level=level, areas=len(now), new=len(new), gone=len(gone), some_new=some_new, some_gone=some_gone)


def _weight(jobs: list[PartitionJob]) -> PastWeight | None:
    """That of one level of a universe, unless it has no noisy estimate that could follow the past."""
    sums = defaultdict[str, np.ndarray](lambda: np.zeros(3))
    for name, use in chain.from_iterable(use_of_past(job).items() for job in jobs):
        sums[name] += use
    noisy, _, weights = sum(sums.values(), np.zeros(3))
    lacking = [name for name, (count, known, _) in sums.items() if count and not known]
    place = {"level": jobs[0].level, "universe": jobs[0].universe_name}
    return PastWeight(**place, weight=round(weights / noisy, 3), unmatched=lacking) if noisy else None
