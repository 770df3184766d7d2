"""Bad input gets exit status 2, with the cause and the fix. Nothing is spent or published."""

import gzip

import pandas as pd
import pytest
from censuses import Census, block
from messages import broken_rules, mentions
from registers import AREAS, CONFIG, counted, people, spent, write_register

import tallyveil

BLOCKS = {"111": block(5, 2, homes=3), "112": block(9, homes=4, facilities={"1": 3, "3": 2}), "113": block()}
FIRST, SECOND, EMPTY = "010010001001001", "010010001001002", "010010001001003"


@pytest.fixture
def refused(command, home, tmp_path):
    def check(config, rule, *named):
        """`rule` is the rule that is broken, or None where the file cannot be read as far as the rules."""
        with pytest.raises(tallyveil.InputRefused) as caught:
            tallyveil.release(config, tmp_path / "out")
        assert spent(home) == 0 and not (tmp_path / "out").exists() and not list(home.rglob("*.parquet"))
        status, printed = command("check", config)
        assert status == caught.value.exit_status == 2 and caught.value.reasons() in printed
        assert "SECRET" not in printed and "Traceback" not in printed
        assert rule in broken_rules(printed) if rule else not broken_rules(printed), printed
        assert mentions(caught.value.reasons(), *named), printed
        return caught.value

    return check


@pytest.mark.parametrize(
    ("file", "row", "rule", "named"),
    [
        ("persons", f"{FIRST},0,2,1,64,1", "unknown_code", ["column CENRACE", "line 7"]),
        ("persons", f"{FIRST},0,,1,01,1", "blank_value", ["column VOTING_AGE", "line 7", "`unknown`"]),
        ("persons", f"{EMPTY},0,2,1,01,1", "no_unit", ["line 7"]),
        ("persons", f"{FIRST},1,2,1,01,1", "no_unit", ["line 7"]),
        ("persons", f"{SECOND},3,1,1,01,1", "structural_zero", ["line 7"]),
        ("persons", f"{SECOND},1,2,1,01,99997", "too_many_residents", ["line 4", "`max_per_unit`"]),
        ("persons", f"{FIRST},0,2,1,01,1,SECRET", None, ["line 7", "7 values", 6]),
        ("persons", f"{FIRST},0,2", None, ["line 7", "3 values", 6]),
        ("persons", "4.4007E+14,0,2,1,01,1", "scientific_code", ["line 7"]),
        ("persons", "01001000100,0,2,1,01,21", "malformed_area", ["line 7"]),
        ("persons", "Total,0,2,1,01,21", "total_row", ["line 7"]),
        ("persons", "010010001009999,0,2,1,01,1", "unlisted_area", ["line 7"]),
        ("persons", f"{FIRST},0,2,1,01,-1", "bad_count", ["column count", "line 7"]),
        ("persons", f"{FIRST},0,2,1,01,1.234", "bad_count", ["column count", "line 7"]),
        ("units", f"{FIRST},5,0,1", "too_few_residents", ["line 6"]),
        ("areas", f"{FIRST},", "listed_twice", ["line 5"]),
    ],
    ids=lambda value: "" if isinstance(value, list) else None,
)
def test_a_bad_row_under_the_us_preset(file, row, rule, named, refused, tmp_path):
    config = Census(BLOCKS, preset=True, has_areas=True).write(tmp_path)
    with (tmp_path / f"{file}.csv").open("a") as table:
        table.write(row)
    refused(config, rule, "units.csv" if rule == "too_many_residents" else f"{file}.csv", *named)


@pytest.mark.parametrize(
    ("damage", "rule", "named"),
    [
        (lambda content: b"", None, ["people.csv", "empty", "header"]),
        (lambda content: content.splitlines()[0], "rows", ["input.persons"]),
        (lambda content: gzip.compress(content)[:-20], None, ["people.csv", "cut short"]),
        (lambda content: content.replace(b"sex", b"SECRET"), None, ["people.csv", "column sex"]),
    ],
)
def test_a_damaged_file(damage, rule, named, refused, tmp_path):
    config = write_register(tmp_path)
    (tmp_path / "people.csv").write_bytes(damage((tmp_path / "people.csv").read_bytes()))
    refused(config, rule, *named)


def test_only_the_file_in_the_workspace_quotes_values(refused, tmp_path):
    frame = people()
    frame.loc[[3, 40], "age"] = ["SECRET", "121"]
    error = refused(write_register(tmp_path, frame), "unknown_code", "people.csv", "column age", "line 5, 42")
    assert "'SECRET', '121'" in error.path.read_text()


def test_an_area_under_two_parents(refused, tmp_path):
    refused(write_register(tmp_path, people().assign(county="Luna")), "two_parents", "people.csv", "within_parent")
    config = CONFIG.replace('{ name = "county" }', '{ name = "state" }, { name = "county" }')
    refused(
        write_register(tmp_path, areas=AREAS.assign(state=list("AABBB")), config=config),
        "two_parents",
        "areas.csv",
        "line 4",
    )


def test_two_spellings_of_an_area(refused, tmp_path):
    areas = AREAS.assign(county=["Doña Ana", "Doña Ana", "DOÑA ANA", "Luna", "Luna"])
    refused(write_register(tmp_path, areas=areas), "two_spellings", "areas.csv", "column county", "line 4")


def test_subtotals_that_would_pass_for_unknown_values(refused, command, tmp_path):
    frame = people().query("origin != ''")
    rows = pd.concat([counted(frame), counted(frame.assign(origin=""))])
    refused(write_register(tmp_path, rows), "subtotal_rows", "column origin", "blank", "`input.no_totals`")
    confirmed = CONFIG.replace('"people.csv"', '"people.csv"\nno_totals = ["origin"]')
    assert command("check", write_register(tmp_path, rows, config=confirmed))[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("persons =", "person =", ["input.person", '"persons"']),
        ("rho = 1", "rho = 0", ["budget.rho", "1e-9"]),
        ("rho = 1", "epsilon = -1", ["budget.epsilon", "1e-9"]),
        ("rho = 1", "rho = nan", ["budget.rho", "number"]),
        ("rho = 1", "", ["persons", "`rho`", "`epsilon`"]),
        ("rho = 1", "rho = 1\n[persons.budget.queries]\ntotal = 0.5\nsex = 0.4", ["persons.budget.queries", 0.9]),
        ("rho = 1", "rho = 1,5", ["release.toml", "TOML", "line 9"]),
        ('areas = "areas.csv"', "", ["input.areas"]),
    ],
)
def test_a_bad_configuration(old, new, named, command, home, tmp_path):
    config = write_register(tmp_path, config=CONFIG.replace(old, new))
    status, printed = command("release", config, "--out", tmp_path / "out")
    assert status == 2 and mentions(printed, *named), printed
    assert spent(home) == 0 and not (tmp_path / "out").exists()
