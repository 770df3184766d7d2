"""Who lives with whom, and their sex and age. The constants are round figures that resemble western Europe."""

from dataclasses import dataclass, fields

import numpy as np

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.census.areas import CARE_HOME, PRISON, STUDENT_HALL, Districts
from tallyveil.synth.census.codes import OLDEST, Sex, by_age, choose, draw_ages, happens
from tallyveil.synth.shares import owners, ranks

HEAD, PARTNER, CHILD, LODGER, RESIDENT = range(5)
ADULT = 18

HEADS = by_age({17: 0, 22: 0.5, 30: 0.9, 45: 1, 55: 1.1, 70: 0.9, 80: 0.62, 90: 0.17, 97: 0.015, OLDEST: 0.0005})
IN_A_COUPLE = by_age({18: 0.1, 25: 0.35, 35: 0.64, 60: 0.6, 75: 0.48, 90: 0.15})
LONE_MEN = by_age({18: 0.52, 55: 0.46, 70: 0.33, 90: 0.2})
AT_HOME = by_age({17: 1, 19: 0.8, 24: 0.35, 30: 0.1, 40: 0.03, 60: 0.01, 65: 0})
LODGERS = by_age({18: 0.6, 26: 0.25, 35: 0.04})  # the mean number, by the head's age
# The weights of the residents' ages, and the share of men.
RESIDENTS = {
    CARE_HOME: (by_age({49: 0, 65: 0.08, 78: 0.4, 88: 1, 95: 0.4, 100: 0.06, OLDEST: 0.005}), 0.27),
    STUDENT_HALL: (by_age({15: 0, 17: 0.15, 19: 1, 23: 0.5, 30: 0}), 0.47),
    PRISON: (by_age({17: 0, 25: 1, 35: 1, 55: 0.25, 75: 0}), 0.94),
}


@dataclass(frozen=True)
class Members:
    """A batch's people. Arrays run over them. A `home` is a household, or one resident of an institution."""

    district: Ints  # a position within the batch
    home: Ints
    role: Ints
    sex: Ints
    age: Ints

    def __getitem__(self, rows: Ints) -> "Members":
        return Members(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def joined(*parts: "Members") -> "Members":
        return Members(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Members)))


def draw_members(districts: Districts, rng: np.random.Generator) -> Members:
    """Draw everybody, in order of district, home and role. Homes are numbered from 0."""
    # As many households as people are always enough. A district's last one is cut short, and keeps its head.
    drawn = _draw_households(districts, rng)
    order = np.argsort(drawn.home, kind="stable")
    place = ranks(np.bincount(drawn.district, minlength=len(districts.district)))
    kept = drawn[order[place < districts.household_people[drawn.district[order]]]]

    members = Members.joined(kept, *(_draw_residents(districts, kind, rng) for kind in RESIDENTS))
    members = members[np.argsort(members.district, kind="stable")]
    home = np.cumsum((members.role == HEAD) | (members.role == RESIDENT)) - 1
    return Members(members.district, home, members.role, members.sex, members.age)


def _draw_households(districts: Districts, rng: np.random.Generator) -> Members:
    """Draw the households' members: heads, then partners, children and lodgers."""
    district = owners(districts.household_people)
    urban, count = districts.urban[district], len(district)
    age = draw_ages(HEADS, districts.older[district], rng)
    coupled = happens(IN_A_COUPLE[age] * (1.2 - 0.4 * urban), rng)
    sex = happens(np.where(coupled, 0.5, LONE_MEN[age]), rng).astype(np.int64)

    def members(home: Ints, role: int, ages: Ints, sexes: Ints | None = None) -> Members:
        sexes = rng.integers(2, size=len(home)) if sexes is None else sexes
        return Members(district[home], home, np.full(len(home), role), sexes, ages)

    couples = np.flatnonzero(coupled)
    partner_sex = sex[couples] ^ (rng.random(len(couples)) > 0.015)
    partner_age = _near(age[couples] + 2 * (partner_sex - sex[couples]), 3.5, rng)

    # Every birth of a lifetime is drawn. Those children stay who are born already, and have not left home.
    younger = age.copy()
    younger[couples] = np.minimum(age[couples], partner_age)
    family = np.where(coupled, 1, np.where(sex == Sex.FEMALE, 0.4, 0.07)) * (1.05 - 0.25 * urban)
    parents = np.flatnonzero(happens(family, rng))
    births = 1 + choose([24, 46, 21 * (1.5 - urban[parents]), 6, 2, 1], rng)
    parent = np.repeat(parents, births)
    first_birth = np.repeat(rng.normal(28 + 1.5 * districts.richer[district[parents]], 4.5), births)
    child_age = younger[parent] - np.rint(first_birth + ranks(births) * 2.7).clip(ADULT, 47).astype(np.int64)
    stays = (child_age >= 0) & happens(AT_HOME[child_age.clip(0)], rng)

    host = owners(rng.poisson(LODGERS[age] * (0.4 + 1.2 * urban)))
    return Members.joined(
        members(np.arange(count), HEAD, age, sex),
        members(couples, PARTNER, partner_age, partner_sex),
        members(parent[stays], CHILD, child_age[stays]),
        members(host, LODGER, _near(age[host], 0.15 * age[host].astype(np.float64), rng)),
    )


def _near(ages: Ints, spread: Floats | float, rng: np.random.Generator) -> Ints:
    """Draw adult ages near these."""
    near: Ints = np.rint(rng.normal(ages, spread)).astype(np.int64)
    return np.where((near < ADULT) | (near > OLDEST), ages.clip(ADULT, OLDEST), near)


def _draw_residents(districts: Districts, kind: int, rng: np.random.Generator) -> Members:
    ages, men = RESIDENTS[kind]
    district = owners(districts.residents * (districts.institution == kind))
    count = len(district)
    age = draw_ages(ages, np.zeros(count), rng)
    return Members(district, np.arange(count), np.full(count, RESIDENT), rng.binomial(1, men, count), age)
