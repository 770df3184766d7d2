"""Whether a release may follow another. All that it reads is public."""

import re

from tallyveil.errors import ConfigError
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.manifest import Provenance
from tallyveil.published.opening import Published
from tallyveil.spec.config import Config
from tallyveil.spec.period import PERIOD, is_after


def objection(past: Published, now: Provenance, series: str | None = None) -> str | None:
    """Why `past` cannot be the period before, with what to do about it.

    `series` is the data set's name with any `{period}`. A manifest lacks it, so there the period may be any part.
    """
    before = past.manifest
    if now.private and not past.private:
        return (
            f"is marked {NOT_PRIVATE}, so nothing that draws on it can be published. Follow a release that was made "
            "without --seed, or give this one a seed too."
        )
    either = f"(?:{re.escape(now.period)}|{re.escape(before.period)})"
    names = either.join(map(re.escape, now.dataset.split(now.period) if now.period else [now.dataset]))
    if not re.fullmatch(re.escape(series.replace(PERIOD, before.period)) if series else names, before.dataset):
        return f'is of the data set "{before.dataset}", and this release is of "{now.dataset}". Follow one of its own.'
    if before.period == now.period:
        return (
            f'is of the same period as this release ("{now.period}"). Follow an earlier one, or say which period this '
            "is with --period."
        )
    if is_after(before.period, now.period):
        return f"is of {before.period}, which is after {now.period}. Follow a release of an earlier period."
    return None


def require_followable(past: Published, config: Config, seed: int | None) -> Published:
    if reason := objection(past.require_published(), Provenance.of(config, seed), config.series):
        raise ConfigError(f"follows: {past.path} {reason}")
    return past
