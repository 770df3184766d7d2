"""DuckDB queries, kept as .sql files, and the one way to open DuckDB."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path

import duckdb
import jinja2

MEMORY_LIMIT = "1500MB"


def identifier(name: str) -> str:
    """A user's name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    """A user's text, or a path, as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """A path as an SQL string that DuckDB will not expand as a pattern."""
    return literal("".join(f"[{c}]" if c in "*?[" else c for c in str(path)))


def parquet(paths: Path | list[Path]) -> str:
    """SQL that reads exactly these Parquet files."""
    listed = ", ".join(file_literal(path) for path in (paths if isinstance(paths, list) else [paths]))
    return f"read_parquet([{listed}], hive_partitioning = false)"


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(identifier=identifier, literal=literal, parquet=parquet)
    return environment.from_string(files(__name__).joinpath(f"{name}.sql").read_text(encoding="utf-8"))


def query(name: str, /, **values: object) -> str:
    """The query `name`.sql. Templates pass user text through `identifier`, `literal` or `parquet`."""
    return _template(name).render(values)


@contextmanager
def connect(scratch: Path, threads: int | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """An in-memory database that downloads nothing and spills under `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="spill-", dir=scratch) as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
            "memory_limit": MEMORY_LIMIT,
        }
        if threads:
            settings["threads"] = threads
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
