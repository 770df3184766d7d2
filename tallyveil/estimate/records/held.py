"""What the counts of an earlier release leave free to change, and which persons to pair so that moves keep them.

A new table may cross held attributes as no earlier one did, or take an earlier crossing to a lower level. Two records
can then exchange a group of attributes, if they agree on all that the held tables cross with that group.
"""

from collections.abc import Sequence

import numpy as np

from tallyveil.estimate.records.proposals import Census, Offers
from tallyveil.estimate.records.signatures import held_of
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.holding import bound_axes
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

# The chances that a first exchange must keep every held marginal, all but those of its crossing, or all but any one.
SPARING = 0.2, 0.2, 0.6
# The chances of the kinds of move, as `proposals.py` numbers them.
OF_PERSONS, OF_HOUSEHOLDS = np.cumsum([0, 0, 0.1, 0.05, 0.86]), np.cumsum([0.25, 0.05, 0.05, 0.3, 0.1, 0.05, 0.21])


def redrawn(specification: Specification) -> Bools:
    """The persons' attributes that a search starts afresh: those in no held marginal, and of no earlier household."""
    persons, earlier = specification.persons, specification.earlier
    held = {axis.attribute for marginal in persons.held for axis in marginal.axes}
    if earlier and earlier.households:
        held |= earlier.persons.domain.axes.keys()
    return np.array([axis.name not in held for axis in persons.domain.attributes], bool)


def classes_of(universe: Universe, seen: Sequence[Ints] | Ints = ()) -> Ints:
    """Attributes by values. A record may change within a class, as no held marginal tells its values apart.

    Nor does any of the rows that `seen` has for the attribute.
    """
    domain = universe.domain
    classes = np.zeros((len(domain.shape), max(domain.shape, default=0)), np.int64)
    for at, (attribute, size) in enumerate(zip(domain.attributes, domain.shape, strict=True)):
        rows = [axis.group for each in universe.held if (axis := each.by_attribute.get(attribute.name))]
        rows += list(seen[at][:, :size]) if len(seen) else []
        classes[at, :size] = np.unique([[0] * size, *rows], axis=1, return_inverse=True)[1]
    return classes


def only(domain: Domain, free: Sequence[int] | Ints) -> Ints:
    """The classes under which only the attributes at these positions can change."""
    classes = np.minimum(np.arange(max(domain.shape, default=0)), np.array(domain.shape, np.int64)[:, None] - 1)
    classes[list(free)] = 0
    return classes


def exchanges(
    census: Census, domain: Domain, held: Sequence[Marginal], part: Marginal, moves: float, random: np.random.Generator
) -> Offers:
    """Exchanges of one attribute of an unsettled marginal of persons, which leave another of them where it is.

    Some held marginals may be left for a second exchange to keep: those that cross the two attributes, which no one
    exchange can keep, or any one. That one's own cells then shift among smaller areas, which can make room.
    """
    chosen = random.permutation([axis.attribute for axis in bound_axes(part, held)])[:2].tolist()
    crossing = [each for each in held if len(chosen) == 2 and all(name in each.by_attribute for name in chosen)]
    having = [each for each in held if chosen[0] in each.by_attribute]
    one = [having[random.integers(len(having))]]
    spared = [[], crossing or one, one][random.choice(3, p=SPARING)]
    kept = [each for each in held if each not in spared]
    touched = [each for each in kept if any(name in each.by_attribute for name in chosen[: random.integers(1, 3)])]
    depth = random.choice([len(census.ancestors.T) - 1, *(each.depth for each in touched)])
    columns = _columns(domain, touched, chosen, census.people.values, random)
    order, attribute = _order([census.ancestors[census.leaf, depth], *columns], random), domain.position(chosen[0])
    return Offers(
        moves, OF_PERSONS, np.array([attribute]), order, order[:0], held_of(domain, kept), held_of(domain, spared)
    )


def regroupings(
    census: Census, households: Universe, part: Marginal, offers: Offers, random: np.random.Generator
) -> Offers:
    """Moves between households that agree on some of what is held, for an unsettled marginal of households."""
    held = [each for each in households.held if random.random() < 0.7]
    chosen = [axis.attribute for axis in part.axes if random.random() < 0.7]
    columns = _columns(households.domain, held, chosen, census.homes.values[census.homes.home], random)
    order = _order([census.leaf, *columns[: random.integers(len(columns) + 1)]], random)
    return offers._replace(odds=OF_HOUSEHOLDS, order=order)


def _columns(
    domain: Domain, held: Sequence[Marginal], chosen: Sequence[str], values: Values, random: np.random.Generator
) -> list[Ints]:
    """The records' groups on the held axes, in random order. Of the chosen attributes, only some recodes are taken."""
    axes = list({axis.name: axis for marginal in held for axis in marginal.axes}.values())
    axes = [a for a in axes if a.attribute not in chosen or (a.name != a.attribute and random.random() < 0.5)]
    axes = [axes[at] for at in random.permutation(len(axes))]
    return [np.array(axis.group)[values[:, domain.position(axis.name)]] for axis in axes]


def _order(columns: Sequence[Ints], random: np.random.Generator) -> Ints:
    """By as many of the columns as fit in one number, and then at random."""
    key, used = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        size = int(column.max()) + 1
        if (used := used * size) < 1 << 46:
            key = key * size + column
    return np.argsort(key << 16 | random.integers(1 << 16, size=len(key)), kind="stable")
