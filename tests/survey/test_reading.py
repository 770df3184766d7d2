from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from survey.surveys import SMOKES, rows_of, survey_of

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.findings import Note
from tallyveil.readers import read_batches
from tallyveil.survey.answers import obey_missing, read_answers
from tallyveil.survey.perturb_file import perturb_file
from tallyveil.survey.spec import load_survey, parse_survey
from tallyveil.survey.tally import tally_reports


def answers_in(tmp_path, survey, missing, **columns):
    pyreadstat.write_sav(pd.DataFrame(columns), tmp_path / "a.sav", missing_ranges=missing)
    (batch,), notes = read_batches(tmp_path / "a.sav", list(columns), scratch=tmp_path, keep_missing=True), []
    return read_answers(survey, obey_missing(survey, batch, notes.append))[0], notes


def perturbed(tmp_path, survey, answers):
    told = []
    perturb_file(survey, tmp_path / answers, tmp_path / "r.csv", scratch=tmp_path, tell=told.append)
    return sorted(row["town"] for row in rows_of(tmp_path / "r.csv")), told


def test_a_declared_missing_code_is_no_answer(tmp_path):
    found = answers_in(tmp_path, survey_of(), {"weight": [99, 999]}, weight=[70, 99, 999])
    np.testing.assert_equal(found, ([70, np.nan, np.nan], []))


def test_a_labelled_code_is_no_number_until_the_survey_says_so(tmp_path):
    labels = {"weight": {1: "Very light", 98: "Refused", 200: "200 or more"}}
    pyreadstat.write_dta(pd.DataFrame({"weight": [70, 98, 200]}), tmp_path / "a.dta", variable_value_labels=labels)
    (batch,) = read_batches(tmp_path / "a.dta", ["weight"], scratch=tmp_path)
    with pytest.raises(UnreadableFile, match=r"line 2: weight .*number_codes"):
        read_answers(survey_of(), batch)
    np.testing.assert_equal(read_answers(survey_of({"missing_codes": [98]}), batch), [[70, np.nan, 200]])
    assert read_answers(survey_of({"number_codes": [98]}), batch)[0][1] == 98


YES_NO = {"type": "yes_no", "range": [0, 1]}


@pytest.mark.parametrize(
    ("keys", "labels", "read"),
    [
        ({"range": [0, 2]}, {0: "Never", 2: "Always"}, [0, 1]),
        ({"range": [0, 99]}, {0: "0 hours", 1: "1 hour"}, [0, 1]),
        ({"range": [0, 9], "missing_codes": ["1-9"]}, {1: "Refused"}, [0, np.nan]),
        ({"range": [0, 9]}, {1: "Refused"}, None),
        ({"range": [0, 9]}, {1: "1. Refused"}, None),
        ({"range": [0, 1]}, {0: "1", 1: "2"}, None),
        ({"range": [0, 9]}, {1: "1-4"}, None),
        (YES_NO, {0: "No", 1: "Yes, daily"}, [0, 1]),
        (YES_NO, {0: "Yes", 1: "No"}, None),
        (YES_NO, {0: "Oui", 1: "Non"}, None),
        (YES_NO | {"yes_codes": [0], "no_codes": [1]}, {0: "Oui", 1: "Non"}, [1, 0]),
    ],
)
def test_a_label_must_agree_with_its_code(tmp_path, keys, labels, read):
    pyreadstat.write_dta(pd.DataFrame({"weight": [0, 1]}), tmp_path / "a.dta", variable_value_labels={"weight": labels})
    (batch,) = read_batches(tmp_path / "a.dta", ["weight"], scratch=tmp_path)
    if read:
        np.testing.assert_equal(read_answers(survey_of(keys), batch), [read])
    else:
        with pytest.raises(UnreadableFile, match="yes_codes" if "type" in keys else "number_codes"):
            read_answers(survey_of(keys), batch)


def test_a_code_that_the_survey_names_keeps_its_meaning(tmp_path):
    survey = parse_survey({"questions": {"smokes": SMOKES | {"no_codes": [2, 8]}}})
    values, (note,) = answers_in(tmp_path, survey, {"smokes": [8, 9]}, smokes=[1, 2, 8, 9])
    np.testing.assert_equal(values, [1, 0, 0, np.nan])
    assert (note.kind, note.public) == (Note.missing_listed, False)
    assert "smokes" in note.text and "8" not in note.text


@pytest.mark.parametrize("code", [0, 99])
def test_a_limit_is_never_relaxed(tmp_path, code):
    survey = survey_of(limit_column="limit")
    values, _ = answers_in(tmp_path, survey, {"limit": [code]}, weight=[70, 80], limit=[code, 5])
    np.testing.assert_equal(values, [np.nan, 80])


def test_a_stata_code_is_no_limit(tmp_path):
    survey, frame = survey_of(limit_column="limit"), pd.DataFrame({"weight": 70, "limit": ["r", 5.0, None]})
    for labels in ({}, {"limit": {5: "Refused"}}, {"limit": {5: "Refused (5)"}}):
        pyreadstat.write_dta(
            frame, tmp_path / "a.dta", missing_user_values={"limit": ["r"]}, variable_value_labels=labels
        )
        (batch,) = read_batches(tmp_path / "a.dta", ["weight", "limit"], scratch=tmp_path, keep_missing=True)
        with pytest.raises(UnreadableFile, match="line 2: limit") if labels else nullcontext():
            np.testing.assert_equal(read_answers(survey, obey_missing(survey, batch, print)), [[np.nan, 70, 70]])


def test_a_blank_limit_in_a_transport_file_may_be_a_refusal(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"weight": 70, "limit": [5.0, None]}), tmp_path / "a.xpt")
    (batch,) = read_batches(tmp_path / "a.xpt", ["weight", "limit"], scratch=tmp_path, keep_missing=True)
    with pytest.raises(UnreadableFile, match="line 2: limit"):
        read_answers(survey_of(limit_column="limit"), batch)


@pytest.mark.parametrize(("groups", "labels", "notes"), [({"town": [1, 9]}, ["1", "9"], 1), (["town"], ["", "1"], 0)])
def test_declared_missing_labels(tmp_path, groups, labels, notes):
    frame = pd.DataFrame({"weight": [70, 80], "town": [1, 9]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"town": [9]})
    found, told = perturbed(tmp_path, survey_of(groups=groups), "a.sav")
    assert (found, len(told)) == (labels, notes)


def test_a_named_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes("weight,town\n70,广州\n".encode("gbk"))
    survey = survey_of(groups=["town"], encoding="gbk")
    assert perturbed(tmp_path, survey, "a.csv") == (["广州"], [])
    assert survey.fingerprint == survey_of().fingerprint
    with pytest.raises(ConfigError, match="encoding"):
        survey_of(encoding="klingon")


def test_a_guessed_encoding_never_spells_a_label(tmp_path):
    (tmp_path / "a.csv").write_bytes("weight,town\n70,Besançon\n70,Besançon\n".encode("cp1252"))
    unlisted, listed = survey_of(groups=["town"], min_reports=2), survey_of(groups={"town": ["Besançon"]})
    with pytest.raises(UnreadableFile, match='encoding = "Windows-1252"'):
        perturbed(tmp_path, unlisted, "a.csv")
    assert not (tmp_path / "r.csv").exists()
    _, (note,) = perturbed(tmp_path, listed, "a.csv")
    assert (note.kind, note.public) == (Note.code_page, False)

    saved = tmp_path / "saved.csv"
    saved.write_bytes((tmp_path / "r.csv").read_text(encoding="utf-8").encode("cp1252"))
    with pytest.raises(UnreadableFile, match="encoding"):
        tally_reports(unlisted, saved, scratch=tmp_path)
    for survey, kinds in (
        (listed, [Note.code_page]),
        (survey_of(groups=["town"]), [Note.code_page]),  # too small a group to be named
        (survey_of(groups=["town"], min_reports=2, encoding="Windows-1252"), []),
    ):
        assert [note.kind for note in tally_reports(survey, saved, scratch=tmp_path).notes] == kinds


def test_a_configuration_in_utf16(tmp_path):
    (tmp_path / "s.toml").write_text('title = "Été"\n[questions.a]\nrange = [0, 1.5]\nepsilon = 1', encoding="utf-16")
    assert load_survey(tmp_path / "s.toml").title == "Été"
