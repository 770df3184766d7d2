"""Among counted rows, a blank attribute may mean "all" and not "unknown". Its people would then count twice."""

from dataclasses import dataclass, field

import numpy as np

from tallyveil.arrays import Ints
from tallyveil.inputs.codes import Column, matching, tidy
from tallyveil.inputs.faults import EXAMPLES, Faults
from tallyveil.inputs.files import Batch

# With fewer people, exactly half of them could be unknown by chance.
FEWEST_PEOPLE = 20


@dataclass
class Subtotals:
    """Watches one column for blank rows that add up to exactly as much as all the other rows."""

    column: str
    _blank: int = 0
    _filled: int = 0
    _rows: int = 0
    _file: str = ""
    _lines: list[int] = field(default_factory=list)

    def add(self, batch: Batch, counts: Ints) -> None:
        column = Column.of(batch.table[self.column])
        blank = matching(tidy(column.texts), "^$")[column.rows]
        self._blank += int(counts[blank].sum())
        self._filled += int(counts[~blank].sum())
        self._rows += int(blank.sum())
        if not self._lines:
            self._file, self._lines = batch.file, batch.lines[np.flatnonzero(blank)[:EXAMPLES]].tolist()

    def report(self, faults: Faults) -> None:
        if self._blank == self._filled >= FEWEST_PEOPLE:
            faults.add("subtotal_rows", self._file, self.column, self._rows, ((line, "") for line in self._lines))
