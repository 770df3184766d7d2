"""A release's `manifest.json`: what it is, how it was made, and the hash of every other file."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictInt, model_validator

from tallyveil.margins.ends import Z
from tallyveil.margins.replicated import standard_errors_in
from tallyveil.outputs.layout import MANIFEST
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.lifetime import Lifetime
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.atomic import sha256, write_json
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import Config
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification, specification_from_json

# Before version 3, an extension stated only its own rho and epsilon.
FORMAT_VERSION = 3
Size = Annotated[float, Field(ge=0, lt=1e15)]


@dataclass(frozen=True)
class Provenance:
    """Where a release's measurements come from. Only a seeded release has a `seed`.

    `lifetime` is None for a seeded release, under a damaged ledger, and in a release from before it was stated.
    So is `measured_on`, the day of the charge. No clock is read for it, so every rerun gives the same files.
    """

    dataset: str
    period: str
    revision: int
    seed: int | None
    lifetime: Lifetime | None = None
    measured_on: str | None = None
    accepted: dict[str, str] = field(default_factory=dict)  # the configuration's `[accept]`, whatever was found

    @classmethod
    def of(cls, config: Config, seed: int | None = None) -> "Provenance":
        """What is known of a release before its charge."""
        document = config.document
        return cls(document.dataset, document.period, document.revision, seed, accepted=document.accept)

    @property
    def private(self) -> bool:
        return self.seed is None


@dataclass(frozen=True)
class Verdict:
    name: str
    rule: str
    passed: bool
    breaches: int
    places: tuple[str, ...]


@dataclass(frozen=True)
class IdleRule:
    """A rule that had nothing to judge, and so neither passed nor failed."""

    name: str
    rule: str
    reason: str


class ManifestPart(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)


class GateResult(ManifestPart):
    passed: bool
    areas: int
    checks: tuple[Verdict, ...]
    not_applicable: tuple[IdleRule, ...] = ()

    @property
    def failed(self) -> list[str]:
        return [check.name for check in self.checks if not check.passed]


class StatedError(ManifestPart):
    """A table's expected errors in the `areas` of a level. A `table` of None is the universe's total.

    `error` is the mean absolute one of its cells, and `margin` the mean half-width of those that are not zero.
    """

    level: str
    universe: str
    table: str | None
    areas: int | None = None
    error: Size | None
    margin: Size | None = None


class StatedMargins(ManifestPart):
    """`replicated` has the replicates' errors where they are only a check. `levels` sums up the margins."""

    source: Literal["posterior", "replicates"] = "replicates"
    replicates: int
    confidence: Size
    missed: dict[str, Size]
    levels: list[dict[str, Any]] = []
    errors: list[StatedError] = []
    replicated: list[StatedError] = []

    @property
    def from_replicates(self) -> bool:
        return self.source == "replicates"

    def error_of(self, values: Floats, low: Floats, high: Floats) -> Floats:
        """An interval is cut short at zero and at what an area can hold, so its longer arm gives the expected error."""
        error: Floats = np.maximum(high - values, values - low) / self.standard_errors
        return error

    @property
    def standard_errors(self) -> float:
        """How many of them an interval reaches to each side."""
        return standard_errors_in(self.replicates) if self.from_replicates else Z

    @property
    def note(self) -> str:
        origin = f", from {self.replicates} replicates" * self.from_replicates
        return f"Low and high bound a {self.confidence:.0%} interval{origin}."


class Approval(ManifestPart):
    """A reviewer's approval, with the hashes that the manifest and the pages had before they told of it."""

    decision: Literal["approved"] = "approved"
    reviewer: str
    date: str
    manifest_sha256: str
    pages: dict[str, str]


class PastLevel(ManifestPart):
    """A level's listed areas: how many there are, how many the period before lacked, and how many it alone had."""

    level: str
    areas: int
    new: int
    gone: int
    some_new: list[str]
    some_gone: list[str]


class PastWeight(ManifestPart):
    """The past's mean weight in a level's noisy estimates, from 0 to 1, and the queries of which it knew nothing."""

    level: str
    universe: str
    weight: float
    unmatched: list[str]


class Follows(ManifestPart):
    """The release of the period before, and what of it matched. `new_tables` have no changes."""

    period: str
    revision: int
    manifest_sha256: str
    levels: list[PastLevel]
    weights: list[PastWeight]
    new_tables: list[str]

    @property
    def unmatched(self) -> list[str]:
        """A sentence on each thing that only one of the two periods has."""
        sentences = []
        for each in self.levels:
            for count, ids, what in (
                (each.new, each.some_new, "new, with no past"),
                (each.gone, each.some_gone, "gone"),
            ):
                more = f" and {count - len(ids):,} more" * (count > len(ids))
                sentences += [f"Areas of {each.level} that are {what}: {', '.join(ids)}{more}."] * bool(count)
        queries = defaultdict(list)
        for weight in self.weights:
            for query in weight.unmatched:
                queries[f"{weight.universe} by {query}"].append(weight.level)
        sentences += [f"The past has nothing on {name} at: {', '.join(levels)}." for name, levels in queries.items()]
        tables = ", ".join(self.new_tables)
        return sentences + [f"Tables that are new or redefined, and so have no changes: {tables}."] * bool(tables)


class Manifest(ManifestPart):
    """The content of `manifest.json`. The fields are the file's keys, in its order. `docs/output.md` explains them."""

    format_version: int
    software: str
    private: bool
    warning: str | None = None
    dataset: str
    period: str
    revision: int
    measured_on: str | None = None
    accepted: dict[str, str] = {}
    review: Approval | None = None
    follows: Follows | None = None
    seed: int | None
    mechanism: str
    rho: float
    rho_exact: str
    epsilon: float
    delta: float
    spent_in_all: dict[str, Any] | None = None
    estimator: str
    solver: str
    solving: Any
    margins_of_error: StatedMargins | None
    partitions: list[list[StrictInt]]
    gate: GateResult
    document: dict[str, Any] = Field(alias="specification")
    files: dict[str, str]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        _ = self.provenance, self.options
        universes, margins = {universe.name for universe in self.specification.counted}, self.margins_of_error
        rising = all(cuts[:1] == [0] and all(a < b for a, b in pairwise(cuts)) for cuts in self.partitions)
        if not rising or len(self.partitions) != len(self.specification.hierarchy.names):
            raise ValueError("partitions")
        if margins and margins.from_replicates and not universes <= margins.missed.keys():
            raise ValueError("margins_of_error")
        return self

    @cached_property
    def specification(self) -> Specification:
        return specification_from_json(json.dumps(self.document))

    @property
    def budget(self) -> dict[str, float]:
        """The rho and epsilon of the whole guarantee, whatever its format version states."""
        return {"rho": float(self.specification.guarantee.rho), "epsilon": self.specification.guarantee.epsilon}

    @property
    def options(self) -> Options:
        return Options(self.estimator, self.solver, self.margins_of_error.replicates if self.margins_of_error else 0)

    @property
    def provenance(self) -> Provenance:
        lifetime = None if self.spent_in_all is None else Lifetime.from_json(self.spent_in_all)
        return Provenance(
            self.dataset, self.period, self.revision, self.seed, lifetime, self.measured_on, self.accepted
        )

    @property
    def measurements(self) -> dict[str, str]:
        folder = "measurements/"
        return {name.removeprefix(folder): digest for name, digest in self.files.items() if name.startswith(folder)}

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"warning"} if self.warning is None else None)

    def write(self, release: Path) -> None:
        write_json(release / MANIFEST, self.as_json())


def describe(
    specification: Specification, provenance: Provenance, options: Options, gate: GateResult, **method: Any
) -> Manifest:
    """The manifest, as yet without the files' hashes."""
    guarantee = specification.guarantee
    return Manifest(
        format_version=FORMAT_VERSION,
        software=f"tallyveil {version('tallyveil')}",
        private=provenance.private,
        warning=None if provenance.private else f"{NOT_PRIVATE}: the noise follows from the seed",
        **asdict(provenance),
        mechanism=specification.mechanism.value,
        rho=float(guarantee.rho),
        rho_exact=str(guarantee.rho),
        epsilon=guarantee.epsilon,
        delta=float(guarantee.delta),
        spent_in_all=provenance.lifetime.as_json(specification) if provenance.lifetime else None,
        estimator=options.estimator,
        solver=options.solver,
        **method,
        gate=gate,
        specification=specification.as_json(),
        files={},
    )


def hash_files(release: Path, workers: Workers, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """The SHA-256 of every file but the manifest, by relative path. `known` ones are not read again."""
    names = sorted(path.relative_to(release).as_posix() for path in release.rglob("*") if not path.is_dir())
    missing = [name for name in names if name != MANIFEST and name not in (known or {})]
    groups = [(release, missing[start : start + 50]) for start in range(0, len(missing), 50)]
    hashes = dict(known or {})
    for found in workers.each("hash files", _hash_group, groups):
        hashes |= found
    return {name: hashes[name] for name in names if name != MANIFEST}


def _hash_group(job: tuple[Path, list[str]]) -> dict[str, str]:
    return {name: sha256(job[0] / name) for name in job[1]}
