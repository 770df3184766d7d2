import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def office(tmp_path, monkeypatch):
    """The folder that format version 1 left behind, as the working folder and with its own workspace."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path / "office")
    monkeypatch.setenv("TALLYVEIL_HOME", str(tmp_path / "office" / "workspace"))
    return tmp_path / "office"
