import numpy as np
import pandas as pd
import pytest
from programmes import invent, programme, release

# Text that means something in a spreadsheet, in XML or in PX.
AWKWARD = '=1+"Å" <b>; DATA=x'
TABLES = {
    "ages": {"by": ["sex", "age"], "down_to": "region", "title": AWKWARD},
    "stage_work": {"by": ["stage", "work"], "where": {"work": ["farm", "shop"]}},
    "listed": {"lines": [{}, {"label": AWKWARD, "where": {"born": "far"}}, {"label": "Total", "where": {"sex": "f"}}]},
    "sizes": {"universe": "households", "by": ["size"]},
    "living": {"by": ["size"], "down_to": "region"},
}
DERIVED = {
    "median_age": {"median": "age", "by": ["sex"]},
    "mean_age": {"mean": "age"},
    "mean_size": {"universe": "households", "mean": "size"},
    "size_within": {"universe": "households", "mean": "size", "where": {"size": ["2", "3+"]}, "down_to": "region"},
    "median_size": {"universe": "households", "median": "size", "min_base": 1},
    "far": {"share": {"born": "far"}},
    "sexes": {"share": "sex", "by": ["stage"]},
}


@pytest.fixture(scope="session")
def isles():
    """The configuration and inputs of a programme with households, names, and shares, means and medians."""
    inputs = invent(300, (2, 1, 2))
    persons, areas = inputs["persons"], inputs["areas"]
    persons["home"] = persons.town + "/" + np.random.default_rng(0).integers(0, 25, len(persons)).astype(str)
    inputs["names"] = areas.assign(town_name=[AWKWARD, "Ness", "Ness", "Ærø", ""], region_name=areas.region.str.upper())
    config = programme(
        period="2026",
        tables=TABLES | DERIVED,
        quality={"unreliable_above": 0.2, "min_base": 30},
        households={"id": "home", "max_size": 15, "attributes": {"size": {"members": {}, "bands": [1, 2, 3]}}},
        persons__attributes__sex={"values": ["f", "m"], "labels": [AWKWARD, "Total"]},
    )
    return config, inputs


@pytest.fixture(scope="session")
def published(isles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("isles")
    return release(*isles, folder / "release", replicates=5, home=folder / "workspace")


@pytest.fixture(scope="session")
def gridded(tmp_path_factory):
    """A cube on a grid, with a kind of area, codes that repeat, and neither names nor replicates."""
    folder, random = tmp_path_factory.mktemp("gridded"), np.random.default_rng(0)
    areas = pd.DataFrame(
        [("1", "1", "1", "01"), ("1", "1", "b", "01"), ("1", "2", "b", ""), ("2", "1", "b", "01"), ("2", "2", "c", "")],
        columns=["region", "town", "square", "ward"],
    )
    persons = areas.iloc[random.integers(0, 5, 40), :3].assign(area=random.choice(["in", "out", "far"], 40))
    config = {
        "dataset": "grid",
        "budget": {"rho": 1},
        "area_within": {"ward": "region"},
        "geography": {"levels": [{"name": "region"}, {"name": "town", "within_parent": True}], "cut_by": "square"},
        "persons": {
            "attributes": {"area": {"values": ["in", "out", "far"]}},
            "recodes": {"value": {"of": "area", "groups": {"near": ["in", "out"]}}},
        },
        "tables": {"Åreas": {"by": ["area"]}, "some": {"by": ["value", "area"]}},
    }
    return release(config, {"areas": areas, "persons": persons}, folder / "release", home=folder / "workspace")
