"""The one way to read a finished release. No folder of it is handed out until its hashes have been checked."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tallyveil.errors import ConfigError
from tallyveil.outputs.layout import MANIFEST, ReleaseFolder
from tallyveil.outputs.seeded import NOT_PRIVATE, NOTICE, is_marked
from tallyveil.published.manifest import FORMAT_VERSION, Manifest
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workspace import is_in_the_making


@dataclass(frozen=True)
class Published(ReleaseFolder):
    manifest: Manifest
    digest: str  # the SHA-256 of the manifest as it was read, which vouches for every other file
    _checked: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, path: Path) -> "Published":
        try:
            document = json.loads(text := (path / MANIFEST).read_bytes())
            newer = document["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise ConfigError(f"{path} has no readable {MANIFEST}. Give the folder of a release.") from None
        if newer:
            raise ConfigError(f"{path} was written by a newer Tallyveil. Upgrade to read it.")
        stamped = document.get("private") is False or "warning" in document or (path / NOTICE).exists()
        with suppress(OSError, ValueError):  # a damaged file is for its hash to report
            stamped |= (totals := ReleaseFolder(path).totals).is_file() and is_marked(totals)
        if stamped and document.get("seed") is None:
            raise ConfigError(
                f"{path} is marked {NOT_PRIVATE}, yet its {MANIFEST} has no seed. Removing the seed does not make "
                "a release private. Put it back, or make a release without --seed."
            )
        try:
            return cls(path, Manifest.model_validate(document), hashlib.sha256(text).hexdigest())
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            raise ConfigError(f"{path / MANIFEST} is damaged or incomplete. Get a fresh copy of the release.") from None

    def folder(self, name: str) -> Path:
        """One of the release's folders, once its files are known to be the ones that passed the gate."""
        folder = self.path / name
        if name not in self._checked:
            listed = {file: digest for file, digest in self.manifest.files.items() if file.startswith(f"{name}/")}
            found = {self.name_of(path): sha256(path) if path.is_file() else "" for path in folder.rglob("*.parquet")}
            if changed := sorted(listed.items() ^ found.items()):
                raise ConfigError(f"{self.path / changed[0][0]} is missing or has changed. Copy the release again.")
            self._checked.add(name)
        return folder

    @property
    def private(self) -> bool:
        return self.manifest.provenance.private

    @property
    def to_add_intervals(self) -> str:
        """The option that `tallyveil reconcile` needs to give it intervals, if any."""
        return " --replicates 25" * (self.manifest.estimator == "bureau")

    def require_published(self) -> "Published":
        """Refuse a candidate. Another release that drew on it would publish what may yet be rejected."""
        if is_in_the_making(self.path):
            raise ConfigError(f"{self.path} is a candidate in a workspace. Publish it first, and name that folder.")
        return self

    def require_outside(self, out: Path) -> None:
        if out.resolve().is_relative_to(self.path.resolve()):
            raise ConfigError(
                f"{out} is inside the release, which must stay as it was published. Choose another --out."
            )


def releases_within(folder: Path) -> Iterator[Published]:
    """The releases that lie directly in the folder and can be opened."""
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            with suppress(ConfigError):
                yield Published.open(path)
