"""Carry out a move on persons and households, price it, and keep it or undo it.

A move is made in place, with a log from which it can be undone. It comes down to entries, each a change k = +1 or -1 in
one cell of one leaf. An entry changes the objective by the sum of w (2 k r + 1) over that leaf and its ancestors, with
the residuals r as the entries before it left them (`objective.py`).
"""

from typing import NamedTuple

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import Rng, below, uniform
from tallyveil.estimate.records.gibbs import RecordArrays
from tallyveil.estimate.records.homes import HomeArrays, Membership, count_member, derive, violation_of
from tallyveil.estimate.records.index import CellIndex, Zeros, locate
from tallyveil.estimate.records.objective import Objective, Walk
from tallyveil.estimate.records.signatures import HeldMarginals, signature_of
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.compiled import inlined
from tallyveil.spec.cells import Values

# The places in `Trial.length`.
PERSONS, TOUCHED, ENTRIES, FOUNDED = range(4)


class UniverseArrays(NamedTuple):
    """The measured marginals, the structural zeros and the held marginals, of persons or of households."""

    layout: CellIndex
    zeros: Zeros
    held: HeldMarginals


class SearchState(NamedTuple):
    """All that the moves read and change, but for the objective.

    Person p lives in `leaf[p]`, and may go to any leaf that has the same `ancestors` down to the depth `fixed`.
    """

    persons: UniverseArrays
    households: UniverseArrays
    membership: Membership
    people: RecordArrays
    homes: HomeArrays
    leaf: Ints
    ancestors: Ints
    fixed: int


class Trial(NamedTuple):
    """The log of a move. `length` counts its persons, `touched` households, `entries` and founded households.

    `record`, `home` and `leaf` have what each `person` is to become, and once that is done, what they were. An entry is
    a leaf, a cell, a change of its count, and the first depth at which it counts. `cells` is room to work in, and `rng`
    decides the move's details. A second move is looked up in `memory`: a directory of persons if some marginals are
    spared, and else a table of moves.

    Household `touched[k]` as it was is copied to the row `len(homes.unused) + k`.
    """

    length: Ints
    person: Ints
    record: Values
    home: Ints
    leaf: Ints
    touched: Ints
    entries: Ints
    cells: Ints
    rng: Rng
    memory: Ints


@inlined
def touch(homes: HomeArrays, trial: Trial, first: int, row: int) -> None:
    """Keep a copy of a household to undo from, unless it is among the trial's touched ones from number `first` on."""
    for k in range(first, trial.length[TOUCHED]):
        if trial.touched[k] == row:
            return
    trial.touched[trial.length[TOUCHED]] = row
    _copy(homes, row, len(homes.unused) + trial.length[TOUCHED])
    trial.length[TOUCHED] += 1


@inlined
def _copy(homes: HomeArrays, source: int, target: int) -> None:
    homes.violation[target] = homes.violation[source]
    for h in range(homes.values.shape[1]):
        homes.values[target, h] = homes.values[source, h]
    for h in range(homes.tally.shape[1]):
        homes.tally[target, h] = homes.tally[source, h]
    for m in range(homes.cells.shape[1]):
        homes.cells[target, m] = homes.cells[source, m]


@inlined
def change_persons(state: SearchState, trial: Trial, first: int) -> None:
    """Change the trial's persons from number `first` on as planned, and update their households' tallies.

    At i = 0 a person is taken out of the old household, and at i = 1 counted in the new. A row of -1 is none.
    """
    homes, touched = state.homes, trial.length[TOUCHED]
    for e in range(first, trial.length[PERSONS]):
        p = trial.person[e]
        for i in range(2):
            row = trial.home[e] if i else homes.home[p]
            if row >= 0:
                touch(homes, trial, touched, row)
                count_member(state.membership, homes, row, trial.record[e] if i else state.people.values[p], 2 * i - 1)
        _swap_person(state, trial, e)


@inlined
def _swap_person(state: SearchState, trial: Trial, e: int) -> None:
    """Exchange a person's values, household and leaf with the trial's number `e`. Doing so again undoes it.

    `spare` and `room`, by leaf and residence type (attribute 0), are how many persons the bounds let leave and enter.
    """
    people, p, home, leaf = state.people, trial.person[e], state.homes.home, state.leaf
    old_type, new_type = (people.values[p, 0], trial.record[e, 0]) if people.spare.shape[1] > 1 else (0, 0)
    people.spare[leaf[p], old_type] -= 1
    people.room[leaf[p], old_type] += 1
    people.spare[trial.leaf[e], new_type] += 1
    people.room[trial.leaf[e], new_type] -= 1
    for a in range(people.values.shape[1]):
        people.values[p, a], trial.record[e, a] = trial.record[e, a], people.values[p, a]
    home[p], trial.home[e] = trial.home[e], home[p]
    leaf[p], trial.leaf[e] = trial.leaf[e], leaf[p]


@inlined
def change_homes(state: SearchState, trial: Trial, first: int) -> tuple[bool, int]:
    """Refit the touched households from number `first` on. Returns whether all bounds hold, and the added violation."""
    homes, people, allowed, violation = state.homes, state.people, True, 0
    for k in range(first, trial.length[TOUCHED]):
        row, copy = trial.touched[k], len(homes.unused) + k
        size = homes.tally[row, -1]
        homes.vacant[homes.leaf[row]] += int(homes.tally[copy, -1] > 0) - int(size > 0)
        homes.violation[row] = _refit(state, row, trial.rng) if size else 0
        allowed &= size <= state.membership.largest
        violation += homes.violation[row] - homes.violation[copy]
    for e in range(trial.length[PERSONS]):
        here, there = state.leaf[trial.person[e]], trial.leaf[e]
        allowed &= homes.vacant[here] >= 0
        for kind in range(people.spare.shape[1]):
            allowed &= min(people.room[here, kind], people.spare[there, kind]) >= 0
    return allowed, violation


@inlined
def _refit(state: SearchState, row: int, rng: Rng) -> int:
    """Derive a household's values, and try own ones that keep the rules with them. Returns its violation.

    While an own attribute h is in a broken rule, it steps to its next value, or every sixth time to a random one.
    """
    membership, values, sizes = state.membership, state.homes.values, state.households.layout.sizes
    changed = derive(membership, state.households.layout, state.homes, row)
    if changed and len(membership.own) and uniform(rng) < tuning.REDRAW_OWN:
        h = membership.own[below(rng, len(membership.own))]
        values[row, h] = below(rng, sizes[h])
    violation = 0
    for attempt in range(tuning.REPAIRS + 1):
        violation, h = violation_of(membership, state.households.zeros, state.homes, row)
        if h < 0 or attempt == tuning.REPAIRS:
            break
        values[row, h] = (values[row, h] + 1) % sizes[h] if attempt % 6 else below(rng, sizes[h])
    return violation


@inlined
def count_persons(state: SearchState, trial: Trial, first: int) -> int:
    """Enter the changes to the persons' counts, from person number `first` on. Returns their signature.

    The persons are changed already, so the trial has what they were: i = 0 takes that out, and i = 1 adds what they
    are. A signature is a hash of the change in the held counts, and 0 if there is none.

    One who moves and keeps a cell changes it only from the depth at which the two leaves are `apart`. To spare a
    branch, every entry is written, and kept only if it is a change.
    """
    values, side, signature = state.people.values, state.persons, 0
    for e in range(first, trial.length[PERSONS]):
        p = trial.person[e]
        moved = trial.leaf[e] != state.leaf[p]
        if not (moved or _differ(values[p], trial.record[e])):
            continue
        for i in range(2):
            record, leaf = (values[p], state.leaf[p]) if i else (trial.record[e], trial.leaf[e])
            signature += (2 * i - 1) * signature_of(side.held, state.ancestors, leaf, record, trial.cells[i], 1)
            locate(side.layout, record, trial.cells[i])
        old, new, apart, at = trial.leaf[e], state.leaf[p], 0, trial.length[ENTRIES]
        while moved and state.ancestors[old, apart] == state.ancestors[new, apart]:
            apart += 1
        for m in range(len(side.layout.starts)):
            same = trial.cells[0, m] == trial.cells[1, m]
            _enter(trial, at, old, trial.cells[0, m], -1, apart * same)
            _enter(trial, at + 1, new, trial.cells[1, m], 1, apart * same)
            at += 2 * (moved | (not same))
        trial.length[ENTRIES] = at
    return signature


@inlined
def count_homes(state: SearchState, trial: Trial, first: int) -> int:
    """Enter the changes to the counts of the touched households from number `first` on. Returns their signature.

    `was` and `now` say whether one had and has members. If so, i = 0 takes out its old copy, and i = 1 adds it anew.

    `row` is the household as it now is, and `copy` the row that saved it before the move. The last column of `tally`
    counts its members. A marginal in which its cell is unchanged gets no entry. The 2 is the salt that parts
    households' signatures from persons'.
    """
    homes, side, signature = state.homes, state.households, 0
    for k in range(first, trial.length[TOUCHED]):
        row, copy, leaf = trial.touched[k], len(homes.unused) + k, homes.leaf[trial.touched[k]]
        was, now = homes.tally[copy, -1] > 0, homes.tally[row, -1] > 0
        if was == now and not _differ(homes.values[row], homes.values[copy]):
            continue
        locate(side.layout, homes.values[row], homes.cells[row])
        for i in range(1 - was, 1 + now):
            which, sign = row if i else copy, 2 * i - 1
            signature += sign * signature_of(side.held, state.ancestors, leaf, homes.values[which], trial.cells[0], 2)
            at = trial.length[ENTRIES]
            for m in range(homes.cells.shape[1]):
                _enter(trial, at, leaf, homes.cells[which, m], sign, 0)
                at += (was != now) | (homes.cells[row, m] != homes.cells[copy, m])
            trial.length[ENTRIES] = at
    return signature


@inlined
def _differ(one: Values, other: Values) -> bool:
    for a in range(len(one)):  # noqa: SIM110 (numba compiles no generator)
        if one[a] != other[a]:
            return True
    return False


@inlined
def _enter(trial: Trial, at: int, leaf: int, cell: int, change: int, depth: int) -> None:
    trial.entries[at, 0], trial.entries[at, 1], trial.entries[at, 2], trial.entries[at, 3] = leaf, cell, change, depth


@inlined
def price_of(objective: Objective, walk: Walk, trial: Trial, local: bool, direction: int) -> float:
    """Make the trial's changes to the counts, or in the direction -1 take them back. Returns the objective's change.

    A `local` move lies within the walk's leaf, and changes only the walk. Any other changes the residuals themselves.
    """
    price = 0.0
    for at in range(trial.length[ENTRIES]):
        leaf, cell, change = trial.entries[at, 0], trial.entries[at, 1], direction * trial.entries[at, 2]
        if local:
            price += change * (walk.cost[cell] - walk.curvature[cell]) + walk.curvature[cell]
            walk.cost[cell] += 2 * change * walk.curvature[cell]
            walk.moved[cell] += change
            continue
        for depth in range(trial.entries[at, 3], len(objective.widths)):
            if cell < objective.widths[depth]:
                c = objective.rows[leaf, depth] + cell
                price += objective.weight[c] * (2 * change * objective.residual[c] + 1)
                objective.residual[c] += change
    return price


@inlined
def keep_trial(homes: HomeArrays, trial: Trial) -> None:
    """Take the rows of the founded households into use, and free those of the households that were left empty."""
    homes.idle[0] -= trial.length[FOUNDED]
    for k in range(trial.length[TOUCHED]):
        row = trial.touched[k]
        if homes.tally[row, -1] == 0 and homes.leaf[row] >= 0:
            homes.leaf[row], homes.unused[homes.idle[0]] = -1, row
            homes.idle[0] += 1


@inlined
def undo_trial(state: SearchState, trial: Trial) -> None:
    """Restore the persons and households from the log, last first. It leaves the objective to `price_of`."""
    homes = state.homes
    for e in range(trial.length[PERSONS] - 1, -1, -1):
        _swap_person(state, trial, e)
    for k in range(trial.length[TOUCHED] - 1, -1, -1):
        row, copy = trial.touched[k], len(homes.unused) + k
        homes.vacant[homes.leaf[row]] += int(homes.tally[row, -1] > 0) - int(homes.tally[copy, -1] > 0)
        _copy(homes, copy, row)
