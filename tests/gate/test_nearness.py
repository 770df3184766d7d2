"""The gate holds households and extensions against their measurements, whatever the search made of them."""

import json

import numpy as np
import pandas as pd
import pytest
from households import CENSUS, census, invent
from messages import mentions
from programmes import release

import tallyveil
from tallyveil.engines import records
from tallyveil.errors import GateFailed
from tallyveil.estimate.records import rounds, search, tuning

VALUES = {"values": ["no", "yes"]}


def pupils(towns, people):
    """Every child is a pupil, and nobody else is."""
    random = np.random.default_rng(0)
    areas = pd.DataFrame({"town": [f"t{number:03}" for number in range(towns)]})
    child = random.choice(VALUES["values"], people)
    return {
        "areas": areas,
        "persons": areas.sample(people, replace=True, random_state=0).assign(child=child, pupil=child),
    }


def waves(folder, inputs, rho):
    """The first has children and pupils in each town. The second crosses them, for the nation."""
    config = {"dataset": "d", "budget": {"rho": rho}, "geography": {"levels": [{"name": "town"}]}}
    persons = {"measure": "tables", "attributes": {"child": VALUES, "pupil": VALUES}}
    tables = {"children": {"by": ["child"]}, "pupils": {"by": ["pupil"]}}
    first = release(config | {"persons": persons, "tables": tables}, inputs, folder / "first")
    crossed = {"crossed": {"by": ["child", "pupil"], "down_to": "nation"}}
    return config | {"extends": str(first), "persons": {}, "tables": crossed}


@pytest.mark.parametrize("universe", ["households", "an extension"])
def test_counts_that_a_search_left_far_off_are_stopped_and_reconciling_mends_them(
    universe, command, tmp_path, monkeypatch
):
    inputs = invent(600) if universe == "households" else pupils(5, 1_500)
    config = census(budget={"rho": 50}) if universe == "households" else waves(tmp_path, inputs, 1)
    with monkeypatch.context() as patch:
        patch.setattr(search, "propose", lambda *arguments: 0)
        patch.setattr(tuning, "MORE_SWEEPS", ())
        if universe == "households":
            with pytest.raises(GateFailed, match="near_measurements"):
                release(config, inputs, tmp_path / "wrong")
        patch.setattr(records, "leeway", lambda specification: np.inf)
        wrong = release(config, inputs, tmp_path / "wrong")
    status, said = command("verify", wrong, "--workers", 1)[:2]
    assert status == 4 and mentions(said, "near_measurements", "tallyveil reconcile")
    assert command("reconcile", wrong, "--out", tmp_path / "right", "--workers", 1)[0] == 0
    assert json.loads((tmp_path / "right" / "solving.json").read_bytes())["forced"] == {}


def test_the_errors_of_many_small_areas_may_force_an_extension_and_its_report_says_so(tmp_path):
    inputs = pupils(150, 3_000)
    out = release(waves(tmp_path, inputs, 1), inputs, tmp_path / "second")
    tables = tallyveil.read_tables(out, level="town")
    least = (tables["children"].iloc[:, -1] - tables["pupils"].iloc[:, -1]).abs().sum()
    crossed = tallyveil.read_tables(out, "crossed")["crossed"].iloc[0, -4:].tolist()
    assert crossed[1] + crossed[2] == least > 100
    (forced,) = json.loads((out / "solving.json").read_bytes())["forced"].items()
    assert forced == ("persons by child, pupil", pytest.approx(least / 2, rel=0.5))
    assert any(mentions(line, *forced) for line in (out / "report.html").read_text().splitlines())


def test_a_search_that_ends_far_off_is_made_again_with_more_sweeps(tmp_path, monkeypatch):
    efforts, find = [], rounds._search

    def idle_at_first(batches, effort, workers):
        efforts.append(effort)
        with monkeypatch.context() as patch:
            if effort == 1:
                patch.setattr(search, "propose", lambda *arguments: 0)
            return find(batches, effort, workers)

    monkeypatch.setattr(rounds, "_search", idle_at_first)
    release(CENSUS | {"budget": {"rho": 50}}, invent(), tmp_path / "out")
    assert efforts == [1, 4]
