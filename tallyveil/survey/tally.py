"""Count the reports in a file of any size, each id once.

The checked reports are hash-partitioned by id into piles on disk, and DuckDB finds the repeats a few piles at a time.
DuckDB can spill one GROUP BY itself, but on 16 million reports under the same memory limit that took half as much CPU
time again, twice the memory (634 MiB against 314) and over twice the disk (70 bytes a report against 30).
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallyveil import sql
from tallyveil.errors import UnreadableFile
from tallyveil.findings import Finding, Note
from tallyveil.readers import fold
from tallyveil.runtime.arrays import Ints
from tallyveil.survey.columns import check_code_page
from tallyveil.survey.report_reader import ReportReader
from tallyveil.survey.spec import Survey

PILES = 200  # each is an open file, and some systems allow only 256
BYTES_AT_ONCE = 8_000_000  # smaller piles are counted together
MEMORY_LIMIT = "400MB"
MIXER = np.uint64(0x9E3779B97F4A7C15)  # spreads ids that count up, as well as random ones
POOL = "(small groups)"
LACKS = {
    "fingerprint": (Note.no_fingerprint, "nothing shows that they were made with this survey's ranges and epsilons"),
    "report_id": (Note.no_report_id, "a report that was sent twice counts twice"),
}


@dataclass(frozen=True)
class Group:
    """The respondents with one label in a grouping column. Everyone is the group with no grouping."""

    grouping: str
    label: str
    counts: tuple[tuple[int, ...], ...]  # by question, then in the order of its table's reports

    def __str__(self) -> str:
        return f"{self.grouping}: {self.label or '(blank)'}" if self.grouping else "Everyone"

    def respondents(self, survey: Survey, question: int) -> int:
        """How many people a question's sum is over, including those who were asked another instead."""
        return sum(map(sum, self.counts)) if survey.ask_one else sum(self.counts[question])

    def people(self, survey: Survey) -> int:
        """How many respondents there are, each of whom sends one report, or one for each question."""
        return max(self.respondents(survey, question) for question in range(len(self.counts)))


@dataclass(frozen=True)
class Tally:
    """The counts of a survey's reports. `groups` has everyone first, then each grouping's groups."""

    groups: tuple[Group, ...]
    withheld: tuple[Group, ...]  # for a grouping, those who are too few for a row even when they are pooled
    respondents: int
    lines: int
    repeats: int
    notes: tuple[Finding, ...]


def tally_reports(survey: Survey, source: Path, *, scratch: Path) -> Tally:
    """Count the reports by group. Raises UnreadableFile for one that is malformed or from another survey."""
    reader = ReportReader(survey)
    sizes = [len(question.table.reports) for question in survey.questions]
    with tempfile.TemporaryDirectory(prefix="piles-", dir=scratch) as folder:
        piles, lines = _deal(reader, source, Path(folder))
        everyone = np.zeros((len(sizes), max(sizes)), dtype=np.int64)
        grouped = [np.zeros((len(labels.known), *everyone.shape), np.int64) for labels in reader.labels]
        repeats, totals = 0, 0
        total_labels = _total_labels(survey, reader)
        with sql.connect(Path(folder)) as database:
            database.execute(f"SET memory_limit = {sql.literal(MEMORY_LIMIT)}")
            for records in _gathered(piles, reader.dtype):
                for field, numbers in total_labels.items():
                    stray = np.isin(records[field], numbers)
                    records, totals = records[~stray], totals + int(stray.sum())
                database.register("reports", pa.table({name: records[name] for name in reader.dtype.names or ()}))
                counted = database.sql(sql.query("survey_tally", labels=reader.label_fields)).to_arrow_table()
                if clashes := counted["clash"].drop_null().to_pylist():
                    first, last = map(reader.where, min(clashes))
                    raise UnreadableFile(
                        f"{last}: report_id is that of {first}, but its reports differ. "
                        "Keep only the one that the respondent sent."
                    )
                cell = (counted["question"].to_numpy(), counted["report"].to_numpy())
                reports = counted["reports"].to_numpy()
                np.add.at(everyone, cell, reports)
                for counts, field in zip(grouped, reader.label_fields, strict=True):
                    np.add.at(counts, (counted[field].to_numpy(), *cell), reports)
                repeats += int(counted["repeats"].to_numpy().sum())

    def group(grouping: str, label: str, counts: Ints) -> Group:
        return Group(grouping, label, tuple(tuple(row[:n].tolist()) for row, n in zip(counts, sizes, strict=True)))

    groups, withheld = [group("", "", everyone)], []
    for labels, counts in zip(reader.labels, grouped, strict=True):
        name = labels.grouping.name
        named = [group(name, label, counts[number]) for number, label in enumerate(labels.known)]
        if labels.grouping.labels:
            groups += named
            continue
        # A label that is not listed comes from the respondents, so a rare one may name a person.
        small = [each.people(survey) < survey.min_reports or fold(each.label) == POOL for each in named]
        groups += sorted(compress(named, np.logical_not(small)), key=lambda each: each.label)
        pool = group(name, POOL, counts[np.flatnonzero(small)].sum(axis=0))
        if pool.people(survey) >= survey.min_reports:
            groups.append(pool)
        elif pool.people(survey):
            withheld.append(pool)
    notes = tuple(Finding(kind, text, public=True) for kind, text in _noticed(reader, groups, totals))
    return Tally(tuple(groups), tuple(withheld), groups[0].people(survey), lines - totals, repeats, notes)


def _noticed(reader: ReportReader, groups: list[Group], totals: int) -> Iterator[tuple[Note, str]]:
    """How the reports were read. They are perturbed already, so all of this is public."""
    for name, (kind, risk) in LACKS.items():
        if name in reader.absent:
            yield kind, f"The reports have no {name}, so {risk}."
    if totals:
        text = f"{totals:,} report(s) were left out, as their label names a total and not a respondent."
        yield Note.totals_left_out, f"{text} If it is a real group, list the labels under [groups]."
    if reader.encoding:
        free = [grouping.name for grouping in reader.survey.groupings if not grouping.labels]
        unlisted = (group.label for group in groups if group.grouping in free)
        yield Note.code_page, check_code_page("The file of reports", reader.encoding, unlisted)


def _total_labels(survey: Survey, reader: ReportReader) -> dict[str, list[int]]:
    """By field, the labels of a table's totals. Many respondents with such a label are a real group."""
    enough = survey.min_reports * (1 if survey.ask_one else len(survey.questions))
    return {
        field: numbers
        for field, labels in zip(reader.label_fields, reader.labels, strict=True)
        if (numbers := [number for number, rows in labels.totals.items() if rows < enough])
    }


def _deal(reader: ReportReader, source: Path, folder: Path) -> tuple[list[Path], int]:
    """Deal the reports into piles by id. Returns the piles, and the number of reports in them."""
    piles = [folder / f"pile-{number}" for number in range(PILES)]
    lines = 0
    with ExitStack() as stack:
        files = [stack.enter_context(pile.open("wb")) for pile in piles]
        for records in reader.read(source, folder):
            mixed = (records["id_high"] ^ records["id_low"]) * MIXER >> np.uint64(32)
            numbers = (mixed % np.uint64(len(piles))).astype(np.uint8)
            ends = np.cumsum(np.bincount(numbers, minlength=len(piles)))
            dealt = np.split(records.take(np.argsort(numbers, kind="stable")), ends[:-1])
            for file, part in zip(files, dealt, strict=True):
                file.write(part.tobytes())
            lines += len(records)
    return piles, lines


def _gathered(piles: list[Path], dtype: np.dtype[np.void]) -> Iterator[NDArray[np.void]]:
    held = bytearray()
    for pile in piles:
        held += pile.read_bytes()
        pile.unlink()
        if len(held) >= BYTES_AT_ONCE or pile == piles[-1]:
            yield np.frombuffer(held, dtype)
            held = bytearray()
