"""The search over a whole territory. Batches are annealed apart in rounds, and so on any number of workers.

An area that spans batches gives each a part of its miss to put right in the next round. The last rounds take the
batches in turn, each against all that the others have left. Finished rounds are kept.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.estimate.nearness import excesses, leeway, name_of
from tallyveil.estimate.records import grouping, start
from tallyveil.estimate.records.audit import audit
from tallyveil.estimate.records.batch import Batch, People, marginals_of, searched
from tallyveil.estimate.records.chance import State, state_of
from tallyveil.estimate.records.feasible import keeping_rules, settle_rules
from tallyveil.estimate.records.search import Area, Search, Stage
from tallyveil.estimate.targets import finest_variance
from tallyveil.geography.tree import Partition
from tallyveil.runtime.arrays import Floats, load_rows, save_rows
from tallyveil.runtime.atomic import write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.holding import unsettled

HOTTEST, COLDEST = 2.0, 0.1
# A search makes about this many visits to records, within the limits on its sweeps.
VISITS, FEWEST_SWEEPS, MOST_SWEEPS = 10_000_000, 10, 40
# And it offers about this many moves, within the limits on those for each person. Six times the fewest fitted a real
# census no better. More take out errors of a person or two, so they are divided by the variance of the finest noise.
OFFERS, FEWEST_MOVES, MOST_MOVES = 10_000_000, 45, 1_000
# A batch is closed once it has this many records, or its leaves this many cells.
BATCH_RECORDS, BATCH_CELLS = 200_000, 10_000_000
# After the first sweeps come so many rounds, and then the sweeps that take the batches in turn, each in so many parts.
# A visit mends only some of an area's miss, as its ancestors hold it back until the other areas have given way. So
# many short visits leave far less than a few long ones.
ALONE, ROUNDS, PARTS = 2, 3, (1, 8, 4)
IN_TURN = len(PARTS)
GREEDY_SWEEPS, AUDIT_EVERY = 5, 8
# The sweeps are multiplied by each of these in turn, until every query is as near its measurements as the gate asks, or
# the furthest has not come to this share of its excess.
EFFORTS, MUCH_NEARER = (1, 4, 16), 0.6
# An extension adds spells of so many sweeps and moves, while each cuts its strain to a share and leaves more than
# one cell's at 5 standard deviations. Together they offer about so many moves, within the limits on their number.
SPELL, SPELL_MOVES, STILL_GAINING, SLIGHT_STRAIN = 12, 6, 0.97, 20
SPELL_OFFERS, FEWEST_SPELLS, MOST_SPELLS = 80_000_000, 3, 30
# Below this variance, up to so many leaves are annealed again, unless more than so many counts miss their targets.
NO_NOISE, POLISHES, MOST_ASTRAY = 0.05, 40, 100


@dataclass(frozen=True, eq=False)
class Turn:
    """One batch in one round."""

    batch: Batch
    effort: int
    number: int
    round: int
    stages: Sequence[Stage]
    local: Mapping[Area, Floats | None]

    def path(self, suffix: str, back: int = 0) -> Path:
        name = f"{self.effort}-{self.round - back}-{self.number:05}"
        return self.batch.estimation.folder / "search" / f"{name}.{suffix}"

    def people(self, back: int = 0) -> People:
        """As the turn left them, or the one so many rounds before it."""
        return People(*load_rows([self.path("npz", back)], range(1 << 62)))

    def counts(self) -> dict[Area, Floats]:
        """Of a finished turn: its parts of the areas that it shares."""
        return {
            area: np.array(counts)
            for area, counts in zip(self.local, json.loads(self.path("json").read_bytes())["counts"], strict=True)
        }


@dataclass(eq=False)
class Shared:
    """An area that spans batches. `people` and `counts` are its parts, by the batches' numbers."""

    targets: Floats
    people: dict[int, int]
    counts: dict[int, Floats]

    def shares(self) -> dict[int, Floats]:
        """Each batch's share of each cell. Where there is nobody yet, it follows the batches' sizes."""
        everyone = sum(self.people.values()) + len(self.people)
        parts = {number: self.counts[number] + (people + 1) / everyone for number, people in self.people.items()}
        whole = sum(parts.values())
        return {number: part / whole for number, part in parts.items()}

    @property
    def miss(self) -> Floats:
        return sum(self.counts.values(), -self.targets)

    def local(self) -> dict[int, Floats]:
        """Targets under which each part misses by its share of the whole miss."""
        miss = self.miss
        return {number: self.counts[number] - share * miss for number, share in self.shares().items()}


def fit_records(estimation: Estimation, workers: Workers) -> dict[str, Any]:
    """Write the persons and households, and their counts at every level. Returns what `solving.json` has of it.

    The aims must have been written. A search that ends too far from the measurements is made again with more sweeps,
    for as long as that brings it much nearer. An extension's goes on instead.
    """
    specification, batches, before = estimation.specification, _batches(estimation), np.inf
    levels = [estimation.tree.partitions(depth) for depth in range(len(estimation.tree.cuts))]
    jobs = [PartitionJob(estimation, u.name, p) for u in searched(specification) if u.budget for p in chain(*levels)]
    for effort in EFFORTS[: 1 if specification.earlier else None]:
        if not (path := estimation.folder / "search" / f"{effort}.json").exists():
            audits = _search(batches, effort, workers)
            write_json(path, [audits, list(chain(*workers.all("check records", _far_off, jobs)))])
        audits, far_off = json.loads(path.read_bytes())
        worst = max((excess for excess, _, _ in far_off), default=0)
        if not 0 < worst < MUCH_NEARER * before:
            break
        before = worst
    forced = {name: miss for _, name, miss in sorted(far_off, key=lambda entry: entry[2])}
    return {"search_audit": audits, "forced": forced}


def _far_off(job: PartitionJob) -> list[tuple[float, str, int]]:
    """The queries that are not near enough: their largest excess, their name, and the largest miss of such an area."""
    found, excess = [], excesses(job)
    far = excess > leeway(job.estimation.specification)
    for at in np.flatnonzero(far.any(axis=0)).tolist():
        marginal, measured = marginals_of(job.universe)[at], job.measured_marginals()
        counts = job.estimation.solution.read(job.universe_name, job.partition.depth, job.partition.areas)
        misses = (counts[:, marginal.span].toarray() - measured.values[:, marginal.span])[far[:, at]]
        found.append((float(excess[:, at].max()), name_of(job, marginal), int(abs(misses).max())))
    return found


def _search(batches: Sequence[Batch], effort: int, workers: Workers) -> list[dict[str, Any]]:
    estimation = batches[0].estimation
    specification, tree = estimation.specification, estimation.tree
    people = max(sum(int(batch.sizes().sum()) for batch in batches), 1)
    sweeps = int(np.clip(VISITS // people, FEWEST_SWEEPS, MOST_SWEEPS))
    blur = 1 if specification.earlier else max(finest_variance(specification), 1)
    stages = stages_of(sweeps * effort, max(min(OFFERS / people, MOST_MOVES) / blur, FEWEST_MOVES) / sweeps)
    if len(batches) == 1:
        last = [Turn(batches[0], effort, 0, 0, stages + stages[-1:] * GREEDY_SWEEPS, {})]
        workers.all("fit records", _take, [turn for turn in last if not turn.path("json").exists()])
    else:
        shared, apart = _shared(batches), stages[ALONE:-IN_TURN]
        rounds = [
            stages[:ALONE],
            *(apart[len(apart) * n // ROUNDS : len(apart) * (n + 1) // ROUNDS] for n in range(ROUNDS)),
        ]
        for round, part in enumerate(rounds):
            _round([Turn(batch, effort, n, round, part, {}) for n, batch in enumerate(batches)], shared, workers)
        in_turn = zip(stages[-IN_TURN:], PARTS, strict=True)
        parts = [replace(stage, part=part, parts=count) for stage, count in in_turn for part in range(count)]
        turns = [
            Turn(batch, effort, number, round, [stage], {})
            for (round, stage), (number, batch) in product(enumerate(parts, ROUNDS + 1), enumerate(batches))
        ]
        workers.all("fit records: last rounds", _last_rounds, [(turns, shared)])
        last = turns[-len(batches) :]
    workers.all("count records", _write, [turn for turn in last if turn.path("npz").exists()])
    counted = [universe.name for universe in specification.counted if universe.programme]
    for depth in reversed(range(len(tree.cuts) - 1)):
        jobs = [PartitionJob(estimation, name, partition) for name in counted for partition in tree.partitions(depth)]
        workers.all(f"count records: {specification.hierarchy.names[depth]}", _sum, jobs)
    return [found for turn in last for found in json.loads(turn.path("json").read_bytes())["audits"]]


def stages_of(sweeps: int, moves: float = 0) -> list[Stage]:
    """They cool evenly on a log scale, harden mostly towards the end, and end with a greedy one."""
    left = np.linspace(1, 0, sweeps - 1).tolist()
    cooling = [Stage(COLDEST * (HOTTEST / COLDEST) ** part, part**0.5, moves) for part in left]
    return [*cooling, Stage(0.0, 0.0, moves)]


def _batches(estimation: Estimation) -> list[Batch]:
    """Moves that keep an earlier release's counts reach only within a batch, so a search that needs them has one."""
    specification, records, cells = estimation.specification, 0, 0
    groups: list[list[Partition]] = []
    persons = specification.persons
    whole = persons.held and (specification.households or unsettled(marginals_of(persons), persons.kept))
    for partition in estimation.tree.partitions(specification.hierarchy.leaf_depth):
        if not groups or (not whole and (records >= BATCH_RECORDS or cells >= BATCH_CELLS)):
            groups.append([])
            records = cells = 0
        groups[-1].append(partition)
        alone = Batch(estimation, (partition,))
        records, cells = records + int(alone.sizes().sum()), cells + len(alone.leaves) * alone.width_at(alone.depth)
    return [Batch(estimation, tuple(group)) for group in groups]


def _shared(batches: Sequence[Batch]) -> dict[Area, Shared]:
    people: dict[Area, dict[int, int]] = defaultdict(dict)
    for number, batch in enumerate(batches):
        sizes = batch.sizes()
        for depth, areas in enumerate(batch.ancestors().T):
            for area in (areas[0], areas[-1]):
                people[depth, int(area)][number] = int(sizes[areas == area].sum())
    return {
        (depth, area): Shared(batches[0].aims(depth, range(area, area + 1))[0][0], parts, {})
        for (depth, area), parts in people.items()
        if len(parts) > 1
    }


def _round(turns: Sequence[Turn], shared: dict[Area, Shared], workers: Workers) -> None:
    """The first round leaves the shared areas out, as nothing says yet what part of them each batch should have."""
    round = turns[0].round
    local = {area: state.local() if round else dict.fromkeys(state.people) for area, state in shared.items()}
    turns = [
        replace(turn, local={area: parts[turn.number] for area, parts in local.items() if turn.number in parts})
        for turn in turns
    ]
    workers.all(f"fit records: round {round + 1}", _take, [turn for turn in turns if not turn.path("json").exists()])
    for turn in turns:
        for area, counts in turn.counts().items():
            shared[area].counts[turn.number] = counts


def _last_rounds(job: tuple[Sequence[Turn], dict[Area, Shared]]) -> None:
    turns, shared = job
    for planned in turns:
        number = planned.number
        local = {area: state.counts[number] - state.miss for area, state in shared.items() if number in state.people}
        turn = replace(planned, local=local)
        if not turn.path("json").exists():
            _take(turn)
        for area, counts in turn.counts().items():
            shared[area].counts[number] = counts


def _take(turn: Turn) -> None:
    estimation = turn.batch.estimation
    state = state_of(estimation.seed, turn.effort, turn.number, turn.round)
    if turn.round:
        search = Search(turn.batch, turn.people(back=1), turn.local)
        search.anneal(turn.stages, state)
    else:
        search = _begin(turn, state)
    final = not turn.stages[-1].temperature and turn.stages[-1].part + 1 == turn.stages[-1].parts
    audited = final and estimation.original is None and turn.number % AUDIT_EVERY == 0
    audits = audit(search, estimation.specification.document.solver.name, state) if audited else []
    save_rows(turn.path("npz"), 0, *vars(search.people).values())
    write_json(turn.path("json"), {"counts": [search.counts(area).tolist() for area in turn.local], "audits": audits})
    turn.path("npz", back=1).unlink(missing_ok=True)


def _begin(turn: Turn, state: State) -> Search:
    """The first sweeps have the persons alone, to find who is in each leaf before they are grouped.

    An extension may not change persons to mend a household. So once it keeps every rule, it lets none be broken. If it
    never gets there, it starts again from the records that were found to keep them before its charge. A replicate has
    other earlier counts, which may allow no such records, so it is left as it ends.
    """
    batch, specification, random = turn.batch, turn.batch.estimation.specification, np.random.default_rng(state)
    ungrouped = specification.households and not (specification.earlier and specification.earlier.households)
    alone = max(len(turn.stages) // 10, ALONE) if ungrouped else 0
    search = Search(batch, start.first_people(batch, random), turn.local, grouped=not alone)
    if alone:
        search.anneal(turn.stages[:alone], state)
        search.replace(grouping.grouped(batch, search.people, random))
    search.anneal(turn.stages[alone:], state, keep_rules=bool(specification.earlier) and not len(search.broken))
    if specification.earlier and not settle_rules(search, state) and batch.estimation.original is None:
        search.replace(keeping_rules(batch.estimation))
        search.anneal(turn.stages, state, keep_rules=True)
    if specification.earlier and not turn.stages[-1].temperature:
        _persevere(search, turn.stages[-1], state)
    if specification.households and not turn.stages[-1].temperature and finest_variance(specification) < NO_NOISE:
        _polish(search, turn.stages, state)
    return search


def _persevere(search: Search, greedy: Stage, state: State) -> None:
    """Held counts leave wide plateaus, which take time to cross. So an extension goes on for as long as that pays."""
    cold, before = replace(greedy, temperature=COLDEST, moves=max(greedy.moves, SPELL_MOVES)), np.inf
    spells = SPELL_OFFERS // (SPELL * SPELL_MOVES * len(search.people.leaf) + 1)
    for _ in range(np.clip(spells, FEWEST_SPELLS, MOST_SPELLS)):
        if not SLIGHT_STRAIN < search.strain < STILL_GAINING * before:
            break
        before = search.strain
        search.anneal([cold] * SPELL + [greedy], state)


def _polish(search: Search, stages: Sequence[Stage], state: State) -> None:
    """With next to no noise every target can be met. So anneal again the few leaves that miss one, and keep any gain.

    One household in the wrong cell is as many errors as it has members in a table of persons by their household.
    """
    random = np.random.default_rng(state)
    for _ in range(POLISHES):
        if not 0 < (astray := search.astray()).sum() <= MOST_ASTRAY:
            break
        before, people = search.soft_objective, deepcopy(search.people)
        search.anneal(stages, state, leaf=int(random.choice(len(astray), p=astray / astray.sum())))
        if search.soft_objective > before or len(search.broken):
            search.replace(people)


def _write(turn: Turn) -> None:
    turn.batch.write(turn.people())
    turn.path("npz").unlink()


def _sum(job: PartitionJob) -> None:
    job.estimation.solution.write_sums(job.universe_name, job.partition)
