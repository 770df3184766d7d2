"""Turn a file of raw answers into a file of reports."""

import binascii
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.atomic import atomic_file, require_new
from tallyveil.errors import UnreadableFile
from tallyveil.inputs.files import read_batches
from tallyveil.privacy.bits import RandomBits
from tallyveil.survey.answers import read_answers
from tallyveil.survey.columns import Labels, bytes_of
from tallyveil.survey.report_format import FORMAT_VERSION, ID_DIGITS, csv_fields
from tallyveil.survey.spec import Survey
from tallyveil.survey.vectorised import perturb_many

BATCH_ROWS = 250_000


def perturb_file(survey: Survey, answers: Path, out: Path, *, scratch: Path, bits: RandomBits | None = None) -> int:
    """Write a report for each answer asked, and return the number of respondents.

    `out` appears whole or not at all. It is never overwritten, since a second draw costs epsilon again.
    """
    require_new(out)
    with atomic_file(out) as partial, partial.open("wb") as file:
        respondents = _write_reports(survey, answers, file, scratch, bits or RandomBits())
        require_new(out)
    return respondents


def _write_reports(survey: Survey, answers: Path, out: BinaryIO, scratch: Path, bits: RandomBits) -> int:
    groupings = [Labels(grouping) for grouping in survey.groupings]
    out.write((csv_fields(survey.report_columns) + "\n").encode())
    respondents = 0
    # Dropping a row of blanks would show, by the number of reports, that someone declined. Where labels
    # are listed every respondent has one, so there such a row is nobody.
    keep = not any(grouping.labels for grouping in survey.groupings)
    for batch in read_batches(
        answers, survey.answer_columns, scratch=scratch, batch_rows=BATCH_ROWS, keep_blank_rows=keep
    ):
        people = len(batch.lines)
        numbers = [grouping.number(batch) for grouping in groupings]
        labels = [pa.array(["," + csv_fields([label]) for label in grouping.known]) for grouping in groupings]
        drawn = bits.words(people, "<u8") % len(survey.questions) if survey.ask_one else None
        for place, (question, values) in enumerate(zip(survey.questions, read_answers(survey, batch), strict=True)):
            asked = slice(None) if drawn is None else drawn == place
            reports = perturb_many(question, values[asked], bits)
            if len(reports):
                fields = (
                    (question.name, s, b, FORMAT_VERSION, survey.fingerprint, "") for s, b in question.table.reports
                )
                starts = pa.array(map(csv_fields, fields)).take(reports)
                ends = (texts.take(number[asked]) for texts, number in zip(labels, numbers, strict=True))
                ids = _report_ids(len(reports), bits)
                out.write(bytes_of(pc.binary_join_element_wise(starts, ids, *ends, "\n", "")))
        respondents += people
    if not respondents:
        raise UnreadableFile(f"{answers} has no rows. Give one row for each respondent, below the header.")
    return respondents


def _report_ids(count: int, bits: RandomBits) -> pa.StringArray:
    digits = binascii.hexlify(bits.words(count * ID_DIGITS // 2, "u1").data)
    offsets = np.arange(0, len(digits) + 1, ID_DIGITS, dtype=np.int32)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(digits))
