"""A real `tallyveil serve` on loopback, and the requests that an operator's browser would send it."""

import base64
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from tallyveil.privacy.ledger import Ledger

COMMAND = [sys.executable, "-m", "tallyveil"]
WARM = [sys.executable, "-m", "service.warm"]
PATIENCE = 400
FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
# Making a client takes longer than a request. It keeps no connection, as a test may restart the server.
CLIENT = httpx.Client(timeout=PATIENCE, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def until(condition, pause=0.5):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def logged_in(password):
    return {"Authorization": "Basic " + base64.b64encode(password.encode()).decode()}


@contextmanager
def proxy_to(office):
    """The address of a proxy that passes what is under /office on to the service, as to a public host name."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {"Host": "office.example", "Authorization": self.headers.get("Authorization", "none")}
            answer = CLIENT.get(office.url + self.path.removeprefix("/office"), headers=headers)
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/office"
        finally:
            server.shutdown()


class Office:
    def __init__(self, config, home, name):
        self.config, self.home, self.name, self.process = config, home, name, None
        self.log = config.with_suffix(".log")
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
        self.environment |= {"TALLYVEIL_HOME": str(home), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
        self.environment.pop("TALLYVEIL_PASSWORD", None)

    @property
    def password(self):
        """That of Prefect's server."""
        return self.environment.get("PREFECT_API_AUTH_STRING") or (self.home / "password").read_text().strip()

    def start(self, api=None, warm=True):
        """`api` is the address of a Prefect server that the service is expected to join. `warm.py` explains `warm`."""
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*(WARM if warm else COMMAND), "serve", self.config, "--port", "0"],
                env=self.environment | {"PYTHONPATH": str(Path(__file__).parents[1])},
                cwd=self.home.parent,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(lambda: "Ready." in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.url = re.search(r"Ready\..*?(http://127\.0\.0\.1:\d+)", self.log.read_text())[1]
        self.api = api or f"{self.url}/api"

    def stop(self, number=signal.SIGTERM):
        """The exit status, once all of the service's processes have ended. A terminal sends Ctrl-C to them all."""
        family = psutil.Process(self.process.pid).children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
        status = self.process.wait(PATIENCE)
        until(lambda: all(map(ended, family)))
        return status

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop()

    def command(self, *arguments, **environment):
        return subprocess.run(
            [*COMMAND, *arguments], env=self.environment | environment, capture_output=True, text=True, timeout=PATIENCE
        )

    def send(self, path, body=None, method="POST"):
        return CLIENT.request(method, f"{self.api}/{path}", json=body, headers=logged_in(self.password))

    def get(self, path):
        return self.send(path, method="GET").raise_for_status().json()

    def deployment(self, flow):
        return self.get(f"deployments/name/{flow}/{self.name}-{flow}")

    def submit(self, flow, body):
        return self.send(f"deployments/{self.deployment(flow)['id']}/create_flow_run", body)

    def trigger(self, flow, **form):
        return self.submit(flow, {"parameters": form}).raise_for_status().json()["id"]

    def retry(self, run):
        """What the UI's Retry sends."""
        state = {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True}
        self.send(f"flow_runs/{run}/set_state", state).raise_for_status()
        return run

    def settled(self, run, states=FINAL):
        """The run's state, once it is final or one of `states`."""
        return until(lambda: (state := self.get(f"flow_runs/{run}")["state"])["type"] in (*states, *FINAL) and state)

    def runs(self, flow):
        wanted = {"deployments": {"id": {"any_": [self.deployment(flow)["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return self.send("flow_runs/filter", wanted).raise_for_status().json()

    def artifacts(self, run):
        found = self.send("artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run]}}}).json()
        return {artifact["key"]: artifact["data"] for artifact in found}

    def messages(self, run):
        found = self.send("logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}}).json()
        return [line["message"] for line in found]

    def tasks(self, run):
        found = self.send("task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}}).json()
        return {task["name"] for task in found}

    @property
    def ledger(self):
        return Ledger(self.home / "ledger.sqlite")

    def charged(self, dataset):
        return [charge.period for charge in self.ledger.account(dataset).charges]
