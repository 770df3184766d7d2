"""The households that a search starts from, and the last resort for those that it leaves breaking a rule."""

from dataclasses import replace

import numpy as np

from tallyveil.estimate.records.batch import Batch, People
from tallyveil.estimate.records.homes import UNLIMITED
from tallyveil.estimate.records.start import own_values
from tallyveil.runtime.arrays import Floats, Ints, sum_rows
from tallyveil.runtime.compiled import compiled
from tallyveil.spec.templates import Templates


def grouped(batch: Batch, people: People, random: np.random.Generator) -> People:
    """Deal each leaf's members at random into households of the sizes that it aims at.

    From any other sizes, a large household would have to grow through bands whose target is zero.
    """
    linkage = batch.estimation.specification.linkage
    assert linkage
    inside, largest = np.flatnonzero(linkage.inside(people.values)), linkage.largest or UNLIMITED
    members = np.bincount(people.leaf[inside], minlength=len(batch.leaves))
    wanted, shares, bands = _aimed_sizes(batch, members)
    counts = np.clip(wanted.round(), -(-members // largest), np.minimum(members, batch.room())).astype(np.int64)
    lowest, highest = np.clip(bands, 1, largest), np.clip(np.append(bands[1:] - 1, largest), 1, largest)
    sizes = _sizes(members, counts, batch.room(), shares, lowest, highest, random.random(len(inside)))
    home = np.full(len(people.leaf), -1)
    home[inside[np.argsort(people.leaf[inside] + random.random(len(inside)))]] = np.repeat(np.arange(len(sizes)), sizes)
    return replace(people, home=home, of_home=own_values(batch, len(home), random))


def _aimed_sizes(batch: Batch, members: Ints) -> tuple[Floats, Floats, Ints]:
    """Each leaf's number of households, its cumulative shares of the bands of size, and where those bands start.

    The shares are those of the lowest area that is measured by size. With no aims at all, everyone lives alone.
    """
    specification, ancestors = batch.estimation.specification, batch.ancestors()
    assert specification.linkage
    measured = batch.placed(specification.households)
    targets, weights = batch.aims(batch.depth, batch.leaves)
    wanted = np.where(weights[:, measured[0].start] > 0, targets[:, measured[0].start], members)
    sizes = [
        specification.linkage.households.axes[name] for name, box in specification.linkage.counted.items() if not box
    ]
    by_size = [(each, axis) for each in measured for axis in sizes if axis.name in each.by_attribute]
    if not by_size:
        return wanted, np.ones((len(members), 1)), np.ones(1, np.int64)
    marginal, axis = max(by_size, key=lambda pair: (pair[0].depth, len(pair[0].by_attribute[pair[1].name].values)))
    areas, form = ancestors[:, marginal.depth], marginal.by_attribute[axis.name]
    targets = batch.aims(marginal.depth, range(areas[0], areas[-1] + 1))[0][:, marginal.span]
    groups = sum_rows(np.maximum(targets, 0).T + 1e-9, *marginal.margin([form])).T
    shares = np.cumsum((groups / np.bincount(form.group))[:, list(form.group)], axis=1)
    return wanted, (shares / shares[:, -1:])[areas - areas[0]], np.array(axis.bands)


@compiled
def _sizes(
    members: Ints, counts: Ints, room: Ints, shares: Floats, lowest: Ints, highest: Ints, chances: Floats
) -> Ints:
    """A leaf has a slot for each member. Its `counts` households are a systematic sample of its shares.

    They start at the foot of their bands, and then fill those evenly. Whoever is left founds more of the same sizes.
    """
    sizes, most, start = np.zeros(len(chances), np.int64), np.zeros(len(chances), np.int64), 0
    for leaf in np.flatnonzero(members):
        left, count, slots = members[leaf], counts[leaf], min(members[leaf], room[leaf])
        turns = np.argsort(chances[start : start + count])
        bands = np.searchsorted(shares[leaf], (turns + chances[start + left - 1]) / count)
        for slot in range(slots):
            if slot == count:
                left = _fill(sizes[start : start + count], most[start : start + count], left)
            band = bands[slot % count]
            sizes[start + slot], most[start + slot] = min(lowest[band], left), highest[band]
            left -= sizes[start + slot]
        left = _fill(sizes[start : start + slots], most[start : start + slots], left)
        most[start : start + slots] = highest[-1]
        _fill(sizes[start : start + slots], most[start : start + slots], left)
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


def mended(templates: Templates, people: People, broken: Ints) -> People:
    """The members of the `broken` homes are changed until they keep every rule.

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
