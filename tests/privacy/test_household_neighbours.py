"""The cost of every change to one person of a small input, from the files of measurements alone."""

from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from households import TENURES, WITH_UNITS, census, units_of
from privacy.test_neighbours import cost
from programmes import measured

from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.frames import as_arrow
from tallyveil.inputs.reading import read_input
from tallyveil.privacy.accounting import Sensitivity
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from

# The south's one town is an only child.
AREAS = pd.DataFrame([("north", "a"), ("north", "b"), ("south", "c")], columns=["region", "town"])
OTHERS = [("a", "home", "adult", "pair", "owner")] * 2 + [("a", "home", "adult", "single", "owner")]
HOMES = [
    ("a", "home", "pair", "owner"),
    ("a", "home", "single", "owner"),
    *((town, "home", "new", tenure) for town, tenure in zip("abc", [*TENURES, "owner"], strict=True)),
    ("c", "ward", None, None),
]
BASE = {"persons__invariant_total": "nation", "households__structural_zeros": []}


def measure(config, change, folder):
    rows = pd.DataFrame([*OTHERS, change], columns=["town", "lives", "age", "key", "tenure"])
    inputs = {"areas": AREAS, "persons": rows.merge(AREAS).assign(sex="f")}
    if "units" in config:  # every town keeps its units, whoever lives in them
        units = AREAS.merge(pd.DataFrame({"lives": ["home"] * 3 + ["ward"], "number": [0, 1, 2, 9]}), how="cross")
        homes = units.town.map(
            units_of(inputs["persons"]).query("lives == 'home' and use == 'occupied'").town.value_counts()
        )
        inputs["units"] = units.assign(use=(units.number < homes).map({True: "occupied", False: "vacant"}))
    with measured(config, inputs, folder) as run:
        public = {path.name: sha256(path) for path in run.geography.rglob("*") if path.is_file()}
        return pq.read_table(run.measurements).to_pylist(), public


def worst_costs(config, changes, folder):
    inputs = [measure(config, change, folder / str(number)) for number, change in enumerate(changes)]
    universes = {row["universe"] for row in inputs[0][0]}
    by_universe = {u: [([r for r in rows if r["universe"] == u], public) for rows, public in inputs] for u in universes}
    return {name: max(cost(*pair) for pair in combinations(each, 2)) for name, each in by_universe.items()}


@pytest.mark.parametrize(
    "changes", [{"budget": {"rho": 1.97}} | WITH_UNITS, {"budget": {"mechanism": "discrete_laplace", "epsilon": 1.94}}]
)
def test_no_move_costs_a_universe_more_than_its_budget(changes, tmp_path):
    """The person joins a household, leaves one, empties one, founds one, crosses areas, or enters a ward."""
    moves = [(town, lives, age, key, tenure) for (town, lives, key, tenure), age in product(HOMES, ["child", "old"])]
    found = worst_costs(census(**BASE | changes), moves, tmp_path)
    assert all(0 < found[name] <= budget + 1e-9 for name, budget in {"persons": 0.97, "households": 0.97}.items())
    assert "units" not in changes or 0 < found["units"] <= 0.03 + 1e-9


@pytest.mark.parametrize("budget", [{"rho": 2}, {"mechanism": "discrete_laplace", "epsilon": 2}])
def test_the_worst_move_costs_the_whole_budget_of_households(budget, tmp_path):
    """From a household of three to one of one: both sizes go from odd to even."""
    changes = {
        "budget": budget,
        "households__recodes": {"parity": {"of": "size", "groups": {"odd": ["1", "3"], "even": ["2", "4+"]}}},
        "households__budget": {"queries": {"parity": 1}},
        "tables": {"people": {"by": ["age"]}, "homes": {"universe": "households", "by": ["parity"]}},
    }
    moves = [("a", "home", "old", key, "owner") for key in ("pair", "single")]
    assert worst_costs(census(**BASE | changes), moves, tmp_path) == {"persons": 0, "households": pytest.approx(1)}


SORTS = ["child", "adult", "head"]
# Each query, its sensitivity, and whether some neighbour must reach that.
QUERIES = {
    "total": (Sensitivity(2, 2), True),
    "size": (Sensitivity(4, 6), True),
    "children": (Sensitivity(4, 6), True),
    "size*children*heads": (Sensitivity(4, 6), True),
    "falling": (Sensitivity(4, 6), False),
    "parity": (Sensitivity(4, 8), True),
    "ends*heads": (Sensitivity(4, 8), True),
    "parity*tenure": (Sensitivity(4, 8), True),
    "size*tenure": (Sensitivity(4, 8), False),
    "children*head": (Sensitivity(4, 8), False),
}
WORLDS = {
    "dataset": "worlds",
    "budget": {"rho": 1},
    "geography": {"levels": [{"name": "world"}, {"name": "town", "within_parent": True}]},
    "persons": {"attributes": {"sort": {"values": [*SORTS, "inmate"]}}},
    "households": {
        "id": "key",
        "id_repeats": True,
        "outside": {"sort": "inmate"},
        "structural_zeros": [{"heads": "2+"}],
        "attributes": {
            "size": {"members": {}, "bands": [1, 2, 3, 4]},
            "children": {"members": {"sort": "child"}, "bands": [0, 1, 2]},
            "heads": {"members": {"sort": "head"}, "bands": [0, 1, 2]},
            "head": {"member": {"sort": "head"}, "of": "sort"},
            "tenure": {"values": TENURES},
        },
        "recodes": {
            "falling": {"of": "size", "groups": {"large": "4+", "small": "1", "middling": ["2", "3"]}},
            "parity": {"of": "size", "groups": {"odd": ["1", "3"], "even": ["2", "4+"]}},
            "ends": {"of": "children", "groups": {"one": "1", "other": ["0", "2+"]}},
        },
        "budget": {"queries": dict.fromkeys(QUERIES, Fraction(1, len(QUERIES)))},
    },
    "tables": {"people": {"by": ["sort"]}},
}


def neighbourhoods():
    """For every way in which three persons can live in two towns: the inputs that each record of a fourth makes."""
    for keys, sorts in product(["ppp", "ppq", "pqr"], product(["child", "head"], repeat=3)):
        for towns in product("a", *["ab"] * (len(set(keys)) - 1)):
            homes = {key: (town, key, TENURES[key == "r"]) for key, town in zip("pqr", towns, strict=False)}
            others = [(*homes[key], sort) for key, sort in zip(keys, sorts, strict=True)]
            places = [*homes.values(), *product("ab", ["new"], TENURES)]
            changes = [*((*place, sort) for place in places for sort in SORTS), ("b", None, None, "inmate")]
            inputs = [[*others, change] for change in changes]
            heads = [[key for _, key, _, sort in rows if sort == "head"] for rows in inputs]
            if valid := [rows for rows, keys in zip(inputs, heads, strict=True) if len(set(keys)) == len(keys)]:
                yield valid


def test_every_neighbour_keeps_each_querys_sensitivity_and_some_reach_it(tmp_path):
    """Each input is an area of one large input, so that the product tabulates them all at once."""
    groups = list(neighbourhoods())
    worlds = [rows for group in groups for rows in group]
    rows = [(f"w{number:05}", *row) for number, world in enumerate(worlds) for row in world]
    persons = pd.DataFrame(rows, columns=["world", "town", "key", "tenure", "sort"])
    areas = pd.DataFrame(product(persons.world.unique(), "ab"), columns=["world", "town"])
    config = config_from(WORLDS, tmp_path, tables={"persons": as_arrow("p", persons), "areas": as_arrow("a", areas)})
    households, crosstabs = config.specification.households, Crosstabs(tmp_path / "crosstabs")
    with read_input(config, Workspace.open(), tmp_path) as checked:
        checked.write_crosstabs(crosstabs, tree := checked.write_geography(tmp_path / "geography"))
    ends = np.cumsum([len(group) for group in groups])
    for query, _ in households.budget.spending(1, 1):
        span, worst = households.programme.named[query.axes].span, {}
        for depth in (1, 2):
            counts = np.vstack([crosstabs.read(households, part)[:, span].toarray() for part in tree.partitions(depth)])
            answers = np.split(counts.reshape(len(worlds), depth, -1), ends[:-1])
            moves = np.vstack([(group[:, None] - group).reshape(-1, *group.shape[1:]) for group in answers])
            worst[depth] = np.array([np.abs(moves).sum(axis=(1, 2)).max(), (moves**2).sum(axis=(1, 2)).max()])
        due, reached = QUERIES[query.name]
        bound, in_two_towns = np.array([due.l1, due.squared]), moves[moves.any(axis=2).all(axis=1)]
        assert config.specification.sensitivity(households, query) == due
        assert (worst[1] <= bound).all() and (worst[2] <= bound).all(), query.name
        assert not reached or (worst[2] == bound).all(), query.name
        # Two areas may spend differently, so neither may take more than half.
        assert 2 * np.abs(in_two_towns).sum(axis=2).max() <= due.l1
        assert 2 * (in_two_towns**2).sum(axis=2).max() <= due.squared
