"""The tutorial and the Python page, run as they are printed."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from messages import mentions

import tallyveil
from tallyveil.findings import Note, Stop
from tallyveil.spec.config import config_from

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorial(tmp_path, command):
    shutil.copytree(ROOT / "examples" / "register", tmp_path / "examples" / "register")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ["bash", "-ec", "".join(blocks("tutorial.md", "sh"))]
    run = subprocess.run(
        script, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, encoding="utf-8", timeout=900
    )
    assert run.returncode == 0, run.stderr
    assert set("".join(blocks("tutorial.md", "text")).splitlines()) <= set(run.stdout.splitlines())
    folder = tmp_path / "my-register"
    assert json.loads((folder / "release" / "manifest.json").read_text())["private"]
    assert len(tallyveil.read_tables(folder / "release", level="district")["persons"]) == 53
    assert (folder / "release.xlsx").exists() and (folder / "release-csv" / "column-labels.csv").exists()
    assert (folder / "areas.csv").read_bytes() == (ROOT / "examples" / "register" / "areas.csv").read_bytes()
    assert command("check", folder / "release.toml")[0] == 0


def test_the_python_page(tmp_path):
    script = "".join(blocks("python.md", "python")) + "import sys\nassert 'prefect' not in sys.modules"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert mentions(run.stdout, "persons", "column age", "line 1, 2, 3, 4")


def test_the_public_names():
    rows = re.findall(r"^\| `(tallyveil[\w.]*)` \| (.*?) \|", (ROOT / "docs" / "python.md").read_text(), re.MULTILINE)
    listed = {module: re.findall(r"`(\w+)`", public) for module, public in rows}
    assert sorted(listed["tallyveil"]) == sorted(tallyveil.__all__)
    for module, public in listed.items():
        assert all(callable(getattr(importlib.import_module(module), name)) for name in public)


def test_the_readmes_programme_loads():
    specification = config_from(tomllib.loads(blocks("../README.md", "toml")[0]), ROOT).specification
    assert [universe.name for universe in specification.universes] == ["persons", "households"]


def test_every_finding_is_explained():
    pages = "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("findings.md", "surveys.md"))
    assert [kind.name for kind in (*Stop, *Note) if f"`{kind.name}`" not in pages] == []


def test_no_finding_stops_the_real_data(shared_data, command):
    periods = {"norway": ["--period", "2020"], "yilan": ["--period", "2014-04"]}
    for config in [*shared_data.glob("*/release*.toml"), *shared_data.glob("*/households.toml")]:
        status, said = command("check", config, *periods.get(config.parent.name, ()))
        assert status == 0, said
