"""Whether a release may follow another. All that it reads is public."""

import re
from pathlib import Path

from tallyveil.errors import ConfigError
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.carried import checked, of_past
from tallyveil.published.manifest import Provenance, hash_files
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.spec.period import in_order


def objection(past: Published, now: Provenance) -> str | None:
    """Why `past` cannot be the period before, with what to do about it.

    A data set whose name holds the period is the same one in each. Periods have an order only if they start with years.
    """
    before = past.manifest
    if now.private and not past.private:
        return (
            f"is marked {NOT_PRIVATE}, so nothing that draws on it can be published. Follow a release that was made "
            "without --seed, or give this one a seed too."
        )
    if before.dataset not in (now.dataset, now.dataset.replace(now.period, before.period) if now.period else None):
        return f'is of the data set "{before.dataset}", and this release is of "{now.dataset}". Follow one of its own.'
    if before.period == now.period:
        return (
            f'is of the same period as this release ("{now.period}"). Follow an earlier one, or say which period this '
            "is with --period."
        )
    dated = all(re.match("[0-9]{4}", period) for period in (before.period, now.period))
    if dated and in_order(before.period) > in_order(now.period):
        return f"is of {before.period}, which is after {now.period}. Follow a release of an earlier period."
    return None


def require_followable(past: Published, now: Provenance) -> Published:
    if reason := objection(past, now):
        raise ConfigError(f"follows: {past.path} {reason}")
    return past


def open_past(folder: Path, now: Provenance, out: Path) -> Published:
    """The release that a new one at `out` is to follow, with every file that it lists checked.

    A link, such as a service's `latest`, is followed once, as it may be moved.
    """
    past = require_followable(Published.open(folder.resolve()), now)
    past.require_outside(out)
    found = hash_files(past.path, Workers())
    for name in (name for name, digest in past.manifest.files.items() if found.get(name) != digest):
        raise ConfigError(
            f"follows: {past.path / name} is missing or has changed, so that release fails its hashes. Copy it again "
            "from a backup, or follow the one before it."
        )
    return checked(past, of_past)
