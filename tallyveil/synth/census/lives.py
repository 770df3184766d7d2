"""Family, origin and home: the attributes that the members of a household draw together."""

import numpy as np

from tallyveil.runtime.arrays import Bools
from tallyveil.synth.census.areas import Districts
from tallyveil.synth.census.codes import (
    Birthplace,
    Citizenship,
    Marital,
    Moved,
    Position,
    Sex,
    Tenure,
    by_age,
    choose,
    happens,
)
from tallyveil.synth.census.households import CHILD, HEAD, LODGER, PARTNER, RESIDENT, Members
from tallyveil.synth.shares import Ints, starts

WED = by_age({18: 0.05, 28: 0.35, 38: 0.7, 55: 0.87, 75: 0.96})  # of couples
# The weights of each marital status, for people who do not live with a spouse.
SINGLE = by_age({25: 1, 45: 0.55, 60: 0.3, 80: 0.1})
SEPARATED = by_age({19: 0, 40: 0.07, 80: 0.04})
WIDOWED = by_age({25: 0, 50: 0.03, 65: 0.25, 80: 0.8})
DIVORCED = by_age({22: 0, 35: 0.13, 52: 0.45, 65: 0.38, 85: 0.07})

MIGRANTS = by_age({18: 1, 32: 1.5, 50: 1, 75: 0.45})
CAME_WITH_PARENTS = by_age({0: 0.02, 10: 0.25, 25: 0.55})
NATURALISED = by_age({20: 0.2, 45: 0.45, 70: 0.7})
OWNERS = by_age({18: 0.1, 30: 0.7, 45: 2.2, 70: 3.5, 90: 2})
MOVERS = by_age({18: 0.45, 27: 0.28, 40: 0.1, 60: 0.04})


def draw_lives(districts: Districts, members: Members, rng: np.random.Generator) -> dict[str, Ints]:
    heads = members[starts(np.bincount(members.home))]
    position = _draw_position(districts, members, heads, rng)
    origins = districts.origins[heads.district].T
    origin = choose([origins[0] / MIGRANTS[heads.age], *origins[1:]], rng)
    birthplace, citizenship = _draw_origins(districts, members, origin[members.home], rng)
    tenure = _draw_tenure(districts, heads, origin, rng)
    return {
        "marital": _draw_marital(members, position, rng),
        "position": position,
        "birthplace": birthplace,
        "citizenship": citizenship,
        "moved": _draw_moves(members, heads, tenure, origin, rng),
        "tenure": tenure[members.home],
    }


def _draw_position(districts: Districts, members: Members, heads: Members, rng: np.random.Generator) -> Ints:
    def lives_with(role: int) -> Bools:
        return (np.bincount(members.home, members.role == role) > 0)[members.home]

    wed = happens(WED[heads.age] ** (0.6 + 0.8 * districts.urban[heads.district]), rng)[members.home]
    in_couple = lives_with(PARTNER) & ((members.role == HEAD) | (members.role == PARTNER))
    first_that_holds = {
        Position.INSTITUTION: members.role == RESIDENT,
        Position.CHILD: members.role == CHILD,
        Position.SPOUSE: in_couple & wed,
        Position.PARTNER: in_couple,
        Position.LONE_PARENT: (members.role == HEAD) & lives_with(CHILD),
    }
    return np.select(list(first_that_holds.values()), list(first_that_holds), Position.OTHER)


def _draw_marital(members: Members, position: Ints, rng: np.random.Generator) -> Ints:
    age, single = members.age, SINGLE[members.age] * np.where(position == Position.CHILD, 4, 1)
    widowed = WIDOWED[age] * np.where(members.sex == Sex.FEMALE, 1.3, 0.6)
    marital = choose([single, SEPARATED[age], widowed, DIVORCED[age]], rng)
    return np.where(position == Position.SPOUSE, Marital.MARRIED, marital)


def _draw_origins(districts: Districts, members: Members, origin: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Place of birth and citizenship. `origin` is where each one's head of household was born."""
    is_child, count = members.role == CHILD, len(origin)
    unlike_head = np.select([members.role == PARTNER, members.role == LODGER, is_child], [0.35, 0.6, 0.02], 0)
    apart = np.flatnonzero(happens(unlike_head, rng))
    origin = origin.copy()
    origin[apart] = choose(districts.origins[members.district[apart]].T, rng)

    birthplace = np.where(is_child & ~happens(CAME_WITH_PARENTS[members.age], rng), Birthplace.NATIVE, origin)
    # Citizens of the Union have less reason to change.
    national = np.where(birthplace == origin, NATURALISED[members.age], 0.65) * np.where(
        origin == Birthplace.EU, 0.6, 1
    )
    citizenship = np.where(happens(national, rng), Citizenship.NATIONAL, origin)
    third_country = (citizenship != Citizenship.NATIONAL) & (rng.random(count) < 0.05)
    citizenship[third_country] = rng.integers(Citizenship.EU, len(Citizenship), third_country.sum())
    return birthplace, citizenship


def _draw_tenure(districts: Districts, heads: Members, origin: Ints, rng: np.random.Generator) -> Ints:
    urban, richer = districts.urban[heads.district], districts.richer[heads.district]
    owner = OWNERS[heads.age] * np.exp(0.5 * richer - 1.6 * (urban - 0.5) - 0.8 * (origin != Birthplace.NATIVE))
    return choose([owner, 0.65, 0.3 * np.exp(-richer), 0.08], rng)


def _draw_moves(members: Members, heads: Members, tenure: Ints, origin: Ints, rng: np.random.Generator) -> Ints:
    """A household moves together, but for its lodgers. The young and tenants move most."""
    chance = np.where(heads.role == RESIDENT, 0.35, MOVERS[heads.age] * np.where(tenure == Tenure.OWNER, 0.5, 1.3))
    abroad = np.where(origin == Birthplace.NATIVE, 0.02, 0.4)
    moved = choose([1 - chance, 0.6 * chance, 0.35 * chance, abroad * chance], rng)[members.home]
    moved[(members.role == LODGER) & (moved == Moved.NO) & happens(MOVERS[members.age], rng)] = Moved.LOCALLY
    return np.where(members.age == 0, Moved.NOT_BORN, moved)
