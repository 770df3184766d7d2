"""A release's data-quality report, from public values alone."""

from pathlib import Path

from tallyveil.outputs.manifest import Manifest
from tallyveil.report.page import render

REPORT = "report.html"


def write_report(manifest: Manifest, folder: Path) -> None:
    page = render("release.html", manifest=manifest.document, specification=manifest.specification)
    (folder / REPORT).write_text(page, encoding="utf-8")
