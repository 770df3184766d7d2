import re

import pytest
import registers

from tallyveil.errors import InputRefused
from tallyveil.inputs.reading import read_input
from tallyveil.runtime.workspace import Workspace
from tallyveil.spec.config import config_from

PLACE = "44,001,030100,1,1000"
TYPES = {"000": 0, "106": 1, "203": 2, "301": 3, "405": 4, "501": 5, "602": 6, "701": 7, "802": 7, "904": 7}


def written(folder, final, types=TYPES):
    folder.mkdir()
    place = f"TABBLKST,TABBLKCOU,{'TABTRACTCE,TABBLKGRPCE' if final else 'TABTRACT,TABBLKGRP'},TABBLK"
    persons = [f"{place},RTYPE,GQTYPE,GQTYPE_PL,VOTING_AGE,CENHISP,CENRACE"]
    units = [f"{place},RTYPE,{'GQTYPE' if final else 'GQTYPE_PL'},HH_STATUS"]
    for detailed, major in types.items():
        persons.append(f"{PLACE},{5 if major else 3},{detailed},{major},2,1,01")
        units.append(f"{PLACE},{4 if major else 2},{detailed if final else major},{0 if major else 1}")
    (folder / "p.csv").write_text("\n".join(persons))
    (folder / "u.csv").write_text("\n".join(units))
    files = {"persons": "p.csv", "units": "u.csv"}
    return config_from({"dataset": "d", "preset": "us-2020-redistricting", "input": files}, folder)


def test_both_vintages_are_the_same_records(tmp_path):
    workspace, found = Workspace.open(tmp_path / "home"), []
    for final in False, True:
        config = written(tmp_path / str(final), final)
        with workspace.scratch() as scratch, read_input(config, workspace, scratch) as checked:
            checked.write_geography(scratch / "public")
            found.append(checked.fingerprints(scratch / "public"))
    assert found[0] == found[1]
    assert not re.search("TABTRACTCE|TABBLKGRPCE", registers.checked(config))


def test_a_one_digit_gqtype_is_not_a_major_type(tmp_path):
    with pytest.raises(InputRefused) as refused:
        registers.checked(written(tmp_path / "a", True, {"000": 0, "3": 3}))
    assert "GQTYPE_PL" in refused.value.reasons()
