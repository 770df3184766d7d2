"""Propose the moves that a Gibbs sweep cannot make, and keep or undo each by the Metropolis rule.

They change two records, or a person and a household. A move's price is its change in the objective, plus the penalty
times its change in the households' violation of the rules. No Hastings correction is made: the search is for a minimum,
and samples no distribution.

A move that changes a count of an earlier release is kept only along with one that changes it back (`signatures.py`). A
move is a function of two persons, its kind and a seed, so it can be remembered and made again for that.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.annealing import Rng, accepts, below, uniform
from tallyveil.estimate.records.gibbs import borrow
from tallyveil.estimate.records.homes import COPIES, OUTSIDE, HomeArrays, matches_of
from tallyveil.estimate.records.index import broken_zero
from tallyveil.estimate.records.objective import Objective, Walk, walk_to
from tallyveil.estimate.records.signatures import HeldMarginals, directory, look_up, no_moves, recall, signature_of
from tallyveil.estimate.records.trial import (
    FOUNDED,
    PERSONS,
    TOUCHED,
    SearchState,
    Trial,
    change_homes,
    change_persons,
    count_homes,
    count_persons,
    keep_trial,
    price_of,
    touch,
    undo_trial,
)
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.compiled import compact, inlined

# What person p does, with person q as partner. p joins q's household, founds one beside it, or stays and changes. The
# two swap places, or exchange some attributes. p's household takes other own attributes, or trades some with q's.
JOIN, FOUND, CHANGE, SWAP, EXCHANGE, REFIT, TRADE = range(7)


class Proposals(NamedTuple):
    """A run of so many `moves` for each person, on the `attributes`, to be judged at a `temperature` and a `penalty`.

    `odds` has the cumulative chances of the kinds of move. A partner is of the same leaf, or with an `order` of the
    persons, near in that order. Many moves then start from the places in `focus`. An exchange takes along the
    attributes that it must, to keep the marginals of `kept`. Those that are `spared` it leaves for a second exchange.
    With a `window`, moves start from so many places, which slide once through the order.
    """

    moves: float
    odds: Floats
    attributes: Ints
    order: Ints
    focus: Ints
    kept: HeldMarginals
    spared: HeldMarginals
    temperature: float = 0.0
    penalty: float = 0.0
    window: int = 0


@inlined
def plan_move(
    state: SearchState, proposals: Proposals, trial: Trial, p: int, q: int, kind: int, start: int, stop: int
) -> bool:
    """Add to the trial what the persons are to become. False if the move changes nothing, or breaks a rule on persons.

    The persons from `start` to `stop` may serve as donors.

    `kind` is what p does: JOIN q's household, FOUND one, CHANGE an attribute to a donor's, SWAP all attributes with
    q, or EXCHANGE some. REFIT and TRADE change only households' own attributes. Then a person who belongs outside
    households loses theirs (home -1), and one who needs a home gets the partner's or a new one.
    """
    values, home, leaf, e = state.people.values, state.homes.home, state.leaf, trial.length[PERSONS]
    if kind >= REFIT:
        return _plan_own(state, trial, home[p], home[q], kind == TRADE)
    for i in range(2):
        person = q if i else p
        trial.person[e + i], trial.home[e + i], trial.leaf[e + i] = person, home[person], leaf[person]
        for a in range(values.shape[1]):
            trial.record[e + i, a] = values[person, a]
    a = proposals.attributes[below(trial.rng, len(proposals.attributes))] if len(proposals.attributes) else -1
    if kind in (SWAP, EXCHANGE):
        if p == q or not _plan_exchange(state, proposals, trial, e, a if kind == EXCHANGE else -1):
            return False
    elif a >= 0 and (kind == CHANGE or uniform(trial.rng) < tuning.CHANGE_ON_MOVING):
        donors, invented = state.people.donors, uniform(trial.rng) < tuning.INVENTED_DONOR
        donor = donors[below(trial.rng, len(donors))] if invented else values[start + below(trial.rng, stop - start)]
        if donor[a] == values[p, a] and kind == CHANGE:
            return False
        borrow(state.persons.zeros, trial.record[e], donor, a)
    if kind in (JOIN, FOUND):
        if state.ancestors[leaf[p], state.fixed] != state.ancestors[leaf[q], state.fixed]:
            return False
        trial.home[e], trial.leaf[e] = home[q] if kind == JOIN else -1, leaf[q]
    trial.length[PERSONS] += 2 if kind in (SWAP, EXCHANGE) else 1
    for i in range(e, trial.length[PERSONS]):
        other = q if i == e else p
        if matches_of(state.membership, trial.record[i]) >> OUTSIDE:
            trial.home[i] = -1
        elif trial.home[i] < 0 and kind != FOUND and home[other] >= 0 and leaf[other] == trial.leaf[i]:
            trial.home[i] = home[other]
        elif trial.home[i] < 0:
            trial.home[i] = _found(state.homes, trial, trial.leaf[i], home[other])
    return True


@inlined
def _plan_exchange(state: SearchState, proposals: Proposals, trial: Trial, e: int, a: int) -> bool:
    """Let the trial's records e and e + 1 exchange attribute a, or all attributes if a is -1. False if they cannot.

    The set that they exchange grows until each kept marginal has either both records where they were, or each in the
    other's place. `differing[m]` has a bit for each attribute that puts them in different cells of marginal m. `moving`
    has a bit for each attribute in the set. Trading cells of m needs a common area at m's depth.
    """
    one, other, kept, differing = trial.record[e], trial.record[e + 1], proposals.kept.layout, trial.cells[0]
    moving = -1 if a < 0 else 1 << a
    if a >= 0 and one[a] == other[a]:
        return False
    for m in range(len(proposals.kept.depths)):
        differing[m] = 0
    for b in range(len(one) if len(proposals.kept.depths) else 0):
        for f in range(kept.first_axis[b], kept.first_axis[b + 1]):
            if kept.group[f, one[b]] != kept.group[f, other[b]]:
                for u in range(kept.first_use[f], kept.first_use[f + 1]):
                    differing[kept.marginal[u]] |= 1 << b
    before, areas = 0, state.ancestors
    while before != moving:
        before = moving
        for m in range(len(proposals.kept.depths)):
            if differing[m] & moving:
                if areas[trial.leaf[e], proposals.kept.depths[m]] != areas[trial.leaf[e + 1], proposals.kept.depths[m]]:
                    return False
                moving |= differing[m]
    for b in range(len(one)):
        if moving >> b & 1:
            one[b], other[b] = other[b], one[b]
    return a < 0 or max(broken_zero(state.persons.zeros, one), broken_zero(state.persons.zeros, other)) < 0


@inlined
def _plan_own(state: SearchState, trial: Trial, row: int, other: int, trade: bool) -> bool:
    """Redraw own attributes of the household in `row`, or `trade` them with the `other`. False if there are none.

    One of them surely changes, and each of the rest with a chance that is drawn too.
    """
    homes, own, first = state.homes, state.membership.own, trial.length[TOUCHED]
    if len(own) == 0 or row < 0 or (trade and (other < 0 or other == row)):
        return False
    for i in range(1 + trade):
        touch(homes, trial, first, other if i else row)
    surely, chance = below(trial.rng, len(own)), 2 * uniform(trial.rng) - 0.5
    for i in range(len(own)):
        h = own[i]
        if i != surely and uniform(trial.rng) >= chance:
            continue
        if trade:
            homes.values[row, h], homes.values[other, h] = homes.values[other, h], homes.values[row, h]
        else:
            homes.values[row, h] = below(trial.rng, state.households.layout.sizes[h])
    return True


@inlined
def _found(homes: HomeArrays, trial: Trial, leaf: int, like: int) -> int:
    """Take an unused row for a new household in the leaf, with the values of the household `like`, if any."""
    trial.length[FOUNDED] += 1
    row: int = homes.unused[homes.idle[0] - trial.length[FOUNDED]]
    homes.leaf[row] = leaf
    for h in range(homes.values.shape[1] if like >= 0 else 0):
        homes.values[row, h] = homes.values[like, h]
    return row


def propose(state: SearchState, objective: Objective, walk: Walk, proposals: Proposals, rng: Rng) -> int:
    """Make a run of proposals, and return the number of moves that were kept."""
    sides, values = (state.persons, state.households), state.people.values
    widest = max(
        len(index.starts) for side in sides for index in (side.layout, side.held.layout, proposals.kept.layout)
    )
    length, person, home, leaf = np.zeros((4, 4), np.int64)  # a move changes at most four persons
    touched, entries = np.zeros(COPIES, np.int64), np.zeros((24 * widest, 4), np.int64)
    records, cells = np.zeros((4, values.shape[1]), values.dtype), np.zeros((2, widest), np.int64)
    if len(proposals.spared.depths):
        memory = directory(proposals.spared, state.ancestors, state.leaf, values)
    else:
        memory = no_moves(len(values) if len(proposals.order) and len(state.persons.held.depths) else 0)
    trial = Trial(length, person, records, home, leaf, touched, entries, cells, rng.copy(), memory)
    return _propose(state, objective, walk, proposals, trial, rng)


@compact
def _propose(state: SearchState, objective: Objective, walk: Walk, proposals: Proposals, trial: Trial, rng: Rng) -> int:
    """Propose leaf by leaf, where the walk prices moves quickly. With an `order`, propose among all persons at once."""
    first, kept, local = state.people.first, 0, len(proposals.order) == 0
    for leaf in range(len(first) - 1 if local else 1):
        if local and first[leaf] < first[leaf + 1]:
            walk_to(objective, walk, leaf)
        kept += _propose_among(state, objective, walk, proposals, trial, leaf, rng)
    walk_to(objective, walk, -1)
    return kept


@inlined
def _propose_among(
    state: SearchState, objective: Objective, walk: Walk, proposals: Proposals, trial: Trial, leaf: int, rng: Rng
) -> int:
    """Propose moves among a leaf's persons, or with an `order` among all, and return the number that were kept.

    A move may have a second part: a fellow member who comes along, or the move that restores the held counts. A
    `signature` of 0 says that every held count is kept, and only then is the move `valid` and priced. `violation` is
    what it adds to the households' violation of the rules.
    """
    kept, local, temperature, penalty = 0, len(proposals.order) == 0, proposals.temperature, proposals.penalty
    start, stop = (state.people.first[leaf], state.people.first[leaf + 1]) if local else (0, len(proposals.order))
    moves = int(proposals.moves * (stop - start) + uniform(rng))
    for move in range(moves):
        p, q = _pair(proposals, start, stop, move / moves, rng)
        kind, drawn = 0, uniform(rng)
        while drawn >= proposals.odds[kind]:
            kind += 1
        seed, signature, violation, valid = int(np.int64(rng[0] * np.uint64(0x9E3779B97F4A7C15))) | 1, 0, 0, False
        for at in range(4):
            trial.length[at] = 0
        mate, home = p + 1 if uniform(rng) < 0.5 else p - 1, state.homes.home
        together = local and kind <= FOUND and start <= mate < stop and home[mate] == home[p] >= 0
        together = together and uniform(rng) < tuning.TOGETHER
        for part in range(2):
            trial.rng[0], persons, touched = seed, trial.length[PERSONS], trial.length[TOUCHED]
            if not plan_move(state, proposals, trial, p, q, kind, start, stop):
                break
            change_persons(state, trial, persons)
            allowed, more = change_homes(state, trial, touched)
            violation += more
            hopeless = not together and violation > 0 and penalty * violation > tuning.NEVER_PRICED * temperature
            if hopeless or not allowed:
                break
            if not (local and kind == SWAP):
                signature += count_persons(state, trial, persons)
            signature += count_homes(state, trial, touched)
            if together:
                p, q, kind, seed, together = mate, p, JOIN, int(np.int64(trial.rng[0])), False
                continue
            valid = signature == 0
            if valid or part or local:
                break
            if len(proposals.spared.depths):
                p, q = _opposite(state, proposals.spared, trial, p, q, rng)
            else:
                p, q, kind, seed = recall(trial.memory, signature, p, q, kind, seed)
            if p < 0:
                break
        if valid and accepts(rng, price_of(objective, walk, trial, local, 1) + penalty * violation, temperature):
            keep_trial(state.homes, trial)
            kept += 1
            continue
        if valid:
            price_of(objective, walk, trial, local, -1)
        undo_trial(state, trial)
    return kept


@inlined
def _pair(proposals: Proposals, start: int, stop: int, done: float, rng: Rng) -> tuple[int, int]:
    """Draw a person and a partner from the places `start` to `stop`, when the share `done` of the moves are made.

    In an order of n persons, the partner is n^(u^3) places to either side, for a uniform u: mostly near.
    """
    p, order, focus = start + below(rng, stop - start), proposals.order, proposals.focus
    if len(order) == 0:
        return p, start + below(rng, stop - start)
    if 0 < proposals.window < len(order):
        p = (int(done * len(order)) + p % proposals.window) % len(order)
    if len(focus) and uniform(rng) < (tuning.FOCUS_IF_SPARED if len(proposals.spared.depths) else tuning.FOCUS):
        p = focus[below(rng, len(focus))]
    distance = int(float(len(order)) ** (uniform(rng) ** 3))
    return order[p], order[(p + (distance if uniform(rng) < 0.5 else len(order) - distance)) % len(order)]


@inlined
def _opposite(state: SearchState, spared: HeldMarginals, trial: Trial, p: int, q: int, rng: Rng) -> tuple[int, int]:
    """Two persons in the spared cells that p and q have just entered, who could take their old ones. Else (-1, -1)."""
    values, leaf, one = state.people.values, state.leaf, -1
    for i in range(2):
        person = q if i else p
        cells = signature_of(spared, state.ancestors, leaf[person], values[person], trial.cells[0], 0)
        found = look_up(trial.memory, cells, leaf[one] if i else -1, rng)
        if i or found < 0:
            return one if found >= 0 else -1, found
        one = found
    return -1, -1
