"""Everything that a release publishes exactly, in words. `check`, `release` and the report all give this list.

It includes the counts that the invariants leave no room to vary, which bounds propagation finds: a part is at least the
least of its whole less the most of the other parts, and at most the most of its whole less their least.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tallyveil.estimate.solve.limits import Rules
from tallyveil.geography.tree import Tree
from tallyveil.runtime.arrays import Ints
from tallyveil.spec.specification import Specification

HEADING = "Published exactly, with no protection:"


def published_exactly(specification: Specification, tree: Tree, groupings: Sequence[str]) -> list[str]:
    """The list's entries. `groupings` are the columns of the list of areas: the levels, then the kinds of area."""
    return list(_figures(specification, tree, groupings))


def announcement(figures: Sequence[str]) -> str:
    return "\n  - ".join([HEADING, *figures])


def _figures(specification: Specification, tree: Tree, groupings: Sequence[str]) -> Iterator[str]:
    """A phrase for each thing that is published exactly: areas, invariants, the counts that they force, and rules."""
    names, residence = specification.hierarchy.names, specification.residence
    depth = specification.persons.invariant_depth
    yield f"the list of areas ({' > '.join(names)}), and every attribute's list of values"
    for name, (low, high) in specification.amounts.items():
        yield f"the bounds to which {name} is clipped, {low:,} and {high:,}"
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
    """A phrase for the population and for each residence type: how many areas of each level have that count forced."""
    names, places = specification.hierarchy.names, dict[int | None, list[str]]()
    for (depth, kind), count in _forced_counts(specification, tree).items():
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


def _forced_counts(specification: Specification, tree: Tree) -> Counter[tuple[int, int | None]]:
    """By depth and residence type (None: everyone), the areas whose count is forced and is no invariant itself.

    A type of which an area has no unit is left out. An area's bounds are narrowed by its parent's and its siblings'.

    Bounds are areas by residence types, with the total as a last column. A count is forced where its two bounds
    meet. `above` has the low and high bounds of the level above.
    """
    persons, forced = specification.persons, Counter[tuple[int, int | None]]()
    rules, exact, above = Rules(specification, persons, tree), persons.invariant_depth, np.zeros((2, 0, 0), np.int64)
    for depth in range(len(tree.cuts)):
        level = []
        for partition in tree.partitions(depth):
            limits = rules.limits(depth, partition.areas)
            ends = [
                np.column_stack([bound, bound.sum(axis=1) if limits.total is None else limits.total])
                for bound in (limits.low, limits.high)
            ]
            low, high = ends
            if depth:
                parents, starts = tree.families(partition)
                least, most = above[:, parents.start : parents.stop]
                low, high = _narrowed(low, high, least, most, starts)
            low, high = _within_total(low, high)
            fixed = (low == high)[:, :-1] & tree.types_present(depth, partition.areas)
            if persons.types > 1:
                forced.update({(depth, kind): int(count) for kind, count in enumerate(fixed.sum(axis=0))})
            if exact is None or depth > exact:
                forced[depth, None] += int((low == high)[:, -1].sum())
            level += [np.stack([low, high])] * (depth < len(tree.cuts) - 1)
        above = np.concatenate(level, axis=1) if level else above
    return +forced


def _narrowed(low: Ints, high: Ints, least: Ints, most: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """The children's bounds, narrowed by their siblings' and by the `least` and `most` of their parents."""
    family = np.repeat(np.arange(len(least)), np.diff(starts))
    high = np.minimum(high, most[family])
    lows, highs = (np.add.reduceat(bound, starts[:-1])[family] for bound in (low, high))
    return np.maximum(low, least[family] - (highs - high)), np.minimum(high, most[family] - (lows - low))


def _within_total(low: Ints, high: Ints) -> tuple[Ints, Ints]:
    """Each area's bounds on its types and on its total, which is the last column, narrowed by each other."""
    lows, highs = low[:, :-1].sum(axis=1, keepdims=True), high[:, :-1].sum(axis=1, keepdims=True)
    least, most = np.maximum(low[:, -1:], lows), np.minimum(high[:, -1:], highs)
    types = (
        np.maximum(low[:, :-1], least - (highs - high[:, :-1])),
        np.minimum(high[:, :-1], most - (lows - low[:, :-1])),
    )
    return np.hstack([types[0], least]), np.hstack([types[1], most])
