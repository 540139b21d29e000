"""Passes on local threads: their order, their memory, and how they stop."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import threadpoolctl

from subfit import DataError
from subfit.execution.opening import open_scheduler
from subfit.execution.passes import FAN_IN, Passes
from subfit.execution.progress import silent
from subfit_io.formats import open_source
from subfit_io.formats.memory import Slice
from subfit_io.source import Block, Source


def numbered(blocks, rows=1):
    """A source whose column x holds each block's number."""
    pieces = [Slice(n * rows, rows, {"x": np.full(rows, n)}) for n in range(blocks)]
    return Source({"x": pa.int64()}, [Block((piece,)) for piece in pieces], [rows] * blocks, rows * blocks)


def blas_threads():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]


def fold(source, summarize, progress=silent, **options):
    with open_scheduler(None, 2) as scheduler:
        passes = Passes(source, list(source.schema), scheduler, progress)
        return passes.fold("test", summarize, **{"batch_rows": 1} | options)


@pytest.mark.parametrize("blocks", [1, 2, FAN_IN, FAN_IN + 1, 150])
def test_summaries_are_added_in_block_order(blocks):
    events = []
    total = fold(numbered(blocks), lambda batch: batch.numbers("x").tolist(), lambda *e: events.append(e))
    assert total == list(range(blocks))
    assert events == [("test", done, blocks) for done in range(blocks + 1)]


def test_finished_summaries_do_not_pile_up():
    alive, counts = weakref.WeakSet(), []

    class Summary:
        def __init__(self, *_):
            alive.add(self)
            counts.append(len(alive))

        def __add__(self, other):
            return Summary()

    fold(numbered(FAN_IN**4), Summary)
    assert max(counts) < 8 * FAN_IN


@pytest.mark.parametrize("failure", [DataError, KeyboardInterrupt])
def test_a_failure_stops_the_blocks_under_way(failure):
    calls, under_way = [], threading.Event()

    def summarize(batch):
        calls.append(batch.start)
        if len(calls) == 1:
            under_way.wait(30)
            raise failure("stop")
        under_way.set()
        time.sleep(0.01)

    with pytest.raises(failure):
        fold(numbered(4, rows=1000), summarize)
    assert 1 < len(calls) < 1000
    assert not any(thread.name.startswith("subfit") for thread in threading.enumerate())


def test_overlapping_fits_share_the_blas_limit():
    def first():
        with open_scheduler(None, 1):
            entered.set()
            overlapping.wait(30)

    entered, overlapping = threading.Event(), threading.Event()
    before = blas_threads()
    with ThreadPoolExecutor(1) as pool:
        earlier = pool.submit(first)
        entered.wait(30)
        with open_scheduler(None, 1):
            overlapping.set()
            earlier.result()
            assert set(blas_threads()) == {1}
    assert blas_threads() == before


def test_only_the_chosen_chunks_of_a_dask_array_are_computed():
    def chunk(block_id=None):
        computed.append(block_id[0])
        return np.full((100_000, 1), block_id[0])

    computed = []
    array = da.map_blocks(chunk, chunks=((100_000,) * 6, (1,)), meta=np.empty((0, 0), int))
    firsts = fold(open_source(array), lambda b: [b.numbers("X_0")[0]], blocks=[4, 1], batch_rows=100_000)
    assert firsts == sorted(computed) == [1, 4]
