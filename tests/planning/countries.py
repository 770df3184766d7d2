"""Random countries for the planner's tests, and the real errors of their releases."""

import math
import random
import string
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from censuses import PRISON, Census, block

from tallyveil.planning.plan import make_plan, public_geography
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import load_config

NAMES = string.digits + string.ascii_lowercase


def country(states, counties, seed=0, **settings):
    """Families of one to seven blocks, a prison in some, places that cut across counties, and one lone county."""
    draw, blocks = random.Random(seed), {}
    for state in NAMES[:states]:
        for county in NAMES[: 1 if state == "0" else counties]:
            for digit in NAMES[: draw.randint(1, 7)]:
                blocks[state + county + digit] = block(
                    adults=draw.randint(20, 60),
                    children=draw.randint(5, 20),
                    homes=draw.randint(10, 20),
                    vacant=draw.randint(5, 10),
                    facilities={PRISON: 30} if draw.random() < 0.3 else None,
                    place=state + draw.choice(NAMES[:counties]) if draw.random() < 0.9 else "",
                )
    return Census(blocks, **settings)


def planned(config, *targets, epsilons=(), reserve=0.02):
    return make_plan(load_config(config), Workspace.open(), targets, epsilons, reserve)


def own_spine(config):
    with public_geography(config, Workspace.open()) as (_, spines):
        return next(spines)


def pasted(config, configuration):
    """What the plan tells a user to do: delete the budget's sections, and add the proposal at the end."""
    kept, keep = [], True
    for line in config.read_text().splitlines():
        if line.strip().startswith("["):
            keep = not line.strip().endswith("budget]")
        kept += [line] * keep
    path = config.with_name("pasted.toml")
    path.write_text("\n".join(kept) + "\n" + configuration)
    return path


def assert_predicts(plan, release, universe="persons"):
    """Returns how many figures were compared."""
    compared = 0
    for table in plan.specification.estimated_tables(universe=plan.specification.universe(universe)):
        for level, rows in pd.read_parquet(release / "estimates" / table.name).groupby("level"):
            stated, accuracy = rows.filter(regex="_se$").to_numpy(), plan.present.accuracy[table.name, level]
            if accuracy.is_noisy:
                expected = math.sqrt(np.mean(stated[stated > 0.05] ** 2))
                assert accuracy.standard_error == pytest.approx(expected, rel=0.005), (table.name, level)
                compared += 1
    return compared


@dataclass
class Errors:
    """A release's counts less the census's, for any level or for places."""

    census: Census
    release: object

    def of(self, table, level, folder="estimates"):
        """Areas by lines. Every area is summed from its blocks, whose estimates add up to it."""
        universe, lines = self.census.tables()[table]
        blocks = pd.read_parquet(self.release / folder / table).query("level == 'block'").set_index("geoid")
        counts = blocks.filter(regex=r"\d$")
        records = [getattr(self.census.blocks[geoid], universe) for geoid in counts.index]
        truth = np.array([[sum(n for cell, n in cells.items() if line(cell)) for line in lines] for cells in records])
        if level == "place":
            areas = [self.census.blocks[geoid].place or None for geoid in counts.index]
        else:
            areas = ["in " + geoid[: self.census.levels[level]] for geoid in counts.index]
        return (counts - truth).groupby(np.array(areas, object)).sum().to_numpy()
