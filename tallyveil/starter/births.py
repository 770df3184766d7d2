"""A column of dates or years of birth as an age."""

from datetime import date

from tallyveil.inputs.codes import folded
from tallyveil.inputs.profile import ColumnProfile
from tallyveil.inputs.words import is_birth
from tallyveil.spec.births import DEFAULT_FORMATS, days_of

# What a draft has for the reference date. No file says it, so the draft is refused until it is filled in.
NO_DAY = "YYYY-MM-DD"
ORDERS = ("YYYY MM DD", "DD MM YYYY", "MM DD YYYY")
FORMATS = [
    *dict.fromkeys([*DEFAULT_FORMATS, *(order.replace(" ", mark) for order in ORDERS for mark in [*"-/. ", ""])])
]
OLDEST = 120
# The years in which the people of a census can be born, whether it is historical or not.
YEARS = range(1500, date.today().year + 1)
FIRST_TRIED = 20


def birth_formats(column: ColumnProfile, texts: list[str], most_unread: int) -> tuple[list[str], list[str]]:
    """The formats that read the most of a column of births, and the texts that they leave. Neither, for any other.

    Several formats mean that the dates do not show whether the day or the month comes first.
    """
    if not is_birth(column.name):
        return [], []
    likely = [form for form in FORMATS if any(_is_birth(text, form) for text in texts[:FIRST_TRIED])]
    unread = {form: [text for text in texts if not _is_birth(text, form)] for form in likely}
    fewest = min(unread.values(), key=len, default=texts)
    if len(fewest) > min(most_unread, len(texts) / 2):
        return [], []
    formats = [form for form in likely if len(unread[form]) == len(fewest)]
    if formats == ["YYYY"] and not _are_years(sorted(int(text[:4]) for text in texts if text not in fewest)):
        return [], []
    return formats, fewest


def is_first_apart(texts: list[str], form: str) -> bool:
    """Whether the first date lies over a year before all the others, as a placeholder does."""
    first, *others = (days_of(folded(text), form) for text in texts)
    return first is not None and all(days[0].year > first[0].year + 1 for days in others if days)


def _are_years(years: list[int]) -> bool:
    """Whether nine in ten of these rising numbers lie close together within a lifetime, as codes of places do not."""
    living = years[len(years) // 10 :]
    return living[-1] - living[0] <= min(OLDEST, 5 * len(living))


def _is_birth(text: str, form: str) -> bool:
    days = days_of(folded(text), form)
    return days is not None and days[0].year in YEARS
