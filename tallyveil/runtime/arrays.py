"""Names for the array types, the few sparse operations that every step uses, and arrays kept on disk by area."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.runtime.atomic import atomic_file

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Bools: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that a kernel need not allow for counting from the end
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array; scipy ships no types
# Of a float's 23 binary digits, `coarsened` drops all but 5. That moves a value by 1.6% at most, and files compress.
DROPPED = 18


def coarsened(values: NDArray[Any]) -> Singles:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(1 << DROPPED - 1)) >> DROPPED << DROPPED).view(np.float32)


def indicator(index: Ints, size: int) -> Sparse:
    """The 0/1 matrix with a one at (i, index[i]), and an empty row where index[i] is negative."""
    rows = np.flatnonzero(index >= 0)
    return sp.csr_array((np.ones(len(rows), np.int64), (rows, index[rows])), shape=(len(index), size))


def sum_rows(matrix: Any, group: Ints, size: int) -> Any:
    """The rows of a dense or sparse matrix, added up by group."""
    return indicator(group, size).T.tocsr() @ matrix


def save_rows(path: Path, first: int, *arrays: NDArray[Any]) -> None:
    """Store arrays that have a row for each of some consecutive areas, from the area `first` on."""
    with atomic_file(path) as partial, partial.open("wb") as file:
        np.savez(file, *arrays, first=first)


def load_rows(paths: Sequence[Path], areas: range, count: int | None = None) -> list[NDArray[Any]]:
    """The areas' rows of each array, or of the first `count`. The files are in order, and cover the areas."""
    pieces = []
    for path in paths:
        with np.load(path) as stored:
            first = int(stored["first"])
            rows = slice(max(areas.start - first, 0), areas.stop - first)
            pieces.append([stored[f"arr_{at}"][rows] for at in range(count or len(stored.files) - 1)])
    return [np.concatenate(rows) for rows in zip(*pieces, strict=True)]
