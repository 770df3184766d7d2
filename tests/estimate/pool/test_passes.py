"""The shared passes on one family, against the covariance of a dense least-squares problem."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import block_diag, null_space

from tallyveil.estimate.pool.marginals import family_precision, upward
from tallyveil.estimate.pool.passes import given_parent, summed

RANK, CLASS_OF_CHILD = 3, [0, 1, 1]


def precisions(count, seed):
    roots = np.random.default_rng(seed).normal(size=(count, RANK, 2 * RANK))
    return roots @ roots.swapaxes(1, 2)


@pytest.mark.parametrize("total_is_known", [False, True])
def test_the_children_get_the_covariance_of_dense_least_squares(total_is_known):
    own, of_parent = precisions(2, 0), precisions(1, 1)
    adding = np.tile(np.eye(RANK), len(CLASS_OF_CHILD))
    free = null_space(adding[:1]) if total_is_known else np.eye(adding.shape[1])
    joint = block_diag(*own[CLASS_OF_CHILD]) + adding.T @ of_parent[0] @ adding
    dense = free @ np.linalg.inv(free.T @ joint @ free) @ free.T

    children, below = sp.csr_array([np.bincount(CLASS_OF_CHILD)]), upward(own, np.ones(2, bool), False)
    inverse = family_precision(children, own, below)
    parent = upward(of_parent + inverse, np.ones(1, bool), total_is_known)
    parent[:, 0, 0] -= total_is_known
    assert parent[0] == pytest.approx(adding @ dense @ adding.T)
    final = given_parent(below, summed(children, below), inverse, parent[[0, 0]], np.zeros(2, bool))
    assert final == pytest.approx(np.array([dense[:RANK, :RANK], dense[-RANK:, -RANK:]]))


def test_an_unmeasured_only_child_passes_on_what_is_known_below_it_and_is_its_parent():
    singular, parent, children = np.diag([2.0, 0, 0])[None], precisions(1, 2), sp.csr_array([[1.0]])
    placeholder = upward(singular, np.zeros(1, bool), False)
    inverse = family_precision(children, singular, placeholder)
    assert np.array_equal(inverse, singular)
    assert np.array_equal(given_parent(placeholder, placeholder, inverse, parent, np.ones(1, bool)), parent)
