"""Shortest paths give a rounding only where cost scaling would give the same one."""

from dataclasses import replace

import numpy as np
import pytest
from estimate.solve.families import random_problem

from tallyveil.estimate.solve import fit_kernel, network, round_kernel
from tallyveil.estimate.solve.network import FAR, network_of
from tallyveil.estimate.solve.rounding import build_rounding
from tallyveil.estimate.solve.shortest_paths import is_only_optimum, route


def rounding_of(seed, **shape):
    problem = random_problem(seed, **shape)
    return build_rounding(problem.family, fit_kernel.fit(problem.family, None).x, problem.codes)


def terms(rounding):
    return rounding.family.parent, rounding.first_cell, rounding.above, rounding.floor, rounding.free, rounding.cost


@pytest.fixture
def by_cost_scaling(monkeypatch):
    """The kernel's own source, run by Python with the shortest paths given up."""

    def run(rounding):
        with monkeypatch.context() as patch:
            patch.setattr(round_kernel, "route", lambda net: False)
            patch.setattr(round_kernel, "_fill_cheap_arcs", round_kernel._fill_cheap_arcs.py_func)
            patch.setattr(round_kernel, "send", network.send.py_func)
            up, certified = round_kernel.cheapest.py_func(*terms(rounding))
        assert certified
        return up

    round_kernel.round_off(rounding_of(0))  # compiled before anything is patched
    return run


@pytest.mark.parametrize("shape", [{}, {"children": 40, "cells": 12}, {"mean": 0.2, "slack": 1}])
def test_both_methods_round_alike(shape, by_cost_scaling):
    alone = 0
    for seed in range(20):
        rounding = rounding_of(seed, **shape)
        net = network_of(*terms(rounding))[0]
        assert route(net) and not net.excess.any()
        assert (net.cost + net.potential[net.tail] - net.potential[net.head] >= 0).all()
        if is_only_optimum(net):
            alone += 1
            assert np.array_equal(net.cost[net.choice] == FAR, by_cost_scaling(rounding)[rounding.free])
    assert alone >= 5


def test_a_tie_is_left_to_cost_scaling(by_cost_scaling):
    rounding = rounding_of(1, children=9)
    tied = replace(rounding, cost=np.ones_like(rounding.cost))
    net = network_of(*terms(tied))[0]
    assert route(net) and not is_only_optimum(net)
    assert np.array_equal(round_kernel.round_off(tied), by_cost_scaling(tied))


def test_a_flow_that_cannot_be_balanced_is_given_up():
    rounding = rounding_of(3)
    too_many = replace(rounding, family=replace(rounding.family, parent=rounding.family.parent + 6))
    assert not route(network_of(*terms(too_many))[0])
