"""A generated case while it is being made: its random choices, its areas and its growing configuration."""

import copy
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

NO_NOISE = 1_000_000
# By mechanism, budgets under which a few thousand people stand well clear of the noise, the noisiest first.
BUDGETS = {"discrete_gaussian": ("rho", [2, 8, 30, 100]), "discrete_laplace": ("epsilon", [20, 40, 80, 200])}


@dataclass(frozen=True)
class Wave:
    """One release of a case. Its configuration repeats all that it would take over from the waves before."""

    config: dict
    inputs: dict[str, pd.DataFrame]


class Draft:
    """Makers fill in `config` and `inputs`, name what they did in `features`, and call `publish` after each wave."""

    def __init__(self, seed):
        self.random, self.features, self.waves = np.random.default_rng(seed), set(), []
        self.mechanism = self.feature(self.one(BUDGETS, [0.7, 0.3]))
        self.areas = self._areas(self.one([1, 2, 3, 5], [0.25, 0.5, 0.2, 0.05]))
        self.levels = ["nation", *self.areas.columns]
        self.inputs = {"areas": self.areas}
        self.config = {
            "dataset": f"case-{seed}",
            "geography": {"levels": [{"name": name} for name in self.areas.columns]},
            "persons": {"attributes": {}},
            "tables": {},
        }
        if self.chance(0.6, "invariant totals"):
            self.config["persons"]["invariant_total"] = self.one(self.levels[:-1] * 2 + self.levels[-1:])

    def one(self, options, p=None):
        return list(options)[self.random.choice(len(options), p=p)]

    def some(self, options, count):
        return [list(options)[at] for at in self.random.permutation(len(options))[:count]]

    def feature(self, name):
        self.features.add(name)
        return name

    def chance(self, p, feature=None):
        """True with probability `p`, and then the case has the feature."""
        happens = self.random.random() < p
        if happens and feature:
            self.feature(feature)
        return happens

    def shares(self, names):
        """Shares of a budget, which are equal or as uneven as 30:3:1."""
        weights = [1] * len(names)
        if self.chance(0.4, "uneven shares"):
            weights = self.random.permutation(np.resize([30, 3, 1, 1, 3], len(names))).tolist()
        return {name: str(Fraction(weight, sum(weights))) for name, weight in zip(names, weights, strict=True)}

    def leaf_shares(self):
        """Each leaf's share of the people. They are uneven, and some may be 0."""
        shares = self.random.lognormal(0, self.one([0.3, 1.3]), len(self.areas))
        if len(shares) > 2 and self.chance(0.4, "empty areas"):
            shares[self.some(range(len(shares)), 1 + len(shares) // 6)] = 0
        return shares / shares.sum()

    def level(self):
        """A level for a table to reach, which is the leaves in most cases."""
        return self.one(self.levels + self.levels[-1:] * 2)

    def table(self, by, down_to=None, **keys):
        tables = self.config["tables"]
        tables[f"t{len(tables)}"] = {"by": list(by), "down_to": down_to or self.level(), **keys}

    def depth_of(self, by):
        """The lowest depth at which a table so far crosses all these attributes, or their recodes. -1 if none does.

        A table of persons by their household stands for a table of either, as its queries may determine one.
        """
        recodes, depths = self.config["persons"].get("recodes", {}), [-1]

        def attributes(names):
            return {recodes[name]["of"] if name in recodes else name for name in names}

        for table in self.config["tables"].values():
            named = [*table["by"], *table.get("where", {})]
            if table.get("universe") != "units" and attributes(by) <= attributes(named):
                depths.append(self.levels.index(table["down_to"]))
        return max(depths)

    def cross(self, universe, candidates):
        """Add a table of the first of these crossings that no table has yet. False if there is none."""
        by = next((by for by in candidates if self.depth_of(by) < 0), None)
        if by:
            self.table(by, universe=universe)
        return bool(by)

    def lower(self):
        """Take a table further down than any table gives it. False if there is none to take."""
        for table in self.some(self.config["tables"].values(), len(self.config["tables"])):
            if table.get("universe") != "units" and (depth := self.depth_of(table["by"])) < len(self.levels) - 1:
                table["down_to"] = self.one(self.levels[depth + 1 :])
                self.feature("extension: lower down_to")
                return True
        return False

    def budgets(self, waves):
        """A budget for each wave: all with next to no noise, all with the same noise, or each of those by turns."""
        key, amounts = BUDGETS[self.mechanism]
        if self.chance(0.45, "next to no noise"):
            chosen = [NO_NOISE] * waves
        elif waves > 1 and self.chance(0.5, "unlike budgets"):
            chosen = (self.some([amounts[1], NO_NOISE], 2) * waves)[:waves]
        else:
            chosen = [self.one(amounts)] * waves
            self.feature("like budgets" if waves > 1 else "noise")
        if waves > 1:
            self.features |= {"extension", f"chain of {waves - 1} extension" + "s" * (waves > 2)}
        return [{"mechanism": self.mechanism, key: amount} for amount in chosen]

    def publish(self, budget, **inputs):
        """End a wave. `inputs` are frames that only this wave is given."""
        self.waves.append(Wave(copy.deepcopy(self.config) | {"budget": budget}, self.inputs | inputs))

    def _areas(self, depth):
        """Up to 24 leaves. A level has only children, small families, or one wide family among small ones."""
        paths = [()]
        for _ in range(depth):
            most = min(self.one([1, 3, 3, 5]) if len(paths) > 1 else 4, max(16 // len(paths), 1))
            children = self.random.integers(1, most + 1, len(paths))
            if children.sum() <= 16 and self.chance(0.25):
                children[0] += self.random.integers(3, 9)
            paths = [(*path, child) for path, count in zip(paths, children, strict=True) for child in range(count)]
        ids = {f"l{d}": ["x" + "-".join(f"{n:02}" for n in path[:d]) for path in paths] for d in range(1, depth + 1)}
        return pd.DataFrame(ids)
