"""The site, as a reader uses it in a browser. Its figures are held against the release's files and against `query`."""

import json
import math
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe
from programmes import changed, invent, programme, release
from published.conftest import AWKWARD, DERIVED, TABLES
from published.reader import reading, saved, squares
from readers.naming import names

import tallyveil
from tallyveil.geography.public import BOUNDARIES
from tallyveil.outputs.seeded import NOT_PRIVATE, NOTICE
from tallyveil.published.figures import figures_of
from tallyveil.published.opening import Published
from tallyveil.published.tables import Selection
from tallyveil.report.wording import PLACEHOLDER, SHIPPED, shipped_texts
from tallyveil.site import directory, export, shapes, values
from tallyveil.steps.naming import description_for

TOWNS = ["t0-000", "t0-001", "t1-000", "t2-000", "t2-001"]
SCRIPT = "</script><img src=x onerror=alert(1)>"


def exported(folder, out, earlier=(), boundaries=None):
    """Files are made tiny, so that every view crosses from one to the next."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name in product((directory, export, shapes, values), ("AREAS", "ENTRIES", "NODES", "VALUES")):
            if hasattr(module, f"{name}_PER_FILE"):
                patch.setattr(module, f"{name}_PER_FILE", 30 if name == "VALUES" else 2)
        opened = Published.open(folder)
        outlines = boundaries and description_for(opened, BOUNDARIES, boundaries, print)
        export.export_site(Selection.of(opened), out, [*map(Published.open, earlier)], outlines)
    return out


@pytest.fixture(scope="module")
def series(isles, tmp_path_factory):
    """Two periods. Between them 40 people have come to the first town."""
    folder, (config, inputs) = tmp_path_factory.mktemp("series"), isles
    inputs = inputs | {"names": inputs["names"].assign(town_name=[AWKWARD, "Ness", SCRIPT, "Ærø", "宜蘭市神農里"])}
    come = inputs["persons"].head(40).assign(region="r0", town=TOWNS[0], home=[f"new{at}" for at in range(40)])
    settings = {"home": folder / "workspace"}
    first = release(changed(config, {"period": "2025"}), inputs, folder / "2025", **settings)
    more = inputs | {"persons": pd.concat([inputs["persons"], come])}
    return first, release(config, more, folder / "2026", follows=first, **settings)


@pytest.fixture(scope="module")
def site(series):
    boundaries = saved(squares(TOWNS), series[0].parent / "towns.geojson")
    return exported(series[1], series[0].parent / "site", series[:1], boundaries)


@pytest.fixture
def reader(browser, site):
    with reading(browser, site) as reader:
        yield reader


def stored(folder, name):
    """A table's values, and the ends of their intervals, by area."""
    frames = (tallyveil.read_tables(folder, name, intervals=each)[name] for each in (False, True))
    found, ends = (frame.set_index(["level", "geoid"]).astype(float) for frame in frames)
    columns = found.columns[found.columns != "period"]
    return [found[columns], *(ends[[f"{column}_{end}" for column in columns]] for end in ("low", "high"))]


def lines_in(folder, name, rows):
    """Those of each area's rows that are the table's lines, in their order."""
    (figures,) = figures_of(Selection.of(Published.open(folder), [name]))
    layout = figures.layout
    places = np.ravel_multi_index(tuple(layout.positions[: len(figures.table.lines)].T), layout.shape)
    return rows.iloc[(np.arange(0, len(rows), math.prod(layout.shape))[:, None] + places).ravel()]


@pytest.mark.parametrize("name", [*TABLES, *DERIVED])
def test_a_download_and_a_profile_have_the_releases_figures(reader, series, name):
    wanted = stored(series[1], name)
    levels = wanted[0].index.unique("level")[1:]
    rows = reader.download(t=name, a="nation:all", all=[f"{level}@nation:all" for level in levels])
    lines = lines_in(series[1], name, rows)
    assert [*dict.fromkeys(zip(lines.level, lines.geoid, strict=True))] == [*wanted[0].index]
    for column, frame in zip(("value", "low", "high"), wanted, strict=True):
        np.testing.assert_array_equal(lines[column], frame.to_numpy().ravel())
    assert (rows.warning.str.startswith(NOT_PRIVATE)).all() and not rows.name.str.startswith("=").any()

    card, own = f"[data-table={name}]", rows[rows.geoid == "r2"]
    reader.open("area", a="region:r2").locator(card).evaluate("card => card.open = true")
    reader.page.wait_for_selector(f"{card} table")
    shown = reader.figures(card)
    expected = own.assign(marked=own.flag.str.contains("unreliable")).dropna()
    assert len(shown) == len(own)
    assert sorted((*row[:3], "unreliable" in row[3]) for row in shown if not np.isnan(row[:3]).any()) == sorted(
        expected[["value", "low", "high", "marked"]].itertuples(index=False, name=None)
    )


def test_a_download_has_the_flags_of_any_export(reader, series, command, tmp_path):
    assert command("export", series[1], "--format", "csv", "--level", "town", "--out", tmp_path / "csv")[0] == 0
    flags = pd.read_csv(tmp_path / "csv/flags-of-stage_work.csv", keep_default_na=False).filter(like="stage_work_")
    lines = lines_in(series[1], "stage_work", reader.download(t="stage_work", all="town@nation:all"))
    assert lines.flag.tolist() == flags.to_numpy().ravel().tolist() and {*lines.flag} == {"", "unreliable"}


@pytest.mark.parametrize(
    ("name", "towns"),
    [("listed", TOWNS[:1]), ("listed", TOWNS[1:4]), ("stage_work", TOWNS[::3]), ("sizes", TOWNS[:4]), ("sizes", TOWNS)],
)
def test_an_area_of_ones_own_has_the_intervals_of_query(reader, series, command, tmp_path, name, towns):
    assert command("query", series[1], *towns, "--table", name, "--out", tmp_path / "sum.csv")[0] == 0
    wanted = pd.read_csv(tmp_path / "sum.csv", keep_default_na=False).rename(columns={"count": "value"})
    rows = lines_in(series[1], name, reader.download(t=name, own="\n".join(["Mine", *(f"town:{t}" for t in towns)])))
    columns = ["value", "low", "high", "flag"]
    assert rows[columns].values.tolist() == wanted[columns].values.tolist()


def test_it_offers_only_what_was_measured_and_adds_nothing_twice(reader):
    for settings, cause in [
        ({"t": "ages", "a": "town:t0-001"}, "not published for: Ness"),
        ({"t": "sizes", "own": "Mine\nregion:r0\ntown:t0-001"}, "twice"),
        ({"t": "mean_age", "own": "Mine\nregion:r0\nregion:r1"}, "only tables of counts"),
        ({"t": "sizes", "a": "town:nowhere"}, "no such area"),
    ]:
        page = reader.open("table", **settings)
        assert cause in page.locator(".notice").first.inner_text() and not page.locator("tbody tr").count()


@pytest.mark.parametrize(
    ("typed", "title"), [("aero", "Ærø"), ("ÆRØ", "Ærø"), ("神農", "宜蘭市神農里"), ("T0 001", "Ness"), ("img", SCRIPT)]
)
def test_an_area_is_found_by_keyboard_in_any_script_and_its_name_stays_text(reader, typed, title):
    page = reader.open()
    page.locator("#find").focus()
    page.keyboard.type(typed)
    reader.act(lambda: page.keyboard.press("Enter"))
    page.wait_for_selector(".chart svg")
    assert page.locator("h1").inner_text() == title and not page.locator("img").count()


def test_a_table_is_built_by_hand_and_its_address_gives_it_again(reader, series):
    page = reader.open()
    reader.act(page.get_by_role("link", name="R0").click)
    reader.act(page.get_by_role("link", name="Ness").click)
    reader.act(page.get_by_role("link", name="Use in a table").first.click)
    reader.act(lambda: page.select_option("#table", "stage_work"))
    page.fill("#add", "ærø")
    reader.act(lambda: page.keyboard.press("Enter"))
    reader.act(page.get_by_role("button", name="Add these areas together").click)
    reader.act(page.locator("#fold0").click)
    reader.act(page.locator("#d1-0").click)
    rows = reader.download()
    page.reload()
    assert reader.download().equals(rows) and rows.work.tolist() == ["farm", "shop"]
    assert rows.value.sum() == stored(series[1], "stage_work")[0].loc["town"].loc[["t0-001", "t2-000"]].iloc[:, 0].sum()


def test_the_map_colours_marks_and_opens_areas_and_joins_larger_ones(reader, series):
    page, counts = reader.open("map", t="listed"), stored(series[1], "listed")[0]
    lightness = [int(path.get_attribute("fill")[1:3], 16) for path in page.locator(".map g path").all()]
    assert np.array_equal(np.argsort(lightness)[::-1], np.argsort(counts.loc["town"].iloc[:, 0]))
    page.locator(".map g path").nth(3).hover()
    page.wait_for_selector(".readout .figure")
    assert reader.figures(".readout")[0][0] == counts.loc["town", "t2-000"].iloc[0]
    reader.act(page.locator(".map g path").nth(3).click)
    assert page.locator("h1").inner_text() == "Ærø"

    widths = reader.open("map", level="region").eval_on_selector_all(
        ".map g path", "all => all.map(p => p.getBBox().width)"
    )
    assert np.allclose(np.divide(widths, sum(widths)), [0.4, 0.2, 0.4], atol=0.01)
    page = reader.open("map", t="stage_work", d0="0-19", d1="shop")
    assert (
        page.locator(".striped").get_attribute("d").count("M") == page.locator("td", has_text="unreliable").count() > 0
    )


def test_a_count_is_mapped_as_a_share_of_its_total(reader, series):
    rows = reader.download(t="sizes", all="town@nation:all")
    totals, ones = (rows[rows["size"] == code].value.to_numpy() for code in rows["size"][:2])
    shown = reader.open("map", t="sizes", d0="1", **{"as": "share"}).locator("td.number b").all_inner_texts()
    assert np.allclose([*map(float, shown)], np.sort(100 * ones / totals)[::-1], atol=0.051)


def test_trends_have_each_periods_figures_and_say_what_is_beyond_its_margin(reader, series):
    changes = tallyveil.read_tables(series[1], "listed", changes=True)["listed"].set_index("geoid")
    said = {}
    for town in TOWNS:
        page = reader.open("trends", t="listed", a=f"town:{town}")
        before, now, change = (row[:3] for row in reader.figures("tbody"))
        assert [before, now] == [tuple(f.loc["town", town].iloc[0] for f in stored(each, "listed")) for each in series]
        assert change == tuple(changes.loc[town].filter(like="listed_0001"))
        said[town] = page.locator(".beyond").count()
        assert said[town] == (change[1] > 0 or change[2] < 0)
    assert said[TOWNS[0]] and not all(said.values())


@pytest.mark.parametrize("width", [360, 1200])
def test_every_view_passes_axe_and_fits_the_screen(browser, site, width):
    with reading(browser, site, viewport={"width": width, "height": 800}) as reader:
        for view in ("", "area", "map", "table", "trends", "about"):
            page = reader.open(view, **({"a": "region:r0"} if view else {}))
            page.wait_for_function("[...document.querySelectorAll('.chart')].every(chart => chart.firstChild)")
            assert not Axe().run(page, options={"preload": False}).response["violations"], view
            assert page.evaluate("document.documentElement.scrollWidth") <= width, view


def test_a_cube_on_a_grid_with_no_boundaries_is_ranked_in_another_language(browser, gridded, command, tmp_path):
    (texts := tmp_path / "texts.toml").write_text('language = "es"\ntexts.title = "Censo <b>{dataset}"', "utf-8")
    status, said = command("export", gridded, "--format", "site", "--texts", texts, "--out", site := tmp_path / "site")
    assert status == 0 and NOT_PRIVATE in said and (site / NOTICE).exists()
    assert not any(path.stat().st_mode & 0o077 for path in [site, *site.rglob("*")])
    with reading(browser, site) as reader:
        page = reader.open("map", level="ward")
        page.wait_for_selector(".chart svg")
        assert names(page.locator("header").inner_text(), NOT_PRIVATE, "Censo <b>grid", "Mapa")
        wanted = stored(gridded, "Åreas")[0].loc["ward"].iloc[:, 0].sort_values(ascending=False)
        assert [*map(float, page.locator("td.number b").all_inner_texts())] == wanted.tolist()
        page.get_by_role("link", name="Nota de calidad").click()
        assert page.url.endswith("/quality.html") and page.locator("h1").count()


def test_an_area_loads_as_little_in_a_large_release(browser, tmp_path):
    config = programme(tables={"ages": {"by": ["sex", "age", "born"]}}, budget={"rho": 0.1})
    folder = release(config, invent(20_000, [150] * 20), tmp_path / "release")
    export.export_site(Selection.of(Published.open(folder)), site := tmp_path / "site")
    with reading(browser, site) as reader:
        asked = set()
        reader.page.on("request", lambda request: asked.add(site / request.url.partition("/site/")[2].split("#")[0]))
        reader.open("area", a="town:t7-070").wait_for_selector(".chart svg")
    sizes = {path: path.stat().st_size for path in site.rglob("*") if path.is_file()}
    figures = {path for path in sizes if "values" in path.parts}
    assert sum(sizes[path] for path in asked) < 600_000 and len(asked & figures) == 2 < len(figures) / 20


def test_each_language_has_every_text():
    english = shipped_texts(export.PACKAGE, "en")
    for texts in (shipped_texts(export.PACKAGE, language) for language in SHIPPED):
        assert [(k, {*PLACEHOLDER.findall(v)}) for k, v in texts.items()] == [
            (k, {*PLACEHOLDER.findall(v)}) for k, v in english.items()
        ]


def test_what_makes_no_site_is_refused_and_nothing_is_written(series, gridded, command, tmp_path):
    (texts := tmp_path / "texts.toml").write_text('texts.heedline = "Hello"')
    changed_note = shutil.copytree(series[1], tmp_path / "copy")
    (changed_note / "quality.html").write_text("<script></script>")
    for arguments, cause in [
        ([series[1], gridded, "--format", "site"], "data set"),
        ([series[1], series[1], "--format", "site"], "same period"),
        ([*series, "--format", "csv"], "site"),
        ([series[1], "--format", "site", "--texts", texts], "heedline"),
        ([changed_note, "--format", "site"], "quality.html"),
    ]:
        status, said = command("export", *arguments, "--out", tmp_path / "site")
        assert status == 2 and cause in " ".join(said.split()) and not (tmp_path / "site").exists()


def test_a_mean_whose_bounds_have_changed_has_no_trend(tmp_path):
    inputs, periods = invent(200), []
    inputs["persons"]["pay"] = np.arange(200) * 4
    for period, most in ("1", 100), ("2", 1000):
        tables = {"pay": {"mean": "pay"}, "age": {"mean": "age"}, "ages": {"by": ["age"]}}
        config = programme(period=period, tables=tables, persons__attributes__pay={"amount": [0, most]})
        periods.append(Published.open(release(config, inputs, tmp_path / period)))
    export.export_site(Selection.of(periods[1]), tmp_path / "site", periods[:1])
    about = json.loads((tmp_path / "site/data/site.js").read_text().removeprefix('loaded("site",')[:-1])
    assert {t["name"]: t["hasTrend"] for t in about["tables"] if t["measure"] == "mean"} == {"pay": False, "age": True}
