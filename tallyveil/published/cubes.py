"""Tables as full crosses of areas and dimensions, for the formats that hold them so."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.published.figures import UNASSESSED, Block, Figures, coded, plain
from tallyveil.published.tables import Selection
from tallyveil.runtime.arrays import Floats, Ints
from tallyveil.runtime.parquet import read_file
from tallyveil.runtime.workers import ahead
from tallyveil.spec.dimensions import Dimension, distinct
from tallyveil.spec.domain import meet

AREA, PERIOD, MEASURE = "area", "period", "measure"


@dataclass(frozen=True, eq=False)
class AreaCodes:
    """One code and one label for each area, the same in every table and selection of a release."""

    selection: Selection

    @cached_property
    def _ids_repeat(self) -> bool:
        areas = pa.concat_tables(map(read_file, self.selection.release.paths))
        ids = pa.concat_arrays([column.unique().drop_null() for column in areas.columns])
        return len(ids.unique()) < len(ids)

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(self.selection.names.rows["name"].to_pylist())

    def codes(self, areas: pa.Table) -> list[str]:
        """The ids, each after its level if two levels share any. A level's name has no hyphen."""
        levels, ids = (areas[key].to_pylist() for key in ("level", "geoid"))
        return [f"{level}-{id_}" for level, id_ in zip(levels, ids, strict=True)] if self._ids_repeat else list(ids)

    def labels(self, areas: pa.Table, in_full: bool = False) -> list[str]:
        """The names, with the level and id after any that two areas share, or `in_full` after all."""
        names = self.selection.names.of(areas["level"], areas["geoid"]).to_pylist()
        places = (
            f"{level} {id_}" for level, id_ in zip(*(areas[k].to_pylist() for k in ("level", "geoid")), strict=True)
        )
        return [
            place if name is None else f"{name} ({place})" if in_full or self._uses[name] > 1 else name
            for name, place in zip(names, places, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class DenseTable:
    """A table's lines, among all the combinations of its dimensions, the last running fastest."""

    figures: Figures

    @cached_property
    def dimensions(self) -> dict[str, Dimension]:
        """The dimensions, under names that neither an export's own nor its readers' column of numbers have."""
        names = distinct(
            [each.name for each in self.figures.layout.dimensions], [AREA, PERIOD, MEASURE, "value", "data"]
        )
        return dict(zip(names, self.figures.layout.dimensions, strict=True))

    @property
    def measures(self) -> dict[str, str]:
        """The fields of a block that are published as numbers, with their labels."""
        margins = self.figures.selection.release.manifest.margins_of_error
        interval = f"{margins.confidence:.0%} interval" if margins else "an open band" * self.figures.may_be_unbounded
        ends = {end: f"{end.capitalize()} end of {interval}" for end in ("low", "high") if interval}
        return {"values": self.figures.measure, **ends}

    @property
    def notes(self) -> list[str]:
        notes = [*self.figures.selection.notes, *self.figures.notes]
        if self.figures.whole and len(self.dimensions) > 1 and not self.figures.has_subtotals:
            notes.append("Subtotals are sums of the published counts. They have no interval, and are not assessed.")
        return notes

    def blocks(self) -> Iterator[Block]:
        """Blocks of areas by combinations. A combination that is not a line is a subtotal, or cannot occur."""
        return ahead(self._blocks())

    def _blocks(self) -> Iterator[Block]:
        shape = self.figures.layout.shape
        size, lines = math.prod(shape), np.ravel_multi_index(tuple(self.figures.layout.positions.T), shape)
        # Where the subtotals are there, all that is left cannot occur, or has no value.
        unknown = 0.0 if self.figures.has_subtotals else np.nan

        def spread(values: Floats | Ints, rest: float) -> Floats:
            crossed = np.full((len(values), size), rest)
            crossed[:, lines] = values
            return crossed

        for block in self.figures.blocks(subtotals=True, width=size):
            values = spread(block.values, 0.0)
            if self.figures.whole and len(lines) < size:
                for axis, dimension in enumerate(self.figures.layout.dimensions, 1):
                    _add_up(np.moveaxis(values.reshape(len(values), *shape), axis, 0), dimension)
                values[:, lines] = block.values
            low, high, error = (spread(known, unknown) + 0 * values for known in (block.low, block.high, block.error))
            low[:, lines], high[:, lines] = block.low, block.high
            flags = spread(block.flags, -1)
            flags = np.where(flags < 0, UNASSESSED * np.isnan(error), flags)
            yield Block(block.areas, values, low, high, error, flags.astype(np.int64))


def _add_up(along: Floats, dimension: Dimension) -> None:
    """Make each group the sum of its smallest categories. The dimension is the first axis."""
    smallest, boxes = dimension.smallest, dimension.boxes
    for group in {*dimension.parents} - {-1, 0}:
        along[group] = along[[at for at in smallest if meet(boxes[at], boxes[group]) == boxes[at]]].sum(axis=0)
    if dimension.has_total:
        along[0] = along[smallest].sum(axis=0) if dimension.adds_up else np.nan


def as_text(values: Floats, missing: str) -> pa.Array:
    """The values as plain decimals, with no exponent and no trailing zeros."""
    distinct_values, at = coded(values)
    return pa.array([missing if np.isnan(v) else plain(v) for v in distinct_values], pa.string()).take(at.ravel())


def joined(texts: pa.Array, separator: str) -> bytes:
    return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), separator)[0].as_buffer())


def one_line(text: str) -> str:
    """The text without the control characters that XML and PX cannot hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", text).strip()
