"""Passes over the data: the one place that builds Dask graphs.

A pass maps over a Dask array whose chunks are the source's row blocks. Each task reads its block in
batches and adds up their summaries; the blocks' summaries are then added in block order, so the
answer is the same on any scheduler. A summary is anything with `+`, or a tuple of summaries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode

from subfit.progress import Progress
from subfit.schedulers import Scheduler
from subfit_io.errors import FitError
from subfit_io.source import Batch, Block, Source

S = TypeVar("S")

FAN_IN = 8
"""Summaries added by one task. This many wait in memory at each level of the tree."""


def add(left: S, right: S) -> S:
    """The sum of two summaries. None is the summary of no rows."""
    a: Any = left
    b: Any = right
    if a is None or b is None:
        return right if a is None else left
    total: S = tuple(map(add, a, b)) if isinstance(a, tuple) else a + b
    return total


@dataclass(frozen=True)
class _Work(Generic[S]):
    columns: Sequence[str]
    batch_rows: int
    summarize: Callable[[Batch], S]
    head: float

    def __call__(self, block: Block, rows: int) -> tuple[S | None, int]:
        """The block's summary, and the rows decoded for it."""
        wanted = int(np.ceil(self.head * rows))
        total, scanned = None, 0
        for batch in block.batches(self.columns, min(self.batch_rows, wanted)):
            total, scanned = add(total, self.summarize(batch)), scanned + batch.scanned
            if self.head < 1 and scanned >= wanted:
                break
        return total, scanned


class Passes:
    """Runs passes over one source, and counts them in full reads of `columns`."""

    def __init__(
        self, source: Source, columns: Sequence[str], scheduler: Scheduler, progress: Progress
    ) -> None:
        self.source, self.columns, self.scheduler, self.progress = source, columns, scheduler, progress
        self.sizes = np.asarray(source.sizes, dtype=np.int64)
        self.count = 0.0
        self.limit = np.inf

    def fold(
        self,
        stage: str,
        summarize: Callable[[Batch], S],
        *,
        batch_rows: int,
        columns: Sequence[str] | None = None,
        blocks: Sequence[int] | None = None,
        head: float = 1.0,
    ) -> S:
        """Add up `summarize` over these blocks, or over the first `head` share of each."""
        columns = self.columns if columns is None else columns
        chosen = range(len(self.sizes)) if blocks is None else sorted(blocks)
        per_row = len(columns) / len(self.columns) / int(self.sizes.sum())
        if self.count + head * per_row * self.sizes[chosen].sum() > self.limit + 1e-9:
            raise FitError(f"No fit within {self.limit:g} passes over the data. Raise estimator.max_passes.")
        summaries = self._map(_Work(columns, batch_rows, summarize, head), chosen)
        total = da.reduction(
            summaries,
            chunk=_combine,
            aggregate=_combine,
            concatenate=False,
            split_every=FAN_IN,
            dtype=object,
            meta=summaries._meta,
            keepdims=True,
        )
        done = self.scheduler.compute(total, summaries.name, lambda n: self.progress(stage, n, len(chosen)))
        summary: S
        summary, scanned = done[0]
        self.count += per_row * scanned
        return summary

    def _map(self, work: Callable[[Block, int], object], chosen: Sequence[int]) -> da.Array:
        """An array with one element for each block: what `work` makes of it."""
        name = f"rows-{uuid4().hex}"
        blocks = [self.source.blocks[number] for number in chosen]
        layer = {
            (name, n): Alias((name, n), block.key)
            if isinstance(block, Delayed)
            else DataNode((name, n), block)
            for n, block in enumerate(blocks)
        }
        lazy = [block for block in blocks if isinstance(block, Delayed)]
        meta = np.empty(0, dtype=object)
        graph = HighLevelGraph.from_collections(name, layer, lazy)
        rows = da.Array(graph, name, (tuple(self.sizes[chosen].tolist()),), meta=meta)
        # As a node of its own, the work and its model travel to each worker once, not with every task.
        shared = delayed(work, name=f"work-{name}", traverse=False)
        sizes = da.from_array(self.sizes[chosen], chunks=1, name=f"sizes-{name}")
        mapped: da.Array = da.blockwise(
            _apply, "i", shared, None, rows, "i", sizes, "i",
            align_arrays=False, adjust_chunks={"i": 1}, meta=meta, name=f"summary-{name}",
        )  # fmt: skip
        return mapped


def _apply(work: Callable[[Block, int], object], block: Block, size: Any) -> Any:
    return _boxed(work(block, int(size[0])))


def _combine(parts: Any, **_: object) -> Any:
    return _boxed(reduce(add, (part[0] for part in parts))) if isinstance(parts, list) else parts


def _boxed(value: object) -> Any:
    box = np.empty(1, dtype=object)
    box[0] = value
    return box
