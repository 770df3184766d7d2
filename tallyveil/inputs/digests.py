"""Digests of the records, by which the ledger knows them again. It stores them, so these recipes must never change.

A record's digest depends on its codes, and not on their order in the specification.
"""

import hashlib
import itertools
from collections.abc import Mapping
from functools import lru_cache

import duckdb
import numpy as np
import pyarrow.parquet as pq

from tallyveil import sql
from tallyveil.geography.public import PublicFolder
from tallyveil.privacy.ledger import Headcounts
from tallyveil.readers import fold
from tallyveil.runtime.arrays import Ints
from tallyveil.spec.cells import Values
from tallyveil.spec.domain import MAX_CELLS, Domain


@lru_cache(maxsize=2)
def cell_digests(domain: Domain) -> Ints:
    return np.array([_digest(repr(sorted(cell))) for cell in itertools.product(*_named(domain))], np.int64)


def record_digests(domain: Domain, values: Values) -> Ints:
    """Where the attributes make a cube, the same as its cells', so that the way of measuring hides no repeat."""
    if domain.size <= MAX_CELLS:
        return cell_digests(domain)[np.ravel_multi_index((np.zeros(len(values), int), *values.T), (1, *domain.shape))]
    mixed = np.zeros(len(values), np.uint64)
    for at, names in enumerate(_named(domain)):
        mixed += np.array([_digest(name) for name in names], np.uint64)[values[:, at]]
    # SplitMix64's finaliser. Without it, two records could exchange a value and leave the sum as it was.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return ((mixed ^ mixed >> np.uint64(31)) >> np.uint64(1)).astype(np.int64)


def headcounts(database: duckdb.DuckDBPyConnection, relations: Mapping[str, str], public: PublicFolder) -> Headcounts:
    """`relations` has, for each measured universe, one with the number `n` of its records in each `leaf`."""
    spine = sorted(public.spine.iterdir())
    *above, leaf = pq.read_schema(spine[0]).names[1:]

    def digests(relation: str, level: str) -> list[str]:
        texts = sql.query("input_headcounts", relation=relation, level=level, leaf=leaf, spine=spine)
        rows = database.execute(sql.query("input_fingerprint", texts=texts)).fetchall()
        return [digest for (digest,) in rows if digest]

    leaves = [digest for relation in relations.values() for digest in digests(relation, leaf)]
    larger = [digest for relation in relations.values() for level in above for digest in digests(relation, level)]
    return Headcounts(tuple(leaves), (*larger, *leaves))


def _named(domain: Domain) -> list[list[str]]:
    return [[f"{fold(str(axis.column))}={value}" for value in axis.values] for axis in domain.attributes]


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
