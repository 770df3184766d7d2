"""Which query a set of tables calls for, and which queries are known already.

A query serves a table if each line is a union of the query's cells. The coarsest one is sought greedily, by attribute.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Sparse, sum_rows
from tallyveil.spec.budget import Query, resolve_query
from tallyveil.spec.domain import Axis
from tallyveil.spec.tables import Table
from tallyveil.spec.universe import Universe


def coarsest_query(universe: Universe, tables: Sequence[Table]) -> Query:
    """A small marginal whose answers add up to every line: each attribute is dropped or recoded if it can be."""
    domain = universe.domain
    lines = sp.hstack([table.matrix for table in tables], format="csr")[np.flatnonzero(universe.allowed)]
    axes = [axis.name for axis in domain.attributes]
    for attribute in domain.attributes:
        others = [name for name in axes if name != attribute.name]
        recodes = sorted((a for a in domain.recodes if a.attribute == attribute.name), key=lambda a: len(a.values))
        choices = [others, *([*others, recode.name] for recode in recodes)]
        axes = next((choice for choice in choices if _adds_up(universe, choice, lines)), axes)
    return resolve_query("tables", "*".join(axes) or "total", domain)


def _adds_up(universe: Universe, axes: list[str], lines: Sparse) -> bool:
    """Whether each line takes an answer's possible cells whole or not at all, and no cell that is left out."""
    answer, size = universe.domain.marginal(axes)
    answer = answer[universe.allowed]
    taken = sum_rows(lines, answer, size).tocoo()
    cells = np.bincount(answer[answer >= 0], minlength=size)
    return bool(taken.sum() == lines.sum() and (taken.data == cells[taken.row]).all())


def is_known(universe: Universe, axes: Sequence[Axis], depth: int) -> bool:
    """Whether a programme's marginal of these axes is an invariant total, or is held from an earlier release."""
    if not axes and universe.total_depth is not None and depth <= universe.total_depth:
        return True
    return any(marginal.depth >= depth and marginal.settles(axes) for marginal in universe.held)
