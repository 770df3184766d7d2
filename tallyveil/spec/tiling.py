"""Find the lines of a table that add up to a box, with no gap and no overlap."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.spec.domain import Box, BoxKey, Domain, key_of, numbered


class _Choices:
    """The sets of one attribute's values that the lines choose. Line i has the row `of_line[i]` of `holds`."""

    def __init__(self, chosen: Sequence[frozenset[int]], size: int) -> None:
        distinct, self.of_line = list(dict.fromkeys(chosen)), np.array(numbered(chosen))
        self.sizes = np.array([len(each) for each in distinct])
        values, starts = [value for each in distinct for value in each], np.append(0, self.sizes.cumsum())
        self.holds = sp.csr_array((np.ones(len(values)), np.array(values, np.int64), starts), (len(distinct), size))

    def shared(self, values: frozenset[int]) -> Floats:
        """How many of these values each set has."""
        found: Floats = self.holds @ np.bincount(list(values), minlength=self.holds.shape[1])
        return found

    def are_cells(self, lines: Ints) -> bool:
        """Whether any two of these lines choose the same values, or none in common."""
        return bool((self.holds.T @ (np.bincount(self.of_line[lines], minlength=len(self.sizes)) > 0)).max() <= 1)


class Tiling:
    """`boxes` are the table's lines."""

    def __init__(self, boxes: Sequence[Box], domain: Domain) -> None:
        self.boxes, self.sizes = boxes, {axis.name: len(axis.values) for axis in domain.attributes}
        every = {name: frozenset(range(self.sizes[name])) for name in {name for box in boxes for name in box}}
        self.choices = {
            name: _Choices([box.get(name, values) for box in boxes], len(values)) for name, values in every.items()
        }
        self.volumes = [self._volume(box) for box in boxes]
        self.line_of = {self._key(box): line for line, box in reversed([*enumerate(boxes)]) if self.volumes[line]}
        self.order = np.array(sorted(self.line_of.values(), key=lambda line: (-self.volumes[line], line)), np.int64)

    def _key(self, box: Box) -> BoxKey:
        return key_of({name: values for name, values in box.items() if len(values) < self.sizes[name]})

    def _volume(self, box: Box) -> int:
        return math.prod(len(box[name]) if name in box else self.sizes[name] for name in self.choices)

    def lines(self, box: Box, smaller: bool = False) -> list[int] | None:
        """The largest lines are taken first. With `smaller`, a line that is the box itself is not."""
        if not smaller and (own := self.line_of.get(self._key(box))) is not None:
            return [own]
        free, volume, chosen = self.order, self._volume(box), list[int]()
        for name, values in box.items():
            if choices := self.choices.get(name):
                free = free[(choices.shared(values) == choices.sizes)[choices.of_line[free]]]
            elif len(values) < self.sizes[name]:
                return None
        free = free[1:] if smaller and len(free) and self.volumes[free[0]] == volume else free
        if all(choices.are_cells(free) for choices in self.choices.values()):
            chosen, free = free.tolist(), free[:0]
        while len(free):
            chosen.append(line := int(free[0]))
            apart = np.zeros(len(free), bool)
            for name, values in self.boxes[line].items():
                apart |= self.choices[name].shared(values)[self.choices[name].of_line[free]] == 0
            free = free[apart]
        return chosen if sum(self.volumes[line] for line in chosen) == volume else None
