"""Boundaries for an invented country: an island, on which the areas of every level lie together."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from tallyveil.runtime.arrays import Floats, Ints

# A country gets the boundaries of its smallest level that has no more areas than this.
MOST_AREAS = 30_000
# The island lies in the open Atlantic: its middle's longitude and latitude, and about its radius, in degrees.
MIDDLE, RADIUS = (-25.0, -5.0), 2.0


def write_boundaries(path: Path, level: str, ids: Sequence[str], above: Sequence[Ints], seed: int) -> None:
    """`above` has each area's ancestor at every larger level, the largest first. The areas are in their order."""
    rng = np.random.default_rng([seed, len(ids)])  # apart from the records' own
    angles, waves = np.linspace(0, 2 * np.pi, 360, endpoint=False), np.arange(2, 60)[:, None]
    bays = 0.17 * waves**-1.05 * np.cos(waves * angles + rng.uniform(0, 2 * np.pi, waves.shape))
    reach = RADIUS * np.exp(bays.sum(axis=0))
    coast = shapely.Polygon(np.column_stack([1.25 * reach * np.cos(angles), reach * np.sin(angles)]))
    shapely.prepare(coast)
    # The points of a shaken grid, so that no area is a sliver.
    side = np.sqrt(coast.area / (1.2 * len(ids) + 10))
    left, low, right, high = coast.bounds
    grid = np.stack(np.meshgrid(np.arange(left, right, side), np.arange(low, high, side)), axis=-1).reshape(-1, 2)
    grid += rng.uniform(-0.45, 0.45, grid.shape) * side
    inland = shapely.contains_xy(coast.buffer(-side / 100), *grid.T)
    points = rng.permutation(grid[inland])[: len(ids)]
    strength = sum((np.diff(each) != 0 for each in above), np.zeros(len(ids) - 1, np.int64))
    cells = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(_gathered(points, strength, rng)), extend_to=coast, ordered=True)
    )
    coastal = ~shapely.contains(coast, cells)
    cells[coastal] = shapely.intersection(cells[coastal], coast)
    outlines = shapely.to_geojson(shapely.transform(cells, lambda corners: (corners + MIDDLE).round(5)))
    features = (
        f'{{"type":"Feature","properties":{json.dumps({"level": level, "geoid": geoid})},"geometry":{outline}}}'
        for geoid, outline in zip(ids, outlines, strict=True)
    )
    path.write_text('{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n", encoding="utf-8")


def _gathered(points: Floats, strength: Ints, rng: np.random.Generator) -> Floats:
    """The points in the order of the areas. `strength` counts the levels that part each area from the next.

    They are cut in two across their longer side, at the strongest parting that is nearest to the middle.
    """
    if len(points) == 1:
        return points
    strongest = np.flatnonzero(strength == strength.max())
    cut = 1 + int(strongest[np.abs(strongest + 1 - len(points) / 2).argmin()])
    points = points[np.argsort(points @ (np.ptp(points, axis=0) ** 3 * rng.choice([-1, 1], 2)))]
    halves = _gathered(points[:cut], strength[: cut - 1], rng), _gathered(points[cut:], strength[cut:], rng)
    return np.concatenate(halves)
