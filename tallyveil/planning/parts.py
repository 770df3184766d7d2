"""The parts that a plan's wording is made of, which the terminal and the page both show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Text:
    kind: Literal["paragraph", "note", "item", "code"]
    text: str


@dataclass(frozen=True)
class Grid:
    """The first column names the rows, and the others hold figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    kind: Literal["grid"] = "grid"


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Text | Grid]
