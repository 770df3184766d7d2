"""`extends`: what a release takes over from an earlier one of the same people, and what it may not change."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tallyveil.errors import ConfigError
from tallyveil.spec.cells import Marginal
from tallyveil.spec.domain import Box, Domain
from tallyveil.spec.holding import Carried
from tallyveil.spec.households import Linkage
from tallyveil.spec.schema import ConfigDocument, EarlierSection, HouseholdsSection, UniverseSection
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe

MANIFEST = "manifest.json"


def extending(document: ConfigDocument, release: Path) -> ConfigDocument:
    """The document with the earlier release's specification, and with whatever of that it does not repeat."""
    try:
        stored = (release / MANIFEST).read_bytes()
        manifest = json.loads(stored)
        subject = manifest["dataset"], manifest["period"]
        earlier = EarlierSection(
            manifest_sha256=hashlib.sha256(stored).hexdigest(), specification=manifest["specification"]
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise ConfigError(
            f"extends: {release} has no {MANIFEST} that this version can read. Give the folder of a release, "
            "relative to the configuration file."
        ) from None
    if subject != (document.dataset, document.period):
        raise ConfigError(
            f'extends: {release} is of the data set "{subject[0]}" and the period "{subject[1]}". An extension is of '
            "the same people, so give it the same `dataset` and `period`."
        )
    before, persons = earlier.specification, document.persons
    if document.households and before.units and not before.households:
        raise ConfigError(
            f"extends: {release} has units and no households. Households would have to fill its occupied units, which "
            "were neither fitted to them nor given the noise for a person who moves between two. Release persons, "
            "households and units together, as a new revision."
        )
    if persons.measure == "cells":
        raise ConfigError('extends: an extension measures its new tables. Remove `measure = "cells"`.')
    if document.units and _meaning(document.units) != _meaning(before.units):
        raise changed("[units]")
    if "residence" in document.model_fields_set and document.residence != before.residence:
        raise changed("[residence]")
    if persons.invariant_total not in (None, before.persons.invariant_total):
        raise changed("persons.invariant_total")
    taken_over = _taken_over(persons, before.persons) | {"invariant_total": before.persons.invariant_total}
    return document.model_copy(
        update={
            "earlier": earlier,
            "persons": persons.model_copy(update=taken_over),
            "households": _households(document.households, before.households),
            "units": before.units,
            "residence": before.residence,
            "tables": before.tables | document.tables,
        }
    )


def _taken_over(section: UniverseSection, before: UniverseSection) -> dict[str, object]:
    """The earlier attributes, recodes and zeros, in their order, and then the new ones."""
    zeros = before.structural_zeros
    return {
        "attributes": before.attributes | section.attributes,
        "recodes": before.recodes | section.recodes,
        "structural_zeros": [*zeros, *(zero for zero in section.structural_zeros if zero not in zeros)],
    }


def _households(section: HouseholdsSection | None, before: HouseholdsSection | None) -> HouseholdsSection | None:
    if not before:
        return section
    section = section or HouseholdsSection()
    kept = {key: getattr(before, key) for key in {"id", "id_repeats", "outside", "max_size"} - section.model_fields_set}
    return section.model_copy(update=_taken_over(section, before) | kept)


def _meaning(section: UniverseSection | None) -> object:
    return section and (list(section.attributes.items()), section.recodes, section.structural_zeros)


def changed(what: str) -> ConfigError:
    return ConfigError(
        f"extends: {what} is not as in the earlier release, whose every count must stay. "
        "Write it as it was, or leave it out and it is taken over."
    )


def held_marginals(earlier: Universe, domain: Domain, zeros: Sequence[Box], leaf_depth: int) -> tuple[Marginal, ...]:
    """Whatever the earlier release measured or held itself, and each leaf's number of each residence type."""
    for name, axis in earlier.domain.axes.items():
        if domain.axes[name] != axis:
            raise changed(f"{earlier.name}: {name}")
    if any(zero not in zeros for zero in earlier.cells.zeros):
        raise changed(f"{earlier.name}.structural_zeros")
    by_type = Carried(domain.attributes[: earlier.types > 1], depth=leaf_depth)
    return (
        *earlier.held,
        *(marginal for marginal in earlier.cells.marginals if marginal.depth >= 0 and marginal not in earlier.locked),
        by_type,
    )


def require_same_households(earlier: Linkage, linkage: Linkage) -> None:
    """A largest size may be set where there was none. With a unit file there always was one."""
    same = {
        "id": earlier.id.casefold() == linkage.id.casefold(),
        "id_repeats": earlier.id_repeats == linkage.id_repeats,
        "outside": earlier.outside == linkage.outside,
        "max_size": earlier.largest in (None, linkage.largest),
    }
    for name in (axis.name for axis in earlier.households.attributes):
        same[f"attributes.{name}"] = earlier.source(name) == linkage.source(name)
    for key in (key for key in same if not same[key]):
        raise changed(f"households.{key}")


def require_same_tables(earlier: Iterable[Table], tables: Mapping[str, Table]) -> None:
    """A table may go further down than it did."""
    for table in earlier:
        if not table.counts_alike(tables[table.name]) or tables[table.name].depth < table.depth:
            raise changed(f"tables.{table.name}")
