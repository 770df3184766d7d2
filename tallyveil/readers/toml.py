"""TOML files and text. Decimals are read as written, with no binary rounding."""

import re
import tomllib
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.readers.decoding import read_as

BACKSLASH = "Between double quotes a backslash starts an escape, such as \\n. Write a path with /, or in single quotes."
CURLY = 'It has a curly quote, as word processors make them. Type a straight one: ".'
THOUSANDS = "A number has no thousands separator. If the comma parts two numbers, put a space after it."
# What is wrong with the line on which the parser stopped. A NUL marks the place, for the patterns that have one.
SLIPS = {
    r"\\[^\"]{0,9}\0": BACKSLASH,
    r"\0[\u00a0\u2000-\u200b]": "It has a no-break or other special space. Type a plain one.",
    r"[=\[,]\s*(?![0-9]{4}-[0-9]{2}-[0-9]{2})[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]": "Write a date as 2021-03-21.",
    r"[0-9],0\0[0-9]{2}\b": THOUSANDS,
    r"=\s*[0-9]+,[0-9]": "A number has a decimal point, as in 0.5, and no comma.",
    r"(?<![\w.])0\0[0-9]": 'A number cannot have a leading zero. Put a code in quotes, such as "01".',
    r"[=\[,]\s*\0(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"\{(?:[^\"}]|\"[^\"]*\")*\0(#.*)?$": "A { table } must be on one line. Join its lines, or make it a [section].",
    "[\u2018\u2019\u201a\u201c-\u201e\u00ab\u00bb]": CURLY,
    r'\\"': BACKSLASH,
    r"[=\[,]\s*(\0[^\W\d]|[0-9]+\0[-+/])": 'Text, a range or a fraction goes in quotes, such as "0-14".',
}
# Slips that are valid TOML with another meaning: two values as one, and one number as two.
VALID_SLIPS = {
    '^[^#]*[\\[,]\\s*"[^"\u201c-\u201e]*[\u201c\u201d]\\s*,\\s*[\u201c\u201d]': CURLY,
    r"^[^#]*\bbands\s*=\s*\[(?=[^]]*, )[^]]*\b[1-9][0-9]{0,2},[0-9]{3}\b": THOUSANDS,
}


def parse_toml(text: str, parse_float: Callable[[str], Any] = Decimal) -> dict[str, Any]:
    return tomllib.loads(text, parse_float=parse_float)


def read_toml(path: Path, parse_float: Callable[[str], Any] = Decimal) -> dict[str, Any]:
    """Read a TOML file, or say what is wrong with it. TOML is Unicode by definition, so no code page is tried."""
    try:
        text = read_as(path.read_bytes(), ["utf_8", "utf_16"])
        if text is None:
            raise ConfigError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.")
        document = parse_toml(str(text), parse_float)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_slip(str(text), str(error))}") from None
    for number, line in enumerate(str(text).split("\n"), 1):
        for advice in (advice for slip, advice in VALID_SLIPS.items() if re.search(slip, line)):
            raise ConfigError(f"{path}, line {number} would be misread. {advice}")
    return document


def _slip(text: str, error: str) -> str:
    """The likely cause of a parser's error. It quotes nothing, since the file may be records given by mistake."""
    lines = text.replace("\r\n", "\n").split("\n")
    place = re.search(r"line (\d+), column (\d+)\)$", error)
    line, column = (lines[int(place[1]) - 1], int(place[2]) - 1) if place else (text, len(text))
    marked = f"{line[:column]}\0{line[column:]}"
    found = (advice for slip, advice in SLIPS.items() if re.search(slip, marked if "\\0" in slip else line))
    return next(found, "Correct that line.")
