"""Sums over areas, from which every figure follows. They add up across batches, so no step needs a whole level."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tallyveil.runtime.arrays import Floats

# Each class of leaves starts at this true population.
SIZES = (0, 10, 50, 200, 1_000, 10_000)
DIGITS = 6
Key = tuple[str | int, ...]
Row = dict[str, Any]


@dataclass
class Sums:
    arrays: dict[Key, Floats] = field(default_factory=dict)

    def add(self, key: Key, values: ArrayLike) -> None:
        """Histograms grow to the longer of the two."""
        short, long = sorted([np.array(values, float), self.arrays.get(key, np.zeros(0))], key=len)
        if len(short):
            long[: len(short)] += short
        self.arrays[key] = long

    def merge(self, other: "Sums") -> None:
        for key, values in other.arrays.items():
            self.add(key, values)


def size_label(size: int, starts: tuple[int, ...] = SIZES) -> str:
    return f"{starts[size]:,} to {starts[size + 1] - 1:,}" if size + 1 < len(starts) else f"{starts[size]:,} and more"


def number(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), DIGITS) + 0.0
