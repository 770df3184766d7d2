"""Bad input gets exit status 2, with the cause and the fix. Nothing is spent or published."""

import gzip

import pandas as pd
import pytest
from censuses import Census, block
from registers import AREAS, CONFIG, counted, people, spent, write_register

import tallyveil

BLOCKS = {"111": block(5, 2, homes=3), "112": block(9, homes=4, facilities={"1": 3, "3": 2}), "113": block()}
FIRST, SECOND, EMPTY = "010010001001001", "010010001001002", "010010001001003"


@pytest.fixture
def refused(command, home, tmp_path):
    def check(config, *phrases):
        with pytest.raises(tallyveil.InputRefused) as caught:
            tallyveil.release(config, tmp_path / "out")
        assert spent(home) == 0 and not (tmp_path / "out").exists() and not list(home.rglob("*.parquet"))
        status, printed = command("check", config)
        assert status == caught.value.exit_status == 2 and caught.value.reasons() in printed
        assert "SECRET" not in printed and "Traceback" not in printed
        for phrase in phrases:
            assert phrase in printed
        return caught.value

    return check


@pytest.mark.parametrize(
    ("file", "row", "cause", "fix"),
    [
        ("persons", f"{FIRST},0,2,1,64,1", "column CENRACE, line 7: A value is not among", "declare it"),
        ("persons", f"{FIRST},0,,1,01,1", "column VOTING_AGE, line 7: An attribute is blank", "`unknown`"),
        ("persons", f"{EMPTY},0,2,1,01,1", "line 7: A person lives in an area that has no unit", "Add the unit"),
        ("persons", f"{FIRST},1,2,1,01,1", "no unit of their residence type", "Add the unit"),
        ("persons", f"{SECOND},3,1,1,01,1", "line 7: A record has a combination", "Correct the record"),
        (
            "persons",
            f"{SECOND},1,2,1,01,99997",
            "more people than `max_per_unit`",
            "never the largest that the records show",
        ),
        ("persons", f"{FIRST},0,2,1,01,1,SECRET", "line 7: the row has 7 values", "Put quotes"),
        ("persons", f"{FIRST},0,2", "line 7: the row has 3 values", "not cut short"),
        ("persons", "4.4007E+14,0,2,1,01,1", "scientific notation", "formatted as text"),
        ("persons", "01001000100,0,2,1,01,21", "does not have the declared width", "a total of other rows"),
        ("persons", "Total,0,2,1,01,21", "The row is a total", "Remove it"),
        ("persons", "010010001009999,0,2,1,01,1", "not on the list of areas", "add the area"),
        ("persons", f"{FIRST},0,2,1,01,-1", "column count, line 7: A count must be a whole number", "Correct it"),
        ("persons", f"{FIRST},0,2,1,01,1.234", "one or a thousand", "Correct it"),
        ("units", f"{FIRST},5,0,1", "units.csv, line 6: Units hold fewer people", "Remove the unit"),
        ("areas", f"{FIRST},", "on the list of areas more than once", "Keep one row"),
    ],
    ids=lambda value: value[:26],
)
def test_a_bad_row_under_the_us_preset(file, row, cause, fix, refused, tmp_path):
    config = Census(BLOCKS, preset=True, has_areas=True).write(tmp_path)
    with (tmp_path / f"{file}.csv").open("a") as table:
        table.write(row)
    refused(config, cause, fix)


@pytest.mark.parametrize(
    ("damage", "phrases"),
    [
        (lambda content: b"", ["is empty", "needs a header"]),
        (lambda content: content.splitlines()[0], ["at least one record", "exported whole"]),
        (lambda content: gzip.compress(content)[:-20], ["cut short", "export it again"]),
        (lambda content: content.replace(b"sex", b"SECRET"), ["has no column sex", "rename it"]),
    ],
)
def test_a_damaged_file(damage, phrases, refused, tmp_path):
    config = write_register(tmp_path)
    (tmp_path / "people.csv").write_bytes(damage((tmp_path / "people.csv").read_bytes()))
    refused(config, *phrases)


def test_only_the_file_in_the_workspace_quotes_values(refused, tmp_path):
    frame = people()
    frame.loc[[3, 40], "age"] = ["SECRET", "121"]
    error = refused(write_register(tmp_path, frame), "people.csv, column age, line 5, 42")
    assert "'SECRET', '121'" in error.path.read_text()


def test_an_area_under_two_parents(refused, tmp_path):
    refused(write_register(tmp_path, people().assign(county="Luna")), "people.csv", "two parents", "within_parent")
    config = CONFIG.replace('{ name = "county" }', '{ name = "state" }, { name = "county" }')
    refused(write_register(tmp_path, areas=AREAS.assign(state=list("AABBB")), config=config), "areas.csv, line 4")


def test_two_spellings_of_an_area(refused, tmp_path):
    areas = AREAS.assign(county=["Doña Ana", "Doña Ana", "DOÑA ANA", "Luna", "Luna"])
    refused(write_register(tmp_path, areas=areas), "areas.csv, column county, line 4", "Spell it one way")


def test_subtotals_that_would_pass_for_unknown_values(refused, command, tmp_path):
    frame = people().query("origin != ''")
    rows = pd.concat([counted(frame), counted(frame.assign(origin=""))])
    refused(
        write_register(tmp_path, rows), "column origin", "where it is blank", "look like totals", "`input.no_totals`"
    )
    confirmed = CONFIG.replace('"people.csv"', '"people.csv"\nno_totals = ["origin"]')
    assert command("check", write_register(tmp_path, rows, config=confirmed))[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("persons =", "person =", 'input.person: "person" is not known. Did you mean "persons"?'),
        ("rho = 1", "rho = 0", "budget.rho is 0. A budget must be positive"),
        ("rho = 1", "epsilon = -1", "budget.epsilon is -1. A budget must be positive"),
        ("rho = 1", "rho = nan", "budget.rho: must be a number"),
        ("rho = 1", "", "There is no budget for persons. Set `rho` or `epsilon`"),
        ("rho = 1", "rho = 1\n[persons.budget.queries]\ntotal = 0.5\nsex = 0.4", "add to 0.9, and must add to exactly"),
        ("rho = 1", "rho = 1,5", "is not valid TOML"),
        ('areas = "areas.csv"', "", "a public list of all areas must give the geography"),
    ],
)
def test_a_bad_configuration(old, new, message, command, home, tmp_path):
    config = write_register(tmp_path, config=CONFIG.replace(old, new))
    status, printed = command("release", config, "--out", tmp_path / "out")
    assert status == 2 and message in printed
    assert spent(home) == 0 and not (tmp_path / "out").exists()
