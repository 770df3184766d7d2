"""`{period}` in a configuration: one file describes every period of a series."""

import re

from tallyveil.errors import ConfigError
from tallyveil.spec.schema import INPUTS, AttributeSection, ConfigDocument

PERIOD = "{period}"
# A period becomes part of a path, so it can hold no separator, no pattern and no leading dot.
PERIOD_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,98}[A-Za-z0-9])?"


def in_order(period: str) -> tuple[list[int | str], str]:
    """A sort key under which numbers count as numbers: 2024-9 comes before 2024-10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", period))], period


def is_after(one: str, other: str) -> bool:
    """Whether the names show that one period is the later, by numbers that come before any word that differs.

    A year that follows other numbers, as in 12-2024, shows nothing.
    """
    if any(re.match(r"\D*[0-9]{1,3}\D.*[0-9]{4}", period) for period in (one, other)):
        return False
    pairs = zip(in_order(one)[0], in_order(other)[0], strict=False)
    first, second = next(((a, b) for a, b in pairs if a != b), ("", ""))
    return isinstance(first, int) and first > int(second)


def standard_period(period: str) -> str | None:
    """The period as SDMX writes it, if it is a year, a half, a quarter, a month, a week or a day."""
    if re.fullmatch(r"[0-9]{4}(-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01]))?", period):
        return period
    if found := re.fullmatch(r"([0-9]{4})(?:[-_.]?([SHQWM])|[-_.])([0-9]{1,2})", period.upper()):
        kind, number = (found[2] or "M").replace("H", "S"), int(found[3])
        if 1 <= number <= {"S": 2, "Q": 4, "M": 12, "W": 53}[kind]:
            return f"{found[1]}-{kind.strip('M')}{number:0{1 + (kind in 'MW')}}"
    return None


def with_period(document: ConfigDocument) -> ConfigDocument:
    """The document with its period, if it has one, in the input's paths, the data set's name and each `age_on`."""
    given, period = document.input, document.period
    paths = {name: path for name in INPUTS if (path := getattr(given, name))}
    days = {key: each.age_on for key, each in document.attributes.items() if each.age_on}
    is_series = PERIOD in given.persons
    if not is_series and (document.schedule or any(PERIOD in text for text in (document.dataset, *paths.values()))):
        raise ConfigError(
            f"A schedule, or a {PERIOD} elsewhere, needs {PERIOD} in input.persons, "
            f'such as "incoming/{PERIOD}/persons.csv".'
        )
    for key, day in days.items():
        if is_series and PERIOD not in day:
            raise ConfigError(
                f'{key}.age_on would give every period the ages of one day. Put the period in it: "{PERIOD}-12-31".'
            )
        if PERIOD in day and not (is_series or period):
            raise ConfigError(f"{key}.age_on needs a period. Give `period`, or the day itself.")
    if not (period and (is_series or days)):
        return document
    if is_series and not re.fullmatch(PERIOD_NAME, period):
        raise ConfigError(
            f'The period "{period}" cannot be part of a path. Use letters and digits, with . _ - between.'
        )
    filled = given.model_copy(update={name: path.replace(PERIOD, period) for name, path in paths.items()})

    def dated(key: str, attribute: AttributeSection) -> dict[str, object]:
        return {"age_on": days[key].replace(PERIOD, period)} if key in days else {}

    update = {"input": filled, "dataset": document.dataset.replace(PERIOD, period)}
    return document.with_attributes(dated).model_copy(update=update)
