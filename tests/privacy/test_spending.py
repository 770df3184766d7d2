"""What stops a charge, and what a release says of the others."""

import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
from messages import mentions, naming, note

from tallyveil.errors import BudgetRefused, MeasurementsLost, RecordsRefused, TallyveilError
from tallyveil.privacy import ledger as ledger_module
from tallyveil.privacy.accounting import epsilon_of_rho
from tallyveil.privacy.ledger import Charge, Fingerprints, Headcounts, Ledger
from tallyveil.runtime.workers import Workers
from tallyveil.spec.config import load_config
from tallyveil.spec.protection import in_hundred
from tallyveil.steps.measure import charge
from tallyveil.steps.prepare import prepare
from tallyveil.steps.run import open_run

FEWER_ATTRIBUTES = ('attributes.drives = { values = ["yes", "no"] }\n', "")
EXACT_STREETS = ("[persons]", '[persons]\ninvariant_total = "street"')


def heard(register, seed=None):
    """The names of the notes that are told before the charge is in the ledger, but for those that every run has."""
    told = []
    with open_run(load_config(register.config), register.folder / "unused", seed, tell=told.append) as run:
        prepare(run)
        kinds = {finding.kind.name for finding in told} - {"rows_read", "published_exactly"}
        charge(run, Workers())
    return kinds


@pytest.fixture
def stopped(register, command):
    """Give the error of a release that must stop with nothing charged, and on which `check` fails alike."""

    def run():
        before = register.charges
        with pytest.raises(TallyveilError) as error:
            heard(register)
        status, said = command("check", register.config)
        assert status == error.value.exit_status == 3 and all(f"Stop ({name})" in said for name in error.value.findings)
        assert register.charges == before
        return error.value

    return run


def test_next_to_no_protection_gets_a_note_before_the_charge(register, command):
    register.configure(('"3/2"', "4"), period="1")
    assert "weak_protection" not in heard(register)
    register.ledger.set_limit("towns", Fraction(100), "a series")
    register.configure(('"3/2"', "4"), period="2")
    assert mentions(note("weak_protection", command("check", register.config)[1]), "earlier")
    assert heard(register) == {"weak_protection"}


def test_a_new_ledger_is_announced_once(register, command):
    assert heard(register, seed=1) == set()
    assert "(new_ledger)" in command("ledger", "limit", "towns", "--rho", 3, "--reason", "two years")[1]
    assert heard(register) == {"new_ledger"}
    register.configure(period="2")
    assert heard(register) == set()


def test_check_fails_on_the_limit_on_changed_records_and_on_lost_measurements(register, stopped):
    heard(register)
    register.configure(period="2")
    assert isinstance(stopped(), BudgetRefused)
    register.configure()
    register.correct_a_record()
    assert isinstance(stopped(), RecordsRefused)
    register.write_persons()
    register.measure()
    min(register.run_folder.glob("measurements/*")).unlink()
    assert isinstance(stopped(), MeasurementsLost)


@pytest.mark.parametrize("edit", [FEWER_ATTRIBUTES, ('"3/2"', "1"), ('active = "1/4"', 'sex = "1/4"')], ids=str)
def test_a_second_charge_for_one_revision_stops_unless_it_is_accepted(register, stopped, edit):
    heard(register)
    register.ledger.set_limit("towns", Fraction(9), "room for more")
    register.configure(edit)
    assert stopped().findings == ("second_charge",)
    register.configure(edit, ("[input]", 'accept.second_charge = "For two audiences"\n[input]'))
    assert heard(register) == {"accepted"} and len(register.charges) == 2
    for edits in ([edit], []):  # each finds its own charge again
        register.configure(*edits)
        assert heard(register) == set() and len(register.charges) == 2


def test_of_two_releases_that_were_prepared_side_by_side_only_one_is_charged(register):
    register.home.mkdir(mode=0o700)
    register.ledger.set_limit("towns", Fraction(9), "room for more")
    with open_run(load_config(register.config), register.folder / "unused") as run:
        prepare(run)
        register.configure(FEWER_ATTRIBUTES)
        heard(register)
        with pytest.raises(BudgetRefused) as error:
            charge(run, Workers())
    assert error.value.findings == ("second_charge",) and len(register.charges) == 1


@pytest.mark.parametrize(("old", "new"), [("towns", "Towns"), ("Straße", "STRASSE"), ("cit\u00e9", "CITE\u0301")])
def test_a_name_that_differs_only_by_case_is_refused(register, command, old, new):
    register.configure(dataset=old)
    heard(register)
    register.correct_a_record()
    register.configure(FEWER_ATTRIBUTES, dataset=new)
    with pytest.raises(BudgetRefused, match=naming(f'"{old}"', f'"{new}"')):
        heard(register)
    status, said = command("ledger", "limit", new, "--rho", 9, "--reason", "more")
    assert status == 3 and mentions(said, f'"{old}"', f'"{new}"')
    assert command("ledger", "limit", " ", "--rho", 9, "--reason", "more")[0] == 2
    assert [account.dataset for account in register.ledger.accounts()] == [old]


def test_names_that_an_earlier_version_let_in_keep_working(tmp_path, monkeypatch):
    ledger = Ledger(tmp_path / "ledger.sqlite")

    def spend(name, period):
        return ledger.charge(Charge(name + period, name, period, 1, Fraction(1)), Fingerprints((name,), name))

    with monkeypatch.context() as earlier:
        earlier.setattr(ledger_module, "_folded", str)
        assert spend("towns", "1") and spend("Towns", "1")
    for name in ("towns", "Towns"):
        ledger.set_limit(name, Fraction(2), "a second period")
        assert spend(name, "2")
    with pytest.raises(BudgetRefused, match=naming('"TOWNS"', "case")):
        spend("TOWNS", "1")


@pytest.mark.parametrize("kept_in", ["ledger", "cross-tabs"])
def test_the_same_people_under_a_second_name_stop(register, stopped, monkeypatch, kept_in):
    with monkeypatch.context() as earlier:
        if kept_in == "cross-tabs":  # as format version 1 charged
            earlier.setattr(Ledger, "charge", lambda *given, whole=Ledger.charge: whole(*given[:3]))
        heard(register)
    if kept_in == "ledger":
        shutil.rmtree(register.run_folder / "crosstabs")
    register.configure(FEWER_ATTRIBUTES, dataset="villages")
    error = stopped()
    assert error.findings == ("same_people",) and '"towns"' in error.reasons() and "towns" not in str(error)


def test_a_few_corrections_do_not_make_other_people(register, stopped):
    random = np.random.default_rng(1)
    people, others = ([f"s{street},f,no,no" for street in random.integers(60, size=6000)] for _ in range(2))
    register.write_streets([f"north,hill,s{street}" for street in range(60)])
    register.write_persons(people)
    register.measure()
    register.configure(dataset="villages")
    register.write_persons([*people[100:], *others[:60], *[others[0]] * 300])
    assert stopped().findings == ("same_people",)
    register.write_persons(others)
    assert heard(register) == set() and len(register.charges) == 2


@pytest.mark.parametrize("rho", ["1000", "0.5"])
def test_two_sparse_data_sets_are_not_taken_for_each_other(register, rho):
    random = np.random.default_rng(2)
    register.write_streets([f"north,hill,s{street}" for street in range(4000)])
    for name in ("births", "deaths"):
        register.configure(('"3/2"', rho), dataset=name)
        register.write_persons([f"s{street},f,no,no" for street in random.integers(4000, size=2000)])
        register.measure()
    assert len(register.charges) == 2


def test_the_same_input_is_known_at_a_coarser_level(register, stopped):
    heard(register)
    stored = register.ledger.headcounts(register.key).leaves
    assert stored == ("1904412297427617792:860661494557786493",)  # ledgers keep it, so it must never change
    towns = {"n1": "hill", "n2": "hill", "n4": "moor", "s1": "bay"}
    rows = register.persons.read_text().splitlines()[1:]
    register.persons.write_text("town,sex,works,drives\n" + "".join(f"{towns[row[:2]]}{row[2:]}\n" for row in rows))
    (register.folder / "areas.csv").write_text("region,town\nnorth,hill\nnorth,moor\nsouth,bay\n")
    register.configure((', { name = "street" }', ""), dataset="villages")
    assert stopped().findings == ("same_people",)
    assert not Headcounts().match(Headcounts())


def exact(level):
    return "[persons]", f'[persons]\ninvariant_total = "{level}"' if level else "[persons]"


@pytest.mark.parametrize(
    ("before", "after", "top", "stops"),
    [
        ("street", "street", {"revision": 2}, True),
        ("town", "street", {"revision": 2}, True),
        ("street", "town", {"revision": 2}, True),
        ("region", "street", {"revision": 2}, False),
        ("street", "street", {"period": "2"}, False),
        ("street", None, {"revision": 2}, False),
        (None, "street", {"revision": 2}, False),
    ],
)
def test_a_revision_whose_invariants_differ_stops(register, stopped, before, after, top, stops):
    register.configure(exact(before))
    heard(register)
    register.ledger.set_limit("towns", Fraction(3), "a correction")
    register.persons.write_text(register.persons.read_text().replace("n2,", "n4,"))  # to another town of the region
    register.configure(exact(after), **top)
    assert stopped().findings == ("changed_invariants",) if stops else heard(register) == set()


def test_a_revision_without_invariants_does_not_hide_the_one_before(register, stopped):
    register.configure(EXACT_STREETS)
    heard(register)
    register.ledger.set_limit("towns", Fraction(5), "corrections")
    register.correct_a_record()
    register.configure(revision=2)
    heard(register)
    register.configure(EXACT_STREETS, revision=3)
    assert stopped().findings == ("changed_invariants",)


@pytest.mark.parametrize("backed_up", ["before the charge", "before the draws", "never"])
def test_a_workspace_that_is_behind_the_releases_beside_it_stops(register, stopped, tmp_path, backed_up):
    register.configure(period="1")
    heard(register)
    register.ledger.set_limit("towns", Fraction(9), "a series")
    register.configure(period="2")
    if backed_up == "before the draws":
        heard(register)
    backup = shutil.copytree(register.home, tmp_path / "backup")
    register.release("2")
    shutil.rmtree(register.home)
    if backed_up != "never":
        backup.rename(register.home)
    register.home.mkdir(mode=0o700, exist_ok=True)
    for period in ("2", "3"):
        register.configure(period=period)
        assert stopped().findings == ("ledger_behind",)
    accept = ("[input]", 'accept.ledger_behind = "The workspace was lost"\n[input]')
    register.configure(accept, period="2")
    assert stopped().findings == ("second_charge",) and not register.measurements()
    register.configure(accept, period="3")
    total = json.loads((register.release("3") / "manifest.json").read_text())["spent_in_all"]
    assert {charge["period"] for charge in total["charges"]} == {"1", "2", "3"} and total["rho"] >= 4.5


@pytest.mark.parametrize(
    "entry",
    ['weigths = "They are counts"', 'new_ledger = "Fine"', 'weights = " "', 'weights = "WHY"', "weights = true"],
)
def test_an_acceptance_needs_the_name_of_a_stop_and_a_reason(register, command, entry):
    register.configure(("[input]", f"accept.{entry}\n[input]"))
    status, said = command("check", register.config)
    assert status == 2 and "accept" in said


def test_an_acceptance_that_nothing_needs_gets_a_note(register):
    register.configure(("[input]", 'accept.weights = "They are counts"\n[input]'))
    assert heard(register) == {"new_ledger", "needless_acceptance"}


def test_a_release_gives_what_was_spent_in_all_and_reconcile_carries_it(register, command, capsys, monkeypatch):
    register.configure(EXACT_STREETS, period="2025")
    heard(register)
    register.ledger.set_limit("towns", Fraction(9), "a series")
    register.configure(EXACT_STREETS, ('"3/2"', '"1/3"'), period="2026")
    heard(register)
    shutil.rmtree(register.run_folder / "geography")
    accept = ("[input]", 'accept.changed_invariants = "Revision 1 was <never> published"\n[input]')
    register.configure(EXACT_STREETS, accept, period="2026", revision=2)
    release = register.release()
    assert "Note (accepted)" in capsys.readouterr().err  # with no `say`
    manifest = json.loads((release / "manifest.json").read_text())
    spent, charged = manifest["spent_in_all"], register.ledger.account("towns").charges[-1]
    assert (spent["rho_exact"], spent["epsilon"]) == ("10/3", epsilon_of_rho(Fraction(10, 3), Fraction(1, 10**10)))
    assert [(charge["period"], charge["revision"]) for charge in spent["charges"]] == [
        ("2025", 1),
        ("2026", 1),
        ("2026", 2),
    ]
    page = (release / "report.html").read_text()
    protection = json.loads((release / "report.json").read_text())["protection"]
    verdict, household = protection["verdict"], protection["households"][1]
    assert (verdict["word"], protection["release"]["word"], protection["other_revisions"]) == ("weak", "moderate", [1])
    assert household["rho"] == pytest.approx(16 * 10 / 3)
    assert f"<time>{charged.at[:10]}<" in page
    assert mentions(page, "rho 3.333", "2026, revision 2")
    assert manifest["accepted"] == {"changed_invariants": "Revision 1 was <never> published"}
    for name in ("report.html", "quality.html"):
        text = (release / name).read_text()
        answer = text.partition("Is it safe?")[2].partition("</section>")[0]
        assert mentions(answer, "is weak", in_hundred(verdict["guess"]), household["word"], "revision 1", "subtract")
        assert "Revision 1 was &lt;never&gt; published" in text and "which street" in text
    register.configure(EXACT_STREETS, period="2026", revision=2)  # the charge keeps what was accepted for it
    assert json.loads((register.release("rerun") / "manifest.json").read_text())["accepted"] == manifest["accepted"]

    monkeypatch.setenv("TALLYVEIL_HOME", str(register.folder / "recipient"))
    again = register.folder / "again"
    assert command("reconcile", release, "--out", again, "--workers", 1)[0] == 0
    for name in ("manifest.json", "report.json"):
        assert json.loads((again / name).read_text())["spent_in_all"] == spent
        assert json.loads((again / name).read_text())["measured_on"] == manifest["measured_on"]
    assert json.loads((again / "manifest.json").read_text())["accepted"] == manifest["accepted"]

    assert command("verify", release, "--workers", 1)[0] == 0
    for change, status in (({"rho": 1.5}, 4), ({"charges": [{"rho_exact": "1/0"}]}, 2)):
        (release / "manifest.json").write_text(json.dumps(manifest | {"spent_in_all": spent | change}))
        assert command("verify", release, "--workers", 1)[0] == status
