"""Ids, counts, ranges and totals are read for what they are, or refused."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from messages import broken_rules, mentions, naming, note

import tallyveil
from tallyveil.errors import ConfigError, InputRefused, RecordsRefused
from tallyveil.privacy.ledger import Ledger
from tallyveil.spec.config import load_config

SEXES = 'persons.attributes.sex.values = ["F", "M"]'
BY_CODE = SEXES + '\ngeography.code = "id"'
TRACTS = '[{ name = "state", prefix = 2 }, { name = "county", prefix = 5 }, { name = "tract", prefix = 8 }]'


def counts(config, level, table=None):
    tables = tallyveil.read_tables(tallyveil.release(config, config.with_name("out"), seed=1), level=level, labels=True)
    return (tables[table] if table else next(iter(tables.values()))).set_index("geoid").drop(columns="level")


def reasons(config):
    with pytest.raises(InputRefused) as refused:
        tallyveil.release(config, config.with_name("out"))
    return refused.value.reasons()


@pytest.mark.parametrize("width", ["", ", width = 10"])
def test_an_id_keeps_its_decimals(office, width):
    levels = f'[{{ name = "tract"{width} }}]'
    persons = "tract,sex\n0010004.00,F\n10004,F\n10004.0,M\n0010005.10,M\n"
    config = office(levels=levels, areas="tract\n0010004.00\n0010005.10\n", persons=persons)
    assert counts(config, "tract").Total.to_dict() == {"0010004.00": 3, "0010005.10": 1}


def test_padding_is_reported(office, command):
    config = office(BY_CODE, TRACTS, "id\n8001001\n8001002\n44007001\n", persons="id,sex\n8001001,F\n")
    status, said = command("check", config)
    assert status == 0 and mentions(note("codes_rewritten", said), "input.areas", "column id") and "08 > 08001" in said


def test_padding_invents_no_area(office):
    config = office(BY_CODE, TRACTS, "id\n44007001\n4400702\n4400703\n", persons="id,sex\n44007001,F\n")
    said = reasons(config)
    assert broken_rules(said) == {"short_code"} and mentions(said, "areas.csv", "column id", "line 3, 4")


@pytest.mark.parametrize(
    ("text", "value"),
    [("1.2000000e+07", 12), ("1.2000000E+07", 12), ("1.2e+07", 12), ("1.2E+07", None), ("1.20000e+07", None)],
)
def test_one_rule_for_exponents_in_ids_and_counts(office, command, text, value):
    for persons in (f"id,sex\n{text},F\n", f"id,sex,count\n12000000,F,{text}\n"):
        status, said = command("check", office(BY_CODE, TRACTS, "id\n12000000\n", persons=persons))
        assert status == (0 if value else 2)
    assert not value or mentions(said, "12,000,000")


def test_bands_take_ranges_and_selections_take_ranges_of_bands(office):
    keys = """persons.attributes.age = { bands = [0, 1, 2, 15, 65], maximum = 120 }
        persons.recodes.stage = { of = "age", groups = { young = "0-14", rest = "15+" } }
        tables.stages.by = ["stage"]
        tables.ages.by = ["age"]"""
    ages = ["<1", "Under 1", "1", "5-9", "100+", "85 and over"]
    config = office(keys, persons="town,age\n" + "".join(f"Alta,{age}\n" for age in ages))
    found = counts(config, "nation", "ages")
    assert found.iloc[0].to_dict() == {"Total": 6, "0": 2, "1": 1, "2-14": 1, "15-64": 0, "65+": 2}
    stages = tallyveil.read_tables(config.with_name("out"), level="nation", labels=True)["stages"]
    assert (stages.young.item(), stages.rest.item()) == (4, 2)
    with pytest.raises(ConfigError, match=naming('"0-9"', '"2-14"')):
        load_config(office(keys.replace("0-14", "0-9"), persons=""))


@pytest.mark.parametrize("age", ["60+", "<5", "10-20", "130+"])
def test_a_range_across_bands_is_refused(office, age):
    config = office(
        "persons.attributes.age = { bands = [0, 1, 15, 65], maximum = 120 }", persons=f"town,age\nAlta,{age}\n"
    )
    assert broken_rules(reasons(config)) == {"unknown_code"}


TWO = 'persons.attributes.sex.values = ["F", "M", "T"]\npersons.attributes.age.values = ["y", "o", "X"]'
CELLS = "town,sex,age,count\nAlta,F,y,10\nAlta,M,y,12\nAlta,F,o,7\nAlta,M,o,9\nBerg,F,y,20\nBerg,M,y,21\n"


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ("Alta,T,y,22\nAlta,T,o,16\nBerg,T,y,41\n", ["column sex", '"T"']),
        ("Alta,T,X,38\nBerg,T,X,41\n", ["column sex", '"T"']),
        ("Alta,T,y,22\nAlta,T,o,16\nAlta,F,X,17\nAlta,M,X,21\n", ["column age", '"X"']),
        ("Cova,F,y,30\nCova,M,y,33\nCova,F,o,7\nCova,M,o,9\n", ["column town"]),
    ],
    ids=["every cell", "the corner", "two margins", "an area"],
)
def test_totals_are_found_by_arithmetic(office, rows, named):
    found = reasons(office(TWO, persons=CELLS + rows))
    assert broken_rules(found) == {"subtotal_rows"} and any(
        mentions(line, *named, "line") for line in found.splitlines()
    )


def test_a_sum_in_most_places_stops_and_one_in_few_passes(office, found):
    rows = CELLS.replace("0\n", "00\n") + "Alta,T,y,112\nAlta,T,o,{}\nBerg,T,y,221\nCova,F,y,9\nCova,T,y,{}\n"
    for exact_or_near in 16, 17:
        assert found(office(TWO, persons=rows.format(exact_or_near, 10)))[0] == {"rows_of_totals"}
    assert not found(office(TWO, persons=rows.format(40, 30)))[0]


def test_the_ones_of_a_sparse_table_are_no_totals(office, found):
    people = pd.DataFrame(np.random.default_rng(1).geometric(0.25, (20_000, 7)) % 20, columns=list("abcdefg")).assign(
        town="Alta"
    )
    keys = "".join(f"persons.attributes.{name}.values = {list(range(20))}\n" for name in "abcdefg")
    rows = people.value_counts().reset_index().to_csv(index=False)
    assert not found(office(keys + 'persons.measure = "tables"', persons=rows))[0]


def test_blank_totals_are_found_beside_real_unknowns(office):
    keys = 'persons.attributes.sex = { values = ["F", "M"], unknown = "U" }'
    said = reasons(office(keys, persons="town,sex,count\nAlta,F,10\nAlta,M,12\nAlta,U,1\nAlta,,23\n"))
    assert broken_rules(said) == {"subtotal_rows"} and mentions(said, "column sex", "blank", "line 5")


def test_totals_that_were_measured_only_get_a_note(office):
    persons, said = CELLS + "Alta,T,y,22\nAlta,T,o,16\nBerg,T,y,41\n", []
    config = office(TWO + '\ninput.no_totals = ["sex"]', persons=persons)
    tallyveil.release(config, config.with_name("first"))
    tallyveil.release(office(TWO, persons=persons), config.with_name("again"), say=said.append)
    assert any(line.startswith("Note (already_charged)") and "rows_of_totals" in line for line in said)


def test_a_fingerprint_never_picks_the_reading(office):
    config = office(levels='[{ name = "tract" }]', areas="tract\n4\n5.01\n", persons="tract,sex\n4,F\n")
    tallyveil.release(config, config.with_name("first"))
    office(levels='[{ name = "tract" }]', areas="tract\n4.00\n5.01\n", persons="tract,sex\n4.00,F\n")
    with pytest.raises(RecordsRefused) as refused:
        tallyveil.release(config, config.with_name("out"))
    assert mentions(refused.value.reasons(), "revision = 2")


@pytest.mark.parametrize(
    ("attribute", "last", "finding"),
    [
        ('{ bands = [0, 65], unknown = "none" }', {"65+": 1, "none": 2}, None),
        ("{ bands = [0, 65], unknown = 99 }", {"65+": 1, "99": 2}, None),
        ('{ bands = [0, 99, 100], unknown = "none" }', {"100+": 0, "none": 2}, None),
        ("{ bands = [0, 65] }", None, "missing_counted"),
        ("{ values = [30, 70, 99] }", {"70": 1, "99": 2}, "missing_listed"),
    ],
)
def test_a_declared_missing_code(office, found, attribute, last, finding):
    config = office(f"persons.attributes.age = {attribute}", persons="")
    frame = pd.DataFrame({"town": "Alta", "age": [30.0, 70, 99, 99]})
    pyreadstat.write_sav(frame, config.with_name("persons.csv"), missing_ranges={"age": [99]})
    assert set.union(*found(config)) == {finding} - {None}
    assert last is None or counts(config, "nation").iloc[0, -2:].to_dict() == last


@pytest.mark.parametrize(
    ("keys", "stops"),
    [
        ("{ bands = [0, 65], maximum = 999, unknown = 999 }", {"labelled_code"}),
        ("{ bands = [0, 65], unknown = 98 }", {"no_maximum"}),
        ("{ bands = [0, 65], unknown = [98, 999] }", set()),
        ('{ bands = [0, 65], unknown = 999, numbers = "codes" }', set()),
        ("{ bands = [0, 95], unknown = [98, 999] }", {"labelled_code"}),
        (
            '{ values = [30, 90, 98, 999], numbers.90 = "90-95" }\ntables = { n.by = ["age"], m.mean = "age" }',
            {"labelled_code"},
        ),
        ("{ values = [30, 90, 98, 999] }", set()),
        ('{ values = [30, 90, 98, 999] }\ntables = { n.by = ["age"], m.mean = "age" }', {"labelled_code"}),
    ],
)
def test_a_code_is_not_counted_as_a_number(office, found, keys, stops):
    config, frame = (
        office(f"persons.attributes.age = {keys}", persons=""),
        pd.DataFrame({"town": "Alta", "age": [30, 90, 98, 999]}),
    )
    labels = {"age": {90: "90 or more", 98: "Refused"}}
    pyreadstat.write_dta(frame, config.with_name("persons.csv"), variable_value_labels=labels)
    assert found(config)[0] == stops


@pytest.mark.parametrize(("keys", "stops"), [("", {"labelled_code"}), (", 1900-01-01", set())])
def test_a_labelled_date_is_no_birth(office, found, keys, stops):
    age = f'{{ bands = [0, 65], maximum = 120, age_on = 2011-03-27, unknown = ["none"{keys}] }}'
    config, placeholder = office(f"persons.attributes.age = {age}", persons=""), 10_010_390_400.0
    pyreadstat.write_sav(
        pd.DataFrame({"town": "Alta", "age": [placeholder, 1.3e10, 1e14]}),
        config.with_name("persons.csv"),
        variable_format={"age": "EDATE10"},
        variable_value_labels={"age": {placeholder: "Unknown"}},
        missing_ranges={"age": [1e14]},
    )
    assert found(config)[0] == stops


def test_a_charge_of_the_first_edition_finishes_as_it_was_read(office, home, monkeypatch):
    keys = """persons.attributes.age = { values = [1, 2, 3, 9], labels = ["0-1", "2-3 years", "4+", "Refused"] }
        tables.young = { by = [], where.age = "0-3" }
        tables.ages.by = ["age"]
        tables.mean.mean = "age"
        """
    persons, said = "town,age\nAlta,1\nAlta,3\nBerg,3\n", []
    config = office(keys, persons=persons)
    with monkeypatch.context() as patch:
        patch.setattr("tallyveil.spec.config.LANGUAGE", None)
        with tallyveil.open_release(config, config.with_name("halted")) as steps:
            steps.prepare()
            steps.measure()
    before = Ledger(home / "ledger.sqlite").accounts()

    def young(name):
        release = tallyveil.release(config, config.with_name(name), say=said.append)
        return tallyveil.read_tables(release, "young", level="nation")["young"].iloc[0, -1]

    assert young("old") == 3 and any(line.startswith("Note (first_edition)") for line in said)
    office(keys.replace('"Refused"]', '"Refused"], unknown = 9') + "edition = 2", persons=persons)
    assert young("mended") == 1 and Ledger(home / "ledger.sqlite").accounts() == before


def test_a_guessed_encoding_stops_only_what_would_be_published_in_it(office, found):
    areas, persons = "region,town\nN,Plzeň\nN,Brno\n", "town,sex,name\nBrno,F,Jiří\n"
    assert found(office(areas=areas, persons=persons.encode("cp1250"))) == (set(), {"code_page"})
    names = "town,name\nBrno,Třebíč\n".encode("cp1250")
    assert found(office(areas="region,town\nN,Brno\n", persons=persons, names=names))[0] == {"guessed_encoding"}
    files = {"areas": areas.encode("cp1250"), "persons": persons}
    assert found(office(**files))[0] == {"guessed_encoding"}
    assert counts(office(SEXES + '\ninput.encoding = "cp1250"', **files), "town").Total.to_dict() == {
        "Brno": 1,
        "Plzeň": 0,
    }


@pytest.mark.parametrize(
    "keys", ['persons.attributes.sex.values = ["F", "dívčí"]', SEXES + '\ninput.skip.persons.sex = "dívčí"']
)
def test_a_guessed_encoding_is_named_where_it_would_decide_a_value_or_a_row(office, command, keys):
    persons = "town,sex\nAlta,F\nAlta,dívčí\n".encode("cp1250")
    status, said = command("check", office(keys, persons=persons))
    assert status == 2 and "input.encoding" in said
    assert command("check", office(keys + '\ninput.encoding = "cp1250"', persons=persons))[0] == 0
