"""A user who can write neither to the installed package nor to a home folder."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their caches elsewhere")

KERNEL = """
from tallyveil.runtime.compiled import compiled

@compiled
def double(number):
    return 2 * number

print(double(21), "loaded" if double.stats.cache_hits else "compiled")
"""
COMMAND_THEN_CHART = """
from tallyveil.cli import app
app(["ledger"], standalone_mode=False)
import matplotlib
print(matplotlib.get_cachedir())
"""


@pytest.fixture
def run_homeless(tmp_path):
    """Files stand where the folders would be made, which stops root too."""
    for name in ("__pycache__", "blocked"):
        (tmp_path / name).touch()

    def run(source, **variables):
        (tmp_path / "script.py").write_text(source)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_", "MPL"))}
        environment = kept | {"HOME": str(tmp_path / "blocked" / "home")} | variables
        done = subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()[-1]

    return run


def test_compiled_code_is_kept_in_the_private_workspace(run_homeless, home):
    assert [run_homeless(KERNEL), run_homeless(KERNEL)] == ["42 compiled", "42 loaded"]
    assert list((home / "cache").rglob("*.nbc")) and not home.stat().st_mode & 0o077


def test_code_still_runs_with_no_workspace(run_homeless):
    assert run_homeless(KERNEL, TALLYVEIL_HOME="") == "42 compiled"


def test_a_cache_that_the_user_names_is_used(run_homeless, home, tmp_path):
    run_homeless(KERNEL, NUMBA_CACHE_DIR=str(tmp_path / "named"))
    assert list((tmp_path / "named").rglob("*.nbc")) and not home.exists()


def test_commands_give_matplotlib_a_folder_in_the_workspace(run_homeless, home):
    assert run_homeless(COMMAND_THEN_CHART) == str(home / "cache" / "matplotlib")


def test_a_kernel_is_compiled_again_when_a_function_in_another_file_changes(run_homeless, tmp_path):
    callee = "from tallyveil.runtime.compiled import inner\n@inner\ndef factor():\n    return {}\n"
    (tmp_path / "kernel.py").write_text("from callee import factor" + KERNEL.replace("2 * ", "factor() * "))
    results = []
    for factor in (2, 2, 10):
        (tmp_path / "callee.py").write_text(callee.format(factor))
        results.append(run_homeless("import kernel"))
    assert results == ["42 compiled", "42 loaded", "210 compiled"]
