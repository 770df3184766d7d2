"""Time the export of a site, and weigh what a browser loads for its first page and for one area of each level.

python benchmarks/website.py RELEASE [OPTION OF export ...]
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pyarrow.parquet as pq
from playwright.sync_api import Browser, sync_playwright


def loaded(browser: Browser, site: Path, view: str) -> int:
    """The bytes that a first visit loads, with no compression by a server."""
    asked: set[str] = set()
    with browser.new_page() as page:
        page.on("request", lambda request: asked.add(request.url.partition("#")[0].removeprefix(f"{site.as_uri()}/")))
        page.goto(f"{site.as_uri()}/index.html#{view}")
        page.wait_for_selector("main[aria-busy=false]")
        page.wait_for_function("[...document.querySelectorAll('.chart')].every(chart => chart.firstChild)")
    return sum((site / name).stat().st_size for name in asked)


def main() -> None:
    areas = pq.read_table(Path(sys.argv[1]) / "areas")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        site, start = Path(folder, "site"), time.perf_counter()
        command = [sys.executable, "-m", "tallyveil", "export", *sys.argv[1:], "--format", "site", "--out", str(site)]
        subprocess.run(command, check=True, capture_output=True)
        seconds, sizes = time.perf_counter() - start, [path.stat().st_size for path in site.rglob("*.*")]
        print(f"Exported {len(sizes):,} files of {sum(sizes) / 1e6:.1f} MB in {seconds:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"The first page: {loaded(browser, site, '') / 1e3:.0f} kB")
        for level in areas.column_names:
            ids = areas[level].drop_null()
            print(
                f"One {level}: {loaded(browser, site, 'area?a=' + quote(f'{level}:{ids[len(ids) // 2]}')) / 1e3:.0f} kB"
            )


if __name__ == "__main__":
    main()
