"""Find the lines of a table that together count exactly the records of a box."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from tallyveil.spec.domain import Box, Domain


class Tiling:
    """`boxes` are the table's lines."""

    def __init__(self, boxes: Sequence[Box], domain: Domain) -> None:
        self.sizes = {axis.name: len(axis.values) for axis in domain.attributes}
        named = {name for box in boxes for name in box}
        self.holds = {name: np.zeros((len(boxes), self.sizes[name]), bool) for name in named}
        for (at, box), (name, holds) in product(enumerate(boxes), self.holds.items()):
            holds[at, list(box.get(name, range(self.sizes[name])))] = True
        self.volumes = np.array([self._volume(box) for box in boxes], object)

    def _volume(self, box: Box) -> int:
        return math.prod(len(box[name]) if name in box else self.sizes[name] for name in self.holds)

    def lines(self, box: Box, smaller: bool = False) -> list[int] | None:
        """The largest lines are taken first. With `smaller`, a line that is the box itself is not."""
        free = self.volumes > 0
        if smaller:
            free &= self.volumes < self._volume(box)
        for name, values in box.items():
            if name in self.holds:
                free[free] = ~np.delete(self.holds[name][free], list(values), axis=1).any(axis=1)
            elif len(values) < self.sizes[name]:
                return None
        chosen = []
        while free.any():
            chosen.append(line := int(np.flatnonzero(free)[self.volumes[free].argmax()]))
            free &= ~np.all([holds[:, holds[line]].any(axis=1) for holds in self.holds.values()], axis=0)
        return chosen if self.volumes[chosen].sum() == self._volume(box) else None
