"""Releases of specifications with no preset, against pandas' count of the same records."""

import itertools
import json
import tomllib
from fractions import Fraction

import pandas as pd
import pytest
from registers import AREAS, CONFIG, people, spent

import tallyveil

EXACT = {"budget": {"rho": 10**6}}


@pytest.fixture
def release(tmp_path):
    def run(changes, persons=None, areas=AREAS, seed=1, **tables):
        persons, config = people() if persons is None else persons, tomllib.loads(CONFIG) | changes
        return tallyveil.release(config, tmp_path / "out", persons=persons, areas=areas, seed=seed, **tables)

    return run


def totals(release, level):
    table = next(iter(tallyveil.read_tables(release, level=level, labels=True).values()))
    return {geoid: n for geoid, n in zip(table.geoid, table.Total, strict=True) if n}


def test_bands_labels_and_unknown_values(release):
    out, frame = release(EXACT), people()
    tables = tallyveil.read_tables(out, level="district", labels=True)
    truth = {
        "age": pd.cut(frame.age.astype(int), [0, 18, 65, 121], right=False, labels=["0-17", "18-64", "65+"]),
        "sex": frame.sex.map({"1": "Female", "2": "Male"}),
        "origin": frame.origin.replace("", "unknown"),
    }
    for name, values in truth.items():
        expected = pd.crosstab(frame.district, values).reindex(AREAS.district, fill_value=0)
        assert tables[f"persons_by_{name}"].set_index("geoid").iloc[:, 2:].to_dict() == expected.to_dict()


def test_one_level_and_no_attribute(release):
    out = release(EXACT | {"geography": {"levels": [{"name": "district"}]}, "persons": {}, "area_kinds": ["county"]})
    assert totals(out, "district") == people().district.value_counts().to_dict()
    assert totals(out, "county") == people().county.value_counts().to_dict()


def test_twelve_levels_from_the_prefixes_of_one_code(release):
    codes = pd.DataFrame({"id": ["".join(letters).rjust(12, "A") for letters in itertools.product("AB", repeat=3)]})
    codes.loc[0, "id"] = "Z" * 12
    levels = [{"name": f"level{length}", "prefix": length} for length in range(1, 13)]
    persons = people().assign(id=codes.id.sample(120, replace=True, random_state=1).to_numpy())
    out = release(EXACT | {"geography": {"code": "id", "levels": levels}}, persons, codes)
    for length in 1, 11, 12:
        assert totals(out, f"level{length}") == persons.id.str[:length].value_counts().to_dict()


def test_codes_that_repeat_from_parent_to_parent(release):
    persons, areas = (frame.assign(district=frame.district.str[-1]) for frame in (people(), AREAS))
    levels = [{"name": "county"}, {"name": "district", "within_parent": True}]
    out = release(EXACT | {"geography": {"levels": levels}}, persons, areas)
    assert totals(out, "district") == (persons.county + "/" + persons.district).value_counts().to_dict()


@pytest.mark.parametrize("level", ["nation", "county", "district"])
def test_invariants_and_structural_zeros_under_heavy_noise(level, release):
    frame = people().query("not (sex == '1' and origin == 'other')").assign(nation="all")
    rules = {"invariant_total": level, "structural_zeros": [{"sex": "Female", "origin": "other"}]}
    out = release({"budget": {"rho": 0.001}, "persons": tomllib.loads(CONFIG)["persons"] | rules}, frame)
    assert totals(out, level) == frame[level].value_counts().to_dict()
    assert (totals(out, "district") == frame.district.value_counts().to_dict()) == (level == "district")
    assert pd.read_parquet(out / "microdata" / "persons").query("sex == '1' and origin == 'other'").empty


def test_bounds_for_each_unit(release):
    homes = people().district.value_counts() // 3
    changes = {"budget": {"rho": 0.001}, "units": {}, "residence": {"min_per_unit": 2, "max_per_unit": 4}}
    found = pd.Series(totals(release(changes, units=homes.to_frame()), "district"))
    assert (found / homes).between(2, 4).all()


def test_pure_differential_privacy(release, home):
    persons = tomllib.loads(CONFIG)["persons"] | {"budget": {"queries": {"total": "1/4", "detailed": "3/4"}}}
    out = release({"budget": {"epsilon": 3, "mechanism": "discrete_laplace"}, "persons": persons}, seed=None)
    manifest = json.loads((out / "manifest.json").read_text())
    assert (manifest["private"], manifest["epsilon"], manifest["delta"]) == (True, 3, 0)
    assert spent(home) == Fraction(9, 2)
    assert set(pd.read_parquet(out / "measurements").mechanism) == {"discrete_laplace"}


@pytest.mark.parametrize(("keys", "parents"), [({"split_by": ["zone"]}, 3), ({"area_kinds": ["zone"]}, 2)])
def test_only_split_by_splits_the_spine(keys, parents, release):
    column = ["hill", "hill", "plain", "", ""]
    out = release(EXACT | keys, areas=AREAS.assign(zone=column, other="x"))
    assert pd.read_parquet(out / "spine").county.nunique() == parents
    assert list(pd.read_parquet(out / "areas")) == ["nation", "county", "district", "zone"]
    zones = people().district.map(dict(zip(AREAS.district, column, strict=True)))
    assert totals(out, "zone") == zones[zones != ""].value_counts().to_dict()
