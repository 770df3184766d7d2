"""Write the site of one release, or of several periods of one data set."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import jinja2
import pyarrow as pa
from pydantic import Field

from tallyveil import sql
from tallyveil.errors import ConfigError
from tallyveil.findings import Finding, Note, Tell, some
from tallyveil.geography.public import BOUNDARIES, FOLDERS
from tallyveil.geography.tree import build_tree
from tallyveil.outputs.changes import comparable
from tallyveil.outputs.layout import NOTE, REPORT
from tallyveil.outputs.seeded import WARNING
from tallyveil.published.delimited import export_folder
from tallyveil.published.figures import Figures, figures_of
from tallyveil.published.opening import Published
from tallyveil.published.past import objection
from tallyveil.published.tables import AnyTable, Selection
from tallyveil.readers.toml import read_toml
from tallyveil.report.wording import Wording, resolve_wording
from tallyveil.runtime.atomic import sha256
from tallyveil.runtime.workers import beside
from tallyveil.site.directory import AREAS_PER_FILE, LONGEST_KEY, PLAIN, Directory
from tallyveil.site.packing import packed, write_data
from tallyveil.site.shapes import write_shapes
from tallyveil.site.values import NODES_PER_FILE, counts_everybody, step_of, width_of, write_errors, write_values
from tallyveil.spec.derived import Derived
from tallyveil.spec.dimensions import Dimension
from tallyveil.spec.period import in_order
from tallyveil.spec.schema import Section
from tallyveil.spec.validation import validated

PACKAGE = "tallyveil.site.assets"
ASSETS = files(PACKAGE)
SCRIPTS = ("data", "view", "find", "charts", "profile", "map", "sums", "builder", "trends", "app")


class SiteTexts(Section):
    """The file that `--texts` names."""

    language: str = "en"
    direction: Literal["ltr", "rtl"] | None = None
    texts: dict[str, str] = Field(default_factory=dict)


def site_wording(path: Path | None = None, tell: Tell = lambda finding: None) -> Wording:
    document = read_toml(path) if path else {}
    try:
        given = validated(SiteTexts, document)
        wording = resolve_wording(PACKAGE, given.language, given.direction, given.texts)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if wording.untranslated:
        text = f"These texts stay in English, as {path} has none for them: {some(wording.untranslated)}."
        tell(Finding(Note.untranslated_texts, text))
    return wording


def in_series(releases: Sequence[Published]) -> list[Published]:
    """The releases from the oldest to the newest. They must be periods of one data set."""
    ordered = sorted(releases, key=lambda release: in_order(release.manifest.period))
    for before, after in pairwise(ordered):
        if reason := objection(before, after.manifest.provenance):
            raise ConfigError(
                f"{before.path} cannot be in one series with {after.path}: it {reason.partition('. ')[0]}."
            )
    return ordered


def export_site(
    selection: Selection,
    out: Path,
    earlier: Sequence[Published] = (),
    boundaries: pa.Table | None = None,
    wording: Wording | None = None,
) -> None:
    """`selection` is of the newest release. `boundaries` take the place of its own."""
    release, manifest, wording = selection.release, selection.release.manifest, wording or site_wording()
    selection = replace(selection, levels=(*dict.fromkeys([release.groupings[0], *selection.levels]),))
    periods, margins = [*(Selection.of(each) for each in earlier), selection], manifest.margins_of_error
    for name in FOLDERS:  # for their hashes
        release.folder(name)
    with export_folder(selection, out) as site, tempfile.TemporaryDirectory() as scratch, ExitStack() as aside:
        with sql.connect(Path(scratch)) as database:
            tree = build_tree(
                database, manifest.specification, release.path, Path(scratch, "tree"), manifest.partitions
            )
        directory, tables = Directory(selection, tree), []
        if has_errors := bool(margins and not margins.from_replicates):
            aside.enter_context(beside(write_errors(site, selection, tree)))
        for number, figures in enumerate(figures_of(selection)):
            found = {at: same for at, each in enumerate(periods) if (same := _same_table(figures, each))}
            changed = [at for at in found if at - 1 in found and _has_changes(periods[at], periods[at - 1], found[at])]
            for at, same in found.items():
                write_values(site, f"{at}/{number}", Figures(periods[at], same), [*directory.ids], at in changed)
            reach = {at: _reach(Figures(periods[at], same), directory) for at, same in found.items()}
            tables.append(_summary(figures, directory) | {"hasTrend": len(found) > 1})
            write_data(site, f"tables/{number}", _details(figures) | {"reach": reach, "changes": changed})
        boundaries = release.described(BOUNDARIES) if boundaries is None else boundaries
        drawn = write_shapes(site, directory, boundaries) if boundaries else []
        about = {
            "dataset": manifest.dataset,
            "periods": [each.release.manifest.period for each in periods],
            "warning": None if selection.private else WARNING,
            "notes": selection.notes,
            "pages": _copy_pages(release, site),
            "levels": _levels(directory, drawn),
            "tables": tables,
            "index": directory.write(site, periods),
            "unreliable": float(manifest.specification.quality.unreliable_above),
            "hasErrors": has_errors,
            "hasOutline": bool(drawn),
            "texts": dict(wording.texts),
        }
        steps = {"areasPerFile": AREAS_PER_FILE, "nodesPerFile": NODES_PER_FILE, "longestKey": LONGEST_KEY}
        write_data(site, "site", about | steps | {"plain": PLAIN})
        _write_page(site, wording, about)


def _same_table(figures: Figures, period: Selection) -> AnyTable | None:
    """That period's table of the same name, if it has the same categories and counts the same records."""
    now, then = (each.release.manifest.specification for each in (figures.selection, period))
    table = next((table for table in period.tables if table.name == figures.table.name), None)
    if table is None or now is then:
        return table
    codes = [[each.codes for each in layout.dimensions] for layout in (figures.layout, period.layout(table))]
    if isinstance(table, Derived):
        sections = [each.document.tables[table.name].model_dump(exclude={"title", "down_to"}) for each in (now, then)]
        if sections[0] != sections[1]:
            return None
    sources = {*table.sources} if isinstance(table, Derived) else {table}
    return table if codes[0] == codes[1] and sources <= {*comparable(then, now)} else None


def _has_changes(period: Selection, before: Selection, table: AnyTable) -> bool:
    follows = period.release.manifest.follows
    is_next = follows and follows.manifest_sha256 == before.release.digest
    return bool(is_next and period.release.changes(table.name).exists())


def _reach(figures: Figures, directory: Directory) -> list[int]:
    return [at for at, level in enumerate(directory.ids) if level in figures.selection.levels_of(figures.table)]


def _summary(figures: Figures, directory: Directory) -> dict[str, Any]:
    table = figures.table
    return {
        "name": table.name,
        "title": table.title,
        "measure": table.measure if isinstance(table, Derived) else "count",
        "universe": figures.unit if figures.whole else "",
        "isEverybody": counts_everybody(figures),
        "levels": _reach(figures, directory),
        "width": width_of(figures),
        "step": step_of(figures),
    }


def _details(figures: Figures) -> dict[str, Any]:
    table, layout = figures.table, figures.layout
    axes = (
        figures.selection.release.manifest.specification.universe(table.universe).domain.axes if figures.whole else {}
    )

    def described(each: Dimension) -> dict[str, Any]:
        is_listed = layout.listed and not isinstance(table, Derived)
        return {
            "name": each.name,
            "codes": each.codes,
            "labels": each.labels,
            "total": each.has_total,
            "parents": each.parents,
            "smallest": table.inner_lines.tolist() if is_listed else each.smallest,  # type: ignore[union-attr]
            "isScale": not layout.listed and each.name in axes and bool(axes[axes[each.name].attribute].bands),
        }

    return {"dimensions": [*map(described, layout.dimensions)], "isListed": layout.listed, "notes": figures.notes}


def _levels(directory: Directory, drawn: Sequence[str]) -> list[dict[str, Any]]:
    hierarchy, names = directory.selection.release.manifest.specification.hierarchy, [*directory.ids]
    return [
        {
            "name": level,
            "count": len(ids),
            "above": names.index(directory.above[level]) if level in directory.above else None,
            "isNested": level in hierarchy.names,
            "depth": hierarchy.depth_needed(level),
            "hasShapes": level in drawn,
        }
        for level, ids in directory.ids.items()
    ]


def _copy_pages(release: Published, site: Path) -> list[str]:
    """The quality note and the report, as far as the release has them."""
    names = [name for name in (NOTE, REPORT) if name in release.manifest.files]
    for name in names:
        if not (release.path / name).is_file() or sha256(release.path / name) != release.manifest.files[name]:
            raise ConfigError(f"{release.path / name} is missing or has changed. Copy the release again.")
        shutil.copyfile(release.path / name, site / name)
    return names


def _write_page(site: Path, wording: Wording, about: dict[str, Any]) -> None:
    import vl_convert  # slow to load

    write_data(site, "charts", packed(vl_convert.javascript_bundle().encode(), 9))  # type: ignore[call-arg]
    scripts = "\n".join((ASSETS / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS)
    (site / "site.js").write_text(scripts, encoding="utf-8")
    (site / "site.css").write_bytes((ASSETS / "site.css").read_bytes())
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string((ASSETS / "index.html").read_text(encoding="utf-8"))
    (site / "index.html").write_text(page.render(wording=wording, **about), encoding="utf-8")
