"""Check a survey file's columns, and number its groups' labels. A refusal names lines, never values."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.codes import TOTAL_WORDS
from tallyveil.readers import Batch, Column, fold
from tallyveil.survey.report_format import MOST_LABELS, as_text
from tallyveil.survey.spec import Grouping

LINES_SHOWN = 5


class BatchColumn:
    """A column of trimmed texts, where row i holds `texts[rows[i]]`, with the batch whose lines a refusal names."""

    def __init__(self, batch: Batch, name: str) -> None:
        column = Column.of(batch.text(name))
        self.batch, self.name, self.texts, self.rows = batch, name, pc.utf8_trim_whitespace(column.texts), column.rows

    def refuse(self, faulty: NDArray[np.bool_] | list[bool], problem: str) -> None:
        """Refuse the rows that hold a distinct value marked `faulty`."""
        if np.any(faulty):
            refuse_rows(self.batch, np.asarray(faulty)[self.rows], f"{self.name} {problem}")


class Labels:
    """Numbers the labels of one grouping column across batches. Spellings that differ in case or spacing are one."""

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self._numbers = {_key(label): number for number, label in enumerate(grouping.labels)}
        self._numbers |= {_key(old): self._numbers[_key(new)] for old, new in grouping.renamed}
        self._spellings: list[Counter[str]] = []  # of each label that is not listed, with its rows

    @property
    def known(self) -> list[str]:
        """The labels as they are written: as listed, or in the commonest spelling, whatever the rows' order."""
        if self.grouping.labels:
            return [as_text(label) for label in self.grouping.labels]
        return [max(sorted(spellings), key=spellings.__getitem__) for spellings in self._spellings]

    @property
    def totals(self) -> dict[int, int]:
        """The place in `known` of each label that is not listed and names a total, with its rows."""
        found = enumerate(zip(self.known, self._spellings, strict=False))
        return {number: spellings.total() for number, (label, spellings) in found if re.match(TOTAL_WORDS, label)}

    def number(self, batch: Batch) -> NDArray[np.int32]:
        """Each row's place in `known`."""
        column = BatchColumn(batch, self.grouping.name)
        labels = column.texts.to_pylist()
        keys = [_key(label) for label in labels]
        if self.grouping.labels:
            column.refuse(
                [key not in self._numbers for key in keys],
                f"is not a label listed in groups.{column.name}. Correct it, or add it to the list. If the label was "
                f'changed, say so under [groups.{column.name}]: renamed = {{ "old" = "new" }}.',
            )
        else:
            for key, label, rows in zip(keys, labels, np.bincount(column.rows, minlength=len(keys)), strict=True):
                if key not in self._numbers:
                    self._numbers[key] = len(self._spellings)
                    self._spellings.append(Counter())
                self._spellings[self._numbers[key]][as_text(label)] += int(rows)
            if len(self._spellings) > MOST_LABELS:
                raise UnreadableFile(
                    f"{batch.file}: {column.name} has more than {MOST_LABELS:,} labels. Use broader groups."
                )
        return np.array([self._numbers[key] for key in keys], dtype=np.int32)[column.rows]


def _key(label: str) -> str:
    return fold(as_text(label))


def check_code_page(file: str, encoding: str, unlisted: Iterable[str]) -> str:
    """Say which code page was guessed, or refuse if the guess decides how one of the `unlisted` labels is spelt.

    A listed label has matched its list, and so was read rightly.
    """
    if not all(label.isascii() for label in unlisted):
        raise UnreadableFile(
            f"{file} is not Unicode, so the spelling of its groups' labels would be a guess. Name its encoding in the "
            f'survey\'s configuration, such as encoding = "{encoding}" for Western text, or list the labels under '
            "[groups]."
        )
    return f"{file} is not Unicode, and was read as {encoding}. To name another code page, set `encoding`."


def refuse_rows(batch: Batch, faulty: NDArray[np.bool_], problem: str) -> None:
    """The error gives the faulty rows' lines and never a value, which may be someone's answer."""
    if faulty.any():
        lines = batch.lines[faulty]
        shown = ", ".join(map(str, lines[:LINES_SHOWN])) + (" and more" if len(lines) > LINES_SHOWN else "")
        raise UnreadableFile(f"{batch.file}, line{'s' * (len(lines) > 1)} {shown}: {problem}")
