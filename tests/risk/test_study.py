"""Whole studies of small invented places."""

import json
import re
import stat

import numpy as np
import pandas as pd
import pytest
from programmes import errors, invent
from registers import people, write_register

import tallyveil
from tallyveil.errors import ConfigError, InputRefused, TallyveilError
from tallyveil.risk import methods, territory
from tallyveil.risk.page import METHODS
from tallyveil.risk.study import Study
from tallyveil.runtime.workspace import Workspace

# No table crosses all three of sex, stage and work, so the search has to put them together.
CONFIG = """
dataset = "<b>isles"
budget.rho = 0.05
input = { persons = "persons.csv", areas = "areas.csv" }
geography.levels = [{ name = "region" }, { name = "town" }]
[persons]
invariant_total = "region"
structural_zeros = [{ age = "0-9", work = ["farm", "shop"] }]
recodes.stage = { of = "age", bands = [0, 20] }
[persons.attributes]
sex.values = ["f", "m"]
age.bands = [0, 10, 20, 40, 65]
work.values = ["none", "farm", "shop"]
born.values = ["here", "near", "far"]
[households]
id = "household"
attributes.size = { members = {}, bands = [1, 2, 3] }
[tables]
ages.by = ["sex", "age"]
age_work.by = ["age", "work"]
sex_work.by = ["sex", "work"]
born = { by = ["born", "stage"], down_to = "nation" }
sizes = { universe = "households", by = ["size"] }
"""
BY = {"ages": ["sex", "age"], "age_work": ["age", "work"], "sex_work": ["sex", "work"], "born": ["born", "stage"]}
INPUTS = invent(people=320, towns=(10, 10, 10, 10))
PERSONS = INPUTS["persons"].assign(
    household=lambda rows: rows.town + (rows.groupby("town").cumcount() // 2).astype(str)
)


def write(folder, persons=PERSONS, config=CONFIG):
    persons.to_csv(folder / "persons.csv", index=False)
    INPUTS["areas"].to_csv(folder / "areas.csv", index=False)
    (folder / "release.toml").write_text(config)
    return folder / "release.toml"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("villages")
    config = write(folder)
    return config, tallyveil.release(config, folder / "release", seed=1, home=folder / "home", say=lambda text: None)


def alerts(out):
    """The text of the page's warning banners."""
    return "".join(re.findall(r'(?s)<p class="banner bad">(.*?)</p>', (out / "risk.html").read_text()))


def study(config, release, out, known=("sex", "age"), secret=("work",), swap_share=0.5, home=None):
    Study.open(config, release, known, secret, swap_share, out).run(Workspace.open(home))
    return json.loads((out / "risk.json").read_text())


@pytest.fixture(scope="module")
def figures(made):
    return study(*made, made[0].with_name("risk"), home=made[0].with_name("home"))


def test_exact_tables_of_small_villages_give_their_people_away(figures):
    alone = PERSONS.groupby(["town", "sex", "age"]).work.transform("size") == 1
    sharing = PERSONS.groupby(["town", "work"]).work.transform("size")
    standing_out = alone & (sharing < sharing.groupby(PERSONS.town).transform("max"))
    assert figures["guesses"]["standing_out"]["people"] == standing_out.sum() > 20
    exact, released = (figures["methods"][name] for name in ("unprotected", "tallyveil"))
    assert exact["scores"]["standing_out"]["disclosed"] > 0.9 and exact["scores"]["everyone"]["agreement"] > 0.95
    assert exact["misfit"] < 0.01 and released["misfit"] < 0.01
    assert released["scores"]["standing_out"]["disclosed"] < 0.4
    for name in ("swapping", "cell_key"):
        assert 0.2 < figures["methods"][name]["scores"]["standing_out"]["disclosed"] < 0.8


def test_errors_are_those_of_the_published_tables_and_only_cell_keys_do_not_add_up(made, figures):
    found = errors({"tables": {name: {"by": by} for name, by in BY.items()}}, made[1], PERSONS)
    error = figures["methods"]["tallyveil"]["error"]
    assert error["cell"] == pytest.approx(abs(np.concatenate([e.ravel() for e in found.values()])).mean())
    for level, mean in error["levels"].items():
        assert mean == pytest.approx(abs(np.hstack([e for (_, at), e in found.items() if at == level])).mean())
    swapping = figures["methods"]["swapping"]["error"]["levels"]
    assert swapping["nation"] == 0 < swapping["town"] and figures["swapping"]["of"] == "households"
    assert figures["methods"]["cell_key"]["error"]["filled_cell"] == pytest.approx(0.8, abs=0.08)
    additivity = {name: outcome["additivity"] for name, outcome in figures["methods"].items()}
    keyed = additivity.pop("cell_key")
    assert keyed["tables"] == 3 * 45 + 1 > keyed["failing"] >= keyed["within"] > 80 and keyed["across"] == 3 * 5
    assert [each["failing"] for each in additivity.values()] == [0, 0, 0] and figures["tables_left_out"] == ["sizes"]


def test_a_cube_is_rebuilt_from_its_tables_alone(tmp_path):
    """Its microdata are exact at this budget. Of its tables, one shows a part of the people, and none shows origin."""
    config = write_register(tmp_path, people())
    tables = '[tables]\nages.by = ["age"]\nmen = { by = ["age"], where = { sex = "1" } }\n'
    config.write_text(config.read_text().replace("rho = 1", "rho = 1e6") + tables)
    release = tallyveil.release(config, tmp_path / "release", seed=1)
    shown = study(config, release, tmp_path / "shown", ["age"], ["sex"], swap_share=0)
    assert [shown["methods"][name]["scores"]["everyone"]["agreement"] for name in ("swapping", "tallyveil")] == [1, 1]
    hidden = study(config, release, tmp_path / "hidden", ["age", "sex"], ["origin"])
    assert hidden["methods"]["tallyveil"]["scores"]["everyone"]["agreement"] < 0.8
    assert hidden["microdata"]["everyone"]["whole_agreement"] == 1 and hidden["swapping"]["of"] == "persons"
    assert "%" not in alerts(tmp_path / "shown")
    assert f"{hidden['microdata']['everyone']['precision']:.0%}" in alerts(tmp_path / "hidden")


@pytest.mark.parametrize(("limit", "value", "level"), [("MOST_PEOPLE", 200, "region"), ("MOST_CELLS", 300, "town")])
def test_past_a_limit_whole_areas_are_sampled_and_the_page_says_so(made, tmp_path, monkeypatch, limit, value, level):
    monkeypatch.setattr(territory, limit, value)
    found = study(*made, tmp_path / "out")
    sample, exact = found["sample"], found["methods"]["unprotected"]
    assert (sample["level"], sample["of_people"]) == (level, 320) and 0 < sample["areas"] < sample["of_areas"]
    assert 0 < found["guesses"]["everyone"]["people"] <= 200 and exact["scores"]["everyone"]["agreement"] > 0.9
    assert next(iter(exact["error"]["levels"])) == level and found["tables_left_out"] == ["born", "sizes"]
    assert re.search(rf"(?s)\b{sample['areas']}\b.*\b{sample['of_areas']}\b.*{level}", alerts(tmp_path / "out"))


def test_a_leaf_past_the_limit_is_refused(made, tmp_path, monkeypatch):
    monkeypatch.setattr(territory, "MOST_PEOPLE", 5)
    with pytest.raises(InputRefused) as caught:
        study(*made, tmp_path / "out")
    assert re.search(r"\b5\b.*town", caught.value.reasons()) and "town" not in str(caught.value)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--known sex,stag --secret work", '"stag".*"stage"'),
        ("--known sex --known work --secret work", '--known .*--secret.*"work"(?!.*")'),
        ("--known stage --secret age", '"stage".*"age"'),
        ("--known , --secret work", '--known [^"]*sex, age'),
        ("--known town --secret work", '--known: "town"(?!.*sex, age)'),
        ("--known sex --secret size", '--secret: "size".*households'),
        ("--known sex --secret work --swap-share 50", "--swap-share .*50"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(made, tmp_path, command, words, message):
    status, said = command("risk", *made, *words.split(), "--out", tmp_path / "out")
    assert status == 2 and re.search(message, said) and not (tmp_path / "out").exists()


def test_a_release_of_other_data_is_refused(made, tmp_path):
    with pytest.raises(ConfigError, match=r"isles.*moors"):
        study(write(tmp_path, config=CONFIG.replace("isles", "moors")), made[1], tmp_path / "out")
    with pytest.raises(InputRefused) as caught:
        study(write(tmp_path, PERSONS[1:]), made[1], tmp_path / "out")
    other_totals = caught.value.reasons()
    config = write(tmp_path, PERSONS.replace({"town": {"t0-000": "new"}}))
    pd.concat([INPUTS["areas"], pd.DataFrame({"region": ["r0"], "town": "new"})]).to_csv(tmp_path / "areas.csv")
    with pytest.raises(InputRefused) as caught:
        study(config, made[1], tmp_path / "out")
    other_areas = caught.value.reasons()
    assert str(made[1]) in other_totals and str(made[1]) in other_areas and other_totals != other_areas
    assert not (tmp_path / "out").exists()


def test_the_result_overwrites_nothing_stays_out_of_releases_and_is_no_release(made, figures, command):
    result = made[0].with_name("risk")
    for out, named in ((result, result), (made[1] / "risk", made[1])):
        with pytest.raises(ConfigError, match=re.escape(str(named))):
            study(*made, out)
    assert not (made[1] / "risk").exists()
    assert {path.name for path in result.iterdir()} == {"CONFIDENTIAL.txt", "risk.html", "risk.json"}
    assert all("CONFIDENTIAL" in path.read_text() for path in result.iterdir())
    assert [stat.S_IMODE(path.stat().st_mode) for path in (result, *result.iterdir())] == [0o700, 0o600, 0o600, 0o600]
    assert command("verify", result)[0] == 2


def test_an_unforeseen_error_stays_in_the_workspace(made, tmp_path, home, monkeypatch):
    monkeypatch.setattr(methods, "rebuild", lambda *arguments: int("zelda"))
    with pytest.raises(TallyveilError) as caught:
        study(*made, tmp_path / "out")
    assert "zelda" not in str(caught.value) and caught.value.__context__ is None
    assert "zelda" in next((home / "errors").iterdir()).read_text() and not (tmp_path / "out").exists()


def test_a_study_repeats_its_figures_spends_nothing_and_leaves_nothing(made, figures, tmp_path, home):
    """`tests/released` runs the flow, and looks in its database."""
    assert study(*made, tmp_path / "out") == figures
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_the_page_fits_a_phone_and_gives_its_answer_first(made, figures, browser):
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.goto((made[0].with_name("risk") / "risk.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    answer, scores = page.locator(".answer"), figures["methods"]["tallyveil"]["scores"]
    assert f"{scores['standing_out']['precision']:.0%}" in answer.inner_text()
    assert answer.bounding_box()["y"] < 600 and page.locator("svg").count() == 2
    assert "<b>isles" in page.inner_text("h1")
    verdict = page.locator("li", has=page.locator("b", has_text=METHODS["cell_key"])).first.inner_text()
    assert "less accurate" in verdict  # which way the comparison goes shows only in words
