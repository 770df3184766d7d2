"""Read a public GeoJSON file, and match its features to the listed areas. Only their outlines are kept."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Tell
from tallyveil.geography.public import BOUNDARIES, DESCRIPTIONS, PublicFolder
from tallyveil.inputs.matching import codes_of, keys_of, matched, shared_columns
from tallyveil.readers import fold
from tallyveil.runtime.parquet import read_file
from tallyveil.spec.hierarchy import Hierarchy

LARGEST = 300_000_000  # bytes. The parsed file takes about ten times as many.
# What mapping programs call their own numbers for the rows, which may be like the codes by chance.
ROW_NUMBER = re.compile(r"objectid.*|(ogc_)?fid.*|gid|cartodb_id|index")


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to read the features: as the areas `ids` of a `level`, by some properties. Others' ids are null."""

    level: str
    by: str
    ids: pa.Array
    listed: int

    @property
    def found(self) -> int:
        return len(self.ids.drop_null().unique())


def read_boundaries(path: Path, hierarchy: Hierarchy, geography: PublicFolder, tell: Tell) -> pa.Table:
    """The outlines of one level: that of which the file has the most areas."""
    features, areas = _features(path), pa.concat_tables(map(read_file, geography.paths))
    rows = _properties(features)
    codes = codes_of(hierarchy, areas, rows.column_names)
    readings = [each for level in areas.column_names[:0:-1] for each in _readings(level, areas, codes, rows)]
    if not readings:
        raise ConfigError(
            f"No property of {path} has the codes of the listed areas. Give each feature its area's id as the property "
            f"geoid, such as {areas[hierarchy.smallest][0]}."
        )
    best = max(readings, key=lambda each: (each.found, -each.listed))
    _require_plain(path, best, readings, rows)
    shapes = _shapes(path, features, best.ids)
    if not shapes:
        raise ConfigError(f"{path} has no polygons for the listed areas. Points and lines make no boundaries.")
    if lacking := [geoid for geoid in areas[best.level].unique().drop_null().to_pylist() if geoid not in shapes]:
        text = f"{path} has no boundary for {len(lacking):,} areas of {best.level}, such as {lacking[0]}."
        tell(Finding(Note.boundaries_incomplete, text))
    return pa.table([[best.level] * len(shapes), [*shapes], [*shapes.values()]], schema=DESCRIPTIONS[BOUNDARIES])


def _features(path: Path) -> list[dict[str, Any]]:
    """No text of the file is published, so a letter that cannot be decoded does no harm."""
    try:
        if path.stat().st_size > LARGEST:
            raise ConfigError(f"{path} is over {LARGEST // 10**6} MB. Simplify its outlines, or give larger areas.")
        data = path.read_bytes()
        features = json.loads(data.decode(json.detect_encoding(data), "replace"))["features"]
        return [{**each, "properties": {**(each.get("properties") or {})}} for each in features]
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path} is not JSON, from line {error.lineno} on. Mend that, or save it as GeoJSON."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ConfigError(
            f"{path} has no features. Save a bare geometry, or TopoJSON, as a GeoJSON FeatureCollection."
        ) from None


def _properties(features: list[dict[str, Any]]) -> pa.Table:
    """Each property's spelling keys. A feature's own `id` is among them, as "feature id"."""

    def text(value: object) -> str:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return str(value).encode(errors="replace").decode() if isinstance(value, str | int) else ""

    rows = [{"feature id": each.get("id")} | {fold(k): v for k, v in each["properties"].items()} for each in features]
    names = dict.fromkeys(name for row in rows for name in row if name and name.isprintable())
    return pa.table({name: keys_of(pa.array([text(row.get(name)) for row in rows])) for name in names})


def _readings(level: str, areas: pa.Table, codes: dict[str, pa.Array], rows: pa.Table) -> Iterator[Reading]:
    """The features as areas of a level, by the geography's own columns and by `geoid`.

    Failing those, any other property will do that has the ids of most of the level's areas. A feature is no such area
    if it states another level, or a larger area that the listed one is not in.
    """
    others = keys_of(pa.array([name for name in areas.column_names if name != level]))
    allowed = ~np.asarray(pc.is_in(rows["level"], others)) if "level" in rows.column_names else np.ones(len(rows), bool)
    if not allowed.any():
        return
    given = {name: keys for name, keys in codes.items() if pc.any(pc.is_in(keys, rows[name].unique())).as_py()}
    distinct = pa.table([areas[level], *given.values()], ["", *given]).drop_null().group_by(["", *given]).aggregate([])
    ids, given = distinct[""], {name: distinct[name].combine_chunks() for name in given}
    shared, whole = {name: given[name] for name in shared_columns(ids, given)}, keys_of(ids)

    def reading(columns: dict[str, pa.Array]) -> Reading:
        found = matched(ids, columns, rows) if columns and columns.keys() <= {*rows.column_names} else None
        found, fits = pa.nulls(len(rows), pa.string()) if found is None else found, allowed.copy()
        for name in shared.keys() - {fold(level), "geoid"}:
            listed = shared[name].take(pc.index_in(found, ids.combine_chunks()))
            fits &= np.asarray(pc.or_(pc.equal(rows[name], listed), pc.equal(rows[name], "")).fill_null(False))
        return Reading(level, ", ".join(columns), pc.if_else(fits, found, None), len(ids.unique()))

    named = [each for each in map(reading, ({"geoid": whole}, shared)) if each.found]
    yield from named
    if not named:
        guesses = (
            reading({name: whole}) for name in rows.column_names if name not in codes and not _numbers_rows(rows, name)
        )
        yield from (each for each in guesses if 2 * each.found > each.listed)


def _numbers_rows(rows: pa.Table, name: str) -> bool:
    """Whether a property may be a mapping program's number for the rows, even after some were sorted or deleted."""
    values = rows[name].unique().to_pylist()
    is_small = all(value.isdecimal() and len(value) < 10 and int(value) <= 2 * len(rows) for value in values)
    return bool(ROW_NUMBER.fullmatch(name)) or (is_small and len(values) == len(rows))


def _require_plain(path: Path, best: Reading, readings: list[Reading], rows: pa.Table) -> None:
    """Refuse a file that can be read in two ways, or whose features may be other areas than they are taken for.

    Smaller areas that were joined could show which of them the file has, and so perhaps where people live.
    """
    for other in (each for each in readings if each is not best):
        if other.level == best.level and pc.any(pc.not_equal(other.ids, best.ids)).as_py():
            raise ConfigError(
                f"In {path}, both {best.by} and {other.by} look like the codes of {best.level}. Keep only the right "
                "one, and name it geoid."
            )
        if other.level != best.level and other.by == best.by and _shares_features(best, other):
            raise ConfigError(
                f"In {path}, one {best.by} may be of a {best.level} or of a {other.level}. Give each feature the "
                "property level."
            )
    telling = [name for name in rows.column_names if not _numbers_rows(rows, name)]
    kinds = pa.table([best.ids, *rows.select(telling).columns], ["", *telling]).drop_null()
    if best.by != "geoid" and len(kinds.group_by(kinds.column_names).aggregate([])) > best.found:
        raise ConfigError(
            f"In {path}, features that differ have the same {best.by}, so they may be other areas than {best.level}. "
            "Give each feature its own area's id as the property geoid."
        )


def _shares_features(one: Reading, other: Reading) -> bool:
    """Whether some feature is taken for two areas by its id, and not because the one lies in the other."""
    return bool(pc.any(pc.equal(keys_of(one.ids), keys_of(other.ids)).filter(one.ids.is_valid())).as_py())


def _shapes(path: Path, features: list[dict[str, Any]], ids: pa.Array) -> dict[str, bytes]:
    """Each area's polygons, as WKB, in the order of the ids. An area may have several features."""
    import shapely  # most releases have no use for it

    kept = np.flatnonzero(np.asarray(ids.is_valid()) & [bool(each.get("geometry")) for each in features])
    parts = shapely.from_geojson(np.array([json.dumps(features[at]["geometry"]) for at in kept], object), "ignore")
    for at in kept[shapely.is_missing(parts)]:
        raise ConfigError(f"{path}, feature {at + 1}: its geometry is broken. Repair it in a mapping program.")
    for _ in range(2):  # a collection may hold multipolygons
        parts, of = shapely.get_parts(parts, return_index=True)
        kept = kept[of]
    is_area = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & (shapely.area(parts) > 0)
    found, owner = np.unique(ids.take(kept[is_area]).to_numpy(zero_copy_only=False), return_inverse=True)
    order = np.argsort(owner, kind="stable")
    whole = shapely.multipolygons(parts[is_area][order], indices=owner[order]) if len(found) else []
    return dict(zip(found.tolist(), shapely.to_wkb(whole, output_dimension=2), strict=True))
