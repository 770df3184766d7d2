"""Read a message by what it names, so that rewording it breaks no test."""

import re

from tallyveil.expectations.suite import load_suite


def naming(*values):
    """A pattern for a text that has all of these keys, names or figures, in any order.

    A value counts only as a whole: `line 4` is not in `line 42`, nor `1` in `1.5`.
    """
    return "(?s)^" + "".join(f"(?=.*{_whole(str(value))})" for value in values)


def _whole(value):
    start = r"(?<!\d[.,])\b" if value[0].isdigit() else r"\b" * value[0].isalnum()
    end = r"\b(?![.,]\d)" if value[-1].isdigit() else r"\b" * value[-1].isalnum()
    return start + r"\s+".join(map(re.escape, value.split())) + end


def mentions(text, *values):
    """Whether a text has all of these values, as `naming` reads them."""
    return bool(re.match(naming(*values), str(text)))


def broken_rules(reasons):
    """The names of the rules of `expectations/input.json` that a refusal cites."""
    return {check["meta"]["name"] for check in load_suite("input") if check["meta"]["rule"] in reasons}


def note(kind, said):
    """The lines of the notes of this kind in what a run printed."""
    return "\n".join(line for line in said.splitlines() if line.startswith(f"Note ({kind})"))
