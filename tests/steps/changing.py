"""A register whose towns each keep a make-up of their own, and change a little from year to year."""

import numpy as np
import pandas as pd

import tallyveil

TOWNS = [(f"r{region}", f"t{region}{town}") for region in range(6) for town in range(10)]
AGES, SEXES = list(range(0, 80, 10)), ["f", "m"]


def document(measure, **changed):
    attributes = {"sex": {"values": SEXES}, "age": {"bands": AGES, "maximum": 120}}
    return {
        "dataset": "register",
        "input": {"count": "count"},
        "budget": {"rho": 0.15},
        "geography": {"levels": [{"name": "region"}, {"name": "town"}]},
        "persons": {"measure": measure, "attributes": attributes},
        "tables": {"age_sex": {"by": ["sex", "age"]}},
    } | changed


def counts_in(year, country=0):
    """Towns by cells. Each year, about one person enters or leaves a cell."""
    random = np.random.default_rng(country)
    counts = random.poisson(random.lognormal(3.7, 0.5, (len(TOWNS), 1)) * random.gamma(6, 1 / 6, (len(TOWNS), 16)))
    for _ in range(year):
        counts = np.maximum(counts + random.poisson(0.5, counts.shape) - random.poisson(0.5, counts.shape), 0)
    return counts


def release(folder, config, year, counts, towns=TOWNS, name=None, **settings):
    cells = [(*town, sex, age) for town in towns for sex in SEXES for age in AGES]
    persons = pd.DataFrame(cells, columns=["region", "town", "sex", "age"]).assign(count=counts.ravel())
    settings = {"seed": 1, "home": folder / "workspace", "say": lambda _: None} | settings
    levels = [level["name"] for level in config["geography"]["levels"]]
    areas = pd.DataFrame(towns, columns=["region", "town"])[levels].drop_duplicates()
    given = {"persons": persons[persons["count"] > 0], "areas": areas}
    return tallyveil.release(config, folder / (name or str(year)), period=str(2020 + year), **given, **settings)


def of_towns(folder, table="age_sex", **content):
    """The rows in order of their ids, without the total's columns."""
    frame = tallyveil.read_tables(folder, table, level="town", **content)[table].set_index("geoid").sort_index()
    values = frame.drop(columns="level").to_numpy(float, na_value=np.nan)
    return values[:, 3 if "changes" in content else 2 if content else 1 :], values[
        :, : 3 if "changes" in content else 2
    ]


def error(folder, counts):
    return np.abs(of_towns(folder)[0] - counts).mean()


def covered(folder, counts):
    ends = of_towns(folder, intervals=True)[0]
    return (ends[:, ::2] <= counts) & (counts <= ends[:, 1::2])
