"""A universe's marginals and structural zeros as flat arrays, which is the form that compiled kernels can read.

The marginals lie end to end in one row of cells, each in row-major order. So in marginal m, a record counts in the cell

    starts[m] + sum over the axes of m of  stride x (the group of the record's value on that axis)

A structural zero is a conjunction of conditions, each that one attribute's value lies in a set.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Bools, Indices, Ints
from tallyveil.runtime.compiled import inlined
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Box, Domain

WORD = 62  # so many zeros share a whole number, which stays positive


class CellIndex(NamedTuple):
    """All that finds a record's cells. An axis is an attribute or a recode of it, and a use is an axis in one marginal.

    Attribute a has `sizes[a]` values, and the axes from `first_axis[a]` up to the next attribute's. Axis f puts value v
    in `group[f, v]`, and has the uses from `first_use[f]` on. Use u belongs to the marginal
    `marginal[u]`, in which a step along that axis is `stride[u]` cells. Its `attribute[u]` with the value v moves a
    record by `steps[u, v]` cells. The values from v to w lie in the groups from `least[f, v]` to `most[f, w]`.
    """

    sizes: Ints
    first_axis: Ints
    group: Ints
    least: Ints
    most: Ints
    first_use: Ints
    marginal: Indices
    stride: Ints
    attribute: Indices
    steps: NDArray[np.int32]
    starts: Ints


class Zeros(NamedTuple):
    """The structural zeros. Their condition c is that `attribute[c]` has a value v with `inside[c, v]`.

    Zero z has the conditions from `first_condition[z]` up to the next zero's. It is also bit z % WORD of the word
    z // WORD. That bit is set in `admits[word, a, v]` unless the zero has a condition on attribute a that v fails, and
    in `named[word, a]` if it has any. So a record lies in the zeros whose bits all its values have.
    """

    first_condition: Ints
    attribute: Ints
    inside: Bools
    admits: Ints
    named: Ints


def index_of(domain: Domain, marginals: Sequence[Marginal]) -> CellIndex:
    """The marginals as a `CellIndex`. `uses` has, for each axis, the marginals with it and its stride in each."""
    uses: dict[str, list[tuple[int, int]]] = {}
    for number, marginal in enumerate(marginals):
        for at, name in enumerate(marginal.names):
            uses.setdefault(name, []).append((number, int(np.prod(marginal.shape[at + 1 :]))))
    axes = sorted(uses, key=domain.position)
    group = np.zeros((len(axes), max(domain.shape, default=0)), np.int64)
    for row, axis in zip(group, (domain.axes[name] for name in axes), strict=True):
        row[:] = np.pad(axis.group, (0, len(row) - len(axis.group)), "edge")
    attributes, counts = _ints([domain.position(name) for name in axes]), _ints([len(uses[name]) for name in axes])
    numbers, stride = (_ints([use[at] for name in axes for use in uses[name]]) for at in range(2))
    return CellIndex(
        _ints(domain.shape),
        _starts(attributes, len(domain.shape)),
        group,
        np.minimum.accumulate(group[:, ::-1], axis=1)[:, ::-1].copy(),
        np.maximum.accumulate(group, axis=1),
        np.append(0, np.cumsum(counts)),
        numbers.astype(np.uint32),
        stride,
        attributes.repeat(counts).astype(np.uint32),
        (group.repeat(counts, axis=0) * stride[:, None]).astype(np.int32),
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
    named = np.zeros((-(-len(boxes) // WORD), len(domain.shape)), np.int64)
    admits = np.zeros((*named.shape, inside.shape[1]), np.int64)
    for z in range(len(boxes)):
        (word, bit), own = divmod(z, WORD), zero == z
        admits[word] |= 1 << bit
        admits[word, attribute[own]] ^= ~inside[own] * (1 << bit)
        named[word, attribute[own]] |= 1 << bit
    return Zeros(_starts(zero, len(boxes)), attribute, inside, admits, named)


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
    for u in range(len(index.marginal)):
        cells[index.marginal[u]] += index.steps[u, np.uint16(record[index.attribute[u]])]


@inlined
def zeros_met(zeros: Zeros, word: int, record: Values, but: int) -> int:
    """The bits of a word's zeros whose conditions the record meets, leaving out any on the attribute `but`."""
    met = (1 << WORD) - 1
    for a in range(len(record)):
        met &= zeros.admits[word, a, np.uint16(record[a])] | -np.int64(a == but)
    return met


@inlined
def first_zero(word: int, met: int) -> int:
    """The number of the zero that has the lowest bit of `met`."""
    z = word * WORD
    while not met & 1:
        z, met = z + 1, met >> 1
    return z


@inlined
def broken_zero(zeros: Zeros, record: Values) -> int:
    """The number of the first structural zero that the record lies in, or -1."""
    for word in range(len(zeros.admits)):
        met = zeros_met(zeros, word, record, -1)
        if met:
            return first_zero(word, met)
    return -1
