"""Read the rows of Zarr arrays, undoing the packing and masking that xarray writes (the CF conventions)."""

import base64
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from subfit_io.columns import Array, Values, from_numpy
from subfit_io.source import Columns, Piece, aligned
from subfit_io.storage.files import changed, reporting, unseen
from subfit_io.storage.location import is_url

_SLAB_VALUES = 1 << 22  # decoded at once over all columns, because each call into zarr is slow to start
_PARALLEL_READS = 16


@dataclass(frozen=True)
class Encoding:
    missing: tuple[float, ...] = ()
    scale: float | None = None
    offset: float | None = None
    boolean: bool = False

    @classmethod
    def of(cls, array: Any) -> "Encoding":
        if array.dtype.kind not in "iuf":
            return cls()
        attrs = array.attrs
        scale, offset = attrs.get("scale_factor"), attrs.get("add_offset")
        fill = attrs.get("_FillValue")
        if isinstance(fill, str) and array.metadata.zarr_format == 3:
            fill = np.frombuffer(base64.b64decode(fill), "<f8").item()
        # In version 2 the marker is the array's fill value. But 0 is also zarr's default, and a usual label.
        packed = scale is not None or offset is not None
        if "_ARRAY_DIMENSIONS" in attrs and fill is None and (packed or array.metadata.fill_value != 0):
            fill = array.metadata.fill_value
        markers = [*np.ravel([] if fill is None else fill), *np.ravel(attrs.get("missing_value", []))]
        missing = tuple(marker.item() for marker in markers if not np.isnan(marker))
        return cls(missing, scale, offset, attrs.get("dtype") == "bool")

    def decode(self, stored: Array) -> Values:
        data = stored.astype(np.bool_) if self.boolean else stored
        if self.scale is not None or self.offset is not None:
            data = data.astype(np.float64) * (1 if self.scale is None else self.scale) + (self.offset or 0)
        if self.missing and (absent := np.logical_or.reduce([stored == m for m in self.missing])).any():
            data = (
                np.where(absent, np.nan, data) if data.dtype.kind == "f" else np.ma.array(data, mask=absent)
            )
        return from_numpy(data)


@dataclass(frozen=True)
class Column:
    """Where a column is stored."""

    array: str
    number: int | None = None
    """Its place in a 2-D array."""
    row_axis: int = 0


@dataclass(frozen=True, eq=False)
class Store:
    location: str
    opened: int
    """When the job first looked at it, in nanoseconds."""
    columns: Mapping[str, Column]


def chunk_grid(array: Any) -> tuple[int, ...]:
    """The shape of what is stored as one file."""
    return tuple(array.shards or array.chunks)


@lru_cache(maxsize=4096)
def _open(location: str, name: str, opened: int) -> tuple[Any, Encoding]:
    try:
        array = zarr.open_array(location, path=name, mode="r")
    except FileNotFoundError as error:
        raise unseen(location) from error
    return array, Encoding.of(array)


def _started(stream: Iterator[Columns]) -> Iterator[Columns]:
    return chain(iter([next(stream)]), stream)  # an iterator lets go of the slab once it is used up


@dataclass(frozen=True, eq=False)
class Rows(Piece):
    store: Store

    def where(self, position: int) -> str:
        return f"store {self.store.location}, row {position}"

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        slab = max(rows, _SLAB_VALUES // len(columns))
        with reporting(self.store.location):
            streams = [self._slabs(names, slab) for names in self._sharing_chunks(columns)]
            if is_url(self.store.location):
                # A stream's first slab is often all of it, and a store answers best to many requests.
                with ThreadPoolExecutor(_PARALLEL_READS) as pool:
                    streams = list(pool.map(_started, streams))
            yield from aligned(streams, self.rows, rows)

    def _array(self, name: str) -> tuple[Any, Encoding]:
        return _open(self.store.location, name, self.store.opened)

    def _sharing_chunks(self, names: Sequence[str]) -> list[dict[str, Column]]:
        """Columns that lie in the same chunks, so that each chunk is decoded once."""
        groups: dict[tuple[str, int], dict[str, Column]] = {}
        for name in names:
            column = self.store.columns[name]
            band = 0
            if column.number is not None:
                band = column.number // self._array(column.array)[0].chunks[1 - column.row_axis]
            groups.setdefault((column.array, band), {})[name] = column
        return list(groups.values())

    def _slabs(self, columns: Mapping[str, Column], slab: int) -> Iterator[Columns]:
        first = next(iter(columns.values()))
        array, encoding = self._array(first.array)
        numbers = {name: column.number or 0 for name, column in columns.items()}
        across = slice(min(numbers.values()), max(numbers.values()) + 1)
        chunk = array.chunks[first.row_axis]
        step = max(1, slab * len(columns) // (across.stop - across.start) // chunk) * chunk
        start, end = self.start, self.start + self.rows
        while start < end:
            down = slice(start, min(end, start // chunk * chunk + step))
            selection = ((across, down) if first.row_axis else (down, across))[: array.ndim]
            stored = array[selection]
            self._require_unchanged(first.array, array, selection)
            stored = stored.T if array.ndim == 2 and not first.row_axis else np.atleast_2d(stored)
            yield {name: encoding.decode(stored[number - across.start]) for name, number in numbers.items()}
            start = down.stop

    def _require_unchanged(self, name: str, array: Any, selection: Sequence[slice]) -> None:
        """Fail if a local chunk was written, or its folder altered, since the job began."""
        if is_url(self.store.location):
            return
        spans = zip(selection, chunk_grid(array), strict=True)
        folder = Path(self.store.location, name)
        for chunk in product(*(range(s.start // size, (s.stop - 1) // size + 1) for s, size in spans)):
            path = folder / array.metadata.encode_chunk_key(chunk)
            while not path.exists():
                path = path.parent
            if self.store.opened < path.stat().st_mtime_ns <= time.time_ns():
                raise changed(self.store.location)
