"""The readers and writers of the US Census Bureau's own file formats."""

from tallyveil.bureau.exporting import ExportSummary, export_pl
from tallyveil.bureau.importing import ImportSummary, import_pl

__all__ = ["ExportSummary", "ImportSummary", "export_pl", "import_pl"]
