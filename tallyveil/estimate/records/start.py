"""The persons and households that a search starts from.

Each attribute is drawn on its own, from the root's shares. Records that fall in a structural zero have that zero's
attributes drawn again (Moser and Tardos 2010), and any that are left get a completion that keeps every zero. Members
are dealt at random into households, whose sizes are a systematic sample of the leaf's target distribution of sizes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.batch import LeafBatch, People
from tallyveil.estimate.records.held import redrawn
from tallyveil.estimate.records.homes import UNLIMITED
from tallyveil.runtime.arrays import Bools, Floats, Ints, sum_rows
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.cells import Cells, Marginal, Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.households import home_of
from tallyveil.spec.zeros import completion, within


def first_people(batch: LeafBatch, random: np.random.Generator) -> People:
    """The batch's first persons. An extension starts from the earlier records, in their households if they have any."""
    specification, root = batch.estimation.specification, batch.targets(0, range(1))[0][0]
    persons, earlier = specification.persons, specification.earlier
    shares, free = value_shares(persons.domain, batch.placed(persons), root), redrawn(specification)
    if earlier:
        before = batch.estimation.earlier.solution.read_records(earlier.persons, batch.leaves)
    leaf = before.area if earlier else np.repeat(np.arange(len(batch.leaves)), batch.sizes())
    values = np.zeros((len(leaf), len(shares)), np.int16)
    if earlier:
        values[:, : before.values.shape[1]] = before.values
    elif persons.types > 1:
        limits, free[0] = batch.limits(), False
        counts = split_among_types(batch.sizes(), shares[0], limits.low, limits.high)
        values[:, 0] = np.repeat(np.tile(np.arange(persons.types), len(counts)), counts.ravel())
    fill(persons.cells, values, free, shares, random)
    if not (earlier and earlier.households):
        return People.alone(leaf, values)
    households = batch.estimation.earlier.solution.read_records(earlier.households, batch.leaves)
    home, of_home = home_of(before, households), own_values(batch, len(leaf), random)
    of_home[home >= 0, : households.values.shape[1]] = households.values[home[home >= 0]]
    return People(leaf, values, home, of_home)


def own_values(batch: LeafBatch, count: int, random: np.random.Generator) -> Values:
    """Values for so many households, drawn from the root's shares. Those that follow from members are set later."""
    households = batch.estimation.specification.households
    assert households
    shares = value_shares(households.domain, batch.placed(households), batch.targets(0, range(1))[0][0])
    drawn = [random.choice(len(share), count, p=share) for share in shares]
    return np.array(drawn, np.int16).reshape(len(shares), count).T


def value_shares(domain: Domain, marginals: Sequence[Marginal], targets: Floats) -> list[Floats]:
    """Each attribute's shares of its values, all above 0, by the root's targets in its finest marginal.

    A group of values counts as at least 0.5, and is split evenly among them. An unmeasured attribute has even shares.
    """
    shares = []
    for attribute in domain.attributes:
        counts = np.ones(len(attribute.values))
        having = [marginal for marginal in marginals if attribute.name in marginal.by_attribute]
        if having:
            finest = max(having, key=lambda marginal: len(marginal.by_attribute[attribute.name].values))
            axis = finest.by_attribute[attribute.name]
            of_groups = np.maximum(np.bincount(finest.margin([axis])[0], targets[finest.span]), 0.5)
            counts = (of_groups / np.bincount(axis.group))[list(axis.group)]
        shares.append(counts / counts.sum())
    return shares


def split_among_types(sizes: Ints, shares: Floats, low: Ints, high: Ints) -> Ints:
    """Leaves by residence types: counts that are near the shares, within the bounds, and add up to the sizes.

    What is `missing` after rounding down and clipping is made up by the commonest types first, as far as they can.
    """
    counts = np.clip(np.outer(sizes, shares).astype(np.int64), low, high)
    missing = sizes - counts.sum(axis=1)
    order = np.argsort(-shares, kind="stable")
    room = np.where(missing[:, None] > 0, high - counts, counts - low)[:, order]
    taken = np.diff(np.minimum(room.cumsum(axis=1), abs(missing)[:, None]), axis=1, prepend=0)
    counts[:, order] += np.sign(missing)[:, None] * taken
    return counts


def fill(programme: Cells, values: Values, free: Bools, shares: Sequence[Floats], random: np.random.Generator) -> None:
    """Draw the `free` attributes of the records, so that none lies in a structural zero.

    Each is first drawn given those before it. Redrawing alone would wipe out a rare pair of values that zeros tie
    together.
    """
    domain, pending = programme.domain, np.arange(len(values))
    for at in np.flatnonzero(free).tolist():
        _draw_given_earlier(programme, values, at, free, shares[at], random)
    for _ in range(tuning.REDRAWS):
        broken = [pending[within(domain, zero, values[pending])] for zero in programme.zeros]
        if not len(pending := np.unique(np.concatenate([pending[:0], *broken]))):
            return
        for zero, rows in zip(programme.zeros, broken, strict=True):
            for at in (at for at in map(domain.position, zero) if free[at]):
                values[rows, at] = random.choice(len(shares[at]), len(rows), p=shares[at])
    for rows, _, found in _completions(programme, values[pending], free):
        for name, value in (found or {}).items():
            values[pending[rows], domain.position(name)] = value


def _draw_given_earlier(
    programme: Cells, values: Values, at: int, free: Bools, shares: Floats, random: np.random.Generator
) -> None:
    """Draw attribute `at` among the values that the earlier attributes leave open, so that those keep their shares.

    Earlier ones are those before `at` and those that are not `free`. Each of `groups` has some records' rows, and the
    shares of the values that the zeros leave them.
    """
    domain, name = programme.domain, programme.domain.attributes[at].name
    groups = [(np.arange(len(values)), shares)]
    for zero in programme.zeros:
        others = {other: chosen for other, chosen in zero.items() if other != name}
        if name in zero and all(p < at or not free[p] for p in map(domain.position, others)):
            meets, left = within(domain, others, values), ~np.isin(np.arange(len(shares)), list(zero[name]))
            split = [(rows[meets[rows]], p * left) for rows, p in groups], [(r[~meets[r]], p) for r, p in groups]
            groups = [(rows, p) for rows, p in chain(*split) if len(rows)]
    for rows, p in groups:
        values[rows, at] = random.choice(len(p), len(rows), p=p / p.sum() if p.any() else shares)


def require_completions(programme: Cells, values: Values, free: Bools) -> None:
    """Refuse zeros that an earlier release's records cannot leave by their free attributes."""
    for _, record, found in _completions(programme, values, free):
        if found is None:
            described = ", ".join(f"{name} {programme.domain.axes[name].values[v]}" for name, v in record.items())
            raise ConfigError(
                f"extends: the earlier release has records with {described}, which the new structural zeros rule "
                "out. Its counts must stay, so narrow those zeros."
            )


def _completions(
    programme: Cells, values: Values, free: Bools
) -> Iterator[tuple[Ints, dict[str, int], dict[str, int] | None]]:
    """For each group of records that agree on the zeros' fixed attributes: its rows, those values, a completion.

    The completion has values for the free attributes that keep the group out of every zero. It is None if there are
    none.
    """
    domain = programme.domain
    given = [name for name in dict.fromkeys(chain(*programme.zeros)) if not free[domain.position(name)]]
    sorts, which = np.unique(values[:, [domain.position(name) for name in given]], axis=0, return_inverse=True)
    members = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which)))
    for sort, rows in zip(sorts.tolist(), members, strict=False):
        record = dict(zip(given, sort, strict=True))
        yield rows, record, completion(domain, programme.zeros, record)


def donors(programme: Cells) -> Values:
    """Invented records, in even shares of every value, which offer a search combinations that it lacks."""
    shape = programme.domain.shape
    values, shares = np.zeros((tuning.DONORS, len(shape)), np.int16), [np.full(size, 1 / size) for size in shape]
    fill(programme, values, np.ones(len(shape), bool), shares, np.random.default_rng(0))
    return values


def grouped(batch: LeafBatch, people: People, random: np.random.Generator) -> People:
    """Deal each leaf's members at random into households of its target sizes.

    From any other sizes, a large household would have to grow through bands whose target is zero.
    """
    linkage = batch.estimation.specification.linkage
    assert linkage
    inside, largest = np.flatnonzero(linkage.inside(people.values)), linkage.largest or UNLIMITED
    members = np.bincount(people.leaf[inside], minlength=len(batch.leaves))
    wanted, shares, bands = _target_sizes(batch, members)
    counts = np.clip(wanted.round(), -(-members // largest), np.minimum(members, batch.room())).astype(np.int64)
    lowest, highest = np.clip(bands, 1, largest), np.clip(np.append(bands[1:] - 1, largest), 1, largest)
    sizes = _sizes(members, counts, batch.room(), shares, lowest, highest, random.random(len(inside)))
    home = np.full(len(people.leaf), -1)
    home[inside[np.argsort(people.leaf[inside] + random.random(len(inside)))]] = np.repeat(np.arange(len(sizes)), sizes)
    return replace(people, home=home, of_home=own_values(batch, len(home), random))


def _target_sizes(batch: LeafBatch, members: Ints) -> tuple[Floats, Floats, Ints]:
    """Each leaf's number of households, its cumulative shares of the bands of size, and where those bands start.

    The shares are those of the lowest area that is measured by size. With no targets at all, everyone lives alone.
    """
    specification, ancestors = batch.estimation.specification, batch.ancestors()
    assert specification.linkage
    measured = batch.placed(specification.households)
    targets, weights = batch.targets(batch.depth, batch.leaves)
    wanted = np.where(weights[:, measured[0].start] > 0, targets[:, measured[0].start], members)
    sizes = [
        specification.linkage.households.axes[name] for name, box in specification.linkage.counted.items() if not box
    ]
    by_size = [(each, axis) for each in measured for axis in sizes if axis.name in each.by_attribute]
    if not by_size:
        return wanted, np.ones((len(members), 1)), np.ones(1, np.int64)
    marginal, axis = max(by_size, key=lambda pair: (pair[0].depth, len(pair[0].by_attribute[pair[1].name].values)))
    areas, form = ancestors[:, marginal.depth], marginal.by_attribute[axis.name]
    targets = batch.targets(marginal.depth, range(areas[0], areas[-1] + 1))[0][:, marginal.span]
    groups = sum_rows(np.maximum(targets, 0).T + 1e-9, *marginal.margin([form])).T
    shares = np.cumsum((groups / np.bincount(form.group))[:, list(form.group)], axis=1)
    return wanted, (shares / shares[:, -1:])[areas - areas[0]], np.array(axis.bands)


@compiled
def _sizes(
    members: Ints, counts: Ints, room: Ints, shares: Floats, lowest: Ints, highest: Ints, chances: Floats
) -> Ints:
    """The sizes of each leaf's households, padded with zeros to one entry for each of its members.

    Its `counts` households take their bands by a systematic sample of its shares. They start at the `lowest` size of
    their bands, and then fill those evenly. Whoever is left founds more of the same sizes, as far as the leaf has
    `room`. `shares` is cumulative, as leaves by bands. Band b has the sizes `lowest[b]` to `highest[b]`. `chances` has
    a uniform random number for each member.
    """
    sizes, most, start = np.zeros(len(chances), np.int64), np.zeros(len(chances), np.int64), 0
    for leaf in np.flatnonzero(members):
        left, count, homes = members[leaf], counts[leaf], min(members[leaf], room[leaf])
        turns = np.argsort(chances[start : start + count])
        bands = np.searchsorted(shares[leaf], (turns + chances[start + left - 1]) / count)
        for home in range(homes):
            if home == count:
                left = _fill(sizes[start : start + count], most[start : start + count], left)
            band = bands[home % count]
            sizes[start + home], most[start + home] = min(lowest[band], left), highest[band]
            left -= sizes[start + home]
        left = _fill(sizes[start : start + homes], most[start : start + homes], left)
        most[start : start + homes] = highest[-1]
        _fill(sizes[start : start + homes], most[start : start + homes], left)
        start += members[leaf]
    return sizes


@compiled
def _fill(sizes: Ints, most: Ints, left: int) -> int:
    """Add those who are left to the households in turn, up to their most. Returns how many are still left."""
    unfilled = np.flatnonzero(sizes < most)
    while left and len(unfilled):
        sizes[unfilled[:left]] += 1
        left, unfilled = max(left - len(unfilled), 0), unfilled[sizes[unfilled] < most[unfilled]]
    return left
