"""Passes over the data: the one place that builds the Dask graphs of a fit.

A pass maps over a Dask array whose chunks are the source's row blocks. Each task reads its block in
batches and adds up their summaries; the blocks' summaries are then added in block order, so the
answer is the same on any scheduler. A summary is anything with `+`, or a tuple of summaries.

The layers are written out, one task a block, because `da.blockwise` and `da.reduction` would make four,
and Dask's threaded scheduler takes quadratic time over data that have keys of their own.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, TypeVar, cast
from uuid import uuid4

import numpy as np

# With array.query-planning on, `dask.array.Array` is another class, which takes no graph.
from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

from subfit.execution.progress import Progress, silent
from subfit.execution.schedulers import Scheduler, run_task, stop_if_abandoned
from subfit_io.errors import FitError
from subfit_io.source import Batch, Block, Source

S = TypeVar("S")

FAN_IN = 8
"""Summaries added by one task. This many wait in memory at each level of the tree."""

_META = np.empty(0, dtype=object)


def add(left: S, right: S) -> S:
    """The sum of two summaries. None is the summary of no rows."""
    a: Any = left
    b: Any = right
    if a is None or b is None:
        return right if a is None else left
    return cast(S, tuple(map(add, a, b)) if isinstance(a, tuple) else a + b)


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
            stop_if_abandoned()
            total, scanned = add(total, self.summarize(batch)), scanned + batch.scanned
            del batch  # so that the next one reuses its memory, which is still in the cache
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
        self._nodes = scheduler.place(source.blocks)

    def fold(
        self,
        stage: str,
        summarize: Callable[[Batch], S],
        *,
        batch_rows: int,
        columns: Sequence[str] | None = None,
        blocks: Sequence[int] | None = None,
        head: float = 1.0,
        fan_in: int = FAN_IN,
    ) -> S:
        """Add up `summarize` over these blocks, or over the first `head` share of each."""
        columns = self.columns if columns is None else columns
        chosen = range(len(self.sizes)) if blocks is None else sorted(blocks)
        self.require(self.cost(columns, head * self.rows_in(blocks)))
        summaries = self._map(_Work(columns, batch_rows, summarize, head), chosen)
        total = _reduce(summaries, fan_in)
        done = self.scheduler.compute(total, summaries.name, lambda n: self.progress(stage, n, len(chosen)))
        summary: S
        summary, scanned = done[0]
        self.count += self.cost(columns, scanned)
        return summary

    def rows_in(self, blocks: Sequence[int] | None) -> int:
        return int(self.sizes.sum() if blocks is None else self.sizes[blocks].sum())

    def cost(self, columns: Sequence[str], rows: float) -> float:
        """Of reading so many rows, in passes."""
        return len(columns) / max(len(self.columns), 1) * rows / self.rows_in(None)

    def require(self, cost: float) -> None:
        if self.count + cost > self.limit + 1e-9:
            raise FitError(f"No fit within {self.limit:g} passes over the data. Raise estimator.max_passes.")

    def counted_apart(self, columns: Sequence[str]) -> "Passes":
        """For one of several fits. A new `Passes` would send a table in memory to the cluster again."""
        own = copy(self)
        own.columns, own.count = columns, 0.0
        return own

    def _rows(self, columns: Sequence[str], chosen: Sequence[int]) -> tuple[Array, dict[Any, Any]]:
        """These blocks as the chunks of an array with an element a row; and the tasks that it needs."""
        nodes, upstream = self._nodes, {}
        if self.source.delayed:
            blocks = self.source.delayed(tuple(columns))
            nodes, wanted = [Alias(block.key) for block in blocks], [blocks[number] for number in chosen]
            graph = dict(HighLevelGraph.merge(*(block.dask for block in wanted)))
            upstream = cull(graph, [block.key for block in wanted])[0]
        name = f"rows-{uuid4().hex}"
        layer = {(name, n): nodes[number] for n, number in enumerate(chosen)}
        return Array(layer, name, (tuple(self.sizes[chosen].tolist()),), meta=_META), upstream

    def stream(
        self, stage: str, transform: Callable[[Batch], S], *, batch_rows: int, window_rows: int
    ) -> Generator[S]:
        """What `transform` makes of each batch, in order. The next window is computed as one is consumed."""
        total = self.rows_in(None)
        self.progress(stage, 0, total)
        with ThreadPoolExecutor(1) as ahead:
            windows = self._windows(transform, batch_rows, window_rows)
            coming = ahead.submit(next, windows, None)
            while window := coming.result():
                coming = ahead.submit(next, windows, None)
                yield from window[0]
                self.progress(stage, window[1], total)

    def _windows(
        self, transform: Callable[[Batch], S], batch_rows: int, window_rows: int
    ) -> Iterator[tuple[list[S], int]]:
        """The outputs for about `window_rows` rows at a time, each with the rows done so far."""
        quiet = copy(self)  # a new one would send a table in memory to the cluster again
        quiet.progress = silent
        starts, first = np.append(0, np.cumsum(self.sizes)), 0
        while first < len(self.sizes):
            stop = int(np.searchsorted(starts, starts[first] + window_rows, "right")) - 1
            if stop == first and not self.source.delayed:
                # A task hands over its output whole, so a block that outgrows the window is read here.
                done = int(starts[first])
                for batch in self.source.blocks[first].batches(self.columns, batch_rows):
                    done += batch.scanned
                    yield [transform(batch)], done
                first += 1
            else:
                chosen = range(first, max(stop, first + 1))
                outputs = quiet.fold("", partial(_listed, transform), batch_rows=batch_rows, blocks=chosen)
                first = chosen.stop
                yield outputs, int(starts[first])

    def _map(self, work: _Work[Any], chosen: Sequence[int]) -> Array:
        """An array with one element for each block: what `work` makes of it, fused with the read."""
        rows, upstream = self._rows(work.columns, chosen)
        # As a node of its own, the work and its model travel to each worker once, not with every task.
        shared = f"work-{uuid4().hex}"
        inputs: dict[Any, Any] = {shared: DataNode(shared, work), **upstream}
        chunks = zip(rows.dask.layers[rows.name].values(), rows.chunks[0], strict=True)
        calls = [(_apply, TaskRef(shared), block, size) for block, size in chunks]
        return _array("summary", calls, HighLevelGraph({shared: inputs}, {shared: set()}), shared)


def _reduce(summaries: Array, fan_in: int) -> Array:
    """An array of one element: the sum, taken over a tree whose shape depends only on the length."""
    while len(summaries) > 1:
        parts = [TaskRef((summaries.name, n)) for n in range(len(summaries))]
        calls = [(_combine, *parts[start : start + fan_in]) for start in range(0, len(parts), fan_in)]
        summaries = _array("sum", calls, summaries.dask, summaries.name)
    return summaries


def _array(label: str, calls: Sequence[tuple[Any, ...]], graph: HighLevelGraph, after: str) -> Array:
    """An array with one element for each call, as a layer on top of the graph's layer `after`."""
    name = f"{label}-{uuid4().hex}"
    layer: dict[Any, Any] = {(name, n): Task((name, n), *call) for n, call in enumerate(calls)}
    graph = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {after}})
    return Array(graph, name, ((1,) * len(calls),), meta=_META)


def _listed(transform: Callable[[Batch], S], batch: Batch) -> list[S]:
    return [transform(batch)]


def _apply(work: Callable[[Block, int], object], block: Block, size: int) -> Any:
    return _boxed(run_task(work, block, size))


def _combine(*parts: Any) -> Any:
    return _boxed(reduce(add, (part[0] for part in parts)))


def _boxed(value: object) -> Any:
    box = np.empty(1, dtype=object)
    box[0] = value
    return box
