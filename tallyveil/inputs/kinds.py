"""The kinds of area: those further columns of the list of areas that the configuration names."""

from tallyveil.errors import ConfigError
from tallyveil.geography.public import PublicFolder
from tallyveil.readers import fold
from tallyveil.spec.config import Config
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.schema import ConfigDocument


def named_kinds(document: ConfigDocument) -> list[str]:
    """`area_kinds`, or without it the columns that the other keys speak of as kinds of area."""
    if document.area_kinds is not None:
        return document.area_kinds
    spoken_of = (*(document.split_by or ()), *document.area_widths, *document.area_within)
    return list({fold(kind): kind for kind in spoken_of}.values())


def kinds_of(config: Config) -> tuple[dict[str, int | None], list[str]]:
    """The kinds of area to tabulate, each with any declared width, and those of them that split the spine.

    A column is published as it stands, so it is a kind only if the configuration names it as one, or if the release
    that this one extends has published it.
    """
    if config.inputs.areas is None:
        return {}, []
    specification, document = config.specification, config.document
    hierarchy, kinds, split_by = specification.hierarchy, named_kinds(document), document.split_by
    if config.inputs.earlier:
        earlier = PublicFolder(config.inputs.earlier)
        kinds = earlier.kinds(hierarchy) if document.area_kinds is None else kinds
        split_by = earlier.kinds(hierarchy)[: earlier.is_split(hierarchy)] if split_by is None else split_by
    kinds = [kind for kind in kinds if fold(kind) not in map(fold, hierarchy.cut_by)]
    geography = [*hierarchy.columns, *([hierarchy.code] if hierarchy.code else [])]
    for kind in kinds:
        if [*map(fold, (*hierarchy.names, *geography, *kinds))].count(fold(kind)) > 1:
            raise ConfigError(
                f'area_kinds: the kind of area "{kind}" has the name of a level or of another kind. '
                "Rename the column, or leave it out."
            )
    kinds = [*hierarchy.cut_by, *kinds]
    widths = {_named("area_widths", kind, kinds): width for kind, width in document.area_widths.items()}
    split_by = [_named("split_by", kind, kinds) for kind in split_by or ()]
    # The pieces replace the leaves' parents, which can be neither the root nor an area with an exact total.
    if split_by and hierarchy.leaf_depth - 1 in (0, specification.persons.invariant_depth):
        raise ConfigError(
            f"split_by: {hierarchy.names[-2]} is the root or has invariant totals, so it cannot be split. "
            "Remove `split_by`; the kinds of area in `area_kinds` are still tabulated."
        )
    return {kind: widths.get(kind) for kind in kinds}, split_by


def within_levels(config: Config, kinds: list[str]) -> dict[str, int]:
    """For the kinds whose codes are declared to repeat, the depth of the level that they repeat within.

    A grid is meant to cross every level, so its codes are those of the root.
    """
    hierarchy = config.specification.hierarchy
    levels, within = hierarchy.names[:-1], dict.fromkeys(hierarchy.cut_by, 0)
    for written, level in config.document.area_within.items():
        kind = _named("area_within", written, kinds)
        if level not in levels:
            raise unknown_name(f"area_within.{kind}", level, levels)
        if kind in hierarchy.cut_by and level != hierarchy.root:
            raise ConfigError(
                f"area_within: {kind} is in `geography.cut_by`, where one code is one area. "
                "Give its areas codes that do not repeat, and remove it here."
            )
        within[kind] = levels.index(level)
    return within


def _named(key: str, kind: str, kinds: list[str]) -> str:
    """The kind as `area_kinds` spells it."""
    for known in kinds:
        if fold(known) == fold(kind):
            return known
    raise ConfigError(f'{key}: "{kind}" is no kind of area. If that column is public, name it in `area_kinds`.')
