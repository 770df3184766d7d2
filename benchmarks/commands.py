"""Time every command that takes a configuration or a release, and every export, from the command line.

python benchmarks/commands.py FOLDER CONFIG [OPTION OF release ...]

It works in a new workspace inside FOLDER. A command that refuses the release, as an export may, is reported as such.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from watching import watch

FORMATS = "site", "csv", "long", "xlsx", "jsonstat", "sdmx", "px", "pl"


def timed(name: str, scratch: Path, *words: object) -> None:
    try:
        usage = watch(scratch, *words)
    except SystemExit:
        print(f"{name}: refused", flush=True)
    else:
        print(f"{name}: {usage.seconds:.1f} s, {usage.memory:.1f} GiB", flush=True)


def main() -> None:
    folder, *config = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        scratch, release = Path(temporary), Path(temporary, "release")
        timed("check", scratch, "check", *config)
        timed("plan", scratch, "plan", *config, "--out", scratch / "plan.html")
        timed("release", scratch, "release", *config, "--out", release)
        timed("verify", scratch, "verify", release)
        timed("evaluate", scratch, "evaluate", config[0], release, "--out", scratch / "evaluation")
        leaves = pq.read_table(min((release / "spine").iterdir())).columns[-1]
        timed("query", scratch, "query", release, *leaves[:10].to_pylist())
        for form in FORMATS:
            timed(f"export {form}", scratch, "export", release, "--format", form, "--out", scratch / form)
            shutil.rmtree(scratch / form, ignore_errors=True)


if __name__ == "__main__":
    main()
