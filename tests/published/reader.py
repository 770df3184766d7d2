"""A reader of a site, in a real browser, and what the site must show by the release's own files."""

import io
import json
import re
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
import pandas as pd

FIGURES = """rows => rows.map(row => [row.querySelector('b').textContent, row.querySelector('small')?.textContent ?? '',
    [...row.querySelectorAll('abbr')].map(mark => mark.title)])"""


def squares(ids, key="geoid", **more):
    """A GeoJSON file of squares side by side."""
    rings = ([[at, 0], [at + 1, 0], [at + 1, 1], [at, 1], [at, 0]] for at in range(len(ids)))
    features = [
        {"type": "Feature", "properties": {key: id_, **more}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
        for id_, ring in zip(ids, rings, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def saved(document, path):
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


class Reader:
    def __init__(self, page, address):
        self.page, self.address = page, address

    def open(self, view="", **settings):
        self.page.goto("about:blank")
        self.page.goto(f"{self.address}#{view}?{urlencode(settings, doseq=True)}")
        self.page.wait_for_selector("main[aria-busy=false]")
        return self.page

    def act(self, action):
        """Do what leads to another view, and wait for that."""
        before = self.page.query_selector("main > div")
        action()
        self.page.wait_for_function("before => !before.isConnected", arg=before)

    def download(self, **settings):
        page = self.open("table", **settings) if settings else self.page
        with page.expect_download() as started:
            page.get_by_role("button", name="Download CSV").click()
        text = started.value.path().read_text(encoding="utf-8-sig")
        rows = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
        return rows.assign(**{name: pd.to_numeric(rows[name]) for name in ("value", "low", "high")})

    def figures(self, within):
        """Each figure that is shown there: its value, its interval's ends, and its marks."""
        found = []
        for value, interval, marks in self.page.eval_on_selector_all(f"{within} .figure:has(b)", FIGURES):
            value = number(value)
            ends = [value] * 2 if interval == "±0" else [*map(number, interval.split(" to "))]
            found.append((value, *(ends if len(ends) == 2 else [np.nan] * 2), marks))
        return found


def number(text):
    return float(text.replace(",", "")) if re.fullmatch(r"[-+0-9,.]+", text) else np.nan


@contextmanager
def reading(browser, site, **options):
    """The site is opened from the disk. It may ask for nothing else, and must raise no error."""
    faults, root = [], site.as_uri()
    with browser.new_context(**options) as context:
        context.route(lambda url: not url.startswith(root), lambda r: (faults.append(r.request.url), r.abort()))
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        yield Reader(page, f"{root}/index.html")
    assert not faults
