"""A file's bytes, whether it lies on disk, in a gzip or in a zip."""

import gzip
import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tallyveil.errors import UnreadableFile
from tallyveil.readers.sources import is_by_product

MAX_UNPACKED = 256 << 30
# Sorted microdata, whose rows repeat, packs up to about 350 to 1. Deflate cannot pass 1,032.
MAX_RATIO = 600
RATIO_APPLIES_FROM = 16 << 20
MAX_MEMBERS = 1000


@dataclass(frozen=True)
class Stored:
    """Bytes that can be read any number of times. `path` is None if they are packed."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    path: Path | None = None

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def on_disk(self, scratch: Path, cleanup: ExitStack) -> Path:
        """A path for libraries that must seek. An unpacked copy lasts until `cleanup` closes."""
        if self.path:
            return self.path
        scratch.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="unpacked-", dir=scratch))
        copy = Path(folder) / "table"
        with self.open() as stream, copy.open("wb") as target:
            shutil.copyfileobj(stream, target, 1 << 20)
        return copy


def gunzipped(packed: Stored) -> Stored:
    @contextmanager
    def unpack() -> Iterator[IO[bytes]]:
        with packed.open() as stream, io.BufferedReader(_Gunzip(packed.name, stream)) as unpacked:
            yield unpacked

    return Stored(packed.name, unpack)


def members(path: Path, name: str) -> dict[str, Stored]:
    """The files in a zip, by their names in it."""
    with zipfile.ZipFile(path) as archive:
        entries = [
            entry
            for entry in archive.infolist()
            if not entry.is_dir() and not any(map(is_by_product, PurePosixPath(entry.filename).parts))
        ]
    if len(entries) > MAX_MEMBERS:
        raise UnreadableFile(f"{name} holds more than {MAX_MEMBERS:,} files. Unpack it and name the table.")
    if len({entry.filename for entry in entries}) < len(entries):
        raise UnreadableFile(f"{name} holds two files of one name. Zip it again with only the right one.")
    if any(entry.flag_bits & 1 for entry in entries):
        raise UnreadableFile(f"{name} is locked with a password. Unpack it and name the unpacked file.")
    # zipfile never returns more than an entry's declared size, so the declarations can be trusted.
    _check_size(name, sum(entry.file_size for entry in entries), path.stat().st_size)
    return {entry.filename: Stored(f"{name}/{entry.filename}", partial(_open_member, path, entry)) for entry in entries}


@contextmanager
def _open_member(path: Path, entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(entry) as stream:
        yield stream


def _check_size(name: str, unpacked: int, packed: int) -> None:
    if unpacked > min(MAX_UNPACKED, max(RATIO_APPLIES_FROM, MAX_RATIO * packed)):
        raise UnreadableFile(
            f"{name} unpacks to more than {MAX_RATIO} times its size, or to more than "
            f"{MAX_UNPACKED >> 30} GiB. If it really is a table, unpack it and name the unpacked file."
        )


class _Gunzip(io.RawIOBase):
    """A gzip's unpacked bytes. It does not declare its size reliably, so the limits are checked as it is read."""

    def __init__(self, name: str, packed: IO[bytes]) -> None:
        self._name = name
        self._packed = packed
        self._gzip = gzip.GzipFile(fileobj=packed, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._gzip.readinto(buffer)
        _check_size(self._name, self._gzip.tell(), self._packed.tell())
        return size
