"""The strength of a release's protection, beside the data set's total and releases that others have made."""

from dataclasses import asdict
from fractions import Fraction
from typing import Any

from tallyveil.privacy.accounting import Mechanism, guarantee_of
from tallyveil.published.manifest import Manifest
from tallyveil.spec.protection import FALSE_POSITIVES, WORDS, Strength, strength_of, unprotected
from tallyveil.spec.schema import BudgetSection

HOUSEHOLD_SIZES = (2, 4, 6)
# Each with its rho, or its pure epsilon. `docs/privacy.md` gives the sources.
KNOWN = {
    "Wikipedia's page views by country (one device, one day)": (Mechanism.GAUSSIAN, "0.015"),
    "US 2020 census, redistricting data": (Mechanism.GAUSSIAN, "2.63"),
    "Israel's register of births in 2014": (Mechanism.LAPLACE, "9.98"),
}


def protection_of(manifest: Manifest) -> dict[str, Any]:
    specification, lifetime = manifest.specification, manifest.provenance.lifetime
    sizes = HOUSEHOLD_SIZES if specification.households else ()
    known = {name: guarantee_of(way, Fraction(amount), BudgetSection().delta) for name, (way, amount) in KNOWN.items()}
    return {
        "false_positives": FALSE_POSITIVES,
        "words": WORDS,
        "unprotected": unprotected(specification),
        "release": asdict(strength_of(specification)),
        "in_all": asdict(strength_of(specification, spent=lifetime.rho)) if lifetime else None,
        "households": [{"size": size, **asdict(strength_of(specification, size))} for size in sizes],
        "known": [{"name": name, **asdict(Strength.of(guarantee))} for name, guarantee in known.items()],
    }
