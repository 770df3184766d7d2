"""Find records that fit some tables, by the annealing that fits a programme. It sees nothing but those tables."""

import numpy as np

from tallyveil.estimate.records import held, start, tuning
from tallyveil.estimate.records.annealing import cooling_schedule, seeded_rng
from tallyveil.estimate.records.gibbs import RecordArrays, sweep
from tallyveil.estimate.records.objective import Objective, count_into, start_walk
from tallyveil.estimate.records.proposals import propose
from tallyveil.estimate.records.search import arrays_of, persons_alone
from tallyveil.risk.lines import Counts, Lines
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.cells import Records
from tallyveil.spec.holding import unsettled

# A search makes about this many visits to records, within the limits on its sweeps.
VISITS, FEWEST_SWEEPS, MOST_SWEEPS, FINISHING_SWEEPS = 8_000_000, 40, 100, 5
# A finishing sweep proposes so many exchanges a record for each table that stops above the leaves.
EXCHANGES = 2.0


def rebuild(lines: Lines, counts: Counts, ancestors: Ints, random: np.random.Generator) -> Records:
    """Minimise the sum of squared misses over every published count. Structural zeros are public, and are kept."""
    programme, sizes = lines.programme, leaf_sizes(lines, counts[-1])
    domain, first = programme.domain, np.concatenate([[0], np.cumsum(sizes)])
    values, free = np.zeros((first[-1], len(domain.shape)), np.int16), np.ones(len(domain.shape), bool)
    start.fill(
        programme, values, free, start.value_shares(domain, programme.measured(0), counts[0].sum(axis=0)), random
    )
    untyped, classes = np.zeros((len(sizes), 1), np.int64), held.only(domain, range(len(free)))
    people = RecordArrays(values, first, classes, untyped, untyped, start.donors(programme))
    side = arrays_of(domain, programme.marginals, programme.zeros)
    index, zeros = side[:2]
    objective, rng = _objective(counts, ancestors), seeded_rng(int(random.integers(1 << 32)))
    count_into(index, objective, values, first, np.ones(len(values), np.int64))
    for stage in cooling_schedule(int(np.clip(VISITS // max(len(values), 1), FEWEST_SWEEPS, MOST_SWEEPS))):
        _weigh(objective, lines, ancestors, stage.relaxation)
        sweep(index, zeros, objective, start_walk(objective), people, stage.temperature, rng, 0, 1)
    # A single move that would mend a larger area's table often breaks a leaf's. An exchange within the leaf does not.
    leaf, kept = np.repeat(np.arange(len(sizes)), sizes), programme.measured(programme.depth)
    state, parts = persons_alone(domain, side, people, leaf, ancestors), unsettled(programme.measured(0), kept)
    for _ in range(FINISHING_SWEEPS):
        for part in parts * bool(len(leaf)):
            proposals = held.exchanges(state, domain, kept, part, EXCHANGES, random)
            propose(state, objective, start_walk(objective), proposals._replace(temperature=tuning.COLDEST), rng)
        sweep(index, zeros, objective, start_walk(objective), people, 0.0, rng, 0, 1)
    return Records(leaf, values)


def leaf_sizes(lines: Lines, leaves: Ints) -> Ints:
    """Estimate each leaf's population.

    Each marginal that is published whole gives it, but under the cell key method they differ.
    Only counts above zero are changed there, so each sum is weighed by the inverse of their number.
    """
    programme = lines.programme
    whole = [leaves[:, m.span] for m in programme.measured(programme.depth) if lines.published[m.span].all()]
    weights = [1 / np.maximum(np.count_nonzero(cells, axis=1), 1) for cells in whole]
    sizes: Floats = np.average([cells.sum(axis=1) for cells in whole], axis=0, weights=weights)
    return sizes.round().astype(np.int64)


def _objective(counts: Counts, ancestors: Ints) -> Objective:
    """The objective of fitting these counts, with no records counted yet and no weights."""
    widths, starts = np.array([level.shape[1] for level in counts]), np.cumsum([0, *(level.size for level in counts)])
    residual = -np.concatenate([level.ravel() for level in counts], dtype=np.float64)
    return Objective(residual, np.zeros(len(residual), np.float32), widths, starts[:-1] + ancestors * widths)


def _weigh(objective: Objective, lines: Lines, ancestors: Ints, relaxation: float) -> None:
    """A published count of an area with n leaves weighs n to the power of -relaxation, and any other cell nothing."""
    for areas, row, width in zip(ancestors.T, objective.rows[0], objective.widths, strict=True):
        leaves = np.bincount(areas)
        weights = objective.weight[row : row + len(leaves) * width].reshape(-1, width)
        np.outer(leaves**-relaxation, lines.published[:width], out=weights)
