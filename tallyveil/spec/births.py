"""Ages from dates of birth. Neither the order of day and month, nor a day or month that is lacking, is guessed."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

from tallyveil.errors import ConfigError
from tallyveil.spec.period import PERIOD
from tallyveil.spec.schema import AttributeSection

ISO_FORMATS = ("YYYY-MM-DD", "YYYY-MM", "YYYY")
DIRECTIVES = {"YYYY": "%Y", "MMM": "%b", "MM": "%m", "DD": "%d"}
PART = re.compile("|".join(DIRECTIVES))
TIME_OF_DAY = re.compile(r"[ Tt][0-9]{1,2}:[0-9]{2}.*")


@dataclass(frozen=True)
class Births:
    """A column of dates of birth in one of the `formats`, which is read as completed years on the day `age_on`."""

    age_on: str
    formats: tuple[str, ...]

    def ages(self, text: str) -> tuple[int, int] | None:
        """The least and the greatest age that the text allows. They differ only where it lacks the day or month."""
        day = date(*map(int, self.age_on.split("-")))
        for first, last in filter(None, (days_of(text, form) for form in self.formats)):
            # Whoever is counted was born by the reference date, so a year of birth cannot mean its later days.
            return (_age(min(last, day), day), _age(first, day)) if first <= day else None
        return None


def _age(born: date, day: date) -> int:
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


def days_of(text: str, form: str) -> tuple[date, date] | None:
    """The first and the last day that a text in this format can mean. None if it is no such date."""
    text = TIME_OF_DAY.sub("", text)
    if form.isalpha() and len(text) != len(form):  # 1968111 could be in January or in November
        return None
    with suppress(ValueError):
        first = datetime.strptime(text, PART.sub(lambda part: DIRECTIVES[part[0]], form)).date()
        month = first.month if "MM" in form else 12
        return first, first if "DD" in form else date(first.year, month, calendar.monthrange(first.year, month)[1])
    return None


def resolve_births(key: str, section: AttributeSection) -> Births | None:
    """None for an attribute that is not an age from dates of birth."""
    form = section.date_format
    if section.age_on is None and form is None:
        return None
    if not section.bands or section.age_on is None:
        raise ConfigError(f"{key}: an age from dates of birth needs `bands`, and the reference date as `age_on`.")
    if PERIOD not in section.age_on and (":" in section.age_on or not days_of(section.age_on, "YYYY-MM-DD")):
        raise ConfigError(f'{key}.age_on: give the day on which ages are taken, year first, such as "2021-03-21".')
    parts = sorted(part[0] for part in PART.findall(form or "YYYY"))
    if parts not in (["Y"], ["M", "Y"], ["D", "M", "Y"]) or re.search("[A-Za-z%]", PART.sub("", form or "")):
        raise ConfigError(
            f'{key}.date_format: write the one way in which the file has its dates, such as "DD/MM/YYYY", '
            '"MM/DD/YYYY" or "DD-MMM-YYYY". A year needs all four digits, as its century is not guessed.'
        )
    return Births(section.age_on, (form,) if form else ISO_FORMATS)
