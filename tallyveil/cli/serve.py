"""`tallyveil serve`."""

import os
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from tallyveil.cli.terminal import say
from tallyveil.errors import ConfigError
from tallyveil.runtime.network import LOOPBACK, is_loopback, listen, url_of
from tallyveil.runtime.workspace import Workspace

PORT, REPORTS_PORT = 4200, 4201
EVERY_ADDRESS = {"0.0.0.0": LOOPBACK, "": LOOPBACK, "::": "::1"}


def serve(
    config: Annotated[Path, typer.Argument(help="The configuration of a release or of a survey.")],
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help=f"Default: {PORT}. 0 takes any free port.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="It speaks plain HTTP, so put TLS before any but loopback.")
    ] = LOOPBACK,
) -> None:
    """Run Prefect's UI, with deployments to release, follow a schedule, verify and evaluate.

    Its password is TALLYVEIL_PASSWORD, or else the one in the workspace's file `password`.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _serve(config.absolute(), host, port)
    typer.echo("Stopped.")


def _serve(config: Path, host: str, port: int | None) -> None:
    import asyncio

    import filelock

    from tallyveil.cli.connection import existing_api, join, require_answer, use_api
    from tallyveil.cli.server import Role, web_server
    from tallyveil.runtime.prefect_settings import configure_prefect
    from tallyveil.service import access, pages
    from tallyveil.service.settings import CONFIG_VARIABLE, Service, SurveyService
    from tallyveil.survey.spec import is_survey

    service = SurveyService.load(config) if is_survey(config) else Service.load(config)
    workspace = Workspace.open()
    given = access.given_password()
    password = given or access.workspace_password(workspace)
    configure_prefect(workspace)
    os.environ[CONFIG_VARIABLE] = str(config)
    api = existing_api(workspace)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(workspace.folder("locks") / f"serve-{service.name}.lock", timeout=0))
        except filelock.Timeout:
            raise ConfigError(f"{service.name} is being served already. Stop that service first.") from None
        listener = stack.enter_context(listen(host, (REPORTS_PORT if api else PORT) if port is None else port))
        port = listener.getsockname()[1]
        local = url_of(EVERY_ADDRESS.get(host, host), port)
        public = url_of(socket.gethostname(), port) if host in EVERY_ADDRESS else local
        if api:
            os.environ.setdefault(pages.URL_VARIABLE, public)
            join(api, workspace)
        else:
            stack.enter_context(access.announced(workspace, local))
            use_api(f"{local}/api", password)
        say(f"Joining Prefect at {api}" if api else "Starting Prefect...")
        server = stack.enter_context(web_server(listener, Role.REPORTS if api else Role.STANDING, password))
        from tallyveil.flows.deployments import deployments_for, run_deployments

        deployments = deployments_for(service)
        require_answer(just_started=not api)
        where = f"Reports are served at {public}" if api else f"The UI is at {public}/v2/deployments"
        ready = [f"Ready. {where} (stop with Ctrl-C)"]
        if not given:
            ready.append(f"The password is in the file {access.password_file(workspace)}")
        if not api:
            ready.append(access.LOG_IN)
        if not is_loopback(host):
            ready.append("Other machines can reach this address, and HTTP does not hide the password. Add TLS.")
        asyncio.run(run_deployments(service.name, deployments, server.is_alive, say, "\n".join(ready)))
