"""Hold the search against Pyomo, on one attribute of some records of one leaf, with all else fixed.

A record's step is what its dearest move would cost were every count on its target: the sum of the weights of the cells
that it leaves and enters. The objective is convex. So where no single move gains, it lies at most one step a record
above the bound of `model.py`. An excess above 1, once the search has settled, means that the two disagree.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.records import held, tuning
from tallyveil.estimate.records.annealing import Rng, below
from tallyveil.estimate.records.gibbs import RecordArrays, sweep
from tallyveil.estimate.records.objective import Objective, start_walk
from tallyveil.estimate.records.search import RecordSearch
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.spec.cells import Programme, Records, Values
from tallyveil.spec.zeros import within_any


def audit(search: RecordSearch, solver: str, rng: Rng) -> list[dict[str, Any]]:
    """One entry for `solving.json`, or none if no attribute is free: the excess over the bound, in steps a record.

    It is given as found, and once greedy sweeps have settled. An excess is None if Pyomo reached no optimum. The
    attribute and the leaf are drawn at random, and the work is on a copy of the leaf's first records. An attribute is
    free if it is measured, is not the residence type, and no household or held count tells its values apart.
    """
    persons, side, people = search.specification.persons, search.state.persons, search.state.people
    programme = Programme(persons.domain, persons.types, persons.cells.zeros, tuple(search.batch.placed(persons)))
    measured = {axis.attribute for marginal in programme.marginals for axis in marginal.axes}
    attributes = [
        at
        for at, axis in enumerate(programme.domain.attributes)
        if not people.classes[at].any()
        and axis.name in measured
        and len(axis.values) <= tuning.AUDITED_SORTS
        and (at or programme.types == 1)
    ]
    if not attributes or not len(people.values):
        return []
    at = attributes[below(rng, len(attributes))]
    leaf = int(np.searchsorted(people.first, below(rng, len(people.values)), side="right")) - 1
    count = min(tuning.AUDITED_SORTS // programme.domain.shape[at], tuning.AUDITED_RECORDS)
    values = people.values[people.first[leaf] : people.first[leaf + 1]][:count].copy()
    objective = _path_to(search.objective, leaf)
    found = _excess(programme, objective, values, at, solver)
    only, first = held.only(programme.domain, [at]), np.array([0, len(values)])
    alone = RecordArrays(values, first, only, people.spare[leaf:], people.room[leaf:], people.donors)
    settled = any(
        not sweep(side.layout, side.zeros, objective, start_walk(objective), alone, 0.0, rng, 0, 1)
        for _ in range(tuning.AUDIT_SWEEPS)
    )
    return [
        {
            "universe": persons.name,
            "attribute": programme.domain.attributes[at].name,
            "records": len(values),
            "excess": found,
            "settled_excess": _excess(programme, objective, values, at, solver) if settled else None,
        }
    ]


def counts_in(programme: Programme, objective: Objective, leaves: Ints, values: Values) -> Sparse:
    """Records by the objective's cells: 1 where the record counts. It shares no code with the kernels.

    Record r has `values[r]` and lies in `leaves[r]`. `places` are its cells' positions within an area's row.
    """
    cells = programme.tabulate(Records(np.arange(len(values)), values), len(values)).tocoo()
    places = np.concatenate([np.arange(each.start, each.start + each.size) for each in programme.marginals])[cells.col]
    rows, columns = [], []
    for depth, width in enumerate(objective.widths):
        rows.append(cells.row[places < width])
        columns.append(objective.rows[leaves[rows[-1]], depth] + places[places < width])
    where = np.concatenate(rows), np.concatenate(columns)
    return sp.csr_array((np.ones(len(where[0])), where), shape=(len(values), len(objective.residual)))


def _path_to(objective: Objective, leaf: int) -> Objective:
    """The objective of one leaf and its ancestors, as a copy."""
    cells = np.concatenate(
        [np.arange(row, row + width) for row, width in zip(objective.rows[leaf], objective.widths, strict=True)]
    )
    rows = (np.cumsum(objective.widths) - objective.widths)[None, :]
    return Objective(objective.residual[cells], objective.weight[cells], objective.widths, rows)


def _excess(programme: Programme, objective: Objective, values: Values, at: int, solver: str) -> float | None:
    """How far the objective lies above Pyomo's bound when only attribute `at` may change, in steps a record.

    `objective` is that of one leaf. Each record is a group, whose sorts are its allowed values of that attribute.
    """
    from tallyveil.estimate.records.model import RecordProblem, possible_gain  # Pyomo is slow to import

    size = programme.domain.shape[at]
    group, sorts = np.repeat(np.arange(len(values)), size), np.repeat(values, size, axis=0)
    sorts[:, at] = np.tile(np.arange(size), len(values))
    allowed = ~within_any(programme.domain, programme.zeros, sorts)
    group, sorts = group[allowed], sorts[allowed]
    present, counted = (
        sorts[:, at] == values[group, at],
        counts_in(programme, objective, np.zeros(len(sorts), int), sorts),
    )
    weight: Floats = objective.weight.astype(float)
    steps = np.zeros(len(values))
    np.maximum.at(steps, group, abs(counted - counted[np.flatnonzero(present)[group]]) @ weight)
    gain = possible_gain(RecordProblem(group, present.astype(np.int64), counted, objective.residual, weight), solver)
    return None if gain is None else round(max(gain, 0.0) / max(float(steps.sum()), 1e-9), 4) if steps.any() else 0.0
