"""Records stay in the workspace: through the command line and Prefect's own server, and in exceptions."""

import json
import os
import re
import sqlite3
import stat
import subprocess
import sys
import traceback
from contextlib import closing

import pytest
from messages import naming

from tallyveil.errors import ConfigError, TallyveilError
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.runtime.workspace import Workspace

MARKER = "zqxmarkerxqz"
HEADER = "street,sex,works,drives\n"
BAD_FILES = {
    "code": f"{HEADER}n1,f,yes,no\nn1,{MARKER},yes,no\n",
    "area": f"{HEADER}n1,f,yes,no\n{MARKER},f,yes,no\n",
    "ragged": f"{HEADER}n1,f,yes,no\nn1,f,yes,no,{MARKER}\n",
    "quote": f'{HEADER}n1,f,yes,no\nn1,f,yes,"{MARKER}\n',
    "headless": f"n1,{MARKER},yes,no\nn1,f,yes,no\n",
}
# Prefect's server is slow to start, so one process takes the command line's entry point through every case.
COMMANDS = """
import sys

hosts = set()

def note_host(event, arguments):
    if event == "socket.getaddrinfo":
        hosts.add(arguments[0])
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        hosts.add(arguments[1][0])

sys.addaudithook(note_host)
from tallyveil.cli import main

for name in sys.argv[1:]:
    sys.argv = ["tallyveil", "release", f"{name}.toml", "--out", name, "--workers", "1"]
    try:
        main()
    except SystemExit as ended:
        print("status of", name, ended.code)
print("hosts:", *{host.decode() if isinstance(host, bytes) else host for host in hosts})
"""


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_prefect_and_the_terminal_learn_nothing_of_the_records(register):
    folder, home, good = register.folder, register.home, register.config.read_text()
    for name, text in BAD_FILES.items():
        (folder / f"{name}.csv").write_text(text)
        (folder / f"{name}.toml").write_text(good.replace("persons.csv", f"{name}.csv"))
    (folder / "greedy.toml").write_text("revision = 2\n" + good)
    (folder / "renamed.toml").write_text(good.replace('"towns"', '"villages"'))
    (folder / "again.toml").write_text(good)
    statuses = dict.fromkeys(BAD_FILES, 2) | {"release": 0, "again": 0, "greedy": 3, "renamed": 3}
    ran = subprocess.run([sys.executable, "-c", COMMANDS, *statuses], cwd=folder, capture_output=True, text=True)
    terminal = ran.stdout + ran.stderr
    for name, status in statuses.items():
        assert f"status of {name} {status}\n" in terminal, terminal
        assert (folder / name).exists() == (status == 0)
    assert ran.stdout.endswith("hosts: 127.0.0.1\n"), terminal
    assert "Traceback" not in terminal and "column sex, line 3" in terminal
    assert "tallyveil ledger limit towns --rho 3" in terminal
    first, _, rerun = ran.stdout.partition("status of release")
    assert "Charged" in first and "Reusing" not in first
    assert "Reusing" in rerun and "Charged" not in rerun
    assert register.measurements(folder / "again") == register.measurements(folder / "release") != {}
    assert stat.S_IMODE(home.stat().st_mode) == 0o700 and len(register.charges) == 1

    stored = everything_in(home / "prefect")
    refusals = {path: path.read_text() for path in (home / "refusals").iterdir()}
    assert len(refusals) == len(BAD_FILES) + 1 and all(path.name.encode() in stored for path in refusals)
    assert sum(MARKER in text for text in refusals.values()) >= 3
    fingerprints = Crosstabs(register.run_folder / "crosstabs").fingerprints()
    outside = stored + terminal.encode() + everything_in(folder / "release")
    for secret in (MARKER, fingerprints.whole, *fingerprints.records):
        assert secret.encode() not in outside
    assert b"column sex" not in stored and not any(
        text.splitlines()[0].encode() in stored for text in refusals.values()
    )

    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        tasks = database.execute(
            "SELECT task_run.name FROM task_run JOIN flow_run ON flow_run.id = flow_run_id "
            "WHERE flow_run.state_type = 'COMPLETED' AND task_run.state_type = 'COMPLETED' ORDER BY task_run.start_time"
        ).fetchall()
    steps = ["prepare", "measure", "reconcile", "validate", "publish"]
    assert [word for word in dict.fromkeys(name.split()[0] for (name,) in tasks) if word in steps] == steps
    shown = re.findall(r"(?m)^(\d)/5 (\w+) \(", rerun.partition("status of again")[0])
    assert shown == list(zip("12345", steps, strict=True)) and "reconcile persons" not in rerun
    assert json.loads((folder / "release" / "manifest.json").read_text())["private"]


class PanicException(BaseException):
    """What a library written in Rust raises when it panics."""


@pytest.mark.parametrize("kind", [ValueError, PanicException])
@pytest.mark.parametrize("method", ["write", "read"], ids=["prepare", "measure"])
def test_an_unforeseen_error_is_quoted_only_in_the_workspace(register, monkeypatch, method, kind):
    def fail(*arguments):
        raise kind(MARKER)

    monkeypatch.setattr(Crosstabs, method, fail)
    with pytest.raises(TallyveilError) as failed:
        register.measure()
    assert MARKER not in "".join(traceback.format_exception(failed.value))
    assert failed.value.__context__ is None and failed.value.__cause__ is None
    (path,) = (register.home / "errors").iterdir()
    assert str(path) in str(failed.value) and MARKER in path.read_text()


def test_an_interruption_passes_without_the_error_that_it_interrupted(home):
    with pytest.raises(KeyboardInterrupt) as stopped, Workspace.open().confidential():
        raise KeyboardInterrupt from ValueError(MARKER)
    assert MARKER not in "".join(traceback.format_exception(stopped.value))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_workspace_is_closed_to_others_but_a_shared_folder_is_not_taken_over(home):
    home.mkdir()
    home.chmod(0o755)
    (home / "someone else's").touch()
    with pytest.raises(ConfigError, match=naming(home, "TALLYVEIL_HOME")):
        Workspace.open()
    assert stat.S_IMODE(home.stat().st_mode) == 0o755
    (home / "someone else's").unlink()
    Workspace.open()
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
