"""Ranges of whole numbers as people write them: `0-14`, `100+`, `<1`."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from tallyveil.errors import ConfigError

Range = tuple[Decimal | None, Decimal | None]
# A word that follows the numbers in so many labels, and is lacking in none, is their unit.
FEWEST_WITH_UNIT = 3
N = r"([0-9]{1,9})"
SIGNED = r"(-?[0-9]{1,18}(?:\.[0-9]{1,18})?)"
# For each form with an open end: which end it gives, and how far that lies from the number that is written.
OPEN = {
    rf"{N} ?(?:\+|and over|or more)": (0, 0),
    rf"(?:>=|≥) ?{N}": (0, 0),
    rf"(?:>|over) ?{N}": (0, 1),
    rf"(?:<=|≤) ?{N}": (1, 0),
    rf"(?:<|under|less than) ?{N}": (1, -1),
}


def number_range(text: str) -> Range | None:
    """The least and the greatest number that a text in lower case means, with None for an open end."""
    text = re.sub(r" years?\b", "", text)
    if found := re.fullmatch(rf"{N}(?: ?(?:-|to) ?{N})?", text):
        low, high = Decimal(found[1]), Decimal(found[2] or found[1])
        return (low, high) if low <= high else None
    for form, (end, step) in OPEN.items():
        if found := re.fullmatch(form, text):
            return (None, Decimal(found[1]) + step) if end else (Decimal(found[1]) + step, None)
    return None


def label_range(label: str) -> Range | None:
    """The numbers that a label stands for. It may be typeset, and end in "old"."""
    return number_range(re.sub("[\u2010-\u2014]", "-", label.strip().casefold()).removesuffix(" old"))


def label_ranges(labels: Sequence[str]) -> list[Range | None]:
    """The numbers that each of an attribute's labels stands for, whatever their unit: `0-4 ans`, `5-9 ans`."""
    worded = [set(re.findall(r" [^\W\d]+", label)) for label in labels if re.match(r"[0-9].* [^\W\d]", label)]
    units = set.intersection(*worded) if len(worded) >= FEWEST_WITH_UNIT else set()
    unit = units.pop() if len(units) == 1 else ""
    spans = [label_range(label) for label in labels]
    if any(span and unit not in label for label, span in zip(labels, spans, strict=True)):
        return spans
    return [span or label_range(label.replace(unit, "")) for label, span in zip(labels, spans, strict=True)]


def code_range(code: str) -> Range | None:
    """The numbers that a code is written as. Unlike a label's they may be negative or have decimals: `-9 to -1`."""
    if not (found := re.fullmatch(rf"{SIGNED}(?: ?(?:-|to|\.\.) ?{SIGNED})?", code.strip())):
        return label_range(code)
    low, high = sorted([Decimal(found[1]), Decimal(found[2] or found[1])])
    return low, high


def require_one_code(key: str, code: str) -> None:
    """Refuse a text such as "98, 99", which no record would match."""
    if re.fullmatch(r"[-0-9.]+(?:(?:[\s,;/|&]|or|and)+[-0-9.]+)+", code.strip()) and not code_range(code):
        raise ConfigError(
            f'{key}: "{code}" is several numbers in one text. List them, as in [98, 99], with no thousands separator '
            "or decimal comma."
        )


def lies_in(inner: Range | None, outer: Range | None) -> bool:
    """Whether both are known, and every number of the first is in the second."""
    if inner is None or outer is None:
        return False
    return closed(outer)[0] <= closed(inner)[0] and closed(inner)[1] <= closed(outer)[1]


def runs(spans: Mapping[int, Range], step: int) -> list[set[int]]:
    """The keys, grouped where their spans overlap. With a `step` of 1, also where they adjoin."""
    groups, reached = list[set[int]](), Decimal("-inf")
    for (low, high), key in sorted((closed(span), key) for key, span in spans.items()):
        if not groups or low > reached + step:
            groups.append(set())
        groups[-1].add(key)
        reached = max(reached, high)
    return groups


def is_several(span: Range | None) -> bool:
    """Whether it is a range of more than one number, which unlike a single number cannot be a mere code."""
    return span is not None and span[0] != span[1]


def covers(spans: Sequence[Range], wanted: Range) -> bool:
    """Whether every whole number from 0 up within `wanted` is in one of the spans."""
    reached, high = max(closed(wanted)[0], Decimal(0)) - 1, closed(wanted)[1]
    for first, last in sorted(map(closed, spans)):
        reached = max(reached, last) if first <= reached + 1 else reached
    return reached >= high


def closed(span: Range) -> tuple[Decimal, Decimal]:
    """A span's two ends, with infinities for the open ones."""
    return Decimal("-inf") if span[0] is None else span[0], Decimal("inf") if span[1] is None else span[1]
