"""Moves that change persons and their households at once, each kept or undone by the Metropolis rule.

A move is priced on the tables of both, plus a penalty on each household's breach of the rules.

A move that changes a count of an earlier release is kept only along with one that changes it back (`signatures.py`).
"""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records.chance import State, accepts, below, uniform
from tallyveil.estimate.records.field import Field, Walk, walk_to
from tallyveil.estimate.records.homes import (
    COPIES,
    OUTSIDE,
    Homes,
    Membership,
    breach_of,
    count_member,
    derive,
    sort_of,
)
from tallyveil.estimate.records.layout import Layout, Zeros, broken_zero, locate
from tallyveil.estimate.records.moves import Population, borrow
from tallyveil.estimate.records.signatures import Held, directory, look_up, no_moves, recall, signature_of
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compiled, inlined
from tallyveil.spec.cells import Values

# What person p does, with person q as partner. p joins q's household, founds one beside it, or stays and changes. The
# two swap places, or exchange some attributes. p's household takes other own attributes, or trades some with q's.
JOIN, FOUND, CHANGE, SWAP, EXCHANGE, REFIT, TRADE = range(7)
# How often a person who joins or founds a household changes too, as a head must who joins another head. And how often
# a household whose members changed draws an own attribute anew, where no rule asks for it.
RECAST, REDRAW = 0.5, 0.25
# How often a person who leaves takes along the next in the list, if that is a fellow member. A household of four can
# then become two of two, where households of one and of three have no place.
TOGETHER = 0.25
# So many values of its own attributes are tried for a household that they put in a zero.
REPAIRS = 12
# A move whose breaches cost so many temperatures is not priced.
HOPELESS = 10.0
PERSONS, SLOTS, ENTRIES, FOUNDED = range(4)


class Side(NamedTuple):
    """Persons or households: their measured marginals, their zeros, and their held marginals."""

    layout: Layout
    zeros: Zeros
    held: Held


class Census(NamedTuple):
    """Person p lives in `leaf[p]`, and may go to any leaf with the same ancestor at the depth `fixed`."""

    persons: Side
    households: Side
    membership: Membership
    people: Population
    homes: Homes
    leaf: Ints
    ancestors: Ints
    fixed: int


class Offers(NamedTuple):
    """So many `moves` for each person, of the kinds whose chances add up to `odds`, on one of the `attributes`.

    A partner is of the same leaf, or with an `order` of the persons, near in that. Most moves then start from the
    places in `focus`. An exchange takes along all the attributes that it must, to keep the marginals of `kept`. Those
    that are `spared` it leaves to a second exchange.
    """

    moves: float
    odds: Floats
    attributes: Ints
    order: Ints
    focus: Ints
    kept: Held
    spared: Held


class Trial(NamedTuple):
    """A move in progress. `length` has the numbers of its `PERSONS`, `SLOTS`, `ENTRIES` and `FOUNDED` households.

    `record`, `home` and `leaf` have what each `person` is to become, and once that is done, what they were. An entry
    is a leaf, a cell and a change of its count. `cells` is room to work in.
    """

    length: Ints
    person: Ints
    record: Values
    home: Ints
    leaf: Ints
    slot: Ints
    entries: Ints
    cells: Ints


def offer(
    census: Census, field: Field, walk: Walk, offers: Offers, temperature: float, penalty: float, state: State
) -> int:
    """Returns the number of moves that were kept."""
    sides, values = (census.persons, census.households), census.people.values
    widest = max(len(layout.starts) for side in sides for layout in (side.layout, side.held.layout, offers.kept.layout))
    four, slots, entries = np.zeros((3, 4), np.int64), np.zeros(COPIES, np.int64), np.zeros((24 * widest, 3), np.int64)
    records, cells = np.zeros((4, values.shape[1]), values.dtype), np.zeros((2, widest), np.int64)
    trial = Trial(np.zeros(4, np.int64), four[0], records, four[1], four[2], slots, entries, cells)
    if len(offers.spared.depths):
        memory = directory(offers.spared, census.ancestors, census.leaf, values)
    else:
        memory = no_moves(len(values) if len(offers.order) and len(census.persons.held.depths) else 0)
    return _offer(census, field, walk, offers, trial, memory, temperature, penalty, state, state.copy())


@compiled
def _offer(
    census: Census,
    field: Field,
    walk: Walk,
    offers: Offers,
    trial: Trial,
    memory: Ints,
    temperature: float,
    penalty: float,
    state: State,
    dice: State,
) -> int:
    """Within a leaf, moves are priced on the walk, which is quicker."""
    first, kept, local = census.people.first, 0, len(offers.order) == 0
    for leaf in range(len(first) - 1 if local else 1):
        start, stop = (first[leaf], first[leaf + 1]) if local else (0, len(offers.order))
        if local and start < stop:
            walk_to(field, walk, leaf)
        kept += _offer_among(census, field, walk, offers, trial, memory, start, stop, temperature, penalty, state, dice)
    walk_to(field, walk, -1)
    return kept


@inlined
def _offer_among(
    census: Census,
    field: Field,
    walk: Walk,
    offers: Offers,
    trial: Trial,
    memory: Ints,
    start: int,
    stop: int,
    temperature: float,
    penalty: float,
    state: State,
    dice: State,
) -> int:
    """A move follows from its two persons, its kind and the seed of `dice`, so those are all that `memory` keeps."""
    kept, local = 0, len(offers.order) == 0
    for _ in range(int(offers.moves * (stop - start) + uniform(state))):
        p, q = _pair(offers, start, stop, state)
        kind, drawn = 0, uniform(state)
        while drawn >= offers.odds[kind]:
            kind += 1
        seed, signature, breach, valid = int(np.int64(state[0] * np.uint64(0x9E3779B97F4A7C15))) | 1, 0, 0, False
        for at in range(4):
            trial.length[at] = 0
        mate, home = p + 1 if uniform(state) < 0.5 else p - 1, census.homes.home
        together = local and kind <= FOUND and start <= mate < stop and home[mate] == home[p] >= 0
        together = together and uniform(state) < TOGETHER
        for part in range(2):
            dice[0], persons, slots = seed, trial.length[PERSONS], trial.length[SLOTS]
            if not _plan(census, offers, trial, p, q, kind, start, stop, dice):
                break
            _change_persons(census, trial, persons)
            allowed, more = _change_homes(census, trial, slots, dice)
            breach += more
            if not allowed or (not together and breach > 0 and penalty * breach > HOPELESS * temperature):
                break
            if not (local and kind == SWAP):
                signature += _count_persons(census, trial, persons)
            signature += _count_homes(census, trial, slots)
            if together:
                p, q, kind, seed, together = mate, p, JOIN, int(np.int64(dice[0])), False
                continue
            valid = signature == 0
            if valid or part or local:
                break
            if len(offers.spared.depths):
                p, q = _opposite(census, offers.spared, memory, trial, p, q, state)
            else:
                p, q, kind, seed = recall(memory, signature, p, q, kind, seed)
            if p < 0:
                break
        if valid and accepts(state, _price(field, walk, trial, local, 1) + penalty * breach, temperature):
            _keep(census.homes, trial)
            kept += 1
            continue
        if valid:
            _price(field, walk, trial, local, -1)
        _undo(census, trial)
    return kept


@inlined
def _pair(offers: Offers, start: int, stop: int, state: State) -> tuple[int, int]:
    """In an order, a partner is mostly within a few places, and now and then at any distance."""
    p, order, focus = start + below(state, stop - start), offers.order, offers.focus
    if len(order) == 0:
        return p, start + below(state, stop - start)
    if len(focus) and uniform(state) < (0.8 if len(offers.spared.depths) else 0.5):
        p = focus[below(state, len(focus))]
    distance = int(float(len(order)) ** (uniform(state) ** 3))
    return order[p], order[(p + (distance if uniform(state) < 0.5 else len(order) - distance)) % len(order)]


@inlined
def _opposite(
    census: Census, spared: Held, listed: Ints, trial: Trial, p: int, q: int, state: State
) -> tuple[int, int]:
    """Two persons who are listed in the spared cells that p and q have just entered, and can take their old ones."""
    values, leaf, one = census.people.values, census.leaf, -1
    for i in range(2):
        person = q if i else p
        cells = signature_of(spared, census.ancestors, leaf[person], values[person], trial.cells[0], 0)
        found = look_up(listed, cells, leaf[one] if i else -1, state)
        if i or found < 0:
            return one if found >= 0 else -1, found
        one = found
    return -1, -1


@inlined
def _plan(
    census: Census, offers: Offers, trial: Trial, p: int, q: int, kind: int, start: int, stop: int, dice: State
) -> bool:
    """Add to the trial what the persons are to become. False if the move is none, or breaks a rule on persons."""
    values, home, leaf, e = census.people.values, census.homes.home, census.leaf, trial.length[PERSONS]
    if kind >= REFIT:
        return _plan_own(census, trial, home[p], home[q], kind == TRADE, dice)
    for i in range(2):
        person = q if i else p
        trial.person[e + i], trial.home[e + i], trial.leaf[e + i] = person, home[person], leaf[person]
        for a in range(values.shape[1]):
            trial.record[e + i, a] = values[person, a]
    a = offers.attributes[below(dice, len(offers.attributes))] if len(offers.attributes) else -1
    if kind in (SWAP, EXCHANGE):
        if p == q or not _plan_exchange(census, offers, trial, e, a if kind == EXCHANGE else -1):
            return False
    elif a >= 0 and (kind == CHANGE or uniform(dice) < RECAST):
        donors = census.people.donors
        donor = donors[below(dice, len(donors))] if uniform(dice) < 0.25 else values[start + below(dice, stop - start)]
        if donor[a] == values[p, a] and kind == CHANGE:
            return False
        borrow(census.persons.zeros, trial.record[e], donor, a)
    if kind in (JOIN, FOUND):
        if census.ancestors[leaf[p], census.fixed] != census.ancestors[leaf[q], census.fixed]:
            return False
        trial.home[e], trial.leaf[e] = home[q] if kind == JOIN else -1, leaf[q]
    trial.length[PERSONS] += 2 if kind in (SWAP, EXCHANGE) else 1
    for i in range(e, trial.length[PERSONS]):
        other = q if i == e else p
        if sort_of(census.membership, trial.record[i]) >> OUTSIDE:
            trial.home[i] = -1
        elif trial.home[i] < 0 and kind != FOUND and home[other] >= 0 and leaf[other] == trial.leaf[i]:
            trial.home[i] = home[other]
        elif trial.home[i] < 0:
            trial.home[i] = _found(census.homes, trial, trial.leaf[i], home[other])
    return True


@inlined
def _plan_exchange(census: Census, offers: Offers, trial: Trial, e: int, a: int) -> bool:
    """Two records exchange attribute a, and whatever a kept marginal crosses with it. With a at -1, they exchange all.

    Each marginal then has either both records where they were, or each in the other's place.
    """
    one, other, kept, differing = trial.record[e], trial.record[e + 1], offers.kept.layout, trial.cells[0]
    moving = -1 if a < 0 else 1 << a
    if a >= 0 and one[a] == other[a]:
        return False
    for m in range(len(offers.kept.depths)):
        differing[m] = 0
    for b in range(len(one) if len(offers.kept.depths) else 0):
        for f in range(kept.first_form[b], kept.first_form[b + 1]):
            if kept.group[f, one[b]] != kept.group[f, other[b]]:
                for u in range(kept.first_use[f], kept.first_use[f + 1]):
                    differing[kept.marginal[u]] |= 1 << b
    before, areas = 0, census.ancestors
    while before != moving:
        before = moving
        for m in range(len(offers.kept.depths)):
            if differing[m] & moving:
                if areas[trial.leaf[e], offers.kept.depths[m]] != areas[trial.leaf[e + 1], offers.kept.depths[m]]:
                    return False
                moving |= differing[m]
    for b in range(len(one)):
        if moving >> b & 1:
            one[b], other[b] = other[b], one[b]
    return a < 0 or max(broken_zero(census.persons.zeros, one), broken_zero(census.persons.zeros, other)) < 0


@inlined
def _plan_own(census: Census, trial: Trial, slot: int, other: int, trade: bool, dice: State) -> bool:
    """One own attribute changes, and each of the others with a chance that is drawn too."""
    homes, own, first = census.homes, census.membership.own, trial.length[SLOTS]
    if len(own) == 0 or slot < 0 or (trade and (other < 0 or other == slot)):
        return False
    for i in range(1 + trade):
        _touch(homes, trial, first, other if i else slot)
    surely, chance = below(dice, len(own)), 2 * uniform(dice) - 0.5
    for i in range(len(own)):
        h = own[i]
        if i != surely and uniform(dice) >= chance:
            continue
        if trade:
            homes.values[slot, h], homes.values[other, h] = homes.values[other, h], homes.values[slot, h]
        else:
            homes.values[slot, h] = below(dice, census.households.layout.sizes[h])
    return True


@inlined
def _found(homes: Homes, trial: Trial, leaf: int, like: int) -> int:
    """An empty slot in the leaf, with the own attributes of the household `like`, if there is one."""
    trial.length[FOUNDED] += 1
    slot: int = homes.unused[homes.idle[0] - trial.length[FOUNDED]]
    homes.leaf[slot] = leaf
    for h in range(homes.values.shape[1] if like >= 0 else 0):
        homes.values[slot, h] = homes.values[like, h]
    return slot


@inlined
def _touch(homes: Homes, trial: Trial, first: int, slot: int) -> None:
    """Keep a copy of a household, unless the trial has made one since its slot number `first`."""
    for k in range(first, trial.length[SLOTS]):
        if trial.slot[k] == slot:
            return
    trial.slot[trial.length[SLOTS]] = slot
    _copy(homes, slot, len(homes.unused) + trial.length[SLOTS])
    trial.length[SLOTS] += 1


@inlined
def _copy(homes: Homes, source: int, target: int) -> None:
    homes.breach[target] = homes.breach[source]
    for h in range(homes.values.shape[1]):
        homes.values[target, h] = homes.values[source, h]
    for h in range(homes.tally.shape[1]):
        homes.tally[target, h] = homes.tally[source, h]
    for m in range(homes.cells.shape[1]):
        homes.cells[target, m] = homes.cells[source, m]


@inlined
def _change_persons(census: Census, trial: Trial, first: int) -> None:
    """Carry out the plan from its person number `first` on."""
    homes, slots = census.homes, trial.length[SLOTS]
    for e in range(first, trial.length[PERSONS]):
        p = trial.person[e]
        for i in range(2):
            slot = trial.home[e] if i else homes.home[p]
            if slot >= 0:
                _touch(homes, trial, slots, slot)
                count_member(
                    census.membership, homes, slot, trial.record[e] if i else census.people.values[p], 2 * i - 1
                )
        _become(census, trial, e)


@inlined
def _become(census: Census, trial: Trial, e: int) -> None:
    """Exchange a person with what the trial has for them. Doing so again undoes it."""
    people, p, home, leaf = census.people, trial.person[e], census.homes.home, census.leaf
    old, new = (people.values[p, 0], trial.record[e, 0]) if people.spare.shape[1] > 1 else (0, 0)
    people.spare[leaf[p], old] -= 1
    people.room[leaf[p], old] += 1
    people.spare[trial.leaf[e], new] += 1
    people.room[trial.leaf[e], new] -= 1
    for a in range(people.values.shape[1]):
        people.values[p, a], trial.record[e, a] = trial.record[e, a], people.values[p, a]
    home[p], trial.home[e] = trial.home[e], home[p]
    leaf[p], trial.leaf[e] = trial.leaf[e], leaf[p]


@inlined
def _change_homes(census: Census, trial: Trial, first: int, dice: State) -> tuple[bool, int]:
    """Settle the households from slot number `first` on. Returns whether all bounds hold, and the added breaches."""
    homes, people, allowed, breach = census.homes, census.people, True, 0
    for k in range(first, trial.length[SLOTS]):
        slot, copy = trial.slot[k], len(homes.unused) + k
        size = homes.tally[slot, -1]
        homes.vacant[homes.leaf[slot]] += int(homes.tally[copy, -1] > 0) - int(size > 0)
        homes.breach[slot] = _refit(census, slot, dice) if size else 0
        allowed &= size <= census.membership.largest
        breach += homes.breach[slot] - homes.breach[copy]
    for e in range(trial.length[PERSONS]):
        here, there = census.leaf[trial.person[e]], trial.leaf[e]
        allowed &= homes.vacant[here] >= 0
        for kind in range(people.spare.shape[1]):
            allowed &= min(people.room[here, kind], people.spare[there, kind]) >= 0
    return allowed, breach


@inlined
def _count_persons(census: Census, trial: Trial, first: int) -> int:
    """Enter the changes to the persons' counts, from person number `first` on. Returns their signature."""
    values, side, signature = census.people.values, census.persons, 0
    for e in range(first, trial.length[PERSONS]):
        p = trial.person[e]
        moved = trial.leaf[e] != census.leaf[p]
        if not (moved or _differ(values[p], trial.record[e])):
            continue
        for i in range(2):
            record, leaf = (values[p], census.leaf[p]) if i else (trial.record[e], trial.leaf[e])
            signature += (2 * i - 1) * signature_of(side.held, census.ancestors, leaf, record, trial.cells[i], 1)
            locate(side.layout, record, trial.cells[i])
        for m in range(len(side.layout.starts)):
            if moved or trial.cells[0, m] != trial.cells[1, m]:
                _enter(trial, trial.leaf[e], trial.cells[0, m], -1)
                _enter(trial, census.leaf[p], trial.cells[1, m], 1)
    return signature


@inlined
def _count_homes(census: Census, trial: Trial, first: int) -> int:
    """Enter the changes to the households' counts, from slot number `first` on. Returns their signature."""
    homes, side, signature = census.homes, census.households, 0
    for k in range(first, trial.length[SLOTS]):
        slot, copy, leaf = trial.slot[k], len(homes.unused) + k, homes.leaf[trial.slot[k]]
        was, now = homes.tally[copy, -1] > 0, homes.tally[slot, -1] > 0
        if was == now and not _differ(homes.values[slot], homes.values[copy]):
            continue
        locate(side.layout, homes.values[slot], homes.cells[slot])
        for i in range(1 - was, 1 + now):
            row, sign = slot if i else copy, 2 * i - 1
            signature += sign * signature_of(side.held, census.ancestors, leaf, homes.values[row], trial.cells[0], 2)
            for m in range(homes.cells.shape[1]):
                if was != now or homes.cells[slot, m] != homes.cells[copy, m]:
                    _enter(trial, leaf, homes.cells[row, m], sign)
    return signature


@inlined
def _differ(one: Values, other: Values) -> bool:
    for a in range(len(one)):  # noqa: SIM110 (numba compiles no generator)
        if one[a] != other[a]:
            return True
    return False


@inlined
def _refit(census: Census, slot: int, dice: State) -> int:
    """Derive a household's values, and try own ones that keep the rules with them. Returns its breach."""
    membership, values, sizes = census.membership, census.homes.values, census.households.layout.sizes
    changed = derive(membership, census.households.layout, census.homes, slot)
    if changed and len(membership.own) and uniform(dice) < REDRAW:
        h = membership.own[below(dice, len(membership.own))]
        values[slot, h] = below(dice, sizes[h])
    breach = 0
    for attempt in range(REPAIRS + 1):
        breach, h = breach_of(membership, census.households.zeros, census.homes, slot)
        if h < 0 or attempt == REPAIRS:
            break
        values[slot, h] = (values[slot, h] + 1) % sizes[h] if attempt % 6 else below(dice, sizes[h])
    return breach


@inlined
def _enter(trial: Trial, leaf: int, cell: int, change: int) -> None:
    at = trial.length[ENTRIES]
    trial.entries[at, 0], trial.entries[at, 1], trial.entries[at, 2] = leaf, cell, change
    trial.length[ENTRIES] += 1


@inlined
def _price(field: Field, walk: Walk, trial: Trial, local: bool, direction: int) -> float:
    """Make the trial's changes to the counts, or in the direction -1 take them back. Returns the objective's change."""
    price = 0.0
    for at in range(trial.length[ENTRIES]):
        leaf, cell, change = trial.entries[at, 0], trial.entries[at, 1], direction * trial.entries[at, 2]
        if local:
            price += change * (walk.cost[cell] - walk.stiffness[cell]) + walk.stiffness[cell]
            walk.cost[cell] += 2 * change * walk.stiffness[cell]
            walk.moved[cell] += change
            continue
        for depth in range(len(field.widths)):
            if cell < field.widths[depth]:
                c = field.rows[leaf, depth] + cell
                price += field.weight[c] * (2 * change * field.miss[c] + 1)
                field.miss[c] += change
    return price


@inlined
def _keep(homes: Homes, trial: Trial) -> None:
    homes.idle[0] -= trial.length[FOUNDED]
    for k in range(trial.length[SLOTS]):
        slot = trial.slot[k]
        if homes.tally[slot, -1] == 0 and homes.leaf[slot] >= 0:
            homes.leaf[slot], homes.unused[homes.idle[0]] = -1, slot
            homes.idle[0] += 1


@inlined
def _undo(census: Census, trial: Trial) -> None:
    homes = census.homes
    for e in range(trial.length[PERSONS] - 1, -1, -1):
        _become(census, trial, e)
    for k in range(trial.length[SLOTS] - 1, -1, -1):
        slot, copy = trial.slot[k], len(homes.unused) + k
        homes.vacant[homes.leaf[slot]] += int(homes.tally[slot, -1] > 0) - int(homes.tally[copy, -1] > 0)
        _copy(homes, copy, slot)
