"""Tables in memory, under the same ledger and gate as files."""

import tomllib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from messages import naming
from registers import AREAS, CONFIG, contents, people, spent, write_register

import tallyveil

DOCUMENT = tomllib.loads(CONFIG)


def test_frames_and_files_share_the_ledger(tmp_path, home):
    first = contents(tallyveil.release(write_register(tmp_path), tmp_path / "files"))
    frame = people().replace("", None).astype({"age": float, "district": int, "origin": "category"})
    frame["sex"] = [int(code) if row % 2 else code for row, code in enumerate(frame.sex)]
    for name, persons in {"pandas": frame.set_index("district"), "arrow": pa.table(people())}.items():
        assert contents(tallyveil.release(DOCUMENT, tmp_path / name, persons=persons, areas=AREAS)) == first
    for changes, persons in ({"period": "next"}, people(99)), ({"dataset": "other"}, people()), ({}, people(99)):
        with pytest.raises(tallyveil.TallyveilError) as caught:
            tallyveil.release(DOCUMENT | changes, tmp_path / "more", persons=persons, areas=AREAS)
        assert caught.value.exit_status == 3
    assert spent(home) == 1 and not (tmp_path / "more").exists()


def test_no_step_gets_around_the_gate(tmp_path, home):
    with tallyveil.open_release(DOCUMENT, tmp_path / "out", persons=people(), areas=AREAS) as steps:
        steps.prepare()
        assert spent(home) == 0
        steps.measure()
        steps.reconcile()
        path = next(home.rglob("tables/persons/part-*.parquet"))
        pq.write_table(pq.read_table(path)[1:], path)
        with pytest.raises(tallyveil.GateFailed):
            steps.validate()
        with pytest.raises(RuntimeError, match=naming("reconcile()", "publish()")):
            steps.publish()
        steps.reconcile()
        steps.validate()
    with pytest.raises(RuntimeError, match="closed"):
        steps.validate()
    assert not (tmp_path / "out").exists()


def test_wrong_arguments(tmp_path):
    with pytest.raises(TypeError, match=naming("sed")):
        tallyveil.release(DOCUMENT, tmp_path / "out", sed=1)
    with pytest.raises(tallyveil.ConfigError, match=naming("`persons`", "pandas", "[input]")):
        tallyveil.release(DOCUMENT, tmp_path / "out", persons="people.csv")
