"""What a release shows while it runs."""

import io
import re

import pytest
from registers import write_register
from rich.console import Console
from rich.progress import Progress as Bars

import tallyveil
from tallyveil.cli.terminal import Display


class Screen:
    def __init__(self, verbose=False, terminal=False):
        self.now, self.file = 0, io.StringIO()
        self.bars = Bars(console=Console(file=self.file, force_terminal=terminal, markup=False), disable=True)
        self.display = Display(self.bars, verbose, lambda: self.now)

    def work(self, label, seconds_each, done, total):
        for number in range(done + 1):
            self.now += seconds_each * bool(number)
            self.display.progress(label, number, total)

    @property
    def lines(self):
        return self.file.getvalue().splitlines()


@pytest.mark.parametrize(("verbose", "parts"), [(False, []), (True, ["  draw (3.0 s)", "  [b]pool (4.0 s)"])])
def test_a_step_is_one_line_and_its_parts_are_for_verbose(verbose, parts):
    screen = Screen(verbose)
    with screen.display.step("2/5 measure"):
        screen.work("draw", 1, 3, 3)
        screen.work("[b]pool", 2, 2, 2)
    assert screen.lines == [*parts, "2/5 measure (7.0 s)"] and not screen.bars.tasks


def test_a_bar_gives_the_time_left_once_the_work_is_long():
    screen = Screen(terminal=True)
    with screen.display.step("3/5 reconcile"):
        screen.work("blocks", 1, 1, 1201)
        assert [task.fields["detail"] for task in screen.bars.tasks] == ["1 of 1,201"]
        screen.now = 60
        screen.display.progress("blocks", 201, 1201)
        assert [task.fields for task in screen.bars.tasks] == [{"part": "blocks", "detail": "201 of 1,201, 5 min left"}]
        assert not screen.lines


def test_a_log_gets_the_time_left_twice_a_minute():
    screen = Screen()
    with screen.display.step("3/5 reconcile"):
        screen.work("blocks", 10, 8, 8)
    assert screen.lines == ["  blocks: 3 of 8, 50 s left", "  blocks: 6 of 8, 20 s left", "3/5 reconcile (1 min 20 s)"]


def test_a_step_that_fails_is_not_shown_as_done():
    screen = Screen()
    with pytest.raises(KeyboardInterrupt), screen.display.step("1/5 prepare"):
        raise KeyboardInterrupt
    assert not screen.lines and not screen.bars.tasks


def test_reconciling_lists_its_steps(command, tmp_path):
    made = tallyveil.release(write_register(tmp_path), tmp_path / "made", seed=1)
    brief, verbose = (
        re.findall(
            r"(?m)^(.*) \([\d.]+ (?:min \d+ )?s\)$",
            command("reconcile", made, "--out", tmp_path / out, "--workers", 1, *flag)[1],
        )
        for out, flag in (("brief", []), ("verbose", ["--verbose"]))
    )
    assert brief == ["1/3 reconcile", "2/3 validate", "3/3 publish"]
    assert [
        line for line in verbose if not line.startswith(" ")
    ] == brief and "  reconcile persons: district" in verbose
