"""What forms are made of: rules for fields, as JSON schemas whose refusals are in words, and quoted text."""

import re
from typing import Any

Schema = dict[str, Any]


def worded(rule: Schema, words: str) -> Schema:
    """A schema that holds a value to `rule`, and refuses any other with "'`words`' was expected".

    A schema has no key for a message, and Prefect's server would quote the rule. It quotes a constant too, so a
    value that breaks the rule is held to be the words, and also not to be.
    """
    return {"if": rule, "else": {"const": words, "not": {"const": words}}}


def whole(pattern: str) -> Schema:
    """The rule that all of a text matches. In Python, `$` alone would let a last line break by."""
    return {"pattern": f"^(?:{pattern})$(?!\\n)"}


def verbatim(text: str) -> str:
    """Markdown that shows a text as it is, on one line. Only a code span does: escaped text still gets links."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"
