"""The private folder that holds the ledger, cross-tabs, measurements and scratch files."""

import errno
import os
import secrets
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from tallyveil.errors import ConfigError, DiskFull, InputRefused, TallyveilError

LEDGER = "ledger.sqlite"


@dataclass(frozen=True)
class Workspace:
    home: Path

    @classmethod
    def open(cls, home: Path | str | None = None) -> "Workspace":
        """The workspace at `home`, else at $TALLYVEIL_HOME, else in the user's data folder."""
        chosen = home or os.environ.get("TALLYVEIL_HOME") or platformdirs.user_data_dir("tallyveil")
        path = Path(chosen).expanduser().absolute()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.name != "nt" and path.stat().st_mode & 0o077 and _holds_other_things(path):
                raise ConfigError(
                    f"The workspace must be private, and {path} holds other files that other users can reach. "
                    "Set TALLYVEIL_HOME to a new or empty folder."
                )
            path.chmod(0o700)
        except OSError as error:
            raise ConfigError(
                f"The workspace {path} cannot be made private: {error.strerror}. "
                "Set TALLYVEIL_HOME to a folder that you own."
            ) from None
        return cls(path)

    @property
    def ledger(self) -> Path:
        return self.home / LEDGER

    def folder(self, name: str) -> Path:
        path = self.home / name
        path.mkdir(exist_ok=True)
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder that is removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.folder("scratch")) as path:
            yield Path(path)

    def new_name(self, folder: str, suffix: str = "") -> Path:
        return self.folder(folder) / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}{suffix}"

    def refusal(self, reasons: str, values: str = "", kind: type[InputRefused] = InputRefused) -> InputRefused:
        """Write down why input was refused, and give the error that says only where."""
        path = self.new_name("refusals", ".txt")
        text = reasons + (kind.VALUES_HEADING + values if values else "") + "\n"
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return kind(path)

    @contextmanager
    def confidential(self) -> Iterator[None]:
        """Keep the text of unforeseen errors, which may quote records, inside the workspace."""
        try:
            yield
        except BaseException as error:
            # A panic in a Rust library is no Exception, and has no class to import. Interruptions must pass.
            unforeseen = isinstance(error, Exception) or type(error).__name__ == "PanicException"
            clean = self._unforeseen(error) if unforeseen and not isinstance(error, TallyveilError) else error
            try:
                raise clean from None
            finally:
                clean.__context__ = None  # `from None` only hides it, and Dask would still send it along

    def _unforeseen(self, error: BaseException) -> TallyveilError:
        if is_disk_full(error):
            return DiskFull(self.home)
        try:
            path = self.new_name("errors", ".txt")
            path.write_text("".join(traceback.format_exception(error)), encoding="utf-8", errors="backslashreplace")
        except OSError as failure:  # raising it would carry `error` along
            return TallyveilError(f"A step failed, and {self.home} cannot take a file to say why: {failure.strerror}.")
        return TallyveilError(
            f"A step that reads confidential data failed. The cause is in {path}, which may quote records."
        )


def is_in_the_making(path: Path) -> bool:
    """Whether the path lies among any workspace's unfinished releases."""
    folders = (folder for folder in path.resolve().parents if folder.name in ("runs", "seeded", "reconciled"))
    return any(folder.with_name("locks").is_dir() for folder in folders)


def _holds_other_things(folder: Path) -> bool:
    """Whether closing the folder to other users could lock them out of something that is not ours."""
    names = {path.name for path in folder.iterdir()} - {"lost+found"}
    return bool(names) and not names & {LEDGER, "locks"}


def is_disk_full(error: BaseException) -> bool:
    """Whether the operating system, DuckDB, Arrow or SQLite reports a lack of space."""
    signs = ("No space left on device", "Disk quota exceeded", "database or disk is full")
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(s in str(error) for s in signs)
