"""A Gibbs sweep (Geman and Geman 1984): visit every record, and draw each of its attributes anew given all else.

At temperature T, value v is drawn with probability in proportion to exp(-f(v) / T), where f(v) is the objective with
the record at v. Values that would break a structural zero, a bound or a held count have none. Zeros can cut the values
off from each other, so each record also gets one Metropolis proposal to change several attributes at once.
"""

import math
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import Rng, accepts, below, uniform
from tallyveil.estimate.records.index import WORD, CellIndex, Zeros, broken_zero, locate, zeros_met
from tallyveil.estimate.records.objective import Objective, Walk, move_record, replacing_cost, shift, walk_to
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compact, inlined
from tallyveil.spec.cells import Values


class RecordArrays(NamedTuple):
    """The `values` of persons or of households, in order of leaf. Leaf i has the records from `first[i]` on.

    Attribute a may change only between values that are equal in `classes[a]`. With several residence types, which are
    attribute 0, leaf i may lose `spare[i, t]` records of type t and gain `room[i, t]`. `donors` are records that keep
    the structural zeros, from which others may copy values.
    """

    values: Values
    first: Ints
    classes: Ints
    spare: Ints
    room: Ints
    donors: Values


class Work(NamedTuple):
    """Room for a record's `cells`, an `other` record and its cells, and `_score`'s sums.

    `classes[a]` counts attribute a's classes: with one for each value, it cannot change.
    """

    cells: Ints
    other_cells: Ints
    scores: Floats
    of_groups: Floats
    other: Values
    classes: Ints


@compact
def sweep(
    index: CellIndex,
    zeros: Zeros,
    objective: Objective,
    walk: Walk,
    people: RecordArrays,
    temperature: float,
    rng: Rng,
    part: int,
    parts: int,
) -> int:
    """Draw every attribute of every `parts`-th record of each leaf, from record `part` on. Returns how many changed.

    At a temperature of 0 each attribute takes its best value.
    """
    cells, other_cells = np.empty((2, len(index.starts)), np.int64)
    scores, of_groups = np.empty((2, index.group.shape[1]))
    other = np.empty(people.values.shape[1], people.values.dtype)
    classes = np.empty(len(index.sizes), np.int64)
    for a in range(len(classes)):
        classes[a] = people.classes[a].max() + 1
    work, changes = Work(cells, other_cells, scores, of_groups, other, classes), 0
    for leaf in range(len(people.first) - 1):
        if people.first[leaf] < people.first[leaf + 1]:
            walk_to(objective, walk, leaf)
        changes += _sweep_leaf(index, zeros, walk, people, work, leaf, temperature, rng, part, parts)
    walk_to(objective, walk, -1)
    return changes


@inlined
def _sweep_leaf(
    index: CellIndex,
    zeros: Zeros,
    walk: Walk,
    people: RecordArrays,
    work: Work,
    leaf: int,
    temperature: float,
    rng: Rng,
    part: int,
    parts: int,
) -> int:
    """The walk is in the leaf. If `typed`, attribute 0 is the residence type, which the leaf's bounds restrict."""
    cells, other_cells, scores, of_groups, other, classes = work
    typed, changes = people.spare.shape[1] > 1, 0
    spare, room = people.spare[leaf], people.room[leaf]
    for r in range(people.first[leaf] + part, people.first[leaf + 1], parts):
        record = people.values[r]
        locate(index, record, cells)
        for a in range(len(record)):
            if classes[a] == index.sizes[a] or (typed and a == 0 and spare[record[0]] == 0):
                continue
            low, high = _allow(zeros, people, leaf, record, a, index.sizes[a], scores)
            if low < high:
                _score(index, walk, cells, a, record[a], low, high, scores, of_groups)
            value = _draw(scores, low, high, record[a], temperature, rng)
            if value != record[a]:
                if typed and a == 0:
                    _retype(spare, room, record[0], value)
                _change(index, walk, cells, a, record[a], value)
                record[a], changes = value, changes + 1
        if _cross(zeros, people, record, other, rng) and (
            not typed or other[0] == record[0] or (spare[record[0]] > 0 and room[other[0]] > 0)
        ):
            locate(index, other, other_cells)
            if accepts(rng, replacing_cost(walk, cells, other_cells), temperature):
                if typed:
                    _retype(spare, room, record[0], other[0])
                move_record(walk, cells, other_cells)
                changes += 1
                for a in range(len(record)):
                    record[a] = other[a]
    return changes


@inlined
def _allow(
    zeros: Zeros, people: RecordArrays, leaf: int, record: Values, a: int, size: int, scores: Floats
) -> tuple[int, int]:
    """Start each value of attribute a at a score of 0, or of infinity if its class, a zero or a bound rules it out.

    Returns the lowest and the highest value that are left, of which the record's own counts as one.
    """
    present, own = record[a], people.classes[a, record[a]]
    for v in range(size):
        scores[v] = 0.0 if people.classes[a, v] == own else np.inf
    for word in range(len(zeros.admits)):
        near = zeros_met(zeros, word, record, a) & zeros.named[word, a] if zeros.named[word, a] else 0
        for v in range(size if near else 0):
            scores[v] = np.inf if zeros.admits[word, a, v] & near else scores[v]
    for kind in range(size if a == 0 and people.room.shape[1] > 1 else 0):
        if people.room[leaf, kind] == 0 and kind != present:
            scores[kind] = np.inf
    low, high = 0, size - 1
    while low < present and scores[low]:
        low += 1
    while high > present and scores[high]:
        high -= 1
    return low, high


@inlined
def _score(
    index: CellIndex, walk: Walk, cells: Ints, a: int, present: int, low: int, high: int, scores: Floats, sums: Floats
) -> None:
    """Add to `scores` what each value from `low` to `high` would add to the objective, were the record taken out first.

    The record has the value `present` of attribute a, and is in `cells[m]` of marginal m. For each axis f of the
    attribute, `sums` adds up each group's cost over the marginals u that use f. A value gets the costs of its groups.
    """
    for f in range(index.first_axis[a], index.first_axis[a + 1]):
        here, least, most = index.group[f, present], index.least[f, low], index.most[f, high]
        for g in range(least, most + 1):
            sums[np.uint64(g)] = 0.0
        for u in range(index.first_use[f], index.first_use[f + 1] if least < most else 0):
            cell, stride = cells[index.marginal[u]], index.stride[u]
            first = cell - here * stride
            for g in range(least, most + 1):
                sums[np.uint64(g)] += walk.cost[np.uint64(first + g * stride)]
            sums[here] -= 2 * walk.curvature[cell]
        for v in range(low, high + 1 if least < most else 0):
            scores[np.uint64(v)] += sums[np.uint64(index.group[f, np.uint64(v)])]


@inlined
def _draw(scores: Floats, low: int, high: int, present: int, temperature: float, rng: Rng) -> int:
    """Draw a value from `low` to `high`, with probability in proportion to exp(-score / temperature).

    At a temperature of 0 it is the best, and the `present` one wins a tie. It overwrites the scores.
    """
    best, least = present, scores[present] - 1e-9
    for v in range(low, high + 1):
        if scores[np.uint64(v)] < least:
            best, least = v, scores[np.uint64(v)]
    if temperature == 0:
        return best
    total = 0.0
    for v in range(low, high + 1):
        if scores[np.uint64(v)] - least < tuning.NEVER_DRAWN * temperature:
            total += math.exp((least - scores[np.uint64(v)]) / temperature)
        scores[np.uint64(v)] = total
    drawn = uniform(rng) * total
    for v in range(low, high + 1):
        if scores[np.uint64(v)] > drawn:
            return v
    return best


@inlined
def _retype(spare: Ints, room: Ints, old: int, new: int) -> None:
    """Update a leaf's slack in its bounds, for a record that changes its residence type."""
    spare[old] -= 1
    room[old] += 1
    spare[new] += 1
    room[new] -= 1


@inlined
def _change(index: CellIndex, walk: Walk, cells: Ints, a: int, old: int, new: int) -> None:
    """Move a record to the cells that it has with the `new` value of attribute a, in `cells` and in the walk."""
    for f in range(index.first_axis[a], index.first_axis[a + 1]):
        steps = index.group[f, new] - index.group[f, old]
        for u in range(index.first_use[f], index.first_use[f + 1] if steps else 0):
            m = index.marginal[u]
            shift(walk, cells[m], -1)
            cells[m] += steps * index.stride[u]
            shift(walk, cells[m], 1)


@inlined
def _cross(zeros: Zeros, people: RecordArrays, record: Values, other: Values, rng: Rng) -> bool:
    """Propose `other`: the record with several of a donor's values. False if there is no such proposal to price.

    One attribute at a time cannot turn a child into a worker, where zeros lie all the way between them.
    """
    if len(zeros.attribute) == 0:
        return False
    pool = people.donors if uniform(rng) < tuning.INVENTED_DONOR else people.values
    donor, a = pool[below(rng, len(pool))], zeros.attribute[below(rng, len(zeros.attribute))]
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
        if zeros_met(zeros, z // WORD, donor, -1) >> z % WORD & 1:
            return 0
        for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
            record[zeros.attribute[c]] = donor[zeros.attribute[c]]
        z, times = broken_zero(zeros, record), times + 1
    return times
