"""Errors of sums of areas, against the exact covariance of a tree of normal errors."""

from types import SimpleNamespace

import numpy as np
import pytest

from tallyveil.geography.tree import Tree, partitions_of
from tallyveil.margins.ends import Errors, ends_of
from tallyveil.margins.sums import Areas, sum_of_areas

FAMILIES = [4, 1, 6, 5]
PARENTS = [np.zeros(1, np.int64), np.zeros(len(FAMILIES), np.int64), np.repeat(np.arange(len(FAMILIES)), FAMILIES)]
CUTS = [[0, 1], [0, len(FAMILIES)], [0, 5, sum(FAMILIES)]]
MEMBERS = [np.ones((1, sum(FAMILIES))), np.eye(len(FAMILIES))[PARENTS[2]].T, np.eye(sum(FAMILIES))]


class SmallTree(SimpleNamespace):
    families, parents, parents_of, children_of = Tree.families, Tree.parents, Tree.parents_of, Tree.children_of
    cuts = CUTS

    def _array(self, name, depth):
        return PARENTS[depth] if name == "parent" else np.cumsum([0, *np.bincount(PARENTS[depth + 1])])

    def partitions(self, depth):
        return partitions_of(CUTS, depth, range(CUTS[depth][-1]))


def covariance(noise):
    """Of the leaves' least-squares estimates, if every area is measured with its level's variance."""
    return np.linalg.inv(sum(each.T @ each / variance for each, variance in zip(MEMBERS, noise, strict=True)))


def summed(lists, of_leaves, biases):
    def read(depth, areas):
        variances = np.diag(MEMBERS[depth] @ of_leaves @ MEMBERS[depth].T)
        return Errors(*(each[areas.start : areas.stop, None] for each in (MEMBERS[depth] @ biases, variances)))

    groups = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
    areas = Areas.of_leaves(SmallTree(), 2, np.concatenate(lists), groups, len(lists))
    return sum_of_areas(SmallTree(), read, areas, 1)[:, 0]


@pytest.mark.parametrize("noise", [(1e-9, 1, 9), (4, 4, 4), (1e9, 1e9, 1)])
def test_any_list_has_nearly_its_true_variance_and_a_whole_area_exactly_its_own(noise):
    random, of_leaves = np.random.default_rng(0), covariance(noise)
    whole = [np.flatnonzero(row) for members in MEMBERS for row in members]
    lists = [*whole, *(random.choice(16, size, replace=False) for size in range(2, 16) for _ in range(5))]
    biases = random.normal(size=16)
    found = summed(lists, of_leaves, biases)
    true = np.array([of_leaves[np.ix_(each, each)].sum() for each in lists])
    assert found.variance[: len(whole)] == pytest.approx(true[: len(whole)], rel=1e-5, abs=1e-6)
    assert np.sqrt(found.variance[len(whole) :]) == pytest.approx(np.sqrt(true[len(whole) :]), rel=0.15)
    assert found.bias == pytest.approx([biases[each].sum() for each in lists], abs=1e-4)


def test_an_error_that_a_family_shares_adds_up():
    shared = np.eye(16) + 3 * MEMBERS[1].T @ MEMBERS[1]
    assert summed([np.array([5, 6, 7])], shared, np.zeros(16)).variance == pytest.approx([3 + 3 * 9])


def test_a_large_count_has_the_normal_interval_and_an_exact_one_none():
    ends = ends_of(np.array([[1_000, 1_000, 7, 0]]), Errors(np.array([[0, 40, 0, 0]]), np.array([[100, 100, 0, 0]])))
    assert (ends.low.tolist(), ends.high.tolist()) == ([[984, 944, 7, 0]], [[1_016, 1_000, 7, 0]])
    assert ends.error[0] == pytest.approx([10 * np.sqrt(2 / np.pi), 40, 0, 0], abs=0.01)


@pytest.mark.parametrize("bias", [0, -1e-3, -0.5])
def test_a_zero_that_is_not_exact_could_be_somebody(bias):
    ends = ends_of(np.zeros((1, 1), int), Errors(np.full((1, 1), bias), np.full((1, 1), max(-bias, 2e-3))))
    assert ends.low == 0 and 1 <= ends.high <= 8 and ends.error > 0
