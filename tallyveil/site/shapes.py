"""The outlines of a site's areas, as SVG paths. Those of larger areas are made from the smallest that are given."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from tallyveil.runtime.arrays import Floats
from tallyveil.site.directory import AREAS_PER_FILE, Directory
from tallyveil.site.packing import write_data

# The territory's longer side has so many units. An outline keeps details down to so many parts of its own size.
UNITS, DETAIL = 1_000_000, 150
# The first page shows the lowest level that has no more areas than this.
MOST_SKETCHED = 60


def write_shapes(site: Path, directory: Directory, boundaries: pa.Table) -> list[str]:
    """`boundaries` has `level`, `geoid` and `shape`, all of one level. Returns the levels that have outlines."""
    given, shapes = boundaries["level"][0].as_py(), _projected(shapely.from_wkb(boundaries["shape"].to_numpy()))
    of_leaves = pc.index_in(directory.leaves[given], boundaries["geoid"].combine_chunks()).fill_null(-1).to_numpy()
    drawn: list[str] = []
    for number, (level, ids) in enumerate(directory.ids.items()):
        pairs = np.unique(np.column_stack([directory.of_leaves(level), of_leaves])[of_leaves >= 0], axis=0)
        # It may cut through the areas that are given. And those of another kind may cover only part of it.
        if len(pairs) > len(shapes) or (level != given and given not in directory.nested):
            continue
        starts, outlines = np.searchsorted(pairs[:, 0], np.arange(len(ids) + 1)), np.full(len(ids), shapely.Polygon())
        alone = np.diff(starts) == 1
        outlines[alone] = shapes[pairs[starts[:-1][alone], 1]]
        for area in np.flatnonzero(np.diff(starts) > 1):
            outlines[area] = shapely.union_all(shapes[pairs[starts[area] : starts[area + 1], 1]], grid_size=1)
        if not drawn or (len(ids) <= MOST_SKETCHED and level in directory.nested):
            sketched = outlines
        outlines = shapely.simplify(outlines, np.sqrt(shapely.area(outlines)) / DETAIL)
        for first in range(0, len(ids), AREAS_PER_FILE):
            some = outlines[first : first + AREAS_PER_FILE]
            boxes = np.nan_to_num(shapely.bounds(some)).round().astype(int).tolist()
            write_data(site, f"shapes/{number}-{first // AREAS_PER_FILE}", {"path": _paths(some), "box": boxes})
        drawn.append(level)
    _write_sketch(site, sketched)
    return drawn


def _write_sketch(site: Path, outlines: NDArray[Any]) -> None:
    """A rough picture of the territory for the first page: its largest pieces, with no holes."""
    pieces = shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(outlines)))
    pieces = shapely.simplify(pieces[np.argsort(-shapely.area(pieces))[: 3 * MOST_SKETCHED]], UNITS / 400)
    left, top, right, bottom = np.nan_to_num(shapely.total_bounds(pieces)).round().tolist()
    write_data(site, "outline", {"paths": _paths(pieces), "box": [left, top, right - left, bottom - top]})


def _projected(shapes: NDArray[Any]) -> NDArray[Any]:
    """Degrees are put in the sinusoidal projection around the territory's middle, which keeps areas' sizes."""

    def project(points: Floats) -> Floats:
        x, y = points.T
        if abs(x).max() <= 360 and abs(y).max() <= 90:
            middle = np.angle(np.exp(1j * np.radians(x)).mean(), deg=True)
            x = ((x - middle + 180) % 360 - 180) * np.cos(np.radians(y))
        plane: Floats = np.column_stack([x - x.min(), y.max() - y])
        return plane * (UNITS / max(float(plane.max()), 1e-300))

    valid: NDArray[Any] = shapely.make_valid(
        shapely.transform(shapes, project), method="structure", keep_collapsed=False
    )
    return valid


def _paths(outlines: NDArray[Any]) -> list[str]:
    """Each ring is its first point, and then the steps from there."""
    polygons, owner = shapely.get_parts(outlines, return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    paths = [""] * len(outlines)
    for at, corners in enumerate(np.split(points.round().astype(int), np.flatnonzero(np.diff(ring)) + 1)[: len(rings)]):
        steps = " ".join(map(str, np.diff(corners[:-1], axis=0).ravel().tolist()))
        paths[owner[polygon[at]]] += f"M{corners[0, 0]} {corners[0, 1]}l{steps}z"
    return paths
