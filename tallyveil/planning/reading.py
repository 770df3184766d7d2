"""The only part of planning that opens files: the list of areas, and the unit file for its invariants."""

from collections.abc import Generator
from dataclasses import replace

from tallyveil.geography.public import PublicFolder, write_public
from tallyveil.geography.tree import build_tree
from tallyveil.inputs.reading import missing_inputs, not_found, read_input
from tallyveil.planning.spine import Spine, spine_of
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config


def public_spines(config: Config, workspace: Workspace) -> Generator[Spine, None, None]:
    """The configuration's spine, then its rivals: not split, and split by each kind of area alone.

    An extension must keep the earlier spine, so it has none.
    """
    config = replace(config, inputs=replace(config.inputs, persons=None, households=None))
    if missing := missing_inputs(config):
        raise not_found(missing)
    persons, hierarchy = config.specification.persons, config.specification.hierarchy
    # Errors depend on which totals are invariant, and not on their values, which come from the person file.
    without_totals = replace(config.specification, persons=replace(persons, invariant_depth=None))
    with workspace.scratch() as scratch, read_input(config, workspace, scratch, public=True) as checked:
        choices = [tuple(checked.split_by)]
        if hierarchy.leaf_depth - 1 not in (0, persons.invariant_depth) and not config.specification.earlier:
            choices += [(), *((kind,) for kind in checked.kinds)]
        for number, split_by in enumerate(dict.fromkeys(choices)):
            public = scratch / f"public-{number}"
            write_public(checked.database, without_totals, checked.kinds, list(split_by), PublicFolder(public))
            tree = build_tree(checked.database, without_totals, public, public / "tree")
            yield spine_of(tree, PublicFolder(public), split_by)
