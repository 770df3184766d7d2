"""What every format is read into."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file.

    `table` has the asked columns that are present, under the asked names. Each is text or a dictionary of
    text, and null or "" is a blank. `lines` has each row's line or row number, from 1.
    """

    file: str
    table: pa.Table
    lines: NDArray[np.int64]
