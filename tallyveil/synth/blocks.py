"""The blocks of a run of block groups, with their housing and facilities."""

from dataclasses import dataclass

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.communities import draw_block_mixes
from tallyveil.synth.plan import Plan, Sites
from tallyveil.synth.shares import divide_each, owners, ranks, starts


@dataclass(frozen=True)
class Blocks:
    """A batch's blocks, as arrays in GEOID order, except `site_block`, which gives the block of each site."""

    geoid: Ints
    place: Ints
    household_people: Ints
    occupied: Ints
    vacant: Ints
    mix: Floats
    minors: Floats  # the chance that somebody other than a householder is under 18
    sites: Sites
    site_block: Ints


def draw_blocks(plan: Plan, groups: slice, rng: np.random.Generator) -> Blocks:
    sizes, urban, sites = plan.blocks[groups], plan.groups.urban[groups], plan.sites.within(groups)
    group = owners(sizes)
    settled, all_vacant, site_block = _lay_out(plan, groups, sites, rng)

    people = np.zeros(len(group), np.int64)
    spread = rng.uniform(0.6, 1.45, len(sizes))[group[settled]]
    weights = rng.lognormal(0, spread)
    people[settled] = divide_each(plan.household_people[groups], plan.settled_blocks[groups], weights)

    # One factor moves both household size and the share of children, as between suburb and retirement town.
    family = rng.normal(0, 0.3, len(sizes))[group] + rng.normal(0, 0.3, len(group))
    householder = 1 / (1 + 1.65 * np.exp(family))
    occupied = np.minimum(people, 1) + rng.binomial(np.maximum(people - 1, 0), householder)
    vacancy = 0.13 * np.exp(-urban) * rng.lognormal(0, 0.9, len(sizes))
    vacant = rng.poisson(occupied * vacancy[group])
    vacant[all_vacant] = rng.geometric(0.4, len(all_vacant))
    vacant[settled[people[settled] == 0]] = 1

    return Blocks(
        geoid=plan.groups.geoid[groups][group] * 1_000 + ranks(sizes),
        place=plan.places.of(plan.blocks[: groups.start].sum() + np.arange(len(group)), rng),
        household_people=people,
        occupied=occupied,
        vacant=vacant,
        mix=draw_block_mixes(plan.mix[groups][group], rng),
        minors=1 / (1 + 1.8 * np.exp(-family)),
        sites=sites,
        site_block=site_block,
    )


def _lay_out(plan: Plan, groups: slice, sites: Sites, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
    """Shuffle the kinds of block within each block group.

    Returns the indexes of the settled blocks (by block group), of the all-vacant ones, and of each site's.
    """
    counts = plan.settled_blocks[groups]
    kinds = [
        owners(counts),
        owners(plan.vacant_blocks[groups]),
        sites.group[sites.alone_in_block],
        owners(plan.empty_blocks[groups]),
    ]
    group = np.concatenate(kinds)
    index = np.empty_like(group)
    index[np.argsort(group + rng.random(len(group)) / 2)] = np.arange(len(group))
    settled, all_vacant, facility_only, _ = np.split(index, np.cumsum([len(kind) for kind in kinds[:-1]]))

    site_block = settled[starts(counts)[sites.group] + rng.integers(counts[sites.group])]
    site_block[sites.alone_in_block] = facility_only
    return settled, all_vacant, site_block
