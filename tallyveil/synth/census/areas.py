"""Regions, municipalities and districts: their sizes, and the character that shapes their people."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit, ndtri

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.synth.shares import divide, divide_each, owners

PEOPLE_A_REGION, PEOPLE_A_MUNICIPALITY, PEOPLE_A_DISTRICT = 800_000, 20_000, 400
FEWEST_REGIONS, FEWEST_MUNICIPALITIES, FEWEST_DISTRICTS = 3, 7, 20
PEOPLE_AN_EMPTY_DISTRICT = 40_000
PEOPLE_AN_INSTITUTION, IN_INSTITUTIONS = 5_000, 0.016
CARE_HOME, STUDENT_HALL, PRISON = range(3)
INSTITUTIONS = (CARE_HOME, STUDENT_HALL, PRISON, CARE_HOME, CARE_HOME)  # repeated as often as needed

# In the order of the codes: usual weights, and the log odds gained from countryside to city centre.
ORIGINS, URBAN_ORIGINS = (86, 3.6, 2.2, 1.6, 2.0, 0.9), (0, 1.0, 1.2, 2.2, 1.8, 1.5)
URBAN_INDUSTRIES = (-3.5, -0.8, -0.4, 0, 1.5, 1.2, 0.6, 0.8, 0.1, 0.4)


@dataclass(frozen=True)
class Districts:
    """The districts, as arrays in the order of their codes. Areas are numbered from 0 over the whole country."""

    region: Ints
    municipality: Ints
    district: Ints
    household_people: Ints
    residents: Ints  # of its one institution, if it has one
    institution: Ints
    urban: Floats  # from 0, remote, to 1, a city centre
    older: Floats  # these two are about 0 in an ordinary place
    richer: Floats
    origins: Floats  # districts by places of birth, as weights
    industries: Floats  # districts by industries, as factors

    @property
    def people(self) -> Ints:
        return self.household_people + self.residents

    def __getitem__(self, rows: slice) -> "Districts":
        return Districts(*(getattr(self, field.name)[rows] for field in fields(self)))


def draw_districts(people: int, rng: np.random.Generator) -> Districts:
    regions = max(FEWEST_REGIONS, round(people / PEOPLE_A_REGION))
    municipalities = max(FEWEST_MUNICIPALITIES, round(people / PEOPLE_A_MUNICIPALITY))
    count = max(FEWEST_DISTRICTS, round(people / PEOPLE_A_DISTRICT))

    # Municipalities are quantiles of a lognormal, so every country has its capital. The smallest is a single district.
    size = np.exp(1.3 * ndtri((rng.permutation(municipalities) + 0.5) / municipalities))
    districts = 1 + divide(count - municipalities, (size - size.min()) ** 0.9)
    municipality = owners(districts)
    region = owners(1 + divide(municipalities - regions, rng.lognormal(0, 0.5, regions)))[municipality]

    def varying(by_region: float, by_municipality: float, by_district: float, columns: int = 1) -> Floats:
        """Districts by columns: the sum of a normal effect of each level, with these standard deviations."""
        spreads = (region, by_region), (municipality, by_municipality), (np.arange(count), by_district)
        effects = (rng.normal(0, spread, (area[-1] + 1, columns))[area] for area, spread in spreads)
        return sum(effects, np.zeros((count, columns)))

    town = np.log(size)[municipality]
    urban = expit(0.9 * (town - town.mean()) + varying(0, 0.3, 0.8)[:, 0])
    richer = varying(0.3, 0.35, 0.6)[:, 0]
    origins = np.exp(np.outer(urban - 0.5, URBAN_ORIGINS) + varying(0.25, 0.35, 0.55, len(ORIGINS))) * ORIGINS
    origins[:, 0] *= np.exp(0.4 * richer)

    in_institutions = round(IN_INSTITUTIONS * people)
    sites = rng.choice(count, max(3, round(people / PEOPLE_AN_INSTITUTION)), replace=False)
    residents, institution = np.zeros((2, count), np.int64)
    residents[sites] = 1 + divide(in_institutions - len(sites), rng.lognormal(0, 0.9, len(sites)))
    institution[sites] = np.resize(INSTITUTIONS, len(sites))

    weights = rng.lognormal(urban, 0.9)
    may_be_empty = np.flatnonzero((np.diff(municipality, prepend=-1) == 0) & (residents == 0))
    weights[rng.choice(may_be_empty, max(1, people // PEOPLE_AN_EMPTY_DISTRICT), replace=False)] = 0
    return Districts(
        region=region,
        municipality=municipality,
        district=np.arange(count),
        household_people=divide_each(divide(people - in_institutions, size), districts, weights),
        residents=residents,
        institution=institution,
        urban=urban,
        older=varying(0.08, 0.1, 0.25)[:, 0] - 0.4 * (urban - 0.5),
        richer=richer,
        origins=origins,
        industries=np.exp(np.outer(urban - 0.5, URBAN_INDUSTRIES) + varying(0.25, 0.4, 0.15, len(URBAN_INDUSTRIES))),
    )
