"""A universe's marginals and structural zeros as flat arrays, which is the form that compiled kernels can read.

The marginals lie end to end in one row of cells, each in row-major order. So in marginal m, a record counts in the cell

    starts[m] + sum over the axes of m of  stride x (the group of the record's value on that axis)

A structural zero is a conjunction of conditions, each that one attribute's value lies in a set.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.runtime.compiled import inlined
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Box, Domain


class CellIndex(NamedTuple):
    """All that finds a record's cells. An axis is an attribute or a recode of it, and a use is an axis in one marginal.

    Attribute a has `sizes[a]` values, and the axes from `first_axis[a]` up to the next attribute's. Axis f puts value v
    in `group[f, v]`, one of `groups[f]`, and has the uses from `first_use[f]` on. Use u belongs to the marginal
    `marginal[u]`, in which a step along that axis is `stride[u]` cells.
    """

    sizes: Ints
    first_axis: Ints
    group: Ints
    groups: Ints
    first_use: Ints
    marginal: Ints
    stride: Ints
    starts: Ints


class Zeros(NamedTuple):
    """The structural zeros. Their condition c is that `attribute[c]` has a value v with `inside[c, v]`.

    Zero z has the conditions from `first_condition[z]` up to the next zero's, and `zero[c]` is the zero of each. Those
    on attribute a are listed in `conditions`, from `first_of_attribute[a]` on.
    """

    first_condition: Ints
    attribute: Ints
    inside: Bools
    zero: Ints
    first_of_attribute: Ints
    conditions: Ints


def index_of(domain: Domain, marginals: Sequence[Marginal]) -> CellIndex:
    """The marginals as a `CellIndex`. `uses` has, for each axis, the marginals with it and its stride in each."""
    uses: dict[str, list[tuple[int, int]]] = {}
    for number, marginal in enumerate(marginals):
        for at, name in enumerate(marginal.names):
            uses.setdefault(name, []).append((number, int(np.prod(marginal.shape[at + 1 :]))))
    axes = sorted(uses, key=domain.position)
    group = np.zeros((len(axes), max(domain.shape, default=0)), np.int64)
    for row, axis in zip(group, (domain.axes[name] for name in axes), strict=True):
        row[: len(axis.group)] = axis.group
    return CellIndex(
        _ints(domain.shape),
        _starts([domain.position(name) for name in axes], len(domain.shape)),
        group,
        _ints([len(domain.axes[name].values) for name in axes]),
        _ints(np.cumsum([0, *(len(uses[name]) for name in axes)]).tolist()),
        _ints([number for name in axes for number, _ in uses[name]]),
        _ints([stride for name in axes for _, stride in uses[name]]),
        _ints([marginal.start for marginal in marginals]),
    )


def zeros_of(domain: Domain, boxes: Sequence[Box]) -> Zeros:
    """The structural zeros as arrays. Each box is one zero, and maps attributes to the values that lie in it."""
    conditions = [
        (number, domain.position(name), values) for number, box in enumerate(boxes) for name, values in box.items()
    ]
    inside = np.zeros((len(conditions), max(domain.shape, default=0)), bool)
    for row, (_, _, values) in zip(inside, conditions, strict=True):
        row[list(values)] = True
    zero, attribute = _ints([number for number, _, _ in conditions]), _ints([at for _, at, _ in conditions])
    order = np.argsort(attribute, kind="stable")
    return Zeros(
        _starts(zero, len(boxes)), attribute, inside, zero, _starts(attribute[order], len(domain.shape)), order
    )


def _ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.int64)


def _starts(rising: Sequence[int] | Ints, count: int) -> Ints:
    """Where each number below `count` first occurs in a sorted list, and then the list's length."""
    return np.searchsorted(rising, np.arange(count + 1))


@inlined
def locate(index: CellIndex, record: Values, cells: Ints) -> None:
    """Fill in the cell of each marginal that the record counts in."""
    for m in range(len(cells)):
        cells[m] = index.starts[m]
    for a in range(len(record)):
        for f in range(index.first_axis[a], index.first_axis[a + 1]):
            group = index.group[f, record[a]]
            for u in range(index.first_use[f], index.first_use[f + 1]):
                cells[index.marginal[u]] += group * index.stride[u]


@inlined
def meets(zeros: Zeros, z: int, record: Values, but: int) -> bool:
    """Whether the record meets every condition of zero z, other than condition `but`."""
    for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
        if c != but and not zeros.inside[c, record[zeros.attribute[c]]]:
            return False
    return True


@inlined
def broken_zero(zeros: Zeros, record: Values) -> int:
    """The number of the first structural zero that the record lies in, or -1."""
    for z in range(len(zeros.first_condition) - 1):
        if meets(zeros, z, record, -1):
            return z
    return -1
