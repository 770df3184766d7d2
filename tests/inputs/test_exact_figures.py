"""Whatever is published without noise is named before the charge, and what looks wrong stops the release."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from messages import mentions, naming

import tallyveil
from tallyveil.errors import BudgetRefused, ConfigError
from tallyveil.estimate.exact import HEADING

SEXES = 'persons.attributes.sex.values = ["F", "M"]'
PEOPLE = "town,sex\nAlta,F\nAlta,M\nBerg,M\nBerg,M\nBerg,F\nBerg,F\nCova,F\nCova,F\n"
CASES = "region,town,cases\nN,Alta,0\nN,Berg,17\nS,Cova,17\n"
HOMES = "region,town,status,count\nN,Alta,occupied,1\nN,Berg,occupied,2\nS,Cova,occupied,1\n"
UNITS = SEXES + '\nunits.attributes.status.values = ["occupied", "vacant"]'


def listed(said):
    return [line[4:] for line in said.partition(HEADING)[2].splitlines() if line.startswith("  - ")]


def test_check_release_and_the_report_give_one_list(office, command, tmp_path):
    keys = UNITS + "\nresidence = { min_per_unit = 2, max_per_unit = 2 }\narea_within.cases = 'nation'"
    config, said = office(keys, areas=CASES, persons=PEOPLE, units=HOMES), []
    checked = command("check", config)[1]
    with tallyveil.open_release(config, tmp_path / "out", say=said.append) as steps:
        steps.prepare()
        figures = listed("\n".join(said))
        for step in (steps.measure, steps.reconcile, steps.validate, steps.publish):
            step()
    assert figures == listed(checked) == json.loads((tmp_path / "out" / "report.json").read_text())["published_exactly"]
    assert all(figure in html.unescape((tmp_path / "out" / "report.html").read_text()) for figure in figures)
    assert any(mentions(figure, "town", "cases") for figure in figures)
    assert any(mentions(figure, "population", "town (all)") for figure in figures)


def test_an_only_child_of_an_invariant_area_is_exact(office, command):
    figures = listed(command("check", office(SEXES + '\npersons.invariant_total = "region"', persons=PEOPLE))[1])
    assert mentions(figures[-1], "population", "town (1 of 3)")


def test_loose_bounds_force_nothing(office, command):
    figures = listed(command("check", office(UNITS, persons=PEOPLE, units=HOMES))[1])
    assert figures and not any(re.search(r"\((all|\d+ of \d+)\)", figure) for figure in figures)


FIGURES = "region,town,population,female\nN,Alta,2,50.0\nN,Berg,4,50.0\nS,Cova,2,100.0\n"
WARDS = "region,town,ward\nN,Alta,x\nN,Berg,y\nS,Cova,z\n"


def levels_of(release):
    return set(tallyveil.read_tables(release)["persons_by_sex"].level)


def test_further_columns_are_left_out_unless_they_are_named(office, found, tmp_path):
    files = {"areas": FIGURES, "persons": PEOPLE}
    for kind in ("population", "female"):
        assert found(office(SEXES + f'\narea_kinds = ["{kind}"]', **files))[0] == {"kind_is_a_count"}
    config = office(**files)
    assert found(config) == (set(), {"columns_left_out"})
    release = tallyveil.release(config, tmp_path / "out")
    assert levels_of(release) == {"nation", "region", "town"} == set(pd.read_parquet(release / "areas"))
    assert set(pd.read_parquet(release / "spine").region) == {"N", "S"}
    with pytest.raises(tallyveil.InputRefused) as refused:  # though it is charged
        tallyveil.release(office(SEXES + '\narea_kinds = ["population"]', **files), tmp_path / "later")
    assert refused.value.findings == ("kind_is_a_count",)


@pytest.mark.parametrize("input_kept", [True, False])
def test_a_dropped_kind_is_never_published_again(office, input_kept, tmp_path):
    files = {"areas": WARDS, "persons": PEOPLE, "names": "ward,name\nx,Ex\ny,Why\nz,Zed\n"}
    first = tallyveil.release(office(SEXES + '\narea_kinds = ["ward"]', **files), tmp_path / "first")
    config = office(**files | {"names": "town,name\nAlta,A\nBerg,B\nCova,C\n"})
    if not input_kept:
        (tmp_path / "persons.csv").unlink()
    assert levels_of(tallyveil.release(config, tmp_path / "out")) == levels_of(first) - {"ward"}


def test_a_kind_that_split_the_spine_cannot_be_dropped_nor_one_added_without_the_input(office, tmp_path):
    files = {"areas": WARDS.replace("\n", ",zone\n"), "persons": PEOPLE}
    tallyveil.release(office(SEXES + '\nsplit_by = ["ward"]', **files), tmp_path / "first")
    with pytest.raises(BudgetRefused) as refused:
        tallyveil.release(office(**files), tmp_path / "out")
    assert refused.value.findings == ("second_charge",)
    config = office(SEXES + '\nsplit_by = ["ward"]\narea_kinds = ["ward", "zone"]', **files)
    (tmp_path / "persons.csv").unlink()
    with pytest.raises(ConfigError, match=naming("zone", "froze")):
        tallyveil.release(config, tmp_path / "out")


RANDOM = np.random.default_rng(1)
STREETS = "town\n" + "".join(f"t{number}\n" for number in range(12))
TOWN = '[{ name = "town" }]'
HOME = np.repeat(np.arange(300), RANDOM.integers(1, 5, 300))
MEMBERS = pd.DataFrame({"town": [f"t{home % 10}" for home in HOME], "sex": RANDOM.choice(["F", "M"], len(HOME))})


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


@pytest.mark.parametrize(
    ("units", "stopped"),
    [
        (csv(MEMBERS), True),
        (csv(MEMBERS[::-1], sep=";"), True),
        (csv(MEMBERS.town.value_counts().reset_index()), True),
        (csv(MEMBERS.drop(MEMBERS.index[::50]).drop(MEMBERS.query("town == 't3'").index[5:], errors="ignore")), True),
        (csv(MEMBERS[np.diff(HOME, prepend=-1) > 0]), False),
    ],
    ids=["a copy", "saved again", "counted", "nearly", "dwellings"],
)
def test_units_that_match_the_persons(office, found, units, stopped):
    config = office(SEXES + "\nunits = {}", TOWN, STREETS, persons=csv(MEMBERS), units=units)
    assert found(config)[0] == ({"units_match_persons"} if stopped else set())


SAMPLE = MEMBERS.assign(
    age=RANDOM.integers(0, 90, len(HOME)), count=RANDOM.lognormal(5, 0.8, len(HOME)).astype(int) + 2
)
TRAITS = {f"trait{number}": RANDOM.integers(0, 6, len(HOME)) for number in range(12)}
CELLS = SAMPLE.assign(age=SAMPLE.age // 15).groupby(["town", "sex", "age"], as_index=False)["count"].sum()
COUNTED = {
    "a sample": (SAMPLE.drop(columns="age"), True),
    "with ids": (SAMPLE.assign(id=SAMPLE.index), True),
    "with many questions": (SAMPLE.assign(**TRAITS), True),
    "small weights": (SAMPLE.assign(count=RANDOM.integers(2, 6, len(HOME))), True),
    "a sample that was tabulated": (CELLS.assign(count=CELLS["count"] % 40 * 200), True),
    "a table": (CELLS.groupby(["town", "sex"], as_index=False)["count"].sum(), False),
    "with a column that is not used": (CELLS, False),
    "with labels and rates": (CELLS.assign(label="aged " + CELLS.age.astype(str), rate=CELLS["count"] / 7), False),
    "one person a row": (SAMPLE.assign(count=1), False),
}


@pytest.mark.parametrize("case", COUNTED)
def test_counts_that_look_like_weights(office, found, case):
    rows, stopped = COUNTED[case]
    assert found(office(SEXES, TOWN, STREETS, persons=csv(rows)))[0] == ({"weights"} if stopped else set())


SIZE = np.bincount(HOME)[HOME]
SHARED = {
    "its size": (MEMBERS.assign(household=HOME, trait=SIZE), True),
    "ids that repeat in each town": (MEMBERS.assign(HH_NO=HOME // 10, trait=SIZE), True),
    "an id of another name": (MEMBERS.assign(k17=HOME, trait=SIZE), True),
    "with a slip": (MEMBERS.assign(household=HOME, trait=np.where(MEMBERS.index == SIZE.argmax(), 1, SIZE)), True),
    "an id in two parts": (MEMBERS.assign(dwelling_no=HOME // 20, household_no=HOME // 10 % 2, trait=SIZE), True),
    "the town's": (MEMBERS.assign(household=HOME, trait=HOME % 10 // 3 + 1), False),
    "a person's own": (MEMBERS.assign(household=HOME, trait=RANDOM.integers(1, 5, len(HOME))), False),
    "a rare one": (MEMBERS.assign(household=HOME, trait=1 + (RANDOM.random(len(HOME)) < 0.004)), False),
    "a column that only determines it": (MEMBERS.assign(income=HOME // 6, trait=HOME // 75 + 1), False),
}


@pytest.mark.parametrize("case", SHARED)
def test_an_attribute_of_the_household_is_found_with_no_section_of_households(office, found, case):
    rows, stopped = SHARED[case]
    config = office(SEXES + "\npersons.attributes.trait.values = [1, 2, 3, 4]", TOWN, STREETS, persons=csv(rows))
    assert found(config)[0] == ({"household_attribute"} if stopped else set())


def test_a_column_that_cannot_be_read_hides_no_id(office, found, tmp_path):
    config = office(SEXES + "\npersons.attributes.trait.values = [1, 2, 3, 4]", TOWN, STREETS, persons="")
    SHARED["its size"][0].assign(nested=[[1]] * len(HOME)).to_parquet(tmp_path / "persons.csv")
    assert found(config)[0] == {"household_attribute"}


JOB = SEXES + '\npersons.attributes.job.values = ["x", "y"]\n'


@pytest.mark.parametrize(
    ("keys", "stopped"),
    [
        ('persons.measure = "tables"\ntables.sexes.by = ["sex"]', True),
        ("persons.budget.queries = { total = 0.5, sex = 0.5 }", True),
        ('persons.measure = "tables"\ntables.women = { by = ["job"], where.sex = "F", down_to = "nation" }', False),
        ('tables.sexes.by = ["sex"]', False),
    ],
)
def test_an_attribute_that_nothing_measures(office, found, keys, stopped):
    config = office(JOB + keys, TOWN, STREETS, persons=csv(MEMBERS.assign(job="x")))
    assert found(config)[0] == ({"unmeasured_attribute"} if stopped else set())


def named(towns):
    return csv(pd.DataFrame({"town": towns, "town_name": [town.upper() for town in towns]}))


@pytest.mark.parametrize(
    ("towns", "stopped"),
    [(MEMBERS.town, True), (sorted(set(MEMBERS.town))[1:], True), (STREETS.split()[1:], False), (["t1", "t11"], False)],
    ids=["the records", "some records", "every area", "a few"],
)
def test_names_that_cover_only_the_inhabited_areas(office, found, command, tmp_path, towns, stopped):
    files = {"rho": 1, "persons": csv(MEMBERS)}
    stops = found(office(SEXES, TOWN, STREETS, **files, names=named(towns)))[0]
    assert stops == ({"names_of_inhabited_areas"} if stopped else set())
    release = tallyveil.release(office(SEXES, TOWN, STREETS, **files), tmp_path / "out", seed=1)
    status, said = command("export", release, "--format", "csv", "--names", tmp_path / "names.csv")
    assert (status, "Stop (names_of_inhabited_areas)" in said) == (2 * stopped, stopped)
    assert (tmp_path / "out-csv").exists() != stopped


@pytest.mark.parametrize("cleaned", [False, True])
def test_such_names_cannot_be_added_once_the_records_are_gone(office, command, tmp_path, cleaned):
    tallyveil.release(office(SEXES, TOWN, STREETS, persons=csv(MEMBERS)), tmp_path / "first")
    config = office(SEXES, TOWN, STREETS, persons="", names=named(sorted(set(MEMBERS.town))))
    (tmp_path / "persons.csv").unlink()
    assert not cleaned or "Removed" in command("clean")[1]
    with pytest.raises(tallyveil.InputRefused) as refused:
        tallyveil.release(config, tmp_path / "out")
    assert refused.value.findings == ("names_of_inhabited_areas",)


def test_persons_and_units_that_contradict_each_other(office, found):
    keys = UNITS + '\nresidence.occupied = { status = "occupied" }'
    vacant = HOMES.replace("Berg,occupied", "Berg,vacant")
    assert found(office(keys, persons=PEOPLE, units=vacant)) == (set(), {"persons_contradict_units"})
    assert found(office(keys, persons=PEOPLE, units=HOMES)) == (set(), set())


def test_codes_that_repeat_across_parents_can_be_kept_apart(office, found, tmp_path):
    files = {"areas": "region,town,ward\nN,Alta,1\nN,Berg,2\nS,Cova,1\n", "persons": PEOPLE}
    assert found(office(SEXES + '\narea_kinds = ["ward"]', **files))[0] == {"kind_in_two_areas"}
    assert found(office(SEXES + '\narea_within.ward = "nation"', **files)) == (set(), set())
    release = tallyveil.release(office(SEXES + '\narea_within.ward = "region"', **files), tmp_path / "out")
    wards = tallyveil.read_tables(release, level="ward")["persons_by_sex"]
    assert dict(zip(wards.geoid, wards.iloc[:, 2], strict=True)) == {"N/1": 2, "N/2": 4, "S/1": 2}
