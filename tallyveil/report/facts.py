"""Everything that the data-quality report says, as the document that `report.json` holds."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tallyveil.estimate.exact import published_exactly
from tallyveil.estimate.solution import Solution
from tallyveil.findings import Stop
from tallyveil.geography.names import AreaNames
from tallyveil.geography.tree import Tree
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.privacy.accounting import Mechanism, guarantee_of
from tallyveil.published.manifest import Manifest
from tallyveil.report.accuracy import accuracy_of
from tallyveil.report.change import change_of
from tallyveil.report.movement import movements, worked_family
from tallyveil.runtime.workspace import is_disk_full
from tallyveil.spec.protection import FALSE_POSITIVES, WORDS, Strength, strength_of, unprotected
from tallyveil.spec.schema import BudgetSection
from tallyveil.spec.specification import Specification

FORMAT_VERSION = 1
TOTALS_SHOWN = 60
FROM_MANIFEST = (
    *("software", "dataset", "period", "revision", "private", "mechanism", "rho", "epsilon", "delta"),
    *("estimator", "solver", "gate", "solving", "margins_of_error", "spent_in_all", "measured_on", "review"),
)
HOUSEHOLD_SIZES = (2, 4, 6)
# Each with its rho, or its pure epsilon. `docs/privacy.md` gives the sources.
KNOWN = {
    "Wikipedia's page views by country (one device, one day)": (Mechanism.GAUSSIAN, "0.015"),
    "US 2020 census, redistricting data": (Mechanism.GAUSSIAN, "2.63"),
    "Israel's register of births in 2014": (Mechanism.LAPLACE, "9.98"),
}


def facts_of(manifest: Manifest, release: ReleaseFolder, solution: Solution, cores: int = 1) -> dict[str, Any]:
    """The facts of the staged files, and of the counts behind them."""
    specification, measurements = manifest.specification, release.measurements
    facts: dict[str, Any] = {"format_version": FORMAT_VERSION}
    stated = manifest.as_json()
    facts |= {key: stated[key] for key in FROM_MANIFEST}
    facts |= {"levels": _levels(specification, solution.tree), "budget": _budget(specification), "omitted": []}
    facts["accepted"] = [
        {"name": name, "finding": Stop[name].value if name in Stop.__members__ else name, "reason": reason}
        for name, reason in manifest.accepted.items()
    ]
    facts |= {"protection": protection_of(manifest), "accuracy": accuracy_of(manifest)}
    if specification.persons.cells.measure == "tables":
        facts["programme"] = _programme(specification)
    if specification.households:
        facts["households"] = _whole_households(specification)
    if untied := specification.untied:
        facts["untied_attributes"] = untied

    def family() -> dict[str, Any] | None:
        found = worked_family(specification, solution, measurements)
        return asdict(found) if found else None

    sections: dict[str, Callable[[], object]] = {
        "published_exactly": lambda: published_exactly(specification, solution.tree, release.groupings),
        "invariants": lambda: _invariants(specification, solution.tree, release),
        "movement": lambda: [asdict(row) for row in movements(specification, solution, measurements)],
        "worked_family": family,
        "change": lambda: (change := change_of(manifest, release)) and asdict(change),
    }
    with ThreadPoolExecutor(cores) as pool:
        sections = {name: pool.submit(section).result for name, section in sections.items()}
    sections["area_names"] = lambda: _names_shown(facts, AreaNames.read(release))
    for name, section in sections.items():
        try:
            facts[name] = section()
        except Exception as error:
            # Files that failed the gate may be unreadable, and the verdict must still show.
            if is_disk_full(error) or manifest.gate.passed:
                raise
            facts[name] = None
            facts["omitted"].append(name)
    return facts


def _names_shown(facts: dict[str, Any], names: AreaNames) -> dict[str, dict[str, str]]:
    """The names of the areas that the other sections list, by level and id."""
    shown: list[tuple[str, str]] = []
    if exact := (facts["invariants"] or {}).get("population"):
        shown += [(exact["level"], area["geoid"]) for area in exact["first"]]
    if family := facts["worked_family"]:
        shown += [(family["parent_level"], family["parent"]), *((family["level"], c) for c in family["children"])]
    if change := facts["change"]:
        shown += [(level["level"], each["area"]) for level in change["levels"] for each in level["largest"]]
    named: dict[str, dict[str, str]] = {}
    for level, geoid in shown:
        if (name := names.name(level, geoid)) != geoid:
            named.setdefault(level, {})[geoid] = name
    return named


def _programme(specification: Specification) -> dict[str, Any]:
    """`earlier_rho` is the part of the release's rho that those which it extends have spent."""
    names, earlier = specification.hierarchy.names, specification.earlier
    kept = {table.name: names[table.depth] for table in earlier.tables} if earlier else {}
    tables = [
        {
            "table": t.name,
            "universe": t.universe,
            "by": t.marginal.names,
            "down_to": names[t.depth],
            "earlier_down_to": kept.get(t.name),
        }
        for t in specification.tables
    ]
    return {"tables": tables, "earlier_rho": float(specification.earlier_rho)}


def _whole_households(specification: Specification) -> list[dict[str, float]]:
    guarantees = {size: specification.group_guarantee(size) for size in HOUSEHOLD_SIZES}
    return [{"size": size, "rho": float(each.rho), "epsilon": each.epsilon} for size, each in guarantees.items()]


def _levels(specification: Specification, tree: Tree) -> list[dict[str, Any]]:
    return [
        {
            "level": level,
            "areas": tree.size(depth),
            "measured": int(np.count_nonzero(tree.chains(depth, range(tree.size(depth))))),
        }
        for depth, level in enumerate(specification.hierarchy.names)
    ]


def _budget(specification: Specification) -> list[dict[str, Any]]:
    """`amount` is rho, or epsilon under pure DP. `noise` is a standard deviation, in counts."""
    return [
        {
            "universe": universe.name,
            "amount": float(budget.amount),
            "levels": [
                {
                    "level": level,
                    "share": float(budget.level_shares[depth]),
                    "queries": {
                        query.name: {
                            "share": float(amount / budget.amount),
                            "noise": math.sqrt(specification.noise(universe, query, amount).variance),
                        }
                        for query, amount in budget.spending(depth, 1)
                    },
                }
                for depth, level in enumerate(specification.hierarchy.names)
            ],
        }
        for universe in specification.universes
        if (budget := universe.budget)
    ]


def _invariants(specification: Specification, tree: Tree, release: ReleaseFolder) -> dict[str, Any]:
    depth, residence = specification.persons.invariant_depth, specification.residence
    totals = pq.read_table(release.totals, columns=["geoid", "count"])
    population = {
        "level": specification.hierarchy.names[depth or 0],
        "areas": len(totals),
        "total": int(totals["count"].to_numpy().sum()),
        "first": totals.sort_by("geoid").slice(0, TOTALS_SHOWN).to_pylist(),
    }
    units = zip(residence.labels, tree.units(0, range(1))[0].tolist(), strict=True) if residence else ()
    return {
        "population": None if depth is None else population,
        "units": [{"type": label, "count": count} for label, count in units],
    }


def protection_of(manifest: Manifest) -> dict[str, Any]:
    """`verdict` is that of one person in all that the data set has spent. The `households` are judged likewise."""
    specification, lifetime = manifest.specification, manifest.provenance.lifetime
    spent = lifetime.rho if lifetime else Fraction(0)
    known = {name: guarantee_of(way, Fraction(amount), BudgetSection().delta) for name, (way, amount) in KNOWN.items()}
    revisions = {each.revision for each in lifetime.charges if each.period == manifest.period} if lifetime else set()
    verdict = asdict(strength_of(specification, spent=spent))
    return {
        "false_positives": FALSE_POSITIVES,
        "words": WORDS,
        "unprotected": unprotected(specification),
        "verdict": verdict,
        "release": asdict(strength_of(specification)),
        "in_all": verdict if lifetime else None,
        "households": [{"size": size, **asdict(strength_of(specification, size, spent))} for size in HOUSEHOLD_SIZES],
        "other_revisions": sorted(revisions - {manifest.revision}),
        "known": [{"name": name, **asdict(Strength.of(guarantee))} for name, guarantee in known.items()],
    }
