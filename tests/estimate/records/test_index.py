"""The flat arrays find the same cells and structural zeros as the specification does."""

import itertools

import numba
import numpy as np
import pytest
from programmes import invent, measured, programme

from tallyveil.estimate.records.index import WORD, broken_zero, index_of, locate, zeros_of
from tallyveil.spec.cells import Records
from tallyveil.spec.zeros import within_any


@numba.njit
def found(index, zeros, records):
    cells, broken = np.empty((len(records), len(index.starts)), np.int64), np.empty(len(records), np.int64)
    for at, record in enumerate(records):
        locate(index, record, cells[at])
        broken[at] = broken_zero(zeros, record)
    return cells, broken


@pytest.mark.parametrize("count", [0, 3, WORD, 2 * WORD + 9])
def test_every_record_gets_its_cells_and_its_first_zero(count, tmp_path):
    with measured(programme(), invent(), tmp_path) as run:
        cells, random = run.config.specification.persons.cells, np.random.default_rng(count)
    domain, marginals = cells.domain, cells.marginals
    records = np.array(list(itertools.product(*map(range, domain.shape))), np.int16)
    boxes = [
        {axis.name: frozenset({int(random.integers(len(axis.values)))}) for axis in domain.attributes[skipped:]}
        for skipped in random.integers(2, size=count)
    ]
    located, broken = found(index_of(domain, marginals), zeros_of(domain, boxes), records)
    assert np.array_equal(located.T, [marginal.start + marginal.cell_of(domain, records) for marginal in marginals])
    within = np.array([*(within_any(domain, [box], records) for box in boxes), np.ones(len(records), bool)])
    assert (broken % (count + 1) == within.argmax(axis=0)).all()
    assert count <= WORD or broken.max() >= WORD


@pytest.mark.parametrize("rows", [0, 5, 5_000])
def test_few_records_and_many_are_counted_alike(rows, tmp_path):
    with measured(programme(), invent(), tmp_path) as run:
        cells, random = run.config.specification.persons.cells, np.random.default_rng(rows)
    values = random.integers(cells.domain.shape, size=(rows, len(cells.domain.shape)))
    records = Records(random.integers(4, size=rows), values, random.integers(10**9, size=rows))
    expected = np.zeros((4, cells.width), np.int64)
    for marginal in cells.marginals:
        for area, cell, count in zip(records.area, marginal.cell_of(cells.domain, values), records.count, strict=True):
            expected[area, marginal.start + cell] += count
    assert np.array_equal(cells.tabulate(records, 4).toarray(), expected)
