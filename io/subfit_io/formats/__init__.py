"""The way in: from whatever the user calls data to a Source.

A format is a module with a function `read(data, options)`, and a line in `FORMATS`. It finds the pieces of
its table and hands them to `assemble`; or, if a log says which Parquet files hold its rows, it hands those
to `lake.snapshot.read_snapshot`.
"""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from subfit_io.errors import DataError
from subfit_io.formats.base import Locations, Options
from subfit_io.formats.parquet.managed import has_log
from subfit_io.source import Source
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import is_folder
from subfit_io.storage.location import address, is_web, join


def _instance_of(*names: str) -> Callable[[object], bool]:
    """Classes are known by name, so that none of these libraries is imported just to ask."""
    return lambda data: any(
        f"{cls.__module__.partition('.')[0]}.{cls.__name__}" in names for cls in type(data).__mro__
    )


def _is_zarr(data: object) -> bool:
    if not isinstance(data, Locations) or len(data) > 1:
        return False
    (location,) = data
    if is_web(location):
        return location.rstrip("/").endswith(".zarr")
    with reporting(location):
        markers = (join(location, name) for name in ("zarr.json", ".zgroup", ".zarray"))
        return bool(is_folder(location)) and any(is_folder(marker) is False for marker in markers)


def _is_table(log: str, class_name: str, suffix: str | None = None) -> Callable[[object], bool]:
    """A folder with this log in it, a file of the log that ends so, or the library's own object."""

    def claims(data: object) -> bool:
        if not isinstance(data, Locations):
            return _instance_of(class_name)(data)
        if len(data) > 1 or is_web(data[0]):
            return False
        with reporting(data[0]):
            return has_log(data[0], log) if is_folder(data[0]) else bool(suffix and data[0].endswith(suffix))

    return claims


def _is_literal(data: object) -> bool:
    rows = isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)
    if _instance_of("pandas.Series")(data):  # one row, as `frame.iloc[0]` gives it
        return bool(data.index.inferred_type == "string")  # type: ignore[attr-defined]
    return rows or (isinstance(data, Mapping) and not _instance_of("xarray.Dataset")(data))


FORMATS: dict[str, Callable[[object], bool]] = {
    "zarr.group": _is_zarr,
    "lake.delta": _is_table("_delta_log", "deltalake.DeltaTable"),
    "lake.iceberg": _is_table("metadata", "pyiceberg.Table", ".metadata.json"),
    "files": lambda data: isinstance(data, Locations),
    "memory": _instance_of("pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch"),
    "arrow_dataset": _instance_of("pyarrow.Dataset"),
    "literal": _is_literal,
    "dask_collection": _instance_of("dask.Array", "dask.DataFrame", "dask_expr.DataFrame"),
}
"""Each format's module, imported only when needed, and its test of the data. The first to pass reads them."""


def locations_of(data: object) -> Locations:
    """The paths, URLs or globs that the data are. There are none for a table."""
    paths: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    return Locations(map(address, paths) if all(isinstance(p, str | os.PathLike) for p in paths) else ())


def open_source(data: object, filter: str | None = None, **options: Any) -> Source:
    """Plan the reading of a path, URL, glob or list of them, or of a table or a Dask collection.

    The keywords are the fields of `Options`.
    """
    data = locations_of(data) or data
    module = next((name for name, claims in FORMATS.items() if claims(data)), None)
    if module is None:
        raise DataError(_why_unreadable(data))
    source: Source = import_module(f"{__name__}.{module}").read(data, Options(filter, **options))
    with ExitStack() as on_failure:
        on_failure.enter_context(source)
        if not source.rows:
            raise DataError("The data have no rows. Check the path, or the step that made them.")
        if not source.sizes:
            raise DataError("No rows are left: data.filter rules out every partition. Check its values.")
        source.require(source.filtered_on)
        on_failure.pop_all()
    return source


def _why_unreadable(data: object) -> str:
    if _instance_of("polars.LazyFrame")(data):
        return "A Polars LazyFrame cannot be read in blocks. Pass its Parquet path, or .collect() it."
    if isinstance(data, io.IOBase):
        return "An open file can be read only once, and a fit makes several passes. Pass its path."
    if hasattr(data, "__next__") or (hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")):
        return (
            f"A {type(data).__name__} is a stream that may be read only once, and a fit makes several "
            "passes. Write it to Parquet, or collect it with pyarrow.table()."
        )
    return (
        f"Cannot read data from this {type(data).__name__}. Pass a path or a list of paths, a pandas or "
        "Polars DataFrame, an Arrow table or dataset, a dict of columns, or a Dask array or DataFrame."
    )
