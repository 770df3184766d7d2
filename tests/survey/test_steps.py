"""From reports to the published folder, and the gate between them."""

import csv
import json
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from survey.surveys import rows_of

from tallyveil.errors import GateFailed
from tallyveil.runtime.atomic import sha256
from tallyveil.survey import steps
from tallyveil.survey.estimator import CANNOT, MISFIT

CONFIG = """
title = "<script>alert(1)</script>"
groups = ["it's \\"here\\""]
[questions.weight]
range = [20, 200]
epsilon = 2
[questions.smokes]
type = "yes_no"
epsilon = 1
compulsory = true
mechanism = "harmony"
"""
ODD = "=<img src=x>$\\frac{,"
COUNTS = {"": (700, 300, 880, 220), ODD: (20, 10, 0, 0), "Ada's farm": (0, 0, 1, 0), "東京": (880, 120, 880, 120)}
COUNTS["Eager"] = (220, 280, 220, 280)  # a missing rate well below 0, though within chance


@pytest.fixture
def run(tmp_path):
    (tmp_path / "survey.toml").write_text(CONFIG)
    with (tmp_path / "reports.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["question", "s", "b", 'it\'s "here"'])
        for label, counts in COUNTS.items():
            for report, count in enumerate(counts):
                writer.writerows([("weight", *divmod(report, 2), label), ("smokes", 0, report % 2, label)] * count)
    run = tmp_path / "run [1]"
    run.mkdir()
    steps.tally(tmp_path / "survey.toml", tmp_path / "reports.csv", run)
    steps.estimate(run)
    return run


def test_the_published_folder(run, tmp_path):
    steps.validate(run)
    steps.publish(run, tmp_path / "out")
    rows = rows_of(tmp_path / "out/estimates.csv")
    weight = {(row["group"], row["statistic"]): row for row in rows if row["question"] == "weight" and row["grouping"]}
    assert len(rows) == 2 * 5 * 3
    assert float(weight["", "missing_rate"]["estimate"]) == pytest.approx(0.6565, abs=1e-4)
    for key in [("'" + ODD, "sum"), ("東京", "mean")]:
        assert weight[key]["estimate"] == weight[key]["unclipped"] == ""
        assert weight[key]["note"].startswith(CANNOT)

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2
    assert "Ada" not in page + (tmp_path / "out/estimates.csv").read_text(encoding="utf-8")
    assert not re.search(r"<script|<img|https?:", page)
    for words in (
        "65.7%",
        "100.0%\N{DAGGER}",
        "5,131",
        weight["東京", "mean"]["note"].removeprefix(f"{CANNOT}: "),
        "(no_fingerprint)",
        "(reports_misfit)",
        "&lt;img src=x",
    ):
        assert words in page
    # An interval that is clipped whole has words in place of its two equal ends.
    assert re.search(r'\N{DAGGER}<br><span class="note">[^0-9<]+<', page)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert (manifest["total_epsilon"], manifest["reports"]) == (3, 2 * sum(map(sum, COUNTS.values())))
    names = [re.match(r"Note \((\w+)\)", note)[1] for note in manifest["warnings"]]
    assert set(names) == {"no_fingerprint", "no_report_id", "reports_misfit", "not_estimated"}
    assert {(row["estimate"], MISFIT in row["note"]) for row in rows if row["question"] == "smokes"} == {("", True)}
    assert manifest["files"]["estimates.csv"] == sha256(tmp_path / "out/estimates.csv")


def test_the_report_fits_a_phone_with_each_name_and_figure_whole(browser, run, tmp_path):
    labels = [f"The northern district of the old county of Farfield, {part}" for part in ("east", "west")]
    text = (tmp_path / "reports.csv").read_text(encoding="utf-8")
    text = text.replace(",東京\n", f',"{labels[0]}"\n').replace(",\n", f',"{labels[1]}"\n')
    (tmp_path / "reports.csv").write_text(text, encoding="utf-8")
    (tmp_path / "survey.toml").write_text(CONFIG.replace("[20, 200]", "[-2e12, 2e11]"))
    steps.tally(tmp_path / "survey.toml", tmp_path / "reports.csv", run)
    steps.estimate(run)
    steps.validate(run)
    steps.publish(run, tmp_path / "out")
    page = browser.new_page(viewport={"width": 360, "height": 640})
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    texts = page.locator("svg").first.locator("text")
    assert all(label in " ".join(texts.all_text_contents()) for label in labels)
    assert min(texts.evaluate_all("texts => texts.map(text => text.getBoundingClientRect().height)")) >= 10
    lines_of_figures = r"""cells => cells
        .flatMap(cell => [cell.firstChild, cell.lastChild.firstChild ?? cell.firstChild])
        .flatMap(text => [...text.data.matchAll(/\S*\d\S*/g)].map(found => {
            const range = new Range();
            range.setStart(text, found.index);
            range.setEnd(text, found.index + found[0].length);
            return range.getClientRects().length;
        }))"""
    assert set(page.locator("td.number").evaluate_all(lines_of_figures)) == {1}
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({"statistic": "median"}, "complete"),
        ({"estimate": "", "low": "", "high": "", "unclipped": ""}, "stated"),
        ({"low": "199"}, "ordered"),
        ({"high": "201"}, "possible"),
        ({"unclipped": "21"}, "clipped"),
        ({"reports": "29"}, "enough_reports.*groups_add_up.*all_counted"),
    ],
)
def test_the_gate_stops_a_wrong_estimate(run, tmp_path, change, check):
    first, *rest = rows_of(run / "estimates.csv")
    with (run / "estimates.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(first))
        writer.writeheader()
        writer.writerows([first | change, *rest])
    with pytest.raises(GateFailed, match=check):
        steps.validate(run)
    with pytest.raises(FileNotFoundError):
        steps.publish(run, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_reports_at_all_is_published_as_such(run, tmp_path):
    (tmp_path / "reports.csv").write_text('question,s,b,"it\'s ""here"""\n')
    steps.tally(tmp_path / "survey.toml", tmp_path / "reports.csv", run)
    steps.estimate(run)
    steps.validate(run)
    steps.publish(run, tmp_path / "out")
    (note,) = {row["note"] for row in rows_of(tmp_path / "out/estimates.csv")}
    assert note.startswith(CANNOT) and "30" in note
