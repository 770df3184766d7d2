"""A column of dates or years of birth as an age."""

from tallyveil.inputs.codes import folded
from tallyveil.inputs.profile import ColumnProfile
from tallyveil.inputs.words import is_birth
from tallyveil.spec.births import ISO_FORMATS, days_of

# What a draft has for the reference date. No file says it, so the draft is refused until it is filled in.
NO_DAY = "YYYY-MM-DD"
ORDERS = ("YYYY MM DD", "DD MM YYYY", "MM DD YYYY", "DD MMM YYYY")
FORMATS = list(dict.fromkeys([*ISO_FORMATS, *(order.replace(" ", mark) for order in ORDERS for mark in [*"-/. ", ""])]))
# The years in which the people of a census can be born, whether it is historical or not.
YEARS = range(1500, 2200)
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
    return [form for form in likely if len(unread[form]) == len(fewest)], fewest


def _is_birth(text: str, form: str) -> bool:
    days = days_of(folded(text), form)
    return days is not None and days[0].year in YEARS
