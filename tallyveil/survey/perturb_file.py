"""Turn a file of raw answers into a file of reports."""

import binascii
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.findings import Finding, Note, Tell
from tallyveil.privacy.bits import RandomBits
from tallyveil.readers import read_batches
from tallyveil.readers.column import bytes_of
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.atomic import atomic_file, require_new
from tallyveil.survey.answers import obey_missing, read_answers, refuse_total_rows
from tallyveil.survey.columns import Labels, check_code_page, refuse_rows
from tallyveil.survey.report_format import FORMAT_VERSION, ID_DIGITS, csv_fields
from tallyveil.survey.spec import Survey
from tallyveil.survey.vectorised import perturb_many

BATCH_ROWS = 250_000
OTHER_FORMATS = (".parquet", ".xlsx", ".json", ".gz", ".zip")


def perturb_file(
    survey: Survey,
    answers: Path,
    out: Path,
    *,
    scratch: Path,
    bits: RandomBits | None = None,
    tell: Tell = lambda finding: None,
) -> int:
    """Write a report for each answer asked, in random order, and return the number of respondents.

    `out` appears whole or not at all. It is never overwritten, since a second draw costs epsilon again.
    `tell` gets notes on how the answers were read, which are for the operator alone.
    """
    if out.suffix.lower() in OTHER_FORMATS:
        raise ConfigError(f"Reports are written as plain CSV. Give --out a name such as {out.stem}.csv.")
    require_new(out)
    bits = bits or RandomBits()
    refuse_total_rows(survey, answers, scratch)
    lines, respondents = _count_lines(survey, answers, scratch, bits, tell)
    with atomic_file(out) as partial, partial.open("wb") as file:
        file.write((csv_fields(survey.report_columns) + "\n").encode())
        starts, ends = lines["start"].combine_chunks(), lines["end"].combine_chunks()
        for kinds in _shuffled(lines["n"].to_numpy(), bits):
            ids = _report_ids(len(kinds), bits)
            file.write(bytes_of(pc.binary_join_element_wise(starts.take(kinds), ids, ends.take(kinds), "")))
        require_new(out)
    return respondents


def _count_lines(survey: Survey, answers: Path, scratch: Path, bits: RandomBits, tell: Tell) -> tuple[pa.Table, int]:
    """Each distinct line, as its `start` and `end` around the id and its count `n`; and the respondents.

    Only counts leave here. The rows' order must not: in a file sorted by answer, the place of someone with a
    rare label would give their rank.
    """
    groupings = [Labels(grouping) for grouping in survey.groupings]
    keys = ["start", *(f"label_{number}" for number in range(len(groupings)))]
    counted, respondents = pa.table({name: np.empty(0, np.int64) for name in (*keys, "n")}), 0
    # Dropping a row of blanks would show, by the number of reports, that someone declined. Where labels
    # are listed every respondent has one, so there such a row is nobody.
    keep = not any(grouping.labels for grouping in survey.groupings)
    notes: set[Finding] = set()
    encodings: dict[str, str] = {}
    for coded in read_batches(
        answers,
        survey.answer_columns,
        scratch=scratch,
        batch_rows=BATCH_ROWS,
        keep_blank_rows=keep,
        encoding=survey.encoding,
        keep_missing=True,
    ):
        batch = obey_missing(survey, coded, notes.add)
        if batch.encoding:
            encodings[batch.file] = batch.encoding
        people, first = len(batch.lines), 0
        numbers = [grouping.number(batch) for grouping in groupings]
        for grouping, number in zip(groupings, numbers, strict=True):
            refuse_rows(
                batch,
                np.isin(number, list(grouping.totals)),
                f"{grouping.grouping.name} names a total, which is not a respondent. Remove the row or, if it is "
                "a real group, list the labels under [groups].",
            )
        drawn = bits.words(people, "<u8") % len(survey.questions) if survey.ask_one else None
        for place, (question, values) in enumerate(zip(survey.questions, read_answers(survey, batch), strict=True)):
            asked = slice(None) if drawn is None else drawn == place
            reports = perturb_many(question, values[asked], bits) + np.int64(first)
            rows = pa.table(
                [reports, *(number[asked] for number in numbers), np.ones_like(reports)], counted.schema.names
            )
            summed = pa.concat_tables([counted, rows.cast(counted.schema)]).group_by(keys).aggregate([("n", "sum")])
            counted = summed.select([*keys, "n_sum"]).rename_columns(counted.schema.names)
            first += len(question.table.reports)
        respondents += people
    if not respondents:
        raise UnreadableFile(f"{answers} has no rows. Give one row for each respondent, below the header.")
    unlisted = [label for labels in groupings if not labels.grouping.labels for label in labels.known]
    notes.update(Finding(Note.code_page, check_code_page(*guess, unlisted)) for guess in encodings.items())
    for note in sorted(notes, key=str):
        tell(note)
    starts = pa.array(
        csv_fields((question.name, s, b, FORMAT_VERSION, survey.fingerprint, ""))
        for question in survey.questions
        for s, b in question.table.reports
    )
    labels = (
        pa.array("," + csv_fields([label]) for label in grouping.known).take(counted[key])
        for grouping, key in zip(groupings, keys[1:], strict=True)
    )
    ends = pc.binary_join_element_wise(*labels, pa.repeat("\n", len(counted)), "")
    lines = pa.table({"start": starts.take(counted["start"]), "end": ends, "n": counted["n"]})
    return lines.sort_by([("start", "ascending"), ("end", "ascending")]), respondents


def _shuffled(counts: Ints, bits: RandomBits) -> Iterator[Ints]:
    """Each i, `counts[i]` times, in batches and in a uniformly random order, so that any part is a fair sample."""
    chance = np.random.default_rng(bits.integer(128))
    for batches_left in range(counts.sum() // BATCH_ROWS + 1, 0, -1):
        taken = chance.binomial(counts, 1 / batches_left)
        counts = counts - taken
        if taken.any():
            yield chance.permutation(np.repeat(np.arange(len(taken)), taken))


def _report_ids(count: int, bits: RandomBits) -> pa.StringArray:
    digits = binascii.hexlify(bits.words(count * ID_DIGITS // 2, "u1").data)
    offsets = np.arange(0, len(digits) + 1, ID_DIGITS, dtype=np.int32)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(digits))
