"""A candidate is the public side of a release in the making, from its measurements until it is published."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tallyveil.estimate.estimation import Estimation
from tallyveil.geography.tree import Tree
from tallyveil.outputs.layout import ReleaseFolder
from tallyveil.published.manifest import Provenance
from tallyveil.published.opening import Published
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification


@dataclass(frozen=True, eq=False)
class Candidate:
    """All that the steps after `measure` get. None of it is confidential."""

    specification: Specification
    provenance: Provenance
    options: Options
    geography: Path
    measurements: Path
    committed: dict[str, str]
    folder: Path
    workspace: Workspace
    earlier: Path | None = None  # the release that it extends
    past: Published | None = None  # the release that it follows

    @property
    def tree(self) -> Tree:
        return Tree(self.geography / "tree")

    @property
    def release(self) -> ReleaseFolder:
        """The folder that has the release's files until it is published."""
        return ReleaseFolder(self.folder / "release")

    @property
    def estimation(self) -> Estimation:
        """The seed follows from the measurements, so that reconciling a release again repeats it."""
        seed = int(hashlib.sha256(repr(sorted(self.committed.items())).encode()).hexdigest()[:15], 16)
        return Estimation(self.specification, self.tree, self.measurements, self.folder, self.options, seed=seed)
