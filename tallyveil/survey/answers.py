"""Read raw answers and personal limits from a batch of text. Confidential: no value is ever quoted."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import UnreadableFile
from tallyveil.findings import Finding, Note, Tell
from tallyveil.inputs.codes import ECHO, TOTAL_WORDS, labelled_ranges
from tallyveil.inputs.profile import MOST_NUMERIC_CODES
from tallyveil.readers import Batch, fold, read_batches, read_header
from tallyveil.readers.column import matching
from tallyveil.runtime.arrays import Bools, Floats
from tallyveil.spec.ranges import closed, code_range
from tallyveil.survey.columns import BatchColumn, refuse_rows
from tallyveil.survey.schema import NO_CODES, YES_CODES
from tallyveil.survey.spec import Question, Survey, code_key

BATCH_ROWS = 250_000
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
MARK_FIX = 'If numbers have a decimal comma or a thousands separator, set decimal_mark to "," or ".".'


def read_answers(survey: Survey, batch: Batch) -> list[Floats]:
    """Each question's values, with NaN for "no answer", which is also what a limit below the total gives."""
    answers = [_values(question, BatchColumn(batch, question.name), survey) for question in survey.questions]
    if survey.limit_column is not None:
        objects = _limits(BatchColumn(batch, survey.limit_column), survey) < float(survey.total_epsilon)
        for values in answers:
            values[objects] = np.nan
    return answers


def obey_missing(survey: Survey, batch: Batch, tell: Tell) -> Batch:
    """Blank the batch's declared missing codes, except those that the survey lists as values."""
    table = batch.table
    for name, codes in batch.missing.items():
        if name == survey.limit_column:
            # A blank is no limit at all. One that was refused or is not known is the strictest.
            limits = batch.text(name)
            strictest = pc.if_else(pc.is_in(limits, pa.array(list(codes))), "0", limits)
            table = table.set_column(table.column_names.index(name), name, strictest)
            continue
        named = _named_codes(survey, name)
        blanks = [code for code in codes if code_key(code) not in named]
        if len(blanks) < len(codes):
            text = (
                f"{batch.file} declares a code of {name} missing, but the survey's configuration lists it, so it is "
                "read as a value. To read it as a blank, take it out of the list."
            )
            tell(Finding(Note.missing_listed, text))
        table = table.set_column(table.column_names.index(name), name, batch.text(name, blanks))
    return replace(batch, table=table, missing={})


def refuse_total_rows(survey: Survey, answers: Path, scratch: Path) -> None:
    """A spreadsheet marks its totals in the first column, which is often one of names that is not otherwise read."""
    for column in _unread_first_column(survey, answers, scratch):
        totals = matching(column.texts, TOTAL_WORDS)[column.rows]
        totals[:-1] &= ~matching(column.texts, "(?i)^(sum|all)$")[column.rows[:-1]]  # also people's names
        refuse_rows(
            column.batch,
            totals,
            "the first column names a total, which is not a respondent. Remove the row or, if it is a respondent's, "
            "that column.",
        )


def _unread_first_column(survey: Survey, answers: Path, scratch: Path) -> Iterator[BatchColumn]:
    with suppress(UnreadableFile):  # a fault that matters is met again when the answers are read
        first = read_header(answers, survey.answer_columns, scratch=scratch, encoding=survey.encoding)[0]
        if first and fold(first) not in map(fold, survey.answer_columns):
            columns = (first, *survey.answer_columns)
            for batch in read_batches(
                answers, columns, scratch=scratch, batch_rows=BATCH_ROWS, encoding=survey.encoding
            ):
                yield BatchColumn(batch, first)


def _named_codes(survey: Survey, column: str) -> set[str]:
    """The column's listed labels, or its codes for yes and no beyond those that every survey has."""
    labels = {code_key(label) for grouping in survey.groupings if grouping.name == column for label in grouping.labels}
    codes = {code for q in survey.questions if q.name == column and q.yes_no for code in (*q.yes_codes, *q.no_codes)}
    return labels | (codes - {code_key(str(code)) for code in (*YES_CODES, *NO_CODES)})


def _values(question: Question, column: BatchColumn, survey: Survey) -> Floats:
    numbers = _numbers(column.texts, survey.decimal_mark)
    missing, labels = _is_missing(question, column.texts, numbers), column.batch.labels.get(question.name, {})
    if question.yes_no:
        yes, no = (_among(codes, column.texts, numbers) for codes in (question.yes_codes, question.no_codes))
        column.refuse(
            ~(yes | no | missing),
            "is not yes, no or blank. Correct it, or add it to yes_codes, no_codes or missing_codes.",
        )
        column.refuse(
            _among(_answering_otherwise(question, labels), column.texts, numbers),
            "has a code whose label in the file does not say what it is read as. Set yes_codes and no_codes by the "
            "labels. To count a label against its word, list it there too.",
        )
        numbers = yes.astype(np.float64)
    column.refuse(np.isnan(numbers) & ~missing, f"is not a number. Correct it, or add it to missing_codes. {MARK_FIX}")
    numbers[missing] = np.nan
    if not question.yes_no:
        column.refuse(
            np.isin(numbers, _labelled_otherwise(question, labels)),
            "has a code that the file labels as something other than that number. Add it to missing_codes if it "
            "means no answer, or to number_codes if it is that number.",
        )
    if question.compulsory:
        column.refuse(missing, "has no answer, but is compulsory. Fill it in, or remove compulsory = true.")
    if not question.clip:
        column.refuse(
            (numbers < question.low) | (numbers > question.high),
            f"is outside {question.low:g} to {question.high:g}. Correct it, add it to missing_codes if it "
            'means no answer, or set out_of_range = "clip".',
        )
    return numbers[column.rows]


def _is_missing(question: Question, texts: pa.StringArray, numbers: Floats) -> Bools:
    """Which texts are blank, among the `missing_codes`, or in a range there."""
    missing = _among(("", *question.missing_codes), texts, numbers)
    for low, high in map(closed, filter(None, map(code_range, question.missing_codes))):
        missing |= (float(low) <= numbers) & (numbers <= float(high))
    return missing


def _not_numbers(labels: Mapping[str, str]) -> dict[float, str]:
    """The codes whose labels are not that same number, or an open end at it, with those labels."""
    held = {code for code, (low, high) in labelled_ranges(labels).items() if low == high or None in (low, high)}
    return {float(c): ECHO.sub("", label) for c, label in labels.items() if re.match(NUMBER, c) and c not in held}


def _labelled_otherwise(question: Question, labels: Mapping[str, str]) -> list[float]:
    """The codes that may not be the answer, by their labels.

    Words that stand at even steps from one end of a short range to the other name the points of a scale.
    """
    codes, low, high = _not_numbers(labels), question.low, question.high
    points = sorted(float(code) for code in labels if re.match(NUMBER, code) and low <= float(code) <= high)
    is_scale = high - low <= MOST_NUMERIC_CODES and np.array_equal(points, np.linspace(low, high, max(len(points), 2)))
    worded = {code for code in points if is_scale and not re.search("[0-9]", codes.get(code, ""))}
    return [code for code in codes if code not in worded and code not in question.number_codes]


def _answering_otherwise(question: Question, labels: Mapping[str, str]) -> tuple[str, ...]:
    """The codes for yes or no whose labels say the opposite. Under the default codes, each must say the same."""
    yes, no = ({code_key(str(code)) for code in codes} for codes in (YES_CODES, NO_CODES))
    is_default, found = (yes, no) == ({*question.yes_codes}, {*question.no_codes}), []
    for code, label in ((code_key(code), ECHO.sub("", label)) for code, label in labels.items()):
        says = {code_key(label), code_key(re.split(r"[\s,.:;]", label)[0])}
        for own, opposite in (question.yes_codes, no), (question.no_codes, yes):
            words = {word for word in opposite if word.isalpha()}
            if code in own and says.isdisjoint(own) and (is_default or says & words):
                found.append(code)
    return tuple(found)


def _limits(column: BatchColumn, survey: Survey) -> Floats:
    """A limit that is read too high gives answers away, so here no mark is trusted to part thousands."""
    limits = _numbers(column.texts, survey.decimal_mark)
    limits[np.asarray(pc.match_substring(column.texts, "." if survey.decimal_mark == "," else ","))] = np.nan
    limits[_among(("", "inf"), column.texts, limits)] = np.inf
    column.refuse(
        ~(limits >= 0),
        "is not a limit on epsilon. Give a number from 0 up with no thousands separator, or a blank for none. "
        "Check that decimal_mark is the mark that the limits have.",
    )
    column.refuse(
        np.isinf(limits) & column.batch.loses_missing,
        "is blank, which in a SAS transport file may be a refusal. Put in 0 for that, and a large number for no limit.",
    )
    labels = column.batch.labels.get(column.name, {})
    coded, labelled = (_numbers(pa.array([*each], pa.string()), ".") for each in (labels, labels.values()))
    codes = np.isin(limits, coded[coded != labelled]) & (limits > 0)
    listed = np.any([_is_missing(question, column.texts, limits) for question in survey.questions], axis=0)
    column.refuse(
        codes | (listed & np.isfinite(limits) & (limits >= float(survey.total_epsilon))),
        "has a code that the file labels as something other than that number, or that is in missing_codes. Put the "
        "limit itself in its place: 0 for a respondent who gave none that can be used.",
    )
    return limits[column.rows]


def _numbers(texts: pa.StringArray, decimal_mark: str | None) -> Floats:
    """Each text's number, or NaN. 1,234 is ambiguous, so a comma is read only once the mark is set."""
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    separator = "[" + SPACES + {None: "", ".": ",", ",": "."}[decimal_mark] + "]"
    mark = re.escape(decimal_mark or ".")
    grouped = pc.match_substring_regex(texts, rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({mark}\d*)?$")
    if pc.any(grouped).as_py():
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, separator, ""), texts)
    if decimal_mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    numbers = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, "nan").cast(pa.float64())
    return np.array(numbers, dtype=np.float64)


def _among(codes: tuple[str, ...], texts: pa.StringArray, numbers: Floats) -> Bools:
    """Which texts are one of the codes: numbers by their value, and words in any case."""
    found = np.isin(numbers, [float(code) for code in codes if re.match(NUMBER, code)])
    words = np.flatnonzero(np.isnan(numbers))
    found[words] = [code_key(text) in codes for text in texts.take(words).to_pylist()]
    return found
