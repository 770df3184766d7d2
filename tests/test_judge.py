"""The judge of generated cases, on releases that are written here from a census small enough to count by eye."""

import copy
import json
from math import sqrt

import pandas as pd
import pytest
from judge import BrokenRule, Judge
from truth import Census

COPIES = 10
CONFIG = {
    "geography": {"levels": [{"name": "town"}]},
    "persons": {
        "invariant_total": "nation",
        "attributes": {
            "lives": {"values": ["home", "ward"]},
            "age": {"bands": [0, 15, 65]},
            "role": {"values": ["head", "other"]},
        },
        "recodes": {"stage": {"of": "age", "bands": [0, 15]}},
        "structural_zeros": [{"age": "0-14", "role": "head"}],
    },
    "units": {"attributes": {"lives": {"values": ["home", "ward"]}, "use": {"values": ["occupied", "vacant"]}}},
    "residence": {
        "attribute": "lives",
        "occupied": {"lives": "home", "use": "occupied"},
        "min_per_unit": {"ward": 1},
        "max_per_unit": {"ward": 1},
    },
    "households": {
        "id": "key",
        "max_size": 3,
        "structural_zeros": [{"heads": ["0", "2+"]}],
        "attributes": {
            "size": {"members": {}, "bands": [1, 2, 3]},
            "heads": {"members": {"role": "head"}, "bands": [0, 1, 2]},
            "head_age": {"member": {"role": "head"}, "of": "age"},
            "other_stage": {"member": {"role": "other", "age": "15+"}, "of": "stage"},
            "tenure": {"values": ["owner", "tenant"]},
        },
    },
    "tables": {
        "ages": {"by": ["age"]},
        "stages": {"by": ["stage"], "where": {"role": "other"}, "down_to": "nation"},
        "uses": {"universe": "units", "by": ["use"]},
        "sizes": {"universe": "households", "by": ["size"]},
        "heads": {"universe": "households", "by": ["head_age"]},
        "others": {"universe": "households", "by": ["other_stage"]},
        "alone": {"by": ["stage"], "where": {"size": "1"}},
        "by_tenure": {"by": ["tenure"]},
    },
}
QUERIES = {
    "persons": {"age": 3, "age*role": 6},
    "units": {"detailed": 4},
    "households": {"size": 3, "head_age": 4, "other_stage": 3},
}


def copied(columns, *rows):
    """`COPIES` of each row, with keys of their own."""
    frames = [pd.DataFrame(rows, columns=columns.split())] * COPIES
    return pd.concat([frame.assign(key=frame.key + str(n)) for n, frame in enumerate(frames)], ignore_index=True)


RECORDS = {
    "persons": copied(
        "town key lives age role",
        ("east", "a", "home", "65+", "head"),
        ("east", "b", "home", "15-64", "head"),
        ("east", "b", "home", "15-64", "other"),
        ("east", "b", "home", "0-14", "other"),
        ("west", "c", "home", "15-64", "head"),
        ("west", "c", "home", "0-14", "other"),
        ("west", None, "ward", "65+", "other"),
    ),
    "households": copied(
        "town key size heads head_age other_stage tenure",
        ("east", "a", "1", "1", "65+", "none", "owner"),
        ("east", "b", "3+", "1", "15-64", "15+", "owner"),
        ("west", "c", "2", "1", "15-64", "none", "tenant"),
    ),
    "units": copied(
        "town key lives use",
        ("east", "a", "home", "occupied"),
        ("east", "b", "home", "occupied"),
        ("west", "c", "home", "occupied"),
        ("west", "d", "home", "vacant"),
        ("west", "e", "ward", "occupied"),
    ),
}
INPUTS = RECORDS | {"areas": pd.DataFrame({"town": ["east", "west"]})}


def judged(folder, variance=1e-5, queries=QUERIES, config=CONFIG, earlier=None, mechanism="discrete_gaussian"):
    """The judge of a release of the records themselves, which has every query in every area at this variance."""
    census, places = Census(config, INPUTS), [("nation", "all"), ("town", "east"), ("town", "west")]
    measurements = pd.DataFrame(
        {"universe": universe, "level": level, "geoid": area, "query": query, "variance": variance, "values": [0] * n}
        for universe, sizes in queries.items()
        for query, n in sizes.items()
        for level, area in places
    )
    files = {"measurements": measurements} | {f"microdata/{name}": rows for name, rows in RECORDS.items()}
    files |= {f"tables/{name}": census.table(name).reset_index(names=["level", "geoid"]) for name in config["tables"]}
    for name, frame in files.items():
        (folder / name).mkdir(parents=True)
        frame.to_parquet(folder / name / "part.parquet", index=False)
    (folder / "manifest.json").write_text(json.dumps({"mechanism": mechanism, "estimator": "bayes"}))
    return Judge(config, INPUTS, folder, earlier)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return judged(tmp_path_factory.mktemp("exact"))


def test_the_truth_is_what_the_records_show_and_passes(exact):
    assert {name: (truth // COPIES).to_numpy().tolist() for name, truth in exact.truth.items()} == {
        "ages": [[7, 2, 3, 2], [4, 1, 2, 1], [3, 1, 1, 1]],
        "stages": [[4, 2, 2]],
        "uses": [[5, 4, 1], [2, 2, 0], [3, 2, 1]],
        "sizes": [[3, 1, 1, 1], [2, 1, 0, 1], [1, 0, 1, 0]],
        "heads": [[3, 0, 2, 1, 0], [2, 0, 1, 1, 0], [1, 0, 1, 0, 0]],
        "others": [[3, 0, 1, 2], [2, 0, 1, 1], [1, 0, 0, 1]],
        "alone": [[1, 0, 1], [1, 0, 1], [0, 0, 0]],
        "by_tenure": [[6, 4, 2], [4, 4, 0], [2, 0, 2]],
    }
    assert exact.faults() == []


@pytest.mark.parametrize("name", CONFIG["tables"])
def test_four_moved_between_two_cells_of_one_area_fail_and_three_pass(exact, name):
    table, found = exact.published(name), {}
    for people in (3, 4):
        moved = table.copy()
        moved.iloc[-1, -2:] += [people, -people]
        found[people] = [(cell.area, cell.cell, cell.got - cell.truth) for cell in exact.wrong_cells(name, moved)]
    area = table.index[-1][1]
    assert found == {3: [], 4: [(area, table.columns[-2], 4), (area, table.columns[-1], -4)]}


def test_a_missing_row_fails(exact):
    assert {cell.area for cell in exact.wrong_cells("ages", exact.published("ages")[:-1])} == {"west"}


def test_a_wrong_count_in_a_file_is_found(tmp_path):
    judge, path = judged(tmp_path), tmp_path / "tables" / "sizes" / "part.parquet"
    rows = pd.read_parquet(path)
    rows.loc[1, "size=1"] += 4
    rows.to_parquet(path)
    rule, cell = judge.faults()
    assert rule == BrokenRule("microdata_agree", "sizes")
    assert str(cell) == "table sizes, town east, cell [size=1]: got 14, truth 10, tolerance 3.0"


@pytest.mark.parametrize(("mechanism", "z"), [("discrete_gaussian", 5), ("discrete_laplace", 10)])
def test_a_tolerance_follows_from_the_answers_that_give_the_cell(mechanism, z, tmp_path):
    tolerance, nation, east = judged(tmp_path, 4, mechanism=mechanism).tolerance, ("nation", "all"), ("town", "east")
    variances = {
        ("ages", nation, "total"): 0,
        ("ages", nation, "age=65+"): 4,
        ("ages", east, "age=65+"): 4 + 4,
        ("ages", east, "total"): 3 * 4,
        ("stages", nation, "stage=15+"): 2 * 4,
        ("uses", east, "total"): 0,
        ("sizes", nation, "total"): 3 * 4,
        ("alone", nation, "stage=15+"): 4,
        ("by_tenure", nation, "tenure=owner"): (1 + 4 + 9) * 4,
    }
    found = {(name, area, cell): tolerance[name].loc[area, cell] for name, area, cell in variances}
    assert found == pytest.approx({key: 3 + z * sqrt(variance) for key, variance in variances.items()})


def test_a_true_cell_that_nothing_measured_fails(tmp_path):
    judge = judged(tmp_path, queries=QUERIES | {"persons": {"age": 3, "role": 2}})
    assert [(cell.table, cell.cell) for cell in judge.faults()] == [("stages", "stage=0-14"), ("stages", "stage=15+")]


@pytest.mark.parametrize(("before", "after"), [(4, 0), (0, 4), (0, 0)])
def test_an_extension_keeps_the_earlier_tolerances_and_adds_what_they_can_force(before, after, tmp_path):
    first = CONFIG | {"tables": {"ages": CONFIG["tables"]["ages"]}}
    earlier = judged(tmp_path / "1", before, {"persons": {"age": 3}}, first)
    judge = judged(tmp_path / "2", after, earlier=earlier)
    assert judge.tolerance["ages"].equals(earlier.tolerance["ages"])
    # One earlier answer counts children in each of the three areas, and one new answer gives the cell.
    expected = 3 + 5 * sqrt(after) + 3 * sqrt(3 * before)
    assert judge.tolerance["stages"].loc[("nation", "all"), "stage=0-14"] == pytest.approx(expected)
    tables = {"ages": judge.published("ages") + 1}
    assert BrokenRule("earlier_counts", "ages") in judge.broken_rules(tables, judge.microdata())


# A rule, and a change to one record of the microdata that breaks it.
BREACHES = [
    ("structural_zeros", "persons", 0, {"age": "0-14"}),
    ("structural_zeros", "persons", 2, {"role": "head"}),
    ("household_members", "persons", 3, {"key": None}),
    ("household_members", "persons", 3, {"town": "west"}),
    ("household_members", "persons", 6, {"key": "c0"}),
    ("household_size", "persons", 10, {"key": "b0"}),
    ("household_attributes", "households", 0, {"size": "2"}),
    ("household_attributes", "households", 0, {"head_age": "15-64"}),
    ("households_fill_units", "units", 3, {"use": "occupied"}),
    ("invariant_units", "units", 3, {"town": "east"}),
    ("too_few_residents", "persons", 6, {"lives": "home"}),
    ("too_many_residents", "persons", 5, {"lives": "ward"}),
]


@pytest.mark.parametrize(("rule", "universe", "row", "values"), BREACHES)
def test_one_changed_record_breaks_its_rule(exact, rule, universe, row, values):
    microdata = exact.microdata()
    microdata[universe].loc[row, list(values)] = list(values.values())
    assert rule in [broken.rule for broken in exact.broken_rules({}, microdata)]


def test_a_lost_person_breaks_the_invariant_total_only_where_there_is_one(exact, tmp_path):
    microdata = RECORDS | {"persons": RECORDS["persons"].drop(3)}
    assert BrokenRule("invariant_totals") in exact.broken_rules({}, microdata)
    config = copy.deepcopy(CONFIG)
    del config["persons"]["invariant_total"]
    assert BrokenRule("invariant_totals") not in judged(tmp_path, config=config).broken_rules({}, microdata)
