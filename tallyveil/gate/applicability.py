"""Which rules have nothing to judge in a release. Those are not counted as passed."""

import json
from contextlib import suppress

from tallyveil.estimate.past.files import ACCUMULATED
from tallyveil.gate.earlier import EARLIER_COUNTS
from tallyveil.gate.estimates_and_intervals import estimate_names
from tallyveil.gate.households import ATTRIBUTES, MEMBERS, SIZE, TABLES_MEASURED, UNITS
from tallyveil.gate.past import PAST_CARRIED
from tallyveil.gate.relations import relations_of
from tallyveil.outputs.layout import CHANGES, SOLVING, ReleaseFolder
from tallyveil.spec.specification import Specification

SOLVER_AUDIT, SEARCH_AUDIT = "solver_audit", "search_audit"


def idle_rules(specification: Specification, release: ReleaseFolder) -> dict[str, str]:
    """The names of the rules that have nothing to judge, each with the reason."""
    residence, linkage, relations = specification.residence, specification.linkage, relations_of(specification)
    no_units, no_households = "There are no units.", "There are no households."
    needs: dict[str, tuple[object, str]] = {
        "margins": (relations.margins.shape[0], "No table has a margin."),
        "tables_agree": (relations.equal.shape[0] + relations.within.shape[0], "No two tables overlap."),
        "invariant_totals": (specification.persons.invariant_depth is not None, "No population is invariant."),
        "invariant_units": (residence, no_units),
        "no_unit": (residence, no_units),
        "too_few_residents": (residence and residence.least.any(), "No unit has a minimum."),
        "too_many_residents": (residence, no_units),
        "structural_zeros": (any(u.cells.zeros for u in specification.universes), "Nothing is ruled out."),
        MEMBERS: (linkage, no_households),
        ATTRIBUTES: (linkage and (linkage.counted or linkage.chosen), "No attribute follows from the members."),
        TABLES_MEASURED: (specification.members or specification.earlier, "Each table is measured as it stands."),
        SIZE: (linkage and linkage.largest, "No largest size is set."),
        UNITS: (linkage and specification.units, no_units if linkage else no_households),
        "estimates": (estimate_names(release), "There are no unbiased estimates."),
        "intervals": (release.folder("intervals").exists(), "There are no intervals."),
        EARLIER_COUNTS: (specification.earlier, "This release extends none."),
        PAST_CARRIED: (release.past.path.exists(), "This release follows none."),
        CHANGES: (release.folder(CHANGES).exists(), "No table is compared with a period before."),
        ACCUMULATED: (release.folder(ACCUMULATED).exists(), "No estimates are accumulated."),
    }
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # `files` fails for a damaged record
        solving = json.loads((release.path / SOLVING).read_bytes())
        bounded = solving.get("units_bounded_by_persons") and residence and residence.occupied is not None
        searches = [search for search in solving.get(SEARCH_AUDIT, ()) if search["settled_excess"] is not None]
        needs |= {
            "occupancy": (bounded, "No units were bounded by persons."),
            SOLVER_AUDIT: (solving["audit"], "No second solution was compared."),
            SEARCH_AUDIT: (searches, "No second fit of records was compared."),
        }
    return {rule: reason for rule, (needed, reason) in needs.items() if not needed}
