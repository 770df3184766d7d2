from collections import Counter

import numpy as np
import pytest
from survey.surveys import survey_of

from tallyveil.errors import UnreadableFile
from tallyveil.findings import Note
from tallyveil.survey import report_reader, tally
from tallyveil.survey.tally import tally_reports

SURVEY = survey_of(groups={"region": ["North", "South", "=Empty"]})
HEADER = "question,s,b,format_version,fingerprint,report_id,region\n"


def line(number: int, **fields) -> str:
    sound = {"question": "weight", "s": 1, "b": 0, "version": 1, "fingerprint": SURVEY.fingerprint}
    return ",".join(map(str, (sound | {"id": f"{number:032x}", "region": "North"} | fields).values())) + "\n"


def tallied(tmp_path, text: str, survey=SURVEY):
    (tmp_path / "reports.csv").write_text(text)
    return tally_reports(survey, tmp_path / "reports.csv", scratch=tmp_path)


def test_counts_match_a_plain_count_across_piles_and_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "BYTES_AT_ONCE", 10_000)
    monkeypatch.setattr(report_reader, "BATCH_ROWS", 333)
    chance = np.random.default_rng(0)
    reports = [(s, b, ["North", "South"][r]) for s, b, r in chance.integers(2, size=(1000, 3)).tolist()]
    sent = chance.integers(1000, size=2500).tolist()
    text = "".join(line(i, s=reports[i][0], b=reports[i][1], region=reports[i][2]) for i in sent)
    found = tallied(tmp_path, HEADER + text)
    plain = Counter(reports[i] for i in set(sent))
    assert (found.lines, found.repeats, found.notes) == (2500, 2500 - len(set(sent)), ())
    assert [group.label for group in found.groups] == ["", "North", "South", "'=Empty"]
    for group in found.groups:
        labels = [group.label] if group.grouping else ["North", "South"]
        assert group.counts == (tuple(sum(plain[s, b, r] for r in labels) for s in (0, 1) for b in (0, 1)),)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"b": 2}, r"\bs\b.*\bb\b"),
        ({"b": 72.5}, r"\bs\b.*\bb\b"),
        ({"b": 0.5}, r"\bs\b.*\bb\b"),
        ({"b": ""}, r"\bs\b.*\bb\b"),
        ({"s": -1}, r"\bs\b.*\bb\b"),
        ({"s": 99}, r"\bs\b.*\bb\b"),
        ({"question": "height"}, "question .*weight"),
        ({"version": 2}, "format_version"),
        ({"fingerprint": survey_of({"epsilon": 1}).fingerprint}, f"fingerprint .*{SURVEY.fingerprint}"),
        ({"fingerprint": ""}, "fingerprint"),
        ({"id": "abc"}, "report_id .*32"),
        ({"id": "z" * 32}, "report_id .*32"),
        ({"id": f"{1:032x}", "b": 1}, "report_id .*reports.csv, line 2"),
        ({"region": "West"}, r"region .*groups\.region"),
        ({"region": "North,extra"}, r"\b8\b"),
    ],
)
def test_a_malformed_report_is_refused_with_its_line(tmp_path, fields, words):
    with pytest.raises(UnreadableFile, match=f"reports.csv, line 4: .*{words}") as refusal:
        tallied(tmp_path, HEADER + line(1) + line(2) + line(3, **fields) + line(4))
    assert "72.5" not in str(refusal.value)


def test_another_clients_three_columns_are_read_with_notes(tmp_path):
    found = tallied(tmp_path, "Question;S;B\nweight;1;0\nWeight;1;0\nweight;0,0;1.00E+00\n", survey_of())
    assert found.groups[0].counts == ((0, 1, 2, 0),)
    assert [note.kind for note in found.notes] == [Note.no_fingerprint, Note.no_report_id]


def test_a_file_of_no_reports_is_an_empty_tally(tmp_path):
    assert {group.counts for group in tallied(tmp_path, HEADER).groups} == {((0, 0, 0, 0),)}


def test_repeats_are_found_across_files(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + line(1) + line(2))
    (tmp_path / "b.csv").write_text(HEADER + line(2) + line(3))
    found = tally_reports(SURVEY, tmp_path / "*.csv", scratch=tmp_path)
    assert (found.groups[0].counts, found.repeats) == (((0, 0, 3, 0),), 1)


def test_another_wording_is_read_only_when_the_survey_vouches_for_it(tmp_path):
    text, keys = HEADER + line(1) + line(2, fingerprint=SURVEY.design), {"groups": {"region": ["North"]}}
    with pytest.raises(UnreadableFile, match=rf'line 2: .*same_as = \["{SURVEY.fingerprint}"\]'):
        tallied(tmp_path, text, survey_of({"text": "Weight?"}, **keys))
    keys["same_as"] = [SURVEY.fingerprint]
    assert tallied(tmp_path, text, survey_of({"text": "Weight?"}, **keys)).respondents == 2
    with pytest.raises(UnreadableFile, match=r"lines 2, 3: fingerprint (?!.*same_as)"):
        tallied(tmp_path, text, survey_of({"epsilon": 1}, **keys))


def test_a_renamed_label_joins_its_successor(tmp_path):
    survey = survey_of(groups={"region": {"labels": ["Northern"], "renamed": {"North": "Northern"}}})
    (_, group) = tallied(tmp_path, HEADER + line(1) + line(2, region="Northern"), survey).groups
    assert (group.label, group.people(survey)) == ("Northern", 2)


@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (["NORTH", "North", " north", "North"], {"": 4, "North": 4}),
        (["North"] * 3 + ["Ada's farm"], {"": 4, "North": 3}),
        (["North"] * 3 + ["Ada's farm", "Bo's", "Bo's"], {"": 6, "North": 3, "(small groups)": 3}),
        (["(Small groups)"] * 3 + ["Bo's"], {"": 4, "(small groups)": 4}),
        (["North"] * 3 + ["Total", "North total"], {"": 3, "North": 3}),
        (["all"] * 3, {"": 3, "all": 3}),
    ],
)
def test_labels_that_are_not_listed(tmp_path, labels, rows):
    survey = survey_of(groups=["region"], min_reports=3)
    found = tallied(tmp_path, HEADER + "".join(line(n, region=label) for n, label in enumerate(labels)), survey)
    assert {group.label: group.people(survey) for group in found.groups} == rows
    assert (found.lines, [note.kind for note in found.notes]) == (
        rows[""],
        [Note.totals_left_out] * ("Total" in labels),
    )


def test_a_grouping_of_individuals_is_refused(tmp_path):
    text = "question,s,b,name\n" + "".join(f"weight,0,0,p{number}\n" for number in range(10_001))
    with pytest.raises(UnreadableFile, match=r"name .*10,000"):
        tallied(tmp_path, text, survey_of(groups=["name"]))
