"""Read and check all of a configuration's input, and turn it into public geography and cross-tabs."""

import filecmp
import hashlib
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from tallyveil import sql
from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.geography.public import write_public
from tallyveil.geography.tree import Tree, build_tree
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.faults import EXAMPLES, InputFaults
from tallyveil.inputs.files import exists, fold, paths_of, read_header
from tallyveil.inputs.tally import LINES_PER_FILE, Reading, Tallier
from tallyveil.inputs.totals import Total, find_totals
from tallyveil.privacy.ledger import Fingerprints
from tallyveil.spec.config import Config
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.hierarchy import NESTED_SEPARATOR
from tallyveil.spec.limits import MOST_RECORDS
from tallyveil.spec.specification import Universe
from tallyveil.workspace import Workspace

RELATIONS = {"persons": "person_types", "units": "unit_types"}
# The names that R and pandas give to a column of row numbers.
UNNAMED = re.compile(r"|unnamed: \d+|__index_level_\d+__|\.\.\.\d+")


@dataclass(frozen=True)
class CheckedInput:
    """Input that has passed every check, as the relations `leaves`, `person_types` and `unit_types`.

    `within` gives the kinds that are kept apart by a level, and `declared_codes` those with a declared form. Only
    input that was measured already can have `totals`.
    """

    config: Config
    database: duckdb.DuckDBPyConnection
    pieces: dict[str, list[Path]]
    kinds: list[str]
    split_by: list[str]
    readings: dict[str, Reading]
    files: list[str]
    within: dict[str, int]
    declared_codes: set[str]
    totals: list[Total]

    def write_geography(self, folder: Path, cuts: list[list[int]] | None = None) -> Tree:
        specification = self.config.specification
        write_public(self.database, specification, self.kinds, self.split_by, folder)
        return build_tree(self.database, specification, folder, folder / "tree", cuts)

    def fingerprints(self, public: Path) -> Fingerprints:
        specification = self.config.specification
        records = {
            universe: self._digest(f"SELECT leaf || ':' || sum(digest) FROM {RELATIONS[universe.name]} GROUP BY leaf")
            for universe in specification.universes
        }
        levels = ", ".join(map(sql.identifier, specification.hierarchy.names))
        spine = self._digest(f"SELECT to_json([{levels}]) FROM {sql.parquet(sorted(public.glob('spine/*')))}")
        measured = tuple(digest for universe, digest in records.items() if universe.budget)
        return Fingerprints(measured, hashlib.sha256(" ".join([*records.values(), spine]).encode()).hexdigest())

    def write_crosstabs(self, crosstabs: Crosstabs, tree: Tree) -> None:
        for universe in self.config.specification.universes:
            if universe.budget:
                crosstabs.write(self.database, universe, self.pieces[universe.name], tree)

    def _digest(self, texts: str) -> str:
        return str(self.database.execute(sql.query("input_fingerprint", texts=texts)).fetchall()[0][0])


def missing_inputs(config: Config) -> list[str]:
    sources = {name: getattr(config.inputs, name) for name in ("persons", "units", "areas")}
    return [f"input.{name} ({path})" for name, path in sources.items() if path is not None and not exists(path)]


@contextmanager
def read_input(
    config: Config, workspace: Workspace, scratch: Path, public: bool = False, measured: bool = False
) -> Iterator[CheckedInput]:
    """Raises `InputRefused` for any fault. With `public`, the person file is not opened.

    Input that was `measured` already is not refused for what only arithmetic suggests: its release must finish.
    """
    with refusing(workspace), sql.connect(scratch) as database:
        if not public:
            _require_own_files(config)
        yield _check(config, database, scratch, public, measured)


@contextmanager
def refusing(workspace: Workspace) -> Iterator[None]:
    """Turn a file's faults into `InputRefused`. The text of unforeseen errors stays in the workspace too."""
    with workspace.confidential():
        try:
            yield
        except UnreadableFile as error:
            raise workspace.refusal(str(error), error.quoted) from None
        except InputFaults as faults:
            raise workspace.refusal(faults.reasons, faults.values) from None


def _check(
    config: Config, database: duckdb.DuckDBPyConnection, scratch: Path, public: bool, measured: bool
) -> CheckedInput:
    specification, inputs = config.specification, config.inputs
    universes = specification.universes[1:] if public else specification.universes
    hierarchy, listed = specification.hierarchy, inputs.areas is not None
    kinds, split_by = kinds_of(config, scratch)
    within, totals = _within(config, list(kinds)), list[Total]()
    tallier = Tallier(database, hierarchy, scratch, inputs.encoding)
    pieces = {"areas": tallier.areas(inputs.areas, kinds)} if listed else {}
    for universe in reversed(universes):
        source, defines = getattr(inputs, universe.name), universe.name == "units" and not listed
        pieces[universe.name] = tallier.records(source, universe, inputs.count, defines)
    # Rows that cannot be read would make the checks between rows report faults that are not there.
    if not tallier.faults:
        for universe in universes:
            database.register("cell_digests", _cell_digests(universe))
            name, size = RELATIONS[universe.name], universe.cells_per_type
            database.execute(sql.query("input_types", name=name, pieces=pieces[universe.name], cells_per_type=size))
        defining = "areas" if listed else "units"
        common = {"hierarchy": hierarchy, "listed": listed}
        database.execute(
            sql.query(
                "input_leaves",
                **common,
                within=[within.get(kind, 0) for kind in kinds],
                separator=NESTED_SEPARATOR,
                pieces=pieces[defining],
            )
        )
        text = sql.query(
            "input_faults",
            **common,
            relations=[RELATIONS[universe.name] for universe in universes],
            named_ancestors=[] if hierarchy.by_prefix else range(1, hierarchy.leaf_depth),
            placed=[paths for name, paths in pieces.items() if name != defining],
            residence=None if public else specification.residence,
            most=MOST_RECORDS,
            lines_per_file=LINES_PER_FILE,
            examples=EXAMPLES,
        )
        for rule, file, count, origins, values in database.execute(text).fetchall():
            lines = [origin % LINES_PER_FILE for origin in origins]
            tallier.faults.add(rule, tallier.files[file], "", count, zip(lines, values, strict=True))
        for universe in (universe for universe in universes if tallier.readings[universe.name].count_column):
            totals += find_totals(database, hierarchy, universe, pieces[universe.name], _no_totals(config))
        for total in () if measured else totals:
            lines = [(origin % LINES_PER_FILE, total.value) for origin in total.origins]
            tallier.faults.add(
                "subtotal_rows", tallier.files[total.origins[0] // LINES_PER_FILE], total.column, total.places, lines
            )
    if tallier.faults or not public:  # a plan with nothing to report need not wait for Great Expectations to load
        tallier.faults.judge()
    if split_by and config.document.split_by is None and _names_the_leaves(database):
        split_by = []
    declared = {kind for kind, width in kinds.items() if width or kind in within}
    return CheckedInput(
        config, database, pieces, list(kinds), split_by, tallier.readings, tallier.files, within, declared, totals
    )


def _require_own_files(config: Config) -> None:
    persons, units = config.inputs.persons, config.inputs.units
    if isinstance(persons, Path) and isinstance(units, Path):
        same = any(filecmp.cmp(a, b, shallow=False) for a in paths_of(persons) for b in paths_of(units))
    else:
        same = isinstance(persons, pa.Table) and isinstance(units, pa.Table) and persons.equals(units)
    if same:
        raise ConfigError(
            "input.units is the person file, or a copy of it. The units of every area are published exactly, so its "
            "population would be too, with no protection. Give a file of dwellings, or remove [units] and give a "
            "public list of areas as input.areas."
        )


def _no_totals(config: Config) -> list[str]:
    specification, names = config.specification, config.document.input.no_totals
    known = [
        *(axis.name for u in specification.universes for axis in u.domain.attributes),
        specification.hierarchy.leaf,
    ]
    for name in (name for name in names if name not in known):
        raise unknown_name("input.no_totals", name, known)
    return names


def _within(config: Config, kinds: list[str]) -> dict[str, int]:
    """For the kinds whose codes are declared to repeat, the depth of the level that they repeat within."""
    levels, named = config.specification.hierarchy.names[:-1], {fold(kind): kind for kind in kinds}
    for kind, level in config.document.area_within.items():
        if fold(kind) not in named:
            raise unknown_name("area_within", kind, kinds)
        if level not in levels:
            raise unknown_name(f"area_within.{kind}", level, levels)
    return {named[fold(kind)]: levels.index(level) for kind, level in config.document.area_within.items()}


def _names_the_leaves(database: duckdb.DuckDBPyConnection) -> bool:
    """Whether the first kind is a name or a note for each leaf. Splitting by it would leave no parents to measure."""
    return bool(database.execute("SELECT count(DISTINCT kind0) > 0.9 * count(*) FROM leaves").fetchall()[0][0])


def kinds_of(config: Config, scratch: Path) -> tuple[dict[str, int | None], list[str]]:
    """The kinds of area to tabulate, each with any declared width, and those of them that split the spine."""
    if config.inputs.areas is None:
        return {}, []
    specification, document = config.specification, config.document
    hierarchy = specification.hierarchy
    geography = [*hierarchy.columns, *([hierarchy.code] if hierarchy.code else [])]
    kinds = document.area_kinds
    if kinds is None:
        header = read_header(config.inputs.areas, geography, scratch=scratch, encoding=config.inputs.encoding)
        kinds = [name for name in map(fold, header) if not UNNAMED.fullmatch(name) and name not in map(fold, geography)]
    for kind in kinds:
        if [*map(fold, (*hierarchy.names, *geography, *kinds))].count(fold(kind)) > 1:
            raise ConfigError(
                f'input.areas: the kind of area "{kind}" has the name of a level or of another kind. '
                "Rename the column, or list the kinds to keep as `area_kinds`."
            )
    named = {fold(kind): kind for kind in kinds}
    for key, given in (("split_by", document.split_by or ()), ("area_widths", document.area_widths)):
        for kind in given:
            if fold(kind) not in named:
                raise unknown_name(key, kind, kinds)
    widths = {named[fold(kind)]: width for kind, width in document.area_widths.items()}
    split_by = kinds[:1] if document.split_by is None else [named[fold(kind)] for kind in document.split_by]
    # The pieces replace the leaves' parents, which can be neither the root nor an area with an exact total.
    if hierarchy.leaf_depth - 1 in (0, specification.persons.invariant_depth):
        if document.split_by:
            raise ConfigError(
                f"split_by: {hierarchy.names[-2]} is the root or has invariant totals, so it cannot be split. "
                "Remove `split_by`; the kinds of area are still tabulated."
            )
        split_by = []
    return {kind: widths.get(kind) for kind in kinds}, split_by


def _cell_digests(universe: Universe) -> pa.Table:
    """A number for each cell that depends on its codes, and not on their order in the specification."""
    named = [[f"{fold(str(a.column))}={value}" for value in a.values] for a in universe.domain.attributes]
    hashes = [hashlib.sha256(repr(sorted(cell)).encode()).digest() for cell in itertools.product(*named)]
    digests = [int.from_bytes(digest[:8]) >> 1 for digest in hashes]
    return pa.table({"cell": np.arange(len(digests), dtype=np.int32), "digest": pa.array(digests, pa.int64())})
