"""The rounding of `models.rounding_model` as a min-cost flow, compiled.

Each choice to round up is an arc of capacity 1: from the source to a child's total, from a sum to the sums under
it, and from the innermost sums to a node for each of the parent's cells. Node potentials prove the flow optimal:
every arc with cost + potential[tail] - potential[head] below zero is used, and none above zero is.
"""

from typing import NamedTuple

import numpy as np

from tallyveil.arrays import Bools, Ints
from tallyveil.compiled import compiled
from tallyveil.estimate.rounding import Rounding

FAR = 1 << 60
BALANCING_SWEEPS = 6


class Network(NamedTuple):
    """`arcs[starts[v]:starts[v + 1]]` touch node v. `excess` is a node's inflow less its outflow."""

    tail: Ints
    head: Ints
    cost: Ints
    starts: Ints
    arcs: Ints
    used: Bools
    excess: Ints
    potential: Ints


def round_off(rounding: Rounding) -> Bools | None:
    """The cheapest choice, or None where it cannot be certified."""
    family = rounding.family
    if family.descendants is not None:
        return None
    parent = np.zeros(0, np.int64) if family.parent is None else family.parent
    up, certified = _round(parent, rounding.first_cell, rounding.above, rounding.floor, rounding.free, rounding.cost)
    return up if certified else None


@compiled
def _round(parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints) -> tuple[Bools, bool]:
    net = _network(parent, first_cell, above, floor, free, cost)
    scratch = np.empty(np.diff(net.starts).max(), np.int64)
    for _ in range(BALANCING_SWEEPS):
        for node in range(len(net.excess)):
            if net.excess[node]:
                _balance(net, node, scratch)
    _route(net)
    reduced = net.cost + net.potential[net.tail] - net.potential[net.head]
    up = np.zeros(free.size, np.bool_)
    up[free.ravel()] = net.used
    return up.reshape(free.shape), not net.excess.any() and not np.where(net.used, reduced > 0, reduced < 0).any()


@compiled
def _network(parent: Ints, first_cell: int, above: Ints, floor: Ints, free: Bools, cost: Ints) -> Network:
    """Node 0 is the source, then come the parent's cells, then each child's sums. Every choice starts nearest."""
    n, size = floor.shape
    nodes, count = 1 + len(parent) + n * first_cell, free.sum()
    tail, head, costs = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    excess, starts = np.zeros(nodes, np.int64), np.zeros(nodes + 1, np.int64)
    excess[0] = parent.sum()
    excess[1 : 1 + len(parent)] = -parent
    a = 0
    for i in range(n):
        first = 1 + len(parent) + i * first_cell
        for g in range(size):
            start = first + above[g] if g else 0
            end = first + g if g < first_cell else 1 + g - first_cell if len(parent) else 0
            flow = floor[i, g] + (free[i, g] and cost[i, g] < 0)
            excess[start] -= flow
            excess[end] += flow
            if free[i, g]:
                tail[a], head[a], costs[a] = start, end, cost[i, g]
                starts[start + 1] += 1
                starts[end + 1] += 1
                a += 1
    starts = np.cumsum(starts)
    arcs, filled = np.empty(2 * count, np.int64), starts[:-1].copy()
    for a in range(count):
        for node in (tail[a], head[a]):
            arcs[filled[node]] = a
            filled[node] += 1
    return Network(tail, head, costs, starts, arcs, costs < 0, excess, np.zeros(nodes, np.int64))


@compiled
def _flip(net: Network, a: int) -> None:
    change = -1 if net.used[a] else 1
    net.used[a] = not net.used[a]
    net.excess[net.tail[a]] -= change
    net.excess[net.head[a]] += change


@compiled
def _balance(net: Network, node: int, scratch: Ints) -> None:
    """Move one node's potential just far enough to pass its imbalance to its cheapest neighbours."""
    sending, count = net.excess[node] > 0, 0
    own = net.arcs[net.starts[node] : net.starts[node + 1]]
    for a in own:
        if ((net.tail[a] == node) != net.used[a]) == sending:
            scratch[count] = abs(net.cost[a] + net.potential[net.tail[a]] - net.potential[net.head[a]])
            count += 1
    needed = min(abs(net.excess[node]), count)
    if needed == 0:
        return
    move = scratch[:count].min() if needed == 1 else np.partition(scratch[:count], needed - 1)[needed - 1]
    for limit in (move - 1, move):  # arcs that tie go last, and only as far as needed
        for a in own:
            if net.excess[node] and ((net.tail[a] == node) != net.used[a]) == sending:
                reduced = abs(net.cost[a] + net.potential[net.tail[a]] - net.potential[net.head[a]])
                if reduced <= limit:
                    _flip(net, a)
    net.potential[node] += -move if sending else move


@compiled
def _route(net: Network) -> None:
    """Send each unit of excess along a shortest path to a node that lacks one (Dijkstra on reduced costs)."""
    nodes = len(net.excess)
    distance, through, reached = np.full(nodes, FAR), np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    keys, items = np.empty(len(net.arcs) + 2, np.int64), np.empty(len(net.arcs) + 2, np.int64)
    for source in range(nodes):
        while net.excess[source] > 0:
            distance[source], reached[0], count = 0, source, 1
            size, sink, best = _push(keys, items, 0, 0, source), -1, FAR
            while size and keys[0] < best:
                key, node = keys[0], items[0]
                size = _pop(keys, items, size)
                if key > distance[node]:
                    continue
                for a in net.arcs[net.starts[node] : net.starts[node + 1]]:
                    if (net.tail[a] == node) == net.used[a]:
                        continue
                    other = net.tail[a] + net.head[a] - node
                    cost = -net.cost[a] if net.used[a] else net.cost[a]
                    length = key + cost + net.potential[node] - net.potential[other]
                    if length < best and length < distance[other]:
                        if distance[other] == FAR:
                            reached[count] = other
                            count += 1
                        distance[other], through[other] = length, a
                        if net.excess[other] < 0:
                            sink, best = other, length
                        else:
                            size = _push(keys, items, size, length, other)
            if sink < 0:
                return
            for node in reached[:count]:
                net.potential[node] += min(distance[node] - best, 0)
                distance[node] = FAR
            while sink != source:
                _flip(net, through[sink])
                sink = net.tail[through[sink]] + net.head[through[sink]] - sink


@compiled
def _push(keys: Ints, items: Ints, size: int, key: int, item: int) -> int:
    """Add to a binary heap, and return its new size."""
    at = size
    while at and keys[(at - 1) // 2] > key:
        keys[at], items[at] = keys[(at - 1) // 2], items[(at - 1) // 2]
        at = (at - 1) // 2
    keys[at], items[at] = key, item
    return size + 1


@compiled
def _pop(keys: Ints, items: Ints, size: int) -> int:
    size -= 1
    at, below = 0, 1
    while below < size:
        if below + 1 < size and keys[below + 1] < keys[below]:
            below += 1
        if keys[below] >= keys[size]:
            break
        keys[at], items[at] = keys[below], items[below]
        at, below = below, 2 * below + 1
    keys[at], items[at] = keys[size], items[size]
    return size
