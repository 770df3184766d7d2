import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from survey.surveys import SMOKES, WEIGHT, rows_of, survey_of

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.privacy.bits import RandomBits
from tallyveil.readers import Batch
from tallyveil.survey.answers import read_answers
from tallyveil.survey.perturb_file import perturb_file
from tallyveil.survey.report import estimate_survey
from tallyveil.survey.spec import parse_survey
from tallyveil.survey.tally import tally_reports

NONE = math.nan


def read(survey, **columns) -> list[list[float]]:
    table = pa.table(columns)
    return [values.tolist() for values in read_answers(survey, Batch("a.csv", table, np.arange(len(table)) + 2))]


def perturbed(survey, tmp_path, text: str):
    (tmp_path / "answers.csv").write_text(text, encoding="utf-8")
    perturb_file(survey, tmp_path / "answers.csv", tmp_path / "reports.csv", scratch=tmp_path, bits=RandomBits(0))
    return tmp_path / "reports.csv"


def test_numbers_blanks_and_missing_codes():
    survey = survey_of({"out_of_range": "clip"}, missing_codes=[-8, "Refused"])
    texts = [" 70 ", "+7.05e1", "70.", ".5", "1e999", "", None, "-8", "-8.0", "\N{MINUS SIGN}8", "REFUSED"]
    np.testing.assert_equal(read(survey, weight=texts), [[70, 70.5, 70, 0.5, math.inf] + [NONE] * 6])


@pytest.mark.parametrize(
    ("mark", "text", "value"),
    [
        (None, "1 234.5", 1234.5),
        (None, "1,234", None),
        (None, "72,5", None),
        (None, "nan", None),
        (".", "1,234", 1234),
        (".", "72,5", None),
        (",", "1.234,5", 1234.5),
        (",", "1,234", 1.234),
        (",", "72.5", None),
    ],
)
def test_a_separator_is_never_guessed(mark, text, value):
    survey = survey_of({"range": [0, 2000]}, decimal_mark=mark)
    if value is None:
        with pytest.raises(UnreadableFile, match=r"line 2: weight .*decimal_mark"):
            read(survey, weight=[text])
    else:
        assert read(survey, weight=[text]) == [[value]]


def test_yes_and_no():
    survey = parse_survey({"questions": {"smokes": SMOKES}})
    np.testing.assert_equal(read(survey, smokes=["Yes", "n", "TRUE", "0", "1.0", ""]), [[1, 0, 1, 0, 1, NONE]])
    with pytest.raises(UnreadableFile, match="no_codes"):
        read(survey, smokes=["2"])
    assert read(parse_survey({"questions": {"smokes": SMOKES}, "no_codes": [2]}), smokes=["1", "2"]) == [[1, 0]]


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_a_limit_is_never_read_as_thousands(mark, other):
    survey = survey_of({"epsilon": 2}, limit_column="limit", decimal_mark=mark)
    np.testing.assert_equal(read(survey, weight=["70"], limit=[f"1{mark}500"]), [[NONE]])
    with pytest.raises(UnreadableFile, match=r"line 2: limit .*decimal_mark"):
        read(survey, weight=["70"], limit=[f"1{other}500"])


def test_a_limit_is_compared_with_the_exact_total():
    questions = {"a": SMOKES | {"epsilon": 0.1}, "b": SMOKES | {"epsilon": 0.2}}
    survey = parse_survey({"questions": questions, "limit_column": "limit"})
    found = read(survey, a=["1"] * 5, b=["0"] * 5, limit=["0.3", "0.29", "", "0", "inf"])
    np.testing.assert_equal(found, [[1, NONE, 1, NONE, 1], [0, NONE, 0, NONE, 0]])
    with pytest.raises(UnreadableFile, match=r"line 2: limit .*decimal_mark"):
        read(survey, a=["1"], b=["1"], limit=["low"])


@pytest.mark.parametrize(
    ("weight", "value", "words"),
    [
        ({}, "987.6", "20 .*200.*out_of_range"),
        ({}, "heavy", "decimal_mark"),
        ({"compulsory": True}, "-77", "compulsory = true"),
    ],
)
def test_a_refusal_gives_the_line_but_no_value_and_leaves_no_file(tmp_path, weight, value, words):
    with pytest.raises(UnreadableFile, match=f"answers.csv, line 3: weight .*{words}") as refusal:
        perturbed(survey_of(weight, missing_codes=[-77]), tmp_path, f"weight\n70\n{value}\n80\n")
    assert value not in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["answers.csv"]


def test_reports_hold_only_what_is_public_and_everyone_has_one(tmp_path):
    survey = survey_of(groups=["region"], limit_column="limit")
    text = 'name,weight,limit,region\nAda,71.25,9,"a,""b"""\nBo,,,=1+1\n,,,\nCy,80,1,-8\n'
    rows = rows_of(perturbed(survey, tmp_path, text))
    assert list(rows[0]) == ["question", "s", "b", "format_version", "fingerprint", "report_id", "region"]
    assert sorted(row["region"] for row in rows) == ["", "'=1+1", "-8", 'a,"b"']
    assert len({row["report_id"] for row in rows}) == 4


def test_the_order_of_the_answers_does_not_show_in_the_reports(tmp_path, monkeypatch):
    """At epsilon 20 the ends of the range give the same reports whatever the bits, so one seed gives one file."""
    monkeypatch.setattr("tallyveil.survey.perturb_file.BATCH_ROWS", 100)
    survey = survey_of({"mechanism": "three_way", "epsilon": 20}, groups=["region"])
    rows, files = ["20,rare\n", *["20,North\n"] * 299, *["200,South\n"] * 300, *[",North\n"] * 300], []
    for name, ordered in (("rising", rows), ("falling", rows[::-1])):
        (tmp_path / name).mkdir()
        files.append(rows_of(perturbed(survey, tmp_path / name, "weight,region\n" + "".join(ordered))))
    assert files[0] == files[1]
    kinds = [row["s"] + row["b"] for row in files[0]]
    assert Counter(kinds) == {"10": 300, "11": 300, "00": 300}
    assert all(70 < count < 130 for count in Counter(kinds[:300]).values())


def test_an_empty_line_of_a_one_column_file_is_no_answer(tmp_path):
    assert len(rows_of(perturbed(survey_of(), tmp_path, "weight\n70\n\n80\n"))) == 3


def test_listed_labels_match_in_any_case_and_leave_no_place_for_a_blank_row(tmp_path):
    reports = perturbed(survey_of(groups={"region": ["North"]}), tmp_path, "weight,region\n70,NORTH\n,north\n,\n")
    assert [row["region"] for row in rows_of(reports)] == ["North", "North"]


@pytest.mark.parametrize("header", ["region,other,weight", "name,region,weight"])
@pytest.mark.parametrize("total", ["Total", "Sum", "Grand total"])
def test_a_row_of_totals_is_refused(tmp_path, header, total):
    survey, text = survey_of(groups=["region"]), f"{header}\na,b,70\na,b,80\n{{}},,150\n"
    with pytest.raises(UnreadableFile, match="line 4: "):
        perturbed(survey, tmp_path, text.format(total))
    assert len(rows_of(perturbed(survey, tmp_path, text.format("c")))) == 3


def test_a_name_or_a_listed_label_is_no_total(tmp_path):
    survey = survey_of(groups={"employer": ["Total"]})
    assert len(rows_of(perturbed(survey, tmp_path, "name,employer,weight\nSum,Total,70\nBo,Total,80\n"))) == 2


@pytest.mark.parametrize("step", [1, -1])
def test_a_labels_spelling_does_not_show_which_row_came_first(tmp_path, monkeypatch, step):
    monkeypatch.setattr("tallyveil.survey.perturb_file.BATCH_ROWS", 1)
    text = "weight,region\n" + "".join(["20,NORTH\n", "200,north\n"][::step])
    assert {row["region"] for row in rows_of(perturbed(survey_of(groups=["region"]), tmp_path, text))} == {"NORTH"}


def test_reports_are_never_overwritten(tmp_path):
    first = perturbed(survey_of(), tmp_path, "weight\n70\n").read_bytes()
    with pytest.raises(ConfigError, match=r"reports\.csv"):
        perturbed(survey_of(), tmp_path, "weight\n80\n90\n")
    assert (tmp_path / "reports.csv").read_bytes() == first


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"--out .*reports\.csv"):
        perturb_file(survey_of(), tmp_path / "answers.csv", tmp_path / "reports.parquet", scratch=tmp_path)


def test_one_question_each_still_sums_over_everyone(tmp_path):
    survey = parse_survey({"ask": "one", "groups": ["sex"], "questions": {"weight": WEIGHT, "smokes": SMOKES}})
    reports = perturbed(survey, tmp_path, "weight,smokes,sex\n" + "60,no,f\n90,yes,m\n" * 20_000)
    asked = Counter(row["question"] for row in rows_of(reports))
    assert asked.total() == 40_000 and abs(asked["weight"] - 20_000) < 400
    results, _ = estimate_survey(survey, tally_reports(survey, reports, scratch=tmp_path))
    sums = {(r.question.name, r.group.label): r.estimates["sum"].published.point for r in results}
    assert [sums["weight", label] for label in ("", "f", "m")] == pytest.approx([3e6, 1.2e6, 1.8e6], rel=0.08)
    assert sums["smokes", ""] == pytest.approx(20_000, rel=0.08)


def test_real_weights(tmp_path, shared_data):
    survey = survey_of(confidence=0.999)
    perturb_file(
        survey, shared_data / "surveys/youth-risk.csv", tmp_path / "r.csv", scratch=tmp_path, bits=RandomBits(0)
    )
    (result,), _ = estimate_survey(survey, tally_reports(survey, tmp_path / "r.csv", scratch=tmp_path))
    assert result.reports == 13_583
    for statistic, truth in {"mean": 67.907, "missing_rate": 1004 / 13_583, "sum": 67.907 * 12_579}.items():
        assert result.estimates[statistic].published.low < truth < result.estimates[statistic].published.high
