"""The European-style country keeps its programme's rules, and its attributes depend on each other and on place."""

import importlib
import json
import re
import tomllib
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.stats import chi2_contingency

from tallyveil.errors import ConfigError
from tallyveil.spec.config import load_config
from tallyveil.spec.zeros import within_any
from tallyveil.synth import synthesize, synthesize_census
from tallyveil.synth.census import country
from tallyveil.synth.census.areas import draw_districts
from tallyveil.synth.census.codes import CODES

EXAMPLE = Path(__file__).parents[2] / "examples" / "census" / "release.toml"

# Each query finds the records or households that break a rule.
FAULTS = {
    "district not listed": "FROM persons ANTI JOIN areas USING (district)",
    "district listed twice": "SELECT district FROM areas GROUP BY ALL HAVING count(*) > 1",
    "levels do not nest": "SELECT municipality FROM areas GROUP BY ALL HAVING count(DISTINCT region) > 1",
    "household in an institution": "FROM persons WHERE (household IS NULL) != (position = 'institution')",
    "tenure in an institution": "FROM persons WHERE (household IS NULL) != (tenure IS NULL)",
    "members disagree": "FROM homes WHERE districts > 1 OR tenures > 1",
    "no adult": "FROM homes WHERE oldest < 18",
    "half a couple": "FROM homes WHERE (spouses, partners) NOT IN ((0, 0), (2, 0), (0, 2))",
    "a family of one": "FROM homes WHERE size = 1 AND unrelated = 0",
    "children with no parent": "FROM homes WHERE children > 0 AND spouses + partners + lone_parents = 0",
    "lone parent of nobody": "FROM homes WHERE lone_parents > 0 AND (children = 0 OR spouses + partners > 0)",
    "child too old for the parents": "FROM homes WHERE oldest_child + 18 > youngest_parent",
}
HOMES = """CREATE TABLE homes AS SELECT count(*) size, count(DISTINCT district) districts, max(age) oldest,
    count(DISTINCT tenure) tenures, countif(position = 'spouse') spouses, countif(position = 'partner') partners,
    countif(position = 'other') unrelated, countif(position = 'child') children,
    countif(position = 'lone_parent') lone_parents, max(age) FILTER (position = 'child') oldest_child,
    min(age) FILTER (position IN ('spouse', 'partner', 'lone_parent')) youngest_parent
    FROM persons WHERE household IS NOT NULL GROUP BY household"""


def read(made):
    return pd.read_parquet(made.config.with_name("persons.parquet")), pd.read_csv(made.config.with_name("areas.csv"))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    persons, areas = read(synthesize_census(tmp_path_factory.mktemp("census") / "country", 60_000))
    return persons.merge(areas).assign(decade=persons.age // 10)


@pytest.fixture(scope="module")
def workers(people):
    return people[(people.activity == "employed") & (people.age >= 18)]


@pytest.mark.parametrize(("count", "seed", "batch"), [(500, 0, 1), (777, 2, 10**6), (15_000, 3, 2_000)])
def test_a_country_keeps_every_rule_and_is_as_its_summary_says(tmp_path, monkeypatch, count, seed, batch):
    monkeypatch.setattr(country, "BATCH_PEOPLE", batch)
    progress = []
    made = synthesize_census(tmp_path / "country", count, seed, lambda *call: progress.append(call))
    assert progress == sorted(progress) and progress[-1] == (count, count) and (len(progress) > 1) == (batch < count)
    persons, areas = read(made)
    db = duckdb.connect(config={"threads": 1})
    db.register("persons", persons)
    db.register("areas", areas)
    db.execute(HOMES)
    assert [name for name, query in FAULTS.items() if db.execute(query).fetchone()] == []

    assert made.people == len(persons) == count
    assert made.households == persons.household.nunique()
    assert made.people_in_institutions == persons.household.isna().sum() > 0
    assert [made.regions, made.municipalities, made.districts] == areas.nunique().tolist()
    assert persons.district.nunique() < made.districts and areas.municipality.value_counts().min() == 1

    universe = load_config(made.config).specification.universe("persons")
    persons["age"] = persons.age.astype(str).where(persons.age < 100, "100+")
    values = np.column_stack([pd.Index(a.values).get_indexer(persons[a.name]) for a in universe.domain.attributes])
    assert values.min() >= 0 and not within_any(universe.domain, universe.programme.zeros, values).any()


def test_every_declared_value_occurs(people):
    example = tomllib.loads(EXAMPLE.read_text())
    attributes = example["persons"]["attributes"] | {"tenure": example["households"]["attributes"]["tenure"]}
    assert set(people.age) >= set(attributes.pop("age")["bands"])
    found = {name: set(people[name].dropna().unique()) for name in attributes}
    assert found == {name: set(attribute["values"]) for name, attribute in attributes.items()}


def association(people, one, other):
    """Cramer's V, less what chance alone would give."""
    table = people.groupby([one, other]).size().unstack(fill_value=0)
    test = chi2_contingency(table)
    return np.sqrt(max(test.statistic - test.dof, 0) / table.sum(axis=None) / (min(table.shape) - 1))


@pytest.mark.parametrize(
    "pair",
    [
        "decade marital", "decade position", "decade education", "decade moved", "decade tenure", "sex occupation",
        "education occupation", "occupation industry", "industry education", "industry employment",
        "birthplace citizenship",
    ],
)  # fmt: skip
def test_attributes_depend_on_each_other_beyond_the_structural_zeros(workers, pair):
    assert association(workers, *pair.split()) > 0.08


@pytest.mark.parametrize("name", ["decade", *(name for name in CODES if name not in ("sex", "moved", "employment"))])
def test_attributes_depend_on_place(people, name):
    shuffled = people.assign(district=np.random.default_rng(0).permutation(people.district))
    assert association(people, "district", name) > 0.06 > 2 * association(shuffled, "district", name)


def test_ten_million_people_have_25000_districts_of_very_uneven_size():
    districts = draw_districts(10_000_000, np.random.default_rng(0))
    assert (districts.people.sum(), len(districts.people)) == (10_000_000, 25_000)
    small, large = np.quantile(districts.people, [0.05, 0.99])
    assert large > 20 * small > 0


def test_the_configuration_is_the_example_under_a_name_of_its_own(tmp_path):
    made = synthesize_census(tmp_path / "country", 500, seed=7)
    assert sorted(path.name for path in made.config.parent.iterdir()) == [
        "areas.csv",
        "boundaries.geojson",
        "persons.parquet",
        "release.toml",
    ]
    expected = tomllib.loads(EXAMPLE.read_text()) | {"dataset": "synthetic-census-500-seed-7"}
    assert tomllib.loads(made.config.read_text()) == expected
    specification = load_config(made.config).specification
    assert len(specification.universe("persons").domain.attributes) == 12
    depths = {u.name: [table.depth for table in specification.tables_of(u)] for u in specification.counted}
    assert len(depths["persons"]) == 20 and set(depths["persons"]) == {0, 1, 2, 3}
    assert set(depths["households"]) == {1, 2, 3} and depths["members"] == [2]


def test_the_benchmark_drops_the_households_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parents[2] / "benchmarks")
    config = synthesize_census(tmp_path / "country", 500).config
    whole = load_config(config).specification
    alone = load_config(importlib.import_module("programme").persons_alone(config)).specification
    assert alone.households is None
    assert [table.name for table in alone.tables] == [table.name for table in whole.tables_of(whole.persons)]


def test_the_seed_decides_the_records(tmp_path):
    made = [synthesize_census(tmp_path / str(number), 500, seed) for number, seed in enumerate((1, 1, 2))]
    one, same, other = (each.config.with_name("persons.parquet").read_bytes() for each in made)
    assert one == same != other


def test_bad_arguments_and_a_folder_in_use_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="--people"):
        synthesize_census(tmp_path / "country", 499)
    synthesize(tmp_path / "country", 500)
    with pytest.raises(ConfigError, match=re.escape(str(tmp_path / "country"))):
        synthesize_census(tmp_path / "country", 500)


def test_the_command_writes_what_check_accepts(tmp_path, command):
    status, said = command("synth", "--style", "census", "--people", 1000, "--out", tmp_path / "country")
    assert status == 0 and re.search(r"(?s) 1,000 .* 20 ", said)
    status, said = command("check", tmp_path / "country" / "release.toml")
    assert status == 0 and set(re.findall(r"\((\w+)\): ", said)) == {"new_ledger"}, said
    status, said = command("synth", "--style", "european", "--out", tmp_path / "other")
    assert status == 2 and "census" in said and not (tmp_path / "other").exists()


def test_the_boundaries_tile_an_island_on_which_each_municipality_lies_together(tmp_path):
    folder = synthesize_census(tmp_path / "census", 30_000).config.parent
    features = json.loads((folder / "boundaries.geojson").read_text())["features"]
    areas = pd.read_csv(folder / "areas.csv").assign(outline=[shapely.geometry.shape(f["geometry"]) for f in features])
    assert [each["properties"]["geoid"] for each in features] == areas.district.tolist()
    assert shapely.area(areas.outline).sum() == pytest.approx(shapely.union_all(areas.outline).area, rel=1e-4)
    for _, own in areas.groupby("municipality"):
        pieces = shapely.area(shapely.get_parts(shapely.union_all(shapely.buffer(own.outline, 1e-4))))
        assert pieces.max() > 0.7 * pieces.sum()
