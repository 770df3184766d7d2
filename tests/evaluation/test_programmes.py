"""A programme's figures are those of a plain count, and exist only where its tables are published."""

import itertools
import json
import re
from statistics import mean

import numpy as np
import pandas as pd
import pytest
from messages import naming
from registers import AREAS, CONFIG, people, write_register

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.evaluation.comparison import evaluate
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace

TABLES = """
[tables]
ages = { by = ["sex", "age"] }
origins = { by = ["age", "origin"], down_to = "county" }
whole = { by = ["sex", "age", "origin"], down_to = "nation" }
[evaluation]
children = { age = "0-17" }
"""
CUBE = CONFIG.replace("rho = 1", "rho = 0.3") + TABLES
PROGRAMME = CUBE.replace("[persons.attributes]", '[persons]\nmeasure = "tables"\n[persons.attributes]')
# Its two further attributes make a cross of 72 million cells.
EXTENSION = f"""extends = "../programme"
{PROGRAMME}
[persons.attributes.job]
values = {json.dumps([str(n) for n in range(2000)])}
[persons.attributes.street]
values = {json.dumps([str(n) for n in range(2000)])}
[persons.recodes.works]
of = "job"
groups = {{ no = ["0"], yes = ["1-1999"] }}
[tables.work]
by = ["sex", "works"]
"""
COAST = 'area_within.coast = "nation"\n'
VALUES = {"sex": "12", "age": ["0-17", "18-64", "65+"], "origin": ["Perú", "other", "unknown"]}
BY = {"ages": ["sex", "age"], "origins": ["age", "origin"], "whole": ["sex", "age", "origin"]}
PUBLISHED = {"nation": ["ages", "origins", "whole"], "county": ["ages", "origins"], "district": ["ages"]}
PLACES = AREAS.assign(nation="all", coast=["a", "a", "b", "b", "a"])
PEOPLE = people().assign(job=np.arange(120) % 3, street=np.arange(120))
PEOPLE.loc[PEOPLE.district == "01002", "age"] = "5"
TRUTH = PEOPLE.assign(
    age=np.array(VALUES["age"])[np.digitize(PEOPLE.age.astype(int), [18, 65])],
    origin=PEOPLE.origin.replace("", "unknown"),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three releases of the same people, each with its input beside it."""
    folder = tmp_path_factory.mktemp("programmes")
    for name, text in {"cube": CUBE, "programme": PROGRAMME, "extension": EXTENSION}.items():
        (folder / f"{name}-input").mkdir()
        config = write_register(folder / f"{name}-input", PEOPLE, PLACES.drop(columns="nation"), COAST + text)
        tallyveil.release(config, folder / name, seed=1, home=folder / "home", replicates=5 * (name == "programme"))
    return folder


def figures(folder, config, releases, out):
    config = folder / f"{config}-input" / "release.toml"
    evaluate(config, [folder / name for name in releases], out, Workspace.open(), Workers())
    return json.loads((out / "evaluation.json").read_text())["releases"]


def count(records, level, by):
    """Areas by every combination of values."""
    cells = list(itertools.product(*(VALUES[name] for name in by)))
    areas = records.district.astype(str).map(PLACES.set_index("district", drop=False)[level])
    found = list(zip(areas, *(records[name] for name in by), strict=True))
    return np.array([[found.count((area, *cell)) for cell in cells] for area in sorted(set(PLACES[level]))])


def near(value):
    return pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize("config", ["cube", "extension"])
def test_a_cube_and_a_programme_side_by_side_by_a_plain_count(folder, tmp_path, config):
    cube, programme = figures(folder, config, ["cube", "programme"], tmp_path / "out")
    for found in cube, programme:
        made = pd.read_parquet(folder / found["name"] / "microdata/persons")
        for level, tables in (PUBLISHED | {"coast": ["ages"]}).items():
            scores = found["levels"][level]
            errors = {name: abs(count(made, level, BY[name]) - count(TRUTH, level, BY[name])).mean() for name in tables}
            assert scores["cell_by_table"] == near(errors) and list(scores["tables"]) == tables
            assert scores["table_cell"] == {"persons": near(mean(errors.values()))} and min(errors.values()) > 0
            assert scores["total"] == near(abs(count(made, level, []) - count(TRUTH, level, [])).mean())
            assert scores["queries"]["persons"]["total"] == scores["total"]
        true, published = (count(records, "district", BY["ages"]) for records in (TRUTH, made))
        for kind, outcomes in {
            "zero_table_cells_filled": published[true == 0] > 0,
            "other_table_cells_emptied": published[true > 0] == 0,
        }.items():
            assert (found["zeros"][kind]["among"], found["zeros"][kind]["count"]) == (len(outcomes), outcomes.sum())
        ages = count(made, "district", ["age"])
        only_children = ((ages[:, 0] > 0) & (ages[:, 0] == ages.sum(axis=1))).sum()
        assert found["impossible_leaves"] == {"children_only": {"true": 1, "published": only_children}}
        group, counties = found["groups"]["origins_0002"], count(TRUTH, "county", BY["origins"])
        inside, rest = counties[:, 0], counties[:, 1:].sum(axis=1)
        assert (group["population"], group["majority"], list(group["dissimilarity"])) == (sum(inside), None, ["county"])
        assert group["dissimilarity"]["county"]["true"] == near(abs(inside / sum(inside) - rest / sum(rest)).sum() / 2)
        assert found["groups"]["ages_0002"]["absent"]["leaves"] == (true[:, 0] == 0).sum()
        assert "ages_0001" not in found["groups"]
    assert cube["levels"]["district"]["cells"] > 0 and cube["zeros"]["zero_cells_filled"]["among"] > 0
    assert programme["levels"]["district"]["cells"] is None and programme["zeros"]["zero_cells_filled"] is None
    assert list(programme["levels"]["district"]["queries"]["persons"]) == ["total", "age*sex"]
    assert re.search(r"<p>[^<]*crossings", (tmp_path / "out/evaluation.html").read_text())


@pytest.mark.usefixtures("no_charts")
def test_coverage_is_counted_where_a_table_is_published(folder, tmp_path):
    (found,) = figures(folder, "programme", ["programme"], tmp_path / "out")
    rows = {(row["level"], row["table"]): row for row in found["intervals"]["coverage"] if not row["leaf_size"]}
    expected = PUBLISHED | {"coast": ["ages"]}
    assert rows.keys() == {(level, name) for level, tables in expected.items() for name in tables}
    for (level, name), row in rows.items():
        ends = tallyveil.read_tables(folder / "programme", name, level=level, intervals=True)[name].sort_values("geoid")
        low, high = (ends.filter(like=end).to_numpy() for end in ("_low", "_high"))
        true = np.c_[count(TRUTH, level, []), count(TRUTH, level, BY[name])]
        assert row["coverage"] == near(((low <= true) & (true <= high))[true > 0].mean())


def test_an_extension_beside_the_release_that_it_extends(folder, tmp_path):
    earlier, later = figures(folder, "extension", ["programme", "extension"], tmp_path / "out")
    for level, scores in earlier["levels"].items():
        assert scores["cell_by_table"].items() < later["levels"][level]["cell_by_table"].items()
    made = pd.read_parquet(folder / "extension/microdata/persons")
    true, published = (pd.crosstab(rows.sex, rows.job.astype(int) > 0).to_numpy() for rows in (TRUTH, made))
    assert later["levels"]["nation"]["cell_by_table"]["work"] == near(abs(published - true).mean())
    assert re.search(r'<p class="banner">[^<]*tables', (tmp_path / "out/evaluation.html").read_text())
    with pytest.raises(ConfigError, match=naming(folder / "extension", "release.toml", "attributes")):
        figures(folder, "programme", ["extension"], tmp_path / "refused")


@pytest.mark.usefixtures("no_charts")
def test_children_are_not_counted_where_no_table_tells_them_apart(folder, tmp_path):
    (tmp_path / "other-input").mkdir()
    write_register(
        tmp_path / "other-input", PEOPLE, config=PROGRAMME.replace('{ age = "0-17" }', '{ origin = "other" }')
    )
    (found,) = figures(tmp_path, "other", [folder / "programme"], tmp_path / "out")
    assert found["impossible_leaves"] == {}
