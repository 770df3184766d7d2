"""A charged release may go on from the geography that it froze, but only one that the configuration still asks for."""

from contextlib import suppress

import pyarrow.compute as pc
from pydantic import ValidationError

from tallyveil.errors import ConfigError
from tallyveil.geography.names import AreaNames
from tallyveil.geography.public import PublicFolder
from tallyveil.inputs.kinds import kinds_of
from tallyveil.readers import fold
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.spec.hierarchy import NESTED_SEPARATOR
from tallyveil.spec.schema import SpecificationDocument
from tallyveil.steps.run import Run
from tallyveil.steps.terms import Terms


def require_obedient(run: Run) -> None:
    """For a run whose input is gone."""
    document, frozen = run.config.document, PublicFolder(run.geography).kinds(run.config.specification.hierarchy)
    stored = run.ledger.terms(document.dataset, document.period, document.revision).get(run.key, "")
    with suppress(ValidationError):  # A charge must finish though its terms are damaged, or older than that table.
        if _how_read(Terms.model_validate_json(stored).specification) != _how_read(document):
            raise ConfigError(
                "The input is not there, and this release was measured with another `age_on` or selection of rows. "
                "Nothing was published. Restore the configuration."
            )
    kinds = {fold(kind): kind for kind in frozen}
    if lacking := [kind for kind in kinds_of(run.config)[0] if fold(kind) not in kinds]:
        raise _disobedient(f"lacks the kind of area {lacking[0]}")
    areas = read_file(PublicFolder(run.geography).paths[0])
    for kind, level in document.area_within.items():
        if fold(kind) in kinds and level in areas.column_names[1:]:
            pairs = zip(areas[kinds[fold(kind)]].to_pylist(), areas[level].to_pylist(), strict=True)
            if not all(code is None or code.startswith(parent + NESTED_SEPARATOR) for code, parent in pairs):
                raise _disobedient(f"does not keep {kind} apart by {level}, as `area_within` asks")
    for kind, width in document.area_widths.items():
        if fold(kind) in kinds and (pc.min(pc.utf8_length(areas[kinds[fold(kind)]])).as_py() or width) < width:
            raise _disobedient(f"has codes of {kind} that are shorter than `area_widths` asks")


def _how_read(document: SpecificationDocument) -> object:
    """What the manifest says of the records, and only their fingerprint could otherwise confirm."""
    return document.selected_by, {key: each.age_on for key, each in document.attributes.items() if each.age_on}


def drop_unnamed_kinds(run: Run) -> None:
    """Take the kinds of area that the configuration does not name out of the frozen geography, and their names too."""
    public, named = PublicFolder(run.geography), [*map(fold, kinds_of(run.config)[0])]
    dropped = [kind for kind in public.kinds(run.config.specification.hierarchy) if fold(kind) not in named]
    if dropped and (names := AreaNames.read(public)):
        write_file(names.rows.filter(~pc.field("level").isin(dropped)), public.names)
    for path in reversed(public.paths) if dropped else ():  # the first part, which says what kinds there are, goes last
        areas = read_file(path)
        write_file(areas.select([name for name in areas.column_names if name not in dropped]), path)


def _disobedient(problem: str) -> ConfigError:
    return ConfigError(
        f"The input is not there, and the geography that this release froze {problem}. Nothing was published. "
        "Put the input back, or restore the configuration."
    )
