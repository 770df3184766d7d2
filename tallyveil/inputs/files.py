"""One input as the configuration describes it: where it is, how it is laid out, and which of its rows count."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil import readers
from tallyveil.errors import UnreadableFile
from tallyveil.findings import Finding, Stop
from tallyveil.inputs.codes import read_values, tidy
from tallyveil.inputs.spellings import spelling_keys
from tallyveil.readers import Alias, Batch, Column, Layout, Source, fold
from tallyveil.runtime.arrays import Bools
from tallyveil.spec.config import Config
from tallyveil.spec.domain import Axis
from tallyveil.spec.specification import Specification

# By column, the texts that it may hold. "" is a blank.
Selection = Mapping[str, Sequence[str]]
_DETAILED_TYPE = re.compile(r"(?:(0)0{0,2}|([1-9])[0-9]{2})(?:\.0+)?")


@dataclass
class InputFile:
    """A row counts if it matches `keep` and does not match `skip`. The others are `left_out` as they are read."""

    source: Source
    scratch: Path
    encoding: str | None = None
    layout: Layout | None = None
    keep: Selection = field(default_factory=dict)
    skip: Selection = field(default_factory=dict)
    left_out: int = 0

    @classmethod
    def of(cls, config: Config, name: str, scratch: Path) -> "InputFile":
        source, given = getattr(config.inputs, name), config.document.input
        return cls(
            source, scratch, given.encoding, given.layout.get(name), given.keep.get(name, {}), given.skip.get(name, {})
        )

    def header(self, expected: Sequence[str]) -> tuple[str, ...]:
        return read_header(self.source, expected, scratch=self.scratch, encoding=self.encoding, layout=self.layout)

    def batches(self, required: Sequence[str], optional: Sequence[str] = (), **options: Any) -> Iterator[Batch]:
        """The rows that count, with the columns that select them. The `options` are those of `read_batches`."""
        options |= {"scratch": self.scratch, "encoding": self.encoding, "layout": self.layout}
        kept = self.left_out = 0
        for batch in read_batches(self.source, [*required, *self.keep, *self.skip], optional, **options):
            if batch.encoding and not str([*self.keep.values(), *self.skip.values()]).isascii():
                raise UnreadableFile(batch.unnamed_encoding)
            if self.keep or self.skip:
                counts = _matches(batch, self.keep) & ~(_matches(batch, self.skip) & bool(self.skip))
                self.left_out += int(np.count_nonzero(~counts))
                batch = replace(batch, table=batch.table.filter(counts), lines=batch.lines[counts])
            kept += len(batch.lines)
            if len(batch.lines):
                yield batch
        if self.left_out and not kept:
            raise UnreadableFile(f"input.keep and input.skip leave no row of {batch.file}. Check their values.")


def _matches(batch: Batch, selection: Selection) -> Bools:
    """The rows that have one of the given texts in every given column, whatever the case or the leading zeros."""
    found = np.ones(len(batch.lines), bool)
    for name, texts in selection.items():
        column = Column.of(batch.table[name])
        written, wanted = (spelling_keys(tidy(each)) for each in (column.texts, pa.array(texts, pa.string())))
        blank = pc.and_(pc.is_in(column.texts, pa.array(batch.missing.get(name, ()), pa.string())), "" in texts)
        found &= pc.or_(pc.is_in(written, wanted), blank).to_numpy(zero_copy_only=False)[column.rows]
    return found


def of_selections(config: Config) -> Iterator[Finding]:
    """Find selections that would take the protection from an attribute.

    Exact totals of the selected rows are counts of that attribute. And one change to a household's own attribute would
    add or drop all its members, where the noise hides one.
    """
    given = config.document.input
    for name, axes in _protected(config.specification).items():
        for key, selection in (("keep", given.keep.get(name, {})), ("skip", given.skip.get(name, {}))):
            named = [
                (a, texts) for column, texts in selection.items() for a in axes if fold(a.column or "") == fold(column)
            ]
            skips_nobody = key == "skip" and len(selection) > 1 and not all(_names_an_answer(*each) for each in named)
            if named and not skips_nobody:
                text = (
                    f'input.{key}.{name} selects by "{named[0][0].column}", which the noise should protect. Exact '
                    "totals of the selected rows would give it away, and so would a household whose members all drop "
                    "out. Keep every row and give the tables a `where`. Skip rows of nobody by two columns."
                )
                yield Finding(Stop.selected_by_attribute, text, public=True)


def _protected(specification: Specification) -> dict[str, list[Axis]]:
    """By input, the attributes that its rows must not be selected by, with their recodes."""
    persons, linkage, units = specification.persons, specification.linkage, specification.units
    residence = specification.residence
    own = [axis for axis in linkage.households.axes.values() if axis.attribute in linkage.own] if linkage else []
    is_exact = persons.invariant_depth is not None or (residence and any(map(eq, residence.least, residence.most)))
    protected = {"persons": [*own, *(persons.domain.axes.values() if is_exact else ())]}
    if units:
        noisy = [axis.name for axis in units.domain.attributes[units.types > 1 :]]
        protected["units"] = [axis for axis in units.domain.axes.values() if axis.attribute in noisy]
    return protected


def _names_an_answer(axis: Axis, texts: Sequence[str]) -> bool:
    return any(at >= 0 and at not in axis.blanks for at in read_values(axis, pa.array(texts, pa.string())).tolist())


def _major_type(code: str) -> str:
    """The first of three digits, except that the 700s, 800s and 900s are all type 7."""
    if found := _DETAILED_TYPE.fullmatch(code.strip()):
        return min(found[1] or found[2], "7")
    # IPUMS has a one-digit GQTYPE with other meanings, which must not pass for a major type.
    return f"GQTYPE {code}" if code.strip() else ""


_PPMF = {"tabtractce": Alias("TABTRACT"), "tabblkgrpce": Alias("TABBLKGRP"), "gqtype": Alias("GQTYPE_PL", _major_type)}
read_header = partial(readers.read_header, aliases=_PPMF)
read_batches = partial(readers.read_batches, aliases=_PPMF)
