"""The readers and writers of the US Census Bureau's own file formats."""

from tallyveil.bureau.exporting import export_pl
from tallyveil.bureau.importing import import_pl

__all__ = ["export_pl", "import_pl"]
