"""The records that a search starts from. They keep every rule, and have the nation's shares of each attribute."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.estimate.records.batch import Batch, People
from tallyveil.estimate.records.held import redrawn
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Cells, Marginal, Values
from tallyveil.spec.domain import Domain
from tallyveil.spec.households import home_of
from tallyveil.spec.zeros import completion, within

REDRAWS, DONORS = 30, 2_000


def first_people(batch: Batch, random: np.random.Generator) -> People:
    """With an earlier release, they start from its records, and in its households if it has any."""
    specification, root = batch.estimation.specification, batch.aims(0, range(1))[0][0]
    persons, earlier = specification.persons, specification.earlier
    shares, free = value_shares(persons.domain, batch.placed(persons), root), redrawn(specification)
    if earlier:
        before = batch.estimation.earlier.solution.records(earlier.persons, batch.leaves)
        before = before[np.repeat(np.arange(len(before.area)), before.counts)]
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
        return People(leaf, values, np.full(len(leaf), -1), np.zeros((len(leaf), 0), np.int16))
    households = batch.estimation.earlier.solution.records(earlier.households, batch.leaves)
    home, of_home = home_of(before, households), own_values(batch, len(leaf), random)
    of_home[home >= 0, : households.values.shape[1]] = households.values[home[home >= 0]]
    return People(leaf, values, home, of_home)


def own_values(batch: Batch, count: int, random: np.random.Generator) -> Values:
    """So many households' values, each drawn by the nation's shares. Those that follow from members are set later."""
    households = batch.estimation.specification.households
    assert households
    shares = value_shares(households.domain, batch.placed(households), batch.aims(0, range(1))[0][0])
    drawn = [random.choice(len(share), count, p=share) for share in shares]
    return np.array(drawn, np.int16).reshape(len(shares), count).T


def value_shares(domain: Domain, marginals: Sequence[Marginal], targets: Floats) -> list[Floats]:
    """Of each attribute's values, by the root's targets in the marginal that tells most of them apart. None is 0."""
    shares = []
    for attribute in domain.attributes:
        counts = np.ones(len(attribute.values))
        homes = [marginal for marginal in marginals if attribute.name in marginal.by_attribute]
        if homes:
            home = max(homes, key=lambda marginal: len(marginal.by_attribute[attribute.name].values))
            axis = home.by_attribute[attribute.name]
            of_groups = np.maximum(np.bincount(home.margin([axis])[0], targets[home.span]), 0.5)
            counts = (of_groups / np.bincount(axis.group))[list(axis.group)]
        shares.append(counts / counts.sum())
    return shares


def split_among_types(sizes: Ints, shares: Floats, low: Ints, high: Ints) -> Ints:
    """Leaves by residence types: near the shares, within the bounds, and adding to the sizes."""
    counts = np.clip(np.outer(sizes, shares).astype(np.int64), low, high)
    missing = sizes - counts.sum(axis=1)
    order = np.argsort(-shares, kind="stable")
    room = np.where(missing[:, None] > 0, high - counts, counts - low)[:, order]
    taken = np.diff(np.minimum(room.cumsum(axis=1), abs(missing)[:, None]), axis=1, prepend=0)
    counts[:, order] += np.sign(missing)[:, None] * taken
    return counts


def fill(programme: Cells, values: Values, free: Bools, shares: Sequence[Floats], random: np.random.Generator) -> None:
    """Draw the free attributes in turn, and draw again those of each zero that a record still breaks.

    Drawing again alone (Moser and Tardos 2010) would wipe out a rare pair of values that zeros tie together.
    """
    domain, pending = programme.domain, np.arange(len(values))
    for at in np.flatnonzero(free).tolist():
        _draw_given_earlier(programme, values, at, free, shares[at], random)
    for _ in range(REDRAWS):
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
    """Draw among the values that the attributes before leave open, so that those keep their shares."""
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
    """Sets of records, the values that they are bound to, and with those any that keep them out of every zero."""
    domain = programme.domain
    given = [name for name in dict.fromkeys(chain(*programme.zeros)) if not free[domain.position(name)]]
    sorts, which = np.unique(values[:, [domain.position(name) for name in given]], axis=0, return_inverse=True)
    members = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which)))
    for sort, rows in zip(sorts.tolist(), members, strict=False):
        record = dict(zip(given, sort, strict=True))
        yield rows, record, completion(domain, programme.zeros, record)


def donors(programme: Cells) -> Values:
    """Records of every sort, in even shares, so that a search can reach a sort that it did not start with."""
    shape = programme.domain.shape
    values, shares = np.zeros((DONORS, len(shape)), np.int16), [np.full(size, 1 / size) for size in shape]
    fill(programme, values, np.ones(len(shape), bool), shares, np.random.default_rng(0))
    return values
