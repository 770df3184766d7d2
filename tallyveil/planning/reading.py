"""The only part of planning that opens files: the list of areas, and the unit file for its invariants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tallyveil.geography.public import PublicFolder, write_public
from tallyveil.geography.tree import build_tree
from tallyveil.inputs.public import count_areas, read_public
from tallyveil.planning.spine import Spine, spine_of
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config


@contextmanager
def public_geography(config: Config, workspace: Workspace) -> Iterator[tuple[list[int], Iterator[Spine]]]:
    """Each level's number of listed areas, and some spines, which are built as they are asked for.

    The first spine is the configuration's. Its rivals follow: not split, and split by each kind of area alone. An
    extension must keep the earlier spine, so it has no rivals.
    """
    persons, hierarchy = config.specification.persons, config.specification.hierarchy
    # Errors depend on which totals are invariant, and not on their values, which come from the person file.
    without_totals = replace(config.specification, persons=replace(persons, invariant_depth=None))
    with read_public(config, workspace) as checked:

        def spine(number: int, split_by: tuple[str, ...]) -> Spine:
            public = checked.scratch / f"public-{number}"
            write_public(checked.database, without_totals, checked.kinds, list(split_by), PublicFolder(public))
            tree = build_tree(checked.database, without_totals, public, public / "tree")
            return spine_of(tree, PublicFolder(public), split_by)

        choices = [tuple(checked.split_by)]
        if hierarchy.leaf_depth - 1 not in (0, persons.invariant_depth) and not config.specification.earlier:
            choices += [(), *((kind,) for kind in checked.kinds)]
        yield count_areas(checked), (spine(*numbered) for numbered in enumerate(dict.fromkeys(choices)))
