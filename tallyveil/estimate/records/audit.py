"""Give the search and Pyomo one attribute of some records of one leaf, with all else held.

A step is what one record's move would cost were every count on its target: the sum of the weights of the cells that
it leaves and enters. Where no single move gains, the objective lies at most one step a record above Pyomo's bound,
because it is convex. So an excess above 1, once the search has settled, means that the two disagree on the problem.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.records import held
from tallyveil.estimate.records.chance import State, below
from tallyveil.estimate.records.field import Field, start_walk
from tallyveil.estimate.records.moves import Population, sweep
from tallyveil.estimate.records.search import Search
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.spec.cells import Programme, Records, Values
from tallyveil.spec.zeros import within_any

MOST_SORTS, MOST_RECORDS, MOST_SWEEPS = 600, 100, 200


def audit(search: Search, solver: str, state: State) -> list[dict[str, Any]]:
    """The excess in steps a record, as found and once settled. They are None if Pyomo reached no optimum."""
    persons, side, people = search.specification.persons, search.census.persons, search.census.people
    programme = Programme(persons.domain, persons.types, persons.cells.zeros, tuple(search.batch.placed(persons)))
    measured = {axis.attribute for marginal in programme.marginals for axis in marginal.axes}
    attributes = [
        at
        for at, axis in enumerate(programme.domain.attributes)
        if not people.classes[at].any()
        and axis.name in measured
        and len(axis.values) <= MOST_SORTS
        and (at or programme.types == 1)
    ]
    if not attributes or not len(people.values):
        return []
    at = attributes[below(state, len(attributes))]
    leaf = int(np.searchsorted(people.first, below(state, len(people.values)), side="right")) - 1
    count = min(MOST_SORTS // programme.domain.shape[at], MOST_RECORDS)
    values = people.values[people.first[leaf] : people.first[leaf + 1]][:count].copy()
    field = _path_to(search.field, leaf)
    found = _excess(programme, field, values, at, solver)
    only, first = held.only(programme.domain, [at]), np.array([0, len(values)])
    alone = Population(values, first, only, people.spare[leaf:], people.room[leaf:], people.donors)
    settled = any(
        not sweep(side.layout, side.zeros, field, start_walk(field), alone, 0.0, state, 0, 1)
        for _ in range(MOST_SWEEPS)
    )
    return [
        {
            "universe": persons.name,
            "attribute": programme.domain.attributes[at].name,
            "records": len(values),
            "excess": found,
            "settled_excess": _excess(programme, field, values, at, solver) if settled else None,
        }
    ]


def counts_in(programme: Programme, field: Field, leaves: Ints, values: Values) -> Sparse:
    """Records by the field's cells. It shares no code with the kernels."""
    cells = programme.tabulate(Records(np.arange(len(values)), values), len(values)).tocoo()
    places = np.concatenate([np.arange(each.start, each.start + each.size) for each in programme.marginals])[cells.col]
    rows, columns = [], []
    for depth, width in enumerate(field.widths):
        rows.append(cells.row[places < width])
        columns.append(field.rows[leaves[rows[-1]], depth] + places[places < width])
    where = np.concatenate(rows), np.concatenate(columns)
    return sp.csr_array((np.ones(len(where[0])), where), shape=(len(values), len(field.miss)))


def _path_to(field: Field, leaf: int) -> Field:
    """A copy of the rows of one leaf and its ancestors."""
    cells = np.concatenate(
        [np.arange(row, row + width) for row, width in zip(field.rows[leaf], field.widths, strict=True)]
    )
    rows = (np.cumsum(field.widths) - field.widths)[None, :]
    return Field(field.miss[cells], field.weight[cells], field.widths, rows)


def _excess(programme: Programme, field: Field, values: Values, at: int, solver: str) -> float | None:
    from tallyveil.estimate.records.model import Choices, possible_gain  # Pyomo is slow to import

    size = programme.domain.shape[at]
    group, sorts = np.repeat(np.arange(len(values)), size), np.repeat(values, size, axis=0)
    sorts[:, at] = np.tile(np.arange(size), len(values))
    allowed = ~within_any(programme.domain, programme.zeros, sorts)
    group, sorts = group[allowed], sorts[allowed]
    present, counted = sorts[:, at] == values[group, at], counts_in(programme, field, np.zeros(len(sorts), int), sorts)
    weight: Floats = field.weight.astype(float)
    steps = np.zeros(len(values))
    np.maximum.at(steps, group, abs(counted - counted[np.flatnonzero(present)[group]]) @ weight)
    gain = possible_gain(Choices(group, present.astype(np.int64), counted, field.miss, weight), solver)
    return None if gain is None else round(max(gain, 0.0) / max(float(steps.sum()), 1e-9), 4) if steps.any() else 0.0
