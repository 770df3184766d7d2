"""Which periods have input, in what order, and whether that input has finished arriving."""

import glob
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from tallyveil.readers import paths_of
from tallyveil.readers.sources import is_by_product
from tallyveil.spec.config import Config
from tallyveil.spec.period import PERIOD, PERIOD_NAME, in_order

# Names that editors, browsers and transfer tools give to a copy or to an unfinished file.
UNFINISHED = re.compile(r"[._-](tmp|temp|part|partial|filepart|crdownload|bak|old)$", re.IGNORECASE)
VERSION = re.compile(r"(?<=.)[._-](v|r|rev|version)[._-]?[0-9]+$", re.IGNORECASE)
# How far ahead of this machine's clock that of a file server may be.
SKEW_SECONDS = 300


def delivered(folder: Path, template: str) -> list[str]:
    """The periods for which something matches `template`, up to its first name with a {period}, oldest first."""
    return sorted({period for period, fault in _deliveries(folder, template) if not fault}, key=in_order)


def misnamed(folder: Path, template: str) -> dict[str, str]:
    """Why each delivery that is no period is not, by the part of its name that stands for {period}."""
    found = sorted(_deliveries(folder, template))
    periods = {period for period, fault in found if not fault}
    return {name: fault for name, fault in found if name not in periods}


def _deliveries(folder: Path, template: str) -> Iterator[tuple[str, str]]:
    """Each delivery's period, and any fault. The rest of a name is never given: it could show what the records hold."""
    parts = Path(template).expanduser().parts
    at = next(i for i, part in enumerate(parts) if PERIOD in part)
    is_file, wanted = at == len(parts) - 1, parts[at]
    exact, loose = _pattern(wanted, PERIOD_NAME), _pattern(wanted, ".+?")
    stem = Path(wanted).stem if is_file and PERIOD in Path(wanted).stem else wanted
    near = _pattern(stem, "[^.]*?[0-9][^.]*?") + r"(\..*)?"
    for path in map(Path, glob.glob(str(Path(glob.escape(str(folder)), *parts[:at], "*")))):  # noqa: PTH207 (absolute)
        if is_by_product(path.name):
            continue
        fits = is_file or path.is_dir()
        if fits and (match := re.fullmatch(exact, path.name)):
            unfinished = UNFINISHED.search(match["period"])
            yield match["period"], "its name marks it as unfinished or old. Rename or remove it" if unfinished else ""
        elif fits and (match := re.fullmatch(loose, path.name, re.DOTALL)):
            yield match["period"], "a period's name is A to Z and digits, with . _ - between. Rename it"
        elif match := re.fullmatch(near, path.name, re.IGNORECASE):
            yield match["period"], f"it does not fit {template}. Deliver it under such a name"


def _pattern(name: str, period: str) -> str:
    """A name with wildcards and {period}, as a regular expression."""
    first, *rest = (re.escape(piece).replace(r"\*", ".*").replace(r"\?", ".") for piece in name.split(PERIOD))
    return f"{first}(?P<period>{period}){'(?P=period)'.join(rest)}"


def doubtful(new: list[str], settled: Collection[str], own_budgets: bool) -> dict[str, str]:
    """Why each of the `new` periods that may be a stray file is released only on request.

    Another version of a period holds the same people. Where each period has a budget of its own, no limit would
    stop a stray, so there its name must also be written like those before it.
    """
    doubts, usual = {}, set(map(_shape, settled))
    trust = {period: (_shape(period) in usual, -len(period)) for period in new}
    for period in new:
        rivals = [*sorted(settled), *(other for other in new if other != period and trust[other] >= trust[period])]
        if twin := next((other for other in rivals if _overlap(period, other)), None):
            doubts[period] = f"it looks like another version of {twin}"
    rest = [period for period in new if period not in doubts]
    if own_budgets and rest:
        commonest = Counter(map(_shape, rest)).most_common(1)[0][0]
        models = sorted(settled, key=in_order) or [period for period in rest if _shape(period) == commonest]
        why = f"it is not written like {models[-1]}, and would get a budget of its own"
        doubts |= {period: why for period in rest if _shape(period) not in (usual or {commonest})}
    return doubts


def _overlap(one: str, other: str) -> bool:
    """Whether the words and numbers of either name stand together in the other, however they are written."""
    return _words(one) in _words(other) or _words(other) in _words(one)


@cache
def _words(period: str) -> str:
    words = re.findall("[0-9]+|[a-z]+", VERSION.sub("", period).lower())
    return f" {' '.join(word.lstrip('0') or '0' for word in words)} "


def _shape(period: str) -> str:
    return re.sub("[0-9]+", "0", re.sub("[A-Za-z]+", "a", period))


def changed_since(template: Config, period: str, moment: float) -> bool:
    """Whether one of the period's own files was written after `moment`."""
    own = [Path(str(source).replace(PERIOD, period)) for source in _sources(template) if PERIOD in str(source)]
    return any(path.stat().st_mtime > moment for source in own for path in paths_of(source))


def snapshot(config: Config) -> dict[Path, tuple[int, float]]:
    """The size and time of change of each input file. It stays in memory: a size depends on the records."""
    states = {path: path.stat() for source in _sources(config) for path in paths_of(source)}
    return {path: (state.st_size, state.st_mtime) for path, state in states.items()}


def not_ready(config: Config, quiet_seconds: int) -> str | None:
    """Why a period's input cannot be released yet."""
    if missing := [source for source in _sources(config) if not paths_of(source)]:
        return f"{missing[0]} has not arrived"
    for source in _sources(config):  # the names of the files in a source could show what the records hold
        states = [path.stat() for path in paths_of(source)]
        if any(state.st_mtime > time.time() + SKEW_SECONDS for state in states):
            return f"{source} is dated in the future. Check the clocks, and if it is whole, run `touch` on it"
        if any(not state.st_size or time.time() - state.st_mtime < quiet_seconds for state in states):
            return f"{source} may still be being written, or be empty"
    return None


def _sources(config: Config) -> list[Path]:
    return list(config.inputs.sources.values())
