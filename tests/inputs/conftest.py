import re

import pytest

import tallyveil
from tallyveil.privacy.ledger import Ledger

TOWNS = "region,town\nN,Alta\nN,Berg\nS,Cova\n"
SEXES = 'persons.attributes.sex.values = ["F", "M"]'


@pytest.fixture
def office(tmp_path):
    """Write files by their stems, and a configuration whose noise is nil. `keys` replace or add top-level keys."""

    def write(keys=SEXES, levels='[{ name = "region" }, { name = "town" }]', areas=TOWNS, rho=1e7, **files):
        files |= {"areas": areas} if areas else {}
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        lines = ['dataset = "office"', f"budget.rho = {rho}", f"geography.levels = {levels}", keys]
        (tmp_path / "release.toml").write_text("\n".join([*lines, *(f'input.{n} = "{n}.csv"' for n in files)]))
        return tmp_path / "release.toml"

    return write


@pytest.fixture
def found(command, home, capsys):
    """The names of the findings that stop `check`, and of its notes. A release must stop on the same, uncharged."""

    def run(config):
        capsys.readouterr()
        status, said = command("check", config)
        stops, notes = (set(re.findall(rf"^(?:Error: )?{word} \((\w+)\)", said, re.M)) for word in ("Stop", "Note"))
        assert bool(status) == bool(stops), said
        if stops:
            with pytest.raises(tallyveil.TallyveilError) as stopped:
                tallyveil.release(config, config.with_name("stopped"))
            assert set(stopped.value.findings) == stops and stopped.value.exit_status == status
            assert not Ledger(home / "ledger.sqlite").accounts() and not list(home.rglob("measurements/*"))
        return stops, notes - {"new_ledger", "weak_protection"}

    return run
