"""Households as flat arrays for the kernels, and how their attributes follow from their members."""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records.layout import Layout, Zeros, locate, meets
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.compiled import compiled, inlined
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import Box, Domain
from tallyveil.spec.households import Linkage

COUNTED, OWN = -1, -2
# The bit of a person's sort that says that they belong to no household.
OUTSIDE = 62
UNLIMITED = 1 << 30
# So many slots at the end hold copies of the households that a move has touched, until it is kept or undone.
COPIES = 8


class Membership(NamedTuple):
    """A person's sort is the bitwise and of `sorts[a, value]` over the `linked` attributes a, and of `everyone`.

    Bit h of it says that they match the selection of the households' attribute h. `source[h]` is `OWN`, `COUNTED`, or
    the persons' attribute whose value h takes from its one member. `table[h]` turns that value, or the number counted,
    into h's own. A household in value v leaves condition c of a zero by counting `exits[c, v]`: fewer, or more.
    """

    linked: Ints
    sorts: Ints
    everyone: int
    source: Ints
    table: Ints
    own: Ints
    exits: Ints
    largest: int


class Homes(NamedTuple):
    """Person p lives in slot `home[p]`, or in none at -1. The first `idle[0]` of `unused` are the slots with nobody.

    A slot lies in a `leaf` and has `values`, which put it in `cells`, one of each marginal. `tally[slot, h]` has the
    members who match attribute h, and above bit 32 the sum of their values of it. Its last column counts all members.
    `breach` is how far the household is from keeping every rule. A leaf has room for `vacant` more households.
    """

    home: Ints
    leaf: Ints
    values: Values
    tally: Ints
    cells: Ints
    breach: Ints
    vacant: Ints
    unused: Ints
    idle: Ints


def membership_of(persons: Domain, linkage: Linkage | None, zeros: Zeros) -> Membership:
    """`zeros` are the households'. With no linkage, everyone is outside."""
    axes = linkage.households.attributes if linkage else ()
    longest = max(
        [0, *persons.shape, *(axis.bands[-1] + 1 for axis in axes if linkage and axis.name in linkage.counted)]
    )
    source, table = np.full(len(axes), OWN), np.zeros((len(axes), longest), np.int64)
    boxes: dict[int, Box] = {} if linkage else {OUTSIDE: {}}
    if linkage and linkage.outside is not None:
        boxes[OUTSIDE] = linkage.outside
    for at, axis in enumerate(axes):
        assert linkage
        if axis.name in linkage.counted:
            boxes[at], source[at] = linkage.counted[axis.name], COUNTED
            table[at] = np.maximum(linkage.band(axis.name, np.arange(longest)), 0)
        elif chosen := linkage.chosen.get(axis.name):
            boxes[at], source[at] = chosen.box, persons.position(chosen.axis.name)
            table[at, : len(chosen.axis.group)] = chosen.value_of
    everyone = sum(1 << bit for bit in boxes)
    sorts = np.full((len(persons.shape), max(persons.shape, default=0)), everyone)
    for bit, box in boxes.items():
        for name, values in box.items():
            sorts[persons.position(name), ~np.isin(np.arange(sorts.shape[1]), list(values))] &= ~(1 << bit)
    linked = np.union1d(np.flatnonzero((sorts != everyone).any(axis=1)), source[source >= 0])
    exits, largest = _exits(zeros, source, table), (linkage and linkage.largest) or UNLIMITED
    return Membership(linked, sorts, everyone, source, table, np.flatnonzero(source == OWN), exits, largest)


def _exits(zeros: Zeros, source: Ints, table: Ints) -> Ints:
    exits = np.zeros((*zeros.inside.shape, 2), np.int64)
    for c in np.flatnonzero(source[zeros.attribute] == COUNTED):
        bands = table[zeros.attribute[c]]
        allowed = np.concatenate([[-UNLIMITED], np.flatnonzero(~zeros.inside[c, bands]), [UNLIMITED]])
        above = np.searchsorted(allowed, np.searchsorted(bands, np.arange(exits.shape[1])))
        exits[c] = np.column_stack([allowed[above - 1], allowed[above]])
    return exits


def seen_by_households(membership: Membership) -> list[Ints]:
    """For each attribute of the persons: rows that hold all that a household can tell of each of its values."""
    table, source = membership.table, membership.source
    return [np.vstack([sorts, table[source == at, : len(sorts)]]) for at, sorts in enumerate(membership.sorts)]


def homes_of(leaf: Ints, home: Ints, values: Values, room: Ints, marginals: int) -> Homes:
    """From each person's leaf, household and its values. Leaf i has `room[i]` for households. `settle` must follow."""
    inside = home >= 0
    _, first, slot = np.unique(home[inside], return_index=True, return_inverse=True)
    slots, width = (len(home) if room.any() else 0) + COPIES, values.shape[1]
    homes = Homes(
        np.full(len(home), -1),
        np.full(slots + COPIES, -1),
        np.zeros((slots + COPIES, width), np.int16),
        np.zeros((slots + COPIES, width + 1), np.int64),
        np.zeros((slots + COPIES, marginals), np.int64),
        np.zeros(slots + COPIES, np.int64),
        room - np.bincount(leaf[inside][first], minlength=len(room)),
        np.arange(slots)[::-1].copy(),
        np.array([slots - len(first)]),
    )
    homes.home[inside], homes.leaf[: len(first)] = slot, leaf[inside][first]
    homes.values[: len(first)] = values[inside][first]
    return homes


@compiled
def settle(membership: Membership, layout: Layout, zeros: Zeros, homes: Homes, persons: Values) -> None:
    """Work out every household's tally, values, cells and breach from its members and its own attributes."""
    homes.tally[:] = 0
    for p in range(len(persons)):
        if homes.home[p] >= 0:
            count_member(membership, homes, homes.home[p], persons[p], 1)
    for slot in range(len(homes.unused)):
        if homes.tally[slot, -1]:
            derive(membership, layout, homes, slot)
            locate(layout, homes.values[slot], homes.cells[slot])
            homes.breach[slot] = breach_of(membership, zeros, homes, slot)[0]


@inlined
def sort_of(membership: Membership, person: Values) -> int:
    sort = membership.everyone
    for i in range(len(membership.linked)):
        sort &= membership.sorts[membership.linked[i], person[membership.linked[i]]]
    return sort


@inlined
def count_member(membership: Membership, homes: Homes, slot: int, person: Values, sign: int) -> None:
    """Add a member to a household's tally, or with a sign of -1 take one away."""
    sort, source = sort_of(membership, person), membership.source
    homes.tally[slot, len(source)] += sign
    for h in range(len(source)):
        value = membership.table[h, person[source[h]]] if source[h] >= 0 else 0
        homes.tally[slot, h] += sign * (sort >> h & 1) * (1 + (value << 32))


@inlined
def derive(membership: Membership, layout: Layout, homes: Homes, slot: int) -> bool:
    """Set the values that follow from a household's tally. Returns whether any changed."""
    changed = False
    for h in range(len(membership.source)):
        tally, value = homes.tally[slot, h], homes.values[slot, h]
        if membership.source[h] == COUNTED:
            value = membership.table[h, min(tally, membership.table.shape[1] - 1)]
        elif membership.source[h] != OWN:
            value = tally >> 32 if tally & 0xFFFFFFFF == 1 else layout.sizes[h] - 1
        changed |= value != homes.values[slot, h]
        homes.values[slot, h] = value
    return changed


@inlined
def breach_of(membership: Membership, zeros: Zeros, homes: Homes, slot: int) -> tuple[int, int]:
    """The changes that would take a household out of each zero, and an own attribute of such a zero, or -1.

    A household with five heads is further from the rule than one with two, so that a search can tell the way.
    """
    breach, own = 0, -1
    for z in range(len(zeros.first_condition) - 1):
        if meets(zeros, z, homes.values[slot], -1):
            nearest = UNLIMITED
            for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
                h, steps = zeros.attribute[c], 1
                if membership.source[h] == COUNTED:
                    count, value = homes.tally[slot, h], homes.values[slot, h]
                    steps = min(count - membership.exits[c, value, 0], membership.exits[c, value, 1] - count)
                elif membership.source[h] == OWN:
                    own = h
                nearest = min(nearest, steps)
            breach += nearest
    return breach, own
