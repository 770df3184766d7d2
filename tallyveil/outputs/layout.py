"""Where each file of a release lies. `docs/output.md` describes them."""

from dataclasses import dataclass
from pathlib import Path

from tallyveil.geography.public import PublicFolder
from tallyveil.margins.subjects import subject_of
from tallyveil.spec.derived import Derived
from tallyveil.spec.specification import Specification
from tallyveil.spec.tables import Table

MANIFEST, REPORT, FACTS = "manifest.json", "report.html", "report.json"
# The one-page quality note for data users. Releases from before it have none.
NOTE = "quality.html"
PAGES = (REPORT, FACTS, NOTE)
# Who solved how many families, the audit, and whether units were bounded by persons.
SOLVING = "solving.json"
# The rows of every area larger than a leaf, in each table's folder.
SUMMARY = "summary.parquet"
# The first two columns of every table, which say whose row it is.
KEYS = ["level", "geoid"]
# In an extension, what it carries of the release that it extends.
EARLIER = "earlier"
# In a release that follows another: what it carries of that one, and the changes from it.
PAST, CHANGES = "past", "changes"


@dataclass(frozen=True)
class ReleaseFolder(PublicFolder):
    """A release's folder, for writers and the gate. A finished one is read as `published.opening.Published`."""

    @property
    def measurements(self) -> Path:
        return self.folder("measurements")

    @property
    def replicates(self) -> Path:
        return self.folder("replicates")

    def microdata(self, universe: str) -> Path:
        return self.folder(f"microdata/{universe}")

    def tables(self, table: str) -> Path:
        return self.folder(f"tables/{table}")

    def estimates(self, table: str) -> Path:
        return self.folder(f"estimates/{table}")

    def intervals(self, table: str) -> Path:
        return self.folder(f"intervals/{table}")

    def subtotals(self, table: str) -> Path:
        return self.folder(f"subtotals/{table}")

    def changes(self, table: str) -> Path:
        return self.folder(f"{CHANGES}/{table}")

    @property
    def past(self) -> "ReleaseFolder":
        return ReleaseFolder(self.path / PAST)

    @property
    def errors(self) -> Path:
        return self.folder("errors")

    def name_of(self, path: Path) -> str:
        """A file's name in the manifest and in messages."""
        return path.relative_to(self.path).as_posix()


def interval_files(
    specification: Specification, name: str, subtotals: bool = True
) -> dict[str, tuple[list[str], bool]]:
    """The folders of intervals that have a file of this name, with their columns, and whether those are of counts."""
    tables = tables_in(specification, "intervals", name)
    lines = {f"intervals/{table.name}": (table.columns, True) for table in tables}
    for table in tables if subtotals else ():
        if columns := subject_of(specification, table).subtotal_columns:
            lines[f"subtotals/{table.name}"] = (columns, True)
    lines |= {f"intervals/{table.name}": (table.columns, False) for table in derived_in(specification, name)}
    return {
        folder: ([f"{column}_{end}" for column in columns for end in ("low", "high")], whole)
        for folder, (columns, whole) in lines.items()
    }


def change_columns(table: Table) -> list[str]:
    return [column + ending for column in table.columns for ending in ("", "_low", "_high")]


def derived_in(specification: Specification, name: str) -> tuple[Derived, ...]:
    """The shares, means and medians that have a file of this name under `intervals`."""
    return specification.derived if name == SUMMARY else specification.derived_at(specification.hierarchy.leaf)


def tables_in(specification: Specification, folder: str, name: str) -> tuple[Table, ...]:
    """The tables that have a file of this name under `tables`, `intervals` or `estimates`."""
    if folder == "estimates":
        return specification.estimated_tables(int(name.split("-")[1]))
    return specification.tables if name == SUMMARY else specification.tables_at(specification.hierarchy.leaf)
