"""The errors that a user can act on, each with its exit status."""

from pathlib import Path


class TallyveilError(Exception):
    """A failure whose text gives the cause and the fix. The text holds nothing confidential."""

    exit_status = 1
    findings: tuple[str, ...] = ()  # the names of those that stopped a release, which may depend on the records


class ConfigError(TallyveilError):
    """The configuration, an argument or a public file cannot be used."""

    exit_status = 2


class UnreadableFile(TallyveilError):
    """A user's file cannot be read as a table.

    The text names the file, the line and the fix, and never a value from the file. Values that help to find
    the fault go in `quoted`, which only a file in the workspace may receive.
    """

    exit_status = 2

    def __init__(self, problem: str, quoted: str = "") -> None:
        super().__init__(problem)
        self.quoted = quoted


class InputRefused(TallyveilError):
    """Confidential input was refused.

    The text says only that, and where the reasons are, because Prefect stores it. `reasons()` gives the
    columns, rules and line numbers for the operator's terminal. Only the file at `path` quotes values.
    """

    exit_status = 2
    VALUES_HEADING = "\nValues (confidential):\n"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"The input was refused, and nothing was spent. The reasons are in {self.path}"

    def reasons(self) -> str:
        return self.path.read_text(encoding="utf-8").partition(self.VALUES_HEADING)[0].rstrip()


class RecordsRefused(InputRefused):
    """The records are well formed, but measuring them would spend budget that the ledger does not give."""

    exit_status = 3


class BudgetRefused(TallyveilError):
    """The draw would pass the data set's lifetime limit."""

    exit_status = 3


class MeasurementsLost(TallyveilError):
    """Committed measurements are missing or damaged. Drawing them again would be a second charge."""

    exit_status = 3


class LedgerDamaged(TallyveilError):
    """The ledger no longer says what has been spent, or what may be."""

    exit_status = 3


class GateFailed(TallyveilError):
    """A check on the release failed, so nothing was published. `report` is the folder that says more."""

    exit_status = 4

    def __init__(self, problem: str, report: Path | None = None) -> None:
        super().__init__(problem)
        self.report = report


class Rejected(TallyveilError):
    """A reviewer rejected a release that had passed the gate."""


class Withdrawn(TallyveilError):
    """A served run was cancelled in Prefect."""


class DiskFull(TallyveilError):
    """A write failed for lack of space."""

    def __str__(self) -> str:
        return (
            f"The disk is full (the workspace is {self.args[0]}). Free some space and run it "
            "again: it resumes, with the same measurements and no second charge."
        )
