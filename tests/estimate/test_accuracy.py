"""On the same measurements, the default estimator beats the Bureau's, and survives what its prior does not expect."""

import json
from collections import Counter

import numpy as np
import pytest
from censuses import ADULT, CHILD, HOUSEHOLD, MARGINS_ONLY, Census, block, published

import tallyveil


def town(seed):
    """Blocks of skewed size, most of them of one race."""
    random, blocks = np.random.default_rng(seed), {}
    for name in (f"{state}{county}{leaf}" for state in "1234" for county in "123456789" for leaf in "123456789"):
        homes = int(random.lognormal(1.5, 1)) + 1
        race = "02" if random.random() < 0.2 else "01"
        blocks[name] = block(
            homes + int(random.poisson(homes * 0.8)), int(random.poisson(homes * 0.5)), homes, race=race
        )
    return blocks


def errors(census, folder, estimator):
    release = tallyveil.release(census.write(folder), folder / estimator, seed=1, estimator=estimator)
    cells = published(release, "persons")
    cells.subtract(census.records("persons"))
    totals = Counter()
    for (geoid, *_), error in cells.items():
        totals[geoid] += error
    return cells, totals, json.loads((release / "solving.json").read_bytes())["prior"]


def size(counts):
    return sum(map(abs, counts.values()))


@pytest.mark.parametrize(
    "settings",
    [{}, {"has_units": False, "has_areas": True}, {"budget": 'mechanism = "discrete_laplace"\nepsilon = 4'}],
    ids=["with units", "with no unit file", "Laplace noise"],
)
def test_the_default_has_less_error(settings, tmp_path):
    census = Census(town(1), **{"budget": "rho = 0.8"} | settings)
    (cells, totals, learnt), (bureau_cells, bureau_totals, _) = (
        errors(census, tmp_path, e) for e in ("bayes", "bureau")
    )
    assert learnt is not None
    assert size(cells) < 0.9 * size(bureau_cells)
    assert size(totals) < size(bureau_totals)


def test_a_dormitory_counted_as_one_home_keeps_its_people(tmp_path):
    census = Census(town(2) | {"115": block(adults=800, homes=1, race="02")}, budget="rho = 0.8")
    cells, totals, _ = errors(census, tmp_path, "bayes")
    assert abs(cells["115", HOUSEHOLD, ADULT, "1", "02"]) <= 12
    assert abs(cells["115", HOUSEHOLD, CHILD, "1", "01"]) <= 12
    assert abs(totals["115"]) <= 20


def test_no_prior_is_learnt_where_the_leaves_cells_are_not_measured(tmp_path):
    assert errors(Census(town(3), queries=MARGINS_ONLY), tmp_path, "bayes")[2] is None
