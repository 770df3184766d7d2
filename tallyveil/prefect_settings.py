"""Prefect's settings. It reads them on import, so they must be in the environment before that."""

import os

from tallyveil.workspace import Workspace

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
DEFAULTS = {
    "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    # The command line reports for itself. Prefect's database still gets the whole log.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
}


def turn_telemetry_off() -> None:
    os.environ.update(NO_TELEMETRY)


def configure_prefect(workspace: Workspace) -> None:
    """Prefect's home is in the workspace, unless the user has set one."""
    turn_telemetry_off()
    for name, value in (DEFAULTS | {"PREFECT_HOME": str(workspace.folder("prefect"))}).items():
        os.environ.setdefault(name, value)
