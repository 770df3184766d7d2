"""Read a user's configuration file: merge its preset, check every key, and resolve it."""

import datetime
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tallyveil.errors import ConfigError
from tallyveil.findings import REASON, Stop
from tallyveil.readers.decoding import check_encoding
from tallyveil.readers.sources import share_a_file
from tallyveil.readers.toml import BACKSLASH, parse_toml, read_toml
from tallyveil.spec.code_books import read_code_book
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.earlier import extending
from tallyveil.spec.period import PERIOD, with_period
from tallyveil.spec.schema import (
    EDITION,
    FIRST_LANGUAGE,
    INPUTS,
    LANGUAGE,
    AttributeSection,
    ConfigDocument,
    SpecificationDocument,
)
from tallyveil.spec.specification import Specification, resolve
from tallyveil.spec.universe import KINDS
from tallyveil.spec.validation import validated

# A path, or in Python an Arrow table.
Source = Any
Tables = Mapping[str, Source]
NO_TABLES: Tables = MappingProxyType({})
LONGEST_REASON = 500
# Tables of shares and groups mean something only as a whole, so the user's replaces the preset's.
REPLACED_WHOLE = {
    "levels",
    "queries",
    "groups",
    "where",
    "occupied",
    "children",
    "members",
    "member",
    "outside",
    "numbers",
}


@dataclass(frozen=True, eq=False)
class Inputs:
    persons: Source
    units: Source | None
    areas: Source | None
    count: str | None
    encoding: str | None
    earlier: Path | None = None
    households: Source | None = None
    names: Source | None = None
    boundaries: Path | None = None

    @property
    def sources(self) -> dict[str, Source]:
        return {name: source for name in INPUTS if (source := getattr(self, name)) is not None}


@dataclass(frozen=True, eq=False)
class Config:
    specification: Specification
    inputs: Inputs
    document: ConfigDocument
    folder: Path  # which its paths are relative to
    refusal: str | None = None  # why it cannot be measured anew, where it can still finish an old charge
    series: str = ""  # the data set's name as it was written, with any {period}

    def require_measurable(self) -> None:
        if self.refusal:
            raise ConfigError(self.refusal)

    @property
    def dataset(self) -> str:
        return self.document.dataset

    @property
    def period(self) -> str:
        return self.document.period

    @property
    def needs_period(self) -> bool:
        """Whether the input's path still has a `{period}` to fill."""
        return PERIOD in self.document.input.persons


def load_config(
    path: Path | str, period: str | None = None, *, unconfirmed: bool = False, tables: Tables = NO_TABLES
) -> Config:
    """The configuration in a TOML file. Its paths are relative to that file. `period` replaces the file's."""
    path = Path(path).absolute()
    document = read_toml(path) | ({} if period is None else {"period": period})
    try:
        return config_from(document, path.parent, unconfirmed=unconfirmed, tables=tables)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def config_from(
    document: dict[str, Any], folder: Path, *, unconfirmed: bool = False, tables: Tables = NO_TABLES
) -> Config:
    """The configuration that a parsed TOML document describes.

    Only with `unconfirmed`, which no release passes, may it hold values that were taken from the data.
    `tables` stand in for the input files of the same names.
    """
    if tables and isinstance(section := document.get("input", {}), dict):
        document = document | {"input": section | dict.fromkeys(tables, "(a table)")}
    document = _with_revisions_on_top(document)
    if isinstance(document.get("period"), datetime.date):
        document = document | {"period": document["period"].isoformat()}
    if "budget" in document and _sets_amount(document["budget"]):
        for name in KINDS:
            if isinstance(section := document.get(name), dict) and _sets_amount(section.get("budget")):
                raise ConfigError(f"Set the budget under [budget] or under [{name}.budget], not both.")
    if "extends" in document:
        document = {"persons": {}} | document
    if "preset" in document:
        document = _merge(_preset(str(document["preset"])), document)
    parsed = with_period(validated(ConfigDocument, document))
    parsed = parsed.model_copy(update={"revision": parsed.revisions.get(parsed.period, parsed.revision)})
    check_encoding("input.encoding", parsed.input.encoding)
    parsed = _with_code_books(parsed, folder)
    if not unconfirmed:
        require_confirmed(parsed)
    if parsed.edition == FIRST_LANGUAGE:
        raise ConfigError(f"`edition = {FIRST_LANGUAGE}` belongs in a manifest. Remove it.")
    if parsed.selected_by:
        raise ConfigError("`selected_by` belongs in a manifest. Select rows with `input.keep` or `input.skip`.")
    if parsed.earlier:
        raise ConfigError("`earlier` belongs in a manifest. Name the earlier release's folder as `extends`.")
    if parsed.households and (
        parsed.households.edition or any(a.implied for a in parsed.households.attributes.values())
    ):
        raise ConfigError("households: `edition` or `implied` belongs in a manifest. Remove it.")
    earlier = _path(folder, "extends", parsed.extends) if parsed.extends else None
    if earlier:
        parsed = extending(parsed, earlier)
    given = parsed.input
    selections = given.keep, given.skip, (parsed.earlier and parsed.earlier.specification.selected_by) or {}
    selected = {name: sorted({column for each in selections for column in each.get(name, ())}) for name in KINDS}
    selected_by = {name: columns for name, columns in selected.items() if columns} or None
    parsed = in_edition(parsed, EDITION).model_copy(update={"selected_by": selected_by})
    specification, refusal = _resolved(parsed)
    _check_acceptances(parsed.accept)
    for name in ("releases", "evaluations"):
        _require_no_escape(f"service.{name}", getattr(parsed.service, name) or "")
    if specification.units and given.units is None:
        raise ConfigError(
            "input.units is missing. This specification publishes each area's units exactly, and they decide "
            "which areas are measured: taking the areas from the person file would show where people live. "
            "Give a unit file (for PPMF data, the unit file of the same vintage), or write a specification "
            "with no [units] section and give a public list of areas as input.areas."
        )
    for name in (name for name in (*given.keep, *given.skip, *given.layout) if getattr(given, name) is None):
        raise ConfigError(f"input.{name} is not given, but has a selection or a layout. Name its file.")
    if given.units is not None and not specification.units:
        raise ConfigError("input.units is given, and no [units] section describes it. Add one.")
    if given.households is not None and not specification.households:
        raise ConfigError("input.households is given, and no [households] section describes it. Add one.")
    if given.areas is None and specification.hierarchy.cut_by:
        raise ConfigError(
            "input.areas is missing. `geography.cut_by` needs a public list with a row for each piece of an area: "
            "taking the pieces from the records would show where people live."
        )
    if given.units is None and given.areas is None:
        raise ConfigError(
            "input.areas is missing. With no unit file, a public list of all areas must give the geography: "
            "taking the areas from the records would show where people live."
        )
    if given.areas is None and (parsed.split_by or parsed.area_kinds or parsed.area_widths):
        raise ConfigError("`split_by`, `area_kinds` and `area_widths` name columns of input.areas, which is not given.")
    sources = {
        name: _path(folder, f"input.{name}", path) for name in INPUTS if (path := getattr(given, name)) is not None
    }
    persons, households, units, areas, names, boundaries = map((sources | dict(tables)).get, INPUTS)
    inputs = Inputs(persons, units, areas, given.count, given.encoding, earlier, households, names, boundaries)
    return Config(specification, inputs, parsed, folder, refusal, document["dataset"])


def _with_revisions_on_top(document: dict[str, Any]) -> dict[str, Any]:
    """`revisions` may stand in any section, as a line at the end of a file is part of the last one."""
    found: dict[str, Any] = {}

    def without(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(without, value)]
        if not isinstance(value, dict):
            return value
        given = value.get("revisions")
        if is_meant := isinstance(given, dict) and {*map(type, given.values())} == {int}:
            found.update({period: max(own, found.get(period, own)) for period, own in value["revisions"].items()})
        return {key: without(each) for key, each in value.items() if not (is_meant and key == "revisions")}

    rest: dict[str, Any] = without(document)
    return rest | {"revisions": found} if found and not rest.get("revisions") else document


def _with_code_books(document: ConfigDocument, folder: Path) -> ConfigDocument:
    """The document with the values and labels of each `values_from` in its place, so that it needs no other file."""

    def listed(key: str, attribute: AttributeSection) -> dict[str, object]:
        if not (book := attribute.values_from):
            return {}
        key = f"{key}.values_from"
        if attribute.values or attribute.labels or attribute.bands or attribute.amount:
            raise ConfigError(f"{key} gives the values and labels. Remove `values`, `labels` and `bands`.")
        path, records = _path(folder, key, book.file), filter(None, (getattr(document.input, name) for name in KINDS))
        if any(share_a_file(path, _path(folder, "input", source)) for source in records):
            raise ConfigError(f"{key} is a confidential file, and its values would be published. Give a public list.")
        return {**read_code_book(key, book, path, document.input.encoding), "values_from": None}

    return document.with_attributes(listed)


def _resolved(document: ConfigDocument) -> tuple[Specification, str | None]:
    """What only the present editions refuse may have been charged before them, so that refusal waits for the ledger."""
    try:
        return specification_of(document), None
    except ConfigError as refusal:
        first = in_language(document, FIRST_LANGUAGE)
        for older in [first, *([in_edition(first, None)] if document.households and not document.earlier else [])]:
            with suppress(ConfigError):
                return specification_of(older), str(refusal) + _of_earlier_language(document)
        raise


def _of_earlier_language(document: ConfigDocument) -> str:
    if not document.earlier or document.earlier.specification.by_meaning:
        return ""
    return (
        " The release that this extends took codes for numbers, whatever their labels. To keep that meaning, repeat "
        'the attribute with `numbers = "codes"`.'
    )


def in_edition(document: ConfigDocument, edition: int | None) -> ConfigDocument:
    """The document with its households, if it has any, measured as that edition measures them."""
    households = document.households and document.households.model_copy(update={"edition": edition})
    return document.model_copy(update={"households": households})


def in_language(document: ConfigDocument, edition: int) -> ConfigDocument:
    """The document in that edition of the language, unless it names its own."""
    return document.model_copy(update={"edition": document.edition or edition})


def specification_of(document: ConfigDocument) -> Specification:
    document = in_language(document, LANGUAGE)
    return resolve(SpecificationDocument(**{key: getattr(document, key) for key in SpecificationDocument.model_fields}))


def _check_acceptances(accept: Mapping[str, str]) -> None:
    for name, reason in accept.items():
        if name not in Stop.__members__:
            raise unknown_name("accept", name, Stop.__members__)
        if not any(map(str.isalpha, reason)) or reason.strip() == REASON or len(reason) > LONGEST_REASON:
            raise ConfigError(
                f"accept.{name}: say why this case is sound, in up to {LONGEST_REASON} characters. It is published."
            )


def _path(folder: Path, key: str, path: str) -> Path:
    if not path.strip() or "\0" in path:
        raise ConfigError(f"{key} is not a path. Name the file.")
    _require_no_escape(key, path)
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser fails on a name such as ~old.csv)


def _require_no_escape(key: str, path: str) -> None:
    if {*path} & {*"\b\t\n\f\r"}:
        raise ConfigError(f"{key} has a tab, a line break or the like in it. {BACKSLASH}")


def require_confirmed(document: ConfigDocument) -> None:
    """Refuse the marks that `tallyveil init` left on what it took from the data."""
    keys = [key for key in type(document.input).model_fields if key.endswith(("_from_data", "_guessed"))]
    marks = [f"input.{key}" for key in keys if getattr(document.input, key)]
    marks += [f"{key}.from_data" for key, attribute in document.attributes.items() if attribute.from_data]
    if marks:
        raise ConfigError(
            "Some values were taken from the confidential data, and a release would publish them without noise. "
            "Check each against a public source, add any that the data lack, then delete its mark: "
            f"{', '.join(marks)}."
        )


def _preset(name: str) -> dict[str, Any]:
    presets = {f.name.removesuffix(".toml"): f for f in files(__package__).iterdir() if f.name.endswith(".toml")}
    if name not in presets:
        raise unknown_name("preset", name, presets)
    return parse_toml(presets[name].read_text(encoding="utf-8"))


def _sets_amount(section: object) -> bool:
    return isinstance(section, dict) and ("rho" in section or "epsilon" in section)


def _merge(preset: dict[str, Any], given: dict[str, Any], whole: bool = False) -> dict[str, Any]:
    merged = dict(preset)
    if _sets_amount(given):
        merged = {key: value for key, value in merged.items() if key not in ("rho", "epsilon")}
    if "values_from" in given:
        merged = {key: value for key, value in merged.items() if key not in ("values", "labels")}
    if "queries" in given:
        merged.pop("queries_at", None)
    for key, value in given.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        replaced = whole or key in REPLACED_WHOLE or not both
        merged[key] = value if replaced else _merge(merged[key], value, whole=key == "queries_at")
    return merged
