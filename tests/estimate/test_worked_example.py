"""The figures of the manual's example by hand are those of a release with the same noise."""

from pathlib import Path

import numpy as np
import pandas as pd
from programmes import release

from tallyveil.estimate.solve import fit_kernel
from tallyveil.measure import noising

CONFIG = {
    "dataset": "town",
    "budget": {"rho": "0.45"},
    "geography": {"root": "town", "levels": [{"name": "block"}]},
    "persons": {
        "attributes": {"kind": {"values": ["person"]}},
        "budget": {"levels": {"town": "4/9", "block": "5/9"}, "queries": {"total": 1}},
    },
    "tables": {"people": {"by": []}},
}


def test_the_example_by_hand_is_what_a_release_does(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "method.md").read_text()
    rows = [line.split("|")[2:-1] for line in text[text.index("| True, and") :].splitlines()[:6]]
    true, measured, estimate, error, fitted, published = np.array(rows, float)
    noise, fits, fit = (measured - true).astype(int), {}, fit_kernel.fit
    monkeypatch.setattr(noising, "sample", lambda _, count, bits: noise[:1] if count == 1 else noise[1:])
    monkeypatch.setattr(fit_kernel, "fit", lambda *given: fits.setdefault(object(), fit(*given)))
    areas = pd.DataFrame({"block": list("ABCDE")})
    persons = areas.loc[areas.index.repeat(true[1:])].assign(kind="person")
    out = release(CONFIG, {"areas": areas, "persons": persons}, tmp_path / "out")

    def read(folder):
        return pd.read_parquet(out / folder / "people").sort_values(["level", "geoid"], ascending=[False, True])

    assert read("estimates").iloc[:, 2:].to_numpy().T.tolist() == [estimate.tolist(), error.tolist()]
    assert read("tables").iloc[:, 2].tolist() == published.tolist()
    found = [each.x.ravel().round(3).tolist() for each in fits.values()]
    assert [fitted[0]] in found and fitted[1:].tolist() in found
