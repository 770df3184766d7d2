"""The collector's file of reports: append-only, durable before it is acknowledged, each id once."""

import csv
import errno
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Tell
from tallyveil.runtime.atomic import sync
from tallyveil.survey.report_format import FORMAT_VERSION, ID_DIGITS, as_text, csv_fields
from tallyveil.survey.report_reader import ReportReader
from tallyveil.survey.spec import Survey

LONGEST_LINE = 1 << 16


@dataclass(frozen=True)
class CheckedReport:
    """All that is kept of a request."""

    question: str
    s: int
    b: int
    report_id: str
    labels: tuple[str, ...]


class _State(NamedTuple):
    """What changes when a file is replaced or edited."""

    identity: tuple[int, int]
    size: int
    modified: int

    @classmethod
    def of(cls, file: Path | int) -> "_State":
        found = os.stat(file)  # noqa: PTH116
        return cls((found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns)


class ReportStore:
    """An open file of reports, which `open_store` makes. It is safe to share between threads.

    It stores nothing once the file is not as it left it. Carrying on would be a race with whatever changed it.
    """

    def __init__(self, survey: Survey, path: Path, descriptor: int, scratch: Path) -> None:
        self._survey, self._path, self._descriptor = survey, path.absolute(), descriptor
        self._state = _State.of(descriptor)  # before the ids are read, so that a change meanwhile is noticed
        self._seen = _ids(survey, path, scratch) if self._state.size else set()
        self._lock = threading.Lock()

    def append(self, reports: Sequence[CheckedReport]) -> None:
        """Return once every report is on disk, under the file's name. After an OSError none counts as received."""
        with self._lock:
            self._expect(self._state)  # for a repeat too, whose first copy may have been deleted
            new = {key: report for report in reports if (key := bytes.fromhex(report.report_id)) not in self._seen}
            if new:
                self.write("".join(self._line(report) for report in new.values()).encode())
                self._seen.update(new)

    def write(self, lines: bytes) -> None:
        """Add whole lines durably, or take back the part that a full disk let through."""
        size, written = self._state.size, 0
        try:
            while written < len(lines):
                written += os.write(self._descriptor, lines[written:])
            state = _State.of(self._descriptor)._replace(size=size + written)
            os.fsync(self._descriptor)
        except OSError:
            if _State.of(self._descriptor).size == size + written:  # or else the end of the file is not ours to cut
                os.ftruncate(self._descriptor, size)
                self._state = _State.of(self._descriptor)
            raise
        self._expect(state)
        self._state = state

    def _expect(self, state: _State) -> None:
        with suppress(FileNotFoundError):
            if _State.of(self._path) == state:
                return
        raise OSError(
            errno.ESTALE,
            f"{self._path} was replaced, moved or edited while the collector ran. Start the collector again, and "
            "next time stop it first",
        )

    def _line(self, report: CheckedReport) -> str:
        fixed = report.question, report.s, report.b, FORMAT_VERSION, self._survey.fingerprint, report.report_id
        return csv_fields((*fixed, *map(as_text, report.labels))) + "\n"


@contextmanager
def open_store(
    survey: Survey, path: Path, *, scratch: Path, tell: Tell = lambda finding: None
) -> Iterator[ReportStore]:
    """Start the file, or carry on with one of the same survey. Only one collector can hold it."""
    header = (csv_fields(survey.report_columns) + "\n").encode()
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(path.name + ".lock"), timeout=0))
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        except Timeout:
            raise ConfigError(f"Another collector is writing {path}. Stop it, or give another --out.") from None
        except OSError as error:
            raise ConfigError(f"{path} cannot be written ({error.strerror}). Give another --out.") from None
        stack.callback(os.close, descriptor)
        start = os.read(descriptor, len(header))
        if start == header:
            _settle_last_line(survey, path, tell)
        elif start:
            raise ConfigError(f"{path} does not have the columns of this survey's reports. Give another --out.")
        store = ReportStore(survey, path, descriptor, scratch)
        if not start:
            store.write(header)
            sync(path.absolute().parent)
        yield store


def _ids(survey: Survey, path: Path, scratch: Path) -> set[bytes]:
    return {
        high.to_bytes(8, "little") + low.to_bytes(8, "little")
        for records in ReportReader(survey).read(path, scratch)
        for high, low in records[["id_high", "id_low"]].tolist()
    }


def _is_whole(survey: Survey, line: bytes) -> bool:
    """Whether a line with no line end is surely a whole report, as an editor may leave the last one."""
    text = line.decode(errors="replace")
    fields = next(csv.reader(text.splitlines()), [])
    if len(fields) != len(survey.report_columns) or csv_fields(fields) != text:
        return False
    if not survey.groupings:
        return len(fields[-1]) == ID_DIGITS
    return [label for label in map(as_text, survey.groupings[-1].labels) if label.startswith(fields[-1])] == fields[-1:]


def _settle_last_line(survey: Survey, path: Path, tell: Tell) -> None:
    """A line that a crash cut short was never acknowledged, so its sender will send it again."""
    with path.open("r+b") as file:
        file.seek(max(path.stat().st_size - LONGEST_LINE, 0))
        unfinished = file.read().rpartition(b"\n")[2]
        if _is_whole(survey, unfinished):
            file.write(b"\n")
            file.flush()
        elif unfinished:
            aside = path.with_name(path.name + ".unfinished")
            with aside.open("ab") as kept:
                kept.write(unfinished + b"\n")
            file.truncate(file.tell() - len(unfinished))
            text = f"The last line of {path} was unfinished. It is now in {aside}."
            tell(Finding(Note.unfinished_line, text, public=True))
        os.fsync(file.fileno())  # a report that was written but not synced will be acknowledged as a repeat
