"""Time the synthetic census programme with and without its households, and the US preset for as many people.

python benchmarks/programme.py FOLDER PEOPLE [PEOPLE ...] [--workers N]

FOLDER keeps the countries between runs, as it does for scale.py. Each release and its workspace are deleted once they
are measured. Times run from the start of the command to its end.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from watching import Usage, watch

from tallyveil.synth import synthesize, synthesize_census

# Each style's folders are named by this and the population.
STYLES = {
    "households": ("census", synthesize_census),
    "persons alone": ("census", synthesize_census),
    "US preset": ("country", synthesize),
}
COMPARED = (("households", "persons alone"), ("persons alone", "US preset"))
WARM_UP_PEOPLE = 2_000


def against(usage: Usage, other: Usage) -> str:
    return f"{usage.seconds / other.seconds:.2f} times the time, {usage.memory / other.memory:.2f} times the memory"


def persons_alone(config: Path) -> Path:
    """A copy of the programme without its households, which end the file."""
    persons, households, _ = config.read_text(encoding="utf-8").partition("\n[households]\n")
    if not households:
        sys.exit(f"{config} has no households. Delete its folder, and it is written again.")
    config.with_name("persons.toml").write_text(persons, encoding="utf-8")
    return config.with_name("persons.toml")


def release(folder: Path, style: str, people: int, workers: int) -> Usage:
    name, write = STYLES[style]
    country = folder / f"{name}-{people}"
    if not country.exists():
        write(country, people)
    config = persons_alone(country / "release.toml") if style == "persons alone" else country / "release.toml"
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        return watch(Path(temporary), "release", config, "--out", Path(temporary, "release"), "--workers", workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("people", type=int, nargs="+")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--no-warm-up", action="store_true", help="The kernels are compiled already.")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for style in () if arguments.no_warm_up else STYLES:
        release(arguments.folder, style, WARM_UP_PEOPLE, workers=1)

    costs: dict[tuple[str, int], Usage] = {}
    for people in arguments.people:
        for style in STYLES:
            costs[style, people] = release(arguments.folder, style, people, arguments.workers)
            print(f"\n{style}, {people:,} people: {costs[style, people]}\n", flush=True)

    first = arguments.people[0]
    for people in arguments.people:
        print(f"{people:,} people on {arguments.workers} workers")
        for style in STYLES:
            print(f"  {style}: {costs[style, people]}")
        for style, other in COMPARED:
            print(f"  {style} against {other}: {against(costs[style, people], costs[other, people])}")
        for style in STYLES if people != first else ():
            print(f"  {style} against {first:,} people: {against(costs[style, people], costs[style, first])}")


if __name__ == "__main__":
    main()
