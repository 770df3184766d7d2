"""Split a programme's marginals into small components whose estimates are independent of each other.

This is the analysis of variance of a factorial table. Along each axis, an orthogonal map turns the cells into sums and
contrasts, which keeps the noise independent and of equal variance. A plain attribute (a *factor*) has one sum. One that
is also measured in recodes has a sum for each *stratum*: a set of values that no recode tells apart. A component is one
interaction: the entries, of every marginal, that are contrasts in just the same factors. They follow

    rotated entries = L b + noise,

with the loading L and a few coordinates b. Each choice of contrasts is a *copy* of that problem, with the same L.

Source: the residual basis of Xiao, He, Zhang and Kifer (2023), here extended to recodes.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np
import scipy.sparse as sp

from tallyveil.runtime.arrays import Floats, Ints, Sparse, indicator
from tallyveil.spec.cells import Marginal, Programme
from tallyveil.spec.domain import Axis, numbered
from tallyveil.spec.tables import Table

# Limits on a component's combinations of strata, and on the numbers in an area's covariances (so many for each cell,
# plus so many). They trade time and memory for precision: past them, an attribute's recodes are pooled as if they were
# different attributes. The estimates stay unbiased and their errors true, but those recodes no longer agree exactly.
MOST_STRATA, COVARIANCES_PER_CELL, FREE_COVARIANCES = 500, 16, 10_000


@dataclass(frozen=True, eq=False)
class Form:
    """How one axis, an attribute or a recode of it, is rotated and relates to its factor's strata.

    The rotation is x - M M' x for the `mirrors` M, and undoes itself. `sums` and `contrasts` are the rotated positions
    of each sort. `loading` is the sums by the strata, and `total` the one such row of a marginal that lacks the factor.
    """

    factor: str
    mirrors: Floats
    sums: Ints
    contrasts: Ints
    loading: Floats
    total: Floats

    def rotate(self, values: Floats) -> Floats:
        """Rotate the last axis of `values`."""
        rotated: Floats = values - values @ self.mirrors @ self.mirrors.T
        return rotated


@dataclass(frozen=True, eq=False)
class Component:
    """One interaction: its rotated `cells` (rows by copies) are `loading` times its coordinates, plus noise.

    The measurements at a depth and below it cover the first `rows[depth]` rows, and determine the first `ranks[depth]`
    coordinates. In the first component, the first coordinate is the total.

    `cells` holds positions among the level's cells, and `marginal_of_row` the number of each row's marginal.
    """

    contrasted: frozenset[str]
    cells: Ints
    marginal_of_row: Ints
    loading: Floats
    rows: tuple[int, ...]
    ranks: tuple[int, ...]

    @property
    def copies(self) -> int:
        return int(self.cells.shape[1])

    def at(self, depth: int) -> tuple[Ints, Ints, Floats]:
        """`cells`, `marginal_of_row` and `loading`, cut to what is measured at this depth or below."""
        rows = slice(self.rows[depth])
        return self.cells[rows], self.marginal_of_row[rows], self.loading[rows, : self.ranks[depth]]


@dataclass(frozen=True, eq=False)
class VarianceTerm:
    """What a component with the covariance V adds to some lines' variances: diag(directions V directions') @ scale.

    `directions` is distinct directions by the component's coordinates, and `scale` those directions by lines.
    """

    component: int
    directions: Floats
    scale: Sparse


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A programme's components, and each axis's form. The most deeply measured components come first.

    A level's cells are those of the marginals that are measured at its depth or below, end to end. A class is a set of
    areas with one covariance, and `covariances` has an array (classes, coordinates, coordinates) for each component.
    """

    programme: Programme
    forms: dict[str, Form]
    components: tuple[Component, ...]

    def at(self, depth: int) -> list[Component]:
        return [component for component in self.components if component.ranks[depth]]

    def rotate(self, values: Floats, depth: int) -> Floats:
        """Rotate an array of areas by the level's cells, or rotate it back."""
        rotated = np.empty_like(values)
        for marginal in self.programme.measured(depth):
            block = values[:, marginal.span].reshape(len(values), *marginal.shape)
            for name in marginal.names:
                rows = np.moveaxis(block, 1, -1).reshape(-1, block.shape[1])
                block = self.forms[name].rotate(rows).reshape(len(values), *block.shape[2:], block.shape[1])
            rotated[:, marginal.span] = block.reshape(len(values), -1)
        return rotated

    def cell_variances(self, covariances: Sequence[Floats], depth: int) -> Floats:
        """The variances, as classes by the level's cells, from each component's covariances by class."""
        return np.hstack(
            [_variances(covariances, term) for term in self._of_cells[: len(self.programme.measured(depth))]]
        )

    def line_variances(self, covariances: Sequence[Floats], table: Table) -> Floats:
        """The variances, as classes by a table's lines, from each component's covariances by class."""
        return _variances(covariances, variance_terms_of(self, table))

    @cached_property
    def _of_cells(self) -> list[list[VarianceTerm]]:
        terms = []
        for marginal in self.programme.measured(0):
            places = np.unravel_index(np.arange(marginal.size), (1, *marginal.shape))[1:]
            masks = [(np.eye(size), at) for size, at in zip(marginal.shape, places, strict=True)]
            terms.append(list(self.variance_terms(marginal, masks, marginal.size)))
        return terms

    def variance_terms(
        self, marginal: Marginal, masks: Sequence[tuple[Floats, Ints]], lines: int
    ) -> Iterator[VarianceTerm]:
        """Each component's term in the variances of lines that are products of one set of values on each axis.

        For each axis, `masks` has some sets of its values as rows of 0 and 1, and the set that each line takes.

        A line's direction is the Kronecker product of its sets' rotated sums over the summed factors, times L. Its
        scale is the product, over the contrasted factors, of its sets' sums of squared contrasts.
        """
        number, forms = self.programme.marginals.index(marginal), [self.forms[name] for name in marginal.names]
        parts = []
        for form, (sets, taken) in zip(forms, masks, strict=True):
            rotated = form.rotate(sets)
            sums, contrast = rotated[:, form.sums], (rotated[:, form.contrasts] ** 2).sum(axis=1)
            _, first, kind = np.unique(sums.round(12) + 0, axis=0, return_index=True, return_inverse=True)
            parts.append((sums[first], kind[taken], contrast[taken]))
        for at, component in enumerate(self.components):
            if not (rows := component.marginal_of_row == number).any():
                continue
            scale, which, directions = np.ones(lines), np.zeros(lines, np.int64), np.ones((1, 1))
            for form, (sums, kind, contrast) in zip(forms, parts, strict=True):
                if form.factor in component.contrasted:
                    scale = scale * contrast
                else:
                    pairs, which = np.unique(which * len(sums) + kind, return_inverse=True)
                    outer = directions[pairs // len(sums), :, None] * sums[pairs % len(sums), None, :]
                    directions = outer.reshape(len(pairs), -1)
            spread = sp.csr_array((scale, (which, np.arange(lines))), shape=(len(directions), lines))
            yield VarianceTerm(at, directions @ component.loading[rows, : component.ranks[marginal.depth]], spread)


def _variances(covariances: Sequence[Floats], terms: Sequence[VarianceTerm]) -> Floats:
    variances = np.zeros((len(covariances[0]), terms[0].scale.shape[1]))
    for term in terms:
        rank = term.directions.shape[1]
        along = term.directions @ covariances[term.component][:, :rank, :rank]
        variances += np.einsum("cdr,dr->cd", along, term.directions) @ term.scale
    return np.maximum(variances, 0)


@lru_cache(maxsize=1024)
def variance_terms_of(decomposition: Decomposition, table: Table) -> list[VarianceTerm]:
    """Each component's term in the variances of a table's lines."""
    masks = []
    for axis in table.marginal.axes:
        sets = [line.box.get(axis.attribute) for line in table.lines]
        distinct = list(dict.fromkeys(sets))
        rows = np.zeros((len(distinct), len(axis.values)))
        for row, values in zip(rows, distinct, strict=True):
            row[slice(None) if values is None else axis.groups_within(values)] = 1
        masks.append((rows, np.array(numbered(sets))))
    counted = np.array([len(line.cells) > 0 for line in table.lines], float)
    terms = decomposition.variance_terms(table.marginal, masks, len(table.lines))
    return [VarianceTerm(term.component, term.directions, term.scale * counted) for term in terms]


@lru_cache(maxsize=8)
def decomposition_of(programme: Programme) -> Decomposition:
    """Decompose a programme. While that is too large, pool apart the recodes of the factor with most strata."""
    marginals, apart = programme.measured(0), set[str]()
    while True:
        forms = _forms(marginals, apart)
        members = _members(marginals, forms)
        sizes = [_size(contrasted, [marginals[m] for m in within], forms) for contrasted, within in members.items()]
        room = COVARIANCES_PER_CELL * programme.width_at(0) + FREE_COVARIANCES
        if max(strata for strata, _ in sizes) <= MOST_STRATA and sum(min(size) ** 2 for size in sizes) <= room:
            break
        apart.add(max(forms.values(), key=lambda form: len(form.total)).factor)
    components = [_component(contrasted, within, marginals, forms) for contrasted, within in members.items()]
    return Decomposition(programme, forms, tuple(components))


def _forms(marginals: Sequence[Marginal], apart: Collection[str]) -> dict[str, Form]:
    factors: dict[str, dict[str, Axis]] = defaultdict(dict)
    for axis in (axis for marginal in marginals for axis in marginal.axes):
        factors[axis.name if axis.attribute in apart else axis.attribute][axis.name] = axis
    return dict(form for factor, axes in factors.items() for form in _forms_of(factor, list(axes.values())))


def _forms_of(factor: str, axes: Sequence[Axis]) -> Iterator[tuple[str, Form]]:
    """The form of each of a factor's axes, by name. Only an axis that refines all the others has contrasts."""
    finest = next((axis for axis in axes if all(axis.refines(other) for other in axes)), None)
    others = [axis for axis in axes if axis is not finest]
    stratum_of_value = np.array(numbered(zip([0] * len(axes[0].group), *(axis.group for axis in others), strict=True)))
    strata = int(stratum_of_value.max()) + 1
    sizes = np.ones(strata)
    if finest:
        stratum = np.zeros(len(finest.values), np.int64)
        stratum[list(finest.group)] = stratum_of_value
        sizes, first = np.bincount(stratum).astype(float), np.unique(stratum, return_index=True)[1]
        # A Householder reflection takes each stratum's even vector to its first position.
        mirrors = indicator(stratum, strata).toarray() / np.sqrt(sizes)
        mirrors[first, np.arange(strata)] -= 1
        mirrors *= np.sqrt(2 / np.maximum((mirrors**2).sum(axis=0), 1e-300))
        contrasts, loading = np.setdiff1d(np.arange(len(stratum)), first), np.eye(strata) / np.sqrt(len(stratum))
        yield finest.name, Form(factor, mirrors, first, contrasts, loading, np.sqrt(sizes / len(stratum)))
    total = np.sqrt(sizes / sizes.sum())
    for axis in others:
        loading = np.zeros((len(axis.values), strata))
        loading[list(axis.group), stratum_of_value] = total[stratum_of_value]
        positions = np.arange(len(axis.values))
        yield axis.name, Form(factor, np.zeros((len(positions), 0)), positions, positions[:0], loading, total)


def _members(marginals: Sequence[Marginal], forms: dict[str, Form]) -> dict[frozenset[str], list[int]]:
    """Each component's contrasted factors, and the marginals that have a part in it."""
    members = defaultdict(list)
    for number, marginal in enumerate(marginals):
        factors = [forms[name].factor for name in marginal.names if len(forms[name].contrasts)]
        for chosen in product((False, True), repeat=len(factors)):
            members[frozenset(factor for factor, taken in zip(factors, chosen, strict=True) if taken)].append(number)
    return members


def _summed(contrasted: frozenset[str], marginals: Sequence[Marginal], forms: dict[str, Form]) -> dict[str, Floats]:
    """The factors of a component's marginals that it sums over, each with its form's `total`."""
    used = [forms[name] for marginal in marginals for name in marginal.names]
    return {form.factor: form.total for form in used if form.factor not in contrasted}


def _size(contrasted: frozenset[str], marginals: Sequence[Marginal], forms: dict[str, Form]) -> tuple[int, int]:
    """Two bounds on a component's rank: its combinations of strata, and its rows."""
    strata = math.prod(map(len, _summed(contrasted, marginals, forms).values()))
    rows = [[len(forms[name].sums) for name in m.names if forms[name].factor not in contrasted] for m in marginals]
    return strata, sum(map(math.prod, rows))


def _component(
    contrasted: frozenset[str], members: Sequence[int], marginals: Sequence[Marginal], forms: dict[str, Form]
) -> Component:
    """The component with contrasts in the `contrasted` factors. `members` numbers the `marginals` with a part in it.

    Its coordinates are an orthonormal basis of the loading's rows, with those that the lowest levels determine first.
    """
    totals = _summed(contrasted, [marginals[number] for number in members], forms)
    cells, loadings = [], []
    for marginal in (marginals[number] for number in members):
        of_factor = {forms[name].factor: at for at, name in enumerate(marginal.names)}
        of_axis = [forms[name] for name in marginal.names]
        chosen = [form.contrasts if form.factor in contrasted else form.sums for form in of_axis]
        order = [of_factor[factor] for factor in of_factor if factor not in contrasted]
        order += [of_factor[factor] for factor in sorted(contrasted)]
        block = np.arange(marginal.size).reshape(marginal.shape)[np.ix_(*chosen)]
        loadings.append(_loading([form for form in of_axis if form.factor not in contrasted], totals))
        cells.append(marginal.start + np.transpose(block, order).reshape(len(loadings[-1]), -1))
    marginal_of_row = np.repeat(members, [len(loading) for loading in loadings])
    depth_of_row = np.array([marginal.depth for marginal in marginals])[marginal_of_row]
    loading, depths = np.vstack(loadings), range(marginals[0].depth + 1)
    basis, ranks = loading[: 0 if contrasted else 1], list[int]()
    for depth in reversed(depths):
        basis = _extended(basis, loading[depth_of_row == depth])
        ranks.insert(0, len(basis))
    rows = tuple(int((depth_of_row >= depth).sum()) for depth in depths)
    return Component(contrasted, np.vstack(cells), marginal_of_row, loading @ basis.T, rows, tuple(ranks))


def _loading(summed: Sequence[Form], totals: dict[str, Floats]) -> Floats:
    """A marginal's rows by the combinations of strata: the Kronecker product of its `summed` forms' loadings.

    `totals` is from `_summed`. It orders the factors, and gives the one row of each that this marginal lacks.
    """
    lacking = [factor for factor in totals if all(form.factor != factor for form in summed)]
    factors = [*(form.factor for form in summed), *lacking]
    parts = [*(form.loading for form in summed), *(totals[factor][None, :] for factor in lacking)]
    wide = [at for at, factor in enumerate(factors) if len(totals[factor]) > 1]
    loading: Floats = np.ones((1, 1))
    for part in parts:
        loading = np.kron(loading, part).astype(float)
    by_factor = loading.reshape(len(loading), *(len(totals[factors[at]]) for at in wide))
    order = np.argsort([list(totals).index(factors[at]) for at in wide])
    return by_factor.transpose(0, *(order + 1)).reshape(len(loading), -1)


def _extended(basis: Floats, rows: Floats) -> Floats:
    """Orthonormal rows that start with `basis`, and span `rows` too."""
    if not len(rows):
        return basis
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    _, values, directions = np.linalg.svd(rows - rows @ basis.T @ basis, full_matrices=False)
    return np.vstack([basis, directions[values > 1e-8]])
