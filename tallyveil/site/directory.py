"""The areas of a site: their names, their places among the levels, and an index to find one by name or id."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.geography.tree import Tree
from tallyveil.margins.sums import Areas
from tallyveil.published.tables import Selection
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.parquet import read_file
from tallyveil.site.packing import write_data

# So many areas, and so many entries of the index, are in one file. More makes fewer files, and slower pages.
AREAS_PER_FILE, ENTRIES_PER_FILE = 500, 2_000
# Letters that Unicode does not take apart, with what people type for them.
PLAIN = {
    "ø": "o",
    "æ": "ae",
    "œ": "oe",
    "ß": "ss",
    "ð": "d",
    "đ": "d",
    "þ": "th",
    "ł": "l",
    "\u0131": "i",
    "ς": "\u03c3",
}
# Thai to Myanmar, Khmer, and the scripts of East Asia put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"
LONGEST_KEY = 30


def key_of(text: str) -> str:
    """The text without case, accents or punctuation. `fold` in `assets/find.js` must give the same."""
    letters = (PLAIN.get(letter, letter) for letter in unicodedata.normalize("NFKD", text).lower())
    kept = (each if each.isalnum() else " " for each in letters if not unicodedata.category(each[0]).startswith("M"))
    return " ".join("".join(kept).split())


@dataclass(frozen=True, eq=False)
class Directory:
    """The areas of the newest period's `selection`. At each level they are numbered in the order of its tables."""

    selection: Selection
    tree: Tree

    @cached_property
    def leaves(self) -> pa.Table:
        return pa.concat_tables(map(read_file, self.selection.release.paths))

    @cached_property
    def ids(self) -> dict[str, pa.Array]:
        return ids_by_level(self.selection)

    @cached_property
    def nested(self) -> list[str]:
        """The levels, without the other kinds of area."""
        return [level for level in self.selection.release.manifest.specification.hierarchy.names if level in self.ids]

    @cached_property
    def above(self) -> dict[str, str]:
        """Each level's next larger one. That of another kind of area is the root."""
        nested = self.nested
        return {
            level: nested[nested.index(level) - 1 if level in nested else 0] for level in self.ids if level != nested[0]
        }

    def of_leaves(self, level: str) -> Ints:
        """Each listed leaf's area of this level, or -1."""
        numbers: Ints = pc.index_in(self.leaves[level], self.ids[level]).fill_null(-1).to_numpy().astype(np.int64)
        return numbers

    def write(self, site: Path, periods: Sequence[Selection]) -> list[str]:
        """Write the areas and the index. Returns the first key of each of the index's files."""
        hierarchy, entries = self.selection.release.manifest.specification.hierarchy, []
        on_spine, earlier = self.tree.leaves_of(range(len(self.leaves))), [*map(ids_by_level, periods[:-1])]
        for number, (level, ids) in enumerate(self.ids.items()):
            areas = Areas.of_leaves(self.tree, hierarchy.depth_needed(level), on_spine, self.of_leaves(level), len(ids))
            below = next((name for name in hierarchy.names if self.above.get(name) == level), None)
            parents = self._parents(below) if below else np.zeros(0, np.int64)
            columns = {
                "id": ids,
                "name": self.selection.names.of(pa.repeat(level, len(ids)), ids),
                "parent": pa.array(self._parents(level)),
                "children": _runs(parents, np.arange(len(parents)), len(ids)),
            }
            # What only an area of one's own and a trend need is kept apart, as it can be long.
            links = {f"in{at}": pc.index_in(ids, each.get(level, ids[:0])) for at, each in enumerate(earlier)}
            links["nodes"] = _runs(areas.groups, areas.nodes, len(ids))
            for folder, rows in {"areas": pa.table(columns), "links": pa.table(links)}.items():
                for file, first in enumerate(range(0, len(ids), AREAS_PER_FILE)):
                    write_data(site, f"{folder}/{number}-{file}", rows.slice(first, AREAS_PER_FILE).to_pydict())
            entries.append(_entries(number, ids, columns["name"]))
        index = pa.concat_tables(entries).sort_by([("key", "ascending"), ("level", "ascending")])
        for first in range(0, len(index), ENTRIES_PER_FILE):
            write_data(site, f"index/{first // ENTRIES_PER_FILE}", index.slice(first, ENTRIES_PER_FILE).to_pydict())
        return list(index["key"].take(np.arange(0, len(index), ENTRIES_PER_FILE)).to_pylist())

    def _parents(self, level: str) -> Ints:
        parents, own = np.zeros(len(self.ids[level]), np.int64), self.of_leaves(level)
        if level in self.above:
            parents[own[own >= 0]] = self.of_leaves(self.above[level])[own >= 0]
        return parents


def ids_by_level(selection: Selection) -> dict[str, pa.Array]:
    rows = selection.areas(max(selection.tables, key=lambda table: table.depth))
    found = {level: rows["geoid"].filter(pc.equal(rows["level"], level)).combine_chunks() for level in selection.levels}
    return {level: ids for level, ids in found.items() if len(ids)}


def _runs(owners: Ints, members: Ints, count: int) -> pa.Array:
    """Each owner's members, as the first and the stop of each unbroken run."""
    order = np.lexsort([members, owners])
    owners, members = owners[order], members[order]
    firsts = np.flatnonzero((np.diff(owners, prepend=-1) != 0) | (np.diff(members, prepend=-2) != 1))
    ends = np.column_stack([members[firsts], members[firsts] + np.diff(firsts, append=len(members))]).ravel()
    return pa.LargeListArray.from_arrays(2 * np.searchsorted(owners[firsts], np.arange(count + 1)), ends)


def _entries(level: int, ids: pa.Array, names: pa.Array) -> pa.Table:
    """The index's rows for a level: each id, and each name from every word on."""
    plain = pc.all(pc.ascii_is_alnum(ids)).as_py()
    keys = pc.ascii_lower(ids) if plain else pa.array(map(key_of, ids.to_pylist()), pa.string())
    named = np.flatnonzero(names.is_valid())
    found = [(key, at) for at, name in zip(named, names.drop_null().to_pylist(), strict=True) for key in _tails(name)]
    keys = pa.concat_arrays([keys, pa.array([key for key, _ in found], pa.string())])
    numbers = np.concatenate([np.arange(len(ids)), np.array([at for _, at in found], np.int64)])
    return pa.table(
        {"key": pc.utf8_slice_codeunits(keys, 0, LONGEST_KEY), "level": pa.repeat(level, len(keys)), "at": numbers}
    )


def _tails(name: str) -> Iterator[str]:
    key = key_of(name)
    return (key[found.start() :] for found in re.finditer(f"(?<![^ ])[^ ]|[{UNSPACED}]", key))
