"""`init` finds the column of household ids, and drafts households that `check` accepts."""

import itertools
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from tallyveil.errors import ConfigError
from tallyveil.spec.config import load_config

RANDOM = np.random.default_rng(0)
SIZES = RANDOM.integers(1, 6, 150)
HOME = np.repeat(np.arange(150), SIZES)
PEOPLE = pd.DataFrame(
    {
        "town": np.array([*"ABC"])[HOME // 50],
        "age": RANDOM.integers(0, 90, len(HOME)),
        "lives": RANDOM.choice(["in a family", "with others"], len(HOME)),
        "tenure": RANDOM.choice(["own", "rent"], 150)[HOME],
    }
)
RESIDENTS = pd.DataFrame({"town": "A", "age": range(80, 90), "lives": "Care home"})


@pytest.fixture
def init(command, tmp_path):
    """Give the draft, or what was printed if it was refused. With `check`, that must end with this status."""
    numbers = itertools.count()

    def run(frame, *options, check=None):
        out = tmp_path / f"{next(numbers)}.toml"
        frame.to_csv(out.with_suffix(".csv"), index=False)
        status, printed = command("init", out.with_suffix(".csv"), *options, "--out", out)
        if check is not None:
            confirmed = out.with_suffix(".confirmed")
            confirmed.write_text(re.sub(r".*(from_data|_guessed) = true.*", "", out.read_text(encoding="utf-8")))
            assert command("check", confirmed)[0] == check
        return printed if status else tomllib.loads(out.read_text(encoding="utf-8"))

    return run


def test_a_draft_has_counts_own_attributes_and_those_outside(init, tmp_path):
    frame = pd.concat([PEOPLE.assign(HH_ID=HOME, members=SIZES[HOME]), RESIDENTS])
    draft = init(frame, check=0)
    households, attributes = draft["households"], draft["households"].pop("attributes")
    assert households == {"id": "HH_ID", "outside": {"lives": ["Care home"]}}
    assert list(draft["persons"]["attributes"]) == ["age", "lives"]
    assert attributes.pop("tenure") == {"column": "tenure", "values": ["own", "rent"], "from_data": True}
    members = {name: attribute["members"] for name, attribute in attributes.items()}
    assert members == {"size": {}, "children": {"age": ["0-14"]}, "elderly": {"age": ["65+"]}}
    tables = {tuple(table["by"]): table["down_to"] for table in draft["tables"].values() if "universe" in table}
    assert (tables["size",], tables["tenure",], tables["size", "elderly"]) == ("town", "town", "nation")

    lines = (tmp_path / "0.toml").read_text(encoding="utf-8").splitlines()
    kept = [line for line in lines if "from_data = true" not in line or line.startswith("household_guessed")]
    (tmp_path / "0.toml").write_text("\n".join(kept), encoding="utf-8")
    with pytest.raises(ConfigError, match="household_guessed"):
        load_config(tmp_path / "0.toml")


def test_blank_ids_that_no_attribute_explains_get_a_comment(init, tmp_path):
    draft = init(PEOPLE.assign(household=np.where(HOME == 7, "NA", HOME)), check=2)
    assert "outside" not in draft["households"] and "# outside = " in (tmp_path / "0.toml").read_text()


@pytest.mark.parametrize(
    ("columns", "options", "found", "repeats", "marked"),
    [
        ({"v1": HOME}, (), "v1", False, True),
        ({"Haushaltsnummer": HOME % 50}, (), "Haushaltsnummer", True, True),
        ({"v1": HOME % 50}, ("--household", "V1"), "v1", True, True),
        ({"v1": HOME, "household": HOME}, ("--household", "v1"), "v1", False, False),
        ({"household": HOME}, ("--no-household",), None, False, False),
        ({"v1": HOME, "v2": HOME + 1}, (), None, False, False),
        ({"v1": HOME % 100}, (), None, False, False),
        ({"household": SIZES[HOME]}, (), None, False, False),
        ({"serial": range(len(HOME))}, (), None, False, False),
    ],
)
def test_which_column_is_the_id(init, columns, options, found, repeats, marked):
    draft = init(PEOPLE.assign(**columns), *options)
    households = draft.get("households", {})
    assert (households.get("id"), "id_repeats" in households) == (found, repeats)
    assert ("household_guessed" in draft["input"], "tenure" in draft["persons"]["attributes"]) == (marked, not found)


def test_households_of_persons_with_no_attribute(init):
    draft = init(PEOPLE[["town", "tenure"]].assign(home=HOME % 50), check=0)
    assert list(draft["households"]["attributes"]) == ["size", "tenure"]


def test_what_is_refused(init):
    for options, named in [
        (("--household", "home", "--no-household"), "--household .*--no-household"),
        (("--household", "home", "--attributes", "home"), "--household: home "),
        (("--household", "hme"), '"hme".*"home"'),
        (("--household", "empty"), "--household: empty "),
    ]:
        assert re.search(named, init(PEOPLE.assign(home=HOME, empty=""), *options))
