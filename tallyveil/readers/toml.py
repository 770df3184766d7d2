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
# What is wrong where the parser stopped, by the text before and after that place, which is marked by a NUL.
SLIPS = {
    '\0[\u2018\u2019\u201a\u201c-\u201e\u00ab\u00bb]|^[^"]*"[^"]*[\u201c\u201d][^"]*\0$': (
        'It has a curly quote, as word processors make them. Type a straight one: ".'
    ),
    r"\\[^\"]{0,9}\0": BACKSLASH,
    r"(?<![\w.])0\0[0-9]": 'A number cannot have a leading zero. Put a code in quotes, such as "01".',
    r"\0[\u00a0\u2000-\u200b]": "It has a no-break or other special space. Type a plain one.",
    r"[=\[,]\s*\0(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"[=\[,]\s*(\0[^\W\d]|[0-9]+\0[-+/])": 'Text, a range or a fraction goes in quotes, such as "0-14".',
}


def parse_toml(text: str, parse_float: Callable[[str], Any] = Decimal) -> dict[str, Any]:
    return tomllib.loads(text, parse_float=parse_float)


def read_toml(path: Path, parse_float: Callable[[str], Any] = Decimal) -> dict[str, Any]:
    """TOML is Unicode by definition, so no code page is tried."""
    try:
        text = read_as(path.read_bytes(), ["utf_8", "utf_16"])
        if text is None:
            raise ConfigError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.")
        return parse_toml(str(text), parse_float)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_slip(str(text), str(error))}") from None


def _slip(text: str, error: str) -> str:
    """The likely cause of a parser's error. It quotes nothing, since the file may be records given by mistake."""
    lines = text.replace("\r\n", "\n").split("\n")
    place = re.search(r"line (\d+), column (\d+)\)$", error)
    line, column = (lines[int(place[1]) - 1], int(place[2]) - 1) if place else (lines[-1], len(lines[-1]))
    marked = f"{line[:column]}\0{line[column:]}"
    return next((advice for slip, advice in SLIPS.items() if re.search(slip, marked)), "Correct that line.")
