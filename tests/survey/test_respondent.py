"""The guarantee, by calculation, and the sampler's agreement with what was calculated."""

import math
import shutil
import subprocess
import sys
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from survey.surveys import chances, question_of

from tallyveil.privacy.bits import RandomBits
from tallyveil.survey import respondent
from tallyveil.survey.respondent import MECHANISMS, TOTAL, Chances, perturb, table
from tallyveil.survey.vectorised import perturb_many

EPSILONS = [0.001, 0.01, 0.1, 0.5, 0.61, 0.62, math.log(3), 1, 2, Fraction(7, 3), 4, 8, 13.7, 20]


def worst_log_ratio(rows) -> mpmath.mpf:
    return max(mpmath.log(mpmath.mpf(max(column)) / min(column)) for column in zip(*rows, strict=True))


def fixed(drawing: int, rounding: int = 0):
    return lambda count: (rounding * TOTAL + drawing).to_bytes(count, "little")


def measured_row(mechanism: str, value: float | None, rounding: int) -> list[int]:
    """How many of the 2^32 draws give each report, found by bisection on the function itself."""
    reports = table(mechanism, 2).reports
    ends = []
    for place in range(len(reports)):
        low, high = 0, TOTAL
        while low < high:
            middle = (low + high) // 2
            report = perturb(value, (20, 200), 2, mechanism=mechanism, clip=True, random_bytes=fixed(middle, rounding))
            low, high = (middle + 1, high) if reports.index(report) <= place else (low, middle)
        ends.append(low)
    return np.diff([0, *ends]).tolist()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_worst_ratio_is_at_most_e_to_the_epsilon(mechanism):
    with mpmath.workdps(80):
        for epsilon in EPSILONS:
            rows, exact = table(mechanism, epsilon).rows, respondent.exact(epsilon)
            assert all(sum(row) == TOTAL for row in rows)
            assert worst_log_ratio(rows) <= mpmath.mpf(exact.numerator) / exact.denominator
            if mechanism != "privkv" and epsilon <= 8:  # PrivKV's two halves do not use all of epsilon
                assert worst_log_ratio(rows) > float(epsilon) - 1e-3 * min(epsilon, 1)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_any_input_draws_exactly_from_a_row_of_the_table(mechanism):
    proved = table(mechanism, 2)
    values = [20, 200, math.nextafter(200, 0), 77.7, -math.inf, 1e308] + [None] * (proved.no_answer is not None)
    for value in values:
        for rounding in (0, TOTAL - 1):
            assert tuple(measured_row(mechanism, value, rounding)) in proved.rows


def test_a_table_that_leaks_is_refused(monkeypatch):
    sound = table("harmony", 1)
    (p, q), _ = sound.answers
    monkeypatch.setitem(MECHANISMS, "leaky", lambda _: Chances(sound.reports, ((p + 1, q - 1), (q - 1, p + 1))))
    with pytest.raises(ArithmeticError):
        table("leaky", 1)


@pytest.mark.parametrize("epsilon", [0.5, 2])
def test_bisample_has_the_papers_probabilities(epsilon):
    question, p = question_of("bisample", epsilon), 1 / (1 + math.exp(-epsilon))
    for value, v in [(20, -1), (65, -0.5), (200, 1)]:
        down, up = 0.5 - (2 * p - 1) * v / 2, 0.5 + (2 * p - 1) * v / 2
        assert 2 * chances(question, value) == pytest.approx([1 - down, down, 1 - up, up], abs=1e-8)
    assert 2 * chances(question, None) == pytest.approx([p, 1 - p, p, 1 - p], abs=1e-8)


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_arrays_give_the_same_reports_from_the_same_bits(mechanism):
    question = question_of(mechanism)
    values = np.random.default_rng(1).uniform(0, 220, 20_000)
    values[::7] = 200 if question.compulsory else np.nan
    bits = RandomBits(1)
    one_by_one = [
        perturb(
            None if math.isnan(value) else value,
            (20, 200),
            2,
            mechanism=mechanism,
            clip=True,
            random_bytes=lambda count: bits.words(count, "u1").tobytes(),
        )
        for value in values.tolist()
    ]
    assert [question.table.reports[i] for i in perturb_many(question, values, RandomBits(1))] == one_by_one


def test_unseeded_arrays_never_repeat():
    values = np.full(500, 70.0)
    assert (perturb_many(question_of(), values) != perturb_many(question_of(), values)).any()


@pytest.mark.parametrize(
    ("limit", "total", "withheld"),
    [
        (None, None, False),
        (2, None, False),
        (1.99, None, True),
        (0, None, True),
        (2.5, 3, True),
        (math.inf, 3, False),
    ],
)
def test_a_limit_below_the_total_sends_no_answer(limit, total, withheld):
    def reports(value, **keys):
        return [perturb(value, (20, 200), 2, random_bytes=fixed(d), **keys) for d in range(0, TOTAL, TOTAL // 64)]

    assert reports(None) != reports(200)
    assert reports(200, limit=limit, total_epsilon=total) == reports(None if withheld else 200)


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        ((201, (20, 200), 2), {}),
        ((math.nan, (20, 200), 2), {"clip": True}),
        ((50, (200, 20), 2), {}),
        ((50, (20, 200), 0), {}),
        ((50, (20, 200), math.nan), {}),
        ((50, (20, 200), 2), {"limit": math.nan}),
        ((50, (20, 200), 2), {"total_epsilon": 1}),
        ((50, (20, 200), 2), {"mechanism": "laplace"}),
        ((None, (20, 200), 2), {"mechanism": "piecewise"}),
        ((50, (20, 200), 2), {"mechanism": "harmony", "limit": 1}),
    ],
)
def test_bad_arguments_are_refused(arguments, keys):
    with pytest.raises(ValueError):
        perturb(*arguments, **keys)


def test_the_module_works_copied_out_alone(tmp_path):
    shutil.copy(respondent.__file__, tmp_path)
    code = "import respondent; print(sorted({respondent.perturb(70, (20, 200), 1) for _ in range(2000)}))"
    done = subprocess.run([sys.executable, "-S", "-E", "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "[(0, 0), (0, 1), (1, 0), (1, 1)]", done.stderr
