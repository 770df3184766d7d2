"""Every attribute but sex and age, each drawn given those before it and the place.

The members of a household draw family, origin and home together. Education and work follow.
"""

import numpy as np

from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.synth.census.areas import PRISON, STUDENT_HALL, Districts
from tallyveil.synth.census.codes import (
    Activity,
    Birthplace,
    Citizenship,
    Education,
    Employment,
    Industry,
    Marital,
    Moved,
    Occupation,
    Position,
    Sex,
    Tenure,
    by_age,
    choose,
    happens,
)
from tallyveil.synth.census.households import CHILD, HEAD, LODGER, PARTNER, RESIDENT, Members
from tallyveil.synth.shares import starts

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

WORKING_AGE = 15

# Education is a normal score, cut at these steps. Nobody has a level before its age.
SCHOOLING = by_age({35: 0.35, 55: 0, 85: -0.8})
STEPS, EARLIEST = (-1.6, -0.8, 0.55, 1.15, 2.5), (15, 18, 21, 23, 27)

# The weights of each activity.
WORKING = by_age({15: 0.03, 20: 0.45, 27: 0.85, 55: 0.8, 62: 0.5, 67: 0.1, 75: 0.02, 85: 0})
STUDYING = by_age({17: 1, 20: 0.5, 25: 0.13, 30: 0.025, 50: 0})
RETIRED = by_age({49: 0, 58: 0.07, 63: 0.45, 67: 1})
AT_HOME = by_age({15: 0.01, 30: 0.07, 60: 0.12, 70: 0.04})
SELF_EMPLOYED = by_age({15: 0.1, 40: 1, 60: 1.4, 70: 4})

# Rows and columns are in the order of the codes.
OCCUPATION_BY_EDUCATION = np.array([
    [1, 0.3, 2, 3, 20, 7, 18, 15, 34],
    [2, 1, 6, 7, 25, 5, 19, 14, 21],
    [4, 5, 17, 13, 22, 3, 16, 10, 9],
    [9, 40, 26, 10, 8, 1, 3, 1, 2],
    [13, 64, 13, 5, 3, 0.4, 0.6, 0.4, 0.6],
    [11, 85, 3, 0.5, 0.3, 0.1, 0.1, 0.1, 0.1],
])  # fmt: skip
OCCUPATION_BY_SEX = np.array([
    [0.7, 1.05, 1, 1.4, 1.35, 0.6, 0.2, 0.35, 1.15],
    [1.3, 0.95, 1, 0.6, 0.65, 1.4, 1.8, 1.65, 0.85],
])  # fmt: skip
INDUSTRY_BY_OCCUPATION = np.array([
    [2, 18, 8, 29, 5, 6, 2, 11, 15, 4],
    [0.3, 9, 2, 5, 10, 4, 0.5, 17, 48, 4],
    [0.5, 17, 5, 16, 5, 6, 3, 12, 31, 5],
    [0.5, 13, 3, 30, 3, 9, 2, 15, 21, 4],
    [0.3, 2, 0.3, 54, 0.5, 0.3, 1, 5, 27, 10],
    [84, 1, 0.5, 2, 0, 0, 0.3, 9, 2, 1],
    [0.5, 43, 35, 14, 1, 0, 0.3, 3, 1, 2],
    [2, 46, 6, 39, 0.2, 0, 0.2, 3, 3, 1],
    [7, 13, 6, 26, 0.4, 0.4, 1, 18, 16, 12],
])  # fmt: skip
INDUSTRY_BY_SEX = np.array([
    [0.8, 0.75, 0.3, 1, 0.6, 1, 1, 1, 1.35, 1.3],
    [1.2, 1.25, 1.7, 1, 1.4, 1, 1, 1, 0.65, 0.7],
])  # fmt: skip
EMPLOYMENT_BY_INDUSTRY = np.array([
    [40, 7, 42, 11], [94, 2.5, 3, 0.3], [76, 8, 15, 0.6], [85, 6, 8, 1], [88, 3, 9, 0.1],
    [92, 2, 6, 0.1], [78, 6, 15, 0.8], [77, 6, 17, 0.3], [95, 1.5, 3.5, 0.1], [76, 4, 19, 0.5],
])  # fmt: skip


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
    """Draw place of birth and citizenship. `origin` is where each one's head of household was born."""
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


def draw_work(districts: Districts, members: Members, birthplace: Ints, rng: np.random.Generator) -> dict[str, Ints]:
    from_afar = birthplace > Birthplace.EU
    education = _draw_education(districts, members, from_afar, rng)
    activity = _draw_activity(districts, members, from_afar, education, rng)

    at = np.flatnonzero(activity == Activity.EMPLOYED)
    workers = members[at]
    local = districts.industries[workers.district]
    weights = OCCUPATION_BY_EDUCATION[education[at]] * OCCUPATION_BY_SEX[workers.sex]
    weights[:, Occupation.FARMER] *= local[:, Industry.FARMING]
    weights[:, Occupation.ELEMENTARY] *= 1 + 1.5 * from_afar[at]
    weights[:, Occupation.MANAGER] *= SELF_EMPLOYED[workers.age]
    occupation = choose(weights.T, rng)
    industry = choose((INDUSTRY_BY_OCCUPATION[occupation] * INDUSTRY_BY_SEX[workers.sex] * local).T, rng)
    weights = EMPLOYMENT_BY_INDUSTRY[industry]
    weights[:, Employment.EMPLOYEE] /= SELF_EMPLOYED[workers.age]
    weights[:, Employment.EMPLOYER] *= np.where(occupation == Occupation.MANAGER, 6, 0.7)

    def for_everybody(values: Ints, otherwise: int) -> Ints:
        column = np.full(len(activity), otherwise, np.int64)
        column[at] = values
        return column

    return {
        "activity": activity,
        "education": np.where(members.age < WORKING_AGE, Education.CHILD, education),
        "occupation": for_everybody(occupation, Occupation.NONE),
        "industry": for_everybody(industry, Industry.NONE),
        "employment": for_everybody(choose(weights.T, rng), Employment.NONE),
    }


def _draw_education(districts: Districts, members: Members, from_afar: Bools, rng: np.random.Generator) -> Ints:
    """The members of a household share a part of their score. Young women score above men, and old women below."""
    place = 0.45 * districts.richer + 0.7 * (districts.urban - 0.5)
    cohort = SCHOOLING[members.age] * np.where(members.sex == Sex.FEMALE, 1.3, 0.7)
    score = rng.normal(cohort + place[members.district] - 0.4 * from_afar, 0.7)
    score += rng.normal(0, 0.6, members.home[-1] + 1)[members.home]
    return np.minimum(np.digitize(score, STEPS), np.digitize(members.age, EARLIEST))


def _draw_activity(
    districts: Districts, members: Members, from_afar: Bools, education: Ints, rng: np.random.Generator
) -> Ints:
    age, richer = members.age, districts.richer[members.district]
    resident, institution = members.role == RESIDENT, districts.institution[members.district]
    has_infant = (np.bincount(members.home, age < 3) > 0)[members.home] & (members.role != CHILD)
    working = WORKING[age] * np.where(resident, 0.05, 0.5 + 0.25 * education.clip(max=Education.BACHELOR))
    jobless = 0.06 * WORKING[age] * (age < 65) * ~resident * np.exp(0.7 * from_afar - 0.6 * richer)
    at_home = AT_HOME[age] * np.where(members.sex == Sex.FEMALE, 1.5 + 3 * has_infant + 1.5 * from_afar, 0.6)
    activity = choose([working, jobless, STUDYING[age], RETIRED[age], at_home], rng)
    activity[resident & (institution == STUDENT_HALL) & (activity != Activity.EMPLOYED)] = Activity.STUDENT
    activity[resident & (institution == PRISON)] = Activity.OTHER
    return np.where(age < WORKING_AGE, Activity.CHILD, activity)
