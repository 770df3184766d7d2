"""Time this working tree against an earlier commit, side by side, from the command line.

python benchmarks/speedup.py FOLDER CASE [CASE ...] [--against 11b98a4] [--rounds N] [--python] [--then COMMAND]

A case is `country-PEOPLE` for the US preset, `census-PEOPLE`, or a configuration's path with any options of `release`.
Both versions are laid out as pip would install them, and run by turns on this environment's libraries. FOLDER keeps the
synthetic countries between runs, and each version for as long as its source is the same.
"""

import argparse
import compileall
import hashlib
import shlex
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

from watching import Usage, watch

REPOSITORY = Path(__file__).resolve().parent.parent
STYLES = {"country": [], "census": ["--style", "census"]}
FROM_PYTHON = "import sys, tallyveil; tallyveil.release(*sys.argv[1:3], period=(sys.argv[4:] or [None])[0])"


def install(source: Path, folder: Path) -> Path:
    """The packages of a checkout, with bytecode. A new copy has no compiled kernel."""
    packages = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    files = sorted(path for name in packages["package-dir"].values() for path in (source / name).rglob("*.*"))
    texts = (path.read_bytes() for path in files if "__pycache__" not in path.parts)
    target = folder / f"library-{hashlib.sha256(b''.join(texts)).hexdigest()[:12]}"
    if not target.exists():
        for package, name in packages["package-dir"].items():
            place = Path(target, *package.split("."))
            shutil.copytree(source / name, place, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(target, quiet=1)
    return target


def install_commit(commit: str, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "source.tar")
        subprocess.run(["git", "-C", REPOSITORY, "archive", "--output", archive, commit], check=True)
        shutil.unpack_archive(archive, Path(scratch, "source"))
        return install(Path(scratch, "source"), folder)


def words_of(case: str, folder: Path, earlier: Path) -> list[object]:
    """The configuration and its options. The earlier version invents a country, so that both can read it."""
    style, _, people = case.partition("-")
    if style not in STYLES:
        config, *options = shlex.split(case)
        return [Path(config).absolute(), *options]
    if not (folder / case).exists():
        with tempfile.TemporaryDirectory() as scratch:
            watch(Path(scratch), "synth", *STYLES[style], "--people", people, "--out", folder / case, library=earlier)
    return [folder / case / "release.toml"]


def measure(library: Path, words: list[object], commands: list[str]) -> dict[str, Usage]:
    """A release in a new workspace, and then each of the commands."""
    with tempfile.TemporaryDirectory(dir=library.parent) as temporary:
        scratch, release = Path(temporary), Path(temporary, "release")
        found = {"release": watch(scratch, "release", *words, "--out", release, library=library)}
        for number, command in enumerate(commands):
            places = {"CONFIG": words[0], "RELEASE": release, "OUT": scratch / f"out-{number}"}
            found[command] = watch(scratch, *(places.get(word, word) for word in command.split()), library=library)
    return found


def median(usages: list[Usage]) -> Usage:
    return sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="+", metavar="CASE")
    parser.add_argument("--against", default="11b98a4")
    parser.add_argument("--rounds", type=int, default=1, help="The median is given. A version's first run compiles.")
    parser.add_argument("--python", action="store_true", help="Make each release in one process from Python, too.")
    parser.add_argument("--then", action="append", default=[], help="Such as 'evaluate CONFIG RELEASE --out OUT'.")
    arguments = parser.parse_args()
    (folder := arguments.folder.resolve()).mkdir(parents=True, exist_ok=True)
    libraries = [install_commit(arguments.against, folder), install(REPOSITORY, folder)]
    for case in arguments.cases:
        words = words_of(case, folder, libraries[0])
        rounds = [[measure(each, words, arguments.then) for each in libraries] for _ in range(arguments.rounds)]
        for command in rounds[0][0]:
            before, now = (median([usages[command] for usages in runs]) for runs in zip(*rounds, strict=True))
            print(f"{case}, {command}: {before.seconds / now.seconds:.2f} times as fast")
            print(f"  before: {before}\n  now:    {now}", flush=True)
        if arguments.python:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                given = [words[0], Path(scratch, "release"), *words[1:]]
                usage = watch(Path(scratch), *given, library=libraries[1], script=FROM_PYTHON)
            print(f"  Python: {usage}", flush=True)


if __name__ == "__main__":
    main()
