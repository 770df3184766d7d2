"""Release an amount, and compare its sums, means and quantiles with those of the records.

python benchmarks/amounts.py PERSONS [--seeds N] [--rho RHO] [--case NAME ...]

PERSONS is a Parquet file with the columns state, puma, age, sex, education and income, such as NIST's excerpt of the
American Community Survey. It prints the figures of docs/statistics.md, as means over the seeds. The rival is a clipped
sum with noise of its own, over a count that is exact. It gets the part of the budget that the areas' level has.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import tallyveil
from tallyveil.published.opening import Published

LEVELS, QUANTILES = ["nation", "state", "puma"], {"median": 0.5, "top": 0.9}


def cases(persons: pd.DataFrame) -> dict[str, tuple[pd.Series, dict, list[str]]]:
    """Each case's values, its attribute, and what its statistics are `by`."""
    income, chance = persons.income, np.random.default_rng(0).lognormal(0, 0.5, len(persons))
    wealth = (np.sign(income) * 60_000 * (income.abs() / 30_000) ** 1.5 * chance - 2_000 * (persons.age < 30)).round(2)
    return {
        "income": (income, {"amount": [0, 1_500_000]}, []),
        "wealth": (wealth, {"amount": [-100_000, 20_000_000]}, []),
        "generous bound": (income, {"amount": [0, 100_000_000]}, []),
        "by education": (income, {"amount": [0, 1_500_000]}, ["education"]),
        "income bands": (
            income.clip(0),
            {"bands": [0, 10_000, 25_000, 50_000, 100_000, 200_000], "maximum": 10**7},
            [],
        ),
        "age bands": (persons.age, {"bands": [*range(0, 90, 5)], "maximum": 120}, []),
        "broad ages": (persons.age, {"bands": [0, 15, 25, 45, 65], "maximum": 120}, ["sex"]),
    }


def figures(persons: pd.DataFrame, attribute: dict, by: list[str], rho: float, seed: int) -> Iterator[dict]:
    codes = {name: sorted(persons[name].unique()) for name in by}
    statistics = {"sum": {"sum": "x"}, "mean": {"mean": "x"}} | {
        k: {"quantile": "x", "at": v} for k, v in QUANTILES.items()
    }
    config = {
        "dataset": "amounts",
        "budget": {"rho": rho},
        "geography": {"levels": [{"name": level} for level in LEVELS[1:]]},
        "persons": {
            "attributes": {k: {"values": v} for k, v in codes.items()} | {"x": attribute | {"unknown": "none"}}
        },
        "tables": {name: table | {"by": by} for name, table in statistics.items()}
        | ({} if "amount" in attribute else {"counts": {"by": [*by, "x"]}}),
    }
    with tempfile.TemporaryDirectory() as folder:
        inputs = {"persons": persons[[*LEVELS[1:], *by, "x"]], "areas": persons[LEVELS[1:]].drop_duplicates()}
        out = tallyveil.release(
            config, Path(folder, "out"), seed=seed, home=Path(folder, "home"), say=lambda _: None, **inputs
        )
        values, ends = (tallyveil.read_tables(out, *statistics, intervals=each) for each in (False, True))
        shares = Published.open(out).manifest.specification.persons.budget.level_shares
    low, high = attribute.get("amount", (-np.inf, np.inf))
    clipped = persons.assign(nation="all", x=persons.x.clip(low, high))
    for name in statistics:
        for level, share in zip(LEVELS, shares, strict=True):
            grouped = clipped.groupby([level, *by]).x
            true = grouped.quantile(QUANTILES[name]) if name in QUANTILES else grouped.agg(name)
            rows, bounds = (each[name].set_index(["level", "geoid"]).loc[level] for each in (values, ends))
            index = pd.MultiIndex.from_product([rows.index, *codes.values()]) if by else rows.index
            true, made = true.reindex(index).to_numpy(), rows.to_numpy()[:, len(by) :].ravel()
            first, last = bounds.to_numpy()[:, 2 * len(by) :].reshape(-1, 2).T
            stated, usual = np.isfinite(true) & ~(np.isnan(first) & np.isnan(last)), (true > 0) & (made > 0)
            found = {
                "error %": 100 * np.abs(made / true - 1)[usual].mean() if usual.any() else np.nan,
                "bias %": 100 * (made / true - 1)[usual].mean() if usual.any() else np.nan,
                "covered": (~(true < first) & ~(true > last))[stated].mean(),
                "margin %": 100 * np.nanmedian(((last - first) / 2 / true)[usual]) if usual.any() else np.nan,
            }
            if name == "mean" and usual.sum() > 5:
                found["slope"] = np.polyfit(np.log(true[usual]), np.log(made[usual]), 1)[0]
                noise = (high - low) / np.sqrt(rho * float(share)) * np.sqrt(2 / np.pi)
                rival = 100 * (noise / grouped.sum().reindex(index).to_numpy())[usual].mean()
                found |= {"rival %": rival} if "amount" in attribute else {}
            yield {"table": name, "level": level} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("persons", type=Path, metavar="PERSONS")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rho", type=float, default=1)
    parser.add_argument("--case", action="append", metavar="NAME")
    arguments = parser.parse_args()
    persons = pd.read_parquet(arguments.persons)
    for name, (values, attribute, by) in cases(persons).items():
        if name in (arguments.case or [name]):
            seeds, records = range(1, 1 + arguments.seeds), persons.assign(x=values)
            rows = pd.DataFrame(row for seed in seeds for row in figures(records, attribute, by, arguments.rho, seed))
            means = rows.groupby(["table", "level"], sort=False).mean().drop("state", level="level")
            print(name, means.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
