"""Race and origin. People cluster by community, and each community has its own spread over the 126 codes."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.areas import BlockGroups
from tallyveil.synth.shares import divide

RACES = 63
_TABLE_WIDTH = 2**16


class Community(NamedTuple):
    share: float  # of the country's households
    segregation: float  # multiplies every spread below
    urban: float  # log odds gained from the most remote area to the most urban
    hispanic: float
    races: tuple[float, ...]  # the chance of naming White, Black, AIAN, Asian, NHPI, Other


COMMUNITIES = {
    "white": Community(0.595, 0.6, -1.5, 0.012, (0.998, 0.005, 0.016, 0.007, 0.001, 0.012)),
    "black": Community(0.122, 1.25, 0.5, 0.02, (0.04, 0.995, 0.015, 0.004, 0.001, 0.012)),
    "aian": Community(0.009, 1.3, -2.0, 0.15, (0.2, 0.03, 0.99, 0.005, 0.003, 0.02)),
    "asian": Community(0.058, 0.9, 1.5, 0.012, (0.06, 0.007, 0.002, 0.995, 0.012, 0.008)),
    "nhpi": Community(0.003, 1.1, 0.0, 0.08, (0.2, 0.04, 0.01, 0.25, 0.98, 0.02)),
    "hispanic": Community(0.185, 0.95, 0.5, 0.975, (0.5, 0.03, 0.04, 0.007, 0.002, 0.72)),
    "mixed": Community(0.028, 0.3, 0.0, 0.22, (0.75, 0.35, 0.2, 0.22, 0.06, 0.22)),
}
MIXED = list(COMMUNITIES).index("mixed")
NATIONAL_MIX = np.array([community.share for community in COMMUNITIES.values()])
_SEGREGATION = np.array([community.segregation for community in COMMUNITIES.values()])

# The standard deviation that each level adds to a community's log odds.
STATE_SPREAD, COUNTY_SPREAD, TRACT_SPREAD, GROUP_SPREAD, BLOCK_SPREAD = 0.7, 0.7, 0.9, 0.35, 0.6


def draw_group_mixes(groups: BlockGroups, rng: np.random.Generator) -> Floats:
    """Each block group's shares of the communities, raked so that the country has the national mix."""
    log_odds = np.outer(groups.urban, [community.urban for community in COMMUNITIES.values()])
    for area, spread in (
        (groups.state, STATE_SPREAD),
        (groups.county, COUNTY_SPREAD),
        (groups.tract, TRACT_SPREAD),
        (np.arange(len(groups)), GROUP_SPREAD),
    ):
        log_odds += _effects(area[-1] + 1, spread, rng)[area]
    mix = _normalised(np.exp(log_odds))
    for _ in range(20):
        mix = _normalised(mix * NATIONAL_MIX / np.average(mix, axis=0, weights=groups.people))
    return mix


def draw_block_mixes(group_mix: Floats, rng: np.random.Generator) -> Floats:
    """Vary each row, a block's copy of its block group's mix."""
    return _normalised(group_mix * np.exp(_effects(len(group_mix), BLOCK_SPREAD, rng)))


def draw_communities(counts: Ints, mix: Floats, rng: np.random.Generator) -> NDArray[np.uint8]:
    """The communities of `counts[i]` draws from `mix[i]`, for each i in turn."""
    labels = np.tile(np.arange(len(COMMUNITIES), dtype=np.uint8), len(counts))
    return np.repeat(labels, rng.multinomial(counts, mix).ravel())


def draw_identities(community: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """An identity, 63 x (CENHISP - 1) + CENRACE - 1, for each member of a community."""
    return _identity_table()[community, rng.integers(_TABLE_WIDTH, size=len(community), dtype=np.uint16)]


@cache
def _identity_table() -> NDArray[np.uint8]:
    """One row a community, in which each identity appears in proportion to its chance.

    Races are named independently, given that at least one is, which yields the long tail of combinations.
    """
    in_code_order = [chosen for size in range(1, 7) for chosen in combinations(range(6), size)]
    named = np.array([[race in chosen for race in range(6)] for chosen in in_code_order])
    rows = []
    for community in COMMUNITIES.values():
        races = np.array(community.races)
        by_race = np.where(named, races, 1 - races).prod(axis=1)
        chance = np.outer([1 - community.hispanic, community.hispanic], by_race).ravel()
        rows.append(np.repeat(np.arange(2 * RACES, dtype=np.uint8), divide(_TABLE_WIDTH, chance)))
    return np.stack(rows)


def _effects(areas: int, spread: float, rng: np.random.Generator) -> Floats:
    return rng.normal(0, spread * _SEGREGATION, (areas, len(COMMUNITIES)))


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares
