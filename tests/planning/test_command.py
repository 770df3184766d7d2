"""`tallyveil plan` as a user runs it."""

import json
import subprocess
import sys

import pytest
from messages import mentions
from planning.countries import country

from tallyveil.cli import main

WATCHED = """
import sys
from tallyveil.cli import main
sys.addaudithook(lambda event, details: event == "open" and "persons.csv" in str(details[0]) and sys.exit("opened"))
try:
    main()
finally:
    assert "prefect" not in sys.modules
"""


@pytest.fixture
def plan(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tallyveil", "plan", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_nothing_confidential_is_read_and_nothing_is_spent(plan, tmp_path, home):
    config = country(3, 3, has_areas=True).write(tmp_path)
    words = [config, "--json", "--target", "block totals within 5"]
    first = subprocess.run([sys.executable, "-c", WATCHED, "plan", *words], capture_output=True, text=True, check=True)
    page = (tmp_path / "plan.html").read_text()
    (tmp_path / "persons.csv").unlink()
    # Which homes are occupied is confidential too. Only their number is an invariant.
    units = tmp_path / "units.csv"
    assert ",0,2," in units.read_text()
    units.write_text(units.read_text().replace(",0,2,", ",0,1,"))
    assert plan(*words) == (0, first.stdout)
    assert (tmp_path / "plan.html").read_text() == page
    assert json.loads(first.stdout)["proposal"]["targets"][0]["proposed"] <= 5
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_the_page_has_a_chart_for_each_table_and_keeps_text_as_text(plan, tmp_path):
    config = country(2, 2, budget="epsilon = 2").write(tmp_path)
    config.write_text(config.read_text().replace("tiny", "[b]<i>") + '[tables.ages]\nby = ["age"]\ntitle = "<script>"')
    status, said = plan(config, "--epsilon", 1, "--epsilon", 8, "--out", "new/page.html")
    assert status == 0
    assert '"[b]<i>"' in said
    assert "epsilon 2 (rho 0.04" in said
    page = (tmp_path / "new" / "page.html").read_text()
    assert page.count("<svg") == 2
    assert not any(text in page for text in ("<script>", "<i>", "src=", 'href="http'))


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--out", "units.csv"], ["units.csv", "--out"]),
        (["--out", "."], ["directory", "--out"]),
        (["--epsilon", "nan"], ["epsilon", "nan", 0.001]),
        (["--reserve", "1"], ["reserve", 0.001, 0.9]),
        (["--target", "block totals"], ['"block totals"', "within"]),
    ],
)
def test_bad_arguments_are_refused_and_change_no_file(plan, tmp_path, words, named):
    config = country(2, 2).write(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    status, said = plan(config, *words)
    assert status == 2
    assert mentions(said, *named)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_a_missing_or_faulty_unit_file_is_refused(plan, tmp_path):
    config, units = country(2, 2).write(tmp_path), tmp_path / "units.csv"
    units.write_text(units.read_text() + "111,9,1,1\n")
    status, said = plan(config)
    assert (status, "column GQTYPE_PL" in said) == (2, True)
    units.unlink()
    status, said = plan(config)
    assert (status, mentions(said, "input.units", "units.csv")) == (2, True)


@pytest.mark.parametrize("invariant", ["", 'invariant_total = "town"'])
def test_one_level_and_no_attributes(plan, tmp_path, invariant):
    (tmp_path / "towns.csv").write_text("town\nA\nB\nC\n")
    config = tmp_path / "release.toml"
    config.write_text(
        'dataset = "a"\ninput = { persons = "absent.csv", areas = "towns.csv" }\nbudget.rho = 1\n'
        f'geography.levels = [{{ name = "town" }}]\n[persons]\n{invariant}'
    )
    status, said = plan(config, "--target", "town totals within 5")
    assert status == 0
    assert mentions(said, "exactly", "whatever") == bool(invariant)


def test_rhode_island(plan, shared_data):
    status, said = plan(shared_data / "rhode-island-2010" / "release-with-areas.toml", "--json")
    made = json.loads(said)
    (present,) = (budget for budget in made["budgets"] if budget["present"])
    assert (status, round(present["epsilon"], 2)) == (0, 17.44)
    assert [split["split_by"] for split in made["splits"]] == [["place"], [], ["town"]]
    assert [finding["kind"] for finding in made["waste"]] == ["invariant", "only_children"]


def test_a_lifetime_budget_is_divided_and_a_steady_register_gains_the_root_of_its_periods(plan, tmp_path):
    config = country(3, 3, has_areas=True).write(tmp_path)
    status, said = plan(config, "--periods", 4, "--lifetime", 8, "--json")
    series = json.loads(said)["series"]
    assert status == 0 and series["periods"] == 4 and 7.9 < series["lifetime"]["epsilon"] <= 8
    assert mentions(plan(config, "--periods", 4)[1], "ledger limit")
    for words in (["--lifetime", 8], ["--periods", 0], ["--periods", 10**6], ["--periods", 3, "--lifetime", -1]):
        assert plan(config, *words)[0] == 2
