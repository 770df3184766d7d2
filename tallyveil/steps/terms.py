"""Which charge a configuration belongs to. What was charged keeps its terms, whatever the defaults have become."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tallyveil.errors import ConfigError
from tallyveil.geography.public import PublicFolder
from tallyveil.inputs.kinds import named_kinds
from tallyveil.inputs.public import count_areas, with_default_shares
from tallyveil.inputs.reading import CheckedInput
from tallyveil.privacy.ledger import Ledger
from tallyveil.readers import fold
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.budget import ProgrammeBudget
from tallyveil.spec.config import Config, in_edition, in_language, specification_of
from tallyveil.spec.domain import Box
from tallyveil.spec.households import Linkage
from tallyveil.spec.schema import (
    FIRST_LANGUAGE,
    HouseholdsSection,
    PersonsSection,
    SpecificationDocument,
    UniverseSection,
)
from tallyveil.spec.specification import favouring_small_areas, open_programmes
from tallyveil.spec.universe import KINDS, Universe


class Terms(BaseModel):
    """What the ledger stores with a charge. The specification has every default written out."""

    specification: SpecificationDocument
    split_by: list[str]
    accept: dict[str, str]


def terms_name(config: Config) -> str:
    """The name of the copy of a charge's terms in its run's folder. It tells the data set, period and revision."""
    return f"terms-{digest([config.document.dataset, config.document.period, config.document.revision])}.json"


def terms_of(config: Config) -> str:
    document = config.document
    resolved = SpecificationDocument.model_validate(config.specification.as_json())
    terms = Terms(specification=resolved, split_by=document.split_by or [], accept=document.accept)
    return terms.model_dump_json(exclude_none=True)


def as_charged(config: Config, workspace: Workspace) -> tuple[Config, str] | None:
    """The configuration under the terms of the charge that it was measured by, if any, and that charge's key.

    Only public facts decide. A charge is known without the number of areas, so a list of areas that has changed, or is
    gone, never makes it look new. Where the ledger's rows are damaged, it is known by terms that give its key again.
    """
    document, ledger, runs = config.document, Ledger(workspace.ledger), workspace.home / "runs"
    stored = ledger.terms(document.dataset, document.period, document.revision)
    copied = [path.parent.name for path in sorted(runs.glob(f"*/{terms_name(config)}"))]
    for key in dict.fromkeys([*stored, *filter(ledger.is_charged, copied)]):
        if stored.get(key) == "" and key not in copied:
            kept = _without_terms(config, key, runs / key)
        else:
            filled = (_under(terms, config, key) for terms in read_terms(config, key, ledger, runs / key))
            kept = next(filter(None, filled), None)
        if kept:
            return kept, key
    if ledger.is_charged(key := measurement_key(config)):  # its terms are lost, and no list of areas decided them
        config.require_measurable()
        return config, key
    return None


def read_terms(config: Config, key: str, ledger: Ledger, folder: Path) -> Iterator[Terms]:
    """A charge's terms in the ledger, and then their copy in its run's folder, as far as they can be read."""
    document = config.document
    stored = ledger.terms(document.dataset, document.period, document.revision)
    with suppress(ValidationError):
        yield Terms.model_validate_json(stored.get(key, ""))
    with suppress(ValidationError, OSError):
        yield Terms.model_validate_json((folder / terms_name(config)).read_bytes())


def require_same_areas(stated: Config, key: str, checked: CheckedInput) -> None:
    """Refuse a key whose default shares came from another list of areas than the one that is about to be published."""
    if open_programmes(stated.specification):
        weighed = favouring_small_areas(stated.specification, count_areas(checked))
        if measurement_key(replace(stated, specification=weighed)) != key:
            raise ConfigError("The list of areas has changed since this run began. Nothing was spent. Run it again.")


def as_new(config: Config, workspace: Workspace) -> tuple[Config, str]:
    """The configuration under the present defaults, and the key that its charge would have."""
    config.require_measurable()
    config = replace(config, specification=with_default_shares(config, workspace))
    return config, measurement_key(config)


def _under(terms: Terms, config: Config, key: str) -> Config | None:
    """The configuration with the charge's choices for whatever it leaves open, if it then has its `key`."""
    with suppress(ConfigError, ValidationError):
        document = config.document
        sections = {name: (getattr(document, name), getattr(terms.specification, name)) for name in KINDS}
        filled = {name: _filled(*both) for name, both in sections.items() if all(both)}
        document = document.model_copy(update=filled | {"accept": terms.accept | document.accept})
        document = in_language(document, terms.specification.edition or FIRST_LANGUAGE)
        kept = replace(config, document=document, specification=specification_of(document), refusal=None)
        if measurement_key(kept) == key:
            return kept
    return None


def _filled(section: UniverseSection, charged: UniverseSection) -> UniverseSection:
    """The section with the charge's choice for each key that it leaves open.

    These are all the keys whose defaults decide what is measured. A new one belongs here too.
    """
    own, theirs = section.budget, charged.budget
    budget: dict[str, object] = {"levels": own.levels or theirs.levels}
    if own.queries is None:
        budget["queries_at"] = theirs.queries_at | own.queries_at
    if own.rho is None and own.epsilon is None:  # they then weigh the universes' parts of the total
        budget |= {"rho": theirs.rho, "epsilon": theirs.epsilon}
    asked = {name for queries in theirs.queries_at.values() for query in queries for name in query.split("*")}
    recodes = {name: recode for name, recode in charged.recodes.items() if name in asked and not recode.column}
    recodes |= section.recodes
    in_order = {name: recodes[name] for name in (*charged.recodes, *recodes) if name in recodes}
    filled: dict[str, object] = {"budget": own.model_copy(update=budget), "recodes": in_order}
    if isinstance(section, PersonsSection) and isinstance(charged, PersonsSection):
        filled["measure"] = section.measure or charged.measure
    if isinstance(charged, HouseholdsSection):
        implied = {name: attribute for name, attribute in charged.attributes.items() if attribute.implied}
        filled |= {"edition": charged.edition, "attributes": section.attributes | implied | section.attributes}
    return section.model_copy(update=filled)


def _without_terms(config: Config, key: str, folder: Path) -> Config | None:
    """The configuration as it was charged under `key`, if it was.

    For a charge of ledger format 1 or 2, which only its key describes. A default that changes is undone here.

    Their spine was split by the first further column of the list of areas, unless `split_by` said otherwise.
    Their households had no edition, and their language was the first. Their programmes gave each query an equal share
    at each level, as a specification does until `as_new` has weighed its levels.
    """
    document, hierarchy = in_language(in_edition(config.document, None), FIRST_LANGUAGE), config.specification.hierarchy
    try:
        config = replace(config, document=document, specification=specification_of(document), refusal=None)
    except ConfigError:
        return None
    frozen = PublicFolder(folder / "geography")
    if key == measurement_key(config):
        return config
    if config.inputs.areas is None or key != measurement_key(config, True):
        return None
    if document.earlier or not frozen.paths:
        return config
    split_by = frozen.kinds(hierarchy)[: frozen.is_split(hierarchy)]
    named = document.split_by if document.split_by is not None else split_by
    kinds = named_kinds(document.model_copy(update={"split_by": split_by}))
    if [*map(fold, named)] != [*map(fold, split_by)] or not {*map(fold, split_by)} <= {*map(fold, kinds)}:
        return None
    # The kind that splits must stay first, to be known again from the geography that the next run freezes.
    kinds = sorted(kinds, key=lambda kind: fold(kind) not in map(fold, split_by))
    return replace(config, document=document.model_copy(update={"split_by": split_by, "area_kinds": kinds}))


def measurement_key(config: Config, split: list[str] | bool | None = None) -> str:
    """Names a set of measurements, by public facts alone. `split` stands in for the configuration's `split_by`.

    Every charge is known by it, so the recipe must keep giving every stored key.
    """
    specification, document = config.specification, config.document
    hierarchy, split = specification.hierarchy, document.split_by if split is None else split
    identity = [document.dataset, document.period, document.revision]
    levels = [[level.name, level.prefix, level.within_parent] for level in hierarchy.levels]
    geography = [hierarchy.root, hierarchy.root_id, levels, split or False, *map(str.casefold, hierarchy.cut_by)]
    measured = [_measured(universe) for universe in specification.universes]
    linked = [_linked(specification.linkage)] if specification.linkage else []
    return digest([identity, geography, specification.mechanism, measured, *linked])


def _linked(linkage: Linkage) -> list[object]:
    """Who makes up a household, whom each of its attributes counts, whose values the others take, and the edition."""
    counted = [_listed(box) for box in (linkage.outside or {}, *linkage.counted.values())]
    chosen = [[name, _listed(one.box), one.axis.attribute, one.axis.group] for name, one in linkage.chosen.items()]
    edition = [linkage.edition] if linkage.edition else []
    return [linkage.id.casefold(), linkage.id_repeats, list(linkage.counted), counted, *chosen, *edition]


def _listed(box: Box) -> list[tuple[str, list[int]]]:
    return sorted((name, sorted(values)) for name, values in box.items())


def _measured(universe: Universe) -> list[object]:
    """A universe's cells and invariants, and at each level what every query counts and spends."""
    domain, budget = universe.domain, universe.budget
    cells = [[axis.name, str(axis.column).casefold(), axis.values] for axis in domain.attributes]
    counted = {name: [axis.attribute, axis.group] for name, axis in domain.axes.items()}
    spending = [
        sorted([query.name, [counted[name] for name in query.axes], str(amount)] for query, amount in of_level)
        for of_level in ([budget.spending(depth, 1) for depth in range(len(budget.level_shares))] if budget else [])
    ]
    way: list[object] = []
    if isinstance(budget, ProgrammeBudget):  # a chain of only children spends the shares of public totals too
        stated = zip(budget.level_shares, budget.query_shares, strict=True)
        amounts = [
            sorted([q.name, str(budget.amount * level * share)] for q, share in shares) for level, shares in stated
        ]
        way = ["tables", budget.public_depth, amounts]
    return [universe.name, cells, universe.types, universe.invariant_depth, spending, *way]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
