"""Release synthetic countries from the command line, and measure time, memory, disk and the floor.

python benchmarks/scale.py FOLDER PEOPLE [PEOPLE ...] [--estimator NAME] [--replicates N] [--evaluate]

FOLDER keeps the countries between runs. Each release and its workspace are deleted once they are measured. One that
is cut off is resumed by the same command, which says so.
"""

import argparse
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from watching import GIB, Usage, size_of, watch

from tallyveil.privacy.bits import RandomBits
from tallyveil.spec.options import ESTIMATORS, Options
from tallyveil.synth import synthesize

CHUNK = 1 << 24
# The cost of encoding the outputs is estimated from one file in so many.
ENCODE_EVERY = 10


def country_of(folder: Path, people: int) -> Path:
    country = folder / f"country-{people}"
    if not country.exists():
        synthesize(country, people)
    return country


def floor(country: Path, release: Path) -> dict[str, float]:
    """Seconds, on every core, to read the input, draw two bytes for each measurement, and write as many bytes."""
    cores, seconds = len(os.sched_getaffinity(0)), {}
    files = sorted(release.rglob("*.parquet"))
    groups = [pq.read_metadata(path) for path in files if path.parent.name == "measurements"]
    draws = sum(
        metadata.row_group(g).column(6).num_values for metadata in groups for g in range(metadata.num_row_groups)
    )
    block = RandomBits().words(CHUNK, "u1")

    def read(path: Path) -> None:
        for _ in pq.ParquetFile(path, read_dictionary=pq.read_schema(path).names).iter_batches(1 << 20):
            pass

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for _ in range(size_of(release) // CHUNK + 1):
                file.write(block.data)
            os.fsync(file.fileno())

    def encode(path: Path) -> float:
        table, start = pq.read_table(path, use_threads=False), time.thread_time()
        pq.write_table(table, pa.MockOutputStream(), compression="zstd", write_statistics=False)
        return time.thread_time() - start

    with ThreadPoolExecutor(cores) as pool:
        for name, function, jobs in (
            ("read", read, sorted(country.rglob("*.parquet"))),
            ("random bytes", lambda _: RandomBits().words(CHUNK, "u1").size, range(2 * draws // CHUNK + 1)),
            ("write", write, [release.with_name("floor")]),
        ):
            start = time.monotonic()
            list(pool.map(function, jobs))
            seconds[name] = time.monotonic() - start
        sample = files[::ENCODE_EVERY]
        share = sum(path.stat().st_size for path in sample) / sum(path.stat().st_size for path in files)
        seconds["encode"] = sum(pool.map(encode, sample)) / share / cores
    return seconds


def run(people: int, arguments: argparse.Namespace) -> Usage:
    country, scratch = country_of(arguments.folder, people), arguments.folder / f"release-{people}"
    config, release = country / "release.toml", scratch / "release"
    if scratch.exists():
        print(f"Resuming {scratch}: the figures leave out the work that it had done.")
    scratch.mkdir(exist_ok=True)
    options = ["--estimator", arguments.estimator, "--replicates", arguments.replicates]
    usage = watch(scratch, "release", config, "--out", release, *options)
    print(f"\n{people:,} people: {usage}")
    sizes = {path.name: size_of(path) / GIB for path in sorted(release.iterdir()) if path.is_dir()}
    print(f"release: {size_of(release) / GIB:.2f} GiB;", ", ".join(f"{name} {gib:.2f}" for name, gib in sizes.items()))
    print(f"report: {(release / 'report.html').stat().st_size / 1e6:.2f} MB")
    print("families:", json.loads((release / "solving.json").read_bytes())["families"])
    parts = floor(country, release)
    encoded = sum(parts.values())
    print("floor:", ", ".join(f"{name} {took:.1f} s" for name, took in parts.items()))
    bare = encoded - parts["encode"]
    print(f"ratio to the floor: {usage.seconds / bare:.1f}; with encoding {usage.seconds / encoded:.1f}\n", flush=True)
    if arguments.evaluate:
        print("evaluate:", watch(scratch, "evaluate", config, release, "--out", scratch / "evaluation"))
    shutil.rmtree(scratch)
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("people", type=int, nargs="+")
    parser.add_argument("--estimator", choices=ESTIMATORS, default=Options.estimator)
    parser.add_argument("--replicates", type=int, default=0)
    parser.add_argument("--evaluate", action="store_true", help="Measure `tallyveil evaluate` on each release too.")
    arguments = parser.parse_args()
    (first, *others) = [run(people, arguments) for people in arguments.people]
    for people, usage in zip(arguments.people[1:], others, strict=True):
        slower, larger = usage.seconds / first.seconds, usage.memory / first.memory
        print(f"{people:,} against the first: {slower:.1f} times the time, {larger:.2f} the memory")


if __name__ == "__main__":
    main()
