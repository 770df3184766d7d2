"""Households as flat arrays: how their attributes follow from their members, and how far they are from the rules.

An attribute of a household is its own, or the band of a count of its members, or the value of one selected member. The
last two follow from sums over the members, so a person who joins or leaves updates them with no look at the others.

The rules are the households' structural zeros. A household's violation is the sum, over the zeros that it lies in, of
the fewest steps that would take it out. A step is one member more or fewer in a count, or a change of any other
attribute.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records.batch import People
from tallyveil.estimate.records.index import CellIndex, Zeros, first_zero, locate, zeros_met
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.compiled import compact, inlined
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import Box, Domain
from tallyveil.spec.households import Linkage
from tallyveil.spec.templates import Templates

# The sources of a household's attribute, other than an attribute of one member: a count of members, or none.
COUNTED, OWN = -1, -2
# The bit of a person's matches that says that they belong to no household.
OUTSIDE = 62
UNLIMITED = 1 << 30
# So many rows at the end hold copies of the households that a move has touched, until it is kept or undone.
COPIES = 8


class Membership(NamedTuple):
    """How the households' attributes follow from their members.

    A person's matches are the bitwise and of `everyone` and of `masks[a, value]` over the `linked` attributes a. Bit h
    says that they match the selection of the households' attribute h. `source[h]` is `OWN`, `COUNTED`, or the persons'
    attribute whose value h takes from its one member. `table[h]` turns that value, or the number counted, into h's
    value. `exits[c, v]` has the nearest counts, below and above the band v, that do not meet condition c of a zero.
    `own` lists the attributes whose source is `OWN`, and `largest` is the most members that a household may have.
    """

    linked: Ints
    masks: Ints
    everyone: int
    source: Ints
    table: Ints
    own: Ints
    exits: Ints
    largest: int


class HomeArrays(NamedTuple):
    """The households, a row each. Person p lives in the row `home[p]`, or in none at -1.

    A household lies in a `leaf` and has `values`, which put it in `cells`, one of each marginal. `tally[row, h]` counts
    the members who match attribute h, and above bit 32 adds up their values of it. Its last column counts all members.
    The first `idle[0]` of `unused` are the rows with nobody, and leaf i has room for `vacant[i]` more households. Rows
    from `len(unused)` on are no households: they hold a move's copies.
    """

    home: Ints
    leaf: Ints
    values: Values
    tally: Ints
    cells: Ints
    violation: Ints
    vacant: Ints
    unused: Ints
    idle: Ints


def membership_of(persons: Domain, linkage: Linkage | None, zeros: Zeros) -> Membership:
    """The linkage as arrays, given the households' `zeros`. With no linkage, everyone is outside."""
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
    masks = np.full((len(persons.shape), max(persons.shape, default=0)), everyone)
    for bit, box in boxes.items():
        for name, values in box.items():
            masks[persons.position(name), ~np.isin(np.arange(masks.shape[1]), list(values))] &= ~(1 << bit)
    linked = np.union1d(np.flatnonzero((masks != everyone).any(axis=1)), source[source >= 0])
    exits, largest = _exits(zeros, source, table), (linkage and linkage.largest) or UNLIMITED
    return Membership(linked, masks, everyone, source, table, np.flatnonzero(source == OWN), exits, largest)


def _exits(zeros: Zeros, source: Ints, table: Ints) -> Ints:
    """`Membership.exits` for the conditions on counts: by band, the way out below and above, or -/+ UNLIMITED."""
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
    return [np.vstack([masks, table[source == at, : len(masks)]]) for at, masks in enumerate(membership.masks)]


def homes_of(leaf: Ints, home: Ints, values: Values, room: Ints, marginals: int) -> HomeArrays:
    """The households' arrays, from each person's `leaf`, `home` (or -1) and household's `values`.

    Leaf i may have `room[i]` households, and each counts in so many `marginals`. `settle` must follow.
    """
    inside = home >= 0
    _, first, row = np.unique(home[inside], return_index=True, return_inverse=True)
    rows, width = (len(home) if room.any() else 0) + COPIES, values.shape[1]
    homes = HomeArrays(
        np.full(len(home), -1),
        np.full(rows + COPIES, -1),
        np.zeros((rows + COPIES, width), np.int16),
        np.zeros((rows + COPIES, width + 1), np.int64),
        np.zeros((rows + COPIES, marginals), np.int64),
        np.zeros(rows + COPIES, np.int64),
        room - np.bincount(leaf[inside][first], minlength=len(room)),
        np.arange(rows)[::-1].copy(),
        np.array([rows - len(first)]),
    )
    homes.home[inside], homes.leaf[: len(first)] = row, leaf[inside][first]
    homes.values[: len(first)] = values[inside][first]
    return homes


@compact
def settle(membership: Membership, index: CellIndex, zeros: Zeros, homes: HomeArrays, persons: Values) -> None:
    """Work out every household's tally, values, cells and violation from its members and its own attributes."""
    homes.tally[:] = 0
    for p in range(len(persons)):
        if homes.home[p] >= 0:
            count_member(membership, homes, homes.home[p], persons[p], 1)
    for row in range(len(homes.unused)):
        if homes.tally[row, -1]:
            derive(membership, index, homes, row)
            locate(index, homes.values[row], homes.cells[row])
            homes.violation[row] = violation_of(membership, zeros, homes, row)[0]


@inlined
def matches_of(membership: Membership, person: Values) -> int:
    """A bit for each attribute of households whose selection the person matches, and the bit `OUTSIDE`."""
    matches = membership.everyone
    for i in range(len(membership.linked)):
        matches &= membership.masks[membership.linked[i], person[membership.linked[i]]]
    return matches


@inlined
def count_member(membership: Membership, homes: HomeArrays, row: int, person: Values, sign: int) -> None:
    """Add a member to a household's tally, or with a sign of -1 take one away."""
    matches, source = matches_of(membership, person), membership.source
    homes.tally[row, len(source)] += sign
    for h in range(len(source)):
        value = membership.table[h, person[source[h]]] if source[h] >= 0 else 0
        homes.tally[row, h] += sign * (matches >> h & 1) * (1 + (value << 32))


@inlined
def derive(membership: Membership, index: CellIndex, homes: HomeArrays, row: int) -> bool:
    """Set the values that follow from a household's tally. Returns whether any changed.

    An attribute of one member is "none", its last value, unless exactly one matches. The low 32 bits count them.
    """
    changed = False
    for h in range(len(membership.source)):
        tally, value = homes.tally[row, h], homes.values[row, h]
        if membership.source[h] == COUNTED:
            value = membership.table[h, min(tally, membership.table.shape[1] - 1)]
        elif membership.source[h] != OWN:
            value = tally >> 32 if tally & 0xFFFFFFFF == 1 else index.sizes[h] - 1
        changed |= value != homes.values[row, h]
        homes.values[row, h] = value
    return changed


@inlined
def violation_of(membership: Membership, zeros: Zeros, homes: HomeArrays, row: int) -> tuple[int, int]:
    """A household's violation of the rules, and one of its own attributes that is in a broken rule, or -1.

    A household with five heads is further from the rule than one with two, so that a search can tell the way.

    The household is `row` of `homes`. For each zero z that it meets in full, it adds the fewest steps that break one
    condition c. `exits[c, value]` has the nearest counts of members, below and above, that do so.
    """
    violation, own = 0, -1
    for word in range(len(zeros.admits)):
        met = zeros_met(zeros, word, homes.values[row], -1)
        while met:
            z, met, nearest = first_zero(word, met), met & met - 1, UNLIMITED
            for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
                h, steps = zeros.attribute[c], 1
                if membership.source[h] == COUNTED:
                    count, value = homes.tally[row, h], homes.values[row, h]
                    steps = min(count - membership.exits[c, value, 0], membership.exits[c, value, 1] - count)
                elif membership.source[h] == OWN:
                    own = h
                nearest = min(nearest, steps)
            violation += nearest
    return violation, own


def mended(templates: Templates, people: People, broken: Ints) -> People:
    """The people, with the members of the `broken` households changed until those keep every rule: the last resort.

    Where no household of their number can, which a unit file rules out, each of them lives alone.
    """
    values, home, of_home = people.values.copy(), people.home.copy(), people.of_home.copy()
    wrong = np.flatnonzero(np.isin(home, broken))
    wrong = wrong[np.argsort(home[wrong], kind="stable")]
    pending, unused = np.split(wrong, np.flatnonzero(np.diff(home[wrong])) + 1), home.max() + 1
    while pending:
        members = pending.pop()
        if (found := templates.mended(values[members])) is None:
            home[members] = unused + members
            pending += list(members[:, None])
            continue
        values[members] = found[0]
        for name, value in found[1].items():
            of_home[members, templates.linkage.households.position(name)] = value
    return People(people.leaf, values, home, of_home)
