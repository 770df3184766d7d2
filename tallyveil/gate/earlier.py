"""Hold an extension against the copy that it carries of the release that it extends."""

from pathlib import Path

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches
from tallyveil.outputs.layout import EARLIER, MANIFEST, ReleaseFolder
from tallyveil.published.manifest import Manifest
from tallyveil.runtime.atomic import sha256
from tallyveil.spec.specification import Specification

EARLIER_COUNTS = "earlier_counts"


def carried_files(manifest: Manifest) -> dict[str, str]:
    """The files that an extension carries beside that manifest, with their hashes: enough to reconcile it again."""
    return {
        name: digest
        for name, digest in manifest.files.items()
        if name.split("/")[0] in ("areas", "tables", "microdata")
    }


def inspect_earlier(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    specification, release, scratch = job
    stated, copy, breaches = specification.document.earlier, ReleaseFolder(release.path / EARLIER), Breaches()
    assert stated and specification.earlier
    wanted = {MANIFEST: stated.manifest_sha256}
    found = {copy.name_of(path): sha256(path) for path in copy.path.rglob("*") if not path.is_dir()}
    if found.get(MANIFEST) == stated.manifest_sha256:
        wanted |= carried_files(Manifest.model_validate_json((copy.path / MANIFEST).read_bytes()))
    if changed := sorted({name for name, _ in wanted.items() ^ found.items()}):
        breaches.add(EARLIER_COUNTS, len(changed), [f"{EARLIER}/{name} is not as it was published" for name in changed])
        return breaches
    with sql.connect(scratch) as database:
        for table in specification.earlier.tables:
            before, now = (sorted(folder.tables(table.name).iterdir()) for folder in (copy, release))
            text = sql.query("gate_earlier", before=before, now=now, columns=table.columns, examples=EXAMPLES)
            count, places = database.execute(text).fetchall()[0]
            breaches.add(EARLIER_COUNTS, count, [f"{table.name} in {place}" for place in places or ()])
    return breaches
