"""Names for the array types, and the few sparse operations that every step uses."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.uint32]  # unsigned, so that a kernel need not allow for counting from the end
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array; scipy ships no types


def indicator(index: Ints, size: int) -> Sparse:
    """The 0/1 matrix with a one at (i, index[i]), and an empty row where index[i] is negative."""
    rows = np.flatnonzero(index >= 0)
    return sp.csr_array((np.ones(len(rows), np.int64), (rows, index[rows])), shape=(len(index), size))


def sum_rows(matrix: Any, group: Ints, size: int) -> Any:
    """The rows of a dense or sparse matrix, added up by group."""
    return indicator(group, size).T.tocsr() @ matrix
