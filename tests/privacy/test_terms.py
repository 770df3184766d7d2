"""What was charged finishes from the terms that were stored with it, whatever the defaults have become."""

from dataclasses import replace
from fractions import Fraction

import pytest
from households import CENSUS, invent

import tallyveil
from tallyveil.privacy.ledger import Ledger
from tallyveil.published.opening import Published
from tallyveil.runtime.workers import Workers
from tallyveil.spec import drafting, drafts, implied, programme
from tallyveil.spec.config import config_from
from tallyveil.steps.measure import charge, measure
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run
from tallyveil.steps.terms import as_new

CUBE = {key: value for key, value in CENSUS.items() if key not in ("households", "tables")}
CUBE |= {"persons": {"attributes": CENSUS["persons"]["attributes"]}}
IMPLIED = CENSUS | {"tables": CENSUS["tables"] | {"old": {"by": ["sex"], "where": {"age": "old"}}}}


def other_queries(patch):
    patch.setattr(drafts, "default_queries", lambda domain, public: {"detailed": Fraction(1)})


def other_way(patch):
    patch.setattr(drafting, "_by_tables", lambda document, domain: document.persons.measure != "cells")


def other_levels(patch):
    def budget(key, section, amount, levels, *rest, present=drafts.programme_budget):
        shares = {level: Fraction(2 * depth + 1, len(levels) ** 2) for depth, level in enumerate(levels)}
        return present(key, section.model_copy(update={"levels": section.levels or shares}), amount, levels, *rest)

    patch.setattr(drafts, "programme_budget", budget)


def other_parts(patch):
    def amounts(total, sections, weights, present=drafting.resolve_amounts):
        return present(total, sections, {"persons": Fraction(3), "households": Fraction(1)})

    patch.setattr(drafting, "resolve_amounts", amounts)


def other_recodes(patch):
    def recode(*given, present=programme._implied_recode):
        return replace(axis := present(*given), name=axis.name + "_new")

    patch.setattr(programme, "_implied_recode", recode)


def other_attributes(patch):
    patch.setattr(implied.Implying, "_words", lambda self, box: ["new"])


def other_edition(patch):
    patch.setattr("tallyveil.spec.config.EDITION", None)


@pytest.mark.parametrize(
    ("config", "upgrade"),
    [
        (CUBE, other_queries),
        (CUBE, other_way),
        (CENSUS, other_levels),
        (CENSUS, other_parts),
        (IMPLIED, other_recodes),
        (CENSUS, other_attributes),
        (CENSUS, other_edition),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_rerun_under_other_defaults_draws_only_what_is_lacking(config, upgrade, monkeypatch, home, tmp_path):
    for name, rows in invent().items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    config = config | {"input": {name: str(tmp_path / f"{name}.csv") for name in ("persons", "areas")}}
    charged = config_from(config, tmp_path)
    with open_run(charged, tmp_path / "out") as run:
        prepare(run)
        charge(run, Workers())
        measure(run, "nation", Workers())
    ledger = Ledger(home / "ledger.sqlite")
    ledger.set_limit(charged.dataset, Fraction(10**6), "no limit saves it")
    before, drawn = ledger.accounts(), ledger.commits(run.key)
    upgrade(monkeypatch)
    assert as_new(config_from(config, tmp_path), run.workspace)[1] != run.key
    release = Published.open(tallyveil.release(config, tmp_path / "out"))
    assert ledger.accounts() == before and drawn and drawn.items() < release.manifest.measurements.items()
    assert [u.budget for u in release.manifest.specification.universes] == [
        u.budget for u in run.config.specification.universes
    ]
