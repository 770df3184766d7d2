"""The web server's process. It ends when the command that started it ends, even by SIGKILL, and not before."""

import gc
import multiprocessing
import os
import signal
import socket
import sqlite3
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from enum import Enum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from tallyveil.runtime.atomic import atomic_file
from tallyveil.runtime.workspace import Workspace

if TYPE_CHECKING:
    from starlette.types import ASGIApp

GRACE_SECONDS = 10
# No flow uses a block, and nobody is watching. A standing server on the same database registers the blocks itself.
ONE_COMMAND = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    # Prefect cuts this to whole seconds. At 0 the server never sleeps, and takes a core for as long as it lives.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}


class Role(Enum):
    STANDING = "Prefect with its UI and scheduler, and the reports"
    EMBEDDED = "Prefect's API, for one command"
    REPORTS = "the reports alone"


@contextmanager
def web_server(listener: socket.socket, role: Role, password: str) -> Iterator[multiprocessing.process.BaseProcess]:
    """Start the server on `listener`, without waiting for it: requests queue in the socket until it is ready."""
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(listener, lifeline, role, password))
    with listener, lifeline:
        process.start()
    try:
        yield process
    finally:
        held.close()
        process.join()


def _serve(listener: socket.socket, lifeline: Connection, role: Role, password: str) -> None:
    # Ctrl-C reaches the whole process group, and the command needs its server to record how runs ended.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gc.disable()  # collecting while Prefect loads would take a fifth of the time to start
    import uvicorn

    from tallyveil.service.web import Front

    workspace = Workspace.open()
    app = Front(_inner(role, password), workspace, password)
    settings = uvicorn.Config(
        app, access_log=False, log_level="error", timeout_graceful_shutdown=1, proxy_headers=False
    )
    server = uvicorn.Server(settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    # Two servers that set up one database at once would break it, and so would ending in the middle of that.
    with nullcontext() if role is Role.REPORTS else filelock.FileLock(workspace.folder("locks") / "prefect.lock"):
        if role is not Role.REPORTS and not _is_cut(lifeline, 0):
            create_database()
        if not _is_cut(lifeline, 0):
            thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.05)
    gc.freeze()
    gc.enable()
    while thread.is_alive() and not _is_cut(lifeline, 1):
        pass
    server.should_exit = True
    if thread.is_alive():
        thread.join(GRACE_SECONDS)
    os._exit(0)


def _is_cut(lifeline: Connection, seconds: float) -> bool:
    try:
        return lifeline.poll(seconds)
    except OSError:  # how Windows reports a closed pipe
        return True


def _inner(role: Role, password: str) -> "ASGIApp":
    if role is Role.REPORTS:
        from starlette.routing import Router

        return Router()
    os.environ["PREFECT_SERVER_API_AUTH_STRING"] = password
    if role is Role.EMBEDDED:
        os.environ.update(ONE_COMMAND | os.environ)
    from prefect.server.api.server import create_app

    from tallyveil.service.web import Retrying

    return Retrying(create_app(ephemeral=role is Role.EMBEDDED, final=role is Role.STANDING))


def create_database() -> None:
    """Run Prefect's migrations in memory, if its database is a SQLite file that does not exist yet.

    The server would run the same ones, but each statement through a thread and to the disk, in three times as long.
    """
    # Prefect reads its settings on import, and commands import this module before they have made them.
    import sqlalchemy
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory
    from prefect.server.database import provide_database_interface

    interface = provide_database_interface()
    url = sqlalchemy.make_url(interface.database_config.connection_url)
    path = Path(url.database or "")
    if url.get_backend_name() != "sqlite" or not path.is_absolute() or path.exists():
        return
    versions = interface.orm.versions_dir
    scripts = ScriptDirectory(versions.parents[1], version_locations=[versions])
    with (
        closing(sqlite3.connect(":memory:")) as memory,
        sqlalchemy.create_engine("sqlite://", creator=lambda: memory).connect() as connection,
        warnings.catch_warnings(action="ignore", category=sqlalchemy.exc.SAWarning),
    ):
        options = {"target_metadata": interface.Base.metadata, "transactional_ddl": True}
        context = MigrationContext.configure(connection, opts=options)
        with Operations.context(context), context.begin_transaction():
            for script in reversed(list(scripts.walk_revisions())):
                script.module.upgrade()
            context.stamp(scripts, "head")
        for suffix in ("-wal", "-shm"):  # of a deleted database, whose log SQLite would replay into this one
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        with atomic_file(path) as partial, closing(sqlite3.connect(partial)) as file:
            memory.backup(file)
