"""Structural zeros as boxes, for records whose full cross is too large to list."""

from collections.abc import Mapping, Sequence

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import Box, Domain, is_empty

MOST_STEPS = 200_000


def within(domain: Domain, box: Box, values: Values) -> Bools:
    """Which records lie within the box."""
    inside = np.ones(len(values), bool)
    for attribute, chosen in box.items():
        at = domain.position(attribute)
        inside &= np.isin(np.arange(domain.shape[at]), list(chosen))[values[:, at]]
    return inside


def within_any(domain: Domain, boxes: Sequence[Box], values: Values) -> Bools:
    inside = np.zeros(len(values), bool)
    for box in boxes:
        inside |= within(domain, box, values)
    return inside


def has_record(domain: Domain, zeros: Sequence[Box], box: Box) -> bool:
    """Whether some record within the box lies in no zero. One at its last values often does, and is tried first."""
    if is_empty(box):
        return False
    if completion(domain, zeros, {name: max(values) for name, values in box.items()}) is not None:
        return True
    return completion(domain, [*domain.around(box), *zeros], {}) is not None


def completion(domain: Domain, zeros: Sequence[Box], given: Mapping[str, int]) -> dict[str, int] | None:
    """The given values, and enough others that the record lies in no zero whatever the rest are. None if there is none.

    The search is depth first, on the zero that has the fewest attributes left to escape by.
    """
    pending = [(dict(given), list(zeros))]
    for _ in range(MOST_STEPS):
        if not pending:
            return None
        values, threats = pending.pop()
        threats = [zero for zero in threats if all(values[name] in zero[name] for name in zero if name in values)]
        if not threats:
            return values
        if free := min(([name for name in zero if name not in values] for zero in threats), key=len):
            candidates = reversed(range(len(domain.axes[free[0]].values)))
            distinct = {tuple(value in zero.get(free[0], ()) for zero in threats): value for value in candidates}
            pending += [(values | {free[0]: value}, threats) for _, value in sorted(distinct.items(), reverse=True)]
    raise ConfigError("The structural zeros are too tangled to find a record that keeps them all. Use fewer.")
