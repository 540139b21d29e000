"""Tables typed by hand: a dict of columns, or a list of rows that are dicts."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.formats.base import Options
from subfit_io.formats.memory import arrow_categorical, convert_columns, declared_by, in_slices
from subfit_io.source import Source


def read(data: Mapping[Any, Any] | Sequence[Mapping[Any, Any]], options: Options) -> Source:
    """A single value stands for every row. A key that a row lacks is missing there."""
    if not isinstance(data, Mapping):
        records = data if isinstance(data, Sequence) else [dict(data)]  # a pandas Series is one row
        names = dict.fromkeys(name for row in records for name in row)
        data = {name: [row.get(name) for row in records] for name in names}
    if not data:
        return Source({})
    rows = _length({name: values for name, values in data.items() if not _is_single(name, values)})
    given = {name: _column([v] * rows if _is_single(name, v) else v) for name, v in data.items()}
    columns, problems = convert_columns(given.items())
    dtypes = {name: column.dtype for name, column in given.items() if hasattr(column, "ndim")}
    categorical = arrow_categorical(columns) | declared_by(dtypes)
    return in_slices(Source({}, rows=rows, problems=problems, categorical=categorical), columns, options)


def _is_single(name: object, values: object) -> bool:
    if isinstance(values, Mapping | Set) or hasattr(values, "__next__"):
        raise DataError(f"Column {name!r} is a {type(values).__name__}. Give a list, an array or one value.")
    return isinstance(values, str | bytes) or not hasattr(values, "__len__") or not getattr(values, "ndim", 1)


def _length(columns: Mapping[Any, Any]) -> int:
    """The number of rows. The columns must agree on it, and pandas Series on which row is which."""
    if not columns:
        return 1
    first, *others = columns
    for name in others:
        if len(columns[name]) != len(columns[first]):
            raise DataError(
                f"Column {first!r} has the length {len(columns[first]):,}, and {name!r} "
                f"{len(columns[name]):,}. Give each a value for every row, or one value without a list."
            )
    series = [name for name, values in columns.items() if hasattr(type(values), "iloc")]
    for name in series[1:]:
        if not columns[name].index.equals(columns[series[0]].index):
            raise DataError(
                f"The Series {series[0]!r} and {name!r} have different indexes. Align them with "
                "pandas.DataFrame(data), or pass each one's .to_numpy() to match rows by position."
            )
    return len(columns[first])


def _column(values: Any) -> Any:
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if isinstance(values, pa.ChunkedArray) or hasattr(values, "dtype"):
        return values
    if set(map(type, values)) - {type(None)} == {np.datetime64}:
        return np.array(values, "datetime64[us]")
    # As objects, since NumPy would turn [1, "a"] into text.
    return np.fromiter((v[()] if isinstance(v, np.ndarray) else v for v in values), object, len(values))
