"""A seeded release is as revealing as the records: it is closed to other users, and each of its files says so."""

import json
import os
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from messages import mentions
from registers import write_register

import tallyveil
from tallyveil.outputs.seeded import MARK, destination, is_marked, mark_files
from tallyveil.spec.options import REPLICATES
from tallyveil.steps import measure as measuring

FOLDERS = {
    "errors",
    "intervals",
    "subtotals",
    "areas",
    "spine",
    "invariants",
    "measurements",
    "estimates",
    "tables",
    "microdata",
    "replicates",
}


@pytest.fixture(scope="module", autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(scope="module")
def seeded(tmp_path_factory, open_umask):
    folder = tmp_path_factory.mktemp("seeded")
    return tallyveil.release(
        write_register(folder), folder / "release", seed=1, replicates=REPLICATES[0], home=folder / "workspace"
    )


def is_closed(path):
    return not any(entry.stat().st_mode & 0o077 for entry in [path, *path.rglob("*")])


def marked(release):
    """The Parquet files that another reader finds marked."""
    text = "SELECT file_name FROM parquet_kv_metadata(?) WHERE key = 'warning' AND decode(value) LIKE 'NOT PRIVATE%'"
    return {name for (name,) in duckdb.connect().execute(text, [f"{release}/**/*.parquet"]).fetchall()}


def test_it_is_closed_and_marked_and_verifies(seeded, command):
    files = list(seeded.rglob("*.parquet"))
    assert {path.relative_to(seeded).parts[0] for path in files} == FOLDERS
    assert marked(seeded) == set(map(str, files)) and is_closed(seeded)
    assert json.loads((seeded / "manifest.json").read_text())["spent_in_all"] is None
    assert command("verify", seeded, "--workers", 1)[0] == 0


def test_its_exports_are_closed_and_every_row_of_text_is_marked(seeded, command, tmp_path):
    leaf = pq.read_table(seeded / "spine").columns[-1][0].as_py()
    for name, form in (("csv", "csv"), ("book.xlsx", "xlsx"), ("book", "xlsx")):
        assert command("export", seeded, "--format", form, "--out", tmp_path / "new" / name)[0] == 0
    assert command("query", seeded, leaf, "--out", tmp_path / "new/query.csv")[0] == 0
    assert [is_closed(path) for path in (tmp_path / "new").iterdir()] == [True] * 4
    for path in tmp_path.rglob("*.csv"):
        assert all(line.endswith('"NOT PRIVATE"') for line in path.read_text().splitlines()[1:])


def test_it_is_closed_while_it_is_written_and_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="full"), destination(tmp_path / "out", private=False) as target:
        target.write_text("counts")
        assert target.parent.stat().st_mode & 0o077 == 0
        raise OSError("full")
    assert not list(tmp_path.iterdir())


def test_a_private_release_and_its_export_are_neither(register, command):
    release = register.release()
    assert command("export", release, "--format", "csv")[0] == 0
    assert not marked(release)
    for folder in (release, release.with_name("out-csv")):
        assert all(path.stat().st_mode & 0o044 == 0o044 for path in [folder, *folder.rglob("*")])
    assert not any("PRIVATE" in path.read_text() for path in release.with_name("out-csv").iterdir())


def test_measurements_that_an_earlier_version_left_unmarked_are_marked_by_reconcile(register, command, monkeypatch):
    monkeypatch.setattr(measuring, "MARK", None)
    old, new = register.release(seed=1), register.folder / "again"
    assert not any(map(is_marked, old.glob("measurements/*")))
    assert command("reconcile", old, "--out", new, "--workers", 1)[0] == 0
    assert marked(new) == set(map(str, new.rglob("*.parquet"))) and is_closed(new)
    assert pq.read_table(new / "measurements").equals(pq.read_table(old / "measurements"))


def test_it_does_not_pass_for_private_once_its_manifest_is_tidied(seeded, command, tmp_path):
    copy = shutil.copytree(seeded, tmp_path / "copy")
    document = json.loads((copy / "manifest.json").read_text()) | {"private": True, "seed": None}
    del document["warning"], document["files"]["NOT-PRIVATE.txt"]
    (copy / "NOT-PRIVATE.txt").unlink()
    (copy / "manifest.json").write_text(json.dumps(document))
    status, said = command("export", copy, "--format", "csv")
    assert status == 2 and mentions(said, "NOT PRIVATE", "manifest.json", "seed")


@pytest.mark.parametrize("rows", [0, 1000])
@pytest.mark.parametrize("store_schema", [True, False])
def test_marking_changes_no_value_and_happens_once(tmp_path, rows, store_schema):
    columns = {"id": pa.array(["01", None] * 500).dictionary_encode(), "values": [[n, -n] for n in range(1000)]}
    path = tmp_path / "file.parquet"
    pq.write_table(pa.table(columns).slice(0, rows), path, row_group_size=300, store_schema=store_schema)
    before = pq.read_table(path)
    mark_files([path])
    once = path.read_bytes()
    mark_files([path])
    assert path.read_bytes() == once and pq.read_schema(path).metadata == MARK
    assert pq.read_table(path).equals(before)
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pydict() == before.to_pydict()
