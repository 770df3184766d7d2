"""How to post-process. None of it changes what is measured, or costs any budget."""

from dataclasses import dataclass

from tallyveil.errors import ConfigError

ESTIMATORS = ("bayes", "bureau")
SOLVERS = ("auto", "pyomo")
REPLICATES = range(5, 1001)


@dataclass(frozen=True)
class Options:
    estimator: str = ESTIMATORS[0]
    solver: str = SOLVERS[0]
    replicates: int = 0

    def __post_init__(self) -> None:
        for flag, value, known in (
            ("estimator", self.estimator, ESTIMATORS),
            ("solver", self.solver, SOLVERS),
        ):
            if value not in known:
                raise ConfigError(f'There is no {flag} "{value}". Use one of: {", ".join(known)}.')
        if self.replicates != 0 and not (isinstance(self.replicates, int) and self.replicates in REPLICATES):
            raise ConfigError(
                f"Give {REPLICATES[0]} to {REPLICATES[-1]:,} replicates, not {self.replicates}. 25 is usual, and 0 "
                "leaves them out."
            )
