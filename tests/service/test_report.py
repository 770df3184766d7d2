import json
import re
import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest
from service.series import deliver, write_register

from tallyveil.errors import GateFailed
from tallyveil.gate.verification import verify
from tallyveil.published.opening import Published
from tallyveil.report import movement
from tallyveil.report.release import note_page, report_page
from tallyveil.runtime.atomic import sha256, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import load_config
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.publish import publish, record_approval
from tallyveil.steps.reconcile import reconcile
from tallyveil.steps.run import open_run
from tallyveil.steps.validate import validate

MARKUP = "<script>alert(1)</script>"


def release(config, period, previous=None, spoil=lambda candidate: None, review=lambda candidate: None):
    out, workers, loaded = config.parent / period, Workers(), load_config(config, period)
    with open_run(loaded, out, seed=1, workspace=Workspace.open(config.parent / "workspace"), follows=previous) as run:
        prepare(run)
        charge(run, workers)
        for level in loaded.specification.hierarchy.names:
            measure(run, level, workers)
        candidate = run.candidate()
        reconcile(candidate, workers)
        spoil(candidate)
        validate(candidate, workers)
        review(candidate)
        publish(candidate, out, workers)
    return out


def facts_in(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    config = write_register(folder, dataset=f"{MARKUP} register", label=MARKUP)
    for period, people in (("2024", 400), ("2025", 460), ("2026", 470)):
        deliver(folder / "incoming" / f"{period}.csv", people)
    first = release(config, "2024")
    return config, first, release(config, "2025", first)


def test_the_page_is_the_json_and_loads_nothing(small_release):
    page = (small_release / "report.html").read_text()
    assert page == report_page(facts_in(small_release))
    assert not re.search(r"<script|<link|<img|https?:|@import|href=\"(?!#|quality.html)", page)
    assert page.index("NOT PRIVATE") < page.index("Is it safe?") < page.index("Passed.") < page.index("Technical annex")
    note = (small_release / "quality.html").read_text()
    assert 'href="quality.html"' in page and 'href="report.html"' in note
    assert note.index("Is it safe?") < note.index("How accurate is it?") < note.index("<svg")
    assert note == note_page(facts_in(small_release)) and "NOT PRIVATE" in note
    assert not re.search("spine|kernel|pyomo", page.partition("Technical annex")[0] + note, re.IGNORECASE)
    assert "epsilon 17.44" in page
    assert {"report.html", "report.json", "quality.html"} <= Published.open(small_release).manifest.files.keys()


def test_budget_and_noise_are_those_of_the_measurements(small_release):
    persons = facts_in(small_release)["budget"][0]
    assert sum(query["share"] for level in persons["levels"] for query in level["queries"].values()) == pytest.approx(1)
    declared = duckdb.sql(
        f"""SELECT query, sqrt(max(variance)) FROM '{small_release}/measurements/persons*.parquet'
            WHERE level = 'block' GROUP BY 1"""
    ).fetchall()
    assert {name: query["noise"] for name, query in persons["levels"][-1]["queries"].items()} == pytest.approx(
        dict(declared)
    )


def test_movement_and_the_worked_family_agree_with_the_published_files(small_release):
    facts = facts_in(small_release)
    rows = duckdb.sql(
        f"""SELECT geoid, "values"[1], P0010001 FROM '{small_release}/measurements/persons*.parquet'
            JOIN '{small_release}/tables/P1/*.parquet' USING (level, geoid)
            WHERE level = 'block' AND query = 'total'"""
    ).fetchall()
    moves = np.array([published - noisy for _, noisy, published in rows])
    (stated,) = [
        m for m in facts["movement"] if (m["universe"], m["level"], m["query"]) == ("persons", "block", "total")
    ]
    assert (stated["areas"], stated["sampled"]) == (len(rows), False)
    assert stated["moved"] == pytest.approx(np.sqrt(np.mean(moves**2)))
    assert stated["mean_absolute_move"] == pytest.approx(abs(moves).mean())
    family, blocks = facts["worked_family"], {geoid: pair for geoid, *pair in rows}
    total, cell = family["counts"]
    assert [blocks[child] for child in family["children"]] == np.c_[total["noisy"], total["published"]].tolist()
    assert all(abs(n - p) < 6 * s for n, p, s in zip(cell["noisy"], cell["published"], cell["noise"], strict=True) if n)
    assert facts["invariants"]["population"]["total"] == 1500


def test_a_large_level_is_sampled_and_the_page_says_so(series, monkeypatch):
    monkeypatch.setattr("tallyveil.geography.tree.FEWEST_AREAS", 1)
    monkeypatch.setattr(movement, "BYTES_READ_WHOLE", 0)
    monkeypatch.setattr(movement, "PARTITIONS_SAMPLED", 1)
    out = release(series[0], "2026")
    assert {(m["level"], m["areas"]) for m in facts_in(out)["movement"] if m["sampled"]} == {("town", 4)}
    assert "4 (sample)" in (out / "report.html").read_text()
    shutil.rmtree(out)


def test_a_period_shows_its_change_and_labels_stay_text(series):
    _, first, second = series
    assert facts_in(first)["change"] is None
    change = facts_in(second)["change"]
    largest = change["levels"][0]["largest"]
    assert change["period"] == "2024" and (400, 460) in {(each["before"], each["after"]) for each in largest}
    facts = facts_in(second)
    facts["worked_family"]["children"][0] = facts["worked_family"]["parent"] = "</text><script>$x^$"
    page = report_page(facts)
    assert "Change from 2024" in page
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page


def test_a_failed_gate_leaves_a_report_of_what_and_where(series):
    def spoil(candidate):
        (candidate.release.path / "invariants" / "totals.parquet").unlink()

    with pytest.raises(GateFailed) as failure:
        release(series[0], "2026", spoil=spoil)
    page, facts = (failure.value.report / "report.html").read_text(), facts_in(failure.value.report)
    assert failure.value.report.is_relative_to(series[0].parent / "workspace")
    assert page.index("Failed.") < page.index("invariants/totals.parquet") < page.index("Is it safe?")
    assert "Passed." not in page and not (failure.value.report / "quality.html").exists()
    assert facts["omitted"] == ["invariants"]
    assert facts["movement"]


def test_checks_with_nothing_to_judge_are_not_counted_as_passed(series, small_release):
    gate = facts_in(series[1])["gate"]
    passed, idle = ({check["name"] for check in gate[key]} for key in ("checks", "not_applicable"))
    of_units = {"invariant_units", "no_unit", "too_few_residents", "too_many_residents", "occupancy"}
    assert of_units | {"household_members", "earlier_counts"} <= idle - passed
    assert of_units <= {check["name"] for check in facts_in(small_release)["gate"]["checks"]}
    page = (series[1] / "report.html").read_text()
    assert f"All {len(passed)} hold; {len(idle)} do not apply" in page and page.count("does not apply.") == len(idle)


def test_the_stated_error_of_a_block_is_its_real_one(small_country, small_release):
    persons = pd.read_parquet(small_country.with_name("persons.parquet")).astype(str)
    truth = (persons.TABBLKST + persons.TABBLKCOU + persons.TABTRACT + persons.TABBLK).value_counts()
    published = pd.read_parquet(small_release / "tables/P1", filters=[("level", "=", "block")]).set_index("geoid")
    real = (published.P0010001[truth.index] - truth).abs().mean()
    facts = facts_in(small_release)
    population, *tables = facts["accuracy"]["tables"]
    assert 1 / 1.6 < population["errors"]["block"]["error"] / real < 1.6  # one draw of 44 blocks
    assert population["errors"]["state"]["kind"] == "exact" and facts["accuracy"]["source"] == "posterior"
    assert [table["table"] for table in tables] == ["P1", "P2", "P3", "P4", "P5", "H1"]
    areas = pd.read_parquet(small_release / "areas").nunique()
    assert areas[facts["accuracy"]["levels"]].is_monotonic_increasing and len(areas) == len(facts["accuracy"]["levels"])


def approve(candidate):
    record_approval(candidate, MARKUP, "2027-01-05", sha256(candidate.release.path / "manifest.json"))


def test_an_approval_is_shown_and_holds_for_that_release_alone(series):
    out = release(series[0], "2026", review=approve)
    page = (out / "report.html").read_text()
    assert "<strong>Approved</strong> by &lt;script&gt;" in page and "2027-01-05" in (out / "quality.html").read_text()
    assert "No decision is recorded" in (series[1] / "report.html").read_text()
    verify(out, Workers()).require_passed()
    write_json(out / "manifest.json", json.loads((out / "manifest.json").read_text()) | {"measured_on": "2020-01-01"})
    assert [verdict.name for verdict in verify(out, Workers()).verdicts if not verdict.passed] == ["review"]
    shutil.rmtree(out)


@pytest.mark.parametrize("name", ["report.json", "solving.json"])
def test_an_approval_covers_no_file_that_changed_under_review(series, name):
    def change_and_approve(candidate):
        with (candidate.release.path / name).open("a") as file:
            file.write("\n")
        approve(candidate)

    with pytest.raises(GateFailed, match="changed"):
        release(series[0], "2026", review=change_and_approve)
    assert not (series[0].parent / "2026").exists()


def test_the_first_screen_fits_a_phone_and_the_note_one_page(small_release, browser):
    page = browser.new_page(viewport={"width": 375, "height": 667})
    facts = facts_in(small_release) | {"private": True}
    facts["protection"]["in_all"], facts["spent_in_all"] = facts["protection"]["verdict"], {"rho": 3, "charges": []}
    page.set_content(report_page(facts))
    assert page.evaluate("document.querySelector('.brief').getBoundingClientRect().bottom") <= 667
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_content(note_page(facts))
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
