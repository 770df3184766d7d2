"""Boundaries: from a GeoJSON file as people have it, through a release, to its site."""

import json

import pandas as pd
import pytest
import shapely
from programmes import invent, programme, release
from published.reader import saved, squares

import tallyveil
from tallyveil.findings import Note
from tallyveil.geography.public import BOUNDARIES
from tallyveil.inputs import boundaries
from tallyveil.published.opening import Published

TOWNS = ["t0-000", "t0-001", "t1-000", "t2-000", "t2-001"]
PLAIN = [("town", town, at, at + 1) for at, town in enumerate(TOWNS)]


def read(folder, path):
    """Each outline's level, id, and left and right edges; and the notes."""
    opened, said = Published.open(folder), []
    rows = boundaries.read_boundaries(path, opened.manifest.specification.hierarchy, opened, said.append).to_pylist()
    found = [(row["level"], row["geoid"], *shapely.from_wkb(row["shape"]).bounds[::2]) for row in rows]
    return found, [finding.kind for finding in said]


def with_properties(document, **columns):
    for at, feature in enumerate(document["features"]):
        feature["properties"] |= {name: values[at] for name, values in columns.items()}
    return document


def joined(*documents):
    return {"features": [feature for document in documents for feature in document["features"]]}


@pytest.mark.parametrize(
    "document",
    [
        squares(TOWNS, "TOWN"),
        squares([f" {town.upper()}" for town in TOWNS], "TWN24CD"),
        with_properties(squares(TOWNS, "code"), region=[town[:2].replace("t", "r") for town in TOWNS]),
        squares([*TOWNS, "abroad"]),
        joined(squares(["r0", "r1", "r2"], level="region"), squares(TOWNS, level="Town")),
        {
            "features": [
                each | {"id": each["properties"]["geoid"], "properties": None} for each in squares(TOWNS)["features"]
            ]
        },
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_have_it_reads_as_a_plain_one(published, tmp_path, document, encoding):
    (tmp_path / "b.json").write_text(json.dumps(document | {"name": "Ærø"}, ensure_ascii=False), encoding)
    assert read(published, tmp_path / "b.json") == (PLAIN, [])


def test_codes_that_repeat_are_read_with_their_parents_and_pieces_are_joined(gridded, tmp_path):
    document = with_properties(squares([1, 2.0, "01", 2, 2], "town"), region=[1, 1, 2, 2, 2])
    found, said = read(gridded, saved(document, tmp_path / "b.json"))
    assert [row[1:] for row in found] == [("1/1", 0, 1), ("1/2", 1, 2), ("2/1", 2, 3), ("2/2", 3, 5)] and not said


def test_a_feature_is_never_taken_for_an_area_of_another_level_or_parent(tmp_path):
    areas = pd.DataFrame({"region": ["1", "1", "2", "2"], "town": ["1", "2", "3", "4"]})
    inputs = {"areas": areas, "persons": invent(40)["persons"].assign(region="1", town="2")}
    out, path = release(programme(), inputs, tmp_path / "out"), tmp_path / "b.json"
    with pytest.raises(tallyveil.ConfigError, match="property level"):
        read(out, saved(squares([1, 2, 3, 4]), path))
    regions = [("region", "1", 0, 1), ("region", "2", 1, 2)]
    assert read(out, saved(squares([1, 2, 3, 4], level="region"), path)) == (regions, [])
    abroad = with_properties(squares([1, 2, 3, 3, 4], "town"), region=[1, 1, 7, 2, 7])
    assert read(out, saved(abroad, path))[0][2:] == [("town", "3", 3, 4)]


def test_a_larger_level_will_do_and_a_gap_is_noted(published, tmp_path):
    found, said = read(published, saved(squares(["r0", "r2"], "region"), tmp_path / "b.json"))
    assert (found, said) == ([("region", "r0", 0, 1), ("region", "r2", 1, 2)], [Note.boundaries_incomplete])


def with_geometry(geometry):
    return {"features": [each | {"geometry": geometry} for each in squares(TOWNS)["features"]]}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"type": "Topology", "objects": {}}, "TopoJSON"),
        ([1], "GeoJSON"),
        ({"features": []}, "geoid"),
        (squares(["a", "b"]), "geoid"),
        (with_properties(squares(TOWNS, "old"), new=TOWNS[::-1]), "both old and new"),
        (with_properties(squares(TOWNS, "town"), geoid=TOWNS[::-1]), "both geoid and town"),
        (with_properties(squares(TOWNS[:2], "TWN24CD"), region=["r0", "r0"]), "features that differ"),
        (with_geometry({"type": "Point", "coordinates": [1, 2]}), "no polygons"),
        (with_geometry(None), "no polygons"),
        (with_geometry({"type": "Polygon", "coordinates": [[1, 2]]}), "feature 1"),
    ],
)
def test_a_file_that_cannot_be_read_in_one_way_is_refused(published, tmp_path, document, cause):
    with pytest.raises(tallyveil.ConfigError, match=cause):
        read(published, saved(document, tmp_path / "b.json"))


def test_numbers_of_rows_are_not_taken_for_codes_and_a_huge_file_is_not_read(gridded, tmp_path, monkeypatch):
    for document in (squares([2, 1], "id"), squares([1, 2, 5], "row"), squares([2, 1, 90], "OBJECTID")):
        with pytest.raises(tallyveil.ConfigError, match="geoid"):
            read(gridded, saved(document, tmp_path / "b.json"))
    monkeypatch.setattr(boundaries, "LARGEST", 10)
    with pytest.raises(tallyveil.ConfigError, match="Simplify"):
        read(gridded, tmp_path / "b.json")


def test_a_release_keeps_only_the_outlines_and_never_just_those_of_inhabited_areas(command, tmp_path):
    inputs, path = invent(400, (2, 1, 2)), tmp_path / "b.json"
    inputs["persons"] = inputs["persons"][inputs["persons"].town != TOWNS[1]]
    config = programme(input={"boundaries": str(path)}, budget={"rho": 50})
    inhabited = saved(squares(sorted({*inputs["persons"].town})), path)
    with pytest.raises(tallyveil.TallyveilError) as refusal:
        release(config, inputs, tmp_path / "refused", seed=None)
    assert refusal.value.findings == ("boundaries_of_inhabited_areas",)

    inhabited = inhabited.rename(tmp_path / "inhabited.json")
    saved(squares(TOWNS, population=123456), path)
    out = release(config, inputs, tmp_path / "out", seed=None)
    assert command("reconcile", out, "--out", tmp_path / "again", "--workers", 1)[0] == 0
    for folder in (out, tmp_path / "again"):
        rows = pd.read_parquet(folder / BOUNDARIES)
        assert [*rows] == ["level", "geoid", "shape"] and rows.geoid.tolist() == TOWNS
    status, said = command("export", out, "--format", "site", "--boundaries", inhabited)
    assert status == 2 and "boundaries_of_inhabited_areas" in said
    assert command("export", out, "--format", "site")[0] == 0 and any(tmp_path.glob("out-site/data/shapes/2-*"))
