"""The methods that exist only for comparison keep their definitions."""

import numpy as np
import pytest
from programmes import programme
from scipy.optimize import minimize
from scipy.stats import entropy

from tallyveil.risk.lines import Lines
from tallyveil.risk.linking import AttackGoal, Guesses, Linker, Score
from tallyveil.risk.rivals import change_table, perturbed, swapped
from tallyveil.spec.cells import Records
from tallyveil.spec.config import config_from

TABLES = {"sexes": {"by": ["sex"]}, "men": {"by": ["born"], "where": {"sex": "m"}}}


@pytest.fixture
def specification(tmp_path):
    document = programme(tables=TABLES, input={"persons": "persons.csv", "areas": "areas.csv"})
    return config_from(document, tmp_path).specification


def tree(regions, towns):
    leaves = np.arange(regions * towns)
    return np.column_stack([0 * leaves, leaves // towns, leaves])


@pytest.mark.parametrize(("largest", "variance"), [(2, 1.08), (2, 3.0), (4, 2.0)])
def test_each_row_of_the_cell_key_table_has_the_most_entropy_that_its_rules_allow(largest, variance):
    table, changes = change_table(largest, variance), np.arange(-largest, largest + 1)
    assert table[0].tolist() == (changes == 0).tolist()
    for count, row in enumerate(table[1:], 1):
        allowed = changes[count + changes >= 0]
        rules = [
            {"type": "eq", "fun": lambda p, x=allowed: [p.sum() - 1, p @ x]},
            {"type": "ineq", "fun": lambda p, x=allowed: variance - p @ x**2},
        ]
        even = np.full(len(allowed), 1 / len(allowed))
        best = minimize(lambda p: -entropy(p), even, bounds=[(1e-9, 1)] * len(allowed), constraints=rules, tol=1e-12)
        assert row[count + changes >= 0] == pytest.approx(best.x, abs=1e-4)
        assert not row[count + changes < 0].any()
        assert row.sum() == pytest.approx(1) and abs(row @ changes) < 1e-7 and row @ changes**2 < variance + 1e-7


def test_cell_keys_change_counts_as_the_table_says_and_the_same_persons_alike(specification):
    random, ancestors, lines = np.random.default_rng(0), tree(1, 20_000), Lines.of(specification)
    records = Records(np.sort(random.integers(0, 20_000, 60_000)), random.integers(0, 2, (60_000, 4)))
    true, changed = lines.count(records, ancestors)[-1], perturbed(lines, records, ancestors, random)[-1]
    total, women, men = next(iter(lines.cells.values()))
    for count, row in enumerate(change_table()):
        changes = (changed - true)[np.minimum(true[:, men], 2) == count, men]
        assert np.bincount(changes + 2, minlength=5) / len(changes) == pytest.approx(row, abs=0.015)
    assert change_table()[2] @ abs(np.arange(-2, 3)) == pytest.approx(0.78, abs=0.005)
    same = changed[:, total] == changed[:, men]
    assert same[true[:, women] == 0].all() and not same[true[:, women] > 0].all()


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 1])
def test_whole_households_change_places_with_the_nearest_of_their_size(share):
    random, ancestors = np.random.default_rng(0), tree(3, 5)
    ancestors[-1, 1] = 3  # a region of one town, whose households must leave it
    leaf, sizes = random.integers(0, 15, 3_000), random.integers(1, 5, 3_000)
    household = np.repeat(np.arange(3_000), sizes)
    home = np.where(household < 100, -1, household)
    records = Records(leaf[household], np.zeros((len(home), 1), np.int16), home=home)
    after, moved = swapped(records, ancestors, 1, share, random)
    new_leaf = after.area[np.cumsum(sizes) - 1]
    assert (after.area == new_leaf[household]).all() and (new_leaf[:100] == leaf[:100]).all()
    assert sorted(zip(new_leaf, sizes, strict=True)) == sorted(zip(leaf, sizes, strict=True))
    assert moved == (new_leaf != leaf)[100:].mean() and share * 0.8 <= moved <= share
    near = (ancestors[new_leaf, 1] == ancestors[leaf, 1])[(new_leaf != leaf) & (leaf < 14)]
    assert near.sum() >= 0.9 * len(near) and (new_leaf != leaf)[leaf == 14].any() == (share > 0)


def test_without_households_persons_are_swapped_within_their_residence_type():
    random = np.random.default_rng(0)
    records = Records(random.integers(0, 6, 1_000), random.integers(0, 3, (1_000, 2)))
    after, moved = swapped(records, tree(2, 3), 3, 0.5, random)
    assert 0.48 < moved == (after.area != records.area).mean()
    by_type = [np.bincount(each.area * 3 + each.values[:, 0]).tolist() for each in (records, after)]
    assert by_type[0] == by_type[1]


def test_links_and_guesses_score_as_they_do_by_hand(specification):
    """Rows are leaf, sex, work, born and age. The woman of leaf 0 stands out. In leaf 1 both works are commonest."""
    true = np.array(
        [[0, 0, 1, 0, 1], [0, 1, 0, 0, 1], [0, 1, 0, 0, 1], [0, 1, 2, 0, 1], [1, 0, 1, 0, 1], [1, 1, 2, 0, 1]]
    )
    found = np.array([[0, 0, 1, 2, 1], [0, 0, 0, 0, 1], [0, 1, 0, 0, 1], [1, 0, 2, 0, 1]])
    question = AttackGoal.of(specification, ["sex"], ["work"])
    linker = Linker(specification.persons.domain, question, Records(true[:, 0], true[:, 1:]))
    assert linker.guesses() == {
        "everyone": Guesses(6, 3 / 6, pytest.approx((1.5 + 1) / 6), pytest.approx((2 + 4 / 3) / 6)),
        "standing_out": Guesses(1, 0, 1 / 4, 1),
    }
    right = 1 / 2 + 2 / 3
    assert linker.score(Records(found[:, 0], found[:, 1:])) == {
        "everyone": Score(*map(pytest.approx, [2 / 6, 1 / 6, 3 / 6, right / 3, right / 6])),
        "standing_out": Score(1, 0, 1, 1 / 2, 1 / 2),
    }
