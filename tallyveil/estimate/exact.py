"""Everything that a release publishes exactly, in words. `check`, `release` and the report all give this list."""

from collections.abc import Iterator, Mapping, Sequence

from tallyveil.estimate.forced import forced_counts
from tallyveil.geography.tree import Tree
from tallyveil.spec.specification import Specification

HEADING = "Published exactly, with no protection:"


def published_exactly(specification: Specification, tree: Tree, groupings: Sequence[str]) -> list[str]:
    """`groupings` are the columns of the public list of areas: the levels, and then the kinds of area."""
    return list(_figures(specification, tree, groupings))


def announcement(figures: Sequence[str]) -> str:
    return "\n  - ".join([HEADING, *figures])


def _figures(specification: Specification, tree: Tree, groupings: Sequence[str]) -> Iterator[str]:
    names, residence, depth = (
        specification.hierarchy.names,
        specification.residence,
        specification.persons.invariant_depth,
    )
    yield f"the list of areas ({' > '.join(names)}), and every attribute's list of values"
    if cut_by := specification.hierarchy.cut_by:
        yield f"which pieces exist: every {names[-2]} and {' and '.join(cut_by)} that share a row of the list of areas"
    if kinds := groupings[len(names) :]:
        yield f"each {names[-1]}'s {', '.join(kinds)}, as written in the list of areas (the kinds of area)"
    selected = specification.document.selected_by or {}
    only = {name: f" (only the rows that are selected by {', '.join(by)})" for name, by in selected.items()}
    if depth is not None:
        larger = ", and so of every larger area" * (depth > 0)
        yield f"the population of each {names[depth]}{only.get('persons', '')}{larger}"
    if residence:
        by_type = len(residence.codes) > 1
        units_in = f"the units {'of each type ' * by_type}in each {names[-1]}{only.get('units', '')}"
        yield f"{units_in}, and that nobody lives where there is none"
        holders: dict[str, list[str]] = {}
        for label, least, most in zip(residence.labels, residence.least, residence.most, strict=True):
            holders.setdefault(f"exactly {least:,}" if least == most else f"{least:,} to {most:,}", []).append(label)
        bounds = [span + f" ({', '.join(labels)})" * by_type for span, labels in holders.items()]
        yield f"the bounds on the people in a unit: {'; '.join(bounds)}"
    yield from _forced(specification, tree)
    if households := specification.document.households:
        if households.outside:
            yield f"that persons with {_selection(households.outside)} belong to no household, and all others to one"
        if households.max_size:
            yield f"that no household has more than {households.max_size:,} members"
        if residence:
            yield f"that each {names[-1]} has as many households as occupied units, though not how many"
    for universe in specification.universes:
        for where in getattr(specification.document, universe.name).structural_zeros:
            yield f"that no {universe.name} have {_selection(where)} (a structural zero)"
    if (units := specification.units) and residence and units.cells_per_type > 1:
        settled = (units.allowed.reshape(units.types, -1).sum(axis=1) == 1).nonzero()[0]
        if labels := ", ".join(residence.labels[kind] for kind in settled):
            yield f"every attribute of the units whose type leaves only one possibility ({labels})"


def _forced(specification: Specification, tree: Tree) -> Iterator[str]:
    names, places = specification.hierarchy.names, dict[int | None, list[str]]()
    for (depth, kind), count in forced_counts(specification, tree).items():
        share = "all" if count == tree.size(depth) else f"{count:,} of {tree.size(depth):,}"
        places.setdefault(kind, []).append(f"{names[depth]} ({share})")
    for kind, where in places.items():
        residence = specification.residence
        who = (
            "the population" if kind is None or not residence else f'the persons of the type "{residence.labels[kind]}"'
        )
        yield f"{who}, in the areas where the figures above leave one possible count: {', '.join(where)}"


def _selection(where: Mapping[str, Sequence[str]]) -> str:
    return " with ".join(f"{name} {' or '.join(values)}" for name, values in where.items())
