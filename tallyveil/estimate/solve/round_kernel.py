"""The rounding of `models.rounding_model` as a min-cost flow, compiled: cost scaling (Goldberg and Tarjan 1990).

Shortest paths are tried first, being several times quicker on most families. Their answer stands only if it is the one
optimum, so the counts never depend on which method found them.
"""

import numpy as np

from tallyveil.estimate.solve.network import FAR, Network, network_of, send
from tallyveil.estimate.solve.rounding import Rounding
from tallyveil.estimate.solve.shortest_paths import is_only_optimum, route
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.runtime.compiled import compiled, inner

# Each phase divides the tolerance by SHRINK, and gives up after looking at the arcs MOST_SCANS times over.
SHRINK, MOST_SCANS = 4, 3000


def round_off(rounding: Rounding) -> Bools | None:
    """The cheapest choice, or None where it cannot be certified. The family's descendants are ignored."""
    family = rounding.family
    parent = np.zeros(0, np.int64) if family.parent is None else family.parent
    up, certified = cheapest(parent, rounding.first_cell, rounding.above, rounding.floor, rounding.free, rounding.cost)
    return up if certified else None


@compiled
def cheapest(parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints) -> tuple[Bools, bool]:
    net, tolerance = network_of(parent, first_cell, above, floor, free, cost)[0], 1
    if not (route(net) and is_only_optimum(net)):
        net, tolerance = network_of(parent, first_cell, above, floor, free, cost)
    balanced = True
    while balanced and tolerance > 1:
        tolerance = max(tolerance // SHRINK, 1)
        _fill_cheap_arcs(net, tolerance)
        balanced = _discharge(net, tolerance)
    up, choice = np.zeros(free.shape, np.bool_), 0
    for i in range(len(free)):
        for g in range(free.shape[1]):
            if free[i, g]:
                up[i, g], choice = net.cost[net.choice[choice]] == FAR, choice + 1
    for excess in net.excess:
        balanced &= excess == 0
    return up, balanced and _fill_cheap_arcs(net, tolerance) == 0


@inner
def _fill_cheap_arcs(net: Network, tolerance: int) -> int:
    """Send a unit along every open arc whose reduced cost is below -tolerance. Returns how many there were."""
    filled = 0
    for a in range(len(net.cost)):
        if net.cost[a] + net.potential[net.tail[a]] + tolerance < net.potential[net.head[a]]:
            send(net, a)
            filled += 1
    return filled


@compiled
def _discharge(net: Network, tolerance: int) -> bool:
    """Push each node's excess along arcs of negative reduced cost, and lower its potential where it has none.

    Branches cost the most here, so the queue is written in any case, and grows only if the node is to wait.
    """
    starts, _, head, reverse, cost, _, excess, potential = net
    nodes, one, work = len(excess), np.uint64(1), MOST_SCANS * (len(head) + 100)
    ring = one
    while ring <= np.uint64(nodes):
        ring += ring
    queue, current, taken, added = np.zeros(np.int64(ring), np.uint32), starts.copy(), np.uint64(0), np.uint64(0)
    for first in range(nodes):
        queue[added] = first
        added += np.uint64(excess[first] > 0)
    while taken < added:
        node, taken = queue[taken & (ring - one)], taken + one
        a, start, end, own = (
            np.uint64(current[node]),
            np.uint64(starts[node]),
            np.uint64(starts[node + one]),
            potential[node],
        )
        while excess[node] > 0:
            while a < end and cost[a] + own >= potential[head[a]]:
                a += one
            if a == end:
                a, b, highest, work = start, start, -FAR, work - int(np.int64(end - start))
                while b < end:
                    highest, b = max(highest, potential[head[b]] - cost[b]), b + one
                if highest == -FAR or work < 0:
                    return False
                potential[node] = own = highest - tolerance
                continue
            cost[reverse[a]], cost[a] = -cost[a], FAR
            excess[node] -= 1
            excess[head[a]] += 1
            queue[added & (ring - one)] = head[a]
            added, a = added + np.uint64(excess[head[a]] == 1), a + one
        current[node] = a
    return True
