"""Make the database of a new Prefect server."""

import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import sqlalchemy
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from prefect.server.database import provide_database_interface

from tallyveil.runtime.atomic import atomic_file


def create_database() -> None:
    """Run Prefect's migrations in memory, if its database is a SQLite file that does not exist yet.

    The server would run the same ones, but each statement through a thread and to the disk, in three times as long.
    """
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
