"""The search that moves counts of equal records, against the one that moves each record."""

from unittest.mock import patch

import numpy as np
import pytest
from programmes import errors, invent, microdata, programme, release

from tallyveil.estimate.records import tuning
from tallyveil.estimate.records.crowds import CrowdSearch


@pytest.mark.parametrize("rho", [0.05, 1e6])
def test_a_crowd_keeps_the_rules_and_is_as_near_the_records(rho, tmp_path, monkeypatch):
    config, inputs, missed = programme(budget={"rho": rho}), invent(20_000, (5, 3, 6)), {}
    for name, least in (("crowd", 0), ("singly", np.inf)):
        monkeypatch.setattr(tuning, "LEAST_CROWD", least)
        with patch.object(CrowdSearch, "first_people", wraps=CrowdSearch.first_people) as started:
            out = release(config, inputs, tmp_path / name, home=tmp_path / "home", workers=1)
        assert started.called == (name == "crowd")
        missed[name] = np.abs(np.concatenate([*errors(config, out, inputs["persons"]).values()], axis=None)).mean()
    made = microdata(tmp_path / "crowd")
    assert len(made) == 20_000 and (made.work[made.age == "0-9"] == "none").all()
    assert missed["crowd"] <= 1.05 * missed["singly"] + 0.05
