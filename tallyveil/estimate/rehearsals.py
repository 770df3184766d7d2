"""Invented families, on which the largest kernels can be compiled before a release needs them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallyveil.estimate.prior import regression
from tallyveil.estimate.prior.model import model_of
from tallyveil.estimate.prior.posterior import Observed
from tallyveil.estimate.solve.family import Family
from tallyveil.estimate.solve.limits import Limits
from tallyveil.estimate.solve.solver import FamilySolver, Problem

# By the last kernel that each compiles. A kernel with none compiles when it is first called.
Rehearsals = dict[Callable[..., Any], Callable[[], None] | None]
MEASURED = np.array([[3.0, 1.0], [2.0, 5.0]])


def solve() -> None:
    none, no_sums = np.zeros(2, np.int64), np.zeros((2, 0))
    limits = Limits(np.zeros((2, 1), np.int64), np.full((2, 1), 99), None)
    family = Family(np.array([6, 7]), none, MEASURED, np.ones((2, 2)), none[:1], none[:0], no_sums, no_sums, limits)
    FamilySolver("auto", "").solve(Problem(family, None, np.zeros((0, 2), np.int64)))


def learn() -> None:
    observed, ones, none = Observed(MEASURED, np.ones((2, 2)), False), np.ones((2, 2)), np.zeros(2, np.int64)
    model_of([regression.Siblings(observed, MEASURED.sum(axis=0), ones, np.zeros(2), none[None], none)])
