"""A programme as flat arrays, for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.runtime.compiled import inlined
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Box, Domain


class Layout(NamedTuple):
    """Attribute a has the forms from `first_form[a]` up to the next attribute's, and a form has uses likewise.

    Form f puts value v in `group[f, v]`, one of `groups[f]`. Use u is an axis of the marginal `marginal[u]`, whose
    cells start at `starts[...]`, and on which a step along that axis is `stride[u]` cells.
    """

    sizes: Ints
    first_form: Ints
    group: Ints
    groups: Ints
    first_use: Ints
    marginal: Ints
    stride: Ints
    starts: Ints


class Zeros(NamedTuple):
    """Zero z has the conditions from `first_condition[z]` on: that `attribute[c]` has a value v with `inside[c, v]`.

    The conditions on attribute a are `conditions[first_of_attribute[a]:...]`, and `zero[c]` is the zero of each.
    """

    first_condition: Ints
    attribute: Ints
    inside: Bools
    zero: Ints
    first_of_attribute: Ints
    conditions: Ints


def layout_of(domain: Domain, marginals: Sequence[Marginal]) -> Layout:
    uses: dict[str, list[tuple[int, int]]] = {}
    for number, marginal in enumerate(marginals):
        for at, name in enumerate(marginal.names):
            uses.setdefault(name, []).append((number, int(np.prod(marginal.shape[at + 1 :]))))
    forms = sorted(uses, key=domain.position)
    group = np.zeros((len(forms), max(domain.shape, default=0)), np.int64)
    for row, axis in zip(group, (domain.axes[name] for name in forms), strict=True):
        row[: len(axis.group)] = axis.group
    return Layout(
        _ints(domain.shape),
        _starts([domain.position(name) for name in forms], len(domain.shape)),
        group,
        _ints([len(domain.axes[name].values) for name in forms]),
        _ints(np.cumsum([0, *(len(uses[name]) for name in forms)]).tolist()),
        _ints([number for name in forms for number, _ in uses[name]]),
        _ints([stride for name in forms for _, stride in uses[name]]),
        _ints([marginal.start for marginal in marginals]),
    )


def zeros_of(domain: Domain, boxes: Sequence[Box]) -> Zeros:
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
    return np.searchsorted(rising, np.arange(count + 1))


@inlined
def locate(layout: Layout, record: Values, cells: Ints) -> None:
    """Fill in the cell of each marginal that the record counts in."""
    for m in range(len(cells)):
        cells[m] = layout.starts[m]
    for a in range(len(record)):
        for f in range(layout.first_form[a], layout.first_form[a + 1]):
            group = layout.group[f, record[a]]
            for u in range(layout.first_use[f], layout.first_use[f + 1]):
                cells[layout.marginal[u]] += group * layout.stride[u]


@inlined
def meets(zeros: Zeros, z: int, record: Values, but: int) -> bool:
    """Whether the record meets every condition of zero z, other than condition `but`."""
    for c in range(zeros.first_condition[z], zeros.first_condition[z + 1]):
        if c != but and not zeros.inside[c, record[zeros.attribute[c]]]:
            return False
    return True


@inlined
def broken_zero(zeros: Zeros, record: Values) -> int:
    """The first zero that the record lies in, or -1."""
    for z in range(len(zeros.first_condition) - 1):
        if meets(zeros, z, record, -1):
            return z
    return -1
