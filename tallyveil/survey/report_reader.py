"""Check a file of reports against its survey, and encode each report as a record of integers."""

import binascii
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil.readers import Batch, fold, read_batches
from tallyveil.readers.column import bytes_of, matching
from tallyveil.survey.columns import BatchColumn, Labels, refuse_rows
from tallyveil.survey.report_format import BARE_COLUMNS, COLUMNS, FINGERPRINT, FORMAT_VERSION, ID_DIGITS
from tallyveil.survey.respondent import GRID
from tallyveil.survey.spec import Survey

BATCH_ROWS = 250_000
LINE_BITS = 40  # a place is a file's number, then a line in that file


class ReportReader:
    """Reads reports as records of `dtype`, and remembers what the numbers in them stand for."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.labels = [Labels(grouping) for grouping in survey.groupings]
        self.label_fields = [f"label_{number}" for number in range(len(self.labels))]
        self.dtype = np.dtype(
            [("id_high", "<u8"), ("id_low", "<u8"), ("place", "<u8"), ("question", "<u2"), ("report", "u1")]
            + [(field, "<i4") for field in self.label_fields]
        )
        self.absent: set[str] = set()  # the format's columns that some file lacked
        self.encoding: str | None = None  # the code page that was assumed for some file
        self._files: dict[str, int] = {}
        # By question, s and b. The last place of each axis stands for any text that is not allowed.
        self._reports = np.full((len(survey.questions), 3, GRID + 1), -1, dtype=np.int8)
        for number, question in enumerate(survey.questions):
            for report, (s, b) in enumerate(question.table.reports):
                self._reports[number, s, b] = report

    def read(self, source: Path, scratch: Path) -> Iterator[NDArray[np.void]]:
        required = (*BARE_COLUMNS, *(grouping.name for grouping in self.survey.groupings))
        optional = COLUMNS[len(BARE_COLUMNS) :]
        for batch in read_batches(
            source,
            required,
            optional,
            scratch=scratch,
            batch_rows=BATCH_ROWS,
            encoding=self.survey.encoding,
            keep_missing=True,  # A report's every code has a meaning, and "no answer" is one of them.
        ):
            self.encoding = batch.encoding or self.encoding
            if len(batch.lines):
                self.absent.update(name for name in optional if name not in batch.table.column_names)
                yield self._records(batch)

    def where(self, place: int) -> str:
        file, line = divmod(place, 1 << LINE_BITS)
        return f"{list(self._files)[file]}, line {line}"

    def _records(self, batch: Batch) -> NDArray[np.void]:
        self._check_origin(batch)
        records = np.zeros(len(batch.lines), self.dtype)
        records["place"] = batch.lines + (self._files.setdefault(batch.file, len(self._files)) << LINE_BITS)
        records["question"] = questions = self._questions(batch)
        reports = self._reports[questions, _small(batch, "s", 2), _small(batch, "b", GRID)]
        refuse_rows(
            batch,
            reports < 0,
            "s and b are not a report that the question's mechanism can send (for BiSample each is 0 or 1). "
            "Remove the line, or correct the client that wrote it.",
        )
        records["report"] = reports
        if "report_id" in batch.table.column_names:
            records["id_high"], records["id_low"] = _ids(batch).T
        else:
            records["id_high"] = records["place"]  # nothing tells a repeat, so every line counts
        for field, labels in zip(self.label_fields, self.labels, strict=True):
            records[field] = labels.number(batch)
        return records

    def _check_origin(self, batch: Batch) -> None:
        if "format_version" in batch.table.column_names:
            column = BatchColumn(batch, "format_version")
            column.refuse(
                [str(_whole(text)) != FORMAT_VERSION for text in column.texts.to_pylist()],
                f"is not {FORMAT_VERSION}. Correct the line, or upgrade Tallyveil if a newer one wrote it.",
            )
        if "fingerprint" in batch.table.column_names:
            column = BatchColumn(batch, "fingerprint")
            found = [text.lower() for text in column.texts.to_pylist()]
            known = (*self.survey.fingerprints, self.survey.design)
            foreign = [text for text in found if text not in known]
            if foreign and re.fullmatch(FINGERPRINT, foreign[0]) and foreign[0].startswith(self.survey.design):
                column.refuse(
                    [text == foreign[0] for text in found],
                    f"is not this survey's ({self.survey.fingerprint}), as the title or a question's wording "
                    "differs. If they were only corrected or translated, add it to the top of the configuration: "
                    f"same_as = {json.dumps([*self.survey.same_as, foreign[0]])}. If not, keep the reports apart.",
                )
            column.refuse(
                [text not in known for text in found],
                f"is not this survey's ({self.survey.fingerprint}), so the report was made with other "
                "questions, ranges, epsilons, mechanisms or period. Use the configuration that made it.",
            )

    def _questions(self, batch: Batch) -> NDArray[np.intp]:
        column = BatchColumn(batch, "question")
        known = {fold(question.name): number for number, question in enumerate(self.survey.questions)}
        numbers = np.array([known.get(fold(text), -1) for text in column.texts.to_pylist()], dtype=np.intp)
        names = ", ".join(question.name for question in self.survey.questions)
        column.refuse(numbers < 0, f"is not one of the survey's ({names}). Correct the line, or the survey.")
        return numbers[column.rows]


def _whole(text: str) -> int:
    """The small whole number written as 1 or, by other programs, as 1.0 or 1.00E+00; otherwise -1."""
    if not re.fullmatch(r"[0-9]{1,2}([.,][0-9]*)?([eE]\+0?[01])?", text):
        return -1
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else -1


def _small(batch: Batch, name: str, end: int) -> NDArray[np.intp]:
    column = BatchColumn(batch, name)
    return np.array([min(_whole(text), end) for text in column.texts.to_pylist()], np.intp)[column.rows]


def _ids(batch: Batch) -> NDArray[np.uint64]:
    """Each report's id as two numbers."""
    texts = batch.text("report_id")
    if pc.all(pc.equal(pc.binary_length(texts), ID_DIGITS)).as_py():
        with suppress(binascii.Error):  # the usual case needs no pattern
            return np.frombuffer(binascii.unhexlify(bytes_of(texts)), "<u8").reshape(-1, 2)
    texts = pc.utf8_trim_whitespace(texts)
    sound = matching(texts, f"^[0-9a-fA-F]{{{ID_DIGITS}}}$")
    refuse_rows(batch, ~sound, f"report_id is not {ID_DIGITS} hexadecimal digits. Correct or remove the line.")
    return np.frombuffer(binascii.unhexlify(bytes_of(texts)), "<u8").reshape(-1, 2)
