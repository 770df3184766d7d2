import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def office(request, tmp_path, monkeypatch):
    """The folder that a format version left behind, as the working folder and with its own workspace."""
    version = getattr(request, "param", 1)
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path / "office")
    monkeypatch.setenv("TALLYVEIL_HOME", str(tmp_path / "office" / "workspace"))
    return tmp_path / "office"
