"""What reconciling may see, and where it keeps its work."""

from dataclasses import dataclass
from pathlib import Path

from tallyveil.estimate.evidence import Evidence, measured_evidence
from tallyveil.estimate.pool.marginals import MarginalPooling, Measured, read_measured
from tallyveil.estimate.pool.pooling import Pooling
from tallyveil.estimate.solution import Solution
from tallyveil.estimate.solve.limits import Rules
from tallyveil.geography.tree import Partition, Tree
from tallyveil.spec.options import Options
from tallyveil.spec.specification import Specification
from tallyveil.spec.universe import Universe


@dataclass(frozen=True)
class Estimation:
    """A reconciliation. A replicate has the release's folder as `original`, borrows its prior, and is not audited."""

    specification: Specification
    tree: Tree
    measurements: Path
    folder: Path
    options: Options
    original: Path | None = None
    seed: int = 0  # of a programme's search, which sees only public values

    @property
    def solution(self) -> Solution:
        return Solution(self.folder / "solution", self.tree)

    @property
    def earlier(self) -> "Estimation":
        """The estimation that holds the earlier release's counts. They are read from it, except in a replicate."""
        assert self.specification.earlier
        folder = self.folder / "earlier"
        return Estimation(
            self.specification.earlier, self.tree, folder / "measurements", folder, self.options, folder, self.seed
        )

    @property
    def occupancy(self) -> Path:
        return self.folder / "occupancy"

    @property
    def prior(self) -> Path:
        return (self.original or self.folder) / "prior.json"

    @property
    def past(self) -> Path:
        """The file that lists, for each partition, the files of the period before that have some of its areas."""
        return (self.original or self.folder) / "past.json"

    @property
    def drawn(self) -> Solution:
        """The part of a replicate's truth that its engine drew."""
        return Solution(self.folder / "stand-in", self.tree)

    def stand_in(self, universe: str, depth: int) -> Solution:
        """A replicate's truth at one level: what the engine drew, or else the release."""
        assert self.original
        is_drawn = self.drawn.path(universe, self.tree.partitions(depth)[0]).exists()
        return self.drawn if is_drawn else Solution(self.original / "solution", self.tree)

    def jobs(self, universe: str) -> list[list["PartitionJob"]]:
        """A job for each partition, by level from the root down."""
        return [[PartitionJob(self, universe, p) for p in self.tree.partitions(d)] for d in range(len(self.tree.cuts))]


@dataclass(frozen=True)
class PartitionJob:
    """One partition of one universe: the unit of work that is sent to a worker."""

    estimation: Estimation
    universe_name: str
    partition: Partition

    @property
    def universe(self) -> Universe:
        return self.estimation.specification.universe(self.universe_name)

    @property
    def level(self) -> str:
        return self.estimation.specification.hierarchy.names[self.partition.depth]

    @property
    def at_leaves(self) -> bool:
        return self.partition.depth == self.estimation.specification.hierarchy.leaf_depth

    @property
    def follows(self) -> bool:
        return self.estimation.past.exists()

    @property
    def pooling(self) -> Pooling:
        estimation = self.estimation
        return Pooling(estimation.specification, self.universe, estimation.tree, estimation.folder / "pooling")

    @property
    def marginal_pooling(self) -> MarginalPooling:
        estimation = self.estimation
        return MarginalPooling(estimation.specification, self.universe, estimation.tree, estimation.folder / "pooling")

    @property
    def rules(self) -> Rules:
        estimation = self.estimation
        occupancy = estimation.occupancy if estimation.occupancy.exists() else None
        return Rules(estimation.specification, self.universe, estimation.tree, occupancy)

    def measured(self) -> Evidence:
        return measured_evidence(self.universe, self.estimation.tree, self.partition, self.estimation.measurements)

    def measured_marginals(self) -> Measured:
        return read_measured(self.universe, self.estimation.tree, self.partition, self.estimation.measurements)
