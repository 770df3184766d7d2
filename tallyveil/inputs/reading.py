"""Read and check all of a configuration's input, and turn it into public geography and cross-tabs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from tallyveil import sql
from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.geography.public import PublicFolder, write_public
from tallyveil.geography.tree import Tree, build_tree
from tallyveil.inputs.crosstabs import Crosstabs
from tallyveil.inputs.digests import headcounts, record_digests
from tallyveil.inputs.faults import EXAMPLES, InputFaults
from tallyveil.inputs.files import InputFile
from tallyveil.inputs.households import group_households, own_attributes
from tallyveil.inputs.kinds import kinds_of, within_levels
from tallyveil.inputs.layouts import layout_of
from tallyveil.inputs.rows import LINES_PER_FILE, Reading
from tallyveil.inputs.tally import Tallier
from tallyveil.inputs.totals import Total, find_totals
from tallyveil.privacy.ledger import Fingerprints, Headcounts
from tallyveil.readers import exists
from tallyveil.runtime.parquet import read_file, write_file
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import Config
from tallyveil.spec.domain import unknown_name
from tallyveil.spec.hierarchy import NESTED_SEPARATOR
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe

RELATIONS = {"persons": "person_types", "households": "household_types", "units": "unit_types"}


@dataclass(frozen=True)
class CheckedInput:
    """Input that has passed every check, as the relations `leaves`, `person_types` and `unit_types`.

    `within` gives the kinds that are kept apart by a level, and `declared_codes` those with a declared form. The
    `totals` are those that did not stop it.
    """

    config: Config
    database: duckdb.DuckDBPyConnection
    scratch: Path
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
        write_public(self.database, specification, self.kinds, self.split_by, PublicFolder(folder))
        return build_tree(self.database, specification, folder, folder / "tree", cuts)

    def fingerprints(self, public: Path, earlier: Specification | None = None) -> Fingerprints:
        """Given an `earlier` release, those of the records with only the attributes that it had.

        Households of an edition are known by who their members are too. Those of none have only their attributes.
        """
        specification, pieces, relations = earlier or self.config.specification, dict(self.pieces), dict(RELATIONS)
        for universe in filter(None, (earlier.persons, earlier.households)) if earlier else ():
            rows = pieces[universe.name] = self._projected(universe)
            relations[universe.name] = f"(SELECT leaf, n::HUGEINT * digest AS digest FROM {sql.parquet(rows)})"
        records = {
            universe: self._digest(f"SELECT leaf || ':' || sum(digest) FROM {relations[universe.name]} GROUP BY leaf")
            for universe in specification.universes
        }
        levels = ", ".join(map(sql.identifier, specification.hierarchy.names))
        spine = sql.parquet(sorted(PublicFolder(public).spine.iterdir()))
        digests = [*records.values(), self._digest(f"SELECT to_json([{levels}]) FROM {spine}")]
        if specification.linkage and specification.linkage.edition:
            grouping = sql.query("input_grouping", persons=pieces["persons"], households=pieces["households"])
            digests.append(self._digest(grouping))
        measured = tuple(digest for universe, digest in records.items() if universe.budget)
        return Fingerprints(measured, hashlib.sha256(" ".join(digests).encode()).hexdigest())

    def _projected(self, earlier: Universe) -> list[Path]:
        """A universe's pieces again, with each row's digest over only the earlier attributes, which come first."""
        paths = [path.with_name(f"projected-{path.name}") for path in self.pieces[earlier.name]]
        for piece, path in zip(map(read_file, self.pieces[earlier.name]), paths, strict=True):
            values = np.empty((len(piece), len(earlier.domain.attributes)), np.int32)
            for at in range(values.shape[1]):
                values[:, at] = piece[f"value{at}"]
            kept = piece.select([name for name in piece.column_names if name in ("leaf", "n", "origin", "household")])
            write_file(kept.append_column("digest", [record_digests(earlier.domain, values)]), path)
        return paths

    def headcounts(self, public: Path) -> Headcounts:
        measured = (universe.name for universe in self.config.specification.universes if universe.budget)
        return headcounts(self.database, {name: RELATIONS[name] for name in measured}, PublicFolder(public))

    @cached_property
    def people(self) -> pa.Table:
        return people_in(self.database, RELATIONS["persons"])

    def write_crosstabs(self, crosstabs: Crosstabs, tree: Tree) -> None:
        for universe in self.config.specification.universes:
            if universe.budget:
                crosstabs.write(self.database, universe, self.pieces[universe.name], tree)

    def _digest(self, texts: str) -> str:
        return str(self.database.execute(sql.query("input_fingerprint", texts=texts)).fetchall()[0][0])


def people_in(database: duckdb.DuckDBPyConnection, relation: str) -> pa.Table:
    """The number `n` of persons in each `leaf` that has any."""
    return database.sql(f"SELECT leaf, sum(n)::BIGINT AS n FROM {relation} GROUP BY leaf").to_arrow_table()


def missing_inputs(config: Config) -> list[str]:
    return [f"input.{name} ({path})" for name, path in config.inputs.sources.items() if not exists(path)]


def not_found(missing: list[str]) -> ConfigError:
    return ConfigError(f"Not found: {', '.join(missing)}. Paths are relative to the configuration file.")


@contextmanager
def read_input(
    config: Config, workspace: Workspace, scratch: Path, public: bool = False, measured: bool = False
) -> Iterator[CheckedInput]:
    """Raises `InputRefused` for any fault. With `public`, the person file is not opened.

    Input that was `measured` already is not refused for what only arithmetic suggests: its release must finish.
    """
    with refusing(workspace), sql.connect(scratch) as database:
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
    universes = [
        u for u in (specification.persons, specification.units) if u and (u.counts_by_type_are_invariant or not public)
    ]
    households = None if public else specification.households
    files = {name: InputFile.of(config, name, scratch) for name in inputs.sources}
    shared, of_file = own_attributes(specification, files) if households else ([], [])
    hierarchy, listed = specification.hierarchy, inputs.areas is not None
    kinds, split_by = kinds_of(config)
    within, totals = within_levels(config, list(kinds)), list[Total]()
    tallier = Tallier(database, hierarchy, scratch, kinds)
    pieces = {"areas": tallier.areas(files["areas"])} if listed else {}
    for universe in reversed(universes):
        file, defines = files[universe.name], universe.counts_by_type_are_invariant and not listed
        linkage = specification.linkage if universe is specification.persons else None
        pieces[universe.name] = tallier.records(file, universe, inputs.count, defines, linkage, shared)
    if households and specification.linkage and inputs.households is not None:
        pieces["households"] = tallier.households(files["households"], specification.linkage, of_file)
    # Rows that cannot be read would make the checks between rows report faults that are not there.
    if not tallier.faults:
        for universe in universes:
            _create_types(database, universe, pieces[universe.name])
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
            kinds=range(len(kinds)),
            relations=[RELATIONS[universe.name] for universe in universes],
            named_ancestors=[] if hierarchy.by_prefix else range(1, hierarchy.leaf_depth),
            placed=[paths for name, paths in pieces.items() if name not in (defining, "households")],
            residence=None if public else specification.residence,
            most=specification.persons.cells.most_records,
            lines_per_file=LINES_PER_FILE,
            examples=EXAMPLES,
        )
        for rule, _, count, origins, values in database.execute(text).fetchall():
            tallier.note_origins(rule, "", count, origins, values)
        for universe in (universe for universe in universes if tallier.readings[universe.name].count_column):
            base = tallier.readings[universe.name].factor
            totals += find_totals(database, hierarchy, universe, pieces[universe.name], _no_totals(config), base)
        for total in (total for total in totals if total.everywhere and not measured):
            lines = [(origin % LINES_PER_FILE, total.value) for origin in total.origins]
            tallier.faults.add(
                "subtotal_rows", tallier.files[total.origins[0] // LINES_PER_FILE], total.column, total.places, lines
            )
    if households and not tallier.faults:
        pieces["households"] = group_households(specification, tallier, pieces, shared)
        if not tallier.faults:
            _create_types(database, households, pieces["households"])
    if tallier.faults or not public:  # a plan with nothing to report need not wait for Great Expectations to load
        tallier.faults.judge()
    declared = {kind for kind, width in kinds.items() if width or kind in within}
    return CheckedInput(
        config,
        database,
        scratch,
        pieces,
        list(kinds),
        split_by,
        tallier.readings,
        tallier.files,
        within,
        declared,
        totals,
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


def _create_types(database: duckdb.DuckDBPyConnection, universe: Universe, pieces: list[Path]) -> None:
    layout, name = layout_of(universe), RELATIONS[universe.name]
    rows = layout.with_digests(database, pieces)
    database.execute(sql.query("input_types", name=name, rows=rows, type=layout.residence_type))
