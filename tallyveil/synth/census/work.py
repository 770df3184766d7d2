"""Education and work. Each attribute is drawn given those before it, and the place."""

import numpy as np

from tallyveil.runtime.arrays import Bools
from tallyveil.synth.census.areas import PRISON, STUDENT_HALL, Districts
from tallyveil.synth.census.codes import (
    Activity,
    Birthplace,
    Education,
    Employment,
    Industry,
    Occupation,
    Sex,
    by_age,
    choose,
)
from tallyveil.synth.census.households import CHILD, RESIDENT, Members
from tallyveil.synth.shares import Ints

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
