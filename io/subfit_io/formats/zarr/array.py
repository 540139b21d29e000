"""Read the rows of Zarr arrays."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath, WrapperStore

from subfit_io.formats.zarr.encoding import TEXT, Encoding, fill_means_missing
from subfit_io.formats.zarr.texts import Texts
from subfit_io.source import CUT_ROWS, Columns, Piece, aligned
from subfit_io.storage.failures import reporting, unseen
from subfit_io.storage.location import is_url, join

_SLAB_VALUES = 1 << 22  # decoded at once over all columns, because each call into zarr is slow to start
_PARALLEL_READS = 16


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
    fills: bool
    """Whether an absent chunk reads as the fill value, whatever that is."""
    texts: Texts = field(default_factory=Texts)


def chunk_grid(array: Any) -> tuple[int, ...]:
    """The shape of what is stored as one file."""
    return tuple(array.shards or array.chunks)


class _Whole(WrapperStore[Any]):
    """A store whose chunks were all there when the job began. A worker's own copy may lack some."""

    location: str

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (content := await super().get(key, prototype, byte_range)) is None:
            raise unseen(join(self.location, key))
        return content


@lru_cache(maxsize=4096)
def _open(location: str, name: str, opened: int, fills: bool) -> tuple[Any, Encoding]:
    try:
        array: Any = zarr.open_array(location, path=name, mode="r")
    except FileNotFoundError as error:
        raise unseen(location) from error
    if not fills and not fill_means_missing(array):
        whole = _Whole(array.store)
        whole.location = location
        array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(whole, array.path)))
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
        return _open(self.store.location, name, self.store.opened, self.store.fills)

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
        text = array.dtype.kind in TEXT and array.ndim == 1
        slab = CUT_ROWS if text else slab  # so that every pass cuts it alike
        step = max(1, slab * len(columns) // (across.stop - across.start) // chunk) * chunk

        def read(down: slice) -> Columns:
            selection = ((across, down) if first.row_axis else (down, across))[: array.ndim]
            stored = array[selection]
            stored = stored.T if array.ndim == 2 and not first.row_axis else np.atleast_2d(stored)
            return {name: encoding.decode(stored[number - across.start]) for name, number in numbers.items()}

        start, end = self.start, self.start + self.rows
        while start < end:
            down = slice(start, min(end, start // chunk * chunk + step))
            yield (
                self.store.texts((first.array, start, down.stop), partial(read, down)) if text else read(down)
            )
            start = down.stop
