"""One release's figures, as `evaluation.json` holds them. `docs/evaluation.md` defines each."""

import math
from collections.abc import Iterator
from statistics import fmean

from tallyveil.evaluation.coverage import interval_figures
from tallyveil.evaluation.scope import queries_at
from tallyveil.evaluation.scores import STANDINGS, ZEROS, ZEROS_IN_TABLES
from tallyveil.evaluation.subjects import Evaluated
from tallyveil.evaluation.sums import SIZES, Row, Sums, number, size_label
from tallyveil.spec.specification import Specification


def figures_of(subject: Evaluated, levels: list[str], sums: Sums) -> Row:
    manifest, specification = subject.release.manifest, subject.release.manifest.specification
    levels = [level for level in levels if ("level", level) in sums.arrays]
    impossible = sorted({str(key[1]) for key in sums.arrays if key[0] == "impossible"})
    return {
        "name": subject.name,
        "folder": str(subject.release.path),
        **{key: getattr(manifest, key) for key in ("private", "seed", "revision", "estimator")},
        **manifest.budget,
        "measure": {u.name: u.cells.measure for u in specification.universes},
        "tables": {u.name: [table.name for table in specification.tables_of(u)] for u in specification.counted},
        "keeps_invariants": _keeps_invariants(specification, sums),
        "levels": {level: _level(specification, level, sums) for level in levels},
        "leaf_sizes": dict(_leaf_sizes(sums)),
        "zeros": {
            kind: _share(*sums.arrays["zeros", kind]) if ("zeros", kind) in sums.arrays else None
            for kind in (*ZEROS, *ZEROS_IN_TABLES)
        },
        "groups": dict(_groups(specification, levels, sums)),
        "impossible_leaves": {
            rule: {side: int(sums.arrays["impossible", rule, side][0]) for side in ("true", "published")}
            for rule in impossible
        },
        "intervals": interval_figures([manifest], sums),
    }


def _keeps_invariants(specification: Specification, sums: Sums) -> bool:
    """A gated release has the invariants of the input that it was made from."""
    depth = specification.persons.invariant_depth
    totals_moved = depth is not None and sums.arrays["level", specification.hierarchy.names[depth]][1]
    return not (totals_moved or sums.arrays.get(("units_moved",), [0])[0])


def _level(specification: Specification, level: str, sums: Sums) -> Row:
    areas, absolute, signed, squared, cells = sums.arrays["level", level]
    tables = {table: sums.arrays["table", level, table.name] / areas for table in specification.tables_at(level)}
    by_universe = {u.name: [tables[t][1] for t in tables if t.universe == u.name] for u in specification.counted}
    return {
        "areas": int(areas),
        "total": number(absolute / areas),
        "total_bias": number(signed / areas),
        "total_root_mean_square": number(math.sqrt(squared / areas)),
        "cells": number(cells / areas),
        "queries": {
            u.name: {
                name: number(sums.arrays["query", level, u.name, name][0] / areas)
                for name in queries_at(specification, u, level)
            }
            for u in specification.universes
        },
        "tables": {table.name: number(of_lines) for table, (of_lines, _) in tables.items()},
        "cell_by_table": {table.name: number(of_a_cell) for table, (_, of_a_cell) in tables.items()},
        "table_cell": {name: number(fmean(errors)) if errors else None for name, errors in by_universe.items()},
    }


def _share(among: float, count: float) -> Row:
    return {"among": int(among), "count": int(count), "share": number(count / among) if among else None}


def _leaf_sizes(sums: Sums) -> Iterator[tuple[str, Row]]:
    for size in (size for size in range(len(SIZES)) if ("size", size) in sums.arrays):
        leaves, signed, squared, absolute = sums.arrays["size", size]
        variance = max(squared - signed**2 / leaves, 0) / (leaves - 1) if leaves > 1 else math.nan
        row = {"bias": signed / leaves, "standard_error": math.sqrt(variance / leaves), "error": absolute / leaves}
        yield size_label(size), {"from": SIZES[size], "leaves": int(leaves)} | {k: number(v) for k, v in row.items()}


def _groups(specification: Specification, levels: list[str], sums: Sums) -> Iterator[tuple[str, Row]]:
    for table in specification.tables_of(specification.persons):
        published = [level for level in levels[1:] if table in specification.tables_at(level)]
        for at, line in enumerate(table.lines):
            if len(line.cells) == table.marginal.size:
                continue
            row: Row = {"table": table.name, "label": line.label}
            row["population"] = int(sums.arrays["population", table.name][at])
            row |= dict.fromkeys(STANDINGS)
            for standing in STANDINGS if specification.hierarchy.leaf in published else ():
                leaves, true, error = sums.arrays["group", table.name, standing][:, at]
                means = {"true_mean": true, "bias": error}
                row[standing] = {"leaves": int(leaves)} | {
                    name: number(value / leaves) if leaves else None for name, value in means.items()
                }
            row["dissimilarity"] = {
                level: {
                    side: number(sums.arrays["dissimilarity", level, table.name, side][at])
                    for side in ("true", "published")
                }
                for level in published
            }
            yield line.column, row
