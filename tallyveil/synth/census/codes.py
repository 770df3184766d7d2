"""Each column's codes, and drawing one for each of many people, whose chances differ.

The codes are these names in lower case. `release.toml` declares and labels them.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Bools, Floats, Ints

Sex = IntEnum("Sex", "FEMALE MALE", start=0)
Marital = IntEnum("Marital", "SINGLE MARRIED WIDOWED DIVORCED", start=0)
Position = IntEnum("Position", "SPOUSE PARTNER LONE_PARENT CHILD OTHER INSTITUTION", start=0)
Activity = IntEnum("Activity", "EMPLOYED UNEMPLOYED STUDENT RETIRED OTHER CHILD", start=0)
Education = IntEnum("Education", "PRIMARY LOWER UPPER BACHELOR MASTER DOCTOR CHILD", start=0)
Occupation = IntEnum(
    "Occupation", "MANAGER PROFESSIONAL TECHNICIAN CLERK SERVICE FARMER CRAFT OPERATOR ELEMENTARY NONE", start=0
)
Industry = IntEnum(
    "Industry", "FARMING MAKING BUILDING TRADE INFORMATION FINANCE PROPERTY BUSINESS PUBLIC OTHER NONE", start=0
)
Employment = IntEnum("Employment", "EMPLOYEE EMPLOYER OWN_ACCOUNT FAMILY NONE", start=0)
Birthplace = IntEnum("Birthplace", "NATIVE EU EUROPE AFRICA ASIA AMERICA", start=0)
# A place of birth and its citizenship have the same number.
Citizenship = IntEnum("Citizenship", "NATIONAL EU EUROPE AFRICA ASIA AMERICA STATELESS", start=0)
Moved = IntEnum("Moved", "NO LOCALLY NATIONALLY FROM_ABROAD NOT_BORN", start=0)
Tenure = IntEnum("Tenure", "OWNER PRIVATE_RENT SOCIAL_RENT OTHER", start=0)

CODES: dict[str, type[IntEnum]] = {
    "sex": Sex,
    "marital": Marital,
    "position": Position,
    "activity": Activity,
    "education": Education,
    "occupation": Occupation,
    "industry": Industry,
    "employment": Employment,
    "birthplace": Birthplace,
    "citizenship": Citizenship,
    "moved": Moved,
    "tenure": Tenure,
}
OLDEST = 105


def by_age(points: Mapping[int, float]) -> Floats:
    """A figure for every age: straight lines between the points, and level beyond them."""
    return np.interp(np.arange(OLDEST + 1), list(points), list(points.values()))


def happens(chance: Floats, rng: np.random.Generator) -> Bools:
    return rng.random(len(chance)) < chance


def choose(weights: Iterable[NDArray[Any] | float], rng: np.random.Generator) -> Ints:
    """A position among the weights for each person. A weight is one number, or one for each person."""
    *edges, total = accumulate(map(np.asarray, weights))
    point = rng.random(len(total)) * total
    chosen = np.zeros(len(total), np.int64)
    for edge in edges:
        chosen += point >= edge
    return chosen


def draw_ages(weights: Floats, older: Floats, rng: np.random.Generator) -> Ints:
    """Ages with these weights, which lean toward old age where `older` is positive, and toward youth where negative."""
    point = rng.random(len(older)) ** np.exp(-older) * weights.sum()
    ages: Ints = np.searchsorted(np.cumsum(weights), point, side="right").clip(max=np.flatnonzero(weights)[-1])
    return ages
