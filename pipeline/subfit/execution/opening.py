"""Choosing where a job runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from dask.system import CPU_COUNT

from subfit.execution import blas
from subfit.execution.schedulers import Scheduler, local_threads
from subfit_io.errors import JobError


@contextmanager
def open_scheduler(address: str | None, workers: int | None) -> Iterator[Scheduler]:
    """The cluster at `address`, or else that of an active `distributed.Client`, or else local threads."""
    if address and not find_spec("distributed"):
        raise JobError("compute.scheduler needs dask.distributed. Run: pip install distributed")
    with blas.one_thread(), local_threads(workers or CPU_COUNT) as pool:
        # No client can be active unless the user has imported distributed, which is slow to import.
        if address or sys.modules.get("distributed"):
            from subfit.execution.cluster import open_cluster

            with open_cluster(address, pool) as cluster:
                yield cluster or Scheduler(pool)
        else:
            yield Scheduler(pool)


def get_on(address: str | None, workers: int | None, graph: dict[Any, Any], key: Any) -> Any:
    """Run one graph where the passes will run. Few jobs need this, so it opens a scheduler of its own."""
    with open_scheduler(address, workers) as scheduler:
        return scheduler.get(graph, key)
