"""What values stand for, and configurations as people type them."""

import tomllib

import numpy as np
import pyarrow as pa
import pytest
from messages import naming

from tallyveil.errors import ConfigError
from tallyveil.inputs.codes import UNKNOWN, read_values
from tallyveil.spec.config import config_from, load_config
from tallyveil.spec.schema import SpecificationDocument
from tallyveil.spec.specification import resolve

BASE = """dataset = "d"
budget.rho = 1
geography.levels = [{ name = "town" }]
input = { persons = "p.csv", areas = "a.csv" }
"""
DECADES = 'values = [1, 2, 3, 4], labels = ["0-9", "10-19", "20-29", "30+"]'


@pytest.fixture
def spec(tmp_path):
    def load(attribute, more=""):
        config = config_from(tomllib.loads(f"{BASE}persons.attributes.x = {{ {attribute} }}\n{more}"), tmp_path)
        config.require_measurable()
        return config.specification

    return load


def average(specification, counts):
    (table,), (matrix,) = specification.derived, specification.derived[0].sources.values()
    return table.published(np.array([[sum(counts), *counts]], float) @ matrix)


@pytest.mark.parametrize(
    ("attribute", "text", "picked"),
    [
        (DECADES, "0-19", [0, 1]),
        (DECADES, "20+", [2, 3]),
        ('values = [1, 2, 3], labels = ["0\u20134 ans", "5\u20139 ans", "10\u201314 ans"]', "0-9", [0, 1]),
        ('values = ["0", "1-4", "5+"], labels = ["Babies", "Infants", "Others"], numbers.0 = 0', "0-4", [0, 1]),
        ('values = ["0-14", "15+", "99"], labels = ["Children", "Adults", "Not stated"]', "15+", [1]),
        ('values = [1, 2, 9, 99], labels = ["0-14", "15+", "9", "99"]', "0+", [0, 1]),
        ('values = [1, 2, 3, 4], labels = ["1", "2", "3-4", "5+"]', "1-4", [0, 1, 2]),
        ('values = [1, 2, 3, 4], labels = ["0-5 months", "6-17 months", "18-23 months", "18+"]', "18+", [3]),
        ('values = [1, 2, 3], labels = ["0", "1", "2"]', "1-1", [1]),
        ('values = ["01", "02", "09"], unknown = 9', "2+", [1]),
        ('values = [1, 2, 8, 9], unknown = "8-9"', "2+", [1]),
        ('values = [1, 9], labels = ["9+", "Not stated"], unknown = "not stated"', "0+", [0]),
        ('values = [1, 2, 9], labels = ["0-9", "10+", "Not stated"]', "0+", [0, 1]),
        ('values = [1, 2, 3], labels = ["None", "One", "More"], numbers = { 1 = 0, 2 = 1, 3 = "2+" }', "1+", [1, 2]),
        ('values = [0, 1, 2], labels = ["None", "One", "Two"], numbers = "codes"', "1+", [1, 2]),
        ("values = [1, 2, 8, 9], unknown = [8, 9]", "2+", [1]),
        ("bands = [-10, 0, 10]", "0+", [1, 2]),
    ],
)
def test_a_range_picks_what_the_values_stand_for(spec, attribute, text, picked):
    assert spec(attribute).persons.domain.axes["x"].positions("where", [text]) == picked


@pytest.mark.parametrize(
    ("attribute", "more", "named"),
    [
        (DECADES, 'persons.structural_zeros = [{ x = "1-2" }]', ['"1-2"', '"0-9"']),
        (
            'values = [1, 2], labels = ["a", "b"]',
            'tables.t = { by = [], where.x = "1-2" }',
            ["tables.t.x", '"1-2"', '"a"', "`unknown`"],
        ),
        ('values = ["0-9", "10-19", "20 y más"]', 'tables.t = { by = [], where.x = "10+" }', ['"10+"', '"20 y más"']),
        (
            'values = [0, 1, 9], labels = ["0", "1", "Refused"]',
            'tables.t.mean = "x"',
            ["tables.t.mean", '"Refused"', '"9"', "`unknown`"],
        ),
        (
            "values = [1, 2, 3]",
            'persons.recodes.r = { of = "x", groups = { 0-14 = [1], 15-64 = [2, 3] } }\ntables.t.median = "r"',
            ['"15-64"', "r", "x", "`numbers`"],
        ),
        (
            'values = ["0-4", "5-8", "9"], labels = ["a", "b", "Refused"]',
            'tables.t.mean = "x"',
            ["tables.t.mean", '"Refused"'],
        ),
        ('values = [1, 2, 99], labels = ["0-4", "5-9", "99"]', 'tables.t.mean = "x"', ["tables.t.mean", '"99"']),
        ('values = [1, 2], labels = ["0", "1"]', "tables.t = { by = [], where.x = 1 }", ['x = "1"', '"0"', '"1-1"']),
        (
            "values = [1, 2, 3]",
            'persons.recodes.r = { of = "x", groups = { 0-14 = [1], 15-64 = [2, 3] } }\n'
            'tables.t = { by = [], where.x = "0-14" }',
            ['"15-64"', "r", "x", "`numbers`"],
        ),
        ('bands = [0], unknown = "98, 99"', "", ["x.unknown", '"98, 99"', "[98, 99]"]),
        (
            'bands = [0], age_on = 2021-03-21, unknown = "01/01/1900"',
            "",
            ["x.unknown", '"01/01/1900"', "`date_format`"],
        ),
        ('values = ["F"], labels = { F = "Female" }', "", ["x.labels", "`values`"]),
        ("bands = [0]", "persons.age = { bands = [0] }", ["persons.age", "[persons.attributes]"]),
        ("values = [1], numbers = { 2 = 5 }", "", ["x.numbers", '"2"']),
        ('values = [1], numbers = "labels"', "", ["x.numbers", '"codes"']),
        ('bands = ["0-14", "16+"]', "", ["x.bands", "gap"]),
        ("bands = { from = 0, to = 12, step = 5 }", "", ["x.bands", "`to`", "steps"]),
        ("bands = { from = 0, until = 9 }", "", ["x.bands", "from =", "to =", "step ="]),
        ('bands = [0], age_on = "21/03/2021"', "", ["x.age_on", "2021-03-21"]),
        ('bands = [0], age_on = 2021-03-21, date_format = "DD/MM/YY"', "", ["x.date_format", "DD/MM/YYYY"]),
        ("bands = [0], epsilon = 1", "", ["x.epsilon", "[persons.budget]", "[budget]"]),
        ("bands = [0], period = 2021", "", ["x.period", "top"]),
        ("bands = [0]", 'persons.attributes.measure = "tables"', ["persons.attributes.measure", "[persons]"]),
        ("bands = [0]", "edition = 1", ["edition", "manifest"]),
    ],
)
def test_refusals(spec, attribute, more, named):
    with pytest.raises(ConfigError, match=naming(*named)):
        spec(attribute, more)


def test_the_group_for_no_answer_is_in_no_range(spec):
    recoded = spec("bands = [0, 10, 20], unknown = 999", 'persons.recodes.r = { of = "x", bands = [0, 10] }')
    assert recoded.persons.domain.axes["r"].positions("where", ["0+"]) == [0, 1]


@pytest.mark.parametrize(
    ("measure", "counts", "value"),
    [
        ("mean", [30, 0, 10, 0], 9.5),
        ("median", [10, 20, 10, 0], 14.5),
        ("median", [9, 0, 0, 31], None),
        ("mean", [30, 0, 0, 10], None),
    ],
)
def test_an_average_goes_by_labels_and_is_blank_in_an_open_band(spec, measure, counts, value):
    found = average(spec(DECADES, f'tables = {{ n.by = ["x"], t.{measure} = "x" }}'), counts)
    assert (None if found.unbounded.item() else found.values.item()) == value


@pytest.mark.parametrize(
    ("labels", "measure", "counts", "value"),
    [
        (["<1920", "1920-1929", "1930-1939"], "median", [30, 5, 5], None),
        (["<1920", "1920-1929", "1930-1939"], "mean", [10, 20, 10], 1924.5),
        (["Under 10", "10-14", "15-19"], "mean", [40, 0, 0], 4.5),
    ],
)
def test_an_open_bottom_band_starts_at_zero_only_near_it(spec, labels, measure, counts, value):
    found = average(spec(f"values = [1, 2, 3], {labels = }", f'tables = {{ n.by = ["x"], t.{measure} = "x" }}'), counts)
    assert (None if found.unbounded.item() else found.values.item()) == value


def test_a_members_value_makes_the_persons_attribute_a_quantity(spec):
    households = """households = { id = "h", structural_zeros = [{ n = ["0", "2+"] }], attributes = { %s } }
        tables = { n = { universe = "households", by = ["y"] }, t = { universe = "households", mean = "y" } }"""
    attributes = 'n = { members.x = 1, bands = [0, 1, 2] }, y = { member.x = 1, of = "x" }'
    assert spec("values = [1, 2]", households % attributes).quantities == {"x", "y"}


def test_the_first_edition_keeps_its_unknown(spec):
    stored = spec('values = ["01", "09"], unknown = 9').as_json() | {"edition": None}
    assert resolve(SpecificationDocument(**stored)).persons.domain.axes["x"].values == ("01", "09", "9")


def test_a_stored_specification_with_no_edition_keeps_its_meaning(spec):
    stored = spec(DECADES, 'tables = { n.by = ["x"], t.mean = "x" }').as_json()
    assert average(resolve(SpecificationDocument(**stored)), [30, 0, 10, 0]).values.item() == 9.5
    del stored["edition"]
    assert average(resolve(SpecificationDocument(**stored)), [30, 0, 10, 0]).values.item() == 1.5


@pytest.mark.parametrize(
    ("attribute", "read"),
    [
        ('bands = { from = 0, to = 100 }, unknown = ["?", 98, 999]', {"97": "97", "98": "?", "999.0": "?", "": "?"}),
        ("values = [1, 8, 9], unknown = [9, 8, -1]", {"8": "8", "-1": "9", "": "9", "7": None}),
        ('bands = [0], unknown = ["?", "97-99", "-9 to -1"]', {"96": "0+", "98": "?", "-8": "?"}),
        ('bands = [0], maximum = 5000, unknown = ["?", 999999]', {"999,999": "?"}),
        ("bands = [0, 2422, 2423]", dict.fromkeys(["2,422.4", "2.422,4", "2 422,4"], "2422") | {"2,422,4": None}),
        ('values = [1, 2], labels = ["0", "1"]', {"1": "1", "2": "2", "0": None}),
        (
            'bands = [0, 4], age_on = 2021-03-21, date_format = "dd/mm/yyyy", unknown = ["?", "01/01/1900"]',
            {"1/1/1900": "?", "1900-01-01 00:00:00": "?", "2017-03-22": "0-3", "21/03/2017": "4+"},
        ),
        (
            'bands = [0, 4], age_on = 2021-03-21, unknown = ["?", 1900-01-01]',
            dict.fromkeys(["2017/03/04", "2017.3.4", "4 Mar 2017", "04mar2017", "March 4, 2017"], "4+")
            | {"1 Jan 1900": "?", "4 Apr 2017": "0-3"},
        ),
        ('bands = ["Under 15", "15-64", "65+"]', {"14": "0-14", "65": "65+"}),
        (
            'bands = [0, 1, 18], maximum = 120, age_on = 2022-02-28, unknown = ["?", "1900-01-01"]',
            {"2004-02-28": "18+", "2004-02-29": "1-17", "2022-02-28 10:30:00": "0", "1900-01-01": "?", "1990": "18+"}
            | dict.fromkeys(["2022-03-01", "1890-01-01", "2004", "2004-02", "10/04/1968", "0", "2001-02-30"]),
        ),
        ("bands = [0, 18], age_on = 2021-12-31", {"2003": "18+", "2004.0": "0-17", "2021": "0-17", "2022": None}),
        (
            'bands = [0, 18], age_on = 2021-03-21, date_format = "DD/MM/YYYY"',
            {"4/3/2003": "18+", "03/04/2003": "0-17", "04/13/2003": None, "04/03/03": None},
        ),
        ('bands = [0, 18], age_on = 2021-03-21, date_format = "YYYYMMDD"', {"20030321": "18+", "2003111": None}),
        ('bands = [0, 18], age_on = 2021-03-21, date_format = "DD-MMM-YYYY"', {"22-MAR-2003": "0-17"}),
    ],
)
def test_records_are_read_as_declared(spec, attribute, read):
    axis = spec(attribute).persons.domain.axes["x"]
    found = read_values(axis, pa.array([*read]))
    assert dict(zip(read, (None if at == UNKNOWN else axis.values[at] for at in found), strict=True)) == read


def test_each_period_has_its_own_reference_date(tmp_path):
    text = (
        BASE.replace("p.csv", "{period}.csv") + 'period = 2024\npersons.attributes.x = { bands = [0], age_on = "%s" }'
    )
    axis = config_from(tomllib.loads(text % "{period}-06-30"), tmp_path).specification.persons.domain.axes["x"]
    assert axis.births.ages("2000-07-01") == (23, 23)
    with pytest.raises(ConfigError, match=naming("x.age_on", "{period}")):
        config_from(tomllib.loads(text % "2024-06-30"), tmp_path)


def test_a_code_book_is_written_into_the_specification(spec, tmp_path):
    (tmp_path / "jobs.csv").write_text("ISCO;Title\n01;Officers\n02;Cafés\n03;\n", encoding="utf-8")
    book = 'values_from = { file = "jobs.csv", code = "isco", label = "title" }'
    stored = spec(book).as_json()["persons"]["attributes"]["x"]
    assert stored == {"values": ["01", "02", "03"], "labels": ["Officers", "Cafés", "03"]}
    with pytest.raises(ConfigError, match=naming("x.values_from", "jobs.csv", "column", "code")):
        spec('values_from.file = "jobs.csv"')


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("code,label\n1,0\n2,1\n2,1\n", ["0", "1"]),
        ("code,label\n1,Other\n2,Other\n", ["Other (code 1)", "Other (code 2)"]),
        ("code\n1\n2\n", ["1", "2"]),
    ],
)
def test_ordinary_code_books_load(spec, tmp_path, text, labels):
    (tmp_path / "b.csv").write_text(text, encoding="utf-8")
    assert spec('values_from = "b.csv"').as_json()["persons"]["attributes"]["x"]["labels"] == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("code,secret\n1,a\n", "label ="),
        ("code,label\nsecret,a\nsecret,b\n", "line 3"),
        ("code,label,town\nsecret,a,b\nsecret,a,c\n", "line 3"),
    ],
)
def test_a_code_book_is_refused_without_a_quotation(spec, tmp_path, text, cause):
    (tmp_path / "b.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=naming("b.csv", cause)) as refusal:
        spec('values_from = "b.csv"')
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (r'extends = "old\release"', "backslash"),
        (r'extends = "C:\Users\x"', "backslash"),
        (r'extends = "D:\data"', "backslash"),
        ("period = \u201c2021\u201d", "curly quote"),
        ('period = "2021\u201d', "curly quote"),
        ("area_kinds = [1, 02]", "leading zero"),
        ('area_kinds = ["F\u201d, "M"]', "curly quote"),
        ('area_kinds = ["F\u201d, \u201cM"]', "curly quote"),
        ('extends = "data\\"', "backslash"),
        ("budget.delta = 0,5", "decimal point"),
        ("period = 21.03.2021", "a date"),
        ("period = 01/03/2021", "a date"),
        ("persons.attributes.y.bands = [0, 10,000]", "thousands"),
        ("persons.attributes.y.bands = [0, 12,500]", "thousands"),
        ('accept = { a = "b",\n}', "one line"),
        ("period = spring", "goes in quotes"),
        ("period =\u00a02021", "special space"),
    ],
)
def test_a_slip_of_typing_is_named(tmp_path, line, cause):
    (tmp_path / "r.toml").write_text(f"{BASE}{line}\npersons.attributes.x.values = [1]\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / "r.toml")
