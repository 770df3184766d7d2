"""The service, as an office uses it. The tests share one, and each gives it a data set of its own."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect
from readers.naming import names
from service.office import CLIENT, FINAL, PATIENCE, Office, logged_in, proxy_to, until
from service.series import deliver, write_register
from survey.surveys import REPOSITORY
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tallyveil.findings import Note
from tallyveil.gate.verification import HASHES
from tallyveil.published.opening import Published
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.series import Series
from tallyveil.service.settings import Service
from tallyveil.spec.options import ESTIMATORS, REPLICATES

NEVER_SOON, OFTEN = "0 0 29 2 *", "* * * * * */20"
REASON = "See `minute` 7 at www.office.example:\n\n# **agreed** [here](/v2) <b>by</b> ![all](/x.png) ``"


def configure(folder, dataset="register", case="register", approval=False, cron=NEVER_SOON, replicates=0, days=90):
    """Every run reads the file afresh. Returns where this case's input and releases go."""
    extra = f"""
        [service]
        releases = "{case}/releases"
        evaluations = "{case}/evaluations"
        approval = {str(approval).lower()}
        review_days = {days}
        workers = 1
        replicates = {replicates}
        [schedule]
        cron = "{cron}"
        timezone = "Europe/Oslo"
    """
    write_register(folder, dataset, f"{case}/incoming/{{period}}.csv", extra)
    return folder / case / "incoming", folder / case / "releases"


@pytest.fixture(scope="module")
def service(tmp_path_factory, migrate):
    folder = tmp_path_factory.mktemp("office")
    configure(folder)
    migrate(folder / "workspace")
    office = Office(folder / "register.toml", folder / "workspace", "register")
    yield office
    office.close()


@pytest.fixture
def office(service):
    if not service.process or service.process.poll() is not None:
        configure(service.config.parent)
        service.start()
    return service


@pytest.fixture
def page(browser, office):
    """A page that may ask for nothing from elsewhere. The browser gives the password when a report asks for it."""
    outside, login = [], {"username": "board", "password": office.password}
    with browser.new_context(http_credentials=login) as context:
        context.set_default_timeout(PATIENCE * 200)
        expect.set_options(timeout=PATIENCE * 200)
        context.route(lambda url: not url.startswith(office.url), lambda r: (outside.append(r.request.url), r.abort()))
        yield context.new_page()
    assert not outside


def log_in(page, password):
    page.locator("input[type=password]").fill(password)
    page.get_by_role("button", name="Login").click()


def revise(office, period, revision):
    rest = re.sub(r"\nrevisions = .*\n", "", office.config.read_text())
    office.config.write_text(f'{rest}\nrevisions = {{ "{period}" = {revision} }}\n')


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def spent_on(summary):
    """The periods that a tick says it has charged."""
    return re.findall(r"rho 1 on ([\w-]+)", summary)


def series_of(office):
    return Series(replace(Service.load(office.config), workspace=Workspace(office.home)))


def answer(office, run, **given):
    """The server's verdict on a reviewer's form, sent once the run has asked for one."""
    state = office.settled(run, ["PAUSED"])
    assert state["type"] == "PAUSED", state["message"]
    form = state["state_details"]["run_input_keyset"]["schema"]
    until(lambda: office.send(f"flow_runs/{run}/input/{form}", method="GET").is_success)
    verdict = office.send(f"flow_runs/{run}/resume", {"run_input": given}).json()
    assert "does not match" not in str(verdict["details"])
    return verdict["status"]


def as_documented(office, heading):
    """Run the commands under a heading of the manual."""
    manual = (REPOSITORY / "docs/operating.md").read_text(encoding="utf-8")
    script = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    environment = office.environment | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "-ec", script], cwd=office.home.parent, env=environment, text=True)


def test_an_operator_submits_the_form_a_reviewer_approves_and_the_report_opens(office, page):
    incoming, releases = configure(office.config.parent, "by-form", "form", approval=True)
    office.config.write_text(f"accept.changed_invariants = {json.dumps(REASON)}\n{office.config.read_text()}")
    deliver(incoming / "2026-01.csv", 301)
    page.goto(f"{office.url}/v2/deployments")
    log_in(page, "wrong")
    expect(page.get_by_text(re.compile("Invalid credentials|Authentication failed"))).to_be_visible()
    log_in(page, office.password)
    expect(page.get_by_text("register-scheduled-release")).to_be_visible()
    page.goto(f"{office.url}/v2/deployments/deployment/{office.deployment('release')['id']}/run")
    expect(page.get_by_text("A new period spends budget")).to_be_visible()
    page.get_by_role("textbox", name="Period").fill("2026-01")
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = created.value.json()["id"]
    page.goto("about:blank")
    assert office.settled(run, ["PAUSED"])["type"] == "PAUSED"
    assert not releases.exists()

    page.goto(f"{office.url}/v2/runs/flow-run/{run}?tab=Artifacts")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Resume").click()
    reviewed = page.get_by_role("dialog").get_by_role("link", name="Read its report").get_attribute("href")
    assert "Data quality: by-form" in CLIENT.get(office.url + reviewed, headers=logged_in(office.password)).text
    (notes,) = office.home.glob("notes/by-form-*")
    expect(page.get_by_role("dialog")).to_contain_text(str(notes))
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(f"changed_invariants: {REASON}")
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_count(2)
    candidate = office.url + page.get_by_role("dialog").get_by_role("link", name="browse its site").get_attribute(
        "href"
    )
    assert CLIENT.get(candidate).status_code == 401
    with page.context.new_page() as site:
        site.goto(f"{candidate}#table?a=country:all")
        with site.expect_download():
            site.get_by_role("button", name="Download CSV").click()
        assert site.evaluate("origin") == "null"
    page.get_by_role("button", name="Select Decision").click()
    page.get_by_role("option", name="approve").click()
    page.get_by_role("textbox", name="Reviewer").fill("The board")
    with page.expect_response("**/resume"):
        page.get_by_role("button", name="Resume").click()
    page.goto("about:blank")  # the run's graph is costly to draw without a graphics card
    assert office.settled(run)["name"] == "Completed"
    page.goto(f"{office.url}/v2/runs/flow-run/{run}?tab=Artifacts")
    expect(page.get_by_text("Completed").first).to_be_visible()
    page.get_by_role("heading", name="report").click()
    link = page.get_by_role("link", name="Open the report")
    address = link.get_attribute("href")
    link.click()
    expect(page.get_by_role("heading", name="Data quality: by-form, 2026-01")).to_be_visible()
    expect(page.get_by_text("Passed.", exact=True)).to_be_visible()

    report = CLIENT.get(office.url + address, headers=logged_in(office.password))
    review = Published.open(releases / "latest").manifest.review
    assert hashlib.sha256(report.content).hexdigest() != review.pages["report.html"]
    assert report.content == (releases / "latest/report.html").read_bytes()
    assert "<strong>Approved</strong> by The board" in report.text
    links = {key: re.search(r"\((.*)\)", office.artifacts(run)[key])[1] for key in ("site", "quality-note")}
    note, site = (CLIENT.get(office.url + links[key], headers=logged_in(office.password)) for key in sorted(links))
    assert note.content == (releases / "latest/quality.html").read_bytes() and "site.js" in site.text
    assert CLIENT.get(candidate, headers=logged_in(office.password)).status_code == 404
    assert names_in(releases) == ["2026-01", "latest"]
    steps = {"prepare", "charge the ledger", "measure town", "reconcile persons: town", "validate", "publish"}
    until(lambda: steps <= office.tasks(run))
    log = until(lambda: (lines := office.messages(run)) and any("The board" in line for line in lines) and lines)
    assert len(log) < 16 and any(names(line, "Resume") for line in log), log
    assert any(line.endswith(str(notes)) for line in log)
    artifacts = office.artifacts(run)
    assert artifacts["progress"] == 100
    assert {row["Result"] for row in json.loads(artifacts["gate"])} == {"passed"}
    assert [row["rho"] for row in json.loads(artifacts["budget"])] == ["1", "1", "1", "0"]

    # Retry leaves a published run as it is, though its folder is free and a correction is ready.
    first, published = review.manifest_sha256, office.settled(run)
    shutil.move(releases / "2026-01", releases.with_name("archived"))
    revise(office, "2026-01", 2)
    deliver(incoming / "2026-01.csv", 309)
    page.goto(f"{office.url}/v2/runs/flow-run/{run}?tab=Artifacts")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Retry").click()
    with page.expect_response("**/set_state"):
        page.get_by_role("button", name="Retry").click()
    page.goto("about:blank")
    again = office.settled(run)
    assert (again["name"], again["message"]) == ("Completed", published["message"]) and again["id"] != published["id"]
    assert not (releases / "2026-01").exists()

    # The correction fails on the limit, and its Retry charges. A form that was opened for the first does not hold.
    run = office.trigger("release", period="2026-01")
    assert office.settled(run)["name"] == "Failed" and office.charged("by-form") == ["2026-01"]
    office.ledger.set_limit("by-form", Fraction(3), "corrections")
    office.retry(run)
    assert answer(office, run, decision="approve", reviewer="The board", release=first) == "REJECT"
    assert answer(office, run, decision="reject", reviewer="李") == "ACCEPT"
    assert office.settled(run)["name"] == "Rejected" and not (releases / "2026-01").exists()

    # Retry charges for no other revision than the run's own. For that one, it does not replay the rejection.
    revise(office, "2026-01", 3)
    assert office.settled(office.retry(run), ["PAUSED"])["name"] == "Failed"
    assert [charge.revision for charge in office.ledger.account("by-form").charges] == [1, 2]
    revise(office, "2026-01", 2)
    office.retry(run)
    assert names(until(lambda: office.artifacts(run).get("review")), "rejected before", "this very release", "李")
    assert answer(office, run, decision="approve", reviewer="The chair") == "ACCEPT"
    assert office.settled(run)["name"] == "Completed"
    shown = office.send("artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run]}}}).json()
    assert sorted(a["key"] for a in shown if a["key"] != "progress") == [
        "budget",
        "gate",
        "quality-note",
        "report",
        "site",
    ]
    second = Published.open(releases / "2026-01").manifest.review.manifest_sha256
    decisions = [(event.reviewer, event.sha256) for event in series_of(office).events() if event.reviewer]
    assert decisions == [("The board", first), ("李", second), ("The chair", second)] and first != second

    # The revision's notes keep what only its charging attempt found. No log has those that depend on the records.
    (revised,) = set(office.home.glob("notes/by-form-*")) - {notes}
    assert re.search(r"\b301\b", notes.read_text()) and f"({Note.accepted.name})" in revised.read_text()
    logs = "\n".join([office.log.read_text(), *log, *office.messages(run)])
    assert f"({Note.published_exactly.name})" in office.log.read_text()
    assert not re.search(r"\s30[19]\s|\((rows_read|accepted|needless_acceptance)\)", logs)


@pytest.mark.parametrize("password", [None, "wrong", "admin:wrong", "blåbær"])
def test_without_the_password_only_the_log_in_page_and_the_health_checks_answer(office, password):
    headers = logged_in(password) if password else {}
    routes = until(lambda: CLIENT.get(f"{office.url}/openapi.json").json())["paths"]
    asked = [(verb, "/api" + re.sub("{.*?}", "0", path)) for path, verbs in routes.items() for verb in verbs]
    assert len(asked) > 100
    answered = {
        path
        for verb, path in [*asked, ("get", f"/reports/{'0' * 32}.html")]
        if CLIENT.request(verb, office.url + path, headers=headers).status_code != 401
    }
    assert answered <= {"/api/health", "/api/ready", "/api/collections/views/0"}
    for path in ("events/in", "events/out", "logs/out", "task_runs/subscriptions/scheduled"):
        for protocols in (None, ["prefect"]):
            address = f"{office.api.replace('http', 'ws')}/{path}"
            with (
                pytest.raises((ConnectionClosed, InvalidStatus)),
                connect(address, subprotocols=protocols, proxy=None) as link,
            ):
                link.send(json.dumps({"type": "auth", "token": password}))
                link.recv(PATIENCE)
    assert "Traceback" not in office.log.read_text()


def test_the_runner_shares_no_folder_with_other_users(office):
    assert any((office.home / "prefect" / "runner_storage").iterdir())


def test_the_log_says_where_the_password_is_and_does_not_hold_it(office):
    assert str(office.home / "password") in office.log.read_text() and office.password not in office.log.read_text()


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"seed": 1}, "seed"),
        ({"limit": 100}, "limit"),
        ({"config": "other.toml"}, "config"),
        ({"folder": "../outside"}, "A to Z"),
        ({"folder": "second try"}, "A to Z"),
        ({"folder": "second\n"}, "A to Z"),
        ({"folder": "Latest"}, "latest"),
        ({"period": "../2026-01"}, "A to Z"),
        ({"estimator": "none"}, ESTIMATORS[0]),
        *(({"replicates": n}, f"{REPLICATES[-1]:,}") for n in (-1, 1, 4, 1001)),
    ],
)
def test_the_form_refuses_in_words_when_it_is_submitted(office, form, words):
    refusal = office.submit("release", {"parameters": {"period": "2026-01"} | form})
    assert refusal.status_code == 409 and names(refusal.text, *form, words) and "A-Za-z" not in refusal.text


def test_a_run_refuses_them_too_when_the_forms_check_is_switched_off(office):
    incoming, releases = configure(office.config.parent, "unchecked", "unchecked")
    deliver(incoming / "u1.csv", 302)
    seeded, outside = (
        office.submit("release", {"parameters": {"period": "u1"} | form, "enforce_parameter_schema": False}).json()
        for form in ({"seed": 1}, {"folder": "../outside"})
    )
    assert office.settled(seeded["id"])["type"] in ("FAILED", "CRASHED")
    assert names(office.settled(outside["id"])["message"], "../outside", releases)
    assert names_in(releases.parent) == ["incoming"] and not office.charged("unchecked")


def test_the_schedule_goes_on_after_a_rejection_a_cancellation_and_a_time_out(office):
    incoming, releases = configure(office.config.parent, "reviewed", "review", approval=True)
    office.ledger.set_limit("reviewed", Fraction(3), "three periods")
    deliver(incoming / "r9.csv", 303)
    deliver(incoming / "r10.csv", 304)

    def waiting(period):
        paused = {"flow_runs": {"name": {"any_": [f"release {period}"]}, "state": {"type": {"any_": ["PAUSED"]}}}}
        (run,) = until(lambda: office.send("flow_runs/filter", paused).json())
        return run["id"]

    tick, run = office.trigger("scheduled-release"), waiting("r9")
    assert names(office.get(f"flow_runs/{tick}")["name"], "r9")
    assert re.search(
        rf"\(/reports/\w+\.html\).*/flow-run/{run}\)",
        review := until(lambda: office.artifacts(tick).get("review")),
        re.DOTALL,
    )
    assert "rejected before" not in review
    assert answer(office, run) == "REJECT"
    for blank in ("", "  ", "\t\n", "\u00a0\u200b"):
        assert answer(office, run, decision="reject", reviewer=blank) == "REJECT"
    assert answer(office, run, decision="reject", reviewer=" The board ", note="See the minutes") == "ACCEPT"
    rejected = office.settled(run)
    assert rejected["name"] == "Rejected" and names(rejected["message"], "The board", "See the minutes")
    assert office.settled(office.trigger("scheduled-release"))["name"] == "Skipped"  # though r10 is due
    run = waiting("r10")
    office.send(f"flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}}).raise_for_status()
    cancelled = office.settled(tick)
    assert cancelled["name"] == office.settled(run)["name"] == "Cancelled"
    done, stopped = cancelled["message"].splitlines()
    assert spent_on(done) == ["r9", "r10"] and names(done, "Rejected r9") and names(stopped, "r10")
    assert not re.search(r"r9|r10", office.get(f"flow_runs/{tick}")["name"])
    assert any(names(line, "release r9", "Resume") for line in office.messages(tick))

    configure(office.config.parent, "reviewed", "review", approval=True, replicates=REPLICATES[0])
    deliver(incoming / "r9.csv", 310, age_seconds=0)
    deliver(incoming / "r11.csv", 311)
    run = office.retry(tick) and waiting("r10")
    configure(office.config.parent, "reviewed", "review", approval=True, days=1e-6)
    assert answer(office, run, decision="approve", reviewer="The board") == "ACCEPT"
    failed = office.settled(tick)
    done, late, corrected = failed["message"].splitlines()
    assert (failed["name"], spent_on(done)) == ("Failed", ["r11"]) and names(done, "r10")
    assert names(late, "r11", "service.review_days") and names(corrected, "'r9'", "revisions")
    assert series_of(office).due() == ["r11"] and names_in(releases) == ["latest", "r10"]
    assert office.artifacts(tick).keys() == {"published"} and "Open the site" in office.artifacts(tick)["published"]
    assert f"{REPLICATES[0]} replicates" in (releases / "r10/report.html").read_text()
    office.ledger.set_limit("reviewed", Fraction(4), "room for a charge that nobody asks for")
    revise(office, "r11", 2)
    assert office.settled(office.retry(tick))["name"] == "Failed" and series_of(office).due() == ["r11"]
    assert office.charged("reviewed") == ["r9", "r10", "r11"]


def test_the_command_line_uses_the_running_server_and_its_release_is_verified_and_evaluated(office):
    incoming, releases = configure(office.config.parent, "by-hand", "hand")
    deliver(incoming / "h1.csv", 305)
    arguments = "release", office.config, "--period", "h1", "--out", releases / "h1", "--workers", "1"
    refused = office.command(*arguments, TALLYVEIL_PASSWORD="wrong")
    assert refused.returncode == 2 and names(refused.stderr, "TALLYVEIL_PASSWORD")
    done = office.command(*arguments)
    assert done.returncode == 0, done.stderr
    runs = office.send("flow_runs/filter", {}).json()
    (run,) = [run for run in runs if run["parameters"].get("out") == str(releases / "h1")]
    assert office.artifacts(run["id"]).keys() == {"progress", "budget", "gate", "report", "site", "quality-note"}
    assert (releases / "latest").resolve().name == "h1"

    shutil.copytree(releases / "h1", releases / "h1-copy")
    reports = names_in(office.home / "reports")
    verify, evaluate = office.trigger("verify"), office.trigger("evaluate")
    assert office.settled(verify)["name"] == office.settled(evaluate)["name"] == "Completed"
    assert all(re.search(rf"{releases / 'h1'}(?!-)", office.settled(run)["message"]) for run in (verify, evaluate))
    assert [office.get(f"flow_runs/{run}")["name"] for run in (verify, evaluate)] == ["verify h1", "evaluate h1"]
    assert HASHES in office.artifacts(verify)["gate"]
    assert len(list(releases.parent.glob("evaluations/h1-*/*.html"))) == 1
    assert not office.artifacts(evaluate) and names_in(office.home / "reports") == reports


def test_a_survey_joins_an_outside_server_and_its_reports_are_behind_a_proxy(office, tmp_path):
    config = tmp_path / "health" / "survey.toml"
    config.parent.mkdir()
    shutil.copyfile(REPOSITORY / "examples/survey/survey.toml", config)
    rows = [f"weight,{i % 2},{i // 2 % 2},North\n" for i in range(80)]
    config.with_name("reports.csv").write_text("question,s,b,region\n" + "".join(rows))
    survey = Office(config, tmp_path / "its-own-workspace", "health-survey")
    with proxy_to(survey) as proxy, closing(survey):
        # The server would take the password of the survey's workspace, if it were ever sent.
        shutil.copy(office.home / "password", Workspace.open(survey.home).home)
        assert survey.command("serve", config, "--port", "0", PREFECT_API_URL=office.api).returncode == 2
        survey.environment |= {"PREFECT_API_URL": office.api, "PREFECT_API_AUTH_STRING": office.password}
        survey.environment |= {"TALLYVEIL_REPORTS_URL": f"{proxy}/", "TALLYVEIL_PASSWORD": "for reports"}
        survey.start(api=office.api, warm=False)
        assert survey.submit("survey", {"parameters": {"reports": "other.csv"}}).status_code == 409
        run = survey.trigger("survey")
        state = survey.settled(run)
        assert state["name"] == "Completed", state["message"]
        link = re.search(r"\((.*)\)", survey.artifacts(run)["report"])[1]
        assert link.startswith(f"{proxy}/reports/") and httpx.get(link, trust_env=False).status_code == 401
        report = httpx.get(link, headers=logged_in("board:for reports"), trust_env=False)
        assert report.content == (config.parent / "releases/latest/report.html").read_bytes()
        assert survey.settled(survey.retry(run))["message"] == state["message"]
        assert len(names_in(config.parent / "releases")) == 2
        assert survey.stop() == 0 and not re.search(r"\s80\s", survey.log.read_text())
    assert not list(survey.home.rglob("prefect.db"))


def test_a_second_service_of_one_data_set_is_refused(office):
    configure(office.config.parent)
    done = office.command("serve", office.config, "--port", "0")
    assert done.returncode == 2 and names(done.stderr, office.name, "served")


def test_killed_in_mid_run_and_restarted_it_charges_and_releases_once(office):
    incoming, releases = configure(office.config.parent, case="killed", approval=True)  # so it cannot finish first
    office.ledger.set_limit("register", office.ledger.account("register").spent + 5, "room for a second charge")
    deliver(incoming / "k1.csv", 306)
    killed = office.trigger("release", period="k1", folder="once")
    until(lambda: "k1" in office.charged("register"), pause=0.05)
    deliver(incoming / "k2.csv", 313)
    revised = office.trigger("release", period="k2")
    until(lambda: office.messages(revised))  # it waits for its turn
    due = datetime.now(UTC) + timedelta(seconds=10)
    later = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": due.isoformat()}}}
    missed = {office.submit("scheduled-release", later).json()["id"] for _ in range(3)}
    office.stop(signal.SIGKILL)
    assert not releases.exists()

    configure(office.config.parent, case="killed")
    revise(office, "k2", 2)
    (incoming / "k1.csv").unlink()
    os.utime(incoming / "k2.csv")  # too new for the schedule
    password = office.password
    time.sleep(max(0, (due - datetime.now(UTC)).total_seconds()))
    office.start(warm=False)
    assert office.password == password
    assert (office.settled(killed)["name"], office.settled(revised)["name"]) == ("Completed", "Failed")
    assert "Crashed" in [state["name"] for state in office.get(f"flow_run_states/?flow_run_id={killed}")]
    assert office.charged("register") == ["k1"]
    assert names_in(releases) == ["latest", "once"]
    assert len(missed & {run["id"] for run in office.runs("scheduled-release")}) == 1


def test_stopped_and_restored_from_a_backup_the_schedule_releases_up_to_the_limit(office):
    incoming, releases = configure(office.config.parent, "register!", "monthly", approval=True, cron=OFTEN)
    deliver(incoming / "2026-01.csv", 307)
    interrupted = office.trigger("release", period="2026-01")
    office.settled(interrupted, ["PAUSED"])
    pause = f"deployments/{office.deployment('scheduled-release')['id']}/pause_deployment"
    office.send(pause).raise_for_status()
    assert office.stop(signal.SIGINT) == 0
    assert "Traceback" not in office.log.read_text()
    as_documented(office, "Back up")
    shutil.rmtree(office.home)
    assert "2026-01" in as_documented(office, "Restore").partition("register!")[2]

    configure(office.config.parent, "register!", "monthly", cron=OFTEN)
    office.start()
    assert office.settled(interrupted)["name"] == "Cancelled"
    started = datetime.now(UTC)

    def ticks_that_released():
        ticks = [run for run in office.runs("scheduled-release") if run["state_name"] == "Completed"]
        return [run for run in ticks if datetime.fromisoformat(run["state"]["timestamp"]) > started]

    (tick,) = until(ticks_that_released, pause=1)
    assert (
        tick["auto_scheduled"] and names(tick["state"]["message"], "2026-01") and not spent_on(tick["state"]["message"])
    )
    office.send(pause).raise_for_status()
    until(lambda: all(run["state_type"] in (*FINAL, "SCHEDULED") for run in office.runs("scheduled-release")))
    deliver(incoming / "2026-02.csv", 308, age_seconds=0)
    waiting = office.settled(office.trigger("scheduled-release"))
    assert waiting["name"] == "Skipped" and names(waiting["message"], incoming / "2026-02.csv")
    deliver(incoming / "2026-02.csv", 308)
    deliver(incoming / "2026-03.csv", 312)
    office.ledger.set_limit("register!", Fraction(2), "a second period")
    assert office.settled(office.retry(tick["id"]))["message"] == tick["state"]["message"]
    refused = office.settled(office.trigger("scheduled-release"))
    done, _, stopped = refused["message"].partition("\n")
    assert refused["name"] == "Failed" and spent_on(done) == ["2026-02"] and names(stopped, "2026-03", "ledger limit")
    assert office.charged("register!") == ["2026-01", "2026-02"]
    assert names_in(releases) == ["2026-01", "2026-02", "latest"]
    assert (releases / "latest").resolve().name == "2026-02"
    assert json.loads((releases / "latest/report.json").read_text())["change"]["period"] == "2026-01"
    assert office.stop(signal.SIGTERM) == 0
    assert "Traceback" not in office.log.read_text(), office.log.read_text()
