"""The layout of a file of reports, shared by all that writes or reads one."""

import re

FORMAT_VERSION = "1"
COLUMNS = ("question", "s", "b", "format_version", "fingerprint", "report_id")
BARE_COLUMNS = COLUMNS[:3]  # all that another client has to write
ID_DIGITS = 32  # hexadecimal
MOST_LABELS = 10_000  # in one grouping column; more would be names of people rather than of groups

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


def as_text(label: str) -> str:
    """The label, marked as text if a spreadsheet would run it as a formula. Marking twice changes nothing."""
    return "'" + label if _FORMULA.match(label) else label
