"""What was understood of a configuration and its input, for the operator's terminal alone."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from tallyveil import sql
from tallyveil.estimate.exact import announcement, published_exactly
from tallyveil.findings import some
from tallyveil.geography.public import NAMES
from tallyveil.geography.tree import Tree
from tallyveil.inputs.cautions import accented_area, describe_rows
from tallyveil.inputs.reading import CheckedInput
from tallyveil.spec.domain import Axis
from tallyveil.spec.households import Linkage
from tallyveil.spec.members import described
from tallyveil.spec.protection import best_guess, strength_of, unprotected
from tallyveil.spec.specification import Specification

LAST_SIZE = 10


def summary(checked: CheckedInput, tree: Tree, described: Mapping[str, pa.Table]) -> Iterator[str]:
    config, specification = checked.config, checked.config.specification
    yield f'Data set "{config.dataset}"' + (f", period {config.period}" if config.period else "")
    for name in reversed(checked.readings):
        yield describe_rows(checked, name)
        if unused := checked.readings[name].unused:
            yield f"  columns not used: {some(unused)}"
        for amount, (below, above) in checked.readings[name].clipped.items():
            yield f"  {amount} is clipped in {below + above:,} rows: {below:,} below its bounds, and {above:,} above"
        if name == "persons" and specification.households:
            yield from _sizes(checked)
    yield from _geography(checked)
    for kind, rows in described.items():
        counts = [f"{each['values']} ({each['counts']:,})" for each in rows["level"].value_counts().to_pylist()]
        example = f', such as "{rows["name"][0]}"' if kind == NAMES else ""
        yield f"{kind.capitalize()} of areas: {', '.join(counts)}{example}"
    yield from _specification(specification)
    yield announcement(published_exactly(specification, tree, [*specification.hierarchy.names, *checked.kinds]))


def _sizes(checked: CheckedInput) -> Iterator[str]:
    """The households by size, in which ids that join or split households show at a glance."""
    text = f"SELECT least(size, {LAST_SIZE}) AS band, count(*) FROM households GROUP BY band ORDER BY band"
    if rows := checked.database.execute(text).fetchall():
        counts = ", ".join(f"{size}{'+' * (size == LAST_SIZE)} ({count:,})" for size, count in rows)
        yield f"  households by size: {counts}"


def _geography(checked: CheckedInput) -> Iterator[str]:
    names, kinds = checked.config.specification.hierarchy.names, checked.kinds
    split = [kinds.index(kind) for kind in checked.split_by]
    text = sql.query("input_areas", depths=range(len(names)), kinds=range(len(kinds)), split=split)
    pieces, *counts = checked.database.execute(text).fetchall()[0]
    described = [f"{name} ({count:,})" for name, count in zip([*names, *kinds], counts, strict=True)]
    yield f"Levels: {' > '.join(described[: len(names)])}"
    yield f"  such as {accented_area(checked)}"
    if kinds:
        yield f"Other kinds of area: {', '.join(described[len(names) :])}"
    if split:
        yield (
            f"  {names[-2]} is measured in {pieces:,} pieces, split by {', '.join(checked.split_by)}. "
            "`tallyveil plan` shows the cost."
        )


def _described(axis: Axis, linkage: Linkage | None) -> str:
    """Where an attribute comes from, and its values. One of households comes with their `linkage`."""
    if linkage and axis.name in linkage.counted:
        return f"a number of members: {some(axis.values)}"
    if linkage and axis.name in linkage.chosen:
        return f"one member's {linkage.chosen[axis.name].axis.name}: {some(axis.values)}"
    blanks = "" if axis.unknown is None else f' (a blank is "{axis.unknown}")'
    age = f", as the age on {axis.births.age_on}" if axis.births else ""
    values = (
        f"{axis.amount[0]:,} to {axis.amount[1]:,} in {len(axis.bands)} bands" if axis.amount else some(axis.values)
    )
    return f'from the column "{axis.column}"{age}: {values}{blanks}'


def _specification(specification: Specification) -> Iterator[str]:
    for universe in specification.universes:
        yield f"Cells of {universe.name}: {universe.domain.size:,}"
        if universe.cells.measure == "tables" and (measured := universe.cells.measured(0)):
            yield f"  measured by tables: {len(measured)} marginals with {universe.cells.width_at(0):,} cells"
        for axis in universe.domain.attributes:
            yield f"  {axis.name}, {_described(axis, specification.linkage if universe.kind.made_of_persons else None)}"
    yield f"Tables: {some([table.name for table in specification.tables])}"
    for counted, sources in specification.sources.items():
        yield f"  {counted.name}: persons by their household, from {described(sources)}"
    for table in specification.derived:
        lowest, tables = specification.hierarchy.names[table.depth], some([source.name for source in table.sources])
        rough = ", approximate where it rests on a band" if table.statistic.banded else ""
        yield f"  {table.name}: a {table.measure} from {tables}, down to {lowest}{rough}"
    guarantee = specification.guarantee
    yield f"Budget: rho {float(guarantee.rho):.4g}, epsilon {guarantee.epsilon:.4g}, delta {float(guarantee.delta):g}"
    strength = strength_of(specification)
    yield f"Protection: {strength.word}. {best_guess(strength.guess)} {unprotected(specification)}"
