"""What a message must name, whatever its wording."""

import re


def names(message, *values):
    """Whether each value stands in the message as a whole: "line 3" is not in "line 30", nor "id" in "invalid"."""
    text = " ".join(str(message).split())
    return all(re.search(rf"(?<!\w){re.escape(str(value))}(?!\w)", text) for value in values)
