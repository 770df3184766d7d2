"""The cheapest flow by successive shortest paths. No open arc's reduced cost is ever below zero."""

import numpy as np

from tallyveil.estimate.solve.network import FAR, Network, send
from tallyveil.runtime.arrays import Indices, Ints
from tallyveil.runtime.compiled import compiled, inner

BALANCING_SWEEPS = 6
# Each search of a wide family passes through most of it, so they are given up after scanning the arcs this often.
MOST_SCANS = 100


@compiled
def route(net: Network) -> bool:
    """Send each unit of excess to the nearest node that lacks one (Dijkstra). False if that is given up."""
    starts, tail, head, _, cost, _, excess, potential = net
    nodes, work = len(excess), MOST_SCANS * len(head)
    for _ in range(BALANCING_SWEEPS):
        for node in range(nodes):
            while excess[node] and work >= 0 and _pass_on(net, node):
                work -= int(np.int64(starts[node + 1] - starts[node]))
    distance, through, reached = np.full(nodes, FAR // 2), np.zeros(nodes, np.uint32), np.zeros(nodes + 1, np.uint32)
    keys, items = np.empty(len(head) + 2, np.int64), np.empty(len(head) + 2, np.uint32)
    for source in range(nodes):
        while excess[source] > 0:
            distance[source], reached[0], count, keys[0], items[0], size = 0, source, 1, 0, source, 1
            sink, best = source, FAR // 2
            while size and keys[0] < best:
                key, at, size = keys[0], items[0], size - 1
                _replace_top(keys, items, size)
                if key > distance[at]:
                    continue
                own, work = key + potential[at], work - int(np.int64(starts[at + 1] - starts[at]))
                for a in range(starts[at], starts[at + 1]):
                    other = head[a]
                    length = own + cost[a] - potential[other]
                    if length < min(best, distance[other]):
                        reached[count] = other
                        count += distance[other] == FAR // 2
                        distance[other], through[other] = length, a
                        if excess[other] < 0:
                            sink, best = other, length
                        else:
                            _push(keys, items, size, length, other)
                            size += 1
            if sink == source or work < 0:
                return False
            for k in range(count):
                potential[reached[k]] += min(distance[reached[k]] - best, 0)
                distance[reached[k]] = FAR // 2
            while sink != source:
                send(net, through[sink])
                sink = tail[through[sink]]
    return True


@compiled
def is_only_optimum(net: Network) -> bool:
    """Whether the open arcs of zero reduced cost form no cycle, by removing the nodes that none of them enters."""
    starts, tail, head, _, cost, _, _, potential = net
    entering, queue, count = np.zeros(len(potential), np.int64), np.zeros(len(potential) + 1, np.uint32), 0
    for a in range(len(head)):
        entering[head[a]] += cost[a] + potential[tail[a]] == potential[head[a]]
    for node in range(len(potential)):
        queue[count], count = node, count + (entering[node] == 0)
    for taken in range(len(potential)):
        if taken == count:
            return False
        for a in range(starts[queue[taken]], starts[queue[taken] + 1]):
            if cost[a] + potential[tail[a]] == potential[head[a]]:
                entering[head[a]] -= 1
                queue[count], count = head[a], count + (entering[head[a]] == 0)
    return True


@inner
def _pass_on(net: Network, node: int) -> bool:
    """Move a node's potential just far enough to pass one unit of its imbalance to its cheapest neighbour."""
    starts, _, head, reverse, cost, _, excess, potential = net
    least, arc = FAR // 2, starts[node]
    if excess[node] > 0:
        for a in range(starts[node], starts[node + 1]):
            price = cost[a] - potential[head[a]]
            least, arc = min(price, least), np.uint32(a) if price < least else arc
    else:
        for a in range(starts[node], starts[node + 1]):
            price = cost[reverse[a]] + potential[head[a]]
            least, arc = min(price, least), reverse[a] if price < least else arc
    if least < FAR // 2:
        potential[node] = -least if excess[node] > 0 else least
        send(net, arc)
    return least < FAR // 2


@inner
def _push(keys: Ints, items: Indices, size: int, key: int, item: int) -> None:
    """Add to a binary heap of this size."""
    at = size
    while at and keys[(at - 1) >> 1] > key:
        keys[at], items[at], at = keys[(at - 1) >> 1], items[(at - 1) >> 1], (at - 1) >> 1
    keys[at], items[at] = key, item


@inner
def _replace_top(keys: Ints, items: Indices, size: int) -> None:
    """Remove the least of a heap, by putting its last entry, which is at `size`, in its place."""
    at, below = 0, 1
    while below < size:
        below += keys[below + 1] < keys[below]
        if keys[below] >= keys[size]:
            break
        keys[at], items[at], at, below = keys[below], items[below], below, 2 * below + 1
    keys[at], items[at] = keys[size], items[size]
