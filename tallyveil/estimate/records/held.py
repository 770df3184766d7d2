"""What the counts of an earlier release leave free to change, and which persons to pair so that moves keep them.

An extension searches among the data sets that have the held marginals. Moves that connect all of those are a Markov
basis (Diaconis and Sturmfels 1998), which can be very large. The search uses only the smallest moves: a change of one
record that no held marginal can see, an exchange between two records, and two exchanges that cancel.

Two records can exchange a group of attributes if they agree on all that the held tables cross with that group. Random
pairs seldom do, so the persons are sorted by those values, and partners are drawn from near each other.
"""

from collections.abc import Sequence

import numpy as np

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.proposals import Proposals
from tallyveil.estimate.records.signatures import held_of
from tallyveil.estimate.records.trial import SearchState
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.holding import bound_axes
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


def redrawn(specification: Specification) -> Bools:
    """The persons' attributes that a search starts afresh: those in no held marginal, and of no earlier household."""
    persons, earlier = specification.persons, specification.earlier
    held = {axis.attribute for marginal in persons.held for axis in marginal.axes}
    if earlier and earlier.households:
        held |= earlier.persons.domain.axes.keys()
    return np.array([axis.name not in held for axis in persons.domain.attributes], bool)


def classes_of(universe: Universe, seen: Sequence[Ints] | Ints = ()) -> Ints:
    """Attributes by values: a class for each value, such that no held marginal tells the values of a class apart.

    So a record may change freely within a class. Each row of `seen[a]` is a further grouping of a's values to keep.
    """
    domain = universe.domain
    classes = np.zeros((len(domain.shape), max(domain.shape, default=0)), np.int64)
    for at, (attribute, size) in enumerate(zip(domain.attributes, domain.shape, strict=True)):
        rows = [axis.group for each in universe.kept if (axis := each.by_attribute.get(attribute.name))]
        rows += list(seen[at][:, :size]) if len(seen) else []
        classes[at, :size] = np.unique([[0] * size, *rows], axis=1, return_inverse=True)[1]
    return classes


def only(domain: Domain, free: Sequence[int] | Ints) -> Ints:
    """The classes under which only the attributes at these positions can change."""
    classes = np.minimum(np.arange(max(domain.shape, default=0)), np.array(domain.shape, np.int64)[:, None] - 1)
    classes[list(free)] = 0
    return classes


def exchanges(
    state: SearchState,
    domain: Domain,
    held: Sequence[Marginal],
    part: Marginal,
    moves: float,
    random: np.random.Generator,
) -> Proposals:
    """Proposals to exchange one attribute of `part`, a marginal of persons that the `held` ones do not settle.

    Some held marginals may be spared, for a second exchange to restore: those that cross two of its attributes, which
    no one exchange can keep, or any one. That one's own cells then shift among smaller areas, which can make room.
    `chosen` has up to two attributes of `part` that are in held marginals, and the first is exchanged. Persons are
    ordered by their area at a random `depth`, and then by the axes of the kept marginals that are `touched`.
    """
    chosen = random.permutation([axis.attribute for axis in bound_axes(part, held)])[:2].tolist()
    crossing = [each for each in held if len(chosen) == 2 and all(name in each.by_attribute for name in chosen)]
    having = [each for each in held if chosen[0] in each.by_attribute]
    one = [having[random.integers(len(having))]]
    spared = [[], crossing or one, one][random.choice(3, p=tuning.SPARING)]
    kept = [each for each in held if each not in spared]
    touched = [each for each in kept if any(name in each.by_attribute for name in chosen[: random.integers(1, 3)])]
    depth = random.choice([len(state.ancestors.T) - 1, *(each.depth for each in touched)])
    columns = _sort_keys(domain, touched, chosen, state.people.values, random)
    order, attribute = _order([state.ancestors[state.leaf, depth], *columns], random), domain.position(chosen[0])
    return Proposals(
        moves,
        tuning.HELD_PERSON_MOVES,
        np.array([attribute]),
        order,
        order[:0],
        held_of(domain, kept),
        held_of(domain, spared),
    )


def regroupings(
    state: SearchState, households: Universe, part: Marginal, proposals: Proposals, random: np.random.Generator
) -> Proposals:
    """Proposals between households that agree on some of what is held, for `part`, an unsettled marginal of theirs."""
    held = [each for each in households.held if random.random() < tuning.SORTED_BY]
    chosen = [axis.attribute for axis in part.axes if random.random() < tuning.SORTED_BY]
    columns = _sort_keys(households.domain, held, chosen, state.homes.values[state.homes.home], random)
    order = _order([state.leaf, *columns[: random.integers(len(columns) + 1)]], random)
    return proposals._replace(odds=tuning.HELD_HOUSEHOLD_MOVES, order=order)


def _sort_keys(
    domain: Domain, held: Sequence[Marginal], chosen: Sequence[str], values: Values, random: np.random.Generator
) -> list[Ints]:
    """Each record's group on each held axis, with the axes in random order. Sorting by them brings partners together.

    The `chosen` attributes are to be exchanged, so they are no keys. Each of their recodes is a key half of the
    time.
    """
    axes = list({axis.name: axis for marginal in held for axis in marginal.axes}.values())
    axes = [a for a in axes if a.attribute not in chosen or (a.name != a.attribute and random.random() < 0.5)]
    axes = [axes[at] for at in random.permutation(len(axes))]
    return [np.array(axis.group)[values[:, domain.position(axis.name)]] for axis in axes]


def _order(columns: Sequence[Ints], random: np.random.Generator) -> Ints:
    """The order of the records by as many of the columns as fit in one number, with ties broken at random."""
    key, used = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        size = int(column.max()) + 1
        if (used := used * size) < 1 << 46:
            key = key * size + column
    return np.argsort(key << 16 | random.integers(1 << 16, size=len(key)), kind="stable")
