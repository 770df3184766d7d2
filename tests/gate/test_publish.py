"""Only what passed the gate is published: whole, and never over anything else."""

import errno
import shutil
import tempfile
from pathlib import Path

import pytest
from gate.corruptions import CENSUS, PERSONS, edited
from messages import naming

import tallyveil
from tallyveil.errors import ConfigError, GateFailed
from tallyveil.published.manifest import hash_files
from tallyveil.published.opening import Published
from tallyveil.runtime import atomic
from tallyveil.runtime.workers import Workers
from tallyveil.steps import validate as validating
from tallyveil.steps.publish import publish


def test_files_that_change_after_the_gate_are_not_published(candidate, tmp_path):
    validating.validate(candidate, Workers())
    edited(PERSONS, {}, CENRACE="02")(candidate.release.path)
    with pytest.raises(GateFailed, match="changed"):
        publish(candidate, tmp_path / "out", Workers())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda out: out.symlink_to("nowhere")])
def test_the_output_is_never_overwritten(make, candidate, tmp_path, home):
    out = tmp_path / "out"
    make(out)
    before = out.lstat()
    with pytest.raises(ConfigError, match=naming(out, "exists")):
        tallyveil.release(CENSUS.write(tmp_path / "input"), out)
    assert not (home / "ledger.sqlite").exists()
    validating.validate(candidate, Workers())  # as if `out` had appeared during the run
    with pytest.raises(ConfigError, match=naming(out, "exists")):
        publish(candidate, out, Workers())
    assert out.lstat() == before


@pytest.fixture
def elsewhere(tmp_path):
    """A folder on another file system."""
    if not Path("/dev/shm").is_dir() or Path("/dev/shm").stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_the_output_appears_whole_on_another_file_system(candidate, elsewhere, monkeypatch):
    out, copy = elsewhere / "out", shutil.copyfile
    files = validating.validate(candidate, Workers()).files
    seen = []

    def interrupted(source, target, **options):
        seen.append(out.exists())
        if len(seen) == len(files):
            raise OSError(errno.EIO, "Input/output error")
        return copy(source, target, **options)

    monkeypatch.setattr(atomic.shutil, "copyfile", interrupted)
    with pytest.raises(OSError, match="Input/output"):
        publish(candidate, out, Workers())
    assert not list(elsewhere.iterdir())
    publish(candidate, out, Workers())
    assert not any(seen)
    assert list(elsewhere.iterdir()) == [out]
    assert hash_files(out, Workers()) == Published.open(out).manifest.files == files
