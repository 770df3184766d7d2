"""Tables in memory, as Arrow."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tallyveil.errors import ConfigError
from tallyveil.readers.column import as_text


def as_arrow(name: str, table: object) -> pa.Table:
    """A pandas data frame with any named index as columns, or anything that offers Arrow's stream interface."""
    if isinstance(table, pd.DataFrame):
        indexed = [level for level in table.index.names if level is not None and level not in table.columns]
        columns = [*((level, table.index.get_level_values(level).to_series()) for level in indexed), *table.items()]
        return pa.table([_column(values) for _, values in columns], [str(label) for label, _ in columns])
    if hasattr(table, "__arrow_c_stream__"):
        return pa.table(table)
    raise ConfigError(f"`{name}` must be a pandas or Arrow table. Name a file under [input] in the configuration.")


def _column(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types; the error's text would quote a value
        return pa.array([None if missing else _text(v) for v, missing in zip(values, values.isna(), strict=True)])


def _text(value: object) -> str:
    """A float as in a column of floats, where str() would spell out digits that it has lost."""
    if isinstance(value, float | np.floating):
        return str(as_text(pa.array(np.array([value])), "", "")[0].as_py())
    return str(value)
