"""A run that cannot fit is refused before it is charged, and one that fills the disk resumes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from censuses import PRISON, Census, assert_obeys_every_rule, block
from messages import mentions

import tallyveil
from tallyveil.runtime.atomic import sha256
from tallyveil.spec.config import load_config
from tallyveil.spec.options import Options
from tallyveil.steps.space import HOPELESS, TIGHT, space_needed

CENSUS = Census(
    {
        "111": block(adults=4, children=2, homes=3, vacant=1),
        "112": block(adults=2, homes=1, facilities={PRISON: 3}),
        "211": block(adults=3, homes=2),
    }
)
# The mounts are private to the command, and end with it.
ON_SMALL_DISKS = 'for disk in "$1" "$2"; do mount -t tmpfs -o size=16m small "$disk" || exit; done; shift 2; exec "$@"'


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_really_full_disk_at_any_step_leaves_a_run_that_resumes_with_one_charge(tmp_path):
    disks = [tmp_path / "near", tmp_path / "far"]
    for disk in disks:
        disk.mkdir()
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISKS, "sh", *disks]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    command = [sys.executable, Path(__file__).with_name("filling.py"), CENSUS.write(tmp_path), *disks]
    done = subprocess.run([*mounted, *command], capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    record = json.loads(done.stdout)

    for (text, charges), disk, fix in zip(record["refusals"], disks, ("TALLYVEIL_HOME", "disk"), strict=True):
        assert mentions(text, disk, fix) and charges == 0
    assert min(record["failures"].values()) >= 2 and record["charges"] == 1
    assert any("(little_space)" in message for message in record["said"])
    released = {(path.name, sha256(path)) for path in (tmp_path / "release/measurements").iterdir()}
    assert {tuple(draw) for draw in record["draws"]} == released
    assert_obeys_every_rule(CENSUS, tmp_path / "release")


def test_a_charged_run_is_never_refused_for_space(tmp_path, monkeypatch):
    config, said = CENSUS.write(tmp_path), []
    with tallyveil.open_release(config, tmp_path / "out", say=said.append) as steps:
        steps.prepare()
        steps.measure()
    assert not any("little_space" in message for message in said)
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert tallyveil.release(config, tmp_path / "out", say=said.append).exists()
    assert any("(little_space)" in message for message in said)


def test_the_estimate_is_near_enough_for_its_thresholds(small_country, small_release, tmp_path, home):
    with tallyveil.open_release(small_country, tmp_path / "out") as steps:
        steps.prepare()
    specification, geography = load_config(small_country).specification, next(home.glob("runs/*/geography"))
    space = space_needed(specification, geography, Options())
    assert HOPELESS * space.release < size(small_release) < TIGHT * space.release
    assert space_needed(specification, geography, Options("bureau")).parts["estimates"] == 0
    few, many = (space_needed(specification, geography, Options(replicates=count)) for count in (5, 25))
    assert space.release < few.release < many.release and space.workspace < few.workspace < many.workspace
