"""`init` drafts a configuration, and `check` says what it understood."""

import itertools
import re
import subprocess
import sys
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from registers import counted, people, spent, write_register

import tallyveil
from tallyveil.errors import ConfigError
from tallyveil.inputs.profile import ColumnProfile
from tallyveil.privacy.ledger import Ledger
from tallyveil.spec.config import load_config
from tallyveil.starter.attributes import SINGLE_YEARS, draft_attribute


@pytest.fixture
def draft(command, tmp_path):
    """Draft from a data frame, and give the configuration once `check` has found only its marks."""

    def run(frame, *options):
        frame.to_csv(tmp_path / "people.csv", index=False)
        status, printed = command("init", tmp_path / "people.csv", *options, "--out", tmp_path / "draft.toml")
        assert status == 0, printed
        status, printed = command("check", tmp_path / "draft.toml")
        assert status == 2 and "areas_from_data" in printed, printed
        assert read(tmp_path / "draft.toml")["geography"]["levels"][-1]["name"] in printed
        return tomllib.loads((tmp_path / "draft.toml").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def init(command, tmp_path):
    """Draft from a data frame or a file. Give what was printed, and the draft unless it was refused."""
    numbers = itertools.count()

    def run(source, *options):
        out = tmp_path / f"{next(numbers)}.toml"
        if isinstance(source, pd.DataFrame):
            source.to_csv(source := out.with_suffix(".csv"), index=False)
        status, printed = command("init", source, *options, "--out", out)
        assert status == (0 if out.exists() else 2), printed
        return printed, out if out.exists() else None

    return run


def read(path):
    return tomllib.loads(path.read_text(encoding="utf-8"))


def levels_of(path):
    return [level["name"] for level in read(path)["geography"]["levels"]]


def notes_of(printed, path):
    """The notes on who is counted and on the areas, which are both printed and written as comments."""
    comments = re.findall(r"(?m)^# (.+)", path.read_text(encoding="utf-8"))
    return "\n".join(comment for comment in comments if comment in printed.splitlines())


def leaves(path):
    return path.with_name(f"{path.stem}-areas.csv").read_text(encoding="utf-8").splitlines()[1:]


def confirmed(path):
    """The configuration after the tutorial's `sed`, as a release would load it."""
    lines = path.read_text(encoding="utf-8").splitlines()
    path.write_text("\n".join(line for line in lines if "from_data = true" not in line), encoding="utf-8")
    return load_config(path)


def table(**figures):
    """The 96 cells of a table, with a column of random numbers below each of `figures`."""
    axes = {"town": list("ABCDEFGH"), "kjonn": [1, 2], "stage": range(1, 7)}
    cells = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    random = np.random.default_rng(1)
    return cells.assign(**{name: random.integers(0, most, len(cells)) for name, most in figures.items()})


def test_guesses(draft, tmp_path):
    frame = people()
    found = draft(frame.assign(id=frame.index, climate=frame.county.map({"Doña Ana": "dry", "Luna": "wet"})))
    levels = [(level["name"], level.get("width")) for level in found["geography"]["levels"]]
    assert levels == [("county", None), ("district", 5)]
    attributes = found["persons"]["attributes"]
    assert list(attributes) == ["age", "sex", "origin"] and attributes["age"]["bands"][0] == 0
    assert (attributes["origin"]["values"], attributes["origin"]["unknown"]) == (["other", "Perú"], "unknown")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("draft*")} == {0o600}


def wide(columns, count=400):
    """People with this many attributes, the added ones independent of each other."""
    random = np.random.default_rng(3)
    more = {f"q{n}": random.choice([*"abcdef"][: 2 + n % 5], count) for n in range(columns - 4)}
    return people(count).assign(income=random.integers(0, 900, count) // 10 * 10, **more)


def test_a_large_cross_gets_a_programme_that_releases(draft, tmp_path):
    frame = wide(8).assign(household=np.arange(400) // 3)
    found = draft(frame)
    assert found["persons"]["measure"] == "tables"
    assert list(found["persons"]["attributes"]) == list(frame.columns[2:-1])
    assert list(found["persons"]["recodes"]) == ["age_5", "age_broad"]
    assert found["tables"]["mean_income"] == {"mean": "income", "down_to": "district"}
    lowest = {tuple(table.get("by", ())): table["down_to"] for table in found["tables"].values()}
    assert [lowest["sex", age] for age in ("age_broad", "age_5", "age")] == ["district", "county", "nation"]
    assert (lowest["q0",], lowest["sex", "age_broad", "q0"]) == ("district", "county")
    confirmed(tmp_path / "draft.toml")
    tables = tallyveil.read_tables(tallyveil.release(tmp_path / "draft.toml", tmp_path / "out", seed=1))
    assert tables.keys() == {*found["tables"], "income_bands"}


def test_the_drafted_tables_ignore_what_goes_with_what(init):
    apart = wide(8)
    together = apart.assign(**{name: np.sort(apart[name]) for name in apart.columns[2:]})
    one, other = (read(init(frame, "--no-count")[1]) for frame in (apart, together))
    assert (one["persons"], one["tables"]) == (other["persons"], other["tables"])


def test_awkward_programmes_load(init):
    frame = wide(9)
    for awkward, attributes in [
        (frame.drop(columns=["age", "sex", "county"]), 7),
        (frame.assign(age_5=frame.q1, q0_detail=frame.q2, **{"år " + "x" * 70: frame.income}), 12),
        (frame.assign(age=[*map(str, range(62)), "62+", ""] * 6 + ["1"] * 16), 9),
    ]:
        persons = confirmed(init(awkward, "--no-count")[1]).specification.persons
        assert persons.programme and len(persons.domain.attributes) == attributes


def test_no_more_attributes_than_a_release_takes(init, monkeypatch):
    monkeypatch.setattr("tallyveil.starter.guessing.MAX_ATTRIBUTES", 7)
    printed, path = init(wide(8), "--no-count")
    assert re.search(r"q3 .*\b7\b", printed) and len(read(path)["persons"]["attributes"]) == 7


def test_counted_rows_under_one_code(draft):
    found = draft(counted(people()[["district", "sex"]], "Freq"), "--geography", "district", "--prefixes", "2")
    assert found["input"]["count"] == "Freq" and found["geography"]["code"] == "district"
    assert [level["prefix"] for level in found["geography"]["levels"]] == [2, 5]


def test_awkward_text_stays_text(draft):
    values = ['a"\n[budget]', "b\\", "{{ 7 * 7 }}"]
    found = draft(people()[["district"]].assign(**{'x" # ñ': values * 40}))
    (attribute,) = found["persons"]["attributes"].values()
    assert attribute["column"] == 'x" # ñ' and attribute["values"] == ['a" [budget]', *values[1:]]


def test_each_mark_alone_stops_a_release(draft, command, home, tmp_path):
    draft(people())
    text = (tmp_path / "draft.toml").read_text(encoding="utf-8")
    marks = re.findall(r"^\w*(?:from_data|guessed) = true.*", text, re.MULTILINE)
    assert len(marks) == 6
    for kept in range(len(marks)):
        place = itertools.count()
        lines = [line for line in text.splitlines() if line not in marks or next(place) == kept]
        (tmp_path / "draft.toml").write_text("\n".join(lines), encoding="utf-8")
        status, printed = command("release", tmp_path / "draft.toml", "--out", tmp_path / "out")
        assert status == 2 and marks[kept].split()[0] in printed
    assert spent(home) == 0


@pytest.mark.parametrize("most", [8, 900, 10**7])
def test_a_count_is_found_whatever_its_name(init, most):
    frame = table(bevolking=most).assign(year=2021, row=range(96))
    printed, path = init(frame.assign(label=frame.kjonn.map({1: "m", 2: "k"})))
    assert re.search(rf" 96 .* {frame.bevolking.sum():,} ", printed)
    assert read(path)["input"]["count_guessed"] and "area_kinds" not in read(path)
    assert confirmed(path).inputs.count == "bevolking"


def test_only_a_guess_is_marked(init):
    for frame, options, marks in [
        (people(), (), {"count_guessed", "geography_guessed"}),
        (people(), ("--no-count",), {"geography_guessed"}),
        (people().drop(columns="sex"), ("--geography", "district"), set()),
        (table(value=50), ("--count", "VALUE", "--geography", "town"), set()),
    ]:
        assert {key for key in read(init(frame, *options)[1])["input"] if "guessed" in key} == marks


def test_households_are_neither_counts_nor_areas(init):
    sizes = np.random.default_rng(2).integers(1, 9, 120)
    frame = people().assign(home=range(120), persons=sizes).loc[np.repeat(range(120), sizes)]
    frame = frame.assign(line=frame.groupby("home").cumcount(), age=np.arange(len(frame)) * 37 % 90)
    printed, path = init(frame)
    assert re.search(rf" {len(frame)} .* {len(frame)} ", printed) and "count" not in read(path)["input"]
    assert levels_of(path) == ["county", "district"]
    with pytest.raises(ConfigError, match="count_guessed"):
        confirmed(path)


def test_doubts_outlast_the_tutorials_sed(init):
    totals = table(n=50)
    totals = pd.concat([totals, totals.groupby(["town", "stage"], as_index=False).n.sum().assign(kjonn=9)])
    for frame, options, named in [
        (totals, ("--attributes", "stage"), r"kjonn.*\b9\b"),
        (table(value=900).assign(value=lambda cells: cells.value / 8), (), r"\bvalue\b"),
        (pd.DataFrame({"region": [*"NNNSSS"], "place": [*"abcdef"], "folk": range(50, 650, 100)}), (), "folk"),
    ]:
        printed, path = init(frame, *options)
        assert re.search(named, notes_of(printed, path)) and "count_guessed" in printed
        with pytest.raises(ConfigError, match="count_guessed"):
            confirmed(path)


def test_counts_in_several_columns(init):
    frame = table(employed=90, retired=40)
    printed, path = init(frame)
    assert path is None and re.search("employed, retired.*--count", printed)
    printed, path = init(frame, "--count", "retired")
    assert re.search("retired.*employed", notes_of(printed, path))
    assert list(read(path)["persons"]["attributes"]) == ["kjonn", "stage"]


def test_no_count_is_never_overruled(init):
    printed, path = init(people().assign(Count=2), "--no-count", "--attributes", "sex")
    assert path is None and re.search("--no-count.* Count ", printed)


def test_a_count_beside_the_presets_columns(init, small_country):
    frame = pd.read_parquet(load_config(small_country).inputs.persons).head(40)
    assert "count_guessed" not in read(init(frame)[1])["input"]
    assert read(init(frame.assign(weight=3))[1])["input"]["count_guessed"]
    assert read(init(frame.assign(weight=3), "--count", "weight")[1])["input"]["count"] == "weight"


def test_no_geography_rather_than_a_wrong_one(init):
    frame = people()
    trades = frame.assign(sector=frame.county, trade=frame.district)[["sector", "trade", "sex"]]
    for unclear in (
        trades,
        trades.rename(columns={"trade": "area_of_study"}),
        frame[["county", "sex"]].assign(region=["x", "y", "z"] * 40),
    ):
        printed, path = init(unclear)
        assert path is None and "--geography" in printed
    assert levels_of(init(frame.assign(floor_area=frame.age, area=frame.sex))[1]) == ["county", "district"]


def test_open_ended_ages_are_ages(draft, init):
    ages = [*map(str, range(1, 98)), "<1", "Under 1", "98+"]
    age = draft(people(100).assign(age=ages))["persons"]["attributes"]["age"]
    assert age["bands"] == [0, 15, 25, 45, 65] and "unknown" not in age
    for last, bands, unknown in [(["60+", "refused"], 4, None), (["60 vuotta tai yli", "1"], 5, None)]:
        age = read(init(people(60).assign(age=ages[:58] + last))[1])["persons"]["attributes"]["age"]
        assert (len(age["bands"]), age.get("unknown")) == (bands, unknown)


def test_value_labels_are_drafted_and_never_banded(init, tmp_path):
    frame = people(120).assign(age=[*range(1, 60), 98] * 2, cars=[1, 2, 3, 9] * 30, group=[*range(1, 31)] * 4)
    labels = {
        "age": {98: "Refused", 99: "Not asked"},
        "cars": {1: "0", 2: "1", 3: "2+", 4: "Lorry", 9: "Missing"},
        "group": {code: f"{3 * code - 3}-{3 * code - 1}" for code in range(1, 31)},
    }
    pyreadstat.write_sav(frame, tmp_path / "p.sav", variable_value_labels=labels, missing_ranges={"cars": [9]})
    axes = load_config(init(tmp_path / "p.sav", "--no-count")[1], unconfirmed=True).specification.persons.domain.axes
    assert axes["age"].unknowns == ("unknown", "98", "99") and axes["age"].bands
    assert axes["cars"].labels == ("0", "1", "2+", "Lorry", "unknown")
    assert axes["cars"].positions("where", ["0-1"]) == [0, 1] and axes["group"].positions("where", ["0-8"]) == [0, 1, 2]


# Each age is held by 1 to 6 rows, as chance would have it.
AGES = [str(age) for age in range(86) for _ in range(1 + age % 6)]
DATES = [f"{year}-04-10" for year in range(1930, 2000)]


@pytest.mark.parametrize(
    ("name", "texts", "labels", "drafted"),
    [
        ("age", AGES + ["999", "888", "-1"] * 9, {}, {"unknown": ["unknown", "-1", "888", "999"]}),
        ("age", [*AGES, "187", "ask Maria"], {}, {"unknown": None}),
        ("age", AGES + ["99", "refused"] * 9, {}, {"unknown": ["unknown", "99", "refused"]}),
        ("age", AGES + [*map(str, range(86, 100))] * 9, {}, {"unknown": None}),
        ("age", AGES, {"85": "Over 85"}, {"unknown": None}),
        ("hours", AGES + ["-9"] * 9, {}, {"unknown": ["-9"], "amount": (0, 90)}),
        ("age", AGES, {"1": "1 an", "85": "85 ans et plus"}, {"unknown": None, "bands": list(range(86))}),
        ("age", AGES, {"98": "98. Refused", "99": "99 Not asked"}, {"unknown": ["unknown", "98", "99"]}),
        ("pay", [*AGES, "60000"], {"60000": "$60,000 or more"}, {"unknown": None}),
        ("age_group", [*map(str, range(1, 22))] * 2, {}, {"bands": None}),
        ("birthplace", ["1501", "1502", "1601", "1804", "2001"], {}, {"age_on": None}),
        ("dob", [*DATES, "17/04/68"], {}, {"unknown": None, "maximum": 120}),
        ("dob", ["1900-01-01", *DATES], {}, {"unknown": None}),
        ("dob", DATES + ["1900-01-01"] * 9, {}, {"unknown": ["1900-01-01"]}),
    ],
)
def test_a_drafted_code_is_labelled_or_common(name, texts, labels, drafted):
    counts = Counter(texts)
    values, rows = zip(*counts.most_common(), strict=True)
    section = draft_attribute(
        ColumnProfile(name, len(values), False, values, rows, labels), len(texts), True, SINGLE_YEARS
    )
    assert {key: getattr(section, key) for key in drafted} == drafted


@pytest.mark.parametrize(
    ("form", "days", "drafted"),
    [("{y}", 28, None), ("{d}.3.{y}", 28, "DD.MM.YYYY"), ("{d}/3/{y}", 12, "DD/MM/YYYY or MM/DD/YYYY")],
)
def test_a_birth_is_drafted_as_an_age_whose_date_must_be_given(init, form, days, drafted):
    born = [form.format(y=1950 + at, d=1 + at % days) for at in range(60)]
    path = init(people(60).drop(columns="age").assign(dob=born), "--no-count")[1]
    age = read(path)["persons"]["attributes"]["age"]
    assert (age["column"], age.get("date_format")) == ("dob", drafted)
    with pytest.raises(ConfigError, match="age_on"):
        load_config(path, unconfirmed=True)


def test_an_id_is_text(init):
    for codes, options, listed, named in [
        (["5550001.00", "5550002.03"], (), ["5550001.00", "5550002.03"], []),
        (["01001", "12"], (), ["01001", "12"], []),
        (["01001", "2001"], (), ["01001", "02001"], ["1", "5", "2001", "02001"]),
        (["6001", "6003"], ("--prefixes", "2,5"), ["06001", "06003"], ["2", "5", "6001", "06001"]),
        (["6001.0", "6003.0"], ("--prefixes", "2,5"), ["06001", "06003"], ["2", "5", "6001", "06001"]),
        (["350031", "35004"], ("--prefixes", "2,4,6"), ["350031", "35004"], ["35004"]),
        (["6001", "6003"], ("--prefixes", "2"), ["6001", "6003"], ["4", "0"]),
    ]:
        printed, path = init(pd.DataFrame({"code": codes, "sex": "f"}), "--geography", "code", *options)
        assert leaves(path) == listed and re.findall(r"[0-9]+", notes_of(printed, path)) == named
    assert read(path)["input"]["geography_guessed"]


def test_declared_missing_values_are_unknown(init, tmp_path):
    frame = pd.DataFrame({"town": [*"ab"] * 20, "age": [*range(20, 59), 99], "sex": [1, 2, 9, 1] * 10})
    pyreadstat.write_sav(frame, tmp_path / "people.sav", missing_ranges={"age": [99], "sex": [9]})
    attributes = read(init(tmp_path / "people.sav")[1])["persons"]["attributes"]
    assert attributes["sex"]["values"] == ["1", "2"]
    assert attributes["sex"]["unknown"] == attributes["age"]["unknown"] == "unknown"


def test_code_pages(init, tmp_path):
    file = tmp_path / "people.csv"
    file.write_text("town,sex\nTřebíč,f\nBrno,m\n", encoding="cp1250")
    printed, path = init(file)
    assert "1252" in printed and "Tøebíè" in printed and "input.encoding" in printed
    assert re.search('cp1250[^,]*"Třebíč"', printed) and read(path)["input"]["encoding"] == "Windows-1252"
    with pytest.raises(ConfigError, match="encoding_guessed"):
        confirmed(path)
    printed, path = init(file, "--encoding", "cp1250")
    assert "encoding_guessed" not in printed and leaves(path) == ["Brno", "Třebíč"]
    assert confirmed(path).inputs.encoding == "cp1250"


def test_the_code_page_of_value_labels_is_marked_as_a_guess(init, tmp_path):
    file, jobs = tmp_path / "old.dta", ("dělník", "student")
    labels = {"job": {code: job.encode("cp1250").decode("latin-1") for code, job in enumerate(jobs, 1)}}
    people(60).assign(job=[1, 2] * 30).to_stata(file, write_index=False, value_labels=labels)
    printed, path = init(file, "--no-count")
    assert re.search('cp1250[^,]*"dělník"', printed) and read(path)["input"]["encoding_guessed"]
    path = init(file, "--no-count", "--encoding", "cp1250")[1]
    assert confirmed(path).specification.persons.domain.axes["job"].labels == jobs


def test_what_init_refuses(command, tmp_path):
    config, file, new = write_register(tmp_path), tmp_path / "people.csv", tmp_path / "new.toml"
    people()[["age", "sex"]].to_csv(tmp_path / "nowhere.csv", index=False)
    before = config.read_bytes()
    for words, named in [
        ((file, "--out", config), re.escape(str(config))),
        ((file, "--out", new, "--geography", "distrct"), '"distrct".*"district"'),
        ((tmp_path / "nowhere.csv", "--out", new), "--geography"),
        ((file, "--out", new, "--count", "sex", "--no-count"), "--count .*--no-count"),
        ((file, "--out", new, "--count", "sex", "--attributes", "sex"), "--count: sex "),
        ((file, "--out", new, "--encoding", "latin-99"), "--encoding.*latin-99"),
        ((file, "--out", new, "--geography", "district", "--prefixes", "2,7"), "--prefixes .*--geography"),
        ((tmp_path / "absent.csv", "--out", new), r"absent\.csv"),
    ]:
        status, printed = command("init", *words)
        assert status == 2 and re.search(named, printed)
    assert config.read_bytes() == before and not list(tmp_path.glob("new*"))


def test_check_needs_no_prefect_and_keeps_nothing(tmp_path, home):
    config = write_register(tmp_path, counted(people()).assign(note="x"))
    words = [sys.executable, "-X", "importtime", "-m", "tallyveil", "check", config]
    run = subprocess.run(words, capture_output=True, encoding="utf-8", check=True, timeout=300)
    imported = {line.split()[-1] for line in run.stderr.splitlines()}
    assert "duckdb" in imported and "prefect" not in imported
    for named in (r'\b120\b.*"count"', r": note\b", r"county \(2\).*district \(5\)", "Doña Ana.*01001"):
        assert re.search(named, run.stdout)
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["ledger.sqlite"]
    assert not Ledger(home / "ledger.sqlite").accounts()


def test_the_bureaus_person_file(shared_data, command, tmp_path):
    source, config = shared_data / "perry-2010" / "persons.csv", tmp_path / "release.toml"
    assert command("init", source, "--out", config)[0] == 0
    status, printed = command("check", config)
    assert status == 2 and "input.units" in printed
    units = pd.read_csv(source, dtype=str).loc[:, :"GQTYPE_PL"].drop_duplicates()
    units = units.assign(HH_STATUS=units.RTYPE.map({"3": 1, "5": 0}), RTYPE=units.RTYPE.map({"3": 2, "5": 4}))
    units.to_csv(tmp_path / "units.csv", index=False)
    config.write_text(config.read_text().replace("# units =", "units ="))
    status, printed = command("check", config)
    assert status == 0 and "10,588" in printed and "tract (3)" in printed
