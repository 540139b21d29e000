"""Where a graph runs, and the threads that share out work on rows in memory."""

import ctypes
import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, TypeVar

import dask.threaded
from dask.array.core import Array
from dask.task_spec import DataNode

from subfit.execution import blas
from subfit_io.errors import SubfitError
from subfit_io.source import Block

T = TypeVar("T")

MALLOC_TRIM, MALLOC_MMAP = -1, -3
"""glibc's thresholds: of free memory that is handed back, and of a buffer that is mapped anew."""


@dataclass(frozen=True)
class Scheduler:
    """Dask's threaded scheduler, on this pool."""

    pool: ThreadPoolExecutor
    """Always local threads, even when passes run on a cluster."""

    def compute(self, array: Array, watched: str, report: Callable[[int], None]) -> Any:
        """The array's only chunk. `report` hears how many tasks of the layer `watched` are done."""
        done = count(1)

        def finished(key: object, *_: object) -> None:
            if isinstance(key, tuple) and key[0] == watched:
                report(next(done))

        report(0)
        callbacks = [(None, None, None, finished, None)]
        return dask.threaded.get(graph_of(array), (array.name, 0), pool=self.pool, callbacks=callbacks)

    def get(self, graph: dict[Any, Any], key: Any) -> Any:
        """The value of one key of any graph."""
        return dask.threaded.get(graph, key, pool=self.pool)

    def place(self, blocks: Sequence[Block]) -> Sequence[Any]:
        """For each block, a node that gives it to a task."""
        return [DataNode(None, block) for block in blocks]


def graph_of(array: Array) -> dict[Any, Any]:
    """The array's tasks as they were built. Optimizing them would cost more than it saves."""
    return {key: task for layer in array.dask.layers.values() for key, task in layer.items()}


def run_task(work: Callable[..., T], *args: object) -> T:
    """Do one block's work, on a local thread or on a cluster's worker."""
    _keep_freed_memory()
    if _thread.abandoned:
        return work(*args)
    try:
        with blas.one_thread():
            return work(*args)
    except SubfitError as error:
        # Dask replaces an error whose cause it cannot pickle, and a store's own error may quote credentials.
        error.__cause__ = error.__context__ = None
        raise


@cache
def _keep_freed_memory() -> None:
    """Or each batch faults in fresh pages, above all under the thresholds that Dask gives its workers.

    glibc itself raises them so once a process has freed a large buffer.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(MALLOC_MMAP, 32 << 20)
        ctypes.CDLL(None).mallopt(MALLOC_TRIM, 64 << 20)


def stop_if_abandoned() -> None:
    """Called between batches, so that Ctrl-C or a failure does not wait for the end of a long block."""
    if _thread.abandoned and _thread.abandoned.is_set():
        raise CancelledError


class _Thread(threading.local):
    abandoned: threading.Event | None = None
    """Only the threads of our own pools have one."""


_thread = _Thread()


@contextmanager
def local_threads(number: int) -> Iterator[ThreadPoolExecutor]:
    abandoned = threading.Event()

    def start() -> None:
        _thread.abandoned = abandoned
        blas.limit_this_thread()

    pool = ThreadPoolExecutor(number, "subfit", start)
    try:
        yield pool
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
