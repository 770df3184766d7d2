"""The commands, as a user runs them."""

import re
import signal
import subprocess
import sys

import httpx
import pytest
from survey.surveys import REPOSITORY, rows_of
from typer.testing import CliRunner

from tallyveil.cli import app
from tallyveil.errors import ConfigError
from tallyveil.privacy.bits import RandomBits
from tallyveil.survey import steps
from tallyveil.survey.perturb_file import perturb_file
from tallyveil.survey.spec import load_survey

EXAMPLE = REPOSITORY / "examples/survey"
CONFIG = str(EXAMPLE / "survey.toml")
COMMAND = [sys.executable, "-c", "from tallyveil.cli import main; main()", "survey"]


def invoke(*arguments) -> str:
    return CliRunner().invoke(app, ["survey", *map(str, arguments)], catch_exceptions=False).output


def test_the_flow_refuses_a_raw_answer_without_storing_it(tmp_path, home, migrate):
    migrate(home)
    (tmp_path / "raw.csv").write_text("question,s,b,region\nweight,1,0,North\nweight,1,137.2519,North\n")
    command = [*COMMAND, "estimate", CONFIG, "raw.csv", "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and not (tmp_path / "out").exists(), done.stderr
    assert "raw.csv, line 3" in done.stderr.partition("\n")[0] and "Traceback" not in done.stderr
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"raw.csv, line 3" in stored
    assert b"137.2519" not in stored + (done.stdout + done.stderr).encode()


def test_the_example_is_estimated_as_it_was_invented(tmp_path):
    """`tests/released` runs the same steps as a command, under Prefect."""
    answers = tmp_path / "answers.csv"
    with answers.open("w") as file:
        subprocess.run([sys.executable, EXAMPLE / "invent_answers.py"], stdout=file, check=True)
    perturb_file(load_survey(CONFIG), answers, tmp_path / "reports.csv", scratch=tmp_path, bits=RandomBits(0))
    counted = steps.tally(EXAMPLE / "survey.toml", tmp_path / "reports.csv", tmp_path)
    assert (counted.lines, counted.respondents) == (120_000, 60_000)
    steps.estimate(tmp_path)
    steps.validate(tmp_path)
    rows = rows_of(tmp_path / "estimates.csv")
    found = {(row["question"], row["statistic"], row["group"]): float(row["estimate"]) for row in rows}
    assert found["weight", "mean", "North"] == pytest.approx(82, abs=2.5)
    assert found["weight", "missing_rate", ""] == pytest.approx(1 - 0.85 * 0.9, abs=0.02)
    assert found["smokes", "mean", "South"] == pytest.approx(0.12, abs=0.04)


def test_perturb_states_the_total_epsilon_and_draws_afresh(tmp_path):
    (tmp_path / "answers.csv").write_text("region,weight,smokes,limit\n" + "North,70,yes,\n" * 100)
    for name in ("a.csv", "b.csv"):
        said = invoke("perturb", CONFIG, tmp_path / "answers.csv", "--out", tmp_path / name)
        assert re.findall(r"[0-9]+", said.replace(str(tmp_path), "")) == ["100", "3"]
    first, second = ([(row["s"], row["b"]) for row in rows_of(tmp_path / name)] for name in ("a.csv", "b.csv"))
    assert first != second


def test_collect_serves_the_written_form_on_loopback_and_logs_nothing(tmp_path):
    invoke("form", CONFIG, "--out", tmp_path / "form.html")
    command = [*COMMAND, "collect", CONFIG, "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            assert httpx.get(address, trust_env=False, timeout=30).text == (tmp_path / "form.html").read_text()
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stdout.read(), server.wait()) == ("", 0)


def test_texts_left_in_english_are_named(tmp_path):
    config = 'language = "de"\ntexts.send = "Senden"\nquestions.a = { type = "yes_no", epsilon = 1 }'
    (tmp_path / "s.toml").write_text(config)
    said = invoke("form", tmp_path / "s.toml", "--out", tmp_path / "form.html")
    assert "(untranslated_texts)" in said and " decline," in said and " send," not in said


def test_the_documented_plan_is_what_the_command_prints():
    command, output = re.search(
        r"\$ tallyveil survey (plan .*?[^\\])\n(.*?)```", (REPOSITORY / "docs/surveys.md").read_text(), re.S
    ).groups()
    arguments = command.replace("\\\n", " ").split()
    assert invoke("plan", REPOSITORY / arguments[1], *arguments[2:]) == output


@pytest.mark.parametrize(
    "options", [["--margin", "1"], ["--margin", "weight=x"], ["--pilot", "1=0.1", "--pilot", "1.0=0.2"]]
)
def test_a_bad_plan_option_is_explained(options):
    with pytest.raises(ConfigError, match=options[0]):
        invoke("plan", CONFIG, *options)
