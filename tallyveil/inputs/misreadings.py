"""Signs that a code is read as a number: the file declares it missing, or labels it, or it is far beyond the bands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tallyveil.findings import Finding, Note, Stop
from tallyveil.inputs.codes import folded, labelled_ranges, names_value, number, read_values
from tallyveil.readers import Batch, Column
from tallyveil.runtime.arrays import Bools, Floats
from tallyveil.spec.domain import Axis
from tallyveil.spec.ranges import Range, lies_in
from tallyveil.spec.specification import Specification

# The numbers that look like codes for no answer outside an amount's bounds, and those that do anywhere.
NINES = [10**digits - less for digits in range(5, 16) for less in (1, 2)]
CODES = [
    *range(9),
    *(int(digit * n) for digit in "78" for n in range(2, 16)),
    *(10**n - less for n in range(1, 16) for less in range(1, 5)),
]
# So few answers say nothing of an amount's scale.
FEWEST_ANSWERS = 20
ADVICE = {
    Stop.missing_counted: (
        "the file declares a code to be missing, and the configuration counts it as a value. To count it as not "
        "stated, list the code in the attribute's `unknown`."
    ),
    Stop.labelled_code: (
        "the file labels a code as something other than that number, or as a range that crosses its band, and the "
        "configuration takes it for the number. "
        "List a code for no answer in the attribute's `unknown`, and give codes for groups as `values` with their "
        '`labels`. `tallyveil init` drafts both. If each code is that number, set `numbers = "codes"`.'
    ),
    Stop.no_maximum: (
        "the open top band has numbers so large that they may be codes, as 999 is for an age. Give the attribute the "
        "largest possible number as its `maximum`, and list any codes for no answer in its `unknown`."
    ),
    Stop.code_as_amount: (
        "a number looks like a code for no answer, as 999999 does, or -9 outside the bounds, and would be counted as "
        "an amount. List it in the attribute's `unknown`."
    ),
    Stop.amount_too_coarse: (
        "most amounts are too small for their bands, as they are rounded to whole numbers, and bands reach down only "
        "to a millionth of the bounds. Give them in a smaller unit, or lower the bounds."
    ),
}


@dataclass(frozen=True)
class Misreading:
    """One that is `listed` concerns a code among an attribute's `values`, which is harmless until it is a quantity."""

    attribute: str
    column: str
    kind: Stop
    listed: bool = False


def kept_missing(batch: Batch, axis: Axis) -> list[str]:
    """The codes that the file declares missing, and that the configuration can read only as values."""
    texts = pa.array(sorted(batch.missing.get(str(axis.column), ())), pa.string())
    if not len(texts) or (axis.bands and axis.unknown is not None and axis.scale.by_meaning):
        return []
    kept = names_value(axis, texts) if axis.unknown is not None else read_values(axis, texts) >= 0
    return list(texts.filter(kept).to_pylist())


def misreadings(
    batch: Batch, axis: Axis, column: Column, values: NDArray[np.int32], checked: Bools | bool
) -> Iterator[Misreading]:
    """`values` are the positions on the axis of the column's texts. Only the `checked` rows are looked at."""
    name = str(axis.column)
    missing, labels = batch.missing.get(name, ()), batch.labels.get(name, {})
    is_open = bool(axis.bands) and axis.maximum is None and not axis.amount
    if not (missing or labels or is_open):
        return
    used = np.bincount(column.rows if checked is True else column.rows[checked], minlength=len(values)) > 0
    answers = used & (values >= 0) & ~np.isin(values, [*axis.blanks])
    texts = column.texts.filter(answers)
    found = dict(zip(texts.to_pylist(), values[answers].tolist(), strict=True))
    if any(code in found for code in missing):
        yield Misreading(axis.name, name, Stop.missing_counted, listed=not axis.bands)
    spans = labelled_ranges(labels, found) if labels else {}
    if any(_is_mislaid(axis, code, found[code], spans.get(code)) for code in labels.keys() & found.keys()):
        yield Misreading(axis.name, name, Stop.labelled_code, listed=not axis.bands)
    if is_open:
        reach = axis.bands[-1] + max((b - a for a, b in pairwise(axis.bands)), default=1)
        if (read_values(replace(axis, maximum=reach), texts) < 0).any():
            yield Misreading(axis.name, name, Stop.no_maximum)


def of_amounts(axis: Axis, amounts: Floats) -> Iterator[Misreading]:
    """`amounts` are some rows' numbers, before clipping."""
    assert axis.amount
    sizes, outside = abs(amounts), (amounts < axis.amount.low) | (amounts > axis.amount.high)
    if np.isin(sizes[outside & (sizes > 0)], CODES).any() or np.isin(sizes, NINES).any():
        yield Misreading(axis.name, str(axis.column), Stop.code_as_amount)
    if len(sizes := sizes[sizes > 0]) >= FEWEST_ANSWERS and np.median(sizes) < axis.amount.least_resolved:
        yield Misreading(axis.name, str(axis.column), Stop.amount_too_coarse)


def _is_mislaid(axis: Axis, code: str, at: int, labelled: Range | None) -> bool:
    """Whether a code is taken for the number or date that it is written as, though the file's label does not say so."""
    value, span = number(folded(code)), axis.scale.spans[at]
    if span is None or at in axis.scale.stated:
        return False
    if axis.births:
        return labelled is None
    if value is None or not (axis.bands or span == (value, value)):
        return False
    if labelled and labelled[0] is None:  # It starts where the bands do, or at 0.
        labelled = Decimal(axis.bands[0] if axis.bands else 0), labelled[1]
    return not lies_in(labelled, span)


def of_misreadings(specification: Specification, name: str, found: Iterable[Misreading]) -> Iterator[Finding]:
    """The findings for the misreadings in the input of this name."""
    for each in sorted(found, key=str):
        text = f"input.{name}, column {each.column}: {ADVICE[each.kind]}"
        if not each.listed or each.attribute in specification.quantities:
            yield Finding(each.kind, text)
        elif each.kind is Stop.missing_counted:
            yield Finding(Note.missing_listed, text)
