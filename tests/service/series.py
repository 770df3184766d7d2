"""A register so small that a release of it takes seconds, with one input file a period."""

import os
import time

import numpy as np

CONFIG = """
dataset = "{dataset}"

[input]
persons = "{persons}"
areas = "areas.csv"

[geography]
root = "country"
levels = [{{ name = "region" }}, {{ name = "town" }}]

[persons]
invariant_total = "country"
attributes.sex = {{ values = ["f", "m"], labels = ["{label}", "Male"] }}
attributes.age = {{ bands = [0, 18, 65] }}

[budget]
rho = 1
"""
TOWNS = [(region, f"{region}-{town}") for region in ("north", "south") for town in ("ash", "elm", "oak", "yew")]


def write_register(folder, dataset="register", persons="incoming/{period}.csv", extra="", label="Female"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "areas.csv").write_text("region,town\n" + "".join(f"{region},{town}\n" for region, town in TOWNS))
    os.utime(folder / "areas.csv", (time.time() - 3600,) * 2)
    config = folder / "register.toml"
    config.write_text(CONFIG.format(dataset=dataset, persons=persons, label=label) + extra)
    return config


def deliver(path, people, age_seconds=3600):
    """Write a period's persons, as if that had ended `age_seconds` ago."""
    random = np.random.default_rng(people)
    rows = [(*TOWNS[random.integers(len(TOWNS))], "fm"[random.integers(2)], random.integers(90)) for _ in range(people)]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".delivery")
    draft.write_text("region,town,sex,age\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    os.utime(draft, (time.time() - age_seconds,) * 2)
    return draft.replace(path)
