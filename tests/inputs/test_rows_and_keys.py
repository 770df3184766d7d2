"""Which rows are persons, who lives with whom, and what would be counted twice."""

import re
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from messages import broken_rules, mentions, naming

import tallyveil
from tallyveil.errors import ConfigError, InputRefused
from tallyveil.inputs.cautions import of_records
from tallyveil.inputs.faults import Faults
from tallyveil.inputs.reading import read_input
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from
from tallyveil.starter.guessing import Given
from tallyveil.starter.writing import draft_config

RANDOM = np.random.default_rng(5)
SIZES, OWNS = RANDOM.integers(1, 6, 90), RANDOM.random(90) < 0.6
HOME = np.repeat(np.arange(90), SIZES)
PEOPLE = pd.DataFrame(
    {
        "town": np.array([*"ABC"])[HOME // 30],
        "home": (HOME + 1).astype(str),
        "sex": RANDOM.choice(["f", "m"], len(HOME)),
        "age": RANDOM.integers(0, 90, len(HOME)).astype(str),
        "tenure": np.where(OWNS, "own", "rent")[HOME],
    }
)
FIRST, LINE = ~PEOPLE.home.duplicated(), PEOPLE.groupby("home").cumcount() + 1
TRUTH = sorted(zip(SIZES.tolist(), (~OWNS).astype(int).tolist(), strict=True))
SEX, AGE = {"values": ["f", "m"], "unknown": "?"}, {"bands": [0, 15, 65], "maximum": 120, "unknown": "?"}
SIZE, TENURE = {"members": {}, "bands": [1, 2, 3]}, {"values": ["own", "rent"]}
CUBE = {
    "dataset": "d",
    "budget": {"rho": 1e7},
    "geography": {"levels": [{"name": "town"}]},
    "persons": {"attributes": {"sex": SEX, "age": AGE}},
}
TOWNS = pd.DataFrame({"town": [*"ABC"]})
HEADS = PEOPLE.assign(tenure=PEOPLE.tenure.where(FIRST))
VACANT = pd.concat([PEOPLE, pd.DataFrame({"town": "B", "home": ["91", "92", "93"]})])
TYPED = pd.concat([PEOPLE[FIRST].assign(type=1, sex=None, age=None), PEOPLE.assign(type=2, tenure=None)]).sort_index()
# Each town has five clusters, and each cluster numbers its six households.
CLUSTERED = PEOPLE.assign(home=HOME % 6 + 1, cluster=HOME // 6 % 5 + 1)


def homes(tenure=TENURE, **keys):
    return CUBE | {
        "households": {"id": "home", "attributes": {"size": SIZE, "tenure": tenure}} | keys,
        "tables": {"a": {"by": ["sex", "age"]}, "b": {"universe": "households", "by": ["size", "tenure"]}},
    }


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The names of the stops, the number of people, and each household's size and last attribute."""
    monkeypatch.setattr(Faults, "judge", lambda self, judge=Faults.judge: self and judge(self))  # the suite is slow

    def run(config, persons=None, areas=TOWNS, **keys):
        tables = {} if persons is None else {"persons": persons, "areas": areas}
        for name, table in tables.items():
            table.to_csv(tmp_path / f"{name}.csv", index=False)
        section = config.get("input", {}) | {name: f"{name}.csv" for name in tables} | keys
        loaded, workspace = config_from(config | {"input": section}, tmp_path), Workspace.open(tmp_path / "workspace")
        with workspace.scratch() as scratch, read_input(loaded, workspace, scratch) as checked:
            stops, grouped = {finding.kind.name for finding in of_records(checked) if finding.stops}, []
            if universe := loaded.specification.households:
                rows = pd.concat(map(pd.read_parquet, checked.pieces["households"])).set_index("origin")
                sizes = checked.database.sql("SELECT origin, size FROM households").df().set_index("origin")["size"]
                last = rows[f"value{len(universe.domain.attributes) - 1}"]
                grouped = sorted(zip(sizes[rows.index].tolist(), last.tolist(), strict=True))
            return stops, checked.readings["persons"].records, grouped

    return run


RIGHT = {
    "a value on the first row": (homes(), HEADS, {}),
    "and an unknown on the others": (homes(TENURE | {"unknown": "0"}), HEADS.fillna("0")[::-1], {}),
    "or a further code for no answer": (homes(TENURE | {"unknown": ["?", 9]}), HEADS.fillna("9"), {}),
    "vacant dwellings": (homes(), VACANT, {"skip": {"persons": {"SEX": "", "age": ""}}}),
    "record types": (
        homes(),
        TYPED,
        {"households": "persons.csv", "keep": {"persons": {"type": "02"}, "households": {"type": 1}}},
    ),
    "a file that is sorted by a trait": (
        homes(),
        PEOPLE.assign(form=PEOPLE.age.astype(int) < 30).sort_values("form", kind="stable"),
        {},
    ),
    "families within them": (homes(), PEOPLE.assign(family=(LINE + 2) // 3, line=(LINE - 1) % 3 + 1), {}),
    "an id of two columns": (homes(id=["cluster", "home"], id_repeats=True), CLUSTERED, {}),
    "and of an area's too": (homes(id=["town", "cluster", "home"]), CLUSTERED, {}),
    "traits that are not used": (homes(), PEOPLE.assign(job=RANDOM.integers(1, 4, len(HOME)), old=FIRST), {}),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_households_are_those_of_the_records(read, name):
    config, persons, keys = RIGHT[name]
    assert read(config, persons, **keys) == (set(), len(PEOPLE), TRUTH)


def renamed(id_, count=7):
    """Some of the first people of each town have this id, and each town numbers its own households."""
    return PEOPLE.assign(home=np.where(PEOPLE.groupby("town").cumcount() < count, id_, (HOME % 30 + 1).astype(str)))


REPEATS, OWNERS = homes(id_repeats=True), {"tenure": "own"}
OF_PERSONS = {"persons": {"attributes": {"sex": SEX, "age": AGE, "tenure": TENURE | {"unknown": "?"}}}}
ANSWERS, ADULT, WOMAN = (
    PEOPLE.tenure.sample(frac=1, random_state=1).set_axis(PEOPLE.index),
    PEOPLE.age.astype(int) > 14,
    PEOPLE.sex == "f",
)


def of(*names):
    attributes = {name: SEX if name == "sex" else TENURE | {"unknown": "?"} for name in names}
    return CUBE | {"persons": {"attributes": attributes}}


def with_id(id_, towns):
    """Three more people in each of these towns have this id, beside households that are numbered from 100,001."""
    more = pd.DataFrame({"town": [*towns] * 3, "home": id_, "sex": "f", "age": 80, "tenure": "own"})
    return pd.concat([PEOPLE.assign(home=HOME + 100_001), more])


STOPPED = [
    ("rows_of_nobody", CUBE, VACANT),
    ("rows_of_nobody", CUBE | OF_PERSONS, TYPED.drop(columns="home")),
    ("rows_of_nobody", CUBE, VACANT.fillna("?")),
    ("", of("job", "trade"), PEOPLE.assign(job=ANSWERS.where(ADULT), trade=ANSWERS.where(ADULT))),
    ("", of("sex", "job", "trade"), PEOPLE.assign(job=ANSWERS.where(WOMAN), trade=ANSWERS.where(WOMAN))),
    ("", CUBE, PEOPLE.mask(RANDOM.random(PEOPLE.shape) < [0, 0, 0.2, 0.2, 0])),
    ("household_id_placeholder", REPEATS, renamed("none given", 1).assign(**OWNERS)),
    ("household_id_placeholder", REPEATS, renamed("-1", 2).assign(**OWNERS)),
    ("household_id_placeholder", REPEATS, renamed("9999", 2).assign(**OWNERS)),
    ("household_id_placeholder", REPEATS, renamed("0", 14).assign(**OWNERS)),
    ("household_id_placeholder", homes(), with_id(0, "A")),
    ("household_id_placeholder", homes(), with_id(888_888, "A")),
    ("household_id_placeholder", REPEATS, with_id(100_000, "ABC")),
    ("", homes(), with_id(100_120, "A")),
    ("household_id_digits", REPEATS, PEOPLE.assign(home=np.float32(10**9 + HOME * 20).astype(int), **OWNERS)),
    ("household_id_partial", homes(), PEOPLE.assign(home=HOME - (HOME % 6 == 1), household=HOME % 6 == 1, **OWNERS)),
    ("", REPEATS, renamed("0", 3).assign(**OWNERS)),
    ("household_id_digits", REPEATS, PEOPLE.assign(home=[int(float(3 * 10**16 + h)) for h in HOME], **OWNERS)),
    ("household_id_digits", REPEATS, PEOPLE.assign(home=np.float32(2 * 10**7 + HOME).astype(int), **OWNERS)),
    ("", homes(), PEOPLE.assign(home=3 * 10**16 + HOME)),
    ("household_id_partial", REPEATS, CLUSTERED.assign(**OWNERS)),
    ("household_id_partial", REPEATS, CLUSTERED.assign(line=LINE, **OWNERS).sample(frac=1, random_state=1)),
    ("household_id_partial", REPEATS, CLUSTERED.assign(cluster=HOME // 6, **OWNERS).sample(frac=1, random_state=1)),
    (
        "household_id_spellings",
        homes(id=["town", "home"]),
        PEOPLE.assign(home=PEOPLE.home.where(FIRST, "0" + PEOPLE.home)),
    ),
    (
        "stated_once",
        homes(attributes={"size": SIZE}) | OF_PERSONS | {"tables": {"a": {"by": ["sex", "age", "tenure"]}}},
        HEADS,
    ),
]


@pytest.mark.parametrize(("stop", "config", "persons"), STOPPED, ids=[case[0] for case in STOPPED])
def test_what_looks_misread_stops(read, stop, config, persons):
    assert read(config, persons)[0] == {stop} - {""}


def test_a_household_takes_no_value_from_another(read):
    """So a person who moves, with the only row that has a value, changes just the two households."""
    at = PEOPLE.index[FIRST & (SIZES[HOME] == 5)][0]
    moved = HEADS.assign(home=HEADS.home.mask(HEADS.index == at, "91"))
    tenure = int(not OWNS[HOME[at]])
    expected = [*TRUTH, (1, tenure), (4, 2)]
    expected.remove((5, tenure))
    assert read(homes(TENURE | {"unknown": "?"}), moved)[2] == sorted(expected)
    with pytest.raises(InputRefused) as refusal:
        read(homes(), moved)
    assert broken_rules(refusal.value.reasons()) == {"unstated_by_members"}
    assert mentions(refusal.value.reasons(), "column tenure", f"line {at + 3}")


def test_a_selection_that_leaves_nothing_or_names_no_input(read):
    with pytest.raises(InputRefused) as refusal:
        read(CUBE, TYPED, keep={"persons": {"type": "P"}})
    assert mentions(refusal.value.reasons(), "input.keep", "persons.csv")
    with pytest.raises(ConfigError, match=naming("input.keep", "persons =")):
        read(CUBE, TYPED, keep={"type": 2})
    with pytest.raises(ConfigError, match=naming("input.layout.persons.town", 1)):
        read(CUBE, TYPED, layout={"persons": {"town": "0-3"}})


def test_files_that_repeat_others(read, tmp_path):
    TOWNS.to_csv(tmp_path / "areas.csv", index=False)
    config = CUBE | {"input": {"persons": "part-*", "areas": "areas.csv"}}
    PEOPLE[:100].to_csv(tmp_path / "part-1.csv")
    PEOPLE[100:].to_csv(tmp_path / "part-2.csv")
    assert read(config)[:2] == (set(), len(PEOPLE))
    for copy in PEOPLE[:100][::-1], PEOPLE, PEOPLE[101:], PEOPLE[PEOPLE.town == "C"]:
        copy.to_parquet(tmp_path / "part-3.parquet")
        assert read(config)[0] == {"file_twice"}


@pytest.mark.parametrize(("base", "third", "stopped"), [(1, 1, True), (5, 1, True), (1, 0.01, False)])
def test_totals_that_were_rounded_on_their_own(read, base, third, stopped):
    """The second sex is as many as the first and a rare third together, which is no total."""
    random, towns = np.random.default_rng(2), [f"t{at}" for at in range(30)]
    first, second = random.poisson(random.uniform(200, 900, 30), (2, 30)) + random.random((2, 30))
    counts = pd.DataFrame({"town": towns, "f": first, "m": second, "t": (first + second) * third})
    counts = counts.melt("town", var_name="sex", value_name="count")
    counts["count"] = (counts["count"] / base).round().astype(int) * base
    config = CUBE | {"persons": {"attributes": {"sex": {"values": [*"fmt"]}}}}
    assert ("rows_of_totals" in read(config, counts, pd.DataFrame({"town": towns}))[0]) == stopped


@pytest.mark.parametrize("used", [True, False])
def test_a_total_of_many_parts(read, used):
    """In a column that is used it is found though each count was rounded to 5."""
    towns, ages = [f"t{at}" for at in range(20)], [f"a{at}" for at in range(18)]
    counts = pd.DataFrame(np.random.default_rng(3).poisson(40, (20, 18)), columns=ages)
    counts = counts.assign(every=counts.sum(axis=1), town=towns).melt("town", var_name="age", value_name="count")
    if used:
        counts["count"] = (counts["count"] / 5).round().astype(int) * 5
    config = CUBE | {"persons": {"attributes": {"age": {"values": [*ages, "every"]}} if used else {}}}
    assert "rows_of_totals" in read(config, counts, pd.DataFrame({"town": towns}))[0]
    assert "rows_of_totals" not in read(config, counts[counts.age != "every"], pd.DataFrame({"town": towns}))[0]


@pytest.mark.parametrize(("within", "stops"), [("region", {"kind_in_two_areas"}), ("district", set())])
def test_a_kind_that_is_numbered_anew_below_the_highest_level(read, within, stops):
    areas = pd.DataFrame([(f"r{n // 8}", f"d{n // 4}", f"t{n}", f"w{n % 2}") for n in range(16)])
    areas.columns = ["region", "district", "town", "ward"]
    config = CUBE | {"geography": {"levels": [{"name": name} for name in areas.columns[:3]]}}
    assert read(config | {"area_within": {"ward": within}}, PEOPLE.assign(town="t0"), areas)[0] == stops


def fixed(frame):
    widths = {"town": 1, "home": 3, "sex": 1, "age": 2, "tenure": 4, "type": 1}
    ends = np.cumsum(list(widths.values())).tolist()
    lines = ["".join(map(str.rjust, row, widths.values())) for row in frame[[*widths]].fillna("").astype(str).values]
    return "\n".join(lines), {name: (end - widths[name] + 1, end) for name, end in zip(widths, ends, strict=True)}


DRAFTED = {
    "a value on the first row": (HEADS.to_csv(index=False), None),
    "vacant dwellings": (VACANT.rename(columns={"sex": "v1", "age": "v2"}).to_csv(index=False), None),
    "as R writes them": (VACANT.assign(line=[*LINE, 0, 0, 0]).to_csv(index=False, na_rep="NA"), None),
    "with codes in place of blanks": (VACANT.fillna({"sex": "x", "age": "0"}).to_csv(index=False), None),
    "record types with codes": (TYPED.fillna({"sex": "-9", "age": "-9"}).to_csv(index=False), None),
    "NA on the other members' rows": (HEADS.to_csv(index=False, na_rep="NA"), None),
    "questions for women": (
        PEOPLE.assign(job=ANSWERS.where(WOMAN), trade=ANSWERS.where(WOMAN)).drop(columns="age").to_csv(index=False),
        None,
    ),
    "an id of three columns": (
        PEOPLE.assign(home=HOME % 2 + 1, dwelling=HOME // 2 % 3 + 1, cluster=HOME // 6 % 5 + 1, line=LINE).to_csv(
            index=False
        ),
        None,
    ),
    "children with no job": (
        PEOPLE.drop(columns="sex")
        .assign(**{name: PEOPLE.sex.where(PEOPLE.age.astype(int) > 14) for name in ("job", "trade")})
        .rename(columns={"age": "v1"})
        .to_csv(index=False),
        None,
    ),
    "an id of two columns": (CLUSTERED.assign(line=LINE).to_csv(index=False), None),
    "record types of fixed width": fixed(TYPED),
    "an age of the dwelling on its own row": (
        TYPED.assign(building_age=(TYPED.home.astype(int) % 30).astype(str).where(TYPED.type == 1))
        .loc[:, ["type", "town", "home", "sex", "age", "building_age", "tenure"]]
        .to_csv(index=False),
        None,
    ),
}


@pytest.mark.parametrize("name", DRAFTED)
def test_a_draft_reads_the_households_of_the_records(read, tmp_path, name):
    text, layout = DRAFTED[name]
    (tmp_path / "people").write_text(text)
    given = Given(geography=["town"], layout=layout)
    draft = draft_config(tmp_path / "people", tmp_path / "draft.toml", Workspace.open(tmp_path / "workspace"), given)
    confirmed = re.sub(r"(?m)^\w*(from_data|_guessed) = true.*", "", draft.config.read_text())
    assert read(tomllib.loads(confirmed)) == (set(), len(PEOPLE), TRUTH)


def test_two_people_who_are_alike_are_not_drafted_as_nobody(tmp_path):
    twins = pd.DataFrame({"town": "A", "sex": "x", "age": "34", "surname": ["Okafor"] * 2})
    pd.concat([PEOPLE[["town", "sex", "age"]].assign(surname=PEOPLE.home), twins]).to_csv(tmp_path / "p", index=False)
    draft = draft_config(tmp_path / "p", tmp_path / "d.toml", Workspace.open(tmp_path / "workspace"), Given(["town"]))
    assert draft.guess.people == len(PEOPLE) + 2 and "Okafor" not in draft.config.read_text()


def test_record_types_that_overlap_are_asked_for(read, tmp_path):
    """A household's rooms stand where a person's sex and age do, so no row is blank."""
    rows = TYPED.assign(sex=TYPED.sex.fillna("m"), age=TYPED.age.fillna("12"))
    text, layout = fixed(rows)
    (tmp_path / "people").write_text(text)
    given, workspace = Given(["town"], layout=layout | {"rooms": (6, 7)}), Workspace.open(tmp_path / "workspace")
    with pytest.raises(ConfigError, match="--keep"):
        draft_config(tmp_path / "people", tmp_path / "draft.toml", workspace, given)
    spans = {name: f"{first}-{last}" for name, (first, last) in layout.items()}
    config = homes() | {"input": {"persons": "people", "areas": "areas.csv", "layout": {"persons": spans}}}
    TOWNS.to_csv(tmp_path / "areas.csv", index=False)
    assert read(config)[0] == {"rows_of_nobody"}
    given = replace(given, attributes=["sex", "age"], keep={"TYPE": ["2"]})
    draft = draft_config(tmp_path / "people", tmp_path / "draft.toml", workspace, given)
    confirmed = re.sub(r"(?m)^\w*(from_data|_guessed) = true.*", "", draft.config.read_text())
    assert read(tomllib.loads(confirmed))[:2] == (set(), len(PEOPLE))


def test_what_was_charged_with_rows_of_nobody_finishes(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("tallyveil.inputs.cautions.impersonal_rows", lambda *_: None)
        first = tallyveil.release(CUBE, tmp_path / "first", persons=VACANT, areas=TOWNS)
    said = []
    again = tallyveil.release(CUBE, tmp_path / "again", persons=VACANT, areas=TOWNS, say=said.append)
    assert any("already_charged" in line and "rows_of_nobody" in line for line in said)
    assert all(table.equals(tallyveil.read_tables(again)[name]) for name, table in tallyveil.read_tables(first).items())
