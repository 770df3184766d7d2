"""Check a release from its own files: no workspace, configuration or confidential record is needed."""

import hashlib
import json
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tallyveil.engines import has_few_counts
from tallyveil.errors import GateFailed
from tallyveil.gate.counts import EXAMPLES
from tallyveil.gate.households import TABLES_MEASURED
from tallyveil.gate.nearness import NEARNESS
from tallyveil.gate.past import PAST_CARRIED, past_digest
from tallyveil.gate.release import run_gate
from tallyveil.outputs.layout import MANIFEST, PAGES, PAST, ReleaseFolder
from tallyveil.published.lifetime import Spent
from tallyveil.published.manifest import GateResult, IdleRule, Manifest, Verdict, hash_files
from tallyveil.published.opening import Published
from tallyveil.published.past import objection
from tallyveil.runtime.atomic import json_text
from tallyveil.runtime.workers import Workers

HASHES = "The files are those that the manifest lists, unchanged."
GUARANTEE = "The stated guarantee follows from the specification."
REMEDY = "Move out any file that does not belong, or copy the release again from its publisher or a backup."
RECONCILE = (
    "Its files are as they were published, and those counts are wrong. `tallyveil reconcile RELEASE --out NEW` mends "
    "them from the same measurements at no cost in privacy, and leaves out any table that was never measured."
)


@dataclass(frozen=True)
class Verification:
    """`digest` is the manifest's SHA-256, which vouches for every other file.

    `not_run` are the rules that a fault in the files kept from being judged.
    """

    dataset: str
    private: bool
    digest: str
    verdicts: tuple[Verdict, ...]
    not_applicable: tuple[IdleRule, ...] = ()
    not_run: tuple[str, ...] = ()

    def require_passed(self) -> None:
        if failed := [verdict for verdict in self.verdicts if not verdict.passed]:
            faults = "; ".join(f"{v.name}: {', '.join(v.places)}" if v.places else v.name for v in failed)
            wrong = all(verdict.name in (NEARNESS, TABLES_MEASURED) for verdict in failed)
            raise GateFailed(f"The release failed verification ({faults}). {RECONCILE if wrong else REMEDY}")


def unjudged(checks: Sequence[Verdict]) -> list[Verdict]:
    """The checks that did not pass only because the gate could not read the files."""
    unreadable = any(check.name == "files" and check.breaches for check in checks)
    return [check for check in checks if unreadable and not check.passed and not check.breaches]


def placeless(checks: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """For showing a seeded release's checks: where it breaks a rule follows from the records."""
    return tuple(replace(check, places=()) for check in checks)


def verify(release: Path, workers: Workers) -> Verification:
    published = Published.open(release)
    manifest, stated = published.manifest, published.manifest.files
    # A link or a device could make the checks read what lies outside the folder, or never end.
    odd = [path for path in release.rglob("*") if path.is_symlink() or not (path.is_file() or path.is_dir())]
    if odd:
        raise GateFailed(f"{odd[0]} is not a plain file, and a release holds only those. {REMEDY}")
    if has_few_counts(manifest.specification, manifest.partitions):
        workers.spare()
    found = hash_files(release, workers)
    faults = [f"{name} is missing" for name in sorted(stated.keys() - found.keys())]
    faults += [f"{name} is not in the manifest" for name in sorted(found.keys() - stated.keys())]
    faults += [f"{name} has changed" for name in found if stated.get(name, found[name]) != found[name]]
    if faults:
        rest = (GUARANTEE, *(check.rule for check in manifest.gate.checks))
        hashes = _verdict("hashes", HASHES, faults)
        return Verification(manifest.dataset, published.private, published.digest, (hashes,), not_run=rest)
    measurements = {name: digest for name, digest in manifest.measurements.items() if Path(name).name == name}
    with tempfile.TemporaryDirectory() as scratch:
        gate = run_gate(
            manifest.specification, ReleaseFolder(release), measurements, manifest.partitions, Path(scratch), workers
        )
    skipped = unjudged(gate.checks)
    verdicts = (
        _verdict("hashes", HASHES, []),
        _verdict("guarantee", GUARANTEE, _false_claims(manifest)),
        *_review_verdicts(release, manifest),
        *_past_verdicts(published, gate),
        *(check for check in gate.checks if check not in skipped),
    )
    rest = tuple(check.rule for check in skipped)
    return Verification(manifest.dataset, published.private, published.digest, verdicts, gate.not_applicable, rest)


def _review_verdicts(release: Path, manifest: Manifest) -> list[Verdict]:
    """The verdict on a reviewer's approval, if there is one.

    With the approval taken out again, the manifest must be the one that was approved.
    """
    if not (review := manifest.review):
        return []
    pages = {name: digest for name, digest in review.pages.items() if name in PAGES}
    before = json.loads((release / MANIFEST).read_bytes()) | {"review": None, "files": manifest.files | pages}
    same = hashlib.sha256(json_text(before).encode()).hexdigest() == review.manifest_sha256
    faults = [] if same else ["the approval is of another release"]
    return [_verdict("review", "The release is the one that was approved.", faults)]


def _past_verdicts(release: Published, gate: GateResult) -> list[Verdict]:
    """The verdict on the period before, if a sound copy of one is carried, or the manifest names one."""
    follows, faults = release.manifest.follows, []
    if not (follows or release.past.path.exists()) or {PAST_CARRIED, "files"} & {*gate.failed}:
        return []
    if not follows or follows.manifest_sha256 != past_digest(release):
        faults.append("the manifest names another release than the one that is carried")
    elif reason := objection(Published.open(release.past.path), release.manifest.provenance):
        faults.append(f"{PAST}/ {reason}")
    return [
        _verdict("follows", "It follows an earlier period of its data set, and no seeded one if it is private.", faults)
    ]


def _false_claims(manifest: Manifest) -> list[str]:
    specification, stated = manifest.specification, manifest.as_json()
    guarantee = (specification if manifest.format_version > 2 else replace(specification, earlier=None)).guarantee
    due = {"rho": float(guarantee.rho), "epsilon": guarantee.epsilon, "delta": float(guarantee.delta)}
    claims = [
        f"{key} is {value:.6g}, not {stated[key]:.6g}"
        for key, value in due.items()
        if not math.isclose(value, stated[key])
    ]
    if lifetime := manifest.provenance.lifetime:
        total, sums = stated["spent_in_all"], lifetime.as_json(specification)
        if Spent(manifest.period, manifest.revision, specification.charge) not in lifetime.charges:
            claims.append("`spent_in_all` leaves out this release")
        close = all(isinstance(total.get(key), float) and math.isclose(total[key], sums[key]) for key in due)
        if total.get("rho_exact") != sums["rho_exact"] or not close:
            claims.append("`spent_in_all` is not the sum of its charges")
    return claims + (["`private` contradicts `seed`"] if manifest.private != manifest.provenance.private else [])


def _verdict(name: str, rule: str, faults: list[str]) -> Verdict:
    places = [fault.encode(errors="backslashreplace").decode() for fault in faults[:EXAMPLES]]  # a name may be no text
    return Verdict(name, rule, not faults, len(faults), tuple(places))
