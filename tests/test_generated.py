"""Some of the cases that `benchmarks/configurations.py` releases hundreds of, chosen to have every feature."""

import numpy as np
import pytest
from generated import generate, try_case
from judge import SLACK

# Each feature that shapes the fit is in a case with next to no noise, where the judge is strictest.
# A search takes time for each person, so those of them with households are among the smallest that are drawn.
SEEDS = [45, 56, 58, 170, 253, 268, 331, 339, 359, 398, 543, 1433, 3348, 3927]


@pytest.fixture(scope="module", params=SEEDS)
def tried(request, tmp_path_factory):
    case = generate(request.param)
    return case, try_case(case, tmp_path_factory.mktemp(f"case-{request.param}"))


def test_a_generated_case_is_released_and_right(tried):
    assert str(tried[1]) == "right"


def test_the_judge_fails_zeros_and_people_moved_in_every_table(tried):
    """With next to no noise it moves 4 people in one of the smallest areas, and otherwise the largest cell."""
    case, verdict = tried
    assert verdict.judges, str(verdict)
    for judge in verdict.judges:
        for name, truth in judge.truth.items():
            assert judge.wrong_cells(name, truth) == []
            assert judge.wrong_cells(name, 0 * truth), name
            area, cell = truth.index[0], truth.iloc[0, 1:].idxmax()
            people = truth.loc[area, cell]
            if "next to no noise" in case.features:
                np.testing.assert_allclose(judge.tolerance[name], SLACK, atol=0.01)
                area, people = truth.index[-1], 4
            moved, other = truth.copy(), truth.columns[1:].drop(cell)[0]
            moved.loc[area, [cell, other]] += [-people, people]
            assert {(wrong.level, wrong.area) for wrong in judge.wrong_cells(name, moved)} == {area}, name


def test_the_seeds_have_every_feature():
    possible = set().union(*(generate(seed, people=1).features for seed in range(200)))
    assert set().union(*(generate(seed).features for seed in SEEDS)) == possible
