"""Advice on corrections and limits, followed as it is written."""

import re
import shlex
from fractions import Fraction

import pytest
from registers import CONFIG, write_register

from tallyveil.privacy.advice import limit_command, revision_advice
from tallyveil.privacy.ledger import Ledger
from tallyveil.spec.config import load_config


@pytest.mark.parametrize(
    ("rho", "written"),
    [("185275307/200000000", "0.926377"), ("5/2", "2.5"), ("1/3000000", "0.000000333334"), (20, "20")],
)
def test_an_advised_limit_is_a_short_number_with_just_enough_room(command, home, rho, written):
    words = shlex.split(limit_command("-my towns", Fraction(rho)).replace("TEXT", "Decided"))
    assert written in words and command(*words[1:])[0] == 0
    assert Ledger(home / "ledger.sqlite").account("-my towns").left == Fraction(written) >= Fraction(rho)


@pytest.mark.parametrize("ending", ["", "[accept]", "[service]\nworkers = 1", "[tables.more]\nby = []"])
def test_an_advised_revision_may_be_pasted_at_the_end(tmp_path, ending):
    path, line = write_register(tmp_path), re.search("`(.*)`", revision_advice("2026-03", 3))[1]
    path.write_text(f'revisions = {{ "2026-02" = 2, "2026-03" = 2 }}\n{CONFIG}\n{ending}\n{line}\n', encoding="utf-8")
    assert [load_config(path, f"2026-0{month}").document.revision for month in (1, 2, 3)] == [1, 2, 3]
