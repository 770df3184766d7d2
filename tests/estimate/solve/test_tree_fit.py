"""The fit of a whole tree reaches the optimum that a plain solver finds."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls

from tallyveil.estimate.solve.tree_fit import Level, fit_tree


def test_it_agrees_with_non_negative_least_squares():
    random, parents = np.random.default_rng(0), [np.array([0]), np.array([0, 0]), np.array([0, 0, 1, 1, 1])]
    under = [np.ones((1, 5)), np.eye(2)[parents[2]].T, np.eye(5)]
    is_open, levels, rows, values = random.random((5, 12)) < 0.9, [], [], []
    truth = random.poisson(5000, is_open.shape) * (random.random(is_open.shape) < 0.3) * is_open
    for parent, leaves, deviation in zip(parents, under, (1.0, 5.0, 2.0), strict=True):
        members = np.hstack([np.eye(4)[random.permutation(12) % 4] for _ in range(2)])
        measured = random.normal(leaves @ truth @ members, deviation)
        levels.append(Level(sp.csr_array(members), measured, measured, np.full(measured.shape, deviation**2), parent))
        rows.append(np.kron(leaves, members.T)[:, is_open.ravel()] / deviation)
        values.append(measured.ravel() / deviation)
    matrix, wanted = np.vstack(rows), np.concatenate(values)
    root, _, found = fit_tree(levels, 1000.0 * is_open, is_open)
    assert matrix @ found[is_open] == pytest.approx(matrix @ nnls(matrix, wanted)[0], abs=0.1)
    assert found.min() == 0 and not found[~is_open].any()
    assert root[0] == pytest.approx(found.sum(axis=0))
