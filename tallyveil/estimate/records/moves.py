"""One sweep of the annealing: visit every record, and draw each of its attributes anew given all else."""

import math
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records.chance import State, accepts, below, uniform
from tallyveil.estimate.records.field import Field, Walk, shift, walk_to
from tallyveil.estimate.records.layout import Layout, Zeros, broken_zero, locate, meets
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compiled, inlined
from tallyveil.spec.cells import Values

# A value that costs so many temperatures more than the best is never drawn.
HOPELESS = 14.0


class Population(NamedTuple):
    """Leaf i has the records from `first[i]` on. Attribute a may change between values that are equal in `classes[a]`.

    With several residence types, leaf i may lose `spare[i, t]` of type t, and gain `room[i, t]`. `donors` are records
    that keep the structural zeros, of every sort.
    """

    values: Values
    first: Ints
    classes: Ints
    spare: Ints
    room: Ints
    donors: Values


@compiled
def sweep(
    layout: Layout,
    zeros: Zeros,
    field: Field,
    walk: Walk,
    people: Population,
    temperature: float,
    state: State,
    part: int,
    parts: int,
) -> int:
    """Over one of so many parts of the records. Returns the number of changes.

    At a temperature of 0 each attribute takes its best value.
    """
    cells, other_cells = np.empty((2, len(layout.starts)), np.int64)
    scores, of_groups = np.empty((2, layout.group.shape[1]))
    other, typed, changes = np.empty(people.values.shape[1], people.values.dtype), people.spare.shape[1] > 1, 0
    classes = np.empty(len(layout.sizes), np.int64)
    for a in range(len(classes)):
        classes[a] = people.classes[a].max() + 1
    for leaf in range(len(people.first) - 1):
        if people.first[leaf] < people.first[leaf + 1]:
            walk_to(field, walk, leaf)
        spare, room = people.spare[leaf], people.room[leaf]
        for r in range(people.first[leaf] + part, people.first[leaf + 1], parts):
            record = people.values[r]
            locate(layout, record, cells)
            for a in range(len(record)):
                if classes[a] == layout.sizes[a] or (typed and a == 0 and spare[record[0]] == 0):
                    continue
                _score(layout, walk, cells, a, record[a], scores, of_groups)
                _rule_out(zeros, record, a, layout.sizes[a], scores)
                for v in range(layout.sizes[a] if classes[a] > 1 else 0):
                    if people.classes[a, v] != people.classes[a, record[a]]:
                        scores[v] = np.inf
                if typed and a == 0:
                    _rule_out_full(room, record[0], scores)
                value = _draw(scores, layout.sizes[a], record[a], temperature, state)
                if value != record[a]:
                    if typed and a == 0:
                        _retype(spare, room, record[0], value)
                    _change(layout, walk, cells, a, record[a], value)
                    record[a], changes = value, changes + 1
            if _cross(zeros, people, record, other, state) and (
                not typed or other[0] == record[0] or (spare[record[0]] > 0 and room[other[0]] > 0)
            ):
                locate(layout, other, other_cells)
                if accepts(state, replacing_cost(walk, cells, other_cells), temperature):
                    if typed:
                        _retype(spare, room, record[0], other[0])
                    replace(walk, cells, other_cells)
                    record[:], changes = other, changes + 1
    walk_to(field, walk, -1)
    return changes


@compiled
def _score(layout: Layout, walk: Walk, cells: Ints, a: int, present: int, scores: Floats, of_groups: Floats) -> None:
    """What each value of attribute a would add to the objective, were the record taken out first."""
    cost, size = walk.cost, layout.sizes[a]
    for v in range(size):
        scores[v] = 0.0
    for f in range(layout.first_form[a], layout.first_form[a + 1]):
        here, groups = layout.group[f, present], layout.groups[f]
        for g in range(groups):
            of_groups[g] = 0.0
        for u in range(layout.first_use[f], layout.first_use[f + 1]):
            cell, stride = cells[layout.marginal[u]], layout.stride[u]
            first = cell - here * stride
            for g in range(groups):
                of_groups[g] += cost[np.uint64(first + g * stride)]
            of_groups[here] -= 2 * walk.stiffness[cell]
        for v in range(size):
            scores[v] += of_groups[np.uint64(layout.group[f, v])]


@compiled
def _rule_out(zeros: Zeros, record: Values, a: int, size: int, scores: Floats) -> None:
    for k in range(zeros.first_of_attribute[a], zeros.first_of_attribute[a + 1]):
        c = zeros.conditions[k]
        if meets(zeros, zeros.zero[c], record, c):
            for v in range(size):
                if zeros.inside[c, v]:
                    scores[v] = np.inf


@compiled
def _rule_out_full(room: Ints, present: int, scores: Floats) -> None:
    for kind in range(len(room)):
        if room[kind] == 0 and kind != present:
            scores[kind] = np.inf


@compiled
def _draw(scores: Floats, size: int, present: int, temperature: float, state: State) -> int:
    """A value with probability in proportion to exp(-score / temperature). It overwrites the scores."""
    best, least = present, scores[present] - 1e-9
    for v in range(size):
        if scores[v] < least:
            best, least = v, scores[v]
    if temperature == 0:
        return best
    total = 0.0
    for v in range(size):
        if scores[v] - least < HOPELESS * temperature:
            total += math.exp((least - scores[v]) / temperature)
        scores[v] = total
    drawn = uniform(state) * total
    for v in range(size):
        if scores[v] > drawn:
            return v
    return best


@compiled
def _retype(spare: Ints, room: Ints, old: int, new: int) -> None:
    spare[old] -= 1
    room[old] += 1
    spare[new] += 1
    room[new] -= 1


@compiled
def _change(layout: Layout, walk: Walk, cells: Ints, a: int, old: int, new: int) -> None:
    for f in range(layout.first_form[a], layout.first_form[a + 1]):
        steps = layout.group[f, new] - layout.group[f, old]
        for u in range(layout.first_use[f], layout.first_use[f + 1] if steps else 0):
            m = layout.marginal[u]
            shift(walk, cells[m], -1)
            cells[m] += steps * layout.stride[u]
            shift(walk, cells[m], 1)


@compiled
def _cross(zeros: Zeros, people: Population, record: Values, other: Values, state: State) -> bool:
    """Make `other` the record with some of a donor's values. False if a draw of one attribute could do as much.

    One attribute at a time cannot turn a child into a worker, where zeros lie all the way between them.
    """
    if len(zeros.zero) == 0:
        return False
    pool = people.donors if uniform(state) < 0.25 else people.values
    donor, a = pool[below(state, len(pool))], zeros.attribute[below(state, len(zeros.attribute))]
    for b in range(len(record)):
        other[b] = record[b]
    if borrow(zeros, other, donor, a) < 2:
        return False
    for b in range(len(record)):  # noqa: SIM110 (numba compiles no generator)
        if people.classes[b, other[b]] != people.classes[b, record[b]]:
            return False
    return True


@inlined
def borrow(zeros: Zeros, record: Values, donor: Values, a: int) -> int:
    """Give a record the donor's value of attribute a, and then the donor's values in each zero that it breaks.

    Returns how many times it took values, or 0 if the donor breaks such a zero too.
    """
    record[a], times = donor[a], 1
    z = broken_zero(zeros, record)
    while z >= 0:
        if meets(zeros, z, donor, -1):
            return 0
        for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
            record[zeros.attribute[c]] = donor[zeros.attribute[c]]
        z, times = broken_zero(zeros, record), times + 1
    return times


@compiled
def replacing_cost(walk: Walk, old: Ints, new: Ints) -> float:
    """Of moving a record from one cell of each marginal to another."""
    change = 0.0
    for m in range(len(old)):
        if old[m] != new[m]:
            change += walk.cost[new[m]] - walk.cost[old[m]] + 2 * walk.stiffness[old[m]]
    return change


@compiled
def replace(walk: Walk, old: Ints, new: Ints) -> None:
    for m in range(len(old)):
        shift(walk, old[m], -1)
        shift(walk, new[m], 1)


@compiled
def count_into(layout: Layout, field: Field, values: Values, first: Ints, sign: int) -> None:
    """Add the records to the field's misses, or with a sign of -1 take them out."""
    cells = np.empty(len(layout.starts), np.int64)
    for leaf in range(len(first) - 1):
        for r in range(first[leaf], first[leaf + 1]):
            locate(layout, values[r], cells)
            for depth in range(len(field.widths)):
                for cell in cells:
                    if cell < field.widths[depth]:
                        field.miss[field.rows[leaf, depth] + cell] += sign
