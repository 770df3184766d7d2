"""The rounding of `models.rounding_model` as a min-cost flow, solved by cost scaling (Goldberg and Tarjan 1990).

Each choice to round up is an arc of capacity 1: from the source to a child's total, from a sum to the sums under it,
and from the innermost sums to a node for each of the parent's cells. An arc's reduced cost is cost + potential[tail] -
potential[head]. Each phase balances the flow with no open arc's reduced cost below -tolerance. Costs are multiplied by
more than the length of any cycle, so at a tolerance of 1 no cycle can lower the cost, which proves the optimum.

`floor`, `free` and `cost` are a `Rounding`'s, as children by nodes. Node g lies under `above[g]`, node 0 is the total,
and the cells start at `first_cell`. `parent` has the parent's cells, and is empty for the root.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.estimate.solve.rounding import Rounding
from tallyveil.runtime.arrays import Bools, Indices, Ints
from tallyveil.runtime.compiled import compiled, inner

# Each phase divides the tolerance by SHRINK: more makes fewer phases, and longer ones. A phase gives up after looking
# at the arcs MOST_SCANS times over: more would leave fewer families to Pyomo, and be slower to find one infeasible.
SHRINK, MOST_SCANS = 4, 3000
# The tolerance starts at the largest cost over this. From higher, the first phases only churn, and from lower, crawl.
HEAD_START = 32
CLOSED = 1 << 62  # the cost of an arc with no room
# A cycle runs at most this many arcs through one child before it meets the source or a cell of the parent.
LONGEST_DETOUR = 14


class Network(NamedTuple):
    """The residual network. Arcs `starts[v]` to `starts[v + 1]` leave node v. An arc or its `reverse` is CLOSED.

    `excess` is a node's inflow less its outflow. `choice` is each choice's arc, which is closed if it rounds up.
    """

    starts: Indices
    tail: Indices
    head: Indices
    reverse: Indices
    cost: Ints
    choice: Indices
    excess: Ints
    potential: Ints


def round_off(rounding: Rounding) -> Bools | None:
    """The cheapest choice, or None where it cannot be certified. The family's descendants are ignored."""
    family = rounding.family
    parent = np.zeros(0, np.int64) if family.parent is None else family.parent
    up, certified = cheapest(parent, rounding.first_cell, rounding.above, rounding.floor, rounding.free, rounding.cost)
    return up if certified else None


@compiled
def cheapest(parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints) -> tuple[Bools, bool]:
    """Which nodes of a `Rounding` go up, and whether the potentials prove that choice the cheapest."""
    net, tolerance = _network_of(parent, first_cell, above, floor, free, cost)
    balanced = True
    while balanced and tolerance > 1:
        tolerance = max(tolerance // SHRINK, 1)
        _fill_cheap_arcs(net, tolerance)
        balanced = _discharge(net, tolerance)
    up, choice = np.zeros(free.shape, np.bool_), 0
    for i in range(len(free)):
        for g in range(free.shape[1]):
            if free[i, g]:
                up[i, g], choice = net.cost[net.choice[choice]] == CLOSED, choice + 1
    for excess in net.excess:
        balanced &= excess == 0
    return up, balanced and _fill_cheap_arcs(net, tolerance) == 0


@compiled
def _network_of(
    parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints
) -> tuple[Network, int]:
    """The network with every choice at its nearest whole number, and the tolerance to start from.

    Node 0 is the source, then come the parent's cells, and then each child's sums.
    """
    (n, size), m = floor.shape, len(parent)
    nodes, count = 1 + m + n * first_cell, 0
    choices, excess, filled = np.empty((n * size, 3), np.int64), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    for c in range(m):
        excess[0] += parent[c]
        excess[1 + c] = -parent[c]
    for i in range(n):
        first = 1 + m + i * first_cell
        for g in range(size):
            start = first + above[g] if g else 0
            end = first + g if g < first_cell else 1 + g - first_cell if m else 0
            flow = floor[i, g] + (free[i, g] and cost[i, g] < 0)
            excess[start] -= flow
            excess[end] += flow
            if free[i, g]:
                choices[count, 0], choices[count, 1], choices[count, 2] = start, end, cost[i, g]
                filled[start] += 1
                filled[end] += 1
                count += 1
    starts, tail, head = np.zeros(nodes + 1, np.uint32), np.zeros(2 * count, np.uint32), np.zeros(2 * count, np.uint32)
    reverse, choice, costs = np.zeros(2 * count, np.uint32), np.zeros(count, np.uint32), np.zeros(2 * count, np.int64)
    for node in range(nodes):
        starts[node + 1], filled[node] = starts[node] + filled[node], starts[node]
    longest, largest = min(nodes, LONGEST_DETOUR * (m + 1)) + 1, 2
    for a in range(count):
        start, end, price = choices[a, 0], choices[a, 1], choices[a, 2] * longest
        out, back = filled[start], filled[end]
        tail[out], head[out], reverse[out], costs[out] = start, end, back, price if price >= 0 else CLOSED
        tail[back], head[back], reverse[back], costs[back] = end, start, out, CLOSED if price >= 0 else -price
        choice[a], filled[start], filled[end], largest = out, out + 1, back + 1, max(largest, abs(price))
    tolerance = max(largest // HEAD_START, 2)
    return Network(starts, tail, head, reverse, costs, choice, excess, np.zeros(nodes, np.int64)), tolerance


@inner
def _fill_cheap_arcs(net: Network, tolerance: int) -> int:
    """Send a unit along every open arc whose reduced cost is below -tolerance. Returns how many there were."""
    filled = 0
    for a in range(len(net.cost)):
        if net.cost[a] + net.potential[net.tail[a]] + tolerance < net.potential[net.head[a]]:
            net.cost[net.reverse[a]], net.cost[a] = -net.cost[a], CLOSED
            net.excess[net.tail[a]] -= 1
            net.excess[net.head[a]] += 1
            filled += 1
    return filled


@compiled
def _discharge(net: Network, tolerance: int) -> bool:
    """Push each node's excess along arcs of negative reduced cost, and lower its potential where it has none.

    Branches cost the most here, so the queue is written in any case, and grows only if the node is to wait.

    Returns whether the flow was balanced. `queue` is a ring of the nodes with excess, and `current` each one's next
    arc.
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
        start, end = np.uint64(starts[node]), np.uint64(starts[node + one])
        a, own = np.uint64(current[node]), potential[node]
        while excess[node] > 0:
            while a < end and cost[a] + own >= potential[head[a]]:
                a += one
            if a == end:
                a, b, highest, work = start, start, -CLOSED, work - int(np.int64(end - start))
                while b < end:
                    highest, b = max(highest, potential[head[b]] - cost[b]), b + one
                if highest == -CLOSED or work < 0:
                    return False
                potential[node] = own = highest - tolerance
                continue
            cost[reverse[a]], cost[a] = -cost[a], CLOSED
            excess[node] -= 1
            excess[head[a]] += 1
            queue[added & (ring - one)] = head[a]
            added, a = added + np.uint64(excess[head[a]] == 1), a + one
        current[node] = a
    return True
