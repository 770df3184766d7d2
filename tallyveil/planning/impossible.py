"""Combinations that may be impossible and are not declared so, guessed from English names, codes and labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tallyveil.spec.domain import Axis
from tallyveil.spec.ranges import closed, number_range
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

NOT_APPLICABLE = re.compile(r"n ?a|niu|.*\b(not applicable|inapplicable|does not apply|not in universe|not asked)\b.*")
AGE = re.compile(r"\b[qp]?age[sp]?\b")
# The names of attributes that young children seldom have, and values that they cannot have.
GROWN_UP_TOPIC = re.compile(
    r"\b(marital|marri|work|employ|occupation|industry|job|labou?r|economic|activity|profession|educ|school"
    r"|qualification|degree|income|earning|wage|salary|pension|fertility|children|veteran|military|commut)"
)
GROWN_UP_VALUE = re.compile(
    r"(married|widow(ed|er)?|divorced|separated|spouse|husband|wife|partner|head|householder|parent|retired"
    r"|(self |un)?employed)\b.*"
)
# An age band is young if it ends below this.
YOUNG = 18


@dataclass(frozen=True)
class Suspect:
    """`kinds` has "not_applicable", "young" or both."""

    universe: str
    attribute: str
    kinds: tuple[str, ...]
    text: str


def suspects_of(specification: Specification) -> Iterator[Suspect]:
    """Only a household's own attributes are judged. The others follow from its members, whatever their names."""
    for universe in specification.universes:
        linkage = specification.linkage if universe.kind.made_of_persons else None
        attributes = [axis for axis in universe.domain.attributes if not linkage or axis.name in linkage.own]
        for axis in attributes if len(universe.domain.attributes) > 1 else ():
            reasons = {"not_applicable": _not_applicable(universe, axis), "young": _young(universe, axis, attributes)}
            if found := {kind: reason for kind, reason in reasons.items() if reason}:
                text = f"{universe.name.capitalize()}, `{axis.name}`: {'; '.join(found.values())}."
                yield Suspect(universe.name, axis.name, tuple(found), text)


def _not_applicable(universe: Universe, axis: Axis) -> str | None:
    """A lone "N" counts too, unless other letters show it to mean "no" or "north"."""
    labels = [_words(label) for label in axis.labels]
    letters = [label for label in labels if len(label) == 1 and label.isalpha()]
    tied = {at for zero in universe.cells.zeros if len(zero) > 1 and axis.name in zero for at in zero[axis.name]}
    for at, label in enumerate(labels):
        looks_so = NOT_APPLICABLE.fullmatch(label) or [label] == letters == ["n"]
        # A zero ties the code either by ruling it out for some, or by ruling out every other value for the rest.
        if looks_so and axis.values[at] != axis.unknown and at not in tied and len(tied) < len(labels) - 1:
            return f'"{axis.labels[at]}" looks like "does not apply", and no zero says to whom'
    return None


def _young(universe: Universe, axis: Axis, attributes: Sequence[Axis]) -> str | None:
    age, youngest = next(_ages(attributes), (None, 0))
    if age is None or age is axis:
        return None
    if any(axis.name in zero and youngest in zero.get(age.name, ()) for zero in universe.cells.zeros):
        return None
    values = [f'"{label}"' for label in axis.labels if GROWN_UP_VALUE.fullmatch(_words(label))]
    if not values and not GROWN_UP_TOPIC.search(_words(f"{axis.name} {axis.column}")):
        return None
    return f'at `{age.name}` "{age.labels[youngest]}", {" or ".join(values[:4]) or "every value"} is allowed'


def _ages(attributes: Sequence[Axis]) -> Iterator[tuple[Axis, int]]:
    """Each attribute that looks like an age and has a young band, with its first such band."""
    for axis in attributes:
        for at, value in enumerate(axis.values if AGE.search(_words(f"{axis.name} {axis.column}")) else ()):
            span = number_range(axis.labels[at].casefold())
            if value != axis.unknown and span and closed(span)[1] < YOUNG:
                yield axis, at
                break


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))
