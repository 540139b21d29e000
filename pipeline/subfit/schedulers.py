"""Where a graph runs, and the threads that share out work on rows in memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import dask.array as da
import dask.threaded
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Scheduler:
    """Dask's threaded scheduler, on this pool."""

    pool: ThreadPoolExecutor

    def compute(self, array: da.Array, watched: str, report: Callable[[int], None]) -> Any:
        """The array's only chunk. `report` hears how many tasks of the layer `watched` are done."""
        done = count(1)

        def finished(key: object, *_: object) -> None:
            if isinstance(key, tuple) and key[0] == watched:
                report(next(done))

        report(0)
        callbacks = [(None, None, None, finished, None)]
        return dask.threaded.get(dict(array.dask), (array.name, 0), pool=self.pool, callbacks=callbacks)


@contextmanager
def open_scheduler(address: str | None, workers: int | None) -> Iterator[Scheduler]:
    # The tasks already fill the cores; BLAS threads on top of them would only fight for them.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers or CPU_COUNT) as pool:
        yield Scheduler(pool)
