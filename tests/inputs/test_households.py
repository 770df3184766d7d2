"""Households as people save them give the same cross-tabs, and those that contradict themselves are refused."""

import pandas as pd
import pyarrow.parquet as pq
import pytest
from households import CENSUS, WITH_UNITS, census, group, invent, units_of
from messages import broken_rules, mentions

from tallyveil.errors import InputRefused
from tallyveil.inputs.cautions import of_records
from tallyveil.inputs.reading import read_input
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from

INPUTS = invent(40)
PERSONS = INPUTS["persons"].assign(key=INPUTS["persons"].key.str[1:])
HOMES = PERSONS.dropna().drop_duplicates("key")[["key", "tenure", "region", "town"]].reset_index(drop=True)
BARE, REPEATS = PERSONS.drop(columns="tenure"), census(households__id_repeats=True)
# A row in the middle of a household of three or more. Its line is 2 more.
AT = int(PERSONS.index[PERSONS.key.notna() & (PERSONS.key == PERSONS.key.shift(2))][0])
FIRST = int(PERSONS.index[PERSONS.key == PERSONS.key[AT]][0])


def grouped(checked):
    return sorted(map(str, pq.read_table(checked.pieces["households"]).drop_columns("origin").to_pylist()))


def read(folder, config=CENSUS, separator=",", result=grouped, **tables):
    tables = {"areas": INPUTS["areas"], "persons": PERSONS} | tables
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, sep=separator)
    loaded = config_from(config | {"input": {name: f"{name}.csv" for name in tables}}, folder)
    workspace = Workspace.open(folder / "workspace")
    with workspace.scratch() as scratch, read_input(loaded, workspace, scratch) as checked:
        return result(checked)


def renumbered(rows):
    """Each town numbers its own households."""
    return rows.assign(key=rows.key.astype(float).groupby(rows.town).rank(method="dense"))


SAME = {
    "a file of households": {"persons": BARE, "households": HOMES},
    "one with no areas": {"persons": BARE, "households": HOMES[["key", "tenure"]].rename(columns=str.upper)},
    "one that lacks a shared column": {"households": HOMES[["key"]], "separator": ";"},
    "ids that became decimals": {"persons": BARE.astype({"key": float}), "households": HOMES},
    "ids that repeat": {"config": REPEATS, "persons": renumbered(PERSONS)},
    "and in a file": {"config": REPEATS, "persons": renumbered(BARE), "households": renumbered(HOMES)},
    "an institution's id": {"persons": PERSONS.fillna({"key": "3", "tenure": "does not apply"})},
    "shuffled": {"persons": PERSONS.sample(frac=1, random_state=0)},
    "counted rows": {"persons": PERSONS.groupby(list(PERSONS), dropna=False).size().reset_index(name="count")},
}


@pytest.mark.parametrize("name", SAME)
def test_other_forms_give_the_same_households(name, tmp_path):
    expected = read(tmp_path)
    assert len(expected) == 40 and read(tmp_path, **SAME[name]) == expected


def edited(rows, at, **values):
    rows = rows.copy()
    rows.loc[at, list(values)] = list(values.values())
    return rows


OTHER_TOWN = next(row for row in INPUTS["areas"].to_dict("records") if row["town"] != PERSONS.town[AT])
BOTH = f"line {FIRST + 2}, {AT + 2}:"
OTHER_TENURE = {"owner": "tenant", "tenant": "owner"}[PERSONS.tenure[AT]]
# The rule, the input that breaks it, and the place that the refusal must give.
REFUSED = [
    ("members_disagree", {"persons": edited(PERSONS, AT, tenure=OTHER_TENURE)}, f"persons.csv, column tenure, {BOTH}"),
    ("household_in_two_areas", {"persons": edited(PERSONS, AT, **OTHER_TOWN)}, f"persons.csv, {BOTH}"),
    (
        "household_in_two_areas",
        {"households": edited(HOMES, int(PERSONS.key[AT]), **OTHER_TOWN)},
        "households.csv, line",
    ),
    (
        "household_without_members",
        {"households": pd.concat([HOMES, HOMES[:1].assign(key="99")])},
        "households.csv, line 42:",
    ),
    ("household_listed_twice", {"households": pd.concat([HOMES, HOMES[:1]])}, "households.csv, line 2, 42:"),
    ("unlisted_household", {"households": HOMES[HOMES.key != PERSONS.key[AT]]}, f"persons.csv, line {FIRST + 2}:"),
    ("blank_household", {"persons": edited(PERSONS, AT, key="NA")}, f"column key, line {AT + 2}:"),
    ("blank_household", {"persons": edited(PERSONS, [0, 1, 2], key="#N/A").replace("3", "-")}, "line 2, 3, 4, "),
    (None, {"persons": BARE, "households": HOMES[["key"]]}, "households.attributes.tenure.column"),
    ("rounded_household", {"persons": edited(PERSONS, AT, key="1.23457E+17")}, f"column key, line {AT + 2}:"),
    ("unknown_code", {"persons": BARE, "households": edited(HOMES, 3, tenure="?")}, "column tenure, line 5:"),
    ("household_too_large", {"config": census(households__max_size=2)}, f"persons.csv, line {FIRST + 2}"),
    ("household_zero", {"persons": edited(PERSONS, AT, key="99", age="child")}, f"persons.csv, line {AT + 2}:"),
    (
        "households_and_units",
        {"config": census(**WITH_UNITS), "units": units_of(PERSONS).assign(use="occupied")},
        "persons.csv, line 2",
    ),
]


@pytest.mark.parametrize(("rule", "given", "place"), REFUSED, ids=[str(case[0]) for case in REFUSED])
def test_a_contradiction_is_refused_with_its_lines(rule, given, place, tmp_path):
    with pytest.raises(InputRefused) as refusal:
        read(tmp_path, **given)
    assert {rule} - {None} <= broken_rules(refusal.value.reasons()) and place in refusal.value.reasons()


def cites(reasons, households, setting):
    return any(mentions(line, f"{households} households", setting) for line in reasons.splitlines())


def test_a_refusal_names_each_broken_rule_and_counts_its_households_for_the_terminal_alone(tmp_path):
    zeros = [{"adults": "0"}, {"size": ["2", "3"], "tenure": "tenant"}, {"elderly": "1+"}]
    with pytest.raises(InputRefused) as refusal:
        read(tmp_path, census(households__structural_zeros=zeros))
    homes, reasons = group(PERSONS), refusal.value.reasons()
    tenants = len(homes.query("size in ['2', '3'] and tenure == 'tenant'"))
    assert cites(reasons, tenants, '{ size = ["2", "3"], tenure = "tenant" }')
    assert cites(reasons, (homes.elderly == "1+").sum(), '{ elderly = "1+" }')
    assert "adults" not in reasons and not mentions(str(refusal.value).partition(str(tmp_path))[0], tenants)
    with pytest.raises(InputRefused) as refusal:
        read(tmp_path, census(households__max_size=3))
    assert cites(refusal.value.reasons().partition("line")[2].partition(":")[2], (homes["size"] == "4+").sum(), 3)


CAUTIONS = {
    "household_id_spellings": edited(PERSONS, AT, key="0" + PERSONS.key[AT], age="adult"),
    "household_id_digits": PERSONS.assign(key="123456789012345" + PERSONS.key + "0"),
    "households_of_one": PERSONS.assign(key=PERSONS.index, age="adult"),
    "large_household": pd.concat([PERSONS, *[PERSONS.loc[[AT]]] * 40]).replace({"key": {"0": "50"}}),
    "household_attribute": PERSONS.assign(sex=PERSONS.tenure.map({"owner": "f"}).fillna("m")),
    "": SAME["counted rows"]["persons"],
}


@pytest.mark.parametrize("name", CAUTIONS)
def test_ids_that_look_misread_and_attributes_of_the_household_are_found(name, tmp_path):
    config = census(households={key: value for key, value in CENSUS["households"].items() if key != "max_size"})
    found = read(tmp_path, config, persons=CAUTIONS[name], result=of_records)
    assert {finding.kind.name for finding in found} - {"count_by_name"} == {name} - {""}
