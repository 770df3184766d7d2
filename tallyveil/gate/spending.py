"""Check, from the measurement files and the spine alone, that the declared noise spends no more than the budget."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.gate.counts import EXAMPLES, Breaches
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.runtime.parquet import write_file
from tallyveil.spec.specification import Specification

KEYS = ["universe", "level", "query", "mechanism"]


def inspect_noise(job: tuple[Specification, Path, Path]) -> Breaches:
    """Each row's noise is one that the budget gives. The folder receives the share that each area spends."""
    specification, path, spent = job
    breaches = Breaches()
    with pq.ParquetFile(path, read_dictionary=KEYS) as file:
        rows = file.read([*KEYS, "variance", "geoid"], use_threads=False).unify_dictionaries()
    shares, rows = np.zeros(len(rows)), rows.append_column("row", pa.array(np.arange(len(rows))))
    groups = rows.group_by([*KEYS, "variance"], use_threads=False).aggregate([("row", "list")])
    for noise, members in zip(groups.drop_columns("row_list").to_pylist(), groups["row_list"], strict=True):
        share = _share(specification, **noise)
        breaches.add("measurements", share is None, [f"{noise['query']} in {path.name} has other noise than is due"])
        shares[members.values.to_numpy()] = share or 0
    areas = ["universe", "level", "geoid"]
    sums = rows.select(areas).append_column("share", pa.array(shares)).group_by(areas, use_threads=False)
    write_file(sums.aggregate([("share", "sum")]), spent / path.name)
    return breaches


def inspect_spending(job: tuple[Specification, ReleaseFolder, Path]) -> Breaches:
    """A record is counted in its leaf and each ancestor, so their shares may add to 1 at most."""
    specification, release, spent = job
    breaches, paths = Breaches(), sorted(spent.glob("*.parquet"))
    with sql.connect(spent) as database:
        for universe in specification.universes if paths else ():
            text = sql.query(
                "gate_spending",
                spent=paths,
                spine=sorted(release.spine.iterdir()),
                universe=universe.name,
                levels=specification.hierarchy.names,
                examples=EXAMPLES,
            )
            count, places = database.execute(text).fetchall()[0]
            breaches.add("measurements", count, [f"{universe.name} in {place}" for place in places or ()])
    return breaches


def _share(
    specification: Specification, universe: str, level: str, query: str, mechanism: str, variance: float
) -> float | None:
    """The share of the universe's budget that buys this noise, for some chain of only children. Else None.

    Laplace noise at an epsilon above 1,200 a query has one variance for every chain, and counts as the shortest.
    """
    budget, names = specification.universe(universe).budget, specification.hierarchy.names
    if budget is None or mechanism != specification.mechanism.value:
        return None
    depth = names.index(level)
    for chain in range(1, len(names) - depth + 1):
        for planned, amount in budget.spending(depth, chain):
            if planned.name == query and math.isclose(
                variance, specification.noise(specification.universe(universe), planned, amount).variance
            ):
                return float(amount / budget.amount)
    return None
