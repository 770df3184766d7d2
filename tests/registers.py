"""A tiny register with no preset and no unit file, as data frames and as files."""

import numpy as np
import pandas as pd

from tallyveil.privacy.ledger import Ledger
from tallyveil.runtime.workspace import Workspace
from tallyveil.steps.check import check

CONFIG = """
dataset = "register"

[input]
persons = "people.csv"
areas = "areas.csv"

[budget]
rho = 1

[geography]
levels = [{ name = "county" }, { name = "district", width = 5 }]

[persons.attributes]
age = { bands = [0, 18, 65], maximum = 120 }
sex = { values = ["1", "2"], labels = ["Female", "Male"] }
origin = { values = ["Perú", "other"], unknown = "unknown" }
"""
AREAS = pd.DataFrame(
    {"county": ["Doña Ana"] * 3 + ["Luna"] * 2, "district": ["01001", "01002", "01003", "12001", "12002"]}
)


def people(count=120):
    """Nobody lives in the first district."""
    random = np.random.default_rng(1)
    frame = AREAS.iloc[random.integers(1, len(AREAS), count)].reset_index(drop=True)
    return frame.assign(
        age=random.integers(0, 95, count).astype(str),
        sex=random.choice(["1", "2"], count),
        origin=random.choice(["Perú", "other", ""], count),
    )


def counted(frame, column="count"):
    return frame.value_counts().rename(column).reset_index()


def write_register(folder, persons=None, areas=AREAS, config=CONFIG):
    (people() if persons is None else persons).to_csv(folder / "people.csv", index=False)
    areas.to_csv(folder / "areas.csv", index=False)
    (folder / "release.toml").write_text(config, encoding="utf-8")
    return folder / "release.toml"


def spent(home):
    return sum(account.spent for account in Ledger(Workspace.open(home).ledger).accounts())


def contents(release):
    """Every file of data in a release, by its path."""
    files = {path.relative_to(release): path.read_bytes() for path in release.rglob("*.parquet")}
    assert {"tables", "microdata", "measurements"} <= {path.parts[0] for path in files}
    return files


def checked(config, home=None):
    """All that `check` says of a configuration that nothing stops."""
    said = []
    check(config, Workspace.open(home), said.append, said.append)
    return "\n".join(map(str, said))
