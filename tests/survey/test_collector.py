import errno
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from survey.surveys import SMOKES, WEIGHT, collecting, rows_of, survey_of

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.findings import Note
from tallyveil.runtime.network import listen
from tallyveil.survey.spec import parse_survey
from tallyveil.survey.store import CheckedReport, open_store

KEYS = {"groups": {"region": ["North", "=South"]}, "questions": {"weight": WEIGHT, "smokes": SMOKES}}
SURVEY = parse_survey(KEYS)
REWORDED = parse_survey(KEYS | {"questions": {"weight": WEIGHT | {"text": "Your dog's weight?"}, "smokes": SMOKES}})


def submission(number: int, first: dict | None = None, **keys) -> dict:
    reports = [
        {"question": "weight", "s": 1, "b": 0, "report_id": f"a{number:031x}"} | (first or {}),
        {"question": "smokes", "s": 0, "b": 1, "report_id": f"b{number:031x}"},
    ]
    sound = {"format_version": "1", "fingerprint": SURVEY.fingerprint, "groups": {"region": "=South"}}
    return sound | {"reports": reports} | keys


def report(number: int) -> list[CheckedReport]:
    return [CheckedReport("weight", 1, 0, f"{number:032x}", ("North",))]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    path = tmp_path_factory.mktemp("collector") / "reports.csv"
    with collecting(SURVEY, path) as address, httpx.Client(base_url=address, trust_env=False) as client:
        yield client, path


def test_only_the_reports_are_kept(tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO, "uvicorn.access")
    with collecting(SURVEY, tmp_path / "reports.csv") as address:
        response = httpx.post(f"{address}/reports", json=submission(1), trust_env=False)
    assert response.status_code == 204 and "set-cookie" not in response.headers
    assert (tmp_path / "reports.csv").read_text().splitlines()[1:] == [
        f"weight,1,0,1,{SURVEY.fingerprint},a{1:031x},'=South",
        f"smokes,0,1,1,{SURVEY.fingerprint},b{1:031x},'=South",
    ]
    assert "127.0.0.1" not in "".join(capfd.readouterr()) + caplog.text


def test_repeats_are_ignored_even_at_once(running):
    client, path = running
    before = len(rows_of(path))
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda number: client.post("/reports", json=submission(number // 4)), range(40))
        assert {response.status_code for response in responses} == {204}
    assert len(rows_of(path)) == before + 20


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (submission(99, {"b": 72.5}), 422),
        (submission(99, {"b": 2}), 422),
        (submission(99, {"b": True}), 422),
        (submission(99, {"value": 72.5}), 422),
        (submission(99, {"question": "smokes"}), 422),
        (submission(99, {"question": "height"}), 422),
        (submission(99, {"report_id": "a" * 32 + "\n"}), 422),
        (submission(99, {"report_id": f"b{99:031x}"}), 422),
        (submission(99, reports=[]), 422),
        (submission(99, groups={"region": "72.5"}), 422),
        (submission(99, groups={"region": "North", "name": "Ada"}), 422),
        (submission(99, fingerprint=SURVEY.design), 409),
        (submission(99, fingerprint=REWORDED.fingerprint), 409),
        (submission(99, fingerprint=parse_survey(KEYS | {"title": "Parcels"}).fingerprint), 409),
        (submission(99, format_version="2"), 409),
        (submission(99, fingerprint="f" * 5000), 413),
        ([72.5], 422),
    ],
)
def test_a_bad_submission_is_refused_whole_and_not_echoed(running, sent, status):
    client, path = running
    before = path.read_bytes()
    response = client.post("/reports", json=sent)
    assert (response.status_code, path.read_bytes()) == (status, before)
    assert "72.5" not in response.text


def test_size_is_limited_without_a_declared_length(running):
    chunks = iter([b" " * 1000] * 5)
    response = running[0].post("/reports", content=chunks, headers={"content-type": "application/json"})
    assert response.status_code == 413


def test_nothing_else_is_served(running):
    client, _ = running
    assert client.post("/reports", data={"a": "b"}).status_code == 415
    assert [client.get(path).status_code for path in ("/", "/reports", "/reports.csv", "/docs")] == [
        200,
        405,
        404,
        404,
    ]


def test_a_restart_remembers_ids_and_sets_aside_a_torn_line(tmp_path):
    path = tmp_path / "reports.csv"
    with open_store(SURVEY, path, scratch=tmp_path) as store:
        store.append(report(1) + report(2))
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    told = []
    with open_store(SURVEY, path, scratch=tmp_path, tell=told.append) as store:
        store.append(report(1) + report(2))
    assert (path.read_bytes(), [note.kind for note in told]) == (whole, [Note.unfinished_line])
    assert (tmp_path / "reports.csv.unfinished").read_text().startswith("weight,1,0")


@pytest.mark.parametrize(("labels", "kept"), [(["North"], 1), (["North", "North East"], 0)])
def test_a_last_report_that_lacks_only_its_line_end_is_kept(tmp_path, labels, kept):
    path, survey = tmp_path / "reports.csv", survey_of(groups={"region": labels})
    with open_store(survey, path, scratch=tmp_path) as store:
        store.append(report(1))
    path.write_bytes(path.read_bytes().rstrip())
    with open_store(survey, path, scratch=tmp_path) as store:
        store.append(report(2))
    assert len(rows_of(path)) == kept + 1


def test_a_report_that_was_not_synced_is_not_acknowledged(running, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    client, path = running
    before = len(rows_of(path))
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        assert client.post("/reports", json=submission(500)).status_code == 503
    assert client.post("/reports", json=submission(500)).status_code == 204
    assert len(rows_of(path)) == before + 2


def replace(path):
    shutil.copy2(path, path.with_name("copy"))
    path.with_name("copy").replace(path)


def edit(path):
    path.write_bytes(path.read_bytes().replace(b"a0000", b"c0000"))
    os.utime(path, (1, 1))  # a file system's clock may be too coarse to part this from the last report


CHANGES = {
    "replaced": replace,
    "removed": Path.unlink,
    "rows deleted": lambda path: path.write_bytes(path.read_bytes().splitlines(keepends=True)[0]),
    "rows added": lambda path: path.write_bytes(path.read_bytes() + path.read_bytes().splitlines(keepends=True)[1]),
    "edited": edit,
}


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_is_acknowledged_once_the_file_is_changed_until_a_restart(tmp_path, change):
    path, sent = tmp_path / "reports.csv", report(0xA << 124)
    with open_store(SURVEY, path, scratch=tmp_path) as store:
        store.append(sent)
        CHANGES[change](path)
        left = path.exists() and path.read_bytes()
        for reports in (sent, report(2)):
            with pytest.raises(OSError) as refusal:
                store.append(reports)
            assert refusal.value.errno == errno.ESTALE
        assert (path.exists() and path.read_bytes()) == left
    with open_store(SURVEY, path, scratch=tmp_path) as store:
        store.append(sent + report(2))
    assert {row["report_id"] for row in rows_of(path)} >= {sent[0].report_id, f"{2:032x}"}


def test_a_file_replaced_during_a_write_is_noticed(tmp_path, monkeypatch, caplog):
    path = tmp_path / "reports.csv"
    with collecting(SURVEY, path) as address:
        monkeypatch.setattr(os, "fsync", lambda _: replace(path))
        assert httpx.post(f"{address}/reports", json=submission(1), trust_env=False).status_code == 503
    assert str(path) in caplog.text


def test_a_page_from_before_a_correction_or_a_renaming_can_still_send(tmp_path):
    region = {"labels": ["North", "South"], "renamed": {"=South": "South"}}
    survey = parse_survey(KEYS | {"title": "Health", "same_as": [SURVEY.fingerprint], "groups": {"region": region}})
    with collecting(survey, tmp_path / "reports.csv") as address, httpx.Client(trust_env=False) as client:
        assert client.post(f"{address}/reports", json=submission(1)).is_success
    assert [row["region"] for row in rows_of(tmp_path / "reports.csv")] == ["South"] * 2


def test_a_hosted_pages_whole_address_allows_its_origin_alone(tmp_path):
    with collecting(SURVEY, tmp_path / "reports.csv", ("http://127.0.0.1:1/health",)) as address:
        asked = ({"Origin": f"http://127.0.0.1:{port}", "Access-Control-Request-Method": "POST"} for port in (1, 2))
        replies = [httpx.options(f"{address}/reports", headers=headers, trust_env=False) for headers in asked]
    assert [reply.status_code for reply in replies] == [200, 400]


def test_a_file_in_use_or_of_another_kind_is_left_alone(tmp_path):
    path, notes = tmp_path / "reports.csv", tmp_path / "notes.txt"
    with open_store(SURVEY, path, scratch=tmp_path) as store:
        store.append(report(1))
        with (
            pytest.raises(ConfigError, match=r"reports\.csv"),
            open_store(SURVEY, path, scratch=tmp_path),
        ):
            pass
    with (
        pytest.raises(UnreadableFile, match="fingerprint"),
        open_store(survey_of(groups=["region"]), path, scratch=tmp_path),
    ):
        pass
    notes.write_text("no line end")
    with pytest.raises(ConfigError, match=r"notes\.txt"), open_store(SURVEY, notes, scratch=tmp_path):
        pass
    assert (notes.read_text(), len(rows_of(path))) == ("no line end", 1)


def test_a_port_in_use_is_explained():
    with listen("127.0.0.1", 0) as taken, pytest.raises(ConfigError, match="--port"):
        listen("127.0.0.1", taken.getsockname()[1])
