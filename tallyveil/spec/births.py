"""Ages from dates of birth. Neither the order of day and month, nor a day or month that is lacking, is guessed."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache

from tallyveil.errors import ConfigError
from tallyveil.spec.period import PERIOD
from tallyveil.spec.ranges import require_one_code
from tallyveil.spec.schema import AttributeSection

# The ways to write a whole date that leave no doubt which part is the day.
PLAIN_FORMATS = (
    *(mark.join(order) for order in (("YYYY", "MM", "DD"), ("YYYY", "MMM", "DD")) for mark in "-/."),
    *(mark.join(("DD", "MMM", "YYYY")) for mark in [*"-/. ", ""]),
    "MMM DD, YYYY",
    "MMM DD YYYY",
)
DEFAULT_FORMATS = (*PLAIN_FORMATS, "YYYY-MM", "YYYY")
PARTS = {"YYYY": "(?P<y>[0-9]{4})", "MMM": "(?P<m>[a-z]{3,9})", "MM": "(?P<m>[0-9]{1,2})", "DD": "(?P<d>[0-9]{1,2})"}
PART = re.compile("|".join(PARTS))
NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:end]: month for month, name in enumerate(NAMES.split(), 1) for end in (3, 4, None)}
TIME_OF_DAY = re.compile(r"[ Tt][0-9]{1,2}:[0-9]{2}.*")


@dataclass(frozen=True)
class Births:
    """A column of dates of birth in one of the `formats`, which is read as completed years on the day `age_on`."""

    age_on: str
    formats: tuple[str, ...]

    def days(self, text: str) -> tuple[date, date] | None:
        """The first and the last day that a text can mean."""
        return next(filter(None, (days_of(text, form) for form in self.formats)), None)

    def ages(self, text: str) -> tuple[int, int] | None:
        """The least and the greatest age that the text allows. They differ only where it lacks the day or month."""
        day, born = date(*map(int, self.age_on.split("-"))), self.days(text)
        # Whoever is counted was born by the reference date, so a year of birth cannot mean its later days.
        return (_age(min(born[1], day), day), _age(born[0], day)) if born and born[0] <= day else None


def _age(born: date, day: date) -> int:
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


def days_of(text: str, form: str) -> tuple[date, date] | None:
    """The first and the last day that a text in this format can mean. None if it is no such date."""
    text = TIME_OF_DAY.sub("", text)
    if form.isalpha() and len(text) != len(form):  # 1968111 could be in January or in November
        return None
    if found := _pattern(form).fullmatch(text.casefold()):
        parts = found.groupdict()
        with suppress(ValueError):
            year, month = int(parts["y"]), MONTHS.get(parts.get("m", "")) or int(parts.get("m", 1))
            first, last = date(year, month, int(parts.get("d", 1))), month if "m" in parts else 12
            return first, first if "d" in parts else date(year, last, calendar.monthrange(year, last)[1])
    return None


@cache
def _pattern(form: str) -> re.Pattern[str]:
    return re.compile(PART.sub(lambda part: PARTS[part[0]], re.escape(form)))


def resolve_births(key: str, section: AttributeSection) -> Births | None:
    """How an attribute is found from dates of birth, or None if it is not."""
    form = section.date_format and section.date_format.upper()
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
    # A program's own dates are read year first, however it shows them.
    plain = () if form and re.match(r"YYYY\WDD", form) else PLAIN_FORMATS
    births = Births(section.age_on, (form, *plain) if form else DEFAULT_FORMATS)
    for code in section.unknown or ():
        digits = re.sub(r"\W", "/", TIME_OF_DAY.sub("", code))
        if not births.days(code) and any(days_of(digits, other) for other in ("DD/MM/YYYY", "MM/DD/YYYY")):
            raise ConfigError(f'{key}.unknown: "{code}" is not in the `date_format`. Write it year first.')
        if not births.days(code) and re.search("[,;]", code):
            require_one_code(f"{key}.unknown", code)
    return births
