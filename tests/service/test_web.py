"""Who may ask the web server for what, and how long it lives."""

import os
import re
import socket
import subprocess
import sys
from fractions import Fraction

import psutil
import pytest
from service.office import COMMAND, ended, logged_in, until
from service.series import deliver, write_register
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

import tallyveil
from tallyveil.cli.connection import join
from tallyveil.cli.serve import serve
from tallyveil.errors import ConfigError
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.workspace import Workspace
from tallyveil.service.access import announced, password_file, workspace_password
from tallyveil.service.pages import share, share_site, withdraw_site
from tallyveil.service.web import Front, Retrying

PASSWORD = "correct horse"


def client():
    """In this process: no socket is opened."""
    return TestClient(Front(PlainTextResponse("Prefect"), Workspace.open(), PASSWORD), "http://127.0.0.1:4200")


def test_only_shared_reports_are_served_and_only_with_the_password(tmp_path, home):
    (tmp_path / "report.html").write_text("public")
    link, guarded = share(Workspace.open(), tmp_path / "report.html"), client()
    (home / "secret.html").write_text("confidential")
    assert guarded.get(link).status_code == guarded.get(link, headers=logged_in("wrong")).status_code == 401
    for given in (PASSWORD, f"anyone:{PASSWORD}"):
        assert guarded.get(link, headers=logged_in(given)).text == "public"
    assert guarded.get("/reports/..%2Fsecret.html", headers=logged_in(PASSWORD)).status_code == 404


def test_prefect_is_not_asked_for_what_it_would_download():
    assert client().get("/api/collections/views/aggregate-worker-metadata").status_code == 404


def test_a_form_that_meets_a_busy_database_is_sent_again():
    statuses = [201, 503, 503]

    async def write(request):
        return PlainTextResponse(await request.body(), statuses.pop())

    answer = TestClient(Retrying(Starlette(routes=[Route("/", write, methods=["POST"])]))).post("/", content="form")
    assert (answer.status_code, answer.text) == (201, "form")


def test_each_workspace_has_a_lasting_password_that_only_its_owner_can_read(tmp_path):
    workspace = Workspace.open()
    password, path = workspace_password(workspace), password_file(workspace)
    assert len(password) >= 32 and password != workspace_password(Workspace.open(tmp_path / "another"))
    path.chmod(0o644)
    assert workspace_password(workspace) == password and path.stat().st_mode & 0o777 == 0o600
    path.write_text("\n")
    with pytest.raises(ConfigError):
        workspace_password(workspace)


@pytest.mark.parametrize("password", ["blåbær", "two\nlines", "  "])
@pytest.mark.parametrize("variable", ["TALLYVEIL_PASSWORD", "PREFECT_API_AUTH_STRING"])
def test_a_password_that_prefect_cannot_take_is_refused_at_the_start(tmp_path, monkeypatch, variable, password):
    monkeypatch.setenv("TALLYVEIL_PASSWORD", PASSWORD)
    monkeypatch.setenv(variable, password)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(ConfigError, match=variable) as refusal:
        serve(write_register(tmp_path), 0)
    assert password not in str(refusal.value)


OURS, OUTSIDE = "http://127.0.0.1:4200/api", "http://127.0.0.1:4300/api"


@pytest.mark.parametrize(
    ("environment", "sent"),
    [
        ({}, "generated"),
        ({"PREFECT_API_URL": OURS + "/"}, "generated"),
        ({"TALLYVEIL_PASSWORD": "given", "PREFECT_API_AUTH_STRING": "theirs"}, "given"),
        ({"PREFECT_API_URL": OUTSIDE}, None),
        ({"PREFECT_API_URL": OUTSIDE, "TALLYVEIL_PASSWORD": "given"}, "given"),
        ({"PREFECT_API_URL": OUTSIDE, "TALLYVEIL_PASSWORD": "given", "PREFECT_API_AUTH_STRING": "theirs"}, "theirs"),
    ],
)
def test_which_password_a_server_is_sent(monkeypatch, environment, sent):
    workspace = Workspace.open()
    password_file(workspace).write_text("generated\n")
    monkeypatch.setattr(os, "environ", dict(environment))
    with announced(workspace, OURS.removesuffix("/api")):
        join(environment.get("PREFECT_API_URL", OURS), workspace)
    assert os.environ.get("PREFECT_API_AUTH_STRING") == sent


def test_what_a_library_prints_in_a_served_run_stays_in_the_workspace(home):
    script = """if True:
        import os, warnings
        from tallyveil.service.output import service_log
        service_log().write("public\\n")
        print("a record"), warnings.warn("a record"), os.write(2, b"a record"), os.system("echo a record")"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "public\n", "")
    assert (home / "errors/output.txt").read_text().count("a record") >= 4


def test_no_command_loads_prefect_before_it_has_made_its_settings():
    script = "import sys, tallyveil.cli.connection, tallyveil.cli.server; sys.exit('prefect' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_embedded_server_ends_with_a_release_that_is_killed(tmp_path, home, migrate):
    migrate(home)
    config = write_register(tmp_path, persons="persons.csv")
    deliver(tmp_path / "persons.csv", 50)
    with subprocess.Popen([*COMMAND, "release", config, "--out", tmp_path / "out"], stdout=subprocess.DEVNULL) as run:
        try:
            until(lambda: (home / "runs").exists() or run.poll() is not None, pause=0.05)
            family = psutil.Process(run.pid).children(recursive=True)
            listening = [
                link.laddr.ip for child in family for link in child.net_connections() if link.status == "LISTEN"
            ]
        finally:
            run.kill()
    assert listening == ["127.0.0.1"]
    until(lambda: all(map(ended, family)))


def test_a_site_is_written_on_its_first_visit_and_only_of_the_release_that_was_named(tmp_path, home):
    config, workspace, headers = write_register(tmp_path), Workspace.open(), logged_in(PASSWORD)
    Ledger(workspace.ledger).set_limit("register", Fraction(2), "two periods")
    for period, people in ("1", 300), ("2", 320):
        deliver(tmp_path / f"incoming/{period}.csv", people)
        out = tallyveil.release(config, tmp_path / period, period=period)
    link = share_site(workspace, out, Published.open(out).digest, [tmp_path / "gone", tmp_path / "1"])
    other = share_site(workspace, tmp_path / "1", Published.open(out).digest)
    assert client().get(link).status_code == 401 and not any(path.is_dir() for path in (home / "reports").iterdir())
    page = (front := client()).get(link, headers=headers)
    assert "#trends" in page.text and "allow-same-origin" not in page.headers["content-security-policy"]
    key, data = re.search(r'site.js(\?\w+)"', page.text)[1], link.replace("index.html", "data/site.js")
    assert front.get(data + key).is_success
    for refused in data, f"{data}?0", link + key, other.replace("index.html", "site.js") + key:
        assert front.get(refused).status_code == 401
    assert "no longer holds" in client().get(other, headers=headers).text
    for name in ("/index.html", ".json"), ("index.html", "..%2F..%2Fledger.sqlite"):
        assert client().get(link.replace(*name), headers=headers).status_code == 404
    withdraw_site(workspace, link)
    assert client().get(link, headers=headers).status_code == 404
