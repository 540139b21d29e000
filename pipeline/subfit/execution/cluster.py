"""Runs the graphs on dask.distributed, and says what is wrong when a cluster cannot."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pkgutil import resolve_name
from time import monotonic
from typing import Any
from uuid import uuid4

import dask.config
import distributed
from dask.array.core import Array
from dask.task_spec import Alias, DataNode
from dask.utils import parse_timedelta
from distributed.comm.core import CommClosedError

from subfit import __version__
from subfit.execution.schedulers import Scheduler, graph_of
from subfit_io.errors import JobError, NetworkError
from subfit_io.formats.memory import Slice
from subfit_io.source import Block
from subfit_io.storage.location import redact

POLL_SECONDS = 0.5
"""Between questions to the scheduler. Hearing of every task would grow with the number of blocks."""

# A standard function asks for this, because one of ours could not be unpickled where subfit is absent.
_VERSION = "subfit:__version__"


@contextmanager
def open_cluster(address: str | None, pool: ThreadPoolExecutor) -> Iterator["Cluster | None"]:
    """The cluster at this address, or else the active client's, if there is one."""
    with ExitStack() as cleanup:
        client = cleanup.enter_context(_connect(address)) if address else _active_client()
        yield None if client is None else Cluster(pool, client, cleanup)


@dataclass(frozen=True)
class Cluster(Scheduler):
    client: distributed.Client
    cleanup: ExitStack
    checked: set[str] = field(default_factory=set)
    """The workers known to have this version of subfit."""

    def __post_init__(self) -> None:
        with self._reporting():
            try:
                version = self.client.run_on_scheduler(resolve_name, _VERSION)
            except (ImportError, AttributeError) as error:
                version = error
            _require_version("The Dask scheduler", version)
            self._check_workers(self.client.nthreads())

    def compute(self, array: Array, watched: str, report: Callable[[int], None]) -> Any:
        report(0)
        result = self._run(graph_of(array), (array.name, 0), watched, report)
        report(len(array.dask.layers.get(watched, ())))
        return result

    def get(self, graph: dict[Any, Any], key: Any) -> Any:
        return self._run(graph, key, "", lambda _: None)

    def place(self, blocks: Sequence[Block]) -> Sequence[Any]:
        """A table in the driver's memory is sent once for all passes. Other blocks only say what to read."""
        if not any(isinstance(block.pieces[0], Slice) for block in blocks):
            return super().place(blocks)
        name = f"table-{uuid4().hex}"
        # Unlike scattered data, a graph's data stay with the scheduler, and so outlive a worker.
        graph = {(name, n): DataNode((name, n), block) for n, block in enumerate(blocks)}
        with self._reporting():
            for future in self.client.get(graph, list(graph), sync=False):
                self.cleanup.callback(future.release)
        return [Alias(key) for key in graph]

    def _run(self, graph: dict[Any, Any], key: Any, watched: str, report: Callable[[int], None]) -> Any:
        with self._reporting():
            future = self.client.get(graph, key, sync=False)
            try:
                self._watch(future, watched, report)
                return future.result()
            finally:
                future.release()  # which also cancels whatever has not started

    def _watch(self, future: "distributed.Future[Any]", watched: str, report: Callable[[int], None]) -> None:
        """Wait for the future. The work is submitted first, since an adaptive cluster starts with none."""
        reported, alive = 0, monotonic()
        while not _settles(future):
            done, workers = self.client.run_on_scheduler(_status, watched)
            self._check_workers(workers)
            if workers or done > reported:
                alive = monotonic()
            elif monotonic() - alive > _patience():
                raise NetworkError(
                    f"The Dask cluster has had no workers for {_patience():g} s: none is connected, or all "
                    "are paused for lack of memory. Start some with `dask worker ADDRESS`, and try again."
                )
            if done > reported:
                report(reported := done)
        if future.status != "cancelled":
            self._check_workers(self.client.nthreads())

    def _check_workers(self, workers: Iterable[str]) -> None:
        """Workers can join at any time, so each is checked when it is first seen."""
        if new := list(set(workers) - self.checked):
            answers = self.client.run(resolve_name, _VERSION, workers=new, on_error="return")
            for worker, version in answers.items():
                if not isinstance(version, OSError):  # it has just left
                    _require_version(f"The Dask worker at {worker}", version)
                    self.checked.add(worker)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise NetworkError(
                "Several Dask workers in a row died on the same task. See their logs; if they ran out of "
                "memory, give each more memory or fewer threads."
            ) from error
        except Exception as error:
            if self.client.status != "running" or isinstance(error, CommClosedError):
                raise NetworkError(
                    "The connection to the Dask scheduler was lost. Check that it is running, and try again."
                ) from error
            if isinstance(error, CancelledError):
                raise NetworkError(
                    "The Dask cluster cancelled the work: it was restarted, or lacks the data. "
                    "Persist any collection on this cluster, and try again."
                ) from error
            raise


def _patience() -> float:
    """Seconds to wait for a scheduler or a first worker: Dask's own setting, 30 by default."""
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


def _connect(address: str) -> distributed.Client:
    shown = redact(address)
    if shown != address:
        raise JobError("compute.scheduler holds a password or a query. Dask takes TLS certificates instead.")
    try:
        return distributed.Client(address, timeout=_patience(), set_as_default=False, name="subfit")
    except OSError as error:
        raise NetworkError(
            f"No Dask scheduler answered at {shown} within {_patience():g} s. Check compute.scheduler, and "
            "that `dask scheduler` is running there."
        ) from error
    except (ValueError, TypeError, RuntimeError, ImportError) as error:
        raise JobError(
            f"Cannot use compute.scheduler {shown} ({error}). Give an address such as tcp://host:8786."
        ) from error


def _active_client() -> distributed.Client | None:
    with suppress(ValueError):
        distributed.get_worker()
        return None  # a fit inside a task must not wait for other tasks, which may need its thread
    try:
        client: distributed.Client = distributed.default_client()
    except ValueError:
        return None
    return None if client.asynchronous else client


def _require_version(who: str, version: object) -> None:
    if version != __version__:
        problem = "cannot import subfit" if isinstance(version, Exception) else f"has subfit {version}"
        raise JobError(f"{who} {problem}. Install subfit {__version__} there, as here, and restart it.")


def _settles(future: "distributed.Future[Any]") -> bool:
    with suppress(TimeoutError, CancelledError):
        future.exception(POLL_SECONDS)
    return bool(future.done())


def _status(layer: str, dask_scheduler: distributed.Scheduler) -> tuple[int, list[str]]:
    """Runs on the scheduler: the layer's finished tasks, and the workers that take tasks."""
    group = dask_scheduler.task_groups.get(layer)
    done = group.states["memory"] + group.states["released"] if group else 0
    return done, [worker.address for worker in dask_scheduler.running]
