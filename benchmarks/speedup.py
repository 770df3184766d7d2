"""Time this working tree against an earlier commit, side by side, from the command line.

python benchmarks/speedup.py FOLDER [PEOPLE ...] [--against 11b98a4] [--rounds 3]

Both are laid out as pip would install them, and run on this environment's libraries. They take turns on the same
synthetic countries, which FOLDER keeps between runs. A small release is timed `rounds` times, and its median is given.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from scale import country_of

REPOSITORY = Path(__file__).resolve().parent.parent
SMALL = 20_000


def install(source: Path, target: Path) -> Path:
    """The packages of a checkout, with bytecode but no compiled kernel."""
    project = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(
            source / folder, Path(target, *package.split(".")), ignore=shutil.ignore_patterns("__pycache__")
        )
    compileall.compile_dir(target, quiet=1)
    return target


def check_out(commit: str, target: Path) -> Path:
    archive = target.with_suffix(".tar")
    subprocess.run(["git", "-C", REPOSITORY, "archive", "--output", archive, commit], check=True)
    shutil.unpack_archive(archive, target)
    return target


def seconds(library: Path, country: Path, workspace: Path) -> float:
    out = workspace.with_name("release")
    environment = os.environ | {"PYTHONPATH": str(library), "TALLYVEIL_HOME": str(workspace)}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-m", "tallyveil", "release", country / "release.toml", "--out", out]
    start = time.monotonic()
    subprocess.run(command, env=environment, cwd=library, stdout=sys.stderr, check=True)
    took = time.monotonic() - start
    shutil.rmtree(out)
    return took


def compare(name: str, libraries: list[Path], country: Path, rounds: int = 1, used: bool = False) -> None:
    """A `used` workspace has made a release before, but keeps none of its measurements."""
    taken: list[list[float]] = [[] for _ in libraries]
    for _ in range(rounds):
        for library, times in zip(libraries, taken, strict=True):
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                workspace = Path(scratch, "workspace")
                if used:
                    seconds(library, country_of(country.parent, SMALL // 10), workspace)
                times.append(seconds(library, country, workspace))
    earlier, now = map(statistics.median, taken)
    print(f"{name}: {earlier:.1f} s before, {now:.1f} s now, {earlier / now:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("people", type=int, nargs="*")
    parser.add_argument("--against", default="11b98a4")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    small = country_of(folder, SMALL)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        earlier = check_out(arguments.against, Path(scratch, "checkout"))
        libraries = [install(earlier, Path(scratch, "earlier")), install(REPOSITORY, Path(scratch, "now"))]
        compare(f"{SMALL:,} people, first after installing", libraries, small)
        compare(f"{SMALL:,} people, in a new workspace", libraries, small, arguments.rounds)
        compare(f"{SMALL:,} people, in a used workspace", libraries, small, arguments.rounds, used=True)
        for people in arguments.people:
            compare(f"{people:,} people", libraries, country_of(folder, people))


if __name__ == "__main__":
    main()
