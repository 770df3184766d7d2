"""Tell whether moves keep the counts of an earlier release, and find the second move that makes up for a first.

This is additive hashing, after Zobrist (1970). Each held count has a pseudo-random 64-bit number. A record's signature
is the sum of the numbers of the counts that it is in, modulo 2^64, and a move's is the change in the sum over all
records. Moves that keep every held count have signatures that add to 0. Others do so only by a collision, which the
gate would catch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallyveil.estimate.records.annealing import Rng, below
from tallyveil.estimate.records.index import CellIndex, index_of, locate
from tallyveil.runtime.arrays import Ints
from tallyveil.runtime.compiled import compact, inlined
from tallyveil.spec.cells import Marginal, Values
from tallyveil.spec.domain import Domain

# A directory's key has a leaf's number in these bits, and a signature in the rest.
LEAF_BITS = (1 << 26) - 1


class HeldMarginals(NamedTuple):
    """Marginals whose counts must stay, in the areas down to `depths`."""

    layout: CellIndex
    depths: Ints


def held_of(domain: Domain, marginals: Sequence[Marginal]) -> HeldMarginals:
    """The marginals as arrays, each held down to its own depth."""
    return HeldMarginals(index_of(domain, marginals), np.array([marginal.depth for marginal in marginals], np.int64))


@inlined
def signature_of(held: HeldMarginals, ancestors: Ints, leaf: int, record: Values, cells: Ints, salt: int) -> int:
    """The sum of the numbers of a record's held counts. `salt` parts persons from households.

    A count's number is its area, marginal and cell, mixed as in SplitMix64. `cells` is room to work in.
    """
    if len(held.depths) == 0:
        return 0
    locate(held.layout, record, cells)
    total = np.uint64(0)
    for m in range(len(held.depths)):
        bits = np.uint64((ancestors[leaf, held.depths[m]] << 36) + (cells[m] << 16) + (m << 2) + salt + 1)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total += bits ^ (bits >> np.uint64(31))
    return int(np.int64(total))


def directory(held: HeldMarginals, ancestors: Ints, leaf: Ints, values: Values) -> Ints:
    """A row for each person, with a key and the person, in order of signature and then of leaf."""
    keys = _signatures(held, ancestors, leaf, values) & ~LEAF_BITS | leaf
    order = np.argsort(keys)
    return np.column_stack([keys[order], order])


@compact
def _signatures(held: HeldMarginals, ancestors: Ints, leaf: Ints, values: Values) -> Ints:
    signatures, cells = np.empty(len(leaf), np.int64), np.empty(len(held.depths), np.int64)
    for p in range(len(leaf)):
        signatures[p] = signature_of(held, ancestors, leaf[p], values[p], cells, 0)
    return signatures


@inlined
def look_up(listed: Ints, signature: int, leaf: int, rng: Rng) -> int:
    """A random person who has this signature, or -1. They are of the `leaf`, if it is not -1 and has any such.

    `listed` is a `directory`: rows of a key and a person, in order of key.

    A key is a signature with its LEAF_BITS replaced by the person's leaf, so persons of one signature are adjacent.
    The first pass searches the leaf's key, and the second every leaf's.
    """
    key = signature & ~LEAF_BITS
    for anywhere in range(leaf < 0, 2):
        start = int(np.searchsorted(listed[:, 0], key if anywhere else key + leaf))
        stop = int(np.searchsorted(listed[:, 0], key + LEAF_BITS if anywhere else key + leaf, side="right"))
        if start < stop:
            return int(listed[start + below(rng, stop - start), 1])
    return -1


def no_moves(persons: int) -> Ints:
    """An empty hash table for `recall`, with a few rows for each of so many persons."""
    return np.zeros((1 << min(persons.bit_length() + 2, 22), 5), np.int64)


@inlined
def recall(memory: Ints, signature: int, p: int, q: int, kind: int, seed: int) -> tuple[int, int, int, int]:
    """Remember a move, and return the last one with the opposite signature. Its first person is -1 if there is none.

    `memory` is a hash table. A row has a signature and its move: the persons p and q, the kind and the seed.
    """
    here, there = signature >> 20 & len(memory) - 1, -signature >> 20 & len(memory) - 1
    memory[here, 0], memory[here, 1], memory[here, 2], memory[here, 3], memory[here, 4] = signature, p, q, kind, seed
    return (
        memory[there, 1] if memory[there, 0] == -signature else -1,
        memory[there, 2],
        memory[there, 3],
        memory[there, 4],
    )
