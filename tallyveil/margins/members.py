"""The errors of tables of persons by their household, from those of the marginals that determine them.

A line is a weighted sum of a marginal's cells: each household of a cell has so many members in the line. The weights
are read from the published records. Where several marginals are needed, their variances are added.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from tallyveil.estimate.estimation import Estimation, PartitionJob
from tallyveil.forecast.tables import cells_table
from tallyveil.margins.ends import Errors
from tallyveil.margins.held import held_errors
from tallyveil.margins.subjects import Subject, subjects_of
from tallyveil.margins.sums import sum_of_lines
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.runtime.workers import Workers
from tallyveil.spec.households import members_of
from tallyveil.spec.members import Source, count_of
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import MEMBERS, PERSONS


@dataclass(frozen=True, eq=False)
class Weights:
    """One source of one subject: its cells by the subject's lines, and each cell's records for each of all members."""

    per_record: Sparse
    frequency: Floats


def weights_of(estimation: Estimation, workers: Workers) -> dict[str, list[Weights]]:
    """By subject, the weights of each of its `_sources`."""
    specification, found = estimation.specification, dict[str, list[Weights]]()
    counted = workers.all("weigh members", _count, estimation.jobs(MEMBERS.name)[-1])
    everyone = max(sum(members for members, _ in counted), 1)
    for at, (subject, source) in enumerate(_pairs(specification)):
        records = np.sum([pairs[at][0] for _, pairs in counted], axis=0)
        members: Sparse = sum(pairs[at][1] for _, pairs in counted)
        lines = members @ subject.extended.matrix[subject.table.marginal.span]
        per_record = _needed(
            specification, subject, source, sp.diags_array(1 / np.maximum(records, 1)) @ lines, records
        )
        found.setdefault(subject.table.name, []).append(Weights(per_record, records / everyone))
    return found


def members_errors(
    job: PartitionJob, subject: Subject, weights: list[Weights], published: Ints, stored: Callable[[str], Errors]
) -> Errors:
    """`stored` gives the partition's errors in another universe. A source that is only held has none there."""
    specification, depth = job.estimation.specification, job.partition.depth
    bias, variance = np.zeros((2, *published.shape))
    for (name, marginal), of_source in zip(_sources(specification, subject), weights, strict=True):
        subjects, universe = subjects_of(specification, name), specification.universe(name)
        if not marginal.axes or marginal in subjects.of_marginal:
            cells = stored(name)[:, subjects.named[subjects.of_marginal[marginal]].span if marginal.axes else slice(2)]
        else:
            table, shares = cells_table("", universe, marginal, depth), of_source.frequency
            table = Table("", "", name, depth, (*table.lines, subjects.all[0].table.lines[0]), marginal, 0)
            expected = np.outer(published[:, -1], [*shares, shares.sum()])
            cells = held_errors(specification, job.estimation.tree, table, depth, expected)
        padded = sp.vstack([of_source.per_record, sp.csr_array((1, published.shape[1]))], format="csr")
        summed = sum_of_lines(cells, np.arange(marginal.size), padded)
        bias, variance = bias + summed.bias, variance + summed.variance
    return Errors(np.minimum(bias, published), variance)


def _sources(specification: Specification, subject: Subject) -> list[Source]:
    """The marginals that determine a subject's table. The total of members takes those of any table that is as deep."""
    table = subject.table
    tables = [table] if table in specification.sources else [t for t in specification.sources if t.depth >= table.depth]
    return list(dict.fromkeys(source for each in tables for source in specification.sources[each]))


def _pairs(specification: Specification) -> Iterator[tuple[Subject, Source]]:
    subjects = subjects_of(specification, MEMBERS.name).all
    return ((subject, source) for subject in subjects for source in _sources(specification, subject))


def _count(job: PartitionJob) -> tuple[int, list[tuple[Ints, Sparse]]]:
    """Some leaves' members; and for each pair, the source's records by cell, and their members by both cells."""
    specification, read = (
        job.estimation.specification,
        partial(job.estimation.solution.read_records, leaves=job.partition.areas),
    )
    records = {universe.name: read(universe) for universe in specification.people}
    members, own, found = members_of(*records.values()), len(specification.persons.domain.attributes), []
    for subject, (name, marginal) in _pairs(specification):
        domain, table = specification.universe(name).domain, subject.table.marginal
        values = members.values[:, :own] if name == PERSONS.name else members.values[:, own:]
        where = marginal.cell_of(domain, values), table.cell_of(job.universe.domain, members.values)
        by_cell = np.bincount(marginal.cell_of(domain, records[name].values), minlength=marginal.size)
        found.append((by_cell, sp.csr_array((np.ones(len(values)), where), shape=(marginal.size, table.size))))
    return len(members.area), found


def _needed(specification: Specification, subject: Subject, source: Source, weights: Sparse, records: Ints) -> Sparse:
    """The weights, without the lines that other sources determine.

    A line that nobody was published in could still have somebody. It takes 1 for each of its cells with no record.
    """
    known, linkage, kept = (
        specification.known_at(subject.table.depth),
        specification.templates.linkage,
        weights.toarray(),
    )
    for at, line in enumerate(subject.extended.lines):
        count = count_of(linkage, line.box)
        own = known.sources(count)
        if own is not None and source not in own and {*own} <= {*_sources(specification, subject)}:
            kept[:, at] = 0
        elif not kept[:, at].any():
            cells = source[1].cells(count.persons if source[0] == PERSONS.name else count.households) - source[1].start
            kept[cells, at] = records[cells] == 0
    return sp.csr_array(kept)
