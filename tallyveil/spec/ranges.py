"""Ranges of whole numbers as people write them: `0-14`, `100+`, `<1`."""

import re
from decimal import Decimal

Range = tuple[Decimal | None, Decimal | None]
N = r"([0-9]{1,9})"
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


def closed(span: Range) -> tuple[Decimal, Decimal]:
    """With infinities for the open ends."""
    return Decimal("-inf") if span[0] is None else span[0], Decimal("inf") if span[1] is None else span[1]
