"""A table as blocks of rows, and a block as batches of columns, whatever the storage."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit_io import columns as convert
from subfit_io.caching import Memo, cached_property
from subfit_io.columns import Array, Buffer, Kind, Values
from subfit_io.declared import Categorical
from subfit_io.errors import DataError
from subfit_io.filter.tree import Filter
from subfit_io.inventory import Inventory
from subfit_io.names import unknown_columns
from subfit_io.types import Label, Mask

__all__ = ["Batch", "Block", "Kind", "Piece", "Source"]

MIN_BLOCK_ROWS = 100_000
"""Smaller chunks share a task, so that scheduling stays a small part of its cost."""
CUT_ROWS = 250_000
"""The size of a block where the storage leaves the choice to us."""

Columns = dict[str, Values]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """Consecutive rows of one file, store or table."""

    start: int
    """Position of the first row in the whole data set."""
    rows: int

    @abstractmethod
    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        """Runs of at most `rows` rows, each with its length."""

    def where(self, position: int) -> str:
        return f"row {position}"


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows, after the filter. Arrays may be views of the storage: do not write to them."""

    piece: Piece
    start: int
    scanned: int
    """Rows decoded, before the filter."""
    values: Columns
    casts: Mapping[str, pa.DataType]
    kept: NDArray[np.intp] | None = None
    of_scanned: Memo = field(default_factory=Memo, kw_only=True)
    """Shared with the copies that keep other rows."""
    of_kept: Memo = field(default_factory=Memo, init=False)
    within: "tuple[Batch, int] | None" = field(default=None, init=False)
    """For a part of a `split`: all the parts end to end, and where this one starts among them."""

    @property
    def length(self) -> int:
        return self.scanned if self.kept is None else len(self.kept)

    @cached_property
    def position(self) -> NDArray[np.int64]:
        """Row numbers in the whole data set, before any filter or pruning."""
        return (
            np.arange(self.start, self.start + self.scanned) if self.kept is None else self.kept + self.start
        )

    def numbers(self, name: str) -> Array:
        """In any real dtype, with NaN for null. Booleans come as 0 and 1."""
        return self._filtered(self._converted(convert.numbers, name))

    def buffer(self, name: str) -> Buffer:
        """The same numbers, for compiled code."""
        return self.of_kept(
            name, lambda: convert.buffer(self.values[name] if self.kept is None else self.numbers(name))
        )

    def labels(self, name: str) -> tuple[Array, list[Label]]:
        """Codes, with -1 for null and NaN, into a list of labels that may hold unused ones."""
        codes, labels = self._converted(convert.labels, name)
        return self._filtered(codes), labels

    def missing(self, name: str) -> Mask | None:
        """Where a column of any type lacks a value. It may be None if no row does."""
        gaps = self._converted(convert.missing, name)
        return None if gaps is None else self._filtered(gaps)

    def categories(self, name: str) -> tuple[Label, ...]:
        """The entries of the column's dictionary in this batch, in order; none if it has no dictionary."""
        return convert.categories(self.values[name])

    def stored(self, name: str) -> Values:
        """Numbers with every digit, for `compare`. What stands in a null's place means nothing."""
        values = self.values[name]
        if not pa.types.is_decimal(convert.type_of(values)):
            values = convert.unpack(values)[0]
        return values if self.kept is None else convert.take(values, self.kept)

    def arrow(self, name: str) -> pa.Array:
        """In the type that `Source.arrow_type` gives."""
        values = self.values[name]
        array = convert.arrow(values, self.casts.get(name, convert.type_of(values)))
        return array if self.kept is None else convert.take(array, self.kept)

    def where(self, i: int) -> str:
        """The place of the batch's i-th row, for a message."""
        return self.piece.where(int(self.position[i]))

    def narrowed(self, index: Array) -> "Batch":
        """Only these of its rows."""
        return replace(
            self, kept=index.astype(np.intp, copy=False) if self.kept is None else self.kept[index]
        )

    def split(self, part: NDArray[np.int16], parts: int) -> list["Batch"]:
        """The rows of each part, given each row's number of one, or -1."""
        ends = np.bincount(part + 1, minlength=parts + 1).cumsum()
        order = self.narrowed(np.argsort(part, kind="stable")[ends[0] :]).kept
        assert order is not None
        whole = _Shuffled(
            self.piece, self.start, self.scanned, self.values, self.casts, order, of_scanned=self.of_scanned
        )
        pieces = []
        for start, stop in pairwise((ends - ends[0]).tolist()):
            pieces.append(replace(self, kept=order[start:stop]))
            object.__setattr__(pieces[-1], "within", (whole, start))
        return pieces

    def _converted(self, conversion: Callable[[Values], T], name: str) -> T:
        return self.of_scanned((conversion, name), lambda: conversion(self.values[name]))

    def _filtered(self, array: Array) -> Array:
        if self.kept is None:
            return array
        return array.take(self.kept, mode="clip") if array.flags.c_contiguous else array[self.kept]


class _Shuffled(Batch):
    """Its rows are not in the order of the data."""

    def _filtered(self, array: Array) -> Array:
        """A copy is in the cache, which more than pays for it when its rows are then taken at random."""
        return super()._filtered(array.copy() if 8 * self.length > self.scanned else array)


@dataclass(frozen=True, eq=False)
class Block:
    """The rows of one task."""

    pieces: tuple[Piece, ...]
    filter: Filter | None = None
    casts: Mapping[str, pa.DataType] = field(default_factory=dict)
    """The common type of each column whose type differs between pieces."""

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """Batches of at most `rows` rows. One that the filter empties still comes, so it can be counted."""
        names = list(dict.fromkeys([*columns, *(self.filter.columns if self.filter else ())]))
        for piece in self.pieces:
            start = piece.start
            runs = piece.read(names, rows) if names else aligned([], piece.rows, rows)
            for length, values in runs:
                batch = Batch(piece, start, length, values, self.casts)
                if self.filter and not (keep := self.filter.keeps(values, length)).all():
                    batch = replace(batch, kept=np.flatnonzero(keep))
                yield batch
                start += length
                del batch, values


@dataclass(frozen=True, eq=False)
class Source:
    """A table that can be read any number of times."""

    types: Mapping[str, pa.DataType]
    blocks: Sequence[Block] = ()
    """In data order."""
    sizes: Sequence[int] = ()
    """Rows of each block, before the filter."""
    rows: int = 0
    """All rows, pruned ones included."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why a column cannot be read. It matters only once the column is used."""
    index: frozenset[str] = frozenset()
    """Row labels of pandas or xarray: there to filter on and to carry along, but not in the schema."""
    files: Sequence[tuple[int, str]] = ()
    """Each file's first position, and its location."""
    inventory: Inventory = field(default_factory=Inventory)
    categorical: Mapping[str, Categorical] = field(default_factory=dict)
    times: Mapping[str, str | None] = field(default_factory=dict)
    """Columns of text that stands for dates or times, as in folders' names; each with its zone, if known."""
    filtered_on: Sequence[str] = ()
    delayed: Callable[[tuple[str, ...]], Sequence[Any]] | None = None
    """In place of `blocks`, for the user's Dask collection: given some columns, a Delayed for each."""
    whole_blocks: bool = False
    """Whether a block's first rows cost as much to read as all of it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.inventory.close()

    @cached_property
    def schema(self) -> Mapping[str, Kind]:
        return {name: convert.kind_of(type_) for name, type_ in self.types.items() if name not in self.index}

    @cached_property
    def starts(self) -> Sequence[int]:
        """The position of each block's first row."""
        return [block.pieces[0].start for block in self.blocks] or [0, *accumulate(self.sizes[:-1])]

    @cached_property
    def unusable(self) -> Mapping[str, str]:
        """Why each column of the kind "other" is neither numbers nor text."""
        return {
            name: self.problems.get(name)
            or f"Column {name!r} has the type {self.types[name]}, which a model cannot use. Store what you "
            "need from it as a number or text."
            for name, kind in self.schema.items()
            if kind == "other"
        }

    def require(self, columns: Sequence[str]) -> None:
        """Fail unless every one of these columns can be read."""
        if absent := [name for name in dict.fromkeys(columns) if name not in self.types]:
            raise DataError(unknown_columns(absent, self.types))
        for name in columns:
            if name in self.problems:
                raise DataError(self.problems[name])
        self.inventory.require(columns)

    def arrow_type(self, name: str) -> pa.DataType:
        return self.types[name]

    def locate(self, position: int) -> tuple[str | None, int]:
        """The file that holds a position, and the row in it, from 0."""
        if not self.files:
            return None, int(position)
        start, location = self.files[bisect_right(self.files, position, key=lambda file: file[0]) - 1]
        return location, int(position) - start


def grouped(sizes: Iterable[int]) -> list[list[int]]:
    """The numbers of the chunks that share each block. Empty chunks are left out."""
    groups: list[list[int]] = []
    rows = MIN_BLOCK_ROWS
    for number, size in enumerate(sizes):
        if not size:
            continue
        if rows >= MIN_BLOCK_ROWS:
            groups.append([])
            rows = 0
        groups[-1].append(number)
        rows += size
    return groups


def aligned(streams: Sequence[Iterator[Columns]], total: int, rows: int) -> Iterator[tuple[int, Columns]]:
    """Cut streams of differently chunked columns at the same rows, with no copy."""
    chunks: list[Columns] = [{} for _ in streams]
    ends = [0] * len(streams)
    starts = [0] * len(streams)
    start = 0
    while start < total:
        for i, stream in enumerate(streams):
            while ends[i] == start:
                chunks[i] = next(stream)
                starts[i], ends[i] = start, start + len(next(iter(chunks[i].values())))
        stop = min(start + rows, total, *ends)
        yield (
            stop - start,
            {
                name: values[start - first : stop - first]
                for chunk, first in zip(chunks, starts, strict=True)
                for name, values in chunk.items()
            },
        )
        start = stop
