"""Tables as JSON-stat 2.0 data sets, written a block of areas at a time."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.outputs.seeded import WARNING
from tallyveil.published.cubes import AREA, MEASURE, PERIOD, AreaCodes, DenseTable, as_text, joined
from tallyveil.published.delimited import export_folder
from tallyveil.published.figures import APPROXIMATE, AT_LEAST, AT_MOST, BLANK, FLAGS, UNBOUNDED, UNRELIABLE, figures_of
from tallyveil.published.tables import Selection
from tallyveil.spec.derived import DECIMALS

STATUS = {UNRELIABLE: "u", APPROXIMATE: "e", UNRELIABLE + APPROXIMATE: "ue", BLANK: "..", AT_LEAST: ">=", AT_MOST: "<="}


def export_jsonstat(selection: Selection, out: Path) -> None:
    codes = AreaCodes(selection)
    with export_folder(selection, out) as folder:
        for figures in figures_of(selection):
            _write(DenseTable(figures), codes, folder / f"{figures.table.name}.json")


def _write(cube: DenseTable, codes: AreaCodes, path: Path) -> None:
    measures, written, flagged = list(cube.measures), 0, False
    endings = pa.array([f'":"{STATUS[flag]}"' if flag in STATUS else None for flag in range(len(FLAGS))])
    with path.open("wb") as file, tempfile.TemporaryFile(dir=path.parent) as statuses:
        file.write(json.dumps(_heading(cube, codes), ensure_ascii=False).removesuffix("}").encode() + b', "value": [')
        for block in cube.blocks():
            values = np.stack([getattr(block, measure) for measure in measures], axis=-1)
            file.writelines([b"," * bool(written), joined(as_text(values, "null"), ",")])
            flags = block.flags.ravel() & (UNRELIABLE | APPROXIMATE | BLANK | UNBOUNDED)
            if len(at := np.flatnonzero(flags)):
                places = pa.array(written + at * len(measures)).cast(pa.string())
                found = pc.binary_join_element_wise('"', places, endings.take(flags[at]), "")
                statuses.writelines([b"," * flagged, joined(found, ",")])
                flagged = True
            written += values.size
        file.write(b"]")
        if flagged:
            file.write(b', "status": {')
            statuses.seek(0)
            shutil.copyfileobj(statuses, file)
            file.write(b"}")
        file.write(b"}\n")


def _heading(cube: DenseTable, codes: AreaCodes) -> dict[str, Any]:
    figures, selection = cube.figures, cube.figures.selection
    areas, manifest = selection.areas(figures.table), selection.release.manifest
    ids, levels = codes.codes(areas), dict[str, list[str]]()
    for level, code in zip(areas["level"].to_pylist(), ids, strict=True):
        levels.setdefault(level, []).append(code)
    dimensions = {PERIOD: _dimension(PERIOD, [manifest.period], [manifest.period])} if manifest.period else {}
    dimensions[AREA] = _dimension(AREA, ids, codes.labels(areas)) | {"extension": {"levels": levels}}
    dimensions |= {name: _dimension(name, each.codes, each.labels) for name, each in cube.dimensions.items()}
    for name, each in cube.dimensions.items():
        for code, parent in (pair for pair in zip(each.codes, each.parents, strict=False) if pair[1] >= 0):
            dimensions[name]["category"].setdefault("child", {}).setdefault(each.codes[parent], []).append(code)
    measures = [measure.removesuffix("s") for measure in cube.measures]
    dimensions[MEASURE] = _dimension(MEASURE, measures, list(cube.measures.values()))
    unit = {"label": figures.unit, "decimals": 0 if figures.whole else DECIMALS}
    dimensions[MEASURE]["category"]["unit"] = dict.fromkeys(measures, unit)
    return {
        "version": "2.0",
        "class": "dataset",
        "label": figures.table.title if selection.private else f"{WARNING} {figures.table.title}",
        "source": manifest.dataset,
        "note": cube.notes,
        "id": list(dimensions),
        "size": [len(dimension["category"]["index"]) for dimension in dimensions.values()],
        "role": {"geo": [AREA], "metric": [MEASURE]} | ({"time": [PERIOD]} if manifest.period else {}),
        "dimension": dimensions,
        "extension": {"status": {"label": {code: FLAGS[flag] for flag, code in STATUS.items()}}},
    }


def _dimension(name: str, codes: Sequence[str], labels: Sequence[str]) -> dict[str, Any]:
    return {"label": name, "category": {"index": list(codes), "label": dict(zip(codes, labels, strict=True))}}
