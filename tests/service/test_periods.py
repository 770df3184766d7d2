"""The service's rules that need no server."""

import os
import shutil
import time
from contextlib import nullcontext
from fractions import Fraction

import pytest
from readers.naming import names
from service.series import deliver, write_register

from tallyveil.errors import ConfigError
from tallyveil.privacy.ledger import Charge, Fingerprints, Ledger
from tallyveil.published.manifest import GateResult, Provenance, describe
from tallyveil.service.periods import delivered, not_ready
from tallyveil.service.series import Event, Series, Tick, record_by_hand
from tallyveil.service.settings import Service, existing_in, new_in
from tallyveil.spec.options import Options
from tallyveil.steps.run import open_run


@pytest.fixture
def series(tmp_path):
    return Series(Service.load(write_register(tmp_path / "office")))


def touch(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def publish(series, folder, period, recorded=True, **stated):
    """A release's manifest, which is all that its history reads."""
    made = Provenance(**{"dataset": "register", "period": period, "revision": 1, "seed": None} | stated)
    gate, method = GateResult(passed=True, areas=3, checks=()), {"solving": None, "margins_of_error": None}
    specification = series.service.template.specification
    manifest = describe(specification, made, Options(), gate, named=False, **method, partitions=[[0, 1]] * 3)
    manifest.write(series.service.releases / folder)
    if recorded:
        series.catch_up(series.service.releases / folder)
    return series.service.releases / folder


def look(series):
    """The periods that a tick would release, and what it would say."""
    tick = Tick(series)
    return list(tick.ready()), tick.summary()


@pytest.mark.parametrize(
    ("template", "files", "periods"),
    [
        ("in/{period}.csv", ["in/2024-10.csv", "in/2024-9.csv", "in/2023-12.csv"], ["2023-12", "2024-9", "2024-10"]),
        ("{period}.csv", ["a.csv.part", "b.tmp.csv", ".c.csv", "~$d.csv", "e (1).csv", "f.csv"], ["f"]),
        ("in/{period}/persons.csv", ["in/q2/persons.csv", "in/q1/units.csv", "in/q3.tmp/persons.csv"], ["q1", "q2"]),
        ("{period}_x_{period}.csv", ["1_x_1.csv", "1_x_2.csv"], ["1"]),
        ("p-{period}_*.csv", ["p-1_a.csv", "p-1_b.csv", "p-2_a.csv"], ["1", "2"]),
    ],
)
def test_periods_are_found_in_order(tmp_path, template, files, periods):
    touch(tmp_path / "odd [name]", *files)
    assert delivered(tmp_path / "odd [name]", template) == periods


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("2026 04.csv", ["'2026 04'", "A to Z"]),
        ("2026-März.csv", ["'2026-März'", "A to Z"]),
        ("2026-04.tmp.csv", ["'2026-04.tmp'", "unfinished"]),
        ("2026-04.xlsx", ["'2026-04'", "incoming/{period}.csv"]),
        ("2026-04.CSV", ["'2026-04'", "incoming/{period}.csv"]),
        ("2026-03_v2.csv", ["'2026-03_v2'", "version", "2026-03"]),
        ("copy-of-2026-3.csv", ["'copy-of-2026-3'", "version", "2026-03"]),
        ("2026_02.csv", ["'2026_02'", "version", "2026-02"]),
        ("2026.csv", ["'2026'", "version", "2026-02"]),
        ("2026-04_v2.csv", ["'2026-04_v2'", "budget", "2026-02"]),
        ("5.csv", ["'5'", "version", "2026-05"]),
        ("test.csv", ["'test'", "budget", "2026-02"]),
    ],
)
def test_a_tick_names_the_delivery_that_it_passes_over_and_goes_on(tmp_path, name, named):
    series = Series(Service.load(write_register(tmp_path, "births-{period}")))
    publish(series, "2026-02", "2026-02", dataset="births-2026-02")
    for file in (name, "2026-03.csv", "2026-05.csv", "2026-03.csv.sha256", ".2026-06.csv", "README.txt"):
        deliver(tmp_path / "incoming" / file, 5)
    ready, said = look(series)
    assert ready == ["2026-03", "2026-05"]
    (passed_over,) = series.passed_over()
    assert names(passed_over, *named) and passed_over in said


def test_the_first_tick_gives_no_stray_a_budget_and_takes_no_other_input_for_one(tmp_path):
    config = write_register(tmp_path, "births-{period}", "{period}.csv")
    touch(tmp_path, "2026-03.csv", "2026-03_v2.csv", "2026-04.csv", "2026-05_v1.csv", "2026-05_v2.csv")
    series = Series(Service.load(config))
    assert series.due() == ["2026-03", "2026-04"]
    assert sorted(line.split("'")[1] for line in series.passed_over()) == ["2026-03_v2", "2026-05_v1", "2026-05_v2"]
    series.require_known(series.service.config("2026-03_v2"))  # it can be asked for


def test_no_more_of_a_files_name_is_told_than_its_period(tmp_path):
    touch(tmp_path, "in/2026 04_ward-7.csv", "in/2026-05_ward-8.xlsx")
    said = " ".join(Series(Service.load(write_register(tmp_path, persons="in/{period}_*.csv"))).passed_over())
    assert "'2026 04'" in said and "'2026-05'" in said and "ward" not in said


def test_a_tick_names_a_corrected_file_and_one_from_the_future(series):
    incoming = series.service.path.parent / "incoming"
    for period in ("q1", "q2"):
        deliver(incoming / f"{period}.csv", 5)
        series.record(Event("rejected", period, period))
    assert not look(series)[0] and not series.passed_over()
    deliver(incoming / "q2.csv", 6, age_seconds=-5)
    deliver(incoming / "q3.csv", 7, age_seconds=-86400)
    deliver(incoming / "q4.csv", 8)
    ready, said = look(series)
    _, future, held_back, corrected = said.splitlines()
    assert not ready and names(held_back, "q4")
    assert names(future, incoming / "q3.csv", "touch")
    assert names(corrected, "'q2'", "rejected", 'revisions = { "q2" = 2 }')


def test_a_stray_file_is_no_period(tmp_path):
    touch(tmp_path, "README.txt", "q1/persons.csv")
    assert delivered(tmp_path, "{period}/persons.csv") == ["q1"]


def test_a_period_waits_until_every_file_is_there_and_quiet(series):
    config = series.service.config("q1")
    assert names(not_ready(config, 0), config.inputs.persons)
    deliver(config.inputs.persons, 10, age_seconds=0)
    assert names(not_ready(config, 1000), config.inputs.persons) and not_ready(config, 0) is None
    deliver(config.inputs.persons, 10)
    assert not_ready(config, 1000) is None
    config.inputs.persons.write_text("")
    assert names(not_ready(config, 0), config.inputs.persons)


def test_an_input_that_changes_while_it_is_read_is_not_charged(series):
    from tallyveil.tasks.attempt import Attempt
    from tallyveil.tasks.oversight import ServiceOversight

    config, out = series.service.config("q1"), series.service.releases / "q1"
    deliver(config.inputs.persons, 10)
    oversight = ServiceOversight(series, config, out, Attempt(), out.with_name("notes"))
    with open_run(config, out) as run:
        oversight.before_charge(run)
        deliver(config.inputs.persons, 11)
        with pytest.raises(ConfigError):
            oversight.before_charge(run)


@pytest.mark.parametrize(
    ("who", "charged", "edit", "allowed"),
    [
        ("a new run", True, "revision", True),
        ("a tick", False, "revision", True),
        ("a tick", True, "revision", False),
        ("a retry that names no revision", False, None, True),
        ("a retry that names no revision", False, "revision", False),
        ("a retry that names no revision", True, "budget", False),
        ("a retry", False, "budget", True),
        ("a retry", True, None, True),  # as of an extension that the limit stopped
        ("a retry", True, "budget", False),
        ("a retry", False, "revision", False),
        ("a retry", False, "data set", False),
    ],
)
def test_who_may_make_a_new_charge(series, monkeypatch, who, charged, edit, allowed):
    from tallyveil.tasks import attempt as attempts

    labels, path = {}, series.service.path
    monkeypatch.setattr(attempts, "_label", labels.update)
    attempts.Attempt().require_same_release(series.service.config("q1"))
    if charged:
        Ledger(series.service.workspace.ledger).charge(
            Charge("key", "register", "q1", 1, Fraction(1)), Fingerprints((), "")
        )
    edits = {
        "revision": ("[input]", "revisions.q1 = 2\n[input]"),
        "budget": ("rho = 1", "rho = 2"),
        "data set": ('"register"', '"other"'),
    }
    path.write_text(path.read_text().replace(*edits.get(edit, ("", ""))))
    attempt = attempts.Attempt("retry" in who, who == "a tick", labels=labels if who == "a retry" else {})
    config = series.service.config("q1")
    with nullcontext() if allowed else pytest.raises(ConfigError):
        attempt.require_same_release(config)
        attempt.require_charge_asked_for(series, config)


def test_a_run_that_was_killed_as_it_published_has_finished_if_its_folder_is_there(tmp_path):
    from prefect.states import Completed, Crashed, Failed, Running

    from tallyveil.tasks.attempt import FOLDER, Attempt

    def finished(folder, *states):
        return Attempt(True, states=[Running(), *states], labels={FOLDER: str(folder)}).finished() is not None

    assert finished(tmp_path, Crashed()) and not finished(tmp_path / "absent", Crashed())
    assert not finished(tmp_path, Failed()) and not finished(tmp_path / "absent", Failed(), Completed())


def test_a_period_is_due_until_it_is_released_or_rejected(series):
    touch(series.service.path.parent / "incoming", *(f"q{n}.csv" for n in range(1, 7)))
    publish(series, "q1", "q1")
    shutil.rmtree(series.service.releases / "q1")  # archived
    series.record(Event("rejected", "q2", "q2"))
    series.record(Event("approved", "q3", "q3"))  # and killed before it was published
    publish(series, "study", "q4", seed=1)
    publish(series, "foreign", "q5", dataset="another")
    publish(series, "by-hand", "q6")
    assert series.due() == ["q3", "q4", "q5"]


def test_latest_follows_the_newest_period_and_its_correction(series):
    for folder, period, latest in [("q10", "q10", "q10"), ("q9", "q9", "q10"), ("q10-r2", "q10", "q10-r2")]:
        publish(series, folder, period)
        assert existing_in(series.service.releases, "latest").name == latest
    assert series.before("q10")[0].name == "q9"
    assert series.before("q9") == []


def test_latest_is_what_the_series_recorded_and_no_copy(series):
    with pytest.raises(ConfigError, match="`release`"):
        series.find("latest")
    first, second = publish(series, "q1", "q1"), publish(series, "q1-r2", "q1", revision=2)
    for release in (first, second):
        shutil.copytree(release, release.with_name(f"z-{release.name}"), copy_function=shutil.copy)
    shutil.rmtree(first)
    assert series.find("latest") == second == second.with_name("latest").resolve()
    third = publish(series, "q2", "q2", recorded=False)
    shutil.copytree(third, third.with_name("a-copy"))
    os.utime(third.with_name("a-copy") / "manifest.json", (time.time() + 1,) * 2)
    assert series.find("latest") == third
    assert [event.folder for event in series.events()] == ["q1", "q1-r2", "q2"]
    shutil.rmtree(third.with_name("a-copy"))
    assert series.find("latest") == third and third.rename(third.with_name("moved")) == series.find("latest")
    again = publish(series, "again", "q2")  # the same manifest, from a run of its own
    (again / "manifest.json").write_text("damaged")
    assert series.find("latest") == again


def test_the_command_line_makes_no_series_of_a_configuration_that_has_none(series):
    out = publish(series, "q1", "q1", recorded=False)
    record_by_hand(series.service.path, out)
    assert not series.events() and not out.with_name("latest").exists()


@pytest.mark.parametrize("name", ["..", "../office", "/etc", "a/b", "a\\b", "", ".hidden", "link", "a\n"])
def test_no_name_leads_out_of_the_folder(tmp_path, name):
    (tmp_path / "releases").mkdir()
    (tmp_path / "releases/link").symlink_to(tmp_path)
    for find in (new_in, existing_in):
        with pytest.raises(ConfigError):
            find(tmp_path / "releases", name)


def test_evaluations_cannot_go_among_the_releases(tmp_path):
    with pytest.raises(ConfigError, match=r"service\.evaluations.*service\.releases"):
        Service.load(write_register(tmp_path, extra='[service]\nevaluations = "releases/private"'))


@pytest.mark.parametrize(
    ("line", "key"), [('cron = "daily"', "cron"), ('cron = "0 6 * * *"\ntimezone = "Oslo"', "timezone")]
)
def test_a_bad_schedule_is_named(tmp_path, line, key):
    from tallyveil.flows.deployments import deployments_for

    with pytest.raises(ConfigError, match=f"schedule.{key}"):
        deployments_for(Service.load(write_register(tmp_path, extra=f"[schedule]\n{line}")))


def test_a_revision_is_for_one_period_of_a_series(series):
    path, text = series.service.path, series.service.path.read_text()
    path.write_text('revisions = { "2026-03" = 2 }\n' + text)
    assert [Service.load(path).config(period).document.revision for period in ("2026-01", "2026-03")] == [1, 2]
    path.write_text("revision = 2\n" + text)
    with pytest.raises(ConfigError, match=r"`revision`.*revisions = "):
        Service.load(path)


def test_a_form_cannot_invent_a_period_that_spans_others(tmp_path):
    series = Series(Service.load(write_register(tmp_path, "births-{period}", "in/{period}-*.csv")))
    touch(tmp_path, "in/2026-01-a.csv", "in/2026-02-a.csv")
    series.require_known(series.service.config("2026-01"))
    with pytest.raises(ConfigError, match='"2026"'):
        series.require_known(series.service.config("2026"))


def test_a_seeded_study_under_an_archived_releases_name_is_not_the_newest(series):
    publish(series, "1", "1")
    shutil.rmtree(series.service.releases / "1")
    publish(series, "1", "1", seed=7)
    assert series.newest() is None
