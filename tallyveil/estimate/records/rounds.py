"""The search over a whole territory, as block coordinate descent with a batch of leaves for a block.

Batches interact only through the areas that span several. Let such an area have the residual r, and batch b the counts
x_b in it, which are the share s_b of all. In the first rounds the batches run at once, as in Jacobi's method, each with
the target x_b - s_b r. In the last they run in turn, as in that of Gauss and Seidel, each with the target x_b - r.
Those turns are taken in a few lanes side by side, each with its part of r, except in the very last round.

Batches follow from public values, so any number of workers gives the same records. Finished turns are stored, and an
interrupted search resumes from them.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.nearness import excesses, leeway, name_of
from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import CoolingStage, cooling_schedule, seeded_rng
from tallyveil.estimate.records.attempts import first_search, while_gaining
from tallyveil.estimate.records.audit import audit
from tallyveil.estimate.records.batch import LeafBatch, People, marginals_of
from tallyveil.estimate.records.crowds import search_for
from tallyveil.estimate.records.search import Area
from tallyveil.estimate.targets import finest_variance
from tallyveil.runtime.arrays import Floats, load_rows, save_rows
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.holding import unsettled


@dataclass(frozen=True, eq=False)
class Turn:
    """The work of batch `number` in one round, of a search with `effort` times the usual sweeps.

    `local` has the batch's targets in the areas that it shares, or None to leave one out.
    """

    batch: LeafBatch
    effort: int
    number: int
    round: int
    stages: Sequence[CoolingStage]
    local: Mapping[Area, Floats | None]

    def path(self, suffix: str, back: int = 0) -> Path:
        name = f"{self.effort}-{self.round - back}-{self.number:05}"
        return self.batch.estimation.folder / "search" / f"{name}.{suffix}"

    def people(self, back: int = 0) -> People:
        """The people as the turn left them, or as the batch's turn did so many rounds `back`."""
        return People(*load_rows([self.path("npz", back)], range(1 << 62)))

    def counts(self) -> dict[Area, Floats]:
        """The batch's counts in the areas that it shares, once the turn is finished."""
        counts = json.loads(self.path("json").read_bytes())["counts"]
        return dict(zip(self.local, map(np.array, counts), strict=True))


@dataclass(eq=False)
class SharedArea:
    """An area that spans batches. `people` and `counts` are its parts, by the batches' numbers."""

    targets: Floats
    people: dict[int, int]
    counts: dict[int, Floats]

    @property
    def residual(self) -> Floats:
        return sum(self.counts.values(), -self.targets)

    def local(self) -> dict[int, Floats]:
        """For each batch b, its targets x_b - s_b r, under which its residual is its share of the area's.

        Its share of a cell is in proportion to x_b plus its share of the people, which decides where the cell is empty.
        """
        everyone = sum(self.people.values()) + len(self.people)
        parts = {number: self.counts[number] + (people + 1) / everyone for number, people in self.people.items()}
        whole, residual = sum(parts.values()), self.residual
        return {number: self.counts[number] - part / whole * residual for number, part in parts.items()}

    def among(self, lanes: Sequence[range], round: int) -> dict[range, "SharedArea"]:
        """The area's part in each lane that has one. Their residuals add up to its own.

        All but one lane, which changes with the round, get whole numbers: no lane could mend half of a record.
        """
        local, parts, left = self.local(), {}, self.residual
        present = [lane for lane in lanes if self.people.keys() & {*lane}]
        for lane in (order := [*present[round % len(present) :], *present[: round % len(present)]]):
            counts = {number: self.counts[number] for number in lane if number in self.people}
            own = left if lane == order[-1] else np.rint(sum(counts[n] - local[n] for n in counts))
            parts[lane] = SharedArea(sum(counts.values()) - own, {n: self.people[n] for n in counts}, counts)
            left = left - own
        return parts


def fit_records(estimation: Estimation, workers: Workers) -> dict[str, Any]:
    """Write the persons and households, and their counts at every level. The targets must have been written.

    A search that ends too far from the measurements is made again with more sweeps, unless it is an extension's.
    Returns, for `solving.json`, the audits, and as `forced` the largest error of each query that is still too far off.
    """
    specification, batches = estimation.specification, _batches(estimation)
    levels = [estimation.tree.partitions(depth) for depth in range(len(estimation.tree.cuts))]
    jobs = [PartitionJob(estimation, u.name, p) for u in specification.people if u.budget for p in chain(*levels)]

    def attempt(effort: int) -> Any:
        if not (path := estimation.folder / "search" / f"{effort}.json").exists():
            audits = _search(batches, effort, workers)
            write_json(path, [audits, list(chain(*workers.all("check records", _far_off, jobs)))])
        return json.loads(path.read_bytes())

    def worst_excess() -> float:
        return float(max((excess for excess, _, _ in far_off), default=0))

    audits, far_off = attempt(1)
    for effort in while_gaining(() if specification.earlier else tuning.MORE_SWEEPS, worst_excess, tuning.RESTART_GAIN):
        audits, far_off = attempt(effort)
    forced = {name: miss for _, name, miss in sorted(far_off, key=lambda entry: entry[2])}
    return {"search_audit": audits, "forced": forced}


def _far_off(job: PartitionJob) -> list[tuple[float, str, int]]:
    """The queries that the gate would find too far off, each as its largest excess, its name, and its largest error.

    An excess is the distance from the measurements, in standard deviations, beyond what noise explains
    (`nearness.py`). An error is a count less its measurement.
    """
    found, excess = [], excesses(job)
    far = excess > leeway(job.estimation.specification)
    for at in np.flatnonzero(far.any(axis=0)).tolist():
        marginal, measured = marginals_of(job.universe)[at], job.measured_marginals()
        counts = job.estimation.solution.read(job.universe_name, job.partition.depth, job.partition.areas)
        misses = (counts[:, marginal.span].toarray() - measured.values[:, marginal.span])[far[:, at]]
        found.append((float(excess[:, at].max()), name_of(job, marginal), int(abs(misses).max())))
    return found


def _search(batches: Sequence[LeafBatch], effort: int, workers: Workers) -> list[dict[str, Any]]:
    """Run every round, and store the records and their counts. Returns the audits.

    `effort` multiplies the sweeps. One batch takes the whole schedule in one turn. Several take its first ALONE
    stages apart, the middle ones at once in ROUNDS rounds, and the last ones in turn, each cut into its number of
    PARTS, which are rounds too.
    """
    estimation = batches[0].estimation
    specification, tree = estimation.specification, estimation.tree
    kind = search_for(batches[0])
    people = max(sum(map(kind.visited, batches)), 1)
    sweeps = int(np.clip(tuning.VISITS // people, tuning.FEWEST_SWEEPS, kind.most_sweeps))
    variance = 1 if specification.earlier else max(finest_variance(specification), 1)
    moves = max(min(tuning.PROPOSALS / people, tuning.MOST_MOVES) / variance, tuning.FEWEST_MOVES)
    stages = cooling_schedule(sweeps * effort, moves / sweeps)
    if len(batches) == 1:
        last = [Turn(batches[0], effort, 0, 0, stages + stages[-1:] * tuning.GREEDY_SWEEPS, {})]
        workers.all("fit records", _take, [turn for turn in last if not turn.path("json").exists()])
    else:
        workers.muster()
        shared, apart = _shared(batches), stages[tuning.ALONE : -len(tuning.PARTS)]
        cuts = pairwise(len(apart) * n // tuning.ROUNDS for n in range(tuning.ROUNDS + 1))
        rounds = [stages[: tuning.ALONE], *(apart[first:stop] for first, stop in cuts)]
        for round, part in enumerate(rounds):
            _round([Turn(batch, effort, n, round, part, {}) for n, batch in enumerate(batches)], shared, workers)
        in_turn = zip(stages[-len(tuning.PARTS) :], tuning.PARTS, strict=True)
        parts = [replace(stage, part=part, parts=count) for stage, count in in_turn for part in range(count)]
        for round, stage in enumerate(parts, tuning.ROUNDS + 1):
            last = [Turn(batch, effort, n, round, [stage], {}) for n, batch in enumerate(batches)]
            _in_lanes(last, 1 if stage in parts[-tuning.ONE_LANE :] else tuning.LANES, shared, workers)
    workers.all("count records", _write, [turn for turn in last if turn.path("npz").exists()])
    counted = [universe.name for universe in specification.counted if universe is not specification.units]
    for depth in reversed(range(len(tree.cuts) - 1)):
        jobs = [PartitionJob(estimation, name, partition) for name in counted for partition in tree.partitions(depth)]
        workers.all(f"count records: {specification.hierarchy.names[depth]}", _sum, jobs)
    return [found for turn in last for found in json.loads(turn.path("json").read_bytes())["audits"]]


def _batches(estimation: Estimation) -> list[LeafBatch]:
    """Cut the leaves into batches of about equal work, as many for each lane.

    A search that needs paired moves has one batch, as those cannot cross batches.
    """
    specification, persons = estimation.specification, estimation.specification.persons
    partitions = estimation.tree.partitions(specification.hierarchy.leaf_depth)
    alone = [LeafBatch(estimation, (partition,)) for partition in partitions]
    work = [
        max(
            search_for(each).visited(each) / tuning.BATCH_RECORDS,
            len(each.leaves) * each.width_at(each.depth) / tuning.BATCH_CELLS,
        )
        for each in alone
    ]
    whole = persons.held and (specification.households or unsettled(marginals_of(persons), persons.kept))
    count = 1 if whole or sum(work) <= 1 else tuning.LANES * math.ceil(sum(work) / tuning.LANES)
    return [LeafBatch(estimation, tuple(partitions[run])) for run in _runs(work, count)]


def _runs(work: Sequence[float], count: int) -> list[slice]:
    """At most `count` runs of consecutive items, with about equal sums of work."""
    middles = np.cumsum(work) - np.divide(work, 2)
    cuts = np.searchsorted(middles, np.arange(1, count) * sum(work) / count)
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts.tolist(), len(work)}))]


def _shared(batches: Sequence[LeafBatch]) -> dict[Area, SharedArea]:
    """The areas that span batches. At each level only a batch's first and last area can."""
    people: dict[Area, dict[int, int]] = defaultdict(dict)
    for number, batch in enumerate(batches):
        sizes = batch.sizes()
        for depth, areas in enumerate(batch.ancestors().T):
            for area in (areas[0], areas[-1]):
                people[depth, int(area)][number] = int(sizes[areas == area].sum())
    return {
        (depth, area): SharedArea(batches[0].targets(depth, range(area, area + 1))[0][0], parts, {})
        for (depth, area), parts in people.items()
        if len(parts) > 1
    }


def _round(turns: Sequence[Turn], shared: dict[Area, SharedArea], workers: Workers) -> None:
    """Take the turns at once. The first round leaves shared areas out, as no batch knows its part of them yet."""
    round = turns[0].round
    local = {area: each.local() if round else dict.fromkeys(each.people) for area, each in shared.items()}
    turns = [
        replace(turn, local={area: parts[turn.number] for area, parts in local.items() if turn.number in parts})
        for turn in turns
    ]
    workers.all(f"fit records: round {round + 1}", _take, [turn for turn in turns if not turn.path("json").exists()])
    for turn in turns:
        for area, counts in turn.counts().items():
            shared[area].counts[turn.number] = counts


def _in_lanes(turns: Sequence[Turn], count: int, shared: dict[Area, SharedArea], workers: Workers) -> None:
    """Take a round's turns in so many lanes at once."""
    lanes = [range(len(turns))[run] for run in _runs([1] * len(turns), count)]
    parts = {area: each.among(lanes, turns[0].round) for area, each in shared.items()}
    jobs = [
        ([turns[n] for n in lane], {area: parts[area][lane] for area in shared if lane in parts[area]})
        for lane in lanes
    ]
    for found in workers.each(f"fit records: round {turns[0].round + 1}", _in_turn, jobs):
        for area, each in found.items():
            shared[area].counts.update(each.counts)


def _in_turn(job: tuple[Sequence[Turn], dict[Area, SharedArea]]) -> dict[Area, SharedArea]:
    """Take the turns one after another, each against the whole residual that the others have left."""
    turns, shared = job
    for planned in turns:
        number = planned.number
        local = {area: each.counts[number] - each.residual for area, each in shared.items() if number in each.people}
        turn = replace(planned, local=local)
        if not turn.path("json").exists():
            _take(turn)
        for area, counts in turn.counts().items():
            shared[area].counts[number] = counts
    return shared


def _take(turn: Turn) -> None:
    """Search a batch for one turn, and store its people and its counts in the shared areas."""
    estimation = turn.batch.estimation
    rng = seeded_rng(estimation.seed, turn.effort, turn.number, turn.round)
    if turn.round:
        search = search_for(turn.batch)(turn.batch, turn.people(back=1), turn.local)
        search.anneal(turn.stages, rng)
    else:
        search = first_search(turn.batch, turn.stages, turn.local, rng)
    final = not turn.stages[-1].temperature and turn.stages[-1].part + 1 == turn.stages[-1].parts
    audited = final and estimation.original is None and turn.number % tuning.AUDIT_EVERY == 0
    audits = audit(search, estimation.specification.document.solver.name, rng) if audited else []
    save_rows(turn.path("npz"), 0, *(each for each in vars(search.people).values() if each is not None))
    write_json(turn.path("json"), {"counts": [search.counts(area).tolist() for area in turn.local], "audits": audits})
    turn.path("npz", back=1).unlink(missing_ok=True)


def _write(turn: Turn) -> None:
    turn.batch.write(turn.people())
    turn.path("npz").unlink()


def _sum(job: PartitionJob) -> None:
    job.estimation.solution.write_sums(job.universe_name, job.partition)
