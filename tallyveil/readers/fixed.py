"""Text of fixed width: no header and no delimiter, and each column at the same place in every line."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import UnreadableFile
from tallyveil.readers import decoding
from tallyveil.readers.batch import Batch, Request, numbered, resized
from tallyveil.readers.column import lines_of, matching
from tallyveil.readers.packing import Stored
from tallyveil.runtime.arrays import Ints

# Each column's first and last character, counted from 1.
Layout: TypeAlias = Mapping[str, tuple[int, int]]
# Lines that have lost their trailing spaces differ more often than this share allows.
EVEN = 0.99


class FixedTable:
    """A file of fixed width. A line may end early, as many programs drop trailing spaces: the rest is then blank."""

    def __init__(self, stored: Stored, layout: Layout, encoding: str | None) -> None:
        self._stored, self._spans, self._encoding = stored, list(layout.values()), encoding
        self.file = stored.name
        self.names: Sequence[str] = list(layout)
        self.head: Sequence[Sequence[str]] = ()

    def batches(self, request: Request) -> Iterator[Batch]:
        return resized(self._cut({name: self._spans[at] for name, at in request.columns.items()}), request.batch_rows)

    def _cut(self, layout: Layout) -> Iterator[Batch]:
        line, longest, opening = 1, 0, np.zeros(0, np.int64)
        with closing(decoding.pieces(self._stored, decoding.PIECE, self._encoding)) as pieces:
            for piece, guessed in pieces:
                texts = lines_of(piece)
                filled = matching(texts, r"\S")
                lines, line = numbered(line, len(texts))[filled], line + len(texts)
                texts = texts.filter(filled)
                lengths = pc.utf8_length(texts).to_numpy() - 1
                longest = lengths.max(initial=longest)
                if layout and len(lines):
                    self._refuse_shifted(texts, lengths, lines, max(last for _, last in layout.values()))
                    opening = opening if len(opening) > 1 else np.append(opening, lengths)
                    self._refuse_uneven(lengths, lines, layout, opening)
                cut = (pc.utf8_slice_codeunits(texts, first - 1, last) for first, last in layout.values())
                table = pa.table([*map(pc.utf8_trim_whitespace, cut)], list(layout))
                yield Batch(self.file, table, lines, guessed)
        if beyond := [name for name, (first, _) in layout.items() if first > longest > 0]:
            raise UnreadableFile(f"{self.file}: no line reaches the column {beyond[0]}. Check it in input.layout.")

    def _refuse_shifted(self, texts: pa.StringArray, lengths: Ints, lines: Ints, end: int) -> None:
        """Refuse lines that were padded to a number of bytes, where letters of several bytes move what is read."""
        plain = pc.string_is_ascii(texts).to_numpy(zero_copy_only=False)
        sizes = pc.binary_length(texts).to_numpy() - 1
        usual = np.unique(lengths[plain] if plain.any() else sizes)
        odd = ~np.isin(lengths, usual) & matching(texts, f"^.{{0,{min(end, 1000) - 1}}}[^[:ascii:]]")
        if odd.any() and np.ptp(lengths) and (len(usual) == 1 < plain.sum() or np.isin(sizes[odd], usual).all()):
            raise UnreadableFile(
                f"{self.file}, line {lines[np.argmax(odd)]}: letters beyond ASCII give the line another length, as "
                "when columns are counted in bytes. A layout counts characters. Export the file in a code page of one "
                "byte a letter, or as CSV."
            )

    def _refuse_uneven(self, lengths: Ints, lines: Ints, layout: Layout, opening: Ints) -> None:
        """Where nearly all lines are equally long, refuse one that ends within a column, or holds several records.

        The lengths in the `opening` piece say what is usual, as the last piece may have just one line.
        """
        usual = int(np.median(opening))
        if np.mean(opening == usual) < EVEN:
            return
        for name, (first, last) in layout.items():
            if (cut := (first <= lengths) & (lengths < last) & (lengths <= usual)).any():
                raise UnreadableFile(
                    f"{self.file}, line {lines[np.argmax(cut)]}: the line ends within the column {name}. Check that "
                    "the file is not cut short, and the column's end in input.layout."
                )
        record = usual if len(opening) > 1 else max(last for _, last in self._spans)
        if (joined := lengths >= 2 * record).any():
            raise UnreadableFile(
                f"{self.file}, line {lines[np.argmax(joined)]}: the line is as long as several records. Give each "
                "record a line of its own."
            )
