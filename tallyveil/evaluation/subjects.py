"""Which releases can be compared with a configuration's input, and where the result may go."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tallyveil.errors import ConfigError
from tallyveil.inputs.reading import missing_inputs
from tallyveil.outputs.layout import MANIFEST, ReleaseFolder
from tallyveil.published.opening import Published
from tallyveil.runtime.atomic import require_new
from tallyveil.spec.config import Config, load_config
from tallyveil.spec.specification import Specification, resolve


@dataclass(frozen=True)
class Evaluated:
    """A release under evaluation."""

    name: str
    release: Published


def open_subjects(path: Path, releases: Sequence[Path], out: Path) -> tuple[Config, list[Evaluated]]:
    """The configuration for the releases' period, and the releases. Opens nothing confidential."""
    folders = list(dict.fromkeys(release.resolve() for release in releases))
    if not folders:
        raise ConfigError("There is nothing to evaluate. Give the folder of at least one release.")
    by_name = len({folder.name for folder in folders}) == len(folders)
    subjects = [Evaluated(f.name if by_name else str(f), Published.open(f)) for f in folders]
    written = load_config(path)
    config = load_config(path, subjects[0].release.manifest.period)
    if written.period and written.inputs.persons == config.inputs.persons:
        config = written  # its input is of its own period, whatever the releases say
    for subject in subjects:
        made = subject.release.manifest.provenance
        if (made.dataset, made.period) != (config.dataset, config.period):
            raise ConfigError(
                f"{subject.release.path} is a release of {_title(made.dataset, made.period)}, and the input is of "
                f"{_title(config.dataset, config.period)}. Give releases of one data set and period, with their "
                "configuration."
            )
        config = _in_language_of(config, subject.release.manifest.specification)
        config = _with_implied(config, subject.release.manifest.specification)
        if not _can_count(config.specification, subject.release.manifest.specification):
            raise ConfigError(
                f"{subject.release.path} has other levels or attributes than {path}, or other households. "
                "Give the configuration that made it, or one that has all of its attributes."
            )
    if missing := missing_inputs(config):
        raise ConfigError(f"Not found: {', '.join(missing)}. An evaluation needs the confidential input.")
    _require_apart(out, path.absolute().parent / Path(config.document.service.releases).expanduser())
    return config, subjects


def _require_apart(out: Path, releases: Path) -> None:
    """Whoever copies a release, or the folder of all releases, must not take an evaluation along."""
    require_new(out)
    for folder in (out.resolve(), *out.resolve().parents):
        if folder == releases.resolve() or (
            (folder / MANIFEST).exists() and ReleaseFolder(folder).measurements.exists()
        ):
            raise ConfigError(
                f"An evaluation is confidential, and {folder} is for publication. Choose an --out outside it."
            )


def _in_language_of(config: Config, release: Specification) -> Config:
    """The configuration with its ranges read as the release read them, so that the same records are counted."""
    document = config.specification.document
    if document.by_meaning != release.document.by_meaning:
        with suppress(ConfigError):
            return replace(
                config, specification=resolve(document.model_copy(update={"edition": release.document.edition}))
            )
    return config


def _with_implied(config: Config, release: Specification) -> Config:
    """The configuration with the attributes that the release's tables added to its households, and their recodes."""
    document, theirs = config.specification.document, release.document
    if not (document.households and theirs.households):
        return config
    own = document.households.attributes
    added = {name: each for name, each in theirs.households.attributes.items() if each.implied and name not in own}
    recodes = {name: each for name, each in theirs.persons.recodes.items() if name in {a.of for a in added.values()}}
    sections = {
        "persons": document.persons.model_copy(update={"recodes": recodes | document.persons.recodes}),
        "households": document.households.model_copy(update={"attributes": own | added}),
    }
    with suppress(ConfigError):  # then the configuration lacks what they count
        return replace(config, specification=resolve(document.model_copy(update=sections)))
    return config


def _can_count(source: Specification, release: Specification) -> bool:
    """Whether input that is read as `source` gives the release's true counts. It may have further attributes."""
    read, needed = (
        {(u.name, axis.name, axis.values) for u in specification.universes for axis in u.domain.attributes}
        | {(u.name, "", ()) for u in specification.universes}
        for specification in (source, release)
    )
    return source.hierarchy.names == release.hierarchy.names and needed <= read and _links_alike(source, release)


def _links_alike(source: Specification, release: Specification) -> bool:
    """Whether the same persons live in households, and the release's attributes come from the same members."""
    read, needed = source.linkage, release.linkage
    if not (read and needed):
        return not needed
    names = (axis.name for axis in needed.households.attributes)
    return read.outside == needed.outside and all(read.source(name) == needed.source(name) for name in names)


def _title(dataset: str, period: str) -> str:
    return f'"{dataset}"' + (f", period {period}" if period else "")
