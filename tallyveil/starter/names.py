"""Columns' names, as options give them and as a configuration has them."""

import re
from collections.abc import Iterable, Sequence

from tallyveil.findings import some
from tallyveil.readers import fold
from tallyveil.spec.domain import unknown_name

MOST_LISTED = 8


def listed(names: Sequence[str]) -> str:
    return some(names, MOST_LISTED)


def as_in_header(header: Iterable[str], option: str, names: Sequence[str]) -> list[str]:
    """The columns that an option names, as the file spells them."""
    known = {fold(name): name for name in header}
    for name in names:
        if fold(name) not in known:
            raise unknown_name(option, name, known.values())
    return list(dict.fromkeys(known[fold(name)] for name in names))


def identifier(column: str, taken: set[str]) -> str:
    """A name for the column that is not yet in `taken`, to which it is added."""
    name = re.sub(r"\W+", "_", fold(column)).strip("_")[:50]
    name = name if re.match(r"[^\W\d]", name) else f"column_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name
