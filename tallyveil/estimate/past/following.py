"""Follow the past in one partition: the totals first, and then every other block. No other partition is needed.

The result is kept, as an engine asks for it more than once. A replicate takes as its past the stand-in truth plus
noise, of the variance that gives it the weight which the release's past had.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from tallyveil.estimate.estimation import PartitionJob
from tallyveil.estimate.past.blend import blend
from tallyveil.estimate.past.blocks import UNKNOWN, Block, Estimated
from tallyveil.estimate.past.files import ACCUMULATED, read_blocks, write_blocks
from tallyveil.estimate.past.forecasts import Growth, forecast
from tallyveil.estimate.pool.passes import Families
from tallyveil.estimate.prior.shares import independent
from tallyveil.runtime.arrays import Floats, Ints, Sparse, sum_rows
from tallyveil.runtime.atomic import atomic_file, write_json
from tallyveil.spec.cells import Marginal

# An area that seems empty is expected to hold so many, and a cell this many, so that neither is ruled out.
LEAST_TOTAL, LEAST_EXPECTED = 0.3, 1e-3
# The past is never taken to leave less of an estimate's variance than this.
LEAST_KEPT = 1e-3


class Followed(NamedTuple):
    """A block's areas by cells: y' - y, and s' / s."""

    shift: Floats
    kept: Floats

    def of(self, estimated: Estimated) -> Estimated:
        return Estimated(estimated.values + self.shift, estimated.variances * self.kept)


class Drift(NamedTuple):
    """How counts are expected to have changed, by the past and their neighbours alone: the mean and the variance."""

    mean: Floats
    variance: Floats


def follow(job: PartitionJob, blocks: Sequence[Block]) -> list[Followed]:
    """What the past does to each block. The first must be the total of every area."""
    if job.estimation.original:
        return _simulated(job, blocks)
    if not _path(job).exists():
        _write(job, blocks)
    return _read(job, len(blocks))


def add_drift(job: PartitionJob, members: Sparse, lines: Sparse, drift: Drift) -> None:
    """Add the partition's part to the `drift` of some areas by some lines. What is not known gets UNKNOWN.

    `members` is those areas by the partition's, and `lines` is the universe's cells by the lines.
    """
    lacking, members = np.ones(lines.shape[0]), members.tocsc()
    if _path(job).exists():
        with np.load(_path(job)) as stored:
            for at, start, stop in stored["cells"]:
                lacking[start:stop], of_block = 0, members[:, stored[f"areas{at}"]].tocsr()
                touched = np.flatnonzero(np.diff(of_block.indptr))
                for total, cells in zip(drift, stored[f"drift{at}"], strict=True):
                    total[touched] += of_block[touched] @ cells @ lines[start:stop]
    drift.variance[np.ix_(np.unique(members.indices), lacking @ lines > 0)] = UNKNOWN


def use_of_past(job: PartitionJob) -> dict[str, list[float]]:
    """For each block: its number of noisy counts, how many of them the past knew, and the sum of its weights."""
    path = _path(job).with_suffix(".json")
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _path(job: PartitionJob) -> Path:
    folder = job.estimation.original or job.estimation.folder
    return (folder / "followed" / job.universe_name / job.partition.file_name).with_suffix(".npz")


def _read(job: PartitionJob, count: int) -> list[Followed]:
    with np.load(_path(job)) as stored:
        return [Followed(*stored[f"followed{at}"].astype(float)) for at in range(count)]


def _write(job: PartitionJob, blocks: Sequence[Block]) -> None:
    estimation, name = job.estimation, f"{job.universe_name}/{job.partition.file_name}"
    ids = estimation.tree.ids(job.partition.depth, job.partition.areas)
    sources = [estimation.folder / path for path in json.loads(estimation.past.read_bytes()).get(name, ())]
    family, totals = Families(estimation.tree, job.partition).of_area, None
    arrays: dict[str, Any] = {}
    accumulated, use = [], {}
    for at, (block, before) in enumerate(zip(blocks, read_blocks(sources, ids, blocks), strict=True)):
        now, known = block.estimated, before.known & block.estimated.known
        followed, drift, of_areas = _followed(block, before, family[block.areas], totals)
        totals = totals or of_areas
        arrays[f"followed{at}"] = np.array(followed, np.float32)
        if block.cells:
            arrays |= {f"drift{at}": np.array(drift, np.float32), f"areas{at}": block.areas}
        accumulated.append(replace(block, estimated=followed.of(now)))
        noisy = now.known & (now.variances > 0)
        use[block.name] = [int(noisy.sum()), int((noisy & known).sum()), float((1 - followed.kept).sum())]
    cells = [(at, block.cells.start, block.cells.stop) for at, block in enumerate(blocks) if block.cells]
    write_blocks(estimation.folder / ACCUMULATED / name, ids, accumulated)
    write_json(_path(job).with_suffix(".json"), use)
    with atomic_file(_path(job)) as partial, partial.open("wb") as file:
        np.savez(file, cells=np.array(cells, np.int64), **arrays)


class _Totals(NamedTuple):
    """For each area, as a column: its total, its growth, and its chance of having broken with its past."""

    now: Floats
    growth: Growth
    broken: Floats


def _followed(block: Block, before: Estimated, family: Ints, totals: _Totals | None) -> tuple[Followed, Drift, _Totals]:
    """The totals' own block has no `totals` yet, and gives them. Its change is the smoother's estimate."""
    now, nothing = block.estimated, np.zeros(block.estimated.values.shape)
    if not (now.known & before.known).any():
        alone = _Totals(now.values, Growth(now.values, nothing), nothing)
        return Followed(nothing, nothing + 1), Drift(nothing, nothing + UNKNOWN), alone
    if totals:
        expected = _expected(block, np.maximum(totals.now[block.areas], LEAST_TOTAL), family)
        growth, broken = Growth(*(each[block.areas] for each in totals.growth)), totals.broken[block.areas, 0]
    else:
        expected, growth, broken = nothing + max(now.values.mean(), LEAST_TOTAL), None, nothing[:, 0]
    counts, leaving = forecast(now, before, expected, block.axes, family, growth)
    found, known = blend(counts, broken), counts.known > 0
    kept = np.divide(found.variances, counts.noise, out=nothing + 1, where=known & (counts.noise > 0))
    # Those who have aged out of a cell took their part of its error along, so the two periods share only the rest.
    unshared = 2 * counts.doubt * leaving / (1.01 - leaving)
    drift = Drift((counts.forecast - before.values) * known, np.where(known, found.drift + unshared, UNKNOWN))
    change = drift.mean + found.drift / (found.drift + counts.doubt) * (found.values - counts.forecast)
    of_areas = _Totals(found.values, Growth(np.maximum(found.values, before.values), change), found.broken * known)
    return Followed(found.values - now.values, np.maximum(kept, LEAST_KEPT)), drift, of_areas


def _expected(block: Block, totals: Floats, family: Ints) -> Floats:
    """Each area's part of its family's counts. An only child takes the partition's, and a lone area independent axes.

    A sum A with the standard error S is kept positive as (A + sqrt(A^2 + S^2 / 4)) / 2.
    """
    now = block.estimated
    if len(family) == 1:
        shares = independent(now.values, Marginal(block.axes))
        alone: Floats = shares / shares.sum() * max(now.values.sum(), LEAST_TOTAL)
        return alone
    terms, count = np.hstack([now.values, now.variances, totals]) * now.known[:, :1], int(family.max()) + 1
    sums = sum_rows(terms, family, count)
    sums[np.bincount(family, now.known[:, 0], count) < 2] = terms.sum(axis=0)
    found, noise = np.split(sums[:, :-1], 2, axis=1)
    expected: Floats = (((found + np.sqrt(found**2 + noise / 4)) / 2 + LEAST_EXPECTED) / sums[:, -1:])[family] * totals
    return expected


def _simulated(job: PartitionJob, blocks: Sequence[Block]) -> list[Followed]:
    """The past's weight is 1 - s' / s, so its variance is s' over that weight."""
    estimation, universe, partition, found = job.estimation, job.universe, job.partition, []
    truth = estimation.stand_in(universe.name, partition.depth).read(universe.name, partition.depth, partition.areas)
    random = np.random.default_rng([estimation.seed, crc32(universe.name.encode()), partition.depth, partition.number])
    for block, (_, kept) in zip(blocks, _read(job, len(blocks)), strict=True):
        names, (values, variances) = [axis.name for axis in block.axes], block.estimated
        true = truth[:, block.cells].toarray() if block.cells else universe.cells.answers(names, truth)
        noise = np.sqrt(variances * kept * (1 - kept)) * random.standard_normal(kept.shape)
        found.append(Followed((1 - kept) * (true[block.areas] - values) + noise, kept))
    return found
