"""Tables of households, and of persons by their household, are scored as a plain count scores them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from messages import naming
from programmes import PROGRAMME, invent, programme, release

from tallyveil.errors import ConfigError
from tallyveil.evaluation.comparison import evaluate
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace

pytestmark = pytest.mark.usefixtures("no_charts")

VALUES = {"size": [1, 2, 3], "old": [0, 1], "tenure": ["own", "rent"], "sex": ["f", "m"]}
TABLES = {
    "sizes": {"universe": "households", "by": ["size", "tenure"]},
    "old": {"universe": "households", "by": ["old"], "down_to": "region"},
    "by_size": {"by": ["sex", "size"]},
    "by_tenure": {"by": ["tenure"], "down_to": "region"},
}
ATTRIBUTES = {
    "size": {"members": {}, "bands": [1, 2, 3]},
    "old": {"members": {"age": "65+"}, "bands": [0, 1]},
    "tenure": {"values": VALUES["tenure"]},
}
HOUSEHOLDS = {"id": "home", "id_repeats": True, "max_size": 9, "attributes": ATTRIBUTES}
LINKED = programme(households=HOUSEHOLDS | {"outside": {"born": "far"}}, tables=PROGRAMME["tables"] | TABLES)
HOUSED = programme(
    households=HOUSEHOLDS,
    units={"attributes": {"use": {"values": ["lived", "vacant"]}}},
    residence={"occupied": {"use": "lived"}},
    tables=LINKED["tables"] | {"use": {"universe": "units", "by": ["use"]}},
)
AREAS, PERSONS = invent(300).values()
# Each town numbers its own households, whose members are not next to each other.
NUMBERS = pd.Series(np.random.default_rng(1).integers(0, PERSONS.groupby("town").town.transform("size") // 2 + 1))
PERSONS = PERSONS.assign(home="planted" + NUMBERS.astype(str), tenure=np.where(NUMBERS % 3, "own", "rent"))
LIVED = PERSONS.drop_duplicates(["town", "home"])[["region", "town"]].assign(use="lived")
INPUTS = {"areas": AREAS, "persons": PERSONS, "units": pd.concat([LIVED, AREAS.assign(use="vacant")])}


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else json.dumps(value)


def write(folder, config):
    names = ["areas", "persons", *["units"] * ("units" in config)]
    for name in names:
        INPUTS[name].to_csv(folder / f"{name}.csv", index=False)
    config = config | {"input": {name: f"{name}.csv" for name in names}}
    (folder / "release.toml").write_text("".join(f"{key} = {inline(value)}\n" for key, value in config.items()))
    return folder / "release.toml"


def figures(folder, config, releases):
    evaluate(write(folder, config), releases, folder / "out", Workspace.open(), Workers())
    return json.loads((folder / "out/evaluation.json").read_text())["releases"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    made = {}
    for name, config in {"plain": PROGRAMME, "linked": LINKED, "housed": HOUSED}.items():
        folder = tmp_path_factory.mktemp(name)
        made[name] = release(
            write(folder, config), {}, folder / name, home=folder / "home", replicates=5 * (name == "linked")
        )
    return made


def count(persons, table, level):
    """Areas by cells, from the persons who have a home."""
    homes = persons.groupby(["town", "home"]).age
    rows = persons.assign(
        nation="all", size=homes.transform("size").clip(upper=3), old=homes.transform(lambda a: int("65+" in set(a)))
    )
    rows = rows.drop_duplicates(["town", "home"]) if "universe" in table else rows
    cells = [sorted(set(AREAS.assign(nation="all")[level])), *(VALUES[name] for name in table["by"])]
    return rows.groupby([level, *table["by"]]).size().reindex(pd.MultiIndex.from_product(cells), fill_value=0)


def published(folder):
    persons, homes = (pd.read_parquet(folder / "microdata" / name).astype(object) for name in ("persons", "households"))
    return persons.merge(homes[["home", "tenure"]])


@pytest.mark.parametrize(("name", "config"), [("linked", LINKED), ("housed", HOUSED)])
def test_the_errors_are_those_of_a_plain_count(releases, tmp_path, name, config):
    (found,) = figures(tmp_path, config, [releases[name]])
    true, made = PERSONS[PERSONS.born != "far"] if name == "linked" else PERSONS, published(releases[name])
    for level, scores in found["levels"].items():
        tables = {key: table for key, table in TABLES.items() if level != "town" or "down_to" not in table}
        errors = {key: abs(count(made, t, level) - count(true, t, level)).mean() for key, t in tables.items()}
        assert {key: e for key, e in scores["cell_by_table"].items() if key in TABLES} == pytest.approx(
            errors, abs=1e-5
        )
        of_members = np.mean([error for key, error in errors.items() if "universe" not in TABLES[key]])
        assert 0 < scores["table_cell"]["members"] == pytest.approx(of_members, abs=1e-5)
        homes = (count(made, TABLES["sizes"], level) - count(true, TABLES["sizes"], level)).groupby(level=0).sum()
        assert scores["queries"]["households"]["total"] == pytest.approx(abs(homes).mean(), abs=1e-5)
    assert found["keeps_invariants"] and found["tables"]["members"] == ["by_size", "by_tenure"]
    if name == "linked":
        assert {row["table"] for row in found["intervals"]["coverage"]} >= set(TABLES)
    assert not any("planted" in path.read_text() for path in (tmp_path / "out").iterdir())


def test_a_release_with_households_beside_one_without(releases, tmp_path_factory):
    both, one, other = (tmp_path_factory.mktemp("evaluation") for _ in range(3))
    plain, linked = figures(both, LINKED, [releases["plain"], releases["linked"]])
    assert [plain] == figures(one, PROGRAMME, [releases["plain"]])
    page = (both / "out/evaluation.html").read_text()
    assert re.search(r"<t[hd][^>]*>[^<]*members", page) and '<p class="banner">' not in page

    # The configuration may have further attributes, in another order, and none of the release's tables.
    wider = {"farmers": {"members": {"work": "farm"}, "bands": [0, 1]}} | dict(reversed(ATTRIBUTES.items()))
    config = programme(households=LINKED["households"] | {"attributes": wider})
    assert [linked] == figures(other, config, [releases["linked"]])


@pytest.mark.parametrize(
    "config",
    [
        PROGRAMME,
        programme(households=HOUSEHOLDS),
        programme(
            households=LINKED["households"]
            | {"attributes": ATTRIBUTES | {"old": {"members": {"age": "40+"}, "bands": [0, 1]}}}
        ),
    ],
)
def test_other_households_are_refused(releases, tmp_path, config):
    with pytest.raises(ConfigError, match=naming(releases["linked"], "release.toml", "households")):
        figures(tmp_path, config, [releases["linked"]])
