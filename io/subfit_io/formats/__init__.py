"""The way in: from whatever the user calls data to a Source."""

import os
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.formats.memory import open_arrow, open_pandas
from subfit_io.formats.parquet.table import open_parquet
from subfit_io.source import Source
from subfit_io.storage.files import address, is_folder, reporting


def open_source(data: object, filter: str | None = None, get: Callable[..., Any] | None = None) -> Source:
    """Plan the reading of a path, URL, glob or list of them, or of a table or a Dask collection.

    `get(graph, key)` runs the graph that counts a Dask collection's rows. By default it runs on this thread.
    """
    source = _open(data, filter, get)
    if not source.rows:
        raise DataError("The data have no rows. Check the path, or the step that made them.")
    if not source.blocks:
        raise DataError("No rows are left: data.filter rules out every partition. Check its values.")
    return source


def _open(data: Any, filter_text: str | None, get: Callable[..., Any] | None) -> Source:
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        locations = [address(os.fspath(path)) for path in paths]
        if len(locations) == 1 and _is_zarr(locations[0]):
            from subfit_io.formats.zarr.group import open_zarr

            return open_zarr(locations[0], filter_text)
        return open_parquet(locations, filter_text)
    # Classes are known by name, so that none of these libraries is imported just to ask.
    classes = {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(data).__mro__}
    if "pandas.DataFrame" in classes:
        return open_pandas(data, filter_text)
    if classes & {"pyarrow.Table", "pyarrow.RecordBatch", "polars.DataFrame"}:
        with reporting("the table"):
            table = data if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data).read_all()
        return open_arrow(table, filter_text)
    if classes & {"dask.Array", "dask.DataFrame", "dask_expr.DataFrame"}:
        from subfit_io.formats.dask_collection import open_dask

        return open_dask(data, filter_text, get)
    if "polars.LazyFrame" in classes:
        raise DataError(
            "A Polars LazyFrame cannot be read in blocks. Pass its Parquet path, or .collect() it."
        )
    if hasattr(data, "__next__") or (hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype")):
        raise DataError(
            f"A {type(data).__name__} is a stream that may be read only once, and a fit makes several "
            "passes. Write it to Parquet, or collect it with pyarrow.table()."
        )
    raise DataError(
        f"Cannot read data from this {type(data).__name__}. Pass a path or a list of paths, a pandas or "
        "Polars DataFrame, an Arrow table, or a Dask array or DataFrame."
    )


def _is_zarr(location: str) -> bool:
    with reporting(location):
        if not is_folder(location):
            return location.startswith("http") and location.rstrip("/").endswith(".zarr")
        markers = (f"{location.rstrip('/')}/{name}" for name in ("zarr.json", ".zgroup", ".zarray"))
        return any(is_folder(marker) is False for marker in markers)
