"""Hold a release's margins of error against the truth. `docs/evaluation.md` defines each figure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from numpy.typing import NDArray

from tallyveil.evaluation.pairing import Pairing, Pairs
from tallyveil.evaluation.sums import DIGITS, SIZES, Key, Row, Sums, number, size_label
from tallyveil.gate.counts import positions
from tallyveil.margins.subjects import subject_of
from tallyveil.outputs.layout import KEYS, ReleaseFolder
from tallyveil.published import districts, queries
from tallyveil.published.manifest import Manifest
from tallyveil.published.opening import Published
from tallyveil.runtime.arrays import Floats, Ints, Sparse
from tallyveil.runtime.parquet import as_matrix, read_file, read_rows
from tallyveil.spec.derived import Derived
from tallyveil.spec.specification import Specification

# Each class of cells starts at this true count.
COUNTS = (1, 5, 25)
# Lists of so many leaves are added up, each so often in each of two ways, from so many of the release's parts.
LENGTHS, LISTS, PARTS_LISTED = (2, 5, 20, 50, 200), 15, 3
EXACT_ERRORS = 4096
# The sum of an amount is a "total" here, as a "sum" is one of leaves.
MEASURES = ("share", "ratio", "total", "mean", "median", "quantile")


def score_intervals(
    specification: Specification, pairs: Pairs, size: Ints | None, release: ReleaseFolder, name: str, sums: Sums
) -> None:
    """Score the counts that are not truly zero, and the shares, means and medians. `size` is each leaf's class."""
    for table in (table for table in specification.tables_at(pairs.level) if release.intervals(table.name).is_dir()):
        subject, lines = subject_of(specification, table), len(table.lines)
        folders = [release.intervals(table.name), *filter(Path.is_dir, [release.subtotals(table.name)])]
        ends = np.hstack([_rows(folder / name, pairs) for folder in folders])
        matrix = subject.extended.matrix[:, : ends.shape[1] // 2]
        true, published = ((side[table.universe] @ matrix).toarray() for side in (pairs.true, pairs.published))
        area, line = np.nonzero(true)
        scored = np.stack([each[area, line] for each in (true, published, ends[:, ::2], ends[:, 1::2])])
        own, is_cell = line < lines, np.isin(line, table.inner_lines)
        _add(sums, ("coverage", pairs.level, table.name, "all"), scored[:, own])
        classes = np.full(len(area), -1) if size is None else size[area]
        for size_class in range(len(SIZES)):
            _add(sums, ("coverage", pairs.level, table.name, size_class), scored[:, own & (classes == size_class)])
        _add(sums, ("covered", "level", table.universe, pairs.level), scored[:, is_cell])
        _add(sums, ("covered", "subtotals", table.universe, "all levels"), scored[:, ~is_cell])
        for at in range(len(COUNTS)):
            chosen = is_cell & (np.digitize(scored[0], COUNTS) == at + 1)
            _add(sums, ("covered", "count", table.universe, size_label(at, COUNTS)), scored[:, chosen])
    for derived in (each for each in specification.derived_at(pairs.level) if release.intervals(each.name).is_dir()):
        true, published = derived.raw(_parts(derived, pairs.true)), derived.published(_parts(derived, pairs.published))
        ends, shown = _rows(release.intervals(derived.name) / name, pairs), np.isfinite(true.values + published.values)
        shown &= (true.unbounded == 0) & np.isfinite(ends[:, ::2] + ends[:, 1::2])
        scored = np.stack([true.values.round(2), published.values, ends[:, ::2], ends[:, 1::2]])[:, shown]
        _add(sums, ("covered", derived.measure.replace("sum", "total"), derived.universe, derived.name), scored)
        sums.add(("derived", pairs.level, derived.name), [shown.sum(), np.abs(scored[0] - scored[1]).sum()])


def score_lists(release: Published, pairing: Pairing) -> Sums:
    """Score what `tallyveil query` gives for lists of neighbouring leaves, and of scattered ones."""
    specification, sums, random = pairing.specification, Sums(), np.random.default_rng(0)
    leaf, parts = specification.hierarchy.leaf, range(0, len(release.paths), -(-len(release.paths) // PARTS_LISTED))
    if not (release.manifest.margins_of_error and (tables := specification.tables_at(leaf))):
        return sums
    pairs = [pairing.leaves(part) for part in parts]
    ids, lists = pa.concat_arrays([each.ids for each in pairs]), []
    for length, _ in product((length for length in LENGTHS if length < len(ids)), range(LISTS)):
        lists.append((f"{length} neighbours", random.integers(len(ids) - length + 1) + np.arange(length)))
        lists.append((f"{length} scattered", random.choice(len(ids), length, replace=False)))
    if not lists:
        return sums
    labels, members = np.array([label for label, _ in lists]), np.concatenate([chosen for _, chosen in lists])
    district = np.repeat(np.arange(len(lists)), [len(chosen) for _, chosen in lists])
    rows = pa.table({"geoid": ids.take(members), "district": district.astype(str)})
    listed = districts.DistrictList(leaf, rows, pa.table({"geoid": ids, "leaf": ids}))
    found = queries.count(release, listed, [table.name for table in tables], [], pairing.folder)
    counts, start = as_matrix(found.select(["count", "low", "high"])).T.reshape(3, len(lists), -1), 0
    listing = sp.csr_array((np.ones(len(members)), (district, members)), shape=(len(lists), len(ids)))
    for table in tables:
        true = (listing @ sp.vstack([each.true[table.universe] for each in pairs]) @ table.matrix).toarray()
        scored = np.concatenate([true[None], counts[:, :, start : (start := start + len(table.lines))]])[
            :, :, table.inner_lines
        ]
        for label in dict.fromkeys(labels.tolist()):
            _add(
                sums, ("covered", "sum", table.universe, label), scored[:, (labels == label)[:, None] & (scored[0] > 0)]
            )
    return sums


def interval_figures(manifests: Sequence[Manifest], sums: Sums) -> Row | None:
    """The figures of one release, or of several of one specification whose `sums` have been merged."""
    if not (margins := manifests[0].margins_of_error):
        return None

    def rows(kind: str) -> Iterator[tuple[Key, Row]]:
        for key in (key for key in sums.arrays if key[0] == kind):
            cells, covered, width = sums.arrays[key]
            quantile = np.searchsorted(
                np.cumsum(sums.arrays["errors", *key]), round(margins.confidence * cells, DIGITS)
            )
            needed = None if key[1] in MEASURES and kind == "covered" else 2 * _least_error_in(int(quantile))
            yield (
                key[1:],
                {
                    "cells": int(cells),
                    "coverage": number(covered / cells),
                    "width": number(width / cells),
                    "needed_width": needed,
                },
            )

    specification, levels = manifests[0].specification, [key[1] for key in sums.arrays if key[0] == "level"]
    tables, groups = (
        list(specification.document.tables),
        ["level", "count", "subtotals", "sum", *MEASURES],
    )
    universes = [universe.name for universe in specification.counted]
    by_table = sorted(
        rows("coverage"),
        key=lambda r: (tables.index(str(r[0][1])), levels.index(r[0][0]), str(r[0][2]).replace("all", "")),
    )
    summary = sorted(rows("covered"), key=lambda row: (groups.index(str(row[0][0])), universes.index(str(row[0][1]))))
    return {
        "confidence": margins.confidence,
        "summary": [dict(zip(("by", "universe", "label"), key, strict=True)) | row for key, row in summary],
        "stated_errors": _stated_errors(manifests, sums),
        "coverage": [
            {"table": table, "level": level, "leaf_size": size_label(size) if isinstance(size, int) else None} | row
            for (level, table, size), row in by_table
        ],
    }


def _stated_errors(manifests: Sequence[Manifest], sums: Sums) -> list[Row]:
    """The report's errors against the real ones: for each level, its population and its tables; and for each table."""
    terms: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
    for margins in (manifest.margins_of_error for manifest in manifests if manifest.margins_of_error):
        checked = {(each.level, each.universe, each.table): each.margin for each in margins.replicated}
        for stated in (
            each for each in margins.errors if each.error is not None and ("level", each.level) in sums.arrays
        ):
            level, table, (areas, of_totals, *_) = stated.level, stated.table, sums.arrays["level", stated.level]
            if table is None:
                real, keys = of_totals / areas, [("population", level)] * (stated.universe == "persons")
            elif (derived := sums.arrays.get(("derived", level, table))) is not None:
                real, keys = derived[1] / max(derived[0], 1), [("table", table)]
            else:
                real, keys = sums.arrays["table", level, table][1] / areas, [("level", level), ("table", table)]
            other = checked.get((level, stated.universe, table))
            for key in keys:
                terms[key].append([stated.error or 0, real, (stated.margin or 0) * bool(other), other or 0])
    found = []
    for by, label in sorted(terms, key=lambda key: ("level", "population", "table").index(key[0])):
        said, real, margin, replicated = np.mean(terms[by, label], axis=0).tolist()
        ratios = {
            "ratio": number(said / real) if real else None,
            "width_over_replicates": number(margin / replicated) if replicated else None,
        }
        found.append({"by": by, "label": label, "stated": number(said), "real": number(real)} | ratios)
    return found


def _add(sums: Sums, key: Key, scored: NDArray[Any]) -> None:
    """Add some values' number, how many are covered, their widths, and a histogram of their errors.

    `scored` has four rows: the true values, the published ones, and the intervals' two ends.
    """
    true, published, low, high = scored
    if len(true):
        sums.add(key, [len(true), ((low <= true) & (true <= high)).sum(), (high - low).sum()])
        sums.add(("errors", *key), np.bincount(_error_bin(np.abs(published - true).astype(np.int64))))


def _parts(table: Derived, cells: dict[str, Sparse]) -> Floats:
    terms = [(cells[source.universe] @ source.matrix @ weights).toarray() for source, weights in table.sources.items()]
    parts: Floats = np.sum(terms, axis=0)
    return parts


def _error_bin(error: Ints) -> Ints:
    """Small errors have a bin each. Beyond EXACT_ERRORS bins widen, so that wide noise makes no long histogram."""
    wide = EXACT_ERRORS * (1 + np.log(np.maximum(error, EXACT_ERRORS) / EXACT_ERRORS))
    return np.where(error < EXACT_ERRORS, error, wide.astype(np.int64))


def _least_error_in(at: int) -> int:
    return at if at < EXACT_ERRORS else math.ceil(EXACT_ERRORS * math.exp(at / EXACT_ERRORS - 1))


def _rows(path: Path, pairs: Pairs) -> Floats:
    """The areas' rows of a file of intervals."""
    keys = read_file(path, KEYS)
    of_level = np.flatnonzero(positions(keys["level"], pa.array([pairs.level])) == 0)
    at = of_level[positions(pairs.ids, keys["geoid"].take(of_level).combine_chunks())]
    ends: Floats = as_matrix(read_rows(path, range(at.min(), at.max() + 1)).drop(KEYS))[at - at.min()]
    return ends
