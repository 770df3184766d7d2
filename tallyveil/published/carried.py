"""What a release carries of another, so that it can be verified and reconciled alone: a manifest, and some folders."""

import shutil
from collections.abc import Callable
from pathlib import Path

from tallyveil.estimate.past.files import ACCUMULATED
from tallyveil.outputs.layout import MANIFEST, ReleaseFolder
from tallyveil.published.manifest import Manifest
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import new_folder, sha256

# From a manifest to the files that are carried beside it, with their hashes.
Carried = Callable[[Manifest], dict[str, str]]


def of_earlier(manifest: Manifest) -> dict[str, str]:
    """What an extension carries of the release that it extends."""
    return _within(manifest, "areas", "tables", "microdata", "errors")


def of_past(manifest: Manifest) -> dict[str, str]:
    """What a release carries of the period before. The first of a series has accumulated only its measurements."""
    known = _within(manifest, ACCUMULATED) or _within(manifest, "spine", "invariants", "measurements")
    return _within(manifest, "areas", "tables", "intervals") | known


def checked(release: Published, carried: Carried) -> Published:
    """The release, once the files that are carried of it are known to be unchanged."""
    for name in {name.rpartition("/")[0] for name in carried(release.manifest)}:
        release.folder(name)
    return release


def carry_over(release: Published, carried: Carried, copy: Path) -> None:
    with new_folder(copy) as partial:
        for name in (MANIFEST, *carried(checked(release, carried).manifest)):
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(release.path / name, partial / name)


def changed_in(copy: ReleaseFolder, carried: Carried, digest: str) -> list[str]:
    """A sentence on each file in which a copy differs from the release whose manifest has this hash."""
    wanted = {MANIFEST: digest}
    found = {copy.name_of(path): sha256(path) for path in copy.path.rglob("*") if not path.is_dir()}
    if found.get(MANIFEST) == digest:
        wanted |= carried(Manifest.model_validate_json((copy.path / MANIFEST).read_bytes()))
    changed = sorted({name for name, _ in wanted.items() ^ found.items()})
    return [f"{copy.path.name}/{name} is not as it was published" for name in changed]


def _within(manifest: Manifest, *folders: str) -> dict[str, str]:
    return {name: digest for name, digest in manifest.files.items() if name.split("/")[0] in folders}
