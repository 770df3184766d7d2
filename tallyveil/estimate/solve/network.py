"""A rounding as a network in which to find the cheapest flow.

Each choice to round up is an arc of capacity 1: from the source to a child's total, from a sum to the sums under
it, and from the innermost sums to a node for each of the parent's cells. Node potentials prove a flow optimal: an
arc's reduced cost is cost + potential[tail] - potential[head]. Costs are multiplied by more than the length of any
cycle, so once no open arc has a reduced cost below -1, no cycle can lower the cost.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.runtime.arrays import Bools, Indices, Ints
from tallyveil.runtime.compiled import compiled, inner

FAR = 1 << 62
# A cycle runs at most this many arcs through one child before it meets the source or a cell of the parent.
LONGEST_DETOUR = 14


class Network(NamedTuple):
    """Arcs `starts[v]` to `starts[v + 1]` leave node v. Of an arc and its `reverse`, one is open, and one costs FAR.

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


@compiled
def network_of(parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints) -> tuple[Network, int]:
    """Node 0 is the source, then come the parent's cells, then each child's sums. Every choice starts nearest.

    Also returns the first tolerance, which is the largest cost.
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
        tail[out], head[out], reverse[out], costs[out] = start, end, back, price if price >= 0 else FAR
        tail[back], head[back], reverse[back], costs[back] = end, start, out, FAR if price >= 0 else -price
        choice[a], filled[start], filled[end], largest = out, out + 1, back + 1, max(largest, abs(price))
    return Network(starts, tail, head, reverse, costs, choice, excess, np.zeros(nodes, np.int64)), largest


@inner
def send(net: Network, arc: int) -> None:
    """Send a unit along an open arc, which closes it and opens its reverse."""
    net.cost[net.reverse[arc]], net.cost[arc] = -net.cost[arc], FAR
    net.excess[net.tail[arc]] -= 1
    net.excess[net.head[arc]] += 1
